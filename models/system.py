"""A grid together with its hourly load, sun, water and wind."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .day_data import Day
from .grid import Grid, cost_segments
from .wind import WindHistory

_RENEWABLE = "{}_RENEWABLE"


@dataclass(frozen=True, eq=False)
class PowerSystem:
    """What the unit commitment and a day's dispatch need.

    Attributes:
        grid: Its units are the thermal ones. They have the further columns `ramp` (MW per hour),
            `min_up` and `min_down` (hours) and `start_cost`, and piecewise-linear costs.
        load: By hour and bus.
        renewables: Solar and hydro power on offer, by hour and bus: certain, free, and spillable.
        farms: The bus of each wind farm.
        storage: As for `Day`. The commitment and the single hour leave it out.
    """

    grid: Grid
    load: pd.DataFrame
    renewables: pd.DataFrame
    farms: pd.Series
    wind: WindHistory
    storage: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        # `read_csv` gives the columns of numbered buses as text.
        buses = self.grid.load.index
        by_text = {str(bus): bus for bus in buses if str(bus) not in buses}
        for name in "load", "renewables":
            table = getattr(self, name)
            if isinstance(table, pd.DataFrame) and table.columns.isin(by_text).any():
                object.__setattr__(self, name, table.rename(columns=by_text))

    def grid_at(self, hour: Any) -> Grid:
        """The grid of one hour, for a dispatch that does not commit units.

        The thermal units' minimum outputs often add up to more than the load. So each may run
        from 0, at the convex hull of being off and being on.
        """
        hour = self.wind.forecast_at(hour).name
        return replace(self._uncommitted(self.renewables.loc[hour]), load=self.load.loc[hour])

    def day(self, times: pd.Index) -> Day:
        """The same over consecutive hours, with ramps and storage."""
        offered = self.renewables.loc[times]
        offered = offered.loc[:, offered.max() > 0]
        return Day(
            self._uncommitted(offered.max()),
            self.load.loc[times],
            storage=self.storage,
            available=offered.rename(columns=_RENEWABLE.format),
        )

    def _uncommitted(self, offered: pd.Series) -> Grid:
        offered = offered[offered > 0]
        free = pd.DataFrame({"bus": offered.index, "pmax": offered.to_numpy(), "ramp": np.inf})
        free.index = offered.index.map(_RENEWABLE.format)
        units = pd.concat([self.grid.units.assign(pmin=0.0), free]).fillna(0).rename_axis("unit")
        curves = (self._cost_from_zero(*group) for group in self.grid.segments.groupby("unit"))
        return replace(self.grid, units=units, segments=cost_segments(curves))

    def _cost_from_zero(self, unit: Any, segments: pd.DataFrame) -> tuple[Any, Any, Any]:
        segments = segments.round(6).drop_duplicates("slope")
        slopes, intercepts = segments["slope"].to_numpy(), segments["intercept"].to_numpy()
        pmin, pmax = self.grid.units.loc[unit, ["pmin", "pmax"]]
        outputs = np.r_[pmin, -np.diff(intercepts) / np.diff(slopes), pmax]
        outputs = np.unique(outputs[outputs > 0])
        costs = (intercepts[:, None] + slopes[:, None] * outputs).max(axis=0)
        cheapest = np.argmin(costs / outputs)
        return unit, np.r_[0, outputs[cheapest:]], np.r_[0, costs[cheapest:]]
