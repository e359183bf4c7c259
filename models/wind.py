"""Wind history: forecasts and actuals, aligned by time and cleaned. Power is in MW."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .grid import abridge

METER_TOLERANCE = 0.05  # Of capacity. An idle farm draws power, and a full one can overshoot.
MOST_BAD_READINGS = 0.1  # A larger share points to a wrong unit or capacity, not a bad meter.
SPIKE = 3  # Times the 99th percentile, for a farm of unknown capacity.


@dataclass(frozen=True, eq=False, repr=False)
class WindHistory:
    """What `align_wind` returns.

    Attributes:
        forecast: By time and farm, including times that have no actual yet.
        errors: Actual minus forecast, at the times where every farm has a good reading.
        capacity: By farm.
        notes: What was averaged, corrected or left out.
    """

    forecast: pd.DataFrame
    errors: pd.DataFrame
    capacity: pd.Series
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"{len(self.capacity)} farms, {len(self.errors):,} readings"
        return "\n  ".join([f"WindHistory({size}, {span(self.errors.index)})", *self.notes])

    def total(self) -> "WindHistory":
        """All farms as one, named "total"."""
        forecast, errors = (
            table.sum(axis=1).to_frame("total") for table in (self.forecast, self.errors)
        )
        return WindHistory(forecast, errors, pd.Series({"total": self.capacity.sum()}), self.notes)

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
        zone = self.forecast.index.tz
        try:
            stamp = pd.to_datetime(time, format="ISO8601")
            if pd.isna(stamp) or (stamp.tz and not zone):
                raise ValueError(time)
            return stamp.tz_convert(zone) if stamp.tz else stamp.tz_localize(zone)
        except (TypeError, ValueError):
            raise InputError(
                f"Cannot read the time {time!r}. Write it as 2020-08-26T14:00, with an offset "
                "only if the tables have a time zone, and always where the clocks change."
            ) from None

    def _count(self, days: int | None, available: int) -> int:
        if days is None:
            return available
        if days <= 0:
            raise InputError(f"The window is {days} days long. Give at least 1.")
        return min(round(pd.Timedelta(days=days) / _step(self.forecast.index)), available)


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
    forecast, actual = _checked(forecast, farms, "forecast"), _checked(actual, farms, "actual")
    if (forecast.index.tz is None) != (actual.index.tz is None):
        raise InputError(
            "Only one of the forecast and actual tables states its time zone. "
            "Give the other's zone (on the command line, with --timezone)."
        )
    if forecast.index.tz is not None:
        actual = actual.tz_convert(forecast.index.tz)
    if capacity is None:
        capacity = _largest_readings(forecast, actual, notes)
    capacity = _checked_capacity(capacity)
    forecast = _screen(forecast, capacity, "forecast", notes)
    actual = _screen(actual, capacity, "actual", notes)
    forecast = _average(forecast, actual.index, "forecast", notes)
    actual = _average(actual, forecast.index, "actual", notes)
    errors = (actual - forecast).dropna()
    if errors.empty:
        raise InputError(
            "The forecast and actual tables do not overlap: at no time do both have a reading for "
            f"every farm. The forecast runs {span(forecast.index)}, and the actual "
            f"{span(actual.index)}. Give tables of the same period, on the same clock."
        )
    _note_gaps(
        errors.index, forecast.index.intersection(actual.index), _step(forecast.index), notes
    )
    errors = _drop_repeated_days(errors, notes)
    return WindHistory(forecast.dropna(), errors, capacity, tuple(notes))


def span(times: pd.DatetimeIndex) -> str:
    if times.empty:
        return "over no time"
    return f"from {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M}"


def _step(times: pd.DatetimeIndex) -> pd.Timedelta:
    return times.to_series().diff().mode().iloc[0]


def _checked(table: pd.DataFrame, farms: pd.Index, name: str) -> pd.DataFrame:
    if not isinstance(table.index, pd.DatetimeIndex) or table.index.hasnans or len(table) < 2:
        raise InputError(f"The {name} table needs a time on each row, and at least two rows.")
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
    table = table[farms].apply(pd.to_numeric, errors="coerce").astype(float).sort_index()
    if len(empty := farms[table.isna().all()]):
        raise InputError(f"The {name} table has no numbers for {abridge(empty)}. Drop that farm.")
    return table


def _largest_readings(forecast: pd.DataFrame, actual: pd.DataFrame, notes: list[str]) -> pd.Series:
    """Stand-ins for the capacities, which a spike or a code such as 9999 must not set."""
    usual = np.fmax(*(table.quantile(0.99, interpolation="lower") for table in (forecast, actual)))
    largest = np.fmax(*(table[table <= SPIKE * usual].max() for table in (forecast, actual)))
    listed = abridge(f"{farm} {value:g}" for farm, value in largest.items())
    notes.append(f"No capacities were given, so the largest readings stand in: {listed} MW.")
    return largest


def _checked_capacity(given: Mapping[Any, float] | pd.Series) -> pd.Series:
    capacity = pd.to_numeric(pd.Series(given, name="capacity"), errors="coerce").astype(float)
    if len(wrong := capacity[~(np.isfinite(capacity) & (capacity > 0))]):
        raise InputError(f"Give {abridge(wrong.index)} a capacity above 0 MW.")
    return capacity


def _screen(table: pd.DataFrame, capacity: pd.Series, name: str, notes: list[str]) -> pd.DataFrame:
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
            raise InputError(f"Found {finding}. Check its capacity, and that the table is in MW.")
        notes.append(f"Left out {finding}.")
    if slight := int(((excess > 0) & ~bad).sum().sum()):
        notes.append(f"Moved {slight:,} {name} readings just below 0 or above capacity onto it.")
    return table.mask(bad).clip(0, capacity, axis=1)


def _average(
    table: pd.DataFrame, other: pd.DatetimeIndex, name: str, notes: list[str]
) -> pd.DataFrame:
    """Means over the other table's periods, where they are longer. Incomplete ones are blank."""
    own, period = _step(table.index), _step(other)
    if own >= period:
        return table
    notes.append(
        f"Averaged the {name} from {own.total_seconds() / 60:g} to "
        f"{period.total_seconds() / 60:g} minutes."
    )
    groups = table.resample(pd.offsets.Second(int(period.total_seconds())), origin=other[0])
    return groups.mean().where(groups.count() >= period // own)


def _note_gaps(
    good: pd.DatetimeIndex, shared: pd.DatetimeIndex, step: pd.Timedelta, notes: list[str]
) -> None:
    """Count the periods without a good reading, over the stretch that the tables share."""
    times = good.union([shared.min() - step, shared.max() + step])
    missing = np.round((times[1:] - times[:-1]) / step).astype(int) - 1
    if len(gaps := missing[missing > 0]):
        start, end = times[missing.argmax()] + step, times[missing.argmax() + 1] - step
        notes.append(
            f"Periods without a reading: {sum(gaps):,}, in {len(gaps)} gap{'s' * (len(gaps) > 1)}. "
            f"The longest runs {span(pd.DatetimeIndex([start, end]))}."
        )


def _drop_repeated_days(errors: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A day pasted twice would count twice, and could sit on both sides of a split."""
    dates = errors.index.tz_localize(None).normalize()
    # Days with few distinct errors, such as calm ones, can repeat by chance.
    varied = {
        date: day.to_numpy().tobytes()
        for date, day in errors.groupby(dates)
        if len(np.unique(day)) >= 10
    }
    contents = pd.Series(varied, dtype=object)
    if len(copies := contents.index[contents.duplicated()]):
        notes.append(
            f"Left out {len(copies)} days that repeat earlier ones exactly: "
            f"{abridge(copies.strftime('%Y-%m-%d'), 3)}."
        )
    return errors[~dates.isin(copies)]
