"""What it costs to minimise the same loss on each instance, with no training."""

import time
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dss_tf.graph import InteractionGraph
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.problems.tensors import GraphTensors

MAX_ITERATIONS = 5000


def cost_to_match(
    model: DeepStatisticalSolver, graphs: Sequence[InteractionGraph]
) -> dict[str, float]:
    """L-BFGS in float64 from the network's own start, until it reaches the network's loss.

    Medians over the graphs. The loss is compiled by XLA, and compilation is not timed.
    """
    problem = model.problem

    @tf.function(jit_compile=True, autograph=False)
    def minimise(
        inputs: dict[str, tf.Tensor], start: tf.Tensor, target: tf.Tensor
    ) -> list[tf.Tensor]:
        graph = GraphTensors(inputs)

        def loss(flat: tf.Tensor) -> tf.Tensor:
            shares = problem.loss(tf.reshape(flat, (-1, 1, problem.state_features)), graph)
            return graph.mean_by_graph(shares)[0, 0]

        @tf.function(autograph=False)  # The line search calls it from a dozen places.
        def value_and_gradient(flat: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            value, gradient = tfp.math.value_and_gradient(loss, flat)
            # The optimiser cannot stop at a value, but it does stop where the gradient vanishes.
            return value, tf.convert_to_tensor(gradient) * tf.cast(value > target, value.dtype)

        result = tfp.optimizer.lbfgs_minimize(
            value_and_gradient,
            tf.reshape(start, [-1]),
            tolerance=0.0,
            max_iterations=MAX_ITERATIONS,
        )
        return [result.num_iterations, result.objective_value]

    rows, compiled = [], set()
    for graph in graphs:
        target = tf.constant(problem.losses(model.infer(graph), graph)[0], tf.float64)
        inputs = pad_to_bucket(model.inputs_for(graph))
        start = inputs.get("start", np.tile(problem.offset(), (len(inputs["nodes"]), 1)))
        if (shape := (len(start), len(inputs["edges"]))) not in compiled:
            compiled.add(shape)
            minimise(inputs, start, tf.constant(np.inf, tf.float64))
        began = time.perf_counter()
        iterations, loss = minimise(inputs, start, target)
        rows.append((int(iterations), 1e3 * (time.perf_counter() - began), bool(loss <= target)))
    iterations, milliseconds, reached = np.transpose(rows)
    return {
        "iterations": float(np.median(iterations)),
        "time ms": float(np.median(milliseconds)),
        "reached": float(reached.mean()),
    }


def sentence(cost: dict[str, float], count: int) -> str:
    return (
        f"L-BFGS on the same loss, from the same start, takes a median of {cost['iterations']:.0f} "
        f"iterations and {cost['time ms']:.3g} ms an instance to get down to the DSS's loss "
        f"({cost['reached']:.0%} of {count} instances got there in {MAX_ITERATIONS} iterations)."
    )
