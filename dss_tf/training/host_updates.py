"""A round of the default training in NumPy, with TensorFlow called for the loss alone.

Passing weights, gradients and SOAP's state through TensorFlow at each update takes as long as the
fused kernels do. The result is that of `train_step`, which any other model or optimizer gets.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from dss_tf._support.simd.threads import thread_count
from dss_tf.kernels.gradient import GRAPH, PADDING, Passes
from dss_tf.models import backend
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.training.batches import Batch
from dss_tf.training.soap import Soap

OTHER_OPTIONS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "use_ema",
    "loss_scale_factor",
    "gradient_accumulation_steps",
)


def runs_on_host(model: Any, example: Batch) -> bool:
    optimizer = model.optimizer
    return (
        type(model) is DeepStatisticalSolver
        and not vars(model).keys() & {"train_step", "compute_loss"}
        and model.has_plain_fused_step
        and model.problem.network_features == model.problem.node_features
        and all(x.trainable and x.constraint is None for x in model.weights)
        and len(model.trainable_weights) == sum(len(block.stacks) for block in model.blocks)
        and type(optimizer) is Soap
        and isinstance(optimizer.get_config()["learning_rate"], float)
        and not any(getattr(optimizer, name) for name in OTHER_OPTIONS)
        and example.keys() >= set(PADDING)
    )


class HostUpdates:
    """Call it with some padded batches. It updates once for each, and returns the mean loss."""

    def __init__(self, model: DeepStatisticalSolver, example: Batch) -> None:
        self.model, self.names = model, list(example)
        self.variables = [stack for block in model.blocks for stack in block.stacks]
        network, threads = model.settings.network(model.problem), thread_count(model.threads)
        self.passes = Passes(network, len(self.variables), threads)
        model.optimizer.build(model.trainable_weights)
        decoded = tf.TensorSpec((None, model.settings.steps, model.problem.state_features))
        self.loss_and_slope = tf.function(
            lambda x, *arrays: model.loss_and_slope(x, dict(zip(self.names, arrays, strict=True))),
            jit_compile=True,
            autograph=False,
        ).get_concrete_function(decoded, *backend.signature_of(example).values())

    @backend.full_precision()
    def __call__(self, batches: Iterable[Batch]) -> float:
        weights, losses = [variable.numpy() for variable in self.variables], []
        with self.model.optimizer.updating_arrays(self.variables, weights) as apply:
            for batch in batches:
                arrays = [*weights, *(batch[name] for name in GRAPH + PADDING)]
                decoded, *tape = self.passes.forward(*arrays)
                inputs = (decoded, *(batch[name] for name in self.names))
                loss, slope = self.loss_and_slope(*map(tf.constant, inputs))
                apply(self.passes.backward(slope.numpy(), *tape, *arrays))
                losses.append(float(loss))
        return float(np.mean(losses))
