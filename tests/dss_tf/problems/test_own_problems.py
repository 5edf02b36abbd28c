import runpy
import sys

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import tensorflow as tf
from keras import ops

import dss_tf
from dss_tf import InputError, InteractionGraph
from dss_tf.cli.main import app
from tests.helpers import ROOT, assert_close, random_graph, run_command, run_python
from tests.problems import Magnet, chain, energy, gaps, magnet

DSS = ("-c", "from dss_tf.cli.main import main; main()")
MODULE = """
import dss_tf

class Doubling(dss_tf.Problem):
    def loss(self, state, graph):
        return (state[..., 0] - 2 * graph.nodes[..., 0]) ** 2
"""


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda u, g: ops.sum(u**2, 0), r"shape \[nodes, steps\]"),
        (lambda u, g: ops.log(u) ** 2, "is not finite"),
        (lambda u, g: ops.stop_gradient(u**2), "has no gradient"),
        (lambda u, g: g.sum_at_senders(ops.sqrt(gaps(u, g) ** 2)), "all nodes have one state"),
        (lambda u, g: (u - ops.roll(u, 1, 0)) ** 2, "permutation"),
        (lambda u, g: (u - 9 * ops.max(u**2, 0) - ops.sum(g.nodes)) ** 2, "other graphs"),
        (lambda u, g: (u - ops.mean(u, 1, keepdims=True)) ** 2, "mixes the steps"),
    ],
)
def test_check_problem_names_the_fault(loss, message):
    with pytest.raises(InputError, match=message):
        dss_tf.check_problem(energy(loss))


def test_the_built_in_problems_pass_the_check(poisson_folder, grid_folder):
    for folder in (poisson_folder, grid_folder):
        data = dss_tf.read_dataset(folder)
        assert dss_tf.check_problem(data.problem, data.take([0, 1]).graph) is None
    assert dss_tf.check_problem(dss_tf.LinearSystem) is None


def test_the_check_takes_a_problem_in_its_own_units_and_domain():
    def steel(u, graph):  # In SI units, a potential of 0.1 overflows.
        return graph.sum_at_senders(ops.exp((gaps(u, graph) / 0.005) ** 2)) - 1e3 * u

    def entropy(u, graph):
        return u * ops.log(u)

    with pytest.raises(InputError, match="output_scale"):
        dss_tf.check_problem(energy(steel))
    for problem in (
        energy(steel, output_scale=lambda *_: (0.005,)),
        energy(entropy, constrain=lambda _, state, graph: graph.xp.exp(state)),
        energy(entropy, starts={"ones": lambda graph: np.ones_like(graph.nodes)}),
    ):
        assert dss_tf.check_problem(problem) is None


@pytest.mark.parametrize("logarithm", ["graph", "batch"])
def test_a_negative_energy_has_an_objective_whose_gradient_has_no_units(logarithm):
    objective = dss_tf.Objective(1, logarithm)
    for unit in 1, 1e9:
        with tf.GradientTape() as tape:
            tape.watch(energies := tf.constant([[2.0, -4], [0, -1], [5, 1]]))
            value = objective(unit * energies)
        assert float(value) == pytest.approx(unit * np.mean(energies), 1e-5)
        assert_close(6 * tape.gradient(value, energies), np.outer([1 / 4, 1, 1 / 5], [1, 1]))


def test_plain_numbers_keep_their_digits_in_a_float64_loss():
    def loss(u, graph):
        xp = graph.xp
        level = xp.where(graph.nodes[..., 0] > 0, 0.1, 0.3) * xp.sqrt(2) * xp.ones((1, 1))
        return (u - level) ** 2

    exact = np.sqrt(2) * np.array([[0.1], [0.3]])
    assert energy(loss)().losses(exact, chain([1, -1])) < 1e-30


def test_a_problem_cannot_take_a_built_in_name_or_lack_its_loss():
    with pytest.raises(InputError, match="built-in"):
        type("Poisson", (dss_tf.Problem,), {})
    with pytest.raises(InputError, match="must define loss"):
        dss_tf.check_problem(type("Empty", (dss_tf.Problem,), {}))
    assert type("Screened", (dss_tf.Poisson,), {}).name == "screened"


@pytest.mark.slow
def test_the_command_line_trains_evaluates_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "doubling.py").write_text(MODULE)
    graph = random_graph(np.random.default_rng(0), [8] * 60, (1, 1), loops=False)
    known = dss_tf.Instances(graph, 2 * graph.nodes)
    dss_tf.write_dataset("data", "doubling", {"train": graph, "val": graph, "test": known})
    flag = ("--problem", "doubling:Doubling")
    options = ["--out", "run", "--steps", 2, "--updates", 1200, "--batch-size", 8]
    options += ["--logarithm", "batch"]  # The NRMSE is that of the worst graphs.
    assert run_command(app, "train", "data", *options, *flag) == 0
    assert "on the fused engine" in capsys.readouterr().err
    assert run_command(app, "evaluate", "run", "data", "--problem", "doubling.py:Doubling") == 0
    assert float(capsys.readouterr().out.split("nrmse U1")[1].split()[0]) < 0.01
    assert run_command(app, "export", "run", "exported", *flag) == 0
    assert run_command(app, "export", "run", "other", "--problem", "doubling:Tripling") == 1

    # The module lies right beside the run, and still only the flag imports it.
    (tmp_path / "doubling.py").write_text("open('imported', 'w')")
    refused = run_python(*DSS, "evaluate", "run", "data", cwd=tmp_path)
    assert refused.returncode == 1
    assert "--problem module:Class" in refused.stderr
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_a_negative_energy_in_si_units_trains_under_the_defaults(tmp_path):
    rng = np.random.default_rng(0)
    graphs = [magnet(11, rng.uniform(2e5, 2e6)) for _ in range(45)]
    dss_tf.write_dataset(tmp_path / "data", Magnet, {"train": graphs[5:], "val": graphs[1:5]})
    options = {"updates": 300, "steps": 8, "batch_size": 4, "threads": 1}
    model = dss_tf.train(tmp_path / "data", tmp_path / "run", problem=Magnet, **options)
    least = Magnet().losses(dss_tf.solve(Magnet, graphs[0]).value, graphs[0])
    assert Magnet().losses(model.infer(graphs[0]), graphs[0]) < least / 2 < 0


def test_rows_of_zeros_survive_in_a_users_dataset(tmp_path):
    graph = InteractionGraph([1, 0, 3], [0, 0, 3], [[2], [0], [0]], np.zeros((5, 1)), [3, 2])
    dss_tf.write_dataset(tmp_path / "data", "mine", {"test": graph.split()})
    back = dss_tf.read_dataset(tmp_path / "data").graph
    for name in ("senders", "receivers", "edges", "nodes", "sizes"):
        np.testing.assert_array_equal(getattr(back, name), getattr(graph, name))
    with pytest.raises(InputError, match="differ in their columns"):
        dss_tf.write_dataset(tmp_path / "b", "mine", {"test": [graph, graph.with_nodes(np.eye(5))]})
    with pytest.raises(InputError, match="holds the mine problem, not poisson"):
        dss_tf.read_dataset(tmp_path / "data", problem=dss_tf.Poisson)


def test_scipy_both_ways():
    first, second = (sp.random_array((9, 9), density=0.3, rng=seed) for seed in (0, 1))
    graph = InteractionGraph.from_scipy([first, second.toarray()], np.arange(9))
    assert graph.nodes[:, 0].tolist() == list(range(9))
    for feature, matrix in enumerate((first, second)):
        np.testing.assert_array_equal(graph.to_scipy(feature).toarray(), matrix.toarray())
    assert InteractionGraph.from_scipy([[0, 5], [0, 0]], [1, 2]).receivers.tolist() == [1]
    with pytest.raises(InputError, match="square"):
        InteractionGraph.from_scipy(np.ones((2, 3)), [1, 2])


def test_networkx_both_ways():
    graph = random_graph(np.random.default_rng(0), [7], (2, 3))
    back = InteractionGraph.from_networkx(graph.to_networkx())
    np.testing.assert_array_equal(back.nodes, graph.nodes)
    assert len(back.edges) == len(graph.edges)
    assert_close(back.to_scipy(1).toarray(), graph.to_scipy(1).toarray(), 1e-12)

    named = nx.Graph([("x", "y", {"r": 3}), ("y", "y", {"r": 4})])
    with pytest.raises(InputError, match="Node 'x' has no attribute 'load'"):
        InteractionGraph.from_networkx(named, "r", "load")
    nx.set_node_attributes(named, 1, "load")
    matrix = InteractionGraph.from_networkx(named, "r", "load").to_scipy()
    assert matrix.toarray().tolist() == [[0, 3], [3, 4]]


@pytest.mark.parametrize(
    ("script", "problem", "draw"),
    [("bratu", "Bratu", "random_plate"), ("pipes", "Pipes", "random_network")],
)
def test_an_examples_loss_is_least_at_its_independent_solution(script, problem, draw):
    names, rng = runpy.run_path(ROOT / "examples" / f"{script}.py"), np.random.default_rng(0)
    drawn, problem = names[draw](rng), names[problem]()
    graph, exact = names.get("encode", lambda x: x)(drawn), names["reference"](drawn)[:, None]
    dss_tf.check_problem(problem, graph)
    for step in rng.normal(0, 1e-5, (5, *exact.shape)) * (1 - graph.nodes[:, 1:]):
        nearby = min(problem.losses(exact + sign * step, graph) for sign in (1, -1))
        assert problem.losses(exact, graph) < nearby


@pytest.mark.slow
def test_an_example_trains_and_its_export_runs_without_our_package(tmp_path):
    assert runpy.run_path(ROOT / "examples" / "bratu.py")["main"](tmp_path, 500) < 0.3
    graph = dss_tf.read_dataset(tmp_path / "data", "val").take([0, 1]).graph
    model = dss_tf.load(tmp_path / "run")
    kinds = {name: kind for name, (_, kind) in model.serving_inputs().items()}
    np.savez(tmp_path / "in.npz", **{x: getattr(graph, x).astype(kinds[x]) for x in kinds})
    script = """import sys; sys.modules["dss_tf"] = None
import numpy as np, tensorflow as tf
loaded = tf.saved_model.load("exported")
np.save("out.npy", loaded.signatures["serving_default"](**np.load("in.npz"))["state"])"""
    assert run_python("-c", script, cwd=tmp_path).returncode == 0
    assert_close(np.load(tmp_path / "out.npy"), model.infer(graph))
