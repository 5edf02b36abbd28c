"""Grids from pandapower networks."""

import copy
import logging
from typing import Any

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.encoding.grid import Grid

CASES = ("case14", "case118")
SUPPORTED = {"bus", "line", "trafo", "load", "gen", "ext_grid", "shunt"}


def check_case(case: str) -> None:
    if case not in CASES:
        raise InputError(f"Unknown case {case!r}. The known ones are {', '.join(CASES)}.")


def builtin_network(case: str) -> Any:
    check_case(case)
    from pandapower import networks

    logging.getLogger("pandapower").setLevel(logging.ERROR)
    return getattr(networks, case)()


def grid_from_pandapower(network: Any) -> Grid:
    """Branches are the lines and then the transformers; generators are `gen` and then the slack."""
    import pandapower
    from pandapower.pypower.idx_bus import BS, GS
    from pandapower.pypower.makeYbus import branch_vectors

    _check_elements(network)
    net = copy.deepcopy(network)
    try:
        pandapower.runpp(net, calculate_voltage_angles=True, numba=False)
    except pandapower.LoadflowNotConverged as error:
        raise InputError(
            "The grid's base case does not converge, so its scenarios would not."
        ) from error
    if net.res_bus.vm_pu.isna().any():
        raise InputError("Some buses of the grid are cut off from its slack.")
    case = net._ppc  # The only place where pandapower keeps its branch model.
    to_to, from_from, from_to, to_from = branch_vectors(case["branch"], len(case["branch"]))
    admittances = np.stack([from_from, from_to, to_from, to_to], axis=1).reshape(-1, 2, 2)
    place = net._pd2ppc_lookups["bus"]
    generator_buses = place[np.concatenate([net.gen.bus, net.ext_grid.bus])]
    setpoints = np.zeros(len(net.bus))
    setpoints[generator_buses] = np.concatenate([net.gen.vm_pu, net.ext_grid.vm_pu])
    return Grid(
        ends=case["branch"][:, :2].real.astype(int),
        admittances=admittances * case["baseMVA"],
        shunts=case["bus"][:, GS] + 1j * case["bus"][:, BS],
        load_buses=place[net.load.bus.to_numpy()],
        load_power=((net.load.p_mw + 1j * net.load.q_mvar) * net.load.scaling).to_numpy(),
        generator_buses=generator_buses,
        generation=np.concatenate([net.res_gen.p_mw, net.res_ext_grid.p_mw]),
        setpoints=setpoints,
        slack=int(generator_buses[-1]),
        lines=len(net.line),
    )


def _check_elements(net: Any) -> None:
    from pandapower.toolbox import pp_elements

    slacks = int(net.ext_grid.in_service.sum())
    if slacks != 1:
        raise InputError(
            f"The grid needs one slack (an ext_grid in service), and has {slacks or 'no slack'}."
        )
    for name in sorted(pp_elements() - {"measurement"}):
        if len(net[name]) and (name not in SUPPORTED or not net[name].in_service.all()):
            fault = "out of service" if name in SUPPORTED else "of an unsupported kind"
            raise InputError(f"The grid has elements {fault}: {name}.")
