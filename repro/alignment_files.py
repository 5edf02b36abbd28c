"""python -m repro.alignment_files FIRST SECOND: `align` against FAQ on two graphs of your own."""

import time
from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
from typer import Option

from dss_tf.console import run_script
from dss_tf.matching.align import align
from dss_tf.matching.inputs import as_sparse, has_directions, open_graph
from dss_tf.matching.problem import Matching
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.peers.alignment import FAQ_STARTS, OURS, best_of, faq_start, ours


def shuffled(path: Path, rng: np.random.Generator, name: str | None) -> nx.Graph:
    """With its nodes in a random order, and called by their attribute `name`."""
    graph = open_graph(path, "", None, "weight", [])
    graph = nx.relabel_nodes(graph, nx.get_node_attributes(graph, name))
    copy, nodes = graph.__class__(**graph.graph), list(graph)
    copy.add_nodes_from(nodes[index] for index in rng.permutation(len(nodes)))
    copy.add_edges_from(graph.edges(data=True))
    return copy


def compare(first: Path, second: Path, name: str | None, seed: int) -> dict[str, dict[str, float]]:
    """FAQ maximises common edges alone. `align` runs with the weights and without."""
    rng, figures = np.random.default_rng(seed), {}
    left, right = graphs = [shuffled(path, rng, name) for path in (first, second)]
    directed, shared = has_directions(graphs, []), [node for node in left if node in right]
    edges, others = (nx.DiGraph(x) if directed else nx.Graph(x) for x in graphs)

    def by_faq() -> dict:
        match = best_of(faq_start, FAQ_STARTS)(Matching.of(*as_sparse(graphs, directed, None, [])))
        nodes = dict(enumerate(right))
        return {node: nodes.get(index) for node, index in zip(left, match, strict=False)}

    for label, method in {
        OURS: lambda: align(left, right, seed=seed).mapping,
        f"{OURS}, unweighted": lambda: align(left, right, weight=None, seed=seed).mapping,
        "FAQ, 20 starts": by_faq,
        "same names": lambda: {node: node for node in shared},
    }.items():
        before, to = time.process_time(), method().get
        figures[label] = {
            "seconds": time.process_time() - before,
            "common edges": sum(others.has_edge(to(u), to(v)) for u, v in edges.edges),
            "accuracy": sum(to(node) == node for node in shared) / max(len(shared), 1),
        }
    return figures


def main(
    first: Path,
    second: Path,
    name: Annotated[str | None, Option(help="The node attribute that is its true name.")] = None,
    seed: Annotated[int, Option(min=0, help="Of the shuffle and the search.")] = 0,
    out: Out = DEFAULT_OUT,
) -> None:
    """Shuffle the nodes, align, and count common edges and equal names."""
    ours()  # Compiling is not timed.
    results = Results("alignment_files")
    for method, figures in compare(first, second, name, seed).items():
        results.add("files", method, figures)
    results.write(out, results.table("files", {x: x for x in figures}, results.methods("files")))


if __name__ == "__main__":
    run_script(main)
