"""One update from the shards of a batch, under `tf.distribute`. Alone, a replica has it all."""

import keras
from keras import ops

from dss_tf.models.backend import ON_TENSORFLOW
from dss_tf.tensor import Tensor


def count() -> int:
    if not ON_TENSORFLOW:
        return 1
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def total(value: Tensor) -> Tensor:
    """The sum over the replicas. Its gradient is this replica's part of the sum's."""
    if count() == 1:
        return value
    own = ops.stop_gradient(value)
    return _summed(own) + (value - own)


def _summed(values: Tensor | list[Tensor]) -> Tensor:
    import tensorflow as tf

    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def update(model: keras.Model, gradients: list[Tensor], loss: Tensor) -> dict[str, Tensor]:
    """Apply this replica's gradients of a loss that `total` made global."""
    if count() > 1:
        import tensorflow as tf

        # Keras clips each replica's gradient and then sums. So each hands it an equal part of
        # the clipped sum, which is too small to be clipped again.
        gradients = _summed([tf.convert_to_tensor(x) for x in gradients])
        if limit := model.optimizer.global_clipnorm:
            gradients = tf.clip_by_global_norm(gradients, limit)[0]
        gradients = [x / count() for x in gradients]
    model.optimizer.apply(gradients, model.trainable_weights)
    model._loss_tracker.update_state(loss)
    return {"loss": model._loss_tracker.result()}


def train_step(model: keras.Model, data: object) -> dict[str, Tensor]:
    import tensorflow as tf

    inputs, truth, _ = keras.utils.unpack_x_y_sample_weight(data)
    # XLA cannot compile the sums between machines, so it gets the network alone.
    network = tf.function(
        lambda x: model(x, training=True), jit_compile=bool(model.jit_compile), autograph=False
    )
    with tf.GradientTape() as tape:
        predicted = network(inputs)
        loss = model.compute_loss(inputs, truth, predicted)
        scaled = model.optimizer.scale_loss(loss)
    update(model, tape.gradient(scaled, model.trainable_weights), loss)
    return model.compute_metrics(inputs, truth, predicted)
