"""A user's mesh file, with its named groups."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError
from dss_tf.fem.cells import distinct
from dss_tf.fem.formats import abaqus, by_meshio, msh, obj
from dss_tf.fem.formats.contents import Contents, domain
from dss_tf.fem.mesh import Mesh, in_space
from dss_tf.linear.arguments import MAX_UNKNOWNS

COMPANIONS = (".h5", ".node", ".ele")  # Files of the same name that hold part of a mesh.


def read_mesh(path: Path) -> Mesh:
    """Its `notes` say what the reader could not vouch for."""
    with reading(path, "a mesh"):
        suffix, size = path.suffix.lower(), path.stat().st_size
        if suffix == ".inp":
            reader, size = abaqus.read, len(abaqus.expanded(path))
        elif suffix == ".msh" and msh.is_for_this_reader(path):
            reader = msh.read
        elif suffix == ".obj":
            reader = obj.read
        else:
            others = [x for x in map(path.with_suffix, COMPANIONS) if x != path and x.is_file()]
            reader, size = by_meshio.read, size + sum(x.stat().st_size for x in others)
    return as_mesh(path, read_isolated(reader, path, "a mesh", size=size))


def as_mesh(path: Path, contents: Contents) -> Mesh:
    points, blocks = contents["points"], defaultdict(list)
    for kind, rows in domain(contents):
        blocks[kind].append(rows.astype(np.int64))
    if not blocks or "vertex" in blocks:
        raise InputError(f"{path} has no cells, such as segments, triangles or tetrahedra.")
    if len(points) > MAX_UNKNOWNS:
        raise InputError(f"{path} has {len(points):,} nodes; the limit is {MAX_UNKNOWNS:,}.")
    (kind, cells), *others = ((kind, distinct(np.vstack(x))) for kind, x in blocks.items())
    groups = defaultdict(list)
    for name, rows in contents["groups"]:
        if len(rows):
            groups[name].append(rows.astype(np.int64))
    return Mesh(in_space(points), cells, dict(groups), tuple(contents["notes"]), kind, dict(others))
