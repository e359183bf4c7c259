"""Which columns of a table tell the time, and the time of each row."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ccopt.data.errors import InputError
from ccopt.tables.grid import matches
from ccopt.tables.times import CLOCK, MOMENT, counted_times, parse_times

if TYPE_CHECKING:
    from ccopt.tables.table import Table

_CALENDAR = (("year", "jahr"), ("month", "monat"), ("day", "tag"))
_HOURS = ("hour", "period", "hour ending", "he", "hr", "stunde", "interval")
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "datum", "zeit", "epoch")
_PERIODS_PER_DAY = (48, 96, 144, 288, 1440)


def find_time_columns(table: "Table") -> tuple[str, ...]:
    """A column of moments; or the columns of the date, followed by those of the time of day."""
    if table.options.time_column:
        return tuple(map(table.column, table.options.time_column))
    hour = [name for name in (table.find(*_HOURS), table.find("minute")) if name]
    named = table.find(*_TIME_NAMES)
    dated = [
        name
        for name in table.columns
        if _holds(table, name, MOMENT) and (name == named or not _holds(table, name, r"\d+"))
    ]
    if dated:
        first = next((name for name in dated if "utc" in name.lower()), dated[0])
        if matches(table.first_cells(first), r".*\d:\d.*").any() and not _holds(
            table, first, r".* 00:00:00[.0]*"
        ):
            return (first,)
        clocks = [name for name in table.columns if _holds(table, name, CLOCK)]
        return (first, *(clocks[:1] or hour))
    calendar = [name for aliases in _CALENDAR if (name := table.find(*aliases))]
    if len(calendar) == len(_CALENDAR):
        return (*calendar, *hour)
    return (named,) if named and _holds(table, named, r"\d{5}(\.\d+)?|\d{9,13}(\.\d*)?") else ()


def read_times(table: "Table") -> pd.DatetimeIndex:
    names = table.time_columns()
    if not names:
        raise InputError(
            f"{table.name} has no column of dates among {table.listing()}. Add one, with values "
            "like 2024-01-31 14:00, or name it with --time-column."
        )

    def locate(row: int) -> str:
        return table.where(row, names[0])

    heading, options = " ".join(names), table.options
    by_calendar = len(names) > 2 and _holds(table, names[0], r"\d{4}")
    dates, clock = (names[:3], names[3:]) if by_calendar else (names[:1], names[1:])
    cells = pc.binary_join_element_wise(*map(table.cells, dates), "-")
    if not clock and _holds(table, names[0], r"[\d.]+") and not _holds(table, names[0], MOMENT):
        values = table.numbers(names).to_numpy().ravel()
        if (counted := counted_times(values, heading, options, locate)) is not None:
            return counted
    if clock:
        cells = pc.replace_substring_regex(cells, r"[ T]00:00(:00[.0]*)?$", "")
        cells = pc.binary_join_element_wise(cells, _clock_cells(table, clock), " ")
    return parse_times(cells, heading, options, locate)


def check_distinct(table: "Table", times: pd.DatetimeIndex) -> None:
    if times.is_unique:
        return
    row = int(times.duplicated().argmax())
    earlier = table.grid.lines[int((times == times[row]).argmax())]
    remedy = "Keep one row per time, with one column per series."
    if times.tz is None:
        remedy += " If the clocks went back then, name the zone, as in --timezone Europe/Berlin."
    raise InputError(
        f"{table.where(row, table.time_columns()[0])}: the time {times[row]:%Y-%m-%d %H:%M} is "
        f"also on line {earlier}. {remedy}"
    )


def _holds(table: "Table", name: str, pattern: str) -> bool:
    """Whether most of a column's first cells match."""
    cells = table.first_cells(name)[:25].to_pylist()
    return 2 * sum(bool(re.fullmatch(pattern, cell, re.IGNORECASE)) for cell in cells) > len(cells)


def _clock_cells(table: "Table", names: tuple[str, ...]) -> object:
    """Times of day as text. Periods that are numbered from 1 stand for their starts."""
    heading, cells = names[0].lower(), table.cells(names[0])
    is_ending = heading == "he" or "ending" in heading
    if is_ending and matches(cells, r"\d\d?:00").all():
        counts = np.array([[int(cell[:-3])] for cell in cells.to_pylist()])
    elif _holds(table, names[0], r"\d+(\.0*)?"):
        counts = table.numbers(names).to_numpy()
    else:
        return pc.replace_substring_regex(cells, r"^(\d\d?:\d\d) ?[-–].*", r"\1")
    periods = counts[:, 0]
    per_day = periods.max() if periods.max() in _PERIODS_PER_DAY else 24
    from_one = periods.min() >= 1 and (periods.max() == per_day or is_ending or "period" in heading)
    minutes = (periods - from_one) * 1440 / per_day + counts[:, 1:].sum(axis=1)
    if minutes.max() >= 1440:
        raise InputError(
            f"{table.where(int(minutes.argmax()), names[0])}: the length of these periods is not "
            "clear. Give times of day, such as 14:15."
        )
    return [f"{minute // 60}:{minute % 60:02}" for minute in np.rint(minutes).astype(int)]
