"""The signed quadratic program, and the solvers' iterate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.formulation.problem import Scale
from svmqp.gram import Gram
from svmqp.gram.cached import KernelColumnCache
from svmqp.gram.repeated import RepeatedGram
from svmqp.kkt.conditions import find_multipliers
from svmqp.utils.arrays import EPSILON, Floats, Indices, Precision
from svmqp.utils.compilation import compiled


@dataclass
class Iterate:
    """Feasible multipliers c, updated in place."""

    c: Floats
    gradient: Floats
    beta: Floats | None = None
    """For the linear kernel. It is carried from step to step, because Σcx cancels."""
    exact: bool = True
    """Whether the gradient has float64 accuracy."""
    smo_work: float = 0.0
    """Estimated nanoseconds that SMO has spent on it."""
    reused: bool = False
    """Whether a later problem starts from it, and needs the whole gradient and the cache."""
    column_cache: KernelColumnCache | None = None


class QuadraticProgram(NamedTuple):
    gram: Gram
    terms: QPVectors
    scale: Scale

    @property
    def unbounded(self) -> bool:
        return self.terms.unbounded

    def make_iterate(self, c: Floats, beta: Floats | None = None) -> Iterate:
        """Return the iterate c with its exact gradient."""
        features = self.gram.features
        if beta is None and features is not None:
            support = np.flatnonzero(c)
            beta = features.rmatvec(support, c[support])
        fitted = self._compute_fitted_values(c, beta, None)
        fitted += self.terms.linear
        if self.terms.ridge.any():
            fitted += self.terms.ridge * c
        return Iterate(c, fitted, beta)

    def make_approximate_iterate(
        self, c: Floats, known: Floats, fitted: Floats, precision: Precision
    ) -> Iterate:
        """Return the iterate c with an approximate gradient, given ``fitted`` ≈ K @ ``known``."""
        moved = np.flatnonzero(np.abs(c - known) > 1e-12 * np.abs(c))
        gradient = self.gram.compute_product(moved, (c - known)[moved], None, precision)
        gradient += fitted + self.terms.linear + self.terms.ridge * c
        return Iterate(c, gradient, exact=not c.any())

    def _compute_fitted_values(
        self, c: Floats, beta: Floats | None, rows: Indices | None
    ) -> Floats:
        gram, features = self.gram, self.gram.features
        if features is not None and beta is not None:
            if rows is None and isinstance(gram, RepeatedGram) and gram.base.features:
                return gram.base.features.matvec(beta)[gram.index]
            return features.matvec(beta, rows)
        support = np.flatnonzero(c)
        return self.gram.compute_product(support, c[support], rows)

    def shift_gradient(self, iterate: Iterate, moved: Indices, change: Floats) -> None:
        iterate.gradient += self.gram.compute_product(moved, change)
        iterate.gradient[moved] += self.terms.ridge[moved] * change

    def compute_residual(self, iterate: Iterate, b: Floats) -> Floats:
        return np.asarray(iterate.gradient + (b[0] if len(b) == 1 else b[self.terms.group]))

    def compute_violation(self, iterate: Iterate) -> float:
        """Return the KKT violation in the units of ``tol``, from the iterate's own gradient."""
        multipliers = find_multipliers(self.terms, iterate.c, iterate.gradient)
        return multipliers.violation / self.scale.compute_unit(multipliers.value)

    def restrict(self, iterate: Iterate, variables: Indices) -> tuple[QuadraticProgram, Iterate]:
        """Return the program with all but ``variables`` fixed, and its iterate, gradient exact."""
        gram, terms, c = self.gram.take(variables), self.terms.take(variables), iterate.c[variables]
        gradient, groups = iterate.gradient[variables], len(terms.totals)
        if not iterate.exact:
            fitted = self._compute_fitted_values(iterate.c, iterate.beta, variables)
            gradient = fitted + terms.linear + terms.ridge * c
        terms = terms._replace(totals=np.bincount(terms.group, c, groups)[:groups])
        beta = None if iterate.beta is None else iterate.beta.copy()
        return QuadraticProgram(gram, terms, self.scale), Iterate(c, gradient, beta)


@compiled
def make_feasible(terms: QPVectors, c: Floats) -> bool:
    """Bring c within its bounds and onto its equalities, moving few variables off a bound.

    Returns whether c changed by more than its rounding.
    """
    changed = False
    for t in range(len(c)):
        if not terms.lower[t] <= c[t] <= terms.upper[t]:
            c[t], changed = min(max(c[t], terms.lower[t]), terms.upper[t]), True
    for g in range(len(terms.totals)):
        deficit, error, size, capacity = terms.totals[g], 0.0, abs(terms.totals[g]), 0.0
        for t in range(len(c)):
            if terms.group[t] == g:
                deficit, error = deficit - c[t], error + ((deficit - (deficit - c[t])) - c[t])
                size += abs(c[t])
                capacity += min(c[t] - terms.lower[t], terms.upper[t] - c[t])
        deficit += error
        if abs(deficit) <= EPSILON * size:
            continue
        if abs(deficit) < capacity / 2:
            changed |= abs(deficit) > 16 * EPSILON * size
            for t in range(len(c)):
                if terms.group[t] == g:
                    c[t] += deficit / capacity * min(c[t] - terms.lower[t], terms.upper[t] - c[t])
            continue
        # Rounding error must not move a variable off its bound.
        rounding = 1000 * EPSILON * size
        changed |= abs(deficit) > rounding
        # Adjust free variables first, then the bounded, and those at zero last.
        for phase in range(3):
            for t in range(len(c)):
                free = terms.lower[t] < c[t] < terms.upper[t]
                eligible = free if phase == 0 else c[t] != 0 if phase == 1 else True
                if terms.group[t] == g and eligible and abs(deficit) > rounding:
                    moved = min(max(c[t] + deficit, terms.lower[t]), terms.upper[t])
                    deficit -= moved - c[t]
                    c[t] = moved
    return changed
