"""`solve` as a TensorFlow operation, eagerly or inside `tf.function`."""

import copy
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import cache, partial

import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import ArrayLike

from dss_tf._support.networks import Source, open_model
from dss_tf.elements import Elements, real_inputs
from dss_tf.errors import DssError, InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models.stored import StoredModel
from dss_tf.newton.derivatives import Derivatives, as_tensors
from dss_tf.newton.implicit import adjoint_at, differentiable_state, last_step
from dss_tf.newton.inline import IS_CALLED_BACK
from dss_tf.newton.solve import AnyProblem, Solution, like_state, solve_with
from dss_tf.problems import Problem, problem_named
from dss_tf.tensor import Inputs, Tensor


def differentiable_solve(
    problem: AnyProblem,
    graph: InteractionGraph,
    model: StoredModel | Source | None = None,
    tol: float = 1e-8,
    *,
    nodes: Tensor = None,
    edges: Tensor = None,
    elements: Mapping[str, Tensor] | None = None,
    start: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Tensor:
    """`solve` as a TensorFlow operation, whose gradient is that of the exact solution.

    A tape follows it to the features given here, and to any variable or tensor in the problem. It
    also runs inside `tf.function` and Keras's `fit`, but not under XLA.

    Parameters:
        problem, graph, model, tol, start, max_iterations: as for `solve`.
        nodes, edges: tensors that replace the graph's features.
        elements: by a set's name, a tensor that replaces its features.

    Returns:
        The state, `[N, d_U]` float64. A tensor has no status, so a graph that fails raises.
    """
    (problem := problem_named(problem)).check(graph)
    given = {"nodes": nodes, "edges": edges}
    given |= {f"{name}_features": x for name, x in (elements or {}).items()}
    inputs = as_tensors(graph)
    for name, features in given.items():
        if name not in inputs:
            raise InputError(f"The graph has no {name}, only {', '.join(real_inputs(inputs))}.")
        if features is not None:
            shape, own = tuple(inputs[name].shape), ops.convert_to_tensor(features, "float64")
            if own.shape.is_fully_defined():
                like_state(name, np.zeros(own.shape), shape)
            inputs[name] = tf.reshape(own, shape)

    def solved(derivatives: Derivatives, inputs: Inputs, start: ArrayLike | None) -> Solution:
        own = _with_features(graph, inputs)
        solution = solve_with(derivatives, own, model, tol, start, max_iterations)
        if not solution.converged.all():
            number = solution.converged.argmin()
            raise DssError(f"Graph {number} was not solved: {solution.status[number]}.")
        return solution

    if not tf.executing_eagerly():
        with tf.init_scope():
            model = model and open_model(model)
        return _traced(problem, graph, inputs, solved, start)
    solution = solved(derivatives := Derivatives(problem), inputs, start)
    return differentiable_state(derivatives, solution.graph, solution._outcomes, inputs)


def _with_features(graph: InteractionGraph, inputs: Inputs) -> InteractionGraph:
    sets = {
        name: Elements(own.corners, inputs.get(f"{name}_features"), own.geometry)
        for name, own in graph.elements.items()
    }
    return InteractionGraph(
        graph.senders, graph.receivers, inputs["edges"], inputs["nodes"], graph.sizes, sets
    )


def _traced(
    problem: Problem,
    graph: InteractionGraph,
    inputs: Inputs,
    solved: Callable[..., Solution],
    start: Tensor,
) -> Tensor:
    """Python solves as the function runs, on a copy of the problem with variables for tensors."""
    tensors = {name: x for name, x in vars(problem).items() if isinstance(x, tf.Tensor)}
    features = real_inputs(inputs)
    shape = (len(graph.nodes), problem.state_features)
    held = copy.copy(problem)
    with tf.init_scope():
        vars(held).update({name: tf.ones(x.shape, x.dtype) for name, x in tensors.items()})
        derivatives = Derivatives(held)
    reads = [x.read_value() for x in derivatives.fingerprint.variables]
    of_held = cache(partial(Derivatives, held))

    def outside(work: Callable[..., np.ndarray], *arguments: Tensor) -> Tensor:
        def run(*values: np.ndarray) -> np.ndarray:
            for name, value in zip(tensors, values, strict=False):
                if not isinstance(vars(held)[name], tf.Variable):  # Tracing may not create one.
                    vars(held)[name] = tf.Variable(value)
                vars(held)[name].assign(value)
            IS_CALLED_BACK.set(True)
            rest = values[len(tensors) :]
            return work(dict(zip(features, rest, strict=False)), *rest[len(features) :])

        with tf.control_dependencies(reads):  # After any assignment that comes before.
            every = [*tensors.values(), *map(inputs.get, features), *arguments]
            return tf.ensure_shape(
                tf.numpy_function(partial(copy_context().run, run), every, tf.float64), shape
            )

    def forward(own: Inputs, start: ArrayLike | None = None) -> np.ndarray:
        return np.concatenate([x.point.z for x in solved(of_held(), own, start)._outcomes])

    def backward(own: Inputs, z: np.ndarray, slope: np.ndarray) -> np.ndarray:
        own_graph = _with_features(graph, own)
        points = [(x, 0.0) for x in np.split(z, graph.offsets[1:-1])]
        return adjoint_at(of_held(), own_graph, points)[1](slope)

    z = tf.stop_gradient(outside(forward, *([] if start is None else [start])))
    vars(traced := copy.copy(derivatives)).update(problem=problem)
    return last_step(traced, z, partial(outside, backward, z), inputs)
