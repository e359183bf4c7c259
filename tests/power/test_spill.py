"""Caps on the wind, against the newsvendor's rule and replays from the schedule's tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from power_cases import UNLIMITED, add_row, triangle
from pytest import approx

from ccopt import InputError, Wasserstein
from ccopt.models.dispatch import Dispatch
from ccopt.models.rts_gmlc import rts_system
from ccopt.models.study import wind_study

FARM = pd.DataFrame({"bus": [70], "forecast": [50.0], "capacity": [100.0]}, ["wind"])
UNIFORM = pd.DataFrame({"wind": np.linspace(-50, 50, 401)})
SAMPLES = {"ball": Wasserstein(0), "reserve_cost": 2.0}


@pytest.mark.parametrize(("spill_cost", "cap"), [(0, 80), (10, 90)])
def test_the_cap_is_the_newsvendor_s(tmp_path, spill_cost, cap):
    # Energy costs 10 and reserve 2, so the cap is exceeded with probability 2 / (10 + spill_cost).
    grid = triangle(tmp_path, UNLIMITED)
    schedule = Dispatch(grid, FARM, UNIFORM, spill_cost=spill_cost, **SAMPLES).solve()
    assert schedule.farms.loc["wind", "cap"] == approx(cap)
    spilled = (100 - cap) ** 2 / 200
    assert schedule.farms.loc["wind", "spilled"] == approx(spilled, abs=0.03)
    # The reserves span from the 5% quantile of the wind up to the cap.
    by_hand = 10 * (300 - 50 + spilled) + 2 * (cap - 5) + spill_cost * spilled
    assert schedule.expected_cost == approx(by_hand, abs=1)
    assert schedule.result.objective == approx(schedule.expected_cost)
    replay = schedule.replay(UNIFORM)
    assert replay["cost"].mean() == approx(schedule.expected_cost)
    assert replay["wind"].to_numpy() == approx(np.minimum(50 + UNIFORM["wind"], cap))
    assert (up := schedule.units["up"].sum()) == approx(45, abs=0.3)
    assert replay["shortfall"].to_numpy() == approx((-up - UNIFORM["wind"]).clip(0), abs=1e-4)
    assert not replay["surplus"].any()
    assert schedule.validate(UNIFORM).rate == approx(replay["failed"].mean())


def test_a_farm_behind_a_weak_line_is_capped_and_the_other_is_not_cut(tmp_path):
    spur = add_row("bus", "99 1 0 0 0 0 1 1 0 230 1 1.1 0.9")
    line = add_row("branch", "99 70 0 0.1 0 30 0 0 0 0 1 -360 360")
    farms = pd.DataFrame({"bus": [99, 70], "forecast": 50.0}, ["wind", "free"])
    errors = UNIFORM.assign(free=UNIFORM["wind"])
    grid = triangle(tmp_path, UNLIMITED, spur, line)
    schedule = Dispatch(grid, farms, errors, **SAMPLES).solve(method="exact")
    assert schedule.farms["cap"].tolist() == approx([30, 80])
    assert schedule.farms["scheduled"].tolist() == approx([30, 50])
    uncapped = Dispatch(grid, farms, errors, caps=None, **SAMPLES).solve()
    assert schedule.expected_cost < 0.9 * uncapped.expected_cost


def test_the_certificate_holds_for_the_true_errors(tmp_path):
    # The worst case by hand: the radius moves the nearest true samples below the reserve.
    errors, radius = UNIFORM.sample(60, random_state=0), 0.2
    options = {"ball": Wasserstein(radius), "caps": {"wind": 40}, "risk": 0.2}
    schedule = Dispatch(triangle(tmp_path, UNLIMITED), FARM, errors, **options).solve()
    up, down = schedule.units[["up", "down"]].sum()
    assert (schedule.farms.loc["wind", "scheduled"], down) == approx((40, 0), abs=1e-5)
    distances = np.sort((50 + errors["wind"] - (40 - up)).clip(0))
    moved = np.interp(radius, distances.cumsum() / 60, np.arange(1, 61) / 60)
    assert moved == approx(0.2, abs=1e-4)


@pytest.mark.parametrize("hour", ["2020-08-24 13:00", "2020-08-25 03:00", "2020-11-18 11:00"])
def test_spill_costs_less_than_curtailment_on_held_out_errors(hour):
    system = rts_system()
    study = wind_study(system.farms, system.wind, hour, window_days=20)
    model = system.grid_at(hour), study.farms, study.errors
    capped, uncapped = (
        Dispatch(*model, ball=Wasserstein(0.5), caps=caps).solve() for caps in ("auto", None)
    )
    assert capped.farms["share"].min() > 0.99
    costs = [each.replay(study.held_out)["cost"].mean() for each in (capped, uncapped)]
    assert costs[0] < 0.995 * costs[1]


def test_new_errors_are_capped_by_label(tmp_path):
    farms = pd.DataFrame({"bus": 70, "forecast": 50.0}, ["wind", "other"])
    errors = UNIFORM.assign(other=0.1 * UNIFORM["wind"])
    grid = triangle(tmp_path, UNLIMITED)
    schedule = Dispatch(grid, farms, errors, caps={"wind": 60}, risk=0, **SAMPLES).solve()
    new = pd.DataFrame({"other": [0.0, 40], "wind": [40.0, 0], "day": ["Sat", "Sun"]})
    assert schedule.replay(pl.DataFrame(new))["failed"].tolist() == [False, True]
    assert schedule.result["limits"].validate(new).failures == 1
    assert schedule.replay(pd.Series({"other": 40.0, "wind": 0}))["failed"].tolist() == [True]
    assert schedule.validate(new, by="day").by_group["Sun"].rate == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"caps": {"sun": 3}}, "caps names sun"),
        ({"caps": -1}, "from 0 up"),
        ({"caps": "none"}, '"auto", None'),
        ({"caps": False}, '"auto", None'),
        ({"spill_cost": -1}, "from 0 up"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Dispatch(triangle(tmp_path), FARM, UNIFORM, **arguments)


def test_a_holdout_test_is_not_passed_off_as_a_proof(tmp_path):
    errors = UNIFORM.sample(frac=1, random_state=0, ignore_index=True)
    schedule = Dispatch(triangle(tmp_path), FARM, errors).solve(calibration="holdout")
    assert "measured, not proved, since the model was tuned" in schedule.message
    assert not schedule.result["limits"].advice.proved


def test_the_result_takes_true_errors_under_a_cap_below_the_forecast(tmp_path):
    schedule = Dispatch(triangle(tmp_path, UNLIMITED), FARM, UNIFORM, caps=30, **SAMPLES).solve()
    new = 0.99 * UNIFORM
    fails = 50 + new["wind"] < 30 - schedule.units["up"].sum()
    assert schedule.result["limits"].validate(new).failures == fails.sum() > 0
    assert schedule.validate(new).failures == fails.sum()


@pytest.mark.parametrize("errors", [None, UNIFORM])
def test_other_free_energy_gives_way_to_the_wind(tmp_path, errors):
    grid = triangle(tmp_path, UNLIMITED)
    grid = replace(grid, units=grid.units.assign(linear=[0.0, 30]))
    schedule = Dispatch(grid, FARM, errors, ball=Wasserstein(0.05), caps=None).solve()
    assert schedule.farms.loc["wind", ["share", "cap"]].tolist() == [approx(1), np.inf]
    flooded = Dispatch(grid, FARM.assign(forecast=400.0, capacity=500.0)).solve()
    assert (flooded.farms.loc["wind", "scheduled"], flooded.result.objective) == approx((300, 0))


def test_a_cap_keeps_to_an_export_line_that_the_wind_seldom_fills(tmp_path):
    spur = add_row("bus", "99 1 0 0 0 0 1 1 0 230 1 1.1 0.9")
    grid = triangle(
        tmp_path, UNLIMITED, spur, add_row("branch", "99 70 0 0.1 0 93 0 0 0 0 1 -360 360")
    )
    schedule = Dispatch(
        grid, FARM.assign(bus=99), UNIFORM, ball=Wasserstein(0.05), reserve_cost=0
    ).solve()
    assert schedule.farms.loc["wind", ["share", "cap"]].tolist() == approx([1, 93])
