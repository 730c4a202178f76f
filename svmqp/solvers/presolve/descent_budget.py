"""When coordinate descent yields to the next presolve. Work is counted in visits to a variable."""

import math

import numpy as np

from svmqp.solvers import strategy
from svmqp.solvers.iterate import QuadraticProgram
from svmqp.solvers.presolve.feature_barrier import estimate_barrier_time
from svmqp.solvers.presolve.sweeps import WorkingSet

# Descent has stalled if this many rounds, or passes over the data, do not halve the violation.
MAX_STALLED_ROUNDS, MAX_STALLED_PASSES = 60, 3000
# On a hinge it may take up to this many passes, within the nanoseconds that pivoting would cost
# for each unit of n³.
MAX_HINGE_PASSES, PIVOTING_TIME = 30_000, 0.25
# Of the interior-point method's time: what descent may spend while its violation exceeds this.
EARLY_BUDGET_FRACTION, FAR_VIOLATION = 0.2, 0.02
# Nanoseconds of a visit, beside its row.
VISIT_TIME = 20
# With a squared loss and this many active rows for each column, the primal is far better
# conditioned than the dual, and Newton's method solves it in about this many passes.
TALL_ROWS_PER_COLUMN, NEWTON_PASSES = 1.5, 120


class DescentBudget:
    """``remaining`` is the number of visits that are still allowed."""

    def __init__(self, program: QuadraticProgram, memory: float) -> None:
        features, size = program.gram.features, len(program.gram)
        assert features is not None
        self.stall_visits = float(MAX_STALLED_PASSES * size)
        self.newton_visits = self.barrier_visits = math.inf
        # A dense row is read in vector registers.
        visit_time = VISIT_TIME + min(features.entries, len(features.centre) / 2)
        if program.terms.ridge.all():
            self.newton_visits = NEWTON_PASSES * size
        elif not program.unbounded:
            pivoting = PIVOTING_TIME * size**3 / visit_time
            self.stall_visits = min(max(self.stall_visits, pivoting), MAX_HINGE_PASSES * size)
        if self.newton_visits == math.inf and "decomposition" not in strategy.select_presolves(
            program, memory
        ):
            self.barrier_visits = estimate_barrier_time(program, memory) / visit_time
        self.spent = self.stalled_rounds = 0
        self.limit, self.halved_violation = 0.0, math.inf

    @property
    def remaining(self) -> float:
        return self.limit - self.spent

    def start_round(self, violation: float) -> None:
        """``violation`` is in margins."""
        self.stalled_rounds += 1
        if violation < self.halved_violation / 2:
            self.halved_violation, self.stalled_rounds = violation, 0
            fraction = EARLY_BUDGET_FRACTION if violation > FAR_VIOLATION else 1
            self.limit = min(self.spent + self.stall_visits, fraction * self.barrier_visits)
        elif self.stalled_rounds >= MAX_STALLED_ROUNDS:
            self.limit = 0

    def limit_call(self, visits: float) -> float:
        """``visits``, or fewer if ``record_visits`` must be called sooner."""
        return min(visits, self.remaining, self.newton_visits / 2)

    def record_visits(self, visits: int, working_set: WorkingSet) -> None:
        self.spent += visits
        if self.spent > self.newton_visits and self.halved_violation > strategy.PRESOLVE_TOLERANCE:
            active_count = np.count_nonzero(~working_set.is_shrunk)
            if active_count > TALL_ROWS_PER_COLUMN * len(working_set.beta):
                self.limit, self.halved_violation = 0, 0
