"""Deciding rows in float32, so that the checker spends float64 only where it can matter.

A row with α = 0 that is proven to lie outside its margin has no slack and no residual, and adds
nothing to β₀ or to either objective. The certificate therefore equals that of a float64 pass.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from svmqp.formulation import DualProblem
from svmqp.gram.cpu import ComputedGram
from svmqp.gram.enclosure import SUM_ERROR, StoredColumns, can_enclose, enclose_product
from svmqp.kkt.conditions import fill_gradient, find_multipliers
from svmqp.kkt.report import KKTReport
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.parallel import get_thread_count, use_thread_pool

# Nanoseconds by ``Gram.cost``. A cheaper product does not repay the bounds.
MIN_SCREENED_WORK = 700_000
# Margins. Nearer rows get float64 values, from which a solver can continue.
MIN_CLEARANCE = 0.01
# Margins. If the bounds could be wider, about this many rows first test whether they pay.
MAX_UNTESTED_ERROR, PROBE_COUNT = 0.3, 100
# A report's copy of X may be this multiple of its per-row fields and the support vectors.
MAX_COPY_RATIO, ROW_FIELD_COUNT = 20, 5


class ScreenedProduct(NamedTuple):
    """``values`` is Kc: in float32 on ``rows``, for which ``compute_exact`` gives it in float64."""

    values: Floats
    rows: Indices
    estimates: Floats
    compute_exact: Callable[[], Floats]


class ScreenedReport(KKTReport):
    """Computes the float64 ``decision_values`` of the screened rows when they are first read."""

    @classmethod
    def from_report(cls, report: KKTReport, product: ScreenedProduct) -> Self:
        screened = object.__new__(cls)
        state = vars(screened)
        state.update(vars(report))
        state.update(estimated_values=state.pop("decision_values"), product=product)
        return screened

    @functools.cached_property
    def decision_values(self) -> Floats:
        state = vars(self)
        if (product := state.get("product")) is None:  # Another thread has just computed them.
            return np.asarray(state["decision_values"])
        values: Floats = state["estimated_values"].copy()
        values[product.rows] += self.factor * (product.compute_exact() - product.estimates)
        state.update(decision_values=values, product=None)
        return values

    def __replace__(self, /, **changes: Any) -> Self:
        """Unlike ``dataclasses.replace``, this reads no field."""
        replaced = object.__new__(type(self))
        vars(replaced).update(vars(self) | changes)
        return replaced

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the values, and no training row."""
        return KKTReport, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


def get_estimated_values(report: KKTReport) -> Floats:
    """``decision_values`` at no cost: rows that are outside their margin may be from float32."""
    values: Floats | None = vars(report).get("estimated_values")
    return report.decision_values if values is None else values


def compute_screened_product(
    problem: DualProblem, c: Floats, support: Indices, coef: Floats, stored: StoredColumns | None
) -> ScreenedProduct | Floats:
    """Kc, where c is ``coef`` on the rows ``support``; a plain array if it is all in float64."""
    terms, gram = problem.terms, problem.samples
    if not (can_enclose(gram) and _should_screen(gram, len(support)) and coef.any()):
        return gram.compute_product(support, coef)
    # A row without weight is held out, so its value is about to be read.
    is_at_zero = (c == 0) & ((terms.lower == 0) != (terms.upper == 0))
    is_candidate = is_at_zero.reshape(-1, len(gram)).all(axis=0)
    rows, exact_rows = np.flatnonzero(is_candidate), np.flatnonzero(~is_candidate)
    values = np.zeros(len(gram))
    values[exact_rows] = gram.compute_product(support, coef, exact_rows)
    gradient = np.empty(len(c))
    fill_gradient(terms, c, values, gradient)
    b = find_multipliers(terms, c, gradient).value
    unit = problem.scale.compute_unit(b)
    # Otherwise b, or the unit, would depend on the rows that are still missing.
    is_free = (terms.lower < c) & (c < terms.upper)
    is_determined = np.bincount(terms.group[is_free], minlength=len(b)).all()
    is_determined &= unit <= problem.scale.variance_unit

    def screen_rows(rows: Indices) -> tuple[Floats, Mask]:
        estimates, low, high = enclose_product(gram, support, coef, rows, stored)
        variables = rows + np.arange(0, len(c), len(gram))[:, None]
        offsets = terms.linear[variables] + b[terms.group[variables]]
        clearance = np.where(problem.signs[variables] > 0, offsets + low, -(offsets + high))
        return estimates, (clearance > MIN_CLEARANCE * unit).all(axis=0)

    estimates, is_decided = np.zeros(len(rows)), np.zeros(len(rows), bool)
    if (
        is_determined
        and len(rows)
        and (
            SUM_ERROR * np.abs(coef).sum() < MAX_UNTESTED_ERROR * unit
            or screen_rows(rows[:: len(rows) // PROBE_COUNT | 1])[1].mean() > 0.5
        )
    ):
        estimates, is_decided = screen_rows(rows)
    values[rows[~is_decided]] = gram.compute_product(support, coef, rows[~is_decided])
    if not is_decided.any():
        return values
    rows, estimates, thread_count = rows[is_decided], estimates[is_decided], get_thread_count()
    values[rows] = estimates
    compute_exact = functools.partial(
        _compute_product, gram.take_snapshot(), support, coef, rows, thread_count
    )
    return ScreenedProduct(values, rows, estimates, compute_exact)


def _should_screen(gram: ComputedGram, support_count: int) -> bool:
    row_count, entries = len(gram), gram.rows.entries
    retained_size = support_count * entries + ROW_FIELD_COUNT * row_count
    return (
        (row_count - support_count) * support_count * gram.cost >= MIN_SCREENED_WORK
        and row_count * entries <= MAX_COPY_RATIO * retained_size
        and not gram.rows.is_mapped
    )


def _compute_product(
    gram: ComputedGram, support: Indices, coef: Floats, rows: Indices, thread_count: int
) -> Floats:
    with use_thread_pool(thread_count):
        return gram.compute_product(support, coef, rows)
