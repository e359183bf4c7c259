import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from power_cases import dc_line, triangle, wind_tables

from ccopt import InputError, Wasserstein
from ccopt.models.commitment import build_commitment, hourly_summary, unit_schedule
from ccopt.models.conditioning import ErrorModel
from ccopt.models.system import PowerSystem
from ccopt.models.wind import align_wind
from ccopt.pyomo import solve

DAY = "2024-01-31"
OPTIONS = {"risk": 0.1, "ball": Wasserstein(radius=0.01), "window_days": 30, "line_limits": False}
PEAKS = [6, 7, 10, 19]


def small_system(folder, *edits, **changes):
    """A cheap unit, and a dear one that the four peak hours need."""
    grid = triangle(folder, *edits)
    defaults = {"pmin": [50.0, 40], "max_reserve": 80.0, "ramp": 400.0, "start_cost": 100.0}
    units = grid.units.assign(**{"min_up": 1, "min_down": 1} | defaults | changes)
    wind = align_wind(*wind_tables(31 * 24), {"north": 60, "south": 60})
    load = pd.DataFrame(0.0, wind.forecast.index, grid.load.index)
    load[70] = np.where(load.index.hour.isin(PEAKS), 490, 300)
    farms = pd.Series({"north": 70, "south": 70})
    return PowerSystem(replace(grid, units=units), load, load[[25]], farms, wind)


def solved(system, gap=1e-4, **options):
    m = build_commitment(system, DAY, **OPTIONS | options)
    assert solve(m, method="cvar", gap=gap).status == "optimal"
    return m


def run_lengths(on):
    runs = [(state, len(list(hours))) for state, hours in itertools.groupby(on)]
    return runs[1:-1]


def test_the_dear_unit_runs_only_at_the_peaks(tmp_path):
    system = small_system(tmp_path)
    m = solved(system)
    assert np.flatnonzero(unit_schedule(m).loc[2, "on"]).tolist() == PEAKS
    assert m.start_cost() == pytest.approx(300)
    hours = hourly_summary(m)
    assert (hours["output"] + hours["wind"]).tolist() == pytest.approx(system.load.loc[DAY, 70])


def test_minimum_up_and_down_times(tmp_path):
    on = unit_schedule(solved(small_system(tmp_path, min_up=2.5, min_down=4))).loc[2, "on"]
    assert on.sum() == 5 + 3  # From hour 6 to hour 10, and three hours around hour 19.
    assert all(length >= (3 if state else 4) for state, length in run_lengths(on))


def test_ramps(tmp_path):
    output = unit_schedule(solved(small_system(tmp_path, ramp=[30.0, 400]))).loc[1, "output"]
    assert output.diff().abs().max() == pytest.approx(30)


def test_a_line_has_room_for_the_reserve_behind_it(tmp_path):
    system = small_system(tmp_path)
    system.grid.lines.loc["10-70", ["low", "high"]] = -200, 200
    schedule = unit_schedule(solved(system, line_limits=True, window_days=4))
    deployed = schedule["output"] + schedule["up"]
    assert ((2 * deployed[1] + deployed[2]) / 3).max() == pytest.approx(200)
    assert schedule["up"].groupby("hour").sum().min() > 1


@pytest.mark.parametrize("cost", ["2 0 0 2 1 0", "1 0 0 2 0 0 30 30"])
def test_a_dc_line_relieves_a_full_line(tmp_path, cost):
    system = small_system(tmp_path, dc_line(fixed_loss=1, loss_rate=0.1, cost=cost))
    system.grid.lines.loc["10-70", ["low", "high"]] = -200, 200
    m = solved(system, line_limits=True, window_days=4)
    flow = np.array([m.dc_flow["10-70", t].value for t in range(24)])
    schedule, hours = unit_schedule(m), hourly_summary(m)
    output, deployed = schedule["output"], schedule["output"] + schedule["up"]
    assert flow[PEAKS] == pytest.approx(30)
    assert ((2 * (deployed[1] - flow) + deployed[2]) / 3).max() == pytest.approx(200)
    served = hours["output"] + hours["wind"] - 1 - 0.1 * flow
    assert served.tolist() == pytest.approx(system.load.loc[DAY, 70])
    assert m.energy_cost() == pytest.approx((10 * output[1] + 30 * output[2] + flow).sum())


@pytest.mark.parametrize("line_limits", [False, True])
def test_reserves_do_not_cross_a_dc_line(tmp_path, line_limits):
    cut_off = [
        (f"10 {end} 0 0.1 0 {rating} 0 0 0 0 1", f"10 {end} 0 0.1 0 0 0 0 0 0 0")
        for end, rating in [(25, 0), (70, 160)]
    ]
    system = small_system(tmp_path, *cut_off, dc_line(high=400), pmin=[50.0, 0])
    m = solved(system, gap=0.02, line_limits=line_limits, window_days=4)
    schedule = unit_schedule(m)
    assert schedule.loc[1, "output"].tolist() == pytest.approx(list(m.dc_flow["10-70", :].value))
    assert schedule.loc[1, "down"].max() == pytest.approx(0, abs=1e-6)
    assert schedule.loc[2, "down"].max() > 1
    with pytest.raises(InputError, match="on 2 islands"):
        solved(replace(system, farms=pd.Series({"north": 10, "south": 70})))


@pytest.mark.parametrize("joint_hours", [(), (8, 9, 10)])
def test_reserves_cover_the_errors(tmp_path, joint_hours):
    system = small_system(tmp_path)
    m = build_commitment(system, DAY, joint_hours=joint_hours, **OPTIONS)
    assert solve(m, gap=1e-2).objective is not None
    hours, model = hourly_summary(m), ErrorModel(system.wind.total().before(DAY))
    failed = {}
    for t, hour in hours.iterrows():
        errors = model.samples(hour["wind"] + hour["curtailed"])["total"]
        covered = errors.between(-hour["up"] - hour["curtailed"], hour["down"])
        failed[t] = ~covered.to_numpy()
    alone = [failed[t].mean() for t in range(24) if t not in joint_hours]
    assert 0.02 < min(alone) <= max(alone) <= 0.1
    assert np.mean(sum(failed[t][t::24] for t in joint_hours) > 0) <= 0.1


@pytest.mark.parametrize(
    ("day", "hours", "cause"),
    [
        ("2031-01-01", (), "no complete forecast"),
        ("soon", (), "Cannot read"),
        (DAY, [24], "0 to 23"),
    ],
)
def test_bad_arguments(tmp_path, day, hours, cause):
    with pytest.raises(InputError, match=cause):
        build_commitment(small_system(tmp_path), day, joint_hours=hours)


def test_a_surplus_that_may_be_spilled_needs_no_reserve(tmp_path):
    hours = hourly_summary(solved(small_system(tmp_path), downward=False))
    assert hours["down"].max() == pytest.approx(0, abs=1e-6)
    assert (hours["up"] + hours["curtailed"]).min() > 1


@pytest.mark.parametrize("joint_hours", [(), (3, 12)])
def test_reserves_stop_at_the_wind_that_can_be_lost_or_gained(tmp_path, joint_hours):
    system = small_system(tmp_path, max_reserve=150.0)
    hours = hourly_summary(solved(system, ball=Wasserstein(50), joint_hours=joint_hours))
    forecast = system.wind.forecast.loc[DAY].sum(axis=1).to_numpy()
    assert hours["up"].to_numpy() == pytest.approx(hours["wind"].to_numpy(), abs=1e-4)
    assert hours["down"].to_numpy() == pytest.approx(120 - forecast, abs=1e-4)
