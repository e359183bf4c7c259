"""The commitment on the network, held against a power flow that shares no code with it."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from power_cases import wind_tables

from ccopt import InputError, SampleError, Wasserstein
from ccopt.models.commitment import (
    build_commitment,
    farm_schedule,
    hourly_summary,
    replay,
    unit_schedule,
)
from ccopt.models.conditioning import ErrorModel
from ccopt.models.grid import Grid, cost_segments, line_labels
from ccopt.models.system import PowerSystem
from ccopt.models.wind import align_wind
from ccopt.pyomo import solve

DAY, RISK = "2024-01-31", 0.1
ENDS = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3)]


def ring(seed=0, rating=45.0, **changes):
    """Five buses, with the farms and the cheap unit across weak lines from the load."""
    rng = np.random.default_rng(seed)
    lines = pd.DataFrame(ENDS, columns=["from_bus", "to_bus"])
    lines = lines.assign(susceptance=rng.uniform(5, 15, 6), shift_flow=[0, 0, 0, 0, 0, 4.0])
    lines = lines.assign(low=-rating * rng.uniform(0.6, 1, 6), high=rating * rng.uniform(0.6, 1, 6))
    units = pd.DataFrame({"bus": [1, 3, 4], "linear": [10.0, 30, 20]}, ["coal", "peaker", "gas"])
    usual = {"pmin": 5.0, "pmax": 120.0, "max_reserve": 25.0, "constant": 10.0, "quadratic": 0.0}
    usual |= {"ramp": 120.0, "min_up": 1, "min_down": 1, "start_cost": 20.0}
    wind = align_wind(*wind_tables(61 * 24, seed), {"north": 60, "south": 60})
    load = pd.DataFrame(0.0, wind.forecast.index, range(5))
    load[3], load[4] = rng.uniform(90, 130, len(load)), 30.0
    lines, units = lines.set_axis(line_labels(lines)), units.assign(**usual | changes)
    grid = Grid("ring", load.iloc[0], units, lines, cost_segments([]))
    return PowerSystem(grid, load, load[[]], pd.Series({"north": 0, "south": 2}), wind)


def solved(system, **options):
    usual = {"risk": RISK, "ball": Wasserstein(0.05), "window_days": 30}
    m = build_commitment(system, DAY, **usual | options)
    assert solve(m, gap=0.01).status == "optimal"
    return m


def operate(system, m, hour, delivered):
    """For each row of wind: the excess over a reserve or the balance, and over a line's limit."""
    units, lines = unit_schedule(m).xs(hour, level="hour"), system.grid.lines
    shortfall = sum(m.wind[:, hour].value) - delivered.sum(axis=1, keepdims=True)
    shares = np.where(shortfall > 0, units["participation_up"], units["participation_down"])
    moves = shares * shortfall
    injection = -np.tile(system.load.loc[DAY].iloc[hour], (len(delivered), 1))
    injection[:, system.grid.units["bus"]] += units["output"].to_numpy() + moves
    injection[:, system.farms] += delivered
    for bus in m.loads:
        injection[:, bus] += m.shed[bus, hour].value
    incidence = np.array([np.eye(5)[start] - np.eye(5)[end] for start, end in ENDS])
    b, shift, low, high = lines[["susceptance", "shift_flow", "low", "high"]].to_numpy().T
    angles = (injection - shift @ incidence) @ np.linalg.pinv(incidence.T * b @ incidence)
    flows = angles @ incidence.T * b + shift
    beyond = np.c_[moves - units["up"].to_numpy(), -moves - units["down"].to_numpy()]
    unbalanced = abs(injection.sum(axis=1))
    return np.maximum(beyond.max(axis=1), unbalanced), np.maximum(flows - high, low - flows).max(1)


def held_out_wind(system, hour):
    forecast = system.wind.forecast.loc[DAY].iloc[hour]
    errors = ErrorModel(system.wind.before(DAY)).samples(forecast, system.wind.since(DAY))
    return (errors + forecast).to_numpy()


def held_out_failures(system, m):
    """Hours by samples: whether the reserves fail, and whether the lines do."""
    caps = farm_schedule(m)["cap"]
    excesses = [
        operate(system, m, t, np.minimum(held_out_wind(system, t), caps[:, t].to_numpy()))
        for t in range(24)
    ]
    return np.swapaxes(excesses, 0, 1) > 1e-4


@pytest.fixture(scope="module")
def default():
    system = ring()
    return system, solved(system)


def test_lines_and_reserves_hold_on_held_out_errors(default):
    system, m = default
    reserves, lines = held_out_failures(system, m)
    assert 0.02 < (reserves | lines).mean(axis=1).max() <= RISK
    assert not (lines & ~reserves).any()
    replayed = replay(m, system.wind.since(DAY))
    assert replayed["failure"].tolist() == pytest.approx((reserves | lines).mean(axis=1))


def test_the_copper_plate_overloads_the_same_lines():
    system = ring()
    m = solved(system, line_limits=False)
    assert held_out_failures(system, m)[1].mean(axis=1).max() > 5 * RISK
    replayed = replay(m)
    assert replayed["lines"].max() > 5 * RISK
    assert 0.02 < replayed["reserves"].max() <= RISK


@pytest.mark.parametrize(("seed", "downward"), [(1, True), (2, True), (3, False)])
def test_lines_hold_under_any_wind_that_the_reserves_cover(seed, downward):
    system = ring(seed, rating=30.0 + 8 * seed)
    m = solved(system, downward=downward)
    shares = np.array(list(itertools.product(np.linspace(0, 1, 31), repeat=2)))
    caps, closest = farm_schedule(m)["cap"], []
    for t in range(24):
        reserves, lines = operate(system, m, t, shares * caps[:, t].to_numpy())
        closest.append(lines[reserves < 1e-5].max())
    assert -1e-4 < max(closest) < 1e-4
    assert (hourly_summary(m)["down"].max() > 1e-6) == downward


def test_the_objective_is_near_the_expected_cost(default):
    system, m = default
    units, farms, spent = unit_schedule(m), farm_schedule(m), m.start_cost() + m.reserve_cost()
    fitted = ErrorModel(system.wind.before(DAY))
    for t in range(24):
        unit, farm = units.xs(t, level="hour"), farms.xs(t, level="hour")
        wind = (fitted.samples(farm["forecast"]) + farm["forecast"]).clip(0, farm["cap"], axis=1)
        lack = (farm["wind"].sum() - wind.sum(axis=1)).clip(upper=unit["up"].sum())
        output = unit["output"] + unit["participation_up"] * lack.clip(lower=0).mean()
        output += unit["participation_down"] * lack.clip(upper=0).mean()
        spent += output @ system.grid.units["linear"] + 10 * unit["on"].sum()
    exact = m.cost() - m.balancing_cost() + replay(m)["balancing_cost"].sum()
    assert exact == pytest.approx(spent)
    assert m.cost() == pytest.approx(spent, rel=0.01)


def test_load_is_shed_where_it_cannot_be_served():
    system = ring(rating=200.0, pmax=40.0)
    system.load.loc[DAY, 3] = np.where(np.arange(24) == 18, 250, 70)
    m = solved(system, shed_cost=500)
    hours = hourly_summary(m)
    assert np.flatnonzero(hours["shed"] > 1e-6).tolist() == [18]
    assert m.shed_cost() == pytest.approx(500 * hours["shed"].sum())
    served = hours["output"] + hours["wind"] + hours["shed"]
    assert served.tolist() == pytest.approx(system.load.loc[DAY].sum(axis=1))
    forbidden = build_commitment(system, DAY, ball=Wasserstein(0), shed_cost=None)
    assert solve(forbidden, method="cvar").status == "infeasible"


def test_ramps_leave_room_for_the_reserves():
    units = unit_schedule(solved(ring(rating=200.0, ramp=30.0))).loc["coal"]
    top, bottom = units["output"] + units["up"], units["output"] - units["down"]
    assert max((top - bottom.shift()).max(), (top.shift() - bottom).max()) == pytest.approx(30)


def test_scarce_reserves_still_let_the_sure_wind_through():
    system = ring(rating=200.0, max_reserve=[1.0, 0, 0])
    m = solved(system, ball=Wasserstein(0.01))
    surest = 0.6 * system.wind.forecast.loc[DAY].sum(axis=1).to_numpy()
    assert (hourly_summary(m)["wind"] / surest).mean() > 0.95
    assert replay(m)["failure"].max() <= RISK


def test_a_grid_without_reserves_has_a_schedule():
    assert replay(solved(ring(max_reserve=0.0)))["failure"].max() <= RISK


def test_joint_hours_hold_together():
    system, hours = ring(), [8, 9, 10]
    m = solved(system, joint_hours=hours)
    assert list(m.covered) == [t for t in range(24) if t not in hours]
    forecast, fitted = system.wind.forecast.loc[DAY], ErrorModel(system.wind.before(DAY))
    failed = False
    for t in hours:
        wind = (fitted.samples(forecast.iloc[t]) + forecast.iloc[t]).to_numpy()[t::24]
        delivered = np.minimum(wind, farm_schedule(m)["cap"][:, t].to_numpy())
        failed |= np.maximum(*operate(system, m, t, delivered)) > 1e-4
    assert failed.mean() <= RISK


def test_the_default_radius_gives_a_safe_schedule_even_through_a_calm():
    system = ring()
    forecast, actual = wind_tables(61 * 24)
    forecast.loc[f"{DAY} 03:00"] = 0.0
    system = replace(system, wind=align_wind(forecast, actual, system.wind.capacity))
    m = build_commitment(system, DAY, risk=RISK)
    assert solve(m, gap=0.01).status == "optimal"
    assert np.any(held_out_failures(system, m), axis=0).mean(axis=1).max() <= RISK


def test_bad_input(default):
    system, m = default
    for price in 0, np.inf, "dear":
        with pytest.raises(InputError, match="shed_cost"):
            build_commitment(system, DAY, shed_cost=price)
    with pytest.raises(InputError, match="load table lacks a value at 2024-01-31 01:00"):
        build_commitment(replace(system, load=system.load[: f"{DAY} 00:00"]), DAY)
    with pytest.raises(InputError, match="no decision"):
        replay(build_commitment(system, DAY))
    with pytest.raises(InputError, match="same farms"):
        replay(m, system.wind.total())
    with pytest.raises(SampleError, match="no errors"):
        replay(m, system.wind.since("2030-01-01"))
