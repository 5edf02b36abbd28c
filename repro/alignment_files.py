"""python -m repro.alignment_files FIRST SECOND: `align` against FAQ on two graphs of your own."""

import time
from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
import typer

from dss_tf.console import run_script
from dss_tf.matching import inputs as alignment_input
from dss_tf.matching.align import align
from dss_tf.matching.assignment import Matching
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.peers.alignment import FAQ_STARTS, OURS, best_of, faq_start, ours, warm_up


def hidden(graph: nx.Graph, rng: np.random.Generator, name: str | None) -> tuple[nx.Graph, list]:
    """A copy with numbers for nodes, in a random order, and the name that each number hides."""
    nodes = list(graph)
    order = [nodes[index] for index in rng.permutation(len(nodes))]
    number = {node: index for index, node in enumerate(order)}
    copy = graph.__class__(**graph.graph)
    copy.add_nodes_from(range(len(order)))
    copy.add_edges_from((number[u], number[v], data) for u, v, data in graph.edges(data=True))
    return copy, [graph.nodes[node].get(name, node) for node in order]


def compare(first: Path, second: Path, name: str | None, seed: int) -> dict[str, dict[str, float]]:
    """FAQ maximises common edges alone. `align` runs with the weights and without."""
    rng = np.random.default_rng(seed)
    (left, ours_named), (right, theirs_named) = (
        hidden(alignment_input.open_graph(path, "", None, "weight", []), rng, name)
        for path in (first, second)
    )
    directed = alignment_input.has_directions([left, right], [])
    matrices = alignment_input.as_matrices([left, right], directed, None, [])
    counted = Matching(matrices[0] if directed else np.triu(matrices[0]), matrices[1])
    shared = len(set(ours_named) & set(theirs_named))

    def by_faq() -> dict:
        match = best_of(faq_start, FAQ_STARTS)(Matching(*matrices))
        return {i: j for i, j in enumerate(match[: len(left)]) if j < len(right)}

    methods = {
        OURS: lambda: align(left, right, seed=seed).mapping,
        f"{OURS}, unweighted": lambda: align(left, right, weight=None, seed=seed).mapping,
        "FAQ, 20 starts": by_faq,
        "same names": lambda: {
            i: theirs_named.index(x) for i, x in enumerate(ours_named) if x in theirs_named
        },
    }
    figures = {}
    for label, method in methods.items():
        before = time.process_time()
        mapping = method()
        seconds = time.process_time() - before
        rows, columns = list(mapping), list(mapping.values())
        both = counted.first[np.ix_(rows, rows)] * counted.second[np.ix_(columns, columns)]
        right_names = sum(ours_named[i] == theirs_named[j] for i, j in mapping.items())
        figures[label] = {"common edges": float(both.sum()), "seconds": seconds}
        figures[label]["accuracy"] = right_names / max(shared, 1)
    return figures


def main(
    first: Path,
    second: Path,
    name: Annotated[
        str | None, typer.Option(help="The node attribute that says which nodes are the same.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the shuffle and the search.")] = 0,
    out: Out = DEFAULT_OUT,
) -> None:
    """Hide the names, shuffle the nodes, align, and count common edges and equal names."""
    warm_up({OURS: ours()})
    results, dataset = Results("alignment_files"), "files"
    for method, figures in compare(first, second, name, seed).items():
        results.add(dataset, method, figures)
    metrics = {metric: metric for metric in ("common edges", "accuracy", "seconds")}
    results.write(out, results.table(dataset, metrics, results.methods(dataset)))


if __name__ == "__main__":
    run_script(main)
