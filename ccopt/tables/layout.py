"""Where the table lies among titles, units, blank rows, totals and footnotes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.errors import InputError
from ccopt.tables.grid import Grid, line_ranges, matches, quote
from ccopt.tables.header import find_header, is_units, value_kinds

_SUMMARY = (
    r"(grand |sub-?)?totals?:?|sum(me)?:?|gesamt(summe)?:?|insgesamt|totaal|totale|mean:?|average:?"
    r"|avg|mittelwert|median|(min|max)(imum)?:?|std|count"
)


def find_table(grid: Grid, name: str, header_line: int | None) -> tuple[Grid, list[str], list[str]]:
    """The rows of data, the column names, and a note on every line that is neither."""
    header = find_header(grid.head) if header_line is None else _row_at(grid, name, header_line)
    texts = [grid.text(column) for column in range(len(grid.columns))]
    filled = np.array([np.asarray(pc.not_equal(cells, "")) for cells in texts], ndmin=2)
    if not filled.any():
        raise InputError(f"{name} is empty. Give a table with one row per observation.")
    labels = [""] * len(texts) if header is None else grid.row(header)
    lead = texts[int(filled.any(axis=1).argmax())]

    kept = np.ones(len(grid.lines), dtype=bool)
    notes = []

    def skip(rows: np.ndarray, kind: str) -> None:
        if len(found := np.flatnonzero(rows & kept)):
            example = next((cell for cell in grid.row(found[0]) if cell), "")
            shown = f" ({quote(example, 40)})" if example else ""
            notes.append(f"Skipped {kind}: {line_ranges(grid.lines[found])}{shown}.")
            kept[found] = False

    positions = np.arange(len(kept))
    is_blank = np.asarray(~filled.any(axis=0))
    used = np.flatnonzero(~is_blank)
    start = used[0] if header is None else header + 1
    kept[used[-1] + 1 :] = False
    kept[:start] = ~is_blank[:start] & (positions[:start] != header)
    skip(positions < start, "the text above the column names")
    skip(is_blank, "blank rows")
    skip(_comments(lead, filled), "comments")
    if header is not None:
        first = int(kept.argmax())
        skip((positions == first) & is_units(grid.row(first)), "a row of units")
        skip(_repeats(texts, labels), "repeated column names")
    skip(_summaries(lead, kept), "rows of totals")
    skip(_footnotes(grid, filled, kept), "the text below the table")
    if not kept.any():
        raise InputError(f"{name} has column names but no rows of data.")

    if header is not None:
        _check_width(grid, name, header, filled & kept)
    names = _name_columns(labels, (filled & kept).any(axis=1))
    if header is None:
        notes.append(
            "Found no column names, so the columns are x1, x2 and so on. "
            "If the first row holds names, say so with --header-line."
        )
    return grid.take(np.flatnonzero(kept)), names, notes


def _row_at(grid: Grid, name: str, line: int) -> int | None:
    if line and line not in grid.lines:
        raise InputError(f"--header-line is {line}, but no row of {name} starts on that line.")
    return int(np.searchsorted(grid.lines, line)) if line else None


def _comments(lead: pa.Array, filled: np.ndarray) -> np.ndarray:
    """Rows that start with "#". A failed formula, such as #N/A, is a value and no comment."""
    marked = np.asarray(pc.starts_with(lead, "#"))
    if not marked.any():
        return marked
    lone = (filled.sum(axis=0) == 1) & ~matches(lead, r"#+|#[a-z/0]{2,6}[!?]|#n/a|#nv")
    return marked & (lone | matches(lead, r"# \D.*"))


def _repeats(texts: list[pa.Array], labels: list[str]) -> np.ndarray:
    same = [np.asarray(pc.equal(cells, label)) for cells, label in zip(texts, labels, strict=True)]
    return np.all(same, axis=0) & ~value_kinds([label for label in labels if label]).all()


def _summaries(lead: pa.Array, kept: np.ndarray) -> np.ndarray:
    """Rows labelled as totals, unless such labels are the rule."""
    labelled = matches(lead, rf"({_SUMMARY})|(sub)?total\b.*") & kept
    return labelled & (2 * labelled.sum() < kept.sum())


def _footnotes(grid: Grid, filled: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The last rows, as long as they hold prose and no values."""
    is_note = np.zeros(len(kept), dtype=bool)
    rows = np.flatnonzero(kept)
    usual = np.median(filled[:, rows[:1000]].sum(axis=0)) if len(rows) else 0
    for row in rows[:0:-1][:100]:
        cells = [cell for cell in grid.row(row) if cell]
        is_prose = re.search(r"[^\W\d]{2}.*[ :]|^[*©]", cells[0]) is not None
        is_short = len(cells) < usual or cells[0].endswith(":") or ": " in cells[0]
        if (
            not (is_prose and is_short)
            or value_kinds(cells[: 1 if ":" in cells[0] else None]).any()
        ):
            break
        is_note[row] = True
    return is_note


def _check_width(grid: Grid, name: str, header: int, filled: np.ndarray) -> None:
    """A row with more cells than there are names has had a value cut in two."""
    width = len(grid.head[header]) if header < len(grid.head) else len(filled)
    if len(long := np.flatnonzero(filled[width:].any(axis=0))):
        column = width + filled[width:, long[0]].argmax() + 1
        raise InputError(
            f"{name}, line {grid.lines[long[0]]}, column {column}: "
            f"the row has more cells than the {width} names on line {grid.lines[header]}. Quote "
            "cells that hold the separator, or settle the layout with --sep or --header-line."
        )


def _name_columns(labels: list[str], has_data: np.ndarray) -> list[str]:
    """Names on one line each. A column without one is x1, x2, ...; or "" if it is empty too."""
    numbers = np.cumsum(has_data)
    names = [" ".join(label.split()) for label in labels]
    names[0] = names[0].removeprefix("# ")
    return [
        label or (f"x{number}" if used else "")
        for label, used, number in zip(names, has_data, numbers, strict=True)
    ]
