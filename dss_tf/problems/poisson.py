"""Linear systems from the Poisson equation (section 5.1 and appendix C.2)."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from keras import ops

from dss_tf.fem.random_fields import fresh_fields
from dss_tf.graph import InteractionGraph
from dss_tf.problems.base import Problem, Resampler
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor

ENERGY_WEIGHT = 16.0


class Poisson(Problem):
    """A holds the off-diagonal entries of the free rows (equation 63). B is the right-hand side
    of a free node, a flag on Dirichlet nodes, and their value (equation 62).
    """

    name = "poisson"
    edge_features, node_features, state_features = 1, 3, 1
    state_names = ("u",)
    discount = 0.75

    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Equation 64, as a mean over nodes, which is what the authors' code computes."""
        return ops.square(_residual(state[..., 0], graph))

    def balanced_loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Equation 64's value, with the gradient of the energy ½ uᵀAu − bᵀu added to its own.

        That gradient is the residual itself. It weighs up the smooth errors, which are most of the
        error and leave almost no residual. A graph with a positive entry goes without it, since its
        energy may have no minimum.
        """
        if type(self).loss is not Poisson.loss:  # Another loss has another minimum.
            return self.loss(state, graph)
        u = state[..., 0]
        residual = _residual(u, graph)
        energy = ops.stop_gradient(residual) * (u - ops.stop_gradient(u))
        positive = graph.total(graph.sum_at_senders(ops.relu(graph.edges[..., 0])))
        return ops.square(residual) + ENERGY_WEIGHT * ops.where(positive > 0, 0, energy)

    def output_scale(self, sample: InteractionGraph, start: str | None) -> tuple[float, ...]:
        values = sample.nodes[sample.nodes[:, 1] == 1, 2]
        return (float(values.std() or 1) if len(values) else 1.0,)

    def published_settings(self, nodes: float) -> dict[str, Any]:
        return dict(steps=30, alpha=1e-3, learning_rate=1e-3, batch_size=100, updates=280_000)

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        return fresh_fields if {"coord", "triangles"} <= set(extras) else None


def _residual(u: Tensor, graph: Graph) -> Tensor:
    load, fixed, value = ops.unstack(graph.nodes, axis=-1)
    entries = graph.edges[..., 0]
    flux = graph.sum_at_senders(entries * (graph.at_receivers(u) - graph.at_senders(u)))
    return flux - (1 - fixed) * load + fixed * (u - value)
