"""Proven lower and upper bounds on products with an RBF kernel, from float32 kernel values.

Let u = 2⁻²⁴, and let x and z be centred and scaled rows with n_x = ‖x‖²/2, so that K = 2ᵗ with
t = x·z − n_x − n_z ≤ 0.

1. The tile loops round each operand to float32 and add at most m non-zero products and two norms.
   In any order, fused or not, that errs by at most γ(Σ|xₖzₖ| + n_x + n_z) ≤ 2γ(n_x + n_z), where
   γ = ku / (1 − ku) and k = m + 5. Two of the k cover the operands, and one their float64 packing.
2. ‖z‖ ≤ ‖x‖ + ‖x − z‖ gives n_z ≤ 2n_x + 2|t|. So the computed t̂ has |t̂ − t| ≤ a + b|t| with
   a = 6γn_x and b = 4γ, however far z lies from the centre. For b < 1 this is

       (2⁻ᵃ 2^t̂)^(1/(1 − b)) ≤ K ≤ (2ᵃ 2^t̂)^(1/(1 + b)).

3. The coefficients of each sign are summed separately, so no sum cancels. With μ the mean of 2^t̂
   weighted by |coef|, Jensen's inequality turns (2) into the same bounds on the mean of K, with μ
   in place of 2^t̂: the left side is convex in it, and the right side concave.
4. The computed μ has a relative error of 8u from ``exp2``, u from rounding a coefficient, and at
   most u for each term of a panel; panels are added in float64. Values that ``exp2`` flushes to
   zero and products that underflow add less than 2⁻⁵⁸.

If n_z overflows float32, t̂ is −∞ or NaN and gives zero, which is right for any x with a ≤ 1.
"""

from typing import NamedTuple, TypeIs

import numpy as np

from svmqp.gram.base import Gram
from svmqp.gram.cached import KernelColumnCache
from svmqp.gram.cpu import ComputedGram, compute_kernel_sums
from svmqp.kernels.dense_tiles import EUCLIDEAN, EXP2, PANEL_WIDTH
from svmqp.kernels.row_loops import accumulate_rows
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.parallel import map_slices, parallel_map

UNIT_ROUNDOFF = 2.0**-24
# Step 4. The remainder of 16u covers second-order terms and the float64 arithmetic here.
SUM_ERROR, UNDERFLOW_ERROR = (PANEL_WIDTH + 16) * UNIT_ROUNDOFF, 2.0**-58
# Keeps b under 1/50.
MAX_TERM_COUNT = 2**16
# Outside this range of the kernel's scale, ‖x‖² of the unscaled rows could overflow or underflow.
MIN_SCALE, MAX_SCALE = 1e-200, 1e200
# The bounds' temporary arrays then stay in cache.
ROWS_PER_SLICE = 4096


class Enclosure(NamedTuple):
    """``low`` ≤ the exact product ≤ ``high``, in each row."""

    estimate: Floats
    low: Floats
    high: Floats


class StoredColumns(NamedTuple):
    """The float32 kernel values that a presolve has computed from ``gram``."""

    gram: Gram
    cache: KernelColumnCache


def can_enclose(gram: Gram) -> TypeIs[ComputedGram]:
    if type(gram) is not ComputedGram:
        return False
    pairing, link, scale, *_ = gram.kernel.parameters
    return pairing == EUCLIDEAN and link == EXP2 and MIN_SCALE < scale < MAX_SCALE


@np.errstate(all="ignore")
def enclose_product(
    gram: ComputedGram,
    columns: Indices,
    coef: Floats,
    rows: Indices,
    stored: StoredColumns | None = None,
) -> Enclosure:
    """Bounds on K[rows, columns] @ coef, which are infinite where float32 proves nothing."""
    index, vectors, max_coef = gram.index[rows], gram.index[columns], np.abs(coef).max()
    weights, is_negative = np.abs(coef) / max_coef, coef < 0
    sums = _compute_signed_sums(gram, index, vectors, weights, is_negative, stored)
    totals = np.array([[weights[~is_negative].sum()], [weights[is_negative].sum()]])
    scale, bounds = gram.kernel.parameters.scale, np.empty((2, len(rows)))

    def fill_bounds(start: int) -> None:
        part = slice(start, start + ROWS_PER_SLICE)
        norms = scale * gram.rows.compute_squared_norms(index[part])
        entry_counts = gram.rows.count_entries(index[part])
        bounds[:, part] = _compute_bounds(sums[:, part], totals, norms, entry_counts, max_coef)

    parallel_map(fill_bounds, range(0, len(rows), ROWS_PER_SLICE))
    return Enclosure(max_coef * (sums[0] - sums[1]), *bounds)


@np.errstate(all="ignore")
def _compute_bounds(
    sums: Floats, totals: Floats, norms: Floats, entry_counts: Indices, max_coef: float
) -> Floats:
    """Steps 2 to 4. ``sums`` and ``totals`` have a row for each sign, in units of ``max_coef``."""
    term_counts = np.minimum(entry_counts, MAX_TERM_COUNT) + 5
    gamma = term_counts * UNIT_ROUNDOFF / (1 - term_counts * UNIT_ROUNDOFF)
    a, b, means = 6 * gamma * norms, 4 * gamma, sums / np.where(totals > 0, totals, 1)
    upper = (np.exp2(a) * (means / (1 - SUM_ERROR) + UNDERFLOW_ERROR)) ** (1 / (1 + b))
    lower = np.maximum(means / (1 + SUM_ERROR) - UNDERFLOW_ERROR, 0)
    lower = (np.exp2(-a) * lower) ** (1 / (1 - b))
    low, high = max_coef * totals * lower, max_coef * totals * upper
    is_valid = (a <= 1) & (term_counts < MAX_TERM_COUNT) & np.isfinite(high).all(axis=0)
    return np.where(is_valid, [low[0] - high[1], high[0] - low[1]], [[-np.inf], [np.inf]])


def _compute_signed_sums(
    gram: ComputedGram,
    index: Indices,
    vectors: Indices,
    weights: Floats,
    is_negative: Indices,
    stored: StoredColumns | None,
) -> Floats:
    """K(index, vectors) @ weights, over the positive vectors and over the negative ones."""

    def compute_sums(index: Indices, selected: Indices) -> Floats:
        order = selected[np.argsort(is_negative[selected], kind="stable")]
        starts = np.array([0, np.count_nonzero(~is_negative[order]), len(order)])
        pair, coef = ((gram.rows, index), (gram.rows, vectors[order])), weights[order, None]
        return compute_kernel_sums(gram.kernel.parameters, *pair, coef, starts, np.float32)[..., 0]

    everything = np.arange(len(vectors))
    if stored is None or not _has_same_values(gram, stored.gram):
        return compute_sums(index, everything)
    (matrix, slot), offsets = stored.cache, np.full(gram.rows.shape[0], -1)
    offsets[stored.gram.index] = np.arange(len(slot))
    slots, sums = np.append(slot, -1)[offsets[vectors]], np.zeros((2, len(slot)))
    sides = [(slots >= 0) & (is_negative == side) for side in (False, True)]

    def add_stored_values(part: slice) -> None:
        for mask, out in zip(sides, sums, strict=True):
            accumulate_rows(matrix, slots[mask], weights[mask], part.start, False, out[part])

    map_slices(add_stored_values, len(slot), len(vectors) / 4)
    sums, is_stored = sums[:, offsets[index]], offsets[index] >= 0
    sums[:, is_stored] += compute_sums(index[is_stored], everything[slots < 0])
    sums[:, ~is_stored] = compute_sums(index[~is_stored], everything)
    return sums


def _has_same_values(gram: ComputedGram, other: Gram) -> bool:
    return can_enclose(other) and other.rows is gram.rows and other.kernel is gram.kernel
