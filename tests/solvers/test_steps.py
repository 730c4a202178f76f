"""The dense methods behind a round, against Clarabel and NumPy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from svmqp.formulation import QPVectors
from svmqp.solvers.backends.active_set import solve_active_set
from svmqp.solvers.backends.base import StepProblem, solve_step_problem
from svmqp.solvers.cholesky import MAX_UNBLOCKED_SIZE, factor_cholesky, solve_lower, solve_upper
from svmqp.solvers.reduction import (
    MAX_CORE_SIZE,
    MIN_UNDECIDED_FREE_COUNT,
    CoreReduction,
    find_undecided_variables,
    solve_reduced_step,
)
from svmqp.solvers.selection import find_maximal_violators
from svmqp.utils.lapack import factor_upper, solve_rows
from svmqp.utils.parallel import use_thread_pool

each_number_of_groups = pytest.mark.parametrize("groups", [0, 1, 2])


def make_random_problem(groups, rank=60, seed=0, size=40):
    """Around a point with a third of the variables at each bound."""
    rng = np.random.default_rng(seed)
    factor, position = rng.normal(size=(size, rank)), np.clip(rng.uniform(-1, 2, size), 0, 1)
    equalities = np.arange(size) % max(groups, 1) == np.arange(groups)[:, None]
    hessian = factor @ factor.T / rank
    return StepProblem(hessian, rng.normal(size=size), -position, 1 - position, equalities * 1.0)


def solve_with_clarabel(problem):
    hessian, gradient, lower, upper, equalities = problem
    step = cp.Variable(len(gradient))
    compute_objective = (
        cp.quad_form(step, cp.psd_wrap((hessian + hessian.T) / 2)) / 2 + gradient @ step
    )
    constraints = [step >= lower, step <= upper, *(row @ step == 0 for row in equalities)]
    cp.Problem(cp.Minimize(compute_objective), constraints).solve(
        "CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12
    )
    return step.value


def compute_objective(problem, step):
    return step @ problem.hessian @ step / 2 + problem.gradient @ step


def assert_solves(problem, step):
    assert (problem.lower <= step).all()
    assert (step <= problem.upper).all()
    assert_allclose(problem.equalities @ step, 0, atol=1e-10)
    assert compute_objective(problem, step) == pytest.approx(
        compute_objective(problem, solve_with_clarabel(problem)), abs=1e-9
    )


@each_number_of_groups
@pytest.mark.parametrize("rank", [1, 5, 60])
@pytest.mark.parametrize("seed", range(4))
def test_active_set_matches_clarabel(groups, rank, seed):
    problem = make_random_problem(groups, rank, seed)
    assert_solves(problem, solve_active_set(problem, 1e-11, lambda work: False))


@each_number_of_groups
@pytest.mark.parametrize("rank", [1, 2, 5])
def test_active_set_meets_kkt_conditions_with_singular_hessians(groups, rank):
    # Rounding rejects a true violator in a few percent of these problems.
    for seed in range(200):
        problem = make_random_problem(groups, rank, seed)
        step = solve_active_set(problem, 1e-11, lambda work: False)
        gradient = problem.gradient + problem.hessian @ step
        descent_up = np.where(step < problem.upper, -gradient, -np.inf)
        descent_down = np.where(step > problem.lower, gradient, -np.inf)
        violations = [
            descent_up[member].max() + descent_down[member].max()
            for member in problem.equalities > 0
        ] or [descent_up.max(), descent_down.max()]
        assert max(violations) < 1e-8, seed


def solve_core_exactly(core):
    return solve_active_set(core, 1e-12, lambda work: False)


@each_number_of_groups
@pytest.mark.parametrize("seed", range(4))
def test_reduced_step_converges_near_optimum(groups, seed):
    problem = make_random_problem(groups, seed=seed)
    near = solve_core_exactly(
        problem._replace(gradient=problem.gradient + 0.01 * np.cos(np.arange(40)))
    )
    gradient = problem.gradient + problem.hessian @ near
    lower, upper = problem.lower - near, problem.upper - near
    for member in problem.equalities > 0:
        gradient[member] -= gradient[member & (lower < 0) & (upper > 0)].mean()
    problem, sizes = problem._replace(gradient=gradient, lower=lower, upper=upper), []
    step = solve_reduced_step(
        problem,
        0.02,
        1e-9,
        lambda core: sizes.append(len(core.gradient)) or solve_core_exactly(core),
    )
    assert_solves(problem, step)
    assert 0 < max(sizes) < 30


def test_reduced_step_fails_if_backend_fails():
    assert solve_reduced_step(make_random_problem(1), 1.0, 1e-9, lambda core: None) is None


@each_number_of_groups
def test_elimination_solves_the_interior_kkt_system(groups):
    problem, interior, core = make_random_problem(groups), np.arange(25), np.arange(25, 35)
    (hessian, gradient, _, _, equalities), reduction = (
        problem,
        CoreReduction(problem, interior, core),
    )
    core_step, sums = np.cos(core), equalities[:, interior]
    system = np.block([[hessian[:25, :25], sums.T], [sums, np.zeros((groups, groups))]])
    right = np.r_[gradient[:25] + hessian[:25, core] @ core_step, equalities[:, core] @ core_step]
    step = reduction.expand(core_step)
    assert_allclose(
        step, np.r_[-np.linalg.solve(system, right)[:25], core_step, [0] * 5], atol=1e-9
    )
    gain = compute_objective(problem, step) - compute_objective(
        problem, reduction.expand(0 * core_step)
    )
    assert compute_objective(reduction.reduced, core_step) == pytest.approx(gain, abs=1e-9)


def test_equality_without_interior_variable_remains_in_core():
    problem, interior, core = make_random_problem(2), np.arange(0, 30, 2), np.array([1, 3, 5, 32])
    reduction = CoreReduction(problem, interior, core)
    assert_array_equal(reduction.reduced.equalities, [[1, 1, 1, 0]])
    assert_allclose(problem.equalities @ reduction.expand(np.array([1, 2, -3, 4.0])), 0, atol=1e-12)
    assert not len(CoreReduction(problem, interior, core[3:]).reduced.equalities)


@pytest.mark.parametrize(("size", "violation"), [(5, 0.1), (200, 0.1), (700, 10.0)])
def test_core_selects_smallest_reduced_costs_and_bound_distances(size, violation):
    hessian, gradient, lower, upper, _ = problem = make_random_problem(1, size=size)
    free, reduced_costs = (lower < 0) & (upper > 0), np.where(upper == 0, -gradient, gradient)
    distance = np.minimum(-lower, upper) * np.sqrt(hessian.diagonal())
    loose = [
        t for t in np.argsort(reduced_costs) if not free[t] and reduced_costs[t] <= 2 * violation
    ]
    near = [t for t in np.argsort(distance) if free[t]]
    expected = loose[: MAX_CORE_SIZE // 2] + near[: MIN_UNDECIDED_FREE_COUNT + len(near) // 32]
    assert_array_equal(
        np.flatnonzero(find_undecided_variables(problem, violation)), sorted(expected)
    )


@each_number_of_groups
def test_scaled_step_problem_has_same_solution(groups):
    problem, weight = make_random_problem(groups), np.logspace(0, 1, 40)
    problem = problem._replace(hessian=problem.hessian * weight * weight[:, None])
    before = [array.copy() for array in problem]

    def backend(scaled, accuracy, seconds):
        assert_allclose(scaled.hessian.diagonal(), 1)
        assert_allclose(scaled.equalities.max(axis=1), 1)
        return solve_with_clarabel(scaled), np.zeros(40)

    assert_solves(problem, solve_step_problem(backend, problem, 0.3, 1e-9, np.inf))
    for array, original in zip(problem, before, strict=True):
        assert_array_equal(array, original)


def test_step_snaps_to_active_bound_and_rejects_non_finite_values():
    problem = StepProblem(
        4 * np.eye(3), np.ones(3), np.full(3, -0.1), np.full(3, 0.3), np.ones((0, 3))
    )
    multipliers = np.array([-9.0, 0, 9])
    step = solve_step_problem(lambda *_: (np.zeros(3), multipliers), problem, 1.0, 1e-9, np.inf)
    assert_array_equal(step, [-0.1, 0, 0.3])
    assert (
        solve_step_problem(lambda *_: (np.full(3, np.nan), multipliers), problem, 1.0, 1e-9, np.inf)
        is None
    )


@pytest.mark.parametrize("size", [1, 50, MAX_UNBLOCKED_SIZE + 70])
def test_cholesky_factors_and_solves(size):
    rng = np.random.default_rng(0)
    low_rank, right = rng.normal(size=(size, 20)), rng.normal(size=(size, 3))
    matrix = low_rank @ low_rank.T + np.eye(size)
    with use_thread_pool(2):
        factor, ridge = factor_cholesky(matrix, 1e-14)
    assert ridge == 1e-14
    assert_allclose(factor, np.linalg.cholesky(matrix).T, atol=1e-9)
    for each in (right, right[:, 0]):
        assert_allclose(matrix @ solve_upper(factor, solve_lower(factor, each)), each, atol=1e-9)


@pytest.mark.parametrize("entries", [[[1.0, 1], [1, 1]], [[1.0, 3], [3, 1]], [[1.0, 0], [0, -1]]])
def test_cholesky_raises_the_ridge_until_a_factor_exists(entries):
    matrix = np.array(entries)
    factor, ridge = factor_cholesky(matrix, 1e-14)
    assert_allclose(factor.T @ factor, matrix + ridge * np.eye(2), atol=1e-12)
    assert ridge <= max(-20 * np.linalg.eigvalsh(matrix)[0], 1e-14)
    assert_array_equal(matrix, entries)


def test_cholesky_factors_selected_rows():
    matrix, rows = make_random_problem(0).hessian, np.array([30, 2, 7, 19])
    expected = np.linalg.cholesky(matrix[np.ix_(rows, rows)]).T
    assert_allclose(factor_cholesky(matrix, 1e-14, rows)[0], expected, atol=1e-12)


@pytest.mark.parametrize("entry", [np.inf, np.nan])
def test_cholesky_refuses_a_diagonal_that_is_not_finite(entry):
    with pytest.raises(ValueError, match="overflows"):
        factor_cholesky(np.diag([1, entry]), 1e-14)


def test_lapack_rejects_incompatible_arrays():
    for matrix in (np.eye(4, dtype=np.float32), np.eye(4)[:2], np.eye(8)[::2, ::2]):
        with pytest.raises(TypeError):
            factor_upper(matrix)
    with pytest.raises(TypeError):
        solve_rows(np.eye(4), np.ones(3), transposed=False)


@pytest.mark.parametrize("size", [5, 16, 17, 500])
def test_maximal_violators_are_distinct_under_ties(size):
    residual, ones = np.random.default_rng(0).normal(size=size).round(), np.ones(size)
    terms = QPVectors(ones, -ones, ones, 0 * ones, np.zeros(size, np.uint8), np.zeros(1))
    chosen, ranked = find_maximal_violators(terms, 0 * ones, residual, 16), np.sort(residual)
    assert len(set(chosen)) == min(size, 16)
    assert_array_equal(np.sort(residual[chosen]), np.delete(ranked, np.s_[8:-8]))
