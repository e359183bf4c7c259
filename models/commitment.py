"""Day-ahead unit commitment in Pyomo, with reserves that cover the wind's forecast error.

Minimum up and down times are the turn-on and turn-off inequalities of Rajan and Takriti. The day
starts from whichever commitment suits its first hour. Wind held back counts as upward reserve,
since the farms release it first. Line limits hold at the forecast, and the cost is that of the
schedule: no rule says which units deploy their reserves, so deploying them is not priced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy import sparse

from ccopt import InputError, Wasserstein
from ccopt.pyomo import ChanceConstraint, Uncertain

from .conditioning import ErrorModel
from .grid import Grid, abridge, reserve_costs
from .system import PowerSystem

HOURS = range(24)


def build_commitment(
    system: PowerSystem,
    day: Any,
    *,
    risk: float = 0.05,
    ball: Wasserstein | None = None,
    joint_hours: Sequence[int] = (),
    downward: bool = True,
    window_days: int = 60,
    line_limits: bool = False,
    reserve_cost: float | pd.Series | None = None,
) -> pyo.ConcreteModel:
    """The commitment for the 24 hours from `day`, for `ccopt.pyomo.solve`.

    Args:
        joint_hours: Hours (0 to 23) whose reserves must hold all together, as `m.jointly_covered`.
            A day is then one sample, so give a longer window. Each other hour has a constraint
            of its own, `m.covered[hour]`, for which every past hour is a sample.
        downward: Whether reserves must also absorb a surplus of wind, or it may be spilled.
        window_days: How many days of past errors to use.
        line_limits: Whether to limit the scheduled flows, or take each island as one bus.
        reserve_cost: As for `Dispatch`.
    """
    if not set(joint_hours) <= set(HOURS):
        raise InputError(f"joint_hours is {list(joint_hours)}, but hours run from 0 to 23.")
    times = pd.date_range(system.wind.timestamp(day), periods=len(HOURS), freq="h")
    forecast = pd.DataFrame([system.wind.forecast_at(time) for time in times]).set_axis(HOURS)

    m = pyo.ConcreteModel(name=f"Commitment for {times[0]:%Y-%m-%d}")
    m.hours = pyo.Set(initialize=HOURS)
    m.units = pyo.Set(initialize=system.grid.units.index.tolist())
    units = {unit.Index: unit for unit in system.grid.units.itertuples()}
    _commit(m, units)
    _operate(m, units)
    _transfer(m, system.grid)
    _balance(m, system, times, forecast, line_limits)
    _minimise_cost(m, system, units, reserve_costs(system.grid, reserve_cost))
    errors = ErrorModel(system.wind.total().before(times[0], window_days))
    total = forecast.sum(axis=1).to_frame("total")
    samples = pd.DataFrame({t: errors.samples(total.loc[t])["total"] for t in HOURS})
    bounds = pd.concat(errors.history.bounds(total), axis=1).to_numpy()
    alone = samples.drop(columns=list(joint_hours))
    together = _by_day(samples.drop(columns=alone.columns), times[0])
    _pool_reserves(m, system)
    _cover_wind(m, alone, together, bounds, downward, risk=risk, ball=ball or Wasserstein())
    return m


def unit_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by unit and hour: `on`, `output`, and the reserves `up` and `down`."""
    columns = {name: m.component(name).extract_values() for name in ("on", "output", "up", "down")}
    table = pd.DataFrame(columns, dtype=float).rename_axis(["unit", "hour"])
    if table.isna().any(axis=None):
        raise InputError("This commitment has no decision yet. Solve it, and check the status.")
    return table.assign(on=table["on"] > 0.5)


def hourly_summary(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by hour: the units on, their totals, and the wind used and curtailed."""
    return (
        unit_schedule(m)
        .groupby("hour")
        .sum()
        .assign(
            wind=[sum(pyo.value(m.wind[:, hour])) for hour in m.hours],
            curtailed=[pyo.value(m.curtailed[hour]) for hour in m.hours],
        )
    )


def _commit(m: Any, units: dict[Any, Any]) -> None:
    m.on = pyo.Var(m.units, m.hours, within=pyo.Binary)
    m.changes = pyo.Set(initialize=HOURS[1:])
    m.start = pyo.Var(m.units, m.changes, within=pyo.UnitInterval)
    m.stop = pyo.Var(m.units, m.changes, within=pyo.UnitInterval)

    def lately(hour: int, length: float) -> range:
        return range(max(hour - max(int(length), 1), 0) + 1, hour + 1)

    @m.Constraint(m.units, m.changes)
    def switching(m: Any, g: Any, t: int) -> Any:
        return m.on[g, t] - m.on[g, t - 1] == m.start[g, t] - m.stop[g, t]

    @m.Constraint(m.units, m.changes)
    def min_up(m: Any, g: Any, t: int) -> Any:
        return sum(m.start[g, s] for s in lately(t, units[g].min_up)) <= m.on[g, t]

    @m.Constraint(m.units, m.changes)
    def min_down(m: Any, g: Any, t: int) -> Any:
        return sum(m.stop[g, s] for s in lately(t, units[g].min_down)) <= 1 - m.on[g, t]


def _operate(m: Any, units: dict[Any, Any]) -> None:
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
                m.operation.add(rise <= unit.ramp * on + leap * m.start[g, t])
                m.operation.add(-rise <= unit.ramp * m.on[g, t - 1] + leap * m.stop[g, t])


def _transfer(m: Any, grid: Grid) -> None:
    """The DC lines' flows, and their costs."""
    lines = {line.Index: line for line in grid.dc_lines.itertuples()}
    m.dc_lines = pyo.Set(initialize=list(lines))
    m.dc_flow = pyo.Var(m.dc_lines, m.hours, bounds=lambda m, k, t: (lines[k].low, lines[k].high))
    m.toll = pyo.Var(grid.dc_segments["unit"].unique().tolist(), m.hours)
    m.toll_curve = pyo.ConstraintList()
    for k, slope, intercept in grid.dc_segments.itertuples(index=False):
        for t in m.hours:
            m.toll_curve.add(m.toll[k, t] >= intercept + slope * m.dc_flow[k, t])
    costs = (_polynomial(lines[k], flow, on=1) for (k, _), flow in m.dc_flow.items())
    m.transfer_cost = pyo.Expression(expr=sum(costs) + sum(m.toll.values()))


def _polynomial(costs: Any, output: Any, on: Any) -> Any:
    curved = costs.quadratic * output**2 if costs.quadratic else 0
    return costs.constant * on + costs.linear * output + curved


def _balance(
    m: Any, system: PowerSystem, times: pd.DatetimeIndex, forecast: pd.DataFrame, line_limits: bool
) -> None:
    grid = system.grid
    load, offered = (table.loc[times].set_axis(HOURS) for table in (system.load, system.renewables))
    m.farms = pyo.Set(initialize=forecast.columns.tolist())
    m.sites = pyo.Set(initialize=offered.columns.tolist())
    m.wind = pyo.Var(m.farms, m.hours, bounds=lambda m, w, t: (0, forecast.at[t, w]))
    m.renewable = pyo.Var(m.sites, m.hours, bounds=lambda m, b, t: (0, offered.at[t, b]))
    m.curtailed = pyo.Expression(
        m.hours, rule=lambda m, t: forecast.loc[t].sum() - sum(m.wind[w, t] for w in m.farms)
    )
    buses = pd.concat(
        [grid.units["bus"], system.farms[forecast.columns], offered.columns.to_series()]
    )
    per_flow, fixed = grid.dc_injection()
    injections = sparse.hstack([grid.placement(buses, "Plant"), per_flow]).toarray()
    by_island = pd.DataFrame(injections).groupby(grid.islands).sum().to_numpy()
    factors = grid.transfer_factors(injections)
    low, high = grid.lines["low"].to_numpy(), grid.lines["high"].to_numpy()
    limited = np.flatnonzero(line_limits & factors.any(axis=1) & np.isfinite([low, high]).any(0))
    m.balance, m.lines = pyo.ConstraintList(), pyo.ConstraintList()
    for t in m.hours:
        plants = [*m.output[:, t], *m.wind[:, t], *m.renewable[:, t]]
        plants += [m.dc_flow[k, t] for k in m.dc_lines]
        demand = load.loc[t, grid.load.index].to_numpy() - fixed
        for island, needed in enumerate(np.bincount(grid.islands, demand)):
            if by_island[island].any():
                m.balance.add(_weighted(by_island[island], plants) == needed)
            elif needed:
                raise InputError(
                    f"Buses {abridge(grid.load.index[grid.islands == island])} have load, but no "
                    "plant or DC line can reach them. Connect them, or remove their load."
                )
        base = grid.flows(-demand)
        for line in limited:
            flow = _weighted(factors[line], plants)
            m.lines.add((low[line] - base[line], flow, high[line] - base[line]))


def _weighted(weights: np.ndarray, terms: list[Any]) -> Any:
    return sum(weights[k] * terms[k] for k in np.flatnonzero(weights))


def _minimise_cost(m: Any, system: PowerSystem, units: dict[Any, Any], prices: pd.Series) -> None:
    m.fuel = pyo.Var(m.units, m.hours, within=pyo.NonNegativeReals)
    m.fuel_curve = pyo.ConstraintList()
    for g, slope, intercept in system.grid.segments.itertuples(index=False):
        for t in m.hours:
            m.fuel_curve.add(m.fuel[g, t] >= intercept * m.on[g, t] + slope * m.output[g, t])

    running = (m.fuel[g, t] + _polynomial(units[g], m.output[g, t], m.on[g, t]) for g, t in m.on)
    m.energy_cost = pyo.Expression(expr=sum(running) + m.transfer_cost)
    m.start_cost = pyo.Expression(expr=sum(units[g].start_cost * m.start[g, t] for g, t in m.start))
    m.reserve_cost = pyo.Expression(
        expr=sum(prices[g] * (m.up[g, t] + m.down[g, t]) for g, t in m.on)
    )
    m.cost = pyo.Objective(expr=m.energy_cost + m.start_cost + m.reserve_cost)


def _pool_reserves(m: Any, system: PowerSystem) -> None:
    """The totals on the farms' island. DC lines keep their schedule, so they carry no reserve."""
    grid = system.grid
    windy = np.unique(grid.islands[grid.locate(system.farms, "Farm")])
    if len(windy) > 1:
        raise InputError(
            f"The farms are on {len(windy)} islands, which cannot share reserves. "
            "Commit each island by itself."
        )
    near = grid.units.index[np.isin(grid.islands[grid.locate(grid.units["bus"], "Unit")], windy)]
    # Totals are variables, so that each sample's row has one entry instead of one per unit.
    m.total_up, m.total_down = (pyo.Var(m.hours, within=pyo.NonNegativeReals) for _ in range(2))
    m.totals = pyo.ConstraintList()
    for t in m.hours:
        m.totals.add(m.total_up[t] == sum(m.up[g, t] for g in near) + m.curtailed[t])
        m.totals.add(m.total_down[t] == sum(m.down[g, t] for g in near))


def _cover_wind(
    m: Any,
    alone: pd.DataFrame,
    together: pd.DataFrame,
    bounds: np.ndarray,
    downward: bool,
    **chance: Any,
) -> None:
    """`bounds` has each hour's least and greatest error."""

    def rows(error: Any, t: int) -> dict[str, Any]:
        surplus = {f"down {t}": error[t] <= m.total_down[t]} if downward else {}
        return {f"up {t}": -error[t] <= m.total_up[t], **surplus}

    if hours := alone.columns.tolist():
        m.error = Uncertain(alone, bounds=tuple(bounds[hours].T))
        m.covered = ChanceConstraint(hours, rule=lambda m, t: rows(m.error, t), **chance)
    if hours := together.columns.tolist():
        m.daily_error = Uncertain(together, bounds=tuple(bounds[hours].T))
        joint = {name: row for t in hours for name, row in rows(m.daily_error, t).items()}
        m.jointly_covered = ChanceConstraint(joint, **chance)


def _by_day(samples: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    """One row per past day, in which each hour's error comes from that same hour of the day."""
    day, hour = np.divmod((samples.index - start) / pd.Timedelta(hours=1), len(HOURS))
    days = start + pd.to_timedelta(day, unit="D")
    return pd.DataFrame({t: samples[t].set_axis(days)[hour == t] for t in samples}).dropna()
