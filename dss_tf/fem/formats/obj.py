"""Wavefront files. meshio wants a normal for each vertex, and misreads a negative index."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from dss_tf.fem.formats.contents import Contents, check_unmarked_end, require_known

FACES = {3: "triangle", 4: "quad"}


def read(path: Path) -> Contents:
    points, faces = list[list[str]](), defaultdict(list)
    for line in path.read_text("utf-8-sig", "replace").replace("\\\n", " ").splitlines():
        keyword, *words = line.partition("#")[0].split() or [""]
        if keyword == "v":
            points.append(words[:3])
        elif keyword == "f":  # A negative index counts back from the last vertex so far.
            numbers = [int(word.partition("/")[0]) for word in words]
            corners = [k + len(points) if k < 0 else k - 1 for k in numbers]
            faces[FACES.get(len(corners), "polygon")].append(corners)
    require_known(path, faces)
    cells = [(kind, np.array(rows)) for kind, rows in faces.items()]
    contents = Contents(points=np.array(points, float), cells=cells, groups=[], notes=[])
    if cells:
        check_unmarked_end(path, contents)
    return contents
