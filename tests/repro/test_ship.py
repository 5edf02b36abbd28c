import json

import pytest

import dss_tf
from repro import ship


def test_flags_repeat_lists_and_leave_out_what_is_off():
    values = {"n": [30, 50], "hard": True, "proxy": False, "minutes": None, "load_noise": 0}
    assert ship.flags(values) == "--n 30 --n 50 --hard --load-noise 0"


@pytest.mark.slow
def test_a_card_says_how_its_model_was_made(poisson_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(ship, "PRETRAINED", tmp_path)
    dss_tf.train(poisson_folder, run := tmp_path / "run", steps=2, updates=2, threads=1)
    ship.main(run, poisson_folder, "first")
    ship.main(run, poisson_folder, "second", initial="first")
    first, second = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("first", "second"))
    assert first["data"] == "python -m data_gen.poisson --n 60 --count 20 --seed 1 --out DATA"
    assert first["command"].startswith(
        "dss train DATA --out RUN --threads 1 --network dss --steps 2"
    )
    assert second["command"] == first["command"] + " --from first"
    assert second["earlier_stages"] == [{"command": first["command"], "cost": first["cost"]}]
    scores = dss_tf.evaluate(
        dss_tf.load(tmp_path / "first.keras"), dss_tf.read_dataset(poisson_folder)
    )
    assert first["metrics"] == pytest.approx(scores)
