"""Random scenarios around a grid's base case, for training and for benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.cases import QUANTITIES, P, Q
from dss_tf.power.model.grid import NO_OUTAGE, NOWHERE
from dss_tf.power.opf.lanes import COLD, Demands
from dss_tf.power.opf.solver import QUICK, OpfSolver

BLOCK_NODES = 2**15  # Cases × nodes, at a time.


@dataclass(frozen=True)
class Spread:
    """All loads share a factor from U(low, high), and each P and Q has its own from U(1 ± noise).
    A share of the scenarios, `outages`, has one branch out."""

    low: float = 0.8
    high: float = 1.1
    noise: float = 0.2
    outages: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high < 10:
            raise InputError(f"Load factors are like 0.8 1.1, not {self.low:g} {self.high:g}.")
        if not (0 <= self.noise <= 1 and 0 <= self.outages <= 1):
            raise InputError("The loads' noise and the share of outages must be from 0 to 1.")


class Feasible(NamedTuple):
    table: pd.DataFrame  # As `solve_opf` takes it.
    demands: Demands
    points: np.ndarray
    dropped: int


class Sampler:
    def __init__(self, solver: OpfSolver, spread: Spread) -> None:
        builder, self.solver, self.spread = solver.builder, solver, spread
        loads = np.flatnonzero(builder.is_load & (builder.nodes != NOWHERE))
        rows, quantities = np.nonzero(builder.defaults[loads][:, [P, Q]])
        if not len(rows):
            raise InputError("The grid has no fixed load to draw scenarios of.")
        self.targets = np.stack([loads[rows], quantities], axis=1)
        self.base = builder.defaults[loads[rows], quantities]
        self.branches = np.flatnonzero(solver.economics.grid.live)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The values of the `targets`, `[count, targets]`, and the outages, `[count, 1]`."""
        low, high, noise, share = vars(self.spread).values()
        own = rng.uniform(1 - noise, 1 + noise, (count, len(self.base)))
        values = self.base * own * rng.uniform(low, high, (count, 1))
        outages = np.full((count, 1), NO_OUTAGE)
        if len(self.branches):
            is_out = rng.random(count) < share
            outages[is_out, 0] = rng.choice(self.branches, is_out.sum())
        return values, outages

    def demands(self, count: int, rng: np.random.Generator) -> Demands:
        return self.solver.demands(self.solver.builder.build(self.targets, *self.draw(count, rng)))

    def table(self, values: np.ndarray, outages: np.ndarray) -> pd.DataFrame:
        grid = self.solver.economics.grid
        names = [f"{grid.devices.index[x]}.{QUANTITIES[y]}" for x, y in self.targets]
        table = pd.DataFrame(values, columns=[name.replace(" ", ".") for name in names])
        labels = np.append(grid.branches.index, "")[outages[:, 0]]
        return table.assign(outage=labels) if self.spread.outages else table

    def feasible(self, count: int, rng: np.random.Generator) -> Iterator[Feasible]:
        """`count` scenarios that a cold start solves, block by block."""
        solver, size = self.solver, max(32, BLOCK_NODES // self.solver.nodes)
        while count:
            values, outages = self.draw(size, rng)
            demands = solver.demands(solver.builder.build(self.targets, values, outages))
            found = solver.attempt_all(QUICK, demands, COLD)  # Why the others fail is not needed.
            if not len(kept := np.flatnonzero(found.converged)[:count]):
                raise InputError(f"None of {size} scenarios is feasible. Narrow --load-factors.")
            count -= len(kept)
            dropped = (size if count else int(kept[-1]) + 1) - len(kept)
            table = self.table(values[kept], outages[kept])
            yield Feasible(table, demands.of(kept), found.points[kept], dropped)
