"""A problem's equations and their derivatives, in float64, on a batch of graphs.

With x = constrain(z), the equations are G(z) = 0: the gradient of the loss of x with respect to
z, or the residual of x. Every array here is `[N, S, d_U]`, so one call takes S directions at once.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models.backend import signature_of
from dss_tf.models.fingerprints import KEPT, Fingerprint, fingerprint
from dss_tf.newton import inline
from dss_tf.newton.squares import count_squares
from dss_tf.newton.terms.energy import Energy
from dss_tf.newton.terms.groups import split
from dss_tf.newton.terms.reading import NotTermsError, Reader, Trace
from dss_tf.problems import Problem, ResidualProblem
from dss_tf.problems.tensors import GraphTensors, as_inputs
from dss_tf.tensor import Inputs, Tensor

Method = Literal["evaluate", "projections", "products", "forward_products", "given"]


class NotInvertible(Exception):
    """The problem's own code met a singular matrix, in one of several graphs."""


@dataclass
class Traces:
    methods: dict[Method, tf.types.experimental.ConcreteFunction] = field(default_factory=dict)
    #: The loss is the square of one expression an unknown, so it stands for equations.
    is_squares: bool = False
    terms: Trace | None = None


@lru_cache(KEPT)
def _traces_of(_: Fingerprint) -> Traces:
    return Traces()


class Derivatives:
    """`run(name, inputs, *arrays)` calls a `Method`, which is traced once for all sizes."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.finds_root = problem, isinstance(problem, ResidualProblem)
        self.fingerprint = fingerprint(problem, self._own_code)
        self.traces = _traces_of(self.fingerprint)
        #: Changes whenever the equations do.
        self.version = self.fingerprint.operations, self.fingerprint.values()

    def run(self, name: Method, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        if (trace := self.traces.methods.get(name)) is None:
            steps = 1 if name == "given" else None
            states = [tf.TensorSpec((None, steps, x.shape[2]), tf.float64) for x in arrays]
            function = tf.function(getattr(self, name), autograph=False)
            trace = function.get_concrete_function(signature_of(inputs), *states)
            # A variable may pass for a constant that it equals for now.
            if self.fingerprint.variables or not trace.variables:
                self.traces.methods[name] = trace
        tensors = [*map(inputs.get, sorted(inputs)), *map(tf.constant, arrays)]
        try:
            with tf.init_scope():  # Pauses the caller's tapes, which would record the variables.
                return [x.numpy() for x in inline.call(trace, tensors)]
        except tf.errors.InvalidArgumentError as error:
            if "not invertible" not in error.message:
                raise
            if len(inputs["sizes"]) > 1:
                raise NotInvertible from error
            return [arrays[-1][..., : x.shape[-1]] * np.nan for x in trace.structured_outputs]

    def energy(self, graph: InteractionGraph, state: np.ndarray, free: np.ndarray) -> Energy | None:
        """The loss as a sum of small terms, if it is one. `state` is any at which to check that."""
        if self.traces.terms and not self.traces.terms.is_readable:
            return None
        shares, *given = self.run("given", as_tensors(graph), state[:, None])
        if not (trace := self.traces.terms) or not trace.is_readable:
            return None
        try:
            energy = Energy(split(Reader(trace, given, *state.shape), state.shape[1]), free)
        except (NotTermsError, RecursionError):
            return None
        loss, size, *_ = energy.at(state)
        return energy if abs(loss - shares.sum()) <= 1e-9 * (size + abs(shares).sum()) else None

    def given(self, inputs: Inputs, x: Tensor) -> list[Tensor]:
        """The shares of the loss, and what they are made of besides the state."""
        shares = self.checked("loss", x, GraphTensors(inputs))
        self.traces.is_squares = count_squares(shares, x) <= self.problem.state_features
        self.traces.terms = trace = Trace(shares, x)
        return [shares, *(trace.given if trace.is_readable else [])]

    def _own_code(self, inputs: Inputs) -> list[Tensor]:
        x = self.checked("constrain", inputs["state"], graph := GraphTensors(inputs))
        if self.finds_root:
            return [x, self.checked("residual", x, graph), self._call("constrained", graph)]
        return [x, self.checked("loss", x, graph)]

    def evaluate(self, inputs: Inputs, z: Tensor) -> list[Tensor]:
        """x, G, the loss's gradient before `constrain`, and each node's share of the loss."""
        graph = GraphTensors(inputs)
        with tf.GradientTape() as tape:
            tape.watch(z)
            x = self.checked("constrain", z, graph)
            if self.finds_root:
                residual = self.checked("residual", x, graph)
                return [x, residual, residual, tf.zeros_like(z[..., :1])]
            shares = self.checked("loss", x, graph)
        self.traces.is_squares = count_squares(shares, z) <= self.problem.state_features
        return [x, *_gradients(tape, shares, [z, x]), shares[..., None]]

    def projections(self, inputs: Inputs, z: Tensor, v: Tensor) -> list[Tensor]:
        """x; P v and Pᵀ v for the derivative P of `constrain`; and a residual's fixed entries."""
        graph = GraphTensors(inputs)
        fixed = self._call("constrained", graph) if self.finds_root else 0
        x, forward, backward = _both_products(lambda at: self.checked("constrain", at, graph), z, v)
        return [x, forward, backward, tf.zeros_like(z) + tf.cast(fixed, z.dtype)]

    def products(
        self, inputs: Inputs, z: Tensor, gauge: Tensor, v: Tensor, through: Tensor
    ) -> list[Tensor]:
        """vᵀ dG/dz. Where `through` is 0 it ignores `graph.total`, and what remains is sparse."""
        graph, z = _GatedTotals(inputs, through), z + tf.zeros_like(v)
        with tf.GradientTape() as tape:
            tape.watch(z)
            equations = self.equations(z, graph, gauge)[1]
        graph.is_last_pass = True
        return _gradients(tape, equations, [z], v)

    def forward_products(self, inputs: Inputs, z: Tensor, gauge: Tensor, v: Tensor) -> list[Tensor]:
        """dG/dz v."""
        graph = GraphTensors(inputs)
        return [_both_products(lambda at: self.equations(at, graph, gauge)[1], z, v)[1]]

    def equations(self, z: Tensor, graph: GraphTensors, gauge: Tensor) -> tuple[Tensor, Tensor]:
        """x and G. A `gauge` holds z to x where `constrain` discards a direction, as a mean."""
        with tf.GradientTape() as tape:
            tape.watch(z)
            x = self.checked("constrain", z, graph)
            if self.finds_root:
                return x, self.checked("residual", x, graph) + gauge * (z - x)
            loss = self.checked("loss", x, graph) + tf.reduce_sum(gauge * tf.square(z - x), -1)
        return x, _gradients(tape, loss, [z])[0]

    def checked(self, method: str, x: Tensor, graph: GraphTensors) -> Tensor:
        """The problem's `constrain`, `residual` or `loss` of a state."""
        values, shape = self._call(method, x, graph), x.shape[:2] if method == "loss" else x.shape
        if not (tf.is_tensor(values) and values.shape.is_compatible_with(shape)):
            axes = ", ".join(["nodes", "steps", "state_features"][: len(shape)])
            raise InputError(f"The {method} of {self.problem.name} must be a tensor of [{axes}].")
        if values.dtype != tf.float64:
            raise self._not_float64(method, f"is {values.dtype.name}")
        return values

    def _call(self, method: str, *arguments: Tensor) -> Tensor:
        """On a copy whose own tensors are float64, since `tf.Variable(2.0)` is not."""
        problem = copy.copy(self.problem)
        members = {x: y for own in type(problem).__mro__[-2::-1] for x, y in vars(own).items()}
        for name, value in (members | vars(problem)).items():
            if (
                isinstance(value, tf.Tensor | tf.Variable | keras.Variable)
                and value.dtype == "float32"
            ):
                vars(problem)[name] = tf.cast(value, tf.float64)
        try:
            return getattr(problem, method)(*arguments)
        except TypeError as error:
            if "float64" not in str(error):
                raise
            raise self._not_float64(method, f"mixes types ({error})") from error

    def _not_float64(self, method: str, fault: str) -> InputError:
        return InputError(
            f"The {method} of {self.problem.name} {fault}, and a checked solve needs float64: "
            "take functions from `graph.xp`, or cast with `graph.like(values, state)`."
        )


def as_tensors(graph: InteractionGraph) -> dict[str, Tensor]:
    return {name: tf.constant(array) for name, array in as_inputs(graph).items()}


class _GatedTotals(GraphTensors):
    """In the last backward pass, what flows through a total is multiplied by `through`."""

    is_last_pass = False

    def __init__(self, inputs: Inputs, through: Tensor) -> None:
        super().__init__(inputs)
        self._through = through

    def total(self, values: Tensor) -> Tensor:
        @tf.custom_gradient
        def gate(passing: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            def backward(slope: Tensor) -> Tensor:
                slope = tf.convert_to_tensor(slope)
                if not self.is_last_pass:
                    return gate(slope)
                return slope * self._through[(..., 0, *[None] * (len(slope.shape) - 2))]

            return tf.identity(passing), backward

        totals = super().total(values)
        return gate(totals) if totals.dtype == tf.float64 and len(totals.shape) > 1 else totals


def _gradients(
    tape: tf.GradientTape, target: Tensor, sources: list[Tensor], seed: Tensor = None
) -> list[Tensor]:
    slopes = tape.gradient(target, sources, seed, unconnected_gradients="zero")
    return [tf.convert_to_tensor(slope) for slope in slopes]


def _both_products(function: Callable[[Tensor], Tensor], z: Tensor, v: Tensor) -> list[Tensor]:
    """f(z), J v and Jᵀ v. The last is linear in v, so its own gradient is the second."""
    with tf.GradientTape() as outer:
        outer.watch(v)
        with tf.GradientTape() as inner:
            inner.watch(z)
            value = tf.identity(function(z))
        (backward,) = _gradients(inner, value, [z], v)
    return [value, *_gradients(outer, backward, [v], v), backward]
