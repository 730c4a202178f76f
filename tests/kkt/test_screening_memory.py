"""The copy of X from which a screened report computes its ``decision_values``."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import svmqp
from svmqp.kkt.screening import ScreenedReport

ROW_COUNT, COLUMN_COUNT = 4000, 200
DENSE_BYTES = 8 * ROW_COUNT * COLUMN_COUNT


def make_data(layout):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(ROW_COUNT, COLUMN_COUNT)), np.arange(ROW_COUNT) % 2
    density = {"csr": 0.25, "dense_csr": 0.5}.get(layout, 1)
    X[:, 3:] *= 0.02 * (generator.random((ROW_COUNT, COLUMN_COUNT - 3)) < density)
    X[:, 0] += 3 * y
    return sp.csr_array(X) if "csr" in layout else np.asarray(X, order=layout), y


def fit_screened(X, y, C=1.0):
    model = svmqp.SVC(C=C, cache_size=2).fit(X, y)
    assert isinstance(model.kkt_, ScreenedReport)
    return model


def measure_memory(function):
    """The bytes that the result of ``function`` retains, and the peak during the call."""
    gc.collect()
    tracemalloc.start()
    try:
        _result = function()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
def test_models_of_equal_rows_share_one_copy(layout):
    X, y = make_data(layout)
    _first = fit_screened(X, y)
    size = X.data.nbytes if sp.issparse(X) else X.nbytes
    assert measure_memory(lambda: fit_screened(X, y, C=2.0))[0] < 0.7 * size


@pytest.mark.parametrize("layout", ["F", "dense_csr"])
def test_converted_rows_are_not_copied_again(layout):
    X, y = make_data(layout)
    fit_screened(X, y)  # Compiles.
    assert measure_memory(lambda: fit_screened(X, y))[1] < 2 * DENSE_BYTES


@pytest.mark.parametrize("layout", ["C", "F", "csr", "dense_csr"])
def test_decision_values_use_the_rows_of_their_own_fit(layout):
    X, y = make_data(layout)
    values, fits = X.data if sp.issparse(X) else X, []
    for _ in range(2):
        model = fit_screened(X, y)
        fits.append((model.kkt_, model.decision_function(X)))
        values *= 1.5
    for report, expected in fits:
        np.testing.assert_allclose(report.decision_values, expected, rtol=0, atol=1e-10)
