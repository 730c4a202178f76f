"""Merging duplicate variables, and the inverse operation.

Equal rows with equal labels act as one variable whose bound is the sum of theirs. Unmerged they
multiply the work and make the core singular. Variables fixed by a zero weight are removed too.
In a linear regression with ε = 0, the two variables of each row are merged likewise.
Rows are compared by a 64-bit hash; the checker evaluates the original problem in any case.
"""

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.kernels.row_loops import hash_dense_rows
from svmqp.solvers.iterate import QuadraticProgram
from svmqp.utils.arrays import Floats, Indices, make_read_only
from svmqp.utils.compilation import compiled

# Below this many variables, detecting duplicates costs more than merging them saves.
MIN_ROWS_TO_MERGE = 2000
# With over twice this many rows, the first rows are tested for duplicates before all are hashed.
DUPLICATE_SAMPLE_SIZE = 200_000


class DuplicateReduction:
    """``program`` has one variable for each set of duplicates; ``kept`` is each set's first."""

    def __init__(self, problem: DualProblem, merge: bool) -> None:
        terms = self.terms = problem.terms
        self.program = QuadraticProgram(problem.gram, terms, problem.scale)
        self.kept: Indices | None = None
        self.first_of = _find_representatives(problem) if merge else None
        is_active = terms.lower < terms.upper
        if self.first_of is not None:
            is_active &= self.first_of == np.arange(len(is_active))
        if not is_active.all():
            self.kept = np.flatnonzero(is_active)
            bounds = {"lower": self.merge(terms.lower), "upper": self.merge(terms.upper)}
            terms = terms.take(self.kept)._replace(**bounds)
            self.program = QuadraticProgram(problem.gram.take(self.kept), terms, problem.scale)

    def merge(self, c: Floats) -> Floats:
        """Sum c over each set."""
        return self.select(c if self.first_of is None else np.bincount(self.first_of, c, len(c)))

    def select(self, values: Floats) -> Floats:
        return values if self.kept is None else values[self.kept]

    def expand(self, c: Floats) -> Floats:
        """Distribute each c over its set, filling one member after another so that few are free."""
        if self.kept is None:
            return c
        full, merged = np.zeros(len(self.terms.lower)), self.program.terms
        # A full set must give every member its exact bound, whatever the rounding of the sum.
        at_bound = (c != 0) & ((c == merged.lower) | (c == merged.upper))
        if self.first_of is None:
            full[self.kept] = c
            return full
        full[self.kept] = np.where(at_bound, np.copysign(np.inf, c), c)
        return _distribute_amounts(full, self.first_of, self.terms.lower, self.terms.upper)


def _find_representatives(problem: DualProblem) -> Indices | None:
    """The first non-fixed variable that equals each one, or None if duplicates are rare."""
    terms, size = problem.terms, len(problem.signs)
    # A squared loss is strictly convex, so duplicates do it no harm.
    if terms.ridge.any():
        return None
    is_tubeless = _is_tubeless_regression(problem)
    if size < MIN_ROWS_TO_MERGE and not is_tubeless:
        return None
    # A sum is distributed from zero, which each variable's range must therefore contain.
    if terms.lower.max() > 0 or terms.upper.min() < 0:
        return None
    if not is_tubeless:
        return _compare_rows(problem, size)
    row_count = size // 2
    first_of = _compare_rows(problem, row_count) if size >= MIN_ROWS_TO_MERGE else None
    return np.tile(np.arange(row_count) if first_of is None else first_of, 2)


def _is_tubeless_regression(problem: DualProblem) -> bool:
    """Whether the two variables of each row differ only in their sign."""
    terms, row_count = problem.terms, len(problem.samples)
    if len(terms.linear) != 2 * row_count or problem.samples.features is None:
        return False
    return (
        len(terms.totals) < 2
        and not terms.unbounded  # Pivoting finds a ray only from a variable that is at a bound.
        and np.array_equal(terms.linear[:row_count], terms.linear[row_count:])
        and np.array_equal(terms.upper[:row_count], -terms.lower[row_count:])
    )


def _compare_rows(problem: DualProblem, size: int) -> Indices | None:
    """``_find_representatives`` among the first ``size`` variables, by their hashes."""
    terms = problem.terms
    for count in (DUPLICATE_SAMPLE_SIZE, size) if size > 2 * DUPLICATE_SAMPLE_SIZE else (size,):
        variables = np.arange(count)
        gram = problem.gram if count == len(problem.gram) else problem.gram.take(variables)
        keys = gram.compute_row_hashes()
        if keys is None:
            return None
        is_active = terms.lower[:count] < terms.upper[:count]
        coefficients = np.column_stack([terms.linear[:count], problem.signs[:count] * is_active])
        hash_dense_rows(make_read_only(coefficients), variables, keys)
        first_of, distinct = _find_first_occurrences(keys)
        if distinct > 0.99 * count:
            return None
    return first_of


@compiled
def _find_first_occurrences(keys: Indices) -> tuple[Indices, int]:
    mask = 1
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    table, first_of, distinct = np.zeros(mask + 1, np.intp), np.empty(len(keys), np.intp), 0
    for t in range(len(keys)):
        slot = np.intp(keys[t] >> np.uint64(1)) & mask
        while table[slot] and keys[table[slot] - 1] != keys[t]:
            slot = (slot + 1) & mask
        if not table[slot]:
            table[slot], distinct = t + 1, distinct + 1
        first_of[t] = table[slot] - 1
    return first_of, distinct


@compiled
def _distribute_amounts(amounts: Floats, first_of: Indices, lower: Floats, upper: Floats) -> Floats:
    c = np.zeros(len(amounts))
    for t in range(len(c)):
        remainder = amounts[first_of[t]]
        c[t] = min(max(remainder, lower[t]), upper[t])
        # What remains after a member that took all but rounding would be a false support vector.
        amounts[first_of[t]] = (
            remainder - c[t] if abs(remainder - c[t]) > 1e-13 * abs(c[t]) else 0.0
        )
    return c
