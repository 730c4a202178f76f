"""Many problems over one Gram matrix, as flat arrays: class pairs, classes or folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmqp.formulation.problem import DualProblem, QPVectors, Scale
from svmqp.gram import Gram
from svmqp.gram.repeated import RepeatedGram
from svmqp.utils.arrays import Floats, Indices

SIGN_LABELS = np.array([-1, 1])
OTHER_CLASSES = -1
"""In ``Subproblems.sides``, the negative side of a one-vs-rest problem."""


@dataclass(frozen=True, eq=False)
class Subproblems:
    """The data of each function of a model. Subproblem s has the entries from ``offsets[s]`` on.

    Attributes
    ----------
    y : for each entry, whether it is on the positive side; for regression, its target.
    weights : for each entry, the sample weight times the class weight.
    outputs : for each subproblem, the index of its function in the model.
    rows : for each entry, its row of the Gram matrix, ascending within a subproblem. None if every
        subproblem has all rows.
    classes : a classifier's labels.
    sides : for each subproblem, the indices in ``classes`` of its negative and its positive side.
    row_classes : with ``rows``, the index in ``classes`` of each row of the Gram matrix.
    """

    offsets: Indices
    y: NDArray[Any]
    weights: Floats
    outputs: Indices
    rows: Indices | None = None
    classes: NDArray[Any] | None = None
    sides: Indices | None = None
    row_classes: Indices | None = None

    @classmethod
    def from_all_rows(
        cls, y: NDArray[Any], weights: Floats, classes: NDArray[Any] | None = None
    ) -> Subproblems:
        """One subproblem. With two ``classes``, y holds indices into them."""
        offsets, outputs = np.array([0, len(y)]), np.zeros(1, np.intp)
        if classes is None:
            return cls(offsets, y, weights, outputs)
        return cls(offsets, y == 1, weights, outputs, None, classes, np.array([[0, 1]]))

    def __len__(self) -> int:
        return len(self.outputs)

    @cached_property
    def sizes(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def get_entries(self, index: int, variables_per_row: int = 1) -> slice:
        start, stop = self.offsets[index : index + 2].tolist()
        return slice(variables_per_row * start, variables_per_row * stop)

    def get_rows(self, index: int) -> Indices | None:
        return None if self.rows is None else self.rows[self.get_entries(index)]

    def list_rows(self, index: int) -> Indices:
        rows = self.get_rows(index)
        return np.arange(self.offsets[index + 1] - self.offsets[index]) if rows is None else rows

    def get_labels(self, index: int) -> NDArray[Any] | None:
        """The negative and the positive label, where None stands for the other classes."""
        if self.classes is None or self.sides is None:
            return None
        negative, positive = self.sides[index]
        if negative == OTHER_CLASSES:
            return np.array([None, self.classes[positive : positive + 1].item()])
        return np.asarray(self.classes[self.sides[index]])

    def restrict_gram(self, gram: Gram, index: int) -> Gram:
        rows = self.get_rows(index)
        return gram if rows is None else gram.take(rows)

    def iterate_entries(self) -> Iterator[slice]:
        return map(self.get_entries, range(len(self)))

    def gather(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each entry, its row's element of ``values``."""
        if self.rows is not None:
            return values[self.rows]
        return values if len(self) == 1 else np.tile(values, len(self))

    def broadcast(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each entry, its subproblem's element of ``values``."""
        return values.repeat(self.sizes, axis=0)

    def sum_entries(self, values: NDArray[Any]) -> Floats:
        """For each subproblem, the sum of its entries along the last axis of ``values``."""
        return np.asarray(np.add.reduceat(values, self.offsets[:-1], axis=-1, dtype=np.float64))

    def locate_entries(self, entries: Indices) -> tuple[Indices, Indices]:
        """The subproblem and the Gram matrix's row of each of the ascending ``entries``."""
        counts = entries.searchsorted(self.offsets)
        indices = np.arange(len(self)).repeat(counts[1:] - counts[:-1])
        return indices, entries - self.offsets[indices] if self.rows is None else self.rows[entries]

    def select_entries(self, indices: Sequence[int] | Indices) -> Indices:
        """The entries of the subproblems ``indices``, one subproblem after another."""
        sizes = self.sizes[indices]
        starts = self.offsets[indices] - (sizes.cumsum() - sizes)
        return np.asarray(starts.repeat(sizes) + np.arange(sizes.sum()))

    def take(self, indices: Indices) -> Subproblems:
        """The subproblems ``indices``, which may repeat."""
        entries = self.select_entries(indices)
        return replace(
            self,
            offsets=np.concatenate([[0], np.cumsum(self.sizes[indices])]),
            y=self.y[entries],
            weights=self.weights[entries],
            outputs=self.outputs[indices],
            rows=None if self.rows is None else self.rows[entries],
            sides=None if self.sides is None else self.sides[indices],
        )


def concatenate_subproblems(parts: Sequence[Subproblems]) -> Subproblems:
    """``parts`` must be over the same rows and classes."""
    names = [
        n for n in ("y", "weights", "outputs", "rows", "sides") if getattr(parts[0], n) is not None
    ]
    joined: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
    offsets = np.concatenate([[0], *(part.sizes for part in parts)]).cumsum()
    return replace(parts[0], offsets=offsets, **joined)


@dataclass(frozen=True, eq=False)
class ProblemBatch:
    """One dual problem for each of ``subproblems``, with the variables of all in flat arrays.

    Attributes
    ----------
    signs, terms : as in ``DualProblem``, but ``terms.totals`` has a row for each problem.
    scales : a row with the fields of ``Scale`` for each problem.
    """

    formulation: str
    subproblems: Subproblems
    signs: NDArray[np.int8]
    terms: QPVectors
    scales: Floats
    remedy: str = "lower C"

    def __len__(self) -> int:
        return len(self.scales)

    @cached_property
    def variables_per_row(self) -> int:
        return len(self.signs) // len(self.subproblems.y)

    def get_variables(self, index: int) -> slice:
        return self.subproblems.get_entries(index, self.variables_per_row)

    def get_terms(self, index: int) -> QPVectors:
        variables = self.get_variables(index)
        linear, lower, upper, ridge, group = (array[variables] for array in self.terms[:5])
        return QPVectors(linear, lower, upper, ridge, group, self.terms.totals[index])

    def get_labels(self, index: int) -> NDArray[Any] | None:
        labels = self.subproblems.get_labels(index)
        return SIGN_LABELS if labels is None and self.variables_per_row == 1 else labels

    def get_problem(self, index: int, samples: Gram) -> DualProblem:
        """``samples`` is the Gram matrix of that problem's own rows."""
        gram = samples
        if self.variables_per_row > 1:
            gram = RepeatedGram(samples, np.tile(np.arange(len(samples)), self.variables_per_row))
        return DualProblem(
            self.formulation,
            samples,
            gram,
            self.signs[self.get_variables(index)],
            self.get_terms(index),
            Scale(*self.scales[index].tolist()),
            self.get_labels(index),
            self.remedy,
        )
