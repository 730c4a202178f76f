"""Splitting a fit into subproblems, one for each function of the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmqp.formulation.batch import OTHER_CLASSES, Subproblems
from svmqp.formulation.weights import compute_class_weights, require_two_classes
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled

type ClassWeight = Mapping[Any, float] | str | None


class Targets(NamedTuple):
    """All that a fit is given apart from X.

    Attributes
    ----------
    y : indices into ``labels`` for a classifier, the targets for regression, otherwise zeros.
    weights : one for each row.
    labels : a classifier's classes.
    """

    y: NDArray[Any]
    weights: Floats
    labels: NDArray[Any] | None = None

    @property
    def class_count(self) -> int:
        return 0 if self.labels is None else len(self.labels)

    def compute_class_weights(self, class_weight: ClassWeight) -> Floats:
        return compute_class_weights(class_weight, np.asarray(self.labels), self.y, self.weights)


def list_class_pairs(class_count: int) -> Indices:
    """The negative and the positive class of each one-vs-one function, in scikit-learn's order."""
    if class_count == 2:
        return np.array([[0, 1]])
    classes = np.arange(class_count)
    first, second = (classes[:, None] < classes).nonzero()
    return np.array((second, first)).T.copy()


def make_single_subproblem(targets: Targets) -> Subproblems:
    return Subproblems.from_all_rows(targets.y, targets.weights)


def split_one_vs_one(targets: Targets, class_weight: ClassWeight) -> Subproblems:
    """A subproblem for each pair of classes that both have weight."""
    weights, present = _apply_class_weights(targets, class_weight)
    if targets.class_count == 2:
        return Subproblems.from_all_rows(targets.y, weights, targets.labels)
    sides, counts = list_class_pairs(targets.class_count), np.bincount(targets.y)
    outputs = np.arange(len(sides))
    if len(present) < targets.class_count:
        outputs = np.flatnonzero(np.isin(sides, present).all(axis=1))
        sides = sides[outputs]
    offsets = np.zeros(len(sides) + 1, np.intp)
    np.cumsum(counts[sides[:, 0]] + counts[sides[:, 1]], out=offsets[1:])
    rows, is_positive = np.empty(offsets[-1], np.intp), np.empty(offsets[-1], bool)
    _merge_classes(
        targets.y.argsort(kind="stable"), counts, counts.cumsum(), sides, rows, is_positive
    )
    return Subproblems(
        offsets, is_positive, weights[rows], outputs, rows, targets.labels, sides, targets.y
    )


def split_one_vs_rest(targets: Targets, class_weight: ClassWeight) -> Subproblems:
    """A subproblem for each class that has weight. A class weight applies in its own alone."""
    weights, present = _apply_class_weights(targets, class_weight)
    if targets.class_count == 2:
        return Subproblems.from_all_rows(targets.y, weights, targets.labels)
    is_positive = targets.y == present[:, None]
    return Subproblems(
        np.arange(len(present) + 1) * len(weights),
        is_positive.ravel(),
        np.where(is_positive, weights, targets.weights).ravel(),
        present,
        classes=targets.labels,
        sides=np.stack([np.full(len(present), OTHER_CLASSES), present], axis=1),
    )


def _apply_class_weights(targets: Targets, class_weight: ClassWeight) -> tuple[Floats, Indices]:
    """Each row's sample weight times its class weight, and the classes that have any."""
    weights = targets.weights
    if class_weight is not None:
        weights = weights * targets.compute_class_weights(class_weight)[targets.y]
    return weights, require_two_classes(np.asarray(targets.labels), targets.y, weights)


@compiled
def _merge_classes(
    order: Indices, counts: Indices, ends: Indices, sides: Indices, rows: Indices, positive: Mask
) -> None:
    """Fill ``rows`` with each pair's rows, ascending. ``order`` lists the rows class by class.

    It runs outside ``use_thread_pool``, where returning arrays would turn Ctrl-C into SystemError.
    """
    entry = 0
    for pair in range(len(sides)):
        negative_end, positive_end = ends[sides[pair, 0]], ends[sides[pair, 1]]
        i, j = negative_end - counts[sides[pair, 0]], positive_end - counts[sides[pair, 1]]
        while i < negative_end or j < positive_end:
            takes_positive = i == negative_end or (j < positive_end and order[j] < order[i])
            rows[entry], positive[entry] = order[j if takes_positive else i], takes_positive
            entry, i, j = entry + 1, i + (not takes_positive), j + takes_positive
