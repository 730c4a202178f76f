"""``solve_batch``: the route from every fit, fold, grid, path and audit to the solver."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.formulation.batch import ProblemBatch, Subproblems
from svmqp.gram import Gram
from svmqp.gram.cached import cache_gram
from svmqp.kkt import KKTReport
from svmqp.kkt.batch import ReportBatch
from svmqp.solvers.batch_solution import BatchSolution
from svmqp.solvers.batched.solver import solve_small_problems
from svmqp.solvers.context import FitContext
from svmqp.solvers.presolve.shared_passes import compute_shared_starts
from svmqp.solvers.solve import ChainStep, finish_chain, solve_problem, start_chain
from svmqp.solvers.termination import Solution
from svmqp.solvers.warm_start import PreviousFit, WarmStart, build_warm_start
from svmqp.utils.arrays import Indices, Mask
from svmqp.utils.parallel import get_thread_count

# Nanoseconds for a problem's kernel matrix. A smaller problem runs mostly Python, so threads only
# contend for the GIL.
MIN_THREADED_WORK = 500_000
# A shorter chain does not repay a second cold start.
MIN_SPLIT_CHAIN_LENGTH = 8

type ProblemSolver = Callable[[FitContext, DualProblem, KKTReport | None], Solution]
"""Solves a problem with constraints or an l1 penalty, from the report of a previous fit."""


class _Job(NamedTuple):
    """What the problems of a call to ``solve_batch`` have in common. It can be pickled."""

    gram: Gram
    batches: Sequence[ProblemBatch]
    is_solved: Mask
    """For each batch and problem, whether the compiled route has solved it."""
    previous: PreviousFit | None
    solver: ProblemSolver | None
    is_optional: bool
    raises_errors: bool
    starts: dict[int, WarmStart]


def solve_batch(
    context: FitContext,
    gram: Gram,
    batches: Sequence[ProblemBatch],
    previous: PreviousFit | None = None,
    solver: ProblemSolver | None = None,
    *,
    is_optional: bool = False,
    raises_errors: bool = True,
) -> list[BatchSolution]:
    """Solve one batch, or a chain of them that pose the same subproblems with other parameters.

    Each batch of a chain starts from the one before, and is left unsolved once the fit has
    stopped. So is the first, if it ``is_optional``.
    """
    solutions, data = [BatchSolution(batch) for batch in batches], batches[0].subproblems
    if solver is None:
        with np.errstate(all="ignore"):
            solve_small_problems(context, gram, solutions, previous, is_optional)
    is_solved = np.array([solution.reports.is_solved for solution in solutions])
    if np.count_nonzero(is_solved) == is_solved.size:
        return solutions
    indices = np.flatnonzero(~is_solved.all(axis=0))
    is_cold = previous is None and solver is None and not context.monitor.stopped_by
    is_cold &= not is_solved.any()
    starts = dict(enumerate((is_cold and compute_shared_starts(context, gram, batches[0])) or ()))
    if gram.features is None:
        starts = _collect_iterates(solutions[0].reports)
    job = _Job(gram, batches, is_solved, previous, solver, is_optional, raises_errors, starts)
    context = dataclasses.replace(context, fraction=context.fraction * len(indices) / len(data))
    # Rows that are on a cluster already have every problem's products distributed over it.
    chains = context.map(
        functools.partial(_solve_subproblem, job),
        indices.tolist(),
        should_parallelize(gram, data, indices),
        is_portable=not gram.cost_model.remote,
    )
    for index, steps in zip(indices.tolist(), chains, strict=True):
        unsolved = itertools.compress(solutions, ~is_solved[:, index])
        for solution, (result, seconds) in zip(unsolved, steps, strict=True):
            solution.seconds += seconds
            if isinstance(result, ValueError):
                solution.error = result
            elif result is not None:
                solution.set_solution(index, result)
    return solutions


def _collect_iterates(reports: ReportBatch) -> dict[int, WarmStart]:
    """Where the compiled route left each problem that it attempted and did not certify."""
    batch = reports.batch
    shape = (2, -1) if batch.variables_per_row == 2 else (-1,)
    return {
        index: WarmStart(np.abs(c).reshape(shape))
        for index in np.flatnonzero(~reports.is_solved).tolist()
        if (c := reports.c[batch.get_variables(index)]).any() and np.isfinite(c).all()
    }


def should_parallelize(gram: Gram, data: Subproblems, indices: Indices | None = None) -> bool:
    """Whether these subproblems gain from running on threads."""
    sizes = data.sizes if indices is None else data.sizes[indices]
    return bool(float(sizes.max()) ** 2 * gram.cost > MIN_THREADED_WORK)


def _solve_subproblem(
    job: _Job, context: FitContext, index: int
) -> list[tuple[Solution | ValueError | None, float]]:
    """The outcome of one subproblem in each batch that lacks it, and the seconds that it took."""
    batches = list(itertools.compress(job.batches, ~job.is_solved[:, index]))
    data, length = batches[0].subproblems, len(batches)
    if (job.is_optional or job.is_solved[0, index]) and context.monitor.stopped_by:
        return [(None, 0.0)] * length
    samples, context = data.restrict_gram(job.gram, index), context.divide(len(job.batches))
    if data.rows is not None:  # A class pair may fit in the cache where the whole does not.
        samples = cache_gram(samples, length, context.options.cache_size / get_thread_count())
    steps = [ChainStep(functools.partial(b.get_problem, index, samples)) for b in batches]
    steps[0].start = job.starts.get(index)
    if length == 1 or job.solver is not None:
        for step in steps:
            if step is steps[0] or not context.monitor.stopped_by:
                _solve_independently(job, context, index, step)
    else:
        # A start two values back is nearly as good, so a single subproblem takes alternate values
        # on two threads. More chains would each pay for a cold start and for their own columns.
        is_alone = len(data) == 1 and not context.is_concurrent
        splits = is_alone and length >= MIN_SPLIT_CHAIN_LENGTH and should_parallelize(samples, data)
        chains = [steps[::2], steps[1::2]] if splits else [steps]
        dataclasses.replace(context, fraction=context.fraction * len(chains)).map(
            lambda local, chain: start_chain(local, chain, chain[0] is steps[0]), chains
        )
        finish_chain(context, steps)
    for step in steps:
        if step.error is not None and job.raises_errors:
            raise step.error
    return [(step.error or step.solution, step.seconds) for step in steps]


def _solve_independently(job: _Job, context: FitContext, index: int, step: ChainStep) -> None:
    start_time, problem = time.perf_counter(), step.build_problem()
    report = None if job.previous is None else job.previous.get_report(index)
    try:
        if job.solver is not None:
            step.solution = job.solver(context, problem, report)
        else:
            rows = job.batches[0].subproblems.get_rows(index)
            start = step.start or build_warm_start(problem, rows, report)
            step.solution = solve_problem(context, problem, start)
    except ValueError as error:
        step.error = error
    step.seconds = time.perf_counter() - start_time
