"""A rolling backtest of rules that size reserves for the total wind error.

Each period, every rule is fitted on the window before it and meets the period's real errors.
The statistical rules all see the same samples: errors standardized by forecast level. Their
bounds are mapped back to MW at each hour's own forecast, so one fit serves a whole period.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ccopt import InputError, RadiusTracker, SolverError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

from .conditioning import ErrorModel
from .grid import NEGLIGIBLE_MW
from .rolling import Period, Replay, check_number, grouped, periods_of, replay_all
from .wind import WindHistory

Rule = Callable[[pd.Series, float], tuple[float, float]]
"""From standardized errors and the risk, the lowest and highest such error to cover."""

FIXED_SHARE = 0.25  # Of installed capacity, in each direction.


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


def _every_sample(scores: pd.Series, _: float) -> tuple[float, float]:
    return scores.min(), scores.max()


def _standard_error_band(scores: pd.Series, risk: float) -> tuple[float, float]:
    return narrowest_band(scores, risk, scores.std() / np.sqrt(len(scores)))


RULES: Mapping[str, Rule] = {
    "Gaussian formula": gaussian_band,
    "Sample chance constraint": partial(narrowest_band, radius=0, method="exact"),
    "Scenario approach": _every_sample,
    "Wasserstein CVaR": partial(narrowest_band, method="cvar"),
    "Radius σ/√n": _standard_error_band,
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
        return grouped(self.hours, by).agg(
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
    n_jobs: int | None = None,
    progress: bool = False,
) -> Backtest:
    """Replay the history under `rules` and a fixed-percentage reserve.

    Args:
        start: The first time replayed. By default, the first with a full window behind it.
        periods: How many periods of `refit_days` to replay. By default, all.
        reserve_cost: In $ per MW and hour, for either direction.
        n_jobs: How many periods to replay at once, through joblib.
    """
    check_number("risk", risk, "a probability below 1, such as 0.05", 0, 1)
    check_number("fixed_share", fixed_share, "a share of capacity, such as 0.25", 0, 1 + 1e-9)
    check_number("reserve_cost", reserve_cost, "a price from 0 up", 0, np.inf)
    if not isinstance(rules, Mapping) or not all(map(_is_rule, rules.values())):
        raise InputError(
            "rules needs, for each name, a function of the scores and the risk, or a "
            'TrackedBand(): {"Gaussian": gaussian_band}.'
        )
    replays: dict[str, Replay] = {
        f"Fixed {fixed_share:.0%} of capacity": partial(_fixed, fixed_share)
    }
    learners = [name for name, rule in rules.items() if isinstance(rule, TrackedBand)]
    for name, rule in rules.items():
        replays[name] = (
            partial(_tracked, rule, risk)
            if name in learners
            else partial(_fitted, name, rule, risk)
        )
    every = periods_of(wind.total(), window_days, refit_days, start, periods)
    hours = replay_all(replays, learners, every, n_jobs, progress)
    return Backtest(hours.assign(cost=reserve_cost * (hours["up"] + hours["down"])), risk)


def _fixed(share: float, periods: Sequence[Period]) -> pd.DataFrame:
    ahead = periods[0].ahead
    reserve = share * ahead.capacity["total"]
    # No rule holds reserve against an output that the farms cannot have.
    possible = [np.asarray(side) for side in ahead.bounds(ahead.forecast.loc[ahead.errors.index])]
    return _replay(ahead, np.clip(-reserve, *possible), np.clip(reserve, *possible))


def _is_rule(rule: Any) -> bool:
    return callable(rule) and not isinstance(rule, type)


def _fitted(name: str, rule: Rule, risk: float, periods: Sequence[Period]) -> pd.DataFrame:
    model, ahead = ErrorModel(periods[0].past), periods[0].ahead
    band = rule(model.scores()["total"], risk)
    ends = pd.to_numeric(pd.Series(np.ravel(band)), errors="coerce").to_numpy(float)
    if len(ends) != 2 or not ends[0] <= ends[1]:
        raise InputError(
            f"The rule {name!r} gave {band!r:.80} for {periods[0].start:%Y-%m-%d}. A rule returns "
            "two numbers: the lowest error to cover, and then the highest."
        )
    return _replay(ahead, *_in_mw((ends[0], ends[1]), model, ahead))


def _tracked(rule: Any, risk: float, periods: Sequence[Period]) -> pd.DataFrame:
    tracker, replays = RadiusTracker(step=rule.step), []
    for whole in periods:
        for period in periods_of(whole.wind, whole.window_days, rule.refit_days, whole.start):
            model, ahead = ErrorModel(period.past), period.ahead
            band, decided = _solve_band(model.scores()["total"], risk, tracker)
            tracker.observe(decided, model.scores(ahead)["total"])
            replays.append(_replay(ahead, *_in_mw(band, model, ahead)))
    return pd.concat(replays)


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
