"""The errors that one step's dispatch covers: a polytope, and linear programs over it."""

import highspy
import numpy as np

from ccopt import SolverError

from .grid import Floats

_NO_ROW = 1e-7  # A row with a smaller norm is rounding. Leaving it out only enlarges the set.
_FLAT_MW = 1e-7


class SafeSet:
    """The errors by farm with `A @ error <= b`, between `lower` and `upper`.

    Args:
        groups: Islands by farms, with a 1 for each member.

    Attributes:
        band: The least and the largest total error in the set, by island.
    """

    def __init__(self, A: Floats, b: Floats, lower: Floats, upper: Floats, groups: Floats) -> None:
        norms = np.linalg.norm(A, axis=1)
        kept = (norms > _NO_ROW) & np.isfinite(b)
        A, b = A[kept] / norms[kept, None], b[kept] / norms[kept]
        self._groups, self._columns = groups, np.arange(len(lower), dtype=np.int32)
        self._highs = highspy.Highs()
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("presolve", "off")
        self._highs.addVars(len(lower), lower, upper)
        starts = np.arange(len(b), dtype=np.int32) * len(lower)
        entries = A.size, starts, np.tile(self._columns, len(b)), A.ravel()
        self._highs.addRows(len(b), np.full(len(b), -np.inf), b, *entries)
        self._box = self._range(np.eye(len(lower)))
        self.band = self._range(groups)

    def largest(self, rows: Floats) -> Floats:
        """Each row's largest value in the set."""
        return np.array([row @ self._farthest(row) for row in rows])

    def bound(self, rows: Floats) -> Floats:
        """At least `largest`, and far quicker: the knapsack dual over the set's box and band."""
        total = np.zeros(len(rows))
        for members, low, high in zip(self._groups > 0, *self.band, strict=True):
            own, (lower, upper) = rows[:, members], (side[members] for side in self._box)
            least = np.full(len(rows), np.inf)
            for shift in np.c_[own, np.zeros(len(rows))].T:
                rest = own - shift[:, None]
                value = np.maximum(rest * lower, rest * upper).sum(axis=1)
                least = np.minimum(least, value + np.maximum(shift * low, shift * high))
            total += least
        return total

    def corners(self, row: Floats, total: Floats, least: float, most: float) -> Floats:
        """The pairs (row @ error, total @ error) at which `(row - z * total) @ error` is largest,
        for some z from `least` to `most`: part of the outline of the set's shadow on a plane."""

        def corner(z: float) -> Floats:
            return np.array([row, total]) @ self._farthest(row - z * total)

        found = [corner(least), corner(most)]
        edges = [(found[0], found[1])]
        while edges:
            left, right = edges.pop()
            rise, run = left - right
            if run > _FLAT_MW:
                middle = corner(z := rise / run)
                if (middle - left) @ [1, -z] > _FLAT_MW:
                    found.append(middle)
                    edges += [(left, middle), (middle, right)]
        return np.array(found)

    def _range(self, rows: Floats) -> tuple[Floats, Floats]:
        """Widened to hold 0, the schedule."""
        return -self.largest(-rows).clip(0), self.largest(rows).clip(0)

    def _farthest(self, row: Floats) -> Floats:
        if not row.any():
            return np.zeros(len(row))
        self._highs.changeColsCost(len(row), self._columns, -row * (1e3 / abs(row).max()))
        for _ in range(2):  # A hot start sometimes ends without an answer.
            self._highs.run()
            if self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                return np.array(self._highs.getSolution().col_value)
            self._highs.clearSolver()
        raise SolverError("HiGHS failed on the errors that a step covers. Try another radius.")
