"""The compiled route for small problems, against the general loop and independent checks."""

import itertools
import pickle
import time
import tracemalloc
import warnings

import numpy as np
import osqp
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import svmqp
from benchmarks.reference import check_model
from svmqp import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from svmqp.estimators.record.certificate import COUNT_FIELDS, FLOAT_FIELDS, PAIR_FIELDS, TEXT_FIELDS
from svmqp.gram.cpu import ComputedGram
from svmqp.solvers.backends import osqp_stack
from svmqp.solvers.dual_solver import DualSolver
from svmqp.utils.parallel import raise_if_cancelled

PAIRWISE = {"decision_function_shape": "ovo"}
MODELS = [
    SVC(**PAIRWISE),
    SVC(kernel="linear", **PAIRWISE),
    SVC(kernel="poly", coef0=1, degree=2, C=5, **PAIRWISE),
    SVC(kernel="laplacian", fit_intercept=False, class_weight="balanced", **PAIRWISE),
    NuSVC(nu=0.2, class_weight="balanced", **PAIRWISE),
    LinearSVC(),
    LinearSVC(loss="hinge", fit_intercept=False),
    LinearSVR(loss="squared_epsilon_insensitive"),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    svmqp.SVDD(),
]


def make_classes(class_count, rows_per_class, column_count=6, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(class_count * rows_per_class) % class_count
    centres = rng.normal(size=(class_count, column_count))
    return rng.normal(size=(len(y), column_count)) + centres[y], y


def compute_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.fixture
def general_problems(monkeypatch):
    """The problems that reach the general loop."""
    problems, initialise = [], DualSolver.__init__

    def record(solver, problem, context):
        problems.append(problem)
        initialise(solver, problem, context)

    monkeypatch.setattr(DualSolver, "__init__", record)
    return problems


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    model=st.sampled_from(MODELS),
    seed=st.integers(0, 10**6),
    class_count=st.integers(2, 7),
    is_sparse=st.booleans(),
    is_weighted=st.booleans(),
)
def test_batch_equals_problems_solved_singly(model, seed, class_count, is_sparse, is_weighted):
    X, y = make_classes(class_count, 8 + seed % 25, seed=seed)
    # Each row keeps half its entries: zero rows in two classes would leave NuSVC no margin.
    X = sp.csr_array(X * (np.median(X, axis=1, keepdims=True) < X)) if is_sparse else X
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y)) if is_weighted else None
    batched = clone(model).fit(X, y, weights)
    # Any solver_options select the general loop. This one repeats the usual setting.
    single = clone(model).set_params(solver_options={"verbose": False}).fit(X, y, weights)
    assert batched.kkt_.optimal
    assert_allclose(compute_scores(batched, X), compute_scores(single, X), atol=2e-5)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_formulation_is_certified_without_the_general_loop(model, general_problems):
    X, y = make_classes(4, 30)
    weights = np.arange(len(y)) % 4 * 0.7
    fitted = clone(model).fit(X, y, weights)
    assert not general_problems
    assert all(each.is_within_tolerance(1e-6) for each in check_model(fitted, X, y, weights))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("cache_size", [1, 512])
def test_tiles_agree_with_libsvm_for_any_n_jobs(kernel, cache_size, general_problems):
    X, y = make_classes(24, 50, 10)
    y[y > 20] = 3
    parameters = {"kernel": kernel, "cache_size": cache_size, **PAIRWISE}
    first, *others = (SVC(n_jobs=n_jobs, **parameters).fit(X, y) for n_jobs in (1, 2, 5))
    assert len(general_problems) <= 0.01 * 3 * len(first.kkt_.parts)
    for other in others:
        assert_array_equal(other.dual_coef_, first.dual_coef_)
    expected = svm.SVC(tol=1e-7, **parameters).fit(X, y).decision_function(X[:50])
    assert_allclose(first.decision_function(X[:50]), expected, atol=2e-3)


def test_large_pairs_of_a_mixed_batch_take_the_general_loop(general_problems):
    X, y = make_classes(40, 60)
    y[y > 4] = 0
    model = SVC().fit(X, y)
    assert len(general_problems) == 4
    assert all(each.is_within_tolerance(1e-6) for each in check_model(model, X, y))


def test_osqp_solves_the_cores_in_one_stack(monkeypatch, general_problems):
    X, y = make_classes(6, 25)
    sizes, solve = [], osqp.OSQP.solve
    monkeypatch.setattr(osqp.OSQP, "solve", lambda s, **k: sizes.append(s.n) or solve(s, **k))
    model = SVC().fit(X, y)
    assert not general_problems
    assert set(model.solved_by_) == {"osqp"}
    assert sizes[0] >= model.core_size_.sum() == 2 * 15
    assert model.kkt_.max_violation < 1e-8

    # Without OSQP's answer, the same stages do not reach that accuracy.
    monkeypatch.setattr(osqp_stack, "run_solver", lambda *_: None)
    assert SVC().fit(X, y).kkt_.max_violation > 1e-8


def test_ill_conditioned_pairs_continue_in_the_general_loop(general_problems):
    X, y = make_classes(3, 40, 4)
    X *= [1e4, 1, 1e-2, 1]
    assert SVC(kernel="linear").fit(X, y).kkt_.optimal
    assert general_problems


def test_precomputed_kernel_is_proven_convex(general_problems):
    X, y = make_classes(5, 20)
    report = SVC(kernel="precomputed").fit(rbf_kernel(X), y).kkt_
    assert not general_problems
    assert {(part.status, part.convexity) for part in report.parts} == {("optimal", "proven")}


@pytest.mark.parametrize("model", [SVC(), SVR()], ids=str)
def test_warm_start_from_the_optimum_needs_no_core(model):
    X, y = make_classes(4, 30)
    model = clone(model).set_params(warm_start=True)
    assert model.fit(X, y).core_size_.all()
    assert not model.fit(X, y).core_size_.any()


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_stopped_batch_has_a_report_for_every_pair(kind, general_problems):
    X, y = make_classes(120, 8)
    calls = itertools.count()
    with pytest.warns(ConvergenceWarning, match="the callback") as caught:
        model = kind(callback=lambda progress: next(calls) > 2, n_jobs=1).fit(X, y)
    assert len(caught) == 1
    assert not general_problems
    assert {part.status for part in model.kkt_.parts[::50]} == {"optimal", "stopped"}
    assert np.isfinite(model.decision_function(X[:5])).all()


def test_linear_pairs_hold_no_dense_beta():
    X, y = make_classes(12, 10, 40)
    columns = np.random.default_rng(0).choice(2**18, 40, replace=False)
    arrays = X.ravel(), np.tile(columns, len(X)), 40 * np.arange(len(X) + 1)
    wide, model = sp.csr_array(arrays, (len(X), 2**18)), SVC(kernel="linear", **PAIRWISE)
    with warnings.catch_warnings(action="error"):
        clone(model).fit(wide, y).predict(wide)  # Compiles.
    tracemalloc.start()
    scores = model.fit(wide, y).decision_function(wide)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 66 * 2**18 * 8 / 10
    assert_allclose((wide @ model.coef_.T).toarray() + model.intercept_, scores, atol=1e-9)
    assert_allclose(model.kkt_.parts[17].beta, model.coef_[[17]].toarray()[0], atol=1e-12)


def test_time_limit_aborts_the_kernel_blocks(monkeypatch, general_problems):
    X, y = make_classes(4, 30)
    fill_block, completed = ComputedGram.fill_block, []

    def fill_slowly(*arguments):
        time.sleep(0.4)
        raise_if_cancelled()
        completed.append(fill_block(*arguments))

    monkeypatch.setattr(ComputedGram, "fill_block", fill_slowly)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = SVC(time_limit=0.2).fit(X, y)
    assert not completed
    assert not general_problems
    assert {(part.status, part.support_count) for part in model.kkt_.parts} == {("stopped", 0)}


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "model", [LinearSVC(C=3), LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2)], ids=str
)
def test_squared_loss_on_few_columns_needs_no_kernel_values(
    model, fit_intercept, monkeypatch, general_problems
):
    X, y = make_classes(7, 60, 9, seed=3)
    X, weights = X + 5, np.arange(len(y)) % 3 * 1.5
    monkeypatch.setattr(ComputedGram, "fill_block", None)
    fitted = clone(model).set_params(fit_intercept=fit_intercept, warm_start=True)
    for C in (0.01, 30, 1):
        fitted.set_params(C=C).fit(X, y, weights)
        assert not general_problems
        assert all(each.is_within_tolerance(1e-6) for each in check_model(fitted, X, y, weights))


def test_squared_hinge_agrees_with_liblinear_for_any_n_jobs(general_problems):
    X, y = make_classes(20, 40, 12, seed=5)
    first, second = (LinearSVC(fit_intercept=False, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert not general_problems
    assert_array_equal(first.coef_, second.coef_)
    expected = svm.LinearSVC(fit_intercept=False, dual=False, tol=1e-12).fit(X, y)
    assert_allclose(first.coef_, expected.coef_, atol=1e-5)


def test_squared_hinge_on_badly_scaled_columns_continues_in_the_general_loop(general_problems):
    X, y = make_classes(3, 40, 4)
    assert LinearSVC(C=100).fit(X * [1e4, 1, 1e-2, 1], y).kkt_.optimal
    assert general_problems


@pytest.mark.parametrize(
    "model",
    [SVC(class_margin={1: 0.25, 2: 3}), SVC(kernel="linear", C=0.05), NuSVC(nu=0.02), LinearSVC()],
    ids=str,
)
def test_pickled_certificate_equals_the_reports_without_building_them(model):
    X, y = make_classes(40, 60)
    y[y > 4] = 0  # The large pairs take the general loop.
    model = clone(model).fit(X, y, np.arange(len(y)) % 7 > 0)
    restored = pickle.loads(pickle.dumps(model))
    assert isinstance(model, LinearSVC) or len(model.kkt_.parts.built) <= 1
    names = *TEXT_FIELDS, *FLOAT_FIELDS, *PAIR_FIELDS, *COUNT_FIELDS, "epsilon", "separates_classes"
    for actual, expected in zip(restored.kkt_.parts, model.kkt_.parts, strict=True):
        assert [getattr(actual, n) for n in names] == [getattr(expected, n) for n in names]
        assert_array_equal(actual.labels, expected.labels)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVR(C=0.3),
        LinearSVR(loss="squared_epsilon_insensitive"),
        LinearSVR(C=0.3, fit_intercept=False),
        SVR(epsilon=0, C=3),
        svmqp.QuantileSVR(quantile=0.2),
    ],
    ids=str,
)
def test_tube_of_zero_width_is_solved_in_one_variable_for_each_row(model, general_problems):
    X, y = make_classes(5, 30, seed=2)
    weights = np.arange(len(y)) % 4 * 0.7
    expected = clone(model).set_params(solver_options={"verbose": False}).fit(X, y, weights)
    general_problems.clear()
    fitted = clone(model).set_params(warm_start=True)
    for targets in (-y, y):
        assert fitted.fit(X, targets, weights).kkt_.optimal
    assert not general_problems
    assert not fitted.kkt_.alpha.prod(axis=0).any()
    assert_allclose(fitted.predict(X), expected.predict(X), atol=2e-5)


def test_core_without_a_pivot_preserves_the_equality(general_problems):
    # So many free variables are not eliminated, and the core is two variables of one equality.
    X, y = make_classes(2, 200, 300, seed=4)
    model = SVC(C=100, gamma=0.05).fit(X, y)
    assert not general_problems
    assert list(model.solved_by_) == ["iteration"]
    assert all(each.is_within_tolerance(1e-6) for each in check_model(model, X, y))
