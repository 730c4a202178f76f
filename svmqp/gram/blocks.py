"""Stored float64 blocks of a Gram matrix, and the compiled access to one problem's part of them.

The rows are sorted by class and divided into groups of whole classes. A problem's variables are two
*runs* of consecutive rows: the two classes of a pair, or all rows twice in regression. With the
first run in group g and the second in group h, it reads the blocks (K_gg, K_gh, K_hg, K_hh).

A pair of large classes reads few rows of K_gh and K_hg, so those can be computed on demand.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from svmqp.gram.base import Gram
from svmqp.gram.cpu import ComputedGram
from svmqp.kernels.dense_tiles import EUCLIDEAN, EXP2, write_transposed
from svmqp.kernels.on_demand import PackedGroup, fill_missing_rows, pack_group
from svmqp.kernels.row_loops import accumulate_rows
from svmqp.kernels.rows import DenseRows
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled
from svmqp.utils.parallel import parallel_map

type Runs = tuple[tuple[int, int], tuple[int, int]]
"""The first row within its group, and the number of rows, of each run."""

# Nanoseconds for a diagonal block, from which computing only one triangle repays the extra calls.
MIN_SYMMETRIC_WORK = 400_000


class MissingRows(NamedTuple):
    """For K_gh and for K_hg: the packed rows, the columns' slab, and the rows not yet computed."""

    packed: tuple[Floats, Floats]
    slabs: tuple[Floats, Floats]
    is_missing: tuple[Mask, Mask]


_NO_MISSING_ROWS = MissingRows(
    (np.empty((0, 0)), np.empty((0, 0))),
    (np.empty(0), np.empty(0)),
    (np.empty(0, bool), np.empty(0, bool)),
)


class Blocks(NamedTuple):
    """K_gg, K_gh, K_hg and K_hh. If any rows are ``missing``, only one thread may use them."""

    first: Floats
    upper: Floats
    lower: Floats
    second: Floats
    missing: MissingRows = _NO_MISSING_ROWS


def can_defer_rows(gram: Gram, max_bytes: float) -> bool:
    """Whether ``defer_cross_blocks`` supports ``gram``, and its packed rows fit ``max_bytes``."""
    if type(gram) is not ComputedGram or not isinstance(gram.rows, DenseRows):
        return False
    packed_bytes = 16 * len(gram) * (gram.rows.shape[1] + 2)
    return gram.kernel.parameters[:2] == (EUCLIDEAN, EXP2) and packed_bytes <= max_bytes


def pack_groups(gram: Gram, groups: list[Indices]) -> list[PackedGroup]:
    assert isinstance(gram, ComputedGram)
    parameters, rows = gram.kernel.parameters, gram.rows
    assert isinstance(rows, DenseRows)
    return parallel_map(lambda group: pack_group(parameters, rows, gram.index[group]), groups)


def allocate_blocks(shapes: list[tuple[int, int]]) -> list[Floats]:
    """Matrices in one allocation, for which NumPy requests huge pages: those fault faster."""
    ends = [0, *accumulate(height * width for height, width in shapes)]
    buffer = np.empty(ends[-1])
    return [
        buffer[a:b].reshape(shape) for (a, b), shape in zip(pairwise(ends), shapes, strict=True)
    ]


def fill_diagonal_block(gram: Gram, rows: Indices, out: Floats) -> Floats:
    """Returns ``out`` = K[rows, rows]."""
    strip_count = int(min(len(rows) ** 2 * (gram.cost - 0.5) / MIN_SYMMETRIC_WORK, len(rows) / 100))
    if strip_count < 2:
        gram.fill_block(rows, rows, out)
        return out
    height = -(-len(rows) // min(strip_count + 1, 8))

    def fill_strip(top: int) -> None:
        strip = gram.compute_block(rows[top : top + height], rows[top:])
        out[top : top + height, top:] = strip
        write_transposed(strip, out, top, top)

    parallel_map(fill_strip, range(0, len(rows), height))
    return out


def split_buffer(buffer: Floats, row_count: int, column_count: int) -> tuple[Floats, Floats]:
    """Views of the flat ``buffer`` for K_gh and K_hg."""
    upper, lower = buffer[: 2 * row_count * column_count].reshape(2, -1)
    return upper.reshape(row_count, -1), lower.reshape(column_count, -1)


def fill_cross_blocks(gram: Gram, groups: tuple[Indices, Indices], blocks: Blocks) -> Blocks:
    """Returns ``blocks``, with K_gh and K_hg computed for the rows of the two ``groups``."""
    gram.fill_block(*groups, blocks.upper)
    write_transposed(blocks.upper, blocks.lower, 0, 0)
    return blocks


def defer_cross_blocks(
    gram: Gram,
    groups: tuple[Indices, Indices],
    blocks: Blocks,
    packed: tuple[PackedGroup, PackedGroup],
) -> Blocks:
    """``fill_cross_blocks`` for only the rows whose distances could cancel. Others are missing."""
    for side, block in enumerate((blocks.upper, blocks.lower)):
        distant = np.flatnonzero(~packed[side].is_central)
        if len(distant):
            block[distant] = gram.compute_block(groups[side][distant], groups[1 - side])
    g, h = packed
    is_missing = g.is_central.copy(), h.is_central.copy()
    return blocks._replace(missing=MissingRows((g.packed, h.packed), (h.slab, g.slab), is_missing))


@compiled
def _require_rows(blocks: Blocks, runs: Runs, variables: Indices) -> None:
    """Compute the missing rows of ``variables``."""
    (packed, slabs, is_missing), split = blocks.missing, runs[0][1]
    for side in range(2 if len(is_missing[0]) else 0):
        rows, count = np.empty(len(variables), np.intp), 0
        for t in variables:
            rows[count] = runs[side][0] + t - side * split
            count += (t >= split) == side
        block = blocks.lower if side else blocks.upper
        fill_missing_rows(packed[side], slabs[side], is_missing[side], rows[:count], block)


@compiled
def gather_rows(blocks: Blocks, runs: Runs, variables: Indices, out: Floats) -> None:
    """out = K[variables, :], in the precision of ``out``."""
    _require_rows(blocks, runs, variables)
    split, values = runs[0][1], (blocks.first, blocks.upper, blocks.lower, blocks.second)
    for side in range(2):
        for other in range(2):
            block, (start, size) = values[2 * side + other], runs[other]
            source, target = np.uintp(start), np.uintp(other * split)
            for i in range(len(variables)):
                if (variables[i] >= split) == side:
                    row = np.uintp(runs[side][0] + variables[i] - side * split)
                    for j in range(np.uintp(size)):
                        out[np.uintp(i), target + j] = block[row, source + j]


@compiled
def gather_square(blocks: Blocks, runs: Runs, variables: Indices, out: Floats) -> None:
    """The lower triangle of ``out`` = that of K[variables, variables], which must be ascending."""
    split, boundary, rows = runs[0][1], 0, np.empty(len(variables), np.uintp)
    for i in range(len(variables)):
        side = 1 * (variables[i] >= split)
        rows[i], boundary = runs[side][0] + variables[i] - side * split, boundary + 1 - side
    _require_rows(blocks, runs, variables[boundary:])
    first, cross, second = blocks.first, blocks.lower, blocks.second
    for i in range(np.uintp(boundary)):
        for j in range(i + np.uintp(1)):
            out[i, j] = first[rows[i], rows[j]]
    for i in range(np.uintp(boundary), np.uintp(len(variables))):
        for j in range(np.uintp(boundary)):
            out[i, j] = cross[rows[i], rows[j]]
        for j in range(np.uintp(boundary), i + np.uintp(1)):
            out[i, j] = second[rows[i], rows[j]]


@compiled
def multiply_blocks(blocks: Blocks, runs: Runs, c: Floats, out: Floats) -> None:
    """out = Kc, for the first ``len(out)`` variables: one run or both."""
    split, rows, coef = runs[0][1], np.empty(len(c), np.intp), np.empty(len(c))
    values, count = (blocks.first, blocks.upper, blocks.lower, blocks.second), 0
    for t in range(len(c)):
        rows[count] = t
        count += c[t] != 0
    _require_rows(blocks, runs, rows[:count])
    for t in range(len(out)):
        out[t] = 0
    for side in range(2):
        count = 0
        for i in range(runs[side][1]):
            rows[count], coef[count] = runs[side][0] + i, c[side * split + i]
            count += coef[count] != 0
        for other in range((1 + (len(out) > split)) * (count > 0)):
            part = out[split:] if other else out[:split]
            block, start = values[2 * side + other], runs[other][0]
            accumulate_rows(block, rows[:count], coef, start, False, part)
