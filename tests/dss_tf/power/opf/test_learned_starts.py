import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf._support.networks import PRETRAINED
from dss_tf.errors import InputError
from dss_tf.power.opf.solver import WARM
from dss_tf.power.opf.starts.encoding import network_inputs
from dss_tf.power.opf.starts.trained import NetworkStart
from tests.economies import CASE14, CASE30, CASE118, economics, sampler, scenarios
from tests.helpers import run_python, served


@pytest.fixture(scope="module")
def study():
    table = scenarios(CASE118, 256, seed=7, outages=0.5)
    return table, dss_tf.solve_opf(economics(CASE118), table, start="cold")


@pytest.mark.parametrize(
    "start, share",
    [("nearest", 0.9), ("auto", 0.55), ("opf-case118", 0.4), ("opf-case118-graph", 0.5)],
)
def test_a_start_saves_iterations_and_changes_no_answer(study, start, share):
    table, cold = study
    warm, solved = dss_tf.solve_opf(economics(CASE118), table, start=start), cold.cost.notna()
    assert warm.status.equals(cold.status)
    np.testing.assert_allclose(warm.cost, cold.cost, rtol=3e-6)
    assert warm.iterations[solved].sum() < share * cold.iterations[solved].sum()
    assert sum(warm.stats.started_from.values()) == len(table)


def test_auto_learns_from_a_grid_that_it_has_never_seen():
    table = scenarios(CASE30, 1500, high=1.0, noise=0.1)
    auto, cold = (dss_tf.solve_opf(economics(CASE30), table, start=x) for x in ("auto", "cold"))
    saved = cold.stats.iterations - auto.stats.iterations
    assert saved > cold.stats.iterations / 2 and auto.stats.started_from["cold"] < 100
    assert auto.stats.iterations_saved == pytest.approx(saved, rel=0.15)
    np.testing.assert_allclose(auto.cost, cold.cost, rtol=3e-6)


@pytest.mark.parametrize("load", [30.0, 3000.0], ids=["all alike", "all infeasible"])
@pytest.mark.parametrize("start", ["auto", "nearest"])
def test_a_study_with_nothing_to_learn_from(start, load):
    table = pd.DataFrame({"load.3.p_mw": np.full(300, load)})
    result = dss_tf.solve_opf(economics(CASE14), table, start=start)
    assert set(result.status) == {"converged" if load < 100 else "infeasible"}


@pytest.mark.parametrize("size", [np.nan, np.inf, 0.0, 1.0, 1e6])
def test_a_bad_start_costs_only_time(size):
    drawing, rng = sampler(CASE30, outages=0.5), np.random.default_rng(1)
    solver, demands = drawing.solver, drawing.demands(24, rng)
    starts = (size * rng.standard_normal((24, solver.program.point_size))).astype(np.float32)
    cold = solver.solve(demands)
    warm = solver.finish(demands, solver.attempt_all(WARM, demands, starts), np.ones(24, bool))
    solved = warm.attempts.converged
    assert np.array_equal(solved, cold.attempts.converged)
    costs = (optima.attempts.figures[solved, 0] for optima in (warm, cold))
    np.testing.assert_allclose(*costs, rtol=3e-6)


@pytest.mark.parametrize("name", ["opf-case118", "opf-case118-graph"])
def test_numpy_and_keras_predict_the_same(name):
    drawing, model = sampler(CASE118, outages=0.5), dss_tf.load(name)
    solver, demands = drawing.solver, drawing.demands(5, np.random.default_rng(0))
    inputs = network_inputs(solver, demands)
    points = NetworkStart.open(solver, name).predict(demands)
    assert np.array_equal(points, NetworkStart.open(solver, model).predict(demands))
    np.testing.assert_allclose(
        points[:, model.arrays()["kept"]], model.serve(inputs)["point"], atol=2e-4
    )


@pytest.mark.slow
def test_the_export_predicts_the_same(tmp_path):
    drawing, model = sampler(CASE118, outages=0.5), dss_tf.load("opf-case118-graph")
    demands = drawing.demands(3, np.random.default_rng(0))
    inputs = network_inputs(drawing.solver, demands)
    exported = served(model, inputs, tmp_path, "point")
    np.testing.assert_allclose(exported, model.serve(inputs)["point"], atol=2e-4)
    dss_tf.export(model, tmp_path / "exported", overwrite=True)


def test_a_damaged_or_foreign_model_is_refused(tmp_path):
    damaged = tmp_path / "cut.keras"
    damaged.write_bytes((PRETRAINED / "opf-case118.keras").read_bytes()[:-2000])
    for path, message in ((damaged, "cut.keras"), (PRETRAINED / "poisson.keras", "not a run of")):
        with pytest.raises(InputError, match=message):
            dss_tf.solve_opf(economics(CASE118), start=path)


@pytest.mark.slow
def test_a_study_starts_no_tensorflow():
    code = f"import sys, dss_tf; dss_tf.solve_opf({CASE118!r}, start='opf-case118');"
    code += "print(sys.modules.keys() & {'keras', 'tensorflow'})"
    assert run_python("-c", code).stdout.strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize("network, labels", [("graph", False), ("dense", True)])
def test_training_learns_a_start(tmp_path, network, labels):
    settings = {"network": network, "labels": labels, "width": 32, "steps": 2, "batch_size": 64}
    model = dss_tf.train_opf(
        CASE14, tmp_path / "run", updates=500, load_factors=(0.5, 1.15), **settings
    )
    history = pd.read_csv(tmp_path / "run" / "history.csv")
    assert history.validation_loss.iloc[-1] < 0.8 * history.validation_loss.iloc[0]

    table = scenarios(CASE14, 64, seed=3)
    cold, by_model, by_folder = (
        dss_tf.solve_opf(economics(CASE14), table, start=x)
        for x in ("cold", model, tmp_path / "run")
    )
    assert by_model.iterations.equals(by_folder.iterations)
    assert by_model.iterations.median() <= cold.iterations.median() / 2

    with pytest.raises(InputError, match="another grid"):
        dss_tf.train_opf(CASE30, tmp_path / "run", resume=True)
    resumed = dss_tf.train_opf(CASE14, tmp_path / "run", resume=True)
    assert all(np.array_equal(x, resumed.arrays()[name]) for name, x in model.arrays().items())
