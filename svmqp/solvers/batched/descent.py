"""Solving sparse one-vs-rest problems with a squared loss by descent in lanes, which needs no K.

The ridge bounds the condition number, so plain sweeps converge at a known rate. Each float32 solve
gains several digits on the float64 residuals. As in ``newton``, no variable is left undecided.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.chunk import ProblemChunk
from svmqp.formulation.problem import QPVectors
from svmqp.gram import Gram
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.rows import SparseRows
from svmqp.kkt.chunk import ChunkSolution
from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers.backends.base import StepProblem
from svmqp.solvers.batched.chunks import ChunkSolver
from svmqp.solvers.batched.plan import make_whole_tile
from svmqp.solvers.batched.stages import CONVERGED, STALLED, Reductions
from svmqp.solvers.iterate import make_feasible
from svmqp.solvers.presolve.shared_descent import LANE_COUNT, LaneDescent
from svmqp.solvers.strategy import ITERATION_TOLERANCE_FACTOR
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.parallel import parallel_map

# The largest mean of ‖x‖² / ridge, to which the sweeps are proportional. With this many rows for
# each column the limit is lower, because Newton's method is cheap.
MAX_CONDITION_NUMBER, MAX_TALL_CONDITION_NUMBER, TALL_ROWS_PER_COLUMN = 25, 6, 30
# Of the largest residual: the violation that one float32 solve reaches.
FLOAT32_ACCURACY = 1e-4
# Float32 solves before a check, and the sweeps of one.
MAX_SOLVES, MAX_SWEEPS = 4, 200
# With fewer rows, SMO on K is faster.
MIN_ROW_COUNT = 200
# Bytes for each row, which allow for four chunks at once.
ROW_BYTES = 8000


def prefers_descent(gram: Gram, batches: Sequence[ProblemBatch], memory: float) -> bool:
    """Whether every batch is a well-conditioned classification of all sparse rows."""
    batch = batches[0]
    if not isinstance(gram, LinearGram) or not isinstance(gram.rows, SparseRows):
        return False
    if batch.formulation != "svc" or batch.subproblems.rows is not None:
        return False
    if len(batch) == 1 or not MIN_ROW_COUNT <= len(gram) <= memory / ROW_BYTES:
        return False
    is_tall = len(gram) > TALL_ROWS_PER_COLUMN * len(gram.centre)
    limit = MAX_TALL_CONDITION_NUMBER if is_tall else MAX_CONDITION_NUMBER
    return all(_estimate_condition_number(gram, each) <= limit for each in batches)


def _estimate_condition_number(gram: Gram, batch: ProblemBatch) -> float:
    ridge = batch.get_terms(0).ridge
    return float(np.mean(gram.diagonal[ridge > 0] / ridge[ridge > 0])) if ridge.any() else math.inf


def solve_by_descent(solver: ChunkSolver) -> None:
    """Solve the batches of ``solver``, for which ``prefers_descent`` must hold."""
    gram, batch, row_terms = solver.gram, solver.batch, solver.compute_row_terms()
    assert isinstance(gram, LinearGram)
    descent = LaneDescent(gram, solver.solutions[-1].reports.batch.get_terms(0))
    stages = DescentStages(solver, gram, descent, (row_terms, row_terms))
    whole = make_whole_tile(batch, len(gram))

    def solve_lanes(first: int) -> None:
        lanes = slice(first, first + LANE_COUNT)
        tile = whole._replace(indices=whole.indices[lanes], runs=whole.runs[lanes])
        solver.solve_tile(tile, stages, 0, 1)  # With no work to divide, the tile is one chunk.

    parallel_map(solve_lanes, range(0, len(batch), LANE_COUNT))


class DescentStages(NamedTuple):
    """``ChunkStages`` for at most ``LANE_COUNT`` problems on all rows of ``gram``."""

    solver: ChunkSolver
    gram: LinearGram
    descent: LaneDescent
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
        coefs = c.reshape(-1, len(self.gram))
        matrices = [vector.reshape(coefs.shape) for vector in chunk.terms[:5]]
        terms = [
            QPVectors._make([*(matrix[p] for matrix in matrices), chunk.terms.totals[p]])
            for p in indices
        ]
        final_target = ITERATION_TOLERANCE_FACTOR * self.solver.context.options.tol
        lower, upper, ridge = (matrix[indices] for matrix in matrices[1:4])
        for _ in range(MAX_SOLVES):
            start = coefs[indices]
            results = map(self._compute_residuals, terms, start, strict=True)
            residuals, violations = zip(*results, strict=True)
            targets = np.maximum(FLOAT32_ACCURACY * np.array(violations), final_target)
            steps, reached = self.descent.compute_steps(
                [np.array(residuals), lower - start, upper - start, ridge],
                functools.partial(self._is_finished, targets),
            )
            for p, own_terms, step in zip(indices, terms, steps, strict=True):
                if np.isfinite(step.sum()):
                    coefs[p] += step
                make_feasible(own_terms, coefs[p])
            reductions.outcomes[indices] = np.where(reached <= targets, CONVERGED, STALLED)
            if targets.max() <= final_target or not (reached <= targets).all():
                break
        return 0

    def fill_products(self, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution) -> None:
        coefs = solution.c.reshape(-1, len(self.gram))
        for p in indices:
            solution.decision_values.reshape(coefs.shape)[p] = self._multiply(coefs[p])

    def _is_finished(self, targets: Floats, sweep_count: int, violations: Floats) -> bool:
        has_converged = not np.count_nonzero(violations > targets)
        return has_converged or sweep_count >= MAX_SWEEPS or self.solver.monitor.has_stopped()

    def _compute_residuals(self, terms: QPVectors, c: Floats) -> tuple[Floats, float]:
        """The gradient plus the intercept, and the violation."""
        gradient = terms.linear + terms.ridge * c + self._multiply(c) if c.any() else terms.linear
        b, _, _, violation = find_multipliers(terms, c, gradient)
        return gradient + b[0], violation

    def _multiply(self, c: Floats) -> Floats:
        support = c.nonzero()[0]
        return self.gram.compute_product(support, c[support])
