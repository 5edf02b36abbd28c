"""A vector of floats as a Numba value with arithmetic. A number stands for all its lanes."""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model
from numba.types import Type

from dss_tf._support.simd.kinds import Builder, Context, Emit, Lowering, Signature, Typing, Value

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _FEATURES else 8  # Of float32, in one register.
WIDTH = 8  # Of float64: one cache line.
# For vectors of `LANES`. Plain x86 and ARM need two of theirs for each.
REGISTERS = 32 if LANES == 16 else 16 if "+avx" in _FEATURES or "x86" not in _TRIPLE else 8
FUSABLE = ("contract",)  # Lets a product and a sum become one instruction, and nothing more.


def whole_vectors(count: int) -> int:
    """`count` rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


class VectorType(Type):
    """Whole pieces of `LANES` or `WIDTH` numbers each, or one shorter piece.

    LLVM would break one long vector into scalars unless its length were a power of two.
    """

    def __init__(self, length: int, double: bool = False) -> None:
        lanes, number = (WIDTH, ir.DoubleType()) if double else (LANES, ir.FloatType())
        assert length % lanes == 0 or lanes % length == 0
        self.count, self.piece = -(-length // lanes), ir.VectorType(number, min(length, lanes))
        self.number = types.float64 if double else types.float32
        super().__init__(f"Vector{length}_{self.number}")

    def pieces(self, builder: Builder, value: Value) -> list[Value]:
        """Of such a vector, or of a number or a single piece that is repeated to its length."""
        if isinstance(value.type, ir.ArrayType):
            return [builder.extract_value(value, place) for place in range(value.type.count)]
        if not isinstance(value.type, ir.VectorType):
            value = broadcast(builder, value, self.piece)
        return [value] * self.count

    def join(self, builder: Builder, pieces: Sequence[Value]) -> Value:
        assert len(pieces) == self.count
        return pieces[0] if self.count == 1 else cgutils.pack_array(builder, pieces, self.piece)


PIECE, DOUBLES = VectorType(LANES).piece, VectorType(WIDTH, double=True)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        stored = kind.piece if kind.count == 1 else ir.ArrayType(kind.piece, kind.count)
        super().__init__(manager, kind, stored)


def are_literal(*kinds: Type) -> bool:
    return all(isinstance(kind, types.IntegerLiteral) for kind in kinds)


def broadcast(builder: Builder, scalar: Value, piece: ir.VectorType = PIECE) -> Value:
    first = builder.insert_element(piece(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), piece.count)(None))


def lowering(signature: Signature, emit: Emit) -> Lowering:
    """`emit` gets the arguments cast to `signature`, with each array as a pointer to its data."""

    def codegen(context: Context, builder: Builder, _: Signature, values: list[Value]) -> Value:
        operands = list(values)
        for place, kind in enumerate(signature.args):
            if isinstance(kind, types.Array):
                operands[place] = context.make_array(kind)(context, builder, values[place]).data
        return emit(builder, *operands)

    return signature, codegen


def lanewise(emit: Emit, *kinds: Type) -> Lowering:
    """An operation that `emit` writes for one piece. Of numbers alone, it gives `DOUBLES`."""
    vectors = [kind for kind in kinds if isinstance(kind, VectorType)]
    result = max(vectors, key=lambda kind: kind.count, default=DOUBLES)

    def emit_all(builder: Builder, *values: Value) -> Value:
        operands = zip(*(result.pieces(builder, value) for value in values), strict=True)
        return result.join(builder, [emit(builder, *operand) for operand in operands])

    return lowering(result(*(x if x in vectors else result.number for x in kinds)), emit_all)


def _define_operator(instruction: str, *operators: Callable[..., object]) -> None:
    def emit(builder: Builder, x: Value, y: Value) -> Value:
        return getattr(builder, instruction)(x, y, flags=FUSABLE)

    apply = intrinsic(lambda typing, left, right: lanewise(emit, left, right))

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply(left, right)

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


@intrinsic
def if_above(typing: Typing, left: Type, right: Type, then: Type, otherwise: Type) -> Lowering:
    """`then if left > right else otherwise`, lane by lane."""

    def emit(builder: Builder, x: Value, y: Value, first: Value, second: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", x, y), first, second)

    return lanewise(emit, left, right, then, otherwise)


def _function(name: str) -> Callable[[Value], Value]:
    """One of LLVM's own, lane by lane."""

    def emit(builder: Builder, x: Value) -> Value:
        own = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
        kind = ir.FunctionType(x.type, [x.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, own), [x])

    return intrinsic(lambda typing, value: lanewise(emit, value))


root, magnitude = _function("sqrt"), _function("fabs")


@intrinsic(prefer_literal=True)
def full(typing: Typing, value: Type, length: Type) -> Lowering | None:
    """A float32 vector of `length` copies of `value`."""
    if not are_literal(length):
        return None
    result = VectorType(length.literal_value)
    return lowering(
        result(types.float32, length),
        lambda builder, number, _: result.join(builder, result.pieces(builder, number)),
    )
