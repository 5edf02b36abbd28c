"""Eight float64 numbers, one from each of eight scenarios, as a Numba value with arithmetic.

It is an LLVM vector, which is lowered to whatever the processor has. Nothing checks a bound.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

WIDTH = 8  # One cache line.
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class DoublesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Doubles")


DOUBLES = DoublesType()


@register_model(DoublesType)
class _DoublesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: DoublesType) -> None:
        super().__init__(manager, kind, VECTOR)


@register_jitable
def zero_rows(count: int) -> np.ndarray:
    """`[count, WIDTH]`, each row on its own cache line."""
    buffer = np.zeros((count + 1) * WIDTH)
    skip = -(np.int64(buffer.ctypes.data) // 8) % WIDTH
    return buffer[skip : skip + count * WIDTH].reshape(count, WIDTH)


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [row], inbounds=True)


@intrinsic
def get(typing: Any, rows: Any, row: Any) -> Any:
    """`rows[row]` of a contiguous `[any, WIDTH]` array."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=8)

    return DOUBLES(rows, row), codegen


@intrinsic
def put(typing: Any, rows: Any, row: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _as_vector(context, builder, arguments[2], value)
        builder.store(vector, _row_address(context, builder, signature, arguments), align=8)

    return types.none(rows, row, value), codegen


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == DOUBLES:
        return value
    scalar, zero = context.cast(builder, value, kind, types.float64), ir.IntType(32)(0)
    first = builder.insert_element(VECTOR(ir.Undefined), scalar, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, WIDTH)(None))


def _across_lanes(emit: Callable[..., Any], *kinds: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, kinds, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return DOUBLES(*kinds), codegen


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    return _across_lanes(lambda builder, vector: vector, value)


@intrinsic
def if_above(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left > right else otherwise`, lane by lane."""

    def emit(builder: Any, x: Any, y: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), first, second)

    return _across_lanes(emit, left, right, then, otherwise)


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind, name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return _across_lanes(emit, value)


def _define(symbol: Any, instruction: str) -> None:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return getattr(builder, instruction)(x, y, flags=("contract",))

    apply = intrinsic(lambda typing, left, right: _across_lanes(emit, left, right))

    @overload(symbol, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if DOUBLES in (left, right):
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
