"""Rows that the checker decides in float32, against long-double NumPy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import svmqp
from svmqp.gram.cached import KernelColumnCache
from svmqp.gram.enclosure import StoredColumns, enclose_product
from svmqp.kkt.check import evaluate_kkt
from svmqp.kkt.screening import ScreenedReport

ROW_COUNT, COLUMN_COUNT = 150, 1100


def make_rows(kind, generator):
    count = ROW_COUNT + COLUMN_COUNT
    X = generator.normal(size=(count, 130 if kind in ("wide", "sparse") else 5))
    if kind == "distant_clusters":
        X += np.array([0, 0, 0, 9, 40, 1e3, 1e7])[generator.integers(7, size=(count, 1))]
    elif kind == "heavy_tails":
        X = generator.standard_cauchy(X.shape)
    elif kind == "overflow":
        X[-3:] *= [[1e18], [1e25], [1e60]]
    elif kind == "equal_rows":  # Every rounding error has the same sign.
        X[ROW_COUNT:] = X[ROW_COUNT] + 1e-9 * X[ROW_COUNT:]
    elif kind == "sparse":
        X *= 3 * (generator.random(X.shape) < np.geomspace(0.6, 0.002, X.shape[1]))
    return X


def make_coef(kind, generator):
    signs = generator.choice([-1.0, 1.0], COLUMN_COUNT)
    return {
        "positive": np.full(COLUMN_COUNT, 0.1),
        "cancelling": 1e12 * signs,
        "unequal": signs * 10 ** generator.uniform(-60, 60, COLUMN_COUNT),
    }[kind]


@pytest.mark.parametrize("coef_kind", ["positive", "cancelling", "unequal"])
@pytest.mark.parametrize("width", [1e-4, 1, 30])
@pytest.mark.parametrize(
    "kind",
    ["plain", "wide", "sparse", "distant_clusters", "heavy_tails", "overflow", "equal_rows"],
)
def test_enclose_product_contains_the_exact_product(kind, width, coef_kind):
    generator = np.random.default_rng(7)
    X, coef = make_rows(kind, generator), make_coef(coef_kind, generator)
    gamma, rows, columns = width / X.shape[1], np.arange(ROW_COUNT), np.arange(ROW_COUNT, len(X))
    samples = sp.csr_array(X) if kind == "sparse" else X
    gram = svmqp.dual_problem(samples, np.arange(len(X)) % 2, kernel="rbf", gamma=gamma).gram
    vectors = X[columns].astype(np.longdouble)
    K = np.array([np.exp(-gamma * np.square(x - vectors).sum(axis=1)) for x in X[rows]])
    # A presolve on some of the rows has cached some of the columns.
    subset = gram.take(np.arange(20, len(X) - 20))
    cached, slot = np.arange(0, len(subset), 2), np.full(len(subset), -1)
    slot[cached] = np.arange(len(cached))
    cache = KernelColumnCache(np.empty((len(cached), len(subset)), np.float32), slot)
    subset.compute_rows(cached, cache.rows)
    for stored in None, StoredColumns(subset, cache):
        _, low, high = enclose_product(gram, columns, coef, rows, stored)
        assert (low <= K @ coef).all()
        assert (K @ coef <= high).all()
        assert np.median(high - low) < 1e-3 * np.abs(coef).sum()


def make_classes():
    generator = np.random.default_rng(1)
    X = generator.normal(size=(6000, 4))
    return X, np.sign(X[:, 0] * X[:, 1] + 0.1 * generator.normal(size=len(X)))


@pytest.mark.parametrize(
    "model", [svmqp.SVC(), svmqp.NuSVC(nu=0.2), svmqp.SVR(epsilon=0.9), svmqp.SVDD(nu=0.1)], ids=str
)
def test_screened_report_has_float64_decision_values_after_x_changes(model):
    X, y = make_classes()
    report = model.fit(X, y).kkt_
    assert report.optimal
    assert "decision_values" not in vars(report)
    expected = svmqp.audit(model, X, y)
    X[:] = 0
    for each in pickle.loads(pickle.dumps(report)), copy.deepcopy(report), report:
        np.testing.assert_allclose(each.decision_values, expected.decision_values, atol=1e-9)
        np.testing.assert_allclose(each.slack, expected.slack, atol=1e-9)
        assert each.primal_objective == pytest.approx(expected.primal_objective, rel=1e-9)


@pytest.mark.parametrize("violation", [3e-6, 1e-3])
def test_evaluate_kkt_finds_one_violating_row_among_screened_rows(violation):
    X, y = make_classes()
    model = svmqp.SVC(gamma=0.3).fit(X, y)
    values = model.decision_function(X)
    inside, outside = X[np.abs(values).argmin()], X[values.argmax()]
    for _ in range(60):
        middle = (inside + outside) / 2
        is_inside = model.decision_function([middle])[0] < 1 - violation
        inside, outside = (middle, outside) if is_inside else (inside, middle)
    problem = svmqp.dual_problem(np.vstack([X, inside]), np.append(y, 1), kernel="rbf", gamma=0.3)
    report = evaluate_kkt(problem, np.append(model.kkt_.coef, 0), None, 1e-6).report
    assert isinstance(report, ScreenedReport)
    assert report.status == "violated"
    assert report.max_violation == pytest.approx(violation, rel=1e-3)


def test_pickled_report_holds_no_training_row():
    X, y = make_classes()
    data = pickle.dumps(svmqp.SVC().fit(X, y).kkt_)
    assert X[0].tobytes() not in data
