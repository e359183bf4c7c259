"""Many individual constraints of two constant rows each, as linear rows on their limits.

A *band* is such a part, for example `abs(ξ - centre) <= width`. It holds iff its limits (b₁, b₂)
lie above a decreasing curve, which need not be convex. Some exact points of each curve are kept.
From them come a relaxation (`relaxed`), a guess (`hulls`) and a safe restriction (`pinned`).
"""

import math

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.data.tolerances import MASS_TOL
from ccopt.formulations.threshold_rows import ThresholdRows
from ccopt.formulations.thresholds import thresholds
from ccopt.formulations.two_row_cuts import hull_cuts
from ccopt.geometry.tail import Tails
from ccopt.program.chance import Chance

_POINTS = 48  # On each curve. More would tighten the relaxation, at the cost of rows.


def are_bands(chance: Chance, parts: Ints) -> Ints:
    """Those of the parts whose curve the support changes only at its ends."""
    assert chance.parts is not None
    ball, A, starts = chance.ball, chance.rows.fixed, chance.parts.starts
    fits = (chance.rows.term_counts == 0) & (ball.norms(A) > 0)
    if ball.support is not None and ball.radius:
        fits &= ball.are_unobstructed(A)
    is_band = np.logical_and.reduceat(fits, starts) & (np.bincount(chance.parts.of_row) == 2)
    return parts[is_band[parts]]


class Bands:
    """Limits are in units of their rows' norms."""

    def __init__(self, chance: Chance, parts: Ints) -> None:
        self._chance, self.parts, self._rows = chance, parts, chance.rows_of(parts)
        ball, A = chance.ball, chance.rows.fixed[self._rows]
        self._norms, tails = ball.norms(A), ball.row_tails(A, chance.risk)
        self._thresholds = (thresholds(chance, A, tails, chance.risk) / self._norms).reshape(-1, 2)
        self._ignores_support = ball.support is None or ball.radius == 0
        highest = (
            np.full(len(A), np.inf) if self._ignores_support else ball.highest(A) / self._norms
        )
        directions = (A / self._norms[:, None]).reshape(len(parts), 2, -1)
        each = zip(directions, self._thresholds, highest.reshape(-1, 2), strict=True)
        self._bands = [_Band(chance, *figures) for figures in each]
        self._curves = [band.curve for band in self._bands]

    def relaxed(self) -> ThresholdRows:
        """Rows that every safe decision meets: a curve is above the corner of two neighbours."""
        corners = [
            np.column_stack([np.r_[first, curve[:, 0]], np.r_[curve[:, 1], second]])
            for curve, (first, second) in zip(self._curves, self._thresholds, strict=True)
        ]
        return self._above(corners if self._ignores_support else [], self._thresholds)

    def hulls(self) -> ThresholdRows:
        """The convex hull of each part's points. Its vertices are safe; its edges may not be."""
        return self._above(self._curves, np.array([curve.min(axis=0) for curve in self._curves]))

    def pinned(self, x: Floats, *, widen: bool) -> ThresholdRows:
        """Safe rows, at the points nearest to x's limits. Unless `widen`, none has a larger sum."""
        limits, chosen = (self._chance.rows.at(x)[1][self._rows] / self._norms).reshape(-1, 2), []
        for band, own in zip(self._bands, limits, strict=True):
            curve = np.vstack([band.curve, band.points((own[:1] - own[1:]) / 2)])
            rises = curve - own
            is_wider = rises.sum(axis=1) > (math.inf if widen else 1e-7 * self._chance.unit)
            chosen.append(curve[np.lexsort((rises.max(axis=1), is_wider))[0]])
        return self._above([], np.array(chosen))

    def _above(self, polygons: list[Floats], least: Floats) -> ThresholdRows:
        """Rows that keep each part's limits above `least`, and above its polygon's lower hull."""
        rows, count = self._chance.rows, len(self._rows)
        cuts = [hull_cuts(polygon, self._chance.unit) for polygon in polygons]
        firsts: Ints = np.repeat(2 * np.arange(len(cuts)), list(map(len, cuts))).astype(np.intp)
        table = np.vstack([np.zeros((0, 3)), *cuts])
        pairs = np.column_stack([firsts, firsts + 1]).ravel()
        weights = np.r_[np.ones(count), table[:, :2].ravel() / self._norms[pairs]]
        starts = np.r_[np.arange(count), count + 2 * np.arange(len(table) + 1)]
        shape = len(starts) - 1, self._chance.size
        mixing = csr_array((weights, np.r_[self._rows, self._rows[pairs]], starts), shape)
        lower = np.r_[least.ravel() * self._norms, table[:, 2]] - mixing @ rows.rhs_offset
        matrix = mixing @ rows.rhs_matrix
        is_real = abs(matrix) > 1e-12 * (abs(mixing) @ abs(rows.rhs_matrix))  # Not a cancellation.
        matrix = csr_array(matrix.multiply(is_real))
        return ThresholdRows(np.append(self._rows, self._rows[firsts]), matrix, lower)


class _Band:
    """`curve` runs from left to right, with about a point for each way to share out the risk."""

    def __init__(self, chance: Chance, directions: Floats, least: Floats, highest: Floats) -> None:
        lhs, risk = directions @ chance.samples.values.T, chance.risk
        tails = [chance.tail(-own) for own in lhs]
        self._chance, self._highest = chance, highest
        self._quantiles = -np.array([[tail.beyond] for tail in tails])
        near = (lhs >= self._quantiles).any(axis=0)
        self._lhs, self._masses = lhs[:, near], chance.samples.masses[near]
        shares = np.linspace(0, risk * (1 + MASS_TOL), min(_POINTS, 2 * len(tails[0].masses) + 1))
        left, right = (
            -np.append(t.distances, t.beyond)[np.cumsum(t.masses).searchsorted(own, "right")]
            for t, own in zip(tails, (shares, shares[::-1]), strict=True)
        )
        far = lhs.max(axis=1) + 2 * chance.ball.tail_shift(risk)
        skews = np.unique(np.r_[left - right, least[0] - far[1], far[0] - least[1]]) / 2
        # A row that holds on the whole support leaves all the risk to the other.
        ends = np.array([[least[0], highest[1]], [highest[0], least[1]]])
        points = np.vstack([self.points(skews), ends[np.isfinite(ends).all(axis=1)]])
        self.curve = points[np.argsort(points[:, 0] - points[:, 1], kind="stable")]

    def points(self, skews: Floats) -> Floats:
        """The least safe limits on the diagonals `b₁ - b₂ = 2 * skew`."""
        limits, ball = np.column_stack([skews, -skews]), self._chance.ball
        distances = (limits[:, :, None] - self._lhs).min(axis=1)
        tails = Tails.nearest(distances, self._masses, self._chance.risk)
        shifts = tails.shortfalls(ball.radius, ball.p)[:, None]
        limits = limits + shifts
        if ball.is_counting:  # Only one of the two touches a sample that is kept. Both can.
            is_kept = (ball.radius - distances <= shifts)[:, None]
            touched = np.where(is_kept, self._lhs, -np.inf).max(axis=2)
            limits = np.vstack([np.maximum(touched, self._quantiles.T) + ball.radius, limits])
        return np.minimum(limits, self._highest)
