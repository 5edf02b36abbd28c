"""Each generator's own power, against pandapower's."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import dss_tf
from dss_tf.power.flow.table_solver import TableSolver
from dss_tf.power.model.wiring import with_slack
from dss_tf.power.read.case_table import CaseTable
from dss_tf.power.read.matpower import grid_from_tables
from tests import grids


def unit_power(grid, outages, q_limits=False):
    table = CaseTable(grid, outages=outages)
    solver, (batch,) = TableSolver(grid, table.table.targets, 1e-10, q_limits), table.batches(64)
    solved = solver.solve(batch.values, batch.outages)[0]
    return pd.DataFrame(solved.unit_power, batch.outage_labels, solver.units)


@pytest.mark.parametrize(
    ("q_limits", "distributed"), [(False, False), (True, False), (False, True)]
)
def test_units_share_their_bus_as_in_pandapower(q_limits, distributed):
    net = grids.substation()
    net.xward, net.gen["slack_weight"] = net.xward[:0], [1.0, 2.0]
    beside = 9 if q_limits else 3  # At a slack, pandapower pins them by its first guess.
    pp.create_gens(net, [beside] * 2, 4, 1.02, min_q_mvar=[-1, -4], max_q_mvar=[2, 3])
    grid = with_slack(dss_tf.open_network(net), distributed)
    for outage, ours in unit_power(grid, ["gen 1", "gen 2", "line 1"], q_limits).iterrows():
        options = {"enforce_q_lims": q_limits, "distributed_slack": distributed}
        own = grids.runpp(grids.switched(net, outage), **options)
        for kind in ("gen", "ext_grid"):
            theirs = own[f"res_{kind}"].p_mw + 1j * own[f"res_{kind}"].q_mvar
            theirs = theirs.where(own[kind].in_service).add_prefix(f"{kind} ")
            np.testing.assert_allclose(ours[theirs.index], theirs, atol=1e-4, err_msg=outage)


def test_the_unit_that_carries_on_at_the_slacks_bus_takes_its_power():
    case = grids.matpower_tables(grids.FEEDER)
    case["gen"] = np.r_[case["gen"], [[10, 20, 0, 99, -99, 1.03, 100, 1, 99, 5]]]
    grid = grid_from_tables("two", case)
    power = unit_power(grid, ["gen 1"])
    assert power["gen 6"].iloc[0].real == pytest.approx(20)
    assert np.isnan(power["gen 1"].iloc[1])
    assert power["gen 6"].iloc[1] == pytest.approx(power.loc["intact", ["gen 1", "gen 6"]].sum())
    assert grid.devices.loc["gen 6", ["min_p_mw", "max_p_mw"]].tolist() == [5, 99]
