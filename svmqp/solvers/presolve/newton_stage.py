"""One stage of the Newton presolve: a proximal step on the dual from its start c⁰.

With z = Xβ + q + b, its solution is

    c = clip(u, lower, upper),   u = c⁰ − k·z,   k = (upper − lower) / width

where β = Xᵀc and the equalities hold. These are the zero-gradient conditions of a convex,
piecewise quadratic function of (β, b), whose Hessian is I + Σ k·xxᵀ over the *band* of unclipped
rows. A squared loss is smooth already: u = −z/D, and one stage solves it.
"""

import math
from collections.abc import Callable

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.solvers import strategy
from svmqp.solvers.iterate import Iterate, QuadraticProgram
from svmqp.solvers.presolve.hessians import (
    AugmentedFeatures,
    ImplicitHessian,
    StoredHessian,
    solve_dense_hessian,
    update_dense_hessian,
)
from svmqp.solvers.presolve.smoothed_loss import apply_shift, find_step_length
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled

# Newton steps in a stage. It needs this many only when rounding spoils the Hessian.
MAX_NEWTON_STEPS, MAX_STALLED_STEPS = 60, 4
# Of the steepest slope: below this the gradient, its square root, is rounding error.
SLOPE_TOLERANCE = 1e-26
# A step this close to Newton's that passes no kink ends at the minimum.
FULL_STEP_TOLERANCE = 1e-3
# A stage on dense rows within these limits runs as one compiled call, which takes milliseconds.
MAX_COMPILED_COLUMNS, MAX_COMPILED_ENTRIES = 128, 750_000


class NewtonStage:
    """Solves for the rows ``near``, leaving their ``c`` and the new ``beta``."""

    def __init__(
        self,
        program: QuadraticProgram,
        iterate: Iterate,
        near: Indices,
        b: Floats,
        width: float,
        memory: float,
    ) -> None:
        whole = len(near) == len(iterate.c)
        self.rows: Indices | slice = slice(None) if whole else near
        self.terms = terms = program.terms if whole else program.terms.take(near)
        features = (program.gram if whole else program.gram.take(near)).features
        assert features is not None
        assert iterate.beta is not None
        self.extended, self.beta, self.c = (
            AugmentedFeatures(features, terms),
            iterate.beta.copy(),
            iterate.c[near],
        )
        self.stiffness = (terms.upper - terms.lower) / width
        np.divide(1, terms.ridge, out=self.stiffness, where=terms.ridge > 0)
        # u is carried, not recomputed from β, so that later steps also remove rounding errors.
        self.u = self.c - self.stiffness * program.compute_residual(iterate, b)[self.rows]
        self.stores_hessian = strategy.should_store_hessian(program, memory)
        self.gradient = np.zeros(len(self.beta) + len(terms.totals))
        """(β − Xᵀc, s − Σc)."""

    def set_infeasibility(
        self, program: QuadraticProgram, c: Floats, fixed_beta: Floats | float = 0
    ) -> None:
        """Start from a c of the whole ``program`` that need not meet its equalities, nor
        β = Xᵀc + ``fixed_beta``."""
        features, terms, support = program.gram.features, program.terms, np.flatnonzero(c)
        assert features is not None
        sums = AugmentedFeatures(features, terms).rmatvec(support, c[support])
        self.gradient = np.append(self.beta - fixed_beta, terms.totals) - sums

    def solve(self, should_stop: Callable[[], bool]) -> bool:
        """Update ``c`` and ``beta`` in place. Return True on convergence."""
        terms, d = self.terms, len(self.beta)
        is_small = d <= MAX_COMPILED_COLUMNS and 0 < len(self.c) * d <= MAX_COMPILED_ENTRIES
        if is_small and (rows := self.extended.to_array()) is not None:
            return solve_dense_stage(
                rows, terms, self.stiffness, self.u, self.c, self.beta, self.gradient
            )
        hessian_type = StoredHessian if self.stores_hessian else ImplicitHessian
        hessian, band = hessian_type(self.extended, self.stiffness), np.zeros(len(self.c), bool)
        shift, length, steepest, stalled_steps = np.zeros(len(self.c)), 0.0, 0.0, 0
        for step in range(MAX_NEWTON_STEPS):
            moved, change, entered, left, crossed = apply_shift(
                terms, self.stiffness, shift, length, self.u, self.c, band
            )
            del shift
            self.gradient -= self.extended.rmatvec(moved, change)
            del moved, change
            if step and hessian.exact and not crossed and abs(length - 1) < FULL_STEP_TOLERANCE:
                return True
            if step and should_stop():
                break
            hessian.update(band, entered, left)
            del entered, left
            direction = -hessian.solve(self.gradient, should_stop)
            slope, curvature = (
                float(self.gradient @ direction),
                float(direction[:d] @ direction[:d]),
            )
            steepest = min(steepest, slope)
            # With the band at rest each step gains many digits, so a few leave only rounding.
            stalled_steps = 0 if crossed or not step else stalled_steps + 1
            if stalled_steps > MAX_STALLED_STEPS or not slope < SLOPE_TOLERANCE * steepest:
                return slope <= 0
            shift = self.extended.matvec(direction)
            length = find_step_length(
                terms, self.stiffness, shift, self.u, self.c, slope, curvature
            )
            self.beta += length * direction[:d]
            self.gradient[:d] += length * direction[:d]
        return False


@compiled
def solve_dense_stage(
    rows: Floats,
    terms: QPVectors,
    stiffness: Floats,
    u: Floats,
    c: Floats,
    beta: Floats,
    gradient: Floats,
) -> bool:
    """``NewtonStage.solve`` in one call, for the ``rows`` x̃ as a matrix."""
    d, order = len(beta), len(gradient)
    hessian, direction = np.zeros((order, order)), np.empty(order)
    for k in range(d):
        hessian[k, k] = 1.0
    band, shift, min_stiffness = np.zeros(len(c), np.bool_), np.zeros(len(c)), math.inf
    for value in stiffness:
        min_stiffness = min(min_stiffness, value)
    length, steepest, stalled_steps = 0.0, 0.0, 0
    for step in range(MAX_NEWTON_STEPS):
        moved, change, entered, left, crossed = apply_shift(
            terms, stiffness, shift, length, u, c, band
        )
        for s in range(len(moved)):
            row, weight = np.uintp(moved[s]), change[s]
            for k in range(order):
                gradient[k] -= weight * rows[row, k]
        if step and not crossed and abs(length - 1) < FULL_STEP_TOLERANCE:
            return True
        update_dense_hessian(rows, stiffness, entered, left, hessian)
        if not solve_dense_hessian(hessian, d, min_stiffness, gradient, direction):
            return False
        slope = curvature = 0.0
        for k in range(order):
            direction[k] = -direction[k]
            slope += gradient[k] * direction[k]
            curvature += direction[k] ** 2 if k < d else 0.0
        steepest = min(steepest, slope)
        stalled_steps = 0 if crossed or not step else stalled_steps + 1
        if stalled_steps > MAX_STALLED_STEPS or not slope < SLOPE_TOLERANCE * steepest:
            return slope <= 0
        np.dot(rows, direction, shift)
        length = find_step_length(terms, stiffness, shift, u, c, slope, curvature)
        for k in range(d):
            beta[k] += length * direction[k]
            gradient[k] += length * direction[k]
    return False
