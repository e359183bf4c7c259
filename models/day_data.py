"""What a day's dispatch takes: a grid with its load, ramps and storage, step by step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ccopt import InputError, SampleError

from .grid import COST_COLUMNS, Floats, Grid, abridge
from .storage import checked_storage

HOUR = pd.Timedelta(hours=1)
_MOST_HOURS = 31 * 24


class Day:
    """A grid over a run of equal steps, which need not add up to 24 hours.

    Args:
        grid: A unit's `ramp`, where the column is there, limits its change in MW per hour,
            and the first step's from its `initial_output`, where that is given too.
        load: In MW, by step and bus. A Series is the total, shared out as in the grid.
        storage: By battery: `bus`, `power` (MW), `energy` (MWh), and the round-trip `efficiency`,
            or `charge_efficiency` and `discharge_efficiency`. Optional are `charge_power`,
            `max_reserve` and, in MWh, `minimum` (0), `initial` (half full) and the least `final`
            charge (the initial).
        available: By step, for some units, the MW that take the place of `pmax`.
        step_hours: By default that of the load's times, or else 1.
        notes: On the data, for the report.

    Attributes:
        grid: With the batteries as its last units.
        pmin, pmax: By step and unit.
    """

    def __init__(
        self,
        grid: Grid,
        load: pd.DataFrame | pd.Series,
        *,
        storage: pd.DataFrame | None = None,
        available: pd.DataFrame | None = None,
        step_hours: float | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.notes = tuple(notes)
        self.load, self.storage = _checked_load(load, grid), checked_storage(storage)
        self.times = self.load.index
        self.step_hours = _step_hours(self.times, step_hours)
        self.grid = _with_batteries(grid, self.storage, self.step_hours)
        units = self.grid.units
        self.pmin, self.pmax = (
            np.tile(units[side].to_numpy(float), (len(self), 1)) for side in ("pmin", "pmax")
        )
        if available is not None:
            offered = self.by_step(available, available.columns, "available")
            if len(unknown := available.columns.difference(grid.units.index)):
                raise InputError(f"available names {abridge(unknown)}, which are not units.")
            self.pmax[:, units.index.get_indexer(available.columns)] = offered
            if len(wrong := units.index[(self.pmax < self.pmin).any(axis=0)]):
                raise InputError(f"available is below the pmin of {abridge(wrong)}. Raise it.")

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        steps = f"{len(self)} steps of {self.step_hours:g} h"
        return f"Day({self.grid.name}: {steps}, {len(self.storage)} batteries)"

    @property
    def is_battery(self) -> NDArray[np.bool_]:
        return np.asarray(self.grid.units.index.isin(self.storage.index))

    @property
    def ramps(self) -> Floats:
        """The most that each unit can change from one step to the next."""
        return np.asarray(self.grid.units["ramp"].to_numpy(float) * self.step_hours)

    def name_of(self, step: int) -> str:
        time = self.times[step]
        is_time = isinstance(time, pd.Timestamp)
        return f"{time:%Y-%m-%d %H:%M %Z}".rstrip() if is_time else f"step {time}"

    def grid_at(self, step: int) -> Grid:
        units = self.grid.units.assign(pmax=self.pmax[step])
        return replace(self.grid, load=self.load.iloc[step], units=units)

    def by_step(self, table: Any, columns: pd.Index, name: str) -> Floats:
        """The numbers of a table that has a row for each step."""
        if isinstance(table, pd.DataFrame):
            has_times = isinstance(table.index, pd.DatetimeIndex)
            is_matched = has_times and isinstance(self.times, pd.DatetimeIndex)
            table = table.reindex(self.times if is_matched else None, columns=columns)
            table = table.apply(pd.to_numeric, errors="coerce")
        values = np.asarray(table, float)
        if values.shape != (len(self), len(columns)) or not np.isfinite(values).all():
            raise InputError(
                f"{name} needs a number for each of the load's {len(self)} steps, from "
                f"{self.name_of(0)} on, in a column for each of {abridge(columns)}."
            )
        return values


def steps_from(start: pd.Timestamp, hours: float, step: pd.Timedelta) -> pd.DatetimeIndex:
    """The hours are elapsed ones, so a day on which the clocks change has 23 or 25."""
    if not 0 < hours <= _MOST_HOURS:
        raise InputError(f"A day cannot have {hours} hours. Give from 1 to {_MOST_HOURS}.")
    if hours * HOUR % step:
        raise InputError(
            f"{hours} hours are no whole number of the tables' steps of {step / HOUR:g} h. "
            "Give a multiple of the step."
        )
    return pd.date_range(start, periods=hours * HOUR // step, freq=step, name="time")


def checked_errors(errors: Any, shape: tuple[int, ...]) -> Floats:
    """Runs of errors, each of this shape: steps by farms."""
    try:
        values = np.asarray(errors, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape[1:] != shape or not len(values) or not np.isfinite(values).all():
        raise SampleError(
            f"errors needs finite numbers, in the shape (samples, {shape[0]} steps, {shape[1]} "
            f"farms) with at least one sample. Its shape is {values.shape}."
        )
    return values


def _checked_load(load: Any, grid: Grid) -> pd.DataFrame:
    if isinstance(load, pd.Series):
        if grid.load.sum() <= 0:
            raise InputError(f"{grid.name} has no load to share a total by. Give it by bus.")
        total = pd.to_numeric(load, errors="coerce")
        load = pd.DataFrame(
            np.outer(total, grid.load / grid.load.sum()), load.index, grid.load.index
        )
    if not isinstance(load, pd.DataFrame) or load.empty:
        raise InputError("load must be a DataFrame by step and bus, or a Series of totals, in MW.")
    grid.locate(load.columns.to_series(), "The load of column")
    if len(missing := grid.load.index[grid.load != 0].difference(load.columns)):
        raise InputError(
            f"The load has no column for buses {abridge(missing)}, which have load in {grid.name}. "
            "Give each a column, or give only the total."
        )
    load = load.apply(pd.to_numeric, errors="coerce").astype(float)
    if len(wrong := load.index[~np.isfinite(load).all(axis=1)]):
        raise InputError(f"The load is missing at {abridge(wrong)}. Fill it in.")
    return load.reindex(columns=grid.load.index, fill_value=0.0).rename_axis("time")


def _step_hours(times: pd.Index, given: float | None) -> float:
    is_timed = isinstance(times, pd.DatetimeIndex) and len(times) > 1
    steps = np.asarray((times[1:] - times[:-1]) / HOUR) if is_timed else np.zeros(0)
    hours = given if given is not None else steps[0] if is_timed else 1.0
    if times.has_duplicates or not 0 < hours < np.inf or not np.allclose(steps, hours):
        raise InputError(
            "The load's times must rise in equal steps, of step_hours if that is given. "
            "Where the clocks change, give them their time zone."
        )
    return float(hours)


def _beyond(units: pd.DataFrame, fault: str) -> str:
    initial, low, high = units[["initial_output", "pmin", "pmax"]].iloc[0]
    return (
        f"The initial_output of unit {units.index[0]}, {initial:g} MW, {fault} its limits of "
        f"{low:g} to {high:g} MW. Correct it, or leave it blank."
    )


def _with_batteries(grid: Grid, storage: pd.DataFrame, step_hours: float) -> Grid:
    optional = grid.units.reindex(columns=["ramp", "initial_output"]).astype(float)
    units = grid.units.assign(**optional.fillna({"ramp": np.inf}))
    if len(wrong := units.index[units["ramp"] < 0]):
        raise InputError(f"Units {abridge(wrong)} have a negative ramp. Give inf for no limit.")
    initial = units["initial_output"]
    if len(wrong := units[(initial < units["pmin"].clip(upper=0)) | (initial > units["pmax"])]):
        raise InputError(_beyond(wrong, "lies outside"))
    # A unit may be starting up, if it can reach its least output within the first step.
    if len(wrong := units[initial + step_hours * units["ramp"] < units["pmin"]]):
        raise InputError(_beyond(wrong, "is more than one step's ramp below"))
    if not len(storage):
        return replace(grid, units=units)
    grid.locate(storage["bus"], "Storage")
    if len(shared := storage.index.intersection(units.index)):
        raise InputError(f"{abridge(shared)} names both a unit and a battery. Rename the battery.")
    batteries = pd.DataFrame(
        {"bus": storage["bus"], "pmin": -storage["charge_power"], "pmax": storage["power"]}
        | {"max_reserve": storage["max_reserve"], "ramp": np.inf}
        | dict.fromkeys(COST_COLUMNS, 0.0)
    )
    return replace(grid, units=pd.concat([units, batteries]).rename_axis("unit"))
