"""Which columns tell the time, and when each row's period starts."""

import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ccopt.data.errors import InputError
from ccopt.tables.grid import mostly
from ccopt.tables.times import CLOCK, MOMENT, counted_times, parse_times, stated_zone

if TYPE_CHECKING:
    from ccopt.tables.table import Table

_CALENDAR = (("year", "jahr"), ("month", "monat"), ("day", "tag"))
_HOURS = ("hour", "period", "hour ending", "he", "hr", "stunde", "interval")
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "datum", "zeit", "epoch", "hour ending")
_ENDING = r"(\b|_|hour|time|interval|period)(end(ing|e|time)?|he|bis|fin)(\b|_)"
_PERIODS_PER_DAY = np.array([24, 48, 96, 144, 288, 1440])
_SERIAL = r"\d{5}([.,]\d+)?|1\d{9}(\d{3})?(\.\d*)?|\d{9}"
_HOUR, _NONE = pd.Timedelta(hours=1), pd.Timedelta(0)


def find_time_columns(table: "Table") -> tuple[str, ...]:
    """A column of moments; or those of the date, then those of the time of day."""
    if table.options.time_column:
        return tuple(map(table.column, table.options.time_column))
    holds = partial(_holds, table)
    hour = [name for name in (table.find(*_HOURS), table.find("minute")) if name]
    named = table.find(*_TIME_NAMES)
    dated = [n for n in table.columns if holds(n, MOMENT) and (n == named or not holds(n, r"\d+"))]
    if dated:
        first = next((name for name in dated if "utc" in name.lower()), dated[0])
        if re.search(r"[ T](?!0?0:00)\d+:", " ".join(table.first_cells(first))):
            return (first,)
        clocks = [name for name in table.columns if holds(name, CLOCK)]
        counts = (n for n in table.columns if " 21 22 23 " in " ".join(table.first_cells(n)))
        hour = hour or [n for n in counts if table.text(n).count("1") > 1][:1]  # Anew each day.
        return (first, *(clocks[:1] or [n for n in hour if n != first]))
    calendar = [name for aliases in _CALENDAR if (name := table.find(*aliases))]
    if len(calendar) == len(_CALENDAR):
        return (*calendar, *hour)
    return (named,) if named and holds(named, _SERIAL) else ()


def read_times(table: "Table") -> pd.DatetimeIndex:
    if not (names := table.time_columns()):
        raise InputError(f"{table.name} has no column of dates. Add one, or give --time-column.")
    heading = " ".join(table.headings[name] for name in names).lower()
    zone = stated_zone(heading) or table.options.timezone
    is_ending = bool(re.search(_ENDING, heading))
    refuse = partial(table.refuse, names[0])
    split = 3 if len(names) > 2 and _holds(table, names[0], r"\d{4}") else 1
    cells, clock = pc.binary_join_element_wise(*map(table.cells, names[:split]), "-"), names[split:]
    is_counted = clock and _holds(table, clock[0], r"\d+(\.0*)?")
    if clock and not is_counted:
        hours = pc.replace_substring_regex(table.cells(clock[0]), " ?[-–] ?", " - ")
        cells = pc.replace_substring_regex(cells, r"[ T]00:00(:00[.0]*)?$", "")
        cells = pc.binary_join_element_wise(cells, hours, " ")
    if _holds(table, names[0], _SERIAL):
        times, is_interval = counted_times(table.numbers(names[:1])[names[0]].values), False
        refuse(times.isna(), "{} is not a time. Correct it.")
    else:
        times, is_interval = parse_times(cells, table.options.date_order, refuse)
    step = times.round("s").unique().sort_values().diff().median()
    if step >= _HOUR / 60:  # A spreadsheet's times drift off the hour.
        unit = "min" if step > _HOUR / 15 else "s"
        times, step = times.round(unit), step.round(unit)
    if is_counted:
        elapsed = _period_starts(table, clock, is_ending)
        readings = [(times + elapsed, _NONE), (times, elapsed)]
    else:
        is_ending |= " 24:00" in str(cells[-1]) and times[0] - step == times[0].floor("D")
        readings = [(times, _NONE)]
        if is_ending and step < 24 * _HOUR and not is_interval:
            step = min(step, _HOUR) if "hour" in heading else step
            if clock:  # 00:00 may close the date that it stands beside.
                times += pd.to_timedelta(1 * (times.diff() == step - 24 * _HOUR), unit="D")
            table.notes.append(f"Read the times of {table.name} as the ends of their periods.")
            readings = [(times - step, _NONE), (times, -step)]
    if times.tz or not zone:
        return readings[0][0]
    # Where the clocks change, files count in either way. Only one leaves no gap or double.
    placed = [_localize(local, zone) + shift for local, shift in readings]
    best = max(placed, key=lambda times: (times.nunique(), -times.dropna().diff().nunique()))
    refuse(best.isna(), f"{{}} does not exist in {zone}. Check --timezone: the file may keep UTC.")
    return best


def _localize(local: pd.DatetimeIndex, zone: object) -> pd.DatetimeIndex:
    """Clock times as UTC. A repeated hour is told apart by its order."""
    is_summer = ~local.duplicated(keep="first" if local[0] <= local[-1] else "last")
    return local.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT").tz_convert("UTC")


def _holds(table: "Table", name: str, pattern: str) -> bool:
    return mostly([re.fullmatch(f"(?i){pattern}", cell) for cell in table.first_cells(name)])


def _period_starts(table: "Table", names: tuple[str, ...], is_ending: bool) -> pd.TimedeltaIndex:
    """The time since midnight, from the number of the period and perhaps the minute."""
    counts = table.numbers(names, screen=False).to_numpy()
    periods, last = counts[:, 0], counts[:, 0].max()
    per_day = _PERIODS_PER_DAY[np.argmax(last <= _PERIODS_PER_DAY * 25 / 24)]
    unclear = (periods > 25) & (abs(last / per_day - 1) > 0.05)
    table.refuse(names[0], unclear, "the periods' length is not clear. Give times, such as 14:15.")
    from_one = periods.min() and (last >= per_day or is_ending or "period" in names[0].lower())
    minutes = (periods - bool(from_one)) * 1440 / per_day + counts[:, 1:].sum(axis=1)
    return pd.to_timedelta(minutes, unit="min")
