"""No reserve is held against wind that cannot be lost or gained."""

import warnings

import numpy as np
import pandas as pd
import pytest
from power_cases import UNLIMITED, triangle, wind_tables

from ccopt import CcoptWarning, InputError, Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.backtest import backtest
from ccopt.models.dispatch import Dispatch
from ccopt.models.dispatch_checks import CURTAILMENTS
from ccopt.models.study import wind_study
from ccopt.models.wind import align_wind

FARM = pd.DataFrame({"bus": [70], "forecast": [100.0], "capacity": [150.0]}, ["wind"])
ERRORS = [-90.0, -10, 0, 30]
# No sample may fail, and each keeps a distance of 40 MW.
ROBUST = {"risk": 0.1, "ball": Wasserstein(40, p=np.inf)}


def reserves(grid, farms=FARM, errors=ERRORS, method="refine", **options):
    schedule = Dispatch(grid, farms, pd.DataFrame({"wind": errors}), **options).solve(method=method)
    return schedule.units[["up", "down"]].sum().tolist()


@pytest.mark.parametrize("method", ["refine", "cvar", "bonferroni", "exact"])
@pytest.mark.parametrize("joint", [True, False])
def test_a_reserve_of_the_whole_forecast_is_enough_at_any_radius(tmp_path, method, joint):
    grid = triangle(tmp_path, UNLIMITED)
    grid.units["max_reserve"] = [100, 0]
    options = {"ball": Wasserstein(30), "curtailment": "none", "joint": joint}
    assert reserves(grid, method=method, **options) == pytest.approx([100, 50], rel=1e-5)


@pytest.mark.parametrize("curtailment", CURTAILMENTS[:2])
def test_curtailment_shrinks_the_bounds(tmp_path, curtailment):
    grid = triangle(tmp_path, UNLIMITED)
    grid.units["max_reserve"] = [60, 0]
    assert reserves(grid, curtailment=curtailment, **ROBUST) == pytest.approx([60, 30], rel=1e-5)


@pytest.mark.parametrize(
    "farms",
    [FARM.drop(columns="capacity"), FARM.assign(capacity=None), FARM.assign(capacity_guessed=True)],
)
def test_an_unknown_capacity_bounds_nothing(tmp_path, farms):
    assert reserves(triangle(tmp_path, UNLIMITED), farms, **ROBUST) == pytest.approx([100, 70])


def test_bounds_can_be_turned_off(tmp_path):
    found = reserves(triangle(tmp_path, UNLIMITED), bounded=False, **ROBUST)
    assert found == pytest.approx([130, 70])


def test_reserve_that_cvar_holds_beyond_the_bounds_is_released(tmp_path):
    # A fifth of the samples lose everything, and the CVaR needs slack there to offset the
    # surplus, which has no bound.
    errors = pd.DataFrame({"wind": [-100.0, -10, 0, 5, 30]})
    options = {"risk": 0.1, "ball": Wasserstein(1), "curtailment": "none"}
    model = Dispatch(triangle(tmp_path, UNLIMITED), FARM[["bus", "forecast"]], errors, **options)
    schedule = model.solve(method="cvar")
    assert model.up.value.sum() > 101 and "released" in schedule.message
    assert schedule.units["up"].sum() == pytest.approx(100)
    assert schedule.reserve_cost == pytest.approx(2 * (100 + schedule.units["down"].sum()))
    assert schedule.expected_cost == pytest.approx(schedule.result.objective)
    assert schedule.validate(pd.DataFrame({"wind": [-100, -100.5]})).rate == 0.5


def test_errors_that_leave_the_bounds(tmp_path):
    grid = triangle(tmp_path, UNLIMITED)
    with warnings.catch_warnings():
        warnings.simplefilter("error", CcoptWarning)
        assert reserves(grid, errors=[-102.0, 0, 53], **ROBUST) == pytest.approx([102, 53])
    with pytest.warns(CcoptWarning, match="wind below 0 MW, by up to 20 MW.*Clip the errors"):
        found = reserves(grid, errors=[-120.0, 0, 30], curtailment="none", **ROBUST)
    assert found == pytest.approx([160, 50])


@pytest.mark.parametrize("capacity", [None, {"north": 60, "south": 60}])
def test_studies_and_backtests_trust_only_a_given_capacity(tmp_path, capacity):
    wind = align_wind(*wind_tables(240), capacity)
    study = wind_study(pd.Series({"north": 70, "south": 70}), wind)
    options = {"ball": Wasserstein(60, p=np.inf, norm=np.inf), "curtailment": "none", "risk": 1e-3}
    units = (
        Dispatch(triangle(tmp_path, UNLIMITED), study.farms, study.errors, **options).solve().units
    )
    forecast = study.farms["forecast"].sum()
    gain = study.errors.sum(axis=1).max() if capacity is None else -forecast
    assert units[["up", "down"]].sum().tolist() == pytest.approx([forecast, 120 + gain], rel=1e-4)

    hours = backtest(wind, window_days=5, rules={"wide": lambda *_: (-99, 99)}).hours
    wide = hours[hours["rule"] == "wide"]
    forecasts = wind.total().forecast.loc[wide["time"], "total"].to_numpy()
    assert wide["up"].to_numpy() == pytest.approx(forecasts)
    highest = forecasts + wide["down"].to_numpy()
    assert highest.min() > 200 if capacity is None else highest == pytest.approx(120)


def test_risk_0_covers_all_possible_wind_or_says_why_not(tmp_path):
    grid, options = triangle(tmp_path, UNLIMITED), {"risk": 0, "curtailment": "none"}
    assert reserves(grid, **options) == pytest.approx([100, 50], rel=1e-5)
    with pytest.raises(InputError, match="Give each farm its `capacity`"):
        reserves(grid, FARM.drop(columns="capacity"), **options)
    grid.units["max_reserve"] = [60, 0]
    short = Dispatch(grid, FARM, pd.DataFrame({"wind": ERRORS}), **options)
    assert "stands for the whole support" in solve(short.problem).message
