"""The *tail*: the share ε of the mass that is nearest to failure. It decides the constraint.

The worst distribution in the ball moves the nearest samples to the boundary first, at a cost of
`mass * distance**p` each (Yang and Gao, Lemma 1). So, for p < inf and ρ > 0, a chance constraint at
risk ε holds iff the tail has `sum(w_i * max(d_i, 0)**p) >= ρ**p`. For p = inf or ρ = 0 it holds iff
no sample beyond the tail is nearer than ρ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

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
        return float(Tails.of([self]).shortfalls(radius, p)[0])


@dataclass(frozen=True)
class Tails:
    """Many tails, a row each. A short one ends in copies of its last distance, without mass."""

    distances: Floats
    masses: Floats
    beyond: Floats

    @staticmethod
    def of(tails: Sequence[Tail]) -> "Tails":
        width = max([1, *(len(tail.masses) for tail in tails)])
        distances, masses = np.zeros((2, len(tails), width))
        for row, tail in enumerate(tails):
            size = len(tail.masses)
            distances[row, :size], masses[row, :size] = tail.distances, tail.masses
            distances[row, size:] = tail.distances[-1] if size else tail.beyond
        return Tails(distances, masses, np.array([tail.beyond for tail in tails]))

    @staticmethod
    def nearest(distances: Floats, weights: Floats | None, risk: float) -> "Tails":
        """The `nearest_tail` of each row, where the samples are not asked for. No weight is 0."""
        if weights is None:
            masses, whole = _even_masses(distances.shape[1], risk)
            first = np.sort(np.partition(distances, whole, axis=1)[:, : whole + 1], axis=1)
            own = first[:, : len(masses)]
            return Tails(own, np.broadcast_to(masses, own.shape), first[:, whole])
        rows, order = np.arange(len(distances))[:, None], distances.argsort(axis=1)
        masses, wholes = _cut_off(weights[order], weights[order].cumsum(axis=1), risk)
        width = wholes.max(initial=0) + 1
        places = np.minimum(np.arange(width), np.count_nonzero(masses, axis=1)[:, None] - 1)
        beyond = distances[rows, order[rows, wholes[:, None]]][:, 0]
        return Tails(distances[rows, order[rows, places]], masses[:, :width], beyond)

    def shortfalls(self, radii: Floats | float, p: float) -> Floats:
        """The `shortfall` of each tail, at one radius or at its own."""
        radii = np.zeros(len(self.beyond)) + radii
        if p == math.inf or not radii.any():
            return radii - self.beyond
        farthest = self.distances[:, -1]
        shifts = np.where(radii > 0, -farthest, -self.beyond)
        finite = ((radii > 0) & np.isfinite(farthest)).nonzero()[0]
        behind = self.distances[finite, ::-1] - farthest[finite, None]
        shifts[finite] += _least_shifts(behind, self.masses[finite, ::-1], radii[finite, None], p)
        return shifts


def _least_shifts(behind: Floats, masses: Floats, radii: Floats, p: float) -> Floats:
    """For each row, the distance that its farthest sample needs, with the rest so far `behind`."""
    if p == 1:  # The cost is the largest, over k, of that of the k farthest samples.
        costs = (masses * behind).cumsum(axis=1)
        with np.errstate(divide="ignore"):
            return np.asarray(((radii - costs) / masses.cumsum(axis=1)).min(axis=1))
    # The tolerated radius is convex and increasing in the shift, so Newton's method descends
    # to the root from this start, at which moving the farthest sample costs all the radius.
    shifts = radii / np.vecdot(masses, behind == 0)[:, None] ** (1 / p)
    for _ in range(100):
        distances = np.maximum(
            behind / shifts + 1, 0
        )  # Over the shift, so that no power overflows.
        slopes = masses * distances ** (p - 1)
        costs = np.vecdot(slopes, distances)[:, None]
        tolerated = costs ** (1 / p)
        steps = (shifts * tolerated - radii) * costs / (tolerated * slopes.sum(1, keepdims=True))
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
    masses, whole = _cut_off(weights[nearest], weights[nearest].cumsum(), risk)
    inside, beyond = nearest[masses > 0], float(distances[nearest[whole]])
    return Tail(inside, distances[inside], masses[: len(inside)], int(whole), beyond)


def even_tails(distances: Floats, risk: float) -> list[Tail]:
    """`nearest_tail` of each row of a matrix, with equal weights."""
    masses, whole = _even_masses(distances.shape[1], risk)
    rows = np.arange(len(distances))[:, None]
    nearest = distances.argpartition(whole)[:, : whole + 1]
    nearest = nearest[rows, distances[rows, nearest].argsort(kind="stable")]
    return [
        Tail(samples[: len(masses)], own[: len(masses)], masses, whole, float(own[whole]))
        for samples, own in zip(nearest, distances[rows, nearest], strict=True)
    ]


@lru_cache(maxsize=32)
def _even_masses(count: int, risk: float) -> tuple[Floats, int]:
    """The masses in a tail of equal weights, and how many of them are whole."""
    size = min(int(risk * count) + 2, count)
    masses, whole = _cut_off(np.full(size, 1 / count), np.arange(1, size + 1) / count, risk)
    masses = masses[masses > 0]
    masses.flags.writeable = False
    return masses, int(whole)


def _cut_off(masses: Floats, cumulative: Floats, risk: float) -> tuple[Floats, Ints]:
    """Along the last axis: the masses cut off at `risk`, and how many of them are whole."""
    is_whole = cumulative <= risk * (1 + MASS_TOL)
    is_whole[..., -1] = False
    rests = risk - np.concatenate([0 * cumulative[..., :1], cumulative[..., :-1]], axis=-1)
    rests[rests <= risk * MASS_TOL] = 0.0
    return np.where(is_whole, masses, rests), is_whole.sum(axis=-1)


def power_mean(distances: Floats, masses: Floats, p: float) -> float:
    """`(masses @ distances**p) ** (1/p)` for distances of at least 0, without overflow."""
    largest = float(distances.max(initial=0))
    if largest in (0, math.inf):
        return largest
    return largest * float(masses @ (distances / largest) ** p) ** (1 / p)
