"""The sweeps of coordinate descent over one working set, for the step δ of its variables.

Plain descent needs sweeps in proportion to the condition number, which nearly equal rows or a
large C make huge. Nesterov's extrapolation between sweeps leaves about its square root.
"""

import math
from typing import NamedTuple

import numpy as np

from svmqp.kernels.row_loops import sparse_dot
from svmqp.kernels.sparse_tiles import Csr
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled, compiled_sum
from svmqp.utils.prefetch import prefetch_element

# Momentum accumulates the noise of the random order, which shorter steps damp.
MOMENTUM_RELAXATION = 0.9
# Sweeps of a round before momentum starts. A well-conditioned round ends sooner.
PLAIN_SWEEP_COUNT = 8
# Sweeps after a restart in which the momentum reaches one half.
MOMENTUM_DELAY = 4
# Sweeps after which the shrunk variables are visited again.
UNSHRINK_INTERVAL = 16
# A sweep shuffles blocks of consecutive variables, which use whole cache lines. Their sizes are
# powers of two, and the large one serves this many variables, which exceed the cache. It can double
# the sweeps on rows that are sorted by class.
SMALL_BLOCK_SIZE, LARGE_BLOCK_SIZE, LARGE_BLOCK_THRESHOLD = 8, 32, 50_000
# Blocks whose visits alternate. An equality nearly fixes the sum of consecutive steps, so the sum
# of a block that is visited alone converges slowly.
INTERLEAVED_BLOCK_COUNT = 4
# Visits by which a prefetch precedes its use.
SPARSE_PREFETCH_DISTANCE, DENSE_PREFETCH_DISTANCE, BETA_PREFETCH_DISTANCE = 16, 2, 2
# A smaller β stays in the second-level cache, so prefetching it only costs time.
MIN_PREFETCHED_BETA_BYTES = 600_000
CACHE_LINE_BYTES = 64
# Sweeps of a round in float32. Momentum amplifies the rounding of Xᵀδ in a longer one.
MAX_FLOAT32_SWEEPS = 100

# The columns of ``WorkingSet.variables``.
STEP, PREVIOUS_STEP, GRADIENT, LOWER, UPPER, RIDGE, INVERSE_CURVATURE = range(7)
# Its further columns if a cost has a term ε·|δ − kink|.
KINK, EPSILON = 7, 8


class DenseView(NamedTuple):
    """The rows ``values[rows] − centre``. The sweeps compute in the precision of ``centre``."""

    values: Floats
    centre: Floats
    rows: Indices


class WorkingSet(NamedTuple):
    """One round's problem, and the state of its sweeps.

    Attributes
    ----------
    X : a copy of sparse rows, without the columns that only one of them uses; those add to its
        ridge. It is empty if the rows are dense.
    dense : the rows if they are dense, and otherwise empty.
    visits : a buffer for the variables of a sweep, in their order.
    beta, previous_beta : Xᵀδ, now and one sweep earlier.
    excess, previous_excess : Σδ of each group, likewise.
    counters : the sweeps of this round, and those since the momentum was reset.
    relaxation : the factor of the steps without momentum.
    """

    X: Csr
    dense: DenseView
    variables: Floats
    group: Indices
    is_shrunk: Mask
    block_order: Indices
    visits: Indices
    beta: Floats
    previous_beta: Floats
    b: Floats
    excess: Floats
    previous_excess: Floats
    counters: Indices
    relaxation: float


@compiled
def run_sweeps(
    state: WorkingSet, penalty: float, target: float, shrunk_target: float, max_visits: float
) -> tuple[int, bool]:
    """Sweep until the violation is ``target``, or ``shrunk_target`` with most variables shrunk.

    Return the number of visits, and False if ``max_visits`` came first.
    """
    counters, size, visit_count, violation = state.counters, len(state.variables), 0, math.inf
    while visit_count < max_visits:
        counters[0] += 1
        has_momentum = counters[0] > PLAIN_SWEEP_COUNT
        if counters[0] % UNSHRINK_INTERVAL == 0:
            state.is_shrunk[:] = False
        momentum = counters[1] / (counters[1] + MOMENTUM_DELAY)
        if has_momentum:
            _extrapolate(state.beta, state.previous_beta, momentum)
        _extrapolate(state.excess, state.previous_excess, momentum)
        violation, count, increase = _sweep_variables(
            state,
            list_visits(state.block_order, counters[0] + size, state.is_shrunk, state.visits),
            penalty,
            MOMENTUM_RELAXATION if has_momentum else state.relaxation,
            momentum,
            violation / 2,
        )
        visit_count += count + 1
        for g in range(len(state.b)):
            excess, previous = state.excess[g], state.previous_excess[g]
            increase += (excess - previous) * (state.b[g] + penalty * (excess + previous) / 2)
            state.b[g] += penalty * excess
            violation = max(violation, abs(penalty * excess))
        if has_momentum:
            increase += _compute_norm_increase(state.beta, state.previous_beta)
            counters[1] = 0 if increase > 0 else counters[1] + 1
        is_inaccurate = state.beta.itemsize == 4 and counters[0] >= MAX_FLOAT32_SWEEPS
        if (
            not violation > (max(target, shrunk_target) if 3 * count < size else target)
            or is_inaccurate
        ):
            return visit_count, True
    return visit_count, False


def allocate_order(size: int) -> tuple[Indices, Indices]:
    """The ``block_order`` and the ``visits`` of ``list_visits``, for ``size`` variables."""
    block_size = SMALL_BLOCK_SIZE if size < LARGE_BLOCK_THRESHOLD else LARGE_BLOCK_SIZE
    return np.arange(0, size, block_size), np.zeros(size + 2 * SPARSE_PREFETCH_DISTANCE, np.uint32)


@compiled
def list_visits(block_order: Indices, seed: int, is_shrunk: Mask, visits: Indices) -> int:
    """Write the unshrunk variables to ``visits`` in a new order, and return their number."""
    state, count, size = np.uint64(seed), 0, len(is_shrunk)
    for block in range(len(block_order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(33)) * np.uint64(block + 1)) >> np.uint64(31)
        block_order[block], block_order[other] = block_order[other], block_order[block]
    block_size = SMALL_BLOCK_SIZE if size < LARGE_BLOCK_THRESHOLD else LARGE_BLOCK_SIZE
    for first in range(0, len(block_order), INTERLEAVED_BLOCK_COUNT):
        last = min(first + INTERLEAVED_BLOCK_COUNT, len(block_order))
        for offset in range(block_size):
            for block in range(first, last):
                # Each block starts at a pseudo-random offset, or a trend along all of them would
                # converge slowly too.
                rotated = (offset + (block * 2654435769 >> 20)) & (block_size - 1)
                s = np.uintp(block_order[np.uintp(block)] + rotated)
                if s < np.uintp(size):
                    visits[np.uintp(count)] = s
                    count += not is_shrunk[s]
    return count


@compiled_sum
def _sweep_variables(
    state: WorkingSet,
    visit_count: int,
    penalty: float,
    relaxation: float,
    momentum: float,
    max_reduced_cost: float,
) -> tuple[float, int, float]:
    """Step from the extrapolated point, which ``beta`` and ``excess`` describe on entry.

    Return the largest violation that the sweep met, the variables that stay unshrunk, and the
    increase of the objective's separable terms.
    """
    X, dense, variables, group, is_shrunk, _, visits, beta, _, b, excess, _, _, _ = state
    values, centre, rows = dense
    violation, count, increase = 0.0, 0, 0.0
    is_sparse, width = len(X.indptr) > 0, variables.shape[1]
    prefetches_beta = len(beta) * beta.itemsize >= MIN_PREFETCHED_BETA_BYTES
    # The loops over a row are written out, because a call costs a quarter of a visit.
    for visit in range(visit_count):
        s, later = visits[visit], visits[np.uintp(visit + 2 * SPARSE_PREFETCH_DISTANCE)]
        prefetch_element(variables, later * width + width - 1)
        prefetch_element(variables, later * width)
        prefetch_element(group, later)
        step, g, ridge = variables[s, STEP], group[s], variables[s, RIDGE]
        start = step + momentum * (step - variables[s, PREVIOUS_STEP])
        residual = variables[s, GRADIENT] + ridge * start + b[g]
        if is_sparse:
            prefetch_element(X.indptr, later)
            offset = X.indptr[visits[np.uintp(visit + SPARSE_PREFETCH_DISTANCE)]]
            prefetch_element(X.data, offset)
            prefetch_element(X.data, offset + 8)
            prefetch_element(X.indices, offset)
            prefetch_element(X.indices, offset + 8)
            if prefetches_beta:
                soon = visits[np.uintp(visit + BETA_PREFETCH_DISTANCE)]
                for a in range(np.uintp(X.indptr[soon]), np.uintp(X.indptr[np.uintp(soon + 1)])):
                    prefetch_element(beta, X.indices[a])
            first, last = np.uintp(X.indptr[s]), np.uintp(X.indptr[s + np.uintp(1)])
            residual += sparse_dot(X, first, last, beta)
        else:
            prefetch_element(rows, later)
            offset = rows[visits[np.uintp(visit + DENSE_PREFETCH_DISTANCE)]] * len(beta)
            for k in range(0, len(beta), CACHE_LINE_BYTES // values.itemsize):
                prefetch_element(values, offset + k)
            row, product = np.uintp(rows[s]), beta.dtype.type(0)
            for k in range(len(beta)):
                product += (values[row, k] - centre[k]) * beta[k]
            residual += product
        residual += penalty * excess[g]
        step_size = relaxation * variables[s, INVERSE_CURVATURE]
        value = start - step_size * residual
        if width > KINK:
            kink, epsilon = variables[s, KINK], variables[s, EPSILON]
            value = max(min(value + step_size * epsilon, kink), value - step_size * epsilon)
            residual += math.copysign(epsilon, -residual if value == kink else value - kink)
        value = min(max(value, variables[s, LOWER]), variables[s, UPPER])
        variables[s, PREVIOUS_STEP], variables[s, STEP] = step, value
        if value == step == start:
            is_shrunk[s] = abs(residual) > max_reduced_cost
            count += not is_shrunk[s]
            continue
        violation, count = max(violation, abs(residual) if value != step else 0.0), count + 1
        increase += (value - step) * (variables[s, GRADIENT] + ridge * (value + step) / 2)
        if width > KINK:
            # Unlike a difference of distances, this keeps the digits of a step far from the kink.
            increase += epsilon * (max(value, kink) - max(step, kink))
            increase -= epsilon * (min(value, kink) - min(step, kink))
        excess[g] += value - start
        change = beta.dtype.type(value - start)
        if is_sparse:
            for a in range(first, last):
                beta[X.indices[a]] += change * X.data[a]
        else:
            for k in range(len(beta)):
                beta[k] += change * (values[row, k] - centre[k])
    return violation, count, increase


@compiled
def _extrapolate(current: Floats, previous: Floats, momentum: float) -> None:
    factor = current.dtype.type(momentum)
    for k in range(len(current)):
        current[k], previous[k] = current[k] + factor * (current[k] - previous[k]), current[k]


@compiled_sum
def _compute_norm_increase(beta: Floats, previous: Floats) -> float:
    """(‖beta‖² − ‖previous‖²) / 2."""
    total = 0.0
    for k in range(len(beta)):
        total += float(np.float64(beta[k] - previous[k]) * np.float64(beta[k] + previous[k]))
    return total / 2
