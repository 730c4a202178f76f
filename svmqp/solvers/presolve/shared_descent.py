"""Coordinate descent on many one-vs-rest problems at once, for sparse rows.

The weights of a column lie side by side, one float32 lane for each problem, so a non-zero of X is
a few vector instructions for all of them. The sweeps are those of ``coordinate_descent``, without
shrinking or momentum. Their result is a start, or a step that float64 residuals refine.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.formulation.batch import ProblemBatch
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.simd import (
    SHORT_VECTOR_BYTES,
    add_product,
    load_short_vector,
    make_zeros,
    store_vector,
)
from svmqp.kernels.sparse_tiles import Csr
from svmqp.solvers.context import FitContext
from svmqp.solvers.presolve.coordinate_descent import (
    compute_penalty,
    compute_relaxation,
    gather_shared_columns,
)
from svmqp.solvers.presolve.lane_arithmetic import clip_lanes, divide_lanes, multiply_add
from svmqp.solvers.presolve.sweeps import SPARSE_PREFETCH_DISTANCE, allocate_order, list_visits
from svmqp.solvers.strategy import PRESOLVE_TOLERANCE
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled
from svmqp.utils.parallel import parallel_map, raise_if_cancelled
from svmqp.utils.prefetch import prefetch_element

# Problems in one sweep.
LANE_COUNT = SHORT_VECTOR_BYTES // 4
MAX_SWEEPS = 32
# Margins. Below the presolve's tolerance, so that few problems need another round to reach that.
TOLERANCE = PRESOLVE_TOLERANCE / 4

# The second axis of the state, whose shape is (rows, fields, lanes). The step size is negated.
_FIELD_COUNT = 6
_COEF, _LINEAR, _LOWER, _UPPER, _RIDGE, _STEP_SIZE = range(_FIELD_COUNT)


class LaneDescent:
    """Sweeps over the rows of ``gram``, for up to ``LANE_COUNT`` problems at a time."""

    def __init__(self, gram: LinearGram, terms: QPVectors) -> None:
        """``terms`` are those of a typical problem."""
        self.diagonal = gram.diagonal
        self.X, self.private_norms, self.column_count = gather_shared_columns(
            gram.rows, gram.index, np.float32
        )
        self.penalty = compute_penalty(terms, self.diagonal, 1.0)
        self.relaxation = compute_relaxation(terms, self.diagonal)

    def compute_steps(
        self, vectors: Sequence[Floats], is_finished: Callable[[int, Floats], bool]
    ) -> tuple[Floats, Floats]:
        """Each problem's step δ, with Σδ ≈ 0 if there is an intercept, and its last violation.

        ``vectors`` are the residuals, the bounds of δ and the ridges, with a row for each problem.
        ``is_finished`` receives the number of sweeps and each problem's violation in the last.
        """
        (residuals, lower, upper, ridge), size = vectors, len(self.diagonal)
        state = _make_aligned_zeros(size * _FIELD_COUNT).reshape(size, _FIELD_COUNT, LANE_COUNT)
        norms = self.diagonal, self.private_norms
        _fill_state(residuals, lower, upper, ridge, *norms, self.penalty, self.relaxation, state)
        beta, penalty = _make_aligned_zeros(self.column_count), np.float32(self.penalty)
        b, excess, violations = _make_aligned_zeros(3).reshape(3, -1)
        (block_order, visits), is_shrunk = allocate_order(size), np.zeros(size, bool)
        for sweep in itertools.count(1):
            raise_if_cancelled()
            list_visits(block_order, sweep, is_shrunk, visits)
            _sweep_lanes(self.X, visits, penalty, state.ravel(), beta, b, excess, violations)
            if is_finished(sweep, violations[: len(residuals)]):
                break
        steps = np.empty(residuals.shape)
        _extract_steps(state, lower, upper, steps)
        return steps, violations[: len(steps)]


def estimate_alphas(context: FitContext, gram: LinearGram, batch: ProblemBatch) -> Floats | None:
    """α of each problem, one row a problem; None if memory or float32's range is too small."""
    descent = LaneDescent(gram, batch.get_terms(0))
    # This allows for four groups of lanes at once, whatever the number of threads, on which the
    # result must not depend.
    if 16 * LANE_COUNT * (_FIELD_COUNT * len(gram) + descent.column_count) > context.memory:
        return None
    alphas = np.empty((len(batch), len(gram)))
    vectors = [vector.reshape(alphas.shape) for vector in batch.terms[:4]]

    def is_finished(sweep_count: int, violations: Floats) -> bool:
        unconverged_count = np.count_nonzero(violations > TOLERANCE)
        return bool(sweep_count >= MAX_SWEEPS or unconverged_count <= len(violations) / 4)

    def solve_lanes(first: int) -> None:
        problems = slice(first, first + LANE_COUNT)
        steps, _ = descent.compute_steps([vector[problems] for vector in vectors], is_finished)
        np.abs(steps, out=alphas[problems])

    parallel_map(solve_lanes, range(0, len(batch), LANE_COUNT))
    return alphas if np.isfinite(alphas).all() else None


def _make_aligned_zeros(count: int) -> Floats:
    """``count`` vectors of lanes, each within one cache line."""
    values = np.zeros((count + 1) * LANE_COUNT, np.float32)
    offset = -values.ctypes.data % SHORT_VECTOR_BYTES // values.itemsize
    return values[offset : offset + count * LANE_COUNT]


@compiled
def _fill_state(
    linear: Floats,
    lower: Floats,
    upper: Floats,
    ridge: Floats,
    diagonal: Floats,
    private_norms: Floats,
    penalty: float,
    relaxation: float,
    state: Floats,
) -> None:
    # Blocks of rows keep both sides of the transposition in cache.
    for first in range(0, len(state), 32):
        for p in range(len(linear)):
            for t in range(np.uintp(first), np.uintp(min(first + 32, len(state)))):
                state[t, _LINEAR, p] = linear[p, t]
                state[t, _LOWER, p], state[t, _UPPER, p] = lower[p, t], upper[p, t]
                state[t, _RIDGE, p] = ridge[p, t] + private_norms[t]
                curvature = diagonal[t] + ridge[p, t] + penalty
                state[t, _STEP_SIZE, p] = -relaxation / max(curvature, 1e-30)


@compiled
def _extract_steps(state: Floats, lower: Floats, upper: Floats, steps: Floats) -> None:
    """Write δ to ``steps``, with the exact bound for a variable at its rounded one."""
    for first in range(0, len(state), 32):
        for p in range(len(steps)):
            for t in range(np.uintp(first), np.uintp(min(first + 32, len(state)))):
                step = float(state[t, _COEF, p])
                step = lower[p, t] if step <= np.float32(lower[p, t]) else step
                steps[p, t] = upper[p, t] if step >= np.float32(upper[p, t]) else step


@compiled
def _sweep_lanes(
    X: Csr,
    visits: Indices,
    penalty: np.float32,
    state: Floats,
    beta: Floats,
    b: Floats,
    excess: Floats,
    violations: Floats,
) -> None:
    """Visit each row, and write each lane's largest residual to ``violations``. Arrays are flat."""
    (data, indices, indptr), row_size = X, _FIELD_COUNT * LANE_COUNT
    intercept, total = load_short_vector(b, 0), load_short_vector(excess, 0)
    largest = zeros = make_zeros(total)
    one = np.float32(1)
    violations[:] = np.inf
    infinity = load_short_vector(violations, 0)
    for visit in range(len(indptr) - 1):
        t, later = visits[visit], visits[np.uintp(visit + SPARSE_PREFETCH_DISTANCE)]
        for field in range(_FIELD_COUNT):
            prefetch_element(state, later * row_size + field * LANE_COUNT)
        prefetch_element(data, indptr[later])
        prefetch_element(indices, indptr[later])
        row, start, end = t * row_size, np.uintp(indptr[t]), np.uintp(indptr[np.uintp(t + 1)])
        residual = load_short_vector(state, row + _LINEAR * LANE_COUNT)
        for a in range(start, end):
            residual = add_product(
                residual, data[a], load_short_vector(beta, indices[a] * LANE_COUNT)
            )
        c = load_short_vector(state, row + _COEF * LANE_COUNT)
        offset = multiply_add(intercept, load_short_vector(state, row + _RIDGE * LANE_COUNT), c)
        residual = add_product(residual, one, add_product(offset, penalty, total))
        step_size = load_short_vector(state, row + _STEP_SIZE * LANE_COUNT)
        value = clip_lanes(
            multiply_add(c, step_size, residual),
            load_short_vector(state, row + _LOWER * LANE_COUNT),
            load_short_vector(state, row + _UPPER * LANE_COUNT),
        )
        store_vector(state, row + _COEF * LANE_COUNT, value)
        change = add_product(value, -one, c)
        total = add_product(total, one, change)
        residual = divide_lanes(change, step_size)
        largest = clip_lanes(largest, residual, infinity)
        largest = clip_lanes(largest, add_product(zeros, -one, residual), infinity)
        for a in range(start, end):
            column = indices[a] * LANE_COUNT
            store_vector(
                beta, column, add_product(load_short_vector(beta, column), data[a], change)
            )
    store_vector(excess, 0, total)
    store_vector(violations, 0, largest)
    for p in range(LANE_COUNT):
        b[p] += penalty * excess[p]
        violations[p] = max(violations[p], abs(penalty * excess[p]))
