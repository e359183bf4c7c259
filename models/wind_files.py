"""Wind farms and their history, from users' tables."""

import re
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd

from ccopt import InputError
from ccopt.tables.options import ReadOptions
from ccopt.tables.reader import Table, read_table

from .grid import abridge
from .periods import usual_step
from .wind import METER_TOLERANCE, WindHistory, align_wind

NAME_HEADINGS = ("farm", "name", "farm name", "wind farm", "farm id", "id", "column", "GEN UID")
BUS_HEADINGS = ("bus", "bus id", "bus number", "bus_i", "node")
CAPACITY_HEADINGS = ("capacity", "pmax")
MW_PER_UNIT = {"K": 1e-3, "M": 1.0, "G": 1e3}
UNIT = re.compile(r"(?:[\[(]|\S[ _])([kMG])W(h?)(?:[\])]|$)", re.IGNORECASE)


def read_wind(
    forecast: str | PathLike[str],
    actual: str | PathLike[str],
    farms: str | PathLike[str],
    options: ReadOptions | None = None,
) -> tuple[pd.Series, WindHistory]:
    """The farms' buses, and their history.

    Args:
        forecast, actual: Tables with a time column and one column per farm, in MW. They may be
            the same file.
        farms: A table with the columns `farm`, `bus` and, if known, `capacity`. Where a farm's
            columns do not bear its name, `forecast_column` and `actual_column` name them.
        options: How to read the two time series, where a file is ambiguous.
    """
    options = options or ReadOptions()
    sites = read_table(
        farms, ReadOptions(encoding=options.encoding, decimal=options.decimal), samples=False
    )
    tables = {path: read_table(path, options) for path in dict.fromkeys((forecast, actual))}
    _drop_total(sites, tables[forecast])
    buses, capacity = _farms(sites)
    series, used = [], {*tables[forecast].time_columns()}
    for kind, path in (("forecast", forecast), ("actual", actual)):
        columns = _columns(sites, buses.index, tables[path], f"{kind}_column")
        series.append(_series(tables[path], columns, capacity))
        used |= set(columns) if path == forecast else set()
    history = align_wind(series[0], series[1], capacity)
    notes = list(dict.fromkeys(n for table in (sites, *tables.values()) for n in table.notes))
    if unused := [column for column in tables[forecast].columns if column not in used]:
        notes.append(f"Left out the columns that {sites.name} does not list: {abridge(unused)}.")
    return buses, replace(history, notes=(*notes, *history.notes))


def _drop_total(sites: Table, forecast: Table) -> None:
    """Leave out a row that has the sum of the capacities, and no bus or the sum of the buses."""
    if len(sites) < 3 or not (column := find_column(sites, *CAPACITY_HEADINGS)):
        return
    columns = [column, sites.column(*BUS_HEADINGS)]
    capacity, buses = sites.numbers(columns, gaps=True, screen=False).to_numpy().T
    names = _column_names(sites, "forecast_column")
    has_forecast = np.array([find_column(forecast, name) is not None for name in names])
    is_sum = np.isclose(2 * capacity, capacity.sum())
    is_total = is_sum & (np.isnan(buses) | (np.isclose(2 * buses, buses.sum()) & ~has_forecast))
    sites.grid.note_skipped(is_total, "the total")
    sites.grid = sites.grid.take(~is_total)


def _farms(table: Table) -> tuple[pd.Series, pd.Series | None]:
    name_column, bus_column = table.column(*NAME_HEADINGS), table.column(*BUS_HEADINGS)
    names = pd.Index(table.text(name_column), name="farm")
    buses = table.numbers([bus_column], screen=False)[bus_column].set_axis(names).rename("bus")
    capacity = None
    if column := find_column(table, *CAPACITY_HEADINGS):
        unit = UNIT.search(table.headings[column])
        capacity = table.numbers([column], screen=False)[column].set_axis(names)
        capacity *= MW_PER_UNIT[unit[1].upper() if unit else "M"]
    table.refuse(
        name_column, names.duplicated() | (names == ""), "give each farm a name of its own."
    )
    table.refuse(
        bus_column, buses.to_numpy() % 1 != 0, "a bus is a whole number, as in the case file."
    )
    return buses.astype(int), capacity


def find_column(table: Table, *names: str) -> str | None:
    """The column of that name, or of that name and a unit, as in `north [MW]`."""
    units = [prefix + energy for energy in ("W", "Wh") for prefix in MW_PER_UNIT]
    spelled = [form.format(unit) for unit in units for form in (" [{}]", " ({})", " {}")]
    return table.find(*(name + unit for unit in ("", *spelled) for name in names))


def _column_names(sites: Table, heading: str) -> list[str]:
    """Those under `heading`, or else the farms' own."""
    farms = sites.text(sites.column(*NAME_HEADINGS))
    names = sites.text(heading) if sites.find(heading) else farms
    return [name or farm for name, farm in zip(names, farms, strict=True)]


def _columns(sites: Table, farms: pd.Index, table: Table, heading: str) -> pd.Series:
    """By farm, its column of `table`."""
    try:
        names = _column_names(sites, heading)
        columns = [table.column(find_column(table, name) or name) for name in names]
    except InputError as error:
        raise InputError(f"{error} {sites.name} can name each farm's under {heading}.") from None
    if len(set(columns)) < len(columns):
        raise InputError(f"Two farms name the same column of {table.name}. Give each its own.")
    return pd.Series(columns, farms)


def _series(table: Table, columns: pd.Series, capacity: pd.Series | None) -> pd.DataFrame:
    """By time and farm, in MW."""
    series = table.series(list(columns), screen=False).set_axis(columns.index, axis=1)
    for farm, column in columns.items():
        factor = to_mw(table, column, series.index)
        series[farm] *= factor
        # A code that no farm could produce is left out later, as any impossible reading is.
        values = table.numbers([column], gaps=True, screen=False)[column]
        top = values.max() if capacity is None else capacity[farm] / factor
        is_possible = values.between(-METER_TOLERANCE * top, (1 + METER_TOLERANCE) * top)
        is_full = (values == top) & (capacity is not None)
        table.screen(column, values.where(is_possible & ~is_full).to_numpy())
    zone = table.options.timezone
    return series.tz_convert(zone) if zone else series


def to_mw(table: Table, column: str, times: pd.DatetimeIndex) -> float:
    """The factor for a unit that the heading states, such as [kW], or [MWh] in a quarter-hour."""
    unit = UNIT.search(table.headings[column])
    if unit is None or len(times) < 2:
        return 1.0
    hours = usual_step(times) / pd.Timedelta(hours=1) if unit[2] else 1.0
    if (factor := MW_PER_UNIT[unit[1].upper()] / hours) != 1:
        table.notes.append(f"Converted {column!r} from {unit[1]}W{unit[2]} to MW (× {factor:g}).")
    return float(factor)
