"""AC power flow (section 5.2 and appendix D)."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from dss_tf.classical.dc_flow import dc_state
from dss_tf.classical.grid import BASE_MVA, IS_PQ, IS_SLACK, SETPOINT
from dss_tf.classical.grid_file import read_grid
from dss_tf.graph import InteractionGraph
from dss_tf.problems.base import Problem, Quantities, Resampler
from dss_tf.problems.tensors import GraphTensors, Tensor
from dss_tf.sampling.scenarios import draw_connected

MAGNITUDE, ANGLE = np.eye(2, dtype=np.float32)
TYPICAL_DIAGONAL = 20.0  # |Y_ii|, per unit.


class PowerFlow(Problem):
    """The encoding is the authors' code's, which `classical.grid` describes. U is (|V|, angle)."""

    name = "power_flow"
    edge_features, node_features, state_features = 2, 5, 2
    state_names = ("|V|", "angle")
    starts = {"dc": dc_state}  # noqa: RUF012
    learning_rate = 9e-3  # Twice this is better for a minute, and can diverge in ten.
    discount = 0.75
    logarithm = "batch"  # A logarithm for each graph would neglect the hard outages.

    def loss(self, state: Tensor, graph: GraphTensors) -> Tensor:
        """Equation 11 in per unit, with λ = 1."""
        return sum(self._squared_residuals(state, graph))

    def balanced_loss(self, state: Tensor, graph: GraphTensors) -> Tensor:
        """A voltage error at a weakly connected bus hardly shows in equation 11, so weigh it up."""
        is_loop = ops.cast(ops.equal(graph.senders, graph.receivers), graph.edges.dtype)[:, None]
        diagonal = graph.sum_at_senders(graph.edges[..., 0] * is_loop) / BASE_MVA
        weakness = ops.cast(TYPICAL_DIAGONAL / ops.maximum(diagonal, 1), state.dtype)
        active, reactive, setpoint = self._squared_residuals(state, graph)
        return weakness * (active + ops.sqrt(weakness) * reactive) + setpoint

    def _squared_residuals(self, state: Tensor, graph: GraphTensors) -> tuple[Tensor, ...]:
        """As in the authors' code, the flows at a generator use its setpoint.

        The equation's terms are hundreds of times larger than their sum. So the current is
        computed as Σ_j Y_ij (V_j − V_i) + V_i Σ_j Y_ij, with the row sums in the graph's own
        precision: what remains is the rounding of the voltages themselves.
        """
        size, phase = ops.unstack(graph.edges, axis=-1)
        precise = ops.stack([size * ops.cos(phase), size * ops.sin(phase)], axis=-1) / BASE_MVA
        admittance, row_sum = (
            ops.cast(x, state.dtype) for x in (precise, graph.sum_at_senders(precise))
        )
        active, reactive, is_pq, setpoint, is_slack = ops.unstack(
            ops.cast(graph.nodes, state.dtype), axis=-1
        )

        magnitude, angle = is_pq * state[..., 0] + (1 - is_pq) * setpoint, state[..., 1]
        real, imaginary = magnitude * ops.cos(angle), magnitude * ops.sin(angle)
        own = [ops.stop_gradient(x) for x in (real, imaginary)]  # Subtracted, then added back.
        drops = [
            graph.at_receivers(x) - graph.at_senders(y)
            for x, y in zip((real, imaginary), own, strict=True)
        ]
        series, shunt = _times(admittance, *drops), _times(row_sum, *own)
        current = [graph.sum_at_senders(series[part]) + shunt[part] for part in (0, 1)]
        p = real * current[0] + imaginary * current[1]
        q = imaginary * current[0] - real * current[1]
        return (
            (1 - is_slack) * ops.square(p - active / BASE_MVA),
            is_pq * ops.square(q - reactive / BASE_MVA),
            (1 - is_pq) * ops.square(state[..., 0] - setpoint),
        )

    def constrain(self, state: Any, graph: GraphTensors | InteractionGraph) -> Any:
        """Substitute the setpoints, and measure angles from the slack: the loss cannot pin it."""
        fixed = (1 - graph.nodes[..., IS_PQ, None]) * MAGNITUDE
        state = state * (1 - fixed) + graph.nodes[..., SETPOINT, None] * fixed
        return state - graph.total(state * (graph.nodes[..., IS_SLACK, None] * ANGLE))

    def offset(self) -> tuple[float, ...]:
        return (1.0, 0.0)

    def output_scale(self, sample: InteractionGraph, start: str | None) -> tuple[float, ...]:
        return (0.03, 0.03 if start else 0.1)

    def published_settings(self, nodes: float) -> dict[str, Any]:
        if nodes < 60:
            return dict(steps=10, alpha=1e-2, learning_rate=3e-3, batch_size=1000, updates=883_000)
        return dict(steps=30, alpha=3e-4, learning_rate=3e-3, batch_size=500, updates=253_000)

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        if "outages" not in extras:
            return None
        grid = read_grid(folder)
        return lambda stored, rng: grid.encode(draw_connected(grid, len(stored.graph.sizes), rng))

    def quantities(self, state: np.ndarray, graph: InteractionGraph) -> Quantities:
        """Adds the terms of equation 11's sums, which the authors' code calls P_ij and Q_ij."""
        i, j = state[graph.senders], state[graph.receivers]
        size, angle = i[:, 0] * j[:, 0] * graph.edges[:, 0], i[:, 1] - j[:, 1] - graph.edges[:, 1]
        owner = graph.graph_of_node[graph.senders]
        terms = {"P terms": (size * np.cos(angle), owner), "Q terms": (size * np.sin(angle), owner)}
        return super().quantities(state, graph) | terms


def _times(admittance: Tensor, real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
    g, b = admittance[..., 0], admittance[..., 1]
    return g * real - b * imaginary, g * imaginary + b * real
