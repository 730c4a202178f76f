"""A fitted model as plain arrays, from which its decision function and attributes derive.

Every function is positive on the side of its report's second label. With two classes that is
``classes_[1]``. With more, it is the first class of a pair, or the one class against the rest.
"""

import copy
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.estimators.subproblems import Targets
from svmqp.gram import Features, Gram
from svmqp.gram.coefficients import compress_coefficients
from svmqp.gram.distributed import MAX_LOCAL_ROWS, DistributedGram
from svmqp.kernels import Kernel
from svmqp.kernels.functions import LinearKernel
from svmqp.kernels.inputs import is_mapped, to_dense
from svmqp.kkt.batch import Coefficients, ReportBatch
from svmqp.kkt.check import BETA_ALLOWANCE
from svmqp.model import DecisionFunction, KernelFunction, LinearFunction
from svmqp.utils.arrays import EPSILON, MEGABYTE, Floats, Indices, Samples

# The maximum fraction of a mapped or distributed X that a linear model copies. Such an X may not
# fit in memory, and under some losses nearly every row is a support vector.
MAX_EXTERNAL_SUPPORT_FRACTION = 0.1
# Relative to tol: a bound on the change in f that is not worth a dense β for every class pair.
NEGLIGIBLE_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class SupportVectorModel:
    """f(x) = Σᵢ cᵢ K(xᵢ, x) + β₀, for each of a model's functions.

    Attributes
    ----------
    support : the training row of each support vector.
    vectors : the support vectors. A linear model needs none, and drops them if they are too many.
    coef : c, one row a function, or laid out by class pairs as in ``KernelFunction``.
    intercept : β₀ of each function.
    norms : ‖β‖ of each function, in feature space.
    beta : for the linear kernel, one row of weights a function. Class pairs have None, unless
        rounding makes their sums Σcx too inaccurate.
    class_sizes : the support vectors of each class, if the functions are class pairs.
    sphere : whether K(x, x) is subtracted.
    omitted_support_count : if a stored linear model omitted its support vectors, their number;
        ``support`` and ``coef`` are then empty.
    """

    kernel: Kernel
    support: Indices
    vectors: Samples | None
    coef: Floats
    intercept: Floats
    norms: Floats
    beta: Floats | None = None
    class_sizes: Indices | None = None
    sphere: bool = False
    omitted_support_count: int | None = None

    @property
    def support_count(self) -> int:
        return self.omitted_support_count or len(self.support)

    @property
    def derives_beta(self) -> bool:
        """Whether the kernel is linear, and β is summed from the support vectors on demand."""
        return self.beta is None and isinstance(self.kernel, LinearKernel)

    @cached_property
    def dense_beta(self) -> Floats:
        """β of every function of a linear kernel."""
        if self.beta is not None:
            return self.beta
        # In column order, prediction multiplies by βᵀ without a copy.
        return np.asfortranarray(to_dense(self.sum_support_vectors()))

    def sum_support_vectors(self) -> Any:
        """Σcx of every function, which is sparse if the support vectors are."""
        return build_coefficient_matrix(self.coef, self.class_sizes) @ self.vectors

    def compute_beta(self, output: int) -> Floats:
        """β of one function of a linear kernel, as a new array."""
        if self.beta is not None:
            return np.array(self.beta[output])
        assert self.class_sizes is not None
        assert self.vectors is not None
        ends, beta = self.class_sizes.cumsum(), np.zeros(self.vectors.shape[1])
        # Class i is the first of len(ends) − 1 − i pairs.
        pair_ends = np.arange(len(ends) - 1, 0, -1).cumsum()
        first = int(pair_ends.searchsorted(output, "right"))
        second = len(ends) - (int(pair_ends[first]) - output)
        for own, other in (first, second), (second, first):
            columns = slice(ends[own] - self.class_sizes[own], ends[own])
            beta += self.coef[get_pair_row(own, other), columns] @ self.vectors[columns]
        return beta

    def _is_beta_small(self) -> bool:
        """Whether the linear kernel's β would take no more memory than the model does."""
        if not self.derives_beta or self.vectors is None:
            return False
        return bool(
            len(self.intercept) * self.vectors.shape[1] <= self.vectors.size + self.coef.size
        )

    @cached_property
    def function(self) -> DecisionFunction:
        if not self.sphere and (self.beta is not None or self._is_beta_small()):
            return LinearFunction(self.dense_beta, self.intercept)
        sizes = self.class_sizes if len(self.intercept) > 1 else None
        return KernelFunction(
            self.kernel, self.vectors, self.coef, self.intercept, sizes, self.sphere
        )


@dataclass(frozen=True, eq=False)
class BetaSource:
    """``model.compute_beta`` for reports, whose pickles must not contain the support vectors."""

    model: SupportVectorModel

    def __call__(self, output: int) -> Floats:
        return self.model.compute_beta(output)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_copy_row, self.model.dense_beta)

    def __deepcopy__(self, memo: dict[int, Any]) -> BetaSource:
        return BetaSource(copy.deepcopy(self.model, memo))


def get_pair_row(own: Any, other: Any) -> Any:
    """The row of ``coef`` in which a class keeps its coefficients against another."""
    return other - (other > own)


def build_coefficient_matrix(coef: Floats, class_sizes: Indices | None) -> Any:
    """A sparse matrix with one row for each function and one column for each support vector."""
    data, indices, indptr = compress_coefficients(coef, class_sizes)
    return sp.csr_array((data, indices, indptr), (len(indptr) - 1, coef.shape[1]))


def assemble_model(
    gram: Gram,
    reports: ReportBatch,
    intercept: Floats,
    cache_size: float,
    pair_targets: Targets | None = None,
) -> SupportVectorModel:
    """Gather the solved subproblems into one model.

    ``intercept`` has an entry for every function; one that no subproblem fits stays that constant.
    With ``pair_targets`` the functions are the pairs of those classes.
    """
    data, coefficients = reports.batch.subproblems, reports.list_coefficients()
    indices, rows, values = coefficients
    support, class_sizes = np.bincount(rows).nonzero()[0], None
    if pair_targets is None:
        row_count, coef_rows = len(intercept), data.outputs[indices]
    else:
        codes, row_count = pair_targets.y, pair_targets.class_count - 1
        support_codes, own, (first, second) = codes[support], codes[rows], np.asarray(data.sides).T
        support = support[support_codes.argsort(kind="stable")]
        class_sizes = np.bincount(support_codes, minlength=row_count + 1)
        coef_rows = get_pair_row(own, (first + second)[indices] - own)
    columns = np.empty(len(gram), np.intp)
    columns[support] = np.arange(len(support))
    coef = np.zeros((row_count, len(support)))
    coef[coef_rows, columns[rows]] = values

    intercept = intercept.copy()
    intercept[data.outputs] = reports.get_column("beta0")
    features, stores_vectors = gram.features, _should_store_vectors(gram, len(support), cache_size)
    vectors = gram.get_samples(support) if stores_vectors else None
    has_pairs = class_sizes is not None and len(intercept) > 1
    if features is not None and not (has_pairs and stores_vectors and _can_sum_beta(gram, reports)):
        beta, norms = _compute_betas(features, reports, coefficients, len(intercept))
    else:
        beta, norms = None, np.zeros(len(intercept))
        norms[data.outputs] = reports.compute_norms()
    model = SupportVectorModel(
        gram.kernel, support, vectors, coef, intercept, norms, beta, class_sizes
    )
    if features is not None:
        reports.set_beta_source(BetaSource(model))
    return model


def attach_betas(gram: Gram, reports: ReportBatch) -> None:
    """For the linear kernel, supply the β of reports from which no model is assembled."""
    if gram.features is not None and len(reports.stored) < len(reports):
        function_count = int(reports.batch.subproblems.outputs.max()) + 1
        coefficients = reports.list_coefficients()
        beta = _compute_betas(gram.features, reports, coefficients, function_count)[0]
        reports.set_beta_source(partial(_copy_row, beta))


def _compute_betas(
    features: Features, reports: ReportBatch, coefficients: Coefficients, function_count: int
) -> tuple[Floats, Floats]:
    """β of each function, and its norm."""
    data, (indices, rows, values) = reports.batch.subproblems, coefficients
    # In column order, prediction multiplies by βᵀ without a copy.
    beta = np.zeros((function_count, len(features.centre)), order="F")
    starts, norms = indices.searchsorted(np.arange(len(data) + 1)).tolist(), np.zeros(len(beta))
    for index, output in enumerate(data.outputs.tolist()):
        part, report = slice(starts[index], starts[index + 1]), reports.stored.get(index)
        weights = features.rmatvec(rows[part], values[part]) if report is None else report.beta
        assert weights is not None
        # A strided write is slow, and on wide sparse rows most weights are zero.
        columns = (weights != 0).nonzero()[0]
        beta[output][columns] = weights = weights[columns]
        norms[output] = math.sqrt(weights @ weights)
    return beta, norms


def _copy_row(matrix: Floats, index: int) -> Floats:
    return np.array(matrix[index])


def _can_sum_beta(gram: Gram, reports: ReportBatch) -> bool:
    """Whether Σcx gives the same f as each refined β, which only the general solver has."""
    if not reports.stored or gram.features is None:
        return True
    radius = math.sqrt(gram.diagonal.max()) + float(np.linalg.norm(gram.features.centre))
    return all(
        BETA_ALLOWANCE * EPSILON * np.abs(report.coef).sum() * radius**2
        <= NEGLIGIBLE_FRACTION * report.tol * report.unit
        for report in reports.stored.values()
    )


def _should_store_vectors(gram: Gram, count: int, cache_size: float) -> bool:
    """A linear model needs none, so it copies them only if that is cheap."""
    if gram.features is None:
        return True
    is_many = count > max(MAX_LOCAL_ROWS, MAX_EXTERNAL_SUPPORT_FRACTION * len(gram))
    if is_many and (isinstance(gram, DistributedGram) or is_mapped(getattr(gram, "X", None))):
        return False
    return 8 * gram.features.entries * count <= cache_size * MEGABYTE
