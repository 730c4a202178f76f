"""Kernel values that are kept in memory for reuse, within ``cache_size``."""

from typing import NamedTuple

import numpy as np

from svmqp.gram.base import Gram
from svmqp.gram.stored import StoredGram
from svmqp.utils.arrays import MEGABYTE, Floats, Indices, Precision, Samples

# A fit reads about a quarter of the matrix, so fewer fits than this do not repay storing it.
MIN_FIT_COUNT = 4
# Nanoseconds a value, at about 35 dense features. A cheaper one is computed as fast as it is read.
MIN_VALUE_TIME_FLOAT32 = 1.0
# Nanoseconds a value, over all fits, from which float64 values repay their memory too.
MIN_VALUE_TIME_FLOAT64 = 50
# Nanoseconds a value, below which gathering a float64 block is no faster than computing it.
MIN_BLOCK_VALUE_TIME = 2.5
# Of cache_size, for a whole matrix. The last fold of one γ can overlap the first of the next.
CACHE_FRACTION = 0.5


class KernelColumnCache(NamedTuple):
    """Kernel values that a presolve has computed, in float32."""

    rows: Floats
    """K[t, :] for each stored variable t."""
    slot: Indices
    """Each variable's row in the cache, or −1."""

    @property
    def row_count(self) -> int:
        return int(self.slot.max()) + 1


class CachedGram(Gram):
    """Serves the presolve from ``single``, a float32 copy, and all else from ``exact``.

    Reading memory is the whole cost of a stored matrix, so half the bytes take half the time.
    """

    cost_model = StoredGram.cost_model

    def __init__(self, source: Gram, exact: Gram, single: Gram) -> None:
        self.source, self.exact, self.single = source, exact, single
        self.kernel, self.index, self.value_error = source.kernel, source.index, source.value_error

    def _compute_diagonal(self) -> Floats:
        return self.exact.diagonal

    def compute_block(
        self, rows: Indices, columns: Indices, precision: Precision = np.float64
    ) -> Floats:
        return self._select_gram(precision).compute_block(rows, columns, precision)

    def compute_product(
        self,
        columns: Indices,
        coef: Floats,
        rows: Indices | None = None,
        precision: Precision = np.float64,
        absolute: bool = False,
    ) -> Floats:
        return self._select_gram(precision).compute_product(
            columns, coef, rows, precision, absolute
        )

    def compute_products(
        self, columns: Indices, coefs: Floats, rows: Indices | None = None
    ) -> Floats:
        return self.exact.compute_products(columns, coefs, rows)

    def fill_block(self, rows: Indices, columns: Indices, out: Floats) -> None:
        self._select_gram(out.dtype.type).fill_block(rows, columns, out)

    def take(self, rows: Indices) -> CachedGram:
        return CachedGram(self.source.take(rows), self.exact.take(rows), self.single.take(rows))

    def get_samples(self, rows: Indices) -> Samples:
        return self.source.get_samples(rows)

    def locate_rows(self, rows: Indices) -> tuple[Gram, Indices]:
        return self.source.locate_rows(rows)

    def compute_row_hashes(self) -> Indices | None:
        return self.source.compute_row_hashes()

    def _select_gram(self, precision: Precision) -> Gram:
        return self.single if precision is np.float32 else self.exact


def cache_gram(gram: Gram, fit_count: int, cache_size: float, is_exact: bool = False) -> Gram:
    """``gram`` for ``fit_count`` fits: stored, if reading its values is cheaper than computing.

    ``is_exact`` says that the fits read only float64 blocks.
    """
    bytes_per_value = CACHE_FRACTION * cache_size * MEGABYTE / len(gram) ** 2
    worthwhile = (
        fit_count >= MIN_FIT_COUNT and gram.cost >= MIN_VALUE_TIME_FLOAT32 and gram.features is None
    )
    if not worthwhile or bytes_per_value < 4:
        return gram

    def build_stored(matrix: Floats) -> Gram:
        return StoredGram(gram.kernel, matrix, gram.get_samples)

    repays_float64 = fit_count * gram.cost >= MIN_VALUE_TIME_FLOAT64
    # If only one precision fits, recomputing float64 values costs more than converting them.
    prefers_float64 = is_exact or (repays_float64 and bytes_per_value < 12)
    if prefers_float64 and bytes_per_value >= 8 and gram.cost >= MIN_BLOCK_VALUE_TIME:
        exact = build_stored(gram.to_array(np.float64))
        return CachedGram(gram, exact, exact)
    if is_exact:
        return gram
    if bytes_per_value < 12 or not repays_float64:
        return CachedGram(gram, gram, build_stored(gram.to_array(np.float32)))
    matrix = gram.to_array(np.float64)
    with np.errstate(over="ignore"):  # The presolve does not use float32 for such values.
        return CachedGram(gram, build_stored(matrix), build_stored(matrix.astype(np.float32)))
