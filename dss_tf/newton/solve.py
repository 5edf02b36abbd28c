"""Checked answers for any `Problem`: a network predicts, and Newton's method finishes."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from dss_tf._support.networks import open_model
from dss_tf.elements import Elements, real_inputs
from dss_tf.errors import DssError, InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models import backend
from dss_tf.models.stored import StoredModel
from dss_tf.problems import Problem, problem_named
from dss_tf.status import Status
from dss_tf.tensor import Tensor

if TYPE_CHECKING:  # The rest of this folder imports TensorFlow, which the JAX backend must not.
    from dss_tf.newton.method import Outcome

AnyProblem = Problem | type[Problem] | str
AnyModel = StoredModel | str | PathLike[str] | None


@dataclass(frozen=True)
class NewtonStats:
    seconds: float
    restarts: int
    reasons: dict[int, str]


@dataclass(frozen=True)
class Solution:
    """What `solve` found for G graphs of N nodes in all.

    Attributes:
        value: `[N, d_U]` float64. For a graph that failed, the last state that was tried.
        status: `[G]`, each a `Status`. Only "converged" vouches for a graph's value.
        residual: `[G]`, in no units: the last Newton step over the state's largest entry, for
            the worst column of the state. It estimates the relative error before that step.
        iterations: `[G]`, the Jacobians or Hessians that were computed and factorised.
        stats: `seconds`; `restarts`, the graphs that failed from a model's prediction and began
            again; and `reasons`, by graph, for a failure that its status does not explain.
    """

    value: np.ndarray
    status: np.ndarray
    residual: np.ndarray
    iterations: np.ndarray
    stats: NewtonStats
    problem: Problem = field(repr=False)
    graph: InteractionGraph = field(repr=False)
    _outcomes: Sequence["Outcome"] = field(repr=False)
    _version: Hashable = field(repr=False)

    @property
    def converged(self) -> np.ndarray:
        """`[G]`, true where the status is "converged"."""
        return self.status == Status.CONVERGED

    def gradients(self, upstream: ArrayLike) -> dict[str, np.ndarray]:
        """From a function's gradient with respect to `value`, those with respect to the features.

        The keys are "nodes", "edges" and, for elements called "cells", "cells_features". A graph
        that failed has NaN wherever its state matters.
        """
        import tensorflow as tf

        from dss_tf.newton.derivatives import as_tensors

        upstream, inputs = (
            _like_state("upstream", upstream, self.value.shape),
            as_tensors(self.graph),
        )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(features := {name: inputs[name] for name in real_inputs(inputs)})
            state = self._as_function(inputs)
        slopes = tape.gradient(state, features, tf.constant(upstream), "zero")
        return {name: tf.convert_to_tensor(slope).numpy() for name, slope in slopes.items()}

    def _as_function(self, inputs: Mapping[str, Tensor]) -> Tensor:
        from dss_tf.newton.implicit import differentiable_state
        from dss_tf.newton.traces import derivatives_of

        derivatives, version = derivatives_of(self.problem, self.graph)
        if version != self._version:
            raise InputError(f"The {self.problem.name} problem has changed since it was solved.")
        return differentiable_state(derivatives, self.graph, self._outcomes, inputs)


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
    Newton step is below `tol`; the step reverses one tolerance further on; and no kink within
    that distance leads further down.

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
    from dss_tf.newton.traces import derivatives_of

    if not isinstance(graph, InteractionGraph):
        raise InputError(f"`graph` must be an InteractionGraph, not a {type(graph).__name__}.")
    if not 0 < tol < 1:
        raise InputError(f"`tol` must be between 0 and 1, not {tol}.")
    if max_iterations < 1:
        raise InputError(f"`max_iterations` must be at least 1, not {max_iterations}.")
    if model is not None and start is not None:
        raise InputError("Give a model or a start, and not both.")
    problem, began = problem_named(problem), time.perf_counter()
    problem.check_values(graph := problem.adopt(graph))
    graphs, (derivatives, version) = graph.split(), derivatives_of(problem, graph)

    def own_starts(chosen: list[InteractionGraph]) -> list[np.ndarray]:
        return _guesses(problem, next(iter(problem.starts.values()), None), chosen)

    if start is not None:
        given = _like_state("start", start, (len(graph.nodes), problem.state_features))
        starts = np.split(given, graph.offsets[1:-1])
    else:
        starts = own_starts(graphs) if model is None else _predictions(problem, model, graphs)
    outcomes = solve_graphs(derivatives, graphs, starts, tol, max_iterations)
    failed = [n for n, own in enumerate(outcomes) if not own.converged and model is not None]
    if again := [graphs[n] for n in failed]:
        second = solve_graphs(derivatives, again, own_starts(again), tol, max_iterations)
        for n, own in zip(failed, second, strict=True):
            outcomes[n] = replace(own, iterations=own.iterations + outcomes[n].iterations)
    reasons = {n: own.reason for n, own in enumerate(outcomes) if own.reason}
    return Solution(
        np.concatenate([outcome.state for outcome in outcomes]),
        np.array([outcome.status for outcome in outcomes], dtype=object),
        np.array([outcome.residual for outcome in outcomes]),
        np.array([outcome.iterations for outcome in outcomes]),
        NewtonStats(time.perf_counter() - began, len(failed), reasons),
        problem,
        graph,
        outcomes,
        version,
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

    A tape follows it to the features given here, and to any variable or tensor in the problem.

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

    from dss_tf.newton.derivatives import as_tensors

    if not tf.executing_eagerly():
        raise InputError("`differentiable_solve` runs eagerly: call it outside `tf.function`.")
    problem = problem_named(problem)
    problem.check(graph)
    if unknown := (elements or {}).keys() - graph.elements.keys():
        raise InputError(f"The graph has no elements {min(unknown)!r}.")
    given = {"nodes": nodes, "edges": edges}
    given |= {f"{name}_features": x for name, x in (elements or {}).items()}
    given = {
        name: ops.convert_to_tensor(x, "float64") for name, x in given.items() if x is not None
    }
    graph = _with_features(graph, given)
    solution = solve(problem, graph, model, tol, start=start, max_iterations=max_iterations)
    if not solution.converged.all():
        number = solution.converged.argmin()
        raise DssError(f"Graph {number} was not solved: {solution.status[number]}.")
    inputs = as_tensors(graph)
    return solution._as_function(
        inputs | {x: tf.reshape(y, inputs[x].shape) for x, y in given.items()}
    )


def _with_features(graph: InteractionGraph, new: Mapping[str, Tensor]) -> InteractionGraph:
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
    network: StoredModel = open_model(model)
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
