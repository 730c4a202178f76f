"""What the checker found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from svmqp.gram.convexity import Convexity
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.html import format_html_table, truncate_items

type Status = Literal["optimal", "stationary", "imprecise", "stopped", "violated"]
STATUSES: tuple[Status, ...] = get_args(Status.__value__)
"""From best to worst."""

CONVEXITIES: tuple[Convexity, ...] = get_args(Convexity.__value__)
"""From best to worst."""

CONDITIONS = {
    "stationarity_beta": "stationarity in beta",
    "stationarity_beta0": "stationarity in beta0",
    "primal_feasibility": "primal feasibility",
    "dual_feasibility": "dual feasibility",
    "complementary_slackness": "complementary slackness",
}

ROW_FIELDS = ("alpha", "bounds", "slack", "signs", "decision_values", "targets", "ridge", "rows")
"""The fields with an entry for each training row, which a stored model omits."""

# Printed reports are ASCII, so that a stream in any encoding accepts them.
_ASCII_SYMBOLS = str.maketrans({"β": "beta", "₀": "0", "ε": "epsilon"})
# The number of pairs of ten classes. With more parts, only the worst are shown.
MAX_DISPLAYED_PARTS = 45


@dataclass(frozen=True)
class MissingAttribute:
    """A non-data descriptor: reading raises ``message`` unless the instance has its own value."""

    message: str

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(self.message)


@dataclass(frozen=True, eq=False, repr=False)
class KKTReport:
    """The certificate of one binary problem. It prints as a table.

    If ``time_limit`` left no time for the check, the residuals are inf, and ``decision_values``,
    ``slack`` and ``margin`` are NaN. The report of a stored model has no per-sample fields.

    Attributes
    ----------
    status : str
        "optimal"; "stationary" (the kernel is indefinite, or its convexity was not tested);
        "imprecise" (the rounding floor is too high); "stopped" (by a limit or callback); or
        "violated".
    optimal : bool
        Whether ``status`` is "optimal".
    max_violation : float
        The largest of the five residuals.
    tol : float
        The violation that was allowed.
    floor : float
        The violation that float64 rounding alone can cause; an upper estimate when under ``tol``.
    stationarity_beta : float
        The distance of β from Σαᵢyᵢxᵢ beyond rounding, in margins.
    stationarity_beta0 : float
        The residual of Σαᵢyᵢ = 0 relative to Σαᵢ, and likewise for other equalities.
    primal_feasibility : float
        How far a sample with α < C lies inside its margin, in margins.
    dual_feasibility : float
        How far an α lies outside [0, C], as a fraction of the largest α.
    complementary_slackness : float
        How far a sample with α > 0 lies outside its margin, in margins.
    primal_objective, dual_objective : float
        An upper and a lower bound on the optimal objective.
    duality_gap : float
        Their difference, relative to the larger.
    convexity : str
        "known" from the kernel's formula; "proven" over all samples; "assumed" with
        ``assume_psd=True``; "not tested"; or "indefinite".
    kernel_rounding : float
        The relative error in the kernel values that the proof allowed for.
    alpha, bounds, slack : ndarray
        α, its upper bounds and ξ, of shape (n_samples,), or (2, n_samples) for regression.
    signs : ndarray
        The sign y = ±1 of each α.
    coef : ndarray of shape (n_samples,)
        The coefficients cᵢ in f(x) = Σ cᵢ K(xᵢ, x) + β₀.
    decision_values : ndarray of shape (n_samples,)
        The value of f on each sample.
    support, free, bounded : ndarray of int
        The indices with α > 0, with 0 < α < C, and with α = C.
    row_count, support_count, free_count, bounded_count : int
        The number of samples, and the lengths of ``support``, ``free`` and ``bounded``.
    roles : ndarray of str
        For each sample "zero", "free", "bounded" or "unweighted".
    violations : ndarray
        The largest residual of each α.
    clearance : ndarray
        For each α, how far f is beyond its margin.
    has_rows : bool
        Whether the per-sample fields are present.
    beta : ndarray of shape (n_features,) or None
        The weights, for the linear kernel.
    beta0 : float
        The intercept, averaged over the free support vectors.
    beta0_interval : tuple of float
        All optimal intercepts; wider than a point only without free support vectors.
    margin : float
        The width 2/‖β‖ in feature space; (m₊ + m₋)/‖β‖ with class margins.
    epsilon : float or None
        Half the width of the tube, for regression.
    labels : tuple or None
        The negative and the positive label. In one-vs-rest, None stands for the rest.
    rows : ndarray of int or None
        For a pair of classes, the index in X of each sample.
    parts : tuple of KKTReport
        The report itself, so that binary and multiclass fits can be read alike.
    factor : float
        The model's coefficients are factor · y · α; 1 except for ν-SVC and SVDD.
    required : tuple of float
        The y·f(x), or y·(f(x) − target), that the negative and the positive side require.
    unit : float
        The change in f that a violation of 1 represents.
    targets : ndarray or None
        The regression targets.
    ridge : ndarray or None
        For a squared loss, the diagonal D; at the optimum ξ = Dα.
    min_alpha, epsilon_offsets : float or ndarray
        For ``make_kernel_problem``, the lower bounds of α, and each row's ε minus ``epsilon``,
        which is the first row's.

    Examples
    --------
    >>> import svmqp
    >>> report = svmqp.SVC(kernel="linear").fit([[0.0], [2.0], [5.0]], [0, 1, 1]).kkt_
    >>> print(report.status, report.support, round(report.margin, 3))
    optimal [0 1] 2.0
    """

    status: Status
    max_violation: float
    tol: float
    floor: float
    stationarity_beta: float
    stationarity_beta0: float
    primal_feasibility: float
    dual_feasibility: float
    complementary_slackness: float
    primal_objective: float
    dual_objective: float
    duality_gap: float
    alpha: Floats
    bounds: Floats
    slack: Floats
    signs: NDArray[np.int8]
    decision_values: Floats
    beta: Floats | None
    beta0: float
    beta0_interval: tuple[float, float]
    margin: float
    factor: float
    epsilon: float | None
    labels: NDArray[Any] | None
    rows: Indices | None = None
    required: tuple[float, float] = (1.0, 1.0)
    unit: float = 1.0
    targets: Floats | None = None
    ridge: Floats | None = None
    convexity: Convexity = "known"
    kernel_rounding: float = 0.0
    min_alpha: Floats | float = 0.0
    epsilon_offsets: Floats | float = 0.0

    @property
    def optimal(self) -> bool:
        return self.status == "optimal"

    @property
    def parts(self) -> tuple[KKTReport, ...]:
        """The report itself, so that binary and multiclass fits can be read alike."""
        return (self,)

    @property
    def has_rows(self) -> bool:
        """False if the model was stored without its per-row fields. ``audit`` rebuilds them."""
        return "alpha" in vars(self)

    # A stored report has the values of the cached properties instead of the per-row fields.
    @cached_property
    def row_count(self) -> int:
        return int(self.alpha.shape[-1])

    @cached_property
    def support_count(self) -> int:
        return len(self.support)

    @cached_property
    def free_count(self) -> int:
        return len(self.free)

    @cached_property
    def bounded_count(self) -> int:
        return len(self.bounded)

    @property
    def support(self) -> Indices:
        """The rows with α > 0."""
        return _select_rows(self.alpha > 0)

    @property
    def bounded(self) -> Indices:
        """The support vectors with α = C."""
        return _select_rows(
            (self.alpha > 0) & ((self.alpha >= self.bounds) | (self.alpha <= self.min_alpha))
        )

    @property
    def free(self) -> Indices:
        """The support vectors with 0 < α < C, which lie on the margin."""
        return _select_rows((self.alpha > self.min_alpha) & (self.alpha < self.bounds))

    @property
    def roles(self) -> NDArray[Any]:
        """For each row "zero", "free" or "bounded"; "unweighted" if it was left out."""
        roles = np.where(np.atleast_2d(self.bounds).any(axis=0), "zero", "unweighted")
        roles[self.free], roles[self.bounded] = "free", "bounded"
        return roles

    @property
    def coef(self) -> Floats:
        """Each row's coefficient in f(x) = Σᵢ coefᵢ K(xᵢ, x) + β₀."""
        coef = self.factor * self.signs * self.alpha
        return np.asarray(coef if coef.ndim == 1 else coef.sum(axis=0))

    @cached_property
    def separates_classes(self) -> bool:
        """False for regression and outlier detection."""
        return self.labels is not None and bool((self.signs < 0).any())

    @property
    def clearance(self) -> Floats:
        """For each α, how far f is beyond its margin; −ξ inside it."""
        values = self.decision_values - (0 if self.targets is None else self.targets)
        required = np.where(self.signs < 0, *self.required) - self.epsilon_offsets
        return np.asarray(self.signs * values - required)

    @property
    def violations(self) -> Floats:
        """For each α, the worst of primal and dual feasibility and complementary slackness."""
        alpha, ridge = self.alpha, 0 if self.ridge is None else self.ridge
        residual = (self.clearance + ridge * alpha) / self.unit
        max_alpha = np.abs(alpha).max() or 1
        outside_box = np.maximum(self.min_alpha - alpha, alpha - self.bounds) / max_alpha
        inside, outside = -residual * (alpha < self.bounds), residual * (alpha > self.min_alpha)
        return np.asarray(np.max([inside, outside, outside_box], axis=0, initial=0) + 0.0)

    def to_frame(self) -> Any:
        """A pandas table with each sample's f(x), α, role, slack and violation.

        Returns
        -------
        pandas.DataFrame
            A row for each sample. It requires the ``tables`` extra.
        """
        return build_sample_table(self)

    def _repr_html_(self) -> str:
        return format_report_html(self)

    def summary(self) -> dict[str, str]:
        """The lines of the printed table.

        Returns
        -------
        dict
            The text of each line, by its label.
        """
        low, high = self.beta0_interval
        allowed = f"tol {self.tol:g}, floor {self.floor:.0e}"
        lines = {
            "max violation": f"{self.max_violation:.1e}  ({allowed})",
            **{f"  {label}": f"{getattr(self, name):.1e}" for name, label in CONDITIONS.items()},
            "primal objective": f"{self.primal_objective:.10g}",
            "dual objective": f"{self.dual_objective:.10g}",
            "duality gap": f"{self.duality_gap:.1e}",
            "support vectors": f"{self.support_count:,} of {self.row_count:,}  "
            f"({self.free_count:,} free, {self.bounded_count:,} bounded)",
            "β₀": f"{self.beta0:.6g}"
            + (f"  (any in [{low:.6g}, {high:.6g}])" if low < high else ""),
        }
        if self.convexity != "known":
            allowance = f"  (allowing for rounding of {self.kernel_rounding:.0e} in K)"
            lines["convexity"] = self.convexity + (allowance if self.kernel_rounding else "")
        if self.epsilon is None:
            return lines | {"margin": f"{self.margin:.6g}"}
        return lines | {"ε": f"{self.epsilon:.6g}"}

    def __repr__(self) -> str:
        return _format_table(self.status, self.summary())


# Set after the dataclass has taken its defaults, so that an omitted field never reads as None.
for _name in ROW_FIELDS:
    _message = (
        f"This report has no {_name}: a stored model omits the fields that describe its training "
        "rows. Rebuild them with svmqp.audit(model, X, y), or store them with "
        "svmqp.save(model, path, include_training_data=True)."
    )
    setattr(KKTReport, _name, MissingAttribute(_message))


class _DeferredBeta:
    """A non-data descriptor, which only reports that went through ``defer_beta`` reach."""

    def __get__(self, report: Any, owner: type | None = None) -> Any:
        return self if report is None else vars(report)["compute_beta"]()


KKTReport.beta = _DeferredBeta()  # type: ignore[assignment]


def defer_beta(report: KKTReport, compute_beta: Callable[[], Floats]) -> None:
    """Have ``report.beta`` computed when it is read: wide rows make it large."""
    vars(report).pop("beta", None)
    vars(report)["compute_beta"] = compute_beta


@dataclass(frozen=True, eq=False, repr=False)
class MulticlassReport:
    """The certificate of a multiclass fit: the worst case over its binary problems.

    Attributes
    ----------
    parts : sequence of KKTReport
        A report for each pair of classes, or in one-vs-rest for each class, that has weight.
    status : str
        The worst status.
    optimal : bool
        Whether every part is optimal.
    max_violation, duality_gap : float
        The largest over the parts.
    has_rows : bool
        Whether the per-sample fields are present.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> report = svmqp.SVC().fit(X, y).kkt_
    >>> report.status, len(report.parts)
    ('optimal', 3)
    """

    parts: Sequence[KKTReport]

    @property
    def status(self) -> Status:
        return max(set(list_values(self.parts, "status")), key=STATUSES.index)

    @property
    def optimal(self) -> bool:
        return self.status == "optimal"

    @property
    def has_rows(self) -> bool:
        return hasattr(self.parts, "list_values") or all(part.has_rows for part in self.parts)

    @property
    def max_violation(self) -> float:
        return float(max(list_values(self.parts, "max_violation")))

    @property
    def duality_gap(self) -> float:
        return float(max(list_values(self.parts, "duality_gap")))

    def to_frame(self) -> Any:
        """The tables of all parts, indexed by part and row.

        Returns
        -------
        pandas.DataFrame
            A row for each sample. It requires the ``tables`` extra.
        """
        return build_multiclass_table(self)

    def _repr_html_(self) -> str:
        return format_multiclass_html(self)

    def summary(self) -> dict[str, str]:
        """The lines of the printed table.

        Returns
        -------
        dict
            The text of each line, by its label.
        """
        optimal_count = list_values(self.parts, "status").count("optimal")
        convexity = max(set(list_values(self.parts, "convexity")), key=CONVEXITIES.index)
        return {
            "optimal parts": f"{optimal_count} of {len(self.parts)}",
            "max violation": f"{self.max_violation:.1e}",
            "duality gap": f"{self.duality_gap:.1e}",
            **({} if convexity == "known" else {"convexity": convexity}),
        }

    def __repr__(self) -> str:
        return _format_table(self.status, self.summary())


def list_values(parts: Sequence[KKTReport], name: str) -> list[Any]:
    """A field of every part. A ``ReportBatch`` supplies most without building the parts."""
    if hasattr(parts, "list_values"):
        return list(parts.list_values(name))
    return [getattr(part, name) for part in parts]


def _select_rows(mask: Mask) -> Indices:
    return np.flatnonzero(mask if mask.ndim == 1 else mask.any(axis=0))


def _format_table(status: Status, lines: dict[str, str]) -> str:
    lines = {name.translate(_ASCII_SYMBOLS): value for name, value in lines.items()}
    width = max(map(len, lines))
    rows = (f"  {name:<{width}}  {value}" for name, value in lines.items())
    return "\n".join([f"KKT report: {status}", *rows])


def format_report_html(report: KKTReport) -> str:
    lines = report.summary()
    if report.beta is not None:
        lines["β"] = truncate_items([f"{weight:.6g}" for weight in report.beta])
    if report.separates_classes:
        lines["classes"] = format_part_name(report)
    return format_html_table(f"KKT report: {report.status}", lines.items())


def format_multiclass_html(report: MulticlassReport) -> str:
    parts, title = report.parts, "Parts"
    if len(parts) > MAX_DISPLAYED_PARTS:
        title = f"The worst {MAX_DISPLAYED_PARTS} of {len(parts):,} parts"
        parts = (*sorted(parts, key=lambda part: (part.optimal, -part.max_violation)),)
    header = "classes", "status", "max violation", "duality gap", "free", "bounded", "margin"
    rows = (
        (
            format_part_name(part),
            part.status,
            f"{part.max_violation:.1e}",
            f"{part.duality_gap:.1e}",
            f"{part.free_count:,}",
            f"{part.bounded_count:,}",
            f"{part.margin:.4g}",
        )
        for part in parts[:MAX_DISPLAYED_PARTS]
    )
    summary = format_html_table(f"KKT report: {report.status}", report.summary().items())
    return summary + format_html_table(title, rows, header)


def get_class_names(report: KKTReport) -> list[str]:
    """The negative and the positive class."""
    assert report.labels is not None
    return ["the rest" if label is None else str(label) for label in report.labels]


def format_part_name(report: KKTReport) -> str:
    negative, positive = get_class_names(report)
    return f"{positive} (+) against {negative} (−)"


def build_sample_table(report: KKTReport) -> Any:
    alpha, bounds, slack, violations = map(
        np.atleast_2d, (report.alpha, report.bounds, report.slack, report.violations)
    )
    columns: dict[str, Any] = {}
    if report.targets is not None:
        columns["target"] = report.targets
    elif report.labels is not None and report.separates_classes:
        columns["label"] = report.labels[(report.signs > 0).astype(np.intp)]
        columns["y"] = report.signs
    names = ["alpha"] if len(alpha) == 1 else ["alpha_above", "alpha_below"]
    columns |= {
        "decision_value": report.decision_values,
        **dict(zip(names, alpha, strict=True)),
        "bound": bounds[0],
        "role": report.roles,
        "slack": slack.sum(axis=0),
        "violation": violations.max(axis=0),
    }
    return _import_pandas().DataFrame(columns, index=report.rows).rename_axis("row")


def build_multiclass_table(report: MulticlassReport) -> Any:
    tables = [build_sample_table(part) for part in report.parts]
    return _import_pandas().concat(tables, keys=range(len(tables)), names=["part"])


def _import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_frame needs pandas. Install the extra svmqp[tables].") from error
    return pandas
