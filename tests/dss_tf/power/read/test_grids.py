import json
import sys

import numpy as np
import pandapower as pp
import pytest
import scipy.io
import scipy.sparse as sp

import dss_tf
from dss_tf.errors import InputError
from tests import grids
from tests.grids import FEEDER, SHARED_GRIDS, assert_same_voltages, needs_shared, runpp

NAMES = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV, ZONE, VMAX, VMIN, LAM_P, LAM_Q, MU_VMAX, MU_VMIN] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X, BR_B] = idx_brch;
"""
# The two largest have a test of their own, beside the solver's.
REAL_FILES = [x for x in sorted(SHARED_GRIDS.glob("*")) if x.stat().st_size < 1e6]


def reference(tables):
    return runpp(grids.as_pandapower(tables))


def test_m_and_mat_files_match_their_own_tables(tmp_path):
    tables = grids.matpower_tables(FEEDER)
    extras = {"version": "2", "bus_name": np.array(["", *"bcdefg"], object), "A": sp.eye(2).tocsc()}
    scipy.io.savemat(tmp_path / "feeder.MAT", {"mpc": tables | extras}, appendmat=False)
    for path in (grids.save(tmp_path, FEEDER.replace("\n", "\r\n")), tmp_path / "feeder.MAT"):
        result = dss_tf.solve_power_flow(path)
        assert_same_voltages(result, reference(tables))
        assert result.va_degree.loc["base", 10] == pytest.approx(12)
    assert result.grid.buses["name"].tolist() == ["", *"bcdefg"]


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
        (FEEDER + "if 1\n mpc = scale_load(2, mpc);\nend", "scale_load"),
        (FEEDER + "if 0\n mpc.bus(1, 3) = 0;\n", "ends inside an if"),
        (FEEDER + "if 0 || 1\n mpc.bus(1, 3) = 0;\nend", "condition"),
        (FEEDER.replace("10 3  0", "10 1  0"), "slack"),
        (FEEDER.replace("55 60 0.050", "55 61 0.050"), "61"),
        (FEEDER[: FEEDER.index("40 55 0.040")], "feeder.m"),
    ],
    ids=["call", "loop", "call in if", "open if", "or", "no slack", "unknown bus", "truncated"],
)
def test_a_matpower_file_that_cannot_be_read_whole_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        dss_tf.solve_power_flow(grids.save(tmp_path, text))


@pytest.mark.parametrize(
    ("statements", "base"),
    [
        ("fixed = 0;\nif fixed\n k = find(x(end, :)); s = 'end'; mpc.baseMVA = 1;\nend\n", 100),
        ("if false, for k = 1:2, if k, a; else, b; end, end, else, mpc.baseMVA = 2; end\nend", 2),
        (
            "n = 3;\nif (n < 2)\n a;\nelseif n == 3\n mpc.baseMVA = 3;\nelseif 1, a; else, a; end",
            3,
        ),
        ("if ~0\n if 0\n a;\n end\n mpc.baseMVA = 4;\nend\nmpc.baseMVA = mpc.baseMVA * 2;", 8),
    ],
)
def test_only_the_branch_of_an_if_that_holds_is_applied(tmp_path, statements, base):
    assert dss_tf.open_network(grids.save(tmp_path, FEEDER + statements)).base_mva == base


def test_a_mat_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    huge = np.broadcast_to(np.uint8(0), (210, 10**6))
    scipy.io.savemat(tmp_path / "big.mat", {"mpc": {"bus": huge}}, do_compression=True)
    with pytest.raises(InputError, match=r"big\.mat: It unpacks to more than the limit of 200 MB"):
        dss_tf.open_network(tmp_path / "big.mat")


def test_rate_a_is_in_mva(tmp_path):
    result = dss_tf.solve_power_flow(grids.save(tmp_path, FEEDER))
    ends = np.hypot([result.p_from_mw, result.p_to_mw], [result.q_from_mvar, result.q_to_mvar])
    np.testing.assert_allclose(result.loading_percent.iloc[0, :2], ends.max(axis=0)[0, :2] / 0.6)


@needs_shared
def test_the_overloads_of_case1354pegase():
    violations = dss_tf.solve_power_flow(SHARED_GRIDS / "case1354pegase.m").violations
    assert (violations.violation == "overload").sum() == 10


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
@pytest.mark.parametrize("path", REAL_FILES, ids=lambda path: path.name)
def test_real_files_match_their_references(path, tmp_path):
    if path.name == "pglib_opf_case500_goc.m":
        with pytest.raises(InputError, match="slack"):
            dss_tf.solve_power_flow(path)
    elif path.suffix == ".raw":
        pytest.importorskip("pypowsybl")
        with pytest.raises(InputError, match="PSS/E version 29"):
            dss_tf.solve_power_flow(path)
    elif path.name == "case_RTS_GMLC.m":
        tables = grids.matpower_tables(path)  # Its DC line is idle, and holds both ends at 1.
        tables["gen"][np.isin(tables["gen"][:, 0], [113, 316]), 5] = 1
        with pytest.warns(UserWarning, match="bus 113, 316 have different setpoints"):
            assert_same_voltages(dss_tf.solve_power_flow(path), reference(tables))
    elif path.suffix == ".json":
        net = runpp(pp.from_json(str(path)), calculate_voltage_angles=True)
        if len(net.controller):
            with pytest.raises(InputError, match="tap_dependent_impedance is not supported"):
                dss_tf.solve_power_flow(path)
            net.trafo["tap_dependent_impedance"] = False
            pp.to_json(net, str(path := tmp_path / path.name))
            runpp(net, calculate_voltage_angles=True, run_control=True)
        assert_same_voltages(dss_tf.solve_power_flow(path), net)
    else:
        assert_same_voltages(dss_tf.solve_power_flow(path), reference(grids.matpower_tables(path)))
