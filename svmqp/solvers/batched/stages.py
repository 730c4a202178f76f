"""The compiled stages before and after the optimiser, for a chunk of small problems."""

import math
from typing import NamedTuple

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.formulation.chunk import ProblemChunk, unpack_problem
from svmqp.formulation.problem import Scale, compute_unit
from svmqp.gram.blocks import Blocks, Runs, gather_rows, multiply_blocks
from svmqp.gram.cached import KernelColumnCache
from svmqp.kkt.conditions import fill_gradient, locate_multipliers
from svmqp.solvers.backends.base import (
    STACKED_CORE_SIZE,
    StepProblem,
    scale_problem,
    unscale_step,
)
from svmqp.solvers.batched.elimination import reduce_to_core
from svmqp.solvers.iterate import make_feasible
from svmqp.solvers.presolve.column_cache import choose_batch_size, optimise_cached_variables
from svmqp.solvers.presolve.smo import FULL_PROBLEM_TARGET_RATIO, optimise_block
from svmqp.solvers.steps import fill_snap_step
from svmqp.solvers.strategy import CORE_TOLERANCE_FACTOR
from svmqp.solvers.warm_start import scale_with_bounds
from svmqp.utils.arrays import ZERO, Floats, Indices
from svmqp.utils.borrowing import borrow
from svmqp.utils.compilation import compiled

# Up to this many variables, SMO takes the whole block: selecting rows would cost more.
MAX_WHOLE_BLOCK_SIZE = 200
# Nanoseconds, and further steps a variable, after which the general loop's methods are faster.
MIN_SMO_BUDGET, KERNEL_STEPS_PER_VARIABLE, LINEAR_STEPS_PER_VARIABLE = 2_000_000, 40, 12
# Nanoseconds. A cheaper elimination always runs: its accuracy makes equivalent inputs agree.
CHEAP_ELIMINATION_WORK = 100_000
# Times tol: where SMO ends if no elimination follows. The core's step can double the violation.
ITERATION_TOLERANCE_FACTOR = 0.2
# Times the violation. A core variable with this reduced cost stays at its bound anyway, and a
# larger one would only cost OSQP iterations.
MAX_REDUCED_COST = 30.0

# The outcome of the presolve: no core is needed, one with or without elimination, or a stall.
CONVERGED, ELIMINATED, ITERATED, STALLED = range(4)


class Reductions(NamedTuple):
    """What the reduction of a chunk keeps for the expansion.

    Attributes
    ----------
    outcomes : one of ``CONVERGED`` to ``STALLED`` for each problem.
    owners : the problem of each stacked core.
    boxes : each core's lower bounds, upper bounds and scale, before scaling.
    directions : for each variable, its step for a unit step of each core variable, and for none.
    """

    outcomes: Indices
    owners: Indices
    boxes: Floats
    directions: Floats


@compiled
def presolve_and_reduce(
    blocks: Blocks,
    chunk: ProblemChunk,
    indices: Indices,
    multipliers: Floats,
    limits: tuple[float, float, float],
    reductions: Reductions,
    stack: StepProblem,
) -> int:
    """Run SMO on the problems ``indices``, and put their cores into ``stack``. Returns their count.

    ``limits`` are the violation at which SMO hands over to the elimination; ``tol``; and for the
    linear kernel, the time for each row after which the general loop would have been faster.
    """
    blocks, chunk, multipliers, reductions, stack = borrow(
        (blocks, chunk, multipliers, reductions, stack)
    )
    (presolve_tolerance, tol, row_time), core_count, max_size = limits, ZERO, 0
    for p in indices:
        max_size = max(max_size, chunk.offsets[p + 1] - chunk.offsets[p])
    buffer = np.empty(max_size * max_size, np.float32)
    for p in indices:
        terms, scale, runs = unpack_problem(chunk, p)
        start, size = chunk.offsets[p], len(terms.linear)
        c, gradient = multipliers[start : start + size], np.empty(size)
        cache = KernelColumnCache(buffer[: size * size].reshape(size, size), np.full(size, -1))
        products = np.empty(size // chunk.variables_per_row)
        make_feasible(terms, c)
        multiply_blocks(blocks, runs, c, products)
        fill_gradient(terms, c, products, gradient)
        core, directions = _get_core(stack, core_count), reductions.directions[start : start + size]
        outcome, tolerance, work = STALLED, presolve_tolerance, 0.0
        max_steps = size * (LINEAR_STEPS_PER_VARIABLE if row_time else KERNEL_STEPS_PER_VARIABLE)
        max_work = MIN_SMO_BUDGET + max_steps * _estimate_step_work(size) + row_time * len(products)
        for may_eliminate in (True, False):
            b, violation, work = _run_smo(
                blocks,
                runs,
                terms,
                scale,
                cache,
                (c, gradient, products),
                tolerance,
                work,
                max_work,
            )
            unit, free_count = compute_unit(scale, b), 0
            if not violation <= tolerance * unit:
                break
            if violation <= CORE_TOLERANCE_FACTOR * tol * unit:
                outcome = CONVERGED
                break
            tolerance, residual = ITERATION_TOLERANCE_FACTOR * tol, np.empty(size)
            for t in range(size):
                residual[t] = gradient[t] + b[terms.group[t]]
                free_count += (terms.lower[t] < c[t]) & (c[t] < terms.upper[t])
            elimination_work = free_count**2 * (4 + free_count / 40)
            if may_eliminate and elimination_work > max(work, CHEAP_ELIMINATION_WORK):
                continue
            if reduce_to_core(blocks, runs, terms, (c, residual), may_eliminate, core, directions):
                outcome, box = (
                    ELIMINATED if may_eliminate else ITERATED,
                    reductions.boxes[core_count],
                )
                for k in range(STACKED_CORE_SIZE):
                    box[0, k], box[1, k] = core.lower[k], core.upper[k]
                strides = scale_problem(core, violation)
                for k in range(STACKED_CORE_SIZE):
                    box[2, k] = strides[k]
                    if core.lower[k] == 0:
                        core.gradient[k] = min(core.gradient[k], MAX_REDUCED_COST)
                    if core.upper[k] == 0:
                        core.gradient[k] = max(core.gradient[k], -MAX_REDUCED_COST)
                reductions.owners[core_count], core_count = p, core_count + 1
                break
        reductions.outcomes[p] = outcome
    return int(core_count)


@compiled
def expand_steps(
    chunk: ProblemChunk,
    indices: Indices,
    multipliers: Floats,
    reductions: Reductions,
    answer: tuple[Floats, Floats],
) -> None:
    """Apply the optimiser's ``answer`` as far as the bounds allow, and snap c to nearby bounds."""
    chunk, multipliers, reductions = borrow((chunk, multipliers, reductions))
    (core_steps, bound_multipliers), core_index = borrow(answer), 0
    for p in indices:
        terms = unpack_problem(chunk, p)[0]
        start, size = chunk.offsets[p], len(terms.linear)
        c, step = multipliers[start : start + size], np.zeros(size)
        if core_index < len(core_steps) and reductions.owners[core_index] == p:
            x, box = core_steps[core_index], reductions.boxes[core_index]
            if unscale_step(box[0], box[1], box[2], x, bound_multipliers[core_index]):
                for t in range(size):
                    step[t] = reductions.directions[start + t, STACKED_CORE_SIZE]
                    for k in range(STACKED_CORE_SIZE):
                        step[t] += reductions.directions[start + t, k] * x[k]
                _apply_feasible_part(terms, c, step)
            core_index += 1
        if fill_snap_step(terms.lower, terms.upper, c, step):
            _apply_feasible_part(terms, c, step)
        make_feasible(terms, c)


@compiled
def scale_starts(offsets: Indices, multipliers: Floats, old_bounds: Floats, bounds: Floats) -> None:
    """``scale_with_bounds`` in place, for signed multipliers and for each problem separately."""
    for p in range(len(offsets) - 1):
        start, stop = offsets[p], offsets[p + 1]
        alpha = np.empty(stop - start)
        for t in range(start, stop):
            alpha[t - start] = abs(multipliers[t])
        alpha = scale_with_bounds(alpha, old_bounds[start:stop], bounds[start:stop])
        for t in range(start, stop):
            multipliers[t] = math.copysign(alpha[t - start], multipliers[t])


@compiled
def _run_smo(
    blocks: Blocks,
    runs: Runs,
    terms: QPVectors,
    scale: Scale,
    cache: KernelColumnCache,
    state: tuple[Floats, Floats, Floats],
    tolerance: float,
    work: float,
    max_work: float,
) -> tuple[Floats, float, float]:
    """Improve c until the violation by the exact gradient is ``tolerance``, or SMO stalls.

    ``state`` is c, its gradient and Kc. Returns b, the violation, and ``work`` plus this call's.
    """
    (c, gradient, products), size, is_exact = state, len(terms.linear), True
    step_work = _estimate_step_work(size)
    while True:
        found, violation = locate_multipliers(terms, c, gradient)
        target = tolerance * compute_unit(scale, found[0])
        if not (target < violation < math.inf and work < max_work):
            if is_exact:
                return found[0], violation, work
            multiply_blocks(blocks, runs, c, products)
            fill_gradient(terms, c, products, gradient)
            is_exact, work = True, work + size * step_work / 8
            continue
        missing, count, cached_count = np.empty(size, np.intp), 0, ZERO
        for t in range(size):
            missing[count], is_cached = t, cache.slot[t] >= 0
            is_needed = size <= MAX_WHOLE_BLOCK_SIZE or terms.lower[t] < c[t] < terms.upper[t]
            count, cached_count = count + (is_needed and not is_cached), cached_count + is_cached
        cached_count = _cache_rows(blocks, runs, cache, missing[:count], cached_count)
        budget = int(max_work - work) + step_work
        if size <= MAX_WHOLE_BLOCK_SIZE:
            goal, b = max(FULL_PROBLEM_TARGET_RATIO * violation, 0.9 * target), found[0]
            rows, block, max_steps = cache.slot, cache.rows, budget // step_work
            moved, _, steps = optimise_block(
                block, rows, np.float64(1), rows, terms, c, gradient, b, violation, goal, max_steps
            )
            work += (steps + 10) * step_work if len(moved) else max_work
            multiply_blocks(blocks, runs, c, products)
            fill_gradient(terms, c, products, gradient)
        else:
            sizes = choose_batch_size(cached_count), size, budget
            missing, _, spent = optimise_cached_variables(
                cache, terms, c, gradient, 0.9 * target, *sizes, int(work) % 997
            )
            _cache_rows(blocks, runs, cache, missing, cached_count)
            is_exact, work = False, work + spent + 10 * step_work


@compiled
def _estimate_step_work(size: int) -> int:
    return size // 2 + 50


@compiled
def _cache_rows(
    blocks: Blocks, runs: Runs, cache: KernelColumnCache, variables: Indices, cached_count: int
) -> int:
    gather_rows(blocks, runs, variables, cache.rows[cached_count:])
    for i, t in enumerate(variables):
        cache.slot[t] = cached_count + i
    return cached_count + len(variables)


@compiled
def _apply_feasible_part(terms: QPVectors, c: Floats, step: Floats) -> None:
    """Add the longest part of ``step`` that stays within the bounds, and clear ``step``."""
    length = 1.0
    for t in range(len(c)):
        max_step = (terms.upper[t] if step[t] > 0 else terms.lower[t]) - c[t]
        if abs(step[t]) > abs(max_step):
            length = min(length, max_step / step[t])
    for t in range(len(c)):
        if step[t]:
            bound = terms.upper[t] if step[t] > 0 else terms.lower[t]
            c[t] = bound if (bound - c[t]) / step[t] <= length else c[t] + length * step[t]
            step[t] = 0


@compiled
def _get_core(stack: StepProblem, index: int) -> StepProblem:
    hessian, gradient, lower, upper, equalities = stack
    return StepProblem(
        hessian[index], gradient[index], lower[index], upper[index], equalities[index]
    )
