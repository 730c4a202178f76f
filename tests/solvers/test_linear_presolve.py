"""The linear presolves, against optimality conditions that plain NumPy evaluates."""

import numpy as np
import pytest
import scipy.sparse as sp

from svmqp import LinearSVC, LinearSVR, NotSeparableError, dual_problem, solve
from svmqp.estimators.base import prepare_training_data
from svmqp.solvers import batch, presolve, strategy
from svmqp.solvers.context import open_fit_context
from svmqp.solvers.iterate import QuadraticProgram
from svmqp.solvers.presolve import newton, newton_stage
from svmqp.solvers.presolve.coordinate_descent import solve_by_coordinate_descent
from svmqp.solvers.presolve.shared_passes import compute_shared_starts
from svmqp.solvers.warm_start import WarmStart


def make_embeddings(row_count=2400, column_count=128, class_count=8):
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    centres = 0.4 * rng.standard_normal((class_count, column_count)) + 0.5
    X = centres[y] + rng.standard_normal((row_count, column_count))
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def make_near_duplicates(seed, distinct_count=900):
    """Sparse rows in pairs that differ by 1%, with labels that ignore the pairing."""
    rng = np.random.default_rng(seed)
    first = sp.random_array((distinct_count, 4000), density=0.003, format="csr", rng=rng)
    second = first.copy()
    second.data *= 1 + 0.01 * rng.standard_normal(second.nnz)
    return sp.vstack([first, second], format="csr"), rng.integers(2, size=2 * distinct_count)


def compute_starts(model, X, y):
    specification = model.build_specification()
    data = prepare_training_data(model, specification, X, y, None)
    gram = specification.build_gram(X, data.targets.weights)
    with open_fit_context(specification.options) as context:
        return compute_shared_starts(context, gram, specification.formulate(gram, data.subproblems))


def assert_zero_duality_gap(model, X, y):
    """For a ``LinearSVC``, from its coefficients and dual coefficients alone."""
    classes = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
    signs = np.where(y == classes[:, None], 1, -1)
    X, coef = X.astype(np.float64), model.dual_coef_
    slack = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_).T, 0)
    alpha, beta = coef * signs[:, model.support_], coef @ X[model.support_]
    is_squared = model.loss == "squared_hinge"
    primal = (model.coef_**2).sum(axis=1) / 2 + model.C * (slack ** (1 + is_squared)).sum(axis=1)
    dual = (alpha - is_squared * alpha**2 / (4 * model.C)).sum(axis=1) - (beta**2).sum(axis=1) / 2
    assert model.kkt_.optimal
    assert 0 <= alpha.min() <= alpha.max() <= (np.inf if is_squared else model.C)
    np.testing.assert_allclose(model.fit_intercept * coef.sum(axis=1), 0, atol=1e-9 * alpha.sum())
    np.testing.assert_allclose(primal, dual, rtol=1e-5)


def assert_zero_regression_gap(model, X, y):
    """For a ``LinearSVR``, likewise."""
    coef, is_squared = model.dual_coef_[0], model.loss.startswith("squared")
    beta, slack = coef @ X[model.support_], np.abs(model.predict(X) - y) - model.epsilon
    loss = (np.maximum(slack, 0) ** (1 + is_squared)).sum()
    dual = coef @ y[model.support_] - model.epsilon * np.abs(coef).sum() - beta @ beta / 2
    dual -= is_squared * coef @ coef / (4 * model.C)
    assert model.kkt_.optimal
    assert model.coef_ @ model.coef_ / 2 + model.C * loss == pytest.approx(dual, rel=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("loss", "C"), [("squared_hinge", 1), ("hinge", 1), ("hinge", 30)])
def test_one_vs_rest_fit_has_zero_duality_gap(loss, C, fit_intercept):
    X, y = make_embeddings()
    assert_zero_duality_gap(LinearSVC(loss=loss, C=C, fit_intercept=fit_intercept).fit(X, y), X, y)


@pytest.mark.parametrize("cache_size", [512, 0.01])
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_screening_keeps_support_and_drops_most_rows(loss, cache_size):
    X, y = make_embeddings()
    starts = compute_starts(LinearSVC(loss=loss, cache_size=cache_size), X, y)
    candidates = np.array([start.candidates for start in starts])
    support = np.array([part.alpha > 0 for part in LinearSVC(loss=loss).fit(X, y).kkt_.parts])
    assert candidates[support].mean() > 0.99
    assert candidates[~support].mean() < 0.3


@pytest.mark.parametrize(("loss", "fit_intercept"), [("squared_hinge", True), ("hinge", False)])
def test_shared_descent_starts_near_optimum(loss, fit_intercept):
    rng = np.random.default_rng(0)
    X = sp.random_array((1700, 5000), density=0.002, format="csr", rng=rng)
    y = rng.integers(35, size=1700)
    model = LinearSVC(loss=loss, C=0.3, fit_intercept=fit_intercept)
    starts = compute_starts(model, X, y)
    assert_zero_duality_gap(model.fit(X, y), X, y)
    expected = [part.alpha for part in model.kkt_.parts]
    np.testing.assert_allclose([start.alpha for start in starts], expected, atol=2e-3)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5])
def test_fit_recovers_from_wrong_candidates(monkeypatch, fraction):
    X, y = make_embeddings()
    candidates = np.random.default_rng(1).random((8, len(y))) < fraction
    starts = [WarmStart(candidates=mask) for mask in candidates]
    monkeypatch.setattr(batch, "compute_shared_starts", lambda *_: starts)
    assert_zero_duality_gap(LinearSVC(loss="hinge").fit(X, y), X, y)


@pytest.mark.parametrize(("seed", "C"), [(0, 1e2), (1, 1e5)])
def test_descent_converges_on_near_duplicates(monkeypatch, seed, C):
    X, y = make_near_duplicates(seed)
    monkeypatch.setattr(strategy, "select_presolves", lambda *_: ["descent"])
    model = LinearSVC(loss="hinge", C=C).fit(X, y)
    assert model.solved_by_[0] != "active set"
    assert_zero_duality_gap(model, X, y)


@pytest.mark.parametrize(("loss", "C"), [("squared_hinge", 0.01), ("hinge", 1e-3)])
@pytest.mark.parametrize("positive_count", [1, 4])
def test_descent_converges_on_rare_class_at_small_c(monkeypatch, positive_count, loss, C):
    X, _ = make_embeddings()
    y, outcomes = np.arange(len(X)) < positive_count, []

    def record_outcome(*arguments):
        outcomes.append(solve_by_coordinate_descent(*arguments))
        return outcomes[-1]

    monkeypatch.setitem(presolve._METHODS, "descent", record_outcome)
    assert_zero_duality_gap(LinearSVC(loss=loss, C=C).fit(X, y), X, y)
    assert outcomes
    assert all(outcomes)


def test_sparse_regression_has_zero_duality_gap():
    X, y = make_near_duplicates(2)
    assert_zero_regression_gap(LinearSVR().fit(X, y), X, y)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_compiled_stage_matches_general_stage(monkeypatch, loss):
    X, y = make_embeddings(4000, 12, 2)
    X = X * np.geomspace(0.01, 1000, 12)
    compiled = LinearSVC(loss=loss).fit(X, y)
    monkeypatch.setattr(newton_stage, "MAX_COMPILED_COLUMNS", 0)
    expected = LinearSVC(loss=loss).fit(X, y)
    np.testing.assert_allclose(
        compiled.decision_function(X), expected.decision_function(X), atol=1e-5
    )
    assert_zero_duality_gap(compiled, X, y)


def make_overlapping_sparse_rows(seed, row_count=2500, column_count=400):
    """Tall rows with columns of Zipf-like frequencies, and noisy linear targets."""
    rng = np.random.default_rng(seed)
    columns = (column_count ** rng.random((row_count, 8))).astype(int)
    rows = np.indices(columns.shape)[0]
    entries = rng.random(columns.size), (rows.ravel(), columns.ravel())
    X = sp.csr_array(entries, (row_count, column_count))
    targets = X @ rng.standard_normal(column_count) + rng.standard_normal(row_count)
    return X, targets - np.median(targets)


@pytest.fixture
def barrier_results(monkeypatch):
    """The results of the interior-point method, which follows descent as on many columns."""
    results, follow_central_path = [], newton.follow_central_path

    def record_result(*arguments):
        results.append(follow_central_path(*arguments))
        return results[-1]

    monkeypatch.setattr(newton, "follow_central_path", record_result)
    monkeypatch.setattr(strategy, "select_presolves", lambda *_: ["descent", "newton"])
    monkeypatch.setattr(batch, "solve_small_problems", lambda *_: None)
    return results


@pytest.mark.parametrize(("C", "fit_intercept"), [(1e4, True), (1e6, False)])
def test_barrier_solves_hinge_at_large_c(barrier_results, C, fit_intercept):
    X, targets = make_overlapping_sparse_rows(0)
    model = LinearSVC(loss="hinge", C=C, fit_intercept=fit_intercept).fit(X, targets > 0)
    assert len(barrier_results) == 1
    assert model.solved_by_[0] != "active set"
    assert_zero_duality_gap(model, X, targets > 0)


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_barrier_solves_regression_at_large_c(barrier_results, epsilon):
    X, y = make_overlapping_sparse_rows(1)
    model = LinearSVR(C=1e4, epsilon=epsilon).fit(X, y)
    assert len(barrier_results) == 1
    assert_zero_regression_gap(model, X, y)


def test_barrier_follows_failed_newton_stage(barrier_results, monkeypatch):
    monkeypatch.setattr(strategy, "select_presolves", lambda *_: ["newton"])
    monkeypatch.setattr(newton_stage, "MAX_NEWTON_STEPS", 3)
    X, y = make_overlapping_sparse_rows(5)
    model = LinearSVR(C=1e3, epsilon=1, loss="squared_epsilon_insensitive").fit(X, y)
    assert len(barrier_results) == 1
    assert model.solved_by_[0] != "active set"
    assert_zero_regression_gap(model, X, y)


@np.errstate(all="ignore")  # As in the solve loop.
def test_barrier_keeps_fixed_variables_in_restricted_program(monkeypatch):
    X, y = make_embeddings(900, 220, 2)
    X = 10 * X.astype(np.float64)
    problem = dual_problem(X, y + (np.arange(900) % 3 == 0) * (1 - 2 * y), kernel="linear")
    program = QuadraticProgram(problem.gram, problem.terms, problem.scale)
    expected = problem.to_signed(solve(problem).alpha)
    free = np.flatnonzero((expected != 0) & (np.abs(expected) < 1))
    start = expected.copy()
    start[free[:2]] += [1e-3, -1e-3]
    restricted, local = program.restrict(program.make_iterate(start), free)
    monkeypatch.setattr(strategy, "select_presolves", lambda *_: ["descent", "newton"])
    assert newton.solve_by_newton(restricted, local, 1e-8, 1e8, lambda *_: False)
    np.testing.assert_allclose(local.beta, program.make_iterate(expected).beta, atol=1e-5)


def test_barrier_refutes_hard_margin(barrier_results):
    X, targets = make_overlapping_sparse_rows(2)
    with pytest.raises(NotSeparableError, match="convex hulls meet") as caught:
        LinearSVC(loss="hinge", C=np.inf).fit(X, targets > 0)
    assert len(barrier_results) == 1
    np.testing.assert_allclose((caught.value.weights * np.sign(targets)) @ X, 0, atol=1e-9)


def test_wide_hard_margin_is_refuted_by_conflicting_rows():
    X, y = make_near_duplicates(3, 3000)
    X, y = sp.vstack([X[:2500], X[:3]], format="csr"), np.append(y[:2500], 1 - y[:3])
    with pytest.raises(NotSeparableError, match="convex hulls meet") as caught:
        LinearSVC(loss="hinge", C=np.inf, cache_size=20).fit(X, y)
    np.testing.assert_allclose((caught.value.weights * (2 * y - 1)) @ X, 0, atol=1e-9)


def test_descent_converges_on_many_columns():
    rng = np.random.default_rng(0)
    X = sp.random_array((60_000, 200_000), density=5e-5, format="csr", rng=rng)
    y = rng.integers(2, size=X.shape[0])
    assert_zero_duality_gap(LinearSVC(C=0.1).fit(X, y), X, y)


def test_barrier_finds_narrow_hard_margin(barrier_results, monkeypatch):
    monkeypatch.setattr(strategy, "select_presolves", lambda *_: ["newton"])
    X, _ = make_overlapping_sparse_rows(3)
    y = X @ np.random.default_rng(0).standard_normal(X.shape[1]) > 0
    model = LinearSVC(loss="hinge", C=np.inf).fit(X, y)
    assert len(barrier_results) == 1
    assert (np.where(y, 1, -1) * model.decision_function(X)).min() == pytest.approx(1, abs=1e-6)
    assert np.square(model.coef_).sum() == pytest.approx(np.abs(model.dual_coef_).sum(), rel=1e-6)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("epsilon", [0, 1e-3, 0.4])
def test_descent_pairs_regression_variables(monkeypatch, loss, epsilon):
    X, y = make_overlapping_sparse_rows(4, 1500, 5000)
    outcomes = []

    def record_outcome(*arguments):
        outcomes.append(solve_by_coordinate_descent(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(batch, "solve_small_problems", lambda *_: None)
    monkeypatch.setitem(presolve._METHODS, "descent", record_outcome)
    assert_zero_regression_gap(LinearSVR(loss=loss, epsilon=epsilon).fit(X, y), X, y)
    assert outcomes
    assert all(outcomes)
