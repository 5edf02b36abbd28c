"""Recognise a loss that is a squared residual, whose minimum is a solution only if it is zero."""

import math

import tensorflow as tf

from dss_tf.tensor import Tensor


def count_squares(shares: Tensor, state: Tensor) -> float:
    """How many weighted squares add up to a node's traced share: infinity if it is another form."""
    varying = {state.op}
    for op in state.graph.get_operations():
        if op.type != "Shape" and any(x.op in varying for x in op.inputs):
            varying.add(op)

    def count(tensor: Tensor) -> float:
        op = tensor.op
        parts = [x for x in op.inputs if x.op in varying]
        if not parts:
            return math.inf
        if op.type == "Square" or (op.type == "Mul" and op.inputs[0] is op.inputs[1]):
            return 1
        if op.type == "Pow" and len(parts) == 1 and _equals(op.inputs[1], 2):
            return 1
        if op.type == "AddV2":  # Python's `sum` starts from 0.
            return sum(count(x) for x in op.inputs if not _equals(x, 0))
        if op.type == "Sum":
            return count(parts[0]) * (parts[0].shape[-1] or math.inf)
        if op.type == "SelectV2":
            return max(map(count, parts))
        is_weighted = op.type in ("Mul", "Identity") or (
            op.type == "RealDiv" and parts[0] is op.inputs[0]
        )
        return count(parts[0]) if is_weighted and len(parts) == 1 else math.inf

    return count(shares)


def _equals(tensor: Tensor, number: float) -> bool:
    value = tf.get_static_value(tensor)
    return value is not None and bool((value == number).all())
