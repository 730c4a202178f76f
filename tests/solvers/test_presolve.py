"""The presolve as a whole and the merging of duplicates, at sizes where their shortcuts run."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from svmqp import dual_problem, solve
from svmqp.solvers.duplicates import MIN_ROWS_TO_MERGE, DuplicateReduction
from svmqp.solvers.iterate import make_feasible
from svmqp.solvers.presolve import run_presolve
from svmqp.utils.parallel import use_thread_pool
from tests.robustness.inputs import make_binary_blobs

TOLERANCE, GAMMA = 1e-3, 0.2
VARIANTS = [
    *({"formulation": name} for name in ("svc", "nu_svc", "svr", "nu_svr", "one_class", "svdd")),
    {"loss": "squared_hinge"},
]


def assert_feasible(terms, c):
    assert (terms.lower <= c).all()
    assert (c <= terms.upper).all()
    sums = [c[terms.group == g].sum() for g in range(len(terms.totals))]
    assert_allclose(sums, terms.totals, rtol=0, atol=1e-9 * np.abs(c).sum())


def assert_presolves(problem, multiply):
    """The iterate ends feasible and near the optimum, by the product with K in ``multiply``."""
    program, terms = DuplicateReduction(problem, False).program, problem.terms
    c = np.zeros(len(terms.lower))
    make_feasible(terms, c)
    point = program.make_iterate(c)
    with use_thread_pool(2), np.errstate(all="ignore"):
        assert run_presolve(program, point, TOLERANCE, 2**26, lambda violation, c: False)
    c = point.c
    assert_feasible(terms, c)
    gradient = np.resize(multiply(problem.sum_per_row(c)), len(c)) + terms.linear + terms.ridge * c
    value = c @ (gradient + terms.linear) / 2
    optimum = solve(problem).report
    assert optimum.optimal
    assert value == pytest.approx(-optimum.dual_objective, rel=TOLERANCE)


@pytest.mark.parametrize("n", [60, 2600])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_kernel_presolve_converges(variant, n):
    X, y = make_binary_blobs(n, 1, d=4)
    problem = dual_problem(X, y, kernel="rbf", gamma=GAMMA, **variant)
    assert_presolves(problem, rbf_kernel(X, gamma=GAMMA).dot)


@pytest.mark.parametrize("shape", ["tall", "wide", "wide sparse"])
@pytest.mark.parametrize("variant", [*VARIANTS, {"fit_intercept": False}], ids=str)
def test_linear_presolve_converges(variant, shape):
    X, y = make_binary_blobs(5000, 1, d=8) if shape == "tall" else make_binary_blobs(300, 1, d=1500)
    if shape == "wide sparse":
        X = sp.csr_array(X * (np.abs(X) > 2.3))
    X = X + 1 if shape == "tall" else X / 20
    assert_presolves(dual_problem(X, y, **variant), lambda c: X @ (c @ X))


@pytest.mark.parametrize("formulation", ["svc", "nu_svc", "nu_svr", "one_class"])
def test_make_feasible_accepts_any_point(formulation):
    terms = dual_problem(*make_binary_blobs(50, 1), formulation=formulation).terms
    c = np.random.default_rng(0).normal(3, 2, len(terms.lower))
    assert make_feasible(terms, c)
    assert_feasible(terms, c)
    assert not make_feasible(terms, c)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_duplicate_reduction_merges_and_expands(container):
    rng, n = np.random.default_rng(0), MIN_ROWS_TO_MERGE + 500
    source, y, weights = rng.integers(30, size=n), rng.integers(2, size=n), rng.integers(4, size=n)
    problem = dual_problem(container(np.eye(30)[source]), y, 0.1, sample_weight=weights)
    merged, kinds = DuplicateReduction(problem, True), 2 * source + y
    terms = merged.program.terms
    assert_array_equal(np.sort(kinds[merged.kept]), np.arange(60))
    assert_allclose(
        terms.upper - terms.lower, 0.1 * np.bincount(kinds, weights)[kinds[merged.kept]]
    )

    fractions = np.resize([0, 0.37, 1], 60)
    c = fractions * (terms.lower + terms.upper)
    full = merged.expand(c)
    assert_allclose(np.bincount(kinds, full)[kinds[merged.kept]], c)
    assert_allclose(merged.merge(full), c)
    free = (problem.terms.lower < full) & (full < problem.terms.upper)
    assert (np.bincount(kinds, free)[kinds[merged.kept]] <= (fractions == 0.37)).all()


@pytest.mark.parametrize("formulation", ["svc", "nu_svc", "svr", "one_class"])
def test_merged_rows_reach_the_optimum_of_weighted_rows(formulation):
    (X, y), options = (
        make_binary_blobs(100, 1),
        {"kernel": "rbf", "gamma": 1, "formulation": formulation},
    )
    counts = np.random.default_rng(0).integers(10, 50, len(y))
    repeated = solve(dual_problem(X.repeat(counts, axis=0), y.repeat(counts), **options)).report
    weighted = solve(dual_problem(X, y, sample_weight=counts, **options)).report
    assert repeated.optimal
    assert repeated.dual_objective == pytest.approx(weighted.dual_objective, rel=1e-9)
    assert len(repeated.free) <= len(y)
