import json
import sys

import numpy as np
import pandapower as pp
import pytest
import scipy.io

import dss_tf
from dss_tf.errors import InputError
from tests import grids
from tests.grids import FEEDER, SHARED_GRIDS, assert_same_voltages, needs_shared, runpp

NAMES = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV, ZONE, VMAX, VMIN, LAM_P, LAM_Q, MU_VMAX, MU_VMIN] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X, BR_B] = idx_brch;
"""


def reference(tables):
    return runpp(grids.as_pandapower(tables))


def test_m_and_mat_files_match_their_own_tables(tmp_path):
    tables = grids.matpower_tables(FEEDER)
    scipy.io.savemat(tmp_path / "feeder.MAT", {"mpc": tables | {"version": "2"}}, appendmat=False)
    for path in (grids.save(tmp_path, FEEDER.replace("\n", "\r\n")), tmp_path / "feeder.MAT"):
        result = dss_tf.solve_power_flow(path)
        assert_same_voltages(result, reference(tables))
        assert result.va_degree.loc["base", 10] == pytest.approx(12)


def test_trailing_statements_are_applied(tmp_path):
    statements = """
    Vbase = mpc.bus(1, BASE_KV) * 1e3;  Sbase = mpc.baseMVA * 1e6;
    mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) * 400 / (Vbase^2 / Sbase);
    pf = 0.9;  % Loads were in MVA.
    mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(pf));
    mpc.bus(:, PD) = mpc.bus(:, PD) * pf;
    """
    tables = grids.matpower_tables(FEEDER)
    tables["branch"][:, 2:4] *= 400 / 484
    tables["bus"][:, 2:4] = tables["bus"][:, [2]] * [0.9, np.sqrt(0.19)]
    result = dss_tf.solve_power_flow(grids.save(tmp_path, FEEDER + NAMES + statements))
    assert_same_voltages(result, reference(tables))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FEEDER + "mpc = scale_load(2, mpc);", "scale_load"),
        (FEEDER + "for k = 1:3\n mpc.bus(k, 3) = 0;\nend", "Line 31"),
        (FEEDER.replace("10 3  0", "10 1  0"), "slack"),
        (FEEDER.replace("55 60 0.050", "55 61 0.050"), "61"),
        (FEEDER[: FEEDER.index("40 55 0.040")], "feeder.m"),
    ],
    ids=["call", "loop", "no slack", "unknown bus", "truncated"],
)
def test_a_matpower_file_that_cannot_be_read_whole_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_power_flow(grids.save(tmp_path, text))


def test_pandapower_json_is_read_and_loads_no_code(tmp_path):
    net, path = grids.substation(), tmp_path / "net.json"
    pp.to_json(net, str(path))
    assert_same_voltages(dss_tf.solve_power_flow(path), runpp(net))

    document = json.loads(path.read_text())
    for key, entry, message in (
        ("extra", {"_module": "this", "_class": "s", "_object": "{}"}, "may not load code"),
        ("bus", document["_object"]["bus"] | {"_object": "/other.json"}, "its own data"),
    ):
        path.write_text(json.dumps(document | {"_object": document["_object"] | {key: entry}}))
        with pytest.raises(InputError, match=message):
            dss_tf.solve_power_flow(path)
    assert "this" not in sys.modules


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED_GRIDS.glob("*")), ids=lambda path: path.name)
def test_real_files_match_their_references(path, tmp_path):
    if path.name == "pglib_opf_case500_goc.m":
        with pytest.raises(InputError, match="slack"):
            dss_tf.solve_power_flow(path)
    elif path.suffix == ".json":
        net = runpp(pp.from_json(str(path)), calculate_voltage_angles=True)
        if len(net.controller):
            with pytest.raises(InputError, match="controller 0: not supported"):
                dss_tf.solve_power_flow(path)
            net.controller["in_service"] = net.trafo["tap_dependent_impedance"] = False
            runpp(net, calculate_voltage_angles=True)
            pp.to_json(net, str(path := tmp_path / path.name))
        assert_same_voltages(dss_tf.solve_power_flow(path), net)
    else:
        assert_same_voltages(dss_tf.solve_power_flow(path), reference(grids.matpower_tables(path)))
