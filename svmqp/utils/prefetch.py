"""A software prefetch, for compiled loops that read memory in an order that they know ahead."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def _emit_prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the element at a flat ``offset``, which may lie outside the array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, flag = builder.gep(data, arguments[1:]), ir.IntType(32)
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # Read, all levels, data.

    return types.none(array, types.intp), generate_code


def _skip_prefetch(array: Any, offset: int) -> None:
    """Interpreted loops cannot call intrinsics."""


prefetch_element = _skip_prefetch if numba.config.DISABLE_JIT else _emit_prefetch
