"""A float32 matrix as one pointer, with its two strides in its type."""

from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, models, register_jitable, register_model
from numba.types import Type, int64

from dss_tf._support.simd.compiled import inline, kernel
from dss_tf._support.simd.kinds import Builder, Lowering, Typing, Value, View
from dss_tf._support.simd.vectors import LANES, PIECE, VectorType, are_literal, broadcast, lowering

LINE = 16  # Numbers in a cache line.
INDEX = ir.IntType(64)
Index: TypeAlias = Value | int


class ViewType(Type):
    def __init__(self, row_stride: int, column_stride: int = 1) -> None:
        self.row_stride, self.column_stride = row_stride, column_stride
        super().__init__(f"View{row_stride}x{column_stride}")

    def address(self, builder: Builder, pointer: Value, row: Index, column: Index = 0) -> Value:
        for index, stride in ((row, self.row_stride), (column, self.column_stride)):
            index = INDEX(index) if isinstance(index, int) else index
            pointer = builder.gep(pointer, [builder.mul(index, INDEX(stride))], inbounds=True)
        return pointer

    def entry(self, builder: Builder, pointer: Value, row: Index, column: Index) -> Value:
        return builder.load(self.address(builder, pointer, row, column))

    def piece_address(
        self, builder: Builder, pointer: Value, row: Index, piece: int, kind: ir.Type = PIECE
    ) -> Value:
        """Load and store with `align=4`: a row may start anywhere."""
        assert self.column_stride == 1, "a vector's lanes lie side by side in memory"
        address = self.address(builder, pointer, row, piece * LANES)
        return builder.bitcast(address, kind.as_pointer())


@register_model(ViewType)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: ViewType) -> None:
        super().__init__(manager, kind, ir.FloatType().as_pointer())


@kernel
def aligned_zeros(count: int) -> np.ndarray:
    """A buffer that starts on a cache line, with a spare vector after it for loads that overrun."""
    return _aligned(np.zeros(count + 2 * LINE, np.float32), count)


def aligned_empty(count: int) -> np.ndarray:
    return _aligned(np.empty(count + 2 * LINE, np.float32), count)


@register_jitable
def _aligned(buffer: np.ndarray, count: int) -> np.ndarray:
    skip = -(np.int64(buffer.ctypes.data) // 4) % LINE
    return buffer[skip : skip + count]


@intrinsic(prefer_literal=True)
def view(typing: Typing, array: types.Array, offset: Type, row_stride: Type) -> Lowering | None:
    """A contiguous array's rows from its flat `offset` on. It does not keep the array alive."""
    if not are_literal(row_stride) or array.dtype != types.float32 or array.layout != "C":
        return None
    signature = ViewType(row_stride.literal_value)(array, int64, row_stride)
    return lowering(signature, lambda builder, data, first, _: builder.gep(data, [first]))


@intrinsic
def at(typing: Typing, matrix: ViewType, row: Type, column: Type) -> Lowering:
    """`matrix[row:, column:]`."""
    return lowering(matrix(matrix, int64, int64), matrix.address)


@intrinsic
def entry(typing: Typing, matrix: ViewType, row: Type, column: Type) -> Lowering:
    """`matrix[row, column]`."""
    return lowering(types.float32(matrix, int64, int64), matrix.entry)


@intrinsic
def transposed(typing: Typing, matrix: ViewType) -> Lowering:
    result = ViewType(matrix.column_stride, matrix.row_stride)
    return lowering(result(matrix), lambda builder, pointer: pointer)


@intrinsic
def repeated(typing: Typing, matrix: ViewType, row: Type) -> Lowering:
    """A matrix whose every row is `matrix[row]`."""
    return lowering(ViewType(0, matrix.column_stride)(matrix, int64), matrix.address)


@intrinsic(prefer_literal=True)
def load(typing: Typing, matrix: ViewType, row: Type, length: Type) -> Lowering | None:
    """`matrix[row, :length]` as a vector."""
    if not are_literal(length):
        return None
    result = VectorType(length.literal_value)

    def emit(builder: Builder, pointer: Value, index: Value, _: Value) -> Value:
        pieces = [
            builder.load(matrix.piece_address(builder, pointer, index, k, result.piece), align=4)
            for k in range(result.count)
        ]
        return result.join(builder, pieces)

    return lowering(result(matrix, int64, length), emit)


@intrinsic
def store(typing: Typing, matrix: ViewType, row: Type, vector: VectorType) -> Lowering:
    """`matrix[row, :len(vector)] = vector`."""

    def emit(builder: Builder, pointer: Value, index: Value, value: Value) -> None:
        for k, piece in enumerate(vector.pieces(builder, value)):
            address = matrix.piece_address(builder, pointer, index, k, piece.type)
            builder.store(piece, address, align=4)

    return lowering(types.none(matrix, int64, vector), emit)


@intrinsic
def alternating(typing: Typing, matrix: ViewType, row: Type, column: Type) -> Lowering:
    """`matrix[row, column]` in the even lanes, and the next entry in the odd ones."""

    def emit(builder: Builder, *place: Value) -> Value:
        address = builder.bitcast(matrix.address(builder, *place), ir.DoubleType().as_pointer())
        pairs = ir.VectorType(ir.DoubleType(), LANES // 2)
        return builder.bitcast(broadcast(builder, builder.load(address, align=4), pairs), PIECE)

    return lowering(VectorType(LANES)(matrix, int64, int64), emit)


@inline
def copy_matrix(out: np.ndarray, stride: int, matrix: View, rows: int, columns: int) -> None:
    """Write `matrix[:rows, :columns]` to the flat `out`, and nothing between its rows."""
    for row in range(rows):
        for column in range(columns):
            out[row * stride + column] = entry(matrix, row, column)
