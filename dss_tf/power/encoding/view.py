"""A `Grid` as the `PaperGrid` that models know: one slack, 100 MVA, and no vector groups."""

from dataclasses import dataclass, replace

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.grid import BASE_MVA, NO_OUTAGE, PaperGrid, Scenarios
from dss_tf.power.model.cases import CaseBuilder, Cases
from dss_tf.power.model.grid import NOWHERE, Grid, branch_table, bus_table, device_table
from dss_tf.power.model.starts import no_load_angles, with_slack_angles

VECTOR_GROUP = np.radians(30)


@dataclass(frozen=True)
class PaperView:
    """The voltage of a grid's node is `factors[node]` times that of `buses[node]`.

    That is exact: slacks merge into one bus, since they stand in fixed ratios, and a winding's
    shift by a multiple of 30° turns everything behind it alike.
    """

    grid: Grid
    paper: PaperGrid
    buses: np.ndarray  # [nodes]
    factors: np.ndarray  # [nodes], complex.
    branches: np.ndarray  # [grid's branches + 1]: the paper grid's, or NO_OUTAGE.

    def encode(self, cases: Cases) -> InteractionGraph:
        """Cases with no island. The slack covers the balance and losses like the base case's."""
        paper, count = self.paper, len(cases.power)
        power = cases.power * self.grid.base_mva
        consumed = np.maximum(-power.real, 0).sum(axis=1)
        base = paper.generation.sum() - paper.load_power.real.sum()
        by_bus = paper.injections(paper.base_case())[0].real
        by_bus[paper.slack] -= paper.generation[-1]
        typical = np.maximum(-by_bus, 0).sum()
        supply = base * consumed / (typical or 1.0) - power.real.sum(axis=1)
        setpoints = np.zeros((count, len(paper.shunts)))
        setpoints[:, self.buses] = cases.setpoints / np.abs(self.factors)
        by_node = replace(paper, load_buses=self.buses, generator_buses=np.array([paper.slack]))
        outages = self.branches[cases.outages]
        return by_node.encode(Scenarios(-power, supply[:, None], setpoints, outages))

    def voltages(self, state: np.ndarray) -> np.ndarray:
        """`[S, nodes]` from a model's `[S × buses, 2]`."""
        state = np.asarray(state, float).reshape(-1, len(self.paper.shunts), 2)
        phasors = state[..., 0] * np.exp(1j * state[..., 1])
        return with_slack_angles(self.grid, phasors[:, self.buses] * self.factors)


def paper_view(grid: Grid, supply: float | None = None, as_listed: bool = False) -> PaperView:
    """`supply` is the slack's MW; without it, the slack balances a grid that has no losses.

    `as_listed` keeps what the paper's datasets do: empty loads, the windings' shifts, and the
    lines whose outage cuts a bus off.
    """
    slack = int(grid.slacks.node.iloc[0])
    own = ~grid.is_slack | (np.arange(grid.nodes) == slack)
    buses = (np.cumsum(own) - 1)[np.where(own, np.arange(grid.nodes), slack)]
    reference = grid.slack_angles[slack]
    turns = np.round(np.nan_to_num(no_load_angles(grid) - reference) / VECTOR_GROUP)
    factors = np.exp(1j * (reference + turns * VECTOR_GROUP * (not as_listed)))
    at_slacks = grid.setpoints * np.exp(1j * grid.slack_angles) / grid.setpoints[slack]
    factors[grid.is_slack] = at_slacks[grid.is_slack]

    order, lines = _lines_first(grid, as_listed)
    at_ends = factors[grid.ends[order]]
    shunts = np.zeros(own.sum(), complex)
    np.add.at(shunts, buses, grid.shunts * np.abs(factors) ** 2)
    devices = grid.devices[grid.devices.node != NOWHERE]
    power = ((devices.p_mw + 1j * devices.q_mvar) * devices.scaling * devices.sign).to_numpy()
    is_generator = (devices.vm_pu.notna() & devices.va_degree.isna()).to_numpy()
    is_load = devices.vm_pu.isna().to_numpy() & ((power != 0) | as_listed)
    supply = -power.real.sum() if supply is None else supply
    places = buses[devices.node]
    paper = PaperGrid(
        ends=buses[grid.ends[order]],
        admittances=grid.admittances[order]
        * (grid.base_mva * at_ends.conj()[:, :, None] * at_ends[:, None, :]),
        shunts=shunts * grid.base_mva,
        load_buses=places[is_load],
        load_power=-power[is_load],
        generator_buses=np.append(places[is_generator], buses[slack]),
        generation=np.append(power[is_generator].real, supply),
        setpoints=grid.setpoints[own],
        slack=int(buses[slack]),
        lines=lines,
    )
    branches = np.full(len(grid.ends) + 1, NO_OUTAGE)
    branches[order] = np.arange(len(order))
    return PaperView(grid, paper, buses, factors, branches)


def _lines_first(grid: Grid, every_line: bool) -> tuple[np.ndarray, int]:
    """The live branches, led by the lines whose loss cuts nothing off, and how many those are."""
    builder, live = CaseBuilder(grid), np.flatnonzero(grid.live)
    chosen = grid.branches.kind.isin(["line", "branch"]).to_numpy()[live]
    if not every_line:
        parts = np.array_split(live[:, None], 1 + len(live) * grid.nodes // 2**24)
        chosen &= np.concatenate([builder.supplied(part).all(axis=1) for part in parts])
    return np.concatenate([live[chosen], live[~chosen]]), int(chosen.sum())


def grid_behind(paper: PaperGrid) -> Grid:
    """The grid behind a stored one, with one device a bus, and no names or ratings."""
    nodes, power = np.arange(len(paper.shunts)), paper.injections(paper.base_case())[0]
    held = np.where(paper.setpoints > 0, paper.setpoints, np.nan)
    devices = device_table("bus", nodes, node=nodes, p_mw=power.real, q_mvar=power.imag, vm_pu=held)
    devices["va_degree"] = np.where(nodes == paper.slack, 0, np.nan)
    shifts = np.angle(paper.admittances[:, 0, 1] * paper.admittances[:, 1, 0].conj()) / 2
    near, far = paper.ends.T
    branches = branch_table("branch", range(len(near)), from_node=near, to_node=far, shift=shifts)
    admittances, shunts = (paper.admittances / BASE_MVA).copy("C"), paper.shunts / BASE_MVA
    return Grid("grid", BASE_MVA, bus_table(nodes), branches, admittances, shunts, devices)
