"""Dates, times of day and time zones."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timezone
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .grid import matches

Refuse = Callable[[np.ndarray, str], None]  # Takes the bad rows, and what is wrong.
_REMEDY = ". Write it like 2024-01-31 14:00, or choose another --time-column."

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}"
)
_PACKED = r"((?:19|20)\d\d[01]\d[0-3]\d)((?:[0-5]\d){1,3})"  # As in 202401311400.
_ZONE = r"z|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?|[a-z]{3,4}"
_CLOCK = r"(?P<h>\d\d?)(?:[:.h]?(?P<m>\d\d)(?::?(?P<s>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?"
# An interval, "from - to", stands for its start.
_PARTS = (
    rf"(?i)^{_WEEKDAY}(?P<date>{_DATE})(?:(?:t|,? +){_CLOCK})?\*?"
    rf"(?: [-–] [^(]*| ?(?P<zone>{_ZONE}))?(?: ?\((?P<label>[^)]*)\))?$"
)
MOMENT = rf"{_WEEKDAY}(?:{_DATE})(?:(?:t|,? +)\d.*)?|{_PACKED}"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?(?: ?[-–] ?\d\d?:\d\d)?"

_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2}
_ZONE_HOURS |= {"eest": 3, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


def parse_times(cells: Any, order: str | None, refuse: Refuse) -> pd.DatetimeIndex:
    """The times, in UTC if they state a zone."""
    for zone in (None, "UTC"):  # ISO 8601 needs none of the work below.
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(kind := pa.timestamp("ns", zone))
            return pd.DatetimeIndex(cells.cast(kind).to_pandas())
    parts = pc.extract_regex(pc.replace_substring_regex(cells, f"^{_PACKED}$", r"\1 \2"), _PARTS)
    refuse(np.asarray(parts.is_null()), "{} is not a date and time" + _REMEDY)
    date, *clock, half, zone, label = map(pc.utf8_lower, parts.flatten())
    hour, minute, second = (np.asarray(pc.utf8_lpad(n, 1, "0").cast("float64")) for n in clock)
    hour = np.where(matches(half, ""), hour, hour % 12 + 12 * matches(half, "pm"))
    seconds = 3600 * hour + 60 * minute + second
    refuse((minute > 59) | (seconds > 86_401), "{} has no valid time of day" + _REMEDY)
    times = _dates(date, order, refuse) + pd.to_timedelta(seconds, unit="s")
    zones = pc.if_else(pc.equal(zone, ""), label, zone).to_pandas()
    offsets = zones.map(cache(_offset)).to_numpy(float)
    if not np.isnan(offsets).all():
        refuse(np.isnan(offsets), "{} states no known time zone. Add it, as on other rows.")
        times = (times - pd.to_timedelta(offsets, unit="h")).tz_localize("UTC")
    return times


def counted_times(values: np.ndarray) -> pd.DatetimeIndex:
    """Times saved as Excel's day numbers, or as Unix seconds or milliseconds."""
    if (usual := np.median(values)) < 1e5:
        return pd.to_datetime(values, "coerce", unit="D", origin="1899-12-30")
    return pd.to_datetime(values, "coerce", unit="s" if usual < 5e9 else "ms", utc=True)


def stated_zone(heading: str) -> object:
    if stated := re.search(r"(?<![a-z])(utc|gmt)( ?[-+][01]?\d(:?\d\d)?)?(?![a-z])", heading):
        return timezone(pd.Timedelta(hours=_offset(stated[0])))
    return "Europe/Brussels" if "cet/cest" in heading else None


def _offset(zone: str) -> float:
    """Hours ahead of UTC, or NaN."""
    if found := re.fullmatch(r"(?:utc|gmt)? ?([-+])(\d\d?):?(\d\d)?", zone):
        return int(f"{found[1]}1") * (int(found[2]) + int(found[3] or 0) / 60)
    return _ZONE_HOURS.get(zone, np.nan)


def _dates(cells: Any, order: str | None, refuse: Refuse) -> pd.DatetimeIndex:
    """The dates in the one order of day, month and year that fits them all."""
    first = cells[0].as_py()  # Wherever dates are written with dots, the day comes first.
    count = 1 if "." in first else 3 if re.fullmatch(r"\d\d-\d\d-\d\d", first) else 2
    orders = [order] if order else ["dmy", "mdy", "ymd"][:count]
    rows, texts = pc.replace_substring_regex(cells, "[-/., ]+", " ").to_pandas().factorize()
    readings = [_read_dates(texts, each)[rows] for each in orders]
    best = min(readings, key=lambda dates: dates.isna().sum())
    refuse(best.isna(), "{} is not a valid date" + _REMEDY)
    for other in readings:
        fault = f"{{}} has several readings. Say which with --date-order {' or '.join(orders)}."
        refuse((other != best) & (not other.hasnans), fault)
    return best


def _read_dates(texts: pd.Index, order: str) -> pd.DatetimeIndex:
    texts = texts.str.replace(r" ?([a-z]{3})[a-z]* ?", r" \1 ", regex=True).str.strip()
    short = ["%" + " %".join(order), "%d %b %y", "%b %d %y"]
    forms = ["%Y %m %d", "%Y%m%d", *short, *(form.replace("y", "Y") for form in short)]
    dates = [pd.to_datetime(texts, format=form, errors="coerce").as_unit("s") for form in forms]
    return reduce(lambda found, more: found.where(found.notna(), more), dates)
