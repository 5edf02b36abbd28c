"""The edge blocks (equations 5 to 7) on one chunk, forwards and backwards.

`part` is the layout's `links`, or its `loops`, which may be None. `d_x` is the gradient of x.
"""

import numpy as np

from dss_tf._support.simd import Constants, Lanes, View, full, inline, multiply
from dss_tf._support.simd.product import transpose
from dss_tf._support.simd.vectors import magnitude
from dss_tf._support.simd.views import alternating, at, load, repeated, store, transposed, view
from dss_tf.kernels.blocks import SLOPE, Step, activate, before_activation, dense, weights_of
from dss_tf.kernels.layout import CHUNK, LEAKY_RELU, TANH


@inline
def add_messages(
    layout: Constants, part: Constants | None, step: Step, first: int, work: np.ndarray
) -> None:
    """Sum those of the chunk at row `first`, and add them to the update block's first layer."""
    if part is None:
        return
    sums = view(work, part.sums_at, part.wide)
    for row in range(CHUNK):
        own = load(_own(layout, part, step), first + row, part.wide)
        link, end = _links(part, step, first + row)
        count, unrolls = np.int64(end - link), layout.middle == 0 and part.number == 0
        if unrolls and count == 6:  # A triangulation's usual degrees get code without a loop.
            total = _sum(layout, part, step, link, np.int64(6), own)
        elif unrolls and count == 5:
            total = _sum(layout, part, step, link, np.int64(5), own)
        elif unrolls and count == 7:
            total = _sum(layout, part, step, link, np.int64(7), own)
        else:
            total = _sum(layout, part, step, link, count, own)
        store(sums, row, total)
    tile, hidden = view(step.scratch.turned, 0, CHUNK), view(work, layout.hidden_at, CHUNK)
    transpose(tile, sums, CHUNK, part.count)
    dense(step, part.mix, 0, hidden, hidden, tile)


@inline
def reverse_messages(
    layout: Constants,
    part: Constants | None,
    steps: tuple[Step, Step],
    first: int,
    work: np.ndarray,
) -> None:
    """From the gradient of the update block's first layer, to the weights' and projections'."""
    if part is None:
        return
    step, d_step = steps
    d_hidden = view(d_step.scratch.work, layout.hidden_at, CHUNK)
    sums, d_sums = view(work, part.sums_at, part.wide), view(d_step.scratch.work, 0, part.wide)
    mix, d_mix = weights_of(step, part.mix, 0), weights_of(d_step, part.mix, 0)
    multiply(d_mix, d_mix, d_hidden, sums, layout.width, CHUNK, part.wide)
    multiply(d_sums, None, transposed(d_hidden), mix, CHUNK, layout.width, part.wide)
    d_edge, d_own = weights_of(d_step, part.edge, 0), _own(layout, part, d_step)
    d_first_feature = load(d_edge, 0, part.wide)  # This one stays in registers.
    for row in range(CHUNK):
        own = load(_own(layout, part, step), first + row, part.wide)
        d_sum, d_total = load(d_sums, row, part.wide), full(0.0, part.wide)
        link, end = _links(part, step, first + row)
        while link != end:
            x = _first_layer(layout, part, step, link, own)
            if layout.middle > 0:
                _last_layer(layout, part, step, x)
                d_x = _reverse_layers(
                    layout, part, steps, d_sum * _value(layout, step, link, layout.edge_features)
                )
            else:
                output = activate(layout, x) if layout.activation == TANH else x
                d_x = before_activation(layout, output, d_sum)
                d_x = d_x * _value(layout, step, link, layout.edge_features)
            d_total += d_x
            d_first_feature += d_x * _value(layout, step, link, 0)
            for feature in range(1, layout.edge_features):
                d_feature = d_x * _value(layout, step, link, feature)
                store(d_edge, feature, load(d_edge, feature, part.wide) + d_feature)
            if part.number == 0:
                d_far = _far(d_step, link)
                store(d_far, 0, load(d_far, 0, part.wide) + d_x)
            link += np.uint64(1)
        store(d_own, first + row, load(d_own, first + row, part.wide) + d_total)
    if layout.edge_features:
        store(d_edge, 0, d_first_feature)


@inline
def _sum(
    layout: Constants, part: Constants, step: Step, first: int, count: int, own: Lanes
) -> Lanes:
    total = full(-0.0, part.wide)  # Unlike +0, adding it changes nothing and compiles away.
    is_leaky = layout.activation == LEAKY_RELU and layout.middle == 0
    for number in range(count):
        link = first + np.uint64(number)
        x = _first_layer(layout, part, step, link, own)
        if is_leaky:  # In proportion to it, and with a product less.
            x += magnitude(x) * ((1 - SLOPE) / (1 + SLOPE))
        else:
            x = _last_layer(layout, part, step, x)
        total += x * _value(layout, step, link, layout.edge_features)
    return total * ((1 + SLOPE) / 2) if is_leaky else total


@inline
def _links(part: Constants, step: Step, row: int) -> tuple[np.uint64, np.uint64]:
    place, starts = np.uint64(part.number * step.graph.rows + row), step.graph.starts
    return np.uint64(starts[place]), np.uint64(starts[place + np.uint64(1)])


@inline
def _own(layout: Constants, part: Constants, step: Step) -> View:
    return view(step.scratch.projections, part.own_at, layout.project.stride)


@inline
def _far(step: Step, link: int) -> View:
    return view(step.scratch.projections, step.graph.others[link], 1)


@inline
def _value(layout: Constants, step: Step, link: int, feature: int) -> Lanes:
    return alternating(view(step.graph.links, 0, layout.link_size), link, 2 * feature)


@inline
def _first_layer(layout: Constants, part: Constants, step: Step, link: int, own: Lanes) -> Lanes:
    x = own + load(_far(step, link), 0, part.wide) if part.number == 0 else own
    for feature in range(layout.edge_features):
        weights = load(weights_of(step, part.edge, 0), feature, part.wide)
        x += weights * _value(layout, step, link, feature)
    return x


@inline
def _last_layer(layout: Constants, part: Constants, step: Step, x: Lanes) -> Lanes:
    """With middle layers, it leaves every hidden layer in the scratch."""
    hidden, x = view(step.scratch.message, 0, part.wide), activate(layout, x)
    for layer in range(layout.middle):
        weights, out = weights_of(step, part.middle, layer), at(hidden, layer + 1, 0)
        store(hidden, layer, x)
        bias, inputs = repeated(weights, part.count), at(hidden, layer, 0)
        multiply(out, bias, inputs, weights, 1, part.count, part.wide)
        x = activate(layout, load(out, 0, part.wide))
        store(out, 0, x)
    return x


@inline
def _reverse_layers(
    layout: Constants, part: Constants, steps: tuple[Step, Step], d_x: Lanes
) -> Lanes:
    (step, d_step), hidden = steps, view(steps[0].scratch.message, 0, part.wide)
    d_out = view(d_step.scratch.message, 0, part.wide)
    for layer in range(layout.middle - 1, -1, -1):
        d_x = before_activation(layout, load(hidden, layer + 1, part.wide), d_x)
        store(d_out, 0, d_x)
        d_weights, inputs = weights_of(d_step, part.middle, layer), transposed(at(hidden, layer, 0))
        multiply(d_weights, d_weights, inputs, d_out, part.count, 1, part.wide)
        store(d_weights, part.count, load(d_weights, part.count, part.wide) + d_x)
        back = weights_of(step, part.back, layer)
        multiply(at(d_out, 1, 0), None, d_out, back, 1, part.count, part.wide)
        d_x = load(d_out, 1, part.wide)
    return before_activation(layout, load(hidden, 0, part.wide), d_x)
