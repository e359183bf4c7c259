"""Two time series put on the same periods, with a count of the readings that this loses."""

from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

MOST_LOST_PERIODS = 0.3  # Of those that both tables cover. What is left may not be typical.
CLOCK_CHANGE = pd.Timedelta(hours=1)


def span(times: pd.DatetimeIndex) -> str:
    """The first and the last time, for a message."""
    if times.empty:
        return "over no time"
    return f"from {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M}"


def usual_step(times: pd.DatetimeIndex) -> pd.Timedelta:
    return times.to_series().diff().mode().iloc[0]


def on_clock(time: Any, zone: Any) -> pd.Timestamp:
    """`time` in a table's zone, which it is taken to be in unless it has an offset."""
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


def utc_notes(given: Any, taken: pd.Timestamp) -> list[str]:
    """Tables whose times have offsets are read in UTC, which their author may not expect."""
    if given is None or str(taken.tz) != "UTC" or pd.to_datetime(given, format="ISO8601").tz:
        return []
    return [
        f"Took the time as {taken:%Y-%m-%d %H:%M} UTC. For local time, give it an offset, as in "
        f"{taken:%Y-%m-%dT%H:%M}+02:00, or name the zone with --timezone."
    ]


def check_clocks(forecast: pd.DatetimeIndex, actual: pd.DatetimeIndex) -> None:
    """Refuse a Sunday of 23 hours that one table counts through, where the other skips an hour.

    Without a time zone, the rest of that day would pair each actual with the wrong forecast.
    """
    if forecast.tz is not None:
        return
    for skips, counts in ((forecast, actual), (actual, forecast)):
        early, late = _lone_missing_hours(skips), _lone_missing_hours(counts)
        days = early[early.hour <= 3].normalize().intersection(late[late.hour == 23].normalize())
        if len(days := days[days.day_of_week == 6]):
            raise InputError(
                f"The clocks seem to go forward on {days[0]:%Y-%m-%d}, and the tables number that "
                "day's hours differently. Give their zone (on the command line, with --timezone), "
                "which is UTC for clocks that never change."
            )


def _lone_missing_hours(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    hours = times.floor("h").unique()
    return hours[1:][hours[1:] - hours[:-1] == 2 * CLOCK_CHANGE] - CLOCK_CHANGE


def common_periods(*tables: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """The starts and ends of the coarser table's periods, continued over its gaps and ends.

    They follow the table's own times, since a period is longer or shorter where the clocks change.
    """
    times = max(tables, key=lambda times: (usual_step(times), times.diff().min()))
    step = usual_step(times)
    slack = min(CLOCK_CHANGE, step / 2)
    if (earlier := (times[0] - min(other[0] for other in tables)) // step) > 0:
        times = times.insert(0, times[0] - earlier * step)
    last = max(other[-1] for other in tables) + step + slack
    following = times[1:].append(pd.DatetimeIndex([last]))
    counts = np.maximum(np.ceil((following - times - slack) / step), 1).astype(int).to_numpy()
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = times.repeat(counts) + pd.TimedeltaIndex(within * step.to_timedelta64())
    return starts.rename(times.name), starts[1:].append(starts[-1:] + step)


def _period_of(times: pd.DatetimeIndex, starts: pd.DatetimeIndex) -> np.ndarray:
    """The position of the period that each time falls in, or -1 before the first."""
    return np.searchsorted(starts.to_numpy("M8[us]"), times.to_numpy("M8[us]"), "right") - 1


def average(
    table: pd.DataFrame,
    starts: pd.DatetimeIndex,
    ends: pd.DatetimeIndex,
    name: str,
    notes: list[str],
) -> pd.DataFrame:
    """Means over the periods. Those that the readings do not fill are blank."""
    own, period = usual_step(table.index), usual_step(starts)
    groups = table.groupby(_period_of(table.index, starts))
    means, counts = (each.reindex(range(len(starts))) for each in (groups.mean(), groups.count()))
    if own < period:
        notes.append(
            f"Averaged the {name} from {own.total_seconds() / 60:g} to "
            f"{period.total_seconds() / 60:g} minutes."
        )
        needed = ((ends - starts) // own).to_numpy()
    else:  # A reading that starts within a period belongs to another as well.
        needed = np.where(starts.isin(table.index), 1, np.inf)
    return means.where(counts.ge(needed, axis=0)).set_axis(starts)


def coverage(
    starts: pd.DatetimeIndex, forecast: pd.DataFrame, actual: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """By period and table, whether it has any reading, over the stretch that the tables share."""
    periods = {
        name: _period_of(table.dropna(how="all").index, starts)
        for name, table in (("forecast", forecast), ("actual", actual))
    }
    first = max(0, *(each[0] for each in periods.values()))
    last = min(each[-1] for each in periods.values())
    for name, each in periods.items():
        if outside := np.count_nonzero((each < first) | (each > last)):
            notes.append(f"Rows of the {name} beyond the other table's times: {outside:,}.")
    shared = np.arange(first, last + 1)
    return pd.DataFrame({k: np.isin(shared, each) for k, each in periods.items()}, starts[shared])


def check_losses(errors: pd.DataFrame, covered: pd.DataFrame, notes: list[str]) -> None:
    """Count the periods without a good reading, and refuse to go on with too few of the rest."""
    missing = errors.isna().any(axis=1).to_numpy()
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
    if not len(edges):
        return
    start, end = edges[np.diff(edges).argmax()]
    longest = f"The longest runs {span(errors.index[[start, end - 1]])}."
    gaps = f"in {len(edges)} gap{'s' * (len(edges) > 1)}"
    good, possible = np.count_nonzero(~missing), covered.sum().min()
    if possible - good > max(MOST_LOST_PERIODS * possible, 2):
        raise InputError(
            f"Only {good:,} of {possible:,} periods have a forecast and an actual for every farm; "
            f"{errors.count().idxmin()} has the fewest. The others lie {gaps}. {longest} Check "
            "that the tables' times match, drop that farm, or remove those rows."
        )
    notes.append(f"Periods without a reading: {missing.sum():,}, {gaps}. {longest}")
