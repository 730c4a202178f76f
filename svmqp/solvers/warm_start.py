"""Starting from the solution of a related problem.

A start affects only the run time: the solver makes it feasible, and the result is checked.

    α    follows its bound, so that bounded rows stay bounded when C or a weight changes
    Kc   is the previous one, scaled alike, plus the columns whose coefficient changed otherwise

Recomputing Kc would cost a large fraction of a cold fit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from svmqp.formulation import DualProblem, QPVectors
from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.chunk import ChunkLayout
from svmqp.gram.cached import KernelColumnCache
from svmqp.kkt import KKTReport
from svmqp.kkt.batch import ReportBatch
from svmqp.kkt.screening import get_estimated_values
from svmqp.solvers.iterate import Iterate
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled

# Nanoseconds. A cheaper product is simply computed.
MIN_REUSED_WORK = 300_000
# Rows on which a reused Kc is verified. Another kernel or other data show in nearly every row.
PROBE_COUNT = 8
# Relative to the largest Kc: the error that the presolve's own float32 would make.
PROBE_TOLERANCE = 1e-6


class WarmStart(NamedTuple):
    alpha: Any = None
    """Any α of the problem's shape."""
    products: Floats | None = None
    """An estimate of Kc in each row."""
    candidates: Mask | None = None
    """The variables that are expected to be non-zero, on which a cold presolve starts."""


class PreviousFit(NamedTuple):
    """Problem p of a batch starts from ``reports[indices[p]]``, or cold if that index is −1."""

    reports: Sequence[KKTReport]
    indices: Indices
    has_same_rows: bool = False
    """Whether each problem has the rows and the signs of the one that it starts from."""

    def get_report(self, index: int) -> KKTReport | None:
        return None if self.indices[index] < 0 else self.reports[self.indices[index]]

    def gather_start(self, batch: ProblemBatch, layout: ChunkLayout) -> tuple[Floats, Floats]:
        """For each variable of a chunk, its previous c and the bound that it had."""
        data, indices, reports = batch.subproblems, layout.indices, self.reports
        bounds = batch.terms.upper[layout.variables] - batch.terms.lower[layout.variables]
        if self.has_same_rows and isinstance(reports, ReportBatch):
            old, sources = reports.batch, self.indices[indices]
            shifts = old.subproblems.offsets[sources] - data.offsets[indices]
            sizes = np.diff(layout.offsets)
            variables = layout.variables + (batch.variables_per_row * shifts).repeat(sizes)
            is_warm = (sources >= 0).repeat(sizes)
            variables *= is_warm
            old_bounds = old.terms.upper[variables] - old.terms.lower[variables]
            return reports.c[variables] * is_warm, old_bounds
        c = np.zeros(len(bounds))
        for index, start, stop in zip(indices, layout.offsets, layout.offsets[1:], strict=False):
            if (report := self.get_report(index)) is not None:
                variables, rows = batch.get_variables(index), data.list_rows(index)
                signs = batch.signs[variables].reshape(*report.alpha.shape[:-1], len(rows))
                order = layout.variables[start:stop] - variables.start
                new_bounds = np.empty(signs.size)
                new_bounds[order] = bounds[start:stop]
                alpha = _transfer_alpha(report, rows, signs, new_bounds.reshape(signs.shape))[0]
                c[start:stop] = (signs * alpha).ravel()[order]
        return c, bounds


class PresolveState(NamedTuple):
    """What one problem of a chain hands to the next, which has the same rows and another C."""

    terms: QPVectors
    c: Floats
    products: Floats
    """Kc, as the presolve's running gradient has it."""
    cache: KernelColumnCache | None
    optimised_c: Floats | None = None
    """c after the optimiser's step, for which Kc is not known."""

    @classmethod
    def from_iterate(
        cls, terms: QPVectors, iterate: Iterate, cache: KernelColumnCache | None
    ) -> PresolveState:
        products = iterate.gradient - terms.linear - terms.ridge * iterate.c
        return cls(terms, iterate.c.copy(), products, cache)

    def compute_start(self, terms: QPVectors) -> tuple[Floats, Floats | None]:
        """c scaled with the bounds of ``terms``, and Kc if those all changed by one factor."""
        previous = np.abs(self.c)
        alpha = scale_with_bounds(
            previous, self.terms.upper - self.terms.lower, terms.upper - terms.lower
        )
        factor = alpha.sum() / (previous.sum() or 1)
        is_uniform = (np.abs(alpha - factor * previous) <= 1e-9 * alpha).all()
        # Under a tiny C the gradient is all q, and what was left of Kc is rounding.
        is_uniform &= np.abs(self.products).max() > 1e-8 * np.abs(self.terms.linear).max()
        return np.copysign(alpha, self.c), factor * self.products if is_uniform else None

    def get_solution_for(self, terms: QPVectors) -> Floats | None:
        """The optimised c, if ``terms`` differ only in bounds that it does not reach."""
        old, c = self.terms, self.optimised_c
        if c is None:
            return None
        is_inside = np.abs(c) < np.minimum(old.upper - old.lower, terms.upper - terms.lower)
        pairs = (old.linear, terms.linear), (old.ridge, terms.ridge), (old.totals, terms.totals)
        return c if is_inside.all() and all(np.array_equal(*pair) for pair in pairs) else None


@compiled
def scale_with_bounds(alpha: Floats, old_bounds: Floats, bounds: Floats) -> Floats:
    """α under new ``bounds``, such that bounded variables stay bounded. All arrays are flat."""
    # With no variable at its bound, C had no effect on α.
    is_bounded, scaled = False, np.empty(len(alpha))
    for t in range(len(alpha)):
        is_bounded |= 0 < old_bounds[t] <= alpha[t]
    for t in range(len(alpha)):
        scales = is_bounded and 0 < old_bounds[t] < np.inf and bounds[t] < np.inf
        scaled[t] = min(alpha[t] / old_bounds[t] * bounds[t] if scales else alpha[t], bounds[t])
    return scaled


def build_warm_start(
    problem: DualProblem, rows: Indices | None, previous: KKTReport | None
) -> WarmStart:
    """``rows`` and ``previous.rows``, both ascending, say which rows the two fits share."""
    if previous is None:
        return WarmStart()
    rows = np.arange(len(problem.samples)) if rows is None else rows
    signs = problem.signs.reshape(problem.shape)
    alpha, old, new = _transfer_alpha(previous, rows, signs, problem.bounds)
    return WarmStart(alpha, _reuse_products(problem, previous, old, new, alpha))


def _transfer_alpha(
    previous: KKTReport, rows: Indices, signs: Floats, bounds: Floats
) -> tuple[Floats, Indices, Indices]:
    """α for a problem on ``rows``, and the old and the new index of each row that both have."""
    old_rows = np.arange(previous.alpha.shape[-1]) if previous.rows is None else previous.rows
    indices = np.minimum(np.searchsorted(rows, old_rows), len(rows) - 1)
    old = np.flatnonzero(rows[indices] == old_rows)
    new, alpha = indices[old], np.zeros(signs.shape)
    arrays = previous.alpha[..., old], previous.bounds[..., old], bounds[..., new]
    is_same_side = previous.signs[..., old] == signs[..., new]
    scaled = scale_with_bounds(*map(np.ravel, arrays)).reshape(is_same_side.shape)
    alpha[..., new] = scaled * is_same_side
    return alpha, old, new


def _reuse_products(
    problem: DualProblem, previous: KKTReport, old: Indices, new: Indices, alpha: Floats
) -> Floats | None:
    """Kc for ``alpha``, or None unless the previous fit had the same kernel values."""
    gram, coef = problem.samples, problem.sum_per_row(problem.to_signed(alpha))
    support = np.flatnonzero(coef)
    is_cheap = len(gram) * len(support) * gram.cost < MIN_REUSED_WORK
    if is_cheap or gram.features is not None or not len(get_estimated_values(previous)):
        return None
    old_coef, products = np.zeros(len(gram)), np.zeros(len(gram))
    old_coef[new] = previous.coef[old]
    products[new] = get_estimated_values(previous)[old] - previous.beta0
    old_support = np.flatnonzero(old_coef)
    if not len(old_support):
        return None
    # Support rows have float64 values, which screened rows may lack.
    probes = old_support[:: len(old_support) // PROBE_COUNT + 1]
    exact = gram.compute_block(probes, old_support) @ old_coef[old_support]
    if not np.abs(products[probes] - exact).max() <= PROBE_TOLERANCE * np.abs(exact).max():
        return None
    factor = np.median(coef[old_support] / old_coef[old_support])
    changed = np.flatnonzero(~np.isclose(coef, factor * old_coef, rtol=1e-12, atol=0))
    if len(changed) > len(support) / 2:
        return None
    products *= factor
    products += gram.compute_product(changed, (coef - factor * old_coef)[changed])
    added = np.setdiff1d(np.arange(len(gram)), new, assume_unique=True)
    products[added] = gram.compute_product(support, coef[support], added)
    return products
