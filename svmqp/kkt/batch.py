"""The reports of a batch of problems, and the flat arrays that a model is assembled from."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.chunk import ChunkLayout
from svmqp.formulation.problem import Scale
from svmqp.gram import Gram
from svmqp.gram.base import split_rows
from svmqp.gram.coefficients import allocate_block, multiply_block
from svmqp.gram.convexity import NOT_TESTED, ConvexityResult
from svmqp.kernels.sparse_tiles import Csr
from svmqp.kkt.check import RowValues, build_report
from svmqp.kkt.chunk import CERTIFICATE_COLUMNS, ChunkSolution
from svmqp.kkt.conditions import Certificate
from svmqp.kkt.report import STATUSES, KKTReport, MulticlassReport, Status, defer_beta
from svmqp.kkt.screening import get_estimated_values
from svmqp.utils.arrays import Floats, Indices, Mask

UNSOLVED = -1
_NEGATIVE_MARGIN, _POSITIVE_MARGIN = map(
    Scale._fields.index, ("negative_margin", "positive_margin")
)
# The table's columns that are also fields of a report. Its unit is in another scale.
_COLUMNS = {
    name: column
    for column, name in enumerate(CERTIFICATE_COLUMNS)
    if name in KKTReport.__dataclass_fields__ and name not in ("unit", "epsilon")
}


class Coefficients(NamedTuple):
    """The non-zero coefficients of a batch, ascending by problem and then by row."""

    indices: Indices
    rows: Indices
    values: Floats


class ReportBatch(Sequence[KKTReport]):
    """One report for each problem of ``batch``, which is built on access from flat arrays.

    Attributes
    ----------
    statuses : each problem's index in ``STATUSES``, or ``UNSOLVED``.
    stored : the reports that the general solver has supplied, by problem.
    built : the other reports that have been read.
    c : the signed multipliers of all problems.
    table : as in ``ChunkSolution``. An unsolved problem has NaN, and so has a stored one in the
        columns that ``get_column`` does not supply.
    slack, decision_values : as in ``ChunkSolution``, for the problems that are not stored.
    compute_beta : for the linear kernel, takes the index of a function and returns its β.
    """

    def __init__(self, batch: ProblemBatch) -> None:
        self.batch, self.statuses = batch, np.full(len(batch), UNSOLVED, np.int8)
        self.stored: dict[int, KKTReport] = {}
        self.built: dict[int, KKTReport] = {}
        self.c = np.zeros(len(batch.signs))
        self.table = np.full((len(batch), len(CERTIFICATE_COLUMNS)), np.nan)
        self.decision_values = self.slack = np.empty(0)
        self.compute_beta: Callable[[int], Floats] | None = None
        self.tol, self.convexity = np.nan, NOT_TESTED

    def set_beta_source(self, compute_beta: Callable[[int], Floats]) -> None:
        self.compute_beta, self.built = compute_beta, {}

    def prepare_for_chunks(self, tol: float, convexity: ConvexityResult) -> None:
        self.tol, self.convexity = tol, convexity
        self.slack = np.zeros(len(self.c))
        self.decision_values = np.zeros(len(self.batch.subproblems.y))

    def write_chunk(self, layout: ChunkLayout, solution: ChunkSolution, statuses: Indices) -> None:
        self.c[layout.variables], self.slack[layout.variables] = solution.c, solution.slack
        self.decision_values[layout.entries] = solution.decision_values
        self.table[layout.indices], self.statuses[layout.indices] = solution.table, statuses

    def __len__(self) -> int:
        return len(self.statuses)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return tuple(self[i] for i in index)
        return self.stored.get(index) or self.built.get(index) or self._build_report(index)

    def _build_report(self, index: int) -> KKTReport:
        batch = self.batch
        data = self.batch.subproblems
        *fields, floor = self.table[index].tolist()
        variables = batch.get_variables(index)
        values = self.decision_values[data.get_entries(index)]
        arrays = batch.signs[variables], self.c[variables], self.slack[variables]
        self.built[index] = report = build_report(
            Certificate(*fields),
            RowValues(batch.get_terms(index), *arrays, values),
            Scale(*batch.scales[index].tolist()),
            self.convexity,
            status=STATUSES[self.statuses[index]],
            tol=self.tol,
            floor=floor,
            beta=None,
            labels=batch.get_labels(index),
            rows=data.get_rows(index),
        )
        if self.compute_beta is not None:
            defer_beta(report, functools.partial(self.compute_beta, int(data.outputs[index])))
        return report

    def __setitem__(self, index: int, report: KKTReport) -> None:
        rows = self.batch.subproblems.get_rows(index)
        self.stored[index] = report if rows is None else copy.replace(report, rows=rows)
        self.statuses[index] = STATUSES.index(report.status)
        self.c[self.batch.get_variables(index)] = (report.signs * report.alpha).ravel()
        for name, column in _COLUMNS.items():
            self.table[index, column] = getattr(report, name)

    @property
    def is_solved(self) -> Mask:
        return np.asarray(self.statuses != UNSOLVED)

    def has_status(self, status: Status) -> Mask:
        return np.asarray(self.statuses == STATUSES.index(status))

    def mark_stopped(self, indices: Indices) -> None:
        """Give these problems the status "stopped", unless theirs is worse."""
        self.statuses[indices] = np.maximum(self.statuses[indices], STATUSES.index("stopped"))
        self.built = {}
        for index, report in self.stored.items():
            self.stored[index] = copy.replace(report, status=STATUSES[self.statuses[index]])

    def get_column(self, name: str) -> Floats:
        """A scalar field of every report; NaN for an unsolved problem. It is a view."""
        return self.table[:, _COLUMNS[name]]

    def list_values(self, name: str) -> list[Any]:
        """A field of every report. A classifier's scalar fields need no report to be built."""
        if name == "status":
            return [STATUSES[code] for code in self.statuses.tolist()]
        column = None if self.batch.subproblems.classes is None else self._derive_column(name)
        if column is None:
            return [getattr(report, name) for report in self]
        values: list[Any] = column.tolist() if isinstance(column, np.ndarray) else column
        for index, report in (self.built | self.stored).items():
            values[index] = getattr(report, name)
        return values

    def _derive_column(self, name: str) -> Any:
        """What ``_build_report`` would give each problem of a classifier; None if not derived."""
        batch, count = self.batch, len(self)
        data, terms = batch.subproblems, batch.terms

        def read_columns(*names: str) -> Floats:
            return self.table[:, [CERTIFICATE_COLUMNS.index(each) for each in names]]

        def count_entries(mask: Mask) -> Indices:
            return data.sum_entries(mask).astype(np.intp)

        def count_free() -> Indices:
            return count_entries((terms.lower < self.c) & (self.c < terms.upper))

        derivations: dict[str, Callable[[], Any]] = {
            "convexity": lambda: [self.convexity.convexity] * count,
            "kernel_rounding": lambda: [self.convexity.rounding] * count,
            "tol": lambda: [self.tol] * count,
            "epsilon": lambda: [None] * count,
            "unit": lambda: read_columns("unit", "factor").prod(axis=1),
            "beta0_interval": lambda: read_columns("beta0_low", "beta0_high"),
            "required": lambda: batch.scales[:, [_NEGATIVE_MARGIN, _POSITIVE_MARGIN]],
            "labels": lambda: list(map(data.get_labels, range(count))),
            "separates_classes": lambda: count_entries(batch.signs < 0) > 0,
            "row_count": lambda: data.sizes,
            "support_count": lambda: count_entries(self.c != 0),
            "free_count": count_free,
            "bounded_count": lambda: count_entries(self.c != 0) - count_free(),
        }
        if name in derivations:
            return derivations[name]()
        return self.get_column(name) if name in _COLUMNS else None

    def compute_norms(self) -> Floats:
        """‖β‖ of every problem, in feature space."""
        widths = self.batch.scales[:, _NEGATIVE_MARGIN] + self.batch.scales[:, _POSITIVE_MARGIN]
        return np.asarray(np.where(widths, widths, 2.0) / self.get_column("margin"))

    def list_coefficients(self) -> Coefficients:
        """The non-zero ``coef`` of every report. An unsolved problem has none."""
        data, coef = self.batch.subproblems, self.c
        if self.batch.variables_per_row == 2:
            coef = coef[self.batch.signs > 0] + coef[self.batch.signs < 0]
        coef = coef * data.broadcast(np.fmax(self.get_column("factor"), 0))
        entries = (coef != 0).nonzero()[0]  # NumPy searches a mask several times faster.
        return Coefficients(*data.locate_entries(entries), coef[entries])

    def get_decision_values(self) -> Floats:
        """Those of every report, with the entries of ``Subproblems``."""
        data = self.batch.subproblems
        values = self.decision_values.copy() if len(self.slack) else np.zeros(len(data.y))
        for index, report in self.stored.items():
            values[data.get_entries(index)] = get_estimated_values(report)
        return values

    def to_report(self, is_multiclass: bool) -> KKTReport | MulticlassReport:
        """The report of a whole model."""
        report: KKTReport | MulticlassReport = MulticlassReport(self) if is_multiclass else self[0]
        return report


def compute_decision_values(
    gram: Gram, batches: Sequence[ReportBatch], rows: Indices, training_rows: Indices | None = None
) -> Floats:
    """f on ``rows`` for the solved ``batches`` of the same subproblems, which share kernel values.

    Returns the shape (batches, problems, rows). ``training_rows`` are the rows of ``gram`` on which
    the batches were formulated, if not all.
    """
    data, features = batches[0].batch.subproblems, gram.features
    intercepts = np.concatenate([reports.get_column("beta0") for reports in batches])
    parts = [reports.list_coefficients() for reports in batches]
    parts = [part._replace(indices=part.indices + i * len(data)) for i, part in enumerate(parts)]
    functions, support_rows, coef = map(np.concatenate, zip(*parts, strict=True))
    # A refined β is more accurate than its coefficients, and cheaper to evaluate.
    betas = {
        step * len(data) + index: report.beta
        for step, reports in enumerate(batches)
        for index, report in reports.stored.items()
        if features is not None and report.beta is not None
    }
    if betas:
        is_kept = ~np.isin(functions, list(betas))
        functions, support_rows, coef = functions[is_kept], support_rows[is_kept], coef[is_kept]
    values = np.zeros((len(rows), len(intercepts)))
    if len(coef):
        is_support = np.bincount(support_rows) > 0
        support, columns = is_support.nonzero()[0], (is_support.cumsum() - 1)[support_rows]
        support = support if training_rows is None else training_rows[support]
        starts = functions.searchsorted(np.arange(len(intercepts) + 1))
        matrix = Csr(coef, columns.astype(np.uint32), starts)
        if data.rows is None:
            dense = sp.csr_array(tuple(matrix), (len(intercepts), len(support))).toarray()
            values += gram.compute_products(support, dense, rows).T
        else:
            for part in split_rows(len(rows), len(support)):
                block, buffer = allocate_block(len(support), len(rows[part]))
                gram.fill_block(support, rows[part], block)
                multiply_block(matrix, buffer, values[part], 0, len(intercepts))
        if features is not None and features.centre.any():
            # That kernel is the one of the centred rows.
            shifts = features.matvec(features.centre, support)[columns]
            intercepts += np.bincount(functions, coef * shifts, len(intercepts))
    if features is not None:
        for function, beta in betas.items():
            values[:, function] = features.matvec(beta, rows) + features.centre @ beta
    values += intercepts
    return values.T.reshape(len(batches), len(data), len(rows))
