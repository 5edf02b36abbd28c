"""A quantity on a mesh, as a user gives it: a number, a formula, a callable, an array, or any of
the first three for each group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.fem.finite_elements import Cells
from dss_tf.fem.formulas import Field, formula
from dss_tf.fem.mesh import Mesh

Value = str | float | Callable[[np.ndarray], ArrayLike]
Values = Mapping[str, Value]
Pairs = Mapping[str, tuple[Value, Value]]
Quantity = Field | np.ndarray | Mapping[str, Field]
ELSEWHERE = "*"  # The cells in none of the other groups that are given.


@dataclass(frozen=True)
class Conditions:
    """The data of −∇·(k ∇u) = f. The boundary's go by group, and Robin's are (h, ambient)."""

    source: Quantity | None
    coefficient: Quantity
    dirichlet: dict[str, Field]
    neumann: dict[str, Field]
    robin: dict[str, tuple[Field, Field]]

    @classmethod
    def of(
        cls,
        source: Value | Values | ArrayLike | None,
        coefficient: Value | Values | ArrayLike,
        dirichlet: Values | None,
        neumann: Values | None,
        robin: Pairs | None,
    ) -> Self:
        for kind, given in (("Dirichlet", dirichlet), ("Neumann", neumann), ("Robin", robin)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"Give {kind} values by group, as in {{'boundary': {given!r}}}.")
        fixed, inflows = (
            {str(name): as_field(x, f"The value on {name}") for name, x in (given or {}).items()}
            for given in (dirichlet, neumann)
        )
        cooled = {str(name): _as_pair(pair, name) for name, pair in (robin or {}).items()}
        load = None if source is None else as_quantity(source, "The source")
        return cls(load, as_quantity(coefficient, "The coefficient"), fixed, inflows, cooled)


def _as_pair(pair: tuple[Value, Value], group: str) -> tuple[Field, Field]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise InputError(f"The Robin condition on {group} must be a pair: (h, ambient).")
    return as_field(pair[0], f"h on {group}"), as_field(pair[1], f"The ambient of {group}")


def as_field(given: Value | ArrayLike, name: str) -> Field:
    """`name` says in messages which one this is."""
    if not callable(given):
        return formula(str(given), name)

    def checked(points: np.ndarray) -> np.ndarray:
        values = np.asarray(given(flat := points.reshape(-1, 3)))
        if values.shape not in ((), (len(flat),)) or values.dtype.kind not in "biuf":
            raise InputError(
                f"{name} must take points [n, 3] to n real numbers, but for {len(flat)} points "
                f"it gave {values.dtype} in the shape {values.shape}."
            )
        if not (is_finite := np.broadcast_to(np.isfinite(values), len(flat))).all():
            raise InputError(f"{name} is not finite at {shown(flat[~is_finite][0])}.")
        return np.broadcast_to(values, len(flat)).astype(float).reshape(points.shape[:-1])

    return checked


def as_quantity(given: Value | Values | ArrayLike, name: str) -> Quantity:
    if isinstance(given, Mapping) and list(given) == [ELSEWHERE]:
        return as_field(given[ELSEWHERE], name)
    if isinstance(given, Mapping):
        return {str(group): as_field(x, f"{name} on {group}") for group, x in given.items()}
    if callable(given) or np.ndim(given) == 0:
        return as_field(given, name)
    values = np.asarray(given)
    if values.ndim != 1 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"{name} must be one finite real number for each cell or node.")
    return values.astype(float)


def shown(point: np.ndarray) -> tuple[float, ...]:
    return tuple(point.round(9).tolist())


class OnCells:
    """A quantity at the quadrature points. Where groups overlap, the last one holds."""

    def __init__(self, mesh: Mesh, given: Quantity, name: str, default: float = np.nan) -> None:
        self._given, self._name, self._default = given, name, default
        if isinstance(given, Mapping):
            self._groups = {x: mesh.cells_of(x) for x in given if x != ELSEWHERE}
        elif isinstance(given, np.ndarray):
            nodes, cells = len(mesh.points), sum(map(len, mesh.blocks.values()))
            if (len(given) == nodes) == (len(given) == cells):
                raise InputError(
                    f"{name} has {len(given):,} values, and the mesh {cells:,} cells and {nodes:,} "
                    "nodes. An array must match just one of those counts."
                )
            self._is_by_node = len(given) == nodes
            if mesh.others and not self._is_by_node:
                raise InputError(f"{name} cannot go by cell on a mixed mesh. Give it by group.")

    def __call__(self, kind: str, part: slice, cells: Cells) -> np.ndarray:
        given, places = self._given, cells.places
        if isinstance(given, np.ndarray):
            own = cells.interpolated(given) if self._is_by_node else given[part, None]
            return np.broadcast_to(own, places.shape[:2])
        if not isinstance(given, Mapping):
            return given(places)
        values, is_left = np.full(places.shape[:2], self._default), np.ones(len(places), bool)
        for group, is_in in reversed(self._groups.items()):
            chosen = is_left & is_in[kind][part]
            if chosen.any():
                values[chosen], is_left[chosen] = given[group](places[chosen]), False
        if ELSEWHERE in given and is_left.any():
            values[is_left] = given[ELSEWHERE](places[is_left])
        if np.isnan(values).any():
            raise InputError(
                f"{self._name} has no value at {shown(places[is_left][0, 0])}, which is in none of "
                f"{', '.join(given)}. Give one to its group, or to {ELSEWHERE} for the rest."
            )
        return values
