"""The steering network, inside the lanes. `models.steering` is its Keras form.

It sees only ratios, and every limit of every grid shares its weights. After the predictor, it gives
each limit its own target for s·z, says how far the step's length should heed its s and its z, and
sets a floor for its s·z. With all weights at zero, that is Mehrotra's method.
"""

from functools import cache
from os import PathLike
from typing import NamedTuple, Protocol

import numpy as np
from numba.extending import register_jitable

from dss_tf._support.files.documents import check_version
from dss_tf._support.files.keras_weights import read_weights
from dss_tf._support.networks import Source, model_file
from dss_tf._support.simd import Lanes, at, entry, full, inline, load, routine, store, view
from dss_tf._support.simd.doubles import (
    WIDTH,
    get,
    if_above,
    is_any_positive,
    narrowed,
    put,
    widened,
)
from dss_tf._support.simd.lane_math import larger, magnitude, smaller
from dss_tf.errors import InputError
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf.equations import CaseLanes
from dss_tf.power.opf.program import Program

SHIPPED, FORMAT_VERSION = "steering", 1
OF_LIMIT, OF_CASE, CLASSES, OUTPUTS = 8, 7, 5, 5  # A class is a kind of limit, at either side.
ASTIR = 0.3  # A limit whose slack moves by a smaller share gets the biases alone, to save time.
HEED_S, HEED_Z, FLOOR, ADVICE = range(4)  # A limit's rows of the advice.


class Weights(NamedTuple):
    """All float32. With no hidden unit they are a few constants."""

    of_limit: np.ndarray  # [hidden, OF_LIMIT]
    of_case: np.ndarray  # [hidden, OF_CASE]
    of_class: np.ndarray  # [hidden, CLASSES]
    to_outputs: np.ndarray  # [hidden, OUTPUTS]
    biases: np.ndarray  # [OUTPUTS], or empty for no steering.
    cold: np.ndarray  # [2]: the logarithms of factors on a cold start's slacks and barrier.

    @classmethod
    def zeros(cls, hidden: int) -> "Weights":
        shapes = [(hidden, x) for x in (OF_LIMIT, OF_CASE, CLASSES, OUTPUTS)]
        return cls(*(np.zeros(shape, np.float32) for shape in [*shapes, (OUTPUTS,), (2,)]))


UNSTEERED = Weights.zeros(0)._replace(biases=np.zeros(0, np.float32))


class HasWeights(Protocol):
    def get_weights(self) -> list[np.ndarray]: ...


SteeringSource = bool | Source | HasWeights


def open_steering(source: SteeringSource) -> Weights:
    if isinstance(source, bool | np.bool_):
        return _shipped() if source else UNSTEERED
    if isinstance(source, str | PathLike):
        stored = read_weights(path := model_file(source))
        check_version(path, stored.config, FORMAT_VERSION)
        arrays = stored.of_layer("") if stored.class_name == "Steering" else []
    else:
        arrays = source.get_weights() if hasattr(source, "get_weights") else []
    wanted = Weights.zeros(len(arrays[0]) if arrays else 0)
    if [x.shape for x in arrays] != [x.shape for x in wanted]:  # The kernel checks no bound.
        raise InputError(f"`steering` must be True, False or a steering network, not {source!r}.")
    return Weights(*(np.array(x, np.float32) for x in arrays))


_shipped = cache(lambda: open_steering(SHIPPED))


@register_jitable
def advice_size(program: Program, weights: Weights) -> int:
    """Of the float32 scratch: each limit's advice, and then each class's hidden inputs."""
    return WIDTH * (ADVICE * len(program.limits.scales) + CLASSES * len(weights.of_limit))


@inline
def _grown(x: Lanes) -> Lanes:
    """About exp(x), within bounds."""
    y = smaller(larger(1.0 + x * 0.125, 0.2), 2.0)
    y = y * y
    y = y * y
    return y * y


@inline
def _clipped(x: Lanes) -> Lanes:
    return smaller(larger(x, -1.0), 1.0)


@routine
def steer(
    program: Program, lanes: CaseLanes, weights: Weights, advice: np.ndarray, least: Lanes
) -> None:
    """From the predictor's ds and dz, each limit's target for s·z, which replaces its ds."""
    figures, count, hidden = lanes.figures, len(lanes.s), len(weights.of_limit)
    rows, b, shared = view(advice, 0, WIDTH), weights.biases, ADVICE * count
    of_limit, to_outputs = view(weights.of_limit, 0, OF_LIMIT), view(weights.to_outputs, 0, OUTPUTS)
    mean, centre = narrowed(get(figures, eq.BARRIER)), get(figures, eq.CENTRE)
    primal, dual = narrowed(get(figures, eq.STEP)), narrowed(get(figures, eq.DUAL_STEP))
    for lane in range(WIDTH if hidden else 0):
        _share_case(figures[:, lane], weights, advice[shared * WIDTH + lane :])
    zero = full(0.0, WIDTH)
    usual = _decoded(b, (zero, zero, zero, zero, zero), primal * dual)
    for limit in range(count):
        s, ds, dz, own = get(lanes.s, limit), get(lanes.ds, limit), get(lanes.dz, limit), usual
        if hidden and is_any_positive(magnitude(ds) - ASTIR * s):
            s32 = narrowed(s)
            z32 = narrowed(get(lanes.z, limit))
            miss = narrowed(get(lanes.h, limit) + s)
            rise_s, rise_z, gap = narrowed(ds) / s32, narrowed(dz) / z32, s32 * z32
            apart, held = rise_s - rise_z, z32 * program.limits.scales[limit] ** 2
            f0, f1 = apart / (2.0 + magnitude(apart)), (gap - mean) / (gap + mean)
            f2, f3 = (s32 - held) / (s32 + held), miss / (magnitude(miss) + s32)
            f4 = _clipped(rise_s * primal)
            f5 = _clipped(rise_z * dual)
            home = 2 * program.limits.homes[limit]
            f6 = narrowed(get(lanes.falls, home)) * primal  # What its neighbours tell it.
            f7 = narrowed(get(lanes.falls, home + 1)) * dual
            first = shared + (program.limits.kinds[limit] >> 1) * hidden
            o0 = zero
            o1 = zero
            o2 = zero
            o3 = zero
            o4 = zero
            for unit in range(hidden):
                w, out = at(of_limit, unit, 0), at(to_outputs, unit, 0)
                y = load(rows, first + unit, WIDTH) + f6 * entry(w, 0, 6) + f7 * entry(w, 0, 7)
                y = y + f1 * entry(w, 0, 1) + f2 * entry(w, 0, 2) + f3 * entry(w, 0, 3)
                y = larger(
                    y + (f4 * entry(w, 0, 4) + f5 * entry(w, 0, 5) + f0 * entry(w, 0, 0)), 0.0
                )
                o0 = o0 + y * entry(out, 0, 0)
                o1 = o1 + y * entry(out, 0, 1)
                o2 = o2 + y * entry(out, 0, 2)
                o3, o4 = o3 + y * entry(out, 0, 3), o4 + y * entry(out, 0, 4)
            # Each lane is judged alone, so that no case depends on those beside it.
            on = narrowed(if_above(magnitude(ds) - ASTIR * s, 0.0, 1.0, 0.0))
            own = _decoded(b, (on * o0, on * o1, on * o2, on * o3, on * o4), primal * dual)
        put(lanes.ds, limit, larger(centre * widened(own[0]), least) - widened(own[1]) * ds * dz)
        for row in range(ADVICE):
            store(rows, ADVICE * limit + row, own[2 + row])


@inline
def _decoded(biases: np.ndarray, outputs: tuple[Lanes, ...], trust: Lanes) -> tuple[Lanes, ...]:
    """A factor on the target, the trust in the second-order term, and then the advice."""
    return (
        _grown(outputs[0] + biases[0]),
        smaller(trust * _grown(outputs[1] + biases[1]), 1.0),
        smaller(_grown(outputs[2] + biases[2]), 1.5),
        smaller(_grown(outputs[3] + biases[3]), 1.5),
        larger(0.02 * (_grown(2.0 * (outputs[4] + biases[4])) - 1.0), 0.0),
    )


@inline
def _share_case(figures: np.ndarray, weights: Weights, out: np.ndarray) -> None:
    """What one lane's figures and each class add to the hidden units."""
    seen = (
        2 * figures[eq.STEP] - 1,
        2 * figures[eq.DUAL_STEP] - 1,
        2 * (figures[eq.CENTRE] / figures[eq.BARRIER]) ** (1 / 3) - 1,
        np.log10(figures[eq.BARRIER] + 1e-12) / 3 + 1,
        np.log10(figures[eq.VIOLATION] + 1e-7) / 3 + 0.5,
        2 * figures[eq.LAST_STEP] - 1,
        2 * figures[eq.LAST_DUAL_STEP] - 1,
    )
    hidden = len(weights.of_case)
    for unit in range(hidden):
        total = 0.0
        for place in range(OF_CASE):
            total += seen[place] * weights.of_case[unit, place]
        for kind in range(CLASSES):
            out[(kind * hidden + unit) * WIDTH] = total + weights.of_class[unit, kind]


@inline
def advised(advice: np.ndarray, limit: int, row: int) -> Lanes:
    return widened(load(view(advice, 0, WIDTH), ADVICE * limit + row, WIDTH))
