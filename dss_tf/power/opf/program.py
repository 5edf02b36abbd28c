"""The optimal power flow as the arrays that the kernel reads.

Node k, in elimination order, has rows 4k to 4k + 3 of the unknowns: its angle, its price of P, its
|V| and its price of Q. A price's row is also its balance equation's. The outputs follow, and a last
row stays zero. A *linear limit* is x[first] − x[second] ≤ bound: first the *boxes*, on one unknown,
and then those on angles. The limits of branch ends follow.

A *point* is a whole primal and dual solution in few numbers, which is what a start is. It has the
nodes' rows in the grid's own order, the outputs, and a margin for each limit that is no box. An
unknown that a box holds back is written past its bound, by the multiplier × scale² (Robinson's
normal map). So a point changes without a jump when a limit begins to bind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dss_tf._support.sparse.block_ldl import entries_of, entry_count
from dss_tf._support.sparse.block_lu import Elimination
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P, PRICE_Q, Indexing
from dss_tf.power.opf.outputs import Outputs

KINDS = (*(f"{x}_{y}" for y in ("vm", "p", "q", "angle") for x in ("min", "max")), "loading")
MIN_VM, MAX_VM, MIN_P, MAX_P, MIN_Q, MAX_Q, MIN_ANGLE, MAX_ANGLE, LOADING = range(len(KINDS))
# A limit's margin is slack / scale − multiplier × scale. These make both terms move alike.
# Trained networks predict in these units.
SCALES = np.array([0.15, 0.15, 3, 3, 8, 8, 0.3, 0.3, 2])
COLD_SLACKS = np.array([0.1, 0.1, 1, 1, 1, 1, 0.3, 0.3, 1])
Entries = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Where rows and columns are stored.


class Ends(NamedTuple):
    """The ends of the branches in service, two by two."""

    places: np.ndarray  # [ends, 4]: own node, other node, branch, and limit or NOWHERE.
    values: np.ndarray  # [ends, 6]: own G and B, mutual G and B, rating, and 1 if by current.
    entries: np.ndarray  # [ends, 18], in the order of `equations.assemble`.


class Limits(NamedTuple):
    places: np.ndarray  # [linear limits, 6]: first, second, branch, and three entries.
    bounds: np.ndarray  # [linear limits]
    kinds: np.ndarray  # [limits], as are the next four.
    homes: np.ndarray  # The place of the node that it is at.
    subjects: np.ndarray  # A node, an output, or a branch of the grid.
    scales: np.ndarray
    cold_slacks: np.ndarray
    boxes: int


class Program(NamedTuple):
    plan: Elimination
    order: np.ndarray  # [nodes]: the grid's node at each place.
    shunts: np.ndarray  # [nodes, 2]: G and B.
    is_free: np.ndarray  # [4 × nodes]: 0 for a pinned angle or |V| of the intact grid.
    node_entries: np.ndarray  # [nodes, 6]: the four diagonal ones, then |V| with each price.
    ends: Ends
    limits: Limits
    output_rows: np.ndarray  # [outputs]: the balance that each feeds.
    costs: np.ndarray  # [outputs, degree + 1], the constant first.
    per_price: float  # From currency a MWh to the unit of cost.
    transfers: np.ndarray  # [transfers, 3]: an output, a second balance, and their entry.
    gains: np.ndarray  # [transfers]: what that balance gets for each unit of the output.
    cold: np.ndarray  # [unknowns + 1]: the start when nothing better is known.
    branch_count: int
    entry_count: int  # Of the factors, then one for each output, and a last one that is ignored.

    @property
    def unknowns(self) -> int:
        return len(self.cold) - 1

    @property
    def point_size(self) -> int:
        return self.unknowns + len(self.limits.kinds) - self.limits.boxes


def build_program(economics: Economics, indexing: Indexing, outputs: Outputs) -> Program:
    grid, rows = economics.grid, 4 * np.arange(economics.grid.nodes)[:, None]
    first_output = entry_count(indexing.plan)
    ignored = first_output + len(outputs.rows)

    def entries(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        found = np.where(rows == columns, first_output + rows - 4 * grid.nodes, ignored)
        inside = np.maximum(rows, columns) < 4 * grid.nodes
        found[inside] = entries_of(indexing.plan, rows[inside], columns[inside])
        return found

    limits = _limits(economics, indexing, outputs, entries)
    ends = _ends(economics, indexing, len(limits.bounds), entries)
    # A closed switch can join a branch's two ends.
    ends.entries[ends.places[:, 0] == ends.places[:, 1], :3] = ignored
    tied, second = outputs.transfers[:, :2].T
    is_free = np.ones((grid.nodes, 4))
    is_free[indexing.references, ANGLE], is_free[indexing.is_pinned, MAGNITUDE] = 0, 0
    return Program(
        plan=indexing.plan,
        order=indexing.order,
        shunts=(grid.shunts[indexing.order] / indexing.base).view(float).reshape(-1, 2),
        is_free=is_free.ravel(),
        node_entries=entries(rows + np.r_[0, 1, 2, 3, 1, 3], rows + np.r_[0, 1, 2, 3, 2, 2]),
        ends=ends,
        limits=limits,
        output_rows=outputs.rows,
        costs=outputs.costs,
        per_price=1 / outputs.price,
        transfers=np.c_[tied, second, entries(outputs.rows[tied], second)],
        gains=outputs.gains,
        cold=np.r_[indexing.cold.ravel(), outputs.cold, 0.0],
        branch_count=len(grid.ends),
        entry_count=ignored + 1,
    )


def _limits(economics: Economics, indexing: Indexing, outputs: Outputs, entries: Entries) -> Limits:
    grid, nodes, live = economics.grid, economics.grid.nodes, np.flatnonzero(economics.grid.live)
    zero_row, apart = 4 * nodes + len(outputs.rows), np.flatnonzero(np.diff(grid.ends))
    is_boxed = ~indexing.is_pinned | np.isin(indexing.order, economics.may_float)
    voltages = np.where(is_boxed[:, None], economics.voltage_bounds[indexing.order], np.inf)
    active, reactive = (np.flatnonzero(outputs.rows % 4 == x) for x in (PRICE_P, PRICE_Q))
    angles = 4 * indexing.place[grid.ends[apart]].T + ANGLE
    parts = []
    for kind, rows, others, bounds, subjects in (
        (MIN_VM, 4 * np.arange(nodes) + MAGNITUDE, zero_row, voltages, indexing.order),
        (MIN_P, 4 * nodes + active, zero_row, outputs.bounds[active], active),
        (MIN_Q, 4 * nodes + reactive, zero_row, outputs.bounds[reactive], reactive),
        (MIN_ANGLE, angles[0], angles[1], economics.angle_bounds[apart], apart),
    ):
        branches = subjects if kind == MIN_ANGLE else len(grid.ends)
        for side, pair in enumerate([(others, rows), (rows, others)]):
            columns = *pair, branches, kind + side, subjects, (2 * side - 1) * bounds[:, side]
            parts.append(np.stack(np.broadcast_arrays(*columns), 1)[np.isfinite(bounds[:, side])])
    linear = np.concatenate(parts)
    first, second, branches, kinds, subjects = linear[:, :5].T.astype(np.int64)
    touched = entries(np.stack([first, second, first], 1), np.stack([first, second, second], 1))
    rated = live.repeat(2)[np.isfinite(economics.ratings[live]).ravel()]
    kinds = np.r_[kinds, np.full(len(rated), LOADING)]
    cold_slacks, at_output = COLD_SLACKS[kinds], np.flatnonzero((kinds >= MIN_P) & (kinds <= MAX_Q))
    cold_slacks[at_output] *= outputs.cold_slacks[subjects[at_output]]
    node_of = np.r_[np.arange(4 * nodes) // 4, outputs.rows // 4, nodes]
    ends = indexing.place[grid.ends[live]].ravel()[np.isfinite(economics.ratings[live]).ravel()]
    return Limits(
        places=np.column_stack([first, second, branches, touched]).astype(np.uint32),
        bounds=linear[:, 5].copy(),
        kinds=kinds,
        homes=np.r_[np.minimum(node_of[first], node_of[second]), ends],
        subjects=np.r_[subjects, rated],
        scales=SCALES[kinds],
        cold_slacks=cold_slacks,
        boxes=int((kinds < MIN_ANGLE).sum()),
    )


def _ends(economics: Economics, indexing: Indexing, first_limit: int, entries: Entries) -> Ends:
    grid, live = economics.grid, np.flatnonzero(economics.grid.live)
    own, other = (indexing.place[x].ravel() for x in (grid.ends[live], grid.ends[live, ::-1]))
    values = end_values(economics, indexing.base)[grid.live.repeat(2)]
    is_rated = np.isfinite(values[:, 4])
    limits = np.where(is_rated, first_limit + np.cumsum(is_rated) - 1, NOWHERE)
    a, b, u, v = 4 * own + ANGLE, 4 * other + ANGLE, 4 * own + MAGNITUDE, 4 * other + MAGNITUDE
    pairs = [(a, a), (b, b), (a, b), (a, u), (b, u), (a, v), (b, v), (u, u), (u, v), (v, v)]
    pairs += [(4 * own + price, x) for price in (PRICE_P, PRICE_Q) for x in (a, b, u, v)]
    touched = np.stack([entries(*pair) for pair in pairs], axis=1).astype(np.uint32)
    return Ends(np.stack([own, other, live.repeat(2), limits], axis=1), values, touched)


def end_values(economics: Economics, base: float) -> np.ndarray:
    """`Ends.values`, for every branch."""
    grid = economics.grid
    near, far = (grid.admittances[:, [0, 1], x].ravel() / base for x in ([0, 1], [1, 0]))
    ratings = economics.ratings.ravel() / base
    by_current = grid.branches.by_current.to_numpy(float).repeat(2)
    return np.stack([near.real, near.imag, far.real, far.imag, ratings, by_current], axis=1)
