"""Optimal power flows as interaction graphs, and their points as states.

A graph's nodes are the grid's, then one for each output, then one for each end of each branch.
A state has four numbers a node. A bus has its angle, price of P, |V| and price of Q. An output has
its power in the place of |V|. An end has the margins of its rating and of its angle difference.
The other numbers are pinned.
"""

import numpy as np

from dss_tf.elements import Elements
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_Q
from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.program import LOADING, MAX_ANGLE, MIN_P, MIN_Q, MIN_VM, SCALES, end_values
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import switched_off

# A node's features. The box is on its third number, and the cost is that number's.
IS_FREE, FIRST, BOX, DEMAND, SHUNT = (
    slice(*x) for x in ((0, 4), (4, 8), (8, 11), (11, 13), (13, 15))
)
COSTS, IS_OUT, NODE_FEATURES = slice(15, 18), 18, 19
# An end's features: its own G and B, the mutual ones, rating, 1 if by current, and largest angle.
END_FEATURES = 7
RATING_SLOT, ANGLE_SLOT = 0, 1
FAR = 1e3  # In place of an infinite bound.


def state_places(solver: OpfSolver) -> np.ndarray:
    """`[point size]`: where each number of a point is in one graph's flattened state."""
    program, nodes, outputs = solver.program, solver.nodes, len(solver.outputs.rows)
    kinds = program.limits.kinds[program.limits.boxes :]
    branches = program.limits.subjects[program.limits.boxes :]
    sides = 1 * (kinds != MAX_ANGLE)
    sides[kinds == LOADING] = np.flatnonzero(program.ends.places[:, 3] >= 0) % 2
    ends = 4 * (nodes + outputs + 2 * branches + sides) + (kinds != LOADING) * ANGLE_SLOT
    return np.r_[np.arange(4 * nodes), 4 * (nodes + np.arange(outputs)) + MAGNITUDE, ends]


def states_of(solver: OpfSolver, graph: InteractionGraph, points: np.ndarray) -> np.ndarray:
    return state_from(graph, state_places(solver), points)


def state_from(graph: InteractionGraph, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`[N, 4]`, with each graph's `values` at its `places` unless they are pinned."""
    state = graph.nodes[:, FIRST].copy()
    state.reshape(len(values), -1)[:, places] = values
    return np.where(graph.nodes[:, IS_FREE] > 0, state, graph.nodes[:, FIRST])


def encode(solver: OpfSolver, demands: Demands) -> InteractionGraph:
    indexing, outputs, economics = solver.indexing, solver.outputs, solver.economics
    if outputs.costs.shape[1] > 4:
        raise InputError("An interaction graph holds costs of degree 3 at most.")
    grid, count = economics.grid, len(demands.power)
    first_end, hosts = grid.nodes + len(outputs.rows), indexing.order[outputs.rows // 4]
    size, is_reactive = first_end + grid.ends.size, outputs.rows % 4 == PRICE_Q
    is_out = switched_off(solver, demands).repeat(2, axis=1)
    is_on = (1 - is_out) * demands.supplied[:, grid.ends.ravel()] * grid.live.repeat(2)

    features = np.zeros((count, size, NODE_FEATURES))
    features[..., BOX] = -FAR, FAR, 1
    buses, sources, ends = np.split(features, [grid.nodes, first_end], axis=1)
    is_pinned = indexing.is_pinned[indexing.place]
    buses[..., IS_FREE] = demands.supplied[..., None]
    buses[..., ANGLE] *= demands.parts != np.arange(grid.nodes)
    buses[..., MAGNITUDE] *= ~is_pinned
    buses[..., FIRST] = indexing.cold[indexing.place]
    buses[:, is_pinned, FIRST.start + MAGNITUDE] = demands.voltages[:, is_pinned]
    buses[:, ~is_pinned, BOX] = _box(economics.voltage_bounds, SCALES[MIN_VM])[~is_pinned]
    buses[..., DEMAND] = demands.power.reshape(count, -1, 2)
    buses[..., SHUNT] = solver.program.shunts[indexing.place]
    sources[..., MAGNITUDE] = demands.supplied[:, hosts]
    sources[..., FIRST.start + MAGNITUDE] = outputs.cold
    sources[..., BOX] = _box(outputs.bounds, SCALES[np.where(is_reactive, MIN_Q, MIN_P)])
    sources[..., COSTS.start : COSTS.start + outputs.costs.shape[1] - 1] = outputs.costs[:, 1:]
    angles = (economics.angle_bounds[:, ::-1] * [1, -1]).ravel()
    values = np.c_[end_values(economics, indexing.base), angles]
    ends[..., RATING_SLOT], ends[..., ANGLE_SLOT] = is_on * np.isfinite(values.T[[4, 6]])[:, None]
    ends[..., FIRST], ends[..., IS_OUT] = 1.0, is_out

    own = np.tile(values.clip(max=[np.inf] * 4 + [FAR] * 3), (count, 1, 1))
    own[..., :4] *= is_on[..., None]

    def tiled(*corners: np.ndarray) -> np.ndarray:
        shifts = size * np.arange(count)[:, None, None]
        return (np.stack(corners, axis=1) + shifts).reshape(-1, len(corners))

    at_ends = tiled(grid.ends.ravel(), grid.ends[:, ::-1].ravel(), np.arange(first_end, size))
    at_outputs = tiled(hosts, np.arange(grid.nodes, first_end))
    links = np.r_[at_outputs, at_ends[:, [0, 2]]]
    links = np.r_[at_ends[:, :2], links, links[:, ::-1]]
    weights = np.r_[np.hypot(own[..., 2], own[..., 3]).ravel(), np.ones(len(links) - len(at_ends))]
    elements = {
        "ends": Elements(at_ends, own.reshape(-1, END_FEATURES)),
        "outputs": Elements(at_outputs, np.tile(is_reactive, count)[:, None] * 1.0),
    }
    nodes = features.reshape(-1, NODE_FEATURES)
    return InteractionGraph(
        links[:, 0], links[:, 1], weights[:, None], nodes, [size] * count, elements
    )


def _box(bounds: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.c_[bounds.clip(-FAR, FAR), np.broadcast_to(scales, len(bounds))]
