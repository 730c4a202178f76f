"""The checker for a chunk of small problems, which reads only K or X, and α."""

import math
from typing import NamedTuple

import numpy as np

from svmqp.formulation.chunk import ProblemChunk, get_runs, unpack_problem
from svmqp.gram.blocks import Blocks, multiply_blocks
from svmqp.kkt.conditions import (
    Certificate,
    WeightTerms,
    compute_certificate,
    compute_floor,
    fill_gradient,
)
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.borrowing import borrow
from svmqp.utils.compilation import compiled

CERTIFICATE_COLUMNS = (*Certificate._fields, "floor")


class ChunkSolution(NamedTuple):
    """The multipliers of a chunk's problems, and what the check derives from them.

    Attributes
    ----------
    table : a row of ``CERTIFICATE_COLUMNS`` for each problem. The floor is an upper estimate, and
        is infinite where only the general checker can tell.
    """

    c: Floats
    slack: Floats
    decision_values: Floats
    table: Floats


@compiled
def fill_block_products(
    blocks: Blocks, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution
) -> None:
    """Set the decision values of the problems ``indices`` to Kc."""
    blocks, chunk, solution = borrow((blocks, chunk, solution))
    for p in indices:
        start, stop, per_row = chunk.offsets[p], chunk.offsets[p + 1], chunk.variables_per_row
        values = solution.decision_values[start // per_row : stop // per_row]
        multiply_blocks(blocks, get_runs(chunk, p), solution.c[start:stop], values)


def fill_row_products(
    X: Floats, chunk: ProblemChunk, indices: Indices, solution: ChunkSolution
) -> None:
    """``fill_block_products`` for K = XXᵀ, and for problems that each have all rows."""
    coef = solution.c.reshape(-1, chunk.variables_per_row, len(X))[indices].sum(axis=1)
    solution.decision_values.reshape(-1, len(X))[indices] = coef @ X @ X.T


@compiled
def check_chunk(
    chunk: ProblemChunk,
    row_terms: tuple[Floats, Floats],
    indices: Indices,
    solution: ChunkSolution,
) -> None:
    """Complete ``solution`` for the problems ``indices``, whose decision values are Kc so far.

    ``row_terms`` has, for the group of each run, two numbers a row: r such that rᵢrⱼ bounds |Kᵢⱼ|
    and its rounding as prediction computes it, and the row's product with the centre of X.
    """
    chunk, row_terms, solution = borrow((chunk, row_terms, solution))
    gradients = np.empty(len(solution.c))
    for p in indices:
        terms, scale, runs = unpack_problem(chunk, p)
        start, stop, per_row = chunk.offsets[p], chunk.offsets[p + 1], chunk.variables_per_row
        c, gradient = solution.c[start:stop], gradients[: stop - start]
        values = solution.decision_values[start // per_row : stop // per_row]
        fill_gradient(terms, c, values, gradient)
        squared_norm = centre_product = weighted_norms = max_norm = 0.0
        for side in range(2):
            (first, size), rows = runs[side], row_terms[side]
            for i in range(size):
                t = side * runs[0][1] + i
                squared_norm += c[t] * values[t if per_row == 1 else i]
                centre_product += c[t] * rows[first + i, 1]
                weighted_norms += abs(c[t]) * rows[first + i, 0]
                max_norm = max(max_norm, rows[first + i, 0])
        weights = WeightTerms(squared_norm, centre_product, 0.0, 0.0)
        signs = chunk.signs[start:stop]
        fields = compute_certificate(
            terms, signs, scale, c, gradient, weights, math.nan, values, solution.slack[start:stop]
        )
        for column in range(len(fields)):
            solution.table[p, column] = fields[column]
        certificate = Certificate(*fields)
        floor = compute_floor(certificate, weighted_norms * max_norm + 2 * abs(scale.offset))
        is_plain = certificate.is_sound and certificate.unit <= scale.variance_unit
        solution.table[p, len(fields)] = floor if is_plain else math.inf
