"""A float32 matrix as one pointer, with its two strides in its type."""

from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, models, register_jitable, register_model
from numba.types import Type

from dss_tf._support.simd.compiled import kernel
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
from dss_tf._support.simd.vectors import FUSABLE, LANES, PIECE, VectorType, are_literal, broadcast

INDEX = ir.IntType(64)
Index: TypeAlias = Value | int


class ViewType(types.Type):
    def __init__(self, row_stride: int, column_stride: int = 1) -> None:
        self.row_stride, self.column_stride = row_stride, column_stride
        super().__init__(f"View{row_stride}x{column_stride}")

    def address(self, builder: Builder, pointer: Value, row: Index, column: Index) -> Value:
        for index, stride in ((row, self.row_stride), (column, self.column_stride)):
            index = INDEX(index) if isinstance(index, int) else index
            pointer = builder.gep(pointer, [builder.mul(index, INDEX(stride))], inbounds=True)
        return pointer

    def load_spread(self, builder: Builder, pointer: Value, row: Index, column: Index) -> Value:
        return broadcast(builder, builder.load(self.address(builder, pointer, row, column)))

    def load_piece(
        self,
        builder: Builder,
        pointer: Value,
        row: Index,
        piece: int,
        kind: ir.VectorType = PIECE,
    ) -> Value:
        return builder.load(self._piece_address(builder, pointer, row, piece, kind), align=4)

    def store_piece(
        self, builder: Builder, pointer: Value, row: Index, piece: int, value: Value
    ) -> None:
        builder.store(value, self._piece_address(builder, pointer, row, piece, value.type), align=4)

    def _piece_address(
        self, builder: Builder, pointer: Value, row: Index, piece: int, kind: ir.VectorType
    ) -> Value:
        assert self.column_stride == 1, "a vector's lanes lie side by side in memory"
        address = self.address(builder, pointer, row, piece * LANES)
        return builder.bitcast(address, kind.as_pointer())


@register_model(ViewType)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: ViewType) -> None:
        super().__init__(manager, kind, ir.FloatType().as_pointer())


def _indexed(result: Type, kinds: tuple[Type, ...], indices: int, emit: Emit) -> Lowering | None:
    """An intrinsic whose arguments are a view, then `indices` integers, then anything."""

    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        values = list(arguments)
        for place in range(1, 1 + indices):
            values[place] = context.cast(builder, values[place], kinds[place], types.int64)
        return emit(builder, *values)

    return result(*kinds), codegen


@kernel
def aligned_zeros(count: int) -> np.ndarray:
    """A buffer that starts on a cache line, with a spare vector after it for loads that overrun."""
    return _aligned(np.zeros(count + 2 * LANES, np.float32), count)


def aligned_empty(count: int) -> np.ndarray:
    return _aligned(np.empty(count + 2 * LANES, np.float32), count)


@register_jitable
def _aligned(buffer: np.ndarray, count: int) -> np.ndarray:
    skip = (LANES - np.int64(buffer.ctypes.data) // 4 % LANES) % LANES
    return buffer[skip : skip + count]


@intrinsic(prefer_literal=True)
def view(typing: Typing, array: types.Array, offset: Type, row_stride: Type) -> Lowering | None:
    """A contiguous array's rows from its flat `offset` on. It does not keep the array alive."""
    if not are_literal(row_stride) or array.dtype != types.float32 or array.layout != "C":
        return None

    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.gep(data, [context.cast(builder, arguments[1], offset, types.int64)])

    return ViewType(row_stride.literal_value)(array, offset, row_stride), codegen


@intrinsic
def at(typing: Typing, matrix: ViewType, row: Type, column: Type) -> Lowering | None:
    """`matrix[row:, column:]`."""
    return _indexed(matrix, (matrix, row, column), 2, matrix.address)


@intrinsic
def transposed(typing: Typing, matrix: ViewType) -> Lowering | None:
    result = ViewType(matrix.column_stride, matrix.row_stride)
    return _indexed(result, (matrix,), 0, lambda builder, pointer: pointer)


@intrinsic
def repeated(typing: Typing, matrix: ViewType, row: Type) -> Lowering | None:
    """A matrix whose every row is `matrix[row]`."""

    def emit(builder: Builder, pointer: Value, index: Value) -> Value:
        return matrix.address(builder, pointer, index, 0)

    return _indexed(ViewType(0, matrix.column_stride), (matrix, row), 1, emit)


@intrinsic(prefer_literal=True)
def load(typing: Typing, matrix: ViewType, row: Type, length: Type) -> Lowering | None:
    """`matrix[row, :length]` as a vector."""
    if not are_literal(length):
        return None
    result = VectorType(length.literal_value)

    def emit(builder: Builder, pointer: Value, index: Value, _: Value) -> Value:
        pieces = [
            matrix.load_piece(builder, pointer, index, k, result.piece) for k in range(result.count)
        ]
        return result.join(builder, pieces)

    return _indexed(result, (matrix, row, length), 1, emit)


@intrinsic
def store(typing: Typing, matrix: ViewType, row: Type, vector: VectorType) -> Lowering | None:
    """`matrix[row, :len(vector)] = vector`."""

    def emit(builder: Builder, pointer: Value, index: Value, value: Value) -> None:
        for place, piece in enumerate(vector.pieces(builder, value)):
            matrix.store_piece(builder, pointer, index, place, piece)

    return _indexed(types.none, (matrix, row, vector), 1, emit)


@intrinsic
def entry(typing: Typing, matrix: ViewType, row: Type, column: Type) -> Lowering | None:
    """`matrix[row, column]`."""

    def emit(builder: Builder, *place: Value) -> Value:
        return builder.load(matrix.address(builder, *place))

    return _indexed(types.float32, (matrix, row, column), 2, emit)


@intrinsic(prefer_literal=True)
def outer(
    typing: Typing, matrix: ViewType, row: Type, count: Type, vector: VectorType
) -> Lowering | None:
    """`matrix[row, k] * vector` for each k below `count`, end to end in one vector."""
    if not are_literal(count):
        return None
    result = VectorType(count.literal_value * vector.count * LANES)

    def emit(builder: Builder, pointer: Value, index: Value, _: Value, value: Value) -> Value:
        products = [
            builder.fmul(matrix.load_spread(builder, pointer, index, k), piece, flags=FUSABLE)
            for k in range(count.literal_value)
            for piece in vector.pieces(builder, value)
        ]
        return result.join(builder, products)

    return _indexed(result, (matrix, row, count, vector), 1, emit)
