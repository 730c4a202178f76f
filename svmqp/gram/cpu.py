"""Gram matrices whose values are computed from feature rows on demand."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from svmqp.gram.base import CostModel, Features, Gram, select_indices
from svmqp.kernels.dense_tiles import (
    INNER,
    PANEL_WIDTH,
    TILE_HEIGHT,
    KernelParameters,
    TileOutput,
    apply_link,
)
from svmqp.kernels.functions import TiledKernel
from svmqp.kernels.rows import Rows
from svmqp.utils.arrays import Floats, Indices, Precision, Samples

# Up to this many rows are evaluated one at a time, which avoids packing the columns.
MAX_UNPACKED_ROWS = 2
# If Σ|coef| exceeds the median sum by this ratio, the error of a distance nears the default tol.
# The largest sum is tested too, since a narrow kernel makes most sums small without cancellation.
MAX_RATIO_TO_MEDIAN, MAX_RATIO_TO_MAXIMUM = 1e7, 1e3

_NO_COEF, _NO_SUMS = np.empty((0, 0)), np.empty((0, 0, 0))


def compute_kernel_diagonal(parameters: KernelParameters, rows: Rows, index: Indices) -> Floats:
    """K(x, x) for the rows ``index``."""
    diagonal = np.ones(len(index))
    if parameters.pairing == INNER:
        t = parameters.scale * rows.compute_squared_norms(index) + parameters.shift
        apply_link(parameters, t[None], diagonal[None], 0, 0)
    return diagonal


def fill_block(
    parameters: KernelParameters,
    left: tuple[Rows, Indices],
    right: tuple[Rows, Indices],
    block: Floats,
) -> None:
    """block = K(left, right)."""
    if block.size:
        transposed = left[0].prefers_as_columns(len(left[1]), len(right[1]))
        (rows, index), columns = (right, left) if transposed else (left, right)
        starts = np.array([0, len(columns[1])])
        rows.evaluate(
            parameters, index, *columns, TileOutput(block, _NO_COEF, starts, _NO_SUMS, transposed)
        )


def compute_kernel_sums(
    parameters: KernelParameters,
    left: tuple[Rows, Indices],
    right: tuple[Rows, Indices],
    coef: Floats,
    starts: Indices,
    precision: Precision = np.float64,
) -> Floats:
    """K(left, right) @ coef, for each segment of ``right``: shape (segments, rows, outputs)."""
    rows, index = left
    if 0 < len(index) <= MAX_UNPACKED_ROWS:
        t = np.array([rows.compute_row(parameters, row, *right) for row in index.tolist()])
        block = np.empty_like(t)
        apply_link(parameters, t, block, 0, 0)
        return np.array([block[:, a:b] @ coef[a:b] for a, b in pairwise(starts.tolist())])
    sums = np.zeros((len(starts) - 1, len(index), coef.shape[1]))
    if len(index) and len(coef):
        target = TileOutput(np.empty((0, 0), precision), coef, starts, sums)
        rows.evaluate(parameters, index, *right, target)
    return sums


def compute_gram_sums(
    parameters: KernelParameters,
    rows: Rows,
    left: Indices,
    right: Indices,
    coef: Floats,
    precision: Precision,
) -> Floats:
    """K(left, right) @ coef within one set of rows, using its symmetry where that pays."""

    def compute_directly(left: Indices, right: Indices, coef: Floats) -> Floats:
        pair, starts = ((rows, left), (rows, right)), np.array([0, len(right)])
        return np.asarray(compute_kernel_sums(parameters, *pair, coef, starts, precision)[0])

    shared = (
        _find_common_samples(left, right)
        if precision is np.float64 and coef.shape[1] == 1
        else None
    )
    if shared is None:
        return compute_directly(left, right, coef)
    (left_indices, right_indices), sums = shared, np.empty((len(left), 1))
    only_left = np.delete(np.arange(len(left)), left_indices)
    only_right = np.delete(np.arange(len(right)), right_indices)
    sums[only_left] = compute_directly(left[only_left], right, coef)
    sums[left_indices] = compute_directly(left[left_indices], right[only_right], coef[only_right])
    sums[left_indices, 0] += _compute_symmetric_sums(
        parameters, rows, left[left_indices], coef[right_indices, 0]
    )
    return sums


def _find_common_samples(rows: Indices, columns: Indices) -> tuple[Indices, Indices] | None:
    """The indices in ``rows`` and in ``columns`` of their common samples; None if they are few."""
    if not max(2 * PANEL_WIDTH, len(rows) / 10) < len(columns) or len(rows) < 2 * PANEL_WIDTH:
        return None
    _, left_indices, right_indices = np.intersect1d(rows, columns, return_indices=True)
    is_large = len(left_indices) > 2 * PANEL_WIDTH and 10 * len(left_indices) ** 2 > len(
        rows
    ) * len(columns)
    return (left_indices, right_indices) if is_large else None


def _compute_symmetric_sums(
    parameters: KernelParameters, rows: Rows, index: Indices, coef: Floats
) -> Floats:
    """K(index, index) @ coef in float64, computing only one of Kᵢⱼ and Kⱼᵢ."""
    sums, no_block = np.zeros(len(index)), np.empty((0, 0))
    for left in range(0, len(index), PANEL_WIDTH):
        panel, mirror = slice(left, left + PANEL_WIDTH), coef[left:].copy()
        mirror[:PANEL_WIDTH] = 0  # The panel's own rows get the whole of their sums directly.
        width = len(index[panel])
        mirrored = np.zeros((-(-len(mirror) // TILE_HEIGHT), width))
        below, starts = sums[left:].reshape(1, -1, 1), np.array([0, width])
        target = TileOutput(
            no_block, coef[panel].reshape(-1, 1), starts, below, False, mirror, mirrored
        )
        rows.evaluate(parameters, index[left:], rows, index[panel], target)
        sums[panel] += mirrored.sum(axis=0)
    return sums


def compute_stable_product(
    product: Callable[[KernelParameters], Floats],
    parameters: KernelParameters,
    coef: Floats,
    precision: Precision,
) -> Floats:
    """``product(parameters)``, repeated with exact distances if its terms cancel in float64."""
    sums = product(parameters)
    if precision is not np.float64 or parameters.pairing == INNER or not len(sums):
        return sums
    size, results = np.abs(coef).sum(axis=0), np.abs(sums)
    cancels = size > MAX_RATIO_TO_MAXIMUM * results.max(axis=0)
    if not cancels.any():
        return sums
    if (cancels & (size > MAX_RATIO_TO_MEDIAN * np.median(results, axis=0))).any():
        return product(parameters._replace(cancellation=0.25))
    return sums


class ComputedGram(Gram):
    """A built-in kernel over the rows ``index`` of X."""

    kernel: TiledKernel

    def __init__(self, kernel: TiledKernel, X: Samples, rows: Rows, index: Indices) -> None:
        self.kernel, self.X, self.rows, self.index = kernel, X, rows, index
        self.cost_model = CostModel(0.3 + rows.pairing_cost)

    def _compute_diagonal(self) -> Floats:
        return compute_kernel_diagonal(self.kernel.parameters, self.rows, self.index)

    def compute_block(
        self, rows: Indices, columns: Indices, precision: Precision = np.float64
    ) -> Floats:
        block = np.empty((len(rows), len(columns)), precision)
        self.fill_block(rows, columns, block)
        return block

    def fill_block(self, rows: Indices, columns: Indices, out: Floats) -> None:
        left, right = (self.rows, self.index[rows]), (self.rows, self.index[columns])
        fill_block(self.kernel.parameters, left, right, out)

    def compute_product(
        self,
        columns: Indices,
        coef: Floats,
        rows: Indices | None = None,
        precision: Precision = np.float64,
        absolute: bool = False,
    ) -> Floats:
        parameters = (
            self.kernel.parameters._replace(absolute=True) if absolute else self.kernel.parameters
        )
        return self._compute_sums(parameters, columns, coef.reshape(-1, 1), rows, precision).ravel()

    def compute_products(
        self, columns: Indices, coefs: Floats, rows: Indices | None = None
    ) -> Floats:
        coef = np.ascontiguousarray(coefs.T)
        return self._compute_sums(self.kernel.parameters, columns, coef, rows, np.float64).T.copy()

    def _compute_sums(
        self,
        parameters: KernelParameters,
        columns: Indices,
        coef: Floats,
        rows: Indices | None,
        precision: Precision,
    ) -> Floats:
        index, vectors = select_indices(self.index, rows), self.index[columns]

        def compute_sums(parameters: KernelParameters) -> Floats:
            return compute_gram_sums(parameters, self.rows, index, vectors, coef, precision)

        return compute_stable_product(compute_sums, parameters, coef, precision)

    def take(self, rows: Indices) -> ComputedGram:
        return type(self)(self.kernel, self.X, self.rows, self.index[rows])

    def take_snapshot(self) -> ComputedGram:
        """The same values from a copy of the rows. It has no samples."""
        return ComputedGram(self.kernel, np.empty((0, 0)), self.rows.snapshot, self.index)

    def get_samples(self, rows: Indices) -> Samples:
        return self.X[self.index[rows]]

    def compute_row_hashes(self) -> Indices:
        return self.rows.compute_row_hashes(self.index)


class LinearGram(Features, ComputedGram):
    """K = XXᵀ, whose products go through β = Xᵀc."""

    def __init__(self, kernel: TiledKernel, X: Samples, rows: Rows, index: Indices) -> None:
        super().__init__(kernel, X, rows, index)
        self.centre, self.entries = rows.centre, rows.entries

    def matvec(self, beta: Floats, rows: Indices | None = None, absolute: bool = False) -> Floats:
        return self.rows.matvec(select_indices(self.index, rows), beta, absolute)

    def rmatvec(self, rows: Indices, coef: Floats, absolute: bool = False) -> Floats:
        return self.rows.rmatvec(self.index[rows], coef, absolute)

    def compute_moment(self, rows: Indices, weights: Floats) -> Floats:
        return self.rows.compute_moment(self.index[rows], weights)
