"""Elementwise operations between the vectors of ``kernels.simd``."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def _emit_multiply_add(_: Any, total: Any, x: Any, z: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, total, total), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _emit_clip(_: Any, x: Any, lower: Any, upper: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, lower, upper = arguments
        x = builder.select(builder.fcmp_ordered(">", x, lower), x, lower)
        return builder.select(builder.fcmp_ordered("<", x, upper), x, upper)

    return x(x, x, x), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _emit_divide(_: Any, x: Any, z: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fdiv(*arguments)

    return x(x, x), generate_code


def _compute_multiply_add(total: Any, x: Any, z: Any) -> Any:
    return total + x * z


# Interpreted loops cannot call intrinsics, and have NumPy arrays as lanes.
multiply_add: Any = _compute_multiply_add if numba.config.DISABLE_JIT else _emit_multiply_add
"""total + x·z."""
clip_lanes: Any = np.clip if numba.config.DISABLE_JIT else _emit_clip
"""x within [lower, upper]."""
divide_lanes: Any = np.divide if numba.config.DISABLE_JIT else _emit_divide
"""x / z."""
