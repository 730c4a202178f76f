"""Rows of an RBF block between two groups of dense rows, computed when compiled code needs them."""

from typing import NamedTuple

import numpy as np

from svmqp.kernels import simd
from svmqp.kernels.dense_tiles import (
    PANEL_WIDTH,
    TILE_HEIGHT,
    KernelParameters,
    allocate_aligned,
    compute_feature_scale,
    fill_slab,
    multiply_in_registers,
    pack_rows,
)
from svmqp.kernels.exponential import exp2
from svmqp.kernels.rows import DenseRows
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled

LANE_COUNT = simd.SHORT_VECTOR_BYTES // 8
# Values of a slab that a tile is paired with at once: 192 kB, which stay in the L2 cache.
MAX_PANEL_SIZE = 24_000


class PackedGroup(NamedTuple):
    """Rows in float64, packed once for every block in which they are rows or columns."""

    packed: Floats
    slab: Floats
    is_central: Mask
    """Whether the row is near enough to the centre that its distances do not cancel."""


def pack_group(parameters: KernelParameters, rows: DenseRows, index: Indices) -> PackedGroup:
    packed, norms = np.empty((len(index), rows.shape[1] + 2)), np.empty(len(index))
    pack_rows(rows.values, index, rows.centre, compute_feature_scale(parameters), packed, norms)
    packed[:, -2:] = -norms[:, None]
    slab = allocate_aligned((len(index) + LANE_COUNT) * packed.shape[1], packed)
    fill_slab(packed, len(index), LANE_COUNT, slab)
    return PackedGroup(packed, slab, norms <= parameters.cancellation)


@compiled
def fill_missing_rows(
    packed: Floats, slab: Floats, is_missing: Mask, rows: Indices, block: Floats
) -> None:
    """Compute those ``rows`` of ``block`` = K(packed, slab) that are missing, and unmark them."""
    missing, count = np.empty(len(rows), np.uintp), 0
    for row in rows:
        missing[count] = row
        count += is_missing[row]
        is_missing[row] = False
    depth, column_count = packed.shape[1], block.shape[1]
    step = min(PANEL_WIDTH, (MAX_PANEL_SIZE // depth // LANE_COUNT + 1) * LANE_COUNT)
    for top in range(0, count, TILE_HEIGHT):
        height = min(TILE_HEIGHT, count - top)
        selected = np.empty((height + 6, depth))
        for i in range(height + 6):
            for k in range(depth):
                selected[i, k] = packed[missing[top + min(i, height - 1)], k]
        tile = allocate_aligned((height + 6) * step + LANE_COUNT, packed)
        for left in range(0, column_count, step):
            width = min(step, column_count - left)
            multiply_in_registers(selected, height, slab[left * depth :], width, tile)
            for i in range(height):
                row, source, target = missing[top + i], np.uintp(i * width), np.uintp(left)
                for j in range(np.uintp(width)):
                    block[row, target + j] = exp2(tile[source + j])
