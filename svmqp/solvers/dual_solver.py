"""``DualSolver``: the steps of the solve loop, for one problem of any size.

The optimiser is tried first on each core. After it has once failed on a problem, the active-set
method takes over. A free set too large to factor cheaply is solved by iterating the presolve.
"""

import functools
import logging
import math
from collections.abc import Callable
from typing import Concatenate, NamedTuple

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.gram.enclosure import StoredColumns
from svmqp.kkt.check import CheckResult, evaluate_kkt, recover_beta
from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers import failures, strategy
from svmqp.solvers.backends.active_set import solve_active_set
from svmqp.solvers.backends.base import StepProblem, build_step_problem, solve_step_problem
from svmqp.solvers.cholesky import factor_cholesky
from svmqp.solvers.context import FitContext
from svmqp.solvers.iterate import Iterate, QuadraticProgram, make_feasible
from svmqp.solvers.presolve import presolve_candidates, run_presolve
from svmqp.solvers.presolve.interior_point import solve_by_interior_point
from svmqp.solvers.progress import CHECK_GRACE_PERIOD, StopCallback
from svmqp.solvers.reduction import solve_reduced_step
from svmqp.solvers.selection import (
    find_candidate_variables,
    find_free_variables,
    find_maximal_violators,
)
from svmqp.solvers.slack import make_reduction
from svmqp.solvers.steps import apply_step, snap_to_bounds
from svmqp.solvers.strategy import (
    CORE_TOLERANCE_FACTOR,
    ITERATION_TOLERANCE_FACTOR,
    PRESOLVE_TOLERANCE,
)
from svmqp.solvers.termination import Solution, Termination, finalise_solution
from svmqp.solvers.warm_start import PresolveState, WarmStart
from svmqp.utils.arrays import Floats, Indices

logger = logging.getLogger("svmqp")

# Rounds between checks, while the running gradient shows that a check would fail.
MAX_ROUNDS_PER_CHECK = 20
# Margins. Above this violation, presolving again is cheaper than rounds.
REPRESOLVE_THRESHOLD = 0.02
# Above this many variables, iteration is tried before pivoting, whose cost is cubic.
MAX_DIRECT_PIVOTING_SIZE = 600
# Multiple of the violation within which a residual joins a round. A step moves f by about one.
CANDIDATE_THRESHOLD = 30
# Relative to the diagonal: a Hessian this close to convex is convex enough for the optimisers.
CONVEXITY_TOLERANCE = 1e-9
# The core that the optimiser gets from a free set that is not eliminated.
ITERATION_CORE_SIZE = 16
# Floating-point operations a second in the optimiser's factorisation, which cannot be interrupted.
OPTIMISER_FLOP_RATE = 1e9


class Restriction(NamedTuple):
    """The program in one round's ``variables``, with the others fixed."""

    variables: Indices
    program: QuadraticProgram
    iterate: Iterate
    violation: float
    unit: float
    eliminates_interior: bool


def _within_time_limit[**Arguments, Result](
    step: Callable[Concatenate[DualSolver, Arguments], Result],
) -> Callable[Concatenate[DualSolver, Arguments], Result | None]:
    """Let ``time_limit`` abort the step. It then returns None, and only ``iterate.c`` is valid."""

    @functools.wraps(step)
    def run_step(
        solver: DualSolver, /, *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Result | None:
        outcome = solver.monitor.call_within_limit(lambda: [step(solver, *arguments, **keywords)])
        if outcome is None:
            solver.iterate.beta, solver.is_check_due = None, True  # β may lag behind c.
            return None
        return outcome[0]

    return run_step


class DualSolver:
    """Updates ``iterate``, the multipliers with duplicates merged, until ``solution`` is set."""

    iterate: Iterate

    def __init__(self, problem: DualProblem, context: FitContext) -> None:
        self.problem, self.context = problem, context
        self.options, self.monitor, self.memory = context.options, context.monitor, context.memory
        failures.require_finite_kernel(problem)
        if not self.options.presolve:
            problem.require_whole()
        self.duplicates = make_reduction(problem, self.options.presolve)
        self.program = self.duplicates.program
        self.termination = Termination(problem, context, self.program.unbounded)
        self.solution: Solution | None = None
        self.round_count, self.core_size, self.solved_by = 1, 0, "presolve"
        self.phase, self.rounds_since_check, self.is_check_due = "presolve", 0, False
        self.optimiser_failed = self.iteration_failed = self.can_defer_check = False
        self.previous_violation, self.has_used_interior_point = math.inf, False

    def expand(self) -> Floats:
        """c of the original problem."""
        return self.duplicates.expand(self.iterate.c)

    @_within_time_limit
    def presolve(self, start: WarmStart) -> None:
        """Decide most variables with a fast method."""
        self._initialise_from(start)
        self._run_presolve(is_cold=start.alpha is None)

    def _initialise_from(self, start: WarmStart) -> None:
        problem, duplicates = self.problem, self.duplicates
        c = None if start.alpha is None else duplicates.merge(problem.to_signed(start.alpha))
        products = start.products
        if products is not None:
            products = duplicates.select(np.broadcast_to(products, problem.shape).ravel())
        self._initialise(c, products)
        if start.candidates is not None:
            candidates = duplicates.select(start.candidates)
            self.iterate = presolve_candidates(
                self.program, self.iterate, candidates, self.memory, self._should_stop
            )

    @_within_time_limit
    def presolve_from(
        self, previous: PresolveState | None, start: WarmStart | None = None
    ) -> PresolveState:
        """``presolve`` within a chain. Returns the state from which the next problem starts."""
        terms = self.program.terms
        if previous is None or len(previous.c) != len(terms.linear):
            previous = None
            self._initialise_from(start or WarmStart())
        elif (c := previous.get_solution_for(terms)) is not None:
            self.iterate = Iterate(c.copy(), previous.products + terms.linear, exact=False)
            self.round_count, self.phase = 0, "optimise"
            self.is_check_due = self.can_defer_check = True
            return previous
        else:
            self._initialise(*previous.compute_start(terms))
            self.iterate.column_cache = previous.cache
        self.iterate.reused = True
        self._run_presolve(is_cold=previous is None)
        cache, self.iterate.column_cache, self.iterate.reused = (
            self.iterate.column_cache,
            None,
            False,
        )
        self.memory -= cache.rows[: cache.row_count].nbytes if cache else 0
        has_converged = self.options.presolve and not self.iteration_failed
        self.can_defer_check = has_converged and self.iterate.beta is None
        return PresolveState.from_iterate(terms, self.iterate, cache)

    def update_state(self, state: PresolveState | None) -> PresolveState | None:
        """The ``state`` that ``presolve_from`` returned, with what the rounds have added."""
        if state is None or self.monitor.stopped_by:
            return None
        if self.can_defer_check:
            return state._replace(optimised_c=self.iterate.c.copy())
        return PresolveState.from_iterate(self.program.terms, self.iterate, state.cache)

    @_within_time_limit
    def reduce(self) -> Restriction | None:
        """Restrict the problem to its undecided variables; None if a check is due instead."""
        if self.is_check_due:
            return None
        program, iterate, tol = self.program, self.iterate, self.options.tol
        # A hard margin is tested after every round, since it may not exist.
        max_rounds = 1 if program.unbounded else MAX_ROUNDS_PER_CHECK
        is_finished = self.rounds_since_check and (
            self.rounds_since_check >= max_rounds
            or not iterate.exact
            or program.compute_violation(iterate) <= tol
        )
        if not (is_finished or self.termination.has_reached_limit(self.round_count)):
            self.round_count += 1
            self.rounds_since_check += 1
            if (restriction := self._restrict()) is not None:
                return restriction
        snap_to_bounds(program, iterate, 10 * CORE_TOLERANCE_FACTOR * tol)
        return None

    @_within_time_limit
    def optimise(self, restriction: Restriction) -> None:
        """Solve ``restriction``. The gradient stays exact only if that is cheaper than a check."""
        iterate, (variables, program, local, violation, unit, _) = self.iterate, restriction
        method = (
            self._solve_by_elimination
            if restriction.eliminates_interior
            else self._solve_by_iteration
        )
        method(program, local, unit, lambda violation, _: self._should_stop(violation, iterate.c))
        change, support_count = local.c - iterate.c[variables], np.count_nonzero(iterate.c)
        moved = np.flatnonzero(change)
        iterate.c[variables], iterate.beta, self.previous_violation = local.c, local.beta, violation
        iterate.exact &= iterate.beta is None and 0 < len(moved) < int(support_count) / 4
        if iterate.exact:
            self.program.shift_gradient(iterate, variables[moved], change[moved])

    def check(self, result: CheckResult | None = None) -> None:
        """Check the original problem, unless ``result`` is given. That either sets ``solution``,
        or supplies the exact gradient from which the rounds continue."""
        c, beta, termination = self.iterate.c, self.iterate.beta, self.termination
        cache = self.iterate.column_cache
        stored = None if cache is None else StoredColumns(self.program.gram, cache)
        # Free the gradient first, which is large with millions of rows.
        self.iterate = Iterate(c, np.empty(0), beta)
        result = result or self.monitor.call_within_limit(
            lambda: evaluate_kkt(self.problem, self.expand(), beta, self.options.tol, stored),
            CHECK_GRACE_PERIOD if termination.is_check_abortable(self.expand) else math.inf,
        )
        if result is None:
            final = termination.build_stopped_report(self.expand())
        else:
            report = result.report
            self.iterate = Iterate(c, self.duplicates.select(result.gradient), result.beta)
            self.iterate.column_cache = cache
            logger.debug(
                "round %d: violation %.1e by %s",
                *(self.round_count, report.max_violation, self.solved_by),
            )
            self._should_stop(report.max_violation, c)
            if (conclusion := termination.conclude(report, self.round_count)) is None:
                self.rounds_since_check, self.is_check_due = 0, False
                return self._resume(report.stationarity_beta0)
            final = conclusion
        solution = Solution(final, max(self.round_count, 1), self.core_size, self.solved_by)
        self.solution = finalise_solution(self.context, self.problem, solution)
        self.is_check_due = True
        return None

    @_within_time_limit
    def _resume(self, equality_violation: float) -> None:
        # Steps preserve each group's sum, including rounding error from a much larger c.
        if equality_violation > self.options.tol:
            make_feasible(self.program.terms, self.iterate.c)
            self.iterate = self.program.make_iterate(self.iterate.c)
        if self.termination.stall.idle_count:
            self.optimiser_failed = self.iteration_failed = True  # Selects the active-set method.

    def _initialise(self, start: Floats | None, products: Floats | None) -> None:
        program = self.program
        c = np.zeros(len(program.gram)) if start is None else start.copy()
        make_feasible(program.terms, c)
        self.iterate = Iterate(c, np.empty(0))  # The result, if time_limit aborts the gradient.
        if program.gram.features is not None or not self.options.presolve or not c.any():
            self.iterate = program.make_iterate(c)
            return
        if start is None or products is None:
            start = products = np.zeros(len(c))
        self.iterate = program.make_approximate_iterate(
            c, start, products, strategy.select_precision(program)
        )

    def _run_presolve(self, is_cold: bool) -> None:
        program, iterate, features = self.program, self.iterate, self.program.gram.features
        if not is_cold and program.compute_violation(iterate) <= PRESOLVE_TOLERANCE:
            self.round_count = 0
        elif not self.options.presolve:
            self._solve_whole_dual()
        else:
            self._call_presolve(program, iterate, PRESOLVE_TOLERANCE, self._should_stop)
            self._recover_from_stall()
            if features is not None and iterate.beta is not None:
                # If c was once far larger, β may be further from Σcx than the checker allows.
                support = np.flatnonzero(iterate.c)
                beta = recover_beta(features, support, iterate.c[support], iterate.beta)[0]
                if not np.array_equal(beta, iterate.beta):
                    self.iterate = program.make_iterate(iterate.c, beta)
            # A presolve that fails on a hard margin may have found a ray, which refutes it.
            self.is_check_due = self.iteration_failed and program.unbounded
        self.phase = "optimise"

    def _call_presolve(
        self,
        program: QuadraticProgram,
        iterate: Iterate,
        tolerance: float,
        should_stop: StopCallback,
    ) -> None:
        self.iteration_failed = not run_presolve(
            program, iterate, tolerance, self.memory, should_stop
        )

    def _recover_from_stall(self) -> None:
        """After SMO has stalled, run the interior-point presolve once if it beats pivoting."""
        program, iterate, memory = self.program, self.iterate, self.memory
        if not self.iteration_failed or self.has_used_interior_point or self.monitor.stopped_by:
            return
        if strategy.should_use_interior_point(
            program, iterate, self.termination.pivot_work, memory
        ):
            logger.debug("interior point on %d variables", len(iterate.c))
            self.has_used_interior_point = True
            iterate.column_cache = None  # The factor needs its memory.
            b = solve_by_interior_point(program, iterate, memory, self._should_stop)
            if b is not None and not program.scale.fixed_factor:
                failures.require_resolvable_margin(self.problem, self.expand(), b)

    def _solve_whole_dual(self) -> None:
        program, iterate = self.program, self.iterate
        b, _, _, violation = find_multipliers(program.terms, iterate.c, iterate.gradient)
        # Without the time to factor the whole dual, fall back to rounds on small cores.
        factor_seconds = len(iterate.c) ** 3 / 3 / OPTIMISER_FLOP_RATE
        if violation == 0 or factor_seconds > max(self.monitor.remaining, 0) + CHECK_GRACE_PERIOD:
            return
        step = self._solve_core(build_step_problem(program, iterate, b), violation, 1e-5)
        if step is not None:
            apply_step(program, iterate, step)
            self.iterate = program.make_iterate(iterate.c)

    def _restrict(self) -> Restriction | None:
        program, iterate, terms = self.program, self.iterate, self.program.terms
        b, _, _, violation = find_multipliers(terms, iterate.c, iterate.gradient)
        unit = program.scale.compute_unit(b)
        if violation > REPRESOLVE_THRESHOLD * unit and self.options.presolve:
            if not self.iteration_failed:
                # The float32 gradient was inaccurate, so presolve again from the exact one.
                self._call_presolve(program, iterate, PRESOLVE_TOLERANCE, self._should_stop)
            self._recover_from_stall()
            b, _, _, violation = find_multipliers(terms, iterate.c, iterate.gradient)
            unit = program.scale.compute_unit(b)
        free = find_free_variables(terms, iterate.c)
        eliminates = self._should_eliminate(len(free), violation)
        iteration_tolerance = ITERATION_TOLERANCE_FACTOR * self.options.tol * unit
        if not eliminates and iterate.exact and violation <= iteration_tolerance:
            return None
        gradient_error = 0 if iterate.exact else PRESOLVE_TOLERANCE / 10 * unit
        threshold = CANDIDATE_THRESHOLD * max(violation, gradient_error)
        limit = strategy.compute_max_factor_size(self.memory) if eliminates else None
        residual = program.compute_residual(iterate, b)
        variables = find_candidate_variables(terms, iterate.c, residual, free, threshold, limit)
        if not len(variables):
            return None
        restricted = program.restrict(iterate, variables)
        return Restriction(variables, *restricted, violation, unit, eliminates)

    def _should_eliminate(self, free_count: int, violation: float) -> bool:
        # Pivoting can be slow on columns of very unequal scale, on an indefinite kernel, or on more
        # free variables than it can factor. The presolve is not, so the two then alternate.
        is_slow = self.solved_by == "active set" and violation > self.previous_violation / 2
        is_prone = self.iterate.beta is not None or not self.program.gram.kernel.definite
        is_prone |= free_count > strategy.compute_max_factor_size(self.memory)
        if is_slow and is_prone and not self.program.unbounded:
            return False
        return self.iteration_failed or strategy.should_eliminate(
            self.program, self.iterate, free_count, self.memory
        )

    def _solve_by_elimination(
        self, program: QuadraticProgram, iterate: Iterate, unit: float, should_stop: StopCallback
    ) -> None:
        b, _, _, violation = find_multipliers(program.terms, iterate.c, iterate.gradient)
        tolerance = CORE_TOLERANCE_FACTOR * self.options.tol * unit
        if violation <= tolerance:
            return
        problem, step = build_step_problem(program, iterate, b), None
        if not self.optimiser_failed:
            accuracy = min(max(tolerance / violation, 1e-9), 1e-3)
            step = solve_reduced_step(
                problem,
                violation,
                max(100 * tolerance, 1e-3 * violation),
                lambda core: self._solve_core(core, violation, accuracy),
            )
            self.optimiser_failed = step is None
        if step is None and len(iterate.c) > MAX_DIRECT_PIVOTING_SIZE and not self.iteration_failed:
            del problem
            self._solve_by_iteration(program, iterate, unit, should_stop)
            return
        if step is None:

            def count_work(work: float) -> bool:
                self.termination.pivot_work += work
                return should_stop(violation / unit, iterate.c)

            logger.debug("active set on %d variables", len(iterate.c))
            step, self.solved_by = solve_active_set(problem, tolerance, count_work), "active set"
        apply_step(program, iterate, step)

    def _solve_by_iteration(
        self, program: QuadraticProgram, iterate: Iterate, unit: float, should_stop: StopCallback
    ) -> None:
        """The optimiser solves for the maximal violators, and the presolve for the free set."""
        terms, tolerance = program.terms, ITERATION_TOLERANCE_FACTOR * self.options.tol
        b, _, _, violation = find_multipliers(terms, iterate.c, iterate.gradient)
        if violation <= tolerance * unit:
            return
        if not self.optimiser_failed:
            residual = program.compute_residual(iterate, b)
            core = find_maximal_violators(terms, iterate.c, residual, ITERATION_CORE_SIZE)
            restricted, local = program.restrict(iterate, core)
            step = self._solve_core(build_step_problem(restricted, local, b), violation, 1e-6)
            if step is not None:
                apply_step(restricted, local, step)
                change = local.c - iterate.c[core]
                iterate.c[core], iterate.beta = local.c, local.beta
                program.shift_gradient(iterate, core, change)
        self._call_presolve(program, iterate, tolerance, should_stop)
        self.solved_by = "iteration"

    def _solve_core(self, problem: StepProblem, violation: float, accuracy: float) -> Floats | None:
        size = len(problem.gradient)
        if not size:
            return np.zeros(0)
        # Optimisers need a convex problem, which rounding or the kernel may not give. A ridge on
        # the step does not change its fixed points.
        factor, ridge = factor_cholesky(problem.hessian, CONVEXITY_TOLERANCE)
        if ridge > CONVEXITY_TOLERANCE:
            problem = problem._replace(hessian=factor.T @ factor)
        del factor
        logger.debug("%s on a core of %d", self.options.solver, size)
        self.core_size, self.solved_by = max(self.core_size, size), self.options.solver
        return solve_step_problem(
            self.context.backend, problem, violation, accuracy, self.monitor.remaining
        )

    def _should_stop(self, violation: float, c: Floats) -> bool:
        def get_alpha() -> Floats:
            return np.abs(self.duplicates.expand(c)).reshape(self.problem.shape)

        state = self.phase, self.round_count, violation, get_alpha
        return self.monitor.should_stop(*state, self.options.tol, self.context.fraction)
