"""The kernel presolve for any size: SMO on one working set after another, usually in float32.

Only the columns whose variable moved update the gradient. Shrinking: when many variables have
large reduced costs, the others are solved as a smaller program, after which the gradient of the
shrunk variables is updated once.
"""

from typing import NamedTuple

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.gram import Gram
from svmqp.kernels.row_loops import accumulate_rows
from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers import strategy
from svmqp.solvers.iterate import Iterate, QuadraticProgram
from svmqp.solvers.presolve.smo import (
    BLOCK_TARGET_RATIO,
    FULL_PROBLEM_TARGET_RATIO,
    MAX_WORK_PER_CALL,
    optimise_block,
    scale_block,
)
from svmqp.solvers.presolve.working_set import compute_reduced_costs, select_working_set
from svmqp.solvers.progress import StopCallback
from svmqp.utils.arrays import Floats, Indices

# The active set is this multiple of the free and violating variables, and at least this fraction.
# A tighter set soon misses a violator, and each miss costs a pass over all the others.
ACTIVE_MULTIPLE, MIN_ACTIVE_FRACTION = 1.25, 0.3
# It is solved separately if it is at most this fraction of the variables …
MAX_ACTIVE_FRACTION = 0.65
# … until its violation falls to this fraction, by when shrunk variables may be violating …
ACTIVE_TARGET_RATIO = 0.3
# … or to the tolerance, if their reduced costs exceed this multiple of the violation, or of the
# shift that reaching that fraction has caused.
SAFE_REDUCED_COST = 2
# Margins. If SMO's steps have taken this fraction of the work by the first violation, the presolve
# ends at the second.
MIN_STEP_FRACTION, MAX_EARLY_VIOLATION, EARLY_TOLERANCE = 0.1, 0.02, 1e-3


def solve_by_decomposition(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Update ``iterate`` until its violation is at most ``tolerance``. Return True on success."""
    initial_c = iterate.c.copy()
    solver = _DecompositionSolver(program, iterate, tolerance, memory, should_stop)
    variables = np.arange(len(initial_c))
    solver.solve(
        _ShrunkProblem(program.gram, program.terms, variables, initial_c.copy(), iterate.gradient),
        0.0,
    )
    features, moved = program.gram.features, np.flatnonzero(iterate.c != initial_c)
    if iterate.beta is not None and features is not None:
        iterate.beta += features.rmatvec(moved, (iterate.c - initial_c)[moved])
    iterate.exact &= not len(moved)
    iterate.smo_work += solver.work
    return not solver.stalled


class _ShrunkProblem(NamedTuple):
    """The program in ``variables``, with the others fixed."""

    gram: Gram
    terms: QPVectors
    variables: Indices
    c: Floats
    gradient: Floats

    def take(self, active: Indices) -> _ShrunkProblem:
        vectors = (vector[active] for vector in self[2:])
        return _ShrunkProblem(self.gram.take(active), self.terms.take(active), *vectors)


class _DecompositionSolver:
    def __init__(
        self,
        program: QuadraticProgram,
        iterate: Iterate,
        tolerance: float,
        memory: float,
        should_stop: StopCallback,
    ) -> None:
        self.program, self.c, self.tolerance = program, iterate.c, tolerance
        self.memory, self.should_stop, self.reused = memory, should_stop, iterate.reused
        self.precision = strategy.select_precision(program)
        self.max_ridge = program.terms.ridge.max()
        self.steps, self.work, self.step_work, self.stalled = 0, 0.0, 0.0, False
        # Every block is written here, because page faults cost as much as the values do.
        self.buffer: Floats = np.empty(0, self.precision)

    def solve(self, problem: _ShrunkProblem, min_target: float) -> None:
        """Solve ``problem`` until its violation is at most ``min_target`` or the tolerance."""
        gram, terms, _, c, gradient = problem
        working, reduced_costs = np.empty(0, np.intp), np.empty(len(c))
        while not self.stalled:
            b, _, _, violation = find_multipliers(terms, c, gradient)
            unit = self.program.scale.compute_unit(b)
            target = max(min_target, self.tolerance * unit)
            if violation <= target:
                return
            self.stalled = (
                not violation < np.inf
                or strategy.has_smo_stalled(
                    self.program, self.c, self.steps, self.work, self.memory
                )
                or self.should_stop(violation / unit, self.c)
            )
            if self.stalled:
                return
            active_count, free_count = compute_reduced_costs(terms, c, gradient, b, reduced_costs)
            size = strategy.choose_working_set_size(gram, free_count, self.memory)
            if size >= len(c):
                if violation < MAX_EARLY_VIOLATION * unit and self._should_end_early(free_count):
                    self.tolerance = EARLY_TOLERANCE
                    continue
                working = np.argsort(terms.group, kind="stable")
                inner_target = max(FULL_PROBLEM_TARGET_RATIO * violation, 0.9 * target)
                self._optimise_working_set(
                    problem,
                    working,
                    b,
                    violation,
                    inner_target,
                    MAX_WORK_PER_CALL // (len(c) + 1000),
                )
                continue
            threshold = _compute_shrinking_threshold(reduced_costs, active_count)
            if threshold < np.inf:
                is_safe = threshold >= SAFE_REDUCED_COST * violation
                inner_target = target if is_safe else max(target, ACTIVE_TARGET_RATIO * violation)
                steps, active = self.steps, np.flatnonzero(reduced_costs <= threshold)
                if self._solve_shrunk_problem(problem, active, inner_target, target, threshold):
                    return
                if self.steps > steps:
                    continue
            is_excluded, seed = np.zeros(len(c), bool), self.steps % 997
            working = select_working_set(terms, c, gradient, b, is_excluded, working, size, seed)
            inner_target = max(BLOCK_TARGET_RATIO * violation, 0.9 * target)
            self._optimise_working_set(problem, working, b, violation, inner_target, 10 * size)

    def _should_end_early(self, free_count: int) -> bool:
        """Whether SMO is slow, and an elimination will follow that replaces its last steps."""
        if self.tolerance != strategy.PRESOLVE_TOLERANCE:
            return False
        iterate = Iterate(self.c, np.empty(0), smo_work=self.work)
        return self.step_work > MIN_STEP_FRACTION * self.work and strategy.should_eliminate(
            self.program, iterate, free_count, self.memory
        )

    def _solve_shrunk_problem(
        self,
        problem: _ShrunkProblem,
        active: Indices,
        inner_target: float,
        target: float,
        threshold: float,
    ) -> bool:
        """Solve for ``active`` to ``inner_target``, and update the others' gradient.

        Those have reduced costs above ``threshold``. While the active gradients move by less, they
        are unlikely to be violating, so the solve continues to ``target``. If that is the end of
        the presolve, they are left to the checker, and the result is True.
        """
        inner, initial_c = problem.take(active), problem.c[active]
        while True:
            self.solve(inner, inner_target)
            change = inner.c - initial_c
            shift = inner.gradient - problem.gradient[active] - inner.terms.ridge * change
            moved, low, high = np.flatnonzero(change), shift.min(), shift.max()
            is_within_threshold = (high - low) / 2 < threshold
            if inner_target <= target or self.stalled or not is_within_threshold:
                break
            is_safe = SAFE_REDUCED_COST * (high - low) / 2 < threshold
            inner_target = target if is_safe else max(target, ACTIVE_TARGET_RATIO * inner_target)
        is_last = inner_target <= target and len(problem.c) == len(self.c) and not self.reused
        is_finished = is_last and len(moved) > 0 and is_within_threshold
        problem.gradient[:] += (
            (low + high) / 2
            if is_finished
            else problem.gram.extend_product(
                active, shift, active[moved], change[moved], self.precision
            )
        )
        problem.c[active], problem.gradient[active] = inner.c, inner.gradient
        return bool(is_finished)

    def _optimise_working_set(
        self,
        problem: _ShrunkProblem,
        working: Indices,
        b: Floats,
        violation: float,
        inner_target: float,
        max_steps: int,
    ) -> None:
        gram, terms, variables, c, gradient = problem
        size = len(working)
        if len(self.buffer) < size**2:
            # Pages that stay unused cost nothing, whereas each new buffer faults again.
            max_size = min(len(self.c), strategy.compute_max_block_size(self.memory))
            self.buffer = np.empty(0, self.precision)  # Frees the memory first.
            self.buffer = np.empty(max(size, min(2 * size, max_size)) ** 2, self.precision)
        block = self.buffer[: size**2].reshape(size, size)
        gram.fill_block(working, working, block)
        block, block_scale = scale_block(block, self.max_ridge, len(terms.totals) > 0)
        block_rows = np.arange(len(working))
        moved, change, steps = optimise_block(
            block,
            block_rows,
            block_scale,
            working,
            terms,
            c,
            gradient,
            b,
            violation,
            inner_target,
            max_steps,
        )
        if size == len(c) and self.precision is np.float32:
            shift = np.zeros(size)
            accumulate_rows(block, moved, change, 0, False, shift)
            gradient[working] += shift
        else:
            gradient += gram.compute_product(working[moved], change, None, self.precision)
        moved = working[moved]
        self.c[variables[moved]] = c[moved]
        if self.max_ridge:
            gradient[moved] += terms.ridge[moved] * change
        self.step_work += steps * size / 2
        work = steps * size / 2 + 50_000
        work += strategy.estimate_value_time(gram) * (len(working) ** 2 + len(moved) * len(c))
        # A working set in which nothing moves is charged heavily, so that repeats count as a stall.
        self.steps += steps if len(moved) else 2000 + len(self.c)
        self.work += work if len(moved) else 1e9


def _compute_shrinking_threshold(reduced_costs: Floats, active_count: int) -> float:
    """The reduced cost up to which variables are active; infinite if too few lie beyond it."""
    fraction = max(MIN_ACTIVE_FRACTION, (ACTIVE_MULTIPLE * active_count + 32) / len(reduced_costs))
    if fraction > MAX_ACTIVE_FRACTION:
        return np.inf
    sample = np.sort(reduced_costs[:: len(reduced_costs) // 1024 | 1])
    threshold = max(float(sample[int(fraction * len(sample))]), 0.0)
    # Ties, or a sample that aliases with the row order, can put many more below the threshold.
    return (
        threshold
        if np.count_nonzero(reduced_costs <= threshold) <= 1.2 * fraction * len(reduced_costs)
        else np.inf
    )
