"""The reserves of a commitment, and the chance constraints that size them.

On the network a farm delivers min(A, cap) of the wind A that is available. Downward reserve reaches
to the caps, and upward reserve to the *firm* wind. For fixed levels k and ratios r, one number says
how windy an hour is, for the farms together and for each alone:

    ξ = min(Σ min(A, k), min(A / r)).

Take shares with λ + μ = 1, and suppose that λ ξ >= pooled and μ ξ >= own. Then each farm delivers

    min(A, cap) >= λ min(A, k) + extra,  for any extra <= min(r own, cap - λ k),

so all together deliver pooled + Σ extra, and each has r (pooled + own) available. The farms' errors
offset each other in the pooled part, while the own part survives any cap on another farm.

Both rows fail when ξ is low, so they hold together as often as the worse one does alone. Each has a
closed form, which makes the commitment one mixed-integer linear model with a true bound.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from ccopt.pyomo import ChanceConstraint, Uncertain

from .commitment_day import HOURS, DayAhead
from .conditioning import ErrorModel
from .spill import break_even_caps

# The quantiles of a farm's wind at which its mean delivery is exact. Between them it is lower.
_KNOTS = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.0)
# The quantile that serves as k. Any is safe, but a low one hides wind, and caps cut a high one.
_LEVEL = 0.45
_IN_SAMPLE = 0.5  # About the share of the risk that a calibrated radius leaves to the samples.
_REPLAY = "Test the schedule with `replay(m, history)`, which takes each farm's errors."
_PARTS = {"pooled": "total wind", "own": "each farm's wind"}  # With the names of their rows.


def cover_pooled_wind(m: Any, day: DayAhead, **chance: Any) -> None:
    """On a copper plate. Wind held back counts as upward reserve: the farms release it first."""
    m.curtailed = pyo.Expression(
        m.hours, rule=lambda m, t: day.forecast.loc[t].sum() - sum(m.wind[:, t])
    )
    _pool_reserves(m, day, released=m.curtailed)
    m.balancing_cost = pyo.Expression(expr=0)
    errors, total = ErrorModel(day.history.total()), day.forecast.sum(axis=1).to_frame("total")
    samples = pd.DataFrame({t: errors.samples(total.loc[t])["total"] for t in HOURS})

    def rows(error: Any, t: int) -> dict[str, Any]:
        surplus = {f"down {t}": error[t] <= m.total_down[t]} if day.downward else {}
        return {f"up {t}": -error[t] <= m.total_up[t], **surplus}

    bounds = pd.concat(errors.history.bounds(total), axis=1).to_numpy()
    _cover(m, day, samples, bounds, rows, nested=False, derived="", **chance)


def cover_capped_wind(m: Any, day: DayAhead, prices: pd.Series, **chance: Any) -> None:
    available = day.available()
    _pool_reserves(m, day, released=np.zeros(len(HOURS)))
    for reserve in m.up, m.down:
        for (g, _), held in reserve.items():
            held.setub(day.reserve_room[g])
    _cap_farms(m, day, available, chance["risk"])
    _price_balancing(m, day, available, prices)

    joint = list(set(chance["joint_hours"]))
    risks = chance["risk"] / np.where(np.isin(HOURS, joint), len(joint), 1)
    levels, ratios, windiness = _windiness(available, _IN_SAMPLE * risks)
    m.parts = pyo.Set(initialize=[*_PARTS])
    m.share = pyo.Var(m.parts, m.hours, within=pyo.UnitInterval)
    m.assured = pyo.Var(m.parts, m.hours, within=pyo.NonNegativeReals)
    m.firm = pyo.Var(m.hours, within=pyo.NonNegativeReals)
    m.floor = pyo.Var(m.farms, m.hours, within=pyo.NonNegativeReals)
    m.extra, m.envelope = pyo.Var(m.farms, m.hours), pyo.ConstraintList()
    for t in m.hours:
        scheduled = sum(m.wind[:, t])
        m.envelope.add(m.total_up[t] == scheduled - m.firm[t])
        m.envelope.add(m.total_down[t] == sum(m.cap[:, t]) - scheduled)
        m.envelope.add(sum(m.share[:, t]) == 1)
        m.envelope.add(m.firm[t] <= m.assured["pooled", t] + sum(m.extra[:, t]))
        for w, level, ratio in zip(m.farms, levels[t].tolist(), ratios[t].tolist(), strict=True):
            m.envelope.add(m.extra[w, t] <= ratio * m.assured["own", t])
            m.envelope.add(m.extra[w, t] <= m.cap[w, t] - level * m.share["pooled", t])
            m.envelope.add(m.floor[w, t] <= ratio * sum(m.assured[:, t]))
            m.envelope.add(m.floor[w, t] <= m.cap[w, t])

    forecast = day.forecast.sum(axis=1).to_numpy()
    errors = pd.DataFrame(windiness - forecast, day.history.errors.index)
    bounds = np.c_[-forecast, levels.sum(axis=1) - forecast]

    def rows(error: Any, t: int) -> dict[str, Any]:
        wind = forecast[t] + error[t]
        return {
            f"{name} in hour {t}": m.share[part, t] * wind >= m.assured[part, t]
            for part, name in _PARTS.items()
        }

    _cover(m, day, errors, bounds, rows, nested=True, derived=_REPLAY, **chance)


def _windiness(available: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, ...]:
    """k and r by hour and farm, and ξ by sample and hour. The ratios are such that the farms fall
    short one by one about as often as they do together."""
    levels = np.quantile(available, _LEVEL, axis=0)
    capped = np.minimum(available, levels)
    pooled, ratios = capped.sum(axis=2), np.zeros(levels.shape)
    for t, risk in enumerate(risks):
        if (lull := np.quantile(pooled[:, t], risk)) > 0:
            ratios[t] = np.quantile(capped[:, t], risk / capped.shape[2], axis=0) / lull
    alone = np.divide(available, ratios, out=np.full(available.shape, np.inf), where=ratios > 0)
    return levels, ratios, np.minimum(pooled, alone.min(axis=2))


def _pool_reserves(m: Any, day: DayAhead, released: Any) -> None:
    # Totals are variables, so that each sample's row has one entry instead of one per unit.
    m.total_up, m.total_down = (pyo.Var(m.hours, within=pyo.NonNegativeReals) for _ in range(2))
    m.totals = pyo.ConstraintList()
    for t in m.hours:
        m.totals.add(m.total_up[t] == sum(m.up[g, t] for g in day.providers) + released[t])
        m.totals.add(m.total_down[t] == sum(m.down[g, t] for g in day.providers))


def _cap_farms(m: Any, day: DayAhead, available: np.ndarray, risk: float) -> None:
    """A farm's mean delivery is concave in its cap, and units make up its `mean_shortfall` against
    the schedule. Without downward reserve it is scheduled at its cap. Otherwise it may be only
    where that cap could be firm, which takes no reserve at all."""
    knots = np.quantile(available, [risk, *_KNOTS], axis=0)
    lulls = (knots[0] - available).clip(0).mean(axis=0)
    m.cap, m.delivery = pyo.Var(m.farms, m.hours), pyo.ConstraintList()
    m.mean_shortfall = pyo.Var(m.farms, m.hours)
    for t in m.hours:
        for k, w in enumerate(m.farms):
            cap, wind, lack = m.cap[w, t], m.wind[w, t], m.mean_shortfall[w, t]
            caps = np.unique(np.r_[0, knots[:, t, k]].round(6))
            cap.bounds = wind.bounds = 0, caps[-1]
            lack.bounds = 0, lulls[t, k] if day.downward else None
            m.delivery.add(wind <= cap if day.downward else wind == cap)
            means = np.minimum(available[:, t, k, None], caps).mean(axis=0)
            slopes = np.diff(means) / np.diff(caps)
            for slope, intercept in np.c_[slopes, means[1:] - slopes * caps[1:]].tolist():
                m.delivery.add(wind - lack <= intercept + slope * cap)


def _price_balancing(m: Any, day: DayAhead, available: np.ndarray, prices: pd.Series) -> None:
    """Around the mean delivery, as much reserve is used upward as downward. What costs money is
    that dearer units rise and cheaper ones fall. The share of the reserves that is used on average
    depends on the caps, and is taken at those that break even."""
    slopes, forecast, weights = (
        day.marginal_costs.to_numpy(),
        day.forecast.to_numpy(),
        day.likely_mix,
    )
    usual, price = weights @ slopes, weights @ prices.to_numpy()
    caps = forecast + break_even_caps(available - forecast, usual[:, None], price[:, None])
    delivered = np.minimum(available, caps).sum(axis=2)
    mean = delivered.mean(axis=0)
    used = (delivered - mean).clip(0).mean(axis=0)
    rooms = mean - delivered.min(axis=0), caps.sum(axis=1) - mean
    rises, falls = ((used / np.maximum(room, used + 1e-9)).tolist() for room in rooms)
    m.balancing_cost = pyo.Expression(
        expr=sum(
            premium * (rises[t] * m.up[g, t] - falls[t] * m.down[g, t])
            for t in m.hours
            for g, premium in zip(m.units, (slopes - usual[t]).tolist(), strict=True)
        )
        + sum(max(float(usual[t]), 0) * lack for (_, t), lack in m.mean_shortfall.items())
    )


def _cover(
    m: Any,
    day: DayAhead,
    samples: pd.DataFrame,
    bounds: np.ndarray,
    rows: Callable[[Any, int], dict[str, Any]],
    nested: bool,
    derived: str,
    joint_hours: Sequence[int],
    **chance: Any,
) -> None:
    """`bounds` has each hour's least and greatest error. An hour's rows are `nested` if one of
    them fails whenever any does."""
    m.joint_hours = sorted(map(int, set(joint_hours)))
    alone = samples.drop(columns=m.joint_hours)
    together = day.by_day(samples.drop(columns=alone.columns))
    if hours := alone.columns.tolist():
        m.error = Uncertain(alone, bounds=tuple(bounds[hours].T), tuned=True, derived=derived)
        m.covered = ChanceConstraint(
            hours, rule=lambda m, t: rows(m.error, t), joint=not nested, **chance
        )
    if hours := together.columns.tolist():
        m.daily_error = Uncertain(
            together, bounds=tuple(bounds[hours].T), tuned=True, derived=derived
        )
        joint = {name: row for t in hours for name, row in rows(m.daily_error, t).items()}
        m.jointly_covered = ChanceConstraint(joint, **chance)
