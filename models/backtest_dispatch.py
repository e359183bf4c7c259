"""A rolling backtest of the whole dispatch, against the wind that really blew.

Each period, the error model is fitted on the window before it. Each time in the period then gets
its own dispatch, on those errors scaled to its forecast, and meets its real errors.
"""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, RadiusTracker, Wasserstein
from ccopt.cvxpy import solve

from .conditioning import ErrorModel
from .dispatch import Dispatch
from .grid import Grid, abridge
from .rolling import Period, grouped, periods_of, replay_all
from .schedule import Schedule
from .study import farms_at
from .wind import WindHistory

DISPATCH_RULES: Mapping[str, Mapping[str, Any]] = {
    "Sample chance constraint": {"ball": Wasserstein(0)},
    "ccopt default": {},
    "Radius tracker": {"ball": Wasserstein(RadiusTracker(step=0.01))},
}
_MODEL_OPTIONS = frozenset(inspect.signature(Dispatch).parameters)
_OUTCOMES = ["cost", "wind", "spilled", "shortfall", "surplus", "overload"]


@dataclass(frozen=True, eq=False)
class DispatchBacktest:
    """`hours` has a row per `rule` and `time`: the forecast's `level`, the solve's `status`,
    `message` and `radius`, the reserves `up` and `down`, the `expected_cost`, the number of
    `outages_left_out`, and the columns of `Schedule.replay`.

    A time without a decision has `failed`, and NaN for its figures.
    """

    hours: pd.DataFrame
    risk: float

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """Means per hour, by rule and, if asked, by "month" or forecast "level".

        `undecided` counts the hours without a dispatch, which only `failure_rate` includes.
        """
        hours = self.hours
        hours = hours.assign(undecided=hours["cost"].isna(), overloaded=hours["overload"] > 0)
        return grouped(hours, by).agg(
            hours=("failed", "size"),
            undecided=("undecided", "sum"),
            failure_rate=("failed", "mean"),
            overload_rate=("overloaded", "mean"),
            **{name: (name, "mean") for name in ("cost", "up", "down", "wind", "spilled")},
            unserved=("shortfall", "mean"),
            outages_left_out=("outages_left_out", "mean"),
        )


def backtest_dispatch(
    grid: Grid | Callable[[pd.Timestamp], Grid],
    buses: pd.Series,
    wind: WindHistory,
    *,
    risk: float = 0.05,
    window_days: int = 60,
    refit_days: int = 1,
    start: Any = None,
    periods: int | None = None,
    rules: Mapping[str, Mapping[str, Any]] = DISPATCH_RULES,
    n_jobs: int | None = None,
    progress: bool = False,
    **options: Any,
) -> DispatchBacktest:
    """Dispatch every time under each of the `rules`, and replay it. See also `backtest`.

    Args:
        grid: One for all times, or a function that gives the grid of a time.
        buses: By farm.
        rules: By name, options of `Dispatch` and of its `solve`. A `RadiusTracker` is copied,
            and the copy observes every time before the next is dispatched.
        options: Those that all the rules share.
    """
    if not rules or not all(isinstance(own, Mapping) for own in rules.values()):
        raise InputError(
            "rules needs a dict of options for each name, such as "
            '{"1 MW": {"ball": Wasserstein(1.0)}}.'
        )
    if not isinstance(buses, pd.Series | Mapping):
        raise InputError(f"buses is a {type(buses).__name__}. Give a Series of each farm's bus.")
    if len(lost := wind.capacity.index.difference((buses := pd.Series(buses)).index)):
        raise InputError(f"Farms {abridge(lost)} have no bus. Add them to `buses`.")
    merged = {name: {"risk": risk, **options, **own} for name, own in rules.items()}
    known = _MODEL_OPTIONS | set(inspect.signature(solve).parameters)
    if unknown := sorted(set().union(*merged.values()) - known):
        raise InputError(
            f"Dispatch and its solve have no option {abridge(unknown)}. A radius goes in a ball: "
            '{"ball": Wasserstein(1.0)}.'
        )
    replays = {name: partial(_replay, grid, buses, own) for name, own in merged.items()}
    learners = [name for name, own in merged.items() if _tracker(own) is not None]
    every = periods_of(wind, window_days, refit_days, start, periods)
    return DispatchBacktest(replay_all(replays, learners, every, n_jobs, progress), risk)


def _tracker(options: Mapping[str, Any]) -> RadiusTracker | None:
    radius = getattr(options.get("ball"), "radius", None)
    return radius if isinstance(radius, RadiusTracker) else None


def _replay(
    grid: Any, buses: pd.Series, options: dict[str, Any], periods: Sequence[Period]
) -> pd.DataFrame:
    if (tracker := copy.deepcopy(_tracker(options))) is not None:
        options = options | {"ball": options["ball"].with_radius(tracker)}
    modelling = {name: value for name, value in options.items() if name in _MODEL_OPTIONS}
    solving = {name: value for name, value in options.items() if name not in _MODEL_OPTIONS}
    rows = []
    for period in periods:
        model, wind = ErrorModel(period.past), period.ahead
        for time in wind.errors.index:
            farms, met = farms_at(buses, wind, time), wind.errors.loc[[time]]
            if not isinstance(own := grid(time) if callable(grid) else grid, Grid):
                raise InputError(
                    f"The grid at {time:%Y-%m-%d %H:%M} is {own!r:.80}. Give a Grid, as from "
                    "`read_matpower`, or a function of the time that returns one."
                )
            dispatch = Dispatch(own, farms, model.samples(farms["forecast"]), **modelling)
            schedule = dispatch.solve(**{"explain": False} | solving)
            level = farms["forecast"].sum() / farms["capacity"].sum()
            rows.append({"time": time, "level": level} | _outcome(schedule, met))
            if tracker is not None and schedule.result.objective is not None:
                tracker.observe(schedule.result["limits"], schedule.validate(met, independent=True))
    return pd.DataFrame(rows)


def _outcome(schedule: Schedule, met: pd.DataFrame) -> dict[str, Any]:
    result = schedule.result
    solved = {"status": str(result.status), "message": schedule.message}
    if result.objective is None:
        figures = ["radius", "up", "down", "expected_cost", "outages_left_out", *_OUTCOMES]
        return solved | dict.fromkeys(figures, np.nan) | {"failed": True}
    return solved | {
        "radius": result["limits"].radius,
        **schedule.units[["up", "down"]].sum(),
        "expected_cost": schedule.expected_cost,
        "outages_left_out": (schedule.outages["left_out"] != "").sum(),
        **schedule.replay(met).iloc[0],
    }
