import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import dss_tf
from tests.economies import FAULTS

STORED, GRID = Path(__file__).parents[1] / "stored" / "version1", FAULTS / "hub.m"
TABLE = pd.DataFrame({"load.2.p_mw": [45.0, 50.0, 55.0]})


@pytest.mark.parametrize(
    "network, name", [("dense", "opf_run/model.keras"), ("graph", "opf_graph.keras")]
)
def test_a_stored_start_gives_its_stored_answers(network, name):
    stored, model = np.load(STORED / "opf_outputs.npz"), dss_tf.load(STORED / name)
    for opened in (model, keras.saving.load_model(STORED / name)):
        point = opened.serve({"power": stored["power"], "off": stored["off"]})["point"]
        np.testing.assert_allclose(point, stored[network], rtol=1e-5, atol=1e-6)
    for start in (model, STORED / name):
        result = dss_tf.solve_opf(GRID, TABLE, start=start)
        assert result.iterations.tolist() == stored[f"{network}_iterations"].tolist()
        np.testing.assert_allclose(result.cost, stored["cost"], rtol=1e-6)


@pytest.mark.slow
def test_a_stored_run_resumes(tmp_path):
    run = shutil.copytree(STORED / "opf_run", tmp_path / "run")
    plan, before = json.loads((run / "run.json").read_text()), pd.read_csv(run / "history.csv")
    plan["recipe"]["updates"] = 60  # As if it had been stopped at 40.
    (run / "run.json").write_text(json.dumps(plan))
    model = dss_tf.train_opf(GRID, run, resume=True)
    history = pd.read_csv(run / "history.csv")
    assert history.updates.tolist() == [*before.updates, 60] and model.settings.width == 4
    assert history.objective.iloc[-1] == pytest.approx(before.loss.iloc[-1], rel=0.3)
    assert dss_tf.solve_opf(GRID, TABLE, start=run).stats.finished_by["start"] == 3
