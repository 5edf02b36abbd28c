"""Optimal power flow by others: Ipopt through CasADi, and pandapower's `runopp`."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.power.read.pandapower_nets import quietly

# Columns of MATPOWER's tables.
BUS_TYPE, PD, QD, GS, BS, VMAX, VMIN = 1, 2, 3, 4, 5, 11, 12
QMAX, QMIN, GEN_STATUS, PMAX, PMIN = 3, 4, 7, 8, 9
R, X, B, RATE, TAP, SHIFT, STATUS, ANGMIN, ANGMAX = 2, 3, 4, 5, 8, 9, 10, 11, 12

PIECEWISE, DC_LOW, LOSS0, LOSS1 = 1, [11, 13, 9], 15, 16  # The least Q at each end, and power.


@dataclass(frozen=True)
class PeerOptimum:
    converged: bool
    cost: float
    iterations: float  # pandapower does not report them.
    prices: np.ndarray


class Store(NamedTuple):
    unit: int  # Among those in service.
    most_mwh: float
    first_mwh: float
    efficiency: float  # Each way.


class Ipopt:
    """PGLib's model, written from a MATPOWER case's raw tables: it shares no equation with ours.

    It is built once, with the loads and the branches' states as parameters, and exact derivatives.
    """

    def __init__(self, case: dict[str, Any], tol: float = 1e-6) -> None:
        import casadi as ca

        base = np.asarray(case["baseMVA"]).item()
        bus = np.array(case["bus"])
        branch = np.array(case["branch"])
        is_on = np.asarray(case["gen"])[:, GEN_STATUS] > 0
        gen = np.asarray(case["gen"])[is_on]
        costs = np.asarray(case["gencost"])[: len(is_on)][is_on]
        lines = np.array(case.get("dcline", np.zeros((0, 17))), ndmin=2)
        place = {number: row for row, number in enumerate(bus[:, 0])}
        ids = np.r_[gen[:, 0], lines[:, 0], lines[:, 1]], *branch[:, :2].T
        at, first, second = ([place[x] for x in own] for own in ids)
        angle, v, load_p, load_q = (ca.SX.sym("bus", len(bus)) for _ in range(4))
        sizes = len(gen), len(at), len(lines), (costs[:, 0] == PIECEWISE).sum(), len(branch)
        p, q, sent, bills, closed = (ca.SX.sym("own", size) for size in sizes)
        given = ca.vertcat(p, -sent, sent * (1 - lines[:, LOSS1]) - lines[:, LOSS0] / base)

        def summed(rows: list[int], values: Any) -> Any:
            ones = ca.DM.triplet(
                rows, list(range(len(rows))), ca.DM.ones(len(rows)), len(bus), len(rows)
            )
            return ones @ values

        series = 1 / (branch[:, R] + 1j * branch[:, X])
        tap = np.where(branch[:, TAP], branch[:, TAP], 1)
        across, g, b = angle[first] - angle[second], ca.DM(series.real), ca.DM(series.imag)
        u, w, turn = v[first] / ca.DM(tap), v[second], across - np.radians(branch[:, SHIFT])
        balance_p = load_p + v**2 * (bus[:, GS] / base) - summed(at, given)
        balance_q = load_q - v**2 * (bus[:, BS] / base) - summed(at, q)
        rated, squares = np.flatnonzero(branch[:, RATE]).tolist(), []
        for rows, own, other, phase in ((first, u, w, turn), (second, w, u, -turn)):
            flow_p = g * own**2 - own * other * (g * ca.cos(phase) + b * ca.sin(phase))
            flow_q = -(b + ca.DM(branch[:, B] / 2)) * own**2 - own * other * (
                g * ca.sin(phase) - b * ca.cos(phase)
            )
            balance_p += summed(rows, closed * flow_p)
            balance_q += summed(rows, closed * flow_q)
            squares.append((closed * (flow_p**2 + flow_q**2))[rated])
        cost, above, billed = base * ca.sum1(bills), [], iter(ca.vertsplit(bills))
        for unit, (kind, _, _, size, *numbers) in enumerate(costs):
            if kind == PIECEWISE:  # Its bill is above each of its straight pieces.
                powers, sums = np.reshape(numbers[: 2 * int(size)], (-1, 2)).T / base
                bill = next(billed)
                slopes = np.diff(sums) / np.diff(powers)
                above += ca.vertsplit(bill - sums[:-1] - slopes * (p[unit] - powers[:-1]))
            else:
                cost += ca.polyval(ca.DM(numbers[: int(size)]), base * p[unit])
        self.program = program = {
            "x": ca.vertcat(angle, v, p, q, sent, bills),
            "p": ca.vertcat(load_p, load_q, closed),
            "f": cost,
            "g": ca.vertcat(balance_p, balance_q, *squares, closed * across, *above),
        }
        self.options: dict[str, Any] = {
            "print_time": False,
            "ipopt": {"print_level": 0, "sb": "yes", "tol": tol},
        }
        self.solver = ca.nlpsol("opf", "ipopt", program, self.options)

        free, unbounded = np.where(bus[:, BUS_TYPE] == 3, 0, np.inf), np.full(bills.numel(), np.inf)
        low = np.r_[gen[:, PMIN], gen[:, QMIN], lines[:, DC_LOW].T.ravel()] / base
        high = np.r_[gen[:, PMAX], gen[:, QMAX], lines[:, np.add(DC_LOW, 1)].T.ravel()] / base
        low, high = np.r_[bus[:, VMIN], low], np.r_[bus[:, VMAX], high]
        most, zeros = np.tile((branch[rated, RATE] / base) ** 2, 2), np.zeros(2 * len(bus))
        self.bounds = {
            "x0": np.r_[0 * bus[:, 0], (low + high) / 2, np.zeros(len(unbounded))],
            "lbx": np.r_[-free, low, -unbounded],
            "ubx": np.r_[free, high, unbounded],
            "lbg": np.r_[zeros, -np.inf * most, np.radians(branch[:, ANGMIN]), [0] * len(above)],
            "ubg": np.r_[zeros, most, np.radians(branch[:, ANGMAX]), [np.inf] * len(above)],
        }
        self.base, self.loads, self.closed = base, bus[:, [PD, QD]], branch[:, STATUS]

    def solve(self, loads: np.ndarray | None = None, out: ArrayLike = ()) -> PeerOptimum:
        """`loads` is `[buses, 2]`, in MW and Mvar, and `out` are rows of the branches."""
        loads = self.loads if loads is None else loads
        closed = self.closed * ~np.isin(np.arange(len(self.closed)), out)
        found = self.solver(p=np.r_[loads.T.ravel() / self.base, closed], **self.bounds)
        stats, prices = self.solver.stats(), found["lam_g"].full().ravel()[: len(loads)] / self.base
        return PeerOptimum(stats["success"], float(found["f"]), stats["iter_count"], prices)

    def solve_hours(
        self, loads: np.ndarray, bounds: np.ndarray, store: Store | None = None
    ) -> float:
        """The cost of all the hours, or NaN. `bounds` are `[hours, units in service, 2]`, in MW."""
        import casadi as ca

        hours, own, first = len(loads), self.program, 2 * len(self.loads)
        x = ca.MX.sym("x", own["x"].numel(), hours)
        taken, given = (ca.MX.sym("s", hours) for _ in range(2))
        settings = np.array([np.r_[hour.T.ravel() / self.base, self.closed] for hour in loads]).T
        cost, g = ca.Function("hour", [own["x"], own["p"]], [own["f"], own["g"]]).map(hours)(
            x, settings
        )
        limits = {name: np.tile(values, (hours, 1)) for name, values in self.bounds.items()}
        for name, side in (("lbx", 0), ("ubx", 1)):
            limits[name][:, first : first + bounds.shape[1]] = bounds[..., side] / self.base
        unit, most, energy, efficiency = store or (0, 0, 0, 1)
        stored = energy / self.base + ca.cumsum(efficiency * taken - given / efficiency)
        unmet = x[first + unit, :].T + taken - given if store else taken
        more = np.array([[0, 0], [0, 0], [np.inf, np.inf], [0, 0], [0, most / self.base]])
        for name, pair in zip(limits, more, strict=True):
            limits[name] = np.r_[limits[name].ravel(), np.repeat(pair, hours)]
        program = {
            "x": ca.vertcat(ca.vec(x), taken, given),
            "f": ca.sum2(cost),
            "g": ca.vertcat(ca.vec(g), unmet, stored),
        }
        found = (solver := ca.nlpsol("hours", "ipopt", program, self.options))(**limits)
        return float(found["f"]) if solver.stats()["success"] else np.nan


class Runopp:
    """On pandapower's own conversion of the case, which limits currents and no angle."""

    def __init__(self, case: dict[str, Any]) -> None:
        from pandapower.converter.pypower import from_ppc

        tables = {name: np.array(case[name], float) for name in ("bus", "gen", "branch", "gencost")}
        with quietly():
            self.net = from_ppc(
                tables | {"baseMVA": np.asarray(case["baseMVA"]).item(), "version": "2"}
            )
        self.net.ext_grid["controllable"] = True
        self.rows = {number: row for row, number in enumerate(self.net.bus.index)}

    def solve(self, loads: np.ndarray, out: int | None = None) -> PeerOptimum:
        import pandapower as pp

        net = copy.deepcopy(self.net)
        for kind, sign in (("load", 1), ("sgen", -1)):  # A negative load becomes a generator.
            fixed = net[kind].index[~net[kind].controllable.astype(bool)]
            rows = net[kind].bus[fixed].map(self.rows)
            net[kind].loc[fixed, ["p_mw", "q_mvar"]] = sign * loads[rows.to_numpy(int)]
        if out is not None:
            branch = net._from_ppc_lookups["branch"].loc[out]
            net[branch.element_type].loc[int(branch.element), "in_service"] = False
        try:
            with quietly():
                pp.runopp(net, init="flat")
        except pp.OPFNotConverged:
            return PeerOptimum(False, np.nan, np.nan, np.zeros(0))
        return PeerOptimum(True, net.res_cost, np.nan, net.res_bus.lam_p.to_numpy())
