"""Follow a traced loss, operation by operation, to a formula for one node's share of it.

What does not depend on the state is computed by TensorFlow, and is *given*. Any other tensor is an
array of formulas, whose first axis stands for every node, edge or element at once.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import tensorflow as tf

from dss_tf.newton.terms import formulas as fs
from dss_tf.newton.terms.formulas import Formula, number, select
from dss_tf.tensor import Tensor

POINTWISE: dict[str, Callable[..., Formula]] = {
    **{x.capitalize(): partial(Formula, x) for x in fs.SLOPES},
    **dict.fromkeys(("Add", "AddV2"), operator.add),
    **dict.fromkeys(("Mul", "LogicalAnd"), operator.mul),
    "Sub": operator.sub,
    "RealDiv": operator.truediv,
    "Neg": operator.neg,
    "Pow": operator.pow,
    "Abs": partial(Formula, "fabs"),
    "Sign": fs.sign,
    "Sigmoid": fs.sigmoid,
    "Softplus": fs.softplus,
    "SelectV2": select,
    "Greater": partial(Formula, "ogt"),
    "GreaterEqual": partial(Formula, "oge"),
    "Equal": partial(Formula, "oeq"),
    "Less": lambda x, y: Formula("ogt", y, x),
    "LessEqual": lambda x, y: Formula("oge", y, x),
    "LogicalOr": lambda x, y: Formula("ogt", x + y, 0),
    "LogicalNot": lambda x: fs.ONE - x,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Reciprocal": lambda x: fs.ONE / x,
    "Rsqrt": lambda x: fs.ONE / Formula("sqrt", x),
    "Maximum": lambda x, y: select(Formula("oge", x, y), x, y),
    "Minimum": lambda x, y: select(Formula("oge", y, x), x, y),
    "Relu": lambda x: select(Formula("ogt", x, 0), x, 0),
    "ZerosLike": lambda x: fs.ZERO,
}
SEVERAL = ("Unpack", "IdentityN")  # They have several results.
OF_SHAPE = ("Shape", "Size", "Rank")  # Their results do not depend on values.


class NotTermsError(Exception):
    """The loss is not a sum of small terms, as far as we can tell."""


class Trace:
    """Of `shares`, while it is traced. `given` are the tensors whose values `Reader` needs."""

    def __init__(self, shares: Tensor, state: Tensor) -> None:
        varying, self.state, self.shares = {state.op}, state, shares
        for op in state.graph.get_operations():
            if op.type not in OF_SHAPE and any(x.op in varying for x in op.inputs):
                varying.add(op)
        needed = {shares.op}
        for op in reversed(state.graph.get_operations()):
            needed |= {x.op for x in op.inputs} if op in needed and op in varying else set()
        self.ops = [
            op
            for op in state.graph.get_operations()
            if op in needed and op in varying and op is not state.op
        ]
        inputs = {x.name: x for op in self.ops for x in op.inputs if x.op not in varying}
        self.static = {
            name: own for name, x in inputs.items() if (own := tf.get_static_value(x)) is not None
        }
        self.given = [x for name, x in inputs.items() if name not in self.static]
        self.is_readable = all(x.dtype != tf.resource for x in self.given)


class Reader:
    """For one graph. The key of a leaf "given" is a place in `columns`, as is that of a "sum", for
    the nodes that it adds into. A leaf "state" has its column, and the place of its nodes."""

    def __init__(self, trace: Trace, given: Sequence[np.ndarray], nodes: int, width: int) -> None:
        self.columns, self._places = list[np.ndarray](), dict[tuple[str, bytes], int]()
        self._gathered: dict[int, dict[Formula, Formula]] = {}
        self.nodes, self._static = nodes, trace.static
        values = trace.static | {x.name: own for x, own in zip(trace.given, given, strict=True)}
        every = self.place(np.arange(nodes))
        values[trace.state.name] = np.array(
            [[[Formula("state", key=(x, every)) for x in range(width)]]]
        )
        for op in trace.ops:
            results = self._applied(op, [values[x.name] for x in op.inputs])
            for tensor, result in zip(
                op.outputs, results if op.type in SEVERAL else [results], strict=True
            ):
                # An operation along the first axis would mix the terms.
                if (
                    not np.ndim(result)
                    or len(result) != 1
                    or not tensor.shape[1:].is_compatible_with(result.shape[1:])
                ):
                    raise NotTermsError
                values[tensor.name] = result
        if trace.shares.name not in values:
            raise NotTermsError
        self.share: Formula = values[trace.shares.name].item()

    def place(self, column: np.ndarray) -> int:
        column = np.ascontiguousarray(column)
        place = self._places.setdefault((column.dtype.char, column.tobytes()), len(self.columns))
        self.columns += [column] * (place == len(self.columns))
        return place

    def gathered(self, formula: Formula, at: int) -> Formula:
        """A formula of nodes, at those that the column `at` lists."""

        def moved(part: Formula) -> Formula | None:
            if part.op == "sum":
                raise NotTermsError
            if part.op == "state":
                column, nodes = part.key
                return Formula(
                    "state", key=(column, self.place(self.columns[nodes][self.columns[at]]))
                )
            if part.op == "given" and len(own := self.columns[part.key]) > 1:
                return Formula("given", key=self.place(own[self.columns[at]]))
            return None

        return fs.rewritten(formula, moved, self._gathered.setdefault(at, {}))

    def _formulas(self, tensor: Tensor, values: np.ndarray, rank: int) -> np.ndarray:
        if (values := np.asarray(values)).dtype == object:
            if values.ndim != rank:
                raise NotTermsError
            return values
        values = values.reshape((1,) * (rank - values.ndim) + values.shape).astype(
            float, copy=False
        )
        is_number = tensor.name in self._static and len(values) == 1
        columns = values.reshape(len(values), -1).T
        own = [number(x[0]) if is_number else Formula("given", key=self.place(x)) for x in columns]
        return np.array(own).reshape(1, *values.shape[1:])

    def _applied(self, op: tf.Operation, inputs: list[np.ndarray]) -> np.ndarray:
        kind, first, rank = op.type, inputs[0], op.outputs[0].shape.rank

        def joined(count: int, rank: int) -> list[np.ndarray]:
            return [
                self._formulas(*pair, rank)
                for pair in list(zip(op.inputs, inputs, strict=True))[:count]
            ]

        def axes(given: np.ndarray | int, rank: int) -> tuple[int, ...]:
            if 0 in (own := np.ravel(given) % rank):
                raise NotTermsError
            return tuple(own)

        if not rank or any(np.size(x) == 0 for x in inputs):
            raise NotTermsError
        if kind in POINTWISE:
            return np.frompyfunc(POINTWISE[kind], len(inputs), 1)(*joined(len(inputs), rank))
        match kind:
            case "Identity":
                return first
            case "IdentityN" if op.inputs[0].op.type == "Tanh":  # TensorFlow's own custom gradient.
                return np.stack(inputs)
            case "Cast" if op.outputs[0].dtype == tf.float64:
                return first
            case "AddN":
                return reduce(operator.add, joined(len(inputs), rank))
            case "BatchMatMulV2" if rank > 2:
                pairs = zip(joined(2, rank), ("adj_x", "adj_y"), strict=True)
                return np.matmul(
                    *(x.swapaxes(-1, -2) if op.get_attr(turn) else x for x, turn in pairs)
                )
            case "Pack":
                return np.stack(joined(len(inputs), rank - 1), axes(op.get_attr("axis"), rank)[0])
            case "ConcatV2":
                return np.concatenate(joined(-1, rank), axes(inputs[-1], rank)[0])
            case "Unpack":
                return np.moveaxis(first, axes(op.get_attr("axis"), rank + 1), 0)
            case "ExpandDims":
                return np.expand_dims(first, axes(inputs[1], rank))
            case "Squeeze":
                return first.squeeze(axes(op.get_attr("squeeze_dims") or 0, first.ndim))
            case "Transpose" if inputs[1][0] == 0:
                return first.transpose(inputs[1])
            case "Sum" | "Mean":
                total = first.sum(axes(inputs[1], first.ndim), keepdims=op.get_attr("keep_dims"))
                return total * (total.size / first.size if kind == "Mean" else 1)
            case "StridedSlice":
                return first[_index(op, first.ndim, *inputs[1:])]
            case "GatherV2" if inputs[2] == 0 and inputs[1].ndim == 1 and inputs[1].dtype != object:
                return np.frompyfunc(
                    partial(self.gathered, at=self.place(inputs[1].astype(int))), 1, 1
                )(first)
            case "UnsortedSegmentSum" if inputs[2] == self.nodes and inputs[1].min() >= 0:
                return np.frompyfunc(
                    partial(Formula, "sum", key=self.place(inputs[1].astype(int))), 1, 1
                )(first)
        raise NotTermsError


def _index(op: tf.Operation, rank: int, *bounds: np.ndarray) -> tuple:
    index = []
    for place, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        no_begin, no_end, is_rest, is_new, is_one = (
            op.get_attr(f"{x}_mask") >> place & 1 for x in kinds
        )
        own = (
            begin if is_one else slice(None if no_begin else begin, None if no_end else end, stride)
        )
        index.append(... if is_rest else None if is_new else own)
    keeps_rows = index[0] is ... and sum(x is not None for x in index) <= rank
    if not keeps_rows and index[0] != slice(None, None, 1):
        raise NotTermsError
    return tuple(index)
