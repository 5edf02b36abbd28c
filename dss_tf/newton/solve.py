"""Checked answers for any `Problem`: a network predicts, and Newton's method finishes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.elements import Elements
from dss_tf.errors import DssError, InputError
from dss_tf.graph import InteractionGraph
from dss_tf.io.models import load
from dss_tf.models import backend
from dss_tf.models.stored import StoredModel
from dss_tf.problems import Problem, problem_named
from dss_tf.status import Status
from dss_tf.tensor import Tensor

AnyProblem = Problem | type[Problem] | str
AnyModel = StoredModel | str | PathLike[str] | None


@dataclass(frozen=True)
class Solution:
    """What `solve` found for G graphs of N nodes in all.

    Attributes:
        value: `[N, d_U]` float64. For a graph that failed, the last state that was tried.
        status: `[G]`, each a `Status`. Only "converged" vouches for a graph's value.
        residual: `[G]`, in no units: the last Newton step over the state's largest entry, for
            the worst column of the state. It estimates the relative error before that step.
        iterations: `[G]`, the Jacobians or Hessians that were computed and factorised.
    """

    value: np.ndarray
    status: np.ndarray
    residual: np.ndarray
    iterations: np.ndarray
    problem: Problem = field(repr=False)
    graph: InteractionGraph = field(repr=False)

    @property
    def converged(self) -> np.ndarray:
        """`[G]`, true where the status is "converged"."""
        return self.status == Status.CONVERGED

    def gradients(self, upstream: ArrayLike) -> dict[str, np.ndarray]:
        """From a function's gradient with respect to `value`, those with respect to the features.

        The keys are "nodes", "edges" and, for elements called "cells", "cells_features". A graph
        that failed has NaN wherever its state matters.
        """
        from dss_tf.newton.batch import feature_gradients

        upstream = _like_state("upstream", upstream, self.value.shape)
        state = np.where(self.converged[self.graph.graph_of_node, None], self.value, np.nan)
        return feature_gradients(self.problem, self.graph, state, upstream)


def solve(
    problem: AnyProblem,
    graph: InteractionGraph,
    model: AnyModel = None,
    tol: float = 1e-8,
    *,
    start: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Solution:
    """Find a root of a `ResidualProblem`, or a local minimum of any other `Problem`'s loss.

    A graph has converged when its Jacobian is regular, or its Hessian positive definite; the
    Newton step is below `tol`; and the step reverses one tolerance further on.

    Parameters:
        problem: a `Problem`, its class or its name.
        graph: one graph or a batch. Each graph is solved on its own, and has its own status.
        model: a trained model, or its name or path, whose prediction is the start. Without one,
            and for a graph that fails from there, the start is the first of the problem's
            `starts`, or its `offset`.
        tol: on the error in each column of the state, relative to that column's largest entry.
        start: `[N, d_U]`, a start of your own in place of a model's.
        max_iterations: for each graph and start.

    Returns:
        A `Solution`.

    Example:
        >>> graph = dss_tf.InteractionGraph.from_scipy([[2.0, -1], [-1, 2]], [1, 4])
        >>> solution = dss_tf.solve(dss_tf.LinearSystem, graph)
        >>> solution.value.round(9).tolist(), bool(solution.converged[0])
        ([[2.0], [3.0]], True)
    """
    if not backend.ON_TENSORFLOW:
        raise InputError(
            "`solve` needs float64, and so the TensorFlow backend: unset KERAS_BACKEND."
        )
    from dss_tf.newton.batch import solve_graphs

    if not isinstance(graph, InteractionGraph):
        raise InputError(f"`graph` must be an InteractionGraph, not a {type(graph).__name__}.")
    if not 0 < tol < 1:
        raise InputError(f"`tol` must be between 0 and 1, not {tol}.")
    if max_iterations < 1:
        raise InputError(f"`max_iterations` must be at least 1, not {max_iterations}.")
    if model is not None and start is not None:
        raise InputError("Give a model or a start, and not both.")
    problem = problem_named(problem)
    graph = problem.adopt(graph)
    graphs = graph.split()

    def own_starts(chosen: list[InteractionGraph]) -> list[np.ndarray]:
        return _guesses(problem, next(iter(problem.starts.values()), None), chosen)

    if start is not None:
        given = _like_state("start", start, (len(graph.nodes), problem.state_features))
        starts = np.split(given, graph.offsets[1:-1])
    else:
        starts = own_starts(graphs) if model is None else _predictions(problem, model, graphs)
    outcomes = solve_graphs(problem, graphs, starts, tol, max_iterations)
    iterations = np.array([outcome.iterations for outcome in outcomes])
    failed = [n for n, outcome in enumerate(outcomes) if outcome.end.name != Status.CONVERGED.name]
    if failed and model is not None:
        again = [graphs[n] for n in failed]
        second = solve_graphs(problem, again, own_starts(again), tol, max_iterations)
        for number, outcome in zip(failed, second, strict=True):
            outcomes[number] = outcome
            iterations[number] += outcome.iterations
    return Solution(
        np.concatenate([outcome.state for outcome in outcomes]),
        np.array([Status[outcome.end.name] for outcome in outcomes], dtype=object),
        np.array([outcome.residual for outcome in outcomes]),
        iterations,
        problem,
        graph,
    )


def differentiable_solve(
    problem: AnyProblem,
    graph: InteractionGraph,
    model: AnyModel = None,
    tol: float = 1e-8,
    *,
    nodes: Tensor = None,
    edges: Tensor = None,
    elements: Mapping[str, Tensor] | None = None,
    start: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Tensor:
    """`solve` as a TensorFlow operation, whose gradient is that of the exact solution.

    Parameters:
        problem, graph, model, tol, start, max_iterations: as for `solve`.
        nodes, edges: tensors that replace the graph's features.
        elements: by a set's name, a tensor that replaces its features.

    Returns:
        The state, `[N, d_U]` float64. A tensor has no status, so a graph that fails raises.

    Example:
        >>> import tensorflow as tf
        >>> graph = dss_tf.InteractionGraph.from_scipy([[4.0]], [1])
        >>> right = tf.Variable(graph.nodes)
        >>> with tf.GradientTape() as tape:
        ...     state = dss_tf.differentiable_solve(dss_tf.LinearSystem, graph, nodes=right)
        >>> float(tape.gradient(state, right)[0, 0])
        0.25
    """
    import tensorflow as tf

    if not tf.executing_eagerly():
        raise InputError("`differentiable_solve` runs eagerly: call it outside `tf.function`.")
    problem = problem_named(problem)
    problem.check(graph)
    if unknown := (elements or {}).keys() - graph.elements.keys():
        raise InputError(f"The graph has no elements {min(unknown)!r}.")
    given = {"nodes": nodes, "edges": edges}
    given |= {f"{name}_features": x for name, x in (elements or {}).items()}
    given = {name: tf.convert_to_tensor(x) for name, x in given.items() if x is not None}

    @tf.custom_gradient
    def solved(*tensors: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        new = {name: x.numpy() for name, x in zip(given, tensors, strict=True)}
        changed = _with_features(graph, new)
        solution = solve(problem, changed, model, tol, start=start, max_iterations=max_iterations)
        if not solution.converged.all():
            number = solution.converged.argmin()
            raise DssError(f"Graph {number} was not solved: {solution.status[number]}.")

        def backward(upstream: Tensor) -> list[Tensor]:
            found = solution.gradients(tf.convert_to_tensor(upstream).numpy())
            return [
                tf.constant(found[name].reshape(x.shape), x.dtype)
                for name, x in zip(given, tensors, strict=True)
            ]

        return tf.constant(solution.value), backward

    return solved(*given.values())


def _with_features(graph: InteractionGraph, new: dict[str, np.ndarray]) -> InteractionGraph:
    def pick(name: str, old: np.ndarray) -> np.ndarray:
        return _like_state(name, new[name], old.shape) if name in new else old

    elements = {
        name: Elements(own.corners, pick(f"{name}_features", own.features), own.geometry)
        for name, own in graph.elements.items()
    }
    features = pick("edges", graph.edges), pick("nodes", graph.nodes)
    return InteractionGraph(graph.senders, graph.receivers, *features, graph.sizes, elements)


def _like_state(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A single column may come as a vector."""
    array = np.asarray(values, np.float64)
    if array.shape != shape and (*array.shape, 1) != shape:
        raise InputError(f"`{name}` must have the shape {list(shape)}, not {list(array.shape)}.")
    return array.reshape(shape)


def _predictions(
    problem: Problem, model: StoredModel | str | PathLike[str], graphs: list[InteractionGraph]
) -> list[np.ndarray]:
    network = load(model) if isinstance(model, str | PathLike) else model
    if not hasattr(network, "infer"):
        raise InputError(f"`model` must be a solver or a Refiner, not a {type(network).__name__}.")
    network.problem.adopt(graphs[0])  # Refuses another problem's model.
    return _guesses(problem, partial(network.infer, check=False), graphs)


def _guesses(
    problem: Problem,
    guess: Callable[[InteractionGraph], np.ndarray] | None,
    graphs: list[InteractionGraph],
) -> list[np.ndarray]:
    """A guess may solve a linear system for the whole batch, which one singular graph would fail.
    So the batch is halved until that graph is alone, and it starts at the offset."""
    if guess is not None:
        batch = InteractionGraph.concatenate(graphs)
        try:
            with np.errstate(all="ignore"):
                state = guess(batch)
        except (ArithmeticError, InputError, RuntimeError, np.linalg.LinAlgError):
            state = np.full((len(batch.nodes), problem.state_features), np.nan)
        state = _like_state("the start", state, (len(batch.nodes), problem.state_features))
        if np.isfinite(state).all():
            return np.split(state, batch.offsets[1:-1])
        if half := len(graphs) // 2:
            return _guesses(problem, guess, graphs[:half]) + _guesses(problem, guess, graphs[half:])
    return [np.tile(np.asarray(problem.offset(), float), (len(x.nodes), 1)) for x in graphs]
