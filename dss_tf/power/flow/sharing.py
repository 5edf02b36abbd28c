"""A distributed slack: the devices of an island share its balance, by their weights."""

import numpy as np
import scipy.sparse as sp

from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import Grid


class SlackSharing:
    def __init__(self, grid: Grid) -> None:
        self.grid, weights = grid, grid.devices.slack_weight.to_numpy(float)
        rows = np.flatnonzero(weights)
        self.units, self.own = np.searchsorted(grid.unit_rows, rows), weights[rows]
        self.nodes = grid.devices.node.to_numpy(np.int64)[rows]
        references = np.flatnonzero(grid.is_slack)
        by_island = references[np.argsort(grid.islands[references])]
        self.references = np.searchsorted(grid.held_nodes, by_island)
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
        """`[S, the devices that have a weight]`, in MW."""
        shares = amounts[:, self.grid.islands[self.nodes]] * self._running(cases)
        return shares * self.grid.base_mva

    def _running(self, cases: Cases) -> np.ndarray:
        return self.own * ~np.isnan(cases.outputs.real[:, self.units])


def adder(groups: np.ndarray, count: int) -> sp.csr_array:
    """Sparse, since a dense product's rounding would depend on the other cases."""
    places = groups, np.arange(len(groups))
    return sp.csr_array((np.ones(len(groups)), places), (count, len(groups)))
