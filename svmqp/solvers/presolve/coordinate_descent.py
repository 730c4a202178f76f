"""The linear presolve for many columns: coordinate descent on the dual, with momentum.

Each round selects a working set, and solves for the step δ of its variables and for Xᵀδ. The
equalities enter as an augmented Lagrangian, whose multipliers b move after every sweep.

A regression has two variables for each row. They become one, whose cost has a kink at zero.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import DTypeLike

from svmqp.formulation import QPVectors
from svmqp.gram.cpu import LinearGram
from svmqp.gram.repeated import RepeatedGram
from svmqp.kernels.inputs import is_mapped
from svmqp.kernels.row_loops import gather_centred_rows
from svmqp.kernels.rows import DenseRows, Rows
from svmqp.kernels.sparse_tiles import Csr
from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers.iterate import Iterate, QuadraticProgram, make_feasible
from svmqp.solvers.presolve.descent_budget import DescentBudget
from svmqp.solvers.presolve.sweeps import (
    EPSILON,
    GRADIENT,
    INVERSE_CURVATURE,
    KINK,
    LOWER,
    MAX_FLOAT32_SWEEPS,
    RIDGE,
    STEP,
    UPPER,
    DenseView,
    WorkingSet,
    allocate_order,
    run_sweeps,
)
from svmqp.solvers.progress import StopCallback
from svmqp.utils.arrays import Floats, Indices, make_read_only
from svmqp.utils.compilation import compiled

# The penalty on the equalities, relative to a typical variable's curvature. More couples the
# variables; less lets b lag.
PENALTY = 0.05
# Variables from which the typical ridge and bound are taken.
PENALTY_SAMPLE_SIZE = 64
# Over-relaxation without a ridge. It saves about a quarter of the sweeps without momentum.
MAX_RELAXATION = 1.4
# Rows with fewer entries cost less to multiply than to screen.
MIN_SCREENED_ENTRIES = 32
# Margins that allow for the error of b; and the fraction of rows above which all are recomputed.
SCREENING_MARGIN, MAX_RECOMPUTED_FRACTION = 0.01, 0.8
# Non-zeros visited between returns to Python, about 0.05 s.
MAX_WORK_PER_CALL = 30_000_000
# float32 is used if ‖x‖² and the violation lie between this and its reciprocal.
MAX_FLOAT32_MAGNITUDE = 1e12


def solve_by_coordinate_descent(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Update ``iterate`` until its violation is at most ``tolerance``. Return True if it is."""
    terms, features = program.terms, program.gram.features
    assert isinstance(features, LinearGram)
    assert iterate.beta is not None
    diagonal = program.gram.diagonal
    penalty = compute_penalty(terms, diagonal, program.scale.fixed_unit)
    budget = DescentBudget(program, memory)
    visits_per_call = MAX_WORK_PER_CALL / (features.entries + 5)
    reference = dataclasses.replace(iterate)
    # Each round starts from a float64 gradient, so the rounding of the one before does not last.
    allows_float32 = _is_in_float32_range(diagonal.mean())
    while True:
        b, _, _, violation = find_multipliers(terms, iterate.c, iterate.gradient)
        unit = program.scale.compute_unit(b)
        if violation <= tolerance * unit:
            return True
        budget.start_round(violation / unit)
        if budget.remaining <= 0 or should_stop(violation / unit, iterate.c):
            break
        # Far from the optimum, the working set is soon out of date.
        target = max(tolerance * unit / 2, violation / 300)
        active = _select_variables(terms, iterate.c, iterate.gradient, b, violation)
        partners = np.empty(0, np.intp)
        if isinstance(program.gram, RepeatedGram):
            active, partners = _pair_variables(terms, features.index, active)
        allows_float32 &= _is_in_float32_range(violation)
        dense = _view_dense_rows(features, active, allows_float32, memory)
        working_set = _build_working_set(
            program, features, dense, iterate, active, partners, b, penalty
        )
        while True:
            max_visits = budget.limit_call(visits_per_call)
            visits, is_finished = run_sweeps(
                working_set, penalty, target, violation / 4, max_visits
            )
            budget.record_visits(visits, working_set)
            if is_finished or budget.remaining <= 0 or should_stop(violation / unit, iterate.c):
                break
        c = iterate.c.copy()
        _apply_steps(terms, active, partners, working_set.variables, c)
        allows_float32 &= bool(working_set.counters[0] < MAX_FLOAT32_SWEEPS)
        b = working_set.b
        del working_set, dense
        if not np.isfinite(c).all():
            break
        make_feasible(terms, c)
        moved = np.flatnonzero(c != iterate.c)
        beta = iterate.beta + features.rmatvec(moved, c[moved] - iterate.c[moved])
        iterate.c[:], iterate.beta = c, beta
        _update_gradient(program, iterate, reference, b)
        reference = dataclasses.replace(iterate) if iterate.exact else reference
    if not iterate.exact:
        _recompute_gradient(program, iterate)
    return False


def _update_gradient(
    program: QuadraticProgram, iterate: Iterate, reference: Iterate, b: Floats
) -> None:
    """Recompute the gradient, except for variables that provably stay at their bounds.

    Those keep the ``reference`` gradient, from which theirs differs by at most ‖x‖·‖Δβ‖.
    """
    terms, features, beta = program.terms, program.gram.features, iterate.beta
    assert features is not None
    assert beta is not None
    if reference.exact and features.entries >= MIN_SCREENED_ENTRIES:
        radius = np.linalg.norm(beta - reference.beta) * math.sqrt(program.gram.diagonal.max())
        radius += SCREENING_MARGIN * program.scale.compute_unit(b)
        rows = _select_variables(terms, iterate.c, reference.gradient, b, float(radius))
        if len(rows) < MAX_RECOMPUTED_FRACTION * len(iterate.c):
            separable = terms.linear[rows] + terms.ridge[rows] * iterate.c[rows]
            iterate.gradient, iterate.exact = reference.gradient.copy(), False
            iterate.gradient[rows] = features.matvec(beta, rows) + separable
            return
    _recompute_gradient(program, iterate)


def _recompute_gradient(program: QuadraticProgram, iterate: Iterate) -> None:
    iterate.gradient, iterate.exact = program.make_iterate(iterate.c, iterate.beta).gradient, True


@compiled
def _select_variables(
    terms: QPVectors, c: Floats, gradient: Floats, b: Floats, max_reduced_cost: float
) -> Indices:
    active, count = np.empty(len(c), np.intp), 0
    for t in range(len(c)):
        side = np.intp(c[t] == terms.lower[t]) - np.intp(c[t] == terms.upper[t])
        active[count] = t
        count += bool(side * (gradient[t] + b[terms.group[t]]) <= max_reduced_cost)
    return active[:count]


@compiled
def _pair_variables(terms: QPVectors, rows: Indices, active: Indices) -> tuple[Indices, Indices]:
    """``active`` without each negative variable that joins its row's positive one.

    Also returns the partner of each remaining variable, which is −1 if it has none.
    """
    slots, count = np.zeros(rows.max() + 1, np.intp), 0
    kept, partners = np.empty(len(active), np.intp), np.empty(len(active), np.intp)
    for t in active:
        slot = slots[rows[t]] - 1
        first = kept[slot] if slot >= 0 else t
        if (
            first != t
            and terms.lower[first] == 0 == terms.upper[t]
            and terms.group[first] == terms.group[t]
            and terms.ridge[first] == terms.ridge[t]
            and terms.linear[first] >= terms.linear[t]
        ):
            partners[slot], slots[rows[t]] = t, 0
        else:
            kept[count], partners[count], slots[rows[t]] = t, -1, count + 1
            count += 1
    return kept[:count], partners[:count]


def compute_penalty(terms: QPVectors, diagonal: Floats, unit: float) -> float:
    """The augmented Lagrangian's penalty on the equalities."""
    if not terms.totals.size:
        return 0.0
    step = len(terms.ridge) // PENALTY_SAMPLE_SIZE | 1
    ridges = np.sort(terms.ridge[::step])
    curvature = float(diagonal.mean() + ridges[len(ridges) // 2]) or 1.0
    # Under a small C the bounds limit the excess, which must still be able to move b by a unit.
    bounds = np.sort(terms.upper[::step] - terms.lower[::step])
    return PENALTY * curvature + unit / (
        len(diagonal) * float(bounds[len(bounds) // 2]) or math.inf
    )


def compute_relaxation(terms: QPVectors, diagonal: Floats) -> float:
    """The factor of a step. It tends to 1 as the ridge makes the problem diagonal."""
    step = len(diagonal) // PENALTY_SAMPLE_SIZE | 1
    coupling, ridge = float(diagonal[::step].sum()), float(terms.ridge[::step].sum())
    return 1 + (MAX_RELAXATION - 1) * coupling / (coupling + ridge or 1)


def _is_in_float32_range(value: float) -> bool:
    return bool(1 / MAX_FLOAT32_MAGNITUDE < value < MAX_FLOAT32_MAGNITUDE)


def _view_dense_rows(
    features: LinearGram, active: Indices, allows_float32: bool, memory: float
) -> DenseView:
    """The rows of ``active``: in place, unless a float32 copy of them fits in ``memory`` bytes."""
    rows, centre, index = features.rows, features.centre, features.index[active]
    if not isinstance(rows, DenseRows):
        precision = np.float32 if allows_float32 else np.float64
        return DenseView(make_read_only(np.empty((0, 0), precision)), np.empty(0, precision), index)
    if allows_float32 and rows.values.dtype == np.float32:
        return DenseView(rows.values, centre.astype(np.float32), index)
    if allows_float32 and not is_mapped(rows.values) and 4 * len(index) * len(centre) <= memory:
        copy = np.empty((len(index), len(centre)), np.float32)
        gather_centred_rows(rows.values, centre, index, copy)
        return DenseView(make_read_only(copy), np.zeros_like(copy[0]), np.arange(len(index)))
    return DenseView(rows.values, centre, index)


def _build_working_set(
    program: QuadraticProgram,
    features: LinearGram,
    dense: DenseView,
    iterate: Iterate,
    active: Indices,
    partners: Indices,
    b: Floats,
    penalty: float,
) -> WorkingSet:
    variables = np.zeros((len(active), (EPSILON if len(partners) else INVERSE_CURVATURE) + 1))
    terms, rows = program.terms, features.rows
    if isinstance(rows, DenseRows):
        X = Csr(np.empty(0, dense.centre.dtype), np.empty(0, np.uint32), np.empty(0, np.intp))
        column_count = rows.shape[1]
    else:
        X, variables[:, RIDGE], column_count = gather_shared_columns(
            rows, dense.rows, dense.centre.dtype
        )
    diagonal = program.gram.diagonal
    _fill_variables(
        terms, iterate.c, iterate.gradient, diagonal, active, partners, penalty, variables
    )
    return WorkingSet(
        X,
        dense,
        variables,
        terms.group[active],
        np.zeros(len(active), bool),
        *allocate_order(len(active)),
        np.zeros(column_count, dense.centre.dtype),
        np.zeros(column_count, dense.centre.dtype),
        b.copy(),
        np.zeros(len(b)),
        np.zeros(len(b)),
        np.zeros(2, np.intp),
        compute_relaxation(terms, diagonal),
    )


def gather_shared_columns(
    rows: Rows, index: Indices, precision: DTypeLike
) -> tuple[Csr, Floats, int]:
    """``rows[index]`` in the columns that several of them use.

    Also returns each row's squared norm in the other columns, and the number of shared ones.
    """
    # NumPy's arrays, unlike numba's, get huge pages, and its zeros cost nothing until written.
    X, slots, private_norms = rows.to_csr(), np.zeros(rows.shape[1], np.int32), np.empty(len(index))
    column_count, size = _number_shared_columns(X, index, slots)
    data, indices = np.empty(size + 1, precision), np.empty(size + 1, np.uint32)
    shared = Csr(data, indices, np.zeros(len(index) + 1, np.intp))
    _copy_shared_entries(X, index, slots, shared, private_norms)
    return shared, private_norms, column_count


@compiled
def _number_shared_columns(X: Csr, rows: Indices, column_slots: Indices) -> tuple[int, int]:
    """Return the number of shared columns, and of the entries in them."""
    # A slot is 0 for an unused column, 1 after one use, and then 2 + its new index.
    next_slot, entry_count = 2, 0
    for row in rows:
        for a in range(np.uintp(X.indptr[row]), np.uintp(X.indptr[row + 1])):
            slot = column_slots[X.indices[a]]
            is_second_use = int(slot == 1)
            column_slots[X.indices[a]] = slot + (slot == 0) + is_second_use * (next_slot - 1)
            next_slot += is_second_use
            entry_count += is_second_use + (slot > 0)
    return next_slot - 2, entry_count


@compiled
def _copy_shared_entries(
    X: Csr, rows: Indices, column_slots: Indices, shared: Csr, private_norms: Floats
) -> None:
    (data, indices, indptr), end = shared, np.uintp(0)
    for s in range(len(rows)):
        ridge = 0.0
        for a in range(np.uintp(X.indptr[rows[s]]), np.uintp(X.indptr[rows[s] + 1])):
            slot = column_slots[X.indices[a]]
            data[end], indices[end] = X.data[a], slot - 2
            end += np.uintp(slot > 1)
            ridge += X.data[a] ** 2 * (slot == 1)
        indptr[s + 1], private_norms[s] = end, ridge


@compiled
def _fill_variables(
    terms: QPVectors,
    c: Floats,
    gradient: Floats,
    diagonal: Floats,
    active: Indices,
    partners: Indices,
    penalty: float,
    variables: Floats,
) -> None:
    for s in range(len(active)):
        t = active[s]
        variables[s, GRADIENT] = gradient[t]
        variables[s, LOWER], variables[s, UPPER] = terms.lower[t] - c[t], terms.upper[t] - c[t]
        variables[s, RIDGE] += terms.ridge[t]
        variables[s, INVERSE_CURVATURE] = 1 / max(diagonal[t] + terms.ridge[t] + penalty, 1e-100)
        if len(partners) and partners[s] >= 0:
            other, total = partners[s], c[t] + c[partners[s]]
            variables[s, GRADIENT] = (gradient[t] + gradient[other] + terms.ridge[t] * total) / 2
            variables[s, LOWER] = terms.lower[other] - total
            variables[s, UPPER] = terms.upper[t] - total
            variables[s, KINK] = -total
            variables[s, EPSILON] = (terms.linear[t] - terms.linear[other]) / 2


@compiled
def _apply_steps(
    terms: QPVectors, active: Indices, partners: Indices, variables: Floats, c: Floats
) -> None:
    for s in range(len(active)):
        t, step = active[s], variables[s, STEP]
        other = partners[s] if len(partners) and partners[s] >= 0 else t
        value = (c[t] if other == t else c[t] + c[other]) + step
        value = terms.lower[other] if step == variables[s, LOWER] else value
        value = terms.upper[t] if step == variables[s, UPPER] else value
        c[other] = min(value, 0.0)
        c[t] = value if other == t else max(value, 0.0)
