"""The kernel presolve for programs on which SMO stalls: a primal-dual interior-point method.

A large C on a kernel matrix of low numerical rank makes the dual nearly a linear program. SMO then
needs steps in proportion to C, but Mehrotra's predictor-corrector method needs about 25 at any C.
K is replaced by a low-rank factor, which is refined as the duality gap closes. Variables that
converge to a bound are fixed there, and the last steps use the exact K of the others.
"""

import math
from typing import NamedTuple

import numpy as np

from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers import strategy
from svmqp.solvers.iterate import Iterate, QuadraticProgram, make_feasible
from svmqp.solvers.presolve.barrier_systems import BarrierSystem, DenseSystem, LowRankSystem
from svmqp.solvers.progress import StopCallback
from svmqp.utils.arrays import EPSILON, Floats

MAX_ITERATIONS = 100
# Margins. The method ends when the mean complementarity, over a typical |c|, falls to this.
GAP_TOLERANCE = 1e-8
# It also ends at this fraction of ε·‖c‖·K(x, x), where rounding error shortens the steps.
ROUNDING_FRACTION = 0.03
# The error in f that the low-rank factor may cause, relative to that same measure.
FACTOR_TOLERANCE = 3
# The fraction of the distance to the boundary that a step covers.
STEP_FRACTION = 0.99
# Gondzio's corrections reuse the factorisation to lengthen a step that is below this.
MAX_CORRECTIONS, SUFFICIENT_STEP_LENGTH = 3, 0.9
# A variable has converged to a bound if consecutive predictor steps change that bound's
# multiplier by less than this fraction.
MAX_MULTIPLIER_CHANGE, MIN_CONVERGED_STEPS = 0.2, 2
# Relative to a typical |c|. Only a variable this near its bound is fixed there. A wider limit
# fixes free variables by mistake, but is needed in the last steps before the gap's tolerance.
MAX_FIXED_DISTANCE, MAX_FINAL_FIXED_DISTANCE = 1e-4, 0.01
# The derivative with respect to c of the distance to the lower and to the upper bound.
_SIGNS = np.array([[1.0], [-1.0]])


def solve_by_interior_point(
    program: QuadraticProgram, iterate: Iterate, memory: float, should_stop: StopCallback
) -> Floats | None:
    """Replace ``iterate`` by the method's result, if it converges or lowers the objective.

    Return the optimal multipliers b, if it converges on a sufficiently accurate K.
    """
    b, _, _, violation = find_multipliers(program.terms, iterate.c, iterate.gradient)
    unit = program.scale.compute_unit(b)
    system = LowRankSystem(program, strategy.compute_factor_capacity(memory))
    solver = InteriorPointSolver(program, system, unit, memory)
    del system  # The solver may replace it.
    for _ in range(MAX_ITERATIONS):
        if should_stop(violation / unit, iterate.c):
            return None
        try:
            if (has_converged := solver.has_converged()) or not solver.take_step():
                break
        except ValueError:  # The Newton equations overflowed or were singular.
            return None
    c, linear = solver.expand(), program.terms.linear
    multipliers = solver.system.b if has_converged and not solver.is_truncated else None
    del solver
    make_feasible(program.terms, c)
    gradient = program.make_iterate(c).gradient
    if has_converged or c @ (gradient + linear) < iterate.c @ (iterate.gradient + linear):
        iterate.c[:], iterate.gradient, iterate.exact = c, gradient, True
    return multipliers


class _Direction(NamedTuple):
    distances: Floats
    bound_multipliers: Floats
    multipliers: Floats
    max_length: float


class InteriorPointSolver:
    """``distances`` to the lower and upper bounds, and their ``bound_multipliers``, stay positive.

    They have one column for each of ``variables``, which are those not yet fixed in ``c``.
    """

    def __init__(
        self, program: QuadraticProgram, system: BarrierSystem, unit: float, memory: float
    ) -> None:
        terms, self.scale, self.memory = program.terms, program.scale, memory
        self.system = system
        # A squared loss has no upper bound, but its optimum has ½cᵀDc ≤ −qᵀc.
        is_infinite = np.isinf(terms.upper - terms.lower)
        norm = np.linalg.norm(terms.linear[is_infinite] / np.sqrt(terms.ridge[is_infinite]))
        limits = np.where(is_infinite, 2 * (norm + unit) / np.sqrt(terms.ridge), np.inf)
        lower, upper = np.maximum(terms.lower, -limits), np.minimum(terms.upper, limits)
        self.terms = terms._replace(lower=lower, upper=upper)
        self.c, self.variables = np.zeros(len(lower)), np.arange(len(lower))
        self.distances = np.tile((upper - lower) / 2, (2, 1))
        shift = max(float(np.abs(terms.linear).mean()), unit)
        self.bound_multipliers = np.maximum(_SIGNS * terms.linear, 0) + shift
        self.converged_steps = np.zeros(len(lower), int)
        self.is_truncated = False
        self.kernel_magnitude = float(program.gram.diagonal.mean())
        self.is_at_upper = np.zeros(len(lower), bool)

    def has_converged(self) -> bool:
        return self.compute_gap() <= self._compute_gap_tolerance()

    def take_step(self) -> bool:
        """Return False if the step failed, which leaves the iterate as it was."""
        if not 0 < self.compute_gap() < math.inf:
            return False
        self._fix_converged_variables()
        distances, bound_multipliers, terms = self.distances, self.bound_multipliers, self.terms
        c, gap = self._get_values(), self.compute_gap()
        self._refine_system(FACTOR_TOLERANCE * gap / (self._compute_magnitude() ** 2 or 1.0))
        self.system.factorise(c, 1 / ((bound_multipliers / distances).sum(axis=0) + terms.ridge))
        gradient = terms.linear + terms.ridge * c
        predictor = self._compute_direction(gradient, np.zeros(distances.shape))
        predicted = self._compute_complementarity(predictor, min(predictor.max_length, 1)).mean()
        centre = gap * min(predicted / gap, 1) ** 3
        targets = centre - predictor.distances * predictor.bound_multipliers
        direction = self._correct_direction(gradient, targets, centre)
        length = min(STEP_FRACTION * direction.max_length, 1)
        if not length > 0:
            return False
        self._count_converged_steps(predictor)
        distances += length * direction.distances
        bound_multipliers += length * direction.bound_multipliers
        self.system.multipliers += length * direction.multipliers
        return True

    def expand(self) -> Floats:
        """c of the whole program."""
        self.c[self.variables] = self._get_values()
        return self.c

    def compute_gap(self) -> float:
        return float((self.distances * self.bound_multipliers).mean())

    def _compute_gap_tolerance(self) -> float:
        """The gap that corresponds to ``GAP_TOLERANCE``, or to the rounding error of f."""
        unit, norm = self.scale.compute_unit(self.system.b), float(np.linalg.norm(self.expand()))
        rounding = ROUNDING_FRACTION * EPSILON * self.kernel_magnitude * norm
        if self.scale.fixed_factor:
            # Under a huge C the first iterates have a far larger ‖c‖ than the solution may have.
            rounding = min(rounding, strategy.PRESOLVE_TOLERANCE * unit)
        return self._compute_magnitude() * max(GAP_TOLERANCE * unit, rounding)

    def _compute_magnitude(self) -> float:
        """The root mean square of the variables that are not fixed."""
        return float(np.sqrt(np.square(self._get_values()).mean()))

    def _get_values(self) -> Floats:
        below, above = self.distances
        return np.asarray(
            np.where(below < above, self.terms.lower + below, self.terms.upper - above)
        )

    def _get_bounds(self) -> Floats:
        return np.where(self.is_at_upper, self.terms.upper, self.terms.lower)

    def _refine_system(self, tolerance: float) -> None:
        system, size = self.system, len(self.system.gram)
        if not isinstance(system, LowRankSystem):
            return
        max_rank = strategy.compute_max_rank(size, self.memory)
        is_sufficient = system.refine(tolerance, max_rank) and system.low_rank.rank <= max_rank
        if is_sufficient:
            return
        if size <= strategy.compute_max_dense_size(self.memory):
            self.system = DenseSystem(system)
        else:
            self.is_truncated = True

    def _compute_direction(self, gradient: Floats, targets: Floats) -> _Direction:
        """The Newton step towards distances · bound_multipliers = ``targets``."""
        distances, bound_multipliers = self.distances, self.bound_multipliers
        forces = targets / distances
        step, change = self.system.solve(forces[0] - forces[1] - gradient)
        steps = _SIGNS * step
        rates = steps / distances
        changes = forces - bound_multipliers * (1 + rates)
        decrease = -min(rates.min(), (changes / bound_multipliers).min())
        return _Direction(steps, changes, change, 1 / max(decrease, 1e-9))

    def _compute_complementarity(self, direction: _Direction, length: float) -> Floats:
        distances = self.distances + length * direction.distances
        multipliers = self.bound_multipliers + length * direction.bound_multipliers
        return np.asarray(distances * multipliers)

    def _correct_direction(self, gradient: Floats, targets: Floats, centre: float) -> _Direction:
        """The direction for ``targets``, corrected to keep each product near ``centre``."""
        direction = self._compute_direction(gradient, targets)
        for _ in range(MAX_CORRECTIONS):
            if not direction.max_length < SUFFICIENT_STEP_LENGTH:
                break
            trial_length = min(1.5 * direction.max_length + 0.2, 1)
            products = self._compute_complementarity(direction, trial_length)
            corrections = products.clip(centre / 10, 10 * centre) - products
            targets = targets + np.maximum(corrections, -10 * centre)
            corrected = self._compute_direction(gradient, targets)
            if not corrected.max_length > direction.max_length:
                break
            direction = corrected
        return direction

    def _count_converged_steps(self, predictor: _Direction) -> None:
        """Tapia's indicator: at an active bound the distance vanishes and the multiplier stays."""
        is_steady = (
            np.abs(predictor.bound_multipliers) < MAX_MULTIPLIER_CHANGE * self.bound_multipliers
        )
        self.converged_steps = (self.converged_steps + 1) * is_steady.any(axis=0)
        self.is_at_upper = is_steady[1]

    def _fix_converged_variables(self) -> None:
        bounds, progress = self._get_bounds(), self._compute_gap_tolerance() / self.compute_gap()
        max_distance = min(max(progress / 3, MAX_FIXED_DISTANCE), MAX_FINAL_FIXED_DISTANCE)
        is_fixed = (self.converged_steps >= MIN_CONVERGED_STEPS) & (
            np.abs(self._get_values() - bounds) < max_distance * self._compute_magnitude()
        )
        # An equality needs variables with which to hold.
        has_members = (self.system.equalities @ ~is_fixed).all()
        if not (self.system.min_fixed_fraction < is_fixed.mean() < 1 and has_members):
            return
        kept = np.flatnonzero(~is_fixed)
        self.c[self.variables[is_fixed]] = bounds[is_fixed]
        self.system.fix_variables(is_fixed, bounds)
        self.variables, self.terms = self.variables[kept], self.terms.take(kept)
        self.distances = self.distances[:, kept]
        self.bound_multipliers = self.bound_multipliers[:, kept]
        self.converged_steps, self.is_at_upper = self.converged_steps[kept], self.is_at_upper[kept]
