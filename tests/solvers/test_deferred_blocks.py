"""Class pairs whose cross blocks are computed on demand, against NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import svm

import svmqp
from svmqp.solvers.batched import tiles

CLASS_SIZES = (460, 503, 481, 475)


def make_classes(feature_count, separation, outlier_distance=0.0):
    generator = np.random.default_rng(feature_count)
    y = generator.permutation(np.repeat(np.arange(len(CLASS_SIZES)), CLASS_SIZES))
    centres = separation * generator.normal(size=(len(CLASS_SIZES), feature_count))
    X = centres[y] + generator.normal(size=(len(y), feature_count))
    X[:40] += outlier_distance  # A cluster of all classes, whose distances cancel.
    return X, y


@pytest.fixture
def deferred_calls(monkeypatch):
    calls, defer_cross_blocks = [], tiles.defer_cross_blocks

    def poison_and_defer(gram, groups, blocks, packed):
        calls.append(groups)
        blocks.upper[:] = blocks.lower[:] = np.nan  # Reading a missing row would spread this.
        return defer_cross_blocks(gram, groups, blocks, packed)

    monkeypatch.setattr(tiles, "defer_cross_blocks", poison_and_defer)
    return calls


@pytest.mark.parametrize(
    ("feature_count", "separation", "outlier_distance"), [(3, 4, 0), (9, 2, 1e6), (130, 1, 0)]
)
def test_deferred_blocks_give_the_optimum(
    deferred_calls, feature_count, separation, outlier_distance
):
    X, y = make_classes(feature_count, separation, outlier_distance)
    gamma = 0.1 / feature_count
    model = svmqp.SVC(C=10, gamma=gamma).fit(X, y)
    assert len(deferred_calls) == 6
    assert not model.kkt_.parts.stored  # No pair needed the general loop.
    for part in model.kkt_.parts:
        K = np.exp(-gamma * cdist(X[part.rows], X[part.rows], "sqeuclidean"))
        values = K @ part.coef + part.beta0
        np.testing.assert_allclose(part.decision_values, values, atol=1e-10)
        assert (part.signs * values)[part.alpha < 10].min() > 1 - 1e-6
        assert (part.signs * values)[part.alpha > 0].max() < 1 + 1e-6
    assert np.array_equal(
        model.dual_coef_, svmqp.SVC(C=10, gamma=gamma, n_jobs=1).fit(X, y).dual_coef_
    )


def test_overlapping_classes_defer_only_the_first_tile(deferred_calls):
    X, y = make_classes(20, separation=0.05)
    expected = svm.SVC(tol=1e-7).fit(X, y)
    model = svmqp.SVC().fit(X, y)
    assert len(deferred_calls) == 1
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-5)


def test_warm_start_computes_the_rows_of_its_support(deferred_calls):
    X, y = make_classes(9, separation=2)
    model = svmqp.NuSVC(nu=0.05, warm_start=True).fit(X, y).set_params(nu=0.06).fit(X, y)
    assert len(deferred_calls) == 12
    expected = svm.NuSVC(nu=0.06, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-4)
