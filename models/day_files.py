"""A day's load, batteries and ramps, from users' tables."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from ccopt import InputError
from ccopt.tables.options import ReadOptions
from ccopt.tables.reader import Table, read_table

from .day_data import HOUR, Day
from .day_load import day_load
from .grid import Grid, abridge
from .storage import LEVELS, POWERS
from .wind_files import BUS_HEADINGS, MW_PER_UNIT, UNIT, find_column

File = str | PathLike[str]
STORAGE_HEADINGS = {
    "power": ("power", "discharge power", "pmax"),
    "energy": ("energy", "energy capacity"),
    "efficiency": ("efficiency", "round-trip efficiency", "round trip efficiency"),
    **{name: (name,) for name in ("charge_power", "charge_efficiency", "discharge_efficiency")},
    **{name: (name, f"{name} charge", f"{name} soc") for name in LEVELS},
    "max_reserve": ("max_reserve",),
}
NAME_HEADINGS = ("name", "storage", "battery", "id")
_RATE_UNITS = [form.format(f"MW/{t}") for t in ("h", "min") for form in ("{}", "({})", "[{}]")]
_LIKE_A_SHARE = 0.1  # A charge of up to 1 that is at most this share of the store is one itself.


def read_day(
    grid: Grid,
    times: pd.DatetimeIndex | None = None,
    *,
    load: File | None = None,
    storage: File | None = None,
    ramps: File | None = None,
    hours: int = 24,
    start: Any = None,
    options: ReadOptions | None = None,
) -> Day:
    """A `Day` on this grid. Without a file, the load is constant and the ramps are the grid's.

    Args:
        times: The steps, such as a `DayStudy`'s. Without them they are the load table's, for some
            `hours` from `start` or from its first row.
        options: How to read the load, where its file is ambiguous.
    """
    options = options or ReadOptions()
    with _opened(load, "load", options) as table:
        profile, step = day_load(table, grid, times, hours, start)
    notes = list(table.notes) if table else ["No load was given, so every step has the case's."]
    if ramps is not None:
        with _opened(ramps, "ramps", options) as table:
            grid = _with_ramps(grid, table, notes)
    batteries = None if storage is None else read_storage(storage, options, notes)
    return Day(grid, profile, storage=batteries, step_hours=step / HOUR, notes=notes)


def read_storage(
    path: File, options: ReadOptions | None = None, notes: list[str] | None = None
) -> pd.DataFrame:
    """The `storage` of a `Day`. A charge may be a percentage. What is skipped joins `notes`."""
    with _opened(path, "storage", options or ReadOptions()) as table:
        storage = _storage(table)
    if notes is not None:
        notes += table.notes
    return storage


def _storage(table: Table) -> pd.DataFrame:
    name, bus = table.find(*NAME_HEADINGS), table.column(*BUS_HEADINGS)
    columns = {key: _find(table, *headings) for key, headings in STORAGE_HEADINGS.items()}
    for key in "power", "energy":
        columns[key] = columns[key] or table.column(key)
    _refuse_others(table, [name, bus, *columns.values()], ["name", "bus", *STORAGE_HEADINGS])
    storage = pd.DataFrame({"bus": _whole_numbers(table, bus, "a bus")})
    for key, column in columns.items():
        if column is None:
            continue
        values = table.numbers([column], gaps=key not in ("power", "energy"), screen=False)
        storage[key] = values[column].to_numpy() * _scale(table, column)
        is_share = "%" in "".join([table.headings[column], *table.text(column)])
        if is_share and key in (*POWERS, "energy"):
            raise InputError(f"{table.name}: give {column!r} in MW or MWh, not as a percentage.")
        if key in LEVELS and is_share:
            storage[key] *= storage["energy"]
        elif key in LEVELS and storage[key].max() <= 1 and not UNIT.search(table.headings[column]):
            is_small = (storage[key] > 0) & (storage[key] <= _LIKE_A_SHARE * storage["energy"])
            fault = f"{{}} may be MWh or a share. Write it as 50%, or head it '{key} [MWh]'."
            table.refuse(column, is_small.to_numpy(), fault)
        elif key.endswith("efficiency"):
            table.refuse(column, storage[key].to_numpy() > 1, "{} is above 1. Write 0.85, or 85%.")
    names = pd.Index(table.text(name) if name else [f"battery {k + 1}" for k in storage.index])
    if name:
        table.refuse(name, names.duplicated() | (names == ""), "give each a name of its own.")
    return storage.set_axis(names.rename("storage"))


def _with_ramps(grid: Grid, table: Table, notes: list[str]) -> Grid:
    unit = table.column("unit", "gen", "generator", "id")
    rates = [f"{name} {form}" for name in ("ramp", "ramp rate") for form in _RATE_UNITS]
    ramp, initial = table.column("ramp", "ramp rate", *rates), _find(table, "initial_output")
    _refuse_others(table, [unit, ramp, initial], ["unit", "ramp", "initial_output"])
    labels = pd.Index(_whole_numbers(table, unit, "a unit is its row of mpc.gen, so it"))
    table.refuse(unit, labels.duplicated(), "unit {} has several rows. Keep one.")
    fault = f"{grid.name} has no unit {{}} in service. Number them by their row of mpc.gen, from 1."
    table.refuse(unit, ~labels.isin(grid.units.index), fault)
    given = table.numbers([ramp, initial] if initial else [ramp], gaps=True, screen=False)
    if "%" in "".join(cell for column in given for cell in table.text(column)):
        raise InputError(f"{table.name} has percentages. Give MW per hour, and MW.")
    table.refuse(ramp, given[ramp].to_numpy() < 0, "{} is negative. Give MW per hour, from 0 up.")
    given[ramp] *= 60 if "/min" in table.headings[ramp].lower() else 1
    if initial:
        given[initial] *= _scale(table, initial)
    given = given.set_axis(labels).rename(columns={ramp: "ramp", initial: "initial_output"})
    notes += table.notes
    own = grid.units.reindex(columns=given.columns)
    return replace(grid, units=grid.units.assign(**given.reindex(own.index).fillna(own)))


@contextmanager
def _opened(path: File | None, kind: str, options: ReadOptions) -> Iterator[Any]:
    """The table of this kind, which in a workbook is on the sheet of that name, if there is one."""
    if path is None:
        yield None
        return
    if kind != "load":
        options = ReadOptions(encoding=options.encoding, decimal=options.decimal)
    try:
        sheets = CalamineWorkbook.from_path(path).sheet_names
    except (CalamineError, OSError):  # `read_table` reads any other file, or says why not.
        sheets = []
    if kind in map(str.lower, sheets) and options.sheet not in sheets:
        options = replace(options, sheet=kind)
    try:
        yield read_table(path, options, samples=kind == "load")
    except InputError as error:
        if len(sheets) < 2 or options.sheet:
            raise
        cause = str(error).removesuffix(" Choose one of them with --sheet.")
        raise InputError(
            f"{cause} Of the workbook's sheets ({abridge(sheets)}), name the one to read {kind!r}."
        ) from None


def _find(table: Table, *names: str) -> str | None:
    shares = (f"{name} {form}" for name in names for form in ("%", "(%)", "[%]"))
    return find_column(table, *names) or table.find(*shares)


def _scale(table: Table, column: str) -> float:
    """To MW, MWh or a fraction, from the unit in the heading."""
    heading = table.headings[column]
    if unit := UNIT.search(heading):
        return MW_PER_UNIT[unit[1].upper()]
    return 0.01 if "%" in heading and "%" not in "".join(table.text(column)) else 1.0


def _whole_numbers(table: Table, column: str, what: str) -> np.ndarray:
    values = table.numbers([column], screen=False)[column].to_numpy()
    table.refuse(column, values % 1 != 0, f"{what} is a whole number.")
    return values.astype(int)


def _refuse_others(table: Table, used: Iterable[str | None], known: Iterable[str]) -> None:
    """A column of numbers that is not read may be a limit under another name."""
    for column in sorted(set(table.columns) - set(used)):
        if any(re.fullmatch(r"[-+\d.,% ]*\d[.,% ]*", cell) for cell in table.text(column)):
            raise InputError(
                f"{table.name} has a column {column!r}, which is not modelled. Remove it, or name "
                f"it as one of {', '.join(known)}."
            )
