"""The reserves of a commitment, and the chance constraints that size them.

On the network a farm delivers min(available, cap). Downward reserve reaches to the caps, and upward
reserve to the *firm* wind, so an hour fails only if the farms together deliver less than that.
For fixed levels k and a share θ in [0, 1] with θ k <= cap,

    Σ min(available, cap) >= θ Σ min(available, k).

So one row, θ Σ min(available, k) >= firm, stands for the hour. It has a closed form, which makes
the commitment one mixed-integer linear model with a true bound.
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
_KNOTS = (0.05, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.0)
# The quantiles that may serve as k. On RTS-GMLC, higher ones gain nothing.
_LEVELS = np.linspace(0, 0.45, 10)
_LULL = 0.02  # About the quantile at which the firm wind ends up.


def cover_pooled_wind(m: Any, day: DayAhead, **chance: Any) -> None:
    """On a copper plate. Wind held back counts as upward reserve: the farms release it first."""
    _pool_reserves(m, day, released=m.curtailed)
    m.balancing_cost = pyo.Expression(expr=0)
    errors, total = ErrorModel(day.history.total()), day.forecast.sum(axis=1).to_frame("total")
    samples = pd.DataFrame({t: errors.samples(total.loc[t])["total"] for t in HOURS})

    def rows(error: Any, t: int) -> dict[str, Any]:
        surplus = {f"down {t}": error[t] <= m.total_down[t]} if day.downward else {}
        return {f"up {t}": -error[t] <= m.total_up[t], **surplus}

    bounds = pd.concat(errors.history.bounds(total), axis=1).to_numpy()
    _cover(m, day, samples, bounds, rows, **chance)


def cover_capped_wind(m: Any, day: DayAhead, prices: pd.Series, **chance: Any) -> None:
    available = day.available()
    _pool_reserves(m, day, released=np.zeros(len(HOURS)))
    for reserve in m.up, m.down:
        for (g, _), held in reserve.items():
            held.setub(day.reserve_room[g])
    _cap_farms(m, day, available)
    _price_balancing(m, day, available, prices)

    levels = _firm_levels(day, available)
    m.firm = pyo.Var(m.hours, within=pyo.NonNegativeReals)
    m.firm_share = pyo.Var(m.hours, within=pyo.UnitInterval)
    m.envelope = pyo.ConstraintList()
    for t in m.hours:
        scheduled = sum(m.wind[:, t])
        m.envelope.add(m.total_up[t] == scheduled - m.firm[t])
        m.envelope.add(m.total_down[t] == sum(m.cap[:, t]) - scheduled)
        for w, level in zip(m.farms, levels[t].tolist(), strict=True):
            m.envelope.add(m.cap[w, t] >= level * m.firm_share[t])

    forecast = day.forecast.sum(axis=1).to_numpy()
    errors = np.minimum(available, levels).sum(axis=2) - forecast
    bounds = np.c_[-forecast, levels.sum(axis=1) - forecast]

    def rows(error: Any, t: int) -> dict[str, Any]:
        return {f"up {t}": m.firm_share[t] * (forecast[t] + error[t]) >= m.firm[t]}

    _cover(m, day, pd.DataFrame(errors, day.history.errors.index), bounds, rows, **chance)


def _pool_reserves(m: Any, day: DayAhead, released: Any) -> None:
    # Totals are variables, so that each sample's row has one entry instead of one per unit.
    m.total_up, m.total_down = (pyo.Var(m.hours, within=pyo.NonNegativeReals) for _ in range(2))
    m.totals = pyo.ConstraintList()
    for t in m.hours:
        m.totals.add(m.total_up[t] == sum(m.up[g, t] for g in day.near) + released[t])
        m.totals.add(m.total_down[t] == sum(m.down[g, t] for g in day.near))


def _cap_farms(m: Any, day: DayAhead, available: np.ndarray) -> None:
    """A farm is scheduled at no more than its mean delivery, which is concave in its cap. Without
    downward reserve it is scheduled at its cap, and units make up the `mean_shortfall`."""
    knots = np.quantile(available, _KNOTS, axis=0)
    m.cap, m.delivery = pyo.Var(m.farms, m.hours), pyo.ConstraintList()
    m.mean_shortfall = pyo.Var([] if day.downward else m.farms, m.hours, bounds=(0, None))
    for t in m.hours:
        for k, w in enumerate(m.farms):
            cap, wind = m.cap[w, t], m.wind[w, t]
            caps = np.unique(np.r_[0, knots[:, t, k]].round(6))
            cap.bounds = 0, caps[-1]
            m.delivery.add(wind <= cap if day.downward else wind == cap)
            mean = wind if day.downward else wind - m.mean_shortfall[w, t]
            means = np.minimum(available[:, t, k, None], caps).mean(axis=0)
            slopes = np.diff(means) / np.diff(caps)
            for slope, intercept in np.c_[slopes, means[1:] - slopes * caps[1:]].tolist():
                m.delivery.add(mean <= intercept + slope * cap)


def _firm_levels(day: DayAhead, available: np.ndarray) -> np.ndarray:
    """The levels k, by hour and farm. Any are safe, but low ones hide wind, and high ones let the
    caps cut θ. So they are the highest caps whose lulls the likely reserves would cover."""
    candidates = np.quantile(available, _LEVELS, axis=0)
    delivered = np.array([np.minimum(available, caps).sum(axis=2) for caps in candidates])
    needed = delivered.mean(axis=1) - np.quantile(delivered, _LULL, axis=1)
    room = day.likely_room.sum(axis=1).max()
    return candidates[(needed[1:] <= room).sum(axis=0), HOURS]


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
    joint_hours: Sequence[int],
    **chance: Any,
) -> None:
    """`bounds` has each hour's least and greatest error."""
    m.joint_hours = sorted(map(int, set(joint_hours)))
    alone = samples.drop(columns=m.joint_hours)
    together = day.by_day(samples.drop(columns=alone.columns))
    if hours := alone.columns.tolist():
        m.error = Uncertain(alone, bounds=tuple(bounds[hours].T))
        m.covered = ChanceConstraint(hours, rule=lambda m, t: rows(m.error, t), **chance)
    if hours := together.columns.tolist():
        m.daily_error = Uncertain(together, bounds=tuple(bounds[hours].T))
        joint = {name: row for t in hours for name, row in rows(m.daily_error, t).items()}
        m.jointly_covered = ChanceConstraint(joint, **chance)
