"""The one quadratic program behind every SVM.

In the textbook's multipliers α, with signs y = ±1 and Q = yyᵀ ∘ K:

    minimise ½ αᵀ(Q + D)α + pᵀα   subject to   0 ≤ α ≤ C,   Σ_{t ∈ g} yₜαₜ = s_g  for each group g

The package computes with the signed multipliers c = yα, which are the model's coefficients:

    minimise ½ cᵀ(K + D)c + qᵀc   subject to   lower ≤ c ≤ upper,   Σ_{t ∈ g} cₜ = s_g

There are no groups (no intercept), one, or two (the ν variants). Group g has the multiplier b_g,
and β₀ is their mean. With the gradient (K + D)c + q, the *residual* rₜ = gradientₜ + b_g must be
≥ 0 where cₜ can rise and ≤ 0 where it can fall. For a classifier rₜ = f(xₜ) − yₜ.

``make_kernel_problem`` also allows a positive lower bound on α. Beside one equality, it puts
variables that are in none into group 1, whose multiplier is then zero.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.gram import Gram
from svmqp.gram.convexity import ProofEffort, determine_convexity
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled
from svmqp.utils.html import format_html_table, truncate_items
from svmqp.utils.memory import require_memory
from svmqp.utils.parallel import use_thread_pool

if TYPE_CHECKING:
    import cvxpy

# Bytes that OSQP or cvxpy needs for each entry of a dense P: its copies, indices and factor.
WHOLE_DUAL_BYTES_PER_ENTRY = 100
# Rows and columns of Q that fit in a notebook's width.
PREVIEW_SIZE = 5
# As a fraction of the largest entry, far below the four digits that are shown.
DISPLAY_ZERO_TOLERANCE = 1e-12


class QPVectors(NamedTuple):
    """The signed program apart from K, one entry a variable, in a form that numba takes."""

    linear: Floats
    lower: Floats
    upper: Floats
    ridge: Floats
    group: NDArray[np.uint8]
    totals: Floats
    """One entry a group."""

    @property
    def unbounded(self) -> bool:
        """Whether some variable allows no slack, so that there may be no solution."""
        ridge = self.ridge[np.isinf(self.upper - self.lower)]
        return bool(np.count_nonzero(ridge) < len(ridge))

    def take(self, variables: Indices) -> QPVectors:
        linear, lower, upper, ridge, group = (array[variables] for array in self[:5])
        return QPVectors(linear, lower, upper, ridge, group, self.totals)


class StandardForm(NamedTuple):
    """Minimise ½ αᵀPα + qᵀα subject to l ≤ Aα ≤ u: the equalities first, then the box."""

    P: Floats
    q: Floats
    A: Any
    l: Floats  # noqa: E741
    u: Floats


class Scale(NamedTuple):
    """How the program's numbers become a model's, and the unit in which violations are measured.

        f = factor · (Kc + mean b + linear_weight · q) + offset
        unit = |first_weight · b[0] + last_weight · b[-1]|, clipped to [fixed_unit, max_unit]

    Attributes
    ----------
    fixed_factor : the factor; zero stands for 1 / unit.
    variance_unit : for outlier detection, the unit without the floor on the variance in feature
        space, if that floor applies. Far from the origin it can exceed all of f's variation.
    negative_margin, positive_margin : the y·f(x) that each side of a classifier requires.
    """

    fixed_unit: Any = 1.0
    max_unit: Any = math.inf
    first_weight: Any = 0.0
    last_weight: Any = 0.0
    fixed_factor: Any = 1.0
    variance_unit: Any = math.inf
    offset: Any = 0.0
    linear_weight: Any = 0.0
    negative_margin: Any = 0.0
    positive_margin: Any = 0.0

    def compute_unit(self, multipliers: Floats) -> float:
        return compute_unit(self, multipliers)

    def compute_factor(self, multipliers: Floats) -> float:
        return float(self.fixed_factor or 1 / self.compute_unit(multipliers))


@compiled
def compute_unit(scale: Scale, multipliers: Floats) -> float:
    margin = abs(scale.first_weight * multipliers[0] + scale.last_weight * multipliers[-1])
    return float(min(max(scale.fixed_unit, margin), scale.max_unit))


@dataclass(frozen=True, eq=False, repr=False)
class DualProblem:
    """The Lagrangian dual of an SVM, from ``dual_problem`` or ``make_kernel_problem``.

    Minimise ½ αᵀ(Q + D)α + pᵀα within 0 ≤ α ≤ ``bounds``, under at most two equalities. Q is never
    stored. Regression has two multipliers for each sample, for the tube's upper and lower edge.

    Attributes
    ----------
    shape : tuple of int
        The shape of α: (n_samples,), or (2, n_samples) for regression.
    bounds : ndarray
        The upper bound of each α.
    formulation : str
        The name of the variant.
    samples : Gram
        The Gram matrix of the samples.
    gram : Gram
        The Gram matrix of the variables, which for regression repeats each sample.
    signs : ndarray
        The sign y = ±1 of each variable.
    terms : object
        The linear term, bounds and equalities, in the signed multipliers c = yα.
    scale : object
        The conversion from a solution to a decision function.
    labels : tuple or None
        The negative and the positive label; None for regression.
    remedy : str
        The advice in an error about rounding.
    unbounded_error : str or None
        The message for an unbounded problem that is not a hard margin.

    Examples
    --------
    >>> import svmqp
    >>> problem = svmqp.dual_problem([[0.0], [2.0]], [-1, 1])
    >>> P, q, A, lower, upper = problem.standard_form()
    >>> q
    array([-1., -1.])
    """

    formulation: str
    samples: Gram
    gram: Gram
    signs: NDArray[np.int8]
    terms: QPVectors
    scale: Scale
    labels: NDArray[Any] | None = None
    remedy: str = "lower C"
    n_features: int | None = None
    feature_names: tuple[str, ...] | None = None
    unbounded_error: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of α: (n,), or (2, n) for regression."""
        n = len(self.samples)
        return (n,) if len(self.signs) == n else (2, n)

    @property
    def offset(self) -> float:
        """What was subtracted from the targets, and returns in β₀."""
        return float(self.scale.offset)

    @property
    def is_sphere(self) -> bool:
        """Whether f subtracts K(x, x)."""
        return bool(self.scale.linear_weight)

    @property
    def has_partial_equality(self) -> bool:
        """Whether there is an equality that some variables are not in."""
        return len(self.terms.totals) == 1 and bool(self.terms.group.any())

    @property
    def bounds(self) -> Floats:
        """The upper bound of each α."""
        return np.reshape(np.maximum(self.terms.upper, -self.terms.lower), self.shape)

    def to_signed(self, alpha: Any) -> Floats:
        """c = yα as a new flat array, after checking α."""
        if hasattr(alpha, "alpha"):
            raise TypeError(
                f"Expected an array of α, got a {type(alpha).__name__}. Pass its .alpha."
            )
        alpha = np.asarray(alpha, dtype=np.float64)
        if alpha.shape not in (self.shape, self.signs.shape):
            raise ValueError(f"alpha must have shape {self.shape}, got {alpha.shape}.")
        if not np.isfinite(alpha).all():
            raise ValueError("alpha contains NaN or infinity. Did the solver fail?")
        return np.asarray(alpha.ravel() * self.signs)

    def sum_per_row(self, c: Floats) -> Floats:
        """The coefficient of each row: the sum of its signed multipliers."""
        return c if len(self.shape) == 1 else c.reshape(self.shape).sum(axis=0)

    def require_whole(self) -> None:
        """Refuse to form the whole matrix if it would not fit in memory."""
        size = len(self.signs)
        require_memory(
            WHOLE_DUAL_BYTES_PER_ENTRY * size**2,
            f"The whole dual, a dense {size:,} × {size:,} matrix,",
            "Keep presolve=True, which never forms it, or use fewer rows.",
        )

    def compute_leading_block(self, size: int) -> Floats:
        """The first ``size`` rows and columns of Q."""
        first = np.arange(min(size, len(self.signs)))
        K = self.gram.compute_block(first, first)
        if (features := self.gram.features) is not None:
            # The Gram matrix is of centred rows. With those the equality's multiplier is not β₀.
            shift = features.matvec(features.centre, first) + features.centre @ features.centre / 2
            K += shift + shift[:, None]
        return np.asarray((K + K.T) / 2 * np.outer(self.signs[first], self.signs[first]))

    def standard_form(self) -> StandardForm:
        """The matrices (P, q, A, l, u), in OSQP's notation. P is dense and symmetric.

        Returns
        -------
        tuple
            The problem: minimise ½ αᵀPα + qᵀα subject to l ≤ Aα ≤ u.
        """
        self.require_whole()
        terms = self.terms
        P = self.compute_leading_block(len(self.signs)) + np.diag(terms.ridge)
        equalities = (terms.group == np.arange(len(terms.totals))[:, None]) * self.signs
        A = sp.vstack([sp.csr_matrix(equalities), sp.identity(len(P))], format="csc", dtype=float)
        low = np.r_[terms.totals, np.maximum(terms.lower, -terms.upper) + 0.0]
        high = np.r_[terms.totals, self.bounds.ravel()]
        return StandardForm(P, terms.linear * self.signs, A, low, high)

    def to_cvxpy(self) -> cvxpy.Problem:
        """The whole dual as a minimisation in a flat variable named ``alpha``.

        The constraints are, in order: the equalities (for a classifier ``y @ alpha == 0``, whose
        multiplier is β₀), then ``alpha >= 0``, then ``alpha <= C`` unless every bound is infinite.

        Returns
        -------
        cvxpy.Problem
            A new problem, which the caller may edit.
        """
        import cvxpy as cp

        P, q, A, low, high = self.standard_form()
        groups = len(self.terms.totals)
        # cvxpy needs all of P to be positive semidefinite, rows of zero weight included.
        rows = np.arange(len(self.samples))
        effort: ProofEffort = "none" if self.samples.kernel.assume_psd else "unbounded"
        with use_thread_pool():
            result = determine_convexity(self.samples, rows, zero_sum=False, effort=effort)
        if not result.convex:
            raise ValueError(
                "The kernel is not positive semidefinite, so cvxpy cannot take this dual. "
                "svmqp.solve finds a stationary point."
            )
        alpha = cp.Variable(len(q), name="alpha")
        constraints = [A[g].toarray()[0] @ alpha == low[g] for g in range(groups)]
        constraints.append(alpha >= low[groups:])
        bounds = high[groups:]
        if (finite := np.flatnonzero(np.isfinite(bounds))).size:
            constraints.append(
                (alpha if len(finite) == len(q) else alpha[finite]) <= bounds[finite]
            )
        # cvxpy's own test rejects valid Gram matrices for their rounding.
        objective = cp.quad_form(alpha, cp.psd_wrap(P)) / 2 + q @ alpha
        return cp.Problem(cp.Minimize(objective), constraints)

    def _repr_html_(self) -> str:
        return format_problem_html(self)

    def __repr__(self) -> str:
        return (
            f"DualProblem({self.formulation}, kernel={self.gram.kernel.name}, "
            f"variables={len(self.signs)}, equalities={len(self.terms.totals)})"
        )


def require_problem(problem: Any) -> DualProblem:
    if not isinstance(problem, DualProblem):
        raise TypeError(
            f"Expected a DualProblem, got a {type(problem).__name__}. "
            "Build one with svmqp.dual_problem(X, y)."
        )
    return problem


def format_problem_html(problem: DualProblem) -> str:
    terms, signs = problem.terms, problem.signs
    squared = bool(terms.ridge.any())
    groups = [" over y = +1", " over y = −1"] if len(terms.totals) == 2 else [""]
    equalities = [f"Σ yα = {s:.6g}{over}" for s, over in zip(terms.totals, groups, strict=False)]
    lines = {
        "minimise": f"½ αᵀ{'(Q + D)' if squared else 'Q'}α + pᵀα,  where Qᵢⱼ = yᵢyⱼ K(xᵢ, xⱼ)",
        "subject to": ",  ".join(["0 ≤ α ≤ C", *equalities]),
        "kernel": problem.gram.kernel.name,
        "size": f"{len(signs):,} variables for {len(problem.samples):,} rows",
        "p": _format_range(terms.linear * signs),
        "C": _format_range(problem.bounds),
    }
    if squared:
        lines["D"] = _format_range(terms.ridge)
    if problem.labels is not None and (signs < 0).any():
        for name, sign, label in zip(("y = −1", "y = +1"), (-1, 1), problem.labels, strict=True):
            lines[name] = f"{label}  ({np.count_nonzero(signs == sign):,} of the rows)"
    if problem.feature_names is not None:
        lines["features"] = truncate_items(problem.feature_names)
    title = f"Dual problem: {problem.formulation}"
    return format_html_table(title, lines.items()) + _format_preview(problem)


def _format_range(values: Floats) -> str:
    low, high = (f"{value + 0.0:.6g}".replace("inf", "∞") for value in (values.min(), values.max()))
    return low if low == high else f"from {low} to {high}"


def _format_preview(problem: DualProblem) -> str:
    Q = problem.compute_leading_block(PREVIEW_SIZE)
    title = "Q" if len(Q) == len(problem.signs) else "The corner of Q"
    # Undoing the centring leaves rounding error where an entry is zero.
    Q[np.abs(Q) < DISPLAY_ZERO_TOLERANCE * np.abs(Q).max()] = 0
    rows = ([str(i), *(f"{value + 0.0:.4g}" for value in row)] for i, row in enumerate(Q))
    return format_html_table(title, rows, ["", *map(str, range(len(Q)))])
