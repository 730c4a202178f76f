"""The interior-point method on a linear kernel, for a large C on classes that overlap.

Such a dual is nearly a linear program, on which descent needs sweeps in proportion to √C and
Newton's method hundreds of steps. This method factors the same Hessian 15 to 60 times at any C.
"""

import math
from collections.abc import Callable

import numpy as np

from svmqp.solvers import strategy
from svmqp.solvers.iterate import QuadraticProgram
from svmqp.solvers.low_rank import split_repeated_rows
from svmqp.solvers.presolve.barrier_systems import PrimalSystem
from svmqp.solvers.presolve.hessians import add_moment
from svmqp.solvers.presolve.interior_point import MAX_ITERATIONS, InteriorPointSolver
from svmqp.utils.arrays import Floats

# The mean complementarity at which the method ends, relative to |c| or to 1/‖x‖² if that is less.
# Only such a gap resolves the directions of β in which ‖β‖² alone decides.
GAP_TOLERANCE = 1e-8
# The largest θ·‖x‖². The limit keeps the identity in the Hessian above the rounding of Σθxxᵀ.
MAX_RELATIVE_WEIGHT = 1e11
# Margins. Under a huge C that limit rises, so that it moves a typical step's residual by this.
MAX_REGULARISATION_ERROR = 1e-6
TYPICAL_STEP_COUNT = 16
# The bytes for each variable, beside those of the Hessian.
VARIABLE_BYTES = 400


class FeatureSystem(PrimalSystem):
    """G is Xᵀ."""

    # A linear dual is often degenerate, and a variable that seems to converge then may not.
    min_fixed_fraction = 1.0

    def __init__(self, program: QuadraticProgram, fixed_beta: Floats) -> None:
        super().__init__(program, fixed_beta)
        assert self.gram.features is not None
        self.features, self.all_rows = self.gram.features, np.arange(len(self.gram))
        self.scale = program.scale

    def factorise(self, c: Floats, weights: Floats) -> None:
        regularisation = min(
            self.gram.diagonal.mean() / MAX_RELATIVE_WEIGHT,
            MAX_REGULARISATION_ERROR * self.scale.compute_unit(self.b) / np.abs(c).mean(),
        )
        super().factorise(c, 1 / (1 / weights + regularisation))

    def _add_moment(self, row_weights: Floats, hessian: Floats) -> None:
        add_moment(self.features, self.all_rows, row_weights, 1, hessian)

    def _compute_values(self, beta: Floats) -> Floats:
        return self.features.matvec(beta)

    def _compute_beta(self, coef: Floats) -> Floats:
        return self.features.rmatvec(self.all_rows, coef)


def estimate_barrier_time(program: QuadraticProgram, memory: float) -> float:
    """The nanoseconds of ``follow_central_path``; infinite if it exceeds ``memory`` bytes."""
    features, n = program.gram.features, len(program.gram)
    assert features is not None
    d, entries = len(features.centre), features.entries
    if d > strategy.compute_max_factor_size(memory) or VARIABLE_BYTES * n > max(memory, 4e6):
        return math.inf
    row_time = 10 * entries + min(entries**2, d**2 / strategy.CHOLESKY_SPEED)
    moment = len(split_repeated_rows(program.gram)[0]) * row_time
    factoring = d**3 / 3 / strategy.CHOLESKY_SPEED
    return TYPICAL_STEP_COUNT * (factoring + moment + strategy.estimate_step_overhead(n))


def follow_central_path(
    program: QuadraticProgram,
    fixed_beta: Floats,
    unit: float,
    memory: float,
    should_stop: Callable[[], bool],
    is_sufficient: Callable[[Floats], bool],
) -> tuple[Floats, Floats, Floats] | None:
    """(c, β, b) near the optimum, with c strictly inside its bounds; None if stopped or failed."""
    system = FeatureSystem(program, fixed_beta)
    solver = InteriorPointSolver(program, system, unit, memory)
    for _ in range(MAX_ITERATIONS):
        if should_stop():
            return None
        if is_sufficient(c := solver.expand()):
            break
        unit = program.scale.compute_unit(system.b)
        magnitude = min(np.abs(c).mean(), unit / (solver.kernel_magnitude or 1))
        try:
            if solver.compute_gap() <= GAP_TOLERANCE * unit * magnitude or not solver.take_step():
                break
        except ValueError:  # The Hessian overflowed.
            return None
    c = solver.expand()
    return (c, system.beta, system.b) if np.isfinite(c.sum() + system.multipliers.sum()) else None
