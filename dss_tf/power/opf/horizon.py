"""Stored energy: successive rows are solved together, a day at a time, with a look ahead."""

from typing import NamedTuple

import numpy as np

from dss_tf.power.model.economics import P
from dss_tf.power.opf.conditions import Conditions
from dss_tf.power.opf.coupled import Couplings, solve_coupled
from dss_tf.power.opf.lanes import NO_ROOM, Attempts, Demands

DAY, FEWEST_ROWS, MOST_ROWS = 24, 24, 96  # The hours that a window keeps, and its rows.
AHEAD = 1 / 3  # As many again are solved, and not kept, so that a store is not emptied each night.
NEGLIGIBLE = 1e-5  # In the internal unit.


class Window(NamedTuple):
    rows: np.ndarray  # Those that have a dispatch. The stores rest in the others.
    demands: Demands  # Of those rows, as are the next two.
    links: Couplings
    attempts: Attempts


class Horizon:
    def __init__(self, conditions: Conditions, hours: float) -> None:
        self.conditions = conditions
        self.solver = conditions.solver
        self.stores = conditions.economics.stores
        self.kept = int(np.clip(DAY / hours, FEWEST_ROWS, MOST_ROWS))
        self.length, outputs = self.kept + int(AHEAD * self.kept), self.solver.outputs
        self.outputs = np.flatnonzero(np.isin(outputs.owners, 2 * self.stores.index + P))
        self.owns = outputs.owners[self.outputs] == 2 * self.stores.index.to_numpy()[:, None] + P
        self.charges = (outputs.starts + outputs.bounds[:, 1])[self.outputs] <= 0
        efficiency = self.stores.efficiency.to_numpy()[:, None]
        # [stores, their outputs]: the energy that each gains in a row, in the internal unit.
        self.gains = -hours * self.owns * np.where(self.charges, efficiency, 1 / efficiency)

    def gained(self, x: np.ndarray) -> np.ndarray:
        """`[rows, stores]`, in MWh."""
        return x[:, 4 * self.solver.nodes + self.outputs] @ self.gains.T * self.solver.megawatts

    def at_rest(self, demands: Demands) -> Demands:
        (bounds := demands.bounds.copy())[:, self.outputs] = 0
        return demands._replace(bounds=bounds)

    def solve(self, demands: Demands, energy: np.ndarray) -> Window:
        """From `energy`, in MWh. It leaves out each row that lacks power, or stored energy."""
        rows, is_sifted = np.arange(len(demands.power)), False
        while True:
            own = demands.of(rows)
            links = self._links(own, energy)
            found = solve_coupled(self.solver, own, links)
            self.conditions.settle(found.attempts, own)
            lacking = found.excess.reshape(2, len(rows), -1).max(axis=(0, 2)) > NEGLIGIBLE
            if found.attempts.converged[0]:
                left = np.delete(rows, lacking.argmax()) if lacking.any() else rows
                if not lacking.any() and self._stop_waste(demands, rows, found.attempts.x):
                    continue
            else:
                left = rows if is_sifted else rows[self.solver.solve(own).attempts.converged]
                is_sifted = True
            if len(left) in (0, len(rows)):
                return Window(left, own, links, found.attempts)
            rows = left

    def _links(self, demands: Demands, energy: np.ndarray) -> Couplings:
        count, (low, high) = len(demands.power), np.moveaxis(demands.bounds[:, self.outputs], 2, 0)
        has_room, stores = high - low > NO_ROOM, len(self.stores)
        base = energy / self.solver.megawatts + np.cumsum((low * ~has_room) @ self.gains.T, axis=0)
        least = np.minimum(self.stores.min_e_mwh.to_numpy(), energy)
        most = np.maximum(self.stores.max_e_mwh.to_numpy(), energy)
        bounds = np.r_[
            most / self.solver.megawatts - base, base - least / self.solver.megawatts
        ].ravel()
        sums = np.kron(np.tri(count), np.eye(stores)).reshape(-1, count, stores)
        rows = 4 * self.solver.nodes + self.outputs
        return Couplings(
            rows, self.gains * has_room[:, None], np.r_[sums, -sums], bounds, np.arange(len(bounds))
        )

    def _stop_waste(self, demands: Demands, rows: np.ndarray, x: np.ndarray) -> bool:
        """At a negative price, it pays to charge and discharge at once. Forbid the lesser."""
        powers = abs(x[:, 4 * self.solver.nodes + self.outputs])
        taken, given = ((powers * side) @ self.owns.T for side in (self.charges, ~self.charges))
        is_lossy = self.stores.efficiency.to_numpy() < 1
        wastes = ((np.minimum(taken, given) > 10 * NEGLIGIBLE) & is_lossy) @ self.owns
        row, output = np.nonzero(wastes & (((taken < given) @ self.owns) == self.charges))
        demands.bounds[rows[row], self.outputs[output]] = 0
        return len(row) > 0
