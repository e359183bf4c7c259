"""What is known on the day before: the input of a commitment, by hour from 0 to 23."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .conditioning import ErrorModel
from .system import PowerSystem
from .wind import WindHistory

HOURS = range(24)


class DayAhead:
    """One day of a `PowerSystem`, with the errors that are known before it.

    Attributes:
        forecast, load, offered: By hour, and by farm or bus.
        demand: Hours by buses: the load, with the DC lines' fixed losses.
        near: The units on the farms' island. DC lines keep their schedule, and carry no reserve.
    """

    def __init__(
        self, system: PowerSystem, day: Any, window_days: int, *, line_limits: bool, downward: bool
    ) -> None:
        self.system, self.line_limits, self.downward = system, line_limits, downward
        grid = self.grid = system.grid
        times = self.times = pd.date_range(system.wind.timestamp(day), periods=len(HOURS), freq="h")
        self.forecast = pd.DataFrame([system.wind.forecast_at(t) for t in times]).set_axis(HOURS)
        self.farms = system.farms[self.forecast.columns]
        self.load = _hourly(system.load[grid.load.index], times, "load")
        self.offered = _hourly(system.renewables, times, "renewables")
        self.loaded = self.load.columns[(self.load > 0).any()]
        self.demand = self.load.to_numpy(float) - grid.dc_injection()[1]
        self.history = system.wind.before(times[0], window_days)
        windy = np.unique(grid.islands[grid.locate(self.farms, "Farm")])
        if len(windy) > 1:
            raise InputError(
                f"The farms are on {len(windy)} islands, which cannot share reserves. "
                "Commit each island by itself."
            )
        self.is_windy = np.isin(grid.islands, windy)
        self.near = grid.units.index[self.is_windy[grid.locate(grid.units["bus"], "Unit")]]

    def available(self, history: WindHistory | None = None) -> np.ndarray:
        """Samples by hours by farms: the wind under the window's errors, or under another's."""
        errors = [self._errors.samples(self.forecast.loc[t], history) for t in HOURS]
        return (np.stack(errors, axis=1) + self.forecast.to_numpy()).clip(0)

    @cached_property
    def reserve_room(self) -> pd.Series:
        """The most that each unit can hold in either direction."""
        units = self.grid.units
        room = np.minimum(units["max_reserve"], units["pmax"] - units["pmin"])
        return room.where(units.index.isin(self.near), 0.0)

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
        for k, slope, intercept in zip(
            owners, segments["slope"], segments["intercept"], strict=True
        ):
            fuel[..., k] = np.maximum(fuel[..., k], intercept + slope * output[..., k])
        return constant + (linear + quadratic * output) * output + fuel

    @cached_property
    def _errors(self) -> ErrorModel:
        return ErrorModel(self.history)


def _hourly(table: pd.DataFrame, times: pd.DatetimeIndex, name: str) -> pd.DataFrame:
    hourly = table.reindex(times)
    if (is_missing := hourly.isna().any(axis=1)).any():
        raise InputError(
            f"The {name} table lacks a value at {is_missing.idxmax():%Y-%m-%d %H:%M}. "
            "Give it every hour of the day, on the wind tables' clock."
        )
    return hourly.set_axis(HOURS)
