"""Any square linear system, with its diagonal stored."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.linear.error_estimates import error_estimates
from dss_tf.linear.graphs import poisson_as_linear
from dss_tf.linear.right_sides import fresh_right_sides
from dss_tf.problems import relative_residual
from dss_tf.problems.base import Resampler
from dss_tf.problems.poisson import Poisson
from dss_tf.problems.residual import ResidualProblem
from dss_tf.problems.tensors import Graph, GraphArrays
from dss_tf.tensor import Tensor


def _diagonal(graph: Graph) -> Tensor:
    return graph.sum_at_senders(graph.xp.where(graph.is_loop, graph.edges[..., 0], 0))


def _divisor(graph: Graph) -> Tensor:
    diagonal = graph.once(_diagonal)
    return graph.xp.where(graph.xp.equal(diagonal, 0), 1, diagonal)[..., None]


def _is_alone(graph: Graph) -> Tensor:
    """A row with nothing but its diagonal, as a Dirichlet node has, gives its unknown outright."""
    others = graph.xp.where(graph.is_loop, 0, graph.xp.abs(graph.edges[..., 0]))
    return graph.xp.equal(graph.sum_at_senders(others), 0)[..., None]


def _mean_boundary_value(graph: Graph) -> Tensor:
    alone = graph.like(graph.once(_is_alone), graph.nodes)
    total = graph.total(alone * graph.nodes / _divisor(graph))
    return (total / graph.xp.maximum(graph.total(alone), 1.0))[:, 0]


class LinearSystem(ResidualProblem):
    """A holds the matrix's entries and B the right-hand side: see `linear.graphs`.

    Equation 64 stores no diagonal and assumes zero row sums, so it cannot hold a general matrix.
    """

    name = "linear_system"
    state_names = ("u",)
    starts = {"mean": lambda graph: _mean_boundary_value(GraphArrays(graph))}  # noqa: RUF012
    converters = {Poisson: poisson_as_linear}  # noqa: RUF012
    linear = True
    network = "refiner"

    def residual(self, state: Tensor, graph: Graph) -> Tensor:
        return graph.nodes - graph.sum_at_senders(graph.edges * graph.at_receivers(state))

    def diagonal(self, graph: Graph) -> Tensor:
        return graph.once(_diagonal)

    def constrained(self, graph: Graph) -> Tensor:
        return graph.once(_is_alone)

    def constrain(self, state: Tensor, graph: Graph) -> Tensor:
        return graph.xp.where(self.constrained(graph), graph.nodes / _divisor(graph), state)

    def first_state(self, graph: Graph) -> Tensor:
        return _mean_boundary_value(graph)

    def balanced_loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Rows count alike, whatever their coefficient."""
        return self.loss(state, graph) / _divisor(graph)[..., 0] ** 2

    def relative_residual(self, state: Tensor, graph: Graph) -> Tensor:
        is_free, diagonal = ~self.constrained(graph)[..., 0], _divisor(graph)[..., 0]
        kept = graph.xp.where(graph.at_receivers(is_free), graph.edges[..., 0], 0)
        steps, leak = self.jacobi_steps(state, graph), graph.sum_at_senders(kept) / diagonal
        return relative_residual.of_linear_rows(steps, state, graph, diagonal, leak, is_free)

    def relative_residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
        if type(self) is not LinearSystem:  # Its residual may differ.
            return super().relative_residuals(state, graph)
        return error_estimates(graph, state, is_poisson=False)

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        return lambda stored, rng: fresh_right_sides(stored.graph, rng)
