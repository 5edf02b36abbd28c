"""A `Network` as the `Grid` that models know: one slack, 100 MVA, and no vector groups."""

from dataclasses import dataclass, replace

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.cases import CaseBuilder, Cases
from dss_tf.power.encoding.grid import NO_OUTAGE, Grid, Scenarios
from dss_tf.power.flow.solver import FAILED, FlowSolver
from dss_tf.power.flow.starts import no_load_angles, with_slack_angles
from dss_tf.power.network import NOWHERE, Network

VECTOR_GROUP = np.radians(30)


@dataclass(frozen=True)
class NetworkGrid:
    """The voltage of a network's node is `factors[node]` times that of `buses[node]`.

    That is exact: slacks merge into one bus, since they stand in fixed ratios, and a winding's
    shift by a multiple of 30° turns everything behind it alike.
    """

    network: Network
    grid: Grid
    buses: np.ndarray  # [nodes]
    factors: np.ndarray  # [nodes], complex.
    branches: np.ndarray  # [network's branches + 1]: the grid's, or NO_OUTAGE.

    def encode(self, cases: Cases) -> InteractionGraph:
        """Cases with no island. The slack covers the balance and losses like the base case's."""
        grid, count = self.grid, len(cases.power)
        power = cases.power * self.network.base_mva
        consumed = np.maximum(-power.real, 0).sum(axis=1)
        base = self.grid.generation.sum() - self.grid.load_power.real.sum()
        typical = np.maximum(-_net_power(grid), 0).sum()
        supply = base * consumed / (typical or 1.0) - power.real.sum(axis=1)
        setpoints = np.zeros((count, len(grid.shunts)))
        setpoints[:, self.buses] = cases.setpoints / np.abs(self.factors)
        by_node = replace(grid, load_buses=self.buses, generator_buses=np.array([grid.slack]))
        outages = self.branches[cases.outages]
        return by_node.encode(Scenarios(-power, supply[:, None], setpoints, outages))

    def voltages(self, state: np.ndarray) -> np.ndarray:
        """`[S, nodes]` from a model's `[S × buses, 2]`."""
        state = np.asarray(state, float).reshape(-1, len(self.grid.shunts), 2)
        phasors = state[..., 0] * np.exp(1j * state[..., 1])
        return with_slack_angles(self.network, phasors[:, self.buses] * self.factors)


def _net_power(grid: Grid) -> np.ndarray:
    """At each bus, leaving out the slack's own supply."""
    size = len(grid.shunts)
    produced = np.bincount(grid.generator_buses[:-1], grid.generation[:-1], size)
    return produced - np.bincount(grid.load_buses, grid.load_power.real, size)


def as_grid(network: Network) -> NetworkGrid:
    base = FlowSolver(network).solve(CaseBuilder(network).base_case())
    if base.methods[0] == FAILED:
        raise InputError("The grid's base case does not converge, so its scenarios would not.")
    slack = int(network.slacks.node.iloc[0])
    own = ~network.is_slack | (np.arange(network.nodes) == slack)
    buses = (np.cumsum(own) - 1)[np.where(own, np.arange(network.nodes), slack)]
    reference = network.slack_angles[slack]
    turns = np.round(np.nan_to_num(no_load_angles(network) - reference) / VECTOR_GROUP)
    factors = np.exp(1j * (reference + turns * VECTOR_GROUP))
    factors[network.is_slack] = base.voltages[0, network.is_slack] / network.setpoints[slack]

    order, lines = _lines_first(network)
    at_ends = factors[network.ends[order]]
    shunts = np.zeros(own.sum(), complex)
    np.add.at(shunts, buses, network.shunts * np.abs(factors) ** 2)
    devices = network.devices[network.devices.node != NOWHERE]
    power = ((devices.p_mw + 1j * devices.q_mvar) * devices.scaling * devices.sign).to_numpy()
    is_generator = (devices.vm_pu.notna() & devices.va_degree.isna()).to_numpy()
    is_load = devices.vm_pu.isna().to_numpy() & (power != 0)
    places = buses[devices.node]
    grid = Grid(
        ends=buses[network.ends[order]],
        admittances=network.admittances[order]
        * (network.base_mva * at_ends.conj()[:, :, None] * at_ends[:, None, :]),
        shunts=shunts * network.base_mva,
        load_buses=places[is_load],
        load_power=-power[is_load],
        generator_buses=np.append(places[is_generator], buses[slack]),
        generation=np.append(power[is_generator].real, base.slack_power.real.sum()),
        setpoints=network.setpoints[own],
        slack=int(buses[slack]),
        lines=lines,
    )
    branches = np.full(len(network.ends) + 1, NO_OUTAGE)
    branches[order] = np.arange(len(order))
    return NetworkGrid(network, grid, buses, factors, branches)


def _lines_first(network: Network) -> tuple[np.ndarray, int]:
    """The live branches, led by the lines whose loss cuts nothing off, and how many those are."""
    builder, live = CaseBuilder(network), np.flatnonzero(network.live)
    is_line = network.branches.kind.isin(["line", "branch"]).to_numpy()[live]
    parts = np.array_split(live[:, None], 1 + len(live) * network.nodes // 2**24)
    chosen = is_line & np.concatenate([builder.supplied(part).all(axis=1) for part in parts])
    return np.concatenate([live[chosen], live[~chosen]]), int(chosen.sum())
