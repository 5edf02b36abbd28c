"""Cases that linear limits tie together, such as the hours of a store, or a case and its outages.

Each case keeps its own factors. It gives its response to a price on each of a few *ports*, which
are sums of its unknowns, by one more substitution a port. A small dense system over the limits
then closes the step. A limit may be passed, at a penalty, so there is always an answer.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from dss_tf._support.simd import kernel
from dss_tf._support.simd.doubles import WIDTH, get, put, zero_rows
from dss_tf._support.simd.lane_math import add
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf import steps
from dss_tf.power.opf.lanes import COLD, Attempts, Demands, load, measure_fresh, unload
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.solver import CAREFUL, PLAIN, QUICK, OpfSolver
from dss_tf.power.opf.steering import advice_size
from dss_tf.power.opf.steps import Method, Options

LOAD, FACTORISE, PREDICT, FOLLOW, CORRECT, FOLLOW_LAST, ADVANCE, UNLOAD = range(8)
ROUNDING = 1e-14  # Added to the diagonal, where a free hour responds 1e18 times as much as a limit.
LEAST_PENALTY = 1e3  # In the unit of cost, for each unit that a limit is passed by.


class Couplings(NamedTuple):
    """Σ matrix[m, case, port] × (ports[case, port] · x[case, rows]) ≤ bounds[m]."""

    rows: np.ndarray  # Of the unknowns, with the nodes in the kernel's order.
    ports: np.ndarray  # [cases, ports, rows]
    matrix: np.ndarray  # [limits, cases, ports]
    bounds: np.ndarray  # [limits]
    groups: np.ndarray  # [limits], from 0 up. A group pays only for the largest of its excesses.

    def __or__(self, other: "Couplings") -> "Couplings":
        """The other's rows must be among these."""
        matrix = np.pad(self.matrix, [(0, len(other.bounds)), (0, 0), (0, other.ports.shape[1])])
        matrix[len(self.bounds) :, :, self.ports.shape[1] :] = other.matrix
        ports = np.hstack([self.ports, other.ports @ (other.rows[:, None] == self.rows)])
        groups = np.r_[self.groups, other.groups + self.groups.max(initial=-1) + 1]
        return Couplings(self.rows, ports, matrix, np.r_[self.bounds, other.bounds], groups)


class Coupled(NamedTuple):
    attempts: Attempts
    multipliers: np.ndarray  # [limits]
    excess: np.ndarray  # [groups]


class _Blocks(NamedTuple):
    """Each holds a block of `WIDTH` cases after another."""

    lanes: np.ndarray  # [blocks, rows, WIDTH]
    advice: np.ndarray
    rows: np.ndarray  # The unknowns that the ports read.
    ports: np.ndarray  # [blocks, ports, rows, WIDTH], as are the responses.
    responses: np.ndarray
    forces: np.ndarray  # [blocks, rows, WIDTH]


def penalty(solver: OpfSolver) -> float:
    return max(LEAST_PENALTY, 20 * abs(solver.outputs.marginal).max() / solver.outputs.price)


def solve_coupled(
    solver: OpfSolver, demands: Demands, limits: Couplings, barrier: float = 1
) -> Coupled:
    """The cases converge all together, or not at all."""
    spent, solver = 0, solver.with_constants
    for options in (QUICK, PLAIN, CAREFUL)[not len(solver.weights.biases) :]:
        with np.errstate(all="ignore"):
            found = _attempt(
                solver,
                options._replace(cold_barrier=barrier * options.cold_barrier),
                demands,
                limits,
            )
        found.attempts.iterations[:] = spent = spent + found.attempts.iterations[0]
        if found.attempts.converged[0]:
            break
    return found


def _attempt(solver: OpfSolver, options: Options, demands: Demands, limits: Couplings) -> Coupled:
    program, (options, weights), count = solver.program, solver.tuned(options), len(demands.power)
    rows, groups, held = limits.rows, limits.groups, len(limits.bounds)
    borders = eq.lane_borders(program)
    size = -(-count // WIDTH)
    found = Attempts.blank(program, count)

    # Spare lanes copy the last case. If that is the only one, they share out its ports.
    sources, shares = np.arange(size * WIDTH).clip(max=count - 1), limits.ports.shape[1]
    is_case = (np.arange(size * WIDTH) < count).reshape(size, WIDTH)
    ports = (
        limits.ports[sources]
        if count > 1
        else np.pad(limits.ports[0], [(0, -shares % WIDTH), (0, 0)]).reshape(WIDTH, -1, len(rows))
    )
    ports = np.moveaxis(ports.reshape(size, WIDTH, *ports.shape[1:]), 1, -1).copy()
    blocks = _Blocks(
        zero_rows(size * borders[-1]).reshape(size, -1, WIDTH),
        np.zeros((size, advice_size(program, weights)), np.float32),
        rows,
        ports,
        np.empty_like(ports),
        np.zeros((size, len(rows), WIDTH)),
    )
    lanes = eq.lanes_in(blocks.lanes.swapaxes(0, 1), borders)
    method = Method(options, weights, blocks.advice[0])
    flat = limits.matrix.reshape(held, count * shares)

    def run(phase: int) -> None:
        _run(phase, program, method, demands, COLD, blocks, found)

    def sums(unknowns: np.ndarray) -> np.ndarray:
        return flat @ (limits.ports @ unknowns[rows][:, is_case].T[..., None]).ravel()

    def forces(multipliers: np.ndarray) -> np.ndarray:
        own = (multipliers @ flat).reshape(count, 1, -1) @ limits.ports
        return own[sources].reshape(size, WIDTH, -1).swapaxes(1, 2)

    def factorised() -> tuple[np.ndarray, np.ndarray]:
        """Hessians are shifted as in `steps.predict`, but the limits may make up for a saddle."""
        shifts, excess = lanes.figures[eq.SHIFT], lanes.figures[eq.EXCESS]
        shifts[:], softness = 0, np.diag((s / z)[:held]) + together * (s / z)[held + groups]
        while True:
            run(FACTORISE)
            each = np.moveaxis(blocks.responses, 3, 1).reshape(
                1 if count == 1 else size * WIDTH, -1, len(rows)
            )
            responses = limits.ports @ each[:count, :shares].swapaxes(1, 2)
            through = (limits.matrix.swapaxes(0, 1) @ responses).swapaxes(0, 1).reshape(flat.shape)
            matrix, saddles = through @ flat.T + softness, excess[is_case].clip(0).sum()
            if saddles:
                matrix = np.nan_to_num(matrix)
                scales = (abs(matrix.diagonal()) + 1e-300) ** -0.5
                saddles -= (np.linalg.eigvalsh(matrix * scales * scales[:, None]) < 0).sum()
            if saddles <= 0 or shifts.max() >= steps.LARGEST_SHIFT:
                return (
                    dgetrf(matrix * (1 + ROUNDING * np.eye(held)))[:2] if held else (matrix, groups)
                )
            more = np.maximum(8 * shifts, lanes.figures[eq.LAST_SHIFT] / 4).clip(1e-5)
            np.copyto(shifts, more, where=excess > 0)

    def step(phase: int, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Towards these s·z. It returns ds, dz, and the lengths that every case then takes."""
        wanted = targets / z
        right = sums(lanes.dx) + past + wanted[:held] - wanted[held + groups]
        change = dgetrs(*factors, right)[0] if held else right
        blocks.forces[:] = -forces(change)
        run(phase)
        dz = np.concatenate([change, -np.bincount(groups, change)])
        ds, margin = wanted - s - s * dz / z, options.boundary if phase == FOLLOW_LAST else 1
        lengths = lanes.figures[eq.STEP : eq.DUAL_STEP + 1]
        falls = np.array([(-ds / s).max(initial=1e-9), (-dz / z).max(initial=1e-9)])
        common = np.minimum(lengths[:, is_case].min(axis=1), margin / falls)
        lengths[:] = common[:, None, None]
        return ds, dz, common

    run(LOAD)
    # First each limit's slack and multiplier. Then each group's excess, and its penalty's rest.
    z = options.cold_barrier / np.maximum(limits.bounds - sums(lanes.x), options.cold_slack)
    z = np.minimum(z, 0.5 * penalty(solver) / np.bincount(groups)[groups])
    z, together = np.r_[z, penalty(solver) - np.bincount(groups, z)], groups[:, None] == groups
    s, slopes, stalls = options.cold_barrier / z, lanes.slopes[rows], 0
    for number in range(options.iterations + 1):
        found.iterations[:] = number
        lanes.slopes[rows] = slopes + forces(z[:held]).swapaxes(0, 1)
        run(ADVANCE)
        past, figures = sums(lanes.x) - limits.bounds, lanes.figures[:, is_case]
        allowed = figures[eq.ALLOWED_GAP].sum() + options.tol * z[:held] @ s[held + groups]
        is_solved = figures[eq.ERROR].max() <= 1 and (s * z).sum() <= allowed
        is_solved &= bool((past - s[held + groups] <= options.feasibility).all())
        if (
            is_solved
            or not figures[eq.LARGEST_PRICE].max() < options.highest_price
            or stalls > options.patience
        ):
            break
        factors = factorised()
        run(PREDICT)
        ds, dz, (primal, dual) = step(FOLLOW, 0 * s)
        run(CORRECT)
        centre = max(
            lanes.figures[eq.CENTRE, is_case].mean(),
            0.1 * allowed / (s.size + count * len(lanes.s)),
        )
        ds, dz, (primal, dual) = step(FOLLOW_LAST, centre - primal * dual * ds * dz)
        s, z, stalls = s + primal * ds, z + dual * dz, (stalls + 1) * (primal < 1e-3)
    run(UNLOAD)
    found.converged[:] = is_solved
    np.maximum.at(excess := np.zeros(len(s) - held), groups, past)
    return Coupled(found, (z * (z > s))[:held], excess)


@kernel
def _run(
    phase: int,
    program: Program,
    method: Method,
    demands: Demands,
    starts: np.ndarray,
    blocks: _Blocks,
    found: Attempts,
) -> None:
    borders = eq.lane_borders(program)
    count = len(demands.power)
    spare = zero_rows(len(program.cold))
    for block in range(len(blocks.lanes)):
        lanes = eq.lanes_in(blocks.lanes[block], borders)
        own = Method(method.options, method.weights, blocks.advice[block])
        for lane in range(WIDTH if phase == LOAD else 0):
            load(program, demands, starts, min(block * WIDTH + lane, count - 1), lanes, lane)
        if phase == ADVANCE:
            steps.advance(program, lanes, own)
        if phase in (LOAD, ADVANCE):
            measure_fresh(program, lanes, own.options, np.full((1, WIDTH), 1.0 * (phase == LOAD)))
        if phase == FACTORISE:
            steps.factorise_shifted(program, lanes, own.options)
        if phase == PREDICT:
            steps.aim_at_zero(program, lanes, own.options)
        if phase == CORRECT:
            steps.correct(program, lanes, own)
        follows = phase in (FOLLOW, FOLLOW_LAST)
        for port in range(blocks.ports.shape[1] if phase == FACTORISE else int(follows)):
            force = blocks.forces[block] if follows else blocks.ports[block, port]
            for row in range(len(spare)):
                put(spare, row, 0.0)
            for place, row in enumerate(blocks.rows):
                put(spare, row, get(force, place))
            steps.solve_in_place(program, lanes, spare)
            for place in range(0 if follows else len(blocks.rows)):
                put(blocks.responses[block, port], place, get(spare, blocks.rows[place]))
        if follows:
            for row in range(len(spare)):
                add(lanes.dx, row, get(spare, row))
            steps.follow(program, lanes, own, phase == FOLLOW_LAST)
        for lane in range(min(WIDTH, count - block * WIDTH) if phase == UNLOAD else 0):
            unload(program, lanes, lane, found, block * WIDTH + lane)
