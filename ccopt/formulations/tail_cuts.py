"""Each row's own worst-case CVaR without a support, exactly, by cutting planes.

The worst-case CVaR of `a @ ξ` is the largest `a @ z` over a convex set of points z: means of the
tail, moved by the premium. So a cut is the row at one such point, and needs no columns.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.aggregated_cvar import AggregatedCVaR
from ccopt.formulations.aggregated_rows import cvar_terms
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.sparse_rows import group_sums, masked_points, row_products
from ccopt.program.chance import Chance

# Cuts at the solver's own points zigzag. In-out stabilisation separates a running mean instead,
# which moves this share of the way to each new point.
IN_OUT_STEP = 0.12
_DENSE_TERMS = 4  # With fewer, plain cuts converge in a few rounds.


def is_dense(chance: Chance) -> bool:
    """Whether some row has so many terms that plain cuts would zigzag."""
    return bool(chance.rows.term_counts.max() >= _DENSE_TERMS)


def suits_cuts(chance: Chance) -> bool:
    """Whether cuts alone can give the constraint's worst-case CVaR."""
    return chance.size == 1 and chance.risk > 0 and chance.ball.support is None


class TailCuts:
    def __init__(
        self, sample_rows: SampleRows, risk: float, rows: Ints, stride: float = IN_OUT_STEP
    ) -> None:
        self._sample_rows, self._risk, self._rows, self._stride = sample_rows, risk, rows, stride
        chance = sample_rows.chance
        self._premium = chance.ball.tail_shift(risk)
        self._centre: Floats | None = None  # The running mean of the decisions.
        self._last: Floats | None = None
        if chance.size == 1:
            self._require(
                rows, self._worst_points(chance.rows.at(np.ones(chance.rows.width))[0], rows)
            )

    def separate(self, x: Floats) -> bool:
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
        if is_dense(chance):
            last = x if self._centre is None else self._centre
            self._centre = last + self._stride * (x - last)
            if self._cut(A, b, rows, self._worst_points(chance.rows.at(self._centre)[0], rows)):
                return True
        return self._cut(A, b, rows, self._worst_points(A, rows))

    def complete(self) -> None:
        for row in self._rows:
            alone = SampleRows(
                self._sample_rows.chance.take_rows(np.array([row])), self._sample_rows.model
            )
            AggregatedCVaR(alone, cvar_terms(alone.chance, self._risk)).complete()

    def _cut(self, A: Floats, b: Floats, rows: Ints, points: Floats) -> bool:
        excess = row_products(A[rows], points) - b[rows]
        violated = excess > VIOLATION_TOL * self._sample_rows.chance.magnitudes[rows]
        if violated.any():
            self._require(rows[violated], points[violated])
        return bool(violated.any())

    def _require(self, rows: Ints, points: Floats) -> None:
        self._sample_rows.model.require(self._sample_rows.slacks(rows, points))

    def _worst_points(self, A: Floats, rows: Ints) -> Floats:
        chance, risk, A = self._sample_rows.chance, self._risk, A[rows]
        tails, values = chance.ball.row_tails(A, risk), chance.samples.values
        if isinstance(A, np.ndarray):
            means = np.array([tail.masses @ values[tail.samples] / risk for tail in tails])
        else:
            owners = np.arange(len(rows)).repeat([len(tail.samples) for tail in tails])
            samples = np.concatenate([tail.samples for tail in tails])
            shares = np.concatenate([tail.masses for tail in tails]) / risk
            points = masked_points(chance.rows.reference, rows[owners], values, samples)
            means = group_sums(owners, shares, points)
        return chance.ball.worst_points(A, means, self._premium)
