"""Reducing a step problem to its core, and the inverse.

Variables that are clearly at a bound are fixed. The bounds of clearly interior variables (I) are
inactive, so for any step x on the core (C) their optimal step solves a linear system. With
multipliers λ for the equalities E, and z = (x, 1, λ), the Lagrangian is

    ½ d_Iᵀ H_II d_I + d_Iᵀ B z + ½ zᵀ T z,   B = (H_IC  g_I  E_Iᵀ),   T = ⎡ H_CC  g_C  E_Cᵀ ⎤
                                                                         ⎢ g_Cᵀ   0    0   ⎥
                                                                         ⎣ E_C    0    0   ⎦

With RᵀR = H_II and S = R⁻ᵀB, the best d_I is −R⁻¹Sz, which leaves the Schur complement T − SᵀS.
An equality with an interior member has a pivot there, which eliminates its λ too. Any other stays
with the core.
"""

import math
from collections.abc import Callable

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.kkt.conditions import locate_multipliers
from svmqp.solvers.backends.base import StepProblem
from svmqp.solvers.cholesky import factor_cholesky, solve_lower, solve_upper
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled

# OSQP factors a dense matrix slowly: 0.02 s at this size, and cubic.
MAX_CORE_SIZE = 300
# The free variables nearest a bound are always treated as undecided: at least this many.
MIN_UNDECIDED_FREE_COUNT = 8
MAX_ATTEMPTS = 6
# Relative to the diagonal. It makes a singular interior block solvable, with negligible bias.
RIDGE = 1e-12


class CoreReduction:
    """``reduced`` is the problem in the core alone, and ``expand`` completes a step of it."""

    def __init__(self, problem: StepProblem, interior: Indices, core: Indices) -> None:
        self.interior, self.core, self.size = interior, core, len(problem.gradient)
        self.factor, _ = factor_cholesky(problem.hessian, RIDGE, interior)
        border, system = _compute_blocks(problem, interior, core)
        self.solved = solve_lower(self.factor, border.T)
        system -= self.solved.T @ self.solved
        size, kept = len(core), _eliminate_multipliers(system, len(core))
        self.multipliers = system[size + 1 :, : size + 1]
        self.reduced = StepProblem(
            system[:size, :size].copy(),
            system[size, :size],
            problem.lower[core],
            problem.upper[core],
            kept,
        )

    def expand(self, core_step: Floats) -> Floats:
        step, z, size = np.zeros(self.size), np.empty(self.solved.shape[1]), len(core_step)
        z[:size], z[size] = core_step, 1
        z[size + 1 :] = self.multipliers @ z[: size + 1]
        step[self.core], step[self.interior] = core_step, -solve_upper(self.factor, self.solved @ z)
        return step


@compiled
def _compute_blocks(
    problem: StepProblem, interior: Indices, core: Indices
) -> tuple[Floats, Floats]:
    """Bᵀ and T."""
    hessian, gradient, _, _, equalities = problem
    size = len(core)
    order = size + 1 + len(equalities)
    border, corner = np.empty((order, len(interior))), np.zeros((order, order))
    for i in range(order):
        row = hessian[core[i]] if i < size else gradient if i == size else equalities[i - size - 1]
        for s in range(len(interior)):
            border[i, s] = row[interior[s]]
        for s in range(size):
            corner[i, s] = corner[s, i] = row[core[s]]
        # The core shares the ridge, or a duplicate of an interior row would keep only rounding.
        corner[i, i] += RIDGE * corner[i, i]
    return border, corner


@compiled
def _eliminate_multipliers(system: Floats, size: int) -> Floats:
    """Gauss–Jordan steps, after which an eliminated λ's row gives it from (x, 1).

    Returns the equalities that stay with the core, which has ``size`` variables.
    """
    order = len(system)
    kept, count = np.empty((order - size - 1, size)), 0
    for p in range(size + 1, order):
        pivot, members = system[p, p], 0.0
        if pivot != 0:
            for j in range(order):
                system[p, j] /= -pivot
            for i in range(order):
                multiplier = system[i, p] if i != p else 0.0
                for j in range(order):
                    system[i, j] += multiplier * system[p, j]
        else:
            for j in range(size):
                kept[count, j] = system[p, j]
                members += system[p, j]
            count += members > 0
    return kept[:count]


def solve_reduced_step(
    problem: StepProblem,
    violation: float,
    tolerance: float,
    optimise: Callable[[StepProblem], Floats | None],
) -> Floats | None:
    """The optimal step within ``tolerance``; None if ``optimise``, which solves the core, fails.

    An interior variable that exceeds a bound, or a fixed one that is violating, joins the core.
    """
    hessian, gradient, lower, upper, equalities = problem
    free = (lower < 0) & (upper > 0)
    undecided = find_undecided_variables(problem, violation)
    for _ in range(MAX_ATTEMPTS):
        reduction = CoreReduction(problem, (free & ~undecided).nonzero()[0], undecided.nonzero()[0])
        core_step = optimise(reduction.reduced)
        if core_step is None:
            return None
        step = reduction.expand(core_step)
        outside = (step < lower) | (step > upper)
        if not np.count_nonzero(outside):
            residual = gradient + hessian @ step
            b, remaining = _compute_multipliers(problem, step, residual)
            if remaining <= tolerance:
                return step
            residual += b @ equalities if len(equalities) else 0
            is_violating = np.where(residual < 0, step < upper, step > lower) & (
                np.abs(residual) > tolerance
            )
            if not (is_violating & ~undecided & ~free).any():
                return None
            outside = is_violating & ~free
        # A variable that moves over half way to a bound is likely to exceed it next.
        undecided |= outside | (2 * step < lower) | (2 * step > upper)
        if np.count_nonzero(undecided) > MAX_CORE_SIZE:
            return None
    return None


def find_undecided_variables(problem: StepProblem, violation: float) -> Mask:
    """Those at a bound with a residual within the violation, and the free ones nearest a bound."""
    undecided = np.zeros(len(problem.gradient), bool)
    _mark_undecided(problem, violation, undecided)
    return undecided


@compiled
def _mark_undecided(problem: StepProblem, violation: float, undecided: Mask) -> None:
    hessian, gradient, lower, upper, _ = problem
    size, free = len(gradient), 0
    # Row 0: reduced costs at a bound. Row 1: scaled distances to a bound. Otherwise infinite.
    scores = np.empty((2, size))
    for t in range(size):
        scores[0, t] = scores[1, t] = math.inf
        reduced_cost = -gradient[t] if lower[t] < 0 else gradient[t]
        distance = min(-lower[t], upper[t])
        if distance > 0:
            scores[1, t], free = distance * math.sqrt(abs(hessian[t, t])), free + 1
        elif reduced_cost <= 2 * violation:
            scores[0, t] = reduced_cost
    for is_free in range(2):
        for _ in range(MIN_UNDECIDED_FREE_COUNT + free // 32 if is_free else MAX_CORE_SIZE // 2):
            min_score, best = math.inf, -1
            for t in range(size):
                if scores[is_free, t] < min_score and not undecided[t]:
                    min_score, best = scores[is_free, t], t
            if best < 0:
                break
            undecided[best] = True


def _compute_multipliers(
    problem: StepProblem, step: Floats, gradient: Floats
) -> tuple[Floats, float]:
    """Each equality's b at ``step``, as the checker would find it, and the violation there."""
    groups, zeros = len(problem.equalities), np.zeros(len(step))
    group = (problem.equalities[1] if groups == 2 else zeros).astype(np.uint8)
    terms = QPVectors(problem.gradient, problem.lower, problem.upper, zeros, group, zeros[:groups])
    found, violation = locate_multipliers(terms, step, gradient)
    return found[0], violation
