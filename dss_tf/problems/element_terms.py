"""A set of elements as a loss sees it."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from types import ModuleType

from dss_tf.errors import InputError
from dss_tf.tensor import Tensor


class ElementTerms:
    """What `graph.elements(name)` returns. Values at nodes are `[N, S]` or `[N, S, d]`, and
    values on elements are `[M, S]` or `[M, S, d]`.

    The area of the surface u(x, y) over a mesh is::

        cells = graph.elements("cells")
        slope = cells.gradient(state[..., 0])
        return cells.integral(ops.sqrt(1 + ops.sum(slope**2, axis=-1)))
    """

    def __init__(
        self, inputs: Mapping[str, Tensor], name: str, xp: ModuleType, sum_at: Callable[..., Tensor]
    ) -> None:
        self._inputs, self._name, self._xp, self._sum_at = inputs, name, xp, sum_at
        corners = inputs[f"{name}_corners"]
        self._corners = [corners[:, number] for number in range(corners.shape[1])]

    @property
    def features(self) -> Tensor:
        """`[M, 1, d]`."""
        return self._part("features")[:, None]

    @property
    def measure(self) -> Tensor:
        """`[M, 1]`: each simplex's length, area or volume."""
        return self._part("geometry")[:, :1]

    def at_corners(self, values: Tensor) -> list[Tensor]:
        """For each corner in turn, the value at that node of each element."""
        return [self._xp.take(values, nodes, axis=0) for nodes in self._corners]

    def mean(self, values: Tensor) -> Tensor:
        """The mean over each element's corners."""
        return reduce(add, self.at_corners(values)) / len(self._corners)

    def gradient(self, values: Tensor) -> Tensor:
        """In each simplex, of the linear interpolant. The new last axis is that of x, y and z."""
        geometry, (first, *others) = self._part("geometry"), self.at_corners(values)
        dimension = (geometry.shape[1] - 1) // len(self._corners)
        rises = [x - first for x in others]

        def along(axis: int) -> Tensor:
            slopes = [geometry[:, 1 + n * dimension + axis] for n in range(1, len(self._corners))]
            return reduce(add, [x * _beside(y, x) for x, y in zip(rises, slopes, strict=True)])

        return self._xp.stack([along(axis) for axis in range(dimension)], axis=-1)

    def sum_at_corners(self, values: Sequence[Tensor]) -> Tensor:
        """For each node, the sum of what its elements give it. `values` has an entry a corner."""
        if (kept := self._inputs.get(f"{self._name}_kept")) is not None:  # Not the padding.
            values = [self._xp.where(_beside(kept[:, 0], x) > 0, x, 0) for x in values]
        return reduce(
            add, [self._sum_at(*pair) for pair in zip(self._corners, values, strict=True)]
        )

    def sum(self, terms: Tensor) -> Tensor:
        """The sum of one term an element, as a loss returns it: shared among the corners."""
        return self.sum_at_corners([terms / len(self._corners)] * len(self._corners))

    def integral(self, density: Tensor) -> Tensor:
        """`sum`, for a density that is constant in each simplex."""
        return self.sum(density * _beside(self.measure[:, 0], density))

    def mean_features(self) -> Tensor:
        """`[N, 1, d]`: at each node, the mean over its elements, or zero if it has none."""
        total, count = (
            self.sum_at_corners([x] * len(self._corners))
            for x in (self.features, self._xp.ones_like(self.features[..., :1]))
        )
        return total / self._xp.maximum(count, 1)

    def _part(self, part: str) -> Tensor:
        if f"{self._name}_{part}" not in self._inputs:
            hint = ": make them with `Elements.simplices`" * (part == "geometry")
            raise InputError(f"The elements {self._name!r} have no {part}{hint}.")
        return self._inputs[f"{self._name}_{part}"]


def _beside(column: Tensor, values: Tensor) -> Tensor:
    """`[M]`, with the axes that broadcast it against `values`."""
    return column[(slice(None), *[None] * (len(values.shape) - 1))]
