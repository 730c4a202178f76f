"""The solve loop: presolve, reduce, optimise, check, repeat."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.formulation.problem import require_problem
from svmqp.kernels import DEFAULT_CACHE_SIZE
from svmqp.kkt import DEFAULT_TOL
from svmqp.kkt.check import evaluate_kkt_batch
from svmqp.solvers.context import FitContext, open_fit_context
from svmqp.solvers.dual_solver import DualSolver
from svmqp.solvers.options import SolverOptions
from svmqp.solvers.progress import CHECK_GRACE_PERIOD, Progress
from svmqp.solvers.termination import Solution
from svmqp.solvers.warm_start import PresolveState, WarmStart
from svmqp.utils.docstrings import complete_docstring


@complete_docstring
def solve(
    problem: DualProblem,
    solver: str = "osqp",
    presolve: bool = True,
    *,
    solver_options: Mapping[str, Any] | None = None,
    tol: float = DEFAULT_TOL,
    start: Any = None,
    max_iter: int | None = -1,
    time_limit: float | None = None,
    callback: Callable[[Progress], Any] | None = None,
    verbose: bool = False,
    n_jobs: int | None = None,
    cache_size: float = DEFAULT_CACHE_SIZE,
) -> Solution:
    """Solve a dual problem, and certify the result.

    Parameters
    ----------
    start : array-like of shape ``problem.shape``
        The initial α. It need not be feasible.
    time_limit : float
        Seconds, after which the current solution is returned. It is checked if that takes under
        half a second.

    Returns
    -------
    Solution
        The multipliers and their certificate.

    Raises
    ------
    NotSeparableError
        If a hard margin does not exist.
    ValueError
        If float64 cannot represent the solution; the message names the remedy.

    Warns
    -----
    ConvergenceWarning
        If the result is not a certified optimum, unless only convexity was not tested.

    See Also
    --------
    to_model : Turn the multipliers into a model.

    Examples
    --------
    >>> import svmqp
    >>> problem = svmqp.dual_problem([[0.0], [2.0]], [-1, 1])
    >>> solution = svmqp.solve(problem)
    >>> print(solution.alpha.round(3), solution.report.status)
    [0.5 0.5] optimal
    """
    limits = max_iter, time_limit, callback, verbose, n_jobs, cache_size
    options = SolverOptions(solver, solver_options, presolve, tol, *limits)
    with open_fit_context(options) as context:
        problem = require_problem(problem)
        return solve_problem(context, problem, WarmStart(start))


# Overflow is an outcome that the checker reports, not one for NumPy to warn of.
@np.errstate(all="ignore")
def solve_problem(context: FitContext, problem: DualProblem, start: WarmStart) -> Solution:
    solver = DualSolver(problem, context)
    solver.presolve(start)
    while solver.solution is None:
        while (restriction := solver.reduce()) is not None:
            solver.optimise(restriction)
        solver.check()
    return solver.solution


@dataclass
class ChainStep:
    """One of a sequence of problems on the same rows, such as the values of C along a path.

    It has no solution if it failed with ``error``, or if the fit stopped before it.
    """

    build_problem: Callable[[], DualProblem]
    start: WarmStart | None = None
    solver: DualSolver | None = None
    solution: Solution | None = None
    error: ValueError | None = None
    seconds: float = 0.0


def start_chain(context: FitContext, steps: Sequence[ChainStep], requires_first: bool) -> None:
    """Take each step up to its first check, starting from the presolve of the step before."""
    state: PresolveState | None = None
    context = context.divide(2)  # The progress bar counts the other half at the last check.
    for step in steps:
        if context.monitor.stopped_by and not (requires_first and step is steps[0]):
            return
        with _record_outcome(step):
            step.solver = solver = DualSolver(step.build_problem(), context)
            state = solver.presolve_from(state, step.start)
            _run_rounds(solver)
            # A stalled presolve is a poor start, and a linear kernel's check has nothing to share.
            while not solver.can_defer_check and solver.solution is None:
                solver.check()
                _run_rounds(solver)
            state = solver.update_state(state)
        context.monitor.advance(context.fraction)


def finish_chain(context: FitContext, steps: Sequence[ChainStep]) -> None:
    """Check the steps together, so that they share kernel values, until all have a solution."""
    while pending := [(step, step.solver) for step in steps if step.solver]:
        start_time, solvers = time.perf_counter(), [solver for _, solver in pending]

        def check_all(solvers: list[DualSolver] = solvers) -> Any:
            problems = [solver.problem for solver in solvers]
            return evaluate_kkt_batch(problems, [s.expand() for s in solvers], context.options.tol)

        with np.errstate(all="ignore"):
            is_shared = len(solvers) > 1
            results = is_shared and context.monitor.call_within_limit(check_all, CHECK_GRACE_PERIOD)
        shared_seconds = (time.perf_counter() - start_time) / len(pending)
        for index, (step, solver) in enumerate(pending):
            step.seconds += shared_seconds
            with _record_outcome(step):
                solver.check(results[index] if results else None)
                _run_rounds(solver)


def _run_rounds(solver: DualSolver) -> None:
    while (restriction := solver.reduce()) is not None:
        solver.optimise(restriction)


@contextmanager
def _record_outcome(step: ChainStep) -> Iterator[None]:
    """Record the time and any error or solution, and keep the solver only while it has work."""
    start_time = time.perf_counter()
    try:
        with np.errstate(all="ignore"):
            yield
    except ValueError as error:
        step.solver, step.error = None, error
    if step.solver and step.solver.solution:
        step.solution, step.solver = step.solver.solution, None
    step.seconds += time.perf_counter() - start_time
