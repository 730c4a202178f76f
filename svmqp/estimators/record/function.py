"""The "function" and "calibration" of a record: all that prediction computes with."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms

from svmqp.estimators.expansion import SupportVectorModel
from svmqp.kernels import KERNELS, Kernel
from svmqp.kernels.composite import CompositeKernel
from svmqp.kernels.functions import CallableKernel, LinearKernel
from svmqp.model import Calibration

KERNEL_PARAMETERS = {
    "linear": (),
    "poly": ("gamma", "coef0", "degree"),
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "chi2": ("gamma",),
    "composite": ("terms",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
_KERNEL_CLASSES = KERNELS | {kind.name: kind for kind in (CallableKernel, CompositeKernel)}
# Only pickles hold these. ``training_samples`` is None unless prediction needs the whole of X.
_CALLABLE_PARAMETERS = ("function", "converts_samples", "training_samples")

# With wide data and many classes, the linear kernel's β outweighs the support vectors. It is
# recomputed on loading if it exceeds this fraction of their bytes plus MIN_RECOMPUTED_BYTES...
MAX_BETA_FRACTION = 0.4
MIN_RECOMPUTED_BYTES = 4096
# ...and if that changes β by at most this fraction, and f by at most this much.
RECOMPUTED_BETA_TOLERANCE = 1e-10


def get_kernel_parameters(kernel: Kernel) -> dict[str, Any]:
    return {name: getattr(kernel, name) for name in _get_parameter_names(kernel.name)}


def build_function_record(model: SupportVectorModel) -> dict[str, Any]:
    recompute_beta = model.derives_beta or _can_recompute_beta(model)
    return {
        "kernel": model.kernel.name,
        **get_kernel_parameters(model.kernel),
        "support": model.support,
        "vectors": None if model.kernel.takes_kernel_matrix else model.vectors,
        "coef": model.coef,
        "intercept": model.intercept,
        "norms": model.norms,
        "beta": None if recompute_beta else model.beta,
        "recompute_beta": recompute_beta,
        "class_sizes": model.class_sizes,
        "sphere": model.sphere,
    }


def restore_function(record: dict[str, Any]) -> SupportVectorModel:
    name = record["kernel"]
    kernel = _KERNEL_CLASSES[name](**{key: record[key] for key in _get_parameter_names(name)})
    has_pairs = record["class_sizes"] is not None and len(record["intercept"]) > 1
    model = SupportVectorModel(
        kernel=kernel,
        support=record["support"],
        vectors=record["support"] if kernel.takes_kernel_matrix else record["vectors"],
        coef=record["coef"],
        intercept=record["intercept"],
        norms=record["norms"],
        beta=record["beta"],
        class_sizes=record["class_sizes"],
        sphere=record["sphere"],
    )
    needs_beta = record["recompute_beta"] and not has_pairs
    return replace(model, beta=model.dense_beta) if needs_beta else model


def build_linear_record(model: SupportVectorModel, include_support: bool) -> dict[str, Any]:
    """For the linear estimators, whose β and β₀ are the attributes ``coef_`` and ``intercept_``."""
    record: dict[str, Any] = {"support_count": model.support_count, "support": None}
    if include_support and model.omitted_support_count is None:
        record |= {"support": model.support, "vectors": model.vectors, "coef": model.coef}
    return record


def restore_linear_function(
    record: dict[str, Any], coef: Any, intercept: Any
) -> SupportVectorModel:
    """``coef`` and ``intercept`` are copied, so that a later edit of them can be detected."""
    beta = np.array(coef.toarray() if sp.issparse(coef) else coef, float, order="F", ndmin=2)
    has_support = record["support"] is not None
    return SupportVectorModel(
        kernel=LinearKernel(),
        support=record["support"] if has_support else np.zeros(0, np.intp),
        vectors=record["vectors"] if has_support else None,
        coef=record["coef"] if has_support else np.zeros((len(beta), 0)),
        intercept=np.zeros(len(beta)) + intercept,
        norms=np.linalg.norm(beta, axis=1),
        beta=beta,
        omitted_support_count=None if has_support else record["support_count"],
    )


def build_calibration_record(calibration: Calibration) -> dict[str, Any]:
    return {
        "slope": calibration.slope,
        "offset": calibration.offset,
        "present": calibration.present,
    }


def restore_calibration(record: dict[str, Any]) -> Calibration:
    return Calibration(record["slope"], record["offset"], record["present"])


def _get_parameter_names(kernel: str) -> tuple[str, ...]:
    return _CALLABLE_PARAMETERS if kernel == CallableKernel.name else KERNEL_PARAMETERS[kernel]


def _can_recompute_beta(model: SupportVectorModel) -> bool:
    beta, vectors = model.beta, model.vectors
    if beta is None or vectors is None or not len(model.support):
        return False
    vector_bytes = (vectors.data if sp.issparse(vectors) else vectors).nbytes
    if beta.nbytes <= MAX_BETA_FRACTION * vector_bytes + MIN_RECOMPUTED_BYTES:
        return False
    errors = row_norms(beta - replace(model, beta=None).dense_beta)
    return bool(
        (errors <= RECOMPUTED_BETA_TOLERANCE * row_norms(beta)).all()
        and errors.max() * row_norms(vectors).max() <= RECOMPUTED_BETA_TOLERANCE
    )
