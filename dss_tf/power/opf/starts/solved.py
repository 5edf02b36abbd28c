"""Starts from the cases that a study has already solved."""

import numpy as np

from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import switched_off

MOST_CASES, MOST_NUMBERS = 2048, 2**24  # Kept at a time.
TOTAL_WEIGHT = 3.0  # Every price depends on the total load, so a neighbour must match it.
OUTAGE_WEIGHT, MOST_FEATURES = 0.3, 512


class SolvedCases:
    """The latest optima, with what distinguishes their cases."""

    def __init__(self, solver: OpfSolver, count: int) -> None:
        size, nodes = solver.program.point_size, solver.nodes
        capacity = min(count, MOST_CASES, max(64, MOST_NUMBERS // size))
        self.solver, self.seen = solver, 0
        self._points = np.empty((capacity, size), np.float32)
        self._inputs = np.empty((capacity, 3 * nodes + 1 + solver.program.branch_count), np.float32)

    @property
    def points(self) -> np.ndarray:
        return self._points[: self.seen]

    @property
    def inputs(self) -> np.ndarray:
        return self._inputs[: self.seen]

    def inputs_of(self, demands: Demands) -> np.ndarray:
        """The total load, the powers, the held voltages and the outages."""
        total = demands.power[:, ::2].sum(axis=1, keepdims=True)
        parts = total, demands.power, 30 * demands.voltages, switched_off(self.solver, demands)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def add(self, demands: Demands, points: np.ndarray) -> None:
        places = (self.seen + np.arange(len(points))) % len(self._points)
        self._points[places], self._inputs[places] = points, self.inputs_of(demands)
        self.seen += len(points)


class Features:
    """The inputs that varied among the solved cases, in units that make distances meaningful."""

    def __init__(self, solved: SolvedCases) -> None:
        inputs, outages = solved.inputs, solved.solver.program.branch_count
        spread, weights = inputs.std(axis=0), np.full(inputs.shape[1], OUTAGE_WEIGHT, np.float32)
        loads = slice(1, len(spread) - outages)
        weights[0] = TOTAL_WEIGHT / max(spread[0], 1e-6)
        weights[loads] = 1 / max(float(np.linalg.norm(spread[loads])), 1e-6)
        varied = np.flatnonzero(np.ptp(inputs, axis=0) > 0)
        self.columns = varied[
            np.argsort(-(spread * weights)[varied], kind="stable")[:MOST_FEATURES]
        ]
        self.mean, self.weights = inputs.mean(axis=0)[self.columns], weights[self.columns]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs[:, self.columns] - self.mean) * self.weights


class Nearest:
    """The optimum of the most similar case."""

    name, barrier, cost = "nearest", 1e-5, 0.3

    def __init__(self, solved: SolvedCases) -> None:
        self.solved = solved

    def fit(self) -> None:
        self.features = Features(self.solved)

    def predict(self, demands: Demands) -> np.ndarray:
        known, asked = map(self.features, (self.solved.inputs, self.solved.inputs_of(demands)))
        closeness = asked @ known.T
        closeness -= 0.5 * np.square(known).sum(axis=1)
        return self.solved.points[closeness.argmax(axis=1)]
