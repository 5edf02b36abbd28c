"""What every reader returns."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import numpy as np

from dss_tf.errors import InputError
from dss_tf.fem.cells import KINDS

STRAY_SHARE = 0.05  # Of the nodes. A whole mesh has a few in no cell, such as a circle's centre.


class Contents(TypedDict):
    """Cells and groups are rows of positions in `points`. A group's name may come many times."""

    points: np.ndarray
    cells: list[tuple[str, np.ndarray]]  # With their kind.
    groups: list[tuple[str, np.ndarray]]
    notes: list[str]


def require_known(path: Path, kinds: Iterable[str]) -> None:
    if unknown := sorted(set(kinds) - set(KINDS)):
        raise InputError(
            f"{path} has cells of the unsupported type {' and '.join(unknown)}. Mesh it with "
            "triangles, quadrilaterals, tetrahedra or hexahedra, of the first or second order."
        )


def domain(contents: Contents) -> list[tuple[str, np.ndarray]]:
    """The cells of the highest dimension."""
    cells = [(kind, rows) for kind, rows in contents["cells"] if len(rows)]
    top = max((KINDS[kind].dimension for kind, _ in cells), default=0)
    return [(kind, rows) for kind, rows in cells if KINDS[kind].dimension == top]


def numbered_group(tag: int, is_domain: bool) -> str:
    """A number may be reused in another dimension, so a domain's is marked."""
    return f"domain-{tag}" if is_domain else str(tag)


class Numbering:
    """From a file's own numbers for its nodes or elements to their positions."""

    def __init__(self, numbers: np.ndarray, what: str) -> None:
        self._order, self._what = np.argsort(numbers), what
        self.numbers = numbers[self._order]
        repeated = self.numbers[1:][np.diff(self.numbers) == 0]
        if len(repeated):
            raise ValueError(f"{what} {repeated[0]} is defined twice")

    def __call__(self, wanted: np.ndarray) -> np.ndarray:
        if not len(numbers := self.numbers):
            places, is_known = wanted, np.zeros(wanted.shape, bool)
        else:
            has_gaps = numbers[-1] - numbers[0] >= len(numbers)
            places = np.searchsorted(numbers, wanted) if has_gaps else wanted - numbers[0]
            is_known = numbers.take(places, mode="clip") == wanted
        if not is_known.all():
            raise ValueError(f"it names {self._what} {wanted[~is_known][0]}, and has none")
        return self._order[places]


def check_unmarked_end(path: Path, contents: Contents) -> None:
    """For a file that has no counts and ends in a list of cells: only stray nodes show a cut.

    One is enough if the file ends in the middle of a line.
    """
    used = np.concatenate([np.zeros(0, int), *(rows.ravel() for _, rows in domain(contents))])
    is_stray = ~np.isin(np.arange(len(contents["points"])), used)
    finding = f"{path} may be cut short: no cell uses {is_stray.sum():,} of its nodes."
    if is_stray.mean() > STRAY_SHARE * path.read_bytes().endswith((b"\n", b"\r")):
        raise InputError(f"{finding} If it is whole, save it without them.")
    if is_stray.any():
        contents["notes"].append(finding)
