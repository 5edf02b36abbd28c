"""PSS/E and CGMES files, against pypowsybl's own load flow."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.model.wiring import as_in_file
from dss_tf.power.read.powsybl.reader import layout_of_tables
from tests import grids

pytestmark = pytest.mark.slow

RAW = """0, 100.00, 33, 0, 0, 50.00 / A small grid of our own
Two units hold bus 3 from behind their transformers.

1,'NORTH', 220.0,3,1,1,1,1.02,0.0,1.1,0.9,1.1,0.9
2,'EAST', 220.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
3,'SOUTH', 220.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
4,'UNIT A', 20.0,2,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
5,'UNIT B', 15.0,2,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
0 / END OF BUS DATA, BEGIN LOAD DATA
2,'1',1,1,1,120.0,40.0,0.0,0.0,0.0,0.0,1,1,0
3,'1',1,1,1,90.0,35.0,0.0,0.0,0.0,0.0,1,1,0
0 / END OF LOAD DATA, BEGIN FIXED SHUNT DATA
2,'1',1,0.5,15.0
0 / END OF FIXED SHUNT DATA, BEGIN GENERATOR DATA
1,'1',100.0,0.0,300.0,-300.0,1.02,0,100.0,0.0,0.2,0.0,0.0,1.0,1,100.0,400.0,0.0,1,1.0
4,'1',60.0,0.0,80.0,-40.0,1.01,3,100.0,0.0,0.2,0.0,0.0,1.0,1,100.0,150.0,0.0,1,1.0
5,'1',40.0,0.0,40.0,-20.0,1.01,3,100.0,0.0,0.2,0.0,0.0,1.0,1,100.0,100.0,0.0,1,1.0
0 / END OF GENERATOR DATA, BEGIN BRANCH DATA
1,2,'1',0.01,0.08,0.05,100.0,130.0,150.0,0.0,0.0,0.0,0.0,1,1,0.0,1,1.0
1,3,'1',0.012,0.09,0.04,100.0,130.0,150.0,0.0,0.0,0.0,0.0,1,1,0.0,1,1.0
2,3,'1',0.008,0.05,0.03,100.0,130.0,150.0,0.0,0.0,0.0,0.0,1,1,0.0,1,1.0
2,3,'2',0.008,0.05,0.03,100.0,130.0,150.0,0.0,0.0,0.0,0.0,0,1,0.0,1,1.0
0 / END OF BRANCH DATA, BEGIN TRANSFORMER DATA
3,4,0,'1',1,1,1,0.001,-0.004,2,'A',1,1,1.0
0.002,0.1,100.0
1.025,0.0,0.0,150.0,150.0,150.0,1,4,1.1,0.9,1.1,0.9,9,0,0.0,0.0
1.0,0.0
3,5,0,'1',1,1,1,0.0,0.0,2,'B',1,1,1.0
0.003,0.14,100.0
0.99,0.0,30.0,90.0,90.0,90.0,0,0,1.1,0.9,1.1,0.9,33,0,0.0,0.0
1.0,0.0
0 / END OF TRANSFORMER DATA
Q
"""


@pytest.fixture(scope="module")
def powsybl():
    return pytest.importorskip("pypowsybl")


def assert_as_its_load_flow(powsybl, result, network, row=0, **settings):
    slacks = network.get_generators().bus_id[result.grid.slacks.id]
    options = {"slackBusSelectionMode": "NAME", "slackBusesIds": ",".join(slacks)}
    options |= {"newtonRaphsonConvEpsPerEq": "1e-9", "slackBusPMaxMismatch": "1e-7"}
    settings = {"distributed_slack": False, "use_reactive_limits": False} | settings
    parameters = powsybl.loadflow.Parameters(
        read_slack_bus=False, provider_parameters=options, **settings
    )
    assert powsybl.loadflow.run_ac(network, parameters)[0].status.name == "CONVERGED"
    buses = network.get_bus_breaker_view_buses().loc[result.vm_pu.columns]
    sizes = buses.v_mag / network.get_voltage_levels().nominal_v[buses.voltage_level_id].values
    ours = result.vm_pu.iloc[row] * np.exp(1j * np.radians(result.va_degree.iloc[row]))
    np.testing.assert_allclose(ours, sizes * np.exp(1j * np.radians(buses.v_angle)), 0, 1e-6)


def test_a_raw_file_with_outages_and_taps(powsybl, tmp_path):
    path = grids.save(tmp_path, RAW.replace("\n", "\r\n"), "grid.raw")
    grid, table = dss_tf.open_network(path), pd.DataFrame({"trafo.T-3-4-1.tap_pos": [2]})
    result = dss_tf.solve_power_flow(grid, table, ["gen B4-G1", "L-1-2-1"])
    for row in range(3):
        network = powsybl.network.load(path)
        network.update_ratio_tap_changers(id="T-3-4-1", tap=2)
        if row:
            network.disconnect(result.outage_labels[row].split()[1])
        assert_as_its_load_flow(powsybl, result, network, row)
    amperes = network.get_lines().loc["L-1-3-1", ["i1", "i2"]].max()
    worst = result.worst.set_index("element").loc["line L-1-3-1"]
    assert (worst.value, worst.limit) == pytest.approx((amperes * 0.22 * np.sqrt(3), 100), rel=1e-5)
    shared = dss_tf.solve_power_flow(grid, outages=["bus 2"], slack="distributed")
    assert_as_its_load_flow(powsybl, shared, powsybl.network.load(path), distributed_slack=True)
    assert shared.lost_load_mw.tolist() == [0, 120]


@pytest.mark.parametrize("name", ["four_substations_node_breaker_network", "ieee57"])
def test_a_cgmes_model_in_one_archive_or_in_a_folder_of_them(powsybl, tmp_path, name):
    getattr(powsybl.network, f"create_{name}")().save(path := tmp_path / "model.zip", "CGMES")
    (folder := tmp_path / "model").mkdir()
    for profile in zipfile.Path(path).iterdir():
        with zipfile.ZipFile(folder / f"{profile.stem}.zip", "w") as archive:
            archive.writestr(profile.name, profile.read_bytes())
    result = dss_tf.solve_power_flow(folder if "ieee" in name else path)
    assert_as_its_load_flow(powsybl, result, powsybl.network.load(path))


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_conformity_grids_with_boundaries_and_remote_control(powsybl, tmp_path, is_merged):
    from dss_tf.power.read.powsybl.child import read_tables

    network = powsybl.network.create_micro_grid_be_network()
    if is_merged:
        network.merge(powsybl.network.create_micro_grid_nl_network())
    network.save(tmp_path / "grid.xiidm")  # Its CGMES export lacks the boundary's profiles.
    tables = {name: pd.DataFrame(x) for name, x in read_tables(tmp_path / "grid.xiidm").items()}
    result = dss_tf.solve_power_flow(
        as_in_file(layout_of_tables("micro", tables)), emergency_rating="B"
    )
    assert_as_its_load_flow(powsybl, result, network)
    assert result.grid.branches.limit_b_percent.iloc[0] == pytest.approx(100 * 1574 / 1443)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("old.raw", RAW.replace("33,", "30,", 1), "version 30"),
        ("cut.raw", RAW[: RAW.index("2,3,'1'")], "cut short"),
        ("model.zip", "text", "cannot be read as a CGMES model"),
    ],
    ids=["old", "cut", "no archive"],
)
def test_a_file_that_cannot_be_read_is_refused(powsybl, tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        dss_tf.open_network(grids.save(tmp_path, text, name))
