"""Which branches are worth opening in one case: a beam, a greedy descent, and then annealing.

Effort is counted in iterations and not in seconds, so that a search gives the same answer twice.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from dss_tf.power.model import ac
from dss_tf.power.model.cases import supplied_nodes
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE
from dss_tf.power.opf.indexing import ANGLE, MAGNITUDE, PRICE_P, PRICE_Q
from dss_tf.power.opf.lanes import COLD, Demands
from dss_tf.power.opf.solver import QUICK, OpfSolver
from dss_tf.power.read.outage_lists import INTERNAL

Opened = frozenset[int]
CLOSED = Opened()
EFFORT, MOST_TRIALS = 1.5e8, 200  # Iterations × their size, and topologies for each branch.
BEAM, BEAM_DEPTH, BRANCHING = 4, 4, 48
GREEDY_BRANCHING, GREEDY_SHARE = 16, 0.5  # Past its depth, the beam keeps only its best.
PROPOSALS, HEAT = 24, 0.04  # The heat is a share of the saving so far.
WORTHWHILE = 2e-6  # Of the cost: the least that opening a branch must save.


class Search:
    """`demands` are of one case. `costs` has each topology that was tried, and inf if it failed."""

    def __init__(self, solver: OpfSolver, demands: Demands, most: int) -> None:
        self.solver = solver
        self.demands = demands
        self.grid = solver.economics.grid
        self.most = most
        grid, branches = self.grid, self.grid.branches
        self.is_on = grid.live & demands.supplied[0, grid.ends].all(axis=1)
        self.is_on &= ~np.isin(np.arange(len(branches)), demands.outages)
        is_single = ~branches.kind.isin(INTERNAL) & ~branches.duplicated(["kind", "id"], keep=False)
        self.references = np.setdiff1d(demands.parts, NOWHERE).astype(np.int64)
        each = np.flatnonzero(self.is_on & is_single.to_numpy())
        self.candidates = each[self.is_whole([Opened({x}) for x in each.tolist()])]
        self.costs: dict[Opened, float] = {}
        self.points: dict[Opened, np.ndarray] = {}  # Of the latest batch.
        self.iterations, self.options = 0, QUICK
        self.size = len(solver.program.limits.kinds) + len(solver.program.plan.targets) / 20

    def outages(self, sets: Sequence[Opened]) -> np.ndarray:
        own = [x for x in self.demands.outages[0].tolist() if x != NO_OUTAGE]
        outages = np.full((len(sets), len(own) + 1 + max(map(len, sets), default=0)), NO_OUTAGE)
        for row, opened in zip(outages, sets, strict=True):
            row[: len(own) + len(opened)] = [*own, *opened]
        return outages

    def is_whole(self, sets: Sequence[Opened]) -> np.ndarray:
        reached = supplied_nodes(
            self.grid.ends, self.grid.nodes, self.references, self.outages(sets)
        )
        return (reached | ~self.demands.supplied).all(axis=1)

    def demands_of(self, sets: Sequence[Opened]) -> Demands:
        return self.demands.of(np.zeros(len(sets), int))._replace(outages=self.outages(sets))

    def try_out(self, sets: Iterable[Opened]) -> list[Opened]:
        """Solve those that are new. It returns the ones that have a cost, the cheapest first."""
        new = [x for x in dict.fromkeys(sets) if x not in self.costs and len(x) <= self.most]
        self.costs |= dict.fromkeys(new, np.inf)
        if not (
            new := [x for x, is_whole in zip(new, self.is_whole(new), strict=True) if is_whole]
        ):
            return []
        found = self.solver.with_constants.attempt_all(self.options, self.demands_of(new), COLD)
        self.iterations += int(found.iterations.sum())
        costs, good = self.solver.objective(found.x, self.demands), np.flatnonzero(found.converged)
        self.costs |= {new[x]: costs[x] for x in good}
        self.points = {new[x]: found.x[x] for x in good}
        return sorted(self.points, key=self.costs.__getitem__)

    def rankings(self, opened: Opened, x: np.ndarray) -> list[np.ndarray]:
        """The candidates, the most promising to switch first: by the rent that each earns at the
        prices, and by a rule that also knows where its flow would go, from the DC model."""
        grid, economics, own = self.grid, self.solver.economics, self.candidates
        rows, ends, admittances = x[: 4 * grid.nodes].reshape(-1, 4), grid.ends, grid.admittances
        voltages = (rows[:, MAGNITUDE] * np.exp(1j * rows[:, ANGLE]))[ends]
        power = ac.end_flow(
            admittances[:, [0, 1], [0, 1]],
            admittances[:, [0, 1], [1, 0]],
            voltages,
            voltages[:, ::-1],
        )[1]
        is_closed = self.is_on & ~np.isin(np.arange(len(ends)), list(opened))
        signs, prices = np.where(is_closed, 1, -1), (rows[:, PRICE_P] - 1j * rows[:, PRICE_Q])[ends]
        gains = (
            signs * (prices * power).real.sum(axis=1) * grid.base_mva * self.solver.outputs.price
        )
        by_rent = own[np.argsort(-gains[own], kind="stable")]
        own, flow, weights = by_rent[:400], power[:, 0], abs(admittances[:, 0, 1])
        places = np.arange(len(ends)).repeat(2), ends.ravel()
        incidence = sp.csr_array((np.tile([1.0, -1.0], len(ends)), places), (len(ends), grid.nodes))
        laplacian = incidence.T * (weights * is_closed) @ incidence + 1e-8 * sp.eye_array(
            grid.nodes
        )
        reactances = incidence @ splu(sp.csc_array(laplacian)).solve(incidence[own].toarray().T)
        each = np.arange(len(own))
        rest = np.maximum(1 - (signs * weights)[own] * reactances[own, each], 1e-4)
        turned = reactances * ((signs * flow.real)[own] / rest)
        turned[own, each] = 0
        after = np.hypot(flow.real[:, None] + weights[:, None] * turned, flow.imag[:, None])
        overload = (after - economics.ratings[:, :1]).clip(0)[is_closed].sum(axis=0)
        promise = 100 * len(ends) * gains[own] / rest / (abs(self.costs[opened]) + 1e-9)
        scores = np.arcsinh(promise) / 3 - np.arcsinh(10 * overload / abs(flow).mean()) / 2
        return [by_rent, own[np.argsort(np.where(rest < 1e-3, np.inf, -scores), kind="stable")]]

    def run(self) -> list[Opened]:
        """The best that was found for each number of open branches, if it beats any with fewer."""
        self._beam()
        if np.isfinite(min(self.costs.values())) and self.most > 1 and len(self.candidates) > 1:
            rng = np.random.default_rng(0)
            if np.isfinite(self.costs[CLOSED]):  # The beam's choices may be a dead end.
                self._anneal(CLOSED, 0.7, rng)
            self._anneal(min(self.costs, key=self.costs.__getitem__), 0.3, rng)
            opened = min(self.costs, key=self.costs.__getitem__)
            while len(opened) > 1:  # Close the least useful, one by one.
                self.try_out(fewer := [opened - {x} for x in sorted(opened)])
                opened = min(fewer, key=self.costs.__getitem__)
        best, cheapest = list[Opened](), np.inf
        for opened in sorted(self.costs, key=lambda x: (len(x), self.costs[x])):
            if self.costs[opened] + WORTHWHILE * abs(self.costs[opened]) < cheapest:
                best, cheapest = [*best, opened], self.costs[opened]
        return best

    def _beam(self) -> None:
        beam = [(x, self.points[x]) for x in self.try_out([CLOSED])]
        if beam:  # A topology that needs far more iterations, or prices, is seldom feasible.
            prices = beam[0][1][PRICE_P : 4 * self.grid.nodes : 2]
            self.options = QUICK._replace(
                iterations=2 * self.iterations + 5, highest_price=10 * (1 + abs(prices).max())
            )
        for depth in range(self.most):
            width, branching = (BEAM, BRANCHING) if depth < BEAM_DEPTH else (1, GREEDY_BRANCHING)
            sets = [Opened({x}) for x in self.candidates.tolist()] if not (beam or depth) else []
            for opened, x in beam[:width]:
                for ranked in self.rankings(opened, x):
                    sets += [
                        opened | {y} for y in ranked[: branching * (1 if depth else BEAM)].tolist()
                    ]
            before = min(self.costs.values())
            beam = [(x, self.points[x]) for x in self.try_out(sets)[:width]]
            is_spent = self.iterations * self.size > GREEDY_SHARE * EFFORT
            if depth + 1 >= BEAM_DEPTH and (is_spent or not min(self.costs.values()) < before):
                return

    def _anneal(self, opened: Opened, share: float, rng: np.random.Generator) -> None:
        """From a topology that has a cost, with that `share` of the effort."""
        first = self.costs[CLOSED] if self.costs[CLOSED] < np.inf else self.costs[opened]
        began = self.iterations
        asked = 0
        x = self.solver.solve(self.demands_of([opened])).attempts.x[0]
        rankings, best = self.rankings(opened, x), min(self.costs.values())
        while True:
            effort = (self.iterations - began) * self.size / EFFORT
            if (done := max(effort, asked / MOST_TRIALS / len(self.candidates)) / share) >= 1:
                return
            asked += PROPOSALS
            if found := self.try_out(self._proposals(opened, rankings, rng)):
                costs = np.array([self.costs[x] for x in found])
                best = min(best, costs[0])
                heat = max(first - best, 1e-5 * abs(first)) * HEAT * (1 - done) ** 2
                chosen = (costs - heat * rng.gumbel(size=len(found))).argmin()
                if costs[chosen] < self.costs[opened] - heat * np.log(rng.random()):
                    opened = found[chosen]
                    rankings = self.rankings(opened, self.points[opened])

    def _proposals(
        self, opened: Opened, rankings: list[np.ndarray], rng: np.random.Generator
    ) -> list[Opened]:
        """Each switches one or two promising branches, and some also close one that is open."""
        draws, sets, members = [], [], sorted(opened)
        for ranked in rankings:
            odds = (np.arange(len(ranked)) + 6.0) ** -1.5
            draws += rng.choice(ranked, (PROPOSALS // 2, 2), p=odds / odds.sum()).tolist()
        for pair, (size, swap, which) in zip(draws, rng.random((len(draws), 3)), strict=True):
            own = opened ^ set(pair[: 1 + (size < 1 / 3)])
            swaps = members and (swap < 0.25 or len(own) > self.most)
            sets.append(own ^ {members[int(which * len(members))]} if swaps else own)
        return sets
