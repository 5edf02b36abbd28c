"""Other ways to solve, or to guess, a grid's scenarios."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from data_gen import acpf
from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.grid import PaperGrid, Scenarios
from dss_tf.power.flow.references import ScenarioSolver, training_grid
from dss_tf.power.read.grids import builtin_net, check_case

if TYPE_CHECKING:
    from pandapower import pandapowerNet

TOLERANCE = 1e-8  # Per unit.
HAS_LIGHTSIM = find_spec("lightsim2grid") is not None


@dataclass(frozen=True)
class Study:
    """Solved scenarios of a built-in case."""

    net: "pandapowerNet"
    grid: PaperGrid
    scenarios: Scenarios
    graph: InteractionGraph
    states: np.ndarray

    @classmethod
    def draw(cls, case: str, count: int, seed: int) -> "Study":
        check_case(case)
        net, grid, rng = builtin_net(case), training_grid(case), np.random.default_rng(seed)
        scenarios, states, _ = acpf.solved_scenarios(grid, count, rng, acpf.LOWEST_VOLTAGE[case])
        return cls(net, grid, scenarios, grid.encode(scenarios), states)


def newton_solver(study: Study) -> Callable[[], np.ndarray]:
    """Our own batched Newton–Raphson, from a flat start."""
    solver = ScenarioSolver(study.grid, TOLERANCE, flat=True)
    return lambda: solver.solve(study.scenarios)[0]


def pandapower_solver(
    study: Study, tolerance: float = TOLERANCE
) -> tuple[Callable[[int], None], Callable[[], np.ndarray], "pandapowerNet"]:
    """A function that loads a scenario by number, one that solves it, and the net that they use."""
    import pandapower

    net, grid, scenarios = copy.deepcopy(study.net), study.grid, study.scenarios

    def load(number: int) -> None:
        power, setpoints = scenarios.load_power[number], scenarios.setpoints[number]
        net.load["p_mw"], net.load["q_mvar"] = power.real, power.imag
        net.gen["p_mw"] = scenarios.generation[number, :-1]
        net.gen["vm_pu"], net.ext_grid["vm_pu"] = np.split(setpoints[grid.generator_buses], [-1])
        net.line["in_service"] = grid.in_service(scenarios.outages[[number]])[0, : grid.lines]

    def solve() -> np.ndarray:
        pandapower.runpp(net, tolerance_mva=tolerance)  # Despite its name, it is per unit.
        angles = np.radians(net.res_bus.va_degree.to_numpy())
        return np.stack([net.res_bus.vm_pu.to_numpy(), angles - angles[grid.slack]], axis=1)

    return load, solve, net


def lightsim_solver(study: Study) -> Callable[[], np.ndarray]:
    grid, scenarios = study.grid, study.scenarios
    inputs = {
        "modify_load_p": scenarios.load_power.real,
        "modify_load_q": scenarios.load_power.imag,
        "modify_gen_p": scenarios.generation,
        "modify_gen_v": scenarios.setpoints[:, grid.generator_buses],
        "set_contingency_lines": ~grid.in_service(scenarios.outages)[:, : grid.lines],
    }
    return lightsim_sweep(study.net, inputs)


def lightsim_sweep(
    net: "pandapowerNet", inputs: Mapping[str, np.ndarray], algorithm: str = "NRSing_KLU"
) -> Callable[[], np.ndarray]:
    """All the scenarios in one call of lightsim2grid's batch solver, at its fastest settings.

    `inputs` has the rows for each of its setters. A scenario that it fails is left at 0.
    """
    from lightsim2grid.algorithm import AlgorithmType
    from lightsim2grid.lightsim2grid_cpp import ScenarioSweepCPP
    from lightsim2grid.network import init_from_pandapower

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = init_from_pandapower(copy.deepcopy(net), pp_orig_file="pandapower_v3")
    model.change_algorithm(getattr(AlgorithmType, algorithm))
    sweep = ScenarioSweepCPP(model)
    sweep.change_algorithm(getattr(AlgorithmType, algorithm))
    sweep.init_from_n_powerflow = True
    inputs = {setter: np.ascontiguousarray(rows) for setter, rows in inputs.items()}
    steps = 100 if algorithm.startswith("FDPF") else 20

    def solve() -> np.ndarray:
        for setter, rows in inputs.items():
            getattr(sweep, setter)(rows)
        sweep.compute(np.ones(len(net.bus), complex), steps, TOLERANCE * net.sn_mva)
        return sweep.get_voltages()

    return solve


def as_states(voltages: np.ndarray, grid: PaperGrid) -> np.ndarray:
    angles = np.angle(voltages * voltages[:, [grid.slack]].conj())
    return np.stack([np.abs(voltages).ravel(), angles.ravel()], axis=1)


def linear_regression(training: Study) -> Callable[[Scenarios], np.ndarray]:
    """Least squares from injections, setpoints and outage flags to the labelled states."""

    def features(scenarios: Scenarios) -> np.ndarray:
        power, in_service = scenarios.load_power, training.grid.in_service(scenarios.outages)
        setpoints = scenarios.setpoints[:, training.grid.generator_buses]
        parts = [power.real, power.imag, scenarios.generation, setpoints, in_service]
        return np.hstack([*parts, np.ones((len(power), 1))])

    inputs = features(training.scenarios)
    weights = np.linalg.lstsq(inputs, training.states.reshape(len(inputs), -1))[0]
    return lambda scenarios: (features(scenarios) @ weights).reshape(-1, 2)
