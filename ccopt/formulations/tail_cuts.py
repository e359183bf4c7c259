"""Each row's own worst-case CVaR, by cuts.

The worst-case CVaR of `a @ ξ` is the largest `a @ z` over a convex set of points z: means of the
tail, moved by the premium. So a cut is the row at one such point, and needs no columns.
"""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.pooled_cvar import PooledCVaR, cvar_terms
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.ambiguity import AmbiguitySet

# Cuts at the solver's own points zigzag. Those at a running mean, which moves this far, do not.
_STRIDE = 0.12
_DENSE_TERMS = 4
_SHORTLIST, _SHORTLIST_ROUNDS = 3, 16  # Its mass over the risk, and how long it is kept.
# Cuts stop at this violation times terms over tail samples: then few samples are still in doubt.
_HANDOVER = 0.03


class TailCuts:
    """One dense row hands over to `PooledCVaR` near the end, where cuts converge slowly."""

    def __init__(self, sample_rows: SampleRows, risk: float, rows: Ints) -> None:
        self._sample_rows, self._risk, self._rows = sample_rows, risk, rows
        chance = sample_rows.chance
        self._premium = chance.ball.tail_shift(risk)
        self._dense = chance.rows.term_counts.max() >= _DENSE_TERMS
        self._handover = _HANDOVER * min(
            len(chance.rows.term_row) / (risk * chance.samples.count), 1
        )
        self._centre: Floats | None = None  # The running mean of the decisions.
        self._last: Floats | None = None
        self._shortlist = chance.ball, risk
        self._rounds = 0
        self._finisher: PooledCVaR | None = None
        if chance.size == 1:
            A, _ = chance.rows.at(np.ones(chance.rows.width))
            self._require(rows, self._worst_points(A, chance.ball, risk))

    def separate(self, x: Floats) -> bool:
        if self._finisher is not None:
            return self._finisher.separate(x)
        sample_rows, chance = self._sample_rows, self._sample_rows.chance
        x = x[: chance.rows.width]
        if self._last is not None and np.array_equal(x, self._last):
            return False  # The solver cannot see what is left.
        self._last = x
        A, b = sample_rows.at(x)
        margins = self._premium * chance.ball.norms(A)
        rows = self._rows[(sample_rows.least_slacks(A, b) < margins)[self._rows]]
        if not len(rows):
            return False
        if self._dense:
            self._centre = (
                x if self._centre is None else self._centre + _STRIDE * (x - self._centre)
            )
            steady = chance.rows.at(self._centre)[0][rows]
            tolerance = self._handover if chance.size == 1 else VIOLATION_TOL
            if self._cut(A, b, rows, self._worst_points(steady, *self._listed(steady)), tolerance):
                return True
        points = self._worst_points(A[rows], chance.ball, self._risk)
        if self._centre is None or chance.size > 1:
            return self._cut(A, b, rows, points, VIOLATION_TOL)
        if self._cut(A, b, rows, points, 4 * self._handover):
            return True
        if not self._cut(A, b, rows, points, VIOLATION_TOL):
            return False
        self._finisher = PooledCVaR(sample_rows, cvar_terms(chance, self._risk))
        self._finisher.seed(self._centre, round(self._risk * chance.samples.count))
        return True

    def complete(self) -> None:
        for row in self._rows:
            alone = SampleRows(
                self._sample_rows.chance.take_rows(np.array([row])), self._sample_rows.model
            )
            PooledCVaR(alone, cvar_terms(alone.chance, self._risk)).complete()

    def _cut(self, A: Floats, b: Floats, rows: Ints, points: Floats, tolerance: float) -> bool:
        excess = np.einsum("ij,ij->i", A[rows], points) - b[rows]
        violated = excess > tolerance * self._sample_rows.chance.magnitudes[rows]
        if violated.any():
            self._require(rows[violated], points[violated])
        return bool(violated.any())

    def _require(self, rows: Ints, points: Floats) -> None:
        self._sample_rows.model.require(self._sample_rows.slacks(rows, points))

    def _listed(self, A: Floats) -> tuple[AmbiguitySet, float]:
        """The samples lately near the tail, and the risk among them. Any tail gives a valid cut."""
        ball, mass = self._sample_rows.chance.ball, _SHORTLIST * self._risk
        self._rounds += 1
        if (
            self._sample_rows.chance.size == 1
            and mass < 0.5
            and self._rounds % _SHORTLIST_ROUNDS == 0
        ):
            listed = ball.row_tails(A, mass)[0].samples
            few = replace(ball, samples=ball.samples.take(listed))
            self._shortlist = few, self._risk / ball.samples.masses[listed].sum()
        return self._shortlist

    def _worst_points(self, A: Floats, ball: AmbiguitySet, risk: float) -> Floats:
        means = [t.masses @ ball.samples.values[t.samples] / risk for t in ball.row_tails(A, risk)]
        return ball.worst_points(A, np.array(means), self._premium)
