"""The exponential of the compiled loops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial

from svmqp.utils.arrays import Floats


def exp2(t: Any) -> Any:
    """2ᵗ for t < 60, in a form that vectorises in compiled code. NaN gives zero there.

    The relative error is at most 2 eps in float64 and 4 eps in float32. Values under 2⁻¹⁹⁹, or
    2⁻⁵⁹ in float32, may become zero, because subnormal numbers slow every later product.
    """
    return np.exp2(t)


def _compute_coefficients(degree: int) -> Floats:
    """A polynomial for 2ʳ on [−½, ½] that is exact at 0, by Chebyshev economisation."""
    taylor = np.array([math.log(2) ** k / math.factorial(k) for k in range(degree + 8)])
    # Converting only the tail of (2ʳ − 1) / r leaves the leading terms free of rounding error.
    tail = Polynomial(np.concatenate([np.zeros(degree), taylor[degree + 1 :]]))
    truncated = tail.convert([-0.5, 0.5], Chebyshev).truncate(degree)
    correction: Floats = np.insert(truncated.convert(kind=Polynomial).coef, 0, 0)
    return np.asarray(taylor[: degree + 1] + correction)


@overload(exp2, jit_options={"fastmath": {"contract"}})  # type: ignore[untyped-decorator]
def _compile_exp2(t: Any) -> Callable[[Any], Any]:
    # 2ᵗ = 2ʳ · 2ᵏ with k = round(t). The exponent field of the second factor is k − min_exponent,
    # so that factor is exactly zero where t is clipped. The polynomial makes up for the offset.
    real: Any
    integer: Any
    real, integer, degree, min_exponent = (
        (np.float32, np.int32, 5, -60) if t.bitwidth == 32 else (np.float64, np.int64, 11, -200)
    )
    mantissa_bits, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    rounder, lowest = real(1.5 * 2.0**mantissa_bits - min_exponent), real(min_exponent)
    coef = (_compute_coefficients(degree) * 2.0 ** (bias + min_exponent)).astype(real)

    def implementation(t: Any) -> Any:
        clipped = t if t > lowest else lowest
        rounded = real(clipped + rounder)
        r = clipped - (rounded - rounder)
        # Horner's rule in r² halves the chain of dependent operations.
        value = coef[degree] * r + coef[degree - 1]
        for k in range(degree - 2, 0, -2):
            value = value * (r * r) + (coef[k] * r + coef[k - 1])
        return value * integer(rounded.view(integer) << mantissa_bits).view(real)

    return implementation
