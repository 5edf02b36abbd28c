"""Users' graphs, known pairs and similarities in, and their mapping out."""

import csv
import re
import unicodedata
from collections.abc import Container, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import networkx as nx

from dss_tf._support.files.atomic import atomic_file
from dss_tf._support.files.spreadsheet import as_text
from dss_tf._support.files.tables import Row
from dss_tf.errors import InputError
from dss_tf.matching.edge_lists import (
    VALUE,
    named_ends,
    numbers_by_line,
    read_edges,
    read_rows,
    require_file,
)
from dss_tf.matching.graphml import read_graphml

MAX_NODES = 20_000
MAPPING_COLUMNS = ("first", "second", "confidence", "interchangeable")
GRAPHML = (".graphml", ".xml")
OTHER_FORMATS = (".gml", ".gexf", ".json", ".dot", ".net", ".mtx", ".adjlist", ".xlsx", ".gz")
#: A key of `Graph.graph`. An edge list does not say whether its edges have directions.
UNSTATED_DIRECTION = "unstated direction"


def require_size(count: int, name: object) -> None:
    if count > MAX_NODES:
        raise InputError(f"{name} has more than {MAX_NODES:,} nodes, which is the limit.")


def read_graph(path: Path, header: bool | None, weight: str, notes: list[str]) -> nx.Graph:
    """GraphML by its suffix, and otherwise an edge list. Every name stays text."""
    require_file(path)
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path}: {path.suffix} files are not read. Save it as an edge list, CSV or GraphML, "
            "or pass a networkx graph to dss_tf.align."
        )
    if path.suffix.lower() in GRAPHML:
        require_size(len(re.findall(rb"<node\s", path.read_bytes())), path)  # Parsing is slower.
        return read_graphml(path)
    edges, graph = read_edges(path, header, weight, notes), nx.MultiDiGraph()
    require_size(len({name for edge in edges for name in edge[:2]}), path)
    graph.add_edges_from(edges)
    graph.graph[UNSTATED_DIRECTION] = True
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


def read_known(
    path: Path, graphs: Sequence[nx.Graph], notes: list[str]
) -> list[tuple[Hashable, Hashable]]:
    """Rows of a node of each graph. A mapping that `write_mapping` wrote reads back."""
    (rows, _), (ours, theirs) = _pair_rows(path, graphs, 2, notes), _spellings(graphs)
    for line, cells in rows:
        for side, names, cell in zip(MAPPING_COLUMNS, (ours, theirs), cells, strict=False):
            if cell not in names:
                advice = " A header must read first,second." * (line == rows[0][0])
                raise InputError(
                    f"{path}, line {line}: the {side} graph has no node {cell!r}.{advice}"
                )
    return [(ours[u], theirs[v]) for _, (u, v) in rows]


def read_similarity(
    path: Path, graphs: Sequence[nx.Graph], notes: list[str]
) -> list[tuple[Hashable, Hashable, float]]:
    """Rows of a node of each graph and a score. Rows about nodes that are absent are skipped."""
    (rows, separator), (ours, theirs) = _pair_rows(path, graphs, 3, notes), _spellings(graphs)
    scores = numbers_by_line(path, {line: cells[2] for line, cells in rows}, separator)
    pairs = {at: (ours[u], theirs[v]) for at, (u, v, _) in rows if u in ours and v in theirs}
    if not pairs:
        raise InputError(
            f"{path} has no row with a node of the first graph and then a node of the second."
        )
    if absent := scores.keys() - pairs:
        notes.append(
            f"{path}: skipped {len(absent)} of {len(rows)} rows, such as line {min(absent)}, "
            "which do not name a node of the first graph and then a node of the second."
        )
    return [(u, v, scores[line]) for line, (u, v) in pairs.items()]


def _pair_rows(
    path: Path, graphs: Sequence[nx.Graph], width: int, notes: list[str]
) -> tuple[list[Row], str]:
    """The rows under any header, with each graph's node first, and the separator."""
    rows, separator = read_rows(path, notes, [*graphs[0], *graphs[1]])
    if rows and tuple(rows[0][1]) == MAPPING_COLUMNS:
        rows = [(line, cells[:2]) for line, cells in rows]
    for line, cells in rows:
        if len(cells) != width:
            wanted = "a node of each graph" + ", and a score" * (width == 3)
            raise InputError(f"{path}, line {line} has {len(cells)} field(s), and needs {wanted}.")
    if rows:
        (line, top), (ours, theirs) = rows[0], _spellings(graphs)
        ends, is_pair = named_ends(top), top[0] in ours and top[1] in theirs
        if not is_pair and (ends or not all(map(VALUE.match, top[2:]))):
            notes.append(f"{path}: line {line} is a header.")
            order = dict.fromkeys([*(ends or ()), *range(width)])
            rows = [(at, [cells[column] for column in order]) for at, cells in rows[1:]]
    if not rows:
        raise InputError(f"{path} holds no pairs.")
    return rows, separator


def _spellings(graphs: Sequence[nx.Graph]) -> list[dict[str, Hashable]]:
    return [
        {spell(str(node)): node for spell in (as_text, str) for node in graph} for graph in graphs
    ]


def write_mapping(
    path: Path,
    mapping: Mapping[Hashable, Hashable],
    confidence: Mapping[Hashable, float] | None = None,
    interchangeable: Container[Hashable] = (),
) -> None:
    """With `confidence`, two more columns say how sure each match is."""
    rows = [list(MAPPING_COLUMNS[: 2 if confidence is None else None])]
    for node, partner in mapping.items():
        rows.append([as_text(str(node)), as_text(str(partner))])
        if confidence is not None:
            rows[-1] += [f"{confidence[node]:.3f}", "yes" if node in interchangeable else "no"]
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for cells in rows:
            # Bare, such a row would read as a comment, or split at another separator.
            bare = not re.search(r"^[#%]|;|\t", "".join(cells))
            quoting: Literal[0, 1] = csv.QUOTE_MINIMAL if bare else csv.QUOTE_ALL
            csv.writer(file, lineterminator="\n", quoting=quoting).writerow(cells)
