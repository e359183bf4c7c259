"""A file's cells, before anything is known about their meaning."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats, Ints

from .options import check_size

ROWS = pa.list_(pa.string())
HEAD_ROWS = 500  # The layout is judged on this many rows, or on fewer wide ones.


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells by column, with the line that each row came from."""

    name: str
    columns: list[Any]  # Arrow arrays: strings, or the types of a Parquet file.
    lines: Ints  # The line of the file on which each row starts, from 1.
    head: list[list[str]]  # The first rows, at their own lengths.
    stored: dict[int, Floats] = field(default_factory=dict)  # Numbers saved as such; else NaN.
    sep: str | None = None
    row_word: str = "line"
    notes: list[str] = field(default_factory=list)

    def text(self, column: int, count: int | None = None) -> Any:
        """A column, or its top, as trimmed strings, which are empty where a cell is."""
        cells = self.columns[column][:count]
        try:
            cells = cells.cast(pa.string())
        except pa.ArrowException:  # Lists, structs and raw bytes.
            cells = pa.array(map(str, cells), pa.string())
        return pc.utf8_trim_whitespace(cells.fill_null(""))

    def row(self, position: Any) -> list[str]:
        return [str(cells[position]).strip() for cells in self.columns]

    def take(self, kept: np.ndarray) -> "Grid":
        columns = [cells.filter(kept) for cells in self.columns]
        stored = {column: values[kept] for column, values in self.stored.items()}
        return replace(self, columns=columns, lines=self.lines[kept], stored=stored)

    def place(self, rows: np.ndarray) -> str:
        """The lines of these rows, in words."""
        lines = self.lines[rows]
        runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:5] + 1)
        parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs[:5]]
        more = f", … ({len(lines):,} in all)" * (len(runs) > 5)
        return f"{self.row_word}{'s' * (len(lines) > 1)} {', '.join(parts)}{more}"

    def note_skipped(self, rows: np.ndarray, kind: str) -> None:
        if rows.any():
            shown = [f" ({quote(cell)})" for cell in self.row(rows.argmax()) if cell]
            self.notes.append(f"Skipped {kind}: {self.place(rows)}{''.join(shown[:1])}.")


def grid_of(name: str, rows: Any, lines: Any, **more: Any) -> Grid:
    """From an Arrow array that has a list of strings for each row."""
    width = pc.max(rows.value_lengths()).as_py() or 1
    check_size(name, len(rows), width)
    cells = pc.list_slice(rows, 0, width, return_fixed_size_list=True).flatten().fill_null("")
    columns = [cells.take(np.arange(k, len(cells), width)) for k in range(width)]
    head = rows[: min(HEAD_ROWS, 40 + 30_000 // width)].to_pylist()
    return Grid(name, columns, np.array(lines), [[*map(str.strip, row)] for row in head], **more)


def matches(cells: Any, pattern: str) -> np.ndarray:
    """Which strings match the whole pattern, whatever their case."""
    cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    return np.asarray(pc.match_substring_regex(cells, f"(?is)^(?:{pattern})$"))


def mostly(votes: Any) -> bool:
    return bool(2 * np.count_nonzero(votes) > len(votes))


def quote(text: str) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= 120 else text[:119] + "…")
