"""The bounds that a host's linear rows imply."""

import math

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.program.affine import Affine, totals
from ccopt.program.host import Host

_PASSES = 4
_ROUNDING = 1e-12  # Added to every implied bound, relative to the terms that it comes from.


def one_sided_rows(host: Host) -> Affine:
    """The rows as functions that are at most 0: all upper sides, and then all lower ones."""
    rows = Affine.of_matrix(host.matrix)
    return Affine.stack([rows - host.row_upper, rows * -1.0 + host.row_lower])


def least_terms(rows: Affine, lower: Floats, upper: Floats) -> Floats:
    """The least value of each entry's term within the bounds."""
    return rows.values * np.where(rows.values > 0, lower[rows.columns], upper[rows.columns])


def implied_bounds(host: Host, cutoff: float = math.inf) -> tuple[Floats, Floats]:
    """Bounds that hold for every decision which costs at most `cutoff`, by propagation."""
    used = np.flatnonzero(host.cost)
    # Without its quadratic part, which is not negative, the cost is no higher.
    cost = Affine.of(used, host.cost[used]).summed() + (host.offset - cutoff)
    rows = Affine.stack([one_sided_rows(host), cost])
    rows = rows.take(np.flatnonzero(np.isfinite(rows.offset)))
    lower, upper = host.lower.copy(), host.upper.copy()
    rising, falling = rows.values > 0, rows.values < 0
    for _ in range(_PASSES):
        least = least_terms(rows, lower, upper)
        endless = ~np.isfinite(least)
        least[endless] = 0
        sums = totals(rows.rows, least, len(rows)) + rows.offset
        sums -= _ROUNDING * (totals(rows.rows, np.abs(least), len(rows)) + np.abs(rows.offset))
        known = totals(rows.rows, endless.astype(float), len(rows))[rows.rows] == endless
        room = np.where(known, least - sums[rows.rows], np.inf)
        np.minimum.at(upper, rows.columns[rising], room[rising] / rows.values[rising])
        np.maximum.at(lower, rows.columns[falling], room[falling] / rows.values[falling])
    return lower, upper
