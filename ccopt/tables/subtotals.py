"""Rows in mid-table that hold the sum or the mean of the group of rows next to them."""

import numpy as np
import pandas as pd

from ccopt.data.arrays import Floats, Mask

from .grid import mostly

FALSE_ALARM = 1e-5  # Rows are subtotals if samples would fit as well with less than this chance.
WEAK_FIT = 0.05  # A single row that fits with a greater chance than this is no evidence.
SAME_COLUMN = 0.99  # The rank correlation of a quantity with itself in other units, after rounding.
LONGEST_GROUP = 10_000  # Bounds the time that a table without subtotals takes.
MOST_BETWEEN = 2  # Rows between one subtotal and the next group, such as totals of a higher level.


def find_subtotals(values: Floats) -> Mask:
    """One level of subtotals among rows of numbers, either below their groups or above them."""
    values = _informative(values)
    found = np.zeros(len(values), bool)
    for step in (1, -1) if values.size else ():
        rows, chance = _chain(values[::step])
        # Subtotals part a table into groups, so there are several, and they span most of it.
        if len(rows) > 1 and 2 * rows[-1] > len(values) and chance < FALSE_ALARM:
            found[::step][rows] = True
            break
    return found


def _informative(values: Floats) -> Floats:
    """The columns that vary, but not as an earlier one does: their fits would count twice."""
    values = np.where(
        np.abs(values) < 1e100, values, np.nan
    )  # Larger ones are codes, and overflow.
    top = pd.DataFrame(values[:LONGEST_GROUP])
    repeats = np.triu(top.corr("spearman").abs().to_numpy() > SAME_COLUMN, 1).any(axis=0)
    return values[:, (top.nunique().to_numpy() > 1) & ~repeats]


def _chain(values: Floats) -> tuple[list[int], float]:
    """Rows that each sum up those since the last, and the chance that samples would do so."""
    top = values[:LONGEST_GROUP]
    steps = np.nan_to_num(np.abs(np.diff(top, axis=0)))
    usual = np.array([np.median(own[own > 0]) if own.any() else 0.0 for own in steps.T])
    centre = np.nanmedian(top, axis=0)
    resolution = np.array([_resolution(own) for own in top.T])
    rows: list[int] = []
    chance, start, reach = 1.0, 0, LONGEST_GROUP
    while True:
        fits = []
        for first in range(start, start + MOST_BETWEEN + 1):
            chances = _chances(values[first : first + reach], resolution, usual, centre)
            fits += [(first + k, chances[k]) for k in np.flatnonzero(chances < WEAK_FIT)[:1]]
        if not fits:
            return rows, chance
        row, own = min(fits, key=lambda fit: fit[1])
        rows.append(int(row))
        # Groups are of like size, and a shorter reach keeps the time linear in the rows.
        chance, start, reach = chance * own, row + 1, min(100 + 20 * (row - start), LONGEST_GROUP)


def _chances(values: Floats, resolution: Floats, usual: Floats, centre: Floats) -> Floats:
    """For each row, the chance that a sample is as close to the sum or mean of the rows above."""
    filled = np.nan_to_num(values)
    sums = np.cumsum(filled, axis=0) - filled
    counts = np.cumsum(~np.isnan(values), axis=0) - ~np.isnan(values)
    to_sum, to_mean = np.abs(values - sums), np.abs(values - sums / np.maximum(counts, 1))
    # Rounding errors add up in a sum, as the root of their number.
    fits = (to_sum <= resolution * np.sqrt(counts)) | (to_mean <= resolution) | np.isnan(values)
    spread = np.maximum(usual, np.abs(values - centre))
    window = 2 * np.minimum(to_sum, to_mean) + resolution
    chances = window / np.maximum(spread, window)
    # Zeros and repeated values fit by themselves, as a calm night or a full output does.
    is_new = ~np.column_stack([pd.Index(own).duplicated() for own in values.T])
    chances = np.where(is_new & (counts > 1) & (np.abs(filled) > resolution), chances, 1.0)
    # The fit could have come in any of the rows so far.
    tries = np.arange(len(values)) + 1
    return np.where(fits.all(axis=1), chances.prod(axis=1) * tries, np.inf)


def _resolution(column: Floats) -> float:
    """The last decimal place that most numbers have, or else their sixth significant digit."""
    numbers = column[np.abs(column) > 0]
    finest = 1e-6 * np.abs(numbers).max(initial=1e-12)
    places = (d for d in range(7) if mostly(np.isclose(numbers, numbers.round(d), 1e-7, 0)))
    return float(max(10.0 ** -next(places, 99), finest))
