"""Grids to train on, and the solutions of their scenarios, in the paper's encoding."""

import numpy as np

from dss_tf.errors import InputError
from dss_tf.instances import Instances
from dss_tf.power.encoding.grid import ATTEMPTS, BASE_MVA, PaperGrid, Scenarios, draw_connected
from dss_tf.power.encoding.view import grid_behind, paper_view
from dss_tf.power.flow.iterations import Stopping, blank_outcome, newton
from dss_tf.power.flow.operating import walk_angles
from dss_tf.power.flow.solver import FlowSolver
from dss_tf.power.model.cases import Cases, distinct
from dss_tf.power.model.grid import Grid
from dss_tf.power.model.wiring import require_plain
from dss_tf.power.read.grids import CASES, GridLike, open_network

FLAT_STEPS = 15


def base_supply(grid: Grid) -> float:
    """The MW that the slacks supply in the base case, losses included."""
    solver = FlowSolver(grid)
    if not (base := solver.solve(solver.builder.base_case())).converged[0]:
        raise InputError("The grid's base case does not converge, so its scenarios would not.")
    return float(base.slack_power.real.sum())


def training_grid(source: GridLike) -> PaperGrid:
    """A grid to draw scenarios on. The paper's two cases are as in its datasets."""
    require_plain(grid := open_network(source))
    is_papers = isinstance(source, str) and source in CASES
    return paper_view(grid, base_supply(grid), as_listed=is_papers).paper


class ScenarioSolver:
    """With `flat` it is the paper's plain Newton–Raphson, from which large grids diverge."""

    def __init__(self, grid: PaperGrid, tol: float = 1e-10, flat: bool = False) -> None:
        self.grid, self.flat = grid, flat
        self.solver = FlowSolver(grid_behind(grid), tol)

    def solve(self, scenarios: Scenarios) -> tuple[np.ndarray, np.ndarray]:
        """|V| and the angle from the slack's, `[S × buses, 2]`, and which scenarios converged."""
        grid, solver, count = self.grid, self.solver, len(scenarios.outages)
        outages = distinct(scenarios.outages.astype(np.int64))  # A line may be drawn twice.
        supplied = solver.builder.supplied(outages)
        power, setpoints = grid.injections(scenarios) / BASE_MVA, scenarios.setpoints.copy()
        outputs = np.zeros((count, len(solver.grid.unit_rows)), complex)
        cases = Cases(power, setpoints, supplied, outages, outputs=outputs)
        if self.flat:
            outcome = blank_outcome(solver.equations, cases)
            outcome.voltages[:], stopping = 1, Stopping(solver.tol, FLAT_STEPS)
            newton(solver.equations, cases, np.arange(count), stopping, outcome)
            voltages, converged = outcome.voltages, outcome.mismatch < solver.tol
        else:
            solved = solver.solve(cases)
            voltages, converged = solved.voltages, solved.converged
        angles = np.angle(voltages)
        if len(wide := np.flatnonzero((voltages.real < 0).any(axis=1))):
            unshifted = np.zeros(len(grid.ends))
            angles[wide] = walk_angles(solver.grid, voltages[wide], outages[wide], unshifted)[0]
        magnitudes = np.where(setpoints > 0, setpoints, np.abs(voltages))
        state = np.stack([magnitudes.ravel(), angles.ravel()], axis=1)
        return state, converged & supplied.all(axis=1)


def draw_solved(
    solver: ScenarioSolver, count: int, lowest_voltage: float, rng: np.random.Generator
) -> Instances:
    """Scenarios for training with labels. Like a dataset's, they converge above some voltage."""
    for attempt in range(ATTEMPTS):
        drawn = draw_connected(solver.grid, (count + 8) * (5 + 4 * attempt) // 4, rng)
        state, converged = solver.solve(drawn)
        state = state.reshape(len(converged), -1, 2)
        kept = np.flatnonzero(converged & (state[..., 0].min(axis=1) >= lowest_voltage))[:count]
        if len(kept) == count:
            return Instances(solver.grid.encode(drawn.of(kept)), state[kept].reshape(-1, 2))
    raise InputError("Almost no new scenario of this grid converges to voltages like the stored.")
