"""Compiled kernel evaluation, one cache-sized tile at a time.

Every built-in kernel is K(x, z) = link(t), where t is one of

    INNER       scale · x·z + shift
    EUCLIDEAN   −scale · ‖x − z‖₂²  =  scale · (2 x·z − ‖x‖² − ‖z‖²)
    MANHATTAN   −scale · ‖x − z‖₁
    CHI2        −scale · Σₖ (xₖ − zₖ)² / (xₖ + zₖ)

A panel of columns z is packed into a *slab*. Each tile of rows x is paired with it, by a matrix
product for dense rows or as in ``compute_sparse_tiles``, and is consumed while still in cache:
stored in a block, or multiplied into running sums.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmqp.kernels import simd
from svmqp.kernels.exponential import exp2
from svmqp.utils.arrays import ZERO, Floats, Indices
from svmqp.utils.compilation import compiled, compiled_sum

INNER, EUCLIDEAN, MANHATTAN, CHI2 = range(4)
POWER, EXP2, TANH = range(3)

# Columns in a panel: a tile of such rows fills a quarter of a 1 MB cache.
PANEL_WIDTH = 512
# Every tile starts on a multiple of this many rows.
TILE_HEIGHT = 60
# Rows with more features are paired by BLAS, whose packing they repay.
MAX_REGISTER_FEATURES = 96
# Up to this many features, a ``cancellation`` under 1 takes every distance from differences.
MAX_EXACT_FEATURES = 24
# Multiplies ``cancellation`` in float32, which only the presolve uses and which may be less exact.
FLOAT32_CANCELLATION_FACTOR = 16.0


class KernelParameters(NamedTuple):
    """A kernel, as the compiled loops see it."""

    pairing: int
    link: int
    scale: float
    shift: float = 0.0
    degree: int = 1
    absolute: bool = False
    cancellation: float = 16.0
    """A distance between packed rows errs by about eps × their scaled norm. Values that this would
    move by more than this many eps are recomputed from differences."""


class TileOutput(NamedTuple):
    """Where kernel values go: into ``block`` if ``coef`` is empty, else into ``sums``.

    ``sums[s] += K[:, starts[s]:starts[s + 1]] @ coef[starts[s]:starts[s + 1]]``. The dtype of
    ``block`` sets the working precision in either case.
    """

    block: Floats
    coef: Floats
    starts: Indices
    sums: Floats
    transposed: bool = False
    """Whether ``block`` has a row for each column of K."""
    mirror: Floats = np.empty(0)
    mirrored: Floats = np.empty((0, 0))
    """If ``mirror`` has an entry for each row, the rows of this add up to ``mirror @ K``. There
    is one for every ``TILE_HEIGHT`` rows, so that no two threads share one, and K is a single
    panel.
    """


# These loops index whole tiles, because taking a row's view costs as much as 100 values do.


@compiled
def apply_link(
    parameters: KernelParameters, tile: Floats, out: Floats, top: int, left: int
) -> None:
    """out[top:, left:] = link(tile), for two separate matrices."""
    height, width = tile.shape
    for i in range(height):
        row, first = np.uintp(top + i), np.uintp(left)
        if parameters.link == EXP2:
            for j in range(width):
                out[row, first + np.uintp(j)] = exp2(tile[i, j])
        elif parameters.link == TANH:
            for j in range(width):
                decay = exp2(-2 / math.log(2) * abs(tile[i, j]))
                out[row, first + np.uintp(j)] = math.copysign((1 - decay) / (1 + decay), tile[i, j])
        else:
            for j in range(width):
                out[row, first + np.uintp(j)] = 1
            for _ in range(parameters.degree):
                for j in range(width):
                    out[row, first + np.uintp(j)] *= tile[i, j]
        for j in range(width if parameters.absolute else 0):
            out[row, first + np.uintp(j)] = abs(out[row, first + np.uintp(j)])


@compiled_sum
def _add_row_sums(tile: Floats, exponential: bool, coef: Floats, sums: Floats, top: int) -> None:
    """sums[top:] += tile @ coef or, fused, 2^tile @ coef. Both have one column."""
    height, width = tile.shape
    vector = coef.reshape(width)
    for i in range(height):
        total = tile.dtype.type(0)
        if exponential:
            for j in range(width):
                total += exp2(tile[i, j]) * vector[j]
        else:
            for j in range(width):
                total += tile[i, j] * vector[j]
        sums[top + i, 0] += total


@compiled_sum
def _add_both_sums(
    tile: Floats, exponential: bool, coef: Floats, target: TileOutput, top: int
) -> None:
    """``_add_row_sums``, and with the same values the sums down the columns."""
    height, width = tile.shape
    vector, column_sums = coef.reshape(width), target.mirrored[top // TILE_HEIGHT]
    for i in range(height):
        total, weight = 0.0, target.mirror[top + i]
        for j in range(width):
            value = exp2(tile[i, j]) if exponential else tile[i, j]
            total += value * vector[j]
            column_sums[j] += value * weight
        target.sums[0, top + i, 0] += total


@compiled
def write_transposed(source: Floats, out: Floats, top: int, left: int) -> None:
    """out[top:, left:] = sourceᵀ, in strips that keep both sides in cache."""
    height, width = source.shape
    for strip in range(0, height, 16):
        for j in range(width):
            for i in range(np.uintp(strip), np.uintp(min(strip + 16, height))):
                out[np.uintp(top + j), np.uintp(left) + i] = source[i, j]


@compiled
def write_tile(
    parameters: KernelParameters,
    tile: Floats,
    target: TileOutput,
    coef: Floats,
    segment: int,
    top: int,
    left: int,
) -> None:
    outputs, fused = coef.shape[1], parameters.link == EXP2 and coef.shape[1] == 1
    if outputs == 0 and not target.transposed:
        apply_link(parameters, tile, target.block, top, left)
        return
    values = tile
    if not fused:
        values = np.empty(tile.shape, tile.dtype)
        apply_link(parameters, tile, values, ZERO, ZERO)
    if outputs == 0:
        write_transposed(values, target.block, left, top)
    elif len(target.mirror):
        _add_both_sums(values, fused, coef, target, top)
    elif outputs == 1:
        _add_row_sums(values, fused, coef, target.sums[segment], top)
    else:
        sums = np.empty((len(tile), outputs), tile.dtype)
        np.dot(values, coef, sums)
        for i in range(len(tile)):
            for k in range(outputs):
                target.sums[segment, top + i, k] += sums[i, k]


@compiled
def get_panel_coef(target: TileOutput, left: int, width: int) -> Floats:
    coef = np.empty((width, target.coef.shape[1]), target.block.dtype)
    for j in range(width):
        for k in range(coef.shape[1]):
            coef[j, k] = target.coef[left + j, k]
    return coef


@compiled
def get_cancellation_threshold(parameters: KernelParameters, norm: float, single: bool) -> float:
    """The t above which cancellation spoils 2ᵗ, for a row whose scaled norm is ``norm``."""
    limit = parameters.cancellation * (FLOAT32_CANCELLATION_FACTOR if single else 1.0)
    if norm <= limit:
        return math.inf
    return math.log2(limit / norm) - norm * (1e-5 if single else 1e-13)


@compiled
def exceeds_threshold(tile: Floats, i: int, threshold: float) -> bool:
    """Whether row i has a value above ``threshold``, or NaN. Unlike a search, this vectorises."""
    exceeds = False
    for j in range(0 if threshold == math.inf else tile.shape[1]):
        exceeds |= not tile[i, j] <= threshold
    return exceeds


@compiled
def require_non_negative(value: Any) -> None:
    """Every route to a chi2 value passes through this test, for training and new rows alike."""
    if value < 0:
        raise ValueError(
            "Negative values in data passed to kernel='chi2', which needs X >= 0. Use counts or "
            "histograms, or scale X with MinMaxScaler(clip=True)."
        )


@compiled
def compute_chi2_term(x: Any, z: Any) -> Any:
    total = x + z
    return (x - z) * ((x - z) / total) if total > 0 else total


@compiled
def _fill_additive_tile(
    parameters: KernelParameters, packed: Floats, slab: Floats, tile: Floats
) -> None:
    """t from differences, with a ``slab`` of features × columns. ``EUCLIDEAN`` is not prescaled."""
    (height, width), pairing, scale = tile.shape, parameters.pairing, parameters.scale
    # An array's min() would load numba's compiler in every process that reads the cache.
    for k in range(len(slab) if pairing == CHI2 else 0):
        for i in range(height):
            require_non_negative(packed[i, k])
        for j in range(width):
            require_non_negative(slab[k, j])
    for i in range(height):
        for j in range(width):
            tile[i, j] = 0
        for k in range(len(slab)):
            value = packed[i, k]
            if pairing == CHI2:
                for j in range(width):
                    tile[i, j] -= compute_chi2_term(value, slab[k, j])
            elif pairing == EUCLIDEAN:
                for j in range(width):
                    tile[i, j] -= scale * (value - slab[k, j]) * (value - slab[k, j])
            else:
                for j in range(width):
                    tile[i, j] -= abs(value - slab[k, j])


@compiled
def compute_feature_scale(parameters: KernelParameters) -> float:
    """Rows times this give t from their plain product, or from their plain distance."""
    if parameters.pairing in (MANHATTAN, CHI2):
        return parameters.scale
    return math.sqrt(2 * parameters.scale if parameters.pairing == EUCLIDEAN else parameters.scale)


@compiled_sum
def pack_rows(
    X: Floats, rows: Indices, centre: Floats, factor: float, packed: Floats, norms: Floats
) -> None:
    """packed = factor · (X[rows] − centre), and norms = half the square of each row's length."""
    for i in range(len(rows)):
        row, norm = np.uintp(rows[i]), 0.0
        for k in range(len(centre)):
            value = factor * (X[row, k] - centre[k])
            packed[i, k] = value
            norm += value * value
        norms[i] = norm / 2


@compiled_sum
def _compute_exact_argument(
    parameters: KernelParameters, X: Floats, i: np.uintp, Z: Floats, j: np.uintp
) -> float:
    """t for X[i] and Z[j], in float64 and with no cancelling of norms."""
    total = 0.0
    if parameters.pairing == INNER:
        for k in range(X.shape[1]):
            total += np.float64(X[i, k]) * np.float64(Z[j, k])
        return parameters.scale * total + parameters.shift
    if parameters.pairing == CHI2:
        for k in range(X.shape[1]):
            require_non_negative(min(X[i, k], Z[j, k]))
            total += compute_chi2_term(np.float64(X[i, k]), np.float64(Z[j, k]))
        return -parameters.scale * total
    for k in range(X.shape[1]):
        difference = np.float64(X[i, k]) - np.float64(Z[j, k])
        total += abs(difference) if parameters.pairing == MANHATTAN else difference * difference
    return -parameters.scale * total


@compiled
def compute_dense_row(
    parameters: KernelParameters, X: Floats, row: int, Z: Floats, columns: Indices
) -> Floats:
    """t for X[row] and each of Z[columns]. Nothing is packed, which one row would not repay."""
    t = np.empty(len(columns))
    for j in range(len(columns)):
        t[j] = _compute_exact_argument(parameters, X, np.uintp(row), Z, np.uintp(columns[j]))
    return t


@compiled
def allocate_aligned(size: int, like: Floats) -> Floats:
    """A flat array in the precision of ``like`` that starts on a cache line."""
    buffer = np.empty(size + 64, like.dtype)
    start = -np.intp(buffer.ctypes.data) % 64 // like.itemsize
    return buffer[start : start + size]


@compiled
def fill_slab(packed: Floats, width: int, lanes: int, slab: Floats) -> None:
    """The flat ``slab`` = packed[:width] in the order (strip, feature, lane), padded with zeros."""
    depth = packed.shape[1]
    for j in range(-(-width // lanes) * lanes):
        origin = np.uintp(j // lanes * depth * lanes + j % lanes)
        for k in range(depth):
            slab[origin + np.uintp(k * lanes)] = packed[j, k] if j < width else 0


@compiled
def multiply_in_registers(
    packed: Floats, height: int, slab: Floats, width: int, tile: Floats
) -> None:
    """The flat ``tile`` = packed[:height] @ slab, six rows by one cache line at a time.

    It reads ``packed`` and writes ``tile`` up to six rows beyond ``height``.
    """
    d, lanes = packed.shape[1] - 2, simd.SHORT_VECTOR_BYTES // slab.itemsize
    strip_count = -(-width // lanes)
    for top in range(0, height, 6):
        a, b, c = np.uintp(top), np.uintp(top + 1), np.uintp(top + 2)
        e, f, g = np.uintp(top + 3), np.uintp(top + 4), np.uintp(top + 5)
        for step in range(strip_count):
            # The last strip spills into the next row, so it goes first.
            strip = (step or strip_count) - 1
            origin, start = strip * (d + 2) * lanes, top * width + strip * lanes
            t0 = t1 = t2 = t3 = t4 = t5 = simd.make_zeros(simd.load_short_vector(slab, origin))
            for k in range(np.uintp(d)):
                z = simd.load_short_vector(slab, origin + np.intp(k) * lanes)
                t0 = simd.add_product(t0, packed[a, k], z)
                t1 = simd.add_product(t1, packed[b, k], z)
                t2 = simd.add_product(t2, packed[c, k], z)
                t3 = simd.add_product(t3, packed[e, k], z)
                t4 = simd.add_product(t4, packed[f, k], z)
                t5 = simd.add_product(t5, packed[g, k], z)
            z = simd.load_short_vector(slab, origin + (d + 1) * lanes)
            simd.store_vector(tile, start, simd.add_sum(t0, packed[a, d], z))
            simd.store_vector(tile, start + width, simd.add_sum(t1, packed[b, d], z))
            simd.store_vector(tile, start + 2 * width, simd.add_sum(t2, packed[c, d], z))
            simd.store_vector(tile, start + 3 * width, simd.add_sum(t3, packed[e, d], z))
            simd.store_vector(tile, start + 4 * width, simd.add_sum(t4, packed[f, d], z))
            simd.store_vector(tile, start + 5 * width, simd.add_sum(t5, packed[g, d], z))


@compiled
def compute_dense_tiles(
    parameters: KernelParameters,
    X: Floats,
    rows: Indices,
    Z: Floats,
    columns: Indices,
    centre: Floats,
    target: TileOutput,
    first: int,
    last: int,
    height: int,
) -> None:
    """Send K(X[rows[first:last]], Z[columns]) to ``target``."""
    d, real = X.shape[1], target.block.dtype
    euclidean, factor = parameters.pairing == EUCLIDEAN, compute_feature_scale(parameters)
    height = min(height, last - first)
    max_width = min(PANEL_WIDTH, len(columns))
    # Most distances would be recomputed, which for few features is slower than having no norms.
    is_exact = euclidean and parameters.cancellation < 1 and d <= MAX_EXACT_FEATURES
    if is_exact:
        centre, factor = np.zeros(d), 1.0
    is_product = (euclidean and not is_exact) or parameters.pairing == INNER
    uses_blas = is_product and d > MAX_REGISTER_FEATURES
    # Two extra features carry the norms or the shift, so that one matrix product gives t.
    packed, panel = np.zeros((height + 6, d + 2), real), np.empty((max_width, d + 2), real)
    norms = np.empty(max(height, max_width))
    buffer = allocate_aligned((height + 6) * max_width + 16, packed)
    flat_slab = allocate_aligned(0 if uses_blas else (max_width + 16) * (d + 2), packed)
    for segment in range(len(target.starts) - 1):
        for left in range(target.starts[segment], target.starts[segment + 1], PANEL_WIDTH):
            width = min(PANEL_WIDTH, target.starts[segment + 1] - left)
            coef = get_panel_coef(target, left, width)
            pack_rows(Z, columns[left : left + width], centre, factor, panel, norms)
            for j in range(width):
                panel[j, d], panel[j, d + 1] = 1, -norms[j] if euclidean else parameters.shift
            if not uses_blas:
                lanes = simd.SHORT_VECTOR_BYTES // panel.itemsize if is_product else width
                fill_slab(panel, width, lanes, flat_slab)
            for top in range(first, last, height):
                count = min(height, last - top)
                tile = buffer[: count * width].reshape(count, width)
                pack_rows(X, rows[top : top + count], centre, factor, packed, norms)
                for i in range(count):
                    packed[i, d], packed[i, d + 1] = -norms[i] if euclidean else 0, 1
                if uses_blas:
                    np.dot(packed[:count], panel[:width].T, tile)
                elif is_product:
                    multiply_in_registers(packed, count, flat_slab, width, buffer)
                else:
                    slab = flat_slab[: d * width].reshape(d, width)
                    _fill_additive_tile(parameters, packed, slab, tile)
                for i in range(0 if parameters.pairing == INNER or is_exact else count):
                    norm = norms[i] if euclidean else math.sqrt(2 * d * norms[i])
                    threshold = get_cancellation_threshold(parameters, norm, tile.itemsize == 4)
                    for j in range(width if exceeds_threshold(tile, i, threshold) else 0):
                        if not tile[i, j] <= threshold:
                            row, column = np.uintp(rows[top + i]), np.uintp(columns[left + j])
                            tile[i, j] = _compute_exact_argument(parameters, X, row, Z, column)
                write_tile(parameters, tile, target, coef, segment, top, left)
