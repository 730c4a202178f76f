"""The model of a fit that ``callback`` stops inside a linear presolve."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from svmqp import LinearSVC, LinearSVR


def fit_until_call(model, X, y, call_count):
    calls = itertools.count(1)
    with pytest.warns(ConvergenceWarning):
        model.set_params(callback=lambda _: next(calls) >= call_count).fit(X, y)
    assert model.kkt_.status == "stopped"
    return model


@pytest.mark.parametrize("call_count", [2, 4])
@pytest.mark.parametrize("is_squared", [False, True])
def test_stopped_newton_stage_is_no_worse_than_zero_in_the_dual(is_squared, call_count):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(600, 260))
    y, C, epsilon = X[:, 0] + generator.normal(size=600), 100, 0.5 * is_squared
    loss = "squared_epsilon_insensitive" if is_squared else "epsilon_insensitive"
    model = fit_until_call(LinearSVR(C=C, loss=loss, epsilon=epsilon), X, y, call_count)
    c, beta = model.kkt_.coef, model.coef_
    np.testing.assert_allclose(c @ X, beta, atol=1e-6)
    assert c @ y - epsilon * np.abs(c).sum() - beta @ beta / 2 - is_squared * c @ c / (4 * C) > 0


def test_stopped_hard_margin_keeps_its_support_vectors():
    generator = np.random.default_rng(0)
    X = normalize(sp.random_array((3000, 20_000), density=1e-3, format="csr", rng=generator))
    # The two rows that nearly coincide get far larger multipliers than the others, as in a ray.
    X, y = sp.vstack([X, X[:1] + 0.03 * X[1:2]], format="csr"), np.append(np.arange(3000) % 2, 1)
    model = fit_until_call(LinearSVC(loss="hinge", C=np.inf), X, y, 2)
    assert model.score(X, y) > 0.99
