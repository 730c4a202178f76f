"""The contract that every ``Gram`` and ``CrossGram`` meets, against plain NumPy.

Dask is optional: without it, the distributed ones are skipped.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.reference import to_dense
from svmqp.distributed.placement import distribute_rows
from svmqp.gram import make_gram
from svmqp.gram.cached import CachedGram, cache_gram
from svmqp.gram.cpu import ComputedGram, LinearGram
from svmqp.gram.distributed import DistributedGram, DistributedLinearGram
from svmqp.gram.prediction import make_cross_gram
from svmqp.gram.repeated import RepeatedGram
from svmqp.gram.stored import CallableGram, StoredGram
from svmqp.kernels import make_kernel
from svmqp.utils.parallel import use_thread_pool
from tests.gram.samples import kernel_and_matrix, rows_of

NONLINEAR_KERNELS = ["poly", "rbf", "laplacian", "sigmoid"]
KERNELS = ["linear", *NONLINEAR_KERNELS]
FORMS = ["dense", "wide", "float32", "sparse"]
# For each backend: the class that it must yield, and the kernels and forms of X to test it on.
BACKENDS = {
    "cpu": (ComputedGram, NONLINEAR_KERNELS, [*FORMS, "text"]),
    "linear": (LinearGram, ["linear"], [*FORMS, "text"]),
    "precomputed": (StoredGram, ["sigmoid"], ["dense"]),
    "stored callable": (StoredGram, ["sigmoid"], ["dense"]),
    "callable": (CallableGram, ["sigmoid"], ["dense"]),
    "cached float32": (CachedGram, ["rbf"], ["wide"]),
    "cached float64": (CachedGram, ["rbf"], ["wide"]),
    "distributed": (DistributedGram, NONLINEAR_KERNELS, ["dense"]),
    "distributed linear": (DistributedLinearGram, ["linear"], ["dense", "sparse"]),
}
CASES = [
    (backend, name, form)
    for backend, (_, names, forms) in BACKENDS.items()
    for name in names
    for form in forms
]
# Of the largest value. Distances that come from norms lose up to a few thousand eps.
ACCURACY = {np.float64: 1e-12, np.float32: 1e-4}
precisions = pytest.mark.parametrize("precision", ACCURACY)


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("distributed")
    from benchmarks.cluster import start_two_worker_cluster

    with start_two_worker_cluster() as client:
        yield client


@pytest.fixture
def build_gram(backend, request):
    """A function that returns the backend's Gram of X, and the expected matrix."""

    def build(name, X):
        kernel, K = kernel_and_matrix(name, X)
        cache_size = 1e-3 if backend == "callable" else 512
        if backend == "precomputed":
            kernel, X = make_kernel(backend, K, np.ones(len(K))), K
        elif backend.endswith("callable"):
            kernel = make_kernel(compute_sigmoid, X, np.ones(len(K)))
        elif backend.startswith("distributed"):
            request.getfixturevalue("client")
            array = pytest.importorskip("dask.array").from_array(
                to_dense(X), chunks=(len(K) // 2, -1)
            )
            X = distribute_rows(array.map_blocks(sp.csr_array) if sp.issparse(X) else array)
        gram = make_gram(kernel, X, cache_size=cache_size)
        if backend.startswith("cached"):
            gram = cache_gram(gram, 4 if backend == "cached float32" else 100, cache_size)
            assert isinstance(gram.exact, StoredGram) == (backend == "cached float64")
        return gram, K

    return build


def compute_sigmoid(A, B):
    return np.tanh(0.1 * to_dense(A) @ to_dense(B).T + 0.5)


def assert_acts_as(gram, K, precision):
    rng, n = np.random.default_rng(0), len(K)
    rows, columns = rng.permutation(n)[: n // 2], rng.permutation(n)[: n - 3]
    coef = rng.normal(size=len(columns))
    error = ACCURACY[precision] * np.abs(K).max()
    assert len(gram) == n
    assert_allclose(gram.diagonal, K.diagonal(), rtol=1e-12, atol=1e-14)

    def assert_close(found, expected, terms=1):
        assert_allclose(found, expected, rtol=0, atol=error * np.sqrt(terms))

    with use_thread_pool(2):
        product = K[:, columns] @ coef
        assert_close(gram.compute_product(columns, coef, rows, precision), product[rows], n)
        assert_close(gram.compute_product(columns, coef, None, precision), product, n)
        assert_close(gram.extend_product(rows, product[rows], columns, coef, precision), product, n)
        assert_close(gram.compute_product(columns, coef, rows[:1], precision), product[rows[:1]], n)
        for others in (columns, rows, rows[:3]):
            block = gram.compute_block(rows, others, precision)
            assert block.dtype == precision
            assert_close(block, K[np.ix_(rows, others)])
        lines = np.empty((len(rows), n), precision)
        gram.compute_rows(rows, lines)
        assert_close(lines, K[rows])
        both = gram.compute_products(columns, np.array([coef, -2 * coef]), rows)
        assert_close(both, [product[rows], -2 * product[rows]], 4 * n)
        assert_close(gram.compute_products(columns, coef[None], rows[:1]), [product[rows[:1]]], n)
        if gram.features is None:
            magnitude = gram.compute_product(columns, np.abs(coef), None, precision, absolute=True)
            assert_close(magnitude, np.abs(K[:, columns]) @ np.abs(coef), n * n)
        assert_array_equal(
            gram.compute_product(columns[:0], coef[:0], None, precision), np.zeros(n)
        )


@precisions
@pytest.mark.parametrize(("backend", "name", "form"), CASES)
def test_gram_matches_the_kernel_matrix(build_gram, backend, name, form, precision):
    gram, K = build_gram(name, rows_of(form, 300 if form == "wide" else 600))
    assert type(gram) is BACKENDS[backend][0]
    assert_acts_as(gram, K, precision)


@precisions
@pytest.mark.parametrize("backend", BACKENDS)
def test_subsets_and_repetitions_match_the_kernel_matrix(build_gram, backend, precision):
    _, names, forms = BACKENDS[backend]
    gram, K = build_gram(names[-1], rows_of(forms[0]))
    order, twice = np.random.default_rng(1).permutation(600), np.tile(np.arange(600), 2)
    repeated, mixed = RepeatedGram(gram, twice), np.r_[order[:40], 600 + order[20:60]]
    assert type(gram.take(order[:400])) is type(gram)
    for view, index in (
        (gram.take(order[:400]), order[:400]),
        (gram.take(order[:400]).take(np.arange(0, 400, 8)), order[:400:8]),
        (repeated, twice),
        (repeated.take(mixed), twice[mixed]),
    ):
        assert_acts_as(view, K[np.ix_(index, index)], precision)


@pytest.mark.parametrize("backend", BACKENDS)
def test_samples_predict_with_the_values_of_the_fit(build_gram, backend):
    _, names, forms = BACKENDS[backend]
    X, support = rows_of(forms[0]), np.arange(3, 600, 7)
    gram, K = build_gram(names[0], X)
    coef = np.random.default_rng(1).normal(size=(len(support), 2))
    cross_gram = make_cross_gram(gram.kernel, gram.get_samples(support))
    with use_thread_pool(2):
        sums = cross_gram.compute_sums(
            K if backend == "precomputed" else X, coef, np.array([0, len(coef)])
        )
    assert_allclose(sums[0], K[:, support] @ coef, rtol=0, atol=1e-11 * np.abs(K).max())


@precisions
@pytest.mark.parametrize("distance", [30, 1e3, 1e7])
@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_clusters_far_from_the_centre_keep_their_inner_distances(name, form, distance, precision):
    X = to_dense(rows_of(form, 90))
    X[:, 0] += distance * (np.arange(len(X)) % 3 - 1)
    X = sp.csr_array(X) if form == "sparse" else X
    kernel, K = kernel_and_matrix(name, X)
    assert_acts_as(make_gram(kernel, X), K, precision)


@pytest.mark.parametrize("row_count", [1, 2, 70])
@pytest.mark.parametrize("new_form", [to_dense, sp.csr_array])
@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("name", KERNELS)
def test_sums_over_segments_of_support_vectors(name, form, new_form, row_count):
    vectors, rng = rows_of(form), np.random.default_rng(1)
    new = new_form(rng.normal(size=(row_count, vectors.shape[1])).round())
    kernel, K = kernel_and_matrix(name, vectors, new)
    coef, starts = rng.normal(size=(600, 3)), np.array([0, 5, 5, 600])
    expected = [K[:, a:b] @ coef[a:b] for a, b in ((0, 5), (5, 5), (5, 600))]
    assert_allclose(
        make_cross_gram(kernel, vectors).compute_sums(new, coef, starts), expected, atol=1e-11
    )
