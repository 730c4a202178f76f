"""When a solve ends, and with which report."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.kkt import KKTReport
from svmqp.kkt.decision_values import include_prediction_rounding
from svmqp.kkt.unchecked import build_unchecked_report
from svmqp.solvers import failures
from svmqp.solvers.context import FitContext
from svmqp.utils.arrays import Floats

# Consecutive checks that may improve neither the violation nor the objective.
MAX_STALLED_CHECKS = 4
# Checks in which the violation or the duality gap must halve.
MAX_CHECKS_PER_HALVING = 100
# Matrix entries that pivoting may visit in search of a hard margin, about 15 s.
HARD_MARGIN_WORK = 3e10
# Nanoseconds by ``Gram.cost`` in which a fit that is out of time estimates all of its intercepts.
SAMPLING_BUDGET = 1e7
# Variables of each group. The largest sample locates a quantile to about 2%.
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 32, 512


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of ``solve``.

    Attributes
    ----------
    alpha : ndarray
        The multipliers, of shape ``problem.shape``.
    beta : ndarray of shape (n_features,) or None
        The refined weights, for the linear kernel.
    report : KKTReport
        The certificate.
    rounds : int
        The number of outer rounds, of which the presolve (or the whole dual) is the first.
    core_size : int
        The largest number of variables that the optimiser received; 0 if it was not needed.
    solved_by : str
        The method that took the last step: "osqp" or "cvxpy"; "active set" after they failed;
        "iteration" for a free set too large to factor; "presolve" if no variable was undecided.

    Examples
    --------
    >>> import svmqp
    >>> problem = svmqp.dual_problem([[0.0], [2.0]], [-1, 1])
    >>> solution = svmqp.solve(problem)
    >>> print(solution.beta.round(3), solution.report.status)
    [1.] optimal
    """

    report: KKTReport
    rounds: int
    core_size: int
    solved_by: str

    @property
    def alpha(self) -> Floats:
        return self.report.alpha

    @property
    def beta(self) -> Floats | None:
        """The refined β of a linear kernel, which ``check_kkt`` accepts beside α."""
        return self.report.beta


class StallDetector:
    """``idle_count`` is the checks without any gain, and ``slow_count`` those since a halving."""

    def __init__(self) -> None:
        self.violation = self.halved_violation = self.halved_gap = math.inf
        self.objective, self.idle_count, self.slow_count = -math.inf, 0, 0

    def update(self, report: KKTReport) -> bool:
        """Return whether the solver has stalled."""
        violation, objective, gap = report.max_violation, report.dual_objective, report.duality_gap
        has_gained = objective - self.objective > 1e-13 * abs(objective)
        has_improved = violation < 0.9 * self.violation or has_gained
        self.idle_count = 0 if has_improved else self.idle_count + 1
        self.violation = min(self.violation, violation)
        self.objective = max(self.objective, objective)
        self.slow_count += 1
        if violation < self.halved_violation / 2 or gap < self.halved_gap / 2:
            self.halved_violation, self.slow_count = min(violation, self.halved_violation), 0
            self.halved_gap = min(gap, self.halved_gap)
        return (
            self.idle_count >= MAX_STALLED_CHECKS
            or self.slow_count >= MAX_CHECKS_PER_HALVING
            or not math.isfinite(violation)
        )


class Termination:
    """Decides after each check of a dual problem whether to continue."""

    def __init__(self, problem: DualProblem, context: FitContext, is_unbounded: bool) -> None:
        self.problem, self.context, self.is_unbounded = problem, context, is_unbounded
        self.stall, self.pivot_work = StallDetector(), 0.0
        self.best: KKTReport | None = None

    def has_reached_limit(self, round_count: int) -> bool:
        return self.context.monitor.has_reached_limit(round_count)

    def conclude(self, report: KKTReport, round_count: int) -> KKTReport | None:
        """The final report, or None to continue. Raises if there is no usable model."""
        if self.best is None or not self.best.max_violation < report.max_violation:
            self.best = report
        is_stopped, is_stalled = self.has_reached_limit(round_count), self.stall.update(report)
        is_met = report.status != "violated"
        if report.status not in ("optimal", "stationary") and self.is_unbounded:
            is_exhausted = is_stalled or is_met or self.pivot_work > HARD_MARGIN_WORK
            is_usable = (
                max(self.best.max_violation, self.best.floor) <= failures.MAX_USABLE_VIOLATION
            )
            failures.require_margin(
                self.problem, report, is_exhausted=is_exhausted and not is_usable
            )
        # Just under a high floor, the checker's own rounding could hide a violation above it.
        is_clear = report.max_violation <= max(self.context.options.tol, report.floor / 8)
        if is_stalled or (is_met and (is_clear or is_stopped or self.stall.slow_count)):
            final = report if is_met else self.best
            failures.raise_if_inaccurate(self.problem, final)
            return final
        return copy.replace(report, status="stopped") if is_stopped else None

    def is_check_abortable(self, get_c: Callable[[], Floats]) -> bool:
        """Whether there is a time limit, and the check costs more than ``SAMPLING_BUDGET``."""
        samples = self.problem.samples
        if self.context.monitor.time_limit == math.inf or samples.features is not None:
            return False
        return self._count_affordable_rows(get_c()) < len(samples)

    def build_stopped_report(self, c: Floats) -> KKTReport:
        """The best report of an earlier check, or else one of c without a check."""
        if self.best is not None:
            return copy.replace(self.best, status="stopped")
        sample_size = min(self._count_affordable_rows(c), MAX_SAMPLE_SIZE)
        return build_unchecked_report(self.problem, c, self.context.options.tol, sample_size)

    def _count_affordable_rows(self, c: Floats) -> int:
        row_cost = self.problem.samples.cost * np.count_nonzero(c)
        return max(MIN_SAMPLE_SIZE, int(SAMPLING_BUDGET * self.context.fraction / (row_cost + 1)))


def finalise_solution(
    context: FitContext, problem: DualProblem, solution: Solution, remedy: str | None = None
) -> Solution:
    """``solution`` with prediction's rounding in its report, which the monitor records."""
    report = include_prediction_rounding(problem, solution.report)
    if report.status != solution.report.status:
        remedy = "The features or targets are far from the origin: centre them."
    if not report.optimal:
        context.monitor.record(report, remedy or failures.format_conditioning_hint(problem))
    context.monitor.advance(context.fraction)
    return solution if report is solution.report else copy.replace(solution, report=report)
