"""The commitment on the network, held against a power flow that shares no code with it."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commitment_cases import DAY, RISK, held_out_failures, operate, ring
from power_cases import wind_tables

from ccopt import InputError, SampleError, Wasserstein
from ccopt.models.commitment import (
    build_commitment,
    deterministic_commitment,
    farm_schedule,
    hourly_summary,
    line_schedule,
    load_schedule,
    replay,
    unit_schedule,
)
from ccopt.models.conditioning import ErrorModel
from ccopt.models.wind import align_wind
from ccopt.pyomo import solve


def solved(system, gap=0.01, **options):
    usual = {"risk": RISK, "ball": Wasserstein(0.05), "window_days": 30}
    m = build_commitment(system, DAY, **usual | options)
    assert solve(m, gap=gap).status == "optimal"
    return m


@pytest.fixture(scope="module")
def default():
    system = ring()
    return system, solved(system)


def test_lines_and_reserves_hold_on_held_out_errors(default):
    system, m = default
    reserves, lines = held_out_failures(system, m)
    assert 0.02 < (reserves | lines).mean(axis=1).max() <= RISK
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
    farms, closest = farm_schedule(m), []
    for t in range(24):
        floor, cap = farms.xs(t, level="hour")[["floor", "cap"]].to_numpy().T
        reserves, lines = operate(system, m, t, floor + shares * (cap - floor))
        closest.append(lines[reserves < 1e-5].max())
    assert -1e-4 < max(closest) < 1e-4
    assert (hourly_summary(m)["down"].max() > 1e-6) == downward


@pytest.mark.parametrize("downward", [True, False])
def test_the_objective_is_near_the_expected_cost(default, downward):
    system, m = default if downward else (default[0], solved(default[0], downward=False))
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
    refused = solve(build_commitment(system, DAY, risk=0.3, shed_cost=None))
    assert refused.status == "infeasible"
    assert refused.message == "The model is infeasible even without its chance constraints."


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


def with_wind(system, forecast, error, farms):
    """Each farm has that forecast, and an even error of up to `error`."""
    times, rng = system.load.index, np.random.default_rng(0)
    forecast = pd.DataFrame(float(forecast), times, list(farms))
    actual = forecast + error * rng.uniform(-1, 1, forecast.shape[::-1]).T
    wind = align_wind(forecast, actual, dict.fromkeys(farms, 60))
    return replace(system, farms=pd.Series(farms), wind=wind)


def riskless_cost(system, least):
    """With each farm capped at the wind that always arrives, and no reserves."""
    certain = with_wind(system, least, 1, system.farms.to_dict())
    m = deterministic_commitment(build_commitment(certain, DAY, window_days=1))
    return solve(m).objective


def test_firm_wind_needs_no_reserve_and_more_reserve_costs_no_more():
    costs = []
    for room in 0.0, 0.5, 5.0:
        system = with_wind(ring(rating=200.0, max_reserve=room), 40, 2, {"north": 0, "south": 2})
        m = solved(system, gap=1e-4, ball=Wasserstein(0.001))
        assert farm_schedule(m)["wind"].min() > 37.9
        assert replay(m, system.wind.since(DAY))["failure"].max() <= RISK
        costs.append(m.cost())
    assert riskless_cost(system, 38) > costs[0] > costs[1] > costs[2]


def test_a_farm_behind_a_dc_line_sends_its_firm_wind():
    system = with_wind(ring(rating=200.0), 40, 2, {"offshore": 5})
    link = pd.DataFrame({"from_bus": [5], "to_bus": 3, "low": 0.0, "high": 100.0})
    load = system.load.reindex(columns=range(6), fill_value=0.0)
    system = replace(with_grid(system, load=load.iloc[0], dc_lines=link), load=load)
    m = solved(system, ball=Wasserstein(0.001))
    assert list(m.dc_flow[0, :].value) == pytest.approx([38.3] * 24, abs=0.3)


def test_a_farm_that_is_cut_off_leaves_the_other_its_firm_wind():
    system = ring(rating=200.0, pmax=35.0, max_reserve=5.0)
    system.grid.lines.loc[["0-1", "4-0"], ["low", "high"]] = -1e-3, 1e-3
    system.grid.lines.loc["4-0", "susceptance"] = 1e-9
    system = with_wind(system, 40, 15, {"south": 2, "north": 0})
    hours = hourly_summary(solved(system, ball=Wasserstein(0.01)))
    firm = (hours["wind"] - hours["up"])[hours["shed"] > 1]
    assert 25 < firm.min() <= firm.max() < 25 + RISK * 30  # The wind is even from 25 to 55 MW.


@pytest.mark.parametrize("seed", [1, 2])
def test_full_lines_cost_no_more_than_without_risk(seed):
    system = with_wind(ring(seed, rating=32.0), 40, 15, {"north": 0, "south": 2})
    m = build_commitment(system, DAY, risk=RISK, ball=Wasserstein(0.01))
    result = solve(m, gap=0.002)
    assert result.objective < riskless_cost(system, 25)
    certified = [result[m.covered[t]].empirical_risk for t in range(24)]
    assert (replay(m)["failure"] <= np.add(certified, 1e-9)).all()
    assert np.any(held_out_failures(system, m), axis=0).mean(axis=1).max() <= RISK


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
    for wrong in (
        {"ball": 0},
        {"window_days": "long"},
        {"window_days": 0.5},
        {"joint_hours": 3},
        {"risk": 5},
    ):
        with pytest.raises(InputError, match=next(iter(wrong))):
            build_commitment(system, DAY, **wrong)
    with pytest.raises(InputError, match="load table lacks a value at 2024-01-31 01:00"):
        build_commitment(replace(system, load=system.load[: f"{DAY} 00:00"]), DAY)
    with pytest.raises(InputError, match="no decision"):
        replay(build_commitment(system, DAY))
    with pytest.raises(InputError, match="same farms"):
        replay(m, system.wind.total())
    with pytest.raises(SampleError, match="no errors"):
        replay(m, system.wind.since("2030-01-01"))


def with_grid(system, **tables):
    return replace(system, grid=replace(system.grid, **tables))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: with_grid(s, units=s.grid.units.drop(columns="ramp")), "lack the columns ramp"),
        (lambda s: with_grid(s, units=s.grid.units[:0]), "no units"),
        (lambda s: replace(s, renewables=None), "must be a DataFrame"),
        (lambda s: ring(pmin=-5.0), "coal has a pmin of -5"),
        (lambda s: ring(pmax=np.inf), "pmax of inf"),
        (lambda s: ring(min_up=[1, np.nan, 1]), "peaker has a min_up of nan"),
        (lambda s: ring(start_cost="dear"), "start_cost of dear"),
        (lambda s: ring(pmin=500.0), "pmin above"),
        (lambda s: replace(s, load=s.load.drop(columns=3)), "lacks buses 3"),
        (lambda s: replace(s, load=s.load.assign(elsewhere=9.0)), "bus elsewhere"),
        (lambda s: replace(s, load=s.load.tz_localize("UTC")), "time zone"),
        (lambda s: replace(s, load=s.load.reset_index(drop=True)), "by times"),
        (lambda s: replace(s, renewables=-s.load[[3]]), "negative at buses 3"),
        (lambda s: replace(s, farms=pd.Series({**s.farms, "east": 1})), "east have no forecast"),
        (lambda s: replace(s, load=s.load.assign(**{"3": 1.0})), "columns 3 twice"),
        (lambda s: with_grid(s, units=s.grid.units.drop(columns="linear")), "columns linear"),
        (lambda s: with_grid(s, lines=s.grid.lines.drop(columns="high")), "columns high"),
        (lambda s: replace(s, farms=s.farms[:1]), "south have no bus"),
        (
            lambda s: with_grid(s, lines=s.grid.lines.iloc[:3].drop("2-3"), units=s.grid.units[:1]),
            "no plant",
        ),
    ],
)
def test_a_faulty_system_is_refused_with_its_cause(default, change, cause):
    with pytest.raises(InputError, match=cause):
        build_commitment(change(default[0]), DAY, window_days=5)


def test_buses_may_be_named_as_read_csv_names_them(default):
    system = default[0]
    load, sun = system.load.rename(columns=str), system.load[[3]].rename(columns=str) / 2
    day = build_commitment(replace(system, load=load, renewables=sun), DAY, window_days=5).day
    assert day.demand == pytest.approx(system.load.loc[DAY].to_numpy())
    assert day.offered[3].tolist() == pytest.approx(day.demand[:, 3] / 2)


def test_a_finer_load_table_is_averaged(default):
    system = default[0]
    halves = pd.concat([system.load * 0.5, (system.load * 1.5).shift(30, "min")]).sort_index()
    m = build_commitment(replace(system, load=halves), DAY, window_days=5, line_limits=False)
    assert m.day.demand == pytest.approx(system.load.loc[DAY].to_numpy())


def test_load_behind_full_lines_is_shed():
    system = ring(rating=200.0, bus=[1, 1, 1])
    system.grid.lines.loc[["2-3", "3-4", "1-3"], ["low", "high"]] = -20, 20
    m = solved(system)
    buses = load_schedule(m)
    assert (buses.loc[3, "shed"] >= system.load.loc[DAY, 3].to_numpy() - 60).all()
    assert buses["shed"].sum() == pytest.approx(m.shed_cost() / 10_000)
    assert line_schedule(m)["loading"].max() <= 1 + 1e-6
    assert np.any(held_out_failures(system, m), axis=0).mean(axis=1).max() <= RISK
