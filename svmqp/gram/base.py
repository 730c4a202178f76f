"""``Gram``: the matrix Kᵢⱼ = K(xᵢ, xⱼ), available in pieces."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from svmqp.kernels.dense_tiles import PANEL_WIDTH, write_transposed
from svmqp.kernels.functions import Kernel, TiledKernel
from svmqp.utils.arrays import EPSILON, Floats, Indices, Precision, Samples
from svmqp.utils.parallel import call_locked, parallel_map, raise_if_cancelled

# Kernel values computed per call: 2 MB.
MAX_VALUES_PER_CALL = 2**18


class CostModel(NamedTuple):
    """Estimates in nanoseconds for one float32 value, and where the values come from."""

    value: float
    """To compute or read it on one core."""
    setup: float = 0.0
    """What a fit has spent on it to build or validate a stored matrix."""
    stored: bool = False
    """Whether the values are read from memory."""
    remote: bool = False
    """Whether workers compute the values, so that a column would have to be transferred."""


class Gram(ABC):
    """A symmetric kernel matrix. Solvers and the checker reach the data only through this."""

    kernel: Kernel
    index: Indices
    """The row of the underlying data for each row of this matrix."""
    cost_model: CostModel
    value_error: float = EPSILON
    """Relative error of the values as they were supplied."""
    asymmetry: float = 0.0
    """The largest relative difference between Kᵢⱼ and Kⱼᵢ, if it exceeds float64 rounding."""
    max_proof_bytes: float = math.inf
    """The memory that a fit may use to prove convexity."""
    expected_fit_count: int = 1
    """The number of a search's fits that share one proof of convexity."""

    def __len__(self) -> int:
        return len(self.index)

    @abstractmethod
    def _compute_diagonal(self) -> Floats: ...

    @abstractmethod
    def compute_block(
        self, rows: Indices, columns: Indices, precision: Precision = np.float64
    ) -> Floats:
        """K[rows, columns], as a new array."""

    @abstractmethod
    def compute_product(
        self,
        columns: Indices,
        coef: Floats,
        rows: Indices | None = None,
        precision: Precision = np.float64,
        absolute: bool = False,
    ) -> Floats:
        """K[rows, columns] @ coef, or the same with |K|. The result is always float64."""

    @abstractmethod
    def take(self, rows: Indices) -> Gram:
        """The Gram matrix of distinct ``rows``: a class pair, a fold, an active set. No copy."""

    @abstractmethod
    def get_samples(self, rows: Indices) -> Samples:
        """What the kernel needs of ``rows`` to pair them with new data."""

    def compute_products(
        self, columns: Indices, coefs: Floats, rows: Indices | None = None
    ) -> Floats:
        """K[rows, columns] @ coef in float64, for each row of ``coefs``. They share the values."""
        rows = select_indices(np.arange(len(self)), rows)
        products = np.zeros((len(coefs), len(rows)))
        for part in split_rows(len(columns), len(rows)):
            raise_if_cancelled()
            products += coefs[:, part] @ self.compute_block(columns[part], rows)
        return products

    def to_array(self, precision: Precision) -> Floats:
        """All of K, computing only one of Kᵢⱼ and Kⱼᵢ."""
        n = len(self)
        matrix = np.empty((n, n), precision)

        def fill_panel(left: int) -> None:
            columns = np.arange(left, min(left + PANEL_WIDTH, n))
            block = self.compute_block(np.arange(left, n), columns, precision)
            matrix[left:, left : left + PANEL_WIDTH] = block
            write_transposed(block, matrix, left, left)

        parallel_map(fill_panel, range(0, n, PANEL_WIDTH))
        return matrix

    def compute_rows(self, rows: Indices, out: Floats) -> None:
        """out = K[rows, :], in the precision of ``out``."""
        self.fill_block(rows, np.arange(len(self)), out)

    def fill_block(self, rows: Indices, columns: Indices, out: Floats) -> None:
        """out = K[rows, columns], in the precision of ``out``, which must be contiguous."""
        out[:] = self.compute_block(rows, columns, out.dtype.type)

    def extend_product(
        self, known: Indices, values: Floats, columns: Indices, coef: Floats, precision: Precision
    ) -> Floats:
        """K[:, columns] @ coef, given its ``values`` in the rows ``known``."""
        product = np.full(len(self), np.nan)
        product[known] = values
        rest = np.flatnonzero(np.isnan(product))
        product[rest] = self.compute_product(columns, coef, rest, precision)
        return product

    def compute_row_hashes(self) -> Indices | None:
        """A 64-bit hash that is equal for equal samples, if they can be compared."""
        return None

    @property
    def cost(self) -> float:
        """Nanoseconds to produce one float32 value, roughly."""
        return self.cost_model.value

    @property
    def rounding(self) -> float:
        """The relative error of a computed value, in eps. A power multiplies it by the degree."""
        return max(self.kernel.parameters.degree, 1) if isinstance(self.kernel, TiledKernel) else 1

    @property
    def features(self) -> Features | None:
        """The rows themselves, where K = XXᵀ."""
        return None

    @cached_property
    def diagonal(self) -> Floats:
        return self._compute_diagonal()

    def locate_rows(self, rows: Indices) -> tuple[Gram, Indices]:
        """The matrix that this one was taken from, and the indices of ``rows`` in it."""
        return self, rows

    @property
    def proofs(self) -> ProofCache:
        """The results of convexity tests. Unlike ``cached_property``, this is atomic."""
        cache: ProofCache = vars(self).setdefault("_proofs", ProofCache())
        return cache


class Features(ABC):
    """The rows xᵢ − centre behind a linear kernel, for methods that work with β.

    It precedes ``Gram`` among the base classes, so that products go through β = Xᵀc.
    """

    centre: Floats
    entries: float
    """Stored values in an average row."""

    @property
    def features(self) -> Features:
        return self

    def compute_product(
        self,
        columns: Indices,
        coef: Floats,
        rows: Indices | None = None,
        precision: Precision = np.float64,
        absolute: bool = False,
    ) -> Floats:
        return self.matvec(self.rmatvec(columns, coef, absolute), rows, absolute)

    def compute_products(
        self, columns: Indices, coefs: Floats, rows: Indices | None = None
    ) -> Floats:
        return np.array([self.compute_product(columns, coef, rows) for coef in coefs])

    @abstractmethod
    def matvec(self, beta: Floats, rows: Indices | None = None, absolute: bool = False) -> Floats:
        """xᵢ·β for each row, or |xᵢ|·β."""

    @abstractmethod
    def rmatvec(self, rows: Indices, coef: Floats, absolute: bool = False) -> Floats:
        """Σᵢ coefᵢ xᵢ, or Σᵢ coefᵢ |xᵢ|."""

    @abstractmethod
    def compute_moment(self, rows: Indices, weights: Floats) -> Floats:
        """Σᵢ weightsᵢ xᵢxᵢᵀ, for weights ≥ 0."""


class ProofCache:
    """Convexity results for one matrix. Threads that need the same test wait for one run."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.RLock] = {}
        self._results: dict[Hashable, Any] = {}

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        def look_up() -> Any:
            if key not in self._results:
                self._results[key] = compute()
            return self._results[key]

        result: Result = call_locked(self._locks.setdefault(key, threading.RLock()), look_up)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return ProofCache, ()


def split_rows(rows: int, columns: int) -> list[slice]:
    """Row slices of a rows × columns matrix, of at most ``MAX_VALUES_PER_CALL`` values each."""
    if columns == 0:
        return []
    step = max(1, MAX_VALUES_PER_CALL // columns)
    return [slice(start, start + step) for start in range(0, rows, step)]


def select_indices(index: Indices, rows: Indices | None) -> Indices:
    """index[rows], where None means every row."""
    return index if rows is None else index[rows]
