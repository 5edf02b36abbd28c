"""Random injections, setpoints and outages on a grid."""

import numpy as np

from dss_tf.classical.grid import NO_OUTAGE, Grid, Scenarios
from dss_tf.errors import InputError

OUTAGE_ODDS = (0.5, 0.25, 0.25)  # Of no, one and two lines out, as in the paper.
ATTEMPTS = 20


def draw_scenarios(grid: Grid, count: int, rng: np.random.Generator) -> Scenarios:
    """The paper's time series are not available, so loads and dispatch vary about the base case."""
    base, level = grid.load_power, rng.uniform(0.7, 1.1, (count, 1))
    active, reactive = rng.uniform(0.8, 1.2, (2, count, len(base)))
    load_power = level * (active * base.real + 1j * reactive * base.imag)

    generation = grid.generation * rng.uniform(0.7, 1.3, (count, len(grid.generation)))
    total = grid.generation.sum() * load_power.real.sum(axis=1) / base.real.sum()
    generation *= (total / generation.sum(axis=1))[:, None]
    shifts = rng.uniform(-0.005, 0.005, (count, len(grid.setpoints)))

    first = rng.integers(grid.lines, size=count)
    second = (first + rng.integers(1, max(grid.lines, 2), size=count)) % grid.lines
    taken = rng.choice(3, size=(count, 1), p=OUTAGE_ODDS) > np.arange(2)
    outages = np.where(taken, np.stack([first, second], axis=1), NO_OUTAGE)
    return Scenarios(load_power, generation, grid.setpoints + shifts * (grid.setpoints > 0), outages)


def draw_connected(grid: Grid, count: int, rng: np.random.Generator) -> Scenarios:
    """Scenarios for training. Islands are the only fault that shows without a solve."""
    for attempt in range(ATTEMPTS):
        drawn = draw_scenarios(grid, (count + 8) * (5 + 4 * attempt) // 4, rng)
        kept = np.flatnonzero(grid.is_connected(drawn.outages))
        if len(kept) >= count:
            return drawn.of(kept[:count])
    raise InputError("Almost every scenario leaves some bus of this grid cut off from the slack.")
