"""Vectors of eight float64 numbers, one from each of eight scenarios, and arrays of them."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable
from numba.types import Type

from dss_tf._support.simd.kinds import Builder, Lowering, Typing, Value
from dss_tf._support.simd.vectors import DOUBLES, WIDTH, VectorType, lanewise, lowering
from dss_tf._support.simd.vectors import if_above as if_above
from dss_tf._support.simd.vectors import root as root

SINGLES = VectorType(WIDTH)


@register_jitable
def zero_rows(count: int) -> np.ndarray:
    """`[count, WIDTH]`, each row on its own cache line."""
    buffer = np.zeros((count + 1) * WIDTH)
    skip = -(np.int64(buffer.ctypes.data) // 8) % WIDTH
    return buffer[skip : skip + count * WIDTH].reshape(count, WIDTH)


def _address(builder: Builder, data: Value, row: Value) -> Value:
    return builder.gep(builder.bitcast(data, DOUBLES.piece.as_pointer()), [row], inbounds=True)


@intrinsic
def get(typing: Typing, rows: Type, row: Type) -> Lowering:
    """`rows[row]` of a contiguous `[any, WIDTH]` array."""
    return lowering(
        DOUBLES(rows, types.int64),
        lambda builder, data, row: builder.load(_address(builder, data, row), align=8),
    )


@intrinsic
def put(typing: Typing, rows: Type, row: Type, value: Type) -> Lowering:
    def emit(builder: Builder, data: Value, index: Value, stored: Value) -> None:
        builder.store(*DOUBLES.pieces(builder, stored), _address(builder, data, index), align=8)

    kind = DOUBLES if value == DOUBLES else types.float64
    return lowering(types.none(rows, types.int64, kind), emit)


@intrinsic
def spread(typing: Typing, value: Type) -> Lowering:
    return lanewise(lambda builder, vector: vector, value)


@intrinsic
def is_any_positive(typing: Typing, value: Type) -> Lowering:
    def emit(builder: Builder, x: Value) -> Value:
        bits = builder.bitcast(builder.fcmp_ordered(">", x, x.type(None)), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return lowering(types.boolean(value), emit)


@intrinsic
def narrowed(typing: Typing, value: Type) -> Lowering:
    """In float32, which is twice as fast where a few digits do."""
    return lowering(SINGLES(DOUBLES), lambda builder, x: builder.fptrunc(x, SINGLES.piece))


@intrinsic
def widened(typing: Typing, value: Type) -> Lowering:
    return lowering(DOUBLES(SINGLES), lambda builder, x: builder.fpext(x, DOUBLES.piece))
