"""Samples of a dataset: graphs with what is known about them."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph


@dataclass(frozen=True)
class Instances:
    """G graphs, their reference states `[N, d_U]` if known, and what they were made from.

    `extras` holds `[G, rows, columns]` arrays by name, padded with rows of zeros: `coord` and
    `triangles` for meshes, and `outages` for grid scenarios.
    """

    graph: InteractionGraph
    states: np.ndarray | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.states is None:
            return
        shape, count = np.shape(self.states), len(self.graph.nodes)
        if len(shape) != 2 or shape[0] != count:
            raise InputError(f"`states` must have the shape [{count}, d_U], not {list(shape)}.")


class Source(Protocol):
    """Where training finds its graphs."""

    problem: str
    nodes: int  # Of a typical graph.

    def draw(self, count: int, rng: np.random.Generator) -> Instances: ...

    def first(self, nodes: int) -> Instances:
        """The same instances at every call, up to about this many nodes."""


def filled_rows(counts: np.ndarray, rows: int) -> np.ndarray:
    """`[G, rows]`: true for the first `counts[g]` rows of sample g, false for its padding."""
    return np.arange(rows) < counts[:, None]
