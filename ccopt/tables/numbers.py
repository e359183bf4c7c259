"""Numbers as people and spreadsheets write them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats

from .grid import Grid, matches

# Cells that mean "no value"; and with them, a spreadsheet's errors and overflows.
GAP = r"|n[./]?[ae]\.?|nan|nat|null|none|nil|missing|#n/a|#nv|<na>|k\.a\.|[-–—?.]+"
FAILED = rf"{GAP}|##+|#[\pL/0]{{2,8}}[!?]|[-+]?inf(inity)?"

_SPACES = " \u00a0\u202f\u2009'’"
_TIDYING = (
    # A spreadsheet's text marks, currencies and percent signs.
    (r"^'|^=\"|\"$|[$€£¥]\s?|[\s\x{a0}\x{202f}]*[$€£¥%]$", ""),
    (r"[−–][\s\x{a0}]*", "-"),
    (r"^\((.*)\)$", r"-\1"),  # Accountants write -3 as (3),
    (r"^([\d.,]+)-$", r"-\1"),  # and SAP as 3-.
)


def _pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class WrittenNumbers:
    """Trimmed strings, read under either decimal mark."""

    def __init__(self, cells: Any) -> None:
        self.tidy = cells
        if not matches(cells, r"[-+]?[\d.,]*").all():
            for pattern, replacement in _TIDYING:
                self.tidy = pc.replace_substring_regex(self.tidy, pattern, replacement)
        self.valid = {mark: matches(self.tidy, pattern) for mark, pattern in _PATTERNS.items()}
        self.is_number = self.valid["."] | self.valid[","]
        self.is_percent = np.asarray(pc.ends_with(cells, "%")) & self.is_number
        votes = {mark: (self.is_number & ~self.valid[other]).sum() for mark, other in (".,", ",.")}
        # The marks that some cell requires, the more frequent first.
        self.marks = [mark for mark in sorted(votes, key=lambda mark: -votes[mark]) if votes[mark]]

    def values(self, mark: str) -> Floats:
        """The numbers under this decimal mark, with NaN for other cells."""
        group = "," if mark == "." else "."
        plain = pc.replace_substring_regex(self.tidy, f"[{group}{_SPACES}]", "")
        plain = pc.if_else(self.valid[mark], pc.replace_substring(plain, ",", "."), "nan")
        return np.asarray(plain.cast("float64")) / np.where(self.is_percent, 100, 1)


def plain_floats(cells: Any, mark: str) -> Floats | None:
    """The numbers, quickly, if every cell is written as a program would write it."""
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return np.asarray(cells.cast("float64"))
    except pa.ArrowInvalid:
        return None


def likely_floats(grid: Grid, column: Any, count: int | None = None) -> Floats:
    """A column under its likelier decimal mark: for judging rows only."""
    if column in grid.stored:
        return grid.stored[column][:count]
    if (values := plain_floats(cells := grid.text(column, count), ".")) is not None:
        return values
    written = WrittenNumbers(cells)
    return written.values([*written.marks, "."][0])


def counts_up(values: Floats) -> bool:
    """Whether these are whole numbers that rise as labels do: always, or in even steps."""
    steps = np.diff(values := values[np.isfinite(values)])
    is_whole = len(steps) > 2 and not (values % 1).any() and np.median(values) > 0
    return bool(is_whole and ((steps >= 0).all() or np.mean(steps == np.median(steps)) > 0.7))
