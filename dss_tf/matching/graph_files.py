"""Users' graphs and known pairs in, and their mapping out."""

import csv
import re
import unicodedata
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Literal

import networkx as nx

from dss_tf.errors import InputError
from dss_tf.files.atomic import atomic_file
from dss_tf.files.spreadsheet import as_text
from dss_tf.matching.edge_lists import named_ends, read_edges, read_rows
from dss_tf.matching.graphml import read_graphml

MAX_NODES = 2000
MAX_MEGABYTES = 32
GRAPHML = (".graphml", ".xml")
OTHER_FORMATS = (".gml", ".gexf", ".json", ".dot", ".net", ".mtx", ".adjlist", ".xlsx", ".gz")
#: A key of `Graph.graph`. An edge list does not say whether its edges have directions.
UNSTATED_DIRECTION = "unstated direction"


def require_size(count: int, name: object) -> None:
    if count > MAX_NODES:
        raise InputError(f"{name} has more than {MAX_NODES:,} nodes, which is the limit.")


def read_graph(path: Path, header: bool | None, weight: str, notes: list[str]) -> nx.Graph:
    """GraphML by its suffix, and otherwise an edge list. Every name stays text."""
    _require_file(path)
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path}: {path.suffix} files are not read. Save it as an edge list, CSV or GraphML, "
            "or pass a networkx graph to dss_tf.align."
        )
    if path.suffix.lower() in GRAPHML:
        require_size(len(re.findall(rb"<node\s", path.read_bytes())), path)  # Parsing is slower.
        return read_graphml(path)
    graph = nx.MultiDiGraph()
    graph.graph[UNSTATED_DIRECTION] = True
    for edge in read_edges(path, header, weight, notes):
        graph.add_edges_from(
            [(edge.source, edge.target, {} if edge.weight is None else {weight: edge.weight})]
        )
        require_size(len(graph), path)
    _note_similar_names(path, graph, notes)
    return graph


def _note_similar_names(path: Path, graph: nx.Graph, notes: list[str]) -> None:
    """They may be one node typed in two ways, but "Abl" and "ABL" can be two genes."""
    firsts: dict[str, str] = {}
    for name in graph:
        first = firsts.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if first != name:
            notes.append(
                f"{path}: names such as {first!r} and {name!r} differ only in letter case or "
                "Unicode form, and are different nodes."
            )
            return


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise InputError(f"{path} is larger than {MAX_MEGABYTES} MB, which is the limit.")


def read_known(
    path: Path, first: nx.Graph, second: nx.Graph, notes: list[str]
) -> list[tuple[Hashable, Hashable]]:
    """Rows of a node of each graph. A mapping that `write_mapping` wrote reads back."""
    _require_file(path)
    rows = read_rows(path, notes, [*first, *second])[0]
    names = [
        {spell(str(node)): node for spell in (as_text, str) for node in graph}
        for graph in (first, second)
    ]
    pairs, columns = [], (0, 1)
    for row in rows:
        where = f"{path}, line {row.line}"
        if len(row.cells) != 2:
            raise InputError(f"{where} has {len(row.cells)} field(s), and a known pair has two.")
        cells = [row.cells[column] for column in columns]
        unknown = [side for side in (0, 1) if cells[side] not in names[side]]
        if not unknown:
            pairs.append((names[0][cells[0]], names[1][cells[1]]))
        elif row is rows[0] and (named := named_ends(cells)):
            columns = named
            notes.append(f"{path}: line {row.line} is a header.")
        else:
            raise InputError(
                f"{where}: the {('first', 'second')[unknown[0]]} graph has no node "
                f"{cells[unknown[0]]!r}." + " A header must read first,second." * (row is rows[0])
            )
    if not pairs:
        raise InputError(f"{path} holds no pairs.")
    return pairs


def write_mapping(path: Path, mapping: Mapping[Hashable, Hashable]) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for pair in [("first", "second"), *mapping.items()]:
            cells = [as_text(str(node)) for node in pair]
            # Bare, such a row would read as a comment, or split at another separator.
            bare = not re.search(r"^[#%]|;|\t", "".join(cells))
            quoting: Literal[0, 1] = csv.QUOTE_MINIMAL if bare else csv.QUOTE_ALL
            csv.writer(file, lineterminator="\n", quoting=quoting).writerow(cells)
