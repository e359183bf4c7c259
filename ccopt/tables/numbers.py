"""Numbers written with a decimal point or a decimal comma, and with or without grouping."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.arrays import Floats
from ccopt.tables.grid import matches

GAP = r'|""|n[./]?[ae]\.?|nan|nat|null|none|nil|missing|#n/a|#nv|<na>|k\.a\.|[-–—?.]+'

_SPACES = " \u00a0\u202f\u2009'’"
_TIDYING = (
    (r"^'|^=\"|\"$|[$€£¥]\s?|[\s\x{a0}\x{202f}]*[$€£¥%]$", ""),
    (r"^[−–][\s\x{a0}]*", "-"),
    (r"([eE])−", r"\1-"),
    (r"^\((.*)\)$", r"-\1"),  # The negatives of accountants,
    (r"^([\d.,]+)-$", r"-\1"),  # and of their software.
)


def _pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True, eq=False)
class WrittenNumbers:
    """Trimmed strings, read under either decimal mark."""

    cells: Any

    @cached_property
    def tidy(self) -> Any:
        cells = self.cells
        if not matches(cells, r"[-+]?[\d.,]*").all():
            for pattern, replacement in _TIDYING:
                cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells

    @cached_property
    def valid(self) -> dict[str, np.ndarray]:
        """By decimal mark, which cells are numbers."""
        return {mark: matches(self.tidy, pattern) for mark, pattern in _PATTERNS.items()}

    @property
    def is_number(self) -> np.ndarray:
        return self.valid["."] | self.valid[","]

    @property
    def is_percent(self) -> np.ndarray:
        return np.asarray(pc.ends_with(self.cells, "%")) & self.is_number

    @property
    def ambiguous(self) -> np.ndarray:
        """Cells such as 1.234, whose value depends on the mark."""
        return self.valid["."] & self.valid[","] & matches(self.tidy, r".*[.,].*")

    @property
    def proven_marks(self) -> list[str]:
        """The marks that some cell requires, the more frequent first."""
        point, comma = self.valid["."], self.valid[","]
        votes = {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}
        return [mark for mark in sorted(votes, key=lambda mark: -votes[mark]) if votes[mark]]

    def values(self, mark: str) -> Floats:
        """The numbers under this decimal mark, with NaN for other cells."""
        group = "," if mark == "." else "."
        plain = pc.replace_substring_regex(self.tidy, f"[{group}{_SPACES}]", "")
        plain = pc.if_else(self.valid[mark], pc.replace_substring(plain, ",", "."), "nan")
        return np.asarray(pc.cast(plain, pa.float64())) / np.where(self.is_percent, 100, 1)


def plain_floats(cells: Any, mark: str) -> Floats | None:
    """The numbers, quickly, if every cell is written as a program would write it."""
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return np.asarray(pc.cast(cells, pa.float64()))
    except pa.ArrowInvalid:
        return None
