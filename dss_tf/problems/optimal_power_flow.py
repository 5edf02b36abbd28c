"""AC optimal power flow as a loss: the squared residual of its optimality conditions."""

from types import ModuleType
from typing import ClassVar

import numpy as np

from dss_tf.elements import ElementKind
from dss_tf.graph import InteractionGraph
from dss_tf.power.model import ac
from dss_tf.power.opf import graph_view as view
from dss_tf.power.opf.program import LOADING, MAX_ANGLE, SCALES
from dss_tf.problems.residual import ResidualProblem
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor


def _first_state(graph: InteractionGraph) -> np.ndarray:
    return graph.nodes[:, view.FIRST]


class OptimalPowerFlow(ResidualProblem):
    """`dss_tf.power.opf.graph_view` describes the graphs, and `python -m data_gen.opf` writes them.

    A limit's slack s and multiplier z both come from one number of the state, with s·z equal to
    `barrier`. So the conditions are a square system, with no inequality left.
    """

    name = "optimal_power_flow"
    node_features, state_features = view.NODE_FEATURES, 4
    state_names = ("angle", "price of P", "|V| or power", "price of Q")
    elements: ClassVar = {"ends": ElementKind(3, view.END_FEATURES), "outputs": ElementKind(2, 1)}
    starts: ClassVar = {"cold": _first_state}
    precise_features = True
    barrier = 1e-9

    def _split(self, xp: ModuleType, margin: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """s and z, where margin = s / scale − z × scale."""
        large = (xp.sqrt(margin * margin + 4 * self.barrier) + xp.abs(margin)) / 2
        small = self.barrier / large
        is_slack = margin > 0
        return xp.where(is_slack, large, small) * scale, xp.where(is_slack, small, large) / scale

    def residual(self, state: Tensor, graph: Graph) -> Tensor:
        xp, nodes = graph.xp, graph.like(graph.nodes, state)

        def features(columns: slice) -> list[Tensor]:
            return [nodes[..., column] for column in range(columns.start, columns.stop)]

        (low, high, scale), (g, b) = features(view.BOX), features(view.SHUNT)
        (load_p, load_q), (c1, c2, c3) = features(view.DEMAND), features(view.COSTS)
        _, price_p, boxed, price_q = (state[..., slot] for slot in range(4))
        push = self._split(xp, (high - boxed) / scale, scale)[1]
        push = push - self._split(xp, (boxed - low) / scale, scale)[1]
        value = boxed - push * scale**2

        slope = push + c1 + value * (2 * c2 + 3 * c3 * value + 2 * (price_p * g - price_q * b))
        rows = xp.stack([0 * value, load_p + g * value**2, slope, load_q - b * value**2], axis=-1)
        rows = rows + self._of_outputs(state, value, graph) + self._of_ends(state, value, graph)
        return -xp.where(nodes[..., view.IS_FREE] > 0, rows, state - nodes[..., view.FIRST])

    def _of_outputs(self, state: Tensor, value: Tensor, graph: Graph) -> Tensor:
        xp, outputs = graph.xp, graph.elements("outputs")
        is_q = graph.like(outputs.features, state)[..., 0]
        bus, power = outputs.at_corners(state)[0], outputs.at_corners(value)[1]
        price, zero = (1 - is_q) * bus[..., 1] + is_q * bus[..., 3], 0 * power
        terms = [zero, (is_q - 1) * power, zero, -is_q * power], [zero, zero, -price, zero]
        return outputs.sum_at_corners([xp.stack(own, axis=-1) for own in terms])

    def _of_ends(self, state: Tensor, value: Tensor, graph: Graph) -> Tensor:
        xp, ends = graph.xp, graph.elements("ends")
        features = graph.like(ends.features, state)
        g, b, far_g, far_b, rating, by_current, widest = (features[..., x] for x in range(7))
        (own, other, margins), (u, v, _) = ends.at_corners(state), ends.at_corners(value)
        has_limit = ends.at_corners(graph.like(graph.nodes, state))[2]
        angle = own[..., 0] - other[..., 0]
        turned = ac.power((xp.cos(angle), xp.sin(angle)), (far_g, far_b))
        p, q, dp, dq = ac.end_power((g, b), turned, u, v)

        room, z = self._split(xp, margins[..., view.RATING_SLOT], float(SCALES[LOADING]))
        play, pull = self._split(xp, margins[..., view.ANGLE_SLOT], float(SCALES[MAX_ANGLE]))
        z, pull = z * has_limit[..., view.RATING_SLOT], pull * has_limit[..., view.ANGLE_SLOT]
        excess = ((p * p + q * q) / rating - rating * (1 - by_current + by_current * u * u)) / 2
        for_p, for_q = own[..., 1] + z * p / rating, own[..., 3] + z * q / rating
        by_angle, by_u, by_v = (for_p * x + for_q * y for x, y in zip(dp, dq, strict=True))
        by_angle, by_u = by_angle + pull, by_u - z * rating * by_current * u
        zero = 0 * p
        terms = (
            [by_angle, p, by_u, q],
            [-by_angle, zero, by_v, zero],
            [excess + room, angle - widest + play, zero, zero],
        )
        return ends.sum_at_corners([xp.stack(own, axis=-1) for own in terms])

    def diagonal(self, graph: Graph) -> Tensor:
        return graph.xp.ones_like(graph.nodes[..., 0])

    def constrained(self, graph: Graph) -> Tensor:
        return graph.nodes[..., view.IS_FREE] == 0

    def constrain(self, state: Tensor, graph: Graph) -> Tensor:
        pinned = graph.like(graph.nodes[..., view.FIRST], state)
        return graph.xp.where(self.constrained(graph), pinned, state)
