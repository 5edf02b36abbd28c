"""A round of the default training in NumPy, with TensorFlow called for the loss alone.

Passing weights, gradients and SOAP's state through TensorFlow at each update takes as long as the
fused kernels do. The result is that of `train_step`, which any other model or optimizer gets.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter

import numpy as np
import tensorflow as tf

from dss_tf.kernels.engine import GRAPH, PADDING, TrainingPasses
from dss_tf.models import backend
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.models.stored import StoredModel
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


def runs_on_host(model: StoredModel, example: Batch) -> bool:
    optimizer = model.optimizer
    return (
        type(model) is DeepStatisticalSolver
        and not vars(model).keys() & {"train_step", "compute_loss"}
        and model.has_plain_fused_step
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
        network = model.settings.network(model.problem)
        self.passes = TrainingPasses(network, len(self.variables), model.threads)
        model.optimizer.build(model.trainable_weights)
        decoded = tf.TensorSpec((None, model.settings.steps, model.problem.state_features))
        signature = backend.signature_of(example).values()
        compiled = tf.function(jit_compile=True, autograph=False)
        self.loss_and_slope = compiled(
            lambda x, *arrays: model.loss_and_slope(x, self._named(arrays))
        ).get_concrete_function(decoded, *signature)
        self.features = compiled(
            lambda *arrays: itemgetter("edges", "nodes")(model.network_inputs(self._named(arrays)))
        ).get_concrete_function(*signature)

    def _named(self, arrays: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(zip(self.names, arrays, strict=True))

    @backend.full_precision()
    def __call__(self, batches: Iterable[Batch]) -> float:
        weights, losses = [variable.numpy() for variable in self.variables], []
        with self.model.optimizer.updating_arrays(self.variables, weights) as apply:
            for batch in batches:
                inputs = [tf.constant(batch[name]) for name in self.names]
                edges, nodes = (x.numpy() for x in self.features(*inputs))
                seen = batch | {"edges": edges, "nodes": nodes}
                arrays = [*weights, *(seen[name] for name in GRAPH + PADDING)]
                decoded, *tape = self.passes.forward(*arrays)
                loss, slope = self.loss_and_slope(tf.constant(decoded), *inputs)
                apply(self.passes.backward(slope.numpy(), *tape, *arrays))
                losses.append(float(loss))
        return float(np.mean(losses))
