"""What the pictures share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dss_tf._support.files.atomic import atomic_file
from dss_tf.instances import Instances
from repro.common.results import Results, published


def new_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    return Figure((width, height), layout="constrained")


def save(figure: Figure, path: Path) -> None:
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=110)
    print(f"Wrote {path}")


def log_axes(axes: Any, x: str, y: str, title: str, x_scale: str = "log") -> None:
    axes.set(xlabel=x, ylabel=y, title=title, xscale=x_scale, yscale="log")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def draw_mesh(axes: Any, instance: Instances) -> None:
    points, triangles = instance.extras["coord"][0], instance.extras["triangles"][0]
    axes.triplot(*points.T, triangles, color="0.25", linewidth=0.4)
    axes.set_aspect("equal")


def draw_field(axes: Any, instance: Instances, values: np.ndarray, **style: Any) -> Any:
    points, triangles = instance.extras["coord"][0], instance.extras["triangles"][0]
    axes.set_aspect("equal")
    return axes.tripcolor(*points.T, triangles, values, shading="gouraud", **style)


def draw_against_published(axes: Any, results: Results, metric: str) -> None:
    """For datasets named like "n=100": our curves, solid, and the paper's, dashed."""
    for place, method in enumerate(dict.fromkeys(key[1] for key in results.values)):
        for values, style, label in (
            (results.values, "o-", method),
            (published(results.name), "s--", f"{method}, published"),
        ):
            points = [
                (float(key[0].partition("=")[2]), float(value))
                for key, value in values.items()
                if key[1:] == (method, metric)
            ]
            fill = "full" if label == method else "none"
            if points:
                x, y = zip(*points, strict=True)
                axes.plot(x, y, style, color=f"C{place}", fillstyle=fill, label=label)
