"""The kernel presolve for problems whose columns fit in memory: compute each column once.

SMO runs on the variables whose columns are stored, and the stored columns give every row's
gradient. Only when other rows violate about as much are more columns computed, in a batch. This
suits expensive kernels, and small problems, on which it seldom returns to Python.
"""

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.gram.cached import KernelColumnCache
from svmqp.kernels import simd
from svmqp.kernels.row_loops import accumulate_rows, gather_block
from svmqp.kkt.conditions import locate_multipliers
from svmqp.solvers import strategy
from svmqp.solvers.iterate import Iterate, QuadraticProgram
from svmqp.solvers.presolve.decomposition import solve_by_decomposition
from svmqp.solvers.presolve.smo import MAX_WORK_PER_CALL, optimise_block
from svmqp.solvers.presolve.working_set import compute_reduced_costs, select_working_set
from svmqp.solvers.progress import StopCallback
from svmqp.solvers.selection import find_free_variables
from svmqp.solvers.strategy import MAX_BLOCK_SIZE
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled

# A batch adds this fraction of the cached columns, within these limits. Larger batches compute
# more columns that stay unused; each batch reads all of X once.
BATCH_GROWTH, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 0.5, 48, 384
# Sparse rows are paired with this many float32 columns at once.
BATCH_MULTIPLE = simd.VECTOR_BYTES // 4
# SMO reduces the violation to this fraction on the cached columns, then all rows are tested again.
CACHED_TARGET_RATIO = 0.05
# Exclude a variable from the working set if its reduced cost exceeds this × the violation.
CANDIDATE_THRESHOLD = 0.1
# Up to this ratio of all variables to the working set, whole rows are cheaper than a copied block.
IN_PLACE_RATIO = 2
# The checker screens rows with the cached columns, if they take at most this fraction of the memory
# and a value costs at least this many nanoseconds.
MAX_RETAINED_FRACTION, MIN_RETAINED_VALUE_TIME = 0.4, 1.5


def solve_by_column_generation(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Update ``iterate`` until its violation is at most ``tolerance``. Return True on success."""
    (gram, terms, scale), c, n = program, iterate.c, len(iterate.c)
    capacity = strategy.compute_column_capacity(gram, memory)
    max_block_size = strategy.compute_max_block_size(memory / 4)
    cache = iterate.column_cache or KernelColumnCache(
        np.empty((capacity, n), np.float32), np.full(n, -1)
    )
    iterate.column_cache = cache if iterate.reused else None
    cached_count, steps, work = cache.row_count, 0, 0.0
    missing = (
        np.arange(n)
        if n <= min(strategy.SMALL_BLOCK_SIZE, capacity)
        else find_free_variables(terms, c)
    )
    missing = missing[cache.slot[missing] < 0]
    while True:
        found, violation = locate_multipliers(terms, c, iterate.gradient)
        unit = scale.compute_unit(found[0])
        if violation <= tolerance * unit:
            is_small = cache.rows[:cached_count].nbytes <= MAX_RETAINED_FRACTION * memory
            if is_small and gram.cost >= MIN_RETAINED_VALUE_TIME:
                iterate.column_cache = cache
            return True
        if (
            not violation < np.inf
            or strategy.has_smo_stalled(program, c, steps, work, memory)
            or should_stop(violation / unit, c)
        ):
            return False
        if cached_count + len(missing) > len(cache.rows):
            del cache
            iterate.column_cache = None
            return solve_by_decomposition(program, iterate, tolerance, memory, should_stop)
        if len(missing):
            gram.compute_rows(missing, cache.rows[cached_count : cached_count + len(missing)])
            cache.slot[missing] = np.arange(cached_count, cached_count + len(missing))
            cached_count += len(missing)
        batch_size = -(-choose_batch_size(cached_count) // BATCH_MULTIPLE) * BATCH_MULTIPLE
        is_small = cached_count <= strategy.SMALL_BLOCK_SIZE
        max_work = MAX_WORK_PER_CALL // 100 if is_small else MAX_WORK_PER_CALL
        missing, step_count, call_work = optimise_cached_variables(
            cache,
            terms,
            c,
            iterate.gradient,
            tolerance * unit,
            batch_size,
            max_block_size,
            max_work,
            steps % 997,
        )
        steps, work, iterate.exact = steps + step_count, work + call_work, False
        iterate.smo_work += call_work


@compiled
def choose_batch_size(cached_count: int) -> int:
    return min(max(int(BATCH_GROWTH * cached_count), MIN_BATCH_SIZE), MAX_BATCH_SIZE)


@compiled
def optimise_cached_variables(
    cache: KernelColumnCache,
    terms: QPVectors,
    c: Floats,
    gradient: Floats,
    target: float,
    batch_size: int,
    max_block_size: int,
    max_work: int,
    seed: int,
) -> tuple[Indices, int, float]:
    """Returns the variables whose columns are needed next, the steps taken and their cost."""
    n, steps, work = len(c), 0, 0.0
    reduced_costs, working, no_variables = np.empty(n), np.empty(n, np.intp), np.empty(0, np.intp)
    is_excluded, all_variables = np.empty(n, np.bool_), np.empty(n, np.intp)
    cached_count = 0
    for t in range(n):
        all_variables[t], cached_count = t, max(cached_count, cache.slot[t] + 1)
    while work < max_work:
        found, violation = locate_multipliers(terms, c, gradient)
        if not target < violation < np.inf:
            break
        b = found[0]
        compute_reduced_costs(terms, c, gradient, b, reduced_costs)
        size, cached_violation, uncached_violation = 0, 0.0, 0.0
        for g in range(len(b)):
            for t in range(n):
                if cache.slot[t] < 0:
                    uncached_violation = max(uncached_violation, -reduced_costs[t])
                elif terms.group[t] == g and reduced_costs[t] <= CANDIDATE_THRESHOLD * violation:
                    working[size], cached_violation = t, max(cached_violation, -reduced_costs[t])
                    size += 1
        if uncached_violation > 2 * cached_violation or (
            steps and uncached_violation > cached_violation / 4
        ):
            # Include rows that are nearly violating, because each batch has a fixed cost.
            for t in range(n):
                is_excluded[t] = cache.slot[t] >= 0 or reduced_costs[t] > violation / 4
            missing = select_working_set(
                terms, c, gradient, b, is_excluded, no_variables, batch_size, seed
            )
            return missing, steps + 1, work
        selected = working[:size]
        if size > max_block_size:
            for t in range(n):
                is_excluded[t] = cache.slot[t] < 0
            step_seed = (seed + steps) % 997
            selected = select_working_set(
                terms, c, gradient, b, is_excluded, no_variables, max_block_size, step_seed
            )
        if len(b) == 1 and n <= min(IN_PLACE_RATIO * len(selected), MAX_BLOCK_SIZE):
            block, block_rows, selected = cache.rows, cache.slot, all_variables
        else:
            block_rows = all_variables[: len(selected)]
            # Rows that the next batch will fill cost no further page faults, unlike a new array.
            buffer, area = cache.rows[cached_count:].reshape(-1), len(selected) ** 2
            if len(buffer) < area:
                buffer = np.empty(area, np.float32)
            block = buffer[:area].reshape(len(selected), len(selected))
            slots = np.empty(len(selected), np.intp)
            for s in range(len(selected)):
                slots[s] = cache.slot[selected[s]]
            gather_block(cache.rows, slots, selected, block_rows, block)
        size = len(selected)
        block_target = max(0.9 * target, CACHED_TARGET_RATIO * violation)
        max_steps = max_work // (size + 200)
        moved, change, step_count = optimise_block(
            block,
            block_rows,
            np.float64(1),
            selected,
            terms,
            c,
            gradient,
            b,
            violation,
            block_target,
            max_steps,
        )
        for s in range(len(moved)):
            gradient[selected[moved[s]]] += terms.ridge[selected[moved[s]]] * change[s]
            moved[s] = cache.slot[selected[moved[s]]]
        accumulate_rows(cache.rows, moved, change, 0, False, gradient)
        steps += step_count
        work += step_count * (size + 200) / 2 + size**2 + (len(moved) / 4 + 10) * n
        if not len(moved):
            return no_variables, steps + 2000 + n, work + 1e9
    return no_variables, steps + 1, work
