"""``make_gram``: the only function that chooses a ``Gram`` for a kernel and an X."""

from dataclasses import replace

import numpy as np

from svmqp.distributed.chunks import Chunks
from svmqp.gram.base import Gram
from svmqp.gram.cached import CACHE_FRACTION
from svmqp.gram.composite import make_composite_gram
from svmqp.gram.cpu import ComputedGram, LinearGram
from svmqp.gram.definiteness import select_evenly
from svmqp.gram.distributed import DistributedGram, DistributedLinearGram
from svmqp.gram.stored import CallableGram, build_stored_gram, check_symmetric
from svmqp.kernels.callables import is_pairwise
from svmqp.kernels.composite import CompositeKernel
from svmqp.kernels.functions import (
    DEFAULT_CACHE_SIZE,
    CallableKernel,
    Kernel,
    LinearKernel,
    TiledKernel,
)
from svmqp.kernels.inputs import to_dense
from svmqp.kernels.rows import LINEAR_NONZERO_COST, prepare_rows
from svmqp.utils.arrays import MEGABYTE, Samples
from svmqp.utils.memory import require_memory

# The rows on which a callable is tested if its whole matrix exceeds its fraction of cache_size.
TEST_ROW_COUNT = 256


def make_gram(
    kernel: Kernel,
    X: Samples,
    shift_invariant: bool = False,
    cache_size: float = DEFAULT_CACHE_SIZE,
) -> Gram:
    """The Gram matrix of X.

    ``shift_invariant`` says that the problem's coefficients sum to zero, so that the linear
    kernel may centre X.
    """
    gram: Gram
    if isinstance(kernel, CallableKernel):
        gram = _make_callable_gram(kernel, X, CACHE_FRACTION * cache_size * MEGABYTE)
    elif isinstance(kernel, CompositeKernel):
        gram = make_composite_gram(kernel, X)
    elif not isinstance(kernel, TiledKernel):
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix, with K(xᵢ, xⱼ) for every pair of "
                f"training rows. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        gram = build_stored_gram(kernel, to_dense(X), np.asarray)
    elif isinstance(X, Chunks):
        local = _make_local_gram(kernel, X.sample, shift_invariant)
        gram_class = DistributedGram if local.features is None else DistributedLinearGram
        gram = gram_class(X, local, np.arange(X.shape[0]))
    else:
        gram = _make_local_gram(kernel, X, shift_invariant)
    return gram


def _make_local_gram(kernel: TiledKernel, X: Samples, shift_invariant: bool) -> ComputedGram:
    index = np.arange(X.shape[0])
    if isinstance(kernel, LinearKernel):
        return LinearGram(kernel, X, prepare_rows(X, shift_invariant, LINEAR_NONZERO_COST), index)
    return ComputedGram(kernel, X, prepare_rows(X, kernel.is_stationary), index)


def _make_callable_gram(kernel: CallableKernel, X: Samples, max_bytes: float) -> Gram:
    """Stores the matrix if it fits in ``max_bytes``, or if the function needs all rows at once."""
    callable_gram, n = CallableGram(kernel, X), X.shape[0]
    if 8 * n**2 > max_bytes:
        rows = select_evenly(n, TEST_ROW_COUNT)
        sample = X[rows]
        matrix = kernel(sample, sample)
        if is_pairwise(kernel, X, rows, matrix):
            callable_gram.asymmetry = check_symmetric(matrix, kernel.name)
            callable_gram.value_error = float(np.finfo(matrix.dtype).eps)
            callable_gram.max_proof_bytes = max(max_bytes, 4 * MEGABYTE)
            return callable_gram
        require_memory(
            16 * n**2,
            "The kernel function's values depend on the other samples passed with them, so it "
            f"must be called once on all {n:,} rows. That matrix",
            "Compute the function's statistics, such as a bandwidth or mean, before the fit.",
        )
    matrix = kernel(X, X)
    if 8 * n**2 <= max_bytes and is_pairwise(kernel, X, callable_gram.index, matrix):
        return build_stored_gram(kernel, matrix, callable_gram.get_samples, callable_gram.cost)
    kernel = replace(kernel, training_samples=callable_gram.get_samples(callable_gram.index))
    return build_stored_gram(kernel, matrix, np.asarray, callable_gram.cost)
