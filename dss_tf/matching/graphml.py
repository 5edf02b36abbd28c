"""GraphML, read by networkx in a process of its own and checked against the file."""

from pathlib import Path
from xml.etree import ElementTree

import networkx as nx

from dss_tf._support.files.foreign import read_isolated
from dss_tf.errors import InputError

CLASSES = {kind.__name__: kind for kind in (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)}


def read_graphml(path: Path) -> nx.Graph:
    kind, attributes, nodes, edges = read_isolated(_load, path, "GraphML")
    graph = CLASSES[kind]()
    graph.graph.update(attributes)
    graph.add_nodes_from(map(tuple, nodes))
    graph.add_edges_from(map(tuple, edges))
    return graph


def _load(path: Path) -> tuple[str, dict[str, object], list[tuple], list[tuple]]:
    graph = nx.read_graphml(path)
    # networkx passes over every graph but the first, and over graphs inside nodes.
    for _, element in ElementTree.iterparse(path):
        ends = element.get("source"), element.get("target")
        is_edge = element.tag.rpartition("}")[2] == "edge" and None not in ends
        if is_edge and not graph.has_edge(*ends):
            raise InputError(
                f"{path} holds several graphs, or a graph inside a node, such as the one with the "
                f"edge {ends}. Save one flat graph."
            )
        element.clear()
    options = {"keys": True} if graph.is_multigraph() else {}
    edges = list(graph.edges(data=True, **options))
    return type(graph).__name__, graph.graph, list(graph.nodes(data=True)), edges
