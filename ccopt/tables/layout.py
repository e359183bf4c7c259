"""Where the table lies among titles, units, footnotes and other tables."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.errors import InputError

from .grid import HEAD_ROWS, Grid, matches, mostly
from .header import NO_NAME, VALUE, find_header, is_units, name_columns
from .numbers import FAILED, likely_floats
from .summaries import PERIODS


def find_table(grid: Grid, line: int | None) -> tuple[Grid, list[list[str]]]:
    """The rows of data and the headings, with a note on every line that is neither."""
    texts = [*map(grid.text, range(len(grid.columns)))]
    filled = np.array([np.asarray(pc.not_equal(cells, "")) for cells in texts])
    if not filled.any():
        raise InputError(f"{grid.name} is empty. Export it again.")
    lead, sizes = texts[filled.any(axis=1).argmax()], filled.sum(axis=0)
    is_comment, is_text, is_row = _kinds(texts, lead, sizes)
    header, rows = _header(grid, line, is_comment), np.arange(len(sizes))
    kept = (rows > header) & (rows <= np.flatnonzero(sizes)[-1])
    if not (is_named := header >= 0 and not is_comment[header]):
        is_comment |= is_text & filled[0] & (rows < is_row.argmax()) & (len(texts) > 1)

    def skip(found: np.ndarray, kind: str) -> None:
        grid.note_skipped(found & kept, kind)
        kept[found] = False

    grid.note_skipped((rows < header) & (sizes > 0), "the text above the column names")
    below = []
    if len(data := np.flatnonzero(kept & is_row)):
        under = [k for k in _subheadings(grid, header, data) if is_named and not is_comment[k]]
        skip(np.isin(rows, under), "rows of units or further names")
        below, data = [*map(grid.row, under)], data[kept[data]]
        end = _next_table(grid, data, is_text, is_comment & (not is_named), line)
        skip(rows >= end, "a second table, which --header-line can choose")
        is_prose = matches(lead[data[-1] :], "|.*[ :].*|[*©].*") | (grid.sep == " ")
        skip(is_text & (rows > data[-1] + np.r_[is_prose[1:], True].argmax()), "footnotes")
    skip(sizes == 0, "blank rows")
    skip(is_comment, "comments")
    top = [*map(grid.row, range(header + 1 + len(below)))]
    repeats = [k for k in rows[is_text & kept] if grid.row(k) in top]
    skip(np.isin(rows, repeats), "repeated column names")
    has_data = (filled & kept).any(axis=1)
    is_heading = (sizes >= min(2, has_data.sum())) & is_text
    above = [top[k] for k in range(header) if is_heading[k:header].all()]
    if is_named:
        width = len(grid.head[header]) if header < len(grid.head) else len(texts)
        is_short = grid.sep == " " and not has_data[width - 1]
        if (bad := (filled[width:].any(axis=0) | is_short) & kept).any():
            raise InputError(
                f"{grid.name}, {grid.place(bad)}: the cells do not fit the {width} names. Quote "
                "any that hold the separator, or set --sep or --header-line."
            )
        return grid.take(kept), name_columns(above, top[header], below, has_data)[:-1]
    *above, names = _commented(grid, rows[: kept.argmax()][-3:], has_data) or [[""] * len(texts)]
    grid.notes.append("Found no row of names: x1, x2, … name the columns. See --header-line.")
    return grid.take(kept), name_columns(above, names, [], has_data)


def _commented(grid: Grid, rows: np.ndarray, has_data: np.ndarray) -> list[list[str]]:
    """The comments that have a word for each column, as NumPy writes names."""
    titles = ["\t".join(grid.row(k)).strip("#%\t \xa0") for k in rows]
    split = [re.split(marks, title) for title in titles for marks in (r"\s+", r"\s*[\t,;]\s*")]
    return [words + [""] * sum(~has_data) for words in split if len(words) == sum(has_data)]


def _kinds(texts: list[pa.Array], lead: pa.Array, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which rows are comments, which are text, and which hold values."""
    is_comment, is_text = np.zeros((2, len(sizes)), bool)
    is_row = matches(lead, VALUE) & ((sizes > 1) | (len(texts) == 1) | np.roll(sizes > 0, 1))
    is_row &= ~np.asarray(pc.starts_with(lead, "#"))
    rows = (sizes > 0) & ~is_row  # Usually few.
    cells, first = pa.concat_arrays([each.filter(rows) for each in texts]), lead.filter(rows)
    is_lone = (sizes[rows] == 1) & ~matches(first, FAILED)
    is_comment[rows] = matches(first, r"[#%]\pZ.*\pL.*") | (is_lone & matches(first, "#.*"))
    is_row[rows] = matches(cells, VALUE).reshape(len(texts), -1).any(axis=0) & ~is_lone
    is_text[rows] = ~matches(cells, FAILED).reshape(len(texts), -1).all(axis=0)
    return is_comment, is_text & ~is_row & ~is_comment, is_row & ~is_comment


def _header(grid: Grid, line: int | None, is_comment: np.ndarray) -> int:
    if line is None:
        row = find_header([[] if is_comment[k] else row for k, row in enumerate(grid.head)])
        if row < 0 and grid.head[0] == ["0"]:
            raise InputError(
                f"{grid.name} starts with 0. Give --header-line 1 if that is a name, or else 0."
            )
        return row
    if line and line not in grid.lines:
        raise InputError(f"--header-line is {line}, but no row of {grid.name} starts there.")
    return int(np.searchsorted(grid.lines, line)) if line else -1


def _subheadings(grid: Grid, header: int, data: np.ndarray) -> list[int]:
    """The rows of words under the names; and one of heights."""
    first = data[0]
    is_value = matches(grid.row(data[len(data) // 2]), VALUE)
    rows = [k for k in range(header + 1, first) if (is_value > matches(grid.row(k), NO_NAME)).any()]
    if len(data) < 10 or not matches(grid.row(first), r"\d*([.,]0)?").all():
        return rows
    if data[1] > first + 1 and is_units(grid.row(first + 1)):
        return [*rows, first, first + 1]
    for column in np.flatnonzero(is_value & bool(rows or is_value.sum() > 1)):
        values = likely_floats(grid, column, first + HEAD_ROWS)[first:]
        height, rest = values[0], values[1:][np.isfinite(values[1:])]
        if height > 0 and mostly(rest % 1) and abs(height - rest.mean()) > np.ptp(rest):
            return [*rows, first]
    return rows


def _next_table(
    grid: Grid, data: np.ndarray, is_text: np.ndarray, is_title: np.ndarray, line: int | None
) -> int:
    """The row after the first table, if a title or names set other rows of values apart."""
    top, first = [*map(grid.row, range(data[0]))], np.array(grid.row(data[0]))
    is_value, is_text = matches([*first], VALUE), is_text | is_title
    labels = grid.text(int(is_value.argmax()))
    is_single = (np.diff(data) == 1).any()  # Or else the file is double-spaced.
    for gap in np.flatnonzero(np.diff(data if is_single else np.cumsum(is_text)[data]) > is_single):
        start, end = data[gap] + 1, data[gap + 1]
        rows = [grid.row(row) for row in range(start, end) if is_text[row]]
        new = [np.array(row) for row in rows if row not in top]
        is_same = first == grid.row(end)  # Labels that start again.
        is_apart = is_single and 0 < len(rows) < end - start  # Text beside a blank row.
        is_apart |= bool(new) and (len(new) < len(rows) or is_same[first != ""][0])
        is_apart |= any(len(set(row[is_value > matches([*row], NO_NAME)])) > 1 for row in new)
        before, after = labels[:start], labels[end]
        is_dated = matches(labels.take([start - 1, end]), "|".join(PERIODS)).all()
        is_apart |= is_dated and after == before[data[0]] and bool(rows or is_same[~is_value].all())
        if is_title[start:end].any() or (is_apart and is_dated and before.index(after).as_py() < 0):
            if new and line is None:
                raise InputError(
                    f"{grid.name}, {grid.place(np.arange(start, end))}: a second table may start "
                    "here. Choose one with --header-line, or remove these lines to join them."
                )
            is_apart = bool(new)
        if is_apart:
            return start
    return len(is_text)
