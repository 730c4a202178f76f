"""The errors and warnings for problems that have no usable solution."""

import math

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.formulation.scaling import MIN_MAGNITUDE, SMALL_KERNEL_REMEDY
from svmqp.kkt import KKTReport
from svmqp.utils.arrays import EPSILON, Floats

# In margins. A model with a larger violation or rounding error is refused.
MAX_USABLE_VIOLATION = 0.1
# An estimated margin must miss that limit by this factor, or else the checker decides.
MARGIN_ESTIMATE_SLACK = 1.25
# A margin below this fraction of the data's radius counts as zero. ‖Σcφ‖ is computed directly for
# the linear kernel, but otherwise as the root of cᵀKc, which halves its digits.
LINEAR_RESOLUTION, KERNEL_RESOLUTION = 1e-10, 1e-7
# Of the objective's linear term: the most that bounded variables contribute along a ray.
MAX_BOUNDED_GAIN = 1e-3


class NotSeparableError(ValueError):
    """C is infinite, and the data have no separating margin that float64 can resolve.

    Attributes
    ----------
    margin_bound : float
        An upper bound on the width of any separating margin.
    weights : ndarray of shape (n_samples,)
        Weights that sum to 1 within each class. The two weighted means lie ``margin_bound`` apart
        in feature space.
    witness : ndarray of shape (n_features,) or None
        For the linear kernel, the midpoint of those means. It lies in both classes' convex hulls,
        to within the bound.

    Examples
    --------
    >>> import math, svmqp
    >>> try:
    ...     svmqp.SVC(kernel="linear", C=math.inf).fit([[0.0], [1.0], [2.0]], [0, 1, 0])
    ... except svmqp.NotSeparableError as error:
    ...     print(error.witness.round(3))
    [1.]
    """

    margin_bound: float
    weights: Floats
    witness: Floats | None


def require_finite_kernel(problem: DualProblem) -> None:
    if not np.abs(problem.samples.diagonal).max() < 1e150:
        raise ValueError(
            f"The kernel's values reach {np.abs(problem.samples.diagonal).max():.1e}, a magnitude "
            "that overflows float64 in the solver. Standardise the features, or lower gamma or "
            "degree."
        )


def require_margin(problem: DualProblem, report: KKTReport, is_exhausted: bool) -> None:
    """Raise if α proves that a hard margin is vanishingly thin, or in any case if ``is_exhausted``.

    By weak duality every feasible f has ‖β‖ ≥ −qᵀc / ‖Σcφ‖.
    """
    largest = report.alpha.max() or 1.0
    c = (report.alpha * report.signs).ravel() / largest
    gain, features = -float(problem.terms.linear @ c), problem.gram.features
    support, diagonal = np.flatnonzero(c), np.abs(problem.gram.diagonal)
    if not gain > 0:
        return
    # ‖Σcφ‖², which the dual objective contains with the opposite sign.
    squared = 2 * (gain - report.dual_objective / largest) / largest
    if features is None:
        rounding = EPSILON * float(np.sqrt(diagonal[support]) @ np.abs(c[support])) ** 2
        norm = math.sqrt(max(squared, 0) + rounding)
    else:
        norm = float(np.linalg.norm(features.rmatvec(support, c[support])))
    resolution = KERNEL_RESOLUTION if features is None else LINEAR_RESOLUTION
    proven = 2 * norm * problem.scale.fixed_unit <= resolution * math.sqrt(diagonal.max()) * gain
    if not (proven or is_exhausted):
        return
    if problem.unbounded_error is not None:
        # Beside finite bounds, the test shows a ray only if the unbounded variables dominate.
        is_limited = np.isfinite(problem.bounds.ravel()) | (problem.terms.ridge > 0)
        if is_exhausted or np.abs(problem.terms.linear * c) @ is_limited < MAX_BOUNDED_GAIN * gain:
            raise ValueError(problem.unbounded_error)
        return
    bound = 2 * norm / gain
    if problem.gram.kernel.definite is not True and squared < 0:
        cause = "The kernel is indefinite and the objective falls without limit"
    elif problem.labels is None:
        min_norm = 2 / max(bound, 1e-300)
        cause = f"No function with ‖β‖ < {min_norm:.1e} keeps all targets in the tube"
    elif proven and features is not None:
        cause = f"The classes are not linearly separable: their convex hulls meet (to {bound:.0e})"
    else:
        cause = f"The classes are not separable by any margin wider than {bound:.1e}"
    error = NotSeparableError(
        f"{cause}, so C=inf has no usable solution. Use a finite C, such as C=1."
        + _format_underflow_hint(problem)
    )
    weights = 2 * np.abs(c) / np.abs(c).sum()
    error.margin_bound, error.weights, error.witness = bound, weights.reshape(problem.shape), None
    if features is not None:
        error.witness = features.rmatvec(support, weights[support] / 2) + features.centre
    raise error


def raise_if_inaccurate(problem: DualProblem, report: KKTReport) -> None:
    """Raise if the violation or the rounding floor exceeds ``MAX_USABLE_VIOLATION``."""
    if report.floor <= MAX_USABLE_VIOLATION and report.max_violation <= MAX_USABLE_VIOLATION:
        return
    if report.floor == math.inf and not problem.scale.fixed_factor:
        raise _make_overlap_error(problem, "")
    cause = (
        f"Rounding in float64 alone can move the decision values by {report.floor:.1e} margins"
        if not report.floor <= MAX_USABLE_VIOLATION
        else f"The solver did not converge: max_violation={report.max_violation:.1e} margins"
    )
    raise ValueError(
        f"{cause}, above the limit of {MAX_USABLE_VIOLATION}. {format_conditioning_hint(problem)}"
    )


def require_resolvable_margin(problem: DualProblem, c: Floats, b: Floats) -> None:
    """Raise if the margin ρ that ν-SVC's optimal multipliers b give is clearly within rounding.

    Rounds could only confirm that, and are slowest there, since nearly every variable is free.
    """
    samples, support, margin = problem.samples, np.flatnonzero(c), problem.scale.compute_unit(b)
    sums = samples.compute_product(support, np.abs(c[support]), absolute=True)
    rounding = EPSILON * samples.rounding * float(sums.max())
    if rounding > MARGIN_ESTIMATE_SLACK * MAX_USABLE_VIOLATION * margin:
        raise _make_overlap_error(
            problem,
            f" that float64 can resolve: the margin rho is at most about {margin:.0e}, and "
            f"rounding moves the decision values by {rounding:.0e}",
        )


def _make_overlap_error(problem: DualProblem, detail: str) -> ValueError:
    return ValueError(
        f"At this nu the classes overlap so much that the optimum has no margin{detail}. Use SVC, "
        "or raise nu above the fraction of rows that must be margin errors."
        + _format_underflow_hint(problem)
    )


def _format_underflow_hint(problem: DualProblem) -> str:
    """A sentence to append to an error, if the kernel is so small that it may be the cause."""
    largest = float(np.abs(problem.samples.diagonal).max())
    if largest >= MIN_MAGNITUDE or not problem.samples.kernel.definite:
        return ""
    return (
        f" The kernel's values are at most {largest:.1e}, so they may have underflowed float64. "
        f"{SMALL_KERNEL_REMEDY}"
    )


def format_conditioning_hint(problem: DualProblem) -> str:
    if hint := _format_underflow_hint(problem):
        return hint.lstrip()
    magnitude = float(np.abs(problem.samples.diagonal).max())
    if magnitude <= 1e3:
        gamma_hint = (
            ", or raise gamma" if problem.samples.kernel.name in ("rbf", "laplacian") else ""
        )
        return f"The problem is too ill-conditioned: {problem.remedy}{gamma_hint}."
    options = "lower gamma or degree, " if problem.samples.kernel.name == "poly" else ""
    return (
        f"The kernel's values reach a magnitude of {magnitude:.1e}: standardise the features "
        f"(scale them with StandardScaler), {options}or {problem.remedy}."
    )


def format_warning(report: KKTReport, cause: str, remedy: str) -> str:
    """``cause`` is the limit or callback that stopped the fit, if one did."""
    metrics = f"KKT violation {report.max_violation:.1e}, duality gap {report.duality_gap:.1e}"
    if report.status == "stationary":
        return (
            "The kernel is indefinite (not positive semidefinite), so the model is a "
            'stationary point and no certified optimum. A kernel such as "rbf" is certified.'
        )
    if report.status == "stopped":
        if report.max_violation <= report.tol:
            # For example a probability fold was stopped, which these figures do not describe.
            return (
                f"Solver terminated early ({cause}), so the model may differ from that of a "
                "complete fit, although its last solve met tol. Raise the limit and fit again."
            )
        return (
            f"Solver terminated early ({cause}) and the model is not optimal: {metrics}. "
            "Raise the limit, or fit again with warm_start=True to continue."
        )
    if report.status == "imprecise":
        return (
            f"The model is not certified: float64 rounding alone can move its decision values "
            f"by {report.floor:.1e} margins. {remedy}"
        )
    return f"The solver stalled and the model is not optimal: {metrics}. {remedy}"
