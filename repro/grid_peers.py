"""Other ways to solve, or to guess, a grid's scenarios."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from data_gen import acpf
from dss_tf.classical.grid import BASE_MVA, Grid, Scenarios
from dss_tf.classical.pandapower_grids import builtin_network, grid_from_pandapower
from dss_tf.graph import InteractionGraph

TOLERANCE = 1e-8  # Per unit.
HAS_LIGHTSIM = find_spec("lightsim2grid") is not None


@dataclass(frozen=True)
class Study:
    """Solved scenarios of a built-in case."""

    network: Any
    grid: Grid
    scenarios: Scenarios
    graph: InteractionGraph
    states: np.ndarray

    @classmethod
    def draw(cls, case: str, count: int, seed: int) -> "Study":
        network = builtin_network(case)
        grid, rng = grid_from_pandapower(network), np.random.default_rng(seed)
        scenarios, states, _ = acpf.solved_scenarios(grid, count, rng, acpf.LOWEST_VOLTAGE[case])
        return cls(network, grid, scenarios, grid.encode(scenarios), states)


def pandapower_solver(
    study: Study, tolerance: float = TOLERANCE
) -> tuple[Callable[[int], None], Callable[[], np.ndarray], Any]:
    """A function that loads a scenario by number, one that solves it, and the network they use."""
    import pandapower

    net, grid, scenarios = copy.deepcopy(study.network), study.grid, study.scenarios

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
    """All the scenarios in one call of lightsim2grid's batch solver, at its fastest settings."""
    from lightsim2grid.algorithm import AlgorithmType
    from lightsim2grid.lightsim2grid_cpp import ScenarioSweepCPP
    from lightsim2grid.network import init_from_pandapower

    grid, scenarios = study.grid, study.scenarios
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = init_from_pandapower(copy.deepcopy(study.network), pp_orig_file="pandapower_v3")
    sweep = ScenarioSweepCPP(model)
    sweep.change_algorithm(AlgorithmType.NRSing_KLU)
    sweep.init_from_n_powerflow = True
    settings = [
        (sweep.modify_load_p, scenarios.load_power.real),
        (sweep.modify_load_q, scenarios.load_power.imag),
        (sweep.modify_gen_p, scenarios.generation),
        (sweep.modify_gen_v, scenarios.setpoints[:, grid.generator_buses]),
        (sweep.set_contingency_lines, ~grid.in_service(scenarios.outages)[:, : grid.lines]),
    ]
    settings = [(apply, np.ascontiguousarray(rows)) for apply, rows in settings]

    def solve() -> np.ndarray:
        for apply, rows in settings:
            apply(rows)
        sweep.compute(np.ones(len(grid.shunts), complex), 20, TOLERANCE * BASE_MVA)
        return sweep.get_voltages()

    return solve


def as_states(voltages: np.ndarray, grid: Grid) -> np.ndarray:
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
