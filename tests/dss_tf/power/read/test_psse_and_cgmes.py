"""What pypowsybl drops or misreads. The reference is a plain file that says the same."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.errors import InputError
from dss_tf.power.read.powsybl import reader
from tests import grids

powsybl = pytest.importorskip("pypowsybl")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FAULTS = Path(__file__).parents[3] / "faults"
BASE, DC, NEW = ((FAULTS / f"{name}.raw").read_text() for name in ("base", "dc", "dgen35"))
UNIT = "2,'1',30.0,0.0,80.0,-40.0,1.01,0,100.0,0.0,0.2,0.0,0.0,1.0,1,100.0,150.0,0.0,1,1.0"


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """A process for each file would take seconds."""
    from dss_tf.power.read.powsybl.child import read_tables

    monkeypatch.setattr(reader, "read_isolated", lambda _, path, kind, size: read_tables(path))


@pytest.fixture
def solve(tmp_path):
    return lambda text, *more: dss_tf.solve_power_flow(grids.save(tmp_path, text, "x.raw"), *more)


def adding(section, record, text=BASE):
    return text.replace(f"0 / END OF {section}\n", f"{record}\n0 / END OF {section}\n")


def load(bus, p, q):
    return f"{bus},'9',1,1,1,{p},{q},0.0,0.0,0.0,0.0,1,1,0"


def phasors(result, row=0):
    return result.vm_pu.iloc[row] * np.exp(1j * np.radians(result.va_degree.iloc[row]))


def by_its_load_flow(network):
    options = {"newtonRaphsonConvEpsPerEq": "1e-9"}
    settings = powsybl.loadflow.Parameters(
        distributed_slack=False, use_reactive_limits=False, provider_parameters=options
    )
    assert powsybl.loadflow.run_ac(network, settings)[0].status.name == "CONVERGED"
    return network.get_bus_breaker_view_buses().v_mag.sort_index() / 220


def two_converters(first, second):
    """A lossless link from bus 2 to bus 3, whose ends give no Q. Each is its TYPE and DCSET."""
    rest = "1.0,0.0,0.0,0.0,200.0,1000.0,1.0,100.0,-100.0,0,100.0"
    ends = [f"{bus},{x[0]},2,{x[1]},{rest}" for bus, x in ((2, first), (3, second))]
    return adding("vsc", "\n".join(["'V',1,0.0,1,1.0", *ends]))


SAME = {
    "YQ is negative if inductive": [
        (FAULTS / f"{x}.raw").read_text() for x in ("zip", "zip_as_meant")
    ],
    "a swing unit at 0 MW": ((FAULTS / "swing0.raw").read_text(), BASE),
    "a swing unit with no range": (BASE.replace("300.0,-300.0", "0.0,0.0"), BASE),
    "a unit at 0 MW, below its minimum": (
        BASE.replace(UNIT, UNIT.replace("30.0", "0.0").replace("150.0,0.0", "150.0,10.0")),
        BASE.replace(UNIT, UNIT.replace("30.0", "0.0")),
    ),
    "a unit with no range": (
        BASE.replace("80.0,-40.0", "20.0,20.0"),
        adding("load", load(2, -30, -20), BASE.replace(UNIT + "\n", "")),
    ),
    "a wind unit at a power factor": (
        BASE.replace(UNIT, UNIT + ",0,1.0" * 3 + ",3,-0.8"),
        adding("load", load(2, -30, 22.5), BASE.replace(UNIT + "\n", "")),
    ),
    "generation behind a load": (
        NEW,
        NEW.replace("90.0", "50.0").replace("40.0,0.0,1", "40.0,0.0,0"),
    ),
    "a switched shunt between its steps": (
        adding("swshunt", "3,2,0,1,1.05,0.95,0,100.0,' ',13.0,2,10.0"),
        adding("shunt", "3,'1',1,0.0,13.0\n2,'1',1,0.0,0.0"),
    ),
    **{
        f"converters {first} and {second}": (
            two_converters(first, second),
            adding("load", f"{load(2, sent, 0)}\n{load(3, -sent, 0)}"),
        )
        for first, second, sent in [
            ((1, 400), (2, 40), 40),
            ((1, 400), (2, -40), -40),
            ((2, 40), (1, 400), -40),
            ((2, -40), (1, 400), 40),
        ]
    },
    "what is out of service": (
        adding("ind", "3,'1',0,1,2", adding("facts", "'F',1,3,0,80.0,0.0,1.0")),
        BASE,
    ),
}


@pytest.mark.parametrize(("text", "meant"), SAME.values(), ids=SAME)
def test_a_raw_file_is_read_as_it_is_meant(solve, tmp_path, text, meant):
    ours, plain = solve(text), solve(meant)
    np.testing.assert_allclose(phasors(ours), phasors(plain), atol=1e-7, equal_nan=False)
    expected = by_its_load_flow(powsybl.network.load(tmp_path / "x.raw"))
    np.testing.assert_allclose(ours.vm_pu.iloc[0], expected, atol=1e-6)
    assert not any("names no" in note for note in ours.notes)


def test_an_isolated_bus_is_not_supplied(solve):
    result = solve(BASE.replace("3,'C',220.0,1", "3,'C',220.0,4"))
    assert result.vm_pu.iloc[0].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ((FAULTS / "induction.raw").read_text(), "induction machine 3-1: pypowsybl does not read"),
        ((FAULTS / "upfc.raw").read_text(), "FACTS device FactsDevice-F1"),
        ((FAULTS / "corr1.raw").read_text(), "trafo T-3-4-1: an impedance correction table"),
        (
            NEW.replace(
                "BRANCH DATA\n", "BRANCH DATA\n1,2,'@1',0.0001" + ",0" * 12 + ",1,1,1,2,'B'\n"
            ),
            "switching device 1-2-@1",
        ),
        (adding("mtdc", "'M',0,0,0,1,2,0.0,0"), "multi-terminal DC line M"),
        (adding("gne", "'G','MODEL',1,3,0,0,0\n1,1,3"), "GNE device G"),
        (BASE.replace("1,2,'1',0.01", "1,-2,'1',0.01"), "line L-1--2-1"),
        (adding("load", load(3, 9, 3).replace("'9'", "'1'")), "load B3-L1: the id is used twice"),
    ],
    ids=["motor", "series", "correction", "breaker", "mtdc", "gne", "negative bus", "twice"],
)
def test_what_is_in_service_and_dropped_is_refused_by_name(solve, text, named):
    with pytest.raises(InputError, match=named):
        solve(text)


def test_a_rawx_file_is_held_to_its_records_too(solve, tmp_path):
    expected, path = phasors(solve(NEW)), tmp_path / "x.rawx"
    sections = {
        "bus": ("ibus name baskv ide", [[1, "A", 220.0, 3], [2, "B", 220.0, 1]]),
        "load": ("ibus loadid stat pl ql dgenp dgenm", [[2, "1", 1, 90.0, 35.0, 40.0, 1]]),
        "generator": ("ibus machid pg qt qb vs", [[1, "1", 60.0, 300.0, -300.0, 1.02]]),
        "acline": ("ibus jbus ckt rpu xpu bpu", [[1, 2, "1", 0.0, 0.08, 0.05]]),
        "caseid": (
            "ic sbase rev xfrrat nxfrat basfrq title1 title2",
            [0, 100.0, 35, 0, 0, 50.0, "", ""],
        ),
    }
    network = {name: {"fields": x.split(), "data": rows} for name, (x, rows) in sections.items()}
    path.write_text(json.dumps({"network": network}))
    np.testing.assert_allclose(phasors(dss_tf.solve_power_flow(path)), expected, atol=1e-8)
    network["indmach"] = {"fields": ["ibus", "imid", "stat"], "data": [[2, "M", 1]]}
    path.write_text(json.dumps({"network": network}))
    with pytest.raises(InputError, match="induction machine 2-M"):
        dss_tf.open_network(path)


def test_of_two_setpoints_the_first_holds_while_its_unit_runs():
    result = dss_tf.solve_power_flow(FAULTS / "targets.raw", outages=["gen B2-G1", "gen B2-G2"])
    expected = by_its_load_flow(powsybl.network.load(FAULTS / "targets.raw"))
    np.testing.assert_allclose(result.vm_pu.iloc[0], expected, atol=1e-6)
    assert result.vm_pu["B2"].tolist() == pytest.approx([1.01, 1.05, 1.01])


def test_units_that_hold_one_bus_from_afar_have_one_setpoint(solve, tmp_path):
    text = adding(
        "gen", "3,'1',5.0,0.0,80.0,-40.0,0.99,0,100.0,0.0,0.2,0.0,0.0,1.0,1,100.0,50.0,0.0"
    )
    text = text.replace("1.01,0,100.0", "1.01,3,100.0").replace("'C',220.0,1", "'C',220.0,2")
    assert solve(text).vm_pu["B3"].item() == pytest.approx(1.01)
    assert by_its_load_flow(powsybl.network.load(tmp_path / "x.raw"))["B3"] == pytest.approx(1.01)
    assert solve(text, pd.DataFrame({"gen.B3-G1.vm_pu": [1.0]})).vm_pu[
        "B3"
    ].item() == pytest.approx(1)


def test_a_thyristor_links_q_follows_its_power(solve):
    table = pd.DataFrame({"dcline.*.p_mw": [50, 150]})
    result = solve(DC, table, ["dcline TwoTerminalDc-DC1 ", "bus 2"])
    network = powsybl.network.load(FAULTS / "dc.raw")
    network.update_hvdc_lines(id="TwoTerminalDc-DC1", max_p=200, target_p=150)
    np.testing.assert_allclose(result.vm_pu.loc[1, "intact"], by_its_load_flow(network), atol=1e-6)
    assert result.vm_pu.loc[(1, "intact"), "B3"] == pytest.approx(0.9400, abs=1e-4)
    without = solve(BASE, None, ["gen B2-G1", "bus 2"])
    for row in (1, 4):
        np.testing.assert_allclose(phasors(result, row), phasors(without, 0), atol=1e-7)
        np.testing.assert_allclose(phasors(result, row + 1), phasors(without, 2), atol=1e-7)


def test_a_negative_setvl_is_what_the_inverter_delivers(solve):
    ends = solve(DC.replace("5.0,50.0", "5.0,-50.0")).grid.devices.query("kind == 'dcline'").p_mw
    assert ends.iloc[1] == pytest.approx(50)
    assert -ends.sum() == pytest.approx(5 * (ends.iloc[0] / 400) ** 2)


def edited(tmp_path, name, change):
    with zipfile.ZipFile(path := tmp_path / name, "w") as archive:
        for profile in zipfile.Path(FAULTS / name).iterdir():
            archive.writestr(profile.name, change(profile.read_text()))
    return path


def test_a_cgmes_inverter_draws_q_and_a_link_with_one_end_out_does_not(tmp_path):
    result = dss_tf.solve_power_flow(FAULTS / "lcc_solved.zip")
    expected = by_its_load_flow(powsybl.network.load(FAULTS / "dc.raw"))
    assert sorted(result.vm_pu.iloc[0]) == pytest.approx(sorted(expected), abs=1e-5)
    assert result.vm_pu.iloc[0].min() == pytest.approx(0.9799, abs=1e-4)
    terminal = r'(about="#_LccConverter-2-DC1_[^"]*T_1">\s*<cim:ACDCTerminal.connected>)true'
    path = edited(tmp_path, "lcc_solved.zip", lambda text: re.sub(terminal, r"\1false", text))
    assert dss_tf.solve_power_flow(path).vm_pu.iloc[0].min() == pytest.approx(0.9979, abs=1e-4)


def test_the_lowest_of_several_sets_of_limits_holds():
    result = dss_tf.solve_power_flow(FAULTS / "sets.zip")
    network = powsybl.network.load(FAULTS / "base.raw")
    by_its_load_flow(network)
    amperes = network.get_lines().loc["L-1-3-1", ["i1", "i2"]].max()
    assert result.loading_percent["line L-1-3-1"].item() == pytest.approx(amperes, rel=1e-5)
    assert result.violations.element.tolist() == ["line L-1-3-1"]


@pytest.mark.parametrize("limit", ["ApparentPower", "ActivePower"])
def test_limits_of_power_rate_a_branch(tmp_path, limit):
    path = edited(tmp_path, "sets.zip", lambda text: text.replace("CurrentLimit", f"{limit}Limit"))
    branches = dss_tf.open_network(path).branches
    assert branches.from_rating["line L-1-3-1"] == 1 and not branches.by_current.any()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("EnergyConsumer", "PowerElectronicsConnection"),
        ("EnergyConsumer", "FrequencyConverter"),
        ("ACLineSegment", "Cut"),
    ],
)
def test_a_cgmes_class_that_is_dropped_is_refused_unless_it_is_off(tmp_path, old, new):
    with pytest.raises(InputError, match=f"{new} .*: pypowsybl does not read it"):
        dss_tf.open_network(edited(tmp_path, "sets.zip", lambda text: text.replace(old, new)))

    def switched_off(text):
        terminals = "EC" if old == "EnergyConsumer" else "ACLS"
        return re.sub(
            rf'(_{terminals}_T_\d">\s*<cim:ACDCTerminal.connected>)true', r"\1false", text
        )

    path = edited(tmp_path, "sets.zip", lambda text: switched_off(text.replace(old, new)))
    assert dss_tf.solve_power_flow(path).status.item() == "converged"
