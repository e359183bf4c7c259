"""A first phase of cutting planes, so that sample aggregation starts near the optimum.

For the CVaR of rows with many terms. Any distribution in the ball gives a valid cut: the rows' mean
slack over a tail of it. Cuts are separated at a running mean of the solutions (in-out
stabilisation), mostly over a shortlist of the nearest samples. They need no columns, but converge
slowly near the end, where an `AggregatedCVaR` takes over and makes the result exact.
"""

import math

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.aggregated_cvar import AggregatedCVaR
from ccopt.formulations.aggregated_rows import CVaRTerms
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.tail_cuts import IN_OUT_STEP
from ccopt.geometry.slacks import nearest_rows
from ccopt.geometry.tail import nearest_tail

_SHORTLIST, _SHORTLIST_ROUNDS = 3, 16  # Its mass over the risk, and how long it is kept.
# Cuts stop at a violation of this many units, times the terms per row and tail sample. Few samples
# then lie so near the tail's edge that they need groups of their own.
_HANDOVER = 0.03


class InitialCuts:
    """A `Formulation` that hands over to one of this `kind`."""

    def __init__(
        self, sample_rows: SampleRows, terms: CVaRTerms, kind: type[AggregatedCVaR]
    ) -> None:
        chance = self._chance = sample_rows.chance
        self._sample_rows, self._terms, self._kind = sample_rows, terms, kind
        share = len(chance.rows.term_row) / (chance.size * chance.risk * chance.samples.count)
        self._handover = _HANDOVER * min(share, 1) * chance.unit
        self._centre: Floats | None = None  # The running mean of the decisions.
        self._last, self._rounds = np.zeros(0), 0
        self._shortlist = chance.samples, chance.risk
        self._aggregated: AggregatedCVaR | None = None
        self._require(*self._tail_at(np.ones(chance.rows.width), shortlisted=False))

    def separate(self, x: Floats) -> bool:
        if self._aggregated is not None:
            return self._aggregated.separate(x)
        chance, x = self._chance, x[: self._chance.rows.width]
        is_stuck, self._last = np.array_equal(x, self._last), x
        centre = self._centre = (
            x if self._centre is None else self._centre + IN_OUT_STEP * (x - self._centre)
        )
        if not is_stuck:
            if self._cut(x, self._tail_at(centre, shortlisted=True), self._handover):
                return True
            tail = self._tail_at(x, shortlisted=False)
            if self._cut(x, tail, 4 * self._handover):
                return True
            is_exact = chance.size == 1 and chance.ball.support is None
            if not self._cut(x, tail, VIOLATION_TOL * chance.unit) and is_exact:
                return False
        self._aggregated = self._kind(self._sample_rows, self._terms)
        self._aggregated.seed(centre, round(chance.risk * chance.samples.count))
        return True

    def _cut(self, x: Floats, tail: tuple[Ints, Floats, Floats], tolerance: float) -> bool:
        (A, b), (rows, shares, points) = self._sample_rows.at(x), tail
        excess = (np.einsum("ij,ij->i", A[rows], points) - b[rows]) / self._terms.row_norms[rows]
        if is_violated := bool(shares @ excess > tolerance):
            self._require(*tail)
        return is_violated

    def _require(self, rows: Ints, shares: Floats, points: Floats) -> None:
        weights = shares / self._sample_rows.row_norms(self._terms.row_norms)[rows]
        self._sample_rows.model.require((self._sample_rows.slacks(rows, points) * weights).summed())

    def _tail_at(self, x: Floats, *, shortlisted: bool) -> tuple[Ints, Floats, Floats]:
        """A tail of a near-worst case at x: its nearest rows, their shares, and mean points."""
        chance, ball, (A, b) = self._chance, self._chance.ball, self._sample_rows.at(x)
        self._rounds += shortlisted
        if shortlisted and _SHORTLIST * chance.risk < 0.5 and self._rounds % _SHORTLIST_ROUNDS == 0:
            distances = nearest_rows(A, b, self._terms.row_norms, chance.samples.values)[0]
            near = ball.tail(distances, _SHORTLIST * chance.risk).samples
            share = chance.risk / chance.samples.masses[near].sum()
            self._shortlist = chance.samples.take(near), share
        samples, risk = self._shortlist if shortlisted else (chance.samples, chance.risk)
        distances, nearest = nearest_rows(A, b, self._terms.row_norms, samples.values)
        values, masses = samples.values, samples.masses
        if risk < 1:
            tail = nearest_tail(distances, samples.weights, risk)
            values, nearest = values[tail.samples], nearest[tail.samples]
            masses = tail.masses / risk
        weights = (nearest == np.arange(chance.size)[:, None]) * masses
        rows = np.flatnonzero(shares := weights.sum(axis=1))
        weights, shares = weights[rows] / shares[rows, None], shares[rows]
        lengths = self._lengths(ball.norms(A[rows]) / self._terms.row_norms[rows], shares)
        if (support := ball.support) is None:
            return rows, shares, ball.worst_points(A[rows], weights @ values, lengths)
        points = weights @ values
        if support.is_box:  # Cut short at the bounds, a move only costs less.
            steps = ball.worst_points(A[rows], 0 * points, lengths)
            for place in np.flatnonzero(lengths):
                own = weights[place] > 0
                moved = np.clip(values[own] + steps[place], support.lower, support.upper)
                points[place] = weights[place, own] @ moved
        return rows, shares, points

    def _lengths(self, slopes: Floats, shares: Floats) -> Floats:
        """How far to move each row's share of the tail, were there no support."""
        p, shift, slopes = self._chance.ball.p, self._terms.premium, slopes / (slopes.max() or 1.0)
        if p == math.inf or len(slopes) == 1 or not slopes.any():
            return np.full(len(slopes), shift)
        lengths = 1.0 * (slopes == 1) if p == 1 else slopes ** (1 / (p - 1))
        return np.asarray(shift * lengths / (shares @ lengths**p) ** (1 / p))
