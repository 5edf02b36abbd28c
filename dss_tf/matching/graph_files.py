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
from dss_tf.errors import InputError
from dss_tf.matching.edge_lists import (
    Row,
    named_ends,
    read_edges,
    read_rows,
    require_clear_decimals,
    weight_of,
)
from dss_tf.matching.graphml import read_graphml

MAX_NODES = 20_000
MAX_MEGABYTES = 32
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
    if rows and tuple(rows[0].cells) == MAPPING_COLUMNS:
        rows = [Row(row.line, row.cells[:2]) for row in rows]
    for row in rows:
        if len(row.cells) != 2:
            raise InputError(
                f"{path}, line {row.line} has {len(row.cells)} field(s), and a known pair has two."
            )
    return _pairs(path, rows, (first, second), notes)


def read_similarity(
    path: Path, first: nx.Graph, second: nx.Graph, notes: list[str]
) -> list[tuple[Hashable, Hashable, float]]:
    """Rows of a node of each graph and a score. Rows about nodes that are absent are skipped."""
    _require_file(path)
    rows, separator = read_rows(path, notes, [*first, *second])
    while len(rows) > 1 and len(rows[0].cells) == 1:
        notes.append(f"{path}: line {rows.pop(0).line} is a title.")
    for row in rows:
        if len(row.cells) != 3:
            raise InputError(
                f"{path}, line {row.line} has {len(row.cells)} field(s), and a similarity has "
                "three: a node of each graph, and a score."
            )
    ends, names = (0, 1), _spellings((first, second))
    if rows:
        ours, theirs, last = rows[0].cells
        is_pair = ours in names[0] and theirs in names[1]
        if not is_pair and (named_ends(rows[0].cells) or not re.match(r"[-+.,]*\d", last)):
            notes.append(f"{path}: line {rows[0].line} is a header.")
            ends, rows = named_ends(rows[0].cells) or ends, rows[1:]
    column = 3 - sum(ends)
    if separator == ";":
        require_clear_decimals(path, rows, column)
    found, absent = [], []
    for row in rows:
        where = f"{path}, line {row.line}"
        score = weight_of(row.cells[column], "weight", separator, where, "score") or 0.0
        ours, theirs = (row.cells[end] for end in ends)
        if ours in names[0] and theirs in names[1]:
            found.append((names[0][ours], names[1][theirs], score))
        else:
            absent.append(row)
    if not found:
        raise InputError(
            f"{path} has no row with a node of the first graph and then a node of the second."
        )
    if absent:
        notes.append(
            f"{path}: skipped {len(absent)} of {len(rows)} rows, such as line {absent[0].line}, "
            "which do not name a node of the first graph and then a node of the second."
        )
    return found


def _spellings(graphs: Sequence[nx.Graph]) -> list[dict[str, Hashable]]:
    return [
        {spell(str(node)): node for spell in (as_text, str) for node in graph} for graph in graphs
    ]


def _pairs(
    path: Path, rows: list[Row], graphs: Sequence[nx.Graph], notes: list[str]
) -> list[tuple[Hashable, Hashable]]:
    names, pairs, columns = _spellings(graphs), [], (0, 1)
    for row in rows:
        where = f"{path}, line {row.line}"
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
