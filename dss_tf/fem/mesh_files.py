"""Any mesh that meshio reads, with its named groups."""

import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import meshio
import numpy as np

from dss_tf.errors import InputError
from dss_tf.fem.mesh import Mesh, distinct
from dss_tf.files.foreign import reading
from dss_tf.linear.arguments import MAX_UNKNOWNS

SIMPLICES = ("vertex", "line", "triangle", "tetra")
TAGS = ("gmsh:physical", "medit:ref", "su2:tag", "netgen:index")
# scikit-fem marks a boundary with one bit for each facet of a cell, in this order.
SKFEM_FACETS = {2: [[0], [1]], 3: [[0, 1], [1, 2], [0, 2]]}
SKFEM_FACETS[4] = [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]


def read_mesh(path: Path) -> Mesh:
    with reading(path, "a mesh"):
        if path.suffix.lower() == ".msh":
            _check_declared_nodes(path)
        stored = meshio.read(path)
        blocks = [block for block in stored.cells if len(block.data)]
        if unknown := sorted({block.type for block in blocks} - set(SIMPLICES)):
            raise InputError(
                f"{path} has cells of the unsupported type {' and '.join(unknown)}. "
                "Mesh it with first-order triangles or tetrahedra."
            )
        corners = max((block.data.shape[1] for block in blocks), default=0)
        if corners < 2:
            raise InputError(f"{path} has no segments, triangles or tetrahedra.")
        cells = np.vstack([block.data for block in blocks if block.data.shape[1] == corners])
        groups = defaultdict(list)
        for name, rows in _groups(stored):
            if len(rows):
                groups[name].append(rows.astype(np.int64))
        points = np.pad(stored.points.astype(float), ((0, 0), (0, 3 - stored.points.shape[1])))
    return Mesh(points, distinct(cells.astype(np.int64)), dict(groups))


def _check_declared_nodes(path: Path) -> None:
    """meshio allocates for the count, and for the largest node number, before it reads any."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        header = re.search(rb"\$Nodes\r?\n([\d ]+)\r?\n", text)
        declared = max(map(int, header[1].split()), default=0) if header else 0
    if declared > MAX_UNKNOWNS:
        raise InputError(f"{path} declares {declared:,} nodes; the limit is {MAX_UNKNOWNS:,}.")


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
            corners, tags = block.data.shape[1], np.ravel(tags)
            if key in TAGS:
                for tag in np.unique(tags[tags != 0]):
                    # A number may be reused in another dimension, so a domain's is marked.
                    is_domain = corners == max(x.data.shape[1] for x in mesh.cells)
                    number = f"domain-{tag}" if is_domain else str(tag)
                    yield names.get((tag, corners - 1), number), block.data[tags == tag]
            elif key.startswith("skfem:b:"):
                for bit, facet in enumerate(SKFEM_FACETS.get(corners, [])):
                    yield key[8:], block.data[tags.astype(int) >> bit & 1 == 1][:, facet]
