"""Problems that are equations, which the Refiner can solve."""

from abc import abstractmethod

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.problems import relative_residual
from dss_tf.problems.base import Problem
from dss_tf.problems.tensors import Graph, GraphArrays
from dss_tf.tensor import Tensor


class ResidualProblem(Problem, register=False):
    """One equation for each entry of the state.

    The Keras layers call these methods on tensors and the fused engine on arrays, so write
    them with `graph.xp`, which is `keras.ops` or NumPy. The Refiner begins at the first of the
    problem's `starts`, or at its `offset`.
    """

    #: Whether the residual is linear in the state. If not, the Refiner recomputes it at each step.
    linear = False

    @abstractmethod
    def residual(self, state: Tensor, graph: Graph) -> Tensor:
        """`[N, S, d_U]`, signed so that `state + residual / diagonal` is a Jacobi step."""

    @abstractmethod
    def diagonal(self, graph: Graph) -> Tensor:
        """`[N, 1]`: about how fast a node's residual falls as its own state rises."""

    def couplings(self, graph: Graph) -> Tensor:
        """`[E, 1]`: the same for the receiver's state. Self-loops are not read."""
        return graph.edges[..., 0]

    def constrained(self, graph: Graph) -> Tensor:
        """`[N, 1, d_U]`, true for the entries that `constrain` sets and nothing may change."""
        return (
            graph.xp.stack([graph.xp.zeros_like(graph.nodes[..., 0])] * self.state_features, -1) > 0
        )

    def first_state(self, graph: Graph) -> Tensor:
        """`[N, d_U]`: where a linear problem's recurrent solve begins."""
        return graph.xp.stack([0 * graph.nodes[:, 0, 0] + x for x in self.offset()], axis=-1)

    def relative_residual(self, state: Tensor, graph: Graph) -> Tensor:
        return relative_residual.of_steps(self.jacobi_steps(state, graph), state, graph)

    def relative_residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.relative_residual(state[:, None], GraphArrays(graph))[graph.offsets[:-1], 0]

    def jacobi_steps(self, state: Tensor, graph: Graph) -> Tensor:
        xp, diagonal = graph.xp, graph.like(self.diagonal(graph), state)[..., None]
        steps = self.residual(state, graph) / xp.where(xp.equal(diagonal, 0), 1, diagonal)
        return xp.where(self.constrained(graph), 0, steps)

    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        return graph.xp.sum(graph.xp.square(self.residual(state, graph)), axis=-1)
