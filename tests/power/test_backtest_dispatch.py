from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client
from joblib import parallel_config
from power_cases import UNLIMITED, triangle, wind_tables
from pytest import approx

from ccopt import InputError, RadiusTracker, Wasserstein
from ccopt.models.backtest import RULES, backtest
from ccopt.models.backtest_dispatch import backtest_dispatch
from ccopt.models.wind import align_wind

CAPACITY = {"north": 60, "south": 60}
BUSES = pd.Series({"south": 25, "north": 70})
FIXED = {"fixed": {"ball": Wasserstein(0.01)}}
FORECAST, ACTUAL = (table.iloc[::6] for table in wind_tables(33 * 24))


def replayed(grid, actual=ACTUAL, **options):
    wind = align_wind(FORECAST, actual, CAPACITY)
    return backtest_dispatch(grid, BUSES, wind, **{"window_days": 30, "rules": FIXED} | options)


def test_each_time_meets_its_real_wind(tmp_path):
    # One unit at 10 $/MWh follows the wind, so the cost and the failures follow from the reserves.
    grid = triangle(tmp_path, UNLIMITED)
    replay = replayed(grid, risk=0.3, curtailment="none", reserve_cost=2.0)
    hours = replay.hours.set_index("time")
    wind, error = ACTUAL.sum(axis=1)[120:], (ACTUAL - FORECAST).sum(axis=1)[120:]
    assert hours.index.tolist() == wind.index.tolist()
    by_hand = 10 * (300 - wind) + 2 * (hours["up"] + hours["down"])
    assert hours["cost"].to_numpy() == approx(by_hand.to_numpy())
    failed = (error > hours["down"]) | (-error > hours["up"])
    assert failed.any() and hours["failed"].tolist() == failed.tolist()
    summary = replay.summary().loc["fixed"]
    assert summary["failure_rate"] == approx(failed.mean())
    assert summary["unserved"] == approx((-error - hours["up"]).clip(0).mean())
    assert replay.summary("level")["hours"].sum() == 12


def test_a_tracker_learns_from_the_past_alone_and_is_left_as_it_was(tmp_path):
    calm = ACTUAL.copy()
    calm.iloc[124:] = 0.1
    tracker = RadiusTracker(step=0.2)
    options = {
        "rules": {"tracked": {"ball": Wasserstein(tracker)}},
        "risk": 0.2,
        "start": FORECAST.index[123],
        "periods": 1,
    }
    first, second = (replayed(triangle(tmp_path), a, **options).hours for a in (ACTUAL, calm))
    assert first["radius"][:2].tolist() == second["radius"][:2].tolist()
    assert second["failed"][1] and second["up"].iloc[-1] > first["up"].iloc[-1]
    assert tracker.regularizer is None


def test_a_time_without_a_decision_counts_as_failed(tmp_path):
    grid = triangle(tmp_path, UNLIMITED)

    def grid_at(time):
        return replace(grid, load=grid.load * (10 if time.hour == 6 else 1))

    replay = replayed(grid_at, periods=1)
    assert replay.hours["cost"].isna().tolist() == [False, True, False, False]
    assert replay.hours["failed"][1] and "of load" in replay.hours["message"][1]
    assert replay.summary().loc["fixed", ["undecided", "overload_rate"]].tolist() == [1, 0]


def test_outages_that_are_left_out_are_counted(tmp_path):
    replay = replayed(triangle(tmp_path), periods=1, contingencies="n-1")
    assert replay.summary().loc["fixed", "outages_left_out"] == 1


def test_workers_change_nothing(tmp_path):
    wind = align_wind(FORECAST, ACTUAL, CAPACITY)
    bands = {name: RULES[name] for name in ("Sample chance constraint", "Radius tracker")}

    def both(**options):
        band = backtest(wind, risk=0.2, window_days=31, rules=bands, refit_days=1, **options)
        whole = replayed(triangle(tmp_path), refit_days=0.25, periods=2, **options)
        return np.r_[band.hours["cost"], whole.hours["cost"]]

    alone = both()
    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with Client(processes=False, n_workers=1, **local), parallel_config("dask"):
        assert both(n_jobs=2) == approx(alone)
    with parallel_config("multiprocessing"):
        assert both(n_jobs=2) == approx(alone)


def test_no_progress_bar_reaches_a_log(tmp_path, capsys):
    assert len(replayed(triangle(tmp_path), periods=1, progress=True).hours) == 4
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": {"one": 1.0}}, "a dict of options"),
        ({"rules": {}}, "a dict of options"),
        ({"periods": 0}, "from 1 up"),
        ({"start": "2100-01-01"}, "Nothing is left"),
        ({"radius": 1.0}, "no option radius"),
    ],
)
def test_bad_arguments(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        replayed(triangle(tmp_path), **options)
