"""Sparse one-vs-rest fits that the batch route solves by descent in lanes."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from svmqp import LinearSVC, LinearSVCCV
from svmqp.solvers.batched import descent


def make_documents(class_count, row_count=500, column_count=900):
    rng = np.random.default_rng(class_count)
    y = rng.permutation(row_count) % class_count
    columns = (column_count ** rng.random((row_count, 12))).astype(int)
    columns[:, :2] = (columns[:, :2] + 40 * y[:, None]) % column_count
    entries = np.ones(columns.size), (np.indices(columns.shape)[0].ravel(), columns.ravel())
    return normalize(sp.csr_array(entries, (row_count, column_count))), y


def compute_primal_gradient(model, X, y, weights):
    """Of each class's objective, in (β, β₀)."""
    signs = np.where(y[:, None] == model.classes_, 1, -1)
    slack = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0)
    coef = 2 * model.C * weights[:, None] * signs * slack
    return np.vstack([model.coef_.T - X.T @ coef, model.fit_intercept * coef.mean(axis=0)])


@pytest.fixture
def lane_counts(monkeypatch):
    """The number of problems in each call of the presolve."""
    counts, presolve = [], descent.DescentStages.presolve

    def record_count(stages, chunk, indices, *arguments):
        counts.append(len(indices))
        return presolve(stages, chunk, indices, *arguments)

    monkeypatch.setattr(descent.DescentStages, "presolve", record_count)
    return counts


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("class_count", "C"), [(3, 1e-3), (17, 1), (5, 8)])
def test_weighted_fit_is_stationary(lane_counts, class_count, C, fit_intercept):
    X, y = make_documents(class_count)
    weights = np.random.default_rng(0).choice([0, 0.5, 1.5], len(y))
    model = LinearSVC(C=C, fit_intercept=fit_intercept, tol=1e-9).fit(X, y, sample_weight=weights)
    assert sum(lane_counts) >= class_count
    assert model.kkt_.optimal
    np.testing.assert_allclose(compute_primal_gradient(model, X, y, weights), 0, atol=1e-6 * C)


def test_general_loop_finishes_stalled_problems(monkeypatch, lane_counts):
    X, y = make_documents(4)
    monkeypatch.setattr(descent, "MAX_SWEEPS", 2)
    model = LinearSVC(tol=1e-9).fit(X, y)
    assert lane_counts == [4]
    np.testing.assert_allclose(compute_primal_gradient(model, X, y, np.ones(len(y))), 0, atol=1e-6)


def test_search_matches_separate_fits(lane_counts):
    X, y = make_documents(6)
    search = LinearSVCCV(Cs=[0.01, 0.3, 4], cv=3).fit(X, y)
    assert len(lane_counts) >= 9
    expected = GridSearchCV(LinearSVC(), {"C": search.Cs_}, cv=3).fit(X, y)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )


def test_result_is_independent_of_thread_count():
    X, y = make_documents(35)
    first, second = (LinearSVC(n_jobs=count).fit(X, y) for count in (1, 3))
    np.testing.assert_array_equal(first.coef_, second.coef_)


def test_time_limit_stops_fit():
    X, y = make_documents(4)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        assert LinearSVC(time_limit=1e-9).fit(X, y).kkt_.status == "stopped"
