"""Where the table lies among titles, units, footnotes and other tables."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccopt.data.errors import InputError

from .grid import HEAD_ROWS, Grid, matches, mostly, quote
from .header import NO_NAME, VALUE, find_header, is_units, name_columns
from .numbers import FAILED, WrittenNumbers, counts_up, likely_floats
from .second_table import end_at_other_values, end_at_text

WHOLE_BY_CHANCE = 0.005  # A first row of whole numbers that is rarer than this may be the names.


def find_table(grid: Grid, line: int | None, *, samples: bool) -> tuple[Grid, list[list[str]]]:
    """The rows of data and the headings, with a note on every line that is neither."""
    texts = [*map(grid.text, range(len(grid.columns)))]
    filled = np.array([np.asarray(pc.not_equal(cells, "")) for cells in texts])
    if not filled.any():
        raise InputError(f"{grid.name} is empty. Export it again.")
    lead, sizes = texts[filled.any(axis=1).argmax()], filled.sum(axis=0)
    is_comment, is_text, is_row = _kinds(texts, lead, sizes)
    header, rows = _header(grid, line, is_comment, is_row), np.arange(len(sizes))
    kept = (rows > header) & (rows <= np.flatnonzero(sizes)[-1])
    if not (is_named := header >= 0 and sizes[header] > 0 and not is_comment[header]):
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
        end = end_at_text(grid, data, is_text, is_comment & (not is_named), line)
        if samples:
            end = min(end, end_at_other_values(grid, data[data < end], line))
        skip(rows >= end, "a second table, which --header-line can choose")
        is_prose = matches(lead[data[-1] :], "|.*[ :].*|[*©`].*") | (grid.sep == " ")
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
    titles = rows[(rows < kept.argmax()) & ~is_row][-3:]
    *above, names = _commented(grid, titles, has_data) or [[""] * len(texts)]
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
    is_row = matches(lead, VALUE)
    # A lone year or date under a blank row is a title. Another number is a sample with gaps.
    may_be_title = is_row & (sizes == 1) & np.roll(sizes == 0, 1) & (len(texts) > 1)
    lone = lead.filter(may_be_title)
    is_row[may_be_title] = WrittenNumbers(lone).is_number & ~matches(lone, r"(19|20)\d\d+")
    is_row &= ~np.asarray(pc.starts_with(lead, "#"))
    rows = (sizes > 0) & ~is_row  # Usually few.
    cells, first = pa.concat_arrays([each.filter(rows) for each in texts]), lead.filter(rows)
    is_lone = (sizes[rows] == 1) & ~matches(first, FAILED)
    is_comment[rows] = matches(first, r"[#%]\pZ.*\pL.*") | (is_lone & matches(first, "#.*"))
    is_row[rows] = matches(cells, VALUE).reshape(len(texts), -1).any(axis=0) & ~is_lone
    is_text[rows] = ~matches(cells, FAILED).reshape(len(texts), -1).all(axis=0)
    return is_comment, is_text & ~is_row & ~is_comment, is_row & ~is_comment


def _header(grid: Grid, line: int | None, is_comment: np.ndarray, is_row: np.ndarray) -> int:
    """The row of the column names, or -1."""
    if line is not None:
        if line and line not in grid.lines:
            raise InputError(f"--header-line is {line}, but no row of {grid.name} starts there.")
        return int(np.searchsorted(grid.lines, line)) if line else -1
    row = find_header([[] if is_comment[k] else row for k, row in enumerate(grid.head)])
    if row >= 0 or not is_row.any() or not _may_be_names(grid, first := int(is_row.argmax())):
        return row
    line = grid.lines[first]
    raise InputError(
        f"{grid.name}, line {line}: {quote(' '.join(grid.row(first)).strip())} may be column "
        f"names. Give --header-line {line} if so, or --header-line 0 if it is a sample."
    )


def _may_be_names(grid: Grid, row: int) -> bool:
    """Whether a row holds distinct whole numbers, such as years or buses, unlike those below."""
    cells = grid.row(row)
    if cells == ["0"]:  # What pandas calls a column without a name.
        return True
    columns = np.flatnonzero(matches(cells, VALUE))
    names = [cells[k] for k in columns]
    if not all(map(str.isdecimal, names)) or len(set(names)) < len(names):
        return False
    each = [_first_and_rest(grid, k, row) for k in columns]
    if min(len(rest) for _, rest in each) < 5:
        return False
    # A column that counts the rows says nothing either way.
    each = [(first, rest) for first, rest in each if not counts_up(np.r_[first, rest])]
    chance_of_whole = np.prod([np.mean(np.r_[True, rest % 1 == 0]) for _, rest in each])
    is_counting = len(each) > 3 and (np.diff([first for first, _ in each]) == 1).all()
    is_far = bool(each) and all(_is_far(*pair) for pair in each)
    return bool(chance_of_whole < WHOLE_BY_CHANCE or is_counting or is_far)


def _first_and_rest(grid: Grid, column: int | np.integer, row: int) -> tuple[float, np.ndarray]:
    values = likely_floats(grid, column, row + HEAD_ROWS)[row:]
    return values[0], values[1:][np.isfinite(values[1:])]


def _is_far(value: float, rest: np.ndarray) -> bool:
    return bool(abs(value - rest.mean()) > np.ptp(rest))


def _subheadings(grid: Grid, header: int, data: np.ndarray) -> list[int]:
    """The rows between the names and the data: units, further names, or the sensors' heights."""
    first = data[0]
    is_value = matches(grid.row(data[len(data) // 2]), VALUE)
    rows = [k for k in range(header + 1, first) if (is_value > matches(grid.row(k), NO_NAME)).any()]
    if header + 1 < first and not rows and matches(grid.row(header + 1), "--+").any():
        rows = [header + 1]  # Dashes that underline the names. A single one is a missing value.
    if len(data) < 10 or not matches(grid.row(first), r"\d*([.,]0)?").all():
        return rows
    if data[1] > first + 1 and is_units(grid.row(first + 1)):
        return [*rows, first, first + 1]
    for column in np.flatnonzero(is_value & bool(rows or is_value.sum() > 1)):
        height, rest = _first_and_rest(grid, column, first)
        if height > 0 and mostly(rest % 1) and _is_far(height, rest):
            return [*rows, first]
    return rows
