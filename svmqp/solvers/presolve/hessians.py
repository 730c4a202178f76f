"""The Hessian of a Newton stage, I + Σ k·x̃x̃ᵀ over the band, where x̃ = (x, its group's
indicator).

The identity covers β alone. With no row in the band the function is linear in b, which then moves
as if one were.
"""

import itertools
import math
from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from svmqp.formulation import QPVectors
from svmqp.gram import Features
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.row_loops import add_sparse_moment, gather_centred_rows, scale_dense_rows
from svmqp.kernels.rows import DenseRows, SparseRows
from svmqp.solvers.cholesky import factor_cholesky, solve_lower, solve_upper
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled, compiled_sum
from svmqp.utils.parallel import parallel_map, raise_if_cancelled

# Of the residual: how far conjugate gradients go while the band still changes, and once it rests.
COARSE_CG_TOLERANCE, FINE_CG_TOLERANCE = 0.03, 1e-5
MAX_CG_ITERATIONS = 500
# Relative to the diagonal: the first ridge with which a stored Hessian is factored.
MIN_RIDGE = 1e-15
# Rows in one matrix product of ``update_dense_hessian``, so that their copies stay in cache.
CHUNK_SIZE = 256
# Products of two non-zeros in one call that Ctrl-C cannot interrupt, about 0.1 s.
MAX_SERIAL_WORK = 1e8
# One matrix product of ``add_moment`` updates this many rows of the Hessian by this many of X.
PANEL_HEIGHT, PANEL_DEPTH = 96, 1024


class AugmentedFeatures:
    """The rows x̃."""

    def __init__(self, features: Features, terms: QPVectors) -> None:
        self.features, self.group = features, terms.group
        self.d, self.groups = len(features.centre), len(terms.totals)

    def matvec(self, w: Floats, rows: Indices | None = None) -> Floats:
        values, b = self.features.matvec(w[: self.d], rows), w[self.d :]
        if self.groups:
            values += b[0] if len(b) == 1 else b[self.group if rows is None else self.group[rows]]
        return values

    def rmatvec(self, rows: Indices, coef: Floats, absolute: bool = False) -> Floats:
        two = self.groups == 2
        sums = np.bincount(self.group[rows], coef, 2) if two else [coef.sum()] * self.groups
        return np.concatenate([self.features.rmatvec(rows, coef, absolute), sums])

    def to_array(self) -> Floats | None:
        """The rows as a matrix, or None unless they are dense and in this process."""
        features = self.features
        if not (isinstance(features, LinearGram) and isinstance(features.rows, DenseRows)):
            return None
        matrix = np.empty((len(features), self.d + self.groups))
        gather_centred_rows(features.rows.values, features.centre, features.index, matrix)
        for g in range(self.groups):
            matrix[:, self.d + g] = self.group == g
        return matrix


class StoredHessian:
    """Kept as an upper triangle and factored: exact, whatever the columns' scales."""

    exact = True

    def __init__(self, rows: AugmentedFeatures, stiffness: Floats) -> None:
        self.rows, self.stiffness, self.least = rows, stiffness, stiffness.min(initial=np.inf)
        self.matrix = np.diag((np.arange(rows.d + rows.groups) < rows.d).astype(float))

    def update(self, band: Mask, entered: Indices, left: Indices) -> None:
        d = self.rows.d
        for sign, changed in ((1, entered), (-1, left)):
            if not len(changed):
                continue
            weights = self.stiffness[changed]
            add_moment(self.rows.features, changed, weights, sign, self.matrix)
            for g in range(self.rows.groups):
                group_weights = (
                    weights if self.rows.groups == 1 else weights * (self.rows.group[changed] == g)
                )
                self.matrix[:, d + g] += sign * self.rows.rmatvec(changed, group_weights)

    def solve(self, right: Floats, should_stop: Callable[[], bool]) -> Floats:
        intercepts = (np.arange(self.rows.d, len(self.matrix)),) * 2
        diagonal = self.matrix[intercepts]
        self.matrix[intercepts] = np.maximum(diagonal, self.least)
        factor, _ = factor_cholesky(self.matrix, MIN_RIDGE)
        self.matrix[intercepts] = diagonal
        return solve_upper(factor, solve_lower(factor, right))


def add_moment(
    features: Features, rows: Indices, weights: Floats, sign: int, matrix: Floats
) -> None:
    """Add sign · Σ weights·xxᵀ over ``rows`` to the upper triangle of ``matrix``."""
    d = len(features.centre)
    local = features.rows if isinstance(features, LinearGram) else None
    # ``compute_moment`` needs a matrix for each slice, which only many rows or few columns repay.
    is_serial = len(rows) * features.entries**2 < min(50 * d**2, MAX_SERIAL_WORK)
    if isinstance(local, SparseRows) and is_serial:
        add_sparse_moment(
            local.to_csr(), cast(LinearGram, features).index[rows], sign * weights, matrix
        )
    elif isinstance(local, DenseRows) and d > 2 * PANEL_HEIGHT:
        _add_dense_moment(local, cast(LinearGram, features).index[rows], weights, sign, matrix)
    else:
        matrix[:d, :d] += sign * features.compute_moment(rows, weights)


def _add_dense_moment(
    X: DenseRows, rows: Indices, weights: Floats, sign: int, matrix: Floats
) -> None:
    d, accumulate = X.shape[1], np.add if sign > 0 else np.subtract
    for start in range(0, len(rows), PANEL_DEPTH):
        part = slice(start, start + PANEL_DEPTH)
        scaled = scale_dense_rows(X.values, X.centre, rows[part], weights[part])

        @np.errstate(all="ignore")
        def update_panel(top: int, scaled: Floats = scaled) -> None:
            panel = matrix[top : min(top + PANEL_HEIGHT, d), top:d]
            accumulate(panel, scaled[:, top : top + PANEL_HEIGHT].T @ scaled[:, top:], out=panel)

        parallel_map(update_panel, range(0, d, PANEL_HEIGHT))


@compiled
def update_dense_hessian(
    rows: Floats, stiffness: Floats, entered: Indices, left: Indices, hessian: Floats
) -> None:
    """``StoredHessian.update`` for compiled callers, with the ``rows`` x̃ as a matrix."""
    count, order = len(entered) + len(left), len(hessian)
    for first in range(0, count, CHUNK_SIZE):
        size = min(CHUNK_SIZE, count - first)
        plain, weighted = np.empty((size, order)), np.empty((size, order))
        for s in range(size):
            has_entered = first + s < len(entered)
            row = np.uintp(entered[first + s] if has_entered else left[first + s - len(entered)])
            weight = stiffness[row] if has_entered else -stiffness[row]
            for k in range(order):
                plain[s, k], weighted[s, k] = rows[row, k], weight * rows[row, k]
        product = np.dot(weighted.T, plain)
        for j in range(order):
            for k in range(order):
                hessian[j, k] += product[j, k]


@compiled_sum
def solve_dense_hessian(
    hessian: Floats, d: int, min_stiffness: float, right: Floats, out: Floats
) -> bool:
    """``StoredHessian.solve`` for compiled callers. Return False if no factor exists."""
    order, ridge = len(right), MIN_RIDGE
    factor, inverse_pivots, i = np.empty((order, order)), np.empty(order), 0
    while i < order:
        diagonal = hessian[i, i] if i < d else max(hessian[i, i], min_stiffness)
        pivot, remainder = diagonal + ridge * abs(diagonal), right[i]
        for j in range(i):
            value = hessian[i, j]
            for k in range(j):
                value -= factor[i, k] * factor[j, k]
            factor[i, j] = value = value * inverse_pivots[j]
            pivot, remainder = pivot - value * value, remainder - value * out[j]
        if 0 < pivot < math.inf:
            inverse_pivots[i] = 1 / math.sqrt(pivot)
            out[i], i = remainder * inverse_pivots[i], i + 1
        elif ridge < 1e30:
            ridge, i = 10 * ridge, 0
        else:
            return False
    for i in range(order - 1, -1, -1):
        out[i] = value = out[i] * inverse_pivots[i]
        for k in range(i):
            out[k] -= value * factor[i, k]
    return True


class ImplicitHessian:
    """Known by its products and solved by conjugate gradients, for too many columns to store."""

    exact = False

    def __init__(self, rows: AugmentedFeatures, stiffness: Floats) -> None:
        self.rows, self.stiffness, self.least = rows, stiffness, stiffness.min(initial=np.inf)

    def update(self, band: Mask, entered: Indices, left: Indices) -> None:
        self.band, self.accuracy = (
            np.flatnonzero(band),
            COARSE_CG_TOLERANCE if len(entered) + len(left) else FINE_CG_TOLERANCE,
        )

    def solve(self, right: Floats, should_stop: Callable[[], bool]) -> Floats:
        band, weights, d = self.band, self.stiffness[self.band], self.rows.d
        # (Σk|x|)² / Σk is near the diagonal for a dense, heavy column, and spares the sparse ones,
        # which scaling would only disturb.
        sizes = self.rows.rmatvec(band, weights, absolute=True)
        ridge = np.concatenate([np.ones(d), np.where(sizes[d:] > 0, 0, self.least)])
        scaling = ridge + sizes**2 / (weights.sum() or 1)
        # Unlike cg's preconditioner, symmetric scaling applies rtol to the scaled residual.
        scale, iterations = 1 / np.sqrt(scaling), itertools.count(2)

        def multiply(vector: Floats) -> Floats:
            w = scale * vector
            product = self.rows.rmatvec(band, weights * self.rows.matvec(w, band))
            return np.asarray(scale * (ridge * w + product))

        def check_termination(solution: Floats) -> None:
            raise_if_cancelled()
            if np.isnan(solution[0]) or (next(iterations) % 32 == 0 and should_stop()):
                raise StopIteration(solution)

        operator = LinearOperator((len(right),) * 2, multiply, dtype=np.float64)
        try:
            solution, _ = cg(
                operator,
                scale * right,
                rtol=self.accuracy,
                maxiter=MAX_CG_ITERATIONS,
                callback=check_termination,
            )
        except StopIteration as stop:
            solution = stop.value
        return np.asarray(scale * solution)
