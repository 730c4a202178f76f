"""``ProblemChunk``: some problems of a batch, in the form that the compiled stages take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.problem import QPVectors, Scale
from svmqp.gram.blocks import Runs
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled


class ProblemChunk(NamedTuple):
    """Problem p has the variables from ``offsets[p]`` on, in the order of its two runs.

    Attributes
    ----------
    runs : a row with the four numbers of ``Runs`` for each problem.
    terms, signs, scales : as in ``ProblemBatch``.
    variables_per_row : two for regression, whose runs are the same rows.
    """

    offsets: Indices
    runs: Indices
    terms: QPVectors
    signs: NDArray[np.int8]
    scales: Floats
    variables_per_row: int


class ChunkLayout:
    """The location of a chunk in its batch, which is the same for every batch of a chain.

    Attributes
    ----------
    indices : the problems.
    variables, entries : the batch's variable, and the entry of ``Subproblems``, for each one here.
    """

    def __init__(self, batch: ProblemBatch, indices: Indices, runs: Indices) -> None:
        data, per_row = batch.subproblems, batch.variables_per_row
        self.indices, self.runs = indices, runs
        self.offsets, self.variables = _list_variables(
            data.offsets, per_row, batch.signs, indices, runs
        )
        # A regression problem's variables stay in order, and there are two for each entry.
        self.entries = self.variables if per_row == 1 else self.variables[::2] // 2

    def take_problems(self, batch: ProblemBatch) -> ProblemChunk:
        variables, indices, (*vectors, totals) = self.variables, self.indices, batch.terms
        terms = QPVectors._make([*(each[variables] for each in vectors), totals.take(indices, 0)])
        signs, scales = batch.signs.take(variables), batch.scales.take(indices, axis=0)
        return ProblemChunk(self.offsets, self.runs, terms, signs, scales, batch.variables_per_row)


def merge_tube_edges(chunk: ProblemChunk) -> ProblemChunk:
    """For a tube of zero width, the equivalent problems in each row's sum of its two variables.

    Any other ``chunk`` is returned as it is. The problems must have equal sizes.
    """
    terms, size = chunk.terms, chunk.runs[0, 1]
    # A squared loss would leave the sum without either bound, which the solvers do not support.
    if chunk.variables_per_row == 1 or terms.totals.shape[1] == 2 or np.count_nonzero(terms.ridge):
        return chunk

    def get_edge(values: NDArray[Any], edge: int) -> NDArray[Any]:
        return values.reshape(-1, 2, size)[:, edge].ravel()

    linear = get_edge(terms.linear, 0)
    if np.count_nonzero(linear != get_edge(terms.linear, 1)):
        return chunk
    upper, ridge, group = (get_edge(each, 0) for each in (terms.upper, terms.ridge, terms.group))
    terms = QPVectors(linear, get_edge(terms.lower, 1), upper, ridge, group, terms.totals)
    runs, signs = chunk.runs * (1, 1, 0, 0), get_edge(chunk.signs, 0)
    return ProblemChunk(chunk.offsets // 2, runs, terms, signs, chunk.scales, 1)


@compiled
def unpack_problem(chunk: ProblemChunk, index: int) -> tuple[QPVectors, Scale, Runs]:
    """For compiled callers only, since it returns named tuples."""
    start, stop = chunk.offsets[index], chunk.offsets[index + 1]
    (linear, lower, upper, ridge, group, totals), s = chunk.terms, chunk.scales[index]
    terms = QPVectors(
        linear[start:stop],
        lower[start:stop],
        upper[start:stop],
        ridge[start:stop],
        group[start:stop],
        totals[index],
    )
    scale = Scale(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9])
    return terms, scale, get_runs(chunk, index)


@compiled
def get_runs(chunk: ProblemChunk, index: int) -> Runs:
    runs = chunk.runs
    return (runs[index, 0], runs[index, 1]), (runs[index, 2], runs[index, 3])


@compiled
def _list_variables(
    entry_offsets: Indices, per_row: int, signs: NDArray[np.int8], indices: Indices, runs: Indices
) -> tuple[Indices, Indices]:
    """The chunk's offsets and variables. A second run holds the variables with a negative sign."""
    offsets = np.zeros(len(indices) + 1, np.intp)
    for p in range(len(indices)):
        offsets[p + 1] = offsets[p] + runs[p, 1] + runs[p, 3]
    variables = np.empty(offsets[-1], np.intp)
    for p, index in enumerate(indices):
        first, second = offsets[p], offsets[p] + runs[p, 1]
        for t in range(per_row * entry_offsets[index], per_row * entry_offsets[index + 1]):
            is_second = runs[p, 3] > 0 and signs[t] < 0
            variables[second if is_second else first] = t
            first, second = first + (not is_second), second + is_second
    return offsets, variables
