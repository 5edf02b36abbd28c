import warnings
from pathlib import Path

import networkx as nx
import pytest

from dss_tf import InputError
from dss_tf.matching.graph_files import MAX_NODES, read_graph, read_known, write_mapping

CLEAN = [("007", "NA", 1.5), ("NA", "é", 2.0), ("é", "007", -3.0)]


def read(tmp_path, text, header=None, weight="weight", name="graph.csv", notes=None):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    graph = read_graph(path, header, weight, [] if notes is None else notes)
    return list(graph.edges(data=weight))


@pytest.mark.parametrize(
    "text",
    [
        "007,NA,1.5\nNA,é,2\né,007,-3",
        "\ufeffSource,Target,Weight\r\n007,NA,1.5\r\n\r\nNA,é,2\r\né,007,-3\r\n,,\r\n",
        "from;to;weight\n007;NA;1,5\nNA;é;2\né;007;-3\n",
        "sep=;\n007;NA;1,5\nNA;é;2\né;007;-3\n",
        "# a comment, with a comma\n007\tNA\t1.5\nNA\té\t2\né\t007\t-3\n",
        "#comment\n  007   NA 1.5 \nNA\té 2\né 007 -3e0\n",
        '"007", "NA", "1.5",\rNA, é, 2,\ré , 007, -3,\r',
        ",weight,target,type,source\n0,1.5,NA,x,007\n1,2,é,,NA\n2,-3,007,x,é\n",
        "My roads,,\n,,\n007,NA,1.5\nNA,é,2\né,007,−3\n",
        "007|NA|1.5\nNA|é|2\né|007|-3\n",
        "gene,partner,weight\n007,NA,1.5\nNA,é,2\né,007,-3\n",
        "007 NA {'weight': 1.5, 'a': \"b\"}\nNA é {'weight': 2}\né 007 {'weight': -3}\n",
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


def test_names_may_hold_separators(tmp_path):
    edges = read(tmp_path, '"Paris, TX",New York\nNew York,#tag\n#tag,a;b\n')
    assert [edge[:2] for edge in edges] == [
        ("Paris, TX", "New York"),
        ("New York", "#tag"),
        ("#tag", "a;b"),
    ]


def test_hashtags_are_names(tmp_path):
    text, notes = Path(__file__).with_name("hashtag_names.txt").read_text(), []
    edges = read(tmp_path, text, notes=notes)
    assert sorted(edge[:2] for edge in edges) == sorted(
        map(tuple, map(str.split, text.splitlines()))
    )
    assert len(edges) == 5 and "2 line(s) start with a name such as #rain" in notes[0]


@pytest.mark.parametrize(
    ("text", "edges", "skipped"),
    [
        ("#a #b\n#b #c\nx y\n", 3, 0),
        ("#a x 1\n#b x 2\n", 2, 0),
        ("#source target\n# two words\n#made by me\n#a x\nx #b\n", 2, 3),
        ("#a x\nx y\ny z\n", 2, 1),
        ("x\ty\n#\tx\n%\tx\ny\tz\n", 2, 2),
        ('"#a" x\n"%" x\n', 2, 0),
        ("sp|P1|A sp|P2|B\nsp|P2|B sp|P3|C\n", 2, 0),
    ],
)
def test_no_line_is_dropped_in_silence(tmp_path, text, edges, skipped):
    notes = []
    assert len(read(tmp_path, text, header=False, notes=notes)) == edges
    assert (f"skipped {skipped} comment" if skipped else "") in "".join(notes)
    assert any("skipped" in note for note in notes) == bool(skipped)


@pytest.mark.parametrize("other", ["ZOÉ", "Zoe\u0301"])
def test_names_that_look_alike_stay_apart_with_a_note(tmp_path, other):
    notes = []
    assert read(tmp_path, f"a,Zoé\na,{other}\n", notes=notes)[1][1] == other
    assert "are different nodes" in notes[-1]


def test_a_known_pair_may_start_with_a_hashtag(tmp_path):
    (path := tmp_path / "known.txt").write_text("#rain 1\nbob 2\n")
    pairs = read_known(path, [nx.Graph([("#rain", "bob")]), nx.Graph([(1, 2)])], [])
    assert pairs == [("#rain", 1), ("bob", 2)]


def test_the_first_row_is_decided_aloud_or_not_at_all(tmp_path):
    for text, verdict in (("a,b\nb,c", "an edge"), ("source,target\nb,c\nc,d", "a header")):
        notes = []
        assert len(read(tmp_path, text, notes=notes)) == 2
        assert notes[0].endswith(f"line 1 is {verdict}.")
    for text in ("gene,partner\nb,c\n", "source,target\nsource,c\n"):
        with pytest.raises(InputError, match="could be a header or an edge"):
            read(tmp_path, text)
        assert [len(read(tmp_path, text, header)) for header in (True, False)] == [1, 2]


def test_other_columns_are_named_and_can_be_the_weights(tmp_path):
    notes, text = [], "source,target,Count\na,b,3\n"
    assert read(tmp_path, text, notes=notes) == [("a", "b", None)]
    assert "unused columns: Count" in notes[1]
    assert read(tmp_path, text, weight="count") == [("a", "b", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n\nb,c\nc\n", "line 4 has 1 field"),
        ("a,b\nb,c,1\n", "line 2 has 3 field"),
        ("a,b,1\nb,c\n", "line 2 has 2 field"),
        ("a,b,1\nb,c,heavy\n", "line 2 holds 'heavy'"),
        ("a,b,heavy\nb,c,1\n", "line 1 holds 'heavy'"),
        ("a,b,1\nb,c,nan\n", "line 2 holds 'nan'"),
        ("a;b;1.500\nb;c;2,5\n", "one decimal mark"),
        ("a;b;900\nb;c;1.500\n", "line 2 holds '1.500'.*decimals or thousands"),
        ("a,b\n,a\n", "line 2 has an empty name"),
        ('a,b\nb,"c\nc,d\n', "line 2.*quotation"),
        ("Roads\na\nb\n", "line 1: 'Roads' is one field"),
        ("Ends,,Values\nsource,target,weight\na,b,1\n", "line 2 looks like the header"),
        ("0,1,0,1\n1,0,1,0\n", "line 1 has 4 fields"),
        ("source,target\na,b\nsource,target\n", "line 3 repeats the header"),
        ("a,b\nb,é".encode("utf-16"), "not UTF-8"),
        ("".join(f"{i},{i + 1}\n" for i in range(MAX_NODES)), "more than 20,000 nodes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_list_is_refused_by_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_graphml(tmp_path):
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(CLEAN)
    text = "\n".join(nx.generate_graphml(graph))
    assert read(tmp_path, text, name="a.GraphML") == CLEAN
    with pytest.raises(InputError, match=r"cannot be read as GraphML.*line"):
        read(tmp_path, text[:-30], name="a.graphml")
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path, "\n".join(nx.generate_graphml(nx.empty_graph(20_001))), name="a.graphml")


def test_graphml_keeps_what_networkx_reads_and_leaves_the_process_alone(tmp_path, monkeypatch):
    graph = nx.MultiGraph([("a", "b", {"source": "x"}), ("a", "b", {"weight": 2.5})])
    graph.add_node("alone", id=7)
    graph.graph["edge_default"] = {"weight": 3.0}
    nx.write_graphml(graph, path := tmp_path / "a.graphml")
    expected = nx.read_graphml(path)
    monkeypatch.delattr(warnings, "catch_warnings")
    found = read_graph(path, None, "weight", [])
    monkeypatch.undo()
    assert type(found) is nx.MultiGraph and nx.utils.graphs_equal(found, expected)


def test_graphml_of_which_networkx_reads_a_part_is_refused(tmp_path):
    parts = [f'<graph><edge source="{u}" target="{v}"/></graph>' for u, v in ("ab", "cd")]
    text = f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{"".join(parts)}</graphml>'
    with pytest.raises(InputError, match="several graphs"):
        read(tmp_path, text, name="a.graphml")


def test_a_mapping_stays_text_and_reads_back_as_known_pairs(tmp_path):
    mapping, path = {"=1+1": -1, "a,b": 7, "# c": 8}, tmp_path / "mapping.csv"
    write_mapping(path, mapping)
    assert path.read_text().splitlines()[:3] == ["first,second", "'=1+1,'-1", '"a,b",7']
    graphs = nx.path_graph(mapping), nx.path_graph(mapping.values())
    assert dict(read_known(path, graphs, [])) == mapping
    path.write_text("Second,First\n7,=1+1\n8,nobody\n")
    with pytest.raises(InputError, match="line 3: the first graph has no node 'nobody'"):
        read_known(path, graphs, [])
