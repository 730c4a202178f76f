"""Reducing a small problem to a core of two variables, without leaving compiled code.

As in ``solvers.reduction``, the interior variables are eliminated. Each equality goes first, by
substitution: its *pivot*, the free variable farthest from a bound, offsets each step in its group.
What remains is one symmetric matrix over (interior, core, 1), whose last row is the gradient. A
Cholesky factorisation of the interior columns leaves the core's QP in the last three rows.
"""

import math

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.gram.blocks import Blocks, Runs, gather_square
from svmqp.solvers.backends.base import STACKED_CORE_SIZE, StepProblem
from svmqp.solvers.reduction import RIDGE
from svmqp.utils.arrays import ZERO, Floats, Indices
from svmqp.utils.compilation import compiled, compiled_sum

# A step of the free variables can be this many times larger than their diagonal suggests.
STEP_AMPLIFICATION = 10.0

FIXED, INTERIOR, PIVOT, CORE = range(4)


@compiled
def reduce_to_core(
    blocks: Blocks,
    runs: Runs,
    terms: QPVectors,
    state: tuple[Floats, Floats],
    eliminates: bool,
    core: StepProblem,
    directions: Floats,
) -> bool:
    """Fill in ``core``, and the ``directions`` whose product with (core step, 1) is the whole step.

    ``state`` is c and the residual. Returns False if the interior is not positive definite.
    """
    c, residual = state
    variables, roles = _assign_roles(blocks, runs, terms, state, eliminates)
    kernel = np.empty((len(variables), len(variables)))
    gather_square(blocks, runs, variables, kernel)
    # Each index below refers to ``variables``. A group without a pivot has the index −1.
    order, pivots = np.empty(len(variables), np.intp), np.full(2, -1)
    size = interior_count = ZERO
    for role in (INTERIOR, CORE):
        interior_count = size
        for i, t in enumerate(variables):
            if roles[t] == role:
                order[size], size = i, size + 1
    for i, t in enumerate(variables):
        kernel[i, i] += terms.ridge[t]
        if roles[t] == PIVOT:
            pivots[terms.group[t]] = i
    system = _substitute_pivots(kernel, variables, order[:size], pivots, terms.group, residual)
    if not size or not _factor_leading_columns(system, interior_count):
        return False

    for t in range(len(c)):
        for k in range(STACKED_CORE_SIZE + 1):
            directions[t, k] = 0
    step = np.empty(size + 1)
    for row in range(interior_count, size + 1):
        column = STACKED_CORE_SIZE if row == size else row - interior_count
        _substitute_back(system, interior_count, row, step)
        for i in range(size):
            t = variables[order[i]]
            directions[t, column] = step[i]
            if pivots[terms.group[t]] >= 0:
                directions[variables[pivots[terms.group[t]]], column] -= step[i]

    # A core with fewer variables is padded with ones that stay at zero.
    for k in range(STACKED_CORE_SIZE):
        row = interior_count + k
        core.hessian[k, k] = core.gradient[k] = core.lower[k] = core.upper[k] = 0
        if row < size:
            t = variables[order[row]]
            core.hessian[k, k], core.gradient[k] = max(system[row, row], 0.0), system[size, row]
            if len(terms.totals) == 0 or pivots[terms.group[t]] >= 0:
                core.lower[k], core.upper[k] = terms.lower[t] - c[t], terms.upper[t] - c[t]
    # OSQP rejects a whole stack if one core is not convex.
    limit = math.sqrt(core.hessian[0, 0] * core.hessian[1, 1])
    coupling = system[size - 1, size - 2] if size - interior_count == 2 else 0.0
    first, last = variables[order[min(interior_count, size - 1)]], variables[order[size - 1]]
    has_equality = len(terms.totals) > 0 and pivots[terms.group[first]] < 0
    if has_equality and first != last and terms.group[first] == terms.group[last]:
        # Without a pivot, the second variable offsets the first, whose step takes both bounds.
        core.hessian[0, 0] = max(core.hessian[0, 0] + core.hessian[1, 1] - 2 * coupling, 0.0)
        core.gradient[0] -= core.gradient[1]
        core.lower[0] = max(terms.lower[first] - c[first], c[last] - terms.upper[last])
        core.upper[0] = min(terms.upper[first] - c[first], c[last] - terms.lower[last])
        core.hessian[1, 1] = core.gradient[1] = limit = 0.0
        for t in range(len(c)):
            directions[t, 0] -= directions[t, 1]
    core.hessian[0, 1] = core.hessian[1, 0] = min(max(coupling, -limit), limit)
    return True


@compiled
def _assign_roles(
    blocks: Blocks, runs: Runs, terms: QPVectors, state: tuple[Floats, Floats], eliminates: bool
) -> tuple[Indices, Indices]:
    """The variables that are not fixed, ascending, and the role of every variable."""
    (c, residual), split = state, runs[0][1]
    first, second = blocks.first, blocks.second
    roles, distances = np.empty(len(c), np.intp), np.empty(len(c))
    pivots, max_distances = np.full(2, -1), np.zeros(2)
    for t in range(len(c)):
        below, above = c[t] - terms.lower[t], terms.upper[t] - c[t]
        distance_to_bound, group = min(below, above), terms.group[t]
        roles[t] = INTERIOR if distance_to_bound > 0 and eliminates else FIXED
        # How far the gradient must change for the variable to reach or leave a bound.
        distances[t] = math.inf if below == above == 0 else residual[t] * (1 if above else -1)
        if distance_to_bound > 0:
            row = runs[0][0] + t if t < split else runs[1][0] + t - split
            diagonal = abs(first[row, row] if t < split else second[row, row]) + terms.ridge[t]
            scaled = distance_to_bound * diagonal / STEP_AMPLIFICATION
            distances[t] = scaled if eliminates else -abs(residual[t])
            if eliminates and len(terms.totals) and distance_to_bound > max_distances[group]:
                pivots[group], max_distances[group] = t, distance_to_bound
    for t in pivots:
        if t >= 0:
            roles[t], distances[t] = PIVOT, math.inf
    for _ in range(STACKED_CORE_SIZE):
        nearest, min_distance = -1, math.inf
        for t in range(len(c)):
            if distances[t] < min_distance:
                nearest, min_distance = t, distances[t]
        if nearest >= 0:
            roles[nearest], distances[nearest] = CORE, math.inf
    variables, count = np.empty(len(c), np.intp), 0
    for t in range(len(c)):
        variables[count] = t
        count += roles[t] != FIXED
    return variables[:count], roles


@compiled
def _substitute_pivots(
    kernel: Floats, variables: Indices, order: Indices, pivots: Indices, group: Indices, r: Floats
) -> Floats:
    """The lower triangle of ZᵀKZ, with the last row Zᵀr. Column i of Z is eᵢ − e_pivot(i)."""
    size = len(order)
    system, crossed = np.empty((size + 1, size + 1)), np.zeros((2, len(kernel)))
    for g in range(2):
        for i in range(len(kernel) if pivots[g] >= 0 else 0):
            crossed[g, i] = kernel[max(i, pivots[g]), min(i, pivots[g])]
    # corrections[g, j] = (K Z)[pivot of g, j]
    corrections, groups = np.empty((2, size)), np.empty(size, np.uintp)
    for j in range(size):
        groups[j] = group[variables[order[j]]]
        pivot = pivots[groups[j]]
        system[size, j] = r[variables[order[j]]] - (r[variables[pivot]] if pivot >= 0 else 0.0)
        for g in range(2):
            corrections[g, j] = crossed[g, order[j]] - (crossed[g, pivot] if pivot >= 0 else 0.0)
    system[size, size] = 0
    for i in range(np.uintp(size)):
        a = np.uintp(order[i])
        for j in range(i + np.uintp(1)):
            b = np.uintp(order[j])
            value = kernel[max(a, b), min(a, b)] - crossed[groups[j], a]
            system[i, j] = value - corrections[groups[i], j]
        # The ridge makes a singular block solvable, and barely biases a definite one.
        system[i, i] += RIDGE * (abs(kernel[a, a]) + abs(system[i, i]))
    return system


@compiled_sum
def _factor_leading_columns(system: Floats, count: int) -> bool:
    """Cholesky in place on the first ``count`` columns, which leaves the Schur complement below.

    The diagonal of the factor is stored as its reciprocal.
    """
    last = len(system) - 1
    for column in range(len(system)):
        j, depth, scale = np.uintp(column), np.uintp(min(column, count)), 1.0
        # Four rows at a time share the loads of row j.
        for top in range(column, len(system), 4):
            a, b = np.uintp(top), np.uintp(min(top + 1, last))
            c, d = np.uintp(min(top + 2, last)), np.uintp(min(top + 3, last))
            s, t, u, v = system[a, j], system[b, j], system[c, j], system[d, j]
            for k in range(depth):
                value = system[j, k]
                s, t = s - system[a, k] * value, t - system[b, k] * value
                u, v = u - system[c, k] * value, v - system[d, k] * value
            if top == column < count:
                if not s > 0:
                    return False
                scale = 1 / math.sqrt(s)
            system[a, j], system[b, j] = s * scale, t * scale
            system[c, j], system[d, j] = u * scale, v * scale
        if column < count:
            system[j, j] = scale
    return True


@compiled
def _substitute_back(system: Floats, count: int, row: int, step: Floats) -> None:
    """The step that is 1 in ``row``, 0 in the rest of the core, and optimal in the interior."""
    for i in range(len(step)):
        step[i] = -system[row, i] if i < count else 1.0 * (i == row)
    for i in range(count - 1, -1, -1):
        step[i] = value = step[i] * system[i, i]
        for k in range(np.uintp(i)):
            step[k] -= value * system[np.uintp(i), k]
