"""Which samples are copies of earlier ones, as against independent draws that came out equal.

Copies come from bootstraps and from records that were joined twice. Equal draws come from counts,
rounding and clipping. A repeat is taken for a copy only where chance does not explain it.
"""

import math

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask

FALSE_ALARM = 1e-3  # The level of each test against chance.
FEWEST_VALUES = 20  # Fewer distinct values than this are read as a discrete distribution.
PROBES = 2000  # Distinct values whose neighbours are looked up.
_CHANCE_SHARE = 0.2  # Of repeats among repeats and near misses, at most: see `_isolated_values`.
_BASE = 0x9E3779B97F4A7C15  # Odd, so that it has an inverse modulo 2**64.


def origins(values: Floats) -> Ints:
    """For each row, the first row that records the same observation. Usually that is itself."""
    origin = np.arange(len(values))
    column = np.sort(values[:, 0])
    if (column[1:] != column[:-1]).all():
        return origin
    rows = np.ascontiguousarray(values + 0.0)  # Adding 0 turns -0.0 into 0.0.
    keys = rows.view(f"V{rows.strides[0]}") if rows.shape[1] > 1 else rows
    _, first, codes = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    if len(first) == len(values):
        return origin
    origin = _copied_stretches(codes)
    kept = np.flatnonzero(origin == np.arange(len(origin)))
    return kept[_copied_values(rows[first], codes[kept])][np.searchsorted(kept, origin)]


def _copied_stretches(codes: Ints) -> Ints:
    """Origins by stretches that recur, though too long for that to happen in a Markov chain."""
    count, places = len(codes), np.arange(len(codes))
    steps = codes[:-1] * count + codes[1:]
    _, step, taken = np.unique(steps, return_inverse=True, return_counts=True)
    # One more visit than was seen, so that a step which was always taken is not quite certain.
    surprise = np.log((np.bincount(codes)[codes[:-1]] + 1) / taken[step])
    surprise[codes[1:] == codes[:-1]] = 0  # Calms last far longer than a Markov chain expects.
    total = np.append(0, np.cumsum(surprise))
    ends = np.searchsorted(total, total + math.log(count**2 / 2 / FALSE_ALARM))
    starts = np.flatnonzero(ends < count)
    ends = ends[starts]
    earlier = _firsts(_fingerprints(codes, starts, ends))
    recurs = starts[earlier] < starts
    if not recurs.any():
        return places
    starts, ends, lags = starts[recurs], ends[recurs], (starts - starts[earlier])[recurs]
    latest = np.searchsorted(starts, places, "right") - 1
    origin = places - np.where((latest >= 0) & (places <= ends[latest]), lags[latest], 0)
    origin = np.where(codes[origin] == codes, origin, places)  # Fingerprints can collide.
    while not np.array_equal(origin, origin[origin]):
        origin = origin[origin]
    return origin


def _fingerprints(codes: Ints, starts: Ints, ends: Ints) -> Ints:
    """A polynomial hash, modulo 2**64, of the codes from each start up to and including its end."""
    powers, inverses = (
        np.cumprod(np.full(len(codes), base, np.uint64)) for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    terms = (codes + 1).astype(np.uint64) * powers
    sums = np.cumsum(terms)
    return np.asarray((sums[ends] - sums[starts] + terms[starts]) * inverses[starts]).view(np.int64)


def _copied_values(distinct: Floats, codes: Ints) -> Ints:
    """Origins by single values that recur, as they do in a bootstrap."""
    counts = np.bincount(codes)
    alone = _isolated_values(distinct, counts)
    if not alone.any():
        return np.arange(len(codes))
    single = alone & (counts <= _most_copies(counts[alone]))
    companions = counts[single] @ (counts[single] - 1) / counts[single].sum()
    if not companions:
        return np.arange(len(codes))
    # Any other value, such as a clipped 0, may hold many observations. Which is which is lost, so
    # its samples are dealt out such that each has as many copies as the others have.
    observations = np.where(single, 1, np.maximum(np.round((counts - 1) / companions), 1))
    dealt = np.random.default_rng(0).integers(observations.astype(int)[codes])
    return _firsts(dealt * len(counts) + codes)


def _isolated_values(distinct: Floats, counts: Ints) -> Mask:
    """The values without a neighbour on the data's grid; or none, if chance explains the repeats.

    On a grid, chance makes near misses as well as repeats. With Poisson counts of any smooth mean,
    values that repeat and have no neighbour are at most a quarter as common as values that have
    one and do not repeat. Copying makes repeats, and no near misses.
    """
    from scipy.spatial import KDTree
    from scipy.special import bdtrc

    none = np.zeros(len(counts), bool)
    probes = np.unique(np.linspace(0, len(counts) - 1, PROBES).astype(int))
    own = counts[probes]
    if len(counts) < FEWEST_VALUES or _CHANCE_SHARE ** np.count_nonzero(own > 1) > FALSE_ALARM:
        return none
    levels = [np.unique(column) for column in distinct.T]
    if _is_bent_grid(max(levels, key=len)):
        return none
    points = (distinct - distinct[0]) / list(map(_grid_step, levels))
    gaps, nearest = (found[:, 0] for found in KDTree(points).query(points[probes], [2]))
    alone = gaps > 1.5 * max(gaps.min(), 1)
    repeats, misses = np.count_nonzero(alone & (own > 1)), np.count_nonzero(~alone & (own == 1))
    if not repeats or bdtrc(repeats - 1, repeats + misses, _CHANCE_SHARE) > FALSE_ALARM:
        return none
    if _depends_on_value(own[alone], counts[nearest[alone]]):
        return none
    return ~np.isin(np.arange(len(counts)), probes[~alone])


def _depends_on_value(counts: Ints, beside: Ints) -> bool:
    """Whether some values are likelier than others, as outages are. Copying is blind to values.

    Then neighbours have similar counts, or most samples lie on a few values. The two most frequent
    are left out of that, since clipping makes them in any data.
    """
    most = _most_copies(counts)
    inner = np.sort(counts)[:-2]
    if inner[inner > most].sum() > inner[inner <= most].sum():
        return True
    a, b = (logs - logs.mean() for logs in np.log(np.minimum([counts, beside], most)))
    # Three standard errors of the correlation, where most pairs are met from both sides.
    return bool(a @ b > max(3 * math.sqrt(2 / len(a)), 0.2) * math.sqrt((a @ a) * (b @ b)) + 1e-9)


def _most_copies(counts: Ints) -> float:
    """More than a bootstrap with these counts would make of any one observation."""
    typical = float(np.median(counts))
    return typical + 5 * math.sqrt(typical) + 3


def _grid_step(levels: Floats) -> float:
    """The least gap between sorted values, past any that are only floating-point noise."""
    if len(levels) < 2:
        return 1.0
    gaps, middle = np.sort(np.diff(levels)), np.ptp(np.percentile(levels, [25, 75]))
    noise = np.flatnonzero((gaps[:-1] < 1e-4 * middle) & (gaps[1:] > 100 * gaps[:-1]))
    return float(gaps[noise[-1] + 1 if len(noise) else 0])


def _is_bent_grid(levels: Floats) -> bool:
    """Whether gaps change smoothly, as in a function of rounded readings.

    Between continuous values, only one gap in ten is within 20% of the last.
    """
    change = np.abs(np.diff(np.log(np.diff(levels))))
    similar = int(np.count_nonzero((change > 1e-3) & (change < 0.2)))
    return len(levels) >= FEWEST_VALUES and 3 * similar > len(change)


def _firsts(keys: Ints) -> Ints:
    """For each key, the place of its first occurrence."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
