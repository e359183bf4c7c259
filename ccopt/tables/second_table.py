"""Where the first table of a file ends, if another follows it."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.errors import InputError

from .grid import Grid, matches, mostly
from .header import NO_NAME, VALUE
from .numbers import likely_floats
from .summaries import PERIODS

FEWEST_ROWS = 5  # Two such blocks of one series have disjoint ranges less than once in 100.
OTHER_SCALE = 30  # One block's range over the other's, beyond which their units seem to differ.


def end_at_text(
    grid: Grid, data: np.ndarray, is_text: np.ndarray, is_title: np.ndarray, line: int | None
) -> int:
    """The row after the first table, if a title or names set other rows of values apart.

    `data` are the rows of values, and `line` is --header-line.
    """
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
        # A new title, above the same names or the same first label.
        is_apart |= bool(new) and (len(new) < len(rows) or is_same[first != ""][0])
        # Other column names.
        is_apart |= any(len(set(row[is_value > matches([*row], NO_NAME)])) > 1 for row in new)
        before, after = labels[:start], labels[end]
        is_dated = matches(labels.take([start - 1, end]), "|".join(PERIODS)).all()
        # The same series' times start again.
        is_apart |= is_dated and after == before[data[0]] and bool(rows or is_same[~is_value].all())
        # Under a comment, or where the times run on, the same table may continue.
        if is_title[start:end].any() or (is_apart and is_dated and before.index(after).as_py() < 0):
            if new and line is None:
                raise _ambiguous(grid, start, end)
            is_apart = bool(new)
        if is_apart:
            return start
    return len(is_text)


def end_at_other_values(grid: Grid, data: np.ndarray, line: int | None) -> int:
    """The row after the first block of samples, if the rest seem to be of other quantities."""
    breaks = np.flatnonzero(np.diff(data) > 1) + 1
    if not len(breaks) or not _differ(grid, *np.split(data, breaks[:1])):
        return len(grid.lines)
    start = int(data[breaks[0] - 1]) + 1
    if line is None:
        raise _ambiguous(grid, start, data[breaks[0]])
    return start


def _differ(grid: Grid, first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether two blocks of undated rows fill other columns, or hold other quantities."""
    if min(len(first), len(rest)) < FEWEST_ROWS:
        return False
    if matches(grid.row(rest[0]), "|".join(PERIODS)).any():
        return False
    columns = (likely_floats(grid, k) for k in range(len(grid.columns)))
    return any(_are_unlike(values[first], values[rest]) for values in columns)


def _are_unlike(first: Floats, rest: Floats) -> bool:
    has_first, has_rest = np.isfinite(first), np.isfinite(rest)
    if not (has_first.any() and has_rest.any()):
        return mostly(has_first) or mostly(has_rest)
    first, rest = first[has_first], rest[has_rest]
    if any((np.diff(first) * sign >= 0).all() for sign in (1, -1)):  # A label, or a sorted column.
        return False
    narrow, wide = sorted([np.ptp(first), np.ptp(rest)])
    is_disjoint = first.max() < rest.min() or rest.max() < first.min()
    return bool(is_disjoint or wide > OTHER_SCALE * narrow > 0)


def _ambiguous(grid: Grid, start: int, end: int) -> InputError:
    return InputError(
        f"{grid.name}, {grid.place(np.arange(start, end))}: a second table may start "
        "here. Choose one with --header-line, or remove these lines to join them."
    )
