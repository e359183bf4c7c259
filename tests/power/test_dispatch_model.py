import numpy as np
import pandas as pd
import pytest
from power_cases import UNLIMITED, add_row, triangle

from benchmarks.instances import wind_instance
from ccopt import InputError, Wasserstein
from ccopt.models.dispatch import Dispatch
from ccopt.models.dispatch_checks import CURTAILMENTS
from ccopt.models.rts_gmlc import rts_system

FARM = pd.DataFrame({"bus": [70], "forecast": [60.0]}, ["wind"])
ERRORS = pd.DataFrame({"wind": [-30.0, -10, 0, 20]})
# With this risk no sample may fail, and with this ball each keeps a distance of 1 MW.
ROBUST = {"risk": 0.1, "ball": Wasserstein(radius=1, p=np.inf)}


def test_reserves_cover_the_errors(tmp_path):
    grid = triangle(tmp_path, UNLIMITED)
    schedule = Dispatch(grid, FARM, ERRORS, **ROBUST).solve()
    unit = schedule.units.loc[1]
    assert unit[["output", "up", "down", "participation"]].tolist() == pytest.approx(
        [240, 31, 21, 1]
    )
    assert unit[["up_price", "down_price"]].tolist() == pytest.approx([2, 2])
    assert (schedule.energy_cost, schedule.reserve_cost) == pytest.approx((2400, 2 * 52))
    assert schedule.balancing_cost == pytest.approx(10 * 5)
    assert schedule.validate(pd.DataFrame({"wind": [-32.0, -31, 0, 21.5]})).rate == 0.5


@pytest.mark.parametrize("joint", [True, False])
def test_a_full_line_moves_the_response(tmp_path, joint):
    # 240 MW from bus 10 fill line 10-70. With factor a there, a shortfall of 31 MW adds
    # 31 (1 + a) / 3 to it, which costs 20 $ for each MW of 31 (1 + a) moved to the dear unit.
    # That unit then has the room to give all the reserve, at 6 $/MW, and makes up the mean
    # shortfall of 5 MW at 30 $/MWh.
    model = Dispatch(triangle(tmp_path), FARM, ERRORS, joint=joint, curtailment="none", **ROBUST)
    schedule = model.solve()
    assert schedule.units["output"].tolist() == pytest.approx([209, 31], abs=1e-3)
    assert schedule.result.objective == pytest.approx(2090 + 930 + 6 * 52 + 150, rel=1e-5)
    assert schedule.result["limits"].joint == joint and len(schedule.result["limits"].by_row) == 6


def test_curtailment_shrinks_the_error(tmp_path):
    grid = triangle(tmp_path, UNLIMITED)
    grid.units["max_reserve"] = [15.5, 0]
    schedule = Dispatch(grid, FARM, ERRORS, **ROBUST).solve()
    assert schedule.farms.loc["wind", "curtailed"] == pytest.approx(30, rel=1e-5)
    assert schedule.units["down"].sum() == pytest.approx(10.5, rel=1e-5)


@pytest.mark.parametrize("curtailment", CURTAILMENTS)
def test_each_island_covers_its_own_wind(tmp_path, curtailment):
    island = [
        add_row("bus", "99 3 100 0 0 0 1 1 0 230 1 1.1 0.9"),
        add_row("gen", "99 0 0 0 0 1 100 1 900 0"),
        add_row("gencost", "2 0 0 2 50 0"),
    ]
    farms = pd.DataFrame({"bus": [70, 99], "forecast": [60.0, 40]}, ["wind", "far"])
    errors = ERRORS.assign(far=[5.0, -7, 0, 0])[["far", "wind"]]
    grid = triangle(tmp_path, UNLIMITED, *island)
    schedule = Dispatch(grid, farms, errors, curtailment=curtailment, **ROBUST).solve()
    assert schedule.units["up"].tolist() == pytest.approx([8, 31, 0], abs=1e-4)
    assert schedule.units["participation"].tolist() == pytest.approx([1, 1, 0], abs=1e-4)


@pytest.mark.parametrize(("curtailment", "free"), [("pro-rata", 30), ("by-farm", 60)])
def test_a_farm_behind_a_weak_line(tmp_path, curtailment, free):
    # At full share the spur would carry up to 60 + 20 + 1 MW, twice its limit.
    spur = add_row("bus", "99 1 0 0 0 0 1 1 0 230 1 1.1 0.9")
    line = add_row("branch", "99 70 0 0.1 0 40.5 0 0 0 0 1 -360 360")
    farms = pd.DataFrame({"bus": [99, 70], "forecast": 60.0}, ["wind", "free"])
    grid, errors = triangle(tmp_path, UNLIMITED, spur, line), ERRORS.assign(free=[1.0, -1, 2, 0])
    schedule = Dispatch(grid, farms, errors, curtailment=curtailment, caps=None, **ROBUST).solve()
    assert schedule.farms["scheduled"].tolist() == pytest.approx([30, free], rel=1e-4)
    assert schedule.lines.loc["99-70", "risk"] == 0


@pytest.mark.parametrize("curtailment", CURTAILMENTS)
def test_risks_agree_with_a_power_flow_for_each_sample(curtailment):
    instance = wind_instance(39, 100, n_farms=3)
    grid, errors = instance.grid, instance.errors.to_numpy()
    model = instance.dispatch(risk=0.1, curtailment=curtailment, caps=None)
    schedule = model.solve()
    share = (schedule.farms["scheduled"] / schedule.farms["forecast"]).to_numpy()
    signal = errors if curtailment == "by-farm" else errors.sum(axis=1, keepdims=True)
    moves = -signal @ model.participation.value.T
    wind = share * (instance.farms["forecast"].to_numpy() + errors)
    injections = (
        (schedule.units["output"].to_numpy() + moves) @ grid.placement(grid.units["bus"], "").T
        + wind @ grid.placement(instance.farms["bus"], "").T
        - grid.load.to_numpy()
    )
    assert injections.sum(axis=1) == pytest.approx(0, abs=1e-5)
    flows = np.array([grid.flows(injection) for injection in injections])
    overloaded = np.abs(flows) > grid.lines["high"].to_numpy() + 1e-5
    up, down = (schedule.units[name].to_numpy() + 1e-5 for name in ("up", "down"))
    failed = np.c_[overloaded, moves > up, -moves > down].any(axis=1)
    assert 0 < failed.mean() <= 0.1
    assert schedule.result["limits"].empirical_risk == pytest.approx(failed.mean(), abs=0.011)
    assert schedule.lines["risk"].tolist() == pytest.approx(overloaded.mean(axis=0), abs=0.011)


def test_nodal_price_is_the_cost_of_more_load():
    instance = wind_instance(39, 100, n_farms=3)
    schedule = instance.dispatch().solve(method="cvar")
    bus = schedule.buses["price"].idxmax()
    instance.grid.load[bus] += 0.1
    rise = instance.dispatch().solve(method="cvar").result.objective - schedule.result.objective
    assert rise / 0.1 == pytest.approx(schedule.buses.loc[bus, "price"], rel=1e-2)


def test_rts_units_that_may_run_from_zero_keep_their_cost_at_full_output():
    system = rts_system()
    relaxed = system.grid_at("2020-08-26 14:00")
    assert (len(system.grid.load), len(system.grid.lines), len(system.grid.units)) == (73, 120, 73)
    # From gen.csv: 8 MW at 13,114 BTU/kWh, three steps of 4 MW, and fuel at 10.3494 $/MMBTU.
    full = (8 * 13.114 + 4 * (9.456 + 9.476 + 10.352)) * 10.3494
    for grid in system.grid, relaxed:
        curve = grid.segments[grid.segments["unit"] == "101_CT_1"]
        assert (curve["intercept"] + 20 * curve["slope"]).max() == pytest.approx(full)
    assert relaxed.segments.groupby("unit")["intercept"].max().abs().max() < 1e-6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"farms": FARM.assign(bus=5)}, "Farm wind is on bus 5, which does not exist"),
        ({"farms": FARM.assign(forecast=np.nan)}, "forecast of at least 0"),
        ({"farms": FARM[["bus"]]}, "columns 'bus' and 'forecast'"),
        ({"errors": ERRORS.rename(columns={"wind": "sun"})}, "cannot be matched by label"),
        ({"errors": np.zeros((4, 2))}, "a column for each farm"),
        ({"errors": ERRORS.assign(wind=[1, "n/a", 2, 3])}, "farm wind in sample 1"),
        ({"curtailment": True}, "must be one of"),
        ({"reserve_cost": pd.Series({1: 3.0})}, "for units 2"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Dispatch(triangle(tmp_path), **{"farms": FARM, "errors": ERRORS} | arguments)


def test_a_large_infeasible_approximation_does_not_stall_the_simplex(monkeypatch):
    monkeypatch.setattr("ccopt.methods.run.explain", lambda program, outcome, *_: outcome)
    dispatch = wind_instance(1354, 1000).dispatch()
    assert dispatch.solve(method="cvar", time_limit=60).result.status == "infeasible"
