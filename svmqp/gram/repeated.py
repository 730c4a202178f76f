"""The Gram matrix of regression, in which each row has two variables."""

import numpy as np

from svmqp.gram.base import Features, Gram, select_indices
from svmqp.utils.arrays import Floats, Indices, Precision, Samples


class RepeatedGram(Gram):
    """Entry t stands for row ``index[t]`` of ``base``. A repeated row is computed only once."""

    def __init__(self, base: Gram, index: Indices) -> None:
        self.base, self.index = base, index
        self.kernel, self.value_error = base.kernel, base.value_error
        self.cost_model = base.cost_model

    def _compute_diagonal(self) -> Floats:
        return self.base.diagonal[self.index]

    def get_samples(self, rows: Indices) -> Samples:
        return self.base.get_samples(self.index[rows])

    @property
    def features(self) -> Features | None:
        return self.base.take(self.index).features if self.base.features else None

    def compute_block(
        self, rows: Indices, columns: Indices, precision: Precision = np.float64
    ) -> Floats:
        return self.base.compute_block(self.index[rows], self.index[columns], precision)

    def fill_block(self, rows: Indices, columns: Indices, out: Floats) -> None:
        self.base.fill_block(self.index[rows], self.index[columns], out)

    def compute_product(
        self,
        columns: Indices,
        coef: Floats,
        rows: Indices | None = None,
        precision: Precision = np.float64,
        absolute: bool = False,
    ) -> Floats:
        index, product = select_indices(self.index, rows), np.empty(len(self.base))
        distinct = self._find_distinct_rows(index)
        product[distinct] = self.base.compute_product(
            self.index[columns], coef, distinct, precision, absolute
        )
        return product[index]

    def compute_rows(self, rows: Indices, out: Floats) -> None:
        base_rows = np.empty((len(rows), len(self.base)), out.dtype)
        self.base.compute_rows(self.index[rows], base_rows)
        base_rows.take(self.index, axis=1, out=out, mode="clip")

    def extend_product(
        self, known: Indices, values: Floats, columns: Indices, coef: Floats, precision: Precision
    ) -> Floats:
        index = self.index
        product = self.base.extend_product(index[known], values, index[columns], coef, precision)
        return product[index]

    def take(self, rows: Indices) -> Gram:
        index = self.index[rows]
        distinct = self._find_distinct_rows(index)
        if len(distinct) == len(index):
            return self.base.take(index)
        return RepeatedGram(self.base.take(distinct), np.searchsorted(distinct, index))

    def compute_row_hashes(self) -> Indices | None:
        hashes = self.base.compute_row_hashes()
        return None if hashes is None else hashes[self.index]

    def _find_distinct_rows(self, index: Indices) -> Indices:
        used = np.zeros(len(self.base), bool)
        used[index] = True
        return np.flatnonzero(used)
