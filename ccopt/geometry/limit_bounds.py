"""Lower bounds on the limit b that a chance row `a @ ξ <= b` needs, for every a on a segment.

A bound is proved by a *transport plan*: samples of mass above ε, each moved within the support, at
a total cost within the radius. That is a distribution in the ball, so a decision under which all
those samples fail is infeasible. Some are moved to failures of other rows, at known distances
(`DistanceBounds`). The others go to points η_i, so every feasible decision has
`b >= min_i a @ η_i`.

A segment has one set of samples, with a point for each at either end. Between the ends the points
are interpolated as a is, which keeps them in the support and within the radius, since both are
convex. `a @ η_i` is then a parabola, at most `Δa @ Δη_i / 4` below its chord.

Every plan gives a valid bound. The search for a good plan is a heuristic, and decides only how
tight the bound is. See "Shared levels" in docs/theory.md.
"""

from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.data.tolerances import MASS_TOL
from ccopt.geometry.ambiguity import PATH_WIDTH, AmbiguitySet

_CANDIDATE_MASS = 1.5  # The mass that a plan chooses from, over the risk.
_MOST_PLANS, _MOST_NEWTON_STEPS = 8, 12  # Stopping early only loosens a bound.
_LEAST_GAIN = 5e-3  # In `spreads`, on average: what a plan must gain to earn another.
_SLOWEST = 1e-6  # The least rate that a move is expected to have, over its row's norm.


@dataclass(frozen=True, eq=False)
class DistanceBounds:
    """Upper bounds on some samples' signed distances to failure."""

    samples: Ints
    distances: Floats

    @staticmethod
    def nearest(ball: AmbiguitySet, distances: Floats, risk: float) -> "DistanceBounds":
        """Those that a plan can use: the tail, and the sample after it."""
        near = np.flatnonzero(
            (distances <= ball.tail(distances, risk).beyond) & (distances < np.inf)
        )
        return DistanceBounds(near, distances[near])


class Segments:
    """Segments in the space of a row's coefficients a.

    Attributes:
        samples: Segments × candidates: the samples that a plan may move to the row.
        lhs: Their `a @ ξ`, at either end.
        spreads: A typical deviation of `a @ ξ`, at either end.
        work: The effort so far, in (row, sample) pairs looked at.
    """

    def __init__(self, ball: AmbiguitySet, risk: float, ends: Floats) -> None:
        """`ends` is 2 × segments × coordinates."""
        self._ball, self._mass, self._ends = ball, risk * (1 + 2 * MASS_TOL), ends
        # Finding the candidates, in the pairs that take as long.
        self.work = ends.shape[1] * ball.samples.count * (ends.shape[2] + 50) // 400
        flat = ends.reshape(-1, ends.shape[2])
        self.samples, self.lhs = _highest_samples(ball, ends, _CANDIDATE_MASS * risk)
        self._masses = ball.samples.masses[self.samples]
        self._norms = ball.norms(flat).reshape(2, ends.shape[1], 1)
        self.spreads = (np.abs(ends) * ball.spread).max(axis=2)
        self._change = ends[0] - ends[1]
        steps = ball.worst_points(flat, np.zeros_like(flat), 1.0).reshape(ends.shape)
        self._drifts = (steps * self._change).sum(axis=2, keepdims=True)

    def lower_bounds(self, upper: DistanceBounds, known: Floats | None = None) -> Floats:
        """2 × segments: values whose chord no feasible b is below. `known` are earlier ones."""
        best = np.full(self.spreads.shape, -np.inf) if known is None else known
        limits = np.where(np.isfinite(best), best, self.lhs.min(axis=2))
        usual = np.where(self._norms > 0, self._norms, 1.0)
        rates = usual + np.zeros(self.lhs.shape)  # The gain per unit of length, as last seen.
        for _ in range(_MOST_PLANS * bool(rates.size)):
            self.work += rates.size
            distances = ((limits[..., None] - self.lhs) / rates).mean(axis=0)
            masses, budgets = self._choose(distances, upper)
            lengths = self._lengths(masses, budgets, rates)
            gains, drifts = self._moved(lengths)
            np.divide(gains, lengths, out=rates, where=lengths > 0)
            np.maximum(rates, _SLOWEST * usual, out=rates)
            reached = self.lhs + gains - np.maximum(drifts[0] - drifts[1], 0) / 4
            bounds = np.where(masses > 0, reached, np.inf).min(axis=2)
            is_proved = (budgets > 0) & np.isfinite(bounds[0])
            bounds = np.where(is_proved, bounds, limits)
            best = np.where(is_proved & (bounds.sum(axis=0) > best.sum(axis=0)), bounds, best)
            change, limits = np.abs(bounds - limits), bounds
            if change.sum() <= _LEAST_GAIN * self.spreads.sum():
                break
        return best

    def _choose(self, distances: Floats, upper: DistanceBounds) -> tuple[Floats, Floats]:
        """Plan on the nearest samples: the masses that go to the row, and the budget left for them.

        Budgets are shares of `radius**p`.
        """
        ball, (count, width) = self._ball, distances.shape
        if ball.is_counting:
            known = np.where(upper.distances < ball.radius, -np.inf, np.inf)
        else:
            known = np.where(upper.distances > 0, upper.distances, -np.inf)
        # Append the samples with known bounds, without mass if they are candidates too.
        places = np.full(ball.samples.count, len(known))
        places[upper.samples] = np.arange(len(known))
        places, known = places[self.samples], np.append(known, np.inf)
        each = np.arange(count)[:, None]
        others = np.tile(np.append(ball.samples.masses[upper.samples], 0.0), (count, 1))
        others[each, places] = 0
        is_own = distances < known[places]
        keys = np.hstack([np.minimum(distances, known[places]), np.tile(known, (count, 1))])
        order = keys.argsort(axis=1)
        ranked = np.hstack([self._masses, others])[each, order]
        masses = np.empty(keys.shape)
        masses[each, order] = np.minimum(
            self._mass - (ranked.cumsum(axis=1) - ranked), ranked
        ).clip(0)
        own = masses[:, :width] * is_own
        masses[:, :width] -= own
        lengths = np.where(masses > 0, keys, 0.0).clip(0)
        with np.errstate(over="ignore"):
            costs = lengths if ball.is_counting else (lengths / ball.radius) ** ball.p
        return own, (ranked.sum(axis=1) >= self._mass) - (masses * costs).sum(axis=1)

    def _lengths(self, masses: Floats, budgets: Floats, rates: Floats) -> Floats:
        """Moves that spend the budgets, and would equalise `a @ η_i` if the rates were constant."""
        ball, is_moved = self._ball, (masses > 0) & (budgets > 0)[:, None]
        if ball.is_counting:
            return np.broadcast_to(ball.radius * is_moved, rates.shape)
        # In these units, the lengths of each plan must have a p-norm of 1.
        units = ball.radius * (budgets.clip(0)[:, None] / np.where(is_moved, masses, 1)) ** (
            1 / ball.p
        )
        slopes = is_moved / np.where(is_moved, rates * units, 1)
        tops = np.where(is_moved, self.lhs + rates * units, np.inf).min(axis=2, keepdims=True)
        rises = np.where(is_moved, tops - self.lhs, 0)
        for _ in range(_MOST_NEWTON_STEPS):
            shares = np.maximum(rises, 0) * slopes
            powers = shares > 0 if ball.p == 1 else shares ** (ball.p - 1)
            norms = np.maximum((shares * powers).sum(axis=2, keepdims=True) ** (1 / ball.p), 1)
            if norms.max() < 1 + 1e-6:
                break
            gradients = (powers * slopes).sum(axis=2, keepdims=True) / norms ** (ball.p - 1)
            rises = rises - (norms - 1) / np.maximum(gradients, 1e-300)
        return shares / norms * units

    def _moved(self, lengths: Floats) -> tuple[Floats, Floats]:
        """What the steepest move of each length adds to `a @ ξ`, and to `Δa @ ξ`."""
        ball, (_, count, dimension) = self._ball, self._ends.shape
        gains, drifts = lengths * self._norms, lengths * self._drifts
        if ball.support is None:
            return gains, drifts
        obstructed = np.nonzero(lengths > ball.support_margins[self.samples])
        self.work += dimension * len(obstructed[0]) // 2
        for part in chunks(len(obstructed[0]), max(PATH_WIDTH, dimension)):
            pairs = end, segment, place = tuple(index[part] for index in obstructed)
            rows, samples = end * count + segment, self.samples[segment, place]
            moves = ball.paths(self._ends.reshape(-1, dimension), rows, samples).moves(
                lengths[pairs]
            )
            gains[pairs] = np.einsum("ij,ij->i", moves, self._ends[end, segment])
            drifts[pairs] = np.einsum("ij,ij->i", moves, self._change[segment])
        return gains, drifts


def _highest_samples(ball: AmbiguitySet, ends: Floats, mass: float) -> tuple[Ints, Floats]:
    """At least that mass of the highest samples in mid-segment, and `a @ ξ` at the ends."""
    values, masses = ball.samples.values, ball.samples.masses
    count = min(int(mass * len(values)) + 4, len(values))
    while True:
        samples = np.empty((ends.shape[1], count), dtype=np.intp)
        lhs = np.empty((2, *samples.shape))
        for part in chunks(len(samples), len(values)):
            block = ends[:, part] @ values.T
            samples[part] = (-block.sum(axis=0)).argpartition(count - 1)[:, :count]
            lhs[:, part] = np.take_along_axis(block, samples[None, part], axis=2)
        if count == len(values) or (masses[samples].sum(axis=1) > mass).all():
            return samples, lhs
        count = min(2 * count, len(values))
