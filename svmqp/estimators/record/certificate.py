"""The "certificate" of a record: for each field of the report, its value in every part."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from svmqp.estimators.expansion import BetaSource, SupportVectorModel
from svmqp.estimators.record.columns import pack_column, unpack_column
from svmqp.kkt import ConstrainedReport, KKTReport, MulticlassReport
from svmqp.kkt.report import ROW_FIELDS, defer_beta, list_values

# Spelled out, so that a change to the report cannot alter the format unnoticed.
TEXT_FIELDS = ("status", "convexity")
FLOAT_FIELDS = (
    *("max_violation", "tol", "floor", "stationarity_beta", "stationarity_beta0"),
    *("primal_feasibility", "dual_feasibility", "complementary_slackness"),
    *("primal_objective", "dual_objective", "duality_gap", "beta0", "margin", "factor", "unit"),
    "kernel_rounding",
)
PAIR_FIELDS = {
    "beta0_interval": ("beta0_low", "beta0_high"),
    "required": ("required_negative", "required_positive"),
}
LABEL_COLUMNS = ("negative_label", "positive_label")
"""Indices into the certificate's "labels"."""
COUNT_FIELDS = ("row_count", "support_count", "free_count", "bounded_count")
"""With ``separates_classes``, what replaces the per-row fields."""
CONSTRAINT_FLOAT_FIELDS = ("constraint_feasibility", "constraint_slackness")
CONSTRAINT_ARRAY_FIELDS = ("bound_multipliers", "multipliers", "binding")

ROUNDED_FIELDS = (
    *("max_violation", "floor", "stationarity_beta0", "primal_feasibility"),
    "complementary_slackness",
)
"""With more than ``MAX_EXACT_PART_COUNT`` parts, negligible values of these keep two digits."""
MAX_EXACT_PART_COUNT = 256
NEGLIGIBLE_FRACTION_OF_TOL = 1e-3

FUNCTION_BETA = "function"
"""The value of "beta" if each part's β is the corresponding row of the decision function's."""


def build_certificate_record(
    report: KKTReport | MulticlassReport, model: SupportVectorModel | None, include_rows: bool
) -> dict[str, Any]:
    parts = report.parts
    is_constrained = isinstance(parts[0], ConstrainedReport)
    collect_field = functools.partial(list_values, parts)
    columns = {name: collect_field(name) for name in TEXT_FIELDS}
    for name in (*FLOAT_FIELDS, "epsilon", *(CONSTRAINT_FLOAT_FIELDS if is_constrained else ())):
        columns[name] = [None if value is None else float(value) for value in collect_field(name)]
    for name, column_names in PAIR_FIELDS.items():
        pairs = np.array(collect_field(name), float)
        columns.update(zip(column_names, pairs.T.tolist(), strict=True))
    if not include_rows:
        columns |= {name: collect_field(name) for name in (*COUNT_FIELDS, "separates_classes")}
        if len(parts) > MAX_EXACT_PART_COUNT:
            limit = NEGLIGIBLE_FRACTION_OF_TOL * parts[0].tol
            columns |= {name: _round_below(columns[name], limit) for name in ROUNDED_FIELDS}
    labels = None
    if parts[0].labels is not None:
        labels, indices = _index_labels(np.concatenate(collect_field("labels")))
        columns.update(zip(LABEL_COLUMNS, (indices[::2], indices[1::2]), strict=True))
    return {
        "multiclass": isinstance(report, MulticlassReport),
        "part_count": len(parts),
        "columns": {name: pack_column(values) for name, values in columns.items()},
        "deltas": None,
        "labels": labels,
        "beta": _pack_beta(parts, model),
        "constraints": (
            {name: collect_field(name) for name in CONSTRAINT_ARRAY_FIELDS}
            if is_constrained
            else None
        ),
        "rows": {name: collect_field(name) for name in ROW_FIELDS} if include_rows else None,
    }


def restore_certificate(
    record: dict[str, Any], model: SupportVectorModel | None
) -> KKTReport | MulticlassReport:
    count, beta = record["part_count"], record["beta"]
    columns = {name: unpack_column(column, count) for name, column in record["columns"].items()}
    for name, (first, second) in PAIR_FIELDS.items():
        columns[name] = list(zip(columns.pop(first), columns.pop(second), strict=True))
    columns["labels"] = [None] * count
    if record["labels"] is not None:
        indices = np.transpose([columns.pop(name) for name in LABEL_COLUMNS])
        columns["labels"] = list(record["labels"][indices])
    columns["beta"] = list(beta) if isinstance(beta, np.ndarray) else [None] * count
    columns |= (record["constraints"] or {}) | (record["rows"] or {})
    # The constructor would require the per-row fields.
    kind = KKTReport if record["constraints"] is None else ConstrainedReport
    parts = tuple(object.__new__(kind) for _ in range(count))
    for part, values in zip(parts, zip(*columns.values(), strict=True), strict=True):
        vars(part).update(zip(columns, values, strict=True))
    if isinstance(beta, str) and model is not None:
        compute_beta = BetaSource(model)
        for index, part in enumerate(parts):
            defer_beta(part, functools.partial(compute_beta, index))
    return MulticlassReport(parts) if record["multiclass"] else parts[0]


def _round_below(values: list[float], limit: float) -> list[float]:
    """Further digits are rounding noise, which would prevent a dictionary encoding."""
    return [float(f"{value:.1e}") if value < limit else value for value in values]


def _index_labels(labels: Any) -> tuple[Any, list[int]]:
    """The distinct labels, and each label's index among them. None prevents sorting them."""
    first_offsets: dict[Any, int] = {}
    offsets = [first_offsets.setdefault(label, i) for i, label in enumerate(labels.tolist())]
    distinct, indices = np.unique(offsets, return_inverse=True)
    return labels[distinct], indices.tolist()


def _pack_beta(parts: Sequence[KKTReport], model: SupportVectorModel | None) -> Any:
    if model is not None and model.derives_beta and len(parts) == len(model.intercept):
        return FUNCTION_BETA
    if parts[0].beta is None:
        return None
    stacked = np.array([part.beta for part in parts])
    is_shared = model is not None and model.beta is not None and np.array_equal(stacked, model.beta)
    return FUNCTION_BETA if is_shared else stacked
