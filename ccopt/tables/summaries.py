"""Rows that sum up the samples, told by their labels or their arithmetic."""

import numpy as np
import pyarrow.compute as pc

from ccopt.data.arrays import Floats, Mask
from ccopt.data.errors import InputError

from .grid import Grid, matches, mostly
from .header import NO_NAME
from .numbers import FAILED, GAP, counts_up, likely_floats
from .subtotals import find_subtotals
from .times import CLOCK, MOMENT

PERIODS = (MOMENT, CLOCK, r"(19|20)\d\d[-/]?(0\d|1[0-2])")  # The last is a month, as 2024-01.
MOST_STATISTICS = 9  # Rows in a block at either end: pandas' `describe` and a sum.


def drop_summaries(grid: Grid) -> Grid:
    """The rows that are samples. The others are listed in the notes."""
    places = [*range(len(grid.columns))]  # Labels stand first, or in Parquet last.
    used = [k for k in places[:8] + places[8:][-1:] if any(grid.text(k, 50).to_pylist())] or [0]
    dated = [(k, form) for k in used for form in PERIODS if mostly(matches(grid.text(k, 50), form))]
    tops = {k: likely_floats(grid, k, 25) for k in used[:4]}
    counters = [k for k in tops if counts_up(tops[k]) and k != used[-1]]
    numeric = [k for k in tops if k not in counters and mostly(np.isfinite(tops[k]))]
    is_summary = _undated(grid, *dated[0], used[0]) if dated else _unnumbered(grid, used, numeric)
    for k in used[:3]:  # Hours, months and row numbers are labels as well.
        if k in counters or (k, CLOCK) in dated:
            is_summary |= matches(cells := grid.text(k), r"\D+|\d+-\d+") & ~matches(cells, FAILED)
    if (is_many := is_summary.sum() > max(len(is_summary) / 3, 10)) and dated:
        raise InputError(
            f"{grid.name}, {grid.place(is_summary)}: too many rows lack a time. Add it."
        )
    is_summary &= not is_many
    if numeric and not dated:
        is_named = mostly(~matches(grid.text(used[0]), NO_NAME))
        is_summary = _with_totals(
            np.array([likely_floats(grid, k) for k in numeric]).T, is_summary, is_named
        )
    if not is_summary.any():
        return grid
    grid.note_skipped(is_summary, "summary rows")
    return grid.take(~is_summary)


def _undated(grid: Grid, column: int, form: str, lead: int) -> np.ndarray:
    """Rows without a time. One that has a time's digits and length is only misspelt."""
    is_summary = ~matches(labels := grid.text(column), form)
    if not is_summary.any():
        return is_summary
    digits, size = (np.asarray(pc.count_substring_regex(labels, p)) for p in (r"\d", "."))
    is_misspelt = (digits > 0.85 * digits[~is_summary].min()) & (size < size[~is_summary].max() + 3)
    names = grid.text(lead)
    is_new = ~np.asarray(pc.is_in(names, names.filter(~is_summary))) & ~matches(names, NO_NAME)
    is_misspelt |= matches(labels, r"\d{5}([.,]\d+)?")  # A spreadsheet's day number.
    return is_summary & ~is_misspelt & (~matches(labels, GAP) | is_new | _at_ends(is_summary))


def _unnumbered(grid: Grid, used: list[int], numeric: list[int]) -> np.ndarray:
    """Rows that are named where the others are numbered."""
    labels = grid.text(used[0])
    has_digit, is_word = ~matches(labels, r"\D*"), ~matches(labels, NO_NAME)
    if used[0] in numeric:
        is_summary = np.logical_and.accumulate((is_word > has_digit)[::-1])[::-1] & (len(used) > 1)
    else:
        is_summary = (is_word > (has_digit & mostly(is_word))) | _at_ends(matches(labels, ""))
        is_summary = (is_summary | matches(labels, r"\d+%")) & mostly(has_digit)
    return np.asarray(is_summary)


def _with_totals(values: Floats, known: Mask, is_named: bool) -> Mask:
    """The `known` summaries, and those that their arithmetic gives away."""
    is_summary = known.copy() if known.any() else _statistics_at_ends(values, is_named)
    while (subtotals := find_subtotals(values[~is_summary])).any():  # One level at a time.
        is_summary[~is_summary] = subtotals
        is_summary[~is_summary] = _statistics_at_ends(values[~is_summary], is_named)
    return is_summary


def _statistics_at_ends(values: Floats, is_named: bool) -> Mask:
    """The first or last rows, if they describe the rest. In a long table only one is tried."""
    is_summary = np.zeros(len(values), bool)
    for size in range(1, 1 + (MOST_STATISTICS if len(values) < 10_000 else 1)):
        for block, rest in ((np.s_[-size:], np.s_[:-size]), (np.s_[:size], np.s_[size:])):
            is_summary[block] = _sums_up(values[block], values[rest], is_named)
            if is_summary.any():
                return is_summary
    return is_summary


def _sums_up(block: np.ndarray, rest: np.ndarray, is_named: bool) -> bool:
    """Whether all cells are statistics of the rest, and enough of them to rule out chance."""
    count = np.isfinite(rest).sum(axis=0)
    if count.min() < (3 if is_named else 10) or np.isinf(rest).any():
        return False
    mean, spread = np.nanmean(rest, 0), np.nanstd(rest, 0, ddof=1)
    order = np.nanquantile(rest, np.arange(5) / 4, 0) if len(block) > 1 else rest[:0]
    found = np.array([mean * count, mean, spread, count, *order])
    fits = np.abs(block[:, None] - found) <= 1e-3 * np.maximum(spread, np.abs(found - mean))
    copies = (block[:, None] == rest).sum(axis=1)
    sums, means = (fits[:, :2] & (copies == 0)[:, None]).sum(axis=(0, 2))
    is_range = len(order) and fits[:, [4, -1]].any(axis=0).all() and (copies == 1).all()
    all_fit = (fits.any(axis=1) | np.isnan(block)).all()
    return bool(all_fit and (sums or means + is_named > 1 or is_range))


def _at_ends(rows: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(rows) | np.logical_and.accumulate(rows[::-1])[::-1]
