"""The part that runs in a process of its own, since pypowsybl starts a Java runtime."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pypowsybl

from dss_tf.errors import InputError, some_of
from dss_tf.power.read.powsybl.cgmes import bare_id, live_equipment
from dss_tf.power.read.powsybl.model import UNREAD

TABLES = """bus_breaker_view_buses voltage_levels switches lines boundary_lines
    boundary_lines_generation 2_windings_transformers 3_windings_transformers ratio_tap_changers
    ratio_tap_changer_steps phase_tap_changers phase_tap_changer_steps generators loads batteries
    reactive_capability_curve_points shunt_compensators linear_shunt_compensator_sections
    non_linear_shunt_compensator_sections static_var_compensators hvdc_lines vsc_converter_stations
    lcc_converter_stations identifiables"""
EXTENSIONS = (
    "slackTerminal referencePriorities hvdcAngleDroopActivePowerControl coordinatedReactiveControl"
)


def read_tables(path: Path) -> dict[str, dict[str, np.ndarray]]:
    with tempfile.TemporaryDirectory() as scratch:
        if path.suffix != path.suffix.lower():  # pypowsybl knows only some spellings.
            path = Path(shutil.copy(path, Path(scratch) / f"grid{path.suffix.lower()}"))
        network = pypowsybl.network.load(path)
    tables = {name: getattr(network, f"get_{name}")(all_attributes=True) for name in TABLES.split()}
    tables |= {name: network.get_extensions(name) for name in EXTENSIONS.split()}
    tables["limits"] = network.get_operational_limits(all_attributes=True, show_inactive_sets=True)
    if path.suffix == ".zip":
        read = set(map(bare_id, tables["identifiables"].index))
        if lost := [f"{kind} {x}" for x, kind in live_equipment(path).items() if x not in read]:
            raise InputError(f"{some_of(lost)}: {UNREAD}.")
    return {
        name: {key: column.to_numpy() for key, column in table.reset_index().items()}
        for name, table in tables.items()
    }
