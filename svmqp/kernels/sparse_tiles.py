"""Tiles of kernel values for sparse rows.

A panel of columns keeps a feature in one of two ways. A *common* feature has a dense row in the
slab, which a row's non-zero multiplies whole. A *rare* one has a list of the columns that use it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmqp.kernels import simd
from svmqp.kernels.dense_tiles import (
    CHI2,
    INNER,
    MANHATTAN,
    TILE_HEIGHT,
    KernelParameters,
    TileOutput,
    allocate_aligned,
    compute_chi2_term,
    compute_feature_scale,
    exceeds_threshold,
    get_cancellation_threshold,
    get_panel_coef,
    require_non_negative,
    write_tile,
)
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled

# A list entry costs this many bytes of a slab row, and a list's start as this many entries.
ENTRY_BYTES, LIST_ENTRIES = 128, 4
# Longer rows are taken in parts of about this many non-zeros.
ENTRIES_PER_PARTIAL_SUM = 40


class Csr(NamedTuple):
    """Sparse rows with sorted, distinct indices."""

    data: Floats
    indices: Indices
    indptr: Indices


class Panel(NamedTuple):
    """Z[columns], packed. They start at column ``left`` of a target, in one of its segments."""

    Z: Csr
    columns: Indices
    segment: int
    left: int
    feature_slots: Indices
    """Each feature's slab row, or minus the index of its list, or zero if it has neither."""
    slab: Floats
    """Flat: (strip, row, lane). Row 0 is all ones, and row 1 is each column's own part of t."""
    slab_height: int
    starts: Indices
    """Where each list starts in ``members`` and ``values``."""
    members: Indices
    values: Floats


@compiled
def _compute_overlap(pairing: int, x: Any, z: Any) -> Any:
    """What a feature adds to t beyond the two rows' norms. It is zero when either value is."""
    if pairing == CHI2:
        require_non_negative(min(x, z))
        return x + z - compute_chi2_term(x, z)
    return abs(x) + abs(z) - abs(x - z) if pairing == MANHATTAN else x * z


@compiled
def _compute_distance(X: Csr, i: int, Z: Csr, j: int, pairing: int) -> float:
    a, b, total = X.indptr[i], Z.indptr[j], 0.0
    while a < X.indptr[i + 1] or b < Z.indptr[j + 1]:
        in_x = X.indices[a] if a < X.indptr[i + 1] else 2**62
        in_z = Z.indices[b] if b < Z.indptr[j + 1] else 2**62
        x, z = X.data[a] if in_x <= in_z else 0.0, Z.data[b] if in_z <= in_x else 0.0
        if pairing == CHI2:
            total += compute_chi2_term(x, z)
        else:
            total += abs(x - z) if pairing == MANHATTAN else (x - z) * (x - z)
        a += in_x <= in_z
        b += in_z <= in_x
    return total


@compiled
def compute_sparse_row(
    parameters: KernelParameters, X: Csr, row: int, Z: Csr, columns: Indices, x: Floats
) -> Floats:
    """t for X[row] and each of Z[columns], with nothing packed. ``x`` is zero, a row wide."""
    pairing, factor, half_norm = parameters.pairing, compute_feature_scale(parameters), 0.0
    for a in range(X.indptr[row], X.indptr[row + 1]):
        x[X.indices[a]] = value = factor * X.data[a]
        half_norm += _compute_overlap(pairing, value, value) / 2
    t, threshold = np.empty(len(columns)), get_cancellation_threshold(parameters, half_norm, False)
    for j, column in enumerate(columns):
        shared = norm = 0.0
        for b in range(np.uintp(Z.indptr[column]), np.uintp(Z.indptr[column + 1])):
            value = factor * Z.data[b]
            shared += _compute_overlap(pairing, x[Z.indices[b]], value)
            norm += _compute_overlap(pairing, value, value)
        t[j] = shared + (parameters.shift if pairing == INNER else -half_norm - norm / 2)
        if pairing != INNER and threshold < math.inf and not t[j] <= threshold:
            t[j] = -parameters.scale * _compute_distance(X, row, Z, column, pairing)
    return t


@compiled
def pack_panel(
    parameters: KernelParameters, Z: Csr, columns: Indices, feature_slots: Indices, like: Floats
) -> tuple[Indices, Floats, int, Indices, Indices, Floats]:
    """The features used, and the last fields of a ``Panel`` in the precision of ``like``.

    ``feature_slots`` must be all zero. Clearing its used entries is faster than reallocating it.
    """
    count = simd.VECTOR_BYTES // like.itemsize
    width = len(columns)
    factor = compute_feature_scale(parameters)
    entries = 0
    for column in columns:
        entries += Z.indptr[column + 1] - Z.indptr[column]
    used, distinct = np.empty(entries + 1, np.uint32), 0
    for column in columns:
        for b in range(np.uintp(Z.indptr[column]), np.uintp(Z.indptr[column + 1])):
            used[distinct] = Z.indices[b]
            distinct += feature_slots[Z.indices[b]] == 0
            feature_slots[Z.indices[b]] += 1
    starts, slab_height, lists, listed = np.zeros(distinct + 2, np.uint32), 2, 0, 0
    common = width * like.itemsize // ENTRY_BYTES - LIST_ENTRIES
    if parameters.pairing == CHI2:
        common = width  # Only the lists evaluate its overlap.
    for feature in used[:distinct]:
        if feature_slots[feature] > common:
            feature_slots[feature], slab_height = slab_height, slab_height + 1
        else:
            lists, listed = lists + 1, listed + feature_slots[feature]
            feature_slots[feature], starts[lists] = -lists, listed
    starts[lists + 1] = listed
    slab = allocate_aligned(-(-width // count) * slab_height * count, like)
    slab[:] = 0
    members, values = np.empty(listed, np.uint32), np.empty(listed, like.dtype)
    for j, column in enumerate(columns):
        origin, norm = j // count * slab_height * count + j % count, 0.0
        for b in range(np.uintp(Z.indptr[column]), np.uintp(Z.indptr[column + 1])):
            value, slot = factor * Z.data[b], feature_slots[Z.indices[b]]
            norm += _compute_overlap(parameters.pairing, value, value) / 2
            if slot > 0:
                slab[origin + slot * count] = value
            else:
                starts[-slot] -= 1
                members[starts[-slot]], values[starts[-slot]] = j, value
        slab[origin], slab[origin + count] = (
            1,
            parameters.shift if parameters.pairing == INNER else -norm,
        )
    return used[:distinct], slab, slab_height, starts, members, values


@compiled
def compute_sparse_tiles(
    parameters: KernelParameters,
    X: Csr,
    rows: Indices,
    panel: Panel,
    target: TileOutput,
    first: int,
    last: int,
) -> None:
    """Send K(X[rows[first:last]], the panel's columns) to ``target``."""
    real, pairing, factor = (
        target.block.dtype,
        parameters.pairing,
        compute_feature_scale(parameters),
    )
    width, count, max_entries = len(panel.columns), simd.VECTOR_BYTES // target.block.itemsize, 0
    for top in range(first, last, TILE_HEIGHT):
        entries = 1
        for row in rows[top : min(top + TILE_HEIGHT, last)]:
            entries += X.indptr[row + 1] - X.indptr[row]
        max_entries = max(max_entries, entries)
    # A tile's non-zeros in common (0) and rare (1) features, and the end offset of each row.
    values, offsets = np.empty((2, max_entries), real), np.empty((2, max_entries), np.uint32)
    ends, half_norm = np.zeros((2, TILE_HEIGHT + 1), np.uintp), np.empty(TILE_HEIGHT, real)
    buffer = np.empty(TILE_HEIGHT * (width + count), real)
    coef = get_panel_coef(target, panel.left, width)
    for top in range(first, last, TILE_HEIGHT):
        height, common, rare = min(TILE_HEIGHT, last - top), np.uintp(0), np.uintp(0)
        for i in range(height):
            row, norm = rows[top + i], 0.0
            for a in range(np.uintp(X.indptr[row]), np.uintp(X.indptr[row + 1])):
                value, slot = factor * X.data[a], panel.feature_slots[X.indices[a]]
                norm += _compute_overlap(pairing, value, value) / 2
                values[0, common], offsets[0, common] = value, slot * count
                values[1, rare], offsets[1, rare] = value, -slot
                common, rare = common + np.uintp(slot > 0), rare + np.uintp(slot < 0)
            ends[0, i + 1], ends[1, i + 1] = common, rare
            half_norm[i] = 0 if pairing == INNER else norm
        _accumulate_rows(
            pairing, panel, values[0], offsets[0], ends[0, : height + 1], half_norm, buffer
        )
        tile = buffer[: height * width].reshape(height, width)
        for i in range(height):
            for k in range(ends[1, i], ends[1, i + 1]):
                x, slot = values[1, k], offsets[1, k]
                for b in range(panel.starts[slot], panel.starts[slot + np.uint32(1)]):
                    tile[i, panel.members[b]] += _compute_overlap(pairing, x, panel.values[b])
            threshold = get_cancellation_threshold(
                parameters, np.float64(half_norm[i]), tile.itemsize == 4
            )
            for j in range(width if exceeds_threshold(tile, i, threshold) else 0):
                if not tile[i, j] <= threshold:
                    distance = _compute_distance(
                        X, rows[top + i], panel.Z, panel.columns[j], pairing
                    )
                    tile[i, j] = -parameters.scale * distance
        write_tile(parameters, tile, target, coef, panel.segment, top, panel.left)


@compiled
def _accumulate_rows(
    pairing: int,
    panel: Panel,
    values: Floats,
    offsets: Indices,
    ends: Indices,
    half_norm: Floats,
    tile: Floats,
) -> None:
    """The flat ``tile`` = t but for the rare features. Partial sums lie beyond its end."""
    slab, width, height = panel.slab, len(panel.columns), len(ends) - 1
    count = simd.VECTOR_BYTES // slab.itemsize
    # Corresponding parts of the rows use similar features, whose slab rows then stay in L1 cache.
    parts = np.uintp(int(ends[height]) // (ENTRIES_PER_PARTIAL_SUM * height) or 1)
    # The last strip spills into the next row, so it goes first.
    for strip in range((width - 1) // count, -1, -1):
        origin = strip * panel.slab_height * count
        for part in range(parts):
            for i in range(height):
                partial, length = height * width + i * count, ends[i + 1] - ends[i]
                if part:
                    t = simd.load_vector(tile, partial)
                else:
                    t = simd.load_vector(slab, origin + count)
                    t = simd.add_product(t, -half_norm[i], simd.load_vector(slab, origin))
                step = length // parts + np.uintp(1) if parts > 1 else length
                start = ends[i] + part * step
                for k in range(start, min(start + step, ends[i + 1])):
                    z = simd.load_vector(slab, origin + offsets[k])
                    if pairing == MANHATTAN:
                        t = simd.add_overlap(t, values[k], z)
                    else:
                        t = simd.add_product(t, values[k], z)
                simd.store_vector(
                    tile, i * width + strip * count if part + 1 == parts else partial, t
                )
