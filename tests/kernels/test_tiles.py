"""The exponential and the tile loops, against long-double NumPy."""

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import svmqp
from svmqp.kernels.dense_tiles import MAX_REGISTER_FEATURES, PANEL_WIDTH, TILE_HEIGHT
from svmqp.kernels.exponential import exp2


@numba.njit
def apply_exp2(t):
    out = np.empty_like(t)
    for index in range(len(t)):
        out[index] = exp2(t[index])
    return out


@pytest.mark.parametrize(
    ("dtype", "min_exponent", "max_error"), [(np.float32, -59, 4), (np.float64, -199, 2)]
)
def test_exp2_meets_its_error_bound(dtype, min_exponent, max_error):
    generator = np.random.default_rng(0)
    halves = np.arange(min_exponent, 59, 0.5)
    t = np.concatenate([generator.uniform(-1, 0, 10**5), generator.uniform(-59, 59, 10**5), halves])
    t = t.astype(dtype)
    error = np.abs(apply_exp2(t) / np.exp2(t.astype(np.longdouble)) - 1)
    assert error.max() <= max_error * np.finfo(dtype).eps
    assert apply_exp2(np.array([0, -300, -1e30, -np.inf], dtype)).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("feature_count", [1, 7, MAX_REGISTER_FEATURES, MAX_REGISTER_FEATURES + 1])
@pytest.mark.parametrize(("precision", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-14)])
def test_dense_tiles_match_numpy_at_every_edge(feature_count, precision, tolerance):
    generator = np.random.default_rng(feature_count)
    X, gamma = generator.normal(size=(600, feature_count)), 0.5 / feature_count
    gram = svmqp.dual_problem(X, np.arange(600) % 2, kernel="rbf", gamma=gamma).gram
    K = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    for row_count in (3, 6, 7, TILE_HEIGHT + 1, 4 * TILE_HEIGHT + 5):
        for column_count in (1, 2, 9, 16, 17, PANEL_WIDTH + 3):
            rows, columns = generator.choice(600, row_count), generator.choice(600, column_count)
            expected, coef = K[np.ix_(rows, columns)], generator.normal(size=column_count)
            assert np.abs(gram.compute_block(rows, columns, precision) - expected).max() < tolerance
            error = gram.compute_product(columns, coef, rows, precision) - expected @ coef
            assert np.abs(error).max() < tolerance * np.abs(coef).sum()


@pytest.mark.parametrize("feature_count", [1, 5, 40])
def test_cancelling_product_is_as_accurate_as_its_terms(feature_count):
    generator = np.random.default_rng(0)
    X = 1e3 + np.repeat(generator.normal(size=(50, feature_count)), 2, axis=0)
    X[::2] += 1e-9
    # Alternating signs would fill each vector lane with one sign, so the error of the partial sums
    # would depend on the processor's vector width.
    gamma, coef = 2 / feature_count, np.outer(generator.choice([-1.0, 1.0], 50), [1, -1]).ravel()
    gram = svmqp.dual_problem(X, coef, kernel="rbf", gamma=gamma).gram
    exact = X.astype(np.longdouble)
    K = np.exp(-gamma * np.square(exact[:, None] - exact).sum(axis=2))
    error = gram.compute_product(np.arange(100), coef) - K @ coef
    assert np.abs(error).max() < np.finfo(float).eps * K.sum(axis=1).max()
