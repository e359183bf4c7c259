"""A user's load table, put on the steps of a day."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError
from ccopt.tables.reader import Table

from .day_data import HOUR, steps_from
from .grid import Grid, abridge
from .periods import on_clock, span, usual_step, utc_notes
from .wind_files import UNIT, find_column, to_mw

COUNTER_HEADINGS = ("hour", "step", "period", "time", "t")
TOTAL_HEADINGS = ("load", "demand", "total", "total load")
FACTOR_HEADINGS = ("factor", "load factor", "scale", "multiplier", "pu")
_BUS = re.compile(
    r"(?:bus|load|pd)?[ _]*(\d+)(?:\.0)?(?:[ _]*[\[(]?[kMG]Wh?[\])]?)?", re.IGNORECASE
)
_HEADING = re.compile(r"^(.*?)[ _]*(?:[\[(](.*)[\])]|(%|\bp\.?u\.?))?$", re.DOTALL | re.IGNORECASE)
_PER_UNIT = re.compile(r"p\.?u\.?", re.IGNORECASE)
_OF_LOAD = re.compile(r"\b(load|demand|consumption)\b|^[kMG]Wh?$", re.IGNORECASE)
_OF_MONEY = re.compile(r"price|cost", re.IGNORECASE)
_LIKE_THE_CASE = (0.02, 20)  # A peak outside these multiples of its load is in another unit.


def day_load(
    table: Table | None, grid: Grid, times: pd.DatetimeIndex | None, hours: int, start: Any
) -> tuple[Any, pd.Timedelta]:
    """The `load` of a `Day`, and the length of its steps. The arguments are `read_day`'s."""
    step = HOUR if times is None else usual_step(times) if len(times) > 1 else hours * HOUR
    if table is not None and table.time_columns():
        columns = _columns(table, grid, table.time_columns())
        load = table.series(list(columns), screen=False)
        load = load.tz_convert(zone) if (zone := table.options.timezone) else load
        own = usual_step(load.index) if len(load) > 1 else step
        if times is None:
            first = load.index[0] if start is None else on_clock(start, load.index.tz)
            table.notes += utc_notes(start, first)
            times, step = steps_from(first, hours, own), own
        return _in_mw(table, _averaged(table, load, own, times, step), columns, grid, own), step
    if times is None and start is not None:
        raise InputError("A start needs dates. Give wind, or a load table that has them.")
    steps: Any = times
    if times is None:
        steps = pd.RangeIndex(1, len(steps_from(pd.Timestamp(0), hours, step)) + 1)
    if table is None:
        return pd.DataFrame([grid.load] * len(steps), steps), step
    columns = _columns(table, grid, [_counter(table, steps)])
    load = table.numbers(list(columns), screen=False).set_axis(steps)
    return _in_mw(table, load, columns, grid, step), step


def _counter(table: Table, steps: pd.Index) -> str | None:
    """In a table without dates, whose rows are the steps, the column that counts them."""
    if len(table) != len(steps):
        raise InputError(
            f"{table.name} has no dates, so it needs one row for each of the {len(steps)} steps. "
            f"It has {len(table)}. Add dates, or change the number of hours."
        )
    if (column := table.find(*COUNTER_HEADINGS)) is None:
        return None
    counts = [[*map(int, re.findall(r"\d+", cell))] for cell in table.text(column)]
    is_back = np.array([False, *map(list.__le__, counts[1:], counts)])
    table.refuse(column, is_back, "{} does not follow the row before. Sort them, or add dates.")
    if isinstance(first := steps[0], pd.Timestamp) and first != first.normalize():
        raise InputError(
            f"{table.name} counts the hours of a day, but the steps start at {first:%H:%M}. Start "
            f"at midnight, add dates, or remove {column!r} if its first row is the first step."
        )
    return column


def _columns(table: Table, grid: Grid, timing: Any) -> dict[str, int | None]:
    """Those that hold load, each with its bus; or the one with the total."""
    others = [column for column in table.columns if column not in timing]
    buses = {column: int(found[1]) for column in others if (found := _BUS.fullmatch(column))}
    whole = find_column(table, *TOTAL_HEADINGS) or table.find(*FACTOR_HEADINGS)
    if (
        not whole
        and len(named := [c for c in others if _is_total(c, is_alone=len(others) == 1)]) == 1
    ):
        whole = named[0]
    if not buses and whole:
        if unused := [column for column in others if column != whole]:
            table.notes.append(f"Left out these columns of {table.name}: {abridge(unused)}.")
        return {whole: None}
    if not buses or set(others) - {*buses, whole} or len({*buses.values()}) < len(buses):
        raise InputError(
            f"{table.name} has the columns {abridge(table.columns)}. Beside its times, give it one "
            "named 'load' with the total in MW; one named 'factor' that scales the case's load; or "
            "one for each bus, named by its number."
        )
    grid.locate(pd.Series(buses), f"In {table.name}, column")
    return dict(buses)


def _split(heading: str) -> tuple[str, str]:
    """Its name in lower case, and any unit in brackets, or % or pu after it."""
    name, *units = _HEADING.findall(heading.strip())[0]
    return name.replace("_", " ").lower(), "".join(units).strip()


def _is_total(heading: str, *, is_alone: bool) -> bool:
    name = _split(heading)[0]
    is_like = _OF_LOAD.search(name) and not _OF_MONEY.search(name)
    return name in (*TOTAL_HEADINGS, *FACTOR_HEADINGS) or bool(is_alone and is_like)


def _scale(table: Table, column: str, case: float | None, period: pd.DatetimeIndex) -> float:
    """To MW. Only a total may be a multiple of the `case`'s load."""
    heading = table.headings[column]  # The second row, where units stand below the names.
    name, unit = _split(column)
    if heading != column:
        unit = _split(heading)[1] or (heading if heading in ("%", "pu") else unit)
    signs = {"%" in cell for cell in table.text(column) if cell}
    is_factor = name in FACTOR_HEADINGS or column.lower() in FACTOR_HEADINGS
    is_factor = is_factor or name.endswith(" factor")
    is_in_mw = bool(UNIT.search(heading) or UNIT.search(column))
    if case is not None and not is_in_mw:
        if signs == {True} or (unit == "%" and True not in signs):
            table.notes.append(f"Took {column!r} as a percentage of the case's load.")
            return case * (1 if signs == {True} else 0.01)
        if is_factor and (unit in ("", "-") or _PER_UNIT.fullmatch(unit)):
            return case
    if is_factor or True in signs or (unit and not is_in_mw):
        raise InputError(
            f"The unit of {column!r} in {table.name} is not clear. Give MW throughout, or head it "
            "as in 'load [kW]'. Multiples of the case's total go under 'factor', as 0.8 or 80%."
        )
    return to_mw(table, column, period)


def _averaged(
    table: Table, load: pd.DataFrame, own: pd.Timedelta, times: pd.DatetimeIndex, step: pd.Timedelta
) -> pd.DataFrame:
    """Over each step. A reading holds for its own period, which may be longer or shorter."""
    if (load.index.tz is None) != (times.tz is None):
        raise InputError(
            "Only one of the load and the wind states its time zone. Give the other's zone (on "
            "the command line, with --timezone)."
        )
    parts = int(np.ceil(step / own))
    moments = pd.date_range(times[0], periods=parts * len(times), freq=step / parts)
    moments = moments if times.tz is None else moments.tz_convert(load.index.tz)
    held = load.reindex(moments, method="ffill", tolerance=own - pd.Timedelta(seconds=1))
    if len(missing := moments[held.isna().any(axis=1)]):
        raise InputError(
            f"{table.name} has no load for {missing[0]:%Y-%m-%d %H:%M}, and runs "
            f"{span(load.index)}. Fill it in, or choose another start or fewer hours. If the "
            "clocks changed then, give the time zone."
        )
    if own != step:
        minutes = [f"{length.total_seconds() / 60:g}" for length in (own, step)]
        table.notes.append(f"Put the load from steps of {' on those of '.join(minutes)} minutes.")
    return held.groupby(np.arange(len(held)) // parts).mean().set_axis(times)


def _in_mw(
    table: Table, load: pd.DataFrame, columns: dict[str, Any], grid: Grid, own: pd.Timedelta
) -> pd.DataFrame | pd.Series:
    period, case = pd.date_range(0, periods=2, freq=own), grid.load.sum()
    is_whole = None in columns.values()
    load = load * [_scale(table, column, case if is_whole else None, period) for column in columns]
    total, (least, most) = load.sum(axis=1), _LIKE_THE_CASE
    if case > 0 and not least * case <= total.max() <= most * case:
        raise InputError(
            f"The load in {table.name} peaks at {total.max():,.4g} MW, but {grid.name} has "
            f"{case:,.0f} MW. Give MW, or a unit in the heading, as in 'load [kW]'. Multiples of "
            "the case's load go under 'factor', as 0.8 or 80%."
        )
    if is_whole and len(wrong := total.index[total < 0]):
        raise InputError(f"The total load in {table.name} is negative at {wrong[0]}. Correct it.")
    return total if is_whole else load.rename(columns=columns)
