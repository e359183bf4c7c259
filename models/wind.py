"""Wind history: forecasts and actuals, aligned by time and cleaned. Power is in MW."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .grid import abridge
from .periods import (
    average,
    check_clocks,
    check_losses,
    common_periods,
    coverage,
    on_clock,
    span,
    usual_step,
)

METER_TOLERANCE = 0.05  # Of capacity. An idle farm draws power, and a full one can overshoot.
MOST_BAD_READINGS = 0.1  # A larger share points to a wrong unit or capacity, not a bad meter.
SPIKE = 3  # A reading above this many times the 99th percentile is not taken for the capacity.
FEWEST_DISTINCT = 10  # A day with fewer distinct errors, such as a calm one, can recur by chance.
ENOUGH_TO_COMPARE = 48  # Periods. Over fewer, a poor forecast can look like a wrong unit.
GROSS_BIAS = 2  # A real forecast can be off by half as much again on average, but hardly twofold.


@dataclass(frozen=True, eq=False, repr=False)
class WindHistory:
    """Each farm's forecasts and forecast errors, as `align_wind` returns them.

    Attributes:
        forecast: By time and farm, including times that have no actual yet.
        errors: Actual minus forecast, at the times where every farm has a good reading.
        capacity: By farm.
        notes: What was averaged, corrected or left out.
        capacity_guessed: Whether the largest readings stand in for the capacities.
    """

    forecast: pd.DataFrame
    errors: pd.DataFrame
    capacity: pd.Series
    notes: tuple[str, ...] = ()
    capacity_guessed: bool = False

    def __repr__(self) -> str:
        size = f"{len(self.capacity)} farms, {len(self.errors):,} readings"
        return "\n  ".join([f"WindHistory({size}, {span(self.errors.index)})", *self.notes])

    def total(self) -> "WindHistory":
        """All farms as one, named "total"."""
        forecast, errors = (
            table.sum(axis=1).to_frame("total") for table in (self.forecast, self.errors)
        )
        capacity = pd.Series({"total": self.capacity.sum()})
        return replace(self, forecast=forecast, errors=errors, capacity=capacity)

    def bounds(self, forecast: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The possible errors under each row of `forecast`. A guessed capacity is no bound."""
        return -forecast, (np.inf if self.capacity_guessed else self.capacity) - forecast

    def before(self, time: Any, days: int | None = None) -> "WindHistory":
        """The errors known at `time`: all, or those of the latest `days` days with readings."""
        past = self.errors[self.errors.index < self.timestamp(time)]
        return replace(self, errors=past.iloc[len(past) - self._count(days, len(past)) :])

    def since(self, time: Any, days: int | None = None) -> "WindHistory":
        """The errors from `time` on: all, or those of the next `days` days with readings."""
        future = self.errors[self.errors.index >= self.timestamp(time)]
        return replace(self, errors=future.iloc[: self._count(days, len(future))])

    def forecast_at(self, time: Any) -> pd.Series:
        time = self.timestamp(time)
        if time not in self.forecast.index:
            raise InputError(
                f"There is no complete forecast for {time:%Y-%m-%d %H:%M}. "
                f"Choose a time in the forecast table, which runs {span(self.forecast.index)}."
            )
        return self.forecast.loc[time]

    def timestamp(self, time: Any) -> pd.Timestamp:
        """`time` on the tables' clock, which it is taken to be on unless it has an offset."""
        return on_clock(time, self.forecast.index.tz)

    def _count(self, days: int | None, available: int) -> int:
        if days is None:
            return available
        if days <= 0:
            raise InputError(f"The window is {days} days long. Give at least 1.")
        return min(round(pd.Timedelta(days=days) / usual_step(self.forecast.index)), available)


def align_wind(
    forecast: pd.DataFrame,
    actual: pd.DataFrame,
    capacity: Mapping[Any, float] | pd.Series | None = None,
) -> WindHistory:
    """Match two tables that have a time index and one column per farm.

    The finer table is averaged over the periods of the coarser, each of which starts at its time.

    Args:
        capacity: By farm; it selects the columns. By default, each farm's largest reading.
    """
    notes: list[str] = []
    farms = forecast.columns if capacity is None else pd.Series(capacity).index
    forecast = _checked_table(forecast, farms, "forecast")
    actual = _checked_table(actual, farms, "actual")
    if (forecast.index.tz is None) != (actual.index.tz is None):
        raise InputError(
            "Only one of the forecast and actual tables states its time zone. "
            "Give the other's zone (on the command line, with --timezone)."
        )
    if forecast.index.tz is not None:
        actual = actual.tz_convert(forecast.index.tz)
    usual = {"forecast": _usual_peaks(forecast), "actual": _usual_peaks(actual)}
    given = None if capacity is None else _checked_capacity(capacity)
    for name, peaks in usual.items():
        _check_unit(peaks, given, name)
    if given is None:
        largest = _largest_readings(forecast, actual, np.fmax(*usual.values()), notes)
    capacity = _checked_capacity(largest) if given is None else given
    check_clocks(forecast.index, actual.index)
    starts, ends = common_periods(forecast.index, actual.index)
    spans = f"The forecast runs {span(forecast.index)}, and the actual {span(actual.index)}."
    covered = coverage(starts, forecast, actual, notes)
    forecast, actual = (
        average(_without_impossible(table, capacity, name, notes), starts, ends, name, notes)
        for name, table in (("forecast", forecast), ("actual", actual))
    )
    errors = (actual - forecast).dropna()
    if errors.empty:
        raise InputError(
            "The forecast and actual tables do not overlap: at no time do both have a reading for "
            f"every farm. {spans} Give tables of the same period, on the same clock."
        )
    check_losses((actual - forecast)[covered.index[0] : covered.index[-1]], covered, notes)
    _check_errors(errors, forecast)
    if given is not None and len(errors) >= ENOUGH_TO_COMPARE:
        _check_percentages(forecast.loc[errors.index], actual.loc[errors.index], given, notes)
    errors = _drop_repeated_days(errors, notes)
    return WindHistory(forecast.dropna(), errors, capacity, tuple(notes), given is None)


def _checked_table(table: pd.DataFrame, farms: pd.Index, name: str) -> pd.DataFrame:
    if not isinstance(table.index, pd.DatetimeIndex) or table.index.hasnans or len(table) < 2:
        raise InputError(f"The {name} table needs a time on each row, and at least two rows.")
    table = table.sort_index()
    step = table.index.diff().median()
    if step >= pd.Timedelta(seconds=59):  # A spreadsheet's times drift off the hour.
        unit = "min" if step > pd.Timedelta(minutes=4) else "s"
        clock = table.index.tz_localize(None)
        table = table.set_axis(table.index + (clock.round(unit) - clock))
    if table.index.has_duplicates:
        raise InputError(
            f"The {name} table has {table.index[table.index.duplicated()][0]} more than once. "
            "Drop the copy, or give the time zone if the clocks went back then."
        )
    if len(missing := farms.difference(table.columns)):
        raise InputError(
            f"The {name} table has no column for {abridge(missing)}. "
            f"Its columns are {abridge(table.columns)}: name the farms after them."
        )
    table = table[farms].apply(pd.to_numeric, errors="coerce").astype(float)
    if len(empty := farms[table.isna().all()]):
        raise InputError(f"The {name} table has no numbers for {abridge(empty)}. Drop that farm.")
    return table


def _usual_peaks(table: pd.DataFrame) -> pd.Series:
    """The 99th percentile of the distinct values, which a spike or a frequent code cannot move."""
    return table.apply(lambda column: column.drop_duplicates().quantile(0.99, "lower"))


def _check_unit(peaks: pd.Series, capacity: pd.Series | None, name: str) -> None:
    """Refuse shares of capacity, which would pass for the MW of a farm that is nearly idle."""
    is_share = (peaks > 0) & (peaks <= 1 + METER_TOLERANCE)
    if capacity is None:
        wrong, top = is_share & is_share.all(), 1
    # Percentages: every farm peaks just under 100, though one is far larger than that.
    elif peaks.between(90, 100).all() and capacity.max() >= 250:
        wrong, top = capacity >= 250, 100
    else:
        wrong, top = is_share & (capacity >= 2), 1
    if wrong.any():
        raise InputError(
            f"The {name} of {abridge(wrong.index[wrong])} stays within 0 to {top}, like a capacity "
            f"factor, but the unit must be MW. Multiply it by the capacity{' / 100' * (top > 1)}. "
            f"If it is in MW, give the farm a capacity near {top} MW."
        )


def _largest_readings(
    forecast: pd.DataFrame, actual: pd.DataFrame, usual: pd.Series, notes: list[str]
) -> pd.Series:
    """Stand-ins for the capacities."""
    largest = np.fmax(*(table[table <= SPIKE * usual].max() for table in (forecast, actual)))
    listed = abridge(f"{farm} {value:g}" for farm, value in largest.items())
    notes.append(f"No capacities were given, so the largest readings stand in: {listed} MW.")
    return largest


def _checked_capacity(given: Mapping[Any, float] | pd.Series) -> pd.Series:
    capacity = pd.to_numeric(pd.Series(given, name="capacity"), errors="coerce").astype(float)
    if len(wrong := capacity[~(np.isfinite(capacity) & (capacity > 0))]):
        raise InputError(f"Give {abridge(wrong.index)} a capacity above 0 MW.")
    return capacity


def _without_impossible(
    table: pd.DataFrame, capacity: pd.Series, name: str, notes: list[str]
) -> pd.DataFrame:
    """Blank the impossible readings, and move those just outside the range into it."""
    excess = np.maximum(-table, table - capacity) / capacity
    bad = excess > METER_TOLERANCE
    for farm in table.columns[bad.any()]:
        count, worst = bad[farm].sum(), excess[farm].idxmax()
        finding = (
            f"{count} {name} reading{'s' * int(count > 1)} of {farm} outside 0 to "
            f"{capacity[farm]:g} MW (the worst: {table.at[worst, farm]:g} at "
            f"{worst:%Y-%m-%d %H:%M})"
        )
        if count > MOST_BAD_READINGS * table[farm].count():
            raise InputError(
                f"Found {finding}. Check its capacity, and that the table is in MW. If that is a "
                "code for a missing value, blank it (on the command line, name it with --missing)."
            )
        notes.append(f"Left out {finding}.")
    if slight := int(((excess > 0) & ~bad).sum().sum()):
        notes.append(f"Moved {slight:,} {name} readings just below 0 or above capacity onto it.")
    return table.mask(bad).clip(0, capacity, axis=1)


def _check_errors(errors: pd.DataFrame, forecast: pd.DataFrame) -> None:
    """Refuse errors that are all zero, since no forecast of a running farm is perfect."""
    is_exact = (errors == 0).all()
    if len(wrong := errors.columns[is_exact & (is_exact.all() | (forecast.nunique() > 1))]):
        raise InputError(
            f"Every error of {abridge(wrong)} is zero: its forecast and actual are the same "
            "numbers. Give different tables or, where one file holds both, name the two columns "
            "in the farms table under forecast_column and actual_column."
        )


def _check_percentages(
    forecast: pd.DataFrame, actual: pd.DataFrame, capacity: pd.Series, notes: list[str]
) -> None:
    """Look for a table that matches the other far better as percentages of capacity than as MW.

    So does a biased forecast in MW, which only gets a note. A refusal takes more: readings that top
    out at 100, or tables that move together and differ by more than a bias could explain.
    """
    misfit, factor = (actual - forecast).abs().mean(), capacity / 100
    covariance = ((actual - actual.mean()) * (forecast - forecast.mean())).mean()
    move_together = covariance > actual.std() * forecast.std() / 2
    is_gross = move_together & ~factor.between(1 / GROSS_BIAS, GROSS_BIAS, "neither")
    for name, table, other in (("forecast", forecast, actual), ("actual", actual, forecast)):
        scaled = table * factor
        fits = (scaled - other).abs().mean() < misfit / 2
        fits &= (scaled.mean() / other.mean()).between(0.85, 1.15)
        fits &= table.max() <= 100 * (1 + METER_TOLERANCE)
        tops_out = _usual_peaks(table) >= 100 * (1 - METER_TOLERANCE)
        if len(wrong := capacity.index[fits & (tops_out | is_gross)]):
            raise InputError(
                f"The {name} of {abridge(wrong)} matches the other table only as a percentage of "
                "capacity, but the unit must be MW. Multiply it by the capacity / 100. If it is "
                "in MW, leave the capacities out."
            )
        if fits.any():
            notes.append(
                f"Took the {name} of {abridge(capacity.index[fits])} as MW, though it would match "
                "the other table better as a percentage of capacity. Check its unit."
            )


def _drop_repeated_days(errors: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A day pasted twice would count twice, and could sit on both sides of a split."""
    dates = errors.index.tz_localize(None).normalize()
    varied = {
        date: day.to_numpy().tobytes()
        for date, day in errors.groupby(dates)
        if len(np.unique(day)) >= FEWEST_DISTINCT
    }
    contents = pd.Series(varied, dtype=object)
    if len(copies := contents.index[contents.duplicated()]):
        notes.append(
            f"Left out {len(copies)} days that repeat earlier ones exactly: "
            f"{abridge(copies.strftime('%Y-%m-%d'), 3)}."
        )
    return errors[~dates.isin(copies)]
