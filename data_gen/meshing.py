"""Triangulate a polygon with gmsh."""

import re
from functools import cache
from typing import Any

import numpy as np

from dss_tf.errors import MissingDependency

# The system libraries that gmsh's wheel links to, and their Debian and Ubuntu packages.
SYSTEM_PACKAGES = {
    "libGLU.so.1": "libglu1-mesa",
    "libGL.so.1": "libgl1",
    "libOpenGL.so.0": "libopengl0",
    "libX11.so.6": "libx11-6",
    "libXcursor.so.1": "libxcursor1",
    "libXext.so.6": "libxext6",
    "libXfixes.so.3": "libxfixes3",
    "libXft.so.2": "libxft2",
    "libXinerama.so.1": "libxinerama1",
    "libXrender.so.1": "libxrender1",
    "libfontconfig.so.1": "libfontconfig1",
    "libgomp.so.1": "libgomp1",
}


def missing_library(error: OSError) -> MissingDependency:
    """Name the library that the loader could not find, and the package that holds it."""
    named = re.search(r"lib[\w+-]+\.so[.\d]*", str(error))
    if named is None or named[0] not in SYSTEM_PACKAGES:
        return MissingDependency(f"gmsh could not be loaded: {error}")
    return MissingDependency(
        f"gmsh needs the system library {named[0]}, from the package {SYSTEM_PACKAGES[named[0]]}. "
        f"On Debian or Ubuntu, get all it needs with: apt-get install "
        f"{' '.join(SYSTEM_PACKAGES.values())}"
    )


@cache
def _gmsh() -> Any:
    try:
        import gmsh
    except OSError as error:
        raise missing_library(error) from error
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    # Delaunay with no smoothing spreads the matrix entries as in the authors' data. The default
    # gives nearly equilateral triangles, which is a much easier problem.
    gmsh.option.setNumber("Mesh.Algorithm", 5)
    gmsh.option.setNumber("Mesh.Smoothing", 0)
    return gmsh


def triangulate(polygon: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Points `[N, 2]` and triangles `[T, 3]` with sides of about `spacing`."""
    gmsh = _gmsh()
    gmsh.clear()
    shapes = gmsh.model.geo
    corners = [shapes.addPoint(x, y, 0, spacing) for x, y in polygon]
    sides = [shapes.addLine(*ends) for ends in zip(corners, corners[1:] + corners[:1], strict=True)]
    shapes.addPlaneSurface([shapes.addCurveLoop(sides)])
    shapes.synchronize()
    gmsh.model.mesh.generate(2)
    tags, coordinates, _ = gmsh.model.mesh.getNodes()
    used, triangles = np.unique(gmsh.model.mesh.getElementsByType(2)[1], return_inverse=True)
    order = np.argsort(tags)
    points = coordinates.reshape(-1, 3)[order[np.searchsorted(tags[order], used)], :2]
    return np.ascontiguousarray(points), triangles.reshape(-1, 3).astype(np.int32)
