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


def _part(packed: np.ndarray, offset: int, rows: int, stride: int) -> np.ndarray:
    return packed[:, offset : offset + rows * stride].reshape(len(packed), rows, stride)


def _copies(
    layout: Constants, packed: np.ndarray, blocks: Blocks, network: EngineSettings
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | float | None]]:
    """Views of the same numbers in `packed` and in `blocks`, and any factor between them."""
    d, wide, features = layout.width, layout.wide, layout.edge_features
    update, decoder = blocks[UPDATE], blocks[DECODER]
    far = _part(packed, layout.far_at, d, layout.far_stride)
    own = _part(packed, layout.own_at, d + 1, layout.own_stride)

    def layer_at(offset: int) -> np.ndarray:
        return _part(packed, offset, d + 1, wide)[..., :d]

    for kind in range(layout.kinds):
        first, columns = blocks[kind][0], own[..., (1 + kind) * d : (2 + kind) * d]
        at_i, at_j = first[:, :d], first[:, d : 2 * d]
        near, other = (at_j, at_i) if kind == INCOMING else (at_i, at_j)
        yield columns[:, :d], near, None
        far_end = columns[:, :d] if kind == LOOP else far[..., kind * wide : kind * wide + d]
        yield far_end, other, None
        yield columns[:, d], first[:, -1], None
        edge = _part(packed, layout.edge_at + kind * layout.edge_size, features, wide)
        yield edge[..., :d], first[:, 2 * d : -1], None
    yield own[:, :d, :d], update[0][:, :d], None
    yield own[:, d, :d], update[0][:, -1], None
    yield layer_at(layout.update_at), update[-1], network.alpha
    used = (*blocks[OUTGOING : layout.kinds], update, decoder)
    for number, layer in enumerate(layer for block in used for layer in block[1:-1]):
        yield layer_at(layout.middle_at + number * (d + 1) * wide), layer, None
    yield layer_at(layout.decoder_at), decoder[0], None
    state = _part(packed, layout.state_at, d + 1, layout.state_stride)
    yield state[..., : layout.state_features], decoder[-1], network.output_scale


def _rows_of_b(
    layout: Constants, packed: np.ndarray, blocks: Blocks
) -> tuple[np.ndarray, np.ndarray]:
    mix, d = _part(packed, layout.mix_at, layout.mix_count, layout.wide), layout.width
    return mix[:, layout.sum_count : -layout.kinds, :d], blocks[UPDATE][0][:, 4 * d : -1]


def _folds(
    layout: Constants, packed: np.ndarray, blocks: Blocks
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each kind of message: its rows of `mix` for the sum and for the degree, then the two
    factors whose product they hold."""
    d = layout.width
    mix = _part(packed, layout.mix_at, layout.mix_count, layout.wide)[..., :d]
    for kind in range(layout.kinds):
        degree = layout.mix_count - layout.kinds + kind
        share = blocks[UPDATE][0][:, (1 + kind) * d : (2 + kind) * d]
        yield mix[:, kind * d : (kind + 1) * d], mix[:, degree, None], blocks[kind][-1], share
