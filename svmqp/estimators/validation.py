"""Checks of what the user passes to an estimator, with scikit-learn's rules and wording."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from svmqp.distributed.placement import distribute_rows
from svmqp.estimators.subproblems import Targets
from svmqp.formulation.weights import check_y
from svmqp.kernels.containers import unwrap_samples
from svmqp.kernels.inputs import check_samples, convert_small_frame
from svmqp.utils.arrays import Floats, Samples


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"The {name!r} parameter must be True or False. Got {value!r} instead.")
    return bool(value)


def validate_training_samples(
    estimator: Any, X: Any, objects: bool
) -> tuple[Samples, dict[str, Any]]:
    """X, checked, and the fitted attributes that describe it. The estimator is left as it is."""
    attributes: dict[str, Any] = {}
    X = unwrap_samples(X)
    if not _is_unnamed(X):
        named = copy.copy(estimator)
        validate_data(named, X, skip_check_array=True, ensure_2d=False)
        if hasattr(named, "feature_names_in_"):
            attributes["feature_names_in_"] = named.feature_names_in_
    X = check_samples(X, objects)
    if X.ndim > 1:
        attributes["n_features_in_"] = X.shape[1]
    return X, attributes | {"shape_fit_": X.shape, "sparse_fit_": sp.issparse(unwrap_samples(X))}


def check_distributed_parameters(estimator: Any) -> None:
    """Refuse the parameters that need all of X in one process."""
    kernel = getattr(estimator, "kernel", "linear")
    if callable(kernel) or kernel == "precomputed":
        raise make_dask_error("A callable or precomputed kernel", "Use a built-in kernel")
    if not estimator.presolve:
        raise make_dask_error("presolve=False", "Keep presolve=True")


def validate_distributed_samples(estimator: Any, X: Any) -> tuple[Samples, dict[str, Any]]:
    """``validate_training_samples`` for a Dask array, whose rows stay on the cluster."""
    X = distribute_rows(X)
    attributes = validate_training_samples(estimator, X.sample, objects=False)[1]
    return X, attributes | {"shape_fit_": X.shape}


def make_dask_error(subject: str, remedy: str) -> TypeError:
    return TypeError(
        f"{subject} would gather the whole Dask array X in one process. {remedy}, or pass "
        "X.compute() if X fits in memory."
    )


def validate_prediction_samples(estimator: Any, X: Any, kernel: str) -> Samples:
    """X, checked against the names and the number of the columns that were fitted."""
    fitted, X = vars(estimator), unwrap_samples(X)
    names = fitted.get("feature_names_in_")
    array = None if names is None or kernel == "callable" else convert_small_frame(X, names)
    if array is not None:
        X = array
    elif names is not None or not _is_unnamed(X):
        validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)
    X = check_samples(X, objects=kernel == "callable")
    expected = fitted.get("n_features_in_")
    if expected is not None and X.ndim > 1 and X.shape[1] != expected:
        hint = " A precomputed kernel needs a column for each training row."
        raise ValueError(
            f"X has {X.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{expected} features as input.{hint if kernel == 'precomputed' else ''}"
        )
    return X


def encode_class_targets(y: Any, weights: Floats) -> Targets:
    y = check_y(y, len(weights))
    is_integral = y.dtype.kind == "f" and not np.count_nonzero(y != np.rint(y))
    if not is_integral and y.dtype.kind not in "biuU":
        # scikit-learn's check would call such labels a regression target.
        if missing := [row for row, label in enumerate(y.tolist()) if label is None]:
            raise ValueError(
                f"y has no label in row {missing[0]}: it is None. Give every row a label, or "
                "leave out the rows without one."
            )
        check_classification_targets(y)
    # Asking np.unique for the inverse takes several times the memory, and an indirect sort.
    classes = np.unique(y)
    return Targets(classes.searchsorted(y), weights, classes)


def _is_unnamed(X: Any) -> bool:
    """Looking for column names takes longer than predicting a row does."""
    return isinstance(X, np.ndarray | list) or sp.issparse(X)
