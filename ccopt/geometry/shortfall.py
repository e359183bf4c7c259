"""The least common distance by which rows must move out for a chance constraint to hold.

Without a support every distance grows by the shift, and `Tail.shortfall` is exact. With one, that
is an upper bound, and the exact shift is a root of the tolerated radius less the ball's.
"""

from bisect import bisect_left

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import DISTANCE_TOL
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.slacks import least_distances
from ccopt.geometry.tail import Tail


def least_shift(ball: AmbiguitySet, A: Floats, b: Floats, risk: float) -> float:
    """The least s at which `A @ z <= b + s * norms` keeps the risk."""
    norms, values = ball.norms(A), ball.samples.values
    tail = ball.tail(least_distances(A, b, norms, values), risk)
    most, least = tail.shortfall(ball.radius, ball.p), -tail.beyond
    if ball.support is None or not least < most < np.inf:
        return most
    # With a fixed coordinate, the samples beyond the tail may all be unable to fail.
    all_can_fail = ball.scales.all() and not ball.is_counting
    if all_can_fail and (tail.distances + most < ball.support_margins[tail.samples]).all():
        return most
    A, b = A[norms > 0], b[norms > 0]
    count = 2 * len(tail.samples) + 8
    while True:
        nearest = _NearestSamples(ball, A, b, risk, min(count, len(values)))
        shift = _root(nearest, least, most)
        if count >= len(values) or nearest.is_exact_at(shift):
            return shift
        count *= 4


class _NearestSamples:
    """Exact distances for each row's `count` nearest samples, and lower bounds for the rest."""

    def __init__(self, ball: AmbiguitySet, A: Floats, b: Floats, risk: float, count: int) -> None:
        self.ball, self._risk, self._norms = ball, risk, ball.norms(A)
        self._free = (b[:, None] - A @ ball.samples.values.T) / self._norms[:, None]
        samples = self._free.argpartition(count - 1)[:, :count].ravel()
        self._pairs = np.repeat(np.arange(len(A)), count), samples
        self._paths = ball.paths(A, *self._pairs)
        self.jumps = (ball.highest(A) - b) / self._norms  # Where a row holds on the whole support.
        spreads = (np.abs(A) * ball.spread).max(axis=1)
        self.step = DISTANCE_TOL * float((spreads / self._norms).max())

    def surplus(self, shift: float) -> float:
        """The tolerated radius over the ball's, less 1. It is clipped, for the root finder."""
        tolerated = self._tail(shift).tolerated_radius(self.ball.p)
        return min(max(tolerated / self.ball.radius, 0), 10) - 1

    def is_exact_at(self, shift: float) -> bool:
        """Whether the tail holds only exact distances, just short of that shift."""
        others = self._free.copy()
        others[self._pairs], others[self.jumps <= shift - self.step] = np.inf, np.inf
        short = shift - self.step
        return bool(others.min() == np.inf or others.min() + short > self._tail(short).beyond)

    def _tail(self, shift: float) -> Tail:
        distances = self._free + shift
        own = distances[self._pairs]
        lengths = self._paths.lengths(own.clip(0) * self._norms[self._pairs[0]])
        distances[self._pairs] = np.where(own < 0, own, lengths)
        distances[self.jumps <= shift] = np.inf
        return self.ball.tail(distances.min(axis=0), self._risk)


def _root(nearest: _NearestSamples, least: float, most: float) -> float:
    """The surplus rises with the shift, but has jumps: bisect over those, then between two."""
    from scipy.optimize import brentq

    jumps = np.unique(nearest.jumps[(least <= nearest.jumps) & (nearest.jumps < most)]).tolist()
    first = bisect_left(jumps, True, key=lambda jump: nearest.surplus(jump) >= 0)
    least, most = [least, *jumps, most][first : first + 2]
    if least >= (below := most - nearest.step / 100) or nearest.surplus(below) < 0:
        return float(most)
    if nearest.surplus(least) >= 0:
        return float(least)
    return float(brentq(nearest.surplus, least, below, xtol=nearest.step * 1e-4, rtol=1e-15))
