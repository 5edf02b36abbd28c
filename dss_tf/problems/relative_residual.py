"""How far a state is from solving its graph, in no units. Each node gets its own graph's figure."""

from collections.abc import Callable

from keras import ops

from dss_tf.linear.error_estimates import ROUGH_SHARE
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor

PROBE = 1e-2  # Of the state's spread: the step that shows which entries `constrain` holds.

OfState = Callable[[Tensor, Graph], Tensor]


def of_loss(loss: OfState, constrain: OfState, state: Tensor, graph: Graph) -> Tensor:
    """The loss's projected gradient, as a share of that at the graph's mean state."""
    level = mean(graph, state)
    both = ops.concatenate([state, constrain(level, graph)], axis=1)
    slopes, spread = ops.grad(lambda x: loss(x, graph))(both), _size(graph, state - level)
    length = ops.divide_no_nan(PROBE * ops.where(spread > 0, spread, 1), _size(graph, slopes))
    moved = constrain(both, graph) - constrain(both - length[..., None] * slopes, graph)
    return _share(graph, *ops.split(ops.divide_no_nan(_size(graph, moved), length), 2, axis=1))


def of_steps(steps: Tensor, state: Tensor, graph: Graph) -> Tensor:
    """Jacobi's steps, `[N, 1, d_U]`, as a share of the state's spread."""
    return _share(graph, _size(graph, steps), _size(graph, state - mean(graph, state)))


def of_linear_rows(
    steps: Tensor, state: Tensor, graph: Graph, diagonal: Tensor, leak: Tensor, is_free: Tensor
) -> Tensor:
    """The same, times an estimate of how much larger than its step a smooth error is.

    A residual alone hides the error of a large or an insulated mesh. `leak` is the share of a free
    row's diagonal that no other free node balances. The square of its mean is about the least
    eigenvalue of D⁻¹A, as in Cheeger's bound, and a contrast between the diagonals lowers that.
    """
    xp = graph.xp
    left = xp.abs(mean(graph, steps[..., 0])) + ROUGH_SHARE * _size(graph, steps)
    sizes = xp.where(is_free, xp.abs(diagonal), 1)
    up, down, leaks = (graph.total(xp.where(is_free, x, 0)) for x in (sizes, 1 / sizes, leak))
    slowness = xp.where(up > 0, up * down / leaks**2, 1)
    return _share(graph, left, _size(graph, state - mean(graph, state)) / slowness)


def mean(graph: Graph, values: Tensor) -> Tensor:
    return graph.total(values) / graph.total(graph.xp.ones_like(values))


def _size(graph: Graph, values: Tensor) -> Tensor:
    return graph.xp.sqrt(mean(graph, graph.xp.sum(values * values, axis=-1)))


def _share(graph: Graph, part: Tensor, whole: Tensor) -> Tensor:
    return graph.xp.where(graph.xp.equal(part, 0), 0, part / whole)
