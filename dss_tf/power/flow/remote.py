"""Generators that hold the voltage of another bus, and share the reactive power that it takes."""

import numpy as np

from dss_tf.power.flow.sharing import adder
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import Grid

GAIN = 2.0  # A guess: a bus moves half as far as the generator that holds it.
LARGEST_STEP = 0.1  # Per unit.


class RemoteControl:
    """The unknowns are the voltages of the controlling `nodes`."""

    def __init__(self, grid: Grid) -> None:
        rows = grid.devices.index.get_indexer(grid.regulators.index)
        own, held = grid.regulators.node.to_numpy(), grid.regulated_nodes[rows]
        chosen = np.isin(held, held[held != own])
        self.nodes, first, which = np.unique(own[chosen], return_index=True, return_inverse=True)
        self.held, self.slots = held[chosen][first], np.searchsorted(grid.held_nodes, self.nodes)
        self.units = np.searchsorted(grid.unit_rows, rows[chosen])
        self.own = grid.regulators.q_weight.to_numpy()[chosen]
        self.groups = np.unique(self.held, return_inverse=True)[1]
        self.reactances = 1 / abs(grid.bus_matrix.diagonal()[self.nodes])
        self._to_nodes = adder(which, len(self.nodes))
        self._to_groups = adder(self.groups, len(self.nodes))

    def errors(
        self, cases: Cases, targets: np.ndarray, voltages: np.ndarray, reactive: np.ndarray
    ) -> np.ndarray:
        """`[S, nodes]`: about how far each voltage must rise. 0 at a node that controls no more."""
        is_active = (cases.setpoints[:, self.nodes] > 0) & cases.supplied[:, self.nodes]
        is_active &= cases.supplied[:, self.held]
        by_device = self.own * ~np.isnan(cases.outputs.real[:, self.units])
        weights = (self._to_nodes @ by_device.T).T * is_active
        with np.errstate(all="ignore"):
            shares = weights / self._by_group(weights)
            unfair = shares * self._by_group(reactive * is_active) - reactive
        errors = GAIN * (targets - abs(voltages[:, self.held])) + self.reactances * unfair
        return np.where(is_active, errors, 0)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return (self._to_groups @ values.T).T[:, self.groups]


class Broyden:
    """Broyden's second method, for each case alone, from the guess that an error is the step."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.errors, self.steps = np.zeros((2, *shape))
        self.updates: list[np.ndarray] = []
        self.has_begun = False

    def step(self, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
        if self.has_begun:
            fall, update = self.errors[rows] - errors, np.zeros((2, *self.errors.shape))
            update[0, rows] = self.steps[rows] - self._apply(rows, fall)
            update[1, rows] = fall / np.maximum((fall**2).sum(axis=1, keepdims=True), 1e-300)
            self.updates.append(update)
        steps = self._apply(rows, errors)
        steps /= np.maximum(1, abs(steps).max(axis=1, keepdims=True) / LARGEST_STEP)
        self.errors[rows], self.steps[rows], self.has_begun = errors, steps, True
        return steps

    def _apply(self, rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
        terms = (u[rows] * (v[rows] * errors).sum(axis=1, keepdims=True) for u, v in self.updates)
        return sum(terms, errors.copy())
