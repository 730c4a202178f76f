"""Sequential minimal optimisation on a stored block.

A step raises one variable and lowers another of its group by the same amount. The first has the
least gradient of those that can rise; the second gains most by the second-order rule of Fan, Chen
and Lin (2005). Without an equality, a step minimises over both variables independently.
"""

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.solvers.strategy import MAX_BLOCK_SIZE
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled

# Gradient entries that SMO may update between returns to Python, about 0.05 s.
MAX_WORK_PER_CALL = 100_000_000
# SMO leaves a working set once its largest gap is this fraction of the program's violation.
BLOCK_TARGET_RATIO = 0.4
# The reduction that float32 sums still resolve, for a block that is the whole program.
FULL_PROBLEM_TARGET_RATIO = 2e-5
# An argmax does not vectorise but an integer max does, so an index replaces a float's last bits.
_INDEX_MASK = np.int32(MAX_BLOCK_SIZE - 1)
# Added to the gradient of a variable that cannot move that way.
_EXCLUSION_PENALTY = np.float32(1e18)
# Relative to the largest diagonal entry: replaces a curvature that is zero or negative.
_MIN_CURVATURE = 1e-10


@compiled
def _get_float_bits(value: np.float32) -> np.int32:
    """For a positive value, an integer that grows as its logarithm does."""
    return np.float32(value).view(np.int32)


@compiled
def _update_gradient_and_select(
    gradient: Floats,
    cannot_rise: Floats,
    block: Floats,
    step: tuple[np.uintp, np.uintp, np.float32, np.float32],
    members: tuple[np.uintp, np.uintp],
) -> np.uintp:
    """Update a group's gradient for a step in two variables, and select the next one to raise.

    The first variable has risen by ``amount``, and the sum of both by ``net``.
    """
    (i, j, amount, net), best = step, np.int32(-(2**31))
    for t in range(members[0], members[1]):
        value = gradient[t] + amount * (block[i, t] - block[j, t]) + net * block[j, t]
        gradient[t], bits = value, _get_float_bits(-value - cannot_rise[t])
        ordered = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
        best = max(best, np.int32((ordered & ~_INDEX_MASK) | np.int32(t)))
    return np.uintp(best & _INDEX_MASK)


@compiled
def _select_second_variable(
    gradient: Floats,
    cannot_fall: Floats,
    diagonal: Floats,
    block: Floats,
    raised: tuple[np.uintp, np.uintp, np.float32],
    min_curvature: np.float32,
    members: tuple[np.uintp, np.uintp],
) -> tuple[np.uintp, np.float32]:
    """The partner of ``raised``, which is (index, block row, gradient), and the largest gap."""
    i, row, first_gradient = raised
    first_diagonal, best, max_gap = diagonal[i], np.int32(-(2**31)), np.int32(0)
    for t in range(members[0], members[1]):
        gap = max(_get_float_bits(gradient[t] - cannot_fall[t] - first_gradient), np.int32(0))
        curvature = _get_float_bits(first_diagonal + diagonal[t] - np.float32(2) * block[row, t])
        # The gain is gap² / curvature. Half its logarithm needs no division.
        gain = np.int32(gap - (max(curvature, _get_float_bits(min_curvature)) >> 1))
        best, max_gap = max(best, np.int32((gain & ~_INDEX_MASK) | np.int32(t))), max(max_gap, gap)
    return np.uintp(best & _INDEX_MASK), np.int32(max_gap).view(np.float32)


@compiled
def _minimise_pair(
    gradient: tuple[float, float],
    hessian: tuple[float, float, float],
    first_range: tuple[float, float],
    second_range: tuple[float, float],
    min_curvature: float,
) -> tuple[float, float]:
    """The minimiser of a quadratic in two bounded steps. ``hessian`` is (H₁₁, H₁₂, H₂₂)."""
    h11, h12, h22 = max(hessian[0], min_curvature), hessian[1], max(hessian[2], min_curvature)
    schur_complement = max(h11 - h12 * h12 / h22, min_curvature)
    first = (h12 / h22 * gradient[1] - gradient[0]) / schur_complement
    first = min(max(first, first_range[0]), first_range[1])
    second = min(max(-(gradient[1] + h12 * first) / h22, second_range[0]), second_range[1])
    first = min(max(-(gradient[0] + h12 * second) / h11, first_range[0]), first_range[1])
    return first, second


@compiled
def optimise_block(
    block: Floats,
    block_rows: Indices,
    block_scale: float,
    working: Indices,
    terms: QPVectors,
    c: Floats,
    gradient: Floats,
    b: Floats,
    violation: float,
    target: float,
    max_steps: int,
) -> tuple[Indices, Floats, int]:
    """Improve c over ``working``, which is sorted by group, until no pair's gap exceeds ``target``.

    ``block[block_rows[s]]`` is ``block_scale`` × K[working[s], working] in float32, and a variable
    whose row is −1 is fixed. Returns the indices in ``working`` that moved, their changes, and the
    step count. The caller updates ``gradient``.
    """
    size, magnitude, split = len(working), 1e-20, 0
    value, lower, upper = np.empty(size), np.empty(size), np.empty(size)
    local, diagonal = np.empty(size, np.float32), np.empty(size, np.float32)
    cannot_rise, cannot_fall = np.empty(size, np.float32), np.empty(size, np.float32)
    for s, t in enumerate(working):
        value[s], lower[s], upper[s] = c[t], terms.lower[t], terms.upper[t]
        # Centred and scaled, the gradient keeps its digits in float32 however small the violation.
        local[s] = (gradient[t] + b[terms.group[t]]) / violation
        cannot_rise[s] = _EXCLUSION_PENALTY * (value[s] >= upper[s] or block_rows[s] < 0)
        cannot_fall[s] = _EXCLUSION_PENALTY * (value[s] <= lower[s] or block_rows[s] < 0)
        diagonal[s] = block_scale * terms.ridge[t] + (
            block[block_rows[s], s] if block_rows[s] >= 0 else 0
        )
        magnitude = max(magnitude, abs(diagonal[s]))
        split += terms.group[t] == 0
    step_scale, min_curvature = violation * block_scale, np.float32(_MIN_CURVATURE * magnitude)

    steps = converged_groups = 0
    groups, has_equality, zero = max(len(terms.totals), 1), len(terms.totals) > 0, np.uintp(0)
    members = (zero, np.uintp(split)), (np.uintp(split), np.uintp(size))
    to_raise, last_step = np.zeros(2, np.uintp), (zero, zero, np.float32(0), np.float32(0))
    while steps < max_steps and converged_groups < groups:
        for g in range(0 if converged_groups else groups):
            to_raise[g] = _update_gradient_and_select(
                local, cannot_rise, block, last_step, members[g]
            )
        g, steps, converged_groups = steps % groups, steps + 1, converged_groups + 1
        if members[g][0] == members[g][1]:
            continue
        i = to_raise[g]
        row = np.uintp(max(block_rows[i], 0))
        first_gradient = local[i] if has_equality else min(local[i] + cannot_rise[i], np.float32(0))
        j, gap = _select_second_variable(
            local, cannot_fall, diagonal, block, (i, row, first_gradient), min_curvature, members[g]
        )
        if has_equality:
            if cannot_rise[i] or cannot_fall[j] or not gap * violation > target:
                continue
            curvature = max(diagonal[i] + diagonal[j] - 2 * block[row, j], min_curvature)
            rise, fall = upper[i] - value[i], value[j] - lower[j]
            first = min(step_scale * (local[j] - local[i]) / curvature, rise, fall)
            second = -first
        else:
            if not max(gap, -first_gradient) * violation > target:
                continue
            i = j if cannot_rise[i] else i
            j, row = i if cannot_fall[j] else j, np.uintp(block_rows[i])
            first, second = _minimise_pair(
                (step_scale * local[i], step_scale * local[j]),
                (np.float64(diagonal[i]), np.float64(block[row, j]), np.float64(diagonal[j])),
                (lower[i] - value[i], upper[i] - value[i]),
                (0.0, 0.0) if i == j else (lower[j] - value[j], upper[j] - value[j]),
                np.float64(min_curvature),
            )
        converged_groups = 0
        for k, step in ((i, first), (j, second)):
            at_lower, at_upper = step == lower[k] - value[k], step == upper[k] - value[k]
            value[k] = lower[k] if at_lower else upper[k] if at_upper else value[k] + step
            local[k] += step / violation * terms.ridge[working[k]]
            cannot_rise[k] = _EXCLUSION_PENALTY * (value[k] >= upper[k])
            cannot_fall[k] = _EXCLUSION_PENALTY * (value[k] <= lower[k])
        net = np.float32((first + second) / step_scale)
        last_step = row, np.uintp(block_rows[j]), np.float32(first / step_scale), net

    moved, change, count = np.empty(size, np.intp), np.empty(size), 0
    for s, t in enumerate(working):
        if value[s] != c[t]:
            moved[count], change[count], c[t] = s, value[s] - c[t], value[s]
            count += 1
    return moved[:count], change[:count], steps


def scale_block(block: Floats, max_ridge: float, has_equality: bool = True) -> tuple[Floats, float]:
    """The block in float32, and the factor that brought it within float32's range."""
    if block.dtype == np.float32:
        return block, 1.0
    if has_equality:
        # Steps sum to zero, so centring changes none of them, and it preserves float32 precision.
        block -= block.mean(axis=0)
        block -= block.mean(axis=1, keepdims=True)
    size = float(abs(block.diagonal()).max()) + max_ridge
    factor = 1 / size if 1e-300 < size < np.inf else 1.0
    block *= factor
    return block.clip(-1e37, 1e37, out=block).astype(np.float32), float(factor)
