"""The paper's view of a grid, as datasets store it, and its scenarios as graphs (appendix D)."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.model import ac
from dss_tf.power.model.cases import supplied_nodes
from dss_tf.power.model.grid import NO_OUTAGE

BASE_MVA = 100.0  # Of every per-unit figure, whatever base the grid came with.
# B's columns, as in the authors' data: net P in MW, −Qd in MVAr at PQ buses, a flag on PQ
# buses, the voltage setpoint of the others, and a flag on the slack.
ACTIVE, REACTIVE, IS_PQ, SETPOINT, IS_SLACK = range(5)
GRID_FILE = "grid.npz"  # What a dataset keeps beside its scenarios.
OUTAGE_ODDS = (0.5, 0.25, 0.25)  # Of no, one and two lines out, as in the paper.
LINES_AN_OUTAGE, ATTEMPTS = 30, 20


@dataclass(frozen=True)
class Scenarios:
    load_power: np.ndarray  # [S, loads], complex, in MVA.
    generation: np.ndarray  # [S, generators], in MW.
    setpoints: np.ndarray  # [S, buses]; 0 at PQ buses.
    outages: np.ndarray  # [S, any]: branches out of service, or NO_OUTAGE.

    def of(self, chosen: np.ndarray) -> "Scenarios":
        return Scenarios(*(rows[chosen] for rows in vars(self).values()))


@dataclass(frozen=True)
class PaperGrid:
    """Admittances are in MVA at 1 per unit, that is, per unit × 100."""

    ends: np.ndarray  # [branches, 2]: the from and to buses.
    admittances: np.ndarray  # [branches, 2, 2], complex: each branch's own bus matrix.
    shunts: np.ndarray  # [buses], complex.
    load_buses: np.ndarray
    load_power: np.ndarray  # Complex.
    generator_buses: np.ndarray  # The slack's among them.
    generation: np.ndarray  # The slack's is what it supplies in the base case.
    setpoints: np.ndarray  # [buses]; 0 at PQ buses.
    slack: int
    lines: int  # The first branches, which outages choose from. The others are transformers.

    def __post_init__(self) -> None:
        if not 0 <= self.slack < len(self.shunts) or not self.setpoints[self.slack] > 0:
            raise InputError("The grid has no slack bus with a voltage setpoint.")

    def base_case(self) -> Scenarios:
        rows = (self.load_power, self.generation, self.setpoints, np.array([NO_OUTAGE]))
        return Scenarios(*(row[None] for row in rows))

    def in_service(self, outages: np.ndarray) -> np.ndarray:
        """`[S, branches]`."""
        return (outages[:, :, None] != np.arange(len(self.ends))).all(axis=1)

    def is_connected(self, outages: np.ndarray) -> np.ndarray:
        """`[S]`: whether every bus still reaches the slack."""
        slacks = np.array([self.slack])
        return np.asarray(supplied_nodes(self.ends, len(self.shunts), slacks, outages).all(axis=1))

    def injections(self, scenarios: Scenarios) -> np.ndarray:
        """`[S, buses]`, complex, in MVA."""
        power = np.zeros(scenarios.setpoints.shape, complex)
        np.add.at(power.T, self.generator_buses, scenarios.generation.T)
        np.subtract.at(power.T, self.load_buses, scenarios.load_power.T)
        return power

    def encode(self, scenarios: Scenarios) -> InteractionGraph:
        """A is the bus admittance matrix as (|Y| × 100, arg Y), with its diagonal."""
        buses, count = len(self.shunts), len(scenarios.outages)
        pairs = (self.ends[:, :, None] * buses + self.ends[:, None, :]).reshape(-1, 4)
        diagonal = np.arange(buses) * (buses + 1)
        keys = np.union1d(pairs, diagonal)
        places = (np.repeat(np.arange(len(pairs)), 4), np.searchsorted(keys, pairs.ravel()))
        stamps = sp.csr_array((self.admittances.ravel(), places), shape=(len(pairs), len(keys)))
        matrices = self.in_service(scenarios.outages).astype(float) @ stamps
        matrices[:, np.searchsorted(keys, diagonal)] += self.shunts
        scenario, slot = np.nonzero(matrices)
        values, shift = matrices[scenario, slot], scenario * buses

        power, is_pq = self.injections(scenarios), scenarios.setpoints == 0
        is_slack = np.broadcast_to(np.arange(buses) == self.slack, power.shape)
        nodes = np.stack([power.real, power.imag * is_pq, is_pq, scenarios.setpoints, is_slack], -1)
        senders, receivers = keys[slot] // buses + shift, keys[slot] % buses + shift
        edges, sizes = np.stack([np.abs(values), np.angle(values)], axis=1), np.full(count, buses)
        return InteractionGraph(senders, receivers, edges, nodes.reshape(-1, 5), sizes)

    def branch_flows(self, state: np.ndarray, outages: np.ndarray) -> np.ndarray:
        """The complex power into each branch at its from end, `[S, branches]`, in MVA."""
        voltages = (state[:, 0] * np.exp(1j * state[:, 1])).reshape(len(outages), -1)
        (own, mutual), (near, far) = self.admittances[:, 0].T, self.ends.T
        power = ac.end_flow(own, mutual, voltages[:, near], voltages[:, far])[1]
        return power * self.in_service(outages)


def write_grid(folder: Path, grid: PaperGrid) -> None:
    np.savez(folder / GRID_FILE, **vars(grid))


def read_grid(folder: Path) -> PaperGrid:
    path = folder / GRID_FILE
    try:
        with np.load(path) as stored:
            return PaperGrid(**{name: array[()] for name, array in stored.items()})
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, truncated or not a grid: {error}") from error


def draw_scenarios(
    grid: PaperGrid, count: int, rng: np.random.Generator, odds: Sequence[float] = OUTAGE_ODDS
) -> Scenarios:
    """The paper's time series are not available, so loads and dispatch vary about the base case."""
    base, level = grid.load_power, rng.uniform(0.7, 1.1, (count, 1))
    active, reactive = rng.uniform(0.8, 1.2, (2, count, len(base)))
    load_power = level * (active * base.real + 1j * reactive * base.imag)

    generation = grid.generation * rng.uniform(0.7, 1.3, (count, len(grid.generation)))
    if abs(base.real.sum()) > np.abs(base.real).sum() / 2:
        total = grid.generation.sum() * load_power.real.sum(axis=1) / base.real.sum()
        generation *= (total / generation.sum(axis=1))[:, None]
    else:  # Small generators cancel much of the load, and ratios of totals mean nothing.
        generation *= level
    shifts = rng.uniform(-0.005, 0.005, (count, len(grid.setpoints))) * (grid.setpoints > 0)

    lines = max(grid.lines, 1)
    first = rng.integers(lines, size=count)
    gaps = rng.integers(1, max(lines, 2), size=(len(odds) - 2, count))
    taken = rng.choice(len(odds), size=(count, 1), p=odds) > np.arange(len(odds) - 1)
    taken &= grid.lines > 0  # A radial grid has no line to spare.
    outages = np.where(taken, np.vstack([first, (first + gaps) % lines]).T, NO_OUTAGE)
    return Scenarios(load_power, generation, grid.setpoints + shifts, outages)


def draw_connected(grid: PaperGrid, count: int, rng: np.random.Generator) -> Scenarios:
    """Scenarios for training. Islands are the only fault that shows without a solve.

    Nearly all of a model's error is beside an outage, so training sees more of them than a
    dataset holds: up to two on a small grid, and up to one line in thirty on a large one.
    """
    weights = np.arange(1, max(2, grid.lines // LINES_AN_OUTAGE) + 2) ** 2.0
    odds = list(weights / weights.sum())
    for attempt in range(ATTEMPTS):
        drawn = draw_scenarios(grid, (count + 8) * (3 + 2 * attempt) // 2, rng, odds)
        kept = np.flatnonzero(grid.is_connected(drawn.outages))
        if len(kept) >= count:
            return drawn.of(kept[:count])
    raise InputError("Almost every scenario leaves some bus of this grid cut off from the slack.")
