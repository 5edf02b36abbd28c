"""A dispatch that survives each outage: screen them all, limit what they break, and solve again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.opf.coupled import Couplings, penalty, solve_coupled
from dss_tf.power.opf.lanes import Attempts, Demands
from dss_tf.power.opf.limits import bus_labels
from dss_tf.power.opf.outage_flows import CUT, VOLTAGE_WEIGHT, OutageFlows, Screen

ROUNDS = 40
MARGIN = 2e-5  # Cuts aim this far inside a limit, in the internal unit, to land within it.
SETTLED, ROUGHLY = 2e-5, 1e-3  # Of the cost, and of the overload: no smaller gain is sought.
BARRIERS = (
    30,
    30_000,
)  # Times a cold start's own. Penalties make multipliers far above the prices.
IDLE = 0.05  # A cut with this much slack is dropped.
MOST_CUTS = 600  # Of a case.
LIMITS = {
    "outage": object,
    "element": object,
    "name": object,
    "limit": object,
    "bound": float,
    "value": float,
}


class Cuts(NamedTuple):
    """Of one case: slopes · state ≤ bounds."""

    records: np.ndarray  # Of `CUT`.
    slopes: np.ndarray
    bounds: np.ndarray

    def of(self, chosen: np.ndarray) -> "Cuts":
        return Cuts(*(rows[chosen] for rows in self))


class Secured(NamedTuple):
    attempts: Attempts
    cost: float  # As `OpfSolver.objective` gives it.
    merit: float  # With the penalty on all that is past a limit.
    screens: Sequence[Screen]  # A case each, as are the next two.
    cuts: Sequence[Cuts]
    multipliers: Sequence[np.ndarray]

    @property
    def is_safe(self) -> np.ndarray:
        return np.array([not ((x.excess > 0).any() or x.failed.any()) for x in self.screens])


class Securing:
    """It starts from a dispatch that was `found`. `links` tie the cases together."""

    def __init__(
        self,
        flows: Sequence[OutageFlows],
        demands: Demands,
        found: Attempts,
        links: Couplings | None = None,
    ) -> None:
        self.flows, self.demands, self.found, self.links = flows, demands, found, links
        self.shared, self.solver = flows[0].shared, flows[0].shared.solver
        self.price = penalty(self.solver) * self.solver.outputs.price * self.solver.megawatts
        none = Cuts(np.zeros(0, CUT), np.zeros((0, len(self.shared.rows))), np.zeros(0))
        self.cuts: Sequence[Cuts] = [none] * len(flows)
        self.multipliers: Sequence[np.ndarray] = [none.bounds] * len(flows)
        self.foreseen, self.iterations = self.solver.objective(found.x, demands).sum(), 0
        self.is_settled, self.hopeless, self.rounds = False, 0, 0
        # Cuts lack curvature, so steps may swing to and fro. Cuts that stay as they were stop that.
        self.keeps_old_cuts = False

    def judged(self) -> Secured:
        screens = [own.screen(x) for own, x in zip(self.flows, self.found.x, strict=True)]
        excess = sum(np.nansum(x.excess.clip(0)) + x.failed.sum() for x in screens)
        cost = self.solver.objective(self.found.x, self.demands).sum()
        merit = cost + self.price * excess
        return Secured(self.found, cost, merit, screens, self.cuts, self.multipliers)

    def step(self, now: Secured) -> bool:
        """Whether it found the optimum under the cuts at `now`, whose merit is then `foreseen`."""
        solver, cuts = self.solver, list(map(self._renewed, self.flows, now.screens, self.cuts))
        limits = _couplings(self.shared.rows, cuts)
        barrier = np.clip(0.1 * penalty(solver) * (now.merit - now.cost) / self.price, *BARRIERS)
        found, multipliers, excess = solve_coupled(
            solver, self.demands, limits | self.links if self.links else limits, barrier
        )
        self.iterations, self.rounds = self.iterations + found.iterations[0], self.rounds + 1
        if found.converged[0]:
            self.shared.conditions.settle(found, self.demands)
            self.found, self.cuts, self.hopeless = found, cuts, (excess > MARGIN / 2).sum()
            self.multipliers = np.split(multipliers, np.cumsum([len(x.bounds) for x in cuts]))[:-1]
            self.foreseen = (
                solver.objective(found.x, self.demands).sum() + self.price * excess.sum()
            )
        return bool(found.converged[0])

    def run(self) -> Secured:
        best = now = self.judged()
        before, misses = self.foreseen, np.inf
        while self.rounds < ROUNDS:
            unsolved = self.price * sum(x.failed.sum() for x in best.screens)
            overload, gap = self.foreseen - now.cost, best.merit - unsolved - self.foreseen
            # No limit may be passed at all, unless its cuts were too.
            broken = sum((x.excess > 0).sum() for x in best.screens)
            self.is_settled = (
                gap <= SETTLED * abs(now.cost) + ROUGHLY * overload
                and abs(self.foreseen - before) <= ROUGHLY * abs(before)
                and (broken <= self.hopeless or max(len(x.bounds) for x in self.cuts) >= MOST_CUTS)
            )
            self.keeps_old_cuts |= self.rounds > 3 and gap > misses / 2
            before, misses = self.foreseen, gap
            if self.is_settled or not self.step(now):
                break
            now = self.judged()
            best = now if now.merit <= best.merit + SETTLED * abs(now.merit) else best
        return best

    def _renewed(self, flows: OutageFlows, screen: Screen, old: Cuts) -> Cuts:
        """The cuts that still matter, and new ones at this dispatch. Many outages overload the same
        branch, so it gets a cut for only the worst few that have none."""
        old = old.of(~screen.failed[old.records["outage"]])
        excess = np.nan_to_num(screen.excess, nan=-np.inf)
        is_known = np.zeros(excess.shape, bool)
        is_known[old.records["outage"], old.records["check"]] = True
        outages, checks = np.nonzero((excess > -MARGIN / 2) & ~is_known)
        sizes = pd.Series(-excess[outages, checks])
        worst = sizes[sizes.groupby(checks).rank("first") <= 1 + self.rounds]
        worst = worst.nsmallest(max(10, MOST_CUTS - len(old.bounds))).index
        is_known[outages[worst], checks[worst]] = True
        records = np.concatenate(
            [old.records, flows.cuts_at(screen, *np.nonzero(is_known & (excess > -IDLE)))]
        )
        stay = len(old.bounds) * self.keeps_old_cuts
        past, slopes = flows.linearised(screen, records[stay:])
        bounds = slopes @ screen.state - past - MARGIN
        cuts = Cuts(records, np.r_[old.slopes[:stay], slopes], np.r_[old.bounds[:stay], bounds])
        # A new cut is needed only if the older ones of its check fall short of it.
        past = cuts.slopes @ screen.state - cuts.bounds
        is_old = np.arange(len(records)) < len(old.bounds)
        places, highest = (records["outage"], records["check"]), np.full(excess.shape, -np.inf)
        np.maximum.at(highest, places, np.where(is_old, past, -np.inf))
        return cuts.of(
            past > np.where(is_old, highest[places].clip(0) - IDLE, highest[places] + MARGIN / 10)
        )


def _couplings(rows: np.ndarray, cuts: Sequence[Cuts]) -> Couplings:
    counts = [len(x.bounds) for x in cuts]
    every = Cuts(*map(np.concatenate, zip(*cuts, strict=True)))
    cases = np.repeat(np.arange(len(cuts)), counts)
    places = np.concatenate(list(map(np.arange, counts)))
    ports = np.zeros((len(cuts), max(counts), len(rows)))
    matrix = np.zeros((len(cases), len(cuts), max(counts)))
    ports[cases, places], matrix[np.arange(len(cases)), cases, places] = every.slopes, 1
    checks = np.c_[cases, every.records["outage"], every.records["check"]]
    return Couplings(
        rows, ports, matrix, every.bounds, np.unique(checks, axis=0, return_inverse=True)[1].ravel()
    )


def findings(flows: OutageFlows, secured: Secured, case: int) -> dict[str, pd.DataFrame]:
    """The tables `unsecured`, `securing` and `splitting` of one case."""
    shared = flows.shared
    grid = flows.grid
    screen = secured.screens[case]
    solver = flows.shared.solver
    labels, buses = shared.labels[flows.kept], bus_labels(grid)
    elements = np.r_[grid.branches.index, buses.element]
    names = np.r_[grid.branches["name"], buses["name"]]

    def named(outages: np.ndarray, checks: np.ndarray) -> pd.DataFrame:
        values, is_node = screen.values[outages, checks], checks >= len(grid.ends)
        is_high = values > shared.band.mean()
        limits = np.where(is_node, np.where(is_high, "max_vm", "min_vm"), "loading")
        bounds = np.where(is_node, shared.band[1 * is_high], shared.percents[checks * ~is_node])
        columns = labels[outages], elements[checks], names[checks], limits, bounds, values
        return pd.DataFrame(dict(zip(LIMITS, columns, strict=True)))

    outages, checks = np.nonzero(screen.excess > 0)
    order = np.argsort(-screen.excess[outages, checks], kind="stable")
    failed = {
        "outage": labels[screen.failed],
        "element": "grid",
        "name": "",
        "limit": "no_solution",
    }
    cuts = secured.cuts[case].records
    worth = pd.Series(secured.multipliers[case] * solver.outputs.price)
    worth *= np.where(cuts["check"] >= len(grid.ends), VOLTAGE_WEIGHT * solver.megawatts, 1)
    worth = (
        worth.groupby([cuts["outage"], cuts["check"]])
        .sum()
        .loc[lambda x: x > 0]
        .sort_values(ascending=False)
    )
    binding = named(*(worth.index.get_level_values(x).to_numpy() for x in (0, 1)))
    return {
        "unsecured": pd.concat([pd.DataFrame(failed), named(outages[order], checks[order])]),
        "securing": binding.assign(shadow_price=worth.to_numpy()),
        "splitting": pd.DataFrame({"outage": shared.labels[flows.skipped]}),
    }
