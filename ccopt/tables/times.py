"""Dates, times of day and time zones. A day-first or month-first order is never guessed."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.errors import InputError
from ccopt.tables.grid import quote
from ccopt.tables.options import ReadOptions

Locate = Callable[[int], str]  # From a row's position to its place in the file.

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}"
)
_PACKED = r"((?:19|20)\d\d[01]\d[0-3]\d)((?:[0-5]\d){1,3})"  # As in 202401311400.
_ZONE = r"z|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?|[a-z]{3,4}"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?"
)
# An interval, "from - to", stands for its start.
_PARTS = (
    rf"(?i)^{_WEEKDAY}(?P<date>{_DATE})(?:(?:t|,? +){_CLOCK})?"
    rf"(?: [-–] [^(]*| ?(?P<zone>{_ZONE}))?(?: ?\((?P<label>[^)]*)\))?$"
)
MOMENT = rf"{_WEEKDAY}(?:{_DATE})(?:(?:t|,? +)\d.*)?|{_PACKED}"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?(?: ?[-–] ?\d\d?:\d\d)?"

_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2}
_ZONE_HOURS |= {"eest": 3, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_EXCEL_DAYS, _UNIX_SECONDS = (20_000, 80_000), (1e8, 5e9)


def parse_times(cells: Any, heading: str, options: ReadOptions, locate: Locate) -> pd.DatetimeIndex:
    """One time per cell: in UTC where the cells, the heading or the options give a zone."""
    with suppress(pa.ArrowInvalid):  # ISO 8601, the usual case, needs none of the work below.
        is_zoned = re.search(r":\d\d(\.\d+)?Z$|:\d\d:\d\d(\.\d+)?[-+]\d", cells[0].as_py())
        times = pd.DatetimeIndex(
            pc.cast(cells, pa.timestamp("us", "UTC" if is_zoned else None)).to_pandas()
        )
        return times if is_zoned else localize(times, heading, options, locate)
    if _holds_clock_ranges(cells):
        cells = pc.replace_substring_regex(cells, r"[-–]\d\d?:\d\d$", "")
    parts = pc.extract_regex(pc.replace_substring_regex(cells, f"^{_PACKED}$", r"\1 \2"), _PARTS)
    _refuse(np.asarray(pc.is_null(parts)), cells, locate, "is not a date and time")

    def part(name: str) -> Any:
        return pc.utf8_lower(pc.struct_field(parts, name))

    clock = _time_of_day(*map(part, ("hour", "minute", "second", "half")))
    _refuse(np.isnan(clock), cells, locate, "has no valid time of day")
    local = _dates(part("date"), options.date_order, locate) + pd.to_timedelta(clock, unit="s")
    zones = pc.if_else(pc.equal(part("zone"), ""), part("label"), part("zone"))
    offsets = _by_distinct(zones, lambda names: np.array([_offset(zone) for zone in names]))
    if not np.isnan(offsets).all():
        _refuse(np.isnan(offsets), cells, locate, "states no known time zone, as other rows do")
        return (local - pd.to_timedelta(offsets, unit="h")).tz_localize("UTC")
    return localize(local, heading, options, locate)


def counted_times(
    values: np.ndarray, heading: str, options: ReadOptions, locate: Locate
) -> pd.DatetimeIndex | None:
    """Times saved as Excel's day numbers, or as Unix seconds or milliseconds."""
    if _EXCEL_DAYS[0] < values.min() and values.max() < _EXCEL_DAYS[1]:
        local = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
        return localize(local, heading, options, locate)
    for seconds in (values, values / 1000):
        if _UNIX_SECONDS[0] < seconds.min() and seconds.max() < _UNIX_SECONDS[1]:
            return pd.to_datetime(seconds, unit="s", utc=True)
    return None


def localize(
    local: pd.DatetimeIndex, heading: str, options: ReadOptions, locate: Locate
) -> pd.DatetimeIndex:
    """Clock times as UTC, if their zone is known. A repeated hour is told apart by its order."""
    stated = re.search(
        r"(?<![a-z])(?:utc|gmt)(?: ?[-+]\d\d?(?::?\d\d)?)?(?![a-z])", heading.lower()
    )
    if stated:
        return (local - pd.Timedelta(hours=_offset(stated[0]))).tz_localize("UTC")
    zone = "Europe/Brussels" if "CET/CEST" in heading.upper() else options.timezone
    if zone is None:
        return local
    is_summer = ~local.duplicated(keep="first" if local[0] <= local[-1] else "last")
    aware = local.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    if aware.hasnans:
        row = int(aware.isna().argmax())
        raise InputError(
            f"{locate(row)}: {local[row]} does not exist in {zone}, where the clocks went forward. "
            "Check --timezone: the file may keep UTC or standard time all year."
        )
    return aware.tz_convert("UTC")


def _holds_clock_ranges(cells: Any) -> bool:
    """Whether 00:00-00:15 is an interval. As an offset from UTC, its end would hardly vary."""
    ends = pc.extract_regex(cells[:100], r" \d\d?:\d\d[-–](?P<end>\d\d?:\d\d)$").drop_null()
    return len(pc.unique(pc.struct_field(ends, "end"))) > 2


def _refuse(bad: np.ndarray, cells: Any, locate: Locate, fault: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{locate(row)}: {quote(cells[row].as_py())} {fault}. Write it like "
            "2024-01-31 14:00, or name another column with --time-column."
        )


def _by_distinct(cells: Any, convert: Callable[[list[str]], Any]) -> Any:
    distinct = pc.unique(cells)
    return convert(distinct.to_pylist())[np.asarray(pc.index_in(cells, distinct))]


def _time_of_day(hours: Any, minutes: Any, seconds: Any, halves: Any) -> np.ndarray:
    """Seconds since midnight, or NaN. 24:00 is the end of the day."""
    hour, minute, second = (
        np.asarray(pc.cast(pc.utf8_lpad(cells, 1, "0"), pa.float64()))
        for cells in (hours, minutes, seconds)
    )
    is_am, is_pm = (np.asarray(pc.equal(halves, half)) for half in ("am", "pm"))
    total = 3600 * np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour) + 60 * minute + second
    return np.where((minute < 60) & (second < 61) & (total <= 86_400), total, np.nan)


def _offset(zone: str) -> float:
    """Hours ahead of UTC, or NaN."""
    if found := re.fullmatch(r"(?:utc|gmt)? ?([-+])(\d\d?):?(\d\d)?", zone):
        return int(f"{found[1]}1") * (int(found[2]) + int(found[3] or 0) / 60)
    return _ZONE_HOURS.get(zone, np.nan)


def _dates(cells: Any, order: str | None, locate: Locate) -> pd.DatetimeIndex:
    """The dates in the one order of day, month and year that fits them all."""
    orders = [order] if order else _plausible_orders(cells[0].as_py())
    readings = [_by_distinct(cells, partial(_read_dates, order=each)) for each in orders]
    best = min(readings, key=lambda dates: dates.isna().sum())
    _refuse(best.isna(), cells, locate, "is not a valid date")
    for other in readings:
        if not other.hasnans and not other.equals(best):
            row = int((other != best).argmax())
            raise InputError(
                f"{locate(row)}: {quote(cells[row].as_py())} may be {best[row]:%d %B %Y} or "
                f"{other[row]:%d %B %Y}. Say which with --date-order {' or '.join(orders)}."
            )
    return best


def _plausible_orders(example: str) -> list[str]:
    if re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d+", example):
        return ["dmy"]  # Wherever dates are written with dots, the day comes first.
    return ["dmy", "mdy", "ymd"] if re.fullmatch(r"\d\d-\d\d-\d\d", example) else ["dmy", "mdy"]


def _read_dates(texts: list[str], order: str) -> pd.DatetimeIndex:
    def unambiguous(text: str) -> str:
        fields = re.split(r"[-/.] ?", text)
        if len(fields) != 3 or not all(map(str.isdigit, fields)):
            return f"{pd.to_datetime(text, dayfirst=not text.isdigit(), errors='coerce')}"[:10]
        named = dict(zip("ymd" if len(fields[0]) == 4 else order, map(int, fields), strict=True))
        century = 0 if named["y"] > 99 else 1900 if named["y"] > 68 else 2000
        return f"{century + named['y']}-{named['m']:02}-{named['d']:02}"

    return pd.to_datetime([unambiguous(text) for text in texts], format="%Y-%m-%d", errors="coerce")
