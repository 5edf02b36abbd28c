"""Training graphs from new scenarios on some grids."""

from collections.abc import Sequence

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.power.encoding.scenarios import draw_connected
from dss_tf.power.flow.references import training_grid
from dss_tf.power.read.grids import GridLike


class GridSource:
    """Each grid is as likely as any other."""

    problem = "power_flow"

    def __init__(self, grids: Sequence[GridLike]) -> None:
        self.grids = [training_grid(grid) for grid in grids]
        self.nodes = int(np.mean([len(grid.shunts) for grid in self.grids]))

    def draw(self, count: int, rng: np.random.Generator) -> Instances:
        shares = rng.multinomial(count, [1 / len(self.grids)] * len(self.grids))
        graphs = [
            graph
            for grid, share in zip(self.grids, shares, strict=True)
            if share
            for graph in grid.encode(draw_connected(grid, share, rng)).split()
        ]
        return Instances(InteractionGraph.concatenate([graphs[x] for x in rng.permutation(count)]))

    def first(self, nodes: int) -> Instances:
        """From a seed that no batch has."""
        return self.draw(max(1, nodes // self.nodes), np.random.default_rng([0, 0, 1]))
