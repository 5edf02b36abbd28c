"""Tracing takes far longer than a small solve, so a trace is kept for as long as it is right.

A trace freezes every parameter that a problem's code reads, wherever that lives. So traces are
filed under the operations that the code performs, with their constants.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from dss_tf.elements import ElementKind
from dss_tf.models.backend import signature_of
from dss_tf.problems import Problem
from dss_tf.problems.checks import random_graph
from dss_tf.problems.tensors import as_inputs
from dss_tf.tensor import Inputs, Tensor

KEPT = 32

Code = Callable[[Inputs], list[Tensor]]  # Of a graph's inputs, and a "state" of `[N, S, d_U]`.


@dataclass(frozen=True)
class Fingerprint:
    """Equal for two problems that can share a trace."""

    program: Hashable
    #: Those that the code reads. A trace follows their values.
    variables: Sequence[tf.Variable] = field(compare=False)
    #: Unlike the program, it has no names that TensorFlow numbers anew for each trace.
    operations: Hashable = field(compare=False)

    def values(self) -> tuple[bytes, ...]:
        return tuple(variable.numpy().tobytes() for variable in self.variables)


_known: dict[Hashable, Fingerprint | None] = {}


def fingerprint(problem: Problem, code: Code) -> Fingerprint:
    widths = problem.edge_features, problem.node_features, problem.state_features
    sample = _sample(*widths, *problem.elements.items())
    operations = _eager_operations(code, sample)
    if known := _known.get(operations):
        return known
    # Ten times slower, but it tells a variable from a constant, and sees every branch.
    trace = tf.function(code, autograph=False).get_concrete_function(signature_of(sample))
    graph = trace.graph.as_graph_def()
    program = graph.SerializeToString(deterministic=True), *map(_identity, trace.captured_inputs)
    found = Fingerprint(program, trace.variables, operations or program)
    if len(_known) > KEPT:
        _known.clear()
    is_plain = operations and not trace.variables and not graph.library.function
    _known.setdefault(operations, found if is_plain else None)
    return found


def _eager_operations(code: Code, sample: Inputs) -> Hashable:
    """Those on a tiny graph, or None if the code cannot take that graph."""
    results: dict[Hashable, int] = {}
    operations: list[Hashable] = [(name, tuple(x.shape)) for name, x in sample.items()]

    def source(tensor: Tensor) -> Hashable:
        return results.get(tensor.ref()) or _identity(tensor)

    def note(kind: str, inputs: Tensor, options: object, outputs: Tensor, *_: str | None) -> None:
        if kind != "ReadVariableOp":  # Not every read is reported, so its value stands for it.
            operations.append((kind, repr(options), *map(source, inputs)))
            results.update({x.ref(): n for n, x in enumerate(outputs, len(results) + 1)})

    op_callbacks.add_op_callback(note)
    try:
        returned = code(sample)
        return *operations, *map(source, returned)
    except Exception:  # The trace raises it again, unless the tiny graph was the cause.
        return None
    finally:
        op_callbacks.remove_op_callback(note)


@lru_cache(KEPT)
def _sample(edges: int, nodes: int, state: int, *elements: tuple[str, ElementKind]) -> Inputs:
    graph = random_graph(edges, nodes, dict(elements), rng := np.random.default_rng(0))
    inputs = as_inputs(graph) | {"state": rng.uniform(0.2, 0.8, (len(graph.nodes), 1, state))}
    return {name: tf.constant(array) for name, array in inputs.items()}


def _identity(tensor: Tensor) -> Hashable:
    if tensor.dtype == tf.resource:
        return tensor.ref()
    return tensor.dtype, (values := np.asarray(tensor)).shape, values.tobytes()
