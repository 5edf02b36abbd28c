"""From the Keras weights to the kernels' packed rows, and back again for gradients."""

from collections.abc import Iterator, Sequence

import numpy as np

from dss_tf._support.simd import Constants, aligned_zeros
from dss_tf.kernels.layout import INCOMING, LOOP, OUTGOING, EngineSettings

#: The outgoing, incoming, loop, update and decoder blocks, each a list of
#: `[steps, inputs + 1, outputs]` layers.
Blocks = Sequence[Sequence[np.ndarray]]
UPDATE, DECODER = 3, 4


def pack(layout: Constants, blocks: Blocks, network: EngineSettings) -> np.ndarray:
    """`[steps, layout.size]`."""
    blocks = _at_least_two_layers(blocks)
    steps = len(blocks[UPDATE][0])
    packed = aligned_zeros(steps * layout.size).reshape(steps, -1)
    for target, source, factor in _copies(layout, packed, blocks, network):
        target += source if factor is None else source * factor
    for weights, bias, last, share in _folds(layout, packed, blocks):
        product = last @ share
        weights[...], bias[...] = product[:, :-1], product[:, -1:]
    target, source = _rows_of_b(layout, packed, blocks)
    target[...] = source if network.node_mixing is None else network.node_mixing @ source
    return packed


def unpack_gradient(
    layout: Constants, packed: np.ndarray, blocks: Blocks, network: EngineSettings
) -> list[np.ndarray]:
    """The gradient of each layer of each block, in order, from that of `pack`'s result."""
    full = _at_least_two_layers(blocks)
    gradients = [[np.zeros_like(layer) for layer in block] for block in full]
    for source, target, factor in _copies(layout, packed, gradients, network):
        target += source if factor is None else source * factor
    folds = zip(_folds(layout, packed, full), _folds(layout, packed, gradients), strict=True)
    for (d_weights, d_bias, last, share), (*_, d_last, d_share) in folds:
        d_product = np.concatenate([d_weights, d_bias], axis=1)
        d_last[...], d_share[...] = d_product @ share.mT, last.mT @ d_product
    source, target = _rows_of_b(layout, packed, gradients)
    target[...] = source if network.node_mixing is None else network.node_mixing.T @ source
    if full is not blocks:
        return [block[0] for block in gradients[:DECODER]] + [gradients[DECODER][1]]
    return [layer for block in gradients for layer in block]


def _at_least_two_layers(blocks: Blocks) -> Blocks:
    """A linear block is a block of two layers, one of which does nothing."""
    if len(blocks[UPDATE]) > 1:
        return blocks
    steps, _, width = blocks[UPDATE][0].shape
    identity = np.tile(np.eye(width + 1, width, dtype=np.float32), (steps, 1, 1))
    return [[*block, identity] for block in blocks[:DECODER]] + [[identity, *blocks[DECODER]]]


def _part(packed: np.ndarray, matrix: Constants, number: int = 0) -> np.ndarray:
    """`[steps, rows, columns]`."""
    size = matrix.rows * matrix.stride
    own = packed[:, matrix.at + number * size :][:, :size]
    return own.reshape(len(packed), matrix.rows, matrix.stride)[..., : matrix.columns]


def _kinds(layout: Constants) -> list[tuple[int, Constants, slice]]:
    """Each kind of message, with its part of the layout and its lanes there."""
    kinds = [(kind, layout.links, slice(kind, None, 2)) for kind in (OUTGOING, INCOMING)]
    return [*kinds, (LOOP, layout.loops, slice(None))][: layout.kinds]


def _copies(
    layout: Constants, packed: np.ndarray, blocks: Blocks, network: EngineSettings
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | float | None]]:
    """Views of the same numbers in `packed` and in `blocks`, and any factor between them."""
    d, update, decoder = layout.width, blocks[UPDATE], blocks[DECODER]
    project, inputs = _part(packed, layout.project), _part(packed, layout.first).mT
    for kind, part, lanes in _kinds(layout):
        first, own = blocks[kind][0], project[..., part.own_at :][..., : part.count][..., lanes]
        at_i, at_j = first[:, :d], first[:, d : 2 * d]
        near, other = (at_j, at_i) if kind == INCOMING else (at_i, at_j)
        yield own[:, :d], near, None
        yield own[:, :d] if kind == LOOP else project[:, :d, : 2 * d][..., lanes], other, None
        yield own[:, d], first[:, -1], None
        yield _part(packed, part.edge)[..., lanes], first[:, 2 * d : -1], None
        for number, layer in enumerate(blocks[kind][1:-1]):
            middle = _part(packed, part.middle, number)[..., lanes]
            yield middle[:, :-1][:, lanes], layer[:, :-1], None
            yield middle[:, -1], layer[:, -1], None
            yield _part(packed, part.back, number).mT[:, lanes, lanes], layer[:, :-1], None
    yield inputs[:, :d], update[0][:, :d], None
    yield inputs[:, d], update[0][:, -1], None
    for number, layer in enumerate([*update[1:-1], *decoder[1:-1]]):
        yield _part(packed, layout.hidden, number).mT, layer, None
    yield _part(packed, layout.update).mT, update[-1], network.alpha
    yield _part(packed, layout.decoder).mT, decoder[0], None
    yield _part(packed, layout.state).mT, decoder[-1], network.output_scale


def _rows_of_b(
    layout: Constants, packed: np.ndarray, blocks: Blocks
) -> tuple[np.ndarray, np.ndarray]:
    inputs, d = _part(packed, layout.first).mT, layout.width
    return inputs[:, d + 1 : -layout.kinds], blocks[UPDATE][0][:, 4 * d : -1]


def _folds(
    layout: Constants, packed: np.ndarray, blocks: Blocks
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each kind of message: the weights of its sum and of its degree, then the two factors
    whose product they hold."""
    inputs, d = _part(packed, layout.first).mT, layout.width
    for kind, part, lanes in _kinds(layout):
        mix, degree = _part(packed, part.mix).mT[:, lanes], inputs[:, kind - layout.kinds, None]
        yield mix, degree, blocks[kind][-1], blocks[UPDATE][0][:, (1 + kind) * d : (2 + kind) * d]
