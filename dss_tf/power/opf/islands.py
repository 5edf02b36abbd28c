"""The parts that a case's outages leave. Each that has generation and load is dispatched."""

import numpy as np

from dss_tf.power.model.cases import Cases, supplied_nodes
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE, parts_of
from dss_tf.power.opf.indexing import Indexing


class Islands:
    def __init__(self, economics: Economics, indexing: Indexing) -> None:
        self.grid, self.order = economics.grid, indexing.order
        self.references = indexing.order[indexing.references]
        self.intact = self._last_nodes(self.grid.islands[None])[0]
        # A part with no load is switched off, unless it has one of these nodes.
        consumers = economics.unit_nodes[economics.units.min_p_mw < 0]
        slacks = self.intact[~np.isnan(economics.reference_angles)]
        self.stays_on = np.isin(np.arange(self.grid.nodes), np.r_[consumers, slacks])

    def of(self, cases: Cases, feeds: np.ndarray | None = None) -> np.ndarray:
        """`[S, nodes]`: the node whose angle is pinned in each node's part, or NOWHERE if it is
        off. `cases.supplied` says where a generator reaches, and `feeds` where one is running."""
        grid, parts = self.grid, np.tile(self.intact, (len(cases.power), 1))
        is_split = ~supplied_nodes(grid.ends, grid.nodes, self.references, cases.outages).all(1)
        if is_split.any():
            outages, which = np.unique(cases.outages[is_split], axis=0, return_inverse=True)
            is_on = (np.arange(len(grid.ends))[:, None] != outages[:, None]).all(axis=2)
            copy, branch = np.nonzero(is_on & grid.live)
            links = grid.ends[branch] + grid.nodes * copy[:, None]
            labels = parts_of(len(outages) * grid.nodes, links).reshape(len(outages), -1)
            parts[is_split] = self._last_nodes(labels)[which.ravel()]
        rows = np.flatnonzero(is_split | (len(self.references) > 1) | (feeds is not None))
        keys = parts[rows] + grid.nodes * np.arange(len(rows))[:, None]
        is_needed = np.zeros(keys.size, bool)
        is_needed[keys[(cases.power[rows] != 0) | self.stays_on]] = True
        if feeds is not None:
            is_needed &= np.bincount(keys[feeds], minlength=keys.size) > 0
        parts[rows] = np.where(is_needed[keys] & cases.supplied[rows], parts[rows], NOWHERE)
        return parts

    def _last_nodes(self, labels: np.ndarray) -> np.ndarray:
        """A pinned angle cannot decide its node's balance, so that node is eliminated last."""
        last = np.zeros(labels.max() + 1, np.int64)
        np.maximum.at(last, labels[:, self.order].ravel(), np.arange(labels.size) % len(self.order))
        return self.order[last[labels]].astype(np.int32)
