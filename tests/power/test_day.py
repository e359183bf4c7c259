from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from day_simulator import TOLERANCE, simulate
from power_cases import UNLIMITED, triangle

from ccopt import InputError, SampleError, Wasserstein
from ccopt.models.day import DayDispatch
from ccopt.models.day_data import Day
from ccopt.models.day_lines import DayLines
from ccopt.models.dispatch import Dispatch
from ccopt.models.safe_set import SafeSet

RISK, RADIUS, RESERVE_COST, HOURS = 0.1, 0.05, 4.0, 0.5
TIMES = pd.date_range("2024-03-01", periods=4, freq="30min")
LOAD = pd.Series([290.0, 300, 335, 310], TIMES)
FARMS = pd.DataFrame({"bus": [10, 70], "capacity": 60.0}, ["north", "south"])
FORECAST = pd.DataFrame([[30.0, 20], [35, 25], [25, 30], [30, 30]], TIMES, FARMS.index)


def battery(**changes):
    row = {"bus": 70, "power": 20, "energy": 14, "minimum": 2, "initial": 8}
    row |= {"charge_efficiency": 0.95, "discharge_efficiency": 0.85}
    return pd.DataFrame([row | changes], ["store"])


def with_units(grid, **columns):
    return replace(grid, units=grid.units.assign(**columns))


def wind_errors(count, seed):
    noise = np.random.default_rng(seed).normal(0, 4, (count, *FORECAST.shape))
    return noise.cumsum(axis=1).clip(-FORECAST.to_numpy(), 60 - FORECAST.to_numpy())


def solved(grid, storage, **options):
    options = {"risk": RISK, "ball": Wasserstein(RADIUS), "reserve_cost": RESERVE_COST} | options
    day = Day(grid, LOAD, storage=storage)
    return DayDispatch(day, FARMS, FORECAST, wind_errors(120, 0), **options).solve()


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return with_units(triangle(tmp_path_factory.mktemp("day")), ramp=[120, 90])


@pytest.fixture(scope="module")
def schedule(grid):
    prices = pd.Series(RESERVE_COST, grid.units.index)  # The battery's reserve is then free.
    return solved(grid, battery(), reserve_cost=prices)


def operated(schedule, grid, errors, storage=None, **options):
    storage = battery() if storage is None else storage
    return simulate(schedule, grid, LOAD, storage, errors, HOURS, **options)


def extremes():
    """Every path on which the wind is either still or at capacity."""
    paths = np.array(list(product([0.0, 60.0], repeat=len(TIMES))))
    return paths[:, :, None] - FORECAST.to_numpy()


def test_one_step_that_fails_too_often_is_not_hidden_by_the_others(schedule):
    errors = wind_errors(200, 1) / 100
    errors[np.random.default_rng(0).permutation(200)[:60], 2] = -FORECAST.iloc[2]
    page = schedule.report(held_out=errors).data["first_page"]
    assert [each["rate"] for each in page["failures"]] == pytest.approx([0.075, 0.3, 0.3])
    assert page["refuted"] and "2024-03-01 01:00" in page["alerts"][0]


def test_a_battery_shifts_energy_at_its_losses(tmp_path):
    grid = with_units(triangle(tmp_path, UNLIMITED), pmax=[200, 400])
    storage = battery(energy=100, minimum=0, initial=0)
    found = DayDispatch(Day(grid, pd.Series([100.0, 300]), storage=storage)).solve()
    assert found.storage["output"].tolist() == pytest.approx([-20, 20 * 0.95 * 0.85])
    assert found.expected_cost == pytest.approx(10 * 320 + 30 * (100 - 20 * 0.95 * 0.85))
    assert found.buses["price"].tolist() == pytest.approx([10] * 3 + [30] * 3)
    assert found.result.status == "optimal"


def test_ramps_hold_from_the_initial_output_and_scale_with_the_step(tmp_path):
    grid = with_units(triangle(tmp_path, UNLIMITED), ramp=[40, np.nan], initial_output=[100, 0])
    found = DayDispatch(Day(grid, LOAD)).solve()
    assert found.units["output"].xs(1, level=1).tolist() == pytest.approx([120, 140, 160, 180])


@pytest.mark.parametrize("quadratic", [0, 0.001])
def test_a_battery_burns_no_surplus_even_where_that_would_pay(tmp_path, quadratic):
    grid = with_units(triangle(tmp_path, UNLIMITED), quadratic=quadratic)
    storage = battery(energy=10, minimum=0, initial=10, final=0)
    day, forecast = Day(grid, pd.Series([30.0, 30]), storage=storage), np.full((2, 2), 50.0)
    found = DayDispatch(day, FARMS, forecast, spill_cost=100).solve()
    # It can only empty itself into the first hour's surplus, and fill again from the second's.
    assert found.storage["output"].tolist() == pytest.approx([8.5, -10 / 0.95], abs=1e-3)
    assert found.expected_cost == pytest.approx(100 * (140 + 8.5 - 10 / 0.95), rel=1e-5)


def test_a_surplus_that_only_waste_could_absorb_is_infeasible(tmp_path):
    grid = with_units(triangle(tmp_path, UNLIMITED), pmin=[101, 0])
    found = DayDispatch(Day(grid, pd.Series([100.0]), storage=battery(initial=14))).solve()
    assert found.result.status == "infeasible"
    assert "1.0 MW of output with nowhere to go" in found.message


def test_a_load_that_ramps_cannot_follow_names_its_step(tmp_path):
    grid = with_units(triangle(tmp_path), ramp=10, initial_output=[200, 90])
    found = DayDispatch(Day(grid, LOAD)).solve()
    assert found.result.status == "infeasible"
    assert "2024-03-01 01:00" in found.message
    assert "no schedule to sign" in found.report().text()


def test_the_replay_agrees_with_the_simulator(grid, schedule):
    errors = wind_errors(500, 1)
    ours, theirs = schedule.replay(errors), operated(schedule, grid, errors)
    assert 0 < theirs["failed"].mean() < 1.5 * RISK
    assert (ours.failed.to_numpy() == theirs["failed"]).all()
    assert ours.stored == pytest.approx(theirs["stored"], abs=1e-6)
    reserves = HOURS * RESERVE_COST * schedule.units[["up", "down"]].to_numpy().sum()
    assert ours.cost.sum(axis=1).to_numpy() == pytest.approx(theirs["cost"].sum(axis=1) + reserves)
    fitted = operated(schedule, grid, wind_errors(120, 0))
    assert schedule.expected_cost == pytest.approx(fitted["cost"].sum(axis=1).mean() + reserves)
    assert schedule.result.objective == pytest.approx(schedule.expected_cost)
    assert fitted["stored"][:, -1].mean() >= 8 - 1e-6


def test_no_wind_breaks_a_ramp_or_a_battery(grid, schedule):
    found = operated(schedule, grid, np.r_[extremes(), wind_errors(500, 2)])
    steps = abs(np.diff(found["output"], axis=1)).max(axis=(0, 1))
    assert (steps <= np.array([60, 45]) + 1e-6).all()
    assert steps[1] > 40
    assert found["output"].min() >= -1e-6
    assert abs(found["power"]).max() <= 20 + 1e-6
    assert 2 - 1e-6 <= found["stored"].min() < 2.5 < 13 < found["stored"].max() <= 14 + 1e-6
    assert found["stored"].min(axis=0).ravel() == pytest.approx(schedule.storage["lowest"])
    assert (found["stored"].max(axis=0).ravel() <= schedule.storage["highest"] + 1e-6).all()


def worst_risks(operate):
    """By step, of an adversary who moves the samples along rays, after either extreme before."""
    samples, angles = wind_errors(120, 0), np.linspace(0, 2 * np.pi, 8, endpoint=False)
    lengths = np.r_[0, np.geomspace(0.02, 8, 24)]
    shifts = lengths[:, None, None] * np.c_[np.cos(angles), np.sin(angles)]
    shifts /= np.abs(np.c_[np.cos(angles), np.sin(angles)]).sum(axis=1, keepdims=True)
    risks = []
    for t, level in enumerate(FORECAST.to_numpy()):
        runs = np.zeros((2, *shifts.shape[:2], *samples.shape))
        runs += extremes()[[0, -1], None, None, None]
        runs[..., t, :] = (samples[:, t] + shifts[:, :, None]).clip(-level, 60 - level)
        failed = operate(runs.reshape(-1, *FORECAST.shape))["failed"][:, t].reshape(runs.shape[:4])
        distances = np.where(failed.any(axis=(0, 2)), lengths[:, None], np.inf).min(axis=0)
        risks.append((np.sort(distances).cumsum() <= RADIUS * len(samples)).mean())
    return np.array(risks)


def test_an_adversary_within_the_radius_cannot_exceed_the_risk(grid, schedule):
    risks = worst_risks(lambda errors: operated(schedule, grid, errors))
    assert (risks <= schedule.steps["worst_case_risk"] + 1e-9).all()
    assert RISK / 2 < risks.max() <= RISK
    assert schedule.lines["loading"].max() > 0.9


def test_the_battery_balances_where_that_pays(grid, schedule):
    assert schedule.storage["participation"].max() > 0.2
    assert schedule.storage["recovery"].min() < -0.05
    idle = solved(grid, battery(max_reserve=0))
    assert not idle.storage["participation"].any()
    assert schedule.expected_cost < idle.expected_cost - 5


def test_a_battery_alone_can_follow_the_wind(grid):
    day = Day(
        with_units(grid, max_reserve=0), LOAD[:2], storage=battery(power=25, energy=60, initial=30)
    )
    errors, options = wind_errors(120, 0)[:, :2], {"risk": RISK, "curtailment": "none"}
    found = DayDispatch(day, FARMS, FORECAST, errors, ball=Wasserstein(RADIUS), **options).solve()
    assert found.storage["participation"].tolist() == pytest.approx([1, 1])
    assert found.storage["up"].max() > 25 / 2


def test_policies_are_causal(schedule):
    errors = wind_errors(20, 3)
    changed = np.concatenate([errors[:, :2], wind_errors(20, 4)[:, 2:]], axis=1)
    first, second = schedule.replay(errors), schedule.replay(changed)
    assert (first.stored[:, :2] == second.stored[:, :2]).all()
    assert first.cost.iloc[:, :2].equals(second.cost.iloc[:, :2])
    assert not first.cost.equals(second.cost)


def test_fixed_factors_are_kept_and_cost_more(grid, schedule):
    fixed = solved(grid, battery(), participation="capacity")
    assert fixed.units["participation"].tolist() == pytest.approx([0.5] * 8)
    assert fixed.expected_cost > schedule.expected_cost
    assert operated(fixed, grid, wind_errors(120, 0))["failed"].mean(axis=0).max() <= RISK


def test_outages_and_quadratic_costs(grid):
    curved = with_units(grid, quadratic=[0.02, 0.01])
    found = solved(curved, battery(), contingencies=["10-25"], emergency_rating=1.05)
    options = {"outages": ["10-25"], "rating": 1.05}
    assert worst_risks(lambda errors: operated(found, curved, errors, **options)).max() <= RISK
    errors = wind_errors(300, 5)
    failed = operated(found, curved, errors, **options)["failed"]
    assert (found.replay(errors).failed.to_numpy() == failed).all()
    assert found.units["output"].xs(1, level=1).max() > 120


def test_one_step_is_the_single_dispatch(grid):
    errors, options = wind_errors(120, 0)[:, 1:2], {"risk": RISK, "ball": Wasserstein(RADIUS)}
    day = Day(grid, pd.Series([300.0]))
    found = DayDispatch(day, FARMS, FORECAST.to_numpy()[1:2], errors, **options).solve()
    hour = grid, FARMS.assign(forecast=FORECAST.iloc[1]), errors[:, 0]
    assert found.expected_cost <= 1.001 * Dispatch(*hour, **options).solve().expected_cost
    alone = Dispatch(*hour, caps=found.farms["cap"].droplevel(0), **options).solve()
    for part in "energy_cost", "reserve_cost":
        assert getattr(found, part) == pytest.approx(getattr(alone, part), rel=1e-4)


def test_an_answer_that_breaks_a_line_is_not_returned(grid, monkeypatch):
    monkeypatch.setattr(DayLines, "rows", lambda *_: [])
    found = solved(grid, None, caps=None)
    assert found.result.objective is None
    assert "overloads a line" in found.message


def test_a_safe_set_bounds_rows_as_its_vertices_do():
    A, b = np.array([[1.0, 1], [-1, -1], [1, -1]]), np.array([3.0, 2, 2])
    safe = SafeSet(A, b, np.array([-2.0, -2]), np.array([2.0, 2]), np.ones((1, 2)))
    vertices = np.array([[2, 0], [2, 1], [1, 2], [-2, 2], [-2, 0], [0, -2]])
    rows = np.random.default_rng(0).normal(size=(30, 2))
    assert safe.largest(rows) == pytest.approx((rows @ vertices.T).max(axis=1))
    assert (safe.bound(rows) >= safe.largest(rows) - TOLERANCE).all()
    corners = safe.corners(np.array([1.0, 0]), np.ones(2), -1, 2)
    for z in np.linspace(-1, 2, 13):
        assert (corners @ [1, -z]).max() == pytest.approx((vertices @ [1 - z, -z]).max())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"charge_efficiency": 95}, "up to 1"),
        ({"initial": 30}, "initial charge"),
        ({"power": 0}, "above 0"),
        ({"bus": 71}, "bus 71"),
        ({"leak": 0.1}, "leak"),
        ({"power": 1, "final": 14}, "cannot reach its final charge"),
    ],
)
def test_bad_storage_names_the_cause(grid, changes, cause):
    with pytest.raises(InputError, match=cause):
        DayDispatch(Day(grid, LOAD, storage=battery(**changes))).solve()


def test_bad_steps_and_errors_name_the_cause(grid):
    with pytest.raises(InputError, match="equal steps"):
        Day(grid, LOAD.drop(TIMES[1]))
    with pytest.raises(SampleError, match="shape"):
        DayDispatch(Day(grid, LOAD), FARMS, FORECAST, wind_errors(9, 0)[:, :2])
    with pytest.raises(SampleError, match="below 0 MW or above"):
        DayDispatch(Day(grid, LOAD), FARMS, FORECAST, 9 * wind_errors(9, 0))
    with pytest.raises(InputError, match="can hold reserve"):
        solved(with_units(grid, max_reserve=0), None)
    with pytest.raises(InputError, match="risk"):
        solved(grid, None, risk=2)
    with pytest.raises(InputError, match="participation"):
        solved(grid, None, participation=pd.Series({3: 1.0}))
