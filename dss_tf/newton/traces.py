"""Tracing takes far longer than a small solve, so a trace is kept for as long as it is right.

A trace freezes every parameter that the problem's code reads, wherever that lives. So traces are
filed under the operations that the code performs, with their constants.
"""

from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from dss_tf.elements import ElementKind
from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives, Inputs, as_tensors, traced
from dss_tf.problems import Problem
from dss_tf.problems.checks import random_graph
from dss_tf.tensor import Tensor

KEPT = 32

_kept: OrderedDict[Hashable, Derivatives] = OrderedDict()


def derivatives_of(problem: Problem, graph: InteractionGraph) -> tuple[Derivatives, Hashable]:
    """Also returns the problem's version, which changes whenever its equations do."""
    fresh = Derivatives(problem)
    operations = _eager_operations(fresh)
    if operations in _kept:
        kept = _keep(operations, fresh)
    else:  # Ten times slower, but it tells a variable from a constant, and needs no data.
        trace = traced(fresh.forward, as_tensors(graph), [np.zeros((1, 1, problem.state_features))])
        program = trace.graph.as_graph_def().SerializeToString(deterministic=True)
        definition = program, fresh.finds_root, *map(_identity, trace.captured_inputs)
        fresh.variables = trace.variables
        kept = _keep(definition, fresh)
        if operations and not trace.variables:
            _keep(operations, kept)
        operations = operations or definition
    kept.problem = problem
    return kept, (operations, kept.values())


def _keep(key: Hashable, derivatives: Derivatives) -> Derivatives:
    kept = _kept[key] = _kept.pop(key, derivatives)
    if len(_kept) > KEPT:
        _kept.popitem(last=False)
    return kept


def _eager_operations(derivatives: Derivatives) -> Hashable:
    """Those on a tiny graph, or None if the problem cannot take that graph."""
    problem, results = derivatives.problem, dict[Hashable, int]()
    widths = problem.edge_features, problem.node_features, problem.state_features
    sample = _sample(*widths, *problem.elements.items())
    operations: list[Hashable] = [derivatives.finds_root, widths, *problem.elements.items()]

    def source(tensor: Tensor) -> Hashable:
        return results.get(tensor.ref()) or _identity(tensor)

    def note(kind: str, inputs: Tensor, options: object, outputs: Tensor, *_: str | None) -> None:
        if kind != "ReadVariableOp":  # What was read then counts as a constant.
            operations.append((kind, repr(options), *map(source, inputs)))
            results.update({x.ref(): n for n, x in enumerate(outputs, len(results) + 1)})

    op_callbacks.add_op_callback(note)
    try:
        returned = derivatives.forward(*sample)
        return *operations, *map(source, returned)
    except Exception:  # The trace raises it again, unless the tiny graph was the cause.
        return None
    finally:
        op_callbacks.remove_op_callback(note)


@lru_cache(KEPT)
def _sample(
    edges: int, nodes: int, state: int, *elements: tuple[str, ElementKind]
) -> tuple[Inputs, Tensor]:
    graph = random_graph(edges, nodes, dict(elements), rng := np.random.default_rng(0))
    return as_tensors(graph), tf.constant(rng.uniform(0.2, 0.8, (len(graph.nodes), 1, state)))


def _identity(tensor: Tensor) -> Hashable:
    if tensor.dtype == tf.resource:
        return tensor.ref()
    return tensor.dtype, (values := np.asarray(tensor)).shape, values.tobytes()
