"""Eight float64 numbers, one from each of eight scenarios, as a Numba value with arithmetic.

It is an LLVM vector, which is lowered to whatever the processor has. Nothing checks a bound.
"""

import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, models, overload, register_jitable, register_model
from numba.types import Type

from dss_tf._support.simd.kinds import (
    Builder,
    Context,
    Emit,
    Lowering,
    Signature,
    Typing,
    Value,
    Values,
)

WIDTH = 8  # One cache line.
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class DoublesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Doubles")


DOUBLES = DoublesType()


@register_model(DoublesType)
class _DoublesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: DoublesType) -> None:
        super().__init__(manager, kind, VECTOR)


@register_jitable
def zero_rows(count: int) -> np.ndarray:
    """`[count, WIDTH]`, each row on its own cache line."""
    buffer = np.zeros((count + 1) * WIDTH)
    skip = -(np.int64(buffer.ctypes.data) // 8) % WIDTH
    return buffer[skip : skip + count * WIDTH].reshape(count, WIDTH)


def _row_address(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
    data = context.make_array(call.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], call.args[1], types.int64)
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [row], inbounds=True)


@intrinsic
def get(typing: Typing, rows: Type, row: Type) -> Lowering:
    """`rows[row]` of a contiguous `[any, WIDTH]` array."""

    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        return builder.load(_row_address(context, builder, call, arguments), align=8)

    return DOUBLES(rows, row), codegen


@intrinsic
def put(typing: Typing, rows: Type, row: Type, value: Type) -> Lowering:
    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> None:
        vector = _as_vector(context, builder, arguments[2], value)
        builder.store(vector, _row_address(context, builder, call, arguments), align=8)

    return types.none(rows, row, value), codegen


def _as_vector(context: Context, builder: Builder, value: Value, kind: Type) -> Value:
    if kind == DOUBLES:
        return value
    scalar, zero = context.cast(builder, value, kind, types.float64), ir.IntType(32)(0)
    first = builder.insert_element(VECTOR(ir.Undefined), scalar, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, WIDTH)(None))


def _across_lanes(emit: Emit, *kinds: Type) -> Lowering:
    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        pairs = zip(arguments, kinds, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return DOUBLES(*kinds), codegen


@intrinsic
def spread(typing: Typing, value: Type) -> Lowering:
    return _across_lanes(lambda builder, vector: vector, value)


@intrinsic
def if_above(typing: Typing, left: Type, right: Type, then: Type, otherwise: Type) -> Lowering:
    """`then if left > right else otherwise`, lane by lane."""

    def emit(builder: Builder, x: Value, y: Value, first: Value, second: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", x, y), first, second)

    return _across_lanes(emit, left, right, then, otherwise)


@intrinsic
def root(typing: Typing, value: Type) -> Lowering:
    def emit(builder: Builder, x: Value) -> Value:
        kind, name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return _across_lanes(emit, value)


def _define(symbol: Callable[..., object], instruction: str) -> None:
    def emit(builder: Builder, x: Value, y: Value) -> Value:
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
