"""Optimal power flow by others: Ipopt through CasADi, and pandapower's `runopp`."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from dss_tf.power.read.pandapower_nets import quietly

# Columns of MATPOWER's tables.
BUS_TYPE, PD, QD, GS, BS, VMAX, VMIN = 1, 2, 3, 4, 5, 11, 12
QMAX, QMIN, GEN_STATUS, PMAX, PMIN = 3, 4, 7, 8, 9
R, X, B, RATE, TAP, SHIFT, STATUS, ANGMIN, ANGMAX = 2, 3, 4, 5, 8, 9, 10, 11, 12


@dataclass(frozen=True)
class PeerOptimum:
    converged: bool
    cost: float
    iterations: float  # pandapower does not report them.
    prices: np.ndarray


class Ipopt:
    """PGLib's model, written from a MATPOWER case's raw tables: it shares no equation with ours.

    It is built once, with the loads and the branches' states as parameters, and exact derivatives.
    """

    def __init__(self, case: dict[str, Any], tol: float = 1e-6) -> None:
        import casadi as ca

        base, bus, branch = (
            np.asarray(case["baseMVA"]).item(),
            np.array(case["bus"]),
            np.array(case["branch"]),
        )
        is_on = np.asarray(case["gen"])[:, GEN_STATUS] > 0
        gen, costs = (
            np.asarray(case["gen"])[is_on],
            np.asarray(case["gencost"])[: len(is_on)][is_on],
        )
        place = {number: row for row, number in enumerate(bus[:, 0])}
        at, first, second = ([place[x] for x in ids] for ids in (gen[:, 0], *branch[:, :2].T))
        angle, v, load_p, load_q = (ca.SX.sym("bus", len(bus)) for _ in range(4))
        p, q, closed = (
            ca.SX.sym("p", len(gen)),
            ca.SX.sym("q", len(gen)),
            ca.SX.sym("on", len(branch)),
        )

        def summed(rows: list[int], values: Any) -> Any:
            ones = ca.DM.triplet(
                rows, list(range(len(rows))), ca.DM.ones(len(rows)), len(bus), len(rows)
            )
            return ones @ values

        series, tap = (
            1 / (branch[:, R] + 1j * branch[:, X]),
            np.where(branch[:, TAP], branch[:, TAP], 1),
        )
        across, g, b = angle[first] - angle[second], ca.DM(series.real), ca.DM(series.imag)
        u, w, turn = v[first] / ca.DM(tap), v[second], across - np.radians(branch[:, SHIFT])
        balance_p = load_p + v**2 * (bus[:, GS] / base) - summed(at, p)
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
        cost = sum(
            ca.polyval(ca.DM(row[4 : 4 + int(row[3])]), base * p[unit])
            for unit, row in enumerate(costs)
        )
        program = {
            "x": ca.vertcat(angle, v, p, q),
            "p": ca.vertcat(load_p, load_q, closed),
            "f": cost,
            "g": ca.vertcat(balance_p, balance_q, *squares, closed * across),
        }
        quiet: dict[str, Any] = {"print_time": False, "ipopt.print_level": 0, "ipopt.sb": "yes"}
        self.solver = ca.nlpsol("opf", "ipopt", program, quiet | {"ipopt.tol": tol})

        free = np.where(bus[:, BUS_TYPE] == 3, 0, np.inf)
        low = np.r_[-free, bus[:, VMIN], gen[:, PMIN] / base, gen[:, QMIN] / base]
        high = np.r_[free, bus[:, VMAX], gen[:, PMAX] / base, gen[:, QMAX] / base]
        most, zeros = np.tile((branch[rated, RATE] / base) ** 2, 2), np.zeros(2 * len(bus))
        self.bounds = {
            "x0": np.r_[0 * bus[:, 0], (low[len(bus) :] + high[len(bus) :]) / 2],
            "lbx": low,
            "ubx": high,
            "lbg": np.r_[zeros, -np.inf * most, np.radians(branch[:, ANGMIN])],
            "ubg": np.r_[zeros, most, np.radians(branch[:, ANGMAX])],
        }
        self.base, self.loads, self.closed = base, bus[:, [PD, QD]], branch[:, STATUS]

    def solve(self, loads: np.ndarray | None = None, out: int | None = None) -> PeerOptimum:
        """`loads` is `[buses, 2]`, in MW and Mvar, and `out` a row of the branches."""
        loads = self.loads if loads is None else loads
        closed = self.closed * (np.arange(len(self.closed)) != out)
        found = self.solver(p=np.r_[loads.T.ravel() / self.base, closed], **self.bounds)
        stats, prices = self.solver.stats(), found["lam_g"].full().ravel()[: len(loads)] / self.base
        return PeerOptimum(stats["success"], float(found["f"]), stats["iter_count"], prices)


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
