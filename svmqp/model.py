"""The decision function f(x) = Σᵢ cᵢ K(xᵢ, x) + β₀, or β·x + β₀. It needs no solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from svmqp.coupling import couple_probabilities
from svmqp.gram.coefficients import compress_coefficients
from svmqp.gram.cpu import MAX_UNPACKED_ROWS
from svmqp.gram.prediction import (
    ComputedCrossGram,
    CrossGram,
    make_cross_gram,
)
from svmqp.kernels import Kernel
from svmqp.kernels.functions import LinearKernel
from svmqp.kernels.inputs import check_samples
from svmqp.kernels.sparse_tiles import Csr
from svmqp.utils.arrays import Floats, Indices, Mask, Samples
from svmqp.utils.parallel import use_thread_pool

# Numbers held at once for a batch of rows, as input or as partial sums: 32 MB.
BATCH_SIZE = 2**22
# Up to this many support vectors in the average class, one product with a sparse matrix of all
# pairs' coefficients is faster than a dense product for each class.
MAX_SPARSE_CLASS_SIZE = 128
# BLAS computes a product of at most this many terms on one thread, whatever its thread limit.
MAX_SERIAL_PRODUCT_SIZE = 2**13
# Smaller log-odds leave the probability at ½, so they must not select a class either.
MIN_LOG_ODDS = 1e-15


class DecisionFunction(ABC):
    """One or more functions f, evaluated together on rows that are already validated."""

    intercept: Floats

    @property
    def depends_on_batch(self) -> bool:
        """Whether a row's values depend on the other rows, so that X must not be split."""
        return False

    def __call__(self, X: Samples) -> Floats:
        """Shape (rows, functions). Threads come from the enclosing ``use_thread_pool``."""
        row_count, step = X.shape[0], max(1, BATCH_SIZE // self._count_numbers_per_row(X))
        if row_count <= step or self.depends_on_batch:
            return self._compute_values(X)
        values = np.empty((row_count, len(self.intercept)))
        for start in range(0, row_count, step):
            values[start : start + step] = self._compute_values(X[start : start + step])
        return values

    def needs_thread_pool(self, X: Samples) -> bool:
        """False if X is evaluated on one thread even without ``use_thread_pool``'s BLAS limit."""
        return True

    def _compute_values(self, X: Samples) -> Floats:
        """Raises on NaN or infinite values, which would still be compared and so give a class."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._evaluate_batch(X)
            values += self.intercept
        if np.count_nonzero(np.isfinite(values)) < values.size:
            raise ValueError(
                "The decision function overflows float64 on some rows of X, so they have no "
                "prediction. Look for huge values, and scale X as the training data were scaled."
            )
        return values

    def _count_numbers_per_row(self, X: Samples) -> int:
        return max(int(X.size // max(X.shape[0], 1)), len(self.intercept))

    @abstractmethod
    def _evaluate_batch(self, X: Samples) -> Floats:
        """f − β₀, in a new float64 array."""


@dataclass(frozen=True, eq=False)
class LinearFunction(DecisionFunction):
    """β·x + β₀, with one row of ``beta`` for each function."""

    beta: Floats
    intercept: Floats

    def needs_thread_pool(self, X: Samples) -> bool:
        return bool(max(X.size, X.shape[0]) * len(self.intercept) > MAX_SERIAL_PRODUCT_SIZE)

    def _evaluate_batch(self, X: Samples) -> Floats:
        return np.asarray(X @ self._transposed)

    @cached_property
    def _transposed(self) -> Floats:
        return np.ascontiguousarray(self.beta.T, np.float64)

    def __reduce__(self) -> tuple[Any, ...]:
        return LinearFunction, (self.beta, self.intercept)


@dataclass(frozen=True, eq=False)
class KernelFunction(DecisionFunction):
    """Σᵢ cᵢ K(xᵢ, x) + β₀, with one row of ``coef`` for each function.

    With ``class_sizes`` there is one function for each pair of classes (0, 1), (0, 2), …, stored
    as LIBSVM stores them: vectors are grouped by class, and the pair (i, j) keeps class i's
    coefficients in row j − 1 of ``coef`` and class j's in row i.
    """

    kernel: Kernel
    vectors: Samples
    coef: Floats
    intercept: Floats
    class_sizes: Indices | None = None
    sphere: bool = False
    """Whether K(x, x) is subtracted, which makes f the squared radius less a squared distance."""

    @property
    def depends_on_batch(self) -> bool:
        return self.kernel.depends_on_batch

    def needs_thread_pool(self, X: Samples) -> bool:
        return (
            X.shape[0] > MAX_UNPACKED_ROWS
            or len(self.intercept) > MAX_SERIAL_PRODUCT_SIZE
            or self.kernel.name == "callable"
        )

    def _evaluate_batch(self, X: Samples) -> Floats:
        gram = self._gram
        if X.shape[0] <= MAX_UNPACKED_ROWS or self._has_small_classes:
            sums = gram.compute_products(X, self._sparse_coef)
        elif self.class_sizes is None:
            sums = gram.compute_sums(X, *self._segments)[0]
        else:
            first, second = self._pairs
            by_class = gram.compute_sums(X, *self._segments)
            sums = (by_class[first, :, second - 1] + by_class[second, :, first]).T
        return sums - gram.compute_diagonal(X)[:, None] if self.sphere else sums

    @property
    def _has_small_classes(self) -> bool:
        sizes = self.class_sizes
        return sizes is not None and self.coef.shape[1] <= MAX_SPARSE_CLASS_SIZE * len(sizes)

    @cached_property
    def _gram(self) -> CrossGram:
        if isinstance(self.kernel, LinearKernel) and self.class_sizes is not None:
            # A pair's coefficients sum to zero, so centring leaves β as it is and cancels less.
            return ComputedCrossGram(self.kernel, self.vectors, centres_vectors=True)
        return make_cross_gram(self.kernel, self.vectors)

    @cached_property
    def _sparse_coef(self) -> Csr:
        return compress_coefficients(self.coef, self.class_sizes)

    @cached_property
    def _segments(self) -> tuple[Floats, Indices]:
        """``coef`` with a row for each vector, and the offset of each class's vectors."""
        sizes = [self.coef.shape[1]] if self.class_sizes is None else self.class_sizes
        return np.array(self.coef.T, np.float64, order="C"), np.cumsum([0, *sizes], dtype=np.intp)

    @cached_property
    def _pairs(self) -> tuple[Indices, ...]:
        return np.triu_indices(len(self.coef) + 1, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        stored = self.kernel, self.vectors, self.coef, self.intercept, self.class_sizes, self.sphere
        return KernelFunction, stored


@dataclass(frozen=True, eq=False)
class Model:
    """What ``to_model`` returns: it predicts, and claims nothing about optimality.

    Attributes
    ----------
    support : the training rows with a non-zero coefficient.
    coef : their coefficients cᵢ.
    beta : the weights, for the linear kernel.
    beta0 : the intercept.
    labels : what a negative and a non-negative f stand for; None for regression.
    """

    function: DecisionFunction
    kernel: Kernel
    support: Indices
    coef: Floats
    beta: Floats | None
    beta0: float
    labels: NDArray[Any] | None
    n_features: int | None

    def decision_function(self, X: Any) -> Floats:
        X = check_samples(X, objects=self.kernel.name == "callable")
        if self.n_features is not None and X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} columns, but the model was built from {self.n_features}."
            )
        with use_thread_pool():
            return self.function(X)[:, 0]

    def predict(self, X: Any) -> NDArray[Any]:
        """The value of f for regression; otherwise its side, where zero counts as positive."""
        values = self.decision_function(X)
        return values if self.labels is None else self.labels[(values >= 0).astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Calibration:
    """The log-odds of each pair's positive class are ``slope`` · f + ``offset``.

    ``present`` marks the classes that had weight. The others have probability zero.
    """

    slope: Floats
    offset: Floats
    present: Mask

    def compute_log_odds(self, values: Floats) -> Floats:
        odds = values * self.slope
        odds += self.offset
        odds[(odds > -MIN_LOG_ODDS) & (odds < MIN_LOG_ODDS)] = 0
        return odds

    def compute_probabilities(self, values: Floats) -> Floats:
        if len(self.present) == 2:
            return np.asarray(expit(self.compute_log_odds(values) * [-1, 1]))
        pairs, classes, slope, offset = self._fitted_pairs
        return couple_probabilities(values[:, pairs], slope, offset, classes, len(self.present))

    @cached_property
    def _fitted_pairs(self) -> tuple[Any, ...]:
        """An index of the pairs of present classes, those classes, and the pairs' sigmoids."""
        pairs: slice | Mask = slice(None)
        if not self.present.all():
            pairs = self.present[np.array(np.triu_indices(len(self.present), 1))].all(axis=0)
        return pairs, self.present.nonzero()[0], self.slope[pairs].copy(), self.offset[pairs].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Calibration, (self.slope, self.offset, self.present)
