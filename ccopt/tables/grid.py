"""A file's cells, before anything is known about their meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats, Ints

HEAD_ROWS = 500  # The layout of a table is judged on this many rows, or on fewer wide ones.


@dataclass(frozen=True, eq=False)
class Grid:
    columns: list[Any]  # Arrow arrays: strings, or the types of a Parquet file.
    lines: Ints  # The line of the file on which each row starts, from 1.
    head: list[list[str]] = field(default_factory=list)  # The first rows, at their own lengths.
    stored: dict[int, Floats] = field(default_factory=dict)  # Numbers saved as such; else NaN.
    sep: str | None = None

    def text(self, column: int) -> Any:
        """A column as trimmed strings, which are empty where a cell is."""
        cells = self.columns[column]
        try:
            cells = pc.cast(cells, pa.string())
        except pa.ArrowException:  # Lists, structs and raw bytes.
            cells = pa.array([str(cell) for cell in cells.to_pylist()], pa.string())
        return pc.utf8_trim_whitespace(pc.fill_null(cells, ""))

    def row(self, position: int) -> list[str]:
        return [cells[position].as_py().strip() for cells in self.columns]

    def take(self, rows: Ints) -> "Grid":
        return replace(
            self,
            columns=[cells.take(rows) for cells in self.columns],
            lines=self.lines[rows],
            head=[],
            stored={column: values[rows] for column, values in self.stored.items()},
        )


def head_rows(width: int) -> int:
    return min(max(30_000 // max(width, 1), 40), HEAD_ROWS)


def transpose(rows: Sequence[Sequence[str]]) -> list[Any]:
    return [pa.array(cells, pa.string()) for cells in zip_longest(*rows, fillvalue="")]


def matches(cells: Any, pattern: str) -> np.ndarray:
    """Which strings match the whole pattern, whatever their case."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True))


def quote(text: str, limit: int = 60) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")


def line_ranges(lines: Ints, word: str = "line") -> str:
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:5] + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs[:5]]
    more = f", … ({len(lines):,} in all)" if len(runs) > 5 else ""
    return f"{word}{'s' * (len(lines) > 1)} {', '.join(parts)}{more}"
