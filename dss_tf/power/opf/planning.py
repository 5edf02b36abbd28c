"""What follows a batch's plain optima: security and switching, case by case."""

import numpy as np
import pandas as pd

from dss_tf.power.model.cases import padded
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.opf.lanes import Demands
from dss_tf.power.opf.outage_flows import Contingencies, OutageFlows
from dss_tf.power.opf.result import LISTS
from dss_tf.power.opf.security import Secured, Securing, findings
from dss_tf.power.opf.solver import Optima
from dss_tf.power.opf.topology import CLOSED, WORTHWHILE, Opened, Search
from dss_tf.power.read.case_table import CaseBatch, joined_labels
from dss_tf.status import Status

SECURED_DEPTH, ESTIMATED, FINISHED = 10, 20, 3  # Branches, and the candidates for each.


class Plan:
    """It changes the `optima` in place. `codes` gain the branches that are opened."""

    def __init__(
        self, conditions: Conditions, shared: Contingencies | None, batch: CaseBatch, optima: Optima
    ) -> None:
        self.conditions, self.shared, self.batch, self.optima = conditions, shared, batch, optima
        self.solver, self.codes = conditions.solver, batch.outages
        self.lists: dict[str, list[pd.DataFrame]] = {name: [] for name in LISTS}
        self.security_cost, self.switching_saving = np.full((2, len(batch.index)), np.nan)

    def _note(self, name: str, case: int, table: pd.DataFrame) -> None:
        if len(table):
            own = np.full(len(table), self.batch.outage_labels[case], object)
            outages = (
                joined_labels(own, table.pop("outage").to_numpy(object))
                if "outage" in table
                else own
            )
            table.insert(0, "scenario", self.batch.index.get_level_values(0)[[case] * len(table)])
            table.insert(1, "outage", outages)
            self.lists[name].append(table)

    def secure(self, cases: np.ndarray, securing: Securing, secured: Secured) -> None:
        """The `cases` are the first of those that were secured together."""
        found, own = self.optima.attempts, slice(len(cases))
        costs = [
            self.solver.objective(x, securing.demands.of(own))
            for x in (secured.attempts.x[own], found.x[cases])
        ]
        self.security_cost[cases], spent = (
            costs[0] - costs[1],
            found.iterations[cases] + securing.iterations,
        )
        found.put(cases, secured.attempts.of(own)._replace(iterations=spent))
        for place, case in enumerate(cases.tolist()):
            is_safe = secured.is_safe[place] and securing.is_settled
            self.optima.status[case] = (
                Status.CONVERGED
                if is_safe
                else Status.NOT_CONVERGED
                if secured.is_safe[place]
                else Status.UNSECURED
            )
            for name, table in findings(securing.flows[place], secured, place).items():
                self._note(name, case, table)

    def improve(self, case: int, demands: Demands, most: int) -> None:
        """`demands` are of that case alone, and `most` branches may be opened."""
        is_solved, rows = self.optima.status[case] == Status.CONVERGED, np.array([case])
        search = Search(self.solver, demands, most) if most else None
        if self.shared and is_solved:
            flows = OutageFlows(self.shared, self.batch.values[case], self.batch.outages[case])
            if 0 not in flows.kept:
                self.optima.status[case] = Status.NO_SLACK
                return
            closed = Securing([flows], demands, self.optima.attempts.of(rows))
            path = {CLOSED: (closed, closed.run())}
            if search:
                self._open_securely(case, search, path)
                self._opened(case, search, {opened: x.cost for opened, (_, x) in path.items()})
            self.secure(rows, *path.popitem()[1])
            self.security_cost[case] += self.switching_saving[case] if search else 0
        elif search and not self.shared and (best := search.run()):
            costs = {opened: search.costs[opened] for opened in best}
            if best[-1]:
                again = self.solver.solve(search.demands_of(best[-1:]))
                self.optima.attempts.put(
                    rows, again.attempts._replace(iterations=np.array([search.iterations]))
                )
                self.optima.status[case] = again.status[0]
                self.optima.finished_by[case] = again.finished_by[0]
            self._opened(case, search, {CLOSED: search.costs[CLOSED]} | costs)

    def _open_securely(
        self, case: int, search: Search, path: dict[Opened, tuple[Securing, Secured]]
    ) -> None:
        """One branch more at a time. One step from the present dispatch estimates each candidate.
        No opening may turn an outage into one that splits the grid, and so escape its check."""
        assert self.shared is not None
        opened, (securing, now), closed = CLOSED, path[CLOSED], path[CLOSED][1]
        for _ in range(min(search.most, SECURED_DEPTH)):
            search.costs[opened], tried = now.cost, dict[Opened, Securing]()
            for branch in dict.fromkeys(
                np.transpose(search.rankings(opened, now.attempts.x[0])).ravel().tolist()
            ):
                if branch in opened or len(tried) == ESTIMATED:
                    continue
                flows = OutageFlows(
                    self.shared,
                    self.batch.values[case],
                    np.r_[self.codes[case], list(own := opened | {branch})],
                )
                if np.array_equal(flows.kept, securing.flows[0].kept):
                    tried[own] = trial = Securing([flows], search.demands_of([own]), now.attempts)
                    trial.cuts = now.cuts
                    if not trial.step(trial.judged()):
                        trial.foreseen = np.inf
            hopeful = sorted(
                (x for x in tried if tried[x].foreseen < now.merit), key=lambda x: tried[x].foreseen
            )
            done = [(x, tried[x].run()) for x in hopeful[:FINISHED]]
            done = [
                (x, own)
                for x, own in done
                if tried[x].is_settled and own.merit < now.merit - WORTHWHILE * abs(now.cost)
                if own.is_safe[0] > closed.is_safe[0]
                or (own.cost <= closed.cost and own.is_safe[0] >= now.is_safe[0])
            ]
            if not done:
                return
            opened, now = min(done, key=lambda x: x[1].merit)
            path[opened] = (securing := tried[opened]), now

    def _opened(self, case: int, search: Search, costs: dict[Opened, float]) -> None:
        branches, rows = search.grid.branches, sorted(last := list(costs)[-1])
        closed = costs[CLOSED] if np.isfinite(costs[CLOSED]) else np.nan
        self.switching_saving[case] = closed - costs[last]
        width = self.batch.outages.shape[1]
        self.codes = padded(self.codes, max(self.codes.shape[1], width + len(rows)))
        self.codes[case, width : width + len(rows)] = rows
        self._note(
            "opened",
            case,
            pd.DataFrame(
                {"element": branches.index[rows], "name": branches["name"].to_numpy()[rows]}
            ),
        )
        curve = [
            (len(x), closed - cost, " + ".join(branches.index[sorted(x)]))
            for x, cost in costs.items()
            if x
        ]
        self._note("savings", case, pd.DataFrame(curve, columns=LISTS["savings"]))
