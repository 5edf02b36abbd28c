"""Smoothed aggregation: from one level's matrix to the next's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import uint64

from dss_tf._support.simd import Constants, kernel
from dss_tf.linear.levels.aggregation import aggregates, strong_part, tentative
from dss_tf.linear.levels.blocks import Blocks, Rows, Span, inverses, places

DAMPING = 1.6  # Of the prolongation's Jacobi step, which divides by each row's absolute sum.
FLOW_DAMPING = 1.35  # The same without symmetry, where a longer step overshoots.
UPWINDING = 0.7
BLOCK_DAMPING = 1.4  # The same for blocks, where it divides by an estimate of the spectral radius.
POWER_STEPS = 6
COARSEST = 200  # Unknowns.
MOST_WORK = 100  # Products an entry, in the Galerkin matrix.
ROUNDING = 1e-14  # Of the fine diagonal entries that a coarse one comes from.
SHRINKING = 0.8  # A level that keeps more of the unknowns than this is not worth having.


@dataclass(frozen=True)
class Level:
    """A diagonal entry below `negligible` is only the rounding of a singular matrix."""

    matrix: Blocks
    negligible: np.ndarray
    prolongation: Blocks | None = None
    restriction: Blocks | None = None

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return inverses(self.matrix.diagonal, self.negligible)

    def transposed(self) -> "Level":
        transfers = (x and x.transposed() for x in (self.restriction, self.prolongation))
        return Level(self.matrix.transposed(), self.negligible, *transfers)


class Transfers(NamedTuple):
    tentative: Blocks  # The prolongation before it is smoothed.
    prolongation: Blocks
    restriction: Blocks
    coarse_modes: np.ndarray | None


def finest(matrix: Blocks) -> Level:
    return Level(matrix, ROUNDING * np.abs(np.diagonal(matrix.diagonal, axis1=1, axis2=2)))


def coarsen(
    matrix: Blocks, is_symmetric: bool, modes: np.ndarray | None = None, most_work: int = MOST_WORK
) -> list[Level]:
    """It ends early at a matrix with no strong ties, which smoothing alone solves.

    `modes`, `[unknowns, count]`, are what the coarse levels must represent. None is a constant.
    """
    levels, coarsest = [finest(matrix)], min(COARSEST, matrix.shape[0] // 4)
    modes = None if modes is None else modes.reshape(matrix.height, matrix.high, -1)
    while (level := levels[-1]).matrix.shape[0] > coarsest:
        if not (found := transfers(level, is_symmetric, modes, most_work)):
            break
        plain, prolongation, restriction, modes = found
        levels[-1] = replace(level, prolongation=prolongation, restriction=restriction)
        squares = replace(plain, values=plain.values**2).transposed()
        negligible = (squares @ level.negligible).reshape(plain.width, -1)
        coarse = restriction.times(level.matrix.times(prolongation))
        is_flow = not is_symmetric and modes is None and coarse.height > COARSEST
        levels.append(Level(_upwinded(coarse) if is_flow else coarse, negligible))
    return levels


def transfers(
    level: Level, is_symmetric: bool, modes: np.ndarray | None, most_work: int = MOST_WORK
) -> Transfers | None:
    """None if the level does not shrink.

    Without symmetry the restriction is smoothed by the transpose. That adds diffusion along a
    flow, which the coarse levels of convection need (Sala and Tuminaro 2008).
    """
    matrix = level.matrix
    if modes is None:
        ties, takes_part = strong_part(matrix if is_symmetric else _symmetric_part(matrix))
    else:
        ties, takes_part = matrix, np.diff(matrix.starts) > 1
    aggregate, count = aggregates(ties.rows, takes_part)
    plain, coarse_modes = tentative(aggregate, count, modes)
    if not 0 < plain.shape[1] <= SHRINKING * plain.shape[0]:
        return None
    sides, damping = [ties], DAMPING
    if not is_symmetric:
        sides, damping = [matrix, matrix.transposed()], FLOW_DAMPING
        sides = [strong_part(x)[0] for x in sides] if modes is None else sides
    spreads = [x.times(plain) for x in sides]
    if _work(matrix, spreads[0]) > most_work * len(matrix.columns):
        return Transfers(plain, plain, plain.transposed(), coarse_modes)  # Or the next is dense.
    if modes is None:
        steps = [_scalar_steps(x, matrix.diagonal.ravel(), damping) for x in sides]
    else:
        steps = [own := _block_steps(level), own.mT.copy()]
    for spread, step in zip(spreads, steps, strict=False):
        spread.by_shares(_relax, plain.block, spread.rows, plain.rows, step)
    return Transfers(plain, spreads[0], spreads[-1].transposed(), coarse_modes)


def _with_mirror(matrix: Blocks) -> tuple[Blocks, np.ndarray]:
    """A scalar matrix on a symmetric pattern, and a_ji for each a_ij."""
    both = matrix.view() + 1j * matrix.transposed().view()
    mirror, both.data = both.data.imag, both.data.real.copy()
    return Blocks.of(both), mirror


def _symmetric_part(matrix: Blocks) -> Blocks:
    padded, mirror = _with_mirror(matrix)
    return replace(padded, values=(padded.values + mirror) / 2)


def _upwinded(matrix: Blocks) -> Blocks:
    """Coarse cells have large Péclet numbers, at which Gauss–Seidel diverges. Add diffusion where
    convection has given an entry the diagonal's sign (Kuzmin and Turek 2002)."""
    padded, mirror = _with_mirror(matrix)
    rows = np.repeat(np.arange(matrix.height), np.diff(padded.starts))
    own, signs = padded.values, np.sign(matrix.diagonal.ravel())[rows]
    wrong = np.maximum(signs * own, signs * mirror).clip(0, np.abs(own - mirror) / 2)
    added = UPWINDING * signs * wrong
    totals = np.bincount(rows, added, matrix.height)[rows] * (rows == padded.columns)
    return replace(padded, values=own - added + totals)


def _block_steps(level: Level) -> np.ndarray:
    """Each node's damped inverse diagonal block."""
    matrix, inverse = level.matrix, level.inverse_diagonal
    numbers = np.arange(matrix.height + 1, dtype=np.uint32)
    jacobi = replace(matrix, starts=numbers, columns=numbers[:-1], values=inverse.ravel())
    vector = np.random.default_rng(0).normal(size=matrix.shape[0])
    for _ in range(POWER_STEPS):
        vector = jacobi @ (image := matrix @ (before := vector))
    radius = abs(vector @ image / (before @ image))
    return inverse * (BLOCK_DAMPING / radius)


def _scalar_steps(ties: Blocks, diagonal: np.ndarray, damping: float) -> np.ndarray:
    """A row with no strong tie takes no step."""
    totals = replace(ties, values=np.abs(ties.values)) @ np.ones(ties.width)
    totals[np.diff(ties.starts) == 1] = np.inf
    return (damping * np.sign(diagonal) / totals).reshape(-1, 1, 1)


def _work(matrix: Blocks, prolongation: Blocks) -> float:
    """A bound on the products of blocks that the Galerkin matrix takes."""
    pattern = replace(matrix, values=np.ones(len(matrix.columns)), high=1, wide=1)
    lengths = np.diff(prolongation.starts).astype(float)
    return lengths @ (pattern @ lengths)


@kernel
def _relax(block: Constants, spread: Rows, plain: Rows, steps: np.ndarray, span: Span) -> None:
    """Turn `spread`, which is A × `plain`, into `plain` − `steps` × `spread`."""
    high, wide, values = block.high, block.wide, spread[2]
    given = np.empty(high * wide)
    for row in range(*span):
        own = plain[0][row]
        aggregate = np.int64(plain[1][own]) if plain[0][row + 1] > own else -1
        for place in places(spread[0], row):
            for k in range(high * wide):
                given[k] = values[uint64(place * high * wide + k)]
            for i in range(high):
                for j in range(wide):
                    is_own = spread[1][place] == aggregate
                    total = plain[2][uint64((own * high + i) * wide + j)] if is_own else 0.0
                    for k in range(high):
                        total -= steps[row, i, k] * given[k * wide + j]
                    values[uint64((place * high + i) * wide + j)] = total
