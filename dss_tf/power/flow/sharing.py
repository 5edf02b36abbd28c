"""A distributed slack: the devices of an island share its balance, by their weights."""

import numpy as np
import scipy.sparse as sp

from dss_tf.power.model.cases import RUNNING, Cases
from dss_tf.power.model.grid import NOWHERE, Grid


class SlackSharing:
    def __init__(self, grid: Grid) -> None:
        self.grid, weights = grid, grid.devices.slack_weight.to_numpy(float)
        self.devices = np.flatnonzero(weights)
        self.nodes = grid.devices.node.to_numpy(np.int64)[self.devices]
        self.own = weights[self.devices] * (self.nodes != NOWHERE)
        references = np.flatnonzero(grid.is_slack)
        self.references = references[np.argsort(grid.islands[references])]  # By island.
        self.losses = np.zeros(len(references))  # Per unit: a guess, for each island.
        self._to_nodes = adder(np.maximum(self.nodes, 0), grid.nodes)
        self._to_islands = adder(grid.islands, len(references))

    def weights(self, cases: Cases) -> np.ndarray:
        """`[S, nodes]`"""
        return (self._to_nodes @ self._running(cases).T).T

    def totals(self, by_node: np.ndarray) -> np.ndarray:
        """`[S, islands]`"""
        return (self._to_islands @ by_node.T).T

    def first_guess(self, cases: Cases, weights: np.ndarray) -> np.ndarray:
        """`[S, islands]`: the power for a weight of 1. NaN if an island has no weight left."""
        totals = self.totals(weights)
        return (self.losses - self.totals(cases.power.real)) / np.where(totals > 0, totals, np.nan)

    def by_device(self, cases: Cases, amounts: np.ndarray) -> np.ndarray:
        """`[S, devices]`, in MW."""
        shares = amounts[:, self.grid.islands[self.nodes]] * self._running(cases)
        return shares * self.grid.base_mva

    def _running(self, cases: Cases) -> np.ndarray:
        weights = self.own * cases.supplied[:, self.nodes]
        return weights * (cases.states[:, self.devices] == RUNNING if len(cases.states) else 1)


def adder(groups: np.ndarray, count: int) -> sp.csr_array:
    """Sparse, since a dense product's rounding would depend on the other cases."""
    places = groups, np.arange(len(groups))
    return sp.csr_array((np.ones(len(groups)), places), (count, len(groups)))
