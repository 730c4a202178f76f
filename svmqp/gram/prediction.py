"""``CrossGram``: the kernel values between new rows and a model's support vectors."""

from collections.abc import Iterator
from itertools import pairwise

import joblib
import numpy as np
import scipy.sparse as sp

from svmqp.gram.base import split_rows
from svmqp.gram.coefficients import LANE_COUNT, allocate_block, multiply_block, multiply_column
from svmqp.gram.composite import CompositeCrossGram
from svmqp.gram.cpu import (
    MAX_UNPACKED_ROWS,
    compute_kernel_diagonal,
    compute_kernel_sums,
    fill_block,
)
from svmqp.kernels.column_map import ColumnMap
from svmqp.kernels.composite import CompositeKernel
from svmqp.kernels.containers import unwrap_samples, wrap_samples
from svmqp.kernels.dense_tiles import apply_link
from svmqp.kernels.functions import CallableKernel, Kernel, TiledKernel
from svmqp.kernels.inputs import to_dense
from svmqp.kernels.rows import (
    TILE_NONZERO_COST,
    DenseRows,
    Rows,
    SparseRows,
    prepare_rows,
)
from svmqp.kernels.sparse_tiles import Csr
from svmqp.utils.arrays import Floats, Indices, Samples, make_read_only
from svmqp.utils.parallel import map_slices

# The rows of X in a block of kernel values. An odd multiple avoids cache set conflicts.
BLOCK_ROW_COUNT = 5 * LANE_COUNT
# The maximum number of kernel values in a block, unless it has only LANE_COUNT rows: 16 MB.
MAX_BLOCK_SIZE = 2**21


type CrossGram = ComputedCrossGram | CompositeCrossGram | SuppliedCrossGram


class ComputedCrossGram:
    """A built-in kernel. ``centres_vectors`` replaces each vector z by z − centre, but not x."""

    def __init__(
        self, kernel: TiledKernel, vectors: Samples, centres_vectors: bool = False
    ) -> None:
        self.kernel, self.index = kernel, np.arange(vectors.shape[0])
        self.column_map = self._build_column_map(vectors)
        if self.column_map is not None:
            vectors = self.column_map.build_matrix(vectors)
        self.rows = prepare_rows(vectors, kernel.is_stationary or centres_vectors)
        self.is_centred = bool(self.rows.centre.any())
        if centres_vectors and self.is_centred:
            self.rows, self.is_centred = _translate_to_origin(self.rows), False

    def compute_sums(self, X: Samples, coef: Floats, starts: Indices) -> Floats:
        """K(X, vectors) @ coef for each segment of vectors: shape (segments, rows, outputs)."""
        left, right = (self._wrap_rows(X), np.arange(X.shape[0])), (self.rows, self.index)
        return compute_kernel_sums(self.kernel.parameters, left, right, coef, starts)

    def compute_products(self, X: Samples, matrix: Csr) -> Floats:
        """K(X, vectors) @ matrixᵀ."""
        rows, parameters, vector_count = self._wrap_rows(X), self.kernel.parameters, len(self.index)
        out = np.empty((X.shape[0], len(matrix.indptr) - 1))
        if len(out) <= MAX_UNPACKED_ROWS:
            values = np.empty((1, vector_count))
            for row in range(len(out)):
                arguments = rows.compute_row(parameters, row, self.rows, self.index)
                apply_link(parameters, arguments[None], values, 0, 0)
                multiply_column(matrix, values[0], out[row])
            return out
        step = BLOCK_ROW_COUNT if vector_count * BLOCK_ROW_COUNT <= MAX_BLOCK_SIZE else LANE_COUNT

        def multiply_rows(part: slice) -> None:
            for top in range(part.start, part.stop, step):
                index = np.arange(top, min(top + step, part.stop))
                block, buffer = allocate_block(vector_count, len(index))
                fill_block(parameters, (self.rows, self.index), (rows, index), block)
                _multiply_in_parallel(matrix, buffer, out[top : top + len(index)])

        row_time = vector_count * (1 + 2 * self.rows.pairing_cost) + out.shape[1]
        map_slices(multiply_rows, len(out), row_time, step)
        return out

    def compute_diagonal(self, X: Samples) -> Floats:
        """K(x, x) for each row."""
        if self.kernel.is_stationary:
            return np.ones(X.shape[0])
        rows = prepare_rows(X, centred=False)
        return compute_kernel_diagonal(self.kernel.parameters, rows, np.arange(X.shape[0]))

    def _build_column_map(self, vectors: Samples) -> ColumnMap | None:
        row_count, column_count = vectors.shape
        if sp.issparse(vectors) and vectors.nnz * TILE_NONZERO_COST < row_count * column_count:
            return ColumnMap(vectors, self.kernel.parameters.pairing)
        return None

    def _wrap_rows(self, X: Samples) -> Rows:
        if self.column_map is None:
            return self.rows.wrap_rows(X)
        if self.is_centred or not isinstance(self.rows, SparseRows):
            return self.rows.wrap_rows(self.column_map.build_matrix(X))
        return _UncentredRows(self.column_map.transform(X), self.rows.centre)


class _UncentredRows(SparseRows):
    """Canonical CSR arrays as they are: a SciPy matrix costs more to build than to predict."""

    def __init__(self, arrays: Csr, zero_centre: Floats) -> None:
        self.arrays, self.centre = Csr(*map(make_read_only, arrays)), zero_centre
        self.shape = len(arrays.indptr) - 1, len(zero_centre)
        self.entries = len(arrays.data) / max(self.shape[0], 1)
        self.pairing_cost = self.entries / 25


def _translate_to_origin(rows: Rows) -> Rows:
    """The values X − centre, as rows whose centre is zero."""
    origin = np.zeros(len(rows.centre))
    if isinstance(rows, DenseRows):
        return DenseRows(rows.values - rows.centre, origin)
    return _UncentredRows(rows.to_csr(), origin)


def _multiply_in_parallel(matrix: Csr, buffer: Floats, out: Floats) -> None:
    row_count, function_count = out.shape
    map_slices(
        lambda part: multiply_block(matrix, buffer, out, part.start, part.stop),
        function_count,
        max(row_count, LANE_COUNT) * (1 + len(matrix.data) / function_count / 8),
    )


class SuppliedCrossGram:
    """Values from the user's function, or from the columns ``vectors`` of a kernel matrix."""

    def __init__(self, kernel: Kernel, vectors: Samples) -> None:
        self.kernel, self.vectors = kernel, vectors

    def compute_sums(self, X: Samples, coef: Floats, starts: Indices) -> Floats:
        sums = np.zeros((len(starts) - 1, X.shape[0], coef.shape[1]))
        for part, block in self._iterate_blocks(X):
            for segment, (first, last) in enumerate(pairwise(starts)):
                sums[segment, part] = block[:, first:last] @ coef[first:last]
        return sums

    def compute_products(self, X: Samples, matrix: Csr) -> Floats:
        out = np.zeros((X.shape[0], len(matrix.indptr) - 1))
        for part, values in self._iterate_blocks(X):
            if len(values) == 1:
                multiply_column(matrix, values[0].astype(np.float64), out[part.start])
                continue
            block, buffer = allocate_block(*values.T.shape)
            block[:] = values.T
            _multiply_in_parallel(matrix, buffer, out[part])
        return out

    def _iterate_blocks(self, X: Samples) -> Iterator[tuple[slice, Floats]]:
        """Slices of the rows, each with its K(X[slice], vectors)."""
        function = self.kernel if isinstance(self.kernel, CallableKernel) else None
        if function is not None and function.depends_on_batch:
            # The function may test ``A is B``, as it could in the fit whose values were certified.
            training = function.training_samples
            X = function(training if _are_equal(X, wrap_samples(training)) else X, training)
            function = None
        vectors = self.vectors
        for part in split_rows(X.shape[0], wrap_samples(vectors).shape[0]):
            yield part, function(X[part], vectors) if function else to_dense(X[part][:, vectors])

    def compute_diagonal(self, X: Samples) -> Floats:
        if isinstance(self.kernel, CallableKernel):
            return self.kernel.compute_diagonal(X)
        raise ValueError(
            "This model needs K(x, x) for new rows, which a precomputed kernel does not give. "
            "Pass the kernel as a callable."
        )


def make_cross_gram(kernel: Kernel, vectors: Samples) -> CrossGram:
    if isinstance(kernel, CompositeKernel):
        return CompositeCrossGram(kernel, vectors)
    if not isinstance(kernel, TiledKernel):
        return SuppliedCrossGram(kernel, vectors)
    return ComputedCrossGram(kernel, vectors)


def _are_equal(X: Samples, Z: Samples) -> bool:
    """Whether two containers of any type hold the same samples."""
    if X.shape != Z.shape:
        return False
    rows = np.arange(X.shape[0])  # Indexing gives both the same memory layout.
    return bool(joblib.hash(unwrap_samples(X[rows])) == joblib.hash(unwrap_samples(Z[rows])))
