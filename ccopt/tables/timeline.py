"""Which columns tell the time, and when each row's period starts."""

import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ccopt.data.errors import InputError

from .grid import mostly
from .times import CLOCK, MOMENT, counted_times, parse_times, stated_zone

if TYPE_CHECKING:
    from .table import Table

_CALENDAR = (("year", "jahr"), ("month", "monat"), ("day", "tag"))
_HOURS = ("hour", "period", "hour ending", "he", "hr", "stunde", "interval")
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "datum", "zeit", "epoch", "hour ending")
_ENDING = r"(\b|_|hour|time|interval|period)(end(ing|e|time)?|he|bis|fin)(\b|_)"
_PERIODS_PER_DAY = np.array([24, 48, 96, 144, 288, 1440])
_SERIAL = r"\d{5}([.,]\d+)?|1\d{9}(\d{3})?(\.\d*)?|\d{9}"  # Excel days, or Unix time.
_COUNT = r"\D{0,3}(\d+)(?:\.0*|\D| ?- ?\d+)?"  # As in 2, HE02, 02X or 01 - 02.
_EVENING = r"21 \D*(22\D+)+23"  # Tells a column of hours, whatever its name.
_HOUR, _DAY, _NONE = pd.to_timedelta(["1h", "24h", "0h"])


def find_time_columns(table: "Table") -> tuple[str, ...]:
    """A column of moments; or those of the date, then those of the time of day."""
    if table.options.time_column:
        return tuple(map(table.column, table.options.time_column))
    holds = partial(_holds, table)
    hour = [name for name in (table.find(*_HOURS), table.find("minute")) if name]
    interval = table.find("interval")
    if (
        interval
        and len(hour) == 1
        and hour != [interval]
        and len({*table.first_cells(interval)}) > 1
    ):
        hour.append(interval)
    named = table.find(*_TIME_NAMES)
    dated = [n for n in table.columns if holds(n, MOMENT) and (n == named or not holds(n, r"\d+"))]
    if dated:
        first = next((name for name in dated if "utc" in name.lower()), dated[0])
        days = table.first_cells(first)
        if re.search(r"[ T](?!0?0:00)\d+:", " ".join(days)):
            return (first,)
        clocks = [name for name in table.columns if holds(name, CLOCK)]
        counts = (n for n in table.columns if re.search(_EVENING, " ".join(table.first_cells(n))))
        hour = hour or [*counts][:1] * (len({*days}) < len(days))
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
    is_counted = clock and _holds(table, clock[0], _COUNT)
    if clock and not is_counted:
        cells = pc.replace_substring_regex(cells, r"[ T]00:00(:00[.0]*)?$", "")
        cells = pc.binary_join_element_wise(cells, table.cells(clock[0]), " ")
    # 00:00-00:15 is an interval. As an offset from UTC, its end would hardly vary.
    ends = re.findall(r" \d+:\d\d[-–](\d+:\d\d)'", str(cells[:100].to_pylist()))
    if clock or len(set(ends)) > 2:
        cells = pc.replace_substring_regex(cells, r" ?[-–] ?(\d\d?:\d\d)$", r" - \1")
    if _holds(table, names[0], _SERIAL):
        times = counted_times(table.numbers(names[:1])[names[0]].values)
        refuse(times.isna(), "{} is not a time. Correct it.")
    else:
        times = parse_times(cells, table.options.date_order, refuse)
    step = times.round("s").unique().sort_values().diff().median()
    if step >= _HOUR / 60:  # A spreadsheet's times drift off the hour.
        unit = "min" if step > _HOUR / 15 else "s"
        times, step = times.round(unit), step.round(unit)
    if is_counted:
        elapsed = _period_starts(table, clock, is_ending)
        readings = [(times + elapsed, _NONE), (times, elapsed)]
    else:
        is_ending |= " 24:00" in str(cells[-1]) and times[0] - step == times[0].floor("D")
        if clock and step < _DAY:  # Midnight may stand beside either of its dates.
            is_back = 1 * (times.diff() == step - _DAY)
            times += _DAY * ((is_back - np.roll(is_back, -1)) * (times == times.floor("D")))
        readings = [(times, _NONE)]
        if is_ending and step < _DAY and not re.search(" [-–] ", str(cells[0])):
            step = min(step, _HOUR) if "hour" in heading else step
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
    """The time since midnight, from the period's number and perhaps a minute or interval in it."""
    found = pd.Series(table.text(names[0])).str.extract(f"^{_COUNT}$")[0].astype(float)
    table.refuse(names[0], found.isna(), "{} is not the number of a period. Correct it.")
    periods = found.mask((found == 25) & (found.shift(-1) == 3), 2).values  # Hours 2, 25, 3.
    if periods.max() >= 2300 and (periods % 100 < 60).all():  # Clock times, as 100 to 2400.
        minutes = periods // 100 * 60 + periods % 100
        is_ending |= minutes.max() == 1440
        step = np.diff(np.unique(minutes)).min(initial=60)
        return pd.to_timedelta(minutes - is_ending * step, unit="min")
    last = periods.max()
    per_day = _PERIODS_PER_DAY[np.argmax(last <= _PERIODS_PER_DAY * 25 / 24)]
    unclear = (periods > 25) & (abs(last / per_day - 1) > 0.05)
    table.refuse(names[0], unclear, "the periods' length is not clear. Give times, such as 14:15.")
    from_one = periods.min() and (last >= per_day or is_ending or "period" in names[0].lower())
    minutes = table.numbers(names[1:], screen=False).to_numpy().sum(axis=1)
    if names[1:] and "interval" in names[1].lower():  # The hour's parts, counted from 1.
        count = minutes.max()
        is_part = np.isin(minutes, np.arange(count) + 1) & (count in (2, 4, 6, 12))
        table.refuse(names[1], ~is_part, "{} is not a part of the hour. Give times, such as 14:15.")
        minutes = (minutes - 1) * 60 / count
    return pd.to_timedelta((periods - bool(from_one)) * 1440 / per_day + minutes, unit="min")
