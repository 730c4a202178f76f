"""``ChunkSolver``: presolve, reduce, optimise, check and repeat, on many small problems at once."""

import logging
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from svmqp.formulation.chunk import ChunkLayout, ProblemChunk, merge_tube_edges
from svmqp.gram import Gram
from svmqp.kkt.batch import UNSOLVED
from svmqp.kkt.chunk import CERTIFICATE_COLUMNS, ChunkSolution, check_chunk
from svmqp.kkt.report import STATUSES
from svmqp.solvers.backends.base import STACKED_CORE_SIZE, StepProblem
from svmqp.solvers.backends.osqp_stack import MAX_STACK_SIZE, allocate_stack, solve_stack
from svmqp.solvers.batch_solution import BatchSolution
from svmqp.solvers.batched import stages
from svmqp.solvers.batched.plan import MAX_ROUNDS, Tile
from svmqp.solvers.context import FitContext
from svmqp.solvers.warm_start import PreviousFit
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.parallel import parallel_map

logger = logging.getLogger("svmqp")

# Nanoseconds for a chunk. The chunks do not depend on the thread count, so neither do the results.
MIN_CHUNK_WORK, MAX_CHUNK_WORK = 600_000, 10_000_000
# Margins: the violation at which SMO hands over to the elimination, and its factor in each further
# round. In a small problem hardly any variable changes sides from there.
PRESOLVE_TOLERANCE, TOLERANCE_REDUCTION = 3e-3, 0.03

_SOLVED_BY = np.array(["presolve", "osqp", "iteration", "presolve"])
_VIOLATION, _FLOOR = map(CERTIFICATE_COLUMNS.index, ("max_violation", "floor"))


class ChunkStages(Protocol):
    """The stages that read K or X."""

    @property
    def row_terms(self) -> tuple[Floats, Floats]:
        """Those of ``check_chunk``."""

    def presolve(
        self,
        chunk: ProblemChunk,
        indices: Indices,
        c: Floats,
        tolerance: float,
        reductions: stages.Reductions,
        stack: StepProblem,
    ) -> int:
        """Improve c in the problems ``indices``, and stack their cores. Returns the core count."""

    def fill_products(self, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution) -> None:
        """Set the decision values of the problems ``indices`` to Kc, for the check."""


class ChunkSolver:
    """Writes into ``solutions``, in which no two chunks share an element."""

    def __init__(
        self,
        context: FitContext,
        gram: Gram,
        solutions: Sequence[BatchSolution],
        previous: PreviousFit | None,
        is_optional: bool,
    ) -> None:
        self.context, self.gram, self.monitor = context, gram, context.monitor
        self.solutions, self.previous, self.is_optional = solutions, previous, is_optional
        self.batch = solutions[0].reports.batch
        self.status = STATUSES.index(
            "optimal" if gram.kernel.definite is not False else "stationary"
        )
        self.problem_count = len(self.batch) * len(solutions)

    def solve_tile(
        self, tile: Tile, method: ChunkStages, problem_time: float, tile_count: int
    ) -> None:
        """Solve ``tile`` in chunks. One problem is expected to take ``problem_time`` ns."""
        count = len(tile.indices)
        work = count * problem_time * len(self.solutions)
        # Many tiles already give every thread its work.
        min_count = min(work / MIN_CHUNK_WORK, 2 + math.sqrt(work / MAX_CHUNK_WORK) * 8)
        chunk_count = max(work / MAX_CHUNK_WORK, min_count / tile_count, 1)
        step = min(-(-count // int(chunk_count)), MAX_STACK_SIZE)

        def solve_from(start: int) -> None:
            part = slice(start, start + step)
            self._solve_chain(method, ChunkLayout(self.batch, tile.indices[part], tile.runs[part]))

        parallel_map(solve_from, range(0, count, step))

    def compute_row_terms(self) -> Floats:
        """The ``row_terms`` of ``check_chunk``, for all rows of the Gram matrix."""
        gram, features, terms = self.gram, self.gram.features, np.zeros((len(self.gram), 2))
        terms[:, 0] = np.sqrt(gram.rounding * np.abs(gram.diagonal))
        if features is not None and (norm := math.sqrt(features.centre @ features.centre)):
            # Prediction does not centre the rows.
            terms[:, 0] += norm
            terms[:, 1] = features.matvec(features.centre)
        return terms

    def _solve_chain(self, method: ChunkStages, layout: ChunkLayout) -> None:
        c, old_bounds = np.zeros(len(layout.variables)), None
        if self.previous is not None:
            c, old_bounds = self.previous.gather_start(self.batch, layout)
        pending = np.arange(len(layout.indices))
        for solution in self.solutions:
            is_required = solution is self.solutions[0] and not self.is_optional
            if self.context.options.callback is not None:
                self._should_stop("presolve", 1, math.inf, layout, c)
            if not len(pending) or (self.monitor.has_stopped() and not is_required):
                return
            chunk = layout.take_problems(solution.reports.batch)
            if old_bounds is not None or len(self.solutions) > 1:
                bounds = chunk.terms.upper - chunk.terms.lower
                stages.scale_starts(
                    chunk.offsets, c, bounds if old_bounds is None else old_bounds, bounds
                )
                old_bounds = bounds
            outcomes = self._solve_chunk(method, layout, chunk, pending, c, solution)
            # SMO that stalls at one C would stall at a larger one.
            pending = pending[outcomes[pending] != stages.STALLED]

    def _solve_chunk(
        self,
        method: ChunkStages,
        layout: ChunkLayout,
        chunk: ProblemChunk,
        pending: Indices,
        c: Floats,
        solution: BatchSolution,
    ) -> Indices:
        """Solve the problems ``pending`` from c, in place. Returns the presolve's outcomes."""
        count, tol = len(layout.indices), self.context.options.tol
        table = np.full((count, len(CERTIFICATE_COLUMNS)), math.inf)
        result = ChunkSolution(c, np.empty(len(c)), np.empty(len(layout.entries)), table)
        outcomes, owners, rounds, core_sizes = np.zeros((4, count), np.intp)
        boxes, stack = np.empty((count, 3, STACKED_CORE_SIZE)), allocate_stack(count)
        # The check is of ``chunk`` itself; the other stages need only one variable for such a row.
        merged, edge_shape = merge_tube_edges(chunk), (count, 2, -1)
        merged_c = c if merged is chunk else c.reshape(edge_shape).sum(axis=1).ravel()
        directions = np.empty((len(merged_c), STACKED_CORE_SIZE + 1))
        reductions = stages.Reductions(outcomes, owners, boxes, directions)
        tolerance, no_answer = max(PRESOLVE_TOLERANCE, tol), (stack.lower[:0], stack.lower[:0])
        for round_count in range(2, MAX_ROUNDS + 1):
            core_count, is_stopped = 0, self.monitor.has_stopped()
            if not is_stopped:
                core_count = method.presolve(
                    merged, pending, merged_c, tolerance, reductions, stack
                )
            answer = solve_stack(stack, core_count) if core_count else None
            stages.expand_steps(merged, pending, merged_c, reductions, answer or no_answer)
            if merged is not chunk:
                c.reshape(edge_shape)[:] = merged_c.reshape(count, 1, -1)
                np.minimum(np.maximum(c, chunk.terms.lower), chunk.terms.upper, out=c)
            method.fill_products(chunk, pending, result)
            check_chunk(chunk, method.row_terms, pending, result)
            optimised = owners[:core_count]
            rounds[optimised], core_sizes[optimised] = round_count, STACKED_CORE_SIZE
            is_met, is_precise = table[:, _VIOLATION] <= tol, table[:, _FLOOR] <= tol / 2
            is_certified = is_met & is_precise
            if is_stopped or np.count_nonzero(is_certified) == count:
                break
            pending = pending[((outcomes != stages.STALLED) & is_precise & ~is_met)[pending]]
            if not len(pending):
                break
            tolerance *= TOLERANCE_REDUCTION
        statuses = np.where(is_certified, self.status, UNSOLVED)
        if is_stopped:
            statuses[~is_met & np.isfinite(table[:, _VIOLATION])] = STATUSES.index("stopped")
        indices, solved_count = layout.indices, int(np.count_nonzero(statuses != UNSOLVED))
        violation = float(table[-1, _VIOLATION])
        if solved_count < count:
            table[statuses == UNSOLVED] = math.nan
        solution.reports.write_chunk(layout, result, statuses)
        solution.rounds[indices], solution.core_sizes[indices] = np.maximum(rounds, 1), core_sizes
        solution.solved_by[indices] = _SOLVED_BY[outcomes]
        self.monitor.advance(solved_count * self.context.fraction / self.problem_count)
        logger.debug(
            "%d of %d problems solved: last violation %.1e", solved_count, count, violation
        )
        self._should_stop("optimise", int(rounds[-1]) or 1, violation, layout, c)
        return outcomes

    def _should_stop(
        self, phase: str, round_count: int, violation: float, layout: ChunkLayout, c: Floats
    ) -> bool:
        """Report the chunk's last problem to the callback and the progress bar."""

        def get_alpha() -> Floats:
            last = slice(layout.offsets[-2], None)
            alpha = np.abs(c[last])[layout.variables[last].argsort()]
            return alpha if self.batch.variables_per_row == 1 else alpha.reshape(2, -1)

        tol = self.context.options.tol
        return self.monitor.should_stop(phase, round_count, violation, get_alpha, tol, 0.0)
