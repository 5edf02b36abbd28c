"""Small matrix products and transposes, tiled so that their work stays in registers."""

from collections.abc import Iterator, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.types import Type

from dss_tf._support.simd.kinds import Builder, Context, Lowering, Signature, Typing, Value
from dss_tf._support.simd.vectors import (
    FUSABLE,
    LANES,
    PIECE,
    REGISTERS,
    are_literal,
    broadcast,
    lowering,
    whole_vectors,
)
from dss_tf._support.simd.views import INDEX, Index, ViewType

UNROLLED = 50  # Multiply-adds, up to which a tile has no loop. Longer code is slower to decode.


def _tile_shape(rows: int, vectors: int) -> tuple[int, int]:
    """The rows and vectors of a tile whose sums and operands fit the registers."""
    across = min(next((x for x in (3, 5, 2) if vectors % x == 0), 3), vectors, REGISTERS // 3)
    most = min((REGISTERS - 1) // across - 1, 13)
    if rows % 8 == 0 and most >= 8:
        return 8, across  # No remainder to emit, and enough sums to hide the latency.
    tiles = -(-rows // most)
    return -(-rows // tiles), across


def _tiles(builder: Builder, total: int, size: int) -> Iterator[tuple[Value, int]]:
    """Emit a loop over the whole tiles, then the remainder: yields each one's start and size."""
    whole = total - total % size
    with cgutils.for_range_slice(builder, INDEX(0), INDEX(whole), INDEX(size)) as (start, _):
        yield start, size
    if whole < total:
        yield INDEX(whole), total - whole


@intrinsic(prefer_literal=True)
def multiply(
    typing: Typing,
    out: ViewType,
    start: ViewType,
    left: ViewType,
    right: ViewType,
    rows: Type,
    depth: Type,
    columns: Type,
) -> Lowering | None:
    """`out[:rows, :columns] = start + left[:rows, :depth] @ right[:depth, :columns]`.

    `start` is a view, which may be `out`, or None for zero. `left` may have any strides.
    `columns` is a multiple of `LANES`.
    """
    if not are_literal(rows, depth, columns):
        return None
    views = (out, start, left, right)

    def codegen(context: Context, builder: Builder, _: Signature, values: list[Value]) -> None:
        height, across = _tile_shape(rows.literal_value, columns.literal_value // LANES)
        for column, width in _tiles(builder, columns.literal_value, across * LANES):
            for row, count in _tiles(builder, rows.literal_value, height):
                corners = ((row, column), (row, column), (row, 0), (0, column))
                pointers = [
                    None if kind == types.none else kind.address(builder, pointer, *corner)
                    for kind, pointer, corner in zip(views, values, corners, strict=False)
                ]
                _emit_tile(builder, views, pointers, count, depth.literal_value, width)

    return types.none(*views, rows, depth, columns), codegen


def _emit_tile(
    builder: Builder,
    views: tuple[ViewType, ...],
    pointers: list[Value | None],
    rows: int,
    depth: int,
    width: int,
) -> None:
    out, start, left, right = views
    to_out, to_start, to_left, to_right = pointers
    pieces = range(width // LANES)
    sums = {(i, j): cgutils.alloca_once(builder, PIECE) for i in range(rows) for j in pieces}

    def add_terms(k: Index) -> None:
        factors = [
            builder.load(right.piece_address(builder, to_right, k, j), align=4) for j in pieces
        ]
        for i in range(rows):
            spread = broadcast(builder, left.entry(builder, to_left, i, k))
            for j in pieces:
                term = builder.fmul(spread, factors[j], flags=FUSABLE)
                total = builder.fadd(builder.load(sums[i, j]), term, flags=FUSABLE)
                builder.store(total, sums[i, j])

    for (i, j), total in sums.items():
        first = PIECE(None)
        if to_start is not None:
            first = builder.load(start.piece_address(builder, to_start, i, j), align=4)
        builder.store(first, total)
    if depth * len(sums) <= UNROLLED:
        for k in range(depth):
            add_terms(k)
    else:
        with cgutils.for_range(builder, INDEX(depth)) as loop:
            add_terms(loop.index)
    for (i, j), total in sums.items():
        builder.store(builder.load(total), out.piece_address(builder, to_out, i, j), align=4)


@intrinsic(prefer_literal=True)
def transpose(
    typing: Typing, out: ViewType, matrix: ViewType, rows: Type, columns: Type
) -> Lowering | None:
    """`out = matrix[:rows, :columns].T`, rounded up to `LANES` rows and to four columns."""
    if not are_literal(rows, columns):
        return None
    quad = ir.VectorType(ir.FloatType(), 4)

    def emit(builder: Builder, to_out: Value, to_matrix: Value, *_: Value) -> None:
        def shuffled(x: Value, y: Value, picks: Sequence[int]) -> Value:
            return builder.shuffle_vector(x, y, ir.VectorType(ir.IntType(32), len(picks))(picks))

        def zipped(x: Value, y: Value, half: int) -> Value:
            picks = (2 * half, 2 * half + LANES, 2 * half + 1, 2 * half + 1 + LANES)
            return shuffled(x, y, [first + k for first in range(0, LANES, 4) for k in picks])

        def every_fourth(corner: Value, row: int) -> Value:
            places = (
                matrix.piece_address(builder, corner, x, 0, quad) for x in range(row, LANES, 4)
            )
            parts = [builder.load(place, align=4) for place in places]
            while len(parts) > 1:
                both = list(range(2 * parts[0].type.count))
                parts = [shuffled(parts[k], parts[k + 1], both) for k in range(0, len(parts), 2)]
            return parts[0]

        for row, _count in _tiles(builder, whole_vectors(rows.literal_value), LANES):
            for column, _count in _tiles(builder, -(-columns.literal_value // 4) * 4, 4):
                corner = matrix.address(builder, to_matrix, row, column)
                parts = [every_fourth(corner, k) for k in range(4)]
                for _round in range(2):
                    parts = [
                        zipped(parts[k], parts[k + 2], half) for k in (0, 1) for half in (0, 1)
                    ]
                corner = out.address(builder, to_out, column, row)
                for k, part in enumerate(parts):
                    builder.store(part, out.piece_address(builder, corner, k, 0), align=4)

    return lowering(types.none(out, matrix, rows, columns), emit)
