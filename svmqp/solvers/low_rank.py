"""A pivoted incomplete Cholesky factor K ≈ GᵀG, whose rank grows on demand."""

import numpy as np

from svmqp.gram import Gram
from svmqp.gram.repeated import RepeatedGram
from svmqp.solvers.cholesky import PANEL_WIDTH
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.parallel import parallel_map

# Relative to a row's diagonal entry: a smaller residual is rounding error.
MIN_RESIDUAL = 1e-14
# The rows among which one block of pivots is chosen.
CANDIDATE_COUNT = 128
# Relative to the largest residual. A smaller pivot would amplify rounding error in other rows.
MIN_PIVOT = 1e-3
# Rows and columns of G in one product.
TILE_HEIGHT, TILE_WIDTH = 256, 4096


def split_repeated_rows(gram: Gram) -> tuple[Gram, Indices]:
    """The Gram matrix of the distinct rows, and each variable's row in it."""
    if isinstance(gram, RepeatedGram):
        return gram.base, gram.index
    return gram, np.arange(len(gram))


class LowRankFactor:
    """``matrix`` is G, of at most ``capacity`` entries; ``residuals`` is diag(K − GᵀG)."""

    def __init__(self, gram: Gram, capacity: int) -> None:
        self.gram, self.rank, self.residuals = gram, 0, gram.diagonal.copy()
        self._buffer = np.empty(min(capacity, len(gram) ** 2))
        self._rng = np.random.default_rng(0)

    @property
    def matrix(self) -> Floats:
        return self._get_rows(0, self.rank)

    def extend(self, tolerance: float, max_rank: int) -> bool:
        """Add rows until no residual exceeds ``tolerance``. Return False if that needs more than
        ``max_rank`` rows or the capacity."""
        size = len(self.gram)
        max_rank = min(max_rank, len(self._buffer) // size)
        limits = np.maximum(MIN_RESIDUAL * np.abs(self.gram.diagonal), max(tolerance, 1e-300))
        while (excess := self.residuals / limits).max() > 1:
            if self.rank >= max_rank:
                return False
            # The largest residuals belong to neighbouring rows, so the choice is randomised.
            scores = excess * self._rng.exponential(size=size) ** 3
            scores[excess.argmax()] = np.inf
            candidates = np.argsort(-scores)[:CANDIDATE_COUNT]
            threshold = max(MIN_PIVOT * excess.max(), 1) / 2
            self._add_pivots(candidates, threshold * limits[candidates], max_rank - self.rank)
        return True

    def restrict(self, rows: Indices) -> None:
        """Keep only ``rows`` of K, in place."""
        previous = self.matrix
        self.gram, self.residuals = self.gram.take(rows), self.residuals[rows]
        for source, destination in zip(previous, self.matrix, strict=True):
            destination[:] = source[rows]

    def add_moment(self, weights: Floats, out: Floats) -> None:
        """Add G·diag(weights)·Gᵀ to the upper triangle of ``out``."""
        for left in range(0, len(weights), TILE_WIDTH):
            columns = slice(left, left + TILE_WIDTH)
            scaled = self.matrix[:, columns] * np.sqrt(weights[columns])

            def add_panel(top: int, scaled: Floats = scaled) -> None:
                end = top + TILE_HEIGHT
                out[top:end, top:end] += scaled[top:end] @ scaled[top:end].T
                out[top:end, end:] += scaled[top:end] @ scaled[end:].T

            parallel_map(add_panel, range(0, self.rank, TILE_HEIGHT))

    def _get_rows(self, start: int, stop: int) -> Floats:
        size = len(self.gram)
        return self._buffer[start * size : stop * size].reshape(-1, size)

    def _add_pivots(self, candidates: Indices, thresholds: Floats, max_count: int) -> None:
        """Pivot on the ``candidates`` whose residuals exceed their ``thresholds``."""
        from scipy.linalg import lapack

        matrix, scales = self.matrix, np.sqrt(thresholds)
        known = matrix[:, candidates]
        block = self.gram.compute_block(candidates, candidates) - known.T @ known
        self.residuals[candidates] = block.diagonal()
        triangle, order, count, _ = lapack.dpstrf(block / scales / scales[:, None], tol=1.0)
        if not (count := min(count, max_count)):
            return
        order = order[:count] - 1
        pivots, known = candidates[order], known[:, order]
        inverse = lapack.dtrtri(np.triu(triangle[:count, :count]))[0].T / scales[order]
        added = self._get_rows(self.rank, self.rank + count)
        block = self.gram.compute_block(pivots, np.arange(len(self.gram)))

        def fill_panel(left: int) -> None:
            columns = slice(left, left + PANEL_WIDTH)
            added[:, columns] = inverse @ (block[:, columns] - known.T @ matrix[:, columns])

        parallel_map(fill_panel, range(0, len(self.gram), PANEL_WIDTH))
        self.residuals -= np.einsum("ij,ij->j", added, added)
        self.rank += count
