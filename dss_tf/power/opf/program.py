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

from typing import NamedTuple

import numpy as np

from dss_tf._support.sparse.block_ldl import entries_of, entry_count
from dss_tf._support.sparse.block_lu import Elimination
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P, PRICE_Q, Indexing
from dss_tf.power.opf.outputs import Outputs

KINDS = (
    "min_vm",
    "max_vm",
    "min_p",
    "max_p",
    "min_q",
    "max_q",
    "min_angle",
    "max_angle",
    "loading",
)
MIN_VM, MAX_VM, MIN_P, MAX_P, MIN_Q, MAX_Q, MIN_ANGLE, MAX_ANGLE, LOADING = range(len(KINDS))
# A limit's margin is slack / scale − multiplier × scale. These make both terms move alike.
# Trained networks predict in these units.
SCALES = np.array([0.15, 0.15, 3, 3, 8, 8, 0.3, 0.3, 2])
COLD_SLACKS = np.array([0.1, 0.1, 1, 1, 1, 1, 0.3, 0.3, 1])


class Program(NamedTuple):
    plan: Elimination
    shunts: np.ndarray  # [nodes, 2]: G and B.
    is_free: np.ndarray  # [4 × nodes]: 0 for a pinned angle or |V|.
    node_entries: np.ndarray  # [nodes, 6]: the four diagonal ones, then |V| with each price.
    end_places: np.ndarray  # [ends, 4]: own node, other node, branch, and limit or NOWHERE.
    end_values: np.ndarray  # [ends, 6]: own G and B, mutual G and B, rating, and 1 if by current.
    end_entries: np.ndarray  # [ends, 18], in the order of `equations.assemble`.
    output_rows: np.ndarray  # [outputs]: the balance that each feeds.
    costs: np.ndarray  # [outputs, degree + 1], the constant first.
    limit_places: np.ndarray  # [linear limits, 6]: first, second, branch, and three entries.
    bounds: np.ndarray  # [linear limits]
    scales: np.ndarray  # [limits], as is the next.
    cold_slacks: np.ndarray
    cold: np.ndarray  # [unknowns + 1]: the start when nothing better is known.
    kinds: np.ndarray  # [limits]
    subjects: np.ndarray  # [limits]: a node, an output, or a branch of the grid.
    boxes: int
    branch_count: int
    entry_count: int  # Of the factors, then one for each output, and a last one that is ignored.

    @property
    def unknowns(self) -> int:
        return len(self.cold) - 1

    @property
    def point_size(self) -> int:
        return self.unknowns + len(self.scales) - self.boxes


def build_program(economics: Economics, indexing: Indexing, outputs: Outputs) -> Program:
    grid, nodes = economics.grid, len(indexing.order)
    zero_row, first_output = 4 * nodes + len(outputs.rows), entry_count(indexing.plan)
    ignored = first_output + len(outputs.rows)
    live, no_branch = np.flatnonzero(grid.live), len(grid.ends)

    def entries(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = np.broadcast_arrays(rows, columns)
        found = np.where(rows == columns, first_output + rows - 4 * nodes, ignored)
        inside = np.maximum(rows, columns) < 4 * nodes
        found[inside] = entries_of(indexing.plan, rows[inside], columns[inside])
        return found

    ends = indexing.place[grid.ends[live]]
    apart = ends[:, 0] != ends[:, 1]
    voltages = np.where(
        indexing.is_pinned[:, None], np.inf, economics.voltage_bounds[indexing.order]
    )
    active, reactive = (np.flatnonzero(outputs.rows % 4 == x) for x in (PRICE_P, PRICE_Q))
    boxes: list[tuple] = [
        (MIN_VM, 4 * np.arange(nodes) + MAGNITUDE, zero_row, voltages, indexing.order),
        (MIN_P, 4 * nodes + active, zero_row, outputs.bounds[active], active),
        (MIN_Q, 4 * nodes + reactive, zero_row, outputs.bounds[reactive], reactive),
        (MIN_ANGLE, *(4 * ends[apart].T + ANGLE), economics.angle_bounds[live[apart]], live[apart]),
    ]
    parts = []
    for kind, rows, others, bounds, subjects in boxes:
        branches = subjects if kind == MIN_ANGLE else no_branch
        for side, pair in enumerate([(others, rows), (rows, others)]):
            columns = *pair, branches, kind + side, subjects, (2 * side - 1) * bounds[:, side]
            parts.append(np.stack(np.broadcast_arrays(*columns), 1)[np.isfinite(bounds[:, side])])
    linear = np.concatenate(parts)
    first, second, branches, kinds, subjects = linear[:, :5].T.astype(np.int64)
    touched = entries(np.stack([first, second, first], 1), np.stack([first, second, second], 1))

    own, other, branch = ends.ravel(), ends[:, ::-1].ravel(), np.repeat(live, 2)
    admittances = grid.admittances[live] / indexing.base
    near, far = (admittances[:, [0, 1], columns].ravel() for columns in ([0, 1], [1, 0]))
    ratings = economics.ratings[live].ravel() / indexing.base
    rated = np.isfinite(ratings)
    limits = np.where(rated, len(linear) + np.cumsum(rated) - 1, NOWHERE)
    by_current = grid.branches.by_current.to_numpy(float)[branch]
    a, b, u, v = 4 * own + ANGLE, 4 * other + ANGLE, 4 * own + MAGNITUDE, 4 * other + MAGNITUDE
    pairs = [(a, a), (b, b), (a, b), (a, u), (b, u), (a, v), (b, v), (u, u), (u, v), (v, v)]
    pairs += [(4 * own + price, x) for price in (PRICE_P, PRICE_Q) for x in (a, b, u, v)]
    end_entries = np.stack([entries(*pair) for pair in pairs], axis=1)
    end_entries[own == other, :3] = ignored  # A closed switch can join a branch's two ends.

    rows = 4 * np.arange(nodes)[:, None]
    is_free = np.ones((nodes, 4))
    is_free[indexing.references, ANGLE], is_free[indexing.is_pinned, MAGNITUDE] = 0, 0
    kinds = np.r_[kinds, np.full(rated.sum(), LOADING)]
    shunts = grid.shunts[indexing.order] / indexing.base
    return Program(
        indexing.plan,
        np.stack([shunts.real, shunts.imag], axis=1),
        is_free.ravel(),
        entries(rows + np.array([0, 1, 2, 3, 1, 3]), rows + np.array([0, 1, 2, 3, 2, 2])),
        np.stack([own, other, branch, limits], axis=1),
        np.stack([near.real, near.imag, far.real, far.imag, ratings, by_current], axis=1),
        end_entries.astype(np.uint32),
        outputs.rows,
        outputs.costs,
        np.column_stack([first, second, branches, touched]).astype(np.uint32),
        linear[:, 5].copy(),
        SCALES[kinds],
        COLD_SLACKS[kinds],
        np.r_[indexing.cold.ravel(), outputs.cold, 0.0],
        kinds,
        np.r_[subjects, branch[rated]],
        int((kinds < MIN_ANGLE).sum()),
        no_branch,
        ignored + 1,
    )
