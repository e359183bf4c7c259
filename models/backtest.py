"""A rolling backtest of rules that size reserves for the total wind error.

Each period, every rule is fitted on the window before it and meets the period's real errors.
The statistical rules all see the same samples: errors standardized by forecast level. Their
bounds are mapped back to MW at each hour's own forecast, so one fit serves a whole period.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from tqdm import tqdm

from ccopt import InputError, RadiusTracker, SolverError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

from .conditioning import ErrorModel
from .wind import WindHistory

Rule = Callable[[pd.Series, float], tuple[float, float]]
"""From standardized errors and the risk, the lowest and highest such error to cover."""

FIXED_SHARE = 0.25  # Of installed capacity, in each direction.
FORECAST_LEVELS = (0, 0.1, 0.25, 0.5, 0.75, 1)
NEGLIGIBLE_MW = 1e-6


def narrowest_band(
    scores: pd.Series, risk: float, radius: Any = "auto", **options: Any
) -> tuple[float, float]:
    """The narrowest interval that holds the error with probability `1 - risk` over the ball."""
    return _solve_band(scores, risk, radius, **options)[0]


def _solve_band(
    scores: pd.Series, risk: float, radius: Any, **options: Any
) -> tuple[tuple[float, float], Any]:
    """The band, and its constraint's result."""
    error, low, high = Uncertain(scores), cp.Variable(), cp.Variable()
    ball = Wasserstein(radius=radius)
    covered = ChanceConstraint([low <= error, error <= high], risk=risk, ball=ball)
    result = solve(cp.Problem(cp.Minimize(high - low), [covered]), **options)
    if low.value is None or high.value is None:
        raise SolverError(f"No reserves were found: {result.message}")
    return (np.asarray(low.value).item(), np.asarray(high.value).item()), result[covered]


@dataclass(frozen=True)
class TrackedBand:
    """The narrowest band at the radius of a `RadiusTracker`, which each backtest starts anew.

    The tracker learns once per fit. So this rule has its own `refit_days`, or the backtest's if
    that is shorter. Called by itself, it gives its first band.
    """

    step: float = 0.05
    refit_days: int = 1

    def __call__(self, scores: pd.Series, risk: float) -> tuple[float, float]:
        return narrowest_band(scores, risk, RadiusTracker(step=self.step))


def gaussian_band(scores: pd.Series, risk: float) -> tuple[float, float]:
    normal = NormalDist(scores.mean(), scores.std())
    return normal.inv_cdf(risk / 2), normal.inv_cdf(1 - risk / 2)


RULES: Mapping[str, Rule] = {
    "Gaussian formula": gaussian_band,
    "Sample chance constraint": lambda z, risk: narrowest_band(z, risk, 0, method="exact"),
    "Scenario approach": lambda z, risk: (z.min(), z.max()),
    "Wasserstein CVaR": lambda z, risk: narrowest_band(z, risk, method="cvar"),
    "Radius σ/√n": lambda z, risk: narrowest_band(z, risk, z.std() / np.sqrt(len(z))),
    "ccopt default": narrowest_band,
    "Radius tracker": TrackedBand(),
}


@dataclass(frozen=True, eq=False)
class Backtest:
    """`hours` has a row per rule and replayed time, with the columns `rule`, `time`, `level`
    (forecast over capacity), `error`, `up`, `down`, `cost`, `shortfall`, `surplus` and `failed`.
    """

    hours: pd.DataFrame
    risk: float

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """Means per hour, by rule and, if asked, by "month" or forecast "level".

        `unserved` and `spilled` are the MWh per hour that went beyond the reserves.
        """
        hours = self.hours
        levels = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(FORECAST_LEVELS)]
        groups = {
            None: [],
            "month": [hours["time"].dt.strftime("%Y-%m").rename("month")],
            "level": [pd.cut(hours["level"], FORECAST_LEVELS, labels=levels, include_lowest=True)],
        }
        if by not in groups:
            raise InputError(f'by is {by!r}, but must be "month", "level" or None.')
        return hours.groupby(["rule", *groups[by]], observed=True).agg(
            hours=("failed", "size"),
            up=("up", "mean"),
            down=("down", "mean"),
            cost=("cost", "mean"),
            failure_rate=("failed", "mean"),
            unserved=("shortfall", "mean"),
            spilled=("surplus", "mean"),
        )


def backtest(
    wind: WindHistory,
    *,
    risk: float = 0.05,
    window_days: int = 60,
    refit_days: int = 7,
    start: Any = None,
    periods: int | None = None,
    rules: Mapping[str, Rule] = RULES,
    fixed_share: float = FIXED_SHARE,
    reserve_cost: float = 5.0,
    progress: bool = False,
) -> Backtest:
    """Replay the history under `rules` and a fixed-percentage reserve.

    Args:
        start: The first time replayed. By default, the first with a full window behind it.
        periods: How many periods of `refit_days` to replay. By default, all.
        reserve_cost: In $ per MW and hour, for either direction.
    """
    wind = wind.total()
    times = wind.errors.index
    first = len(wind.since(times[0], window_days).errors)
    if start is not None:
        first = times.searchsorted(wind.timestamp(start))
    if first >= len(times):
        raise InputError(
            f"Nothing is left to replay: the history ends on {times[-1]:%Y-%m-%d}. "
            "Give a shorter window, an earlier start or a longer history."
        )
    refits = times[first :: len(wind.since(times[0], refit_days).errors)][:periods]
    tracked = {name: rule for name, rule in rules.items() if isinstance(rule, TrackedBand)}
    trackers = {name: RadiusTracker(step=rule.step) for name, rule in tracked.items()}

    def follow(name: str, period: WindHistory) -> Iterator[pd.DataFrame]:
        days, own = tracked[name].refit_days, period.errors.index
        for refit in own[:: len(wind.since(times[0], days).errors)]:
            model, part = ErrorModel(wind.before(refit, window_days)), period.since(refit, days)
            band, decided = _solve_band(model.scores()["total"], risk, trackers[name])
            trackers[name].observe(decided, model.scores(part)["total"])
            yield _replay(part, *_in_mw(band, model, part))

    replays = []
    for refit in tqdm(refits, "Backtest", unit="period", disable=not progress):
        model, period = ErrorModel(wind.before(refit, window_days)), wind.since(refit, refit_days)
        forecast, scores = wind.forecast.loc[period.errors.index], model.scores()["total"]
        fixed = fixed_share * wind.capacity["total"]
        # No rule holds reserve against an output that the farms cannot have.
        band = [
            np.clip(bound, *map(np.asarray, wind.bounds(forecast))) for bound in (-fixed, fixed)
        ]
        replays.append(_replay(period, *band).assign(rule=f"Fixed {fixed_share:.0%} of capacity"))
        for name, rule in rules.items():
            if name in tracked:
                replays += [day.assign(rule=name) for day in follow(name, period)]
            else:
                band = _in_mw(rule(scores, risk), model, period)
                replays.append(_replay(period, *band).assign(rule=name))
    hours = pd.concat(replays, ignore_index=True)
    hours["rule"] = pd.Categorical(hours["rule"], hours["rule"].unique())
    return Backtest(hours.assign(cost=reserve_cost * (hours["up"] + hours["down"])), risk)


def _in_mw(band: tuple[float, float], model: ErrorModel, period: WindHistory) -> list[np.ndarray]:
    return [model.errors(bound, period.forecast.loc[period.errors.index]) for bound in band]


def _replay(period: WindHistory, lowest: Any, highest: Any) -> pd.DataFrame:
    error = period.errors["total"]
    up, down = np.maximum(-np.ravel(lowest), 0), np.maximum(np.ravel(highest), 0)
    shortfall, surplus = np.maximum(-error - up, 0), np.maximum(error - down, 0)
    return pd.DataFrame(
        {
            "time": error.index,
            "level": period.forecast["total"][error.index] / period.capacity["total"],
            "error": error,
            "up": up,
            "down": down,
            "shortfall": shortfall,
            "surplus": surplus,
            "failed": shortfall + surplus > NEGLIGIBLE_MW,
        }
    )
