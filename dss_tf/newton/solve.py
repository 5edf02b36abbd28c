"""Checked answers for any `Problem`: a network predicts, and Newton's method finishes."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import ArrayLike

from dss_tf._support.networks import Source, open_model
from dss_tf.elements import real_inputs
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models import backend
from dss_tf.models.step import Step, Weights
from dss_tf.models.stored import StoredModel
from dss_tf.newton.derivatives import Derivatives, as_tensors
from dss_tf.newton.implicit import differentiable_state
from dss_tf.newton.lockstep import require_apart, run_in_lockstep
from dss_tf.newton.method import Newton, Outcome
from dss_tf.newton.system import System
from dss_tf.newton.terms.step import shipped_weights
from dss_tf.problems import Problem, problem_named
from dss_tf.status import Status

AnyProblem = Problem | type[Problem] | str
Guess = Callable[[InteractionGraph], np.ndarray]


@dataclass(frozen=True)
class NewtonStats:
    seconds: float
    restarts: int  # Graphs that failed from a prediction or a learned step, and began again.
    reasons: dict[int, str]  # By graph, for a failure that its status does not explain.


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
    stats: NewtonStats
    problem: Problem = field(repr=False)
    graph: InteractionGraph = field(repr=False)
    _outcomes: Sequence[Outcome] = field(repr=False)
    _version: Hashable = field(repr=False)

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    def gradients(self, upstream: ArrayLike) -> dict[str, np.ndarray]:
        """From a function's gradient with respect to `value`, those with respect to the features.

        The keys are "nodes", "edges" and, for elements called "cells", "cells_features". A graph
        that failed has NaN wherever its state matters.
        """
        upstream = like_state("upstream", upstream, self.value.shape)
        inputs, derivatives = as_tensors(self.graph), Derivatives(self.problem)
        if derivatives.version != self._version:
            raise InputError(f"The {self.problem.name} problem has changed since it was solved.")
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(features := {name: inputs[name] for name in real_inputs(inputs)})
            state = differentiable_state(derivatives, self.graph, self._outcomes, inputs)
        slopes = tape.gradient(state, features, tf.constant(upstream), "zero")
        return {name: ops.convert_to_numpy(slope) for name, slope in slopes.items()}


def solve(
    problem: AnyProblem,
    graph: InteractionGraph,
    model: StoredModel | Source | None = None,
    tol: float = 1e-8,
    *,
    start: ArrayLike | None = None,
    max_iterations: int = 200,
    method: str = "auto",
) -> Solution:
    """Find a root of a `ResidualProblem`, or a local minimum of any other `Problem`'s loss.

    A graph has converged when its Jacobian is regular, or its Hessian positive definite; the
    Newton step is below `tol`; the step reverses one tolerance further on; and no kink within
    that distance leads further down.

    Parameters:
        problem: a `Problem`, its class or its name.
        graph: one graph or a batch. Each graph is solved on its own, and has its own status.
        model: a trained model, or its name or path. A step (`network="step"`) replaces the shipped
            one. Any other's prediction is the start. Without one, and for a graph that fails from
            there, the start is the first of the problem's `starts`, or its `offset`.
        tol: on the error in each column of the state, relative to that column's largest entry.
        start: `[N, d_U]`, a start of your own in place of a model's.
        max_iterations: for each graph and attempt.
        method: "auto" takes learned steps on a sum of small terms, and "newton" takes none.

    Example:
        >>> graph = dss_tf.InteractionGraph.from_scipy([[2.0, -1], [-1, 2]], [1, 4])
        >>> solution = dss_tf.solve(dss_tf.LinearSystem, graph)
        >>> solution.value.round(9).tolist(), bool(solution.converged[0])
        ([[2.0], [3.0]], True)
    """
    if not backend.ON_TENSORFLOW:
        raise InputError("`solve` needs float64, and so TensorFlow: unset KERAS_BACKEND.")
    derivatives = Derivatives(problem_named(problem))
    return solve_with(derivatives, graph, model, tol, start, max_iterations, method)


def solve_with(
    derivatives: Derivatives,
    graph: InteractionGraph,
    model: StoredModel | Source | None,
    tol: float,
    start: ArrayLike | None,
    max_iterations: int,
    method: str = "auto",
) -> Solution:
    if not isinstance(graph, InteractionGraph):
        raise InputError(f"`graph` must be an InteractionGraph, not a {type(graph).__name__}.")
    if not 0 < tol < 1:
        raise InputError(f"`tol` must be between 0 and 1, not {tol}.")
    if max_iterations < 1:
        raise InputError(f"`max_iterations` must be at least 1, not {max_iterations}.")
    if method not in ("auto", "newton"):
        raise InputError(f'`method` must be "auto" or "newton", not {method!r}.')
    network: StoredModel | None = None if model is None else open_model(model)
    weights = shipped_weights() if method == "auto" else None
    if isinstance(network, Step):
        if weights is None:
            raise InputError('`method="newton"` takes no learned step, so give no such `model`.')
        weights, network = Weights(*(np.array(x, float) for x in network.get_weights())), None
    if network is not None and start is not None:
        raise InputError("Give a model or a start, and not both.")
    problem, began = derivatives.problem, time.perf_counter()
    problem.check_values(graph := problem.adopt(graph))
    graphs = graph.split()

    def attempt(
        chosen: list[InteractionGraph], starts: list[np.ndarray], step: Weights | None
    ) -> list[Outcome]:
        if len(chosen) > 1:
            require_apart(derivatives, chosen, starts)
        solves = (
            Newton(System(derivatives, own), tol, step).solve(first, max_iterations)
            for own, first in zip(chosen, starts, strict=True)
        )
        return run_in_lockstep(derivatives, chosen, list(solves))

    if start is None:
        starts = first_states(
            problem, None if network is None else _prediction(network, graphs[0]), graphs
        )
    else:
        start = like_state("start", start, (len(graph.nodes), problem.state_features))
        starts = np.split(start, graph.offsets[1:-1])
    outcomes = attempt(graphs, starts, weights)
    failed = [
        n for n, x in enumerate(outcomes) if (network or x.was_led) and x.status != Status.CONVERGED
    ]
    if again := [graphs[n] for n in failed]:
        starts = first_states(problem, None, again) if network else [starts[n] for n in failed]
        for n, own in zip(failed, attempt(again, starts, None), strict=True):
            outcomes[n] = replace(own, iterations=own.iterations + outcomes[n].iterations)
    reasons = {n: own.reason for n, own in enumerate(outcomes) if own.reason}
    return Solution(
        np.concatenate([outcome.point.state for outcome in outcomes]),
        np.array([outcome.status for outcome in outcomes], dtype=object),
        np.array([outcome.residual for outcome in outcomes]),
        np.array([outcome.iterations for outcome in outcomes]),
        NewtonStats(time.perf_counter() - began, len(failed), reasons),
        problem,
        graph,
        outcomes,
        derivatives.version,
    )


def like_state(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A single column may come as a vector."""
    array = np.asarray(values, np.float64)
    if array.shape != shape and (*array.shape, 1) != shape:
        raise InputError(f"`{name}` must have the shape {list(shape)}, not {list(array.shape)}.")
    return array.reshape(shape)


def _prediction(network: StoredModel, graph: InteractionGraph) -> Guess:
    if not hasattr(network, "infer"):
        raise InputError(
            f"`model` must be a solver, Refiner or step, not a {type(network).__name__}."
        )
    network.problem.adopt(graph)  # Refuses another problem's model.
    return partial(network.infer, check=False)


def first_states(
    problem: Problem, guess: Guess | None, graphs: list[InteractionGraph]
) -> list[np.ndarray]:
    """A guess may solve a linear system for the whole batch, which one singular graph would fail.
    So the batch is halved until that graph is alone, and it starts at the offset."""
    if guess := guess or next(iter(problem.starts.values()), None):
        batch = InteractionGraph.concatenate(graphs)
        try:
            with np.errstate(all="ignore"):
                state = guess(batch)
        except (ArithmeticError, InputError, RuntimeError, np.linalg.LinAlgError):
            state = np.full((len(batch.nodes), problem.state_features), np.nan)
        state = like_state("the start", state, (len(batch.nodes), problem.state_features))
        if np.isfinite(state).all():
            return np.split(state, batch.offsets[1:-1])
        if half := len(graphs) // 2:
            return first_states(problem, guess, graphs[:half]) + first_states(
                problem, guess, graphs[half:]
            )
    return [np.tile(np.asarray(problem.offset(), float), (len(x.nodes), 1)) for x in graphs]
