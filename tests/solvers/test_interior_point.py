"""The interior-point presolve, which takes over where a large C stalls SMO."""

import logging
import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import pairwise_kernels

import svmqp
from svmqp.solvers.duplicates import DuplicateReduction
from svmqp.solvers.iterate import make_feasible
from svmqp.solvers.low_rank import LowRankFactor
from svmqp.solvers.presolve.barrier_systems import LowRankSystem
from svmqp.solvers.presolve.interior_point import solve_by_interior_point

RBF = {"kernel": "rbf", "gamma": 0.5}
POLY = {"kernel": "poly", "gamma": 0.5, "degree": 3, "coef0": 1.0}


def make_noisy_data(row_count, column_count, is_regression=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    y = np.sin(2 * X[:, 0]) + X[:, -1] + rng.normal(size=row_count)
    return X, y if is_regression else np.sign(y)


def compute_kernel(X, Z, parameters):
    return pairwise_kernels(X, Z, parameters["kernel"], filter_params=True, **parameters)


def run_interior_point(problem, memory=2**28):
    program = DuplicateReduction(problem, False).program
    c = np.zeros(len(program.gram))
    make_feasible(program.terms, c)
    iterate = program.make_iterate(c)
    with np.errstate(all="ignore"):
        b = solve_by_interior_point(program, iterate, memory, lambda violation, c: False)
    return iterate.c, b


@pytest.mark.parametrize("parameters", [RBF, POLY], ids=["rbf", "poly"])
def test_low_rank_factor_meets_each_tolerance(parameters):
    X, y = make_noisy_data(700, 2)
    factor = LowRankFactor(svmqp.dual_problem(X, y, **parameters).gram, 10**6)
    for tolerance in 1e-2, 1e-6, 1e-10:
        assert factor.extend(tolerance, 300)
        error = compute_kernel(X, X, parameters) - factor.matrix.T @ factor.matrix
        assert np.abs(error).max() <= 1.01 * tolerance
        X = X[::2]
        factor.restrict(np.arange(0, len(factor.gram), 2))


@pytest.mark.parametrize(("capacity", "max_rank"), [(300 * 20, 300), (300 * 300, 20)])
def test_low_rank_factor_stops_at_its_limits(capacity, max_rank):
    factor = LowRankFactor(svmqp.dual_problem(*make_noisy_data(300, 5), **RBF).gram, capacity)
    assert not factor.extend(1e-6, max_rank)
    assert factor.rank == 20


@pytest.mark.parametrize("column_count", [1, 5], ids=["low rank", "dense"])
@pytest.mark.parametrize(
    "variant",
    [
        {"C": 1e4},
        {"C": 1e4, "fit_intercept": False},
        {"C": 1e3, "loss": "squared_hinge"},
        {"formulation": "svr", "C": 1e4},
        {"formulation": "svr", "C": 1e4, "epsilon": 0},
        {"formulation": "nu_svr", "C": 1},
        {"formulation": "nu_svc", "nu": 0.7},
        {"formulation": "one_class"},
        {"formulation": "svdd"},
    ],
    ids=str,
)
def test_interior_point_reaches_the_objective_of_clarabel(variant, column_count):
    X, y = make_noisy_data(150, column_count, "svr" in variant.get("formulation", ""))
    problem = svmqp.dual_problem(X, y, **RBF, **variant)
    c, b = run_interior_point(problem)
    terms, variable = problem.terms, cp.Variable(len(c))
    eigenvalues, eigenvectors = np.linalg.eigh(compute_kernel(X, X, RBF))
    features = (eigenvectors * np.sqrt(eigenvalues.clip(0)))[:, eigenvalues > 1e-12]
    objective = cp.sum_squares(np.tile(features.T, len(c) // len(X)) @ variable) / 2
    objective += terms.linear @ variable + terms.ridge @ cp.square(variable) / 2
    constraints = [variable >= terms.lower.clip(-1e6), variable <= terms.upper.clip(max=1e6)]
    constraints += [cp.sum(variable[terms.group == g]) == s for g, s in enumerate(terms.totals)]
    expected = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    variable.value = c
    assert b is not None
    assert ((terms.lower <= c) & (c <= terms.upper)).all()
    assert objective.value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("parameters", "C"), [(RBF, 1e5), (RBF, 1e9), (POLY, 1e5)])
def test_svc_with_large_c_meets_conditions_in_few_rounds(parameters, C, caplog):
    X, y = make_noisy_data(2000, 2)
    with caplog.at_level(logging.DEBUG, "svmqp"):
        model = svmqp.SVC(C=C, **parameters).fit(X, y)
    assert "interior point" in caplog.text
    assert "osqp on a core" in caplog.text
    assert model.kkt_.optimal
    assert model.n_iter_[0] <= 20
    alpha = np.zeros(len(y))
    alpha[model.support_] = np.abs(model.dual_coef_[0])
    margins = y * (compute_kernel(X, X, parameters) @ (alpha * y) + model.intercept_[0])
    assert margins[alpha < C].min() >= 1 - 1e-3
    assert margins[alpha > 0].max() <= 1 + 1e-3


def test_svr_with_large_c_does_not_depend_on_thread_count():
    X, y = make_noisy_data(1500, 3, is_regression=True)
    serial, threaded = (svmqp.SVR(C=1e5, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert serial.kkt_.optimal
    assert serial.n_iter_ <= 20
    assert_array_equal(serial.dual_coef_, threaded.dual_coef_)


def test_ordinary_fit_skips_interior_point(caplog):
    with caplog.at_level(logging.DEBUG, "svmqp"):
        svmqp.SVC(C=10).fit(*make_noisy_data(5000, 2))
    assert "round" in caplog.text
    assert "interior point" not in caplog.text


def test_huge_c_on_separable_rows_gives_the_hard_margin():
    X, y = make_noisy_data(200, 5)
    c, _ = run_interior_point(svmqp.dual_problem(X, y, C=1e18, **RBF))
    expected = svmqp.solve(svmqp.dual_problem(X, y, C=math.inf, **RBF)).alpha * y
    assert_allclose(c, expected, atol=1e-3 * np.abs(expected).max())


def test_factor_truncated_by_memory_returns_no_multipliers():
    problem = svmqp.dual_problem(*make_noisy_data(800, 5), C=1e4, **RBF)
    assert run_interior_point(problem, memory=2**18)[1] is None


def test_callback_stops_fit_within_one_interior_point_step(monkeypatch):
    steps, factorise = [], LowRankSystem.factorise
    monkeypatch.setattr(
        LowRankSystem, "factorise", lambda *arguments: steps.append(factorise(*arguments))
    )
    model = svmqp.SVC(C=1e6, callback=lambda progress: len(steps) == 3)
    with pytest.warns(UserWarning, match="the callback"):
        model.fit(*make_noisy_data(2000, 2))
    assert len(steps) == 3
    assert model.kkt_.status == "stopped"


def test_nu_svc_certifies_a_tiny_margin_that_float64_resolves():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1200, 3)), rng.choice([-1, 1], 1200)
    model = svmqp.NuSVC().fit(X, y)
    assert model.kkt_.optimal
    assert model.kkt_.factor > 1e6
    assert np.mean(y * model.decision_function(X) < 0.999) <= model.nu


@pytest.mark.parametrize(("column_count", "nu"), [(1, 0.5), (2, 0.2)])
def test_nu_svc_rejects_a_margin_within_rounding_error(column_count, nu):
    X, y = make_noisy_data(2500, column_count)
    with pytest.raises(ValueError, match=r"no margin.*raise nu"):
        svmqp.NuSVC(nu=nu).fit(X, np.random.default_rng(1).permutation(y))
