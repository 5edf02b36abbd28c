"""AC power flow (section 5.2 and appendix D)."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from keras import ops

from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.power.encoding import grid as encoding
from dss_tf.power.encoding.dc_flow import dc_state
from dss_tf.power.encoding.grid import BASE_MVA, IS_PQ, IS_SLACK, SETPOINT, draw_connected
from dss_tf.power.encoding.mismatch import relative_mismatches
from dss_tf.power.flow.references import ScenarioSolver, draw_solved, training_grid
from dss_tf.power.model import ac
from dss_tf.power.read.grids import GridLike
from dss_tf.problems.base import Quantities, Resampler, SolvedResampler
from dss_tf.problems.relative_residual import of_steps
from dss_tf.problems.residual import ResidualProblem
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor

MAGNITUDE, ANGLE = np.eye(2, dtype=np.float32)
TYPICAL_DIAGONAL = 20.0  # |Y_ii|, per unit.
# In a proxy's distance, beside the reactive flows'. A voltage's is times a bus's mean Σ |Y_ij|².
ACTIVE_WEIGHT, VOLTAGE_WEIGHTS = 0.1, np.array([0.08, 0.02], np.float32)


class GridSource:
    """Training graphs from new scenarios. Each grid is as likely as any other."""

    problem = "power_flow"

    def __init__(self, grids: Sequence[GridLike]) -> None:
        self.grids = [training_grid(grid) for grid in grids]
        self.nodes = int(np.mean([len(grid.shunts) for grid in self.grids]))

    def draw(self, count: int, rng: np.random.Generator) -> Instances:
        shares = rng.multinomial(count, [1 / len(self.grids)] * len(self.grids))
        graphs = [
            graph
            for grid, share in zip(self.grids, shares, strict=True)
            if share
            for graph in grid.encode(draw_connected(grid, share, rng)).split()
        ]
        return Instances(InteractionGraph.concatenate([graphs[x] for x in rng.permutation(count)]))

    def first(self, nodes: int) -> Instances:
        """From a seed that no batch has."""
        return self.draw(max(1, nodes // self.nodes), np.random.default_rng([0, 0, 1]))


class PowerFlow(ResidualProblem):
    """The authors' encoding, which `power.encoding.grid` describes. U is (|V|, angle)."""

    name = "power_flow"
    edge_features, node_features, state_features = 2, 5, 2
    state_names = ("|V|", "angle")
    precise_features = True
    adapted_model = "grid"
    starts = {"dc": dc_state}  # noqa: RUF012
    learning_rate = 9e-3  # Twice this is better for a minute, and can diverge in ten.
    discount = 0.75
    logarithm = "batch"  # A logarithm for each graph would neglect the hard outages.

    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Equation 11 in per unit, with λ = 1."""
        return sum(self._squared_residuals(state, graph))

    def balanced_loss(self, state: Tensor, graph: Graph) -> Tensor:
        """A voltage error at a weakly connected bus hardly shows in equation 11, so weigh it up."""
        weakness = ops.cast(TYPICAL_DIAGONAL / ops.maximum(self.diagonal(graph), 1), state.dtype)
        active, reactive, setpoint = self._squared_residuals(state, graph)
        return weakness * (active + ops.sqrt(weakness) * reactive) + setpoint

    def balanced_distance(self, errors: Tensor, graph: Graph, scale: Tensor) -> Tensor:
        """Mostly the errors of the branch flows, to first order.

        A flow is a small difference of voltages times a large admittance, so the plain distance
        hardly sees it.
        """
        g, b = (graph.like(x, errors) for x in graph.once(_admittances)[:2])
        magnitude, angle = (
            graph.at_senders(x) - graph.at_receivers(x) for x in ops.unstack(errors, axis=-1)
        )
        active, reactive = g * magnitude - b * angle, b * magnitude + g * angle
        flows = graph.sum_at_senders(ACTIVE_WEIGHT * active**2 + reactive**2)
        squares = graph.sum_at_senders(ops.where(graph.is_loop, 0, g**2 + b**2))
        typical = graph.total(squares) / graph.total(ops.ones_like(squares))
        return flows + typical * ops.sum(VOLTAGE_WEIGHTS * errors**2, axis=-1)

    def _squared_residuals(self, state: Tensor, graph: Graph) -> tuple[Tensor, ...]:
        active, reactive, _ = _mismatches(state, graph)
        is_pq, setpoint = (graph.like(graph.nodes[..., x], state) for x in (IS_PQ, SETPOINT))
        return active**2, reactive**2, (1 - is_pq) * (state[..., 0] - setpoint) ** 2

    def residual(self, state: Tensor, graph: Graph) -> Tensor:
        """The mismatch, turned by the phase of Y_ii into a change of |V| and of the angle.

        The slack moves too, against the sum of the others, and `constrain` shifts it back:
        errors leave a grid slowly through one fixed bus.
        """
        active, reactive, magnitude = _mismatches(state, graph)
        active = active - graph.nodes[..., IS_SLACK] * graph.total(active)
        g, b = graph.once(_diagonal_phase)
        turned = [g * active - b * reactive, (-b * active - g * reactive) / magnitude]
        return graph.xp.stack(turned, axis=-1) / magnitude[..., None]

    def relative_residual(self, state: Tensor, graph: Graph) -> Tensor:
        if type(self) is not PowerFlow:  # Its equations may differ.
            return super().relative_residual(state, graph)
        held = self.constrain(state, graph)[..., 0] - state[..., 0]
        sizes = graph.like(self.diagonal(graph), state) + 1e-17
        steps = ops.stack([*(x / sizes for x in _mismatches(state, graph)[:2]), held], axis=-1)
        return of_steps(steps, state, graph)

    def relative_residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
        if type(self) is not PowerFlow:
            return super().relative_residuals(state, graph)
        return relative_mismatches(np.ascontiguousarray(state), graph)

    def diagonal(self, graph: Graph) -> Tensor:
        return _at_diagonal(graph, 0) / BASE_MVA

    def couplings(self, graph: Graph) -> Tensor:
        return -graph.edges[..., 0] / BASE_MVA

    def constrained(self, graph: Graph) -> Tensor:
        return (1 - graph.nodes[..., IS_PQ, None]) * MAGNITUDE > 0

    def constrain(self, state: Tensor, graph: Graph) -> Tensor:
        """Substitute the setpoints, and measure angles from the slack: the loss cannot pin it."""
        fixed = (1 - graph.nodes[..., IS_PQ, None]) * MAGNITUDE
        state = state * (1 - fixed) + graph.nodes[..., SETPOINT, None] * fixed
        return state - graph.total(state * (graph.nodes[..., IS_SLACK, None] * ANGLE))

    def offset(self) -> tuple[float, ...]:
        return (1.0, 0.0)

    def output_scale(self, sample: InteractionGraph, start: str | None) -> tuple[float, ...]:
        return (0.03, 0.03 if start else 0.1)

    def published_settings(self, nodes: float) -> dict[str, float]:
        if nodes < 60:
            return dict(steps=10, alpha=1e-2, learning_rate=3e-3, batch_size=1000, updates=883_000)
        return dict(steps=30, alpha=3e-4, learning_rate=3e-3, batch_size=500, updates=253_000)

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        if "outages" not in extras:
            return None
        grid = encoding.read_grid(folder)
        return lambda stored, rng: grid.encode(draw_connected(grid, len(stored.graph.sizes), rng))

    def solved_resampler(self, folder: Path, extras: Collection[str]) -> SolvedResampler | None:
        if "outages" not in extras or type(self) is not PowerFlow:  # Another's states may differ.
            return None
        solver = ScenarioSolver(encoding.read_grid(folder))
        return lambda stored, rng: draw_solved(
            solver, len(stored.graph.sizes), np.asarray(stored.states)[:, 0].min(), rng
        )

    def source(self, grids: Sequence[GridLike]) -> GridSource:
        return GridSource(grids)

    def quantities(self, state: np.ndarray, graph: InteractionGraph) -> Quantities:
        """Adds the terms of equation 11's sums, which the authors' code calls P_ij and Q_ij."""
        i, j = state[graph.senders], state[graph.receivers]
        size, angle = i[:, 0] * j[:, 0] * graph.edges[:, 0], i[:, 1] - j[:, 1] - graph.edges[:, 1]
        owner = graph.graph_of_node[graph.senders]
        terms = {"P terms": (size * np.cos(angle), owner), "Q terms": (size * np.sin(angle), owner)}
        return super().quantities(state, graph) | terms


def _admittances(graph: Graph) -> tuple[Tensor, ...]:
    """G and B for each entry, then their sums over each row."""
    size, phase = graph.edges[..., 0] / BASE_MVA, graph.edges[..., 1]
    parts = (size * graph.xp.cos(phase), size * graph.xp.sin(phase))
    return *parts, *map(graph.sum_at_senders, parts)


def _at_diagonal(graph: Graph, feature: int) -> Tensor:
    return graph.sum_at_senders(graph.xp.where(graph.is_loop, graph.edges[..., feature], 0))


def _diagonal_phase(graph: Graph) -> tuple[Tensor, Tensor]:
    phase = _at_diagonal(graph, 1)
    return graph.xp.cos(phase), graph.xp.sin(phase)


def _mismatches(state: Tensor, graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """The P and Q that each bus still owes, and its |V|: the setpoint, as in the authors' code.

    Equation 11's terms are hundreds of times larger than their sum. So the current is computed
    as Σ_j Y_ij (V_j − V_i) + V_i Σ_j Y_ij, with the row sums in the graph's own precision: what
    remains is the rounding of the voltages themselves.
    """
    xp, nodes = graph.xp, graph.like(graph.nodes, state)
    g, b, row_g, row_b = (graph.like(x, state) for x in graph.once(_admittances))
    active, reactive, is_pq, setpoint, is_slack = (nodes[..., column] for column in range(5))
    magnitude, angle = is_pq * state[..., 0] + (1 - is_pq) * setpoint, state[..., 1]
    real, imaginary = magnitude * xp.cos(angle), magnitude * xp.sin(angle)
    # Subtracted and then added back, so it needs no gradient.
    e, f = (x if xp is np else ops.stop_gradient(x) for x in (real, imaginary))
    de, df = (graph.at_receivers(x) - graph.at_senders(y) for x, y in ((real, e), (imaginary, f)))
    parts = zip(ac.current((g, b), (de, df)), ac.current((row_g, row_b), (e, f)), strict=True)
    in_phase, quadrature = (graph.sum_at_senders(across) + own for across, own in parts)
    p, q = ac.power((real, imaginary), (in_phase, quadrature))
    return (1 - is_slack) * (active / BASE_MVA - p), is_pq * (reactive / BASE_MVA - q), magnitude
