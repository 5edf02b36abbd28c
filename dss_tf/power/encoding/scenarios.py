"""Random injections, setpoints and outages on a grid."""

from collections.abc import Sequence

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.encoding.grid import NO_OUTAGE, PaperGrid, Scenarios

OUTAGE_ODDS = (0.5, 0.25, 0.25)  # Of no, one and two lines out, as in the paper.
LINES_AN_OUTAGE = 30
ATTEMPTS = 20


def draw_scenarios(
    grid: PaperGrid, count: int, rng: np.random.Generator, odds: Sequence[float] = OUTAGE_ODDS
) -> Scenarios:
    """The paper's time series are not available, so loads and dispatch vary about the base case."""
    base, level = grid.load_power, rng.uniform(0.7, 1.1, (count, 1))
    active, reactive = rng.uniform(0.8, 1.2, (2, count, len(base)))
    load_power = level * (active * base.real + 1j * reactive * base.imag)

    generation = grid.generation * rng.uniform(0.7, 1.3, (count, len(grid.generation)))
    if abs(base.real.sum()) > np.abs(base.real).sum() / 2:
        total = grid.generation.sum() * load_power.real.sum(axis=1) / base.real.sum()
        generation *= (total / generation.sum(axis=1))[:, None]
    else:  # Small generators cancel much of the load, and ratios of totals mean nothing.
        generation *= level
    shifts = rng.uniform(-0.005, 0.005, (count, len(grid.setpoints)))

    lines = max(grid.lines, 1)
    first = rng.integers(lines, size=count)
    gaps = rng.integers(1, max(lines, 2), size=(len(odds) - 2, count))
    taken = rng.choice(len(odds), size=(count, 1), p=odds) > np.arange(len(odds) - 1)
    taken &= grid.lines > 0  # A radial grid has no line to spare.
    outages = np.where(taken, np.vstack([first, (first + gaps) % lines]).T, NO_OUTAGE)
    return Scenarios(
        load_power, generation, grid.setpoints + shifts * (grid.setpoints > 0), outages
    )


def draw_connected(grid: PaperGrid, count: int, rng: np.random.Generator) -> Scenarios:
    """Scenarios for training. Islands are the only fault that shows without a solve.

    Nearly all of a model's error is beside an outage, so training sees more of them than a
    dataset holds: up to two on a small grid, and up to one line in thirty on a large one.
    """
    weights = np.arange(1, max(2, grid.lines // LINES_AN_OUTAGE) + 2) ** 2.0
    odds = list(weights / weights.sum())
    for attempt in range(ATTEMPTS):
        drawn = draw_scenarios(grid, (count + 8) * (3 + 2 * attempt) // 2, rng, odds)
        kept = np.flatnonzero(grid.is_connected(drawn.outages))
        if len(kept) >= count:
            return drawn.of(kept[:count])
    raise InputError("Almost every scenario leaves some bus of this grid cut off from the slack.")
