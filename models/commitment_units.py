"""The thermal units of a commitment: when they run, what they can do, and what that costs.

Minimum up and down times are the turn-on and turn-off inequalities of Rajan and Takriti. The day
starts from whichever commitment suits its first hour.
"""

import math
from typing import Any

import pandas as pd
import pyomo.environ as pyo

from .grid import Grid


def add_units(m: Any, grid: Grid, reserve_prices: pd.Series, *, ramps_deployed: bool) -> None:
    """With `ramps_deployed`, the ramps hold however much reserve is used in either hour."""
    m.units = pyo.Set(initialize=grid.units.index.tolist())
    units = {unit.Index: unit for unit in grid.units.itertuples()}
    _commit(m, units)
    _operate(m, units, ramps_deployed)
    _price(m, grid, units, reserve_prices)


def polynomial(costs: Any, output: Any, on: Any) -> Any:
    curved = costs.quadratic * output**2 if costs.quadratic else 0
    return costs.constant * on + costs.linear * output + curved


def _commit(m: Any, units: dict[Any, Any]) -> None:
    m.on = pyo.Var(m.units, m.hours, within=pyo.Binary)
    m.changes = pyo.Set(initialize=list(m.hours)[1:])
    m.start = pyo.Var(m.units, m.changes, within=pyo.UnitInterval)
    m.stop = pyo.Var(m.units, m.changes, within=pyo.UnitInterval)

    def lately(hour: int, length: float) -> range:
        return range(max(hour - max(math.ceil(length), 1), 0) + 1, hour + 1)

    @m.Constraint(m.units, m.changes)
    def switching(m: Any, g: Any, t: int) -> Any:
        return m.on[g, t] - m.on[g, t - 1] == m.start[g, t] - m.stop[g, t]

    @m.Constraint(m.units, m.changes)
    def min_up(m: Any, g: Any, t: int) -> Any:
        return sum(m.start[g, s] for s in lately(t, units[g].min_up)) <= m.on[g, t]

    @m.Constraint(m.units, m.changes)
    def min_down(m: Any, g: Any, t: int) -> Any:
        return sum(m.stop[g, s] for s in lately(t, units[g].min_down)) <= 1 - m.on[g, t]


def _operate(m: Any, units: dict[Any, Any], ramps_deployed: bool) -> None:
    m.output = pyo.Var(m.units, m.hours, bounds=lambda m, g, t: (0, units[g].pmax))
    m.up = pyo.Var(m.units, m.hours, bounds=lambda m, g, t: (0, units[g].max_reserve))
    m.down = pyo.Var(m.units, m.hours, bounds=lambda m, g, t: (0, units[g].max_reserve))
    m.operation = pyo.ConstraintList()
    for g, unit in units.items():
        for t in m.hours:
            on, output = m.on[g, t], m.output[g, t]
            m.operation.add(output + m.up[g, t] <= unit.pmax * on)
            m.operation.add(output - m.down[g, t] >= unit.pmin * on)
            if unit.max_reserve < unit.pmax - unit.pmin:
                m.operation.add(m.up[g, t] <= unit.max_reserve * on)
                m.operation.add(m.down[g, t] <= unit.max_reserve * on)
            if t > 0 and unit.ramp < unit.pmax:
                # A unit may start into, or stop from, its minimum output however slow it is.
                leap = max(unit.pmin - unit.ramp, 0)
                rise = output - m.output[g, t - 1]
                fall = -rise
                if ramps_deployed:
                    rise = rise + m.up[g, t] + m.down[g, t - 1]
                    fall = fall + m.down[g, t] + m.up[g, t - 1]
                m.operation.add(rise <= unit.ramp * on + leap * m.start[g, t])
                m.operation.add(fall <= unit.ramp * m.on[g, t - 1] + leap * m.stop[g, t])


def _price(m: Any, grid: Grid, units: dict[Any, Any], prices: pd.Series) -> None:
    m.fuel = pyo.Var(grid.segments["unit"].unique().tolist(), m.hours)
    m.fuel_curve = pyo.ConstraintList()
    for g, slope, intercept in grid.segments.itertuples(index=False):
        for t in m.hours:
            m.fuel_curve.add(m.fuel[g, t] >= intercept * m.on[g, t] + slope * m.output[g, t])

    running = (polynomial(units[g], m.output[g, t], m.on[g, t]) for g, t in m.on)
    m.running_cost = pyo.Expression(expr=sum(running) + sum(m.fuel.values()))
    m.start_cost = pyo.Expression(expr=sum(units[g].start_cost * m.start[g, t] for g, t in m.start))
    m.reserve_cost = pyo.Expression(
        expr=sum(prices[g] * (m.up[g, t] + m.down[g, t]) for g, t in m.on)
    )
