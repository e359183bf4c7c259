"""Each row's own worst-case CVaR, by cuts.

The worst-case CVaR of `a @ ξ` is the largest `a @ z` over a convex set of points z: means of the
tail, moved by the premium. So a cut is the row at one such point, and needs no columns.
"""

import math

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.soft_tail import SoftTail, cvar_terms
from ccopt.formulations.thresholds import row_tails
from ccopt.program.lifted import Lifted

# Cuts at the solver's own points zigzag. Those this far from their running mean do not.
_STRIDE = 0.2
_DENSE_TERMS = 4


class TailCuts:
    def __init__(self, lifted: Lifted, risk: float, rows: Ints) -> None:
        self._lifted, self._risk, self._rows = lifted, risk, rows
        chance = lifted.chance
        self._premium = chance.ball.size * risk ** (-1 / chance.ball.p)
        self._steadied = np.diff(chance.term_starts).max() >= _DENSE_TERMS
        self._centre: Floats | None = None
        self._last: Floats | None = None
        if chance.size == 1:
            self._require(rows, self._worst_points(chance.at(np.ones(chance.width))[0]))

    def separate(self, x: Floats) -> bool:
        lifted, chance = self._lifted, self._lifted.chance
        A, b = lifted.at(x)
        if self._last is not None and np.array_equal(x[: chance.width], self._last):
            return False  # The solver cannot see what is left.
        self._last = x[: chance.width]
        limits = b + VIOLATION_TOL * chance.magnitudes
        reach = self._premium * chance.norms(A)
        rows = self._rows[(lifted.least_slacks(A, limits) < reach)[self._rows]]
        if self._steadied:
            self._centre = (
                A if self._centre is None else self._centre + _STRIDE * (A - self._centre)
            )
        for query in ([] if self._centre is None else [self._centre]) + [A]:
            points = self._worst_points(query[rows])
            violated = np.einsum("ij,ij->i", A[rows], points) > limits[rows]
            if violated.any():
                self._require(rows[violated], points[violated])
                return True
        return False

    def complete(self) -> None:
        for row in self._rows:
            alone = Lifted(self._lifted.chance.take_rows(np.array([row])), self._lifted.draft)
            SoftTail(alone, cvar_terms(alone.chance, self._risk)).complete()

    def _require(self, rows: Ints, points: Floats) -> None:
        self._lifted.draft.require(self._lifted.slacks(rows, points))

    def _worst_points(self, A: Floats) -> Floats:
        chance = self._lifted.chance
        means = np.zeros_like(A)
        for mean, tail in zip(means, row_tails(chance, A, self._risk), strict=True):
            mean[:] = tail.masses @ chance.samples.values[tail.samples] / self._risk
        return means + self._premium * chance.scales * _steepest(
            A * chance.scales, chance.ball.norm
        )


def _steepest(A: Floats, norm: float) -> Floats:
    """For each row a, the z of unit norm with the largest `a @ z`."""
    if norm == math.inf:
        return np.sign(A)
    if norm == 2:
        return A / np.maximum(np.linalg.norm(A, axis=1, keepdims=True), 1e-300)
    return np.sign(A) * (np.arange(A.shape[1]) == np.abs(A).argmax(axis=1, keepdims=True))
