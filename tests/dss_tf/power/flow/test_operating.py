import numpy as np
import pandas as pd
import pytest

import dss_tf
from dss_tf.power.flow.solver import FAILED, FlowSolver
from dss_tf.power.model.starts import dc_angles
from dss_tf.power.read.matpower import grid_from_tables
from tests import grids
from tests.grids import SHARED_GRIDS, needs_shared


@pytest.fixture(scope="module")
def grid():
    return dss_tf.open_network("case_ieee30")


def scaled(grid, factors):
    loads = grid.devices.index[grid.devices.kind == "load"]
    return pd.DataFrame(np.ones(len(loads)) * factors, columns=[f"{x} scaling" for x in loads])


def test_heavy_rows_leave_a_light_one_on_its_operating_solution(grid):
    table = scaled(grid, np.array([[1], [2.92], [2.93]]))
    together, alone = (dss_tf.solve_power_flow(grid, x, "n-1") for x in (table, table[:1]))
    assert together.vm_pu.loc[0, "intact"].min() == pytest.approx(0.992, abs=5e-4)
    pd.testing.assert_frame_equal(together.vm_pu.loc[[0]], alone.vm_pu, check_exact=True)


@pytest.mark.parametrize("seed", range(6))
def test_adding_or_reordering_scenarios_changes_no_other(grid, seed):
    rng = np.random.default_rng(seed)
    levels = rng.choice([0, 0.4, 1, 1.7, 2.5, 2.9, 2.95, 3.2, -1, 1e6], (12, 1))
    table = scaled(grid, levels * rng.uniform(0.9, 1.1, (12, 21)))
    some = table.sample(rng.integers(1, 12), random_state=seed)
    outages = [f"line {x}" for x in rng.choice(34, 5, replace=False)] + ["line 2 + trafo 1"]
    whole, part = (
        dss_tf.solve_power_flow(grid, x, outages, q_limits=seed % 3 == 0) for x in (table, some)
    )
    assert (whole.status == "converged").any()
    for name in ("vm_pu", "va_degree", "summary"):
        expected = getattr(whole, name).loc[part.index]
        pd.testing.assert_frame_equal(getattr(part, name), expected, check_exact=True)


def spokes(count, reactance, p, q):
    """Equal loads on their own lines from a slack, with the closed form's two voltages."""
    case = grids.ring(count + 1)
    case["bus"][1:, 1:4], case["gen"] = (1, 100 * p, 100 * q), case["gen"][:1]
    case["branch"] = case["branch"][:-1]
    case["branch"][:, 0], case["branch"][:, 3] = 1, reactance
    half = 0.5 - q * reactance
    squares = half + np.array([1, -1]) * np.sqrt(half**2 - reactance**2 * (p * p + q * q))
    return case, squares + q * reactance - 1j * p * reactance


def from_start(case, start):
    solver = FlowSolver(grid_from_tables("test", case))
    solved = solver.solve(solver.base, np.array([start], complex))
    assert solved.methods[0] != FAILED
    return solved.voltages[0]


@pytest.mark.parametrize(
    ("count", "reactance", "p", "q"),
    [(1, 0.1, 2, 0.5), (2, 0.1, 2, 0.5), (1, 0.1, 7.3, -3), (1, -0.1, 2, 0.5)],
    ids=["one bus", "two buses", "compensated, above 0.8 per unit", "series capacitor"],
)
def test_a_start_at_the_low_solution_gives_the_high_one(count, reactance, p, q):
    case, (high, low) = spokes(count, reactance, p, q)
    start = [1, *[low * (1 + 1e-3)] * count]
    case["bus"][:, 7:9] = np.transpose([np.abs(start), np.angle(start, deg=True)])
    assert grids.matpower_newton(case)[1] == pytest.approx(low)
    np.testing.assert_allclose(from_start(case, start)[1:], high, atol=1e-7)


def test_a_bus_with_no_load_is_not_left_at_no_voltage():
    case, _ = spokes(1, 0.1, 0, 0)
    assert from_start(case, [1, 1e-3])[1] == pytest.approx(1)


def test_the_operating_solution_is_found_far_above_the_flat_start():
    case, _ = spokes(1, 0.1, 0.1, 0)
    case["bus"][1, 5] = 600  # The capacitor makes the line a source of 2.5 behind 0.25 per unit.
    result = dss_tf.solve_power_flow(grid_from_tables("cable", case))
    expected = np.sqrt(2.5**2 / 2 + np.sqrt(2.5**4 / 4 - 0.025**2))
    assert result.vm_pu.loc["base", 2] == pytest.approx(expected)


@pytest.mark.parametrize("size", [5, 40])
def test_a_start_that_winds_around_a_ring_is_unwound(size):
    wound = np.exp(2j * np.pi * np.arange(size) / size)
    np.testing.assert_allclose(from_start(grids.ring(size), wound), 1, atol=1e-7)


def test_an_operating_solution_may_span_more_than_a_half_turn():
    case = grids.ring(12)
    case["branch"], case["bus"][-1, 2] = case["branch"][:-1], 500
    result = dss_tf.solve_power_flow(grid_from_tables("chain", case))
    np.testing.assert_allclose(
        result.batches[0].solved.voltages[0], np.exp(-1j * np.radians(30 * np.arange(12)))
    )


def test_a_generator_behind_a_series_capacitor_has_an_operating_solution():
    case = grids.ring(2, load=50)
    case["branch"] = case["branch"][:1] * [1, 1, 1, -1, *[1] * 7]
    result = dss_tf.solve_power_flow(grid_from_tables("capacitor", case))
    assert result.va_degree.loc["base", 2] == pytest.approx(np.degrees(np.arcsin(0.05)))


def test_a_singular_start_spoils_no_other():
    case = grids.ring(2, load=50)
    case["branch"] = case["branch"][[0, 0, 0]] * 1
    case["branch"][2, 3] *= -1
    solver = FlowSolver(grid_from_tables("resonant", case))
    cases = solver.builder.build(np.zeros((0, 2)), np.zeros((2, 0)), np.array([[0], [2]]))
    assert dc_angles(solver.grid, cases)[1] == pytest.approx([0, -0.025])


@needs_shared
@pytest.mark.parametrize("name", ["case13659pegase.m", "case8387pegase.m"])
def test_large_grids_reach_the_solution_of_their_own_state(name):
    result = dss_tf.solve_power_flow(SHARED_GRIDS / name)
    expected = grids.matpower_newton(grids.matpower_tables(SHARED_GRIDS / name))
    np.testing.assert_allclose(result.batches[0].solved.voltages[0], expected, rtol=0, atol=1e-6)
    if name == "case13659pegase.m":
        assert result.batches[0].solved.slack_power.item() == pytest.approx(76.9 + 15.8j, abs=0.05)
