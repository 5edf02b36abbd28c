"""Where training finds its graphs: in a dataset, or in new scenarios on some grids."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Protocol

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.io.datasets import Dataset
from dss_tf.power.encoding.scenarios import draw_connected
from dss_tf.problems import PowerFlow, problem_named


class Source(Protocol):
    problem: str
    nodes: int  # Of a typical graph.

    def draw(self, count: int, rng: np.random.Generator) -> Instances: ...


class DatasetSource:
    """With `references` it gives the stored instances, since fresh ones have none."""

    def __init__(self, data: Dataset, fresh: bool = True, references: bool = False) -> None:
        if references:
            data.require_references("--proxy")
        self.data, self.problem, self.references = data, data.problem, references
        self.nodes = len(data.take([0], references=False).graph.nodes)
        resampler = problem_named(data.problem).resampler
        self.resample = resampler(data.folder, data.extras) if fresh and not references else None

    def draw(self, count: int, rng: np.random.Generator) -> Instances:
        stored = self.data.take(rng.integers(len(self.data), size=count), self.references)
        return Instances(self.resample(stored, rng)) if self.resample else stored

    def first(self, nodes: int) -> Instances:
        """The first stored instances, up to about this many nodes."""
        count = min(len(self.data), max(1, nodes // self.nodes))
        return self.data.take(np.arange(count), self.references)


class GridSource:
    """Each grid is as likely as any other."""

    problem = PowerFlow.name

    def __init__(self, grids: Sequence[str | PathLike[str] | Any]) -> None:
        from dss_tf.power.formats.grids import open_grid

        self.grids = [open_grid(grid) for grid in grids]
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
