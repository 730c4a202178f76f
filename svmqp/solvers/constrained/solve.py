"""The loop for a ``PrimalProblem``: presolve, reduce, optimise, refine, check, repeat.

OSQP is given the first core if the constraints are linear. Clarabel takes the cones, and the
larger cores that follow a round that failed.
"""

import dataclasses
import logging

import numpy as np

from svmqp.formulation.constrained import PrimalIterate, PrimalProblem
from svmqp.formulation.feasible_set import balance_cones
from svmqp.kkt import KKTReport
from svmqp.kkt.constrained import ConstrainedReport, check_user_constraints, evaluate_primal_kkt
from svmqp.solvers import failures
from svmqp.solvers.backends.clarabel import solve_with_clarabel
from svmqp.solvers.backends.cvxpy import solve_with_cvxpy
from svmqp.solvers.backends.osqp import solve_with_osqp
from svmqp.solvers.constrained.augmented_lagrangian import (
    INITIAL_WIDTH,
    AugmentedLagrangianSolver,
    has_converged,
)
from svmqp.solvers.constrained.core import CoreProblem
from svmqp.solvers.constrained.proximal_newton import MAX_DENSE_SIZE
from svmqp.solvers.context import FitContext
from svmqp.solvers.duplicates import DuplicateReduction
from svmqp.solvers.termination import Solution, StallDetector, finalise_solution
from svmqp.utils.arrays import Floats

logger = logging.getLogger("svmqp")

# In margins. Below this violation few rows still change sides, so the core is small.
PRESOLVE_TOLERANCE = 1e-3
# Refinement aims at this fraction of tol, which costs a stage or two and makes the objective exact
# to more digits.
REFINEMENT_FACTOR = 1e-4
# Rows in the first core, beyond one for each unknown, and how each later core grows.
EXTRA_CORE_ROWS, CORE_GROWTH_FACTOR = 32, 8
# Rows × unknowns in the first core. Beyond it one factorisation outlasts the whole refinement.
MAX_CORE_ENTRIES = 250_000
# In margins. A backend's solution is refined from this width, or the presolve's if that is less.
RESTART_WIDTH = 1e-3
# By the last round the core has grown to millions of rows.
MAX_ROUNDS = 8
# A multiplier within this fraction of the largest α from a bound is snapped to that bound.
BOUND_SNAP_TOLERANCE = 1e-13
# Of tol: a weight with an l1 penalty that moves f by less is a candidate for an exact zero.
ZERO_SNAP_FRACTION = 0.1
# Further solves while the user's expressions are violated, and how each shrinks ``min_size``.
MAX_RESCALINGS, MIN_SIZE_FACTOR = 3, 1e-3


# Overflow is an outcome that the checker reports, not one for NumPy to warn of.
@np.errstate(all="ignore")
def solve_primal(
    context: FitContext, problem: PrimalProblem, previous_report: KKTReport | None
) -> Solution:
    """Solve, starting from the model in ``previous_report`` if there is one."""
    failures.require_finite_kernel(problem.plain)
    solution, violations = _solve_with_rescaling(context, problem, previous_report)
    remedy = None
    if violations.max(initial=0) > solution.report.tol:
        remedy = (
            f"Constraint {violations.argmax()} is violated by {violations.max():.1e} of its terms. "
            "Standardise X, or rescale the constraint so that its constants are near 1."
        )
    return finalise_solution(context, problem.plain, solution, remedy)


def _solve_with_rescaling(
    context: FitContext, problem: PrimalProblem, previous_report: KKTReport | None
) -> tuple[Solution, Floats]:
    """Return the best solution, and its violation of each of the user's constraints.

    If only the user's expressions fail, the conic form is rescaled for the solution's magnitude.
    """
    results = []
    for _ in range(MAX_RESCALINGS + 1):
        solution, iterate = _PrimalSolver(context, problem, previous_report).solve()
        assert isinstance(solution.report, ConstrainedReport)
        report, violations = check_user_constraints(problem, iterate, solution.report)
        results.append((solution, report, violations))
        if not violations.max(initial=0) > report.tol or report.status == "stopped":
            break
        feasible_set = balance_cones(problem.feasible_set, problem.uncentre_intercept(iterate.x))
        min_size = MIN_SIZE_FACTOR * problem.min_size
        problem = dataclasses.replace(problem, feasible_set=feasible_set, min_size=min_size)
    solution, report, violations = min(results, key=lambda result: result[1].max_violation)
    if report.status != "stopped":
        failures.raise_if_inaccurate(problem.plain, solution.report)
    return dataclasses.replace(solution, report=report), violations


class _PrimalSolver:
    def __init__(
        self, context: FitContext, problem: PrimalProblem, previous_report: KKTReport | None
    ) -> None:
        self.backend_options, self.problem = context.options.solver_options or {}, problem
        self.settings, self.monitor = context.options, context.monitor
        self.fraction = context.fraction
        self.duplicates = duplicates = DuplicateReduction(problem.plain, self.settings.presolve)
        gram, terms = duplicates.program.gram, duplicates.program.terms
        signs = duplicates.select(problem.plain.signs)
        plain = dataclasses.replace(
            problem.plain, samples=gram, gram=gram, signs=signs, terms=terms
        )
        distinct = dataclasses.replace(problem, plain=plain)
        start = self._make_initial_iterate(distinct, previous_report)
        self.inner = AugmentedLagrangianSolver(distinct, start, self.settings.tol)
        self.target = REFINEMENT_FACTOR * self.settings.tol
        self.round_count, self.core_size, self.phase, self.solved_by = 1, 0, "presolve", "presolve"

    def solve(self) -> tuple[Solution, PrimalIterate]:
        inner, stall = self.inner, StallDetector()
        if self.settings.presolve:
            # With a smooth loss and no constraints the presolve leaves nothing undecided.
            smooth = self.problem.squared and not len(self.problem.feasible_set.offset)
            inner.run(self.target if smooth else PRESOLVE_TOLERANCE, self._should_stop)
        else:
            self._run_round(0)
        self.phase, (best, iterate) = "optimise", self._check()
        for attempt in range(not self.settings.presolve, MAX_ROUNDS):
            done = has_converged(best, self.target) or (attempt and best.status != "violated")
            if done or stall.update(best):
                break
            if self.monitor.has_reached_limit(self.round_count):
                break
            self.round_count += 1
            self._run_round(attempt)
            report, candidate = self._check()
            violation = report.max_violation
            logger.debug(
                "round %d: violation %.1e by %s", self.round_count, violation, self.solved_by
            )
            if report.max_violation < best.max_violation:
                best, iterate = report, candidate
        if best.optimal:
            best, iterate = self._snap_weights_to_zero(best, iterate)
        limited = self.monitor.has_reached_limit(self.round_count)
        if best.status == "violated" and limited:
            best = dataclasses.replace(best, status="stopped")
        return Solution(best, self.round_count, self.core_size, self.solved_by), iterate

    def _make_initial_iterate(
        self, problem: PrimalProblem, previous: KKTReport | None
    ) -> PrimalIterate:
        penalty, terms, d = problem.penalty, problem.plain.terms, problem.n_features
        x, c = np.zeros(len(penalty.l1)), np.zeros(len(terms.linear))
        if previous is not None and previous.beta is not None and len(previous.beta) == d:
            x[:d], x[d] = (previous.beta, previous.beta0 + problem.features.centre @ previous.beta)
            if np.array_equal(previous.signs, self.problem.plain.signs):
                c = np.clip(self.duplicates.merge(previous.coef), terms.lower, terms.upper)
        x = np.clip(x, penalty.lower, penalty.upper)
        return PrimalIterate(x, c, np.zeros(len(problem.feasible_set.offset)))

    def _run_round(self, attempt: int) -> None:
        inner, presolved = self.inner, self.settings.presolve
        problem, all_unknowns = inner.problem, np.arange(len(inner.iterate.x))
        unknowns = inner.select_working_set() if presolved and not attempt else all_unknowns
        min_count = (len(unknowns) + EXTRA_CORE_ROWS) * CORE_GROWTH_FACTOR**attempt
        rows = inner.find_nearest_rows(
            0.0, min_count if presolved else len(problem.slack_penalties)
        )
        if presolved and problem.squared and len(unknowns) <= MAX_DENSE_SIZE:
            # Rows well inside the margin become a quadratic term, though their α is not a bound.
            distance = np.abs(inner.result.report.decision_values - problem.plain.signs)
            rows = np.sort(np.argsort(distance)[:min_count])
        self.solved_by = "refinement"
        if attempt or not presolved or len(rows) * len(unknowns) <= MAX_CORE_ENTRIES:
            self._optimise(rows, unknowns, attempt)
        inner.run(self.target, self._should_stop)

    def _optimise(self, rows: Floats, unknowns: Floats, attempt: int) -> None:
        inner, options, timeout = self.inner, self.backend_options, self.monitor.remaining
        curved = bool(self.problem.feasible_set.cones.curved)
        name = "clarabel" if attempt else self.settings.solver
        name = "clarabel" if name == "osqp" and curved else name
        step_scale = min(inner.violation, 1.0) if name == "osqp" else 1.0
        core = CoreProblem(inner.problem, inner.iterate, inner.result, rows, unknowns, step_scale)
        self.core_size = max(self.core_size, len(rows))
        if name == "osqp":
            solution = solve_with_osqp(core.program, core.start, options, timeout)
        elif name == "cvxpy":
            solution = solve_with_cvxpy(core.program, options)
        else:
            solution = solve_with_clarabel(core.program, timeout)
        if solution is None or not np.isfinite(solution[0].sum() + solution[1].sum()):
            return
        previous, error = (inner.iterate, inner.result), self._compute_row_error()
        inner.move_to(core.recover_iterate(*solution))
        if attempt or self._compute_row_error() < max(error, self.settings.tol):
            self.solved_by = name
            restart_width = min(max(RESTART_WIDTH, self._compute_row_error()), INITIAL_WIDTH)
            inner.width = restart_width if attempt else min(inner.width, restart_width)
        else:
            inner.iterate, inner.result = previous

    def _compute_row_error(self) -> float:
        """The rows' violation as a projected step, in which a tiny α has a tiny effect."""
        inner, c = self.inner, self.inner.iterate.c
        terms, penalties = inner.problem.plain.terms, inner.problem.slack_penalties
        moved = np.clip(c - penalties * inner.result.residual, terms.lower, terms.upper)
        return float((np.abs(moved - c) / penalties).max())

    def _check(self) -> tuple[ConstrainedReport, PrimalIterate]:
        """Check every original row, with β₀ at the midpoint of its interval as in ``SVC``."""
        (x, c, z), terms = self.inner.iterate, self.inner.problem.plain.terms
        nearest = np.where(c - terms.lower < terms.upper - c, terms.lower, terms.upper)
        tolerance = BOUND_SNAP_TOLERANCE * np.abs(c).max()
        snapped = np.where(np.abs(c - nearest) <= tolerance, nearest, c)
        report, iterate = self._evaluate_kkt(x, snapped, z)
        if np.isfinite(middle := sum(report.beta0_interval) / 2) and middle != report.beta0:
            centred = x + (np.arange(len(x)) == self.problem.n_features) * (middle - report.beta0)
            report, iterate = self._evaluate_kkt(centred, snapped, z)
        if report.optimal or np.array_equal(c, snapped):
            return report, iterate
        unsnapped = self._evaluate_kkt(x, c, z)
        return min((report, iterate), unsnapped, key=lambda each: each[0].max_violation)

    def _snap_weights_to_zero(
        self, report: ConstrainedReport, iterate: PrimalIterate
    ) -> tuple[ConstrainedReport, PrimalIterate]:
        """Set negligible weights to zero if the result is still optimal.

        Where α is not unique, a zero weight's gradient can equal the l1 coefficient, and soft
        thresholding then leaves a residual of the size of the solver's error.
        """
        penalty, x, tol = self.problem.penalty, iterate.x, self.settings.tol
        indices = np.flatnonzero((penalty.l1 > 0) & (penalty.lower <= 0) & (penalty.upper >= 0))
        effects = np.abs(x[indices]) * np.sqrt(self.inner.problem.mean_squares[indices])
        indices = indices[(effects > 0) & (effects <= ZERO_SNAP_FRACTION * tol)]
        if not len(indices):
            return report, iterate
        snapped = iterate._replace(x=x.copy())
        snapped.x[indices] = 0
        snapped_report = evaluate_primal_kkt(self.problem, snapped, tol).report
        return (snapped_report, snapped) if snapped_report.optimal else (report, iterate)

    def _evaluate_kkt(
        self, x: Floats, c: Floats, z: Floats
    ) -> tuple[ConstrainedReport, PrimalIterate]:
        iterate = PrimalIterate(x, self.duplicates.expand(c), z)
        return evaluate_primal_kkt(self.problem, iterate, self.settings.tol).report, iterate

    def _should_stop(self, violation: float, c: Floats) -> bool:
        state = self.phase, self.round_count, violation, lambda: np.abs(self.duplicates.expand(c))
        return self.monitor.should_stop(*state, self.settings.tol, self.fraction)
