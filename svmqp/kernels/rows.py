"""Feature rows, dense or sparse: the only module that distinguishes the two.

Rows are measured from a ``centre``. Distances ignore it, and so does a linear SVM with an
intercept, while sums of centred values cancel far less. It is each column's median over a sample:
that resists outliers, and leaves a column that is mostly one value mostly zero. A column with
many zeros near its median is left as it is, and so stays sparse.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.kernels import dense_tiles, row_loops
from svmqp.kernels.dense_tiles import (
    MAX_REGISTER_FEATURES,
    PANEL_WIDTH,
    TILE_HEIGHT,
    KernelParameters,
    TileOutput,
)
from svmqp.kernels.inputs import is_mapped
from svmqp.kernels.sparse_tiles import (
    Csr,
    Panel,
    compute_sparse_row,
    compute_sparse_tiles,
    pack_panel,
)
from svmqp.utils.arrays import Floats, Indices, Samples, make_read_only
from svmqp.utils.parallel import map_slices
from svmqp.utils.snapshot import take_snapshot

# Rows that are sampled to find the centre and the density.
SAMPLE_ROW_COUNT = 63
# Median deviations. An origin this near a column's median loses no significant precision.
NEAR_DEVIATIONS = 8
# A stored non-zero costs as much as this many dense features: in a kernel's tile, and in Xβ.
TILE_NONZERO_COST, LINEAR_NONZERO_COST = 3, 6
# Below this many entries a dense array stays dense: converting it would cost more than it saves.
SMALL_MATRIX_SIZE = 100_000
MIN_HASH_CACHE_ENTRIES = 16


class Rows(ABC):
    """X − centre. Methods take the indices of the rows that they should use."""

    shape: tuple[int, int]
    centre: Floats
    entries: float
    """Stored values in an average row."""
    pairing_cost: float
    """Nanoseconds to pair two rows in float32."""
    is_mapped: bool = False
    """Whether the values are read from a memory-mapped file."""

    @abstractmethod
    def count_entries(self, rows: Indices) -> Indices:
        """The number of stored values in each row."""

    @abstractmethod
    def _copy_values(self) -> Rows: ...

    @cached_property
    def snapshot(self) -> Rows:
        """A copy that later changes to X do not reach."""
        return self._copy_values()

    @abstractmethod
    def wrap_rows(self, X: Samples) -> Rows:
        """Other rows in the same form and about the same centre, ready to be paired with these."""

    @abstractmethod
    def evaluate(
        self,
        parameters: KernelParameters,
        rows: Indices,
        other: Any,
        columns: Indices,
        target: TileOutput,
    ) -> None:
        """Send K(self[rows], other[columns]) to ``target``."""

    @abstractmethod
    def compute_row(
        self, parameters: KernelParameters, row: int, other: Any, columns: Indices
    ) -> Floats:
        """The argument t of K(self[row], other[columns])."""

    @abstractmethod
    def to_csr(self) -> Csr:
        """All rows as CSR arrays."""

    @abstractmethod
    def _matvec(self, rows: Indices, beta: Floats, absolute: bool, out: Floats) -> None: ...

    @abstractmethod
    def _rmatvec(self, rows: Indices, coef: Floats, absolute: bool) -> Floats: ...

    @abstractmethod
    def _compute_moment(self, rows: Indices, weights: Floats) -> Floats: ...

    @abstractmethod
    def _fill_squared_norms(self, rows: Indices, out: Floats) -> None: ...

    @abstractmethod
    def _fill_hashes(self, rows: Indices, out: Indices) -> None: ...

    def matvec(self, rows: Indices, beta: Floats, absolute: bool = False) -> Floats:
        """xᵢ·β for each row, or |xᵢ|·β."""
        if not beta.any():  # Every cold fit starts here.
            return np.zeros(len(rows))
        return self._map_rows(rows, lambda part, out: self._matvec(part, beta, absolute, out))

    def rmatvec(self, rows: Indices, coef: Floats, absolute: bool = False) -> Floats:
        """Σᵢ coefᵢ xᵢ, or Σᵢ coefᵢ |xᵢ|."""
        return self._sum_slices(lambda s: self._rmatvec(rows[s], coef[s], absolute), len(rows), 1)

    def compute_moment(self, rows: Indices, weights: Floats) -> Floats:
        """Σᵢ weightsᵢ xᵢxᵢᵀ, for weights ≥ 0."""
        passes = 4 + 10 * self.pairing_cost
        return self._sum_slices(
            lambda s: self._compute_moment(rows[s], weights[s]), len(rows), passes
        )

    def compute_squared_norms(self, rows: Indices) -> Floats:
        """‖xᵢ‖²."""
        return self._map_rows(rows, self._fill_squared_norms)

    def compute_row_hashes(self, rows: Indices) -> Indices:
        """A 64-bit hash of each row."""
        # Every class, fold and C asks for them. Beside long rows they take little memory.
        if self.entries >= MIN_HASH_CACHE_ENTRIES and 2 * len(rows) > self.shape[0]:
            return self._all_row_hashes[rows]
        return self._map_rows(rows, self._fill_hashes, np.uint64)

    @cached_property
    def _all_row_hashes(self) -> Indices:
        return self._map_rows(np.arange(self.shape[0]), self._fill_hashes, np.uint64)

    def prefers_as_columns(self, row_count: int, column_count: int) -> bool:
        """Whether such a block is faster as its transpose. Columns cost more to pack than rows."""
        return 2 * row_count < column_count

    def _map_rows(
        self, rows: Indices, fill: Callable[[Indices, Floats], None], dtype: type = np.float64
    ) -> Floats:
        out: Floats = np.zeros(len(rows), dtype)
        map_slices(lambda s: fill(rows[s], out[s]), len(rows), 2 + self.entries / 2)
        return out

    def _sum_slices(self, part: Callable[[slice], Floats], length: int, passes: float) -> Floats:
        total, *rest = map_slices(part, length, passes * (2 + self.entries / 2), reduces=True)
        for addend in rest:
            total += addend
        return total

    def _estimate_value_cost(self, target: TileOutput) -> float:
        return (0.3 + self.pairing_cost) * target.block.itemsize / 4


class DenseRows(Rows):
    """Reads the caller's array in place, centring each row as it is used."""

    def __init__(self, X: Samples, centre: Floats) -> None:
        # Strided rows are slower to read, but a mapped file may be too large to copy.
        values = X.toarray() if sp.issparse(X) else X
        self.is_mapped = is_mapped(values)
        self.values = make_read_only(values if self.is_mapped else np.ascontiguousarray(values))
        self._is_private = sp.issparse(X) or not np.may_share_memory(self.values, X)
        self.shape, self.centre, self.entries = X.shape, centre, X.shape[1]
        self.pairing_cost = self.entries / 50

    def count_entries(self, rows: Indices) -> Indices:
        return np.full(len(rows), self.shape[1])

    def _copy_values(self) -> DenseRows:
        duplicate = copy.copy(self)
        duplicate.values = take_snapshot(self.values, self._is_private)
        return duplicate

    def wrap_rows(self, X: Samples) -> DenseRows:
        return DenseRows(X, self.centre)

    def evaluate(
        self,
        parameters: KernelParameters,
        rows: Indices,
        other: Any,
        columns: Indices,
        target: TileOutput,
    ) -> None:
        # BLAS repacks the panel for every tile, which takes tall tiles to repay.
        height = TILE_HEIGHT if self.entries <= MAX_REGISTER_FEATURES else 4 * TILE_HEIGHT
        arguments = (parameters, self.values, rows, other.values, columns, self.centre, target)
        map_slices(
            lambda s: dense_tiles.compute_dense_tiles(*arguments, s.start, s.stop, height),
            len(rows),
            len(columns) * self._estimate_value_cost(target),
            height,
        )

    def compute_row(
        self, parameters: KernelParameters, row: int, other: Any, columns: Indices
    ) -> Floats:
        return dense_tiles.compute_dense_row(parameters, self.values, row, other.values, columns)

    def prefers_as_columns(self, row_count: int, column_count: int) -> bool:
        return 2 * row_count < column_count and self.entries > 24 + row_count / 2

    def to_csr(self) -> Csr:
        return SparseRows(self.values, self.centre).to_csr()

    def _matvec(self, rows: Indices, beta: Floats, absolute: bool, out: Floats) -> None:
        row_loops.dense_matvec(self.values, self.centre, rows, beta, absolute, out)

    def _rmatvec(self, rows: Indices, coef: Floats, absolute: bool) -> Floats:
        return row_loops.dense_rmatvec(self.values, self.centre, rows, coef, absolute)

    def _compute_moment(self, rows: Indices, weights: Floats) -> Floats:
        moment, chunk = np.zeros((self.shape[1],) * 2), 2048
        for start in range(0, len(rows), chunk):
            part = slice(start, start + chunk)
            scaled = row_loops.scale_dense_rows(self.values, self.centre, rows[part], weights[part])
            moment += scaled.T @ scaled
        return moment

    def _fill_squared_norms(self, rows: Indices, out: Floats) -> None:
        row_loops.compute_dense_norms(self.values, self.centre, rows, out)

    def _fill_hashes(self, rows: Indices, out: Indices) -> None:
        row_loops.hash_dense_rows(self.values, rows, out)


class SparseRows(Rows):
    """Holds X − centre in canonical CSR form."""

    def __init__(self, X: Samples, centre: Floats) -> None:
        self.arrays = Csr(*map(make_read_only, _centre_csr(X, centre)))
        self.shape, self.centre = X.shape, centre
        self.entries = len(self.arrays.data) / max(X.shape[0], 1)
        self.pairing_cost = self.entries / 25

    @cached_property
    def _magnitudes(self) -> Csr:
        return self.arrays._replace(data=make_read_only(np.abs(self.arrays.data)))

    def count_entries(self, rows: Indices) -> Indices:
        return np.asarray(self.arrays.indptr[rows + 1] - self.arrays.indptr[rows])

    def _copy_values(self) -> SparseRows:
        duplicate = copy.copy(self)
        # The index arrays are never the caller's.
        duplicate.arrays = Csr(*map(take_snapshot, self.arrays, (False, True, True), strict=True))
        return duplicate

    def wrap_rows(self, X: Samples) -> SparseRows:
        return SparseRows(X, self.centre)

    def evaluate(
        self,
        parameters: KernelParameters,
        rows: Indices,
        other: Any,
        columns: Indices,
        target: TileOutput,
    ) -> None:
        Z, feature_slots = other.arrays, np.zeros(self.shape[1], np.int32)
        for segment, (first, last) in enumerate(pairwise(target.starts.tolist())):
            for left in range(first, last, PANEL_WIDTH):
                panel_columns = columns[left : min(left + PANEL_WIDTH, last)]
                packed = pack_panel(parameters, Z, panel_columns, feature_slots, target.block)
                panel = Panel(Z, panel_columns, segment, left, feature_slots, *packed[1:])
                self._evaluate_panel(parameters, rows, panel, target)
                feature_slots[packed[0]] = 0

    def _evaluate_panel(
        self, parameters: KernelParameters, rows: Indices, panel: Panel, target: TileOutput
    ) -> None:
        map_slices(
            lambda s: compute_sparse_tiles(
                parameters, self.arrays, rows, panel, target, s.start, s.stop
            ),
            len(rows),
            len(panel.columns) * self._estimate_value_cost(target),
            TILE_HEIGHT,
        )

    def compute_row(
        self, parameters: KernelParameters, row: int, other: Any, columns: Indices
    ) -> Floats:
        # NumPy's zeros cost nothing until they are written, and there may be millions.
        return compute_sparse_row(
            parameters, self.arrays, row, other.arrays, columns, np.zeros(self.shape[1])
        )

    def to_csr(self) -> Csr:
        return self.arrays

    def _matvec(self, rows: Indices, beta: Floats, absolute: bool, out: Floats) -> None:
        row_loops.sparse_matvec(self._magnitudes if absolute else self.arrays, rows, beta, out)

    def _rmatvec(self, rows: Indices, coef: Floats, absolute: bool) -> Floats:
        return row_loops.sparse_rmatvec(self.arrays, self.shape[1], rows, coef, absolute)

    def _compute_moment(self, rows: Indices, weights: Floats) -> Floats:
        return row_loops.compute_sparse_moment(self.arrays, self.shape[1], rows, weights)

    def _fill_squared_norms(self, rows: Indices, out: Floats) -> None:
        row_loops.compute_sparse_norms(self.arrays, rows, out)

    def _fill_hashes(self, rows: Indices, out: Indices) -> None:
        row_loops.hash_sparse_rows(self.arrays, rows, out)


def to_canonical_csr(X: Samples) -> Any:
    """X with sorted, distinct indices. The caller's matrix is left as it is."""
    matrix = sp.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _centre_csr(X: Samples, centre: Floats) -> Csr:
    if not sp.issparse(X):
        return Csr(*row_loops.extract_dense_nonzeros(make_read_only(X), centre))
    matrix, moved, n = to_canonical_csr(X), np.flatnonzero(centre), X.shape[0]
    if len(moved):
        arrays = np.tile(centre[moved], n), np.tile(moved, n), np.arange(n + 1) * len(moved)
        matrix = matrix - sp.csr_array(arrays, X.shape)
    data = np.ascontiguousarray(matrix.data, np.float64)
    return Csr(data, matrix.indices.astype(np.uint32), matrix.indptr.astype(np.intp))


def _compute_centre(sample: Floats) -> Floats:
    """Each column's median; or zero, where that leaves more zeros and is not far from it."""
    middle = len(sample) // 2
    median = np.sort(sample, axis=0)[middle]
    if sample.all():
        return np.asarray(median)
    with np.errstate(over="ignore"):
        near = np.abs(median) / NEAR_DEVIATIONS <= np.sort(np.abs(sample - median), axis=0)[middle]
    return np.where(near & ((sample == 0).sum(axis=0) > (sample == median).sum(axis=0)), 0, median)


def prepare_rows(X: Samples, centred: bool, nonzero_cost: int = TILE_NONZERO_COST) -> Rows:
    """X in the form that is faster for its density, whichever form it came in."""
    n, d = X.shape
    sample, centre = X[:: max(1, n // SAMPLE_ROW_COUNT)], np.zeros(d)
    count = sample.shape[0]
    if sp.issparse(X):
        common = np.flatnonzero(np.bincount(sample.indices, minlength=d) > count // 2)
        if centred and len(common):
            centre[common] = _compute_centre(sample[:, common].toarray())
        return (SparseRows if X.nnz * nonzero_cost < n * d else DenseRows)(X, centre)
    if centred and count:
        centre[:] = _compute_centre(sample)
    mostly_zero = (
        n * d > SMALL_MATRIX_SIZE
        and np.count_nonzero(sample != centre) * nonzero_cost < sample.size
    )
    sparse = mostly_zero and not is_mapped(X)
    return (SparseRows if sparse else DenseRows)(X, centre)
