"""The power flow after each outage that a dispatch must survive, and its slopes.

Units keep their P and their voltage, and the slack takes up the difference. A *check* is a branch,
or after the branches a node. A *cut* is a linear limit that a check implies.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from dss_tf.errors import InputError
from dss_tf.power.flow.settings import FlowSettings
from dss_tf.power.flow.solver import FlowSolver
from dss_tf.power.model import ac
from dss_tf.power.model.branch_flows import branch_flows
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE, RATINGS
from dss_tf.power.model.wiring import BUS, first_codes
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE
from dss_tf.power.opf.lanes import NO_ROOM
from dss_tf.power.opf.settings import OpfSettings
from dss_tf.power.opf.widening import require_switchable
from dss_tf.power.read.case_table import merged
from dss_tf.power.read.outage_lists import OutageReader, as_arrays

VOLTAGE_WEIGHT = 10.0  # A tenth of a per unit past a limit counts as an overload of a typical load.
# Of a branch, the flow at one `side` along a `direction`. Of a node, |V| times ±1.
CUT = np.dtype([("outage", int), ("check", int), ("side", int), ("direction", complex)])


class Screen(NamedTuple):
    state: np.ndarray  # The unknowns that cuts are on, with nothing out.
    voltages: np.ndarray  # [outages, nodes]; NaN where the power flow has no solution.
    values: np.ndarray  # [outages, checks]: loadings in percent, and then |V|.
    excess: np.ndarray  # [outages, checks], in the internal unit of power. NaN if it has no limit.
    failed: np.ndarray  # [outages]


class _EndFlows(NamedTuple):
    sizes: np.ndarray  # [nodes]: |V|.
    power: np.ndarray  # [P or Q, ends]
    slopes: np.ndarray  # [P or Q, 4, ends]: by the near angle, the far one, and their |V|.


class Contingencies:
    """What a study's cases share. The first outage is none, whose voltages are checked too."""

    def __init__(self, conditions: Conditions, settings: OpfSettings) -> None:
        self.conditions, self.solver, grid = conditions, conditions.solver, conditions.grid
        slacks = np.bincount(grid.islands, grid.is_slack)
        if grid.q_limits or (slacks != 1).any():
            raise InputError(
                f"`secure` needs one slack bus in each island of {grid.name} to take up an outage, "
                "and does not enforce_q_lims after one."
            )
        reader = OutageReader(grid)
        self.labels, self.codes = as_arrays(reader.read(settings.secure))
        require_switchable(grid, self.codes.ravel())
        band, rating = settings.voltage_limits, settings.emergency_rating
        rated = FlowSettings(1e-8, voltage_limits=band, emergency_rating=rating).applied_to(
            replace(grid, notes=())
        )
        self.notes, branches = [*reader.notes, *rated.notes], rated.branches
        self.percents = branches.get("outage_limit_percent", branches.limit_percent).to_numpy(float)
        self.ratings = (
            branches[RATINGS].to_numpy(float)
            * self.percents[:, None]
            / 100
            / self.solver.indexing.base
        )
        self.band = np.array([np.nan, np.nan] if band is None else band, float)
        self.is_bus = np.isin(np.arange(grid.nodes), grid.buses.node)
        self.flow, self.by_current = FlowSolver(grid), branches.by_current.to_numpy(bool)
        self.holders = np.flatnonzero(
            grid.devices.index[conditions.devices].isin(grid.regulators.index)
        )
        self.is_slack = grid.devices.va_degree.notna().to_numpy()[conditions.devices[self.holders]]
        self.end_nodes = near, far = grid.ends.ravel(), grid.ends[:, ::-1].ravel()
        self.end_admittances = (
            np.array([grid.admittances[:, [0, 1], x] for x in ([0, 1], [1, 0])])
            / self.solver.indexing.base
        )
        self.end_columns = np.stack([2 * near, 2 * far, 2 * near + 1, 2 * far + 1])
        every = np.arange(2 * grid.nodes)
        equations = np.r_[np.tile(2 * near, 4), np.tile(2 * near + 1, 4), every, every]
        self.places = np.r_[np.tile(self.end_columns.ravel(), 2), every | 1, every], equations
        # Cuts are on each node's angle and |V|, and on the outputs.
        outputs = 4 * grid.nodes + np.arange(len(self.solver.outputs.rows))
        each = [ANGLE, MAGNITUDE]
        self.rows = np.r_[(4 * self.solver.indexing.place[:, None] + each).ravel(), outputs]


class OutageFlows:
    """Of one case. `skipped` are the outages that split its grid, or leave it no slack."""

    def __init__(self, shared: Contingencies, values: np.ndarray, codes: np.ndarray) -> None:
        self.shared, self.grid, solver = shared, shared.conditions.grid, shared.solver
        count, nodes = len(shared.codes), solver.economics.unit_nodes[shared.holders]
        codes = merged(np.tile(codes, (count, 1)), shared.codes)
        demands, is_on, _ = shared.conditions.of(np.tile(values, (count, 1)), codes)
        is_held, has_slack = np.zeros((2, count, self.grid.nodes), bool)
        for flags, runs in ((is_held, True), (has_slack, shared.is_slack)):
            case, holder = np.nonzero(is_on[:, shared.holders] & runs)
            flags[case, nodes[holder]] = True
        reached = shared.flow.builder.supplied(demands.outages) & demands.supplied
        buses = np.append(self.grid.buses.node, NOWHERE)[
            (codes - first_codes(self.grid)[BUS]).clip(-1)
        ]
        is_meant = np.pad(np.tile(demands.supplied[0], (count, 1)), [(0, 0), (0, 1)])
        is_meant[np.arange(count)[:, None], buses] = False
        is_whole = (reached == is_meant[:, :-1]).all(axis=1)
        is_whole &= (has_slack | ~demands.supplied[0])[:, self.grid.is_slack].all(axis=1)
        self.kept, self.skipped = np.flatnonzero(is_whole), np.flatnonzero(~is_whole)
        self.demands, self.is_held = demands.of(self.kept), is_held[self.kept]
        self.runs = is_on[self.kept][:, solver.outputs.owners // 2]

        outputs, order = solver.outputs, solver.indexing.order
        rows, each = np.r_[outputs.rows, outputs.transfers[:, 1]], np.arange(len(outputs.rows))
        gains = np.r_[np.ones(len(each)), demands.gains[0] if len(demands.gains) else outputs.gains]
        places = np.r_[each, outputs.transfers[:, 0]], 2 * order[rows // 4] + rows % 4 // 2
        self.feeds = sp.csr_array((gains, places), (len(each), 2 * self.grid.nodes))
        bounds = demands.bounds[0] if len(demands.bounds) else outputs.bounds
        self.stops = ~self.runs & (np.diff(bounds)[:, 0] > NO_ROOM)

    def screen(self, x: np.ndarray) -> Screen:
        shared = self.shared
        grid = self.grid
        demands = self.demands
        base = self.shared.solver.indexing.base
        angles, sizes = (x[row : 4 * grid.nodes : 4] for row in (ANGLE, MAGNITUDE))
        power = (x[4 * grid.nodes :] * self.runs) @ self.feeds - demands.power
        cases = shared.flow.builder.build(
            np.zeros((0, 2), int), np.zeros((len(power), 0)), demands.outages
        )
        cases.power.view(float)[:], cases.setpoints[:] = power * base, sizes * self.is_held
        if len(demands.shunts):
            drawn = -demands.shunts.view(complex).conj() * base
            cases = cases._replace(
                power=cases.power + drawn, by_voltage=np.stack([0 * drawn, drawn], 2)
            )
        solved = shared.flow.solve(
            cases, np.tile(sizes * np.exp(1j * angles), (len(power), 1)), near=True
        )
        loading = branch_flows(grid, solved.voltages, demands.outages).loading
        sizes = abs(solved.voltages)
        overload = (loading / shared.percents - 1) * shared.ratings.min(axis=1)
        overload[0] = np.nan
        outside = np.maximum(shared.band[0] - sizes, sizes - shared.band[1])
        excess = np.hstack([overload, np.where(shared.is_bus, VOLTAGE_WEIGHT * outside, np.nan)])
        angles = angles + np.angle(solved.voltages[0] * np.exp(-1j * angles))
        state = np.nan_to_num(np.r_[np.c_[angles, sizes[0]].ravel(), x[4 * grid.nodes :]])
        return Screen(
            state, solved.voltages, np.hstack([loading, sizes]), excess, ~solved.converged
        )

    def cuts_at(self, screen: Screen, outages: np.ndarray, checks: np.ndarray) -> np.ndarray:
        """The cut that touches each check where it is now."""
        grid, shared, cuts = self.grid, self.shared, np.zeros(len(checks), CUT)
        branches = checks.clip(max=len(grid.ends) - 1)
        voltages = screen.voltages[outages[:, None], grid.ends[branches]]
        current, power = ac.end_flow(
            *shared.end_admittances[:, branches], voltages, voltages[:, ::-1]
        )
        sides = (
            abs(np.where(shared.by_current[branches, None], current, power))
            / shared.ratings[branches]
        ).argmax(axis=1)
        along = np.exp(1j * np.angle(power[np.arange(len(sides)), sides]))
        upward = np.sign(screen.values[outages, checks] - shared.band.mean())
        cuts["outage"], cuts["check"], cuts["side"] = outages, checks, sides * (checks == branches)
        cuts["direction"] = np.where(checks == branches, along, upward)
        return cuts

    def linearised(self, screen: Screen, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each cut is passed, and its slopes by the `state`. A flow after an outage is
        far more linear in the voltages before it than in the dispatch."""
        grid, past = self.grid, np.empty(len(cuts))
        by_power, by_setpoint = np.zeros((2, len(cuts), 2 * grid.nodes))
        for outage in np.unique(cuts["outage"]).tolist():
            own, is_off = cuts["outage"] == outage, ~self.demands.supplied[outage]
            is_pinned = np.c_[grid.is_slack | is_off, self.is_held[outage] | is_off].ravel()
            flows = self._end_flows(screen, outage)
            past[own], gradients = self._gradients(flows, cuts[own])
            factors = splu(self._transposed_jacobian(flows, is_pinned), "MMD_AT_PLUS_A", 0.01, 1, 1)
            adjoint = factors.solve(gradients).T
            by_power[own], by_setpoint[own] = adjoint * ~is_pinned, adjoint * is_pinned
        intact = self._transposed_jacobian(
            self._end_flows(screen, 0), np.zeros(2 * grid.nodes, bool)
        )
        by_output = -by_power @ self.feeds.T * self.stops[cuts["outage"]]
        return past, np.hstack([by_power @ intact.T + by_setpoint, by_output])

    def _end_flows(self, screen: Screen, outage: int) -> _EndFlows:
        shared, out = self.shared, self.demands.outages[outage]
        (near, far), voltages = shared.end_nodes, np.nan_to_num(screen.voltages[outage], nan=1)
        (admittances := shared.end_admittances.copy())[:, out[out != NO_OUTAGE]] = 0
        (own, mutual), sizes = admittances.reshape(2, -1), abs(voltages)
        turn = (voltages / sizes)[near] * (voltages / sizes).conj()[far]
        turned = ac.power((turn.real, turn.imag), (mutual.real, mutual.imag))
        p, q, *by = ac.end_power((own.real, own.imag), turned, sizes[near], sizes[far])
        return _EndFlows(sizes, np.array([p, q]), np.array([(x[0], -x[0], x[1], x[2]) for x in by]))

    def _transposed_jacobian(self, flows: _EndFlows, is_pinned: np.ndarray) -> sp.csc_array:
        """Of each node's P and Q, or else of the pin on its angle or |V|, by those."""
        shunts = (
            2 * flows.sizes * self.grid.shunts.conj() / self.shared.solver.indexing.base
        ).view(float)
        entries = (
            np.r_[flows.slopes.ravel(), shunts] * ~is_pinned[self.shared.places[1][: -len(shunts)]]
        )
        return sp.csc_array((np.r_[entries, is_pinned], self.shared.places))

    def _gradients(self, flows: _EndFlows, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, branches, numbers = self.shared, len(self.grid.ends), np.arange(len(cuts))
        is_node = cuts["check"] >= branches
        along = np.array([cuts["direction"].real, cuts["direction"].imag])
        ends = (2 * cuts["check"] + cuts["side"]) * ~is_node
        nodes = (cuts["check"] - branches) * is_node
        rating, by_current = shared.ratings.ravel()[ends], shared.by_current[ends // 2] & ~is_node
        slopes = (along[:, None] * flows.slopes[..., ends]).sum(axis=0) * ~is_node
        slopes[2] -= np.where(by_current, rating, 0)
        gradients = np.zeros((2 * self.grid.nodes, len(cuts)))
        np.add.at(gradients, (shared.end_columns[:, ends], numbers), slopes)
        gradients[2 * nodes + 1, numbers] += VOLTAGE_WEIGHT * along[0] * is_node
        allowed = rating * flows.sizes[shared.end_nodes[0][ends]] ** by_current
        outside = VOLTAGE_WEIGHT * along[0] * (flows.sizes[nodes] - shared.band[1 * (along[0] > 0)])
        return np.where(
            is_node, outside, (along * flows.power[:, ends]).sum(axis=0) - allowed
        ), gradients
