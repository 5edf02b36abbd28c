"""Optimal power flows on one grid: from a start, then cold, then a diagnosis, then with care."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.polynomial.polynomial import polyval

from dss_tf._support.simd.doubles import WIDTH
from dss_tf._support.simd.threads import run_tasks
from dss_tf.power.model.cases import CaseBuilder, Cases
from dss_tf.power.model.economics import Economics, can_supply
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.equations import LARGEST_PRICE
from dss_tf.power.opf.indexing import PRICE_P, PRICE_Q, indexing_of
from dss_tf.power.opf.islands import Islands
from dss_tf.power.opf.iterations import attempt
from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.outputs import FAR_OFF, REMEDIES, at_price, outputs_of, with_remedies
from dss_tf.power.opf.program import MAX_Q, MIN_P, Program, build_program
from dss_tf.power.opf.steering import UNSTEERED, SteeringSource, Weights, open_steering
from dss_tf.power.opf.steps import Options
from dss_tf.status import Status

# The attempt that converged, or else why none did.
STAGES = ("start", "cold", "unsteered", "careful", "infeasible", "failed")
WARM = Options(iterations=40, barrier=1e-4, steered=True)
PLAIN = Options(iterations=100)
QUICK = PLAIN._replace(steered=True)
CAREFUL = Options(iterations=250, patience=99, cold_slack=1.0, cold_barrier=1.0)
SHORT_STEPS = CAREFUL._replace(
    boundary=0.99, least_centring=0.1, max_vm_step=0.05, regularisation=1e-11
)
NEGLIGIBLE = 1e-3  # Of a case's largest remedy. The barrier leaves a trace of every other.
MVAR_A_MW = 2.0  # A branch loses reactive power along with the active.
ZERO_PRICE = 1e-5
CLEARLY_SHORT = 100  # A shortfall of this many tolerances is no accident of rounding.


@dataclass(frozen=True)
class Optima:
    attempts: Attempts  # The last of each case.
    status: np.ndarray  # [S], of `Status`.
    finished_by: np.ndarray  # [S], of the `STAGES`.
    remedies: sp.csr_array  # [S, REMEDIES × nodes], in the internal unit.
    blocking: sp.csr_array  # [S, limits]: an infeasible case's multipliers, in units of remedy.


class OpfSolver:
    def __init__(
        self,
        economics: Economics,
        tol: float = 1e-6,
        threads: int = 1,
        steering: SteeringSource = True,
    ) -> None:
        grid, units = economics.grid, economics.units
        self.economics, self.tol, self.threads = economics, tol, threads
        self.weights = open_steering(steering)
        self.nodes, self.indexing = grid.nodes, indexing_of(economics)
        self.islands, self._is_held = Islands(economics, self.indexing), economics.is_held
        self.megawatts = self.indexing.base * grid.base_mva  # In the internal unit.
        # The internal unit may be larger than the user's, in which `tol` must hold too.
        self.feasibility = tol * min(1.0, 1 / self.indexing.base)
        self.outputs = self._plain_outputs = outputs_of(economics, self.indexing)
        self._programs: dict[float, Program] = {}

        chosen = units.device[~units.is_scheduled].drop(units.index[list(economics.shed)])
        self.is_chosen = np.isin(np.arange(len(grid.devices)), chosen)
        devices = grid.devices.assign(
            sign=grid.devices.sign.mask(self.is_chosen, 0.0),
            is_load=grid.devices.is_load & ~self.is_chosen,
        )
        self.builder = CaseBuilder(replace(grid, devices=devices, layout=None))
        self.builder.sources = np.setdiff1d(economics.unit_nodes[can_supply(grid, units)], NOWHERE)
        fixed = np.zeros((grid.nodes + 1, 2))  # NOWHERE is the spare last row.
        np.add.at(fixed, economics.unit_nodes, self.outputs.fixed.reshape(-1, 2))
        self._fixed = fixed[:-1].ravel()

        # The sizes of the marginal costs, if one unit of cost may not suit them all.
        sizes = abs(self.outputs.marginal[self.outputs.marginal != 0])
        is_near = abs(np.log(sizes / self.outputs.price)) < np.log(FAR_OFF)
        self._wide_costs = None if is_near.all() else np.sort(sizes)
        if self._wide_costs is not None:
            self._calibrate(self._wide_costs)

    def _calibrate(self, costs: np.ndarray) -> None:
        """A crowd of units that are nearly free, or that shed load, puts the median cost far from
        the prices. Then the unit of cost is the median of those near the base case's prices."""
        found, median = self.solve(self.base_demands).attempts, self.outputs.price
        level = max(found.figures[0, LARGEST_PRICE] * median, costs[0])
        near = costs[(costs > level / FAR_OFF) & (costs < level * FAR_OFF)]
        if found.converged[0] and len(near) and not near[0] <= median <= near[-1]:
            self.outputs = at_price(self._plain_outputs, float(np.median(near)))

    @cached_property
    def with_constants(self) -> "OpfSolver":
        """For what the network never saw: cases that share their steps, or have many outages."""
        other = copy(self)
        other.weights = (
            open_steering("steering-constants") if len(self.weights.of_limit) else self.weights
        )
        return other

    @property
    def program(self) -> Program:
        return self._program_at(self.outputs.price)

    def _program_at(self, price: float) -> Program:
        if price not in self._programs:
            outputs = at_price(self._plain_outputs, price)
            self._programs[price] = build_program(self.economics, self.indexing, outputs)
        return self._programs[price]

    def demands(self, cases: Cases, parts: np.ndarray | None = None) -> Demands:
        economics, power = self.economics, cases.power.view(float) * (-1 / self.indexing.base)
        power -= self._fixed
        voltages = np.where(self._is_held, cases.setpoints, economics.voltage_bounds[:, 0])
        return Demands(
            power, voltages, self.islands.of(cases) if parts is None else parts, cases.outages
        )

    def objective(self, x: np.ndarray, demands: Demands) -> np.ndarray:
        """`[S]`, in currency an hour, less the costs' constant terms."""
        powers = x[:, 4 * self.nodes :]
        with np.errstate(all="ignore"):  # An attempt that failed may hold anything.
            costs = polyval(powers, self.outputs.costs.T, tensor=False) * self.outputs.price
            costs += demands.slopes * powers if len(demands.slopes) else 0
            return costs.sum(axis=1) * self.megawatts

    def compile(self) -> None:
        nothing = np.arange(0), Attempts.blank(self.program, 0)
        attempt(self.program, QUICK, self.weights, self.base_demands, COLD, *nothing)

    @cached_property
    def base_demands(self) -> Demands:
        return self.demands(self.builder.base_case())

    def solve(self, demands: Demands) -> Optima:
        """From cold starts."""
        found = self.attempt_all(QUICK, demands, COLD)
        return self.finish(demands, found, np.zeros(len(found.x), bool))

    def attempt_all(
        self, options: Options, demands: Demands, starts: np.ndarray, program: Program | None = None
    ) -> Attempts:
        found = Attempts.blank(program or self.program, len(demands.power))
        self.run(options, demands, starts, np.arange(len(found.x)), found, program)
        return found

    def run(
        self,
        options: Options,
        demands: Demands,
        starts: np.ndarray,
        queue: np.ndarray,
        results: Attempts,
        program: Program | None = None,
    ) -> None:
        """One attempt at each case in `queue`."""
        if not len(queue):
            return
        fixed = program or self.program, *self.tuned(options), demands, starts
        shares = np.array_split(queue, min(self.threads, -(-len(queue) // WIDTH)))
        run_tasks(lambda share: attempt(*fixed, share, results), shares, self.threads)

    def tuned(self, options: Options) -> tuple[Options, Weights]:
        options = options._replace(tol=self.tol, feasibility=self.feasibility)
        if not options.steered:
            return options, UNSTEERED
        slack, barrier = np.exp(self.weights.cold.astype(float)).tolist()
        cold = {
            "cold_slack": slack * options.cold_slack,
            "cold_barrier": barrier * options.cold_barrier,
        }
        return options._replace(**cold), self.weights

    def may_be_one_of_many(self, found: Attempts) -> np.ndarray:
        """`[S]`: whether another start could have led to another local optimum. That happens where
        a cost is concave, or where prices are negative, so that wasting power pays."""
        price_p, price_q = (found.x[:, row : 4 * self.nodes : 4] for row in (PRICE_P, PRICE_Q))
        with np.errstate(all="ignore"):  # An attempt that failed may hold anything.
            losses = price_p + MVAR_A_MW * np.minimum(price_q, 0)
        return (losses < -ZERO_PRICE).any(axis=1) | (self.outputs.costs[:, 2:] < 0).any()

    def unsolved(self, count: int) -> Optima:
        found, status = Attempts.blank(self.program, count), np.array(Status.NOT_CONVERGED, object)
        remedies = sp.csr_array((count, len(REMEDIES) * self.nodes))
        blocking = sp.csr_array(found.multipliers.shape)
        return Optima(
            found, np.full(count, status), np.full(count, "cold", object), remedies, blocking
        )

    def finish(self, demands: Demands, found: Attempts, is_warm: np.ndarray) -> Optima:
        """Go on with the cases whose first attempt failed, or may have depended on its start.

        A case is called infeasible only after a cold attempt, so no start changes that verdict.
        """
        count, stages = len(is_warm), np.where(is_warm, "start", "cold").astype(object)

        def retry(stage: str, options: Options, starts: np.ndarray, cases: np.ndarray) -> None:
            queue = cases[~found.converged[cases]]
            self.run(options, demands, starts, queue, found)
            stages[queue] = stage

        if is_warm.any():
            found.converged[is_warm & self.may_be_one_of_many(found)] = False
            retry("cold", QUICK, COLD, np.flatnonzero(is_warm))
        if len(self.weights.biases):
            retry("unsteered", PLAIN, COLD, np.arange(count))
        if self._wide_costs is not None:
            self._rescale(demands, found, *self._wide_costs[[0, -1]])
        blank = self.unsolved(count)
        status, remedies, blocking = blank.status, blank.remedies, blank.blocking
        if len(left := np.flatnonzero(~found.converged)):
            elastic, used = self._diagnose(demands.of(left))
            found.iterations[left] += elastic.iterations
            is_short = elastic.converged & (used.sum(axis=1) > CLEARLY_SHORT * self.feasibility)
            if not is_short.all():
                retry("careful", CAREFUL, COLD, left[~is_short])
                starts = self._feasible_starts(count, left, elastic)
                retry("careful", SHORT_STEPS, starts, left[~is_short])
            stages[~found.converged] = "failed"
            status[left[is_short]], stages[left[is_short]] = Status.INFEASIBLE, "infeasible"
            matters = is_short[:, None] & (used >= NEGLIGIBLE * used.max(axis=1, keepdims=True))
            rows, columns = np.nonzero(matters)
            remedies = sp.csr_array((used[matters], (left[rows], columns)), remedies.shape)
            limits = self.elastic.limits
            is_remedy = (
                (limits.kinds >= MIN_P)
                & (limits.kinds <= MAX_Q)
                & (limits.subjects >= len(self.outputs.rows))
            )
            own = sp.coo_array(elastic.multipliers[:, ~is_remedy] * is_short[:, None])
            blocking = sp.csr_array((own.data, (left[own.row], own.col)), blocking.shape)
        status[found.converged] = Status.CONVERGED
        return Optima(found, status, stages, remedies, blocking)

    def _rescale(self, demands: Demands, found: Attempts, cheapest: float, dearest: float) -> None:
        """Solve a case again in another unit of cost, if it failed among far dearer units, or if
        its prices are too small for the tolerance to tell them apart."""
        own = self.outputs.price
        units = np.full(len(found.x), own)  # Of each case's solution.
        top, bottom = np.round(np.log10([dearest, cheapest]))
        for price in 10 ** np.arange(top, bottom - 1, -1):
            level = np.maximum(found.figures[:, LARGEST_PRICE] * own, cheapest)
            is_coarse = found.converged & (level < units / FAR_OFF) & (level > price / 10**0.5)
            is_stuck = ~found.converged & (price == 10**top) & (price > FAR_OFF * own)
            if not len(cases := np.flatnonzero(is_coarse | is_stuck)):
                continue
            # The cheap units' limits must still be resolved, so the gap stays as small as for them.
            options = PLAIN._replace(largest_cost=FAR_OFF * self.nodes * own / price)
            again = self.attempt_all(options, demands.of(cases), COLD, self._program_at(price))
            again.x[:, PRICE_P : 4 * self.nodes : 2] *= price / own
            again.multipliers[:] *= price / own
            again.figures[:, LARGEST_PRICE] *= price / own
            found.iterations[cases] += again.iterations
            again.iterations[:] = found.iterations[cases]
            units[cases[again.converged]] = price
            found.put(cases[again.converged], again.of(again.converged))

    @cached_property
    def elastic(self) -> Program:
        loaded = self.builder.nodes[self.builder.is_load & (self.builder.nodes != NOWHERE)]
        outputs = with_remedies(self._plain_outputs, np.isin(self.indexing.order, loaded))
        return build_program(self.economics, self.indexing, outputs)

    def _diagnose(self, demands: Demands) -> tuple[Attempts, np.ndarray]:
        """The least use of the remedies that lets each case keep every limit."""
        found = self.attempt_all(QUICK, demands, COLD, self.elastic)
        for options in (PLAIN, CAREFUL, SHORT_STEPS)[not len(self.weights.biases) :]:
            self.run(options, demands, COLD, np.flatnonzero(~found.converged), found, self.elastic)
        used = abs(found.x[:, self.program.unknowns :]).reshape(len(found.x), len(REMEDIES), -1)
        used = np.where(demands.supplied[:, None], used[..., self.indexing.place], 0.0)
        return found, used.reshape(len(used), -1)

    def _feasible_starts(self, count: int, cases: np.ndarray, elastic: Attempts) -> np.ndarray:
        """Where the diagnosis ended, or cold if it failed, with cold prices."""
        unknowns, rows = self.program.unknowns, 4 * self.nodes
        cold = np.r_[self.indexing.cold[self.indexing.place].ravel(), self.outputs.cold]
        points = np.zeros((count, self.program.point_size), np.float32)
        points[cases, :unknowns] = cold
        points[cases[elastic.converged], :unknowns] = elastic.x[elastic.converged, :unknowns]
        points[:, PRICE_P:rows:4], points[:, PRICE_Q:rows:4] = 1.0, 0.0
        return points
