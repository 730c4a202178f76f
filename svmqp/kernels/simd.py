"""Consecutive numbers that a compiled loop holds in vector registers.

numba vectorises only innermost loops, so a sum of array slices would go through memory at every
term. LLVM splits these long vectors into whatever registers the processor has.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

# Four to sixteen registers: enough independent sums to keep the multipliers busy.
VECTOR_BYTES = 256
# One cache line. Six such sums and one operand fill the registers of AVX2.
SHORT_VECTOR_BYTES = 64


class _VectorType(types.Type):
    def __init__(self, real: Any, byte_count: int) -> None:
        self.real, self.count = real, 8 * byte_count // real.bitwidth
        super().__init__(f"Lanes({real}, {self.count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _VectorType) -> None:
        real = manager.lookup(lanes.real).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(real, lanes.count))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = builder.gep(array.data, arguments[1:2])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _broadcast_scalar(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _define_load(array: Any, byte_count: int) -> Any:
    lanes = _VectorType(array.dtype, byte_count)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, lanes), align=1)

    return lanes(array, types.intp), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """The lanes from ``start`` on, in a flat array that must be long enough for all of them."""
    return _define_load(array, VECTOR_BYTES)


@intrinsic  # type: ignore[untyped-decorator]
def load_short_vector(_: Any, array: Any, start: Any) -> Any:
    """``load_vector`` for ``SHORT_VECTOR_BYTES``."""
    return _define_load(array, SHORT_VECTOR_BYTES)


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """The inverse of ``load_vector`` and ``load_short_vector``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], pointer, align=1)

    return types.none(array, types.intp, lanes), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def make_zeros(_: Any, like: Any) -> Any:
    """Lanes of the same type as ``like``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0].type(None)

    return like(like), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def add_sum(_: Any, total: Any, x: Any, z: Any) -> Any:
    """total + (x + z), for a number x."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, x, z = arguments
        return builder.fadd(total, builder.fadd(_broadcast_scalar(builder, x, z.type), z))

    return total(total, total.real, total), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def add_product(_: Any, total: Any, x: Any, z: Any) -> Any:
    """total + xz, for a number x."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, x, z = arguments
        product = builder.fmul(_broadcast_scalar(builder, x, z.type), z, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    return total(total, total.real, total), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def add_overlap(_: Any, total: Any, x: Any, z: Any) -> Any:
    """total + |x| + |z| − |x − z|, for a number x."""
    name = f"llvm.fabs.v{total.count}f{total.real.bitwidth}"

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, x, z = arguments
        x, numba_type = _broadcast_scalar(builder, x, z.type), ir.FunctionType(z.type, [z.type])
        absolute = builder.module.globals.get(name) or ir.Function(builder.module, numba_type, name)
        a, b, c = (builder.call(absolute, [each]) for each in (x, z, builder.fsub(x, z)))
        return builder.fadd(total, builder.fsub(builder.fadd(a, b), c))

    return total(total, total.real, total), generate_code


if numba.config.DISABLE_JIT:
    # Interpreted loops cannot call intrinsics, so these take NumPy arrays as lanes.

    def load_vector(array: Any, start: int) -> Any:
        return array[start : start + VECTOR_BYTES // array.itemsize].copy()

    def load_short_vector(array: Any, start: int) -> Any:
        return array[start : start + SHORT_VECTOR_BYTES // array.itemsize].copy()

    def make_zeros(like: Any) -> Any:
        return np.zeros_like(like)

    def add_sum(total: Any, x: Any, z: Any) -> Any:
        return total + (x + z)

    def store_vector(array: Any, start: int, lanes: Any) -> None:
        array[start : start + len(lanes)] = lanes

    def add_product(total: Any, x: Any, z: Any) -> Any:
        return total + x * z

    def add_overlap(total: Any, x: Any, z: Any) -> Any:
        return total + (abs(x) + np.abs(z) - np.abs(x - z))
