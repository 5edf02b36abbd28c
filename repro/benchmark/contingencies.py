"""The part of `repro.speed` that times `solve_power_flow` against other tools, and on two cores."""

import copy
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import dss_tf
from dss_tf.power.flow.batches import ModelSource
from dss_tf.power.flow.solve import solve_power_flow, write_power_flow
from dss_tf.power.model.cases import CaseBuilder
from dss_tf.power.model.grid import NO_OUTAGE, Grid
from dss_tf.power.read.grids import builtin_net, open_network
from dss_tf.power.read.pandapower_nets import quietly
from repro.common.results import Results
from repro.common.timing import interleaved, spread
from repro.peers.feeders import Feeder
from repro.peers.grids import TOLERANCE, lightsim_sweep

if TYPE_CHECKING:
    from pandapower import pandapowerNet

CASES = ("case118", "case1354pegase")
OURS, WITH_NETWORK = "solve_power_flow", "solve_power_flow, network start"
FEEDER_BUSES, HOURS, N_1_SCENARIOS = (100, 1000), 8760, 20
SCENARIOS, SEED, SECOND_OUTAGE = 10_000, 7, 0.25
# The slow contenders solve the first scenarios only.
PANDAPOWER_SCENARIOS, NETWORK_VOLTAGES = 20, 500_000
LIGHTSIM_ALGORITHMS = ("NRSing_KLU", "FDPF_XB_KLU")
Voltages = np.ndarray | tuple[pd.DataFrame, pd.DataFrame] | dict[str, np.ndarray]
Solve = Callable[[], Voltages]


@dataclass(frozen=True)
class Contingencies:
    """Injections as in `encoding.grid`. One line is out, or two, and never so as to leave
    an island, which lightsim2grid skips at its fastest settings."""

    net: "pandapowerNet"
    grid: Grid
    values: dict[tuple[str, str], np.ndarray]  # [scenarios, elements], by table and column.
    lines_out: np.ndarray  # [scenarios, lines]

    @classmethod
    def draw(cls, case: str, count: int, seed: int = SEED) -> "Contingencies":
        net, rng = builtin_net(case), np.random.default_rng(seed)
        grid, level = open_network(net), rng.uniform(0.7, 1.1, (count, 1))

        def about(column: pd.Series, spread: float) -> np.ndarray:
            return column.to_numpy() * rng.uniform(1 - spread, 1 + spread, (count, len(column)))

        values = {("load", name): level * about(net.load[name], 0.2) for name in ("p_mw", "q_mvar")}
        generation = about(net.gen.p_mw, 0.3)
        total = net.gen.p_mw.sum() * values["load", "p_mw"].sum(axis=1) / net.load.p_mw.sum()
        values["gen", "p_mw"] = generation * (total / generation.sum(axis=1))[:, None]
        values["gen", "vm_pu"] = about(net.gen.vm_pu, 0.005)

        outages, redraw = np.zeros((count, 2), int), np.arange(count)
        builder, is_single = CaseBuilder(grid), rng.random(count) >= SECOND_OUTAGE
        while len(redraw):
            outages[redraw] = rng.integers(len(net.line), size=(len(redraw), 2))
            outages[is_single, 1] = NO_OUTAGE
            drawn = outages[redraw]
            redraw = redraw[~builder.supplied(drawn).all(axis=1) | (drawn[:, 0] == drawn[:, 1])]
        lines_out = (outages[:, :, None] == np.arange(len(net.line))).any(axis=1)
        return cls(net, grid, values, lines_out)

    def table(self) -> pd.DataFrame:
        parts = [
            pd.DataFrame(rows, columns=[f"{kind}.{x}.{name}" for x in self.net[kind].index])
            for (kind, name), rows in self.values.items()
        ]
        ids = self.net.line.index.to_numpy()
        outages = [" + ".join(f"line {x}" for x in ids[out]) for out in self.lines_out]
        return pd.concat(parts, axis=1).assign(outage=outages)

    def lightsim(self, algorithm: str) -> Solve:
        def with_slack(rows: np.ndarray, value: float) -> np.ndarray:
            return np.pad(rows, [(0, 0), (0, 1)], constant_values=value)

        inputs = {
            "modify_load_p": self.values["load", "p_mw"],
            "modify_load_q": self.values["load", "q_mvar"],
            "modify_gen_p": with_slack(self.values["gen", "p_mw"], 0),
            "modify_gen_v": with_slack(self.values["gen", "vm_pu"], self.net.ext_grid.vm_pu.item()),
            "set_contingency_lines": self.lines_out,
        }
        return lightsim_sweep(self.net, inputs, algorithm)

    def pandapower(self, count: int) -> Solve:
        import pandapower

        net = copy.deepcopy(self.net)

        def solve_one(number: int) -> np.ndarray:
            for (kind, name), rows in self.values.items():
                net[kind][name] = rows[number]
            net.line["in_service"] = ~self.lines_out[number]
            try:
                with quietly():
                    pandapower.runpp(net, tolerance_mva=TOLERANCE)  # Per unit, despite its name.
            except pandapower.LoadflowNotConverged:
                return np.zeros(len(net.bus))
            return _phasors((net.res_bus.vm_pu, net.res_bus.va_degree))

        solve_one(0)  # It compiles.
        return lambda: np.array([solve_one(number) for number in range(count)])


def _ours(grid: Grid, table: pd.DataFrame, model: ModelSource) -> Voltages:
    """The whole public call, from the table to the tables of voltages."""
    result = solve_power_flow(grid, table, tol=TOLERANCE, model=model, threads=1)
    return result.vm_pu, result.va_degree


def two_cores(results: Results, grid: Grid, scenarios: int, rounds: int = 3) -> None:
    """An N-1 study on one core and on two, in turns: to its worst cases, and to its report."""
    table = pd.DataFrame({"load.*.scaling": np.linspace(0.9, 1.02, scenarios)})

    def in_memory(threads: int, _: int) -> pd.DataFrame:
        with _on_cores(threads):
            return solve_power_flow(grid, table, "n-1", threads=threads).worst

    def written(threads: int, _: int) -> None:
        with _on_cores(threads), tempfile.TemporaryDirectory() as out:
            write_power_flow(out, grid, table, "n-1", brief=True, threads=threads)

    with tempfile.TemporaryDirectory() as out:
        write_power_flow(out, grid, table[:1], [grid.branches.index[0]])  # It loads the code.
    for name, study in {OURS: in_memory, "write_power_flow": written}.items():
        turns = {f"{name}, {x} of 2 cores": partial(study, x) for x in (1, 2)}
        times = [interleaved(turns, rounds=1, warm_up=False) for _ in range(rounds)]
        figures = {x: spread(np.concatenate([own[x] for own in times])) for x in turns}
        slowest = next(iter(figures.values()))["time ms"]
        for method, own in figures.items():
            dataset = f"{grid.name}, {scenarios} scenarios × N-1"
            results.add(dataset, method, own | {"speed-up": slowest / own["time ms"]})


@contextmanager
def _on_cores(count: int) -> Iterator[None]:
    """`repro.speed` pins this process to one core, so more are borrowed from its parent."""
    if count == 1 or sys.platform != "linux":
        yield
        return
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(os.getppid()))[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def _phasors(answer: Voltages) -> np.ndarray:
    if isinstance(answer, dict):
        return answer["u_pu"] * np.exp(1j * answer["u_angle"])
    if isinstance(answer, tuple):
        return np.nan_to_num(answer[0].to_numpy() * np.exp(1j * np.radians(answer[1].to_numpy())))
    return np.array(answer)


def contingencies(
    results: Results,
    threads: int = 1,
    cases: Sequence[str] = CASES,
    count: int = SCENARIOS,
    feeders: Sequence[int] = FEEDER_BUSES,
) -> None:
    """Every contender has read the grid beforehand, and uses one thread unless it says so."""
    for case in cases:
        drawn, dataset = Contingencies.draw(case, count), f"{case}, outages"
        table = drawn.table()
        contenders: dict[str, Solve] = {OURS: partial(_ours, drawn.grid, table, None)}
        few = table[: NETWORK_VOLTAGES // drawn.grid.nodes]
        model = dss_tf.load("grid")
        contenders[WITH_NETWORK] = partial(_ours, drawn.grid, few, model)
        for solve in contenders.values():
            solve()
        contenders |= {f"lightsim2grid, {x}": drawn.lightsim(x) for x in LIGHTSIM_ALGORITHMS}
        contenders["pandapower"] = drawn.pandapower(min(count, PANDAPOWER_SCENARIOS))
        _time(results, dataset, contenders)
    two_cores(results, open_network(cases[-1]), min(count, N_1_SCENARIOS))
    for buses in feeders:
        feeder = Feeder.draw(buses, min(count, HOURS), SEED)
        contenders = {OURS: partial(_ours, open_network(feeder.net()), feeder.table(), None)}
        for method in ("iterative_current", "newton_raphson"):
            contenders[f"power-grid-model, {method}"] = feeder.power_grid_model(method, TOLERANCE)
        for solve in contenders.values():
            solve()
        _time(results, f"{buses:,} buses, no outages", contenders)


def _time(results: Results, dataset: str, contenders: dict[str, Solve]) -> None:
    answers: dict[str, Voltages] = {}
    turns = {name: partial(_keep, answers, name, solve) for name, solve in contenders.items()}
    times = interleaved(turns, rounds=5, warm_up=False)
    ours = _phasors(answers[OURS])
    for name, answer in answers.items():
        results.add(dataset, name, _figures(times[name], _phasors(answer), ours))


def _keep(answers: dict[str, Voltages], name: str, solve: Solve, _: int) -> None:
    answers[name] = solve()


def _figures(times: np.ndarray, voltages: np.ndarray, ours: np.ndarray) -> dict[str, float]:
    """lightsim2grid puts the slack's angle at 0, so angles are compared from the first bus's."""
    solved = voltages.any(axis=1)
    both = np.flatnonzero(solved & ours[: len(voltages)].any(axis=1))
    first, second = (x * np.sign(x[:, :1]).conj() for x in (voltages[both], ours[both]))
    figures = spread(times / len(voltages))
    return figures | {
        "scenarios a second": 1e3 / figures["time ms"],
        "scenarios": len(voltages),
        "converged": solved.sum(),
        "largest difference": np.abs(first - second).max(),
    }
