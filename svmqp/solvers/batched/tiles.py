"""Solving small problems by SMO on stored blocks of K, one tile after another."""

import math
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from svmqp.formulation.chunk import ProblemChunk
from svmqp.gram.blocks import (
    Blocks,
    allocate_blocks,
    can_defer_rows,
    defer_cross_blocks,
    fill_cross_blocks,
    fill_diagonal_block,
    pack_groups,
    split_buffer,
)
from svmqp.kernels.on_demand import PackedGroup
from svmqp.kkt.chunk import ChunkSolution, fill_block_products
from svmqp.solvers.backends.base import StepProblem
from svmqp.solvers.batched.chunks import ChunkSolver
from svmqp.solvers.batched.plan import Plan, Tile, estimate_linear_row_time
from svmqp.solvers.batched.stages import Reductions, presolve_and_reduce
from svmqp.utils.arrays import MEGABYTE, Floats, Indices
from svmqp.utils.parallel import parallel_map

# Nanoseconds that a problem takes for each variable, and for each pair of them.
VARIABLE_TIME, VALUE_TIME = 400, 1.0
# Cross blocks are computed on demand if at least this many tiles hold a single class pair, and the
# first of them has read at most this fraction of their rows. Whole blocks cost half, by symmetry.
MIN_DEFERRED_TILES, MAX_READ_FRACTION = 3, 0.6
# Of cache_size, for the packed rows that this takes.
PACKED_FRACTION = 0.25


class BlockStages(NamedTuple):
    """``ChunkStages`` on the blocks of one tile."""

    blocks: Blocks
    row_terms: tuple[Floats, Floats]
    tol: float
    row_time: float

    def presolve(
        self,
        chunk: ProblemChunk,
        indices: Indices,
        c: Floats,
        tolerance: float,
        reductions: Reductions,
        stack: StepProblem,
    ) -> int:
        limits = tolerance, self.tol, self.row_time
        return presolve_and_reduce(self.blocks, chunk, indices, c, limits, reductions, stack)

    def fill_products(self, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution) -> None:
        fill_block_products(self.blocks, chunk, indices, solution)


class TileSolver:
    """Computes the blocks of each tile, and has ``solver`` solve its problems."""

    def __init__(self, solver: ChunkSolver, plan: Plan) -> None:
        self.solver, self.gram, self.monitor = solver, solver.gram, solver.monitor
        self.groups, self.row_time = plan.groups, estimate_linear_row_time(solver.gram)
        self.diagonal_blocks = allocate_blocks([(len(rows), len(rows)) for rows in plan.groups])
        parallel_map(self._fill_diagonal_block, range(len(plan.groups)))
        # For cross blocks. Reusing one avoids page faults, which cost as much as the values do.
        self.idle_buffers: SimpleQueue[Floats] = SimpleQueue()
        row_terms = solver.compute_row_terms()
        self.row_terms = [row_terms.take(rows, axis=0) for rows in plan.groups]
        self.packed_groups: list[PackedGroup] = []

    def solve_tiles(self, tiles: list[Tile]) -> None:
        deferrable = list(filter(_holds_one_pair, tiles))
        max_bytes = PACKED_FRACTION * self.solver.context.options.cache_size * MEGABYTE
        if len(deferrable) >= MIN_DEFERRED_TILES and can_defer_rows(self.gram, max_bytes):
            self.packed_groups = pack_groups(self.gram, self.groups)
            tiles = [tile for tile in tiles if tile is not deferrable[0]]
            blocks = self._solve_tile(deferrable[0])
            is_missing = np.concatenate(blocks.missing.is_missing) if blocks else np.zeros(1, bool)
            if np.count_nonzero(~is_missing) >= MAX_READ_FRACTION * len(is_missing):
                self.packed_groups = []
        parallel_map(self._solve_tile, tiles)

    def _solve_tile(self, tile: Tile) -> Blocks | None:
        if self.solver.is_optional and self.monitor.stopped_by:
            return None
        g, h = tile.groups
        first, second = self.diagonal_blocks[g], self.diagonal_blocks[h]
        if g == h:
            self._solve_on_blocks(tile, Blocks(first, first, first, first))
            return None
        try:
            buffer = self.idle_buffers.get_nowait()
        except Empty:
            buffer = np.empty(2 * max(map(len, self.groups)) ** 2)
        empty = Blocks(first, *split_buffer(buffer, len(first), len(second)), second)

        def prepare_blocks() -> Blocks:
            groups, packed = (self.groups[g], self.groups[h]), self.packed_groups
            if packed and _holds_one_pair(tile):
                return defer_cross_blocks(self.gram, groups, empty, (packed[g], packed[h]))
            return fill_cross_blocks(self.gram, groups, empty)

        if (blocks := self._compute_unless_stopped(prepare_blocks)) is None:
            blocks, buffer[:] = empty, 0
        self._solve_on_blocks(tile, blocks)
        self.idle_buffers.put(buffer)
        return blocks

    def _solve_on_blocks(self, tile: Tile, blocks: Blocks) -> None:
        row_terms = [self.row_terms[group] for group in tile.groups]
        if not self.gram.kernel.definite:  # The diagonal does not bound the other values.
            distinct = {id(block): block for block in blocks[:4]}.values()
            bound = math.sqrt(max(max(block.max(), -block.min()) for block in distinct))
            row_terms = [terms * [0, 1] + [bound, 0] for terms in row_terms]

        tol = self.solver.context.options.tol
        stages = BlockStages(blocks, (row_terms[0], row_terms[1]), tol, self.row_time)
        size = float(np.add.reduce(tile.runs[:, 1::2], None)) / len(tile.indices)
        problem_time = size * (VARIABLE_TIME + VALUE_TIME * size)
        self.solver.solve_tile(tile, stages, problem_time, len(self.groups) ** 2)

    def _compute_unless_stopped[Result](self, compute: Callable[[], Result]) -> Result | None:
        """None if the fit stops with c = 0, whose check reads no kernel value."""
        if self.solver.previous is not None or np.count_nonzero(self.solver.batch.terms.totals[0]):
            return compute()
        return None if self.monitor.has_stopped() else self.monitor.call_within_limit(compute)

    def _fill_diagonal_block(self, group: int) -> None:
        rows, block = self.groups[group], self.diagonal_blocks[group]
        filled = self._compute_unless_stopped(lambda: fill_diagonal_block(self.gram, rows, block))
        if filled is None:
            block.fill(0)


def _holds_one_pair(tile: Tile) -> bool:
    """Whether a single thread reads the tile's cross blocks."""
    return len(tile.indices) == 1 and tile.groups[0] != tile.groups[1]
