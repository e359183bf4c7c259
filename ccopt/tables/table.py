"""A table whose columns are converted, and have to be clean, only when they are asked for."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats
from ccopt.data.errors import InputError
from ccopt.tables import timeline
from ccopt.tables.grid import HEAD_ROWS, Grid, head_rows, line_ranges, matches, quote
from ccopt.tables.numbers import GAP, WrittenNumbers, plain_floats
from ccopt.tables.options import ReadOptions


class Table:
    """Named columns of cells. `notes` tells of every line of the file that is not one of them."""

    def __init__(
        self,
        name: str,
        grid: Grid,
        names: Sequence[str],
        notes: list[str],
        options: ReadOptions,
        row_word: str = "line",
    ) -> None:
        self.name, self.grid, self.notes, self.options = name, grid, notes, options
        self._row_word = row_word
        self._positions: dict[str, list[int]] = defaultdict(list)
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for position, label in enumerate(names):
            if label:
                self._positions[label].append(position)
        self.columns = tuple(self._positions)
        for label in self.columns:
            self._spellings[_fold(label)].append(label)

    def __len__(self) -> int:
        return len(self.grid.lines)

    def find(self, *aliases: str) -> str | None:
        """The first of these columns that exists, whatever its case and spacing."""
        for alias in aliases:
            found = [alias] if alias in self._positions else self._spellings.get(_fold(alias), [])
            if len(found) > 1:
                raise InputError(
                    f"{self.name}: {quote(alias)} may mean {' or '.join(map(quote, found))}. "
                    "Write the name exactly as the file does."
                )
            if found:
                return found[0]
        return None

    def column(self, *aliases: str) -> str:
        """As `find`, for a column that must exist."""
        if (found := self.find(*aliases)) is not None:
            return found
        wanted = _fold(aliases[0][:200])
        close = difflib.get_close_matches(wanted, self._spellings, n=1)
        close = close or [key for key in self._spellings if wanted in key]
        guess = f" Did you mean {quote(self._spellings[close[0]][0], 200)}?" if close else ""
        raise InputError(
            f"{self.name} has no column {' or '.join(map(quote, aliases))}.{guess} Its columns are "
            f"{self.listing()}. If that looks wrong, set --sep or --header-line."
        )

    def listing(self) -> str:
        more = f" and {len(self.columns) - 20} more" if len(self.columns) > 20 else ""
        return ", ".join(quote(label, 120) for label in self.columns[:20]) + more

    def where(self, row: int, column: str) -> str:
        """The place in the file of the cell at this position among the rows."""
        return f"{self.name}, {self._row_word} {self.grid.lines[row]}, column {quote(column, 120)}"

    def lines(self, rows: np.ndarray) -> str:
        """The lines of the file that hold these rows, in words."""
        return line_ranges(self.grid.lines[rows], self._row_word)

    def cells(self, column: str) -> Any:
        return self.grid.text(self._position(column))

    def first_cells(self, column: str) -> Any:
        return self._top.text(self._positions[column][0])

    def text(self, column: str) -> list[str]:
        return list(self.cells(column).to_pylist())

    def numbers(self, columns: Sequence[str], *, gaps: bool = False) -> pd.DataFrame:
        """These columns as floats, by line. With `gaps`, blank and N/A cells become NaN."""
        values = {name: self._numbers(name, gaps) for name in map(self.column, columns)}
        return pd.DataFrame(values, index=pd.Index(self.grid.lines, name=self._row_word))

    def numeric_columns(self) -> list[str]:
        """The columns whose filled cells are mostly numbers, apart from those that tell time."""
        times = self.time_columns()
        return [name for name in self.columns if name not in times and self._is_numeric(name)]

    def time_columns(self) -> tuple[str, ...]:
        return self._time_columns

    def times(self) -> pd.DatetimeIndex:
        """The time of each row: in UTC where its zone is known, and otherwise without one."""
        return timeline.read_times(self).as_unit("us").rename("time")

    def series(self, columns: Sequence[str] | None = None, *, gaps: bool = True) -> pd.DataFrame:
        """Numbers by time, in order of time. No time may occur twice."""
        times = self.times()
        timeline.check_distinct(self, times)
        values = self.numbers(self.numeric_columns() if columns is None else columns, gaps=gaps)
        return values.set_axis(times).sort_index()

    @cached_property
    def _time_columns(self) -> tuple[str, ...]:
        return timeline.find_time_columns(self)

    @cached_property
    def _top(self) -> Grid:
        return self.grid.take(np.arange(min(len(self), head_rows(len(self.columns)))))

    def _position(self, column: str) -> int:
        positions = self._positions[self.column(column)]
        if len(positions) > 1:
            raise InputError(
                f"{self.name}: columns {positions[0] + 1} and {positions[1] + 1} are both named "
                f"{quote(column)}. Rename one."
            )
        return positions[0]

    def _is_numeric(self, column: str) -> bool:
        cells = self.grid.text(self._positions[column][0])
        filled = cells.filter(~matches(cells, GAP))[:HEAD_ROWS]
        return 2 * WrittenNumbers(filled).is_number.sum() > len(filled)

    def _numbers(self, column: str, gaps: bool) -> Floats:
        values = self.grid.stored.get(self._position(column))
        if values is not None and np.isfinite(values).all():
            return values
        cells = self.cells(column)
        if values is None:
            values = self._parse(cells, column)
        else:
            is_stored = ~np.isnan(values)
            values = np.where(
                is_stored, values, self._parse(pc.if_else(is_stored, "", cells), column)
            )
        bad = np.flatnonzero(~np.isfinite(values))
        is_gap = matches(cells.take(bad), GAP)
        if gaps:
            bad, is_gap = bad[~is_gap], is_gap[~is_gap]
        if len(bad):
            raise self._bad_cell(column, bad, cells[bad[0]].as_py(), is_gap[0])
        return values

    def _parse(self, cells: Any, column: str) -> Floats:
        mark = self.options.decimal
        likely = mark or self._file_mark or ("." if self.grid.sep == "," else None)
        if likely and (values := plain_floats(cells, likely)) is not None:
            return values
        written = WrittenNumbers(cells)
        if written.is_percent.any():
            self._check_percentages(written, column)
        return written.values(mark or self._decimal_mark(written, column))

    def _check_percentages(self, written: WrittenNumbers, column: str) -> None:
        if (bare := written.is_number & ~written.is_percent).any():
            raise InputError(
                f"{self.where(int(bare.argmax()), column)}: this number has no % sign, but others "
                "in the column do. Write them all in one way."
            )
        if (note := f"Read the percentages in {quote(column)} as fractions: 5% is 0.05.") not in (
            self.notes
        ):
            self.notes.append(note)

    def _decimal_mark(self, written: WrittenNumbers, column: str) -> str:
        """The mark that this column proves, or else the one that the others agree on."""
        if marks := written.proven_marks:
            return marks[0]
        if not (ambiguous := written.ambiguous).any():
            return "."
        row = int(ambiguous.argmax())
        cell = written.cells[row].as_py()
        if self._file_mark:
            return self._file_mark
        if self.grid.sep == "," and "," not in cell:
            return "."
        raise InputError(
            f"{self.where(row, column)}: {quote(cell)} may be {written.values('.')[row]:g} or "
            f"{written.values(',')[row]:g}. Say which with --decimal point or --decimal comma."
        )

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark that the first rows prove, unless they prove both."""
        texts = [
            self._top.text(position)
            for position in range(len(self.grid.columns))
            if np.isnan(self._top.stored.get(position, np.nan)).all()
        ]
        cells = pa.chunked_array(texts, pa.string()).combine_chunks()
        rows = len(self._top.lines)
        is_numeric = WrittenNumbers(cells).is_number.reshape(-1, rows).mean(axis=1) > 0.5
        marks = WrittenNumbers(cells.filter(np.repeat(is_numeric, rows))).proven_marks
        return marks[0] if len(marks) == 1 else None

    def _bad_cell(self, column: str, rows: np.ndarray, cell: str, is_gap: bool) -> InputError:
        if is_gap:
            fault = f"the value is missing{f' ({quote(cell)})' if cell else ''}"
            remedy = "Fill it in or remove the row."
        elif re.fullmatch(r"[-+]?\d*[.,][\d.,]+", cell):
            fault = f"{quote(cell)} does not fit the column's decimal mark"
            remedy = "Correct it, or set --decimal to point or comma."
        else:
            fault, remedy = f"{quote(cell)} is not a finite number", "Correct it or remove the row."
        more = f" See also {self.lines(rows[1:])}." if len(rows) > 1 else ""
        return InputError(f"{self.where(rows[0], column)}: {fault}.{more} {remedy}")


def _fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
