"""Labels, sample weights, class weights and class margins, checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import assert_all_finite, column_or_1d

from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.validation import check_number


def check_y(y: Any, n: int, dtype: type | None = None) -> NDArray[Any]:
    """One finite label or target a row."""
    if y is None:
        raise ValueError(
            "This SVM requires y to be passed, but the target y is None. "
            "Give one label or target for each row of X."
        )
    # scikit-learn's checks take a noticeable fraction of a small fit, so clean arrays skip them.
    plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"
    if not (plain and (y.dtype.kind != "f" or np.isfinite(y).all())):
        y = column_or_1d(y, warn=True)
        try:
            y = np.asarray(y, dtype)
        except ValueError as error:
            raise ValueError(
                f"Regression needs numbers in y ({error}). For labels, use SVC."
            ) from error
        assert_all_finite(y, input_name="y")
    if len(y) != n:
        raise ValueError(f"X has {n} rows but y has {len(y)} entries. They must match.")
    return np.asarray(y, dtype)


def check_sample_weight(sample_weight: Any, n: int) -> Floats:
    """One finite, non-negative float a row, not all zero."""
    if sample_weight is None:
        return np.ones(n)
    weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight needs one entry for each of the {n} rows, got shape {weights.shape}."
        )
    invalid = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(invalid):
        rows = ", ".join(map(str, invalid[:10])) + (
            f" and {len(invalid) - 10} more" if len(invalid) > 10 else ""
        )
        raise ValueError(
            f"sample_weight is negative or not finite in rows {rows}. "
            "Weights must be finite and ≥ 0; zero leaves a row out."
        )
    if not weights.any():
        raise ValueError("Every sample weight is zero. At least one row needs a positive weight.")
    return weights


def compute_class_weights(
    class_weight: Any, classes: NDArray[Any], codes: Indices, weights: Floats
) -> Floats:
    """The multiplier of C for each class. ``"balanced"`` counts a row ``weights`` times."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        mean_total = totals.sum() / np.count_nonzero(totals)
        return np.asarray(
            np.divide(mean_total, totals, out=np.zeros(len(classes)), where=totals > 0)
        )
    return _resolve_class_values("class_weight", class_weight, classes, '"balanced", ', at_least=0)


def compute_class_margins(class_margin: Any, classes: NDArray[Any]) -> Floats:
    """The margin that each class requires."""
    return _resolve_class_values("class_margin", class_margin, classes, "", above=0)


def require_two_classes(classes: NDArray[Any], codes: Indices, weights: Floats) -> Indices:
    """The codes of the classes that have weight, of which there must be two or more."""
    present = np.bincount(codes, weights, len(classes)).nonzero()[0]
    if len(present) < 2:
        cause = "y holds" if len(classes) < 2 else "the rows with a positive weight hold"
        raise ValueError(
            f"A classifier needs at least two classes, but {cause} {len(present)} class: "
            f"{classes[present].tolist()}. For a single class use OneClassSVM or SVDD."
        )
    return present


def _resolve_class_values(
    name: str, values: Any, classes: NDArray[Any], alternatives: str, **limits: Any
) -> Floats:
    if values is None:
        return np.ones(len(classes))
    if not isinstance(values, Mapping):
        raise ValueError(
            f"The {name!r} parameter must be {alternatives}None or a dict from label to number. "
            f"Got {values!r} instead."
        )
    labels = classes.tolist()
    # A fold may lack a class, so unknown labels are a mistake only if a known one is missing too.
    unknown = [label for label in values if label not in labels]
    if unknown and any(label not in values for label in labels):
        raise ValueError(f"{name} names {unknown}, which are not among the classes {labels}.")
    return np.array(
        [check_number(f"{name}[{label!r}]", values.get(label, 1), **limits) for label in labels]
    )
