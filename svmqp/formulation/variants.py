"""One short function for each SVM, which formulates a whole batch of subproblems.

A weight means repetition: it multiplies the row's bound, and zero removes the row.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from svmqp.formulation import scaling
from svmqp.formulation.batch import ProblemBatch, Subproblems
from svmqp.formulation.problem import QPVectors, Scale
from svmqp.formulation.weights import compute_class_margins
from svmqp.gram import Gram
from svmqp.utils.arrays import EPSILON, Floats
from svmqp.utils.validation import check_number


def formulate_svc(
    gram: Gram,
    data: Subproblems,
    C: float,
    class_margin: Mapping[Any, float] | None = None,
    squared: bool = False,
    fit_intercept: bool = True,
) -> ProblemBatch:
    """min ½‖β‖² + C Σ wξ (or wξ²)  subject to  y·f(x) ≥ margin − ξ."""
    bounds, ridge = _build_loss_terms(data.weights, C, squared)
    signs = 2 * data.y.astype(np.int8) - 1
    linear, scale = -1.0 * signs, Scale(negative_margin=1.0, positive_margin=1.0)
    if class_margin is not None:
        margins = compute_class_margins(class_margin, np.asarray(data.classes))
        negative, positive = margins[data.sides].T
        linear = np.where(data.y, -data.broadcast(positive), data.broadcast(negative))
        # Small margins shrink all of f, which a unit of 1 would then exceed.
        unit = np.minimum((negative + positive) / 2, 1.0)
        scale = Scale(unit, negative_margin=negative, positive_margin=positive)
    totals = np.zeros((len(data), int(fit_intercept)))
    return _build_batch("svc", data, signs, linear, bounds, totals, scale, ridge)


def formulate_nu_svc(gram: Gram, data: Subproblems, nu: float) -> ProblemBatch:
    """min ½‖β‖² − νWρ + Σ wξ  subject to  y·f(x) ≥ ρ − ξ; the model is f/ρ."""
    half = scaling.check_alpha_sums(check_class_nu(nu, data) * data.sum_entries(data.weights)) / 2
    magnitude = scaling.check_magnitudes(gram, data, scaling.MIN_MAGNITUDE / half)
    # The margin ρ is half the distance between the two multipliers.
    scale = Scale(EPSILON * half * magnitude, first_weight=-0.5, last_weight=0.5, fixed_factor=0.0)
    return _build_batch(
        "nu_svc",
        data,
        2 * data.y.astype(np.int8) - 1,
        np.zeros(len(data.y)),
        data.weights,
        np.outer(half, [1, -1]),
        scale._replace(negative_margin=1.0, positive_margin=1.0),
        remedy="raise nu, since at this nu the classes leave next to no margin",
    )


def formulate_svr(
    gram: Gram,
    data: Subproblems,
    C: float,
    epsilon: float,
    squared: bool = False,
    fit_intercept: bool = True,
) -> ProblemBatch:
    """min ½‖β‖² + C Σ wξ (or wξ²)  subject to  |f(x) − target| ≤ ε + ξ."""
    epsilon = check_number("epsilon", epsilon, at_least=0)
    totals = np.zeros((len(data), int(fit_intercept)))
    return _build_tube(
        "svr", gram, data, epsilon, totals, *_build_loss_terms(data.weights, C, squared)
    )


def formulate_huber(
    gram: Gram, data: Subproblems, C: float, epsilon: float, delta: float, fit_intercept: bool
) -> ProblemBatch:
    """``formulate_svr`` with the loss ξ²/2 up to ξ = δ, and δξ − δ²/2 beyond."""
    epsilon = check_number("epsilon", epsilon, at_least=0)
    weights = check_number("C", C, above=0) * data.weights
    ridge = np.divide(1, weights, np.zeros(len(weights)), where=weights > 0)
    bounds = check_number("delta", delta, above=0) * weights
    totals = np.zeros((len(data), int(fit_intercept)))
    return _build_tube("huber", gram, data, epsilon, totals, bounds, ridge)


def formulate_quantile(
    gram: Gram, data: Subproblems, C: float, quantile: float, fit_intercept: bool
) -> ProblemBatch:
    """min ½‖β‖² + C Σ w · max(τr, (τ − 1)r), with r = target − f(x) and τ = ``quantile``."""
    if not 0 < check_number("quantile", quantile) < 1:
        raise ValueError(f"The 'quantile' parameter must be > 0 and < 1. Got {quantile!r} instead.")
    bounds = check_number("C", C, above=0) * data.weights
    totals = np.zeros((len(data), int(fit_intercept)))
    batch = _build_tube("quantile", gram, data, 0.0, totals, bounds)
    batch.terms.upper[:] *= quantile
    batch.terms.lower[:] *= 1 - quantile
    return batch


def formulate_nu_svr(gram: Gram, data: Subproblems, C: float, nu: float) -> ProblemBatch:
    """min ½‖β‖² + C (νWε + Σ wξ)  subject to  |f(x) − target| ≤ ε + ξ, over ε too."""
    bounds = check_number("C", C, above=0) * data.weights
    half = C * _check_nu(nu) * data.sum_entries(data.weights) / 2
    return _build_tube("nu_svr", gram, data, 0.0, np.outer(half, [1, -1]), bounds)


def formulate_one_class(gram: Gram, data: Subproblems, nu: float) -> ProblemBatch:
    """min ½‖β‖² − νWρ + Σ wξ  subject to  β·φ(x) ≥ ρ − ξ; f = β·φ(x) − ρ."""
    total = scaling.check_alpha_sums(_check_nu(nu) * data.sum_entries(data.weights))
    min_unit = total / data.sum_entries(data.weights > 0) * scaling.estimate_magnitudes(gram, data)
    variance, unraised = scaling.estimate_variances(gram, data)
    # The unit is ρ = −b, within limits: a linear kernel can make ρ zero, and a nearly constant one
    # leaves it far above f's variation.
    scale = Scale(min_unit, total * variance, first_weight=1.0, variance_unit=total * unraised)
    signs, linear = np.ones(len(data.y), np.int8), np.zeros(len(data.y))
    return _build_batch(
        "one_class", data, signs, linear, data.weights, total[:, None], scale, remedy="raise nu"
    )


def formulate_svdd(gram: Gram, data: Subproblems, nu: float) -> ProblemBatch:
    """min ½R² + Σ wξ / 2νW  subject to  ‖φ(x) − a‖² ≤ R² + ξ; f = R² − ‖φ(x) − a‖²."""
    bounds = data.weights / data.broadcast(_check_nu(nu) * data.sum_entries(data.weights))
    variance, unraised = scaling.estimate_variances(gram, data)
    scale = Scale(variance / 2, fixed_factor=2.0, variance_unit=unraised / 2, linear_weight=1.0)
    signs, linear = np.ones(len(data.y), np.int8), -data.gather(gram.diagonal) / 2
    totals = np.ones((len(data), 1))
    return _build_batch("svdd", data, signs, linear, bounds, totals, scale, remedy="raise nu")


def check_class_nu(nu: float, data: Subproblems) -> float:
    """ν, if each side of every subproblem has the weight νW/2 that its α must sum to."""
    nu = _check_nu(nu)
    side_weights = np.stack([data.sum_entries(data.weights * side) for side in (~data.y, data.y)])
    limits = 2 * side_weights.min(axis=0) / side_weights.sum(axis=0)
    worst = int(limits.argmin())
    if nu > limits[worst] * (1 + 1e-12):
        first, second = np.asarray(data.get_labels(worst)).tolist()
        raise ValueError(
            f"The specified nu is infeasible: nu={nu:g}, but classes {first!r} and {second!r} have "
            f"weights {side_weights[0, worst]:g} and {side_weights[1, worst]:g}, so the largest "
            f'valid nu is {limits[worst]:.6g}. Lower nu, or pass class_weight="balanced".'
        )
    return nu


def _check_nu(nu: float) -> float:
    return check_number("nu", nu, above=0, at_most=1)


def _build_loss_terms(weights: Floats, C: float, squared: bool) -> tuple[Floats, Floats | None]:
    """A penalty on ξ bounds α by Cw. One on ξ² leaves α unbounded and adds D = 1 / 2Cw."""
    C = check_number("C", C, above=0, infinite=True)
    if not squared and math.isfinite(C):
        return C * weights, None
    weighted = weights > 0
    ridge = np.divide(0.5 / C, weights, np.zeros(len(weights)), where=weighted)
    return np.where(weighted, np.inf, 0.0), ridge


def _build_tube(
    formulation: str,
    gram: Gram,
    data: Subproblems,
    epsilon: float,
    totals: Floats,
    bounds: Floats,
    ridge: Floats | None = None,
) -> ProblemBatch:
    """Regression: a positive variable for targets above the tube, a negative for those below."""
    sum_scale = 2 * data.sum_entries(bounds) * scaling.estimate_magnitudes(gram, data)
    min_units = np.maximum(epsilon, scaling.MIN_UNIT_FRACTION * sum_scale).tolist()
    parts, (offset, unit) = list(data.iterate_entries()), np.empty((2, len(data)))
    for index, (part, min_unit) in enumerate(zip(parts, min_units, strict=True)):
        centre, std = scaling.compute_median_and_std(data.y[part], data.weights[part], min_unit)
        offset[index] = centre if totals.size else 0.0
        unit[index] = std or abs(centre - offset[index]) or 1.0

    def pair_variables(positive: Any, negative: Any) -> Any:
        return np.concatenate([side[part] for part in parts for side in (positive, negative)])

    ones, targets = np.ones(len(data.y), np.int8), data.y - data.broadcast(offset)
    return _build_batch(
        formulation,
        data,
        pair_variables(ones, -ones),
        pair_variables(epsilon - targets, -epsilon - targets),
        pair_variables(bounds, bounds),
        totals,
        Scale(unit, offset=offset),
        None if ridge is None else pair_variables(ridge, ridge),
        "lower C or nu" if totals.shape[1] == 2 else "lower C",
    )


def _build_batch(
    formulation: str,
    data: Subproblems,
    signs: Any,
    linear: Floats,
    bounds: Floats,
    totals: Floats,
    scale: Scale,
    ridge: Floats | None = None,
    remedy: str = "lower C",
) -> ProblemBatch:
    """Two ``totals`` belong to the positive and to the negative variables.

    Each field of ``scale`` is a number, or has one for each subproblem.
    """
    negative = signs < 0
    terms = QPVectors(
        linear,
        np.where(negative, -bounds, 0.0),
        np.where(negative, 0.0, bounds),
        np.zeros(len(signs)) if ridge is None else ridge,
        negative.view(np.uint8) if totals.shape[1] == 2 else np.zeros(len(signs), np.uint8),
        np.ascontiguousarray(totals, np.float64),
    )
    scales = np.empty((len(data), len(scale)))
    scales[:] = [value if isinstance(value, float) else math.nan for value in scale]
    for column, value in enumerate(scale):
        if not isinstance(value, float):
            scales[:, column] = value
    return ProblemBatch(formulation, data, signs, terms, scales, remedy)
