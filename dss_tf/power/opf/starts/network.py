"""The network that predicts a point, written once for NumPy and for `keras.ops`.

It has a state for the whole grid, since every price depends on the total load. The *graph* network
also has a state at each bus. A step then passes messages along the branches that are in service,
adds a weighted sum of the buses' states to the grid's, and hands a share of that back to each bus.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.opf.graph_view import state_places
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import base_point, homes, predicted_columns
from dss_tf.tensor import Tensor

FORMAT_VERSION = 1
TILE = 128  # Long matrices are stored in tiles of this many rows, which keeps SOAP cheap.
SHARES = 2  # The numbers that a bus gives to the grid's state, and takes from it.
NETWORKS = ("graph", "dense")
# How far the angle, the price of P, |V| and the price of Q typically move; an output; a margin.
NODE_SCALES, OUTPUT_SCALE, MARGIN_SCALE = (0.1, 0.1, 0.02, 0.03), 0.3, 0.2
Arrays = Mapping[str, Tensor]


@dataclass(frozen=True)
class StartSettings:
    network: str = "dense"
    steps: int = 3
    width: int = 128  # Of the grid's state.
    bus_width: int = 8

    def __post_init__(self) -> None:
        if self.network not in NETWORKS:
            raise InputError(f"The network must be {' or '.join(NETWORKS)}: {self.network!r}.")
        if not (0 < self.steps <= 32 and 0 < self.width <= 1024 and 0 < self.bus_width <= 256):
            raise InputError("An optimal power flow's network has 1 to 32 steps, up to 1024 wide.")


def constants_of(solver: OpfSolver, load_nodes: np.ndarray) -> dict[str, np.ndarray]:
    """What the network knows of its grid and does not learn. It predicts changes to the base
    case's optimum."""
    grid, program, point = solver.economics.grid, solver.program, base_point(solver)
    kept = predicted_columns(solver, point)
    scales = np.full(len(kept), MARGIN_SCALE)
    scales[: program.unknowns] = OUTPUT_SCALE
    scales[: 4 * grid.nodes] = np.tile(NODE_SCALES, grid.nodes)
    power = solver.base_demands.power[0]
    loads = (2 * np.unique(load_nodes)[:, None] + [0, 1]).ravel()
    numbers = {"centre": point[kept], "scales": scales, "base_power": power}
    numbers["barrier"] = np.array([1e-5])
    places = {"kept": kept, "homes": homes(solver)[kept], "loads": loads, "ends": grid.ends}
    places["state_places"] = state_places(solver)[kept]
    return {name: x.astype(np.float32) for name, x in numbers.items()} | {
        name: x.astype(np.int32) for name, x in places.items()
    }


def first_weights(
    settings: StartSettings, constants: Arrays, outages: bool, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    steps, width, local = settings.steps, settings.width, settings.bus_width
    nodes, branches = len(constants["base_power"]) // 2, len(constants["ends"])
    loads, columns = len(constants["loads"]), len(constants["kept"])
    predicted = len(constants.get("basis", constants["kept"]))

    def drawn(size: float, *shape: int) -> np.ndarray:
        return (size * rng.standard_normal(shape)).astype(np.float32)

    def tiled(size: float, rows: int, columns: int) -> np.ndarray:
        count = -(-rows // TILE)
        return drawn(size, count, -(-rows // max(count, 1)), columns)

    weights = {
        "from_loads": tiled(0.3 / loads**0.5, loads, width),
        "from_total": drawn(0.7, width),
        "first": drawn(0.3, width),
        "inner": drawn(width**-0.5, steps, width, width),
        "inner_bias": drawn(0.3, steps, 1, width),
        "outer": drawn(0.5 * width**-0.5, steps, width, width),
        "to_point": tiled(0.0, predicted, width),
        "point_bias": tiled(0.0, predicted, 1),
    }
    if outages and branches:
        weights["from_outages"] = tiled(0.0, branches, width)
    if settings.network == "dense":
        return weights
    return weights | {
        "bus_first": tiled(0.5, nodes, local),
        "bus_from_loads": drawn(0.3, 2, local),
        "end_bias": tiled(0.5, max(2 * branches, 1), local),
        "own": drawn(local**-0.5, steps, local, local),
        "other": drawn(local**-0.5, steps, local, local),
        "bus_inner": drawn((2 * local) ** -0.5, steps, 2 * local + SHARES, local),
        "bus_outer": drawn(0.5 * local**-0.5, steps, local, local),
        "bus_share": drawn(local**-0.5, steps, local, SHARES),
        "from_buses": tiled(0.1 / nodes**0.5, SHARES * nodes, width),
        "to_buses": tiled(width**-0.5, SHARES * nodes, width),
        "bus_to_point": tiled(0.0, columns, local),
    }


def forward(
    xp: ModuleType,
    sum_at: Callable[[Tensor, Tensor, int], Tensor],
    w: Arrays,
    power: Tensor,
    off: Tensor,
) -> Tensor:
    """`[S, kept]` in units of `scales`, about `centre`, from `Demands.power` and `switched_off`.

    `w` has the constants and the weights. `sum_at(values, rows, count)` is a segment sum.
    """
    nodes, branches, columns = w["base_power"].shape[0] // 2, w["ends"].shape[0], w["kept"].shape[0]

    def rows(name: str, count: int) -> Tensor:
        return xp.reshape(w[name], (-1, w[name].shape[-1]))[:count]

    # The loads' common factor, and what each has besides, both about as large as 1.
    base = xp.take(w["base_power"], w["loads"], axis=0)
    change = xp.take(power, w["loads"], axis=1) - base
    common = xp.sum(change[:, ::2], axis=1, keepdims=True) / (xp.sum(xp.abs(base[::2])) + 1e-6)
    unit = 10 / (xp.sqrt(xp.mean(base * base)) + 1e-6)
    grid = ((change - common * base) * unit) @ rows("from_loads", base.shape[0])
    grid = grid + 10 * common * w["from_total"] + w["first"]
    if "from_outages" in w:
        grid = grid + off @ rows("from_outages", branches)

    if is_graph := "own" in w:
        shared = SHARES * nodes
        own, other = xp.reshape(w["ends"], (-1,)), xp.reshape(w["ends"][:, ::-1], (-1,))
        is_on = xp.take(1 - xp.transpose(off), np.repeat(np.arange(branches), 2), axis=0)[..., None]
        loads = _by_bus(xp, (power - w["base_power"]) * unit, nodes, 2)
        buses = rows("bus_first", nodes)[:, None] + _times(xp, loads, w["bus_from_loads"])
    for step in range(w["inner"].shape[0]):
        if is_graph:
            heard = xp.take(_times(xp, buses, w["own"][step]), own, axis=0)
            heard = heard + xp.take(_times(xp, buses, w["other"][step]), other, axis=0)
            messages = is_on * _relu(xp, heard + rows("end_bias", 2 * branches)[:, None])
            shares = _by_bus(xp, grid @ xp.transpose(rows("to_buses", shared)), nodes, SHARES)
            seen = xp.concatenate([buses, sum_at(messages, own, nodes), shares], axis=-1)
            hidden = _relu(xp, _times(xp, seen, w["bus_inner"][step]))
            buses = buses + _times(xp, hidden, w["bus_outer"][step])
            given = xp.transpose(_times(xp, buses, w["bus_share"][step]), (1, 0, 2))
            grid = grid + xp.reshape(given, (-1, shared)) @ rows("from_buses", shared)
        grid = grid + _relu(xp, grid @ w["inner"][step] + w["inner_bias"][step]) @ w["outer"][step]

    predicted = w["basis"].shape[0] if "basis" in w else columns
    point = (0.1 * grid) @ xp.transpose(rows("to_point", predicted))
    point = point + rows("point_bias", predicted)[:, 0]
    if "basis" in w:
        point = point @ w["basis"]
    if is_graph:
        at_homes = xp.take(buses, w["homes"], axis=0) * rows("bus_to_point", columns)[:, None]
        point = point + 0.3 * xp.transpose(xp.sum(at_homes, axis=-1))
    return point


def _relu(xp: ModuleType, x: Tensor) -> Tensor:
    return np.maximum(x, 0) if xp is np else xp.relu(x)


def _by_bus(xp: ModuleType, values: Tensor, nodes: int, width: int) -> Tensor:
    """`[nodes, S, width]`: with the cases inside, a gather moves long runs of memory."""
    return xp.transpose(xp.reshape(values, (-1, nodes, width)), (1, 0, 2))


def _times(xp: ModuleType, buses: Tensor, matrix: Tensor) -> Tensor:
    flat = xp.reshape(buses, (-1, matrix.shape[0])) @ matrix
    return xp.reshape(flat, (buses.shape[0], -1, matrix.shape[1]))
