"""The checker: the only source of a fit's status.

From the problem and α alone it recomputes f on every row in float64, recovers β = Σαᵢyᵢxᵢ,
averages β₀ over the free support vectors, and measures each KKT condition. In a large fit, float32
with a proven error bound decides the rows that are clearly outside their margin.

On badly scaled data the sum for β cancels. A solver may then hand over a refined β, which is used
only as far as it lies within that sum's rounding error.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from svmqp.formulation import DualProblem, QPVectors
from svmqp.formulation.problem import Scale, require_problem
from svmqp.formulation.scaling import limit_unit_to_variation
from svmqp.gram import Features, Gram
from svmqp.gram.convexity import ConvexityResult, ProofEffort, determine_convexity
from svmqp.gram.enclosure import StoredColumns
from svmqp.gram.operator import OperatorGram
from svmqp.kkt.conditions import (
    Certificate,
    WeightTerms,
    compute_certificate,
    compute_floor,
    fill_gradient,
    find_multipliers,
)
from svmqp.kkt.report import CONDITIONS, KKTReport, Status
from svmqp.kkt.screening import ScreenedProduct, ScreenedReport, compute_screened_product
from svmqp.utils.arrays import EPSILON, Floats, Indices
from svmqp.utils.docstrings import complete_docstring
from svmqp.utils.parallel import use_thread_pool
from svmqp.utils.validation import check_number

DEFAULT_TOL = 1e-6
# Margins. Where rounding alone can move f by more, nothing is certified.
MAX_CERTIFIABLE_FLOOR = 1e-3
# In eps of Σ|c||x|. Carrying β through a fit was measured to drift by up to half of this.
BETA_ALLOWANCE = 64


_REPORTED_FIELDS = (
    *("max_violation", *CONDITIONS, "primal_objective", "dual_objective", "duality_gap"),
    *("beta0", "margin", "factor"),
)


class RowValues(NamedTuple):
    """One problem's arrays, from which the per-row fields of its report derive."""

    terms: QPVectors
    signs: Floats
    c: Floats
    slack: Floats
    decision_values: Floats


class CheckResult(NamedTuple):
    """A report, with the exact values behind it from which a solver can continue."""

    report: KKTReport
    gradient: Floats
    beta: Floats | None


@complete_docstring
def check_kkt(
    problem: DualProblem,
    alpha: Any,
    beta: Any = None,
    *,
    beta0: float | None = None,
    tol: float = DEFAULT_TOL,
    prove_convexity: bool = True,
) -> KKTReport:
    """Check any α against the KKT conditions of ``problem``.

    General solvers return α that is near 0 or C instead of equal to it. If α fails as given, it is
    checked again with such values rounded to their bounds; ``report.alpha`` is the better one.

    Parameters
    ----------
    alpha : array-like of shape ``problem.shape``
        The multipliers.
    beta : array-like of shape (n_features,)
        A model's weights, for the linear kernel; by default Σαᵢyᵢxᵢ.
    beta0 : float
        A model's intercept; by default the average over the free support vectors.
    prove_convexity : bool
        Whether to test a kernel of unknown definiteness on all samples, in cubic time, even with
        ``assume_psd=True``. Without the test or that assumption, the best status is "stationary".

    Returns
    -------
    KKTReport
        The certificate.

    See Also
    --------
    audit : Check a fitted model.

    Examples
    --------
    >>> import svmqp
    >>> problem = svmqp.dual_problem([[0.0], [2.0]], [-1, 1])
    >>> svmqp.check_kkt(problem, [0.5, 0.5]).status
    'optimal'
    >>> svmqp.check_kkt(problem, [0.1, 0.1]).status
    'violated'
    """
    c, tol = require_problem(problem).to_signed(alpha), check_number("tol", tol, above=0)
    beta0 = None if beta0 is None else check_number("beta0", beta0)
    if beta0 and not len(problem.terms.totals):
        raise ValueError(f"The problem has no intercept, so beta0 must be 0, not {beta0!r}.")
    effort: ProofEffort = "unbounded" if prove_convexity else "none"
    with use_thread_pool():
        beta = None if beta is None else _unscale_beta(problem, c, beta)
        report = _build_check_result(problem, c, beta, tol, beta0, None, effort).report
        if report.status == "violated":
            lower, upper = problem.terms.lower, problem.terms.upper
            nearest = np.where(c - lower < upper - c, lower, upper)
            is_near_bound = (np.abs(c - nearest) <= DEFAULT_TOL * np.abs(c).max()) & (c != nearest)
            if is_near_bound.any():
                c = np.where(is_near_bound, nearest, c)
                snapped = _build_check_result(problem, c, beta, tol, beta0, None, effort).report
                return min(report, snapped, key=lambda each: each.max_violation)
    return report


def evaluate_kkt(
    problem: DualProblem,
    c: Floats,
    beta: Floats | None,
    tol: float,
    stored: StoredColumns | None = None,
) -> CheckResult:
    """Check a solver's signed multipliers c and, if given, a carried β in the same scale."""
    if problem.samples.features is not None:
        return _build_check_result(problem, c, beta, tol, None, None, "bounded")
    support = np.flatnonzero(problem.sum_per_row(np.abs(c)))
    product = compute_screened_product(problem, c, support, problem.sum_per_row(c)[support], stored)
    if not isinstance(product, ScreenedProduct):
        return _build_check_result(problem, c, beta, tol, None, product, "bounded")
    result = _build_check_result(problem, c, beta, tol, None, product.values, "bounded")
    return result._replace(report=ScreenedReport.from_report(result.report, product))


def evaluate_kkt_batch(
    problems: Sequence[DualProblem], multipliers: Sequence[Floats], tol: float
) -> list[CheckResult]:
    """``evaluate_kkt`` for problems over one Gram matrix, computing its values only once."""
    samples, pairs = problems[0].samples, list(zip(problems, multipliers, strict=True))
    assert all(problem.samples is samples for problem in problems)
    coefs = np.array([problem.sum_per_row(c) for problem, c in pairs])
    support = np.flatnonzero(coefs.any(axis=0))
    products = samples.compute_products(support, coefs[:, support])
    return [
        _build_check_result(problem, c, None, tol, None, fitted, "bounded")
        for (problem, c), fitted in zip(pairs, products, strict=True)
    ]


def _build_check_result(
    problem: DualProblem,
    c: Floats,
    beta: Floats | None,
    tol: float,
    beta0: float | None,
    product: Floats | None,
    effort: ProofEffort,
) -> CheckResult:
    terms, samples, features = problem.terms, problem.samples, problem.samples.features
    # Rounding error is proportional to α, even where a row's two multipliers cancel.
    size = problem.sum_per_row(np.abs(c))
    support = np.flatnonzero(size)
    coef, size = problem.sum_per_row(c)[support], size[support]
    is_carried = beta is not None
    if features is None:
        values = samples.compute_product(support, coef) if product is None else product
        weights = WeightTerms(float(coef @ values[support]))
    else:
        beta, drift, norm_excess = recover_beta(features, support, coef, beta)
        values = features.matvec(beta)
        weights = WeightTerms(float(beta @ beta), float(features.centre @ beta), drift, norm_excess)
    gradient, slack, scale = np.empty(len(c)), np.empty(len(c)), problem.scale
    fill_gradient(terms, c, values, gradient)
    if scale.variance_unit < math.inf:
        unit = scale.compute_unit(find_multipliers(terms, c, gradient).value)
        scale = limit_unit_to_variation(scale, unit, gradient, terms.upper)
    beta0 = math.nan if beta0 is None else beta0
    fields = compute_certificate(
        terms, problem.signs, scale, c, gradient, weights, beta0, values, slack
    )
    certificate = Certificate(*fields)
    violation, unit = certificate.max_violation, certificate.unit

    negligible_sum = tol * unit / EPSILON / samples.rounding
    max_sum = _compute_max_absolute_sum(
        samples, support, size, beta if is_carried else None, negligible_sum
    )
    floor = compute_floor(certificate, samples.rounding * max_sum)
    if violation <= max(tol, floor):
        # A carried β proves nothing if the rounding of Σcx could hide much of the objective.
        coef_scale, objective_error = unit * float(np.abs(coef).sum()), 0.0
        if is_carried and coef_scale:
            objective_error = np.square(EPSILON * certificate.alpha_sum) * samples.diagonal.max()
        objective = max(abs(certificate.dual_objective), coef_scale) or 1
        uncertainty = float(objective_error / objective) if certificate.is_sound else math.inf
        floor = max(floor, uncertainty) if uncertainty > MAX_CERTIFIABLE_FLOOR else floor
    del support, coef, size

    status = classify_violation(violation, tol, floor)
    # Convexity matters only where the conditions hold, so earlier rounds do not test it.
    convexity = _determine_convexity(problem, c, effort if status == "optimal" else "none")
    report = build_report(
        certificate,
        RowValues(terms, problem.signs, c, slack, values),
        scale,
        convexity,
        status="stationary" if status == "optimal" and not convexity.convex else status,
        tol=tol,
        floor=floor,
        beta=None if beta is None else certificate.factor * beta,
        labels=problem.labels,
    )
    return CheckResult(report, gradient, beta)


def build_report(
    certificate: Certificate,
    row_values: RowValues,
    scale: Scale,
    convexity: ConvexityResult,
    **fields: Any,
) -> KKTReport:
    """``fields`` are those of ``KKTReport`` that the other arguments do not give."""
    terms, signs, c, slack, values = row_values
    shape, epsilon, targets = c.shape, None, None
    required = scale.negative_margin, scale.positive_margin
    if len(c) > len(values):
        shape, epsilon = (2, len(values)), certificate.epsilon
        required, targets = (-epsilon, -epsilon), scale.offset - terms.linear.reshape(shape).mean(0)
        half_widths = np.subtract(*terms.linear.reshape(shape)) / 2
        if np.ptp(half_widths) > 4 * EPSILON * np.abs(terms.linear).max():
            fields["epsilon_offsets"] = half_widths - half_widths[0]
        if terms.lower.max() > 0 or terms.upper.min() < 0:
            fields["min_alpha"] = np.maximum(terms.lower, -terms.upper).reshape(shape)
    return KKTReport(
        **{name: getattr(certificate, name) for name in _REPORTED_FIELDS},
        alpha=(c * signs + 0.0).reshape(shape),
        bounds=np.maximum(terms.upper, -terms.lower).reshape(shape) + 0.0,
        slack=slack.reshape(shape),
        signs=signs.reshape(shape),
        decision_values=values,
        beta0_interval=(certificate.beta0_low, certificate.beta0_high),
        epsilon=epsilon,
        required=required,
        unit=certificate.unit * certificate.factor,
        targets=targets,
        ridge=terms.ridge.reshape(shape) if terms.ridge.any() else None,
        convexity=convexity.convexity,
        kernel_rounding=convexity.rounding,
        **fields,
    )


def is_gradient_finite(terms: QPVectors, gradient: Floats) -> bool:
    """Whether the gradient is finite on every row that has weight."""
    finite = np.isfinite(gradient)
    return bool(finite.all() or (finite | (terms.lower == terms.upper)).all())


def _unscale_beta(problem: DualProblem, c: Floats, beta: Any) -> Floats:
    """A model's β, checked, in the scale of α."""
    features = problem.gram.features
    if features is None:
        raise ValueError("beta exists only for the linear kernel; leave it out.")
    beta = np.array(beta, dtype=np.float64).ravel()
    if beta.shape != features.centre.shape or not np.isfinite(beta).all():
        raise ValueError(f"beta must hold {len(features.centre)} finite numbers, one a column.")
    if problem.scale.fixed_factor or not beta.any():
        return np.asarray(beta / (problem.scale.fixed_factor or 1))
    summed = features.rmatvec(np.arange(len(c)), c)
    return np.asarray(beta * abs(beta @ summed) / (beta @ beta))


def recover_beta(
    features: Features, support: Indices, coef: Floats, carried: Floats | None
) -> tuple[Floats, float, float]:
    """β; how far the part of ``carried`` that was rejected moves f; and ‖Σcx‖² − ‖β‖²."""
    summed = features.rmatvec(support, coef)
    if carried is None:
        return summed, 0.0, 0.0
    allowance = compute_sum_error_bound(features, support, coef)
    beta = np.where(np.abs(carried - summed) <= allowance, carried, summed)
    rejected = carried - beta
    drift = float(np.abs(features.matvec(rejected)).max()) if rejected.any() else 0.0
    return beta, drift, float((summed - beta) @ (summed + beta))


def compute_sum_error_bound(features: Features, support: Indices, coef: Floats) -> Floats:
    """How far rounding may move each entry of Σcx."""
    size = np.abs(coef)
    magnitude = (
        features.rmatvec(support, size, absolute=True) + np.abs(features.centre) * size.sum()
    )
    return np.asarray((BETA_ALLOWANCE + math.sqrt(len(support))) * EPSILON * magnitude)


def _compute_max_absolute_sum(
    samples: Gram, support: Indices, size: Floats, beta: Floats | None, negligible: float
) -> float:
    """maxᵢ Σⱼ|Kᵢⱼ||cⱼ|, or maxᵢ Σₖ|xᵢₖβₖ|; or a cheaper upper bound, if that is ``negligible``."""
    features = samples.features
    if samples.kernel.definite:
        has_operator = isinstance(samples, OperatorGram)
        norms = samples.compute_norm_bounds() if has_operator else np.sqrt(samples.diagonal)  # type: ignore[attr-defined]
        bound = norms.max() * (norms[support] @ size if beta is None else math.sqrt(beta @ beta))
        if bound < negligible / 2:
            return float(bound)
    if features is not None and beta is not None:
        return float(features.matvec(np.abs(beta), absolute=True).max())
    return float(samples.compute_product(support, size, absolute=True).max())


def classify_violation(violation: float, tol: float, floor: float) -> Status:
    """The status of a point of a convex problem."""
    if not violation <= max(tol, floor):
        return "violated"
    return "optimal" if floor <= max(tol, MAX_CERTIFIABLE_FLOOR) else "imprecise"


def determine_status(
    problem: DualProblem, c: Floats, violation: float, tol: float, floor: float
) -> Status:
    status = classify_violation(violation, tol, floor)
    if status == "optimal" and not _determine_convexity(problem, c, "bounded").convex:
        return "stationary"
    return status


def _determine_convexity(problem: DualProblem, c: Floats, effort: ProofEffort) -> ConvexityResult:
    """Convexity over the rows that have weight, in the directions that the equalities allow."""
    if problem.samples.kernel.definite:
        return ConvexityResult("known")
    rows = np.flatnonzero(problem.sum_per_row(problem.bounds.ravel()))
    zero_sum = len(problem.terms.totals) > 0 and not problem.has_partial_equality
    support_count = int(np.count_nonzero(c))
    return determine_convexity(problem.samples, rows, zero_sum, effort, support_count)
