"""Run a traced function in the caller's own thread.

Python that a running `tf.function` calls holds one of TensorFlow's threads. A further function
would wait for another, and on one core wait for ever.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache

import tensorflow as tf
from tensorflow.python.eager import context, execute

from dss_tf.tensor import Tensor

IS_CALLED_BACK = ContextVar("is_called_back", default=False)


def call(trace: tf.types.experimental.ConcreteFunction, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not IS_CALLED_BACK.get():
        # A plain call spends longer checking its arguments than a small graph takes to run.
        return trace._call_flat(tensors, trace.captured_inputs)
    constants, steps = _program(trace)
    values = constants | dict(
        zip((x.name for x in trace.inputs), [*tensors, *trace.captured_inputs], strict=True)
    )
    for kind, inputs, options, outputs in steps:
        found = execute.execute(
            kind, len(outputs), [values[x] for x in inputs], options, context.context()
        )
        values |= zip(outputs, found, strict=True)
    return [values[x.name] for x in trace.outputs]


@lru_cache(32)
def _program(
    trace: tf.types.experimental.ConcreteFunction,
) -> tuple[dict[str, Tensor], list[tuple]]:
    constants, steps = {}, []
    for op in trace.graph.get_operations():
        if op.type == "Const":
            constants[op.outputs[0].name] = tf.constant(tf.make_ndarray(op.get_attr("value")))
        elif op.outputs and op.type != "Placeholder":
            options = tuple(
                x for name in op.node_def.attr if name[0] != "_" for x in (name, op.get_attr(name))
            )
            steps.append(
                (op.type, [x.name for x in op.inputs], options, [x.name for x in op.outputs])
            )
    return constants, steps
