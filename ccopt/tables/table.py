"""A table whose columns have to be clean only when they are asked for."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats
from ccopt.data.errors import InputError

from . import timeline
from .codes import suspected_codes
from .grid import Grid, matches, quote
from .numbers import GAP, WrittenNumbers, plain_floats
from .options import ReadOptions


class Table:
    """Named columns of cells. `notes` lists the lines that were skipped, and why."""

    def __init__(self, grid: Grid, headings: list[list[str]], options: ReadOptions) -> None:
        self.name, self.grid, self.notes, self.options = grid.name, grid, grid.notes, options
        self._names = headings[0]  # Any further row of headings holds other names for them.
        self.columns = tuple(dict.fromkeys(filter(None, self._names)))
        self.headings = dict(zip(self._names, headings[:2][-1], strict=True))
        self._positions = {name: k for k, name in enumerate(self._names)}
        # By folded spelling, the columns that it may mean. Earlier rows of headings win.
        self._spellings: dict[str, list[str]] = {}
        for row in headings[::-1]:
            level: dict[str, list[str]] = {}
            for name, alias in dict.fromkeys(zip(self._names, row, strict=True)):
                if name and alias:
                    level.setdefault(_fold(alias), []).append(name)
            self._spellings |= level

    def __len__(self) -> int:
        return len(self.grid.lines)

    def find(self, *aliases: str) -> str | None:
        """The first of these columns that exists, whatever its case and spacing."""
        for alias in aliases:
            found = self._spellings.get(_fold(alias), [])
            if len(found) > 1 and alias not in found:
                choice = " or ".join(map(quote, found))
                raise InputError(f"{self.name}: {quote(alias)} may mean {choice}. Write one.")
            if found:
                return alias if alias in found else found[0]
        return None

    def column(self, *aliases: str) -> str:
        """As `find`, for a column that must exist."""
        if (found := self.find(*aliases)) is not None:
            if self._names.count(found) > 1:
                raise InputError(f"{self.name}: two columns are both named {found!r}. Rename one.")
            return found
        close = difflib.get_close_matches(_fold(aliases[0][:200]), self._spellings, 1, 0.5)
        guess = f" Did you mean {quote(self._spellings[close[0]][0])}?" if close else ""
        raise InputError(
            f"{self.name} has no column {' or '.join(map(quote, aliases))}.{guess} Its columns are "
            f"{', '.join(map(quote, self.columns[:20]))}{', …' * (len(self.columns) > 20)}. If "
            "that looks wrong, set --sep or --header-line."
        )

    def refuse(self, column: str, bad: np.ndarray, fault: str) -> None:
        """Stop at the first bad cell, if there is one."""
        if len(rows := np.flatnonzero(bad)):
            more = f" See also {self.grid.place(rows[1:])}." if len(rows) > 1 else ""
            raise InputError(
                f"{self.name}, {self.grid.place(rows[:1])}, column {quote(column)}: "
                f"{fault.replace('{}', quote(str(self.cells(column)[rows[0]])))}{more}"
            )

    def cells(self, column: str) -> Any:
        return self.grid.text(self._positions[self.column(column)])

    def first_cells(self, column: str) -> Any:
        return self.grid.text(self._positions[column], 50).to_pylist()

    def text(self, column: str) -> list[str]:
        return list(self.cells(column).to_pylist())

    def numbers(
        self, columns: Sequence[str], *, gaps: bool = False, screen: bool = True
    ) -> pd.DataFrame:
        """These columns as floats, by line. With `gaps`, missing values become NaN."""
        values = {name: self._numbers(name, gaps) for name in map(self.column, columns)}
        for name in values if screen else ():
            self.screen(name, values[name])
        return pd.DataFrame(values, index=pd.Index(self.grid.lines, name=self.grid.row_word))

    def screen(self, column: str, values: Floats) -> None:
        """Stop at a number that may stand for a missing value."""
        if "none" not in self.options.missing and (codes := suspected_codes(values)):
            flags = " ".join(f"--missing {code:.7g}" for code in codes)
            fault = f"{{}} lies far out, like a code for a missing value. Give {flags}, "
            self.refuse(column, np.isin(values, codes), fault + "or --missing none if it is real.")

    time_columns = timeline.find_time_columns

    def times(self) -> pd.DatetimeIndex:
        """The time of each row, in UTC if its zone is known."""
        return timeline.read_times(self).as_unit("us").rename("time")

    def series(self, columns: Sequence[str], *, screen: bool = True) -> pd.DataFrame:
        """`numbers` by time, in order of time, with gaps. No time may occur twice."""
        times = self.times()
        fault = "{} has several rows. Keep one per time, name the date and the time of day with "
        fault += "--time-column or, if the clocks went back, the zone with --timezone."
        self.refuse(self.time_columns()[0], times.duplicated(False), fault)
        return self.numbers(columns, gaps=True, screen=screen).set_axis(times).sort_index()

    def _numbers(self, column: str, gaps: bool) -> Floats:
        values = self.grid.stored.get(self._positions[column], np.full(len(self), np.nan))
        if (is_text := np.isnan(values)).any():
            cells = pc.if_else(is_text, self.cells(column), "")
            values = np.where(is_text, self._parse(cells, column), values)
        if np.isfinite(values).all() and not self.options.missing:
            return values
        is_gap = matches(cells := self.cells(column), GAP)
        for code in map(str, self.options.missing):
            number = pd.to_numeric(code.replace(",", "."), errors="coerce")
            is_gap |= np.isclose(values, number, 1e-6, 0) | np.asarray(pc.equal(cells, code))
        fault = "{} is not a finite number under the column's decimal mark. Correct it, set "
        self.refuse(column, ~np.isfinite(values) & ~is_gap, fault + "--decimal, or give --missing.")
        self.refuse(column, is_gap & (not gaps), "the value is missing. Fill it in or remove it.")
        return np.where(is_gap, np.nan, values)

    def _parse(self, cells: Any, column: str) -> Floats:
        mark = self.options.decimal
        likely = mark or self._file_mark or "." * (self.grid.sep in (",", " "))
        if likely and (values := plain_floats(cells, likely)) is not None:
            return values
        written = WrittenNumbers(cells)
        if written.is_percent.any():
            bare = written.is_number & ~written.is_percent
            self.refuse(column, bare, "{} has no % sign, as others do. Write them all in one way.")
            self.notes.append(f"Read the percentages in {quote(column)} as fractions: 5% is 0.05.")
        if mark := mark or "".join(written.marks[:1]) or self._file_mark:
            return written.values(mark)
        point, comma = written.values("."), written.values(",")
        unsure = matches(cells, ".*,.*" if likely else ".*[.,].*") & written.is_number
        row = unsure.argmax()
        fault = f"{{}} may be {point[row]:g} or {comma[row]:g}. Give --decimal point or comma."
        self.refuse(column, unsure, fault)
        return point

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark that the first rows of text prove, unless they prove both."""
        count = min(len(self), max(len(self.grid.head), 40))
        texts = [
            self.grid.text(k, count)
            for k in range(len(self._names))
            if np.isnan(self.grid.stored.get(k, np.nan)).all()
        ]
        cells = pa.chunked_array(texts, pa.string()).combine_chunks()
        is_numeric = WrittenNumbers(cells).is_number.reshape(-1, count).mean(axis=1) > 0.5
        marks = WrittenNumbers(cells.filter(np.repeat(is_numeric, count))).marks
        return marks[0] if len(marks) == 1 else None


def _fold(name: str) -> str:
    """A name without its case, its spacing, a leading #, or the marks of a tuple from pandas."""
    return re.sub(r"^#\b|[\s_]+|^\('|', '|'\)$", "", unicodedata.normalize("NFKC", name).casefold())
