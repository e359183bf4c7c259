"""Day-ahead unit commitment in Pyomo, with reserves and lines that hold under the wind's error."""

import math
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import pandas as pd
import pyomo.environ as pyo

from ccopt import InputError, Wasserstein

from .commitment_day import HOURS, DayAhead
from .commitment_network import add_balance, add_lines
from .commitment_replay import replay
from .commitment_reserves import cover_capped_wind, cover_pooled_wind
from .commitment_schedule import (
    farm_schedule,
    hourly_summary,
    line_schedule,
    load_schedule,
    unit_schedule,
)
from .commitment_units import add_units
from .grid import reserve_costs
from .system import PowerSystem

__all__ = [
    "build_commitment",
    "deterministic_commitment",
    "farm_schedule",
    "hourly_summary",
    "line_schedule",
    "load_schedule",
    "replay",
    "unit_schedule",
]


def build_commitment(
    system: PowerSystem,
    day: Any,
    *,
    risk: float = 0.05,
    ball: Wasserstein | None = None,
    joint_hours: Sequence[int] = (),
    downward: bool = True,
    window_days: int | None = None,
    line_limits: bool = True,
    reserve_cost: float | pd.Series | None = None,
    shed_cost: float | None = 10_000.0,
) -> pyo.ConcreteModel:
    """The commitment for the 24 hours from `day`, for `ccopt.pyomo.solve`.

    In each hour, the reserves and all the lines hold together with probability `1 - risk`.

    Args:
        joint_hours: Hours (0 to 23) that must hold all together, as `m.jointly_covered`.
            A day is then one sample, so give a longer window. Each other hour has a constraint
            of its own, `m.covered[hour]`, for which every past hour is a sample.
        downward: Whether reserves absorb a surplus of wind, as far as the farms' caps let it
            through. Otherwise all of it is spilled.
        window_days: How many days of past errors to use: by default 120, or 60 without lines.
        line_limits: False takes each island as one bus. The farms then have no caps, no load is
            shed, and deploying the reserves is not priced.
        reserve_cost: As for `Dispatch`.
        shed_cost: Per MWh of load that the schedule leaves unserved. None forbids that.
    """
    if not (isinstance(joint_hours, Collection) and set(joint_hours) <= set(HOURS)):
        raise InputError(f"joint_hours is {joint_hours!r}. Give a list of hours from 0 to 23.")
    if not (isinstance(risk, Real) and 0 <= risk < 1):
        raise InputError(f"risk is {risk!r}. Give a probability below 1, such as 0.05.")
    if shed_cost is not None and not (isinstance(shed_cost, Real) and 0 < shed_cost < math.inf):
        raise InputError(
            f"shed_cost is {shed_cost!r}. Give a positive price per MWh, or None to shed no load."
        )
    if window_days is None:
        # Lulls last for hours, so 60 days often show too few to calibrate 24 radii on. But without
        # lines each hour has two rows, and more samples make the solve much slower.
        window_days = 120 if line_limits else 60
    if not (isinstance(window_days, Real) and 1 <= window_days < math.inf):
        raise InputError(f"window_days is {window_days!r}. Give a number of days, at least 1.")
    ahead = DayAhead(
        system, day, window_days, line_limits=line_limits, downward=downward, shed_cost=shed_cost
    )
    prices = reserve_costs(system.grid, reserve_cost)
    ball = Wasserstein() if ball is None else ball
    chance: Any = {"joint_hours": joint_hours, "risk": risk, "ball": ball}
    m = _balanced_units(ahead, prices)
    if line_limits:
        cover_capped_wind(m, ahead, prices, **chance)
    else:
        cover_pooled_wind(m, ahead, **chance)
    return _completed(m)


def deterministic_commitment(m: pyo.ConcreteModel) -> pyo.ConcreteModel:
    """A new model of the same day, with the wind at its forecast and no reserves. It has none of
    the changes that were made to `m` after `build_commitment`."""
    certain = _balanced_units(m.day, reserve_costs(m.day.grid, 0))
    certain.up.fix(0)
    certain.down.fix(0)
    certain.balancing_cost = pyo.Expression(expr=0)
    return _completed(certain)


def _balanced_units(day: DayAhead, reserve_prices: pd.Series) -> pyo.ConcreteModel:
    m = pyo.ConcreteModel(name=f"Commitment for {day.times[0]:%Y-%m-%d}")
    m.day, m.hours = day, pyo.Set(initialize=HOURS)
    add_units(m, day.grid, reserve_prices, ramps_deployed=day.line_limits)
    add_balance(m, day)
    return m


def _completed(m: pyo.ConcreteModel) -> pyo.ConcreteModel:
    if m.day.line_limits:
        add_lines(m, m.day)
    m.energy_cost = pyo.Expression(expr=m.running_cost + m.transfer_cost)
    m.cost = pyo.Objective(
        expr=m.energy_cost + m.start_cost + m.reserve_cost + m.balancing_cost + m.shed_cost
    )
    return m
