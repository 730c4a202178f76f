"""Linear regression with ε = 0, whose two variables for each row the solver merges."""

import numpy as np
import pytest

from svmqp import LinearSVR
from svmqp.solvers import batch


@pytest.mark.parametrize(("distinct_count", "copy_count"), [(300, 1), (400, 4)])
@pytest.mark.parametrize("C", [1e-3, 1.0, 1e3])
def test_weighted_fit_has_zero_duality_gap(monkeypatch, distinct_count, copy_count, C):
    rng = np.random.default_rng(0)
    X = np.tile(rng.standard_normal((distinct_count, 6)), (copy_count, 1))
    y = X @ rng.standard_normal(6) + np.tile(rng.standard_normal(distinct_count), copy_count)
    weights = rng.integers(3, size=len(y))
    monkeypatch.setattr(batch, "solve_small_problems", lambda *_: None)
    model = LinearSVR(C=C).fit(X, y, sample_weight=weights)
    coef = model.dual_coef_[0]
    beta = coef @ X[model.support_]
    primal = model.coef_ @ model.coef_ / 2 + C * weights @ np.abs(model.predict(X) - y)
    assert model.kkt_.optimal
    assert (np.abs(coef) <= C * weights[model.support_]).all()
    assert primal == pytest.approx(coef @ y[model.support_] - beta @ beta / 2, rel=1e-6)
