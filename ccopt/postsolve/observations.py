"""Which samples are evidence about an event: each observation once, and none that it has seen."""

from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, row_keys
from ccopt.data.samples import Samples, as_weights
from ccopt.geometry.event_inputs import column_names
from ccopt.geometry.events import DistanceEvent, Event
from ccopt.postsolve.repeats import origins

NEGLIGIBLE = 1e-3  # If a smaller share of the values repeat, no bound would move visibly.
_CLIPPED = 2  # Any two sets of clipped readings share this many values: the floor and the ceiling.


@dataclass(frozen=True, eq=False)
class Observations:
    """The first sample of each observation, and the weight of all its samples."""

    rows: Ints | slice
    weights: Floats | None

    @staticmethod
    def of(origin: Ints | None, weights: Floats | None, seen: Mask | None = None) -> "Observations":
        if origin is not None:
            _, first, codes = np.unique(origin, return_index=True, return_inverse=True)
            sums = np.zeros(len(origin))
            sums[first] = np.bincount(codes, weights)
        elif seen is not None:
            sums = np.ones(len(seen)) if weights is None else weights
        else:
            return Observations(slice(None), weights)
        rows = np.flatnonzero(sums if seen is None else sums * ~seen)
        return Observations(rows, as_weights(sums[rows], len(rows)) if len(rows) else None)


def copied_from(event: Event, samples: Samples) -> Ints | None:
    """For each sample, the first that records the same observation; or None without copies."""
    values = samples.values
    if _are_distinct(values[:, 0]) or (samples.dimension > 1 and _are_distinct(row_keys(values))):
        return None
    origin, own = origins(values), np.arange(samples.count)
    if isinstance(event, DistanceEvent) or event.b.ndim > 1:
        # Equal samples are different observations if their limits, labels or distances differ.
        given = event.signed_distances if isinstance(event, DistanceEvent) else event.limits
        numbers = given(samples).reshape(samples.count, -1)
        origin = np.where(np.isclose(numbers[origin], numbers, 1e-9, 0).all(axis=1), origin, own)
    return origin if (origin < own).any() else None


def once_each(
    event: Event, samples: Samples, distances: Floats, independent: bool = False
) -> tuple[Floats, Floats | None]:
    """The distances and weights of the same distribution, without copies."""
    found = Observations.of(None if independent else copied_from(event, samples), samples.weights)
    return distances[found.rows], found.weights


def seen_by(event: Event, samples: Samples, independent: bool) -> Mask | None:
    """The samples that the event's decision was fitted to, or None if there are none.

    Counts and rounded readings recur by chance, so a match counts only where `origins` would call
    it a copy.
    """
    if (fitted := event.fitted_to) is None:
        return None
    old, new = fitted.values, samples.values
    if fitted.sources != samples.sources and fitted.labels != samples.labels:
        order = fitted.find(column_names(samples))
        new = new if order is None else new[:, order]
    if old.shape[1] != new.shape[1]:
        return None
    keys = row_keys(new)
    ours, theirs = np.sort(row_keys(old)), np.sort(keys)
    if np.array_equal(ours, theirs):
        return np.ones(len(new), bool)
    shared = ours[theirs.take(theirs.searchsorted(ours), mode="clip") == ours]
    if independent or len(shared) <= _CLIPPED or len(np.unique(shared)) <= _CLIPPED:
        return None
    seen = origins(np.vstack([old, new]))[len(old) :] < len(old)
    if not seen.any():
        return None
    # The end of a copied stretch is too short to tell by itself, but here nothing recurs by chance.
    return np.isin(keys, shared) if _are_distinct(ours) else seen


def _are_distinct(keys: Floats) -> bool:
    """Whether all but a negligible share of the values occur once."""
    keys = np.sort(keys)
    repeats = keys[1:] == keys[:-1]
    if not (count := np.count_nonzero(repeats)):
        return True
    repeated = count - np.count_nonzero(repeats[1:] & repeats[:-1])
    return bool(repeated < NEGLIGIBLE * (len(keys) - count))
