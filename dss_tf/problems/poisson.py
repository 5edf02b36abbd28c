"""Linear systems from the Poisson equation (section 5.1 and appendix C.2)."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from keras import ops

from dss_tf.fem.random_fields import fresh_fields
from dss_tf.graph import InteractionGraph
from dss_tf.linear.error_estimates import error_estimates
from dss_tf.linear.graphs import require_poisson
from dss_tf.linear.poisson_units import LOAD_REACH, unit_form
from dss_tf.linear.poisson_variants import varied
from dss_tf.problems import relative_residual
from dss_tf.problems.base import Problem, Resampler, Rescaled
from dss_tf.problems.tensors import Graph, GraphTensors
from dss_tf.tensor import Tensor

ENERGY_WEIGHT = 4.5  # Times the mean diagonal, so that it suits any units.


class Poisson(Problem):
    """A holds the off-diagonal entries of the free rows (equation 63). B is the right-hand side
    of a free node, a flag on Dirichlet nodes, and their value (equation 62).
    """

    name = "poisson"
    edge_features, node_features, state_features = 1, 3, 1
    state_names = ("u",)
    discount = 0.75
    hold = 4000
    assumed_residual = 0.1

    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Equation 64, as a mean over nodes, which is what the authors' code computes."""
        return ops.square(_residual(state[..., 0], graph))

    def balanced_loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Equation 64's value, with the gradient of the energy ½ uᵀAu − bᵀu added to its own.

        That gradient is the residual itself. It weighs up the smooth errors, which are most of the
        error and leave almost no residual. A graph with a positive entry goes without it, since its
        energy may have no minimum.
        """
        if not self.can_rescale:  # Another loss has another minimum.
            return self.loss(state, graph)
        u = state[..., 0]
        residual = _residual(u, graph)
        energy = ops.stop_gradient(residual) * (u - ops.stop_gradient(u))
        positive = graph.total(graph.sum_at_senders(ops.relu(graph.edges[..., 0])))
        diagonal = _mean(graph, _diagonal(graph), 1 - graph.nodes[..., 1])
        return ops.square(residual) + ops.where(positive > 0, 0, ENERGY_WEIGHT * diagonal * energy)

    @property
    def can_rescale(self) -> bool:
        return type(self).loss is Poisson.loss  # A subclass's equations need not be linear.

    def rescaled(self, graph: InteractionGraph | GraphTensors) -> Rescaled:
        """Each row is divided by its diagonal. The state is measured from the mean boundary value,
        in the spread that the boundary and the load give it. A Dirichlet node keeps its value."""
        if isinstance(graph, InteractionGraph):
            return Rescaled(
                *unit_form(graph.senders, graph.receivers, graph.edges, graph.nodes, graph.offsets)
            )
        load, fixed, value = ops.unstack(graph.nodes, axis=-1)
        inverse = ops.divide_no_nan(ops.ones_like(load), _diagonal(graph))
        pull, centre = (1 - fixed) * load * inverse, _mean(graph, value, fixed)
        centre += _mean(graph, value - centre, fixed)  # Equal values then leave exactly nothing.
        scale = _mean(graph, ops.abs(value - centre), fixed)
        scale += LOAD_REACH * graph.total(ops.abs(pull))
        pull, held = (ops.divide_no_nan(x, scale) for x in (pull, fixed * (value - centre)))
        return Rescaled(
            graph.edges[..., 0] * graph.at_senders(inverse),
            ops.concatenate([pull, fixed, held], axis=-1),
            ((1 - fixed) * scale)[..., None],
            ops.where(fixed > 0, value, centre)[..., None],
        )

    def relative_residual(self, state: Tensor, graph: Graph) -> Tensor:
        if not self.can_rescale:
            return super().relative_residual(state, graph)
        fixed = graph.nodes[..., 1]
        diagonal = _diagonal(graph) + fixed
        residual, is_free = _residual(state[..., 0], graph), (fixed < 1) & (diagonal != 0)
        steps = ops.where(ops.equal(residual, 0), 0, residual / diagonal)[..., None]
        leak = -graph.sum_at_senders(graph.edges[..., 0] * graph.at_receivers(fixed)) / diagonal
        return relative_residual.of_linear_rows(steps, state, graph, diagonal, leak, is_free)

    def relative_residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray | None:
        if not self.can_rescale:
            return None
        return error_estimates(graph, state, is_poisson=True)

    def check_values(self, graph: InteractionGraph) -> None:
        if self.can_rescale:
            require_poisson(graph)

    def output_scale(self, sample: InteractionGraph, start: str | None) -> tuple[float, ...]:
        values = sample.nodes[sample.nodes[:, 1] == 1, 2]
        return (float(values.std() or 1) if len(values) else 1.0,)

    def published_settings(self, nodes: float) -> dict[str, float]:
        return dict(steps=30, alpha=1e-3, learning_rate=1e-3, batch_size=100, updates=280_000)

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        if not {"coord", "triangles"} <= set(extras):
            return None
        if not self.can_rescale:
            return fresh_fields
        return lambda stored, rng: varied(fresh_fields(stored, rng), rng)


def _diagonal(graph: Graph) -> Tensor:
    return -graph.sum_at_senders(ops.where(graph.is_loop, 0, graph.edges[..., 0]))


def _mean(graph: Graph, values: Tensor, chosen: Tensor) -> Tensor:
    """Over each graph's `chosen` nodes."""
    return ops.divide_no_nan(graph.total(chosen * values), graph.total(chosen))


def _residual(u: Tensor, graph: Graph) -> Tensor:
    load, fixed, value = ops.unstack(graph.nodes, axis=-1)
    entries = graph.edges[..., 0]
    flux = graph.sum_at_senders(entries * (graph.at_receivers(u) - graph.at_senders(u)))
    return flux - (1 - fixed) * load + fixed * (u - value)
