"""A problem's equations and their derivatives, in float64, on a batch of graphs.

With x = constrain(z), the equations are G(z) = 0: the gradient of the loss of x with respect to
z, or the residual of x. Every array here is `[N, S, d_U]`, so one call takes S directions at once.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from dss_tf.elements import real_inputs
from dss_tf.errors import InputError
from dss_tf.newton.squares import count_squares
from dss_tf.problems import Problem, ResidualProblem
from dss_tf.problems.tensors import GraphTensors
from dss_tf.tensor import Tensor

Inputs = Mapping[str, Tensor]


class Derivatives:
    """`run(name, inputs, *arrays)` calls one of the public methods, traced once for all sizes."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.finds_root = problem, isinstance(problem, ResidualProblem)
        #: The loss is the square of one expression an unknown, so it stands for equations.
        self.is_squares = False
        self._traced: dict[str, Callable[..., Any]] = {}

    def run(self, name: str, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        if name not in self._traced:
            graph = {x: tf.TensorSpec((None, *y.shape[1:]), y.dtype) for x, y in inputs.items()}
            states = [tf.TensorSpec((None, None, x.shape[2]), tf.float64) for x in arrays]
            function = tf.function(getattr(self, name), autograph=False)
            self._traced[name] = function.get_concrete_function(graph, *states)
        return [x.numpy() for x in self._traced[name](inputs, *map(tf.constant, arrays))]

    def is_current(self, inputs: Inputs, z: np.ndarray) -> bool:
        """Whether the trace, which froze the problem's parameters, still gives its equations.

        Beside a solution the equations are only rounding, so each is judged by its largest value
        over the S states.
        """
        traced, fresh = self.run("evaluate", inputs, z), self.evaluate(inputs, tf.constant(z))
        for old, new in zip(traced, map(np.asarray, fresh), strict=True):
            size = np.abs(new).max(axis=1, keepdims=True, where=np.isfinite(new), initial=0)
            if not np.allclose(old, new, rtol=0, atol=1e-11 * size, equal_nan=True):
                return False
        return True

    def evaluate(self, inputs: Inputs, z: Tensor) -> list[Tensor]:
        """x, G, the loss's gradient before `constrain`, and each node's share of the loss."""
        graph = GraphTensors(inputs)
        with tf.GradientTape() as tape:
            tape.watch(z)
            x = self.problem.constrain(z, graph)
            if self.finds_root:
                residual = self._residual(x, graph)
                return [x, residual, residual, tf.zeros_like(z[..., :1])]
            shares = self._shares(x, graph)
        if not tf.executing_eagerly():
            self.is_squares = count_squares(shares, z) <= self.problem.state_features
        return [x, *_gradients(tape, shares, [z, x]), shares[..., None]]

    def projections(self, inputs: Inputs, z: Tensor, v: Tensor) -> list[Tensor]:
        """x; P v and Pᵀ v for the derivative P of `constrain`; and a residual's fixed entries."""
        graph = GraphTensors(inputs)
        fixed = self.problem.constrained(graph) if isinstance(self.problem, ResidualProblem) else 0
        x, forward, backward = _both_products(lambda at: self.problem.constrain(at, graph), z, v)
        return [x, forward, backward, tf.zeros_like(z) + tf.cast(fixed, z.dtype)]

    def products(
        self, inputs: Inputs, z: Tensor, gauge: Tensor, v: Tensor, through: Tensor
    ) -> list[Tensor]:
        """vᵀ dG/dz. Where `through` is 0 it ignores `graph.total`, and what remains is sparse."""
        graph, z = _GatedTotals(inputs, through), z + tf.zeros_like(v)
        with tf.GradientTape() as tape:
            tape.watch(z)
            equations = self._equations(z, graph, gauge)[1]
        graph.is_last_pass = True
        return _gradients(tape, equations, [z], v)

    def forward_products(self, inputs: Inputs, z: Tensor, gauge: Tensor, v: Tensor) -> list[Tensor]:
        """dG/dz v."""
        graph = GraphTensors(inputs)
        return [_both_products(lambda at: self._equations(at, graph, gauge)[1], z, v)[1]]

    def pulled_back(
        self, inputs: Inputs, z: Tensor, of_state: Tensor, of_equations: Tensor
    ) -> list[Tensor]:
        """The gradient of `of_state` · x + `of_equations` · G, for the sorted `real_inputs`."""
        features = [inputs[name] for name in sorted(real_inputs(inputs))]
        with tf.GradientTape() as tape:
            tape.watch(features)
            x, equations = self._equations(z, GraphTensors(inputs), tf.zeros_like(z))
            total = of_state * x + of_equations * equations
        return _gradients(tape, total, features)

    def _equations(self, z: Tensor, graph: GraphTensors, gauge: Tensor) -> tuple[Tensor, Tensor]:
        """A `gauge` holds z to x along the directions that `constrain` discards, as a mean."""
        with tf.GradientTape() as tape:
            tape.watch(z)
            x = self.problem.constrain(z, graph)
            if self.finds_root:
                return x, self._residual(x, graph) + gauge * (z - x)
            loss = self._shares(x, graph) + tf.reduce_sum(gauge * tf.square(z - x), -1)
        return x, _gradients(tape, loss, [z])[0]

    def _residual(self, x: Tensor, graph: GraphTensors) -> Tensor:
        return self._checked("residual", x, graph, x.shape, "[nodes, steps, state_features]")

    def _shares(self, x: Tensor, graph: GraphTensors) -> Tensor:
        return self._checked("loss", x, graph, x.shape[:2], "[nodes, steps]")

    def _checked(self, method: str, x: Tensor, graph: Any, shape: Any, wanted: str) -> Tensor:
        values = getattr(self.problem, method)(x, graph)
        if not (tf.is_tensor(values) and values.shape.is_compatible_with(shape)):
            raise InputError(f"The {method} of {self.problem.name} must be a tensor of {wanted}.")
        if values.dtype != tf.float64:
            raise InputError(
                f"The {method} of {self.problem.name} is {values.dtype.name}, and a checked solve "
                "needs float64: cast with `graph.like(values, state)`."
            )
        return values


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
    tape: Any, target: Tensor, sources: list[Tensor], seed: Tensor = None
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
