"""The Newton equations of the interior-point presolve, by a low-rank factor of K or by all of K.

For weights θ > 0 and a right-hand side h, each system solves

    K(c + Δc) + Eᵀ(b + Δb) + Δc/θ = h,   E(c + Δc) = totals

where E has one row for each equality. The two variables of a regression's row share its entry of K.
"""

from abc import ABC, abstractmethod

import numpy as np

from svmqp.gram import Gram
from svmqp.solvers.cholesky import factor_cholesky, solve_lower, solve_upper
from svmqp.solvers.iterate import QuadraticProgram
from svmqp.solvers.low_rank import LowRankFactor, split_repeated_rows
from svmqp.utils.arrays import Floats, Indices, Mask

# Relative to the diagonal. It changes the Newton steps, but not their limit.
RIDGE = 4e-15


class BarrierSystem(ABC):
    """``multipliers`` ends with b. ``fixed_products`` is K times the fixed variables, by row."""

    gram: Gram
    rows: Indices
    equalities: Floats
    totals: Floats
    multipliers: Floats
    fixed_products: Floats
    min_fixed_fraction = 0.1
    """The fraction of the variables whose removal repays a call of ``fix_variables``."""

    @property
    def b(self) -> Floats:
        return self.multipliers[-len(self.totals) :] if len(self.totals) else np.zeros(1)

    @abstractmethod
    def factorise(self, c: Floats, weights: Floats) -> None:
        """Prepare ``solve`` for the iterate c and the ``weights`` θ."""

    @abstractmethod
    def solve(self, rhs: Floats) -> tuple[Floats, Floats]:
        """Δc and the change of ``multipliers``."""

    def fix_variables(self, is_fixed: Mask, c: Floats) -> Indices:
        """Remove the variables that are fixed at their entries of c. Return the remaining rows."""
        coef = self._sum_by_row(c * is_fixed)
        support = np.flatnonzero(coef)
        kept, self.rows = np.unique(self.rows[~is_fixed], return_inverse=True)
        products = self.gram.compute_product(support, coef[support], kept)
        self.gram, self.fixed_products = self.gram.take(kept), self.fixed_products[kept] + products
        self.totals = self.totals - self.equalities @ (c * is_fixed)
        self.equalities = self.equalities[:, ~is_fixed]
        return kept

    def _sum_by_row(self, values: Floats) -> Floats:
        return np.bincount(self.rows, values, len(self.gram))


class PrimalSystem(BarrierSystem):
    """With K = GᵀG, in the unknowns (β, b), where β = Gc + ``fixed_beta`` at the solution.

    β is carried, because Gc cancels. ``fixed_beta`` is the part of the fixed variables.
    """

    def __init__(self, program: QuadraticProgram, fixed_beta: Floats) -> None:
        self.gram, self.rows = split_repeated_rows(program.gram)
        self.totals, self.fixed_beta = program.terms.totals, fixed_beta
        self.equalities = 1.0 * (program.terms.group == np.arange(len(self.totals))[:, None])
        self.multipliers = np.zeros(len(fixed_beta) + len(self.totals))
        self.fixed_products = np.zeros(len(self.gram))

    @property
    def beta(self) -> Floats:
        return self.multipliers[: len(self.fixed_beta)]

    def factorise(self, c: Floats, weights: Floats) -> None:
        self.factor, self.weights, size = np.empty(0), weights, len(self.beta)
        hessian = np.diag(np.append(np.ones(size), np.zeros(len(self.totals))))
        self._add_moment(self._sum_by_row(weights), hessian)
        for column, member in enumerate(self.equalities, size):
            hessian[:, column] = self._rmatvec(member * weights)
        self.factor = factor_cholesky(hessian, RIDGE)[0]
        self.fitted = self._matvec(self.multipliers) + self.fixed_products[self.rows]
        self.infeasibility = self._rmatvec(c) - np.append(self.beta - self.fixed_beta, self.totals)

    def solve(self, rhs: Floats) -> tuple[Floats, Floats]:
        residual = rhs - self.fitted
        reduced = self.infeasibility + self._rmatvec(self.weights * residual)
        change = solve_upper(self.factor, solve_lower(self.factor, reduced))
        return self.weights * (residual - self._matvec(change)), change

    @abstractmethod
    def _add_moment(self, row_weights: Floats, hessian: Floats) -> None:
        """Add G·diag(row_weights)·Gᵀ to the upper triangle of the leading block of ``hessian``."""

    @abstractmethod
    def _compute_values(self, beta: Floats) -> Floats:
        """Gᵀβ."""

    @abstractmethod
    def _compute_beta(self, coef: Floats) -> Floats:
        """G·coef."""

    def _matvec(self, multipliers: Floats) -> Floats:
        beta, b = np.split(multipliers, [len(self.beta)])
        return np.asarray(self._compute_values(beta)[self.rows] + b @ self.equalities)

    def _rmatvec(self, values: Floats) -> Floats:
        return np.append(self._compute_beta(self._sum_by_row(values)), self.equalities @ values)


class LowRankSystem(PrimalSystem):
    """G is an incomplete Cholesky factor of K, of at most ``capacity`` entries."""

    def __init__(self, program: QuadraticProgram, capacity: int) -> None:
        super().__init__(program, np.zeros(0))
        self.low_rank = LowRankFactor(self.gram, capacity)

    def refine(self, tolerance: float, max_rank: int) -> bool:
        """``LowRankFactor.extend``. New entries of β start at zero, which leaves f unchanged."""
        previous_rank, is_accurate = self.low_rank.rank, self.low_rank.extend(tolerance, max_rank)
        zeros = np.zeros(self.low_rank.rank - previous_rank)
        self.multipliers = np.insert(self.multipliers, previous_rank, zeros)
        self.fixed_beta = np.append(self.fixed_beta, zeros)
        return is_accurate

    def fix_variables(self, is_fixed: Mask, c: Floats) -> Indices:
        beta = self._compute_beta(self._sum_by_row(c * is_fixed))
        kept = super().fix_variables(is_fixed, c)
        self.low_rank.restrict(kept)
        # ``fixed_products`` keeps only what G misses, so that the remaining problem is exact.
        self.fixed_beta += beta
        self.fixed_products -= self._compute_values(beta)
        return kept

    def _add_moment(self, row_weights: Floats, hessian: Floats) -> None:
        rank = self.low_rank.rank
        self.low_rank.add_moment(row_weights, hessian[:rank, :rank])

    def _compute_values(self, beta: Floats) -> Floats:
        return beta @ self.low_rank.matrix

    def _compute_beta(self, coef: Floats) -> Floats:
        return self.low_rank.matrix @ coef


class DenseSystem(BarrierSystem):
    """With the exact K, in the unknowns c. It continues from a ``LowRankSystem``."""

    min_fixed_fraction = 0.0

    def __init__(self, previous: LowRankSystem) -> None:
        self.gram, self.rows = previous.gram, previous.rows
        self.equalities, self.totals = previous.equalities, previous.totals
        self.multipliers = previous.multipliers[previous.low_rank.rank :].copy()
        self.fixed_products = previous.fixed_products + (
            previous.fixed_beta @ previous.low_rank.matrix
        )
        self.matrix: Floats | None = None

    def factorise(self, c: Floats, weights: Floats) -> None:
        self.factor = np.empty(0)
        if self.matrix is None:
            self.matrix = self.gram.to_array(np.float64)
        products = self.matrix @ self._sum_by_row(c) + self.fixed_products
        self.fitted = products[self.rows] + self.multipliers @ self.equalities
        self.weights, self.row_weights = weights, self._sum_by_row(weights)
        diagonal = self.matrix.diagonal().copy()
        np.fill_diagonal(self.matrix, diagonal + 1 / self.row_weights)
        self.factor = factor_cholesky(self.matrix, RIDGE)[0]
        np.fill_diagonal(self.matrix, diagonal)
        self.infeasibility = self.equalities @ c - self.totals
        responses = [self._solve_without_equalities(member) for member in self.equalities]
        self.responses = np.reshape(responses, self.equalities.shape)

    def solve(self, rhs: Floats) -> tuple[Floats, Floats]:
        step = self._solve_without_equalities(rhs - self.fitted)
        excess = self.infeasibility + self.equalities @ step
        change = np.linalg.solve(self.equalities @ self.responses.T, excess)
        return step - change @ self.responses, change

    def fix_variables(self, is_fixed: Mask, c: Floats) -> Indices:
        self.matrix, self.factor = None, np.empty(0)
        return super().fix_variables(is_fixed, c)

    def _solve_without_equalities(self, rhs: Floats) -> Floats:
        fractions = self.weights / self.row_weights[self.rows]
        means = self._sum_by_row(fractions * rhs)
        deviations = rhs - means[self.rows]
        # θ can be 1e15, so the rounding of the first mean must be removed.
        deviations -= self._sum_by_row(fractions * deviations)[self.rows]
        row_steps = solve_upper(self.factor, solve_lower(self.factor, means))
        return np.asarray(fractions * row_steps[self.rows] + self.weights * deviations)
