"""Passes over one group's terms. A term's *model* is a row: φ's value, flux and stiffness at some
y, and then that y."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dss_tf._support.simd import inline, kernel
from dss_tf.models.step import FEATURES, OUTPUTS, Weights
from dss_tf.newton.terms.groups import Group


@intrinsic
def _call(_: object, *arguments: types.Type) -> tuple[object, Callable]:
    """The code at an address, with three more addresses."""

    def build(_: object, builder: ir.IRBuilder, __: object, values: tuple[ir.Value]) -> None:
        address, *others = (builder.extract_value(values[0], x) for x in range(4))
        kind = ir.FunctionType(ir.VoidType(), [x.type for x in others])
        builder.call(builder.inttoptr(address, kind.as_pointer()), others)

    return types.void(types.StarArgTuple.from_types(arguments)), build


@inline
def _law(group: Group, term: int, model: np.ndarray) -> None:
    """Fill a model, whose y is set."""
    size = group.offsets.shape[1]
    at = model.ctypes.data + np.uint64(8 * (len(model) - size))
    _call(group.law, at, group.given[term].ctypes.data, model.ctypes.data)


@inline
def _along(model: np.ndarray, move: np.ndarray) -> tuple[float, float]:
    """A model's flux and its stiffness, along a move."""
    size, flux, stiffness = len(move), 0.0, 0.0
    for i in range(size):
        flux += model[1 + i] * move[i]
        for j in range(size):
            stiffness += model[1 + size * (1 + i) + j] * move[i] * move[j]
    return flux, stiffness


@inline
def _spread(group: Group, term: int, row: int, flux: float, gradient: np.ndarray) -> None:
    for entry in range(group.places.shape[1]):
        gradient[np.uint64(group.places[term, entry])] += group.maps[term, row, entry] * flux


@kernel
def tangents(
    group: Group, state: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """The true models, their sum and the sum of their sizes. It adds to `gradient`."""
    (count, size, entries), total, absolute = group.maps.shape, 0.0, 0.0
    models = np.empty((count, (size + 1) ** 2))
    for term in range(count):
        for row in range(size):
            y = group.offsets[term, row]
            for entry in range(entries):
                y += group.maps[term, row, entry] * state[np.uint64(group.places[term, entry])]
            models[term, row - size] = y
        _law(group, term, models[term])
        total, absolute = total + models[term, 0], absolute + abs(models[term, 0])
        for row in range(size):
            _spread(group, term, row, models[term, 1 + row], gradient)
    return models, total, absolute


@kernel
def assemble(
    group: Group,
    slots: np.ndarray,
    models: np.ndarray,
    true: np.ndarray,
    matrix: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add the models' stiffness to a matrix, and to a gradient their flux where `true` is."""
    count, size, entries = group.maps.shape
    for term in range(count):
        for row in range(size):
            flux, first = models[term, 1 + row], 1 + size * (1 + row)
            for other in range(size):
                flux += models[term, first + other] * (
                    true[term, other - size] - models[term, other - size]
                )
            _spread(group, term, row, flux, gradient)
            for i in range(entries):
                pull = 0.0
                for other in range(size):
                    pull += models[term, first + other] * group.maps[term, other, i]
                for j in range(entries):
                    matrix[slots[term, i, j]] += pull * group.maps[term, row, j]


@inline
def _ratio(above: float, below: float) -> float:
    x = np.log((above + 1e-200) / (below + 1e-200))
    return x / (2 + abs(x))


@inline
def _move(
    group: Group, term: int, old: np.ndarray, move: np.ndarray, share: float, new: np.ndarray
) -> None:
    for row in range(len(move)):
        new[row - len(move)] = old[row - len(move)] + share * move[row]
    _law(group, term, new)


@kernel
def renew(
    group: Group,
    models: np.ndarray,
    true: np.ndarray,
    origins: np.ndarray,
    memory: np.ndarray,
    damping: float,
    weights: Weights,
) -> bool:
    """Move each model towards where its flux is the one that it predicted, and stiffen it by a
    share of its secant from y = 0. It returns whether every term behaved as a convex one."""
    size, is_convex = group.offsets.shape[1], True
    move = np.empty(size)
    trial = np.empty(models.shape[1])
    seen = np.ones(FEATURES + 1)
    outputs = np.empty(OUTPUTS)
    for term in range(len(models)):
        model, now = models[term], true[term]
        for row in range(size):
            move[row] = now[row - size] - model[row - size]
        push, bend = _along(model, move)
        flux, last = _along(now, move)
        noise, reach = 1e-13 * abs(push) + 1e-200, 1.0
        is_convex &= not flux - push < -1e-3 * abs(push) - 1e-200
        said, got = max(bend, 0.0), min(1e200, max(flux - push, 0.0)) if flux == flux else 1e200
        gate = abs(got - said) / (got + said + noise)
        if got > 1.01 * said + noise:  # Newton's method, inside a bracket.
            low, share = 0.0, max(said / got, 1e-3)
            for _ in range(16):
                _move(group, term, model, move, share, trial)
                there, slope = _along(trial, move)
                miss = there - push - said
                if abs(miss) < 0.01 * min(said, got - said):
                    reach = share
                    break
                low, reach = (share, reach) if miss <= 0 else (low, share)
                share -= miss / (slope + 1e-300)
                if not low < share < reach or miss > 3 * said:
                    share = (low + reach) / 2 if low > 0 else reach / 4
        for output in range(OUTPUTS):
            outputs[output] = weights.biases[int(got > said), output]
        if len(weights.to_hidden):
            seen[1], seen[0] = memory[term], _ratio(got + noise, said + noise)
            seen[2], seen[3] = _ratio(reach, 1.0), push / (abs(push) + said + noise)
            seen[4], seen[5] = 2 * gate - 1, (last - got) / (abs(last) + got + noise)
            memory[term] = seen[0]
        for unit in range(len(weights.to_hidden)):
            level = 0.0
            for feature in range(FEATURES + 1):
                level += weights.to_hidden[unit, feature] * seen[feature]
            for output in range(OUTPUTS if level > 0 else 0):
                outputs[output] += weights.to_outputs[unit, output] * level
        # The gate shuts as the models come true, which leaves Newton's method.
        share = reach ** max(1 + outputs[0], 0.0) * np.exp(outputs[1] * gate)
        _move(group, term, model, move, share, model)
        secant, squared, gain = 0.0, 1e-200, np.exp(outputs[2] * gate)
        for row in range(size):
            secant += (model[1 + row] - origins[term, 1 + row]) * model[row - size]
            squared += model[row - size] ** 2
        floor = damping * np.exp(2 * outputs[3]) * secant / squared if 0 < secant < np.inf else 0.0
        for entry in range(size * size):
            model[1 + size + entry] = gain * model[1 + size + entry] + floor * (
                entry % (size + 1) == 0
            )
    return is_convex
