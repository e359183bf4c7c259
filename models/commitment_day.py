"""What is known on the day before: the input of a commitment, by hour from 0 to 23."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .conditioning import ErrorModel
from .grid import abridge
from .system import PowerSystem
from .wind import WindHistory

HOURS = range(24)
_UNIT_COLUMNS = ("pmin", "pmax", "max_reserve", "ramp", "min_up", "min_down", "start_cost")


class DayAhead:
    """One day of a `PowerSystem`, with the errors that are known before it.

    Attributes:
        forecast, load, offered: By hour, and by farm or bus.
        demand: Hours by buses: the load, with the DC lines' fixed losses.
        providers: The units on the farms' island. DC lines keep their schedule, so no others help.
    """

    def __init__(
        self,
        system: PowerSystem,
        day: Any,
        window_days: int,
        *,
        line_limits: bool,
        downward: bool,
        shed_cost: float | None,
    ) -> None:
        self.system, self.line_limits, self.downward = system, line_limits, downward
        self.shed_cost = shed_cost if line_limits else None
        grid = self.grid = system.grid
        _check_units(grid.units)
        times = self.times = pd.date_range(system.wind.timestamp(day), periods=len(HOURS), freq="h")
        system.wind.forecast_at(times[0])  # Its error says which days there are.
        self.forecast = _hourly(system.wind.forecast, times, "forecast")
        farms = pd.Series(system.farms)
        if len(lost := self.forecast.columns.difference(farms.index)):
            raise InputError(f"Farms {abridge(lost)} have no bus. Add them to `system.farms`.")
        if len(lost := farms.index.difference(self.forecast.columns)):
            raise InputError(
                f"Farms {abridge(lost)} have no forecast. Add them to `system.wind`, or take them "
                "out of `system.farms`."
            )
        self.farms = farms[self.forecast.columns]
        load = _hourly(system.load, times, "load")
        grid.locate(load.columns.to_series(), "The load in column")
        if len(lost := grid.load.index.difference(load.columns)):
            raise InputError(f"The load table lacks buses {abridge(lost)}. Give 0 for no load.")
        self.load = load[grid.load.index]
        self.offered = _hourly(system.renewables, times, "renewables")
        if len(wrong := self.offered.columns[(self.offered < 0).any()]):
            raise InputError(
                f"Renewables are negative at buses {abridge(wrong)}. Count that as load."
            )
        self.loaded = self.load.columns[(self.load > 0).any()]
        self.demand = self.load.to_numpy(float) - grid.dc_injection()[1]
        self.history = system.wind.before(times[0], window_days)
        windy = np.unique(grid.islands_of(self.farms, "Farm"))
        if len(windy) > 1:
            raise InputError(
                f"The farms are on {len(windy)} islands, which cannot share reserves. "
                "Commit each island by itself."
            )
        self.is_windy = np.isin(grid.islands, windy)  # By bus.
        self.providers = grid.units.index[self.is_windy[grid.locate(grid.units["bus"], "Unit")]]

    def available(self, history: WindHistory | None = None) -> np.ndarray:
        """Samples by hours by farms: the wind under the window's errors, or under another's."""
        errors = [self._errors.samples(self.forecast.loc[t], history) for t in HOURS]
        return (np.stack(errors, axis=1) + self.forecast.to_numpy()).clip(0)

    def by_day(self, samples: pd.DataFrame) -> pd.DataFrame:
        """From a column for each hour, one row per day, with what that same hour of the day saw."""
        start = self.times[0]
        day, hour = np.divmod((samples.index - start) / pd.Timedelta(hours=1), len(HOURS))
        days = start + pd.to_timedelta(day, unit="D")
        return pd.DataFrame({t: samples[t].set_axis(days)[hour == t] for t in samples}).dropna()

    @cached_property
    def reserve_room(self) -> pd.Series:
        """The most that each unit can hold in either direction."""
        units = self.grid.units
        room = np.minimum(units["max_reserve"], units["pmax"] - units["pmin"])
        return room.where(units.index.isin(self.providers), 0.0)

    @cached_property
    def marginal_costs(self) -> pd.Series:
        """Each unit's mean marginal cost between its least and its greatest output."""
        units = self.grid.units
        low, high = units[["pmin", "pmax"]].to_numpy(float).T
        added = self.running_costs(high) - self.running_costs(low)
        return pd.Series(added / np.where(high > low, high - low, 1), units.index)

    @cached_property
    def likely_room(self) -> np.ndarray:
        """Hours by units: the `reserve_room` of those that the order of merit would run."""
        pmax = self.grid.units["pmax"].to_numpy(float)
        order = np.argsort(self.running_costs(pmax) / np.where(pmax > 0, pmax, 1))
        room = self.reserve_room.to_numpy(float)
        cheaper = (pmax[order].cumsum() - pmax[order])[order.argsort()]
        needed = self.demand.sum(axis=1) - self.offered.sum(axis=1).to_numpy(float)
        return room * (cheaper <= needed.clip(cheaper[room > 0].min(initial=np.inf))[:, None])

    @property
    def likely_mix(self) -> np.ndarray:
        """The same, as shares of each hour's total."""
        return self.likely_room / self.likely_room.sum(axis=1, keepdims=True).clip(1e-9)

    def running_costs(self, output: np.ndarray) -> np.ndarray:
        """What each unit costs per hour if it is on. The last axis is the units."""
        units, segments = self.grid.units, self.grid.segments
        constant, linear, quadratic = units[["constant", "linear", "quadratic"]].to_numpy(float).T
        fuel, owners = np.zeros(output.shape), units.index.get_indexer(segments["unit"])
        fuel[..., owners] = -np.inf
        for k, slope, intercept in zip(
            owners, segments["slope"], segments["intercept"], strict=True
        ):
            fuel[..., k] = np.maximum(fuel[..., k], intercept + slope * output[..., k])
        return constant + (linear + quadratic * output) * output + fuel

    @cached_property
    def _errors(self) -> ErrorModel:
        return ErrorModel(self.history)


def _check_units(units: pd.DataFrame) -> None:
    if units.index.empty:
        raise InputError("The grid has no units to commit. Give it at least one.")
    if lacking := [name for name in _UNIT_COLUMNS if name not in units]:
        raise InputError(
            f"The units lack the columns {', '.join(lacking)}, which a commitment needs. "
            "Add them with `replace(grid, units=grid.units.assign(...))`."
        )
    for name in _UNIT_COLUMNS:
        is_limit, values = name in ("ramp", "max_reserve"), units[name]
        numbers = values.map(lambda value: value if isinstance(value, Real) else np.nan)
        if len(wrong := values[~((numbers >= 0) & (is_limit | (numbers < np.inf)))]):
            raise InputError(
                f"Unit {wrong.index[0]} has a {name} of {wrong.iloc[0]}. A commitment needs "
                f"{'a number from 0 to inf' if is_limit else 'a finite number of at least 0'}."
            )
    if len(wrong := units.index[units["pmin"] > units["pmax"]]):
        raise InputError(f"Units {abridge(wrong)} have a pmin above their pmax. Lower it.")


def _hourly(table: pd.DataFrame, times: pd.DatetimeIndex, name: str) -> pd.DataFrame:
    """A finer table is averaged."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The {name} table must be a DataFrame by time and bus, even if empty.")
    if len(twice := table.columns[table.columns.duplicated()]):
        raise InputError(f"The {name} table has columns {abridge(twice)} twice. Add them up.")
    if table.columns.empty:
        return pd.DataFrame(index=HOURS)
    try:
        hours = np.asarray((table.index - times[0]) // pd.Timedelta(hours=1))
        today = np.isin(hours, HOURS)
        hourly = table[today].astype(float).groupby(hours[today]).mean().reindex(HOURS)
    except (TypeError, ValueError):
        raise InputError(
            f"The {name} table must hold numbers, by times on the wind tables' clock: with a time "
            "zone if they have one, and otherwise without."
        ) from None
    if (is_missing := ~np.isfinite(hourly).all(axis=1)).any():
        raise InputError(
            f"The {name} table lacks a value at {times[is_missing.argmax()]:%Y-%m-%d %H:%M}. "
            "Give it every hour of the day, on the wind tables' clock."
        )
    return hourly
