"""Every other format, through meshio, checked against what the file itself says."""

import io
import re
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import meshio
import numpy as np

from dss_tf.fem.cells import KINDS
from dss_tf.fem.formats.contents import Contents, numbered_group, require_known

CHECKED = (".vtu", ".vtk", ".mesh", ".stl")
TAGS = ("gmsh:physical", "medit:ref", "su2:tag", "netgen:index")


def read(path: Path) -> Contents:
    """For a child process only: it takes `sys.stdout`, and on a cut file meshio may never end."""
    suffix, declared = path.suffix.lower(), _declared_cells(path)
    stored = _read(path)
    blocks = [block for block in stored.cells if len(block.data)]
    require_known(path, (block.type for block in blocks))
    if declared not in (None, found := sum(len(block.data) for block in blocks)):
        raise ValueError(f"it declares {declared:,} cells, and meshio returns {found:,} of them")
    contents = Contents(
        points=np.atleast_2d(stored.points)[:, :3],
        cells=[(block.type, block.data) for block in blocks],
        groups=list(_groups(stored)),
        notes=[],
    )
    is_by_skfem = suffix == ".msh" and any(x.startswith("skfem:") for x in stored.cell_data)
    if suffix not in CHECKED and not is_by_skfem:
        contents["notes"].append(
            f"{path} is in a format whose reading is not checked. meshio found "
            f"{len(stored.points):,} nodes and {found:,} cells: compare those, and the groups, "
            "with what your mesher shows."
        )
    return contents


def _declared_cells(path: Path) -> int | None:
    """Also refuses a file that lacks the mark with which its format ends."""
    suffix = path.suffix.lower()
    data = path.read_bytes() if suffix in CHECKED else b""
    if suffix == ".vtu":
        return sum(map(int, re.findall(rb"<Piece\s[^>]*?NumberOfCells\s*=\s*[\"']\s*(\d+)", data)))
    if suffix == ".vtk" and (count := re.search(rb"\nCELL_TYPES +(\d+)", data)):
        return int(count[1])
    if suffix == ".stl":
        if len(data) == 84 + 50 * (triangles := int.from_bytes(data[80:84], "little")):
            return triangles
        if not data.rstrip().rpartition(b"\n")[2].lstrip().startswith(b"endsolid"):
            raise ValueError("it is cut short: it has no endsolid, nor the size of a binary STL")
        return data.count(b"endfacet")
    if suffix == ".mesh" and not re.search(rb"\sEnd\b", data[-4096:]):
        raise ValueError("it is cut short, or not Medit's: it does not close with End")
    return None


def _read(path: Path) -> meshio.Mesh:
    try:
        with redirect_stdout(printed := io.StringIO()):
            return meshio.read(path)
    except SystemExit as error:
        cause = printed.getvalue().strip() or "meshio cannot parse it; if it is binary, try text"
        raise ValueError(cause) from error


def _groups(mesh: meshio.Mesh) -> Iterator[tuple[str, np.ndarray]]:
    for name, nodes in mesh.point_sets.items():
        yield name, np.reshape(nodes, (-1, 1))
    for name, chosen in mesh.cell_sets.items():
        for block, rows in zip(mesh.cells, chosen, strict=False):
            if rows is not None and not name.startswith("gmsh:"):
                yield name, block.data[np.asarray(rows, np.int64)]
    names = {tuple(np.ravel(tag)): name for name, tag in mesh.field_data.items()}
    for key, values in mesh.cell_data.items():
        for block, tags in zip(mesh.cells, values, strict=True):
            tags = np.ravel(tags)
            if key in TAGS:
                is_domain = block.dim == max(x.dim for x in mesh.cells)
                for tag in np.unique(tags[tags != 0]):
                    name = names.get((tag, block.dim), numbered_group(tag, is_domain))
                    yield name, block.data[tags == tag]
            elif key.startswith("skfem:s:"):
                yield key[8:], block.data[tags != 0]
            elif key.startswith("skfem:b:") and block.dim:  # A bit for each facet of a cell.
                for bit, facet in enumerate(KINDS[block.type].facet_nodes):
                    yield key[8:], block.data[tags.astype(int) >> bit & 1 == 1][:, facet]
