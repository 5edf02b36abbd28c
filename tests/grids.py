"""Small grids of our own, and references that share no code with the readers or the solver."""

import copy
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from pandapower.converter.pypower import from_ppc
from scipy.sparse.linalg import spsolve

SHARED_GRIDS = Path(__file__).parents[2] / "shared" / "inputs" / "grids"
needs_shared = pytest.mark.skipif(not SHARED_GRIDS.is_dir(), reason="needs ../shared/inputs/grids")

# Ids with gaps, a tap on a low-voltage from-bus, a phase shifter, parallel and open branches,
# two generators on a bus, one off, one on a PQ bus, a PV bus with none, and an isolated bus.
FEEDER = """function mpc = feeder
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
  10 3  0  0 0  0 1 1 12 220 1 1.05 0.95;
  20 2 20 10 0  0 1 1  0 220 1 1.05 0.95;
  35 1 90 30 2 15 1 1  0 220 1 1.05 0.95;
  40 2 40 15 0  0 1 1  0 110 1 1.05 0.95;
  55 1 30 12 0  0 1 1  0 110 1 1.05 0.95;
  60 1  8  3 0  0 1 1  0 110 1 1.05 0.95;
  70 4  5  1 0  0 1 1  0 110 1 1.05 0.95;
];
mpc.gen = [
  10  0 0 300 -300 1.03 100 1 300 0;
  20 30 0  10  -10 1.02 100 1 100 0;
  20 25 0   5   -5 1.02 100 1 100 0;
  40 50 0  50  -50 1.04 100 0 100 0;
  55 10 4  50  -50 1.04 100 1 100 0;
];
mpc.branch = [
  10 20 0.010 0.06 0.05  60 0 0 0    0 1 -360 360;
  10 20 0.012 0.07 0.04  60 0 0 0    0 1 -360 360;
  10 35 0.020 0.10 0.04  90 0 0 0    0 1 -360 360;
  20 35 0.015 0.08 0.03  90 0 0 0    0 1 -360 360;
  40 35 0.002 0.09 0     60 0 0 1.03 0 1 -360 360;
  20 55 0.003 0.11 0     60 0 0 0.98 3 1 -360 360;
  40 55 0.040 0.12 0.01   0 0 0 0    0 1 -360 360;
  55 60 0.050 0.10 0     20 0 0 0    0 1 -360 360;
  40 60 0.050 0.10 0     20 0 0 0    0 0 -360 360;
];
"""


def save(folder, text, name="feeder.m"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def matpower_tables(source):
    """From a file's path or its text. The only arithmetic known is that of the files we test."""
    if isinstance(source, Path) and source.suffix == ".mat":
        return scipy.io.loadmat(source, simplify_cells=True)["mpc"]
    text = re.sub("%.*", "", source.read_text() if isinstance(source, Path) else source)

    def number(cell):
        above, _, below = cell.replace("sqrt(3)", str(3**0.5)).partition("/")
        return float(above) / float(below or 1)

    case = {"baseMVA": number(re.search(r"mpc.baseMVA = (.*);", text)[1])}
    for name in ("bus", "gen", "branch"):
        rows = re.split("[;\n]", re.search(rf"mpc.{name} = \[(.*?)\]", text, re.S)[1])
        case[name] = np.array([list(map(number, row.split())) for row in rows if row.strip()])
    return case


def as_pandapower(case):
    """With no generator that is off, and one kV, `from_ppc` reads the tables rightly."""
    case = {key: np.array(case[key], float) for key in ("baseMVA", "bus", "gen", "branch")}
    case["bus"][:, 9], case["gen"] = 100, case["gen"][case["gen"][:, 7] > 0]
    with warnings.catch_warnings(action="ignore"):
        net = from_ppc(case | {"baseMVA": float(case["baseMVA"])})
    lookup = net._from_ppc_lookups["branch"]
    assert set(lookup.element_type) <= {"line", "trafo"}
    net["labels"] = {
        f"{kind} {int(number)}": f"branch {row + 1}"
        for row, (number, kind) in enumerate(lookup[["element", "element_type"]].values)
    }
    net.user_pf_options = {"trafo_model": "pi"}
    return net


def runpp(net, **options):
    with warnings.catch_warnings(action="ignore"):
        pp.runpp(net, numba=False, lightsim2grid=False, tolerance_mva=1e-9, **options)
    return net


def loadings(net):
    parts = [
        net[f"res_{kind}"].loading_percent.add_prefix(f"{kind} ") for kind in ("line", "trafo")
    ]
    return pd.concat([part for part in parts if len(part)]).rename(net.get("labels", {}))


def assert_same_voltages(result, net, row=0, tolerance=1e-6):
    assert result.status.iloc[row] == "converged"
    assert result.vm_pu.columns.tolist() == net.bus.index.tolist()
    ours = result.vm_pu.iloc[row] * np.exp(1j * np.radians(result.va_degree.iloc[row]))
    theirs = net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))
    np.testing.assert_allclose(ours, theirs.loc[net.bus.index], rtol=0, atol=tolerance)


def switched(net, outage):
    """A copy of `net` in which that has happened."""
    net = copy.deepcopy(net)
    for kind, number, *circuit in (x.split() for x in outage.split("+") if x != "intact"):
        if circuit:
            net[kind].loc[int(number), "parallel"] -= 1
        else:
            net[kind].loc[int(number), "closed" if kind == "switch" else "in_service"] = False
    opened = net.switch[~net.switch.closed & (net.switch.et == "t")]
    parted = {("trafo", *pair) for pair in zip(opened.element, opened.bus, strict=True)}
    for kind in ("trafo", "impedance"):  # pandapower would see a path through the dead bus.
        for _, buses in net[kind].filter(regex="_bus$").items():
            is_parted = np.array([(kind, *pair) in parted for pair in buses.items()], bool)
            net[kind]["in_service"] &= net.bus.in_service[buses].values | is_parted
    return net


def assert_same_case(result, net, row):
    """Voltages, flows, loadings, losses and the slacks' power."""
    assert_same_voltages(result, net, row)
    loading = loadings(net).fillna(0)
    np.testing.assert_allclose(result.loading_percent.iloc[row][loading.index], loading, atol=1e-4)
    flows = net.res_line.q_from_mvar.add_prefix("line ").fillna(0)
    np.testing.assert_allclose(result.q_from_mvar.iloc[row][flows.index], flows, atol=1e-5)
    kinds = ("line", "trafo", "trafo3w", "impedance", "dcline")
    losses = sum(net[f"res_{kind}"].pl_mw.sum() for kind in kinds)
    losses += (net.res_switch.p_from_mw + net.res_switch.p_to_mw)[net.switch.z_ohm > 0].sum()
    assert result.losses_mw.iloc[row] == pytest.approx(losses, abs=1e-5)
    for name in ("p_mw", "q_mvar"):
        own = getattr(result, f"slack_{name}").iloc[row].filter(like="ext_grid")
        expected = net.res_ext_grid[name].add_prefix("ext_grid ").fillna(0)[own.index]
        np.testing.assert_allclose(own, expected, atol=1e-5)


def violations_by_loop(net, **options):
    """{(outage, element): value} over N-1, and the outages that do not converge."""
    found, failed, labels = {}, set(), net.get("labels", {})
    outages = [(kind, x) for kind in ("line", "trafo") for x in net[kind].query("in_service").index]
    for kind, number in [(None, None), *outages]:
        label = labels.get(f"{kind} {number}", f"{kind} {number}") if kind else "intact"
        if kind:
            net[kind].loc[number, "in_service"] = False
        try:
            loading, vm = loadings(runpp(net, **options)), net.res_bus.vm_pu
            outside = (vm < net.bus.min_vm_pu - 1e-9) | (vm > net.bus.max_vm_pu + 1e-9)
            values = loading[loading > 100].to_dict() | vm[outside].add_prefix("bus ").to_dict()
            found |= {(label, element): value for element, value in values.items()}
        except pp.LoadflowNotConverged:
            failed.add(label)
        if kind:
            net[kind].loc[number, "in_service"] = True
    return found, failed


def violations_of(result):
    """Of the branches and the buses."""
    own = result.violations[~result.violations.element.str.contains("gen|ext_grid")]
    found = own.set_index(["outage", "element"]).value.to_dict()
    return found, {outage for (_, outage), x in result.status.items() if x != "converged"}


def substation():
    return copy.deepcopy(_substation())


@cache
def _substation():
    """One of every supported element, two slacks, and each way of being switched off."""
    net = pp.create_empty_network(sn_mva=10)
    limits = {"min_vm_pu": 0.97, "max_vm_pu": 1.05}
    pp.create_buses(net, 5, 110, index=[3, 4, 7, 9, 11], **limits)
    pp.create_buses(net, 6, 20, index=[20, 21, 22, 23, 24, 25], **limits)
    pp.create_bus(net, 10, index=30, name="=Works $a^$", **limits)
    net.bus.loc[25, "in_service"] = False
    pp.create_ext_grid(net, 3, 1.02, 10)
    pp.create_ext_grid(net, 11, 1.01, 9.5)
    overhead, cable = "149-AL1/24-ST1A 110.0", "NA2XS2Y 1x185 RM/25 12/20 kV"
    pp.create_lines(
        net, [3, 3, 4, 9], [4, 7, 7, 11], [20, 30, 15, 25], overhead, parallel=[2, 1, 1, 1]
    )
    pp.create_lines(net, [20, 21, 20, 22, 20], [21, 22, 22, 25, 21], 3, cable, df=0.9)
    net.line.loc[8, "in_service"], net.line.loc[0, "name"] = False, "North-East + 1"
    pp.create_transformer(net, 4, 20, "25 MVA 110/20 kV", tap_pos=-2)
    pp.create_transformer3w(net, 7, 23, 30, "63/25/38 MVA 110/20/10 kV", tap_pos=1)
    pp.create_impedance(net, 4, 9, 0.002, 0.02, 10, rtf_pu=0.003, xtf_pu=0.021)
    pp.create_switch(net, 7, 9, "b")
    pp.create_switch(net, 22, 6, "l", closed=False)
    pp.create_switch(net, 23, 24, "b", z_ohm=0.2, in_ka=0.5)
    pp.create_loads(net, [4, 21, 22, 24, 30, 25, 21], [30, 5, 4, 8, 12, 1, 9], 2, scaling=0.9)
    net.load.loc[6, "in_service"], net.load.loc[1, "name"] = False, "Dairy"
    pp.create_sgen(net, 22, 2, 0.8, scaling=0.5, min_q_mvar=-0.3, max_q_mvar=0.3)
    pp.create_gens(net, [9, 7], [12, 6], 1.02, min_q_mvar=[-3, -2], max_q_mvar=[3, 2])
    pp.create_shunt(net, 20, -2, 0.01, step=2, max_step=3)
    pp.create_storage(net, 21, 0.5, 10, q_mvar=0.1)
    pp.create_motor(net, 30, 1, 0.85, efficiency_percent=95, loading_percent=80)
    pp.create_ward(net, 4, 1, 0.5, 0.3, 0.2)
    pp.create_xward(net, 4, 1, 0.5, 0.3, 0.2, 5, 200, 1.01)
    pp.create_asymmetric_load(net, 22, 0.1, 0.2, 0.3, 0.05)
    pp.create_asymmetric_sgen(net, 22, 0.1, 0.0, 0.1)
    return net


def bus_admittances(case):
    """MATPOWER's Ybus, per unit."""
    bus, branch = case["bus"], case["branch"][case["branch"][:, 10] > 0]
    f, t = (pd.Index(bus[:, 0]).get_indexer(branch[:, end]) for end in (0, 1))
    series = 1 / (branch[:, 2] + 1j * branch[:, 3])
    tap = np.where(branch[:, 8], branch[:, 8], 1) * np.exp(1j * np.radians(branch[:, 9]))
    own, every = series + 0.5j * branch[:, 4], np.arange(len(bus))
    shunts = (bus[:, 4] + 1j * bus[:, 5]) / case["baseMVA"]
    entries = np.r_[own / abs(tap) ** 2, -series / tap.conj(), -series / tap, own, shunts]
    return sp.csr_array((entries, (np.r_[f, f, t, t, every], np.r_[f, t, f, t, every])))


def matpower_newton(case):
    """The voltages that MATPOWER's method reaches from the file's own state."""
    bus, gen, matrix = case["bus"], case["gen"][case["gen"][:, 7] > 0], bus_admittances(case)
    at = pd.Index(bus[:, 0]).get_indexer(gen[:, 0])
    wanted, size, angle = -bus[:, 2] - 1j * bus[:, 3], bus[:, 7].copy(), np.radians(bus[:, 8])
    np.add.at(wanted, at, gen[:, 1] + 1j * gen[:, 2])
    size[at] = gen[:, 5]
    free = np.flatnonzero(np.r_[bus[:, 1] != 3, bus[:, 1] == 1])
    for _ in range(10):
        voltages = size * np.exp(1j * angle)
        power = voltages * (matrix @ voltages).conj()
        error = wanted / case["baseMVA"] - power
        if abs(error := np.r_[error.real, error.imag][free]).max() < 1e-8:
            return voltages
        terms = sp.diags_array(voltages) @ (matrix @ sp.diags_array(voltages)).conj()
        both = sp.hstack([1j * (sp.diags_array(power) - terms), sp.diags_array(power) + terms])
        step = np.zeros(2 * len(bus))
        step[free] = spsolve(sp.vstack([both.real, both.imag]).tocsr()[free][:, free], error)
        angle, size = angle + step[: len(bus)], size * (1 + step[len(bus) :])
    raise AssertionError("The reference did not converge.")


def ring(size, load=0.0):
    """MATPOWER tables of a ring of generators."""
    ids = np.arange(1, size + 1)
    return {
        "baseMVA": 100.0,
        "bus": np.array([[x, 2 + (x == 1), load, 0, 0, 0, 1, 1, 0, 110, 1, 1.1, 0.9] for x in ids]),
        "gen": np.array([[x, 0, 0, 99, -99, 1.0, 100, 1] for x in ids]),
        "branch": np.array([[x, x % size + 1, 0, 0.1, 0, 0, 0, 0, 0, 0, 1] for x in ids]),
    }
