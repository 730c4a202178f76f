"""Which problems of a batch take the compiled route, and which stored blocks each of them reads."""

import math
from typing import NamedTuple

import numpy as np

from svmqp.formulation.batch import OTHER_CLASSES, ProblemBatch
from svmqp.gram import Gram
from svmqp.gram.blocks import can_defer_rows
from svmqp.gram.operator import LinearOperatorGram, OperatorGram
from svmqp.solvers.options import SolverOptions
from svmqp.solvers.strategy import MAX_BLOCK_SIZE
from svmqp.utils.arrays import MEGABYTE, Indices

# Rows in a group of classes. The four blocks of two groups then stay in the processor's cache.
GROUP_SIZE = 450
# Of cache_size, for the diagonal blocks.
CACHE_FRACTION = 0.5
# The bytes that may be used under any cache_size.
MIN_MEMORY = 4 * MEGABYTE
# The most outer rounds of the compiled route. A lower max_iter is left to the general loop.
MAX_ROUNDS = 5
# Nanoseconds of Python for one problem in the general loop: with a kernel, with the linear kernel
# and a squared loss, and with the linear kernel otherwise.
KERNEL_OVERHEAD, SQUARED_OVERHEAD, LINEAR_OVERHEAD = 9e5, 6e5, 2e6
# Nanoseconds that the general loop spends on each entry of a dense β.
COLUMN_TIME = 100.0
# Nanoseconds to write a stored value and read it again.
STORAGE_TIME = 2.0
# The typical time of cross blocks whose rows are computed on demand, relative to whole ones.
DEFERRED_FRACTION = 0.5
# How often the general loop typically computes each value of a problem's matrix, in float32
# equivalents. In regression most rows are support vectors.
CLASSIFICATION_PASSES, REGRESSION_PASSES = 0.9, 2.0
# Rows, for a kernel that costs 1 ns, beyond which the fraction of support vectors tends to fall.
SPARSE_SOLUTION_SIZE = 600
# Nanoseconds of SMO for each value of a linear problem's matrix: on well separated classes, and
# where most variables travel to their bound, as in regression with more rows than columns.
SEPARABLE_SMO_TIME, OVERLAPPING_SMO_TIME = 2.5, 25.0


class Tile(NamedTuple):
    """The problems ``indices``, whose runs lie in the two ``groups``."""

    groups: tuple[int, int]
    indices: Indices
    runs: Indices


class Plan(NamedTuple):
    """``groups`` lists the Gram matrix's rows in each group, class by class."""

    groups: list[Indices]
    tiles: list[Tile]


def can_use_blocks(options: SolverOptions, gram: Gram, batch: ProblemBatch) -> bool:
    """Whether the compiled route honours these options and reads the values that a model would."""
    root = gram.locate_rows(np.empty(0, np.intp))[0]
    return (
        options.presolve
        and options.solver == "osqp"
        and not options.solver_options
        and (options.max_iter is None or options.max_iter >= MAX_ROUNDS)
        # A callback on one problem watches its iterates, which only the general loop exposes.
        and (options.callback is None or len(batch) > 1)
        and not gram.cost_model.remote
        # Its diagonal does not bound the terms that cancel in a value.
        and not isinstance(gram, OperatorGram)
        # Its β must be summed from the differences of rows, which a model does not store.
        and not isinstance(gram, LinearOperatorGram)
        and (not gram.kernel.supplies_values or (root.cost_model.stored and not root.asymmetry))
    )


def covers_batch(
    options: SolverOptions, gram: Gram, batch: ProblemBatch, chain_length: int
) -> bool:
    """Whether the compiled route would attempt every problem."""
    if not can_use_blocks(options, gram, batch):
        return False
    plan = make_plan(gram, batch, chain_length, options.cache_size)
    return plan is not None and sum(len(tile.indices) for tile in plan.tiles) == len(batch)


def make_plan(gram: Gram, batch: ProblemBatch, chain_length: int, cache_size: float) -> Plan | None:
    """None if the general loop is expected to be faster for every problem."""
    data, row_count = batch.subproblems, len(gram)
    max_group_size = int(max(CACHE_FRACTION * cache_size * MEGABYTE, MIN_MEMORY) / (8 * row_count))
    if data.sides is None or data.sides[0, 0] == OTHER_CLASSES:
        if row_count > max_group_size or row_count * batch.variables_per_row > MAX_BLOCK_SIZE:
            return None
        if not _is_faster(gram, batch, row_count, data.sizes, chain_length):
            return None
        return Plan([np.arange(row_count)], [make_whole_tile(batch, row_count)])

    codes = data.y[:row_count].view(np.int8) if data.row_classes is None else data.row_classes
    counts, classes, indices = np.bincount(codes), data.sides[:, ::-1], np.arange(len(data))
    order, max_class_size = codes.argsort(kind="stable"), min(max_group_size, MAX_BLOCK_SIZE // 2)
    if counts.max() > max_class_size:
        counts[counts > max_class_size] = 0
        order, indices = order[counts[codes[order]] > 0], counts[classes].all(axis=1).nonzero()[0]
        classes = classes[indices]
    sizes = counts[classes]
    if not _is_faster(gram, batch, len(order), sizes[:, 0] + sizes[:, 1], chain_length):
        return None
    starts, runs = counts.cumsum() - counts, np.empty((len(indices), 4), np.intp)
    runs[:, 1::2] = sizes
    group_count = round(len(order) / min(GROUP_SIZE, max_group_size / 2))
    if group_count <= 1:
        runs[:, ::2] = starts[classes]
        return Plan([order], [Tile((0, 0), indices, runs)])
    # A class belongs to the group that holds its middle row.
    slots = (starts + counts // 2) * group_count // (len(order) + 1)
    _, first_classes, class_groups = np.unique(slots, return_index=True, return_inverse=True)
    group_starts = starts[first_classes]
    runs[:, ::2] = (starts - group_starts[class_groups])[classes]
    keys = class_groups[classes] @ [len(group_starts), 1]
    by_key = keys.argsort(kind="stable")
    tiles = [
        Tile(divmod(int(keys[part[0]]), len(group_starts)), indices[part], runs[part])
        for part in np.split(by_key, np.flatnonzero(np.diff(keys[by_key])) + 1)
    ]
    return Plan(np.split(order, group_starts[1:]), tiles)


def make_whole_tile(batch: ProblemBatch, row_count: int) -> Tile:
    """The tile of a batch whose problems each have all rows, in their given order."""
    runs = np.zeros((len(batch), 4), np.intp)
    runs[:, 1], runs[:, 3] = row_count, row_count * (batch.variables_per_row - 1)
    return Tile((0, 0), np.arange(len(batch)), runs)


def estimate_linear_row_time(gram: Gram) -> float:
    """Nanoseconds that the general loop spends on each row of a linear problem; 0 for a kernel."""
    entries = 0.0 if gram.features is None else max(gram.features.entries, 1.0)
    # A Newton step's cost grows with the columns, until descent takes over.
    return min(entries * (30 + entries / 2), 25_000 + 5 * entries)


def _is_faster(
    gram: Gram, batch: ProblemBatch, row_count: int, sizes: Indices, chain_length: int
) -> bool:
    """Whether storing K of ``row_count`` rows beats the general loop on problems of ``sizes``."""
    # Symmetry halves the values, and float64 doubles the time of each.
    stored, value_count = row_count**2 * (gram.cost + STORAGE_TIME), float(sizes @ sizes)
    is_regression, solve_count = batch.variables_per_row > 1, len(sizes) * chain_length
    if gram.features is None:
        passes = REGRESSION_PASSES if is_regression else CLASSIFICATION_PASSES
        if not is_regression:
            size = sizes.max(initial=1) / max(gram.cost, 1)
            passes *= min(1.0, math.sqrt(SPARSE_SOLUTION_SIZE / size))
            # A pair of large classes computes only the rows that it reads.
            is_deferred = (
                len(sizes) > 1 and sizes.min() > 2 * GROUP_SIZE and can_defer_rows(gram, math.inf)
            )
            stored *= DEFERRED_FRACTION if is_deferred else 1
        general = KERNEL_OVERHEAD * solve_count + passes * (gram.cost + 0.6) * value_count
        return solve_count > 0 and stored < general
    is_overlapping = is_regression and row_count > 2 * len(gram.features.centre)
    smo_time = OVERLAPPING_SMO_TIME if is_overlapping else SEPARABLE_SMO_TIME
    general = (SQUARED_OVERHEAD if batch.terms.ridge[0] else LINEAR_OVERHEAD) * solve_count
    general += COLUMN_TIME * len(gram.features.centre) * solve_count
    general += chain_length * estimate_linear_row_time(gram) * float(sizes.sum())
    return solve_count > 0 and stored + chain_length * smo_time * value_count < general
