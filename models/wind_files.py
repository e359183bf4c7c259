"""Wind farms and their history, from users' tables."""

from dataclasses import replace
from os import PathLike

import pandas as pd

from ccopt import InputError
from ccopt.tables.options import ReadOptions
from ccopt.tables.reader import Table, read_table

from .grid import abridge
from .wind import WindHistory, align_wind

NAME_HEADINGS = ("farm", "name", "farm name", "wind farm", "farm id", "id", "column", "GEN UID")
BUS_HEADINGS = ("bus", "bus id", "bus number", "bus_i", "node")
CAPACITY_HEADINGS = ("capacity", "capacity MW", "capacity (MW)", "capacity [MW]", "pmax", "PMax MW")


def read_wind(
    forecast: str | PathLike[str],
    actual: str | PathLike[str],
    farms: str | PathLike[str],
    options: ReadOptions | None = None,
) -> tuple[pd.Series, WindHistory]:
    """The farms' buses, and their history.

    Args:
        forecast, actual: Tables with a time column and one column per farm, in MW.
        farms: A table with the columns `farm`, `bus` and, if known, `capacity`.
        options: How to read the two time series, where a file is ambiguous.
    """
    options = options or ReadOptions()
    sites = read_table(farms, ReadOptions(encoding=options.encoding, decimal=options.decimal))
    buses, capacity = _farms(sites)
    tables = read_table(forecast, options), read_table(actual, options)
    predicted, measured = (_series(table, buses.index, options.timezone) for table in tables)
    history = align_wind(predicted, measured, capacity)
    notes = [note for table in (sites, *tables) for note in table.notes]
    used = {tables[0].column(farm) for farm in buses.index}
    if unused := [column for column in tables[0].numeric_columns() if column not in used]:
        notes.append(f"Left out the columns that {sites.name} does not list: {abridge(unused)}.")
    return buses, replace(history, notes=(*notes, *history.notes))


def _farms(table: Table) -> tuple[pd.Series, pd.Series | None]:
    name_column, bus_column = table.column(*NAME_HEADINGS), table.column(*BUS_HEADINGS)
    names = pd.Index(table.text(name_column), name="farm")
    buses = table.numbers([bus_column])[bus_column].set_axis(names).rename("bus")
    if (wrong := names.duplicated() | (names == "")).any():
        place = table.where(int(wrong.argmax()), name_column)
        raise InputError(f"{place}: give each farm a name of its own.")
    if (wrong := buses.to_numpy() % 1 != 0).any():
        place = table.where(int(wrong.argmax()), bus_column)
        raise InputError(f"{place}: a bus is a whole number, as in the case file.")
    column = table.find(*CAPACITY_HEADINGS)
    capacity = None if column is None else table.numbers([column])[column].set_axis(names)
    return buses.astype(int), capacity


def _series(table: Table, farms: pd.Index, timezone: str | None) -> pd.DataFrame:
    columns = [table.column(farm) for farm in farms]
    if len(set(columns)) < len(columns):
        raise InputError(f"Two farms name the same column of {table.name}. Give each its own.")
    series = table.series(columns).set_axis(farms, axis=1)
    return series.tz_convert(timezone) if timezone else series
