"""Draw two aligned graphs on top of each other."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties, findfont, get_font
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

MOST_LABELS = 60
LABEL_LENGTH = 24
MOST_NODES = 2000  # The layout takes n² steps.
PART = 450


def draw_superposed(
    axes: Axes, first: np.ndarray | csr_array, second: np.ndarray | csr_array, labels: Sequence[str]
) -> None:
    """Two boolean matrices in one order of nodes: edges in both are green, the rest orange or blue.

    A loop is a ring around its node. Directions count, but are not drawn. Of large graphs, only
    the nodes nearest to the largest hub are drawn.
    """
    first, second, title = csr_array(first), csr_array(second), None
    if len(labels) > MOST_NODES:
        either = first + second
        distances = dijkstra(either, False, indices=either.sum(1).argmax(), unweighted=True)
        near = np.argsort(distances, kind="stable")[:PART]
        first, second = (x[near][:, near] for x in (first, second))
        title = f"The {PART} nodes nearest to the largest hub, of {len(labels):,}"
    first, second = first.toarray(), second.toarray()
    places = _layout(first | second)
    width = float(np.clip(20 / np.sqrt((first | second).sum()), 0.25, 1.5))
    size = float(np.clip(1500 / len(first), 2, 30))
    for edges, colour, label in (
        (first & ~second, "tab:orange", "first only"),
        (second & ~first, "tab:blue", "second only"),
        (first & second, "tab:green", "in both"),
    ):
        ends = np.argwhere(np.triu(edges | edges.T, 1))
        axes.add_collection(LineCollection([*places[ends]], colors=colour, lw=width, alpha=0.7))
        x, y = places[edges.diagonal()].T
        axes.scatter(x, y, 5 * size, "none", edgecolors=colour, zorder=3)
        axes.plot([], [], color=colour, label=label)
    axes.scatter(places[:, 0], places[:, 1], size, "0.2", zorder=3)
    if len(labels) <= MOST_LABELS:
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        for label, place in zip(labels, places, strict=True):
            short = label if len(label) <= LABEL_LENGTH else label[: LABEL_LENGTH - 1] + "…"
            text = axes.annotate(_drawable(short), place, (0, 5), textcoords="offset points")
            text.set(fontsize=7, parse_math=False, horizontalalignment="center", bbox=box)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, title=title)
    axes.set_axis_off()


def _drawable(label: str) -> str:
    """Matplotlib warns of each letter that its fonts lack."""
    families = FontProperties().get_family()
    fonts = [get_font(findfont(FontProperties(family=[name]))) for name in families]
    return "".join(x if any(font.get_char_index(ord(x)) for font in fonts) else "?" for x in label)


def _layout(edges: np.ndarray) -> np.ndarray:
    # A faint pull between all nodes keeps small components from flying off.
    pulls = (edges | edges.T) + 0.3 * edges.mean() ** 0.5 / len(edges) ** 0.5
    graph = nx.from_numpy_array(pulls if len(edges) < 500 else edges | edges.T)
    return np.array(list(nx.spring_layout(graph, seed=0).values()))
