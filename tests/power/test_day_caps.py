"""Wind is discarded only where that pays, even where its price at the forecast is 0."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from power_cases import UNLIMITED, triangle

from ccopt import Wasserstein
from ccopt.models.day import DayDispatch
from ccopt.models.day_data import Day

FARM = pd.DataFrame({"bus": [70], "capacity": 200.0}, ["north"])
SPREAD, RISK = 16, 0.05


def errors(steps, farms=1, seed=0, count=300):
    noise = np.random.default_rng(seed).normal(0, SPREAD / farms, (count, steps, farms))
    return noise.clip(-55 / farms, 55 / farms)


def solved(tmp_path, load, radius, farms=FARM, units=None, **options):
    """One unit at 10 $/MWh moves 10 MW a step, and 140 MW of wind are forecast."""
    grid = triangle(tmp_path, UNLIMITED)
    columns = {"pmax": [300, 0], "ramp": [10, np.inf]} | (units or {})
    day = Day(replace(grid, units=grid.units.assign(**columns)), pd.Series(load, dtype=float))
    forecast = np.full((len(load), len(farms)), 140 / len(farms))
    model = DayDispatch(
        day, farms, forecast, errors(len(load), len(farms)), ball=Wasserstein(radius), **options
    )
    return model.solve()


@pytest.mark.parametrize(("radius", "count"), [(0.05, 1), (0.5, 1), (0.2, 2)])
def test_a_slow_unit_takes_wind_that_is_capped_far_below_its_forecast(tmp_path, radius, count):
    farms = pd.DataFrame({"bus": [70, 25][:count], "capacity": 200 / count})
    found = solved(tmp_path, [200] * 3, radius, farms, {"initial_output": [140, 0]})
    # The unit comes down as fast as it can, and wind that always blows does the rest.
    assert found.expected_cost == pytest.approx(10 * (130 + 120 + 110))
    assert found.steps["wind"].tolist() == pytest.approx([70, 80, 90])
    assert found.replay(errors(3, count, seed=1)).failed.mean().max() <= 0.01
    assert "3 steps" in found.report(tmp_path / "day.html").text()


def test_firm_wind_stays_firm_against_an_adversary(tmp_path):
    found = solved(tmp_path, [260, 200, 260], 0.5)
    assert not found.steps[["up", "down"]].to_numpy().any()
    room = (140 + errors(3)[..., 0] - found.farms["cap"].to_numpy()).clip(0)
    risks = (np.sort(room, axis=0).cumsum(axis=0) <= 0.5 * len(room)).mean(axis=0)
    assert risks.max() == pytest.approx(RISK, abs=0.004)
    assert (risks <= found.steps["worst_case_risk"] + 1e-6).all()


@pytest.mark.parametrize("dear", [0, 150])
def test_a_dip_in_the_load_costs_less_than_with_caps_three_deviations_down(tmp_path, dear):
    found = solved(tmp_path, [260, 200, 260], 0.05, units={"pmax": [300, dear]})
    top = 260 - (140 - 3 * SPREAD)
    assert found.expected_cost < 0.95 * 10 * (top + top - 10 + top)
    assert found.steps["wind"].min() > 40


def test_a_time_limit_under_an_automatic_radius_suggests_giving_one(tmp_path, monkeypatch):
    monkeypatch.setattr("ccopt.models.day._STEPS_SHARE", 1e-9)
    day = Day(triangle(tmp_path), pd.Series([200.0]))
    found = DayDispatch(day, FARM, np.array([[140.0]]), errors(1)).solve(time_limit=100)
    assert "--radius" in found.message


def test_without_any_risk_the_reserves_cover_a_calm(tmp_path):
    found = solved(tmp_path, [200.0], 0.05, risk=0)
    assert found.steps["up"].tolist() == pytest.approx(found.steps["wind"].tolist(), abs=1e-3)


def test_a_price_on_spill_does_not_lower_the_cost(tmp_path):
    units = {"pmax": [300, 150], "ramp": [25, 20]}
    free, priced = (
        solved(tmp_path, [260, 170, 200], 0.05, units=units, spill_cost=price) for price in (0, 25)
    )
    assert free.expected_cost <= 1.005 * (priced.expected_cost - priced.spill_cost)
    assert priced.steps["spilled"].sum() <= free.steps["spilled"].sum() + 1e-3


def test_without_caps_a_step_keeps_the_share_that_the_day_can_use(tmp_path):
    found = solved(tmp_path, [260, 130, 260], 0.05, units={"pmax": [300, 300]}, caps=None)
    assert found.farms["share"].min() > 0.1
