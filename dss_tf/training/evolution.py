"""Evolution strategies, for a few weights whose score, a count of iterations, has no gradient."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

PAIRS = 12  # Of opposite trials, in an update.
Arrays = Sequence[np.ndarray]
Score = Callable[[Arrays], float]


def evolve(
    draw: Callable[[], Score],
    weights: Arrays,
    free: Arrays,
    spent: Callable[[int], float],
    rng: np.random.Generator,
) -> Iterator[tuple[Arrays, float]]:
    """Each update's weights and mean score, until the share of the budget that is `spent` after so
    many updates is 1. `draw` picks a task. Only the weights that are 1 in `free` change."""

    def shaped(flat: np.ndarray) -> Arrays:
        parts = np.split(flat, np.cumsum([x.size for x in weights[:-1]]))
        return [
            x.reshape(like.shape).astype(like.dtype) for x, like in zip(parts, weights, strict=True)
        ]

    flat, mask = (np.concatenate([x.ravel() for x in own]).astype(float) for own in (weights, free))
    width, rate = (0.06, 0.02) if mask.sum() > 12 else (0.15, 0.04)
    mean, square, updates = 0.0 * flat, 0.0, 0
    while (share := spent(updates)) < 1:
        slope, total, updates = np.zeros(len(flat)), 0.0, updates + 1
        for _ in range(PAIRS):
            score, noise = draw(), mask * rng.normal(size=len(flat))
            up, down = (score(shaped(flat + x * (1 - share / 2) * noise)) for x in (width, -width))
            slope, total = slope + np.clip(up - down, -0.15, 0.15) * noise, total + up + down
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope @ slope / mask.sum()
        flat -= rate * (1.02 - share) * mean / np.sqrt(square / (1 - 0.99**updates) + 1e-12)
        yield shaped(flat), total / 2 / PAIRS
