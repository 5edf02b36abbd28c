"""Write and draw the solution of a mesh or a matrix."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dss_tf._support.files.atomic import atomic_file, require_writable
from dss_tf.errors import InputError

if TYPE_CHECKING:  # A matrix needs no scikit-fem, and most solves need no Matplotlib.
    from dss_tf.fem.mesh import Mesh

PICTURES = (".png", ".pdf", ".svg", ".jpg")
QUAD_CORNERS = [[0, 4, 7], [1, 5, 4], [2, 6, 5], [3, 7, 6]]
#: How a flat cell is cut up for drawing.
TRIANGLES = {
    "triangle": [[0, 1, 2]],
    "triangle6": [[0, 3, 5], [1, 4, 3], [2, 5, 4], [3, 4, 5]],
    "quad": [[0, 1, 2], [0, 2, 3]],
    "quad8": [*QUAD_CORNERS, [4, 5, 6], [4, 6, 7]],
    "quad9": [*QUAD_CORNERS, [4, 5, 8], [5, 6, 8], [6, 7, 8], [7, 4, 8]],
}


def check_targets(
    out: Path, picture: Path | None, on_mesh: bool, overwrite: bool, inputs: Iterable[object] = ()
) -> None:
    """Call it before the solve. No input is ever replaced."""
    formats = (".vtu", ".npy", ".csv") if on_mesh else (".npy", ".csv")
    for path, suffixes in ((out, formats), (picture, PICTURES)):
        if path and path.suffix.lower() not in suffixes:
            raise InputError(f"{path} must end in one of {', '.join(suffixes)}.")
    require_writable([out, picture], overwrite, inputs)


def write_solution(path: Path, values: np.ndarray, mesh: "Mesh | None") -> None:
    """In the file's own order of nodes or rows."""
    with atomic_file(path) as draft:
        if path.suffix.lower() == ".npy":
            with draft.open("wb") as file:
                np.save(file, values)
        elif mesh and path.suffix.lower() == ".vtu":
            import meshio

            cells = list(mesh.blocks.items())
            meshio.write(draft, meshio.Mesh(mesh.points, cells, {"u": values}), "vtu")
        else:
            columns = dict(zip("xyz", mesh.points.T, strict=True)) if mesh else {}
            for number, column in enumerate(values.reshape(len(values), -1).T, 1):
                name = "u" if mesh else "x" if values.ndim == 1 else f"x{number}"
                parts = {f"{name}_real": column.real, f"{name}_imag": column.imag}
                columns |= parts if np.iscomplexobj(column) else {name: column}
            table = np.column_stack(list(columns.values()))
            np.savetxt(draft, table, "%.17g", ",", header=",".join(columns), comments="")


def draw_solution(path: Path, values: np.ndarray, mesh: "Mesh | None", title: str) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4.8), layout="constrained")
    spanned = np.flatnonzero(np.ptp(mesh.points, axis=0)) if mesh else np.zeros(0, int)
    if mesh is None:
        axes = figure.add_subplot(xlabel="Unknown", ylabel="x" if np.isrealobj(values) else "|x|")
        axes.plot(values if np.isrealobj(values) else np.abs(values), linewidth=1)
    elif len(spanned) == 1:
        axes = figure.add_subplot(xlabel="xyz"[spanned[0]], ylabel="u")
        axes.plot(mesh.points[:, spanned[0]], values, ".")
    else:
        labels = {f"{axis}label": "xyz"[own] for axis, own in zip("xyz", spanned, strict=False)}
        axes = figure.add_subplot(projection="3d" if len(spanned) == 3 else None, **labels)
        x, y, *z = mesh.points[:, spanned].T
        depth = {"zs": z[0]} if z else {}
        shown: ScalarMappable
        if len(spanned) == 2 and mesh.facet_kind.startswith("line"):
            triangles = np.vstack([x[:, t] for k, x in mesh.blocks.items() for t in TRIANGLES[k]])
            shown = axes.tripcolor(
                x, y, values, triangles=triangles, shading="gouraud", rasterized=True
            )
        else:
            shown = axes.scatter(x, y, c=values, marker=".", rasterized=True, **depth)
        axes.set_aspect("equal")
        figure.colorbar(shown, label="u", pad=0.1 if len(spanned) == 3 else 0.05)
    axes.set_title(title, parse_math=False)
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=120)
