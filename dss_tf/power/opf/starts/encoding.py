"""A grid's cases as a learner's inputs, and which numbers of a point it predicts."""

import hashlib

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.model.grid import NO_OUTAGE
from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.program import LOADING, SCALES
from dss_tf.power.opf.solver import OpfSolver

MOST_MARGINS = 512  # Predicting the slackest limits of a large grid would cost more than it saves.


def fingerprint(solver: OpfSolver) -> str:
    """Of all that decides what a point's numbers mean. Loads, costs and bounds may differ."""
    program, grid = solver.program, solver.economics.grid
    parts = [grid.ends, solver.outputs.owners, solver.economics.unit_nodes]
    parts += (
        program.limits.kinds[program.limits.boxes :],
        program.limits.subjects[program.limits.boxes :],
    )
    return hashlib.sha256(repr([part.tolist() for part in parts]).encode()).hexdigest()[:16]


def switched_off(solver: OpfSolver, demands: Demands) -> np.ndarray:
    """`[S, branches]`: 1 where a branch is out."""
    off = np.zeros((len(demands.outages), solver.program.branch_count + 1), np.float32)
    off[np.arange(len(off))[:, None], demands.outages] = 1
    return off[:, :NO_OUTAGE]


def network_inputs(solver: OpfSolver, demands: Demands) -> dict[str, np.ndarray]:
    return {"power": demands.power.astype(np.float32), "off": switched_off(solver, demands)}


def homes(solver: OpfSolver) -> np.ndarray:
    """`[point size]`: the node that each number of a point is at, or nearest to."""
    program, grid = solver.program, solver.economics.grid
    at_outputs = solver.indexing.order[program.output_rows // 4]
    at_limits = grid.ends[program.limits.subjects[program.limits.boxes :], 0]
    return np.r_[np.repeat(np.arange(grid.nodes), 4), at_outputs, at_limits]


def base_point(solver: OpfSolver) -> np.ndarray:
    optima = solver.solve(solver.base_demands)
    if not optima.attempts.converged[0]:
        raise InputError("The grid's own loads have no optimum to learn from. Try `dss opf` on it.")
    return optima.attempts.points[0]


def predicted_columns(solver: OpfSolver, point: np.ndarray) -> np.ndarray:
    """The unknowns, and the margins of the limits that `point` is closest to."""
    program = solver.program
    kinds, margins = program.limits.kinds[program.limits.boxes :], point[program.unknowns :]
    room = np.full(len(kinds), np.inf)  # The margin of an idle branch.
    room[kinds == LOADING] = program.ends.values[program.ends.places[:, 3] >= 0, 4] / 2
    room[kinds != LOADING] = (
        abs(program.limits.bounds[program.limits.boxes :]) / SCALES[kinds[kinds != LOADING]]
    )
    used = 1 - margins / np.maximum(room, 1e-6)
    used = np.where(kinds == LOADING, np.sqrt(used.clip(0)), used)
    tightest = np.argsort(-used, kind="stable")[:MOST_MARGINS]
    tightest = tightest[(kinds[tightest] == LOADING) | (used[tightest] > 0.5)]
    return np.r_[np.arange(program.unknowns), program.unknowns + np.sort(tightest)]
