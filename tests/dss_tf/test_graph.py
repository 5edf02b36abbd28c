import numpy as np
import pytest

from dss_tf import InputError, InteractionGraph
from tests.helpers import random_graph

GOOD = dict(
    senders=[0, 3], receivers=[1, 2], edges=[[5], [7]], nodes=np.zeros((4, 1)), sizes=[2, 2]
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"senders": [0, 4]}, r"senders\[1\]` is 4, outside the range 0 to 3"),
        ({"receivers": [-1, 2]}, r"receivers\[0\]` is -1"),
        ({"senders": [0, 2**32 + 3]}, "outside the range"),
        ({"senders": [0.5, 3]}, "not a whole number"),
        ({"senders": [np.nan, 3]}, "not a whole number"),
        ({"receivers": [2, 2]}, "Edge 0 joins two graphs"),
        ({"edges": [[1], [np.nan]]}, r"edges\[1, 0\]` is nan"),
        ({"edges": [[1], [1e300]]}, "float32"),
        ({"edges": [[1j], [1]]}, "real numbers"),
        ({"edges": [5, 7]}, r"\[count, features\]"),
        ({"edges": [[5]]}, "one row an edge"),
        ({"edges": [[5], [1, 2]]}, "different lengths"),
        ({"nodes": np.zeros((0, 1))}, "empty"),
        ({"sizes": [2, 1]}, "adds up to 3"),
        ({"sizes": [4, 0]}, r"sizes\[1\]` is 0"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        InteractionGraph(**GOOD | change)


def test_a_checked_graph_cannot_be_changed():
    senders = np.array([0, 3], np.int32)
    graph = InteractionGraph(**GOOD | {"senders": senders})
    senders[0] = 99
    assert graph.senders[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        graph.senders[0] = 99


def test_split_undoes_concatenate():
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, [size]) for size in (4, 1, 9)]
    for part, graph in zip(InteractionGraph.concatenate(graphs).split(), graphs, strict=True):
        for name in GOOD:
            np.testing.assert_array_equal(getattr(part, name), getattr(graph, name))


def test_total_sums_within_each_graph():
    assert InteractionGraph(**GOOD).total(np.array([1, 2, 10, 20])).tolist() == [3, 3, 30, 30]
