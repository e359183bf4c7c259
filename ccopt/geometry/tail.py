"""The samples nearest to failure: the kernel behind certificates and closed forms.

The worst distribution in the ball moves the nearest samples to the boundary first, at a cost of
`mass * distance**p` each (Yang and Gao, Lemma 1). So a chance constraint at risk ε is decided by
the nearest ε of mass alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.tolerances import MASS_TOL


@dataclass(frozen=True)
class Tail:
    """The nearest `risk` of mass, nearest first. Only the last sample may be in it in part."""

    samples: Ints
    distances: Floats  # Signed.
    masses: Floats
    whole: int  # How many of the samples are in it wholly, and so may fail at radius 0.
    beyond: float  # The distance of the nearest sample that is not in it wholly.

    def tolerated_radius(self, p: float) -> float:
        """The largest radius at which the risk is kept; -inf if it is broken at radius 0."""
        if self.beyond < 0:
            return -math.inf
        if p == math.inf or self.beyond == math.inf:
            return self.beyond
        return power_mean(np.maximum(self.distances, 0), self.masses, p)

    def shortfall(self, radius: float, p: float) -> float:
        """The least amount to add to every distance for the risk to be kept at `radius`."""
        return float(shortfalls([self], np.array([radius]), p)[0])


def shortfalls(tails: Sequence[Tail], radii: Floats, p: float) -> Floats:
    """The `shortfall` of each tail at its own radius."""
    lacks = radii - [tail.beyond for tail in tails]
    if p == math.inf or not radii.any():
        return lacks
    farthest = np.array([tail.distances[-1] for tail in tails])
    lacks = np.where(radii > 0, -farthest, lacks)
    paying = ((radii > 0) & np.isfinite(farthest)).nonzero()[0]
    # Farthest first. A short tail ends in samples without mass.
    behind, masses = np.zeros((2, len(paying), max(len(tail.masses) for tail in tails)))
    for row, tail in enumerate(tails[k] for k in paying):
        behind[row, : len(tail.masses)] = tail.distances[::-1] - tail.distances[-1]
        masses[row, : len(tail.masses)] = tail.masses[::-1]
    lacks[paying] += _least_shifts(behind, masses, radii[paying, None], p)
    return lacks


def _least_shifts(behind: Floats, masses: Floats, radii: Floats, p: float) -> Floats:
    """For each row, the distance that its farthest sample needs, with the rest so far `behind`."""
    if p == 1:  # The farthest few pay for the radius: however many that takes.
        paid = (masses * behind).cumsum(axis=1)
        return np.asarray(((radii - paid) / masses.cumsum(axis=1)).min(axis=1))
    # The tolerated radius is convex and increasing in the shift, so Newton's method descends
    # to the root from this start, at which the farthest sample pays for the radius alone.
    shifts = radii / masses[:, :1] ** (1 / p)
    for _ in range(100):
        clear = np.maximum(behind / shifts + 1, 0)  # Over the shift, so that no power overflows.
        prices = masses * clear ** (p - 1)
        paid = np.vecdot(prices, clear)[:, None]
        tolerated = paid ** (1 / p)
        steps = (shifts * tolerated - radii) * paid / (tolerated * prices.sum(1, keepdims=True))
        shifts = shifts - steps
        if (steps <= 1e-14 * shifts).all():
            break
    return shifts[:, 0]


def nearest_tail(distances: Floats, weights: Floats | None, risk: float) -> Tail:
    """The nearest `risk` of mass, by a partial sort. `weights` sum to 1, or are None if equal."""
    if weights is None:
        return even_tails(distances[None], risk)[0]
    count = len(distances)
    size = min(int(2 * risk * count) + 2, count)
    while True:
        nearest = np.argpartition(distances, size - 1)[:size]
        if size == count or weights[nearest].sum() > risk * (1 + 2 * MASS_TOL):
            break
        size = min(4 * size, count)
    nearest = nearest[np.argsort(distances[nearest], kind="stable")]
    nearest = nearest[weights[nearest] > 0]
    masses, whole = _first_masses(weights[nearest], np.cumsum(weights[nearest]), risk)
    inside = nearest[: len(masses)]
    return Tail(inside, distances[inside], masses, whole, float(distances[nearest[whole]]))


def even_tails(distances: Floats, risk: float) -> list[Tail]:
    """`nearest_tail` of each row of a matrix, with equal weights."""
    count, rows = distances.shape[1], np.arange(len(distances))[:, None]
    size = min(int(risk * count) + 2, count)
    nearest = distances.argpartition(size - 1)[:, :size]
    nearest = nearest[rows, distances[rows, nearest].argsort(kind="stable")]
    masses, whole = _first_masses(np.full(size, 1 / count), np.arange(1, size + 1) / count, risk)
    return [
        Tail(samples[: len(masses)], own[: len(masses)], masses, whole, float(own[whole]))
        for samples, own in zip(nearest, distances[rows, nearest], strict=True)
    ]


def _first_masses(masses: Floats, cumulative: Floats, risk: float) -> tuple[Floats, int]:
    """The masses cut off at `risk`, and how many of them are whole."""
    whole = min(int(cumulative.searchsorted(risk * (1 + MASS_TOL), "right")), len(masses) - 1)
    masses[whole] = rest = risk - (cumulative[whole - 1] if whole else 0.0)
    return masses[: whole + (rest > risk * MASS_TOL)], whole


def power_mean(distances: Floats, masses: Floats, p: float) -> float:
    """`(masses @ distances**p) ** (1/p)` for distances of at least 0, without overflow."""
    largest = float(distances.max(initial=0))
    if largest in (0, math.inf):
        return largest
    return largest * float(masses @ (distances / largest) ** p) ** (1 / p)
