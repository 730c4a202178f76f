"""The compiled route of ``solve_batch``: which problems take it, and by which method."""

import time
from collections.abc import Sequence

import numpy as np

from svmqp.gram import Gram
from svmqp.gram.convexity import determine_convexity
from svmqp.solvers.batch_solution import BatchSolution
from svmqp.solvers.batched.chunks import ChunkSolver
from svmqp.solvers.batched.descent import prefers_descent, solve_by_descent
from svmqp.solvers.batched.newton import prefers_newton, solve_by_newton
from svmqp.solvers.batched.plan import can_use_blocks, make_plan
from svmqp.solvers.batched.tiles import TileSolver
from svmqp.solvers.context import FitContext
from svmqp.solvers.warm_start import PreviousFit

# Outside this range of K's diagonal, float32 is unfit for the presolve.
MIN_KERNEL_MAGNITUDE, MAX_KERNEL_MAGNITUDE = 1e-12, 1e12


def solve_small_problems(
    context: FitContext,
    gram: Gram,
    solutions: Sequence[BatchSolution],
    previous: PreviousFit | None,
    is_optional: bool,
) -> None:
    """Solve those problems of a chain of batches that are small and well conditioned.

    The others stay unsolved, for the general loop.
    """
    batch, options = solutions[0].reports.batch, context.options
    if not can_use_blocks(options, gram, batch):
        return
    plan, batches = None, [solution.reports.batch for solution in solutions]
    uses_descent = prefers_descent(gram, batches, context.memory)
    if not (uses_descent or prefers_newton(gram, batch)):
        plan = make_plan(gram, batch, len(solutions), options.cache_size)
        if plan is None:
            return
    if any(each.reports.batch.terms.unbounded for each in solutions):
        return
    if not MIN_KERNEL_MAGNITUDE < np.maximum.reduce(np.abs(gram.diagonal)) < MAX_KERNEL_MAGNITUDE:
        return
    zero_sum = batch.terms.totals.shape[1] > 0
    convexity = determine_convexity(gram, np.arange(len(gram)), zero_sum, "bounded")
    # A problem's own rows can be convex, or provably so, where the whole matrix is not.
    if not convexity.convex and gram.kernel.definite is None:
        return
    began = time.perf_counter()
    for solution in solutions:
        solution.reports.prepare_for_chunks(options.tol, convexity)
    solver = ChunkSolver(context, gram, solutions, previous, is_optional)
    if uses_descent:
        solve_by_descent(solver)
    elif plan is None:
        solve_by_newton(solver)
    else:
        TileSolver(solver, plan).solve_tiles(plan.tiles)
    for solution in solutions:
        solution.seconds += (time.perf_counter() - began) / len(solutions)
        reports = solution.reports
        if np.count_nonzero(reports.statuses > 0):
            is_worst = reports.statuses == reports.statuses.max()
            violations = np.where(is_worst, reports.get_column("max_violation"), -1)
            context.monitor.record(reports[violations.argmax()])
