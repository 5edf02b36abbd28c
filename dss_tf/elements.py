"""Elements: tuples of nodes, such as a mesh's triangles, that a loss can sum over."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.arrays import MAX_COUNT, frozen_features, frozen_integers, real_numbers
from dss_tf.errors import InputError

PARTS = ("corners", "features", "geometry")
FLAT = 1e-14  # A simplex's volume over the product of its sides: below it, only rounding is left.


class ElementKind(NamedTuple):
    """The shape of a set of elements, which a `Problem` declares.

    Attributes:
        corners: nodes in each element.
        features: numbers on each element.
        dimension: of the space, for simplices; 0 for tuples with no geometry.
    """

    corners: int
    features: int = 0
    dimension: int = 0

    @property
    def widths(self) -> dict[str, int]:
        """Of the arrays that are not empty."""
        geometry = self.dimension and 1 + self.corners * self.dimension
        return {
            x: n for x, n in zip(PARTS, (self.corners, self.features, geometry), strict=True) if n
        }


class Elements:
    """M tuples of k nodes each.

    Attributes:
        corners: `[M, k]` int32, the nodes of each element.
        features: `[M, d]` float64, any numbers of your own. `[M]` counts as one column.
        geometry: what `simplices` computes, `[M, 1 + k · dimension]`: each element's length, area
            or volume, then the gradient of each corner's linear shape function.
    """

    def __init__(
        self,
        corners: ArrayLike,
        features: ArrayLike | None = None,
        geometry: ArrayLike | None = None,
    ) -> None:
        corners = real_numbers("corners", corners, 2)
        nodes = frozen_integers("corners", corners.ravel(), 0, MAX_COUNT)
        self.corners: np.ndarray = nodes.reshape(corners.shape)
        self.features = _rows("features", features, len(corners))
        self.geometry = _rows("geometry", geometry, len(corners))
        if not self.kind.corners or self.kind.widths.get("geometry", 0) != self.geometry.shape[1]:
            raise InputError(
                "Elements need a corner or more, and a geometry that `simplices` made."
            )

    @classmethod
    def simplices(
        cls, points: ArrayLike, corners: ArrayLike, features: ArrayLike | None = None
    ) -> Elements:
        """Segments, triangles or tetrahedra between `points`, `[N, dimension]`."""
        points, corners = frozen_features("points", points), cls(corners).corners
        (count, k), dimension = corners.shape, points.shape[1]
        if not 2 <= k <= dimension + 1:
            raise InputError(
                f"A simplex in {dimension} dimensions has 2 to {dimension + 1} corners, not {k}. "
                "Give a row an element, and cut other cells into triangles or tetrahedra."
            )
        if corners.max(initial=0) >= len(points):
            raise InputError(
                f"An element names point {corners.max()}, but there are {len(points)}."
            )
        sides = points[corners[:, 1:]] - points[corners[:, :1]]
        basis, triangle = np.linalg.qr(sides.swapaxes(1, 2))
        volume = np.abs(np.diagonal(triangle, axis1=1, axis2=2).prod(axis=1))
        if (flat := volume <= FLAT * np.linalg.norm(sides, axis=2).prod(axis=1)).any():
            raise InputError(f"Element {flat.argmax()} has no length, area or volume.")
        slopes = np.linalg.solve(triangle, basis.swapaxes(1, 2))
        slopes = np.concatenate([-slopes.sum(axis=1, keepdims=True), slopes], axis=1)
        geometry = [volume / math.factorial(k - 1), slopes.reshape(count, k * dimension)]
        return cls(corners, features, np.column_stack(geometry))

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def kind(self) -> ElementKind:
        k = self.corners.shape[1]
        return ElementKind(k, self.features.shape[1], self.geometry[:, 1:].shape[1] // max(k, 1))

    def take(self, rows: np.ndarray, shift: int = 0) -> Elements:
        """Some of the elements, with `shift` added to their nodes' numbers."""
        return Elements(self.corners[rows] + shift, self.features[rows], self.geometry[rows])

    @classmethod
    def concatenate(cls, sets: Sequence[Elements], shifts: Iterable[int]) -> Elements:
        parts = [(x.corners + n, x.features, x.geometry) for x, n in zip(sets, shifts, strict=True)]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each ordered pair of an element's corners: both nodes, and a weight.

        The weight is 1, or for simplices the Laplacian's: −∫ ∇φ_i · ∇φ_j.
        """
        k, _, dimension = self.kind
        first, second = np.nonzero(~np.eye(k, dtype=bool))
        weights = np.ones((len(self), len(first)))
        if dimension:
            slopes = self.geometry[:, 1:].reshape(-1, k, dimension)
            weights = -self.geometry[:, :1] * (slopes[:, first] * slopes[:, second]).sum(axis=2)
        return self.corners[:, first].ravel(), self.corners[:, second].ravel(), weights.ravel()


def _rows(name: str, values: ArrayLike | None, count: int) -> np.ndarray:
    array = np.zeros((count, 0)) if values is None else np.asarray(values)
    array = frozen_features(name, array[:, None] if array.ndim == 1 else array)
    if len(array) != count:
        raise InputError(f"`{name}` needs a row for each of {count} elements, not {len(array)}.")
    return array


def element_inputs(elements: Mapping[str, Elements]) -> dict[str, np.ndarray]:
    """As a model takes them: the set "cells" is `cells_corners`, `cells_features` and so on."""
    return {
        f"{name}_{x}": getattr(own, x) for name, own in elements.items() for x in own.kind.widths
    }


def element_names(inputs: Iterable[str]) -> list[str]:
    return [key.removesuffix("_corners") for key in inputs if key.endswith("_corners")]


def real_inputs(inputs: Iterable[str]) -> list[str]:
    """The names of a graph's arrays of real numbers."""
    return [x for x in inputs if x in ("edges", "nodes") or x.endswith(("_features", "_geometry"))]
