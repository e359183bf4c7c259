"""The closed form: a row whose direction is fixed holds iff b(x) is at least a *threshold*.

That is the least shift at which the row's tail keeps the risk (Yang and Gao, Lemma 1). It is exact
for one row, at every p. For a joint constraint, each row's threshold is a valid bound.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.clearance import RobustCounterpart
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.two_row_cuts import two_row_cuts
from ccopt.geometry.shortfall import least_shift
from ccopt.geometry.sparse_rows import in_form, of_entries, row_products
from ccopt.geometry.tail import Tail, Tails
from ccopt.program.chance import Chance


def thresholds(chance: Chance, A: Floats, tails: list[Tail], risk: float) -> Floats:
    """The least b at which each `a @ ξ <= b` alone keeps the risk, at which `tails` were cut."""
    ball, norms = chance.ball, chance.ball.norms(A)
    limits = Tails.of(tails).shortfalls(ball.radius * norms, ball.p)
    if ball.support is None or not len(A):
        return limits
    if ball.is_counting:
        return -np.array([tail.beyond for tail in ball.row_tails(A, risk, ball.radius)])
    for row in np.flatnonzero(~ball.are_unobstructed(A) & (norms > 0)):
        limits[row] = least_shift(ball, A[[row]], np.zeros(1), risk) * norms[row]
    return np.minimum(limits, ball.highest(A))


class Thresholds:
    """The closed form of each row that has one, as that row at a single critical point.

    If `joint`, `risk` is that of all rows together, and two more kinds of bound are found. A row
    `z(x) * (u @ ξ) <= b(x)` has one threshold for each sign of z, if they make a convex set. Two
    constant rows have cuts that tie their right-hand sides together.

    Attributes:
        is_robust: Whether the risk is 0. Then it has no rows, points or cuts.
        is_exact: Whether these bounds are the constraint itself.
        is_tight: Whether they are exact, or close to the constraint's convex hull.
    """

    def __init__(self, chance: Chance, risk: float, *, joint: bool = True) -> None:
        counts, self.is_robust = chance.rows.term_counts, risk == 0
        if self.is_robust:  # No sample may be given up, so the constraint is convex.
            self.is_exact = self.is_tight = True
            return
        self.rows = np.flatnonzero(counts == 0)
        self.points = _critical_points(chance, chance.rows.fixed[self.rows], risk)
        self.cuts = np.zeros((0, 3))
        if joint:
            self._add_rays(chance, *chance.rows.rays)
        pair = joint and chance.size == 2 and chance.rows.are_constant
        if pair:
            self.cuts = two_row_cuts(chance, (chance.rows.fixed * self.points).sum(axis=1))
        self.is_exact = chance.size == 1 and len(self.rows) > 0
        self.is_tight = self.is_exact or pair

    def _add_rays(self, chance: Chance, rays: Ints, of_ray: Ints) -> None:
        if not len(rays):
            return
        used, which = np.unique(of_ray, return_inverse=True)
        directions = in_form(chance.rows.directions[used], like=chance.rows.fixed)
        up, down = (_critical_points(chance, sign * directions, chance.risk) for sign in (1, -1))
        convex = (row_products(directions, up - down) >= 0)[which]
        self.rows = np.concatenate([self.rows, rays[convex], rays[convex]])
        self.points = np.vstack([self.points, up[which[convex]], down[which[convex]]])


class ClosedForm:
    """`Thresholds` as a `Formulation`: rows that must hold at given points."""

    def __init__(self, sample_rows: SampleRows, thresholds: Thresholds) -> None:
        self._robust = RobustCounterpart(sample_rows) if thresholds.is_robust else None
        if self._robust is not None:
            return
        self._sample_rows = sample_rows
        self._rows, self._points = thresholds.rows, thresholds.points
        self._missing = np.ones(len(self._rows), dtype=bool)
        self._add(np.flatnonzero(sample_rows.are_short[self._rows]))
        if len(cuts := thresholds.cuts):
            sizes = sample_rows.chance.magnitudes * cuts[:, :2]
            sides = (
                sample_rows.surplus(np.tile([0, 1], len(cuts)), np.zeros(2 * len(cuts)))
                * sizes.ravel()
            )
            sums = sides.summed(np.repeat(np.arange(len(cuts)), 2), len(cuts))
            sample_rows.model.require((sums - cuts[:, 2]) * (1 / sizes.max(axis=1)))

    def separate(self, x: Floats) -> bool:
        if self._robust is not None:
            return self._robust.separate(x)
        if not self._missing.any():
            return False
        A, b = self._sample_rows.at(x)
        excess = row_products(A[self._rows], self._points) - b[self._rows]
        violated = excess > VIOLATION_TOL * self._sample_rows.chance.magnitudes[self._rows]
        return self._add(np.flatnonzero(violated & self._missing))

    def complete(self) -> None:
        if self._robust is not None:
            self._robust.complete()
        else:
            self._add(np.flatnonzero(self._missing))

    def _add(self, chosen: Ints) -> bool:
        if len(chosen):
            self._missing[chosen] = False
            self._sample_rows.model.require(
                self._sample_rows.slacks(self._rows[chosen], self._points[chosen])
            )
        return bool(len(chosen))


def _critical_points(chance: Chance, A: Floats, risk: float) -> Floats:
    """For each row a of A, a point where `a @ ξ` equals its threshold."""
    limits = thresholds(chance, A, chance.ball.row_tails(A, risk), risk)
    rows, largest = np.arange(len(A)), np.abs(A).argmax(axis=1)
    return of_entries(rows, largest, limits / A[rows, largest], A.shape, like=A)
