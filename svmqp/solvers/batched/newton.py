"""Solving small linear problems with a smooth loss by Newton's method, which needs no K.

A squared loss makes c a function of f, so a converged solve leaves no variable undecided.
"""

from typing import NamedTuple

import numpy as np

from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.chunk import ProblemChunk
from svmqp.formulation.problem import QPVectors
from svmqp.gram import Gram
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.row_loops import gather_centred_rows
from svmqp.kernels.rows import DenseRows
from svmqp.kkt.chunk import ChunkSolution, fill_row_products
from svmqp.solvers.backends.base import StepProblem
from svmqp.solvers.batched.chunks import ChunkSolver
from svmqp.solvers.batched.plan import make_whole_tile
from svmqp.solvers.batched.stages import CONVERGED, STALLED, Reductions
from svmqp.solvers.presolve.newton_stage import solve_dense_stage
from svmqp.utils.arrays import Floats, Indices

# With more variables, the general loop's Python is negligible and it merges duplicates.
MAX_VARIABLE_COUNT = 10_000
# With more columns, descent is faster; or SMO is, if a class has fewer rows than columns.
MAX_COLUMN_COUNT, MAX_SEPARABLE_COLUMN_COUNT = 95, 31
# With fewer rows for each column, SMO on K is faster.
MIN_ROWS_PER_COLUMN = 4


def prefers_newton(gram: Gram, batch: ProblemBatch) -> bool:
    """Whether the batch has a smooth loss, and few rows and dense columns."""
    if not isinstance(gram, LinearGram) or not isinstance(gram.rows, DenseRows):
        return False
    column_count = len(gram.centre)
    may_separate = len(gram) <= column_count * len(batch)
    limit = MAX_SEPARABLE_COLUMN_COUNT if may_separate else MAX_COLUMN_COUNT
    return (
        batch.subproblems.rows is None
        and column_count <= limit
        and MIN_ROWS_PER_COLUMN * column_count <= len(gram)
        and len(gram) * batch.variables_per_row <= MAX_VARIABLE_COUNT
        and bool(np.count_nonzero(batch.terms.ridge))
    )


def solve_by_newton(solver: ChunkSolver) -> None:
    """Solve the batches of ``solver``, for which ``prefers_newton`` must hold."""
    gram, batch, row_terms = solver.gram, solver.batch, solver.compute_row_terms()
    assert isinstance(gram, LinearGram)
    assert isinstance(gram.rows, DenseRows)
    index, column_count = np.concatenate([gram.index] * batch.variables_per_row), len(gram.centre)
    rows = np.ones((len(index), column_count + batch.terms.totals.shape[1]))
    gather_centred_rows(gram.rows.values, gram.centre, index, rows)
    stages = NewtonStages(rows, rows[: len(gram), :column_count], (row_terms, row_terms))
    problem_time = len(rows) * (100 + column_count * (8 + column_count / 4))
    solver.solve_tile(make_whole_tile(batch, len(gram)), stages, problem_time, 1)


class NewtonStages(NamedTuple):
    """``ChunkStages`` on the centred rows ``X``.

    ``rows`` has the row of each variable, followed by a 1 if there is an intercept.
    """

    rows: Floats
    X: Floats
    row_terms: tuple[Floats, Floats]

    def presolve(
        self,
        chunk: ProblemChunk,
        indices: Indices,
        c: Floats,
        tolerance: float,
        reductions: Reductions,
        stack: StepProblem,
    ) -> int:
        rows, column_count = self.rows, self.X.shape[1]
        size, order = rows.shape
        linear, lower, upper, ridge, group, totals = chunk.terms
        stiffness = np.divide(1.0, ridge, np.zeros(len(c)), where=ridge > 0)
        for index in indices.tolist():
            part = slice(index * size, (index + 1) * size)
            terms = QPVectors(
                linear[part], lower[part], upper[part], ridge[part], group[part], totals[index]
            )
            own_c, beta, gradient = c[part], np.zeros(column_count), np.zeros(order)
            values = terms.linear
            if np.count_nonzero(own_c):
                beta, values = self._evaluate_start(terms, own_c)
                gradient[column_count:] = -own_c.sum()
            u = -stiffness[part] * values
            is_solved = solve_dense_stage(rows, terms, stiffness[part], u, own_c, beta, gradient)
            reductions.outcomes[index] = CONVERGED if is_solved else STALLED
        return 0

    def fill_products(self, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution) -> None:
        fill_row_products(self.X, chunk, indices, solution)

    def _evaluate_start(self, terms: QPVectors, c: Floats) -> tuple[Floats, Floats]:
        """β = Xᵀc, and Xβ + q + b for the b that best fits the support vectors."""
        X = self.rows[:, : self.X.shape[1]]
        beta = c @ X
        values = X @ beta + terms.linear
        if len(terms.totals):
            values -= np.average(values + terms.ridge * c, weights=np.abs(c))
        return beta, values
