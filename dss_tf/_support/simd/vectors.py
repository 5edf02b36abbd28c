"""A float32 vector of whole 16-lane pieces, or of one shorter piece, with arithmetic."""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, models, overload, register_model
from numba.types import Type

from dss_tf._support.simd.compiled import inline
from dss_tf._support.simd.kinds import (
    Builder,
    Context,
    Emit,
    Lanes,
    Lowering,
    Signature,
    Typing,
    Value,
    Values,
)

LANES = 16  # One cache line, and one AVX-512 register.
PIECE = ir.VectorType(ir.FloatType(), LANES)
FUSABLE = ("contract",)  # Lets a product and a sum become one instruction, and nothing more.


def whole_vectors(count: int) -> int:
    """`count` rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


class VectorType(types.Type):
    """An array of pieces: LLVM breaks one long vector into scalars unless it is a power of two."""

    def __init__(self, length: int) -> None:
        assert length % LANES == 0 or LANES % length == 0
        self.count = -(-length // LANES)
        self.piece = ir.VectorType(ir.FloatType(), min(length, LANES))
        super().__init__(f"Vector{length}")

    def pieces(self, builder: Builder, vector: Value) -> list[Value]:
        return [builder.extract_value(vector, place) for place in range(self.count)]

    def join(self, builder: Builder, pieces: Sequence[Value]) -> Value:
        return cgutils.pack_array(builder, pieces, self.piece)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.piece, kind.count))


def are_literal(*kinds: Type) -> bool:
    return all(isinstance(kind, types.IntegerLiteral) for kind in kinds)


def broadcast(builder: Builder, scalar: Value, piece: ir.VectorType = PIECE) -> Value:
    first = builder.insert_element(piece(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), piece.count)(None))


def _lanewise(emit: Emit, *kinds: Type) -> Lowering | None:
    """The signature and code of an operation on vectors, to which scalars and pieces broadcast."""
    result = max((kind for kind in kinds if isinstance(kind, VectorType)), key=lambda x: x.count)

    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        def pieces(value: Value, kind: Type) -> list[Value]:
            if isinstance(kind, VectorType):
                return kind.pieces(builder, value) * (result.count if kind.count == 1 else 1)
            scalar = context.cast(builder, value, kind, types.float32)
            return [broadcast(builder, scalar, result.piece)] * result.count

        operands = zip(*map(pieces, arguments, kinds), strict=True)
        return result.join(builder, [emit(builder, *operand) for operand in operands])

    return result(*kinds), codegen


def _binary(emit: Emit) -> Callable[..., Lanes]:
    return intrinsic(lambda typing, left, right: _lanewise(emit, left, right))


def _define_operator(instruction: str, *operators: Callable[..., object]) -> None:
    apply = _binary(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=FUSABLE))

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply(left, right)

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)

# Both return their second argument when either is NaN, as the x86 instructions do.
maximum = _binary(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
minimum = _binary(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))


@intrinsic
def where_positive(typing: Typing, test: Type, then: Type, otherwise: Type) -> Lowering | None:
    def emit(builder: Builder, x: Value, first: Value, second: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", x, x.type(None)), first, second)

    return _lanewise(emit, test, then, otherwise)


@intrinsic(prefer_literal=True)
def full(typing: Typing, value: Type, length: Type) -> Lowering | None:
    """A vector of `length` copies of `value`."""
    if not are_literal(length):
        return None
    result = VectorType(length.literal_value)

    def codegen(context: Context, builder: Builder, call: Signature, arguments: Values) -> Value:
        scalar = context.cast(builder, arguments[0], value, types.float32)
        return result.join(builder, [broadcast(builder, scalar, result.piece)] * result.count)

    return result(value, length), codegen


@inline
def tanh(x: Lanes) -> Lanes:
    """Lambert's continued fraction at x/4, doubled twice: exact to float32's rounding."""
    y = minimum(2.5, maximum(-2.5, x * 0.25))
    square = y * y
    above = y * (135135.0 + square * (17325.0 + square * (378.0 + square)))
    below = 135135.0 + square * (62370.0 + square * (3150.0 + square * 28.0))
    half = 2.0 * above * below / (above * above + below * below)
    return 2.0 * half / (1.0 + half * half)
