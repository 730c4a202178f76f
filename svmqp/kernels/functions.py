"""The kernel functions, as plain parameters. ``svmqp.gram`` computes their matrices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from svmqp.kernels import dense_tiles
from svmqp.kernels.containers import unwrap_samples, wrap_samples
from svmqp.kernels.dense_tiles import KernelParameters
from svmqp.kernels.inputs import convert_samples, to_dense
from svmqp.utils.arrays import Floats, Samples

DEFAULT_CACHE_SIZE = 512
"""Megabytes for kernel values and factorisations."""


class Kernel:
    name: ClassVar[str]
    supplies_values: ClassVar[bool] = False
    """Whether the values come from the user, and so may have been rounded."""
    takes_kernel_matrix: ClassVar[bool] = False
    """Whether X holds kernel values instead of samples, so a support vector is a column index."""
    assume_psd: bool = False
    """Whether the user asserts that the matrix is positive semidefinite."""

    @property
    def depends_on_batch(self) -> bool:
        """Whether K(a, b) depends on the other samples that are evaluated with a and b."""
        return False

    @property
    def definite(self) -> bool | None:
        """Whether every Gram matrix is positive semidefinite; None if only a test can tell."""
        return None

    def get_support_vectors(self, vectors: Samples) -> Samples:
        """The samples that a model's ``vectors`` refer to."""
        return vectors


class TiledKernel(Kernel, ABC):
    """A kernel that the compiled tiles evaluate. A new one states only its ``parameters``."""

    @property
    @abstractmethod
    def parameters(self) -> KernelParameters: ...

    @property
    def is_stationary(self) -> bool:
        """Whether K depends only on x − z, so that the rows may be centred."""
        return self.parameters.pairing in (dense_tiles.EUCLIDEAN, dense_tiles.MANHATTAN)

    @property
    def definite(self) -> bool | None:
        return True


@dataclass(frozen=True)
class LinearKernel(TiledKernel):
    """x·z"""

    name = "linear"

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(dense_tiles.INNER, dense_tiles.POWER, 1.0)


@dataclass(frozen=True)
class PolynomialKernel(TiledKernel):
    """(γ x·z + coef0)^degree"""

    name = "poly"
    gamma: float
    coef0: float
    degree: int
    assume_psd: bool = False

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(
            dense_tiles.INNER, dense_tiles.POWER, self.gamma, self.coef0, self.degree
        )

    @property
    def definite(self) -> bool | None:
        return True if self.coef0 >= 0 else None


@dataclass(frozen=True)
class RbfKernel(TiledKernel):
    """exp(−γ ‖x − z‖₂²)"""

    name = "rbf"
    gamma: float

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(dense_tiles.EUCLIDEAN, dense_tiles.EXP2, self.gamma / math.log(2))


@dataclass(frozen=True)
class LaplacianKernel(TiledKernel):
    """exp(−γ ‖x − z‖₁)"""

    name = "laplacian"
    gamma: float

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(dense_tiles.MANHATTAN, dense_tiles.EXP2, self.gamma / math.log(2))


@dataclass(frozen=True)
class Chi2Kernel(TiledKernel):
    """exp(−γ Σₖ (xₖ − zₖ)² / (xₖ + zₖ)), for non-negative features."""

    name = "chi2"
    gamma: float

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(dense_tiles.CHI2, dense_tiles.EXP2, self.gamma / math.log(2))


@dataclass(frozen=True)
class SigmoidKernel(TiledKernel):
    """tanh(γ x·z + coef0)"""

    name = "sigmoid"
    gamma: float
    coef0: float

    @cached_property
    def parameters(self) -> KernelParameters:
        return KernelParameters(dense_tiles.INNER, dense_tiles.TANH, self.gamma, self.coef0)

    @property
    def definite(self) -> bool:
        return False


@dataclass(frozen=True)
class PrecomputedKernel(Kernel):
    """X holds K(x, z) for every training row z, so a support vector is a column number."""

    name = "precomputed"
    supplies_values = takes_kernel_matrix = True
    assume_psd: bool = False


@dataclass(frozen=True)
class CallableKernel(Kernel):
    """``function(A, B)`` returns the matrix of K(a, b), for samples of any type.

    Attributes
    ----------
    converts_samples : whether tables of numbers are passed as float arrays rather than in the
        caller's type. It is true only in models that release 0.1.0 stored.
    training_samples : the whole training X, if the values depend on the other samples. A support
        vector is then a row index, and prediction calls ``function(X, training_samples)`` once.
    """

    name = "callable"
    supplies_values = True
    function: Callable[[Any, Any], Any]
    assume_psd: bool = False
    converts_samples: bool = True
    training_samples: Any = field(default=None, repr=False, compare=False)

    @property
    def depends_on_batch(self) -> bool:
        return self.training_samples is not None

    def __call__(self, A: Samples, B: Samples) -> Floats:
        expected = wrap_samples(A).shape[0], wrap_samples(B).shape[0]
        A, B = unwrap_samples(A), unwrap_samples(B)
        if self.converts_samples:
            A, B = convert_samples(A), convert_samples(B)
        values = to_dense(self.function(A, B))
        if values.shape != expected:
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {expected[0]} and "
                f"{expected[1]} samples. It must return the matrix of all pairs, shape {expected}."
            )
        if np.iscomplexobj(values) or not np.isfinite(values).all():
            raise ValueError(
                "The kernel function must return finite, real numbers: no NaN or infinity."
            )
        return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)

    def get_support_vectors(self, vectors: Samples) -> Samples:
        if not self.depends_on_batch:
            return vectors
        return unwrap_samples(wrap_samples(self.training_samples)[vectors])

    def compute_diagonal(self, X: Samples) -> Floats:
        step = X.shape[0] if self.depends_on_batch else 32
        pieces = (X[start : start + step] for start in range(0, X.shape[0], step))
        return np.concatenate([self(piece, piece).diagonal() for piece in pieces], dtype=float)
