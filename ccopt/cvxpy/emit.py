"""Writes a host's rows, bounds and cones as CVXPY constraints."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, Zero
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.program import csr
from ccopt.program.cone_kinds import Exponential, Kind, Power, SecondOrder, Semidefinite
from ccopt.program.host import Host
from ccopt.program.program import Duals

FORMS: dict[type[Kind], Any] = {
    SecondOrder: SOC,
    Semidefinite: PSD,
    Exponential: ExpCone,
    Power: PowCone3D,
}


class Emission:
    """A host in CVXPY: its columns `x`, and its `constraints` on them.

    With `given=(matrix, vector)`, the host's first columns are `matrix @ vector`, and their bounds
    and integrality are left to whoever owns `vector`. The other columns are new variables.
    """

    def __init__(self, host: Host, given: tuple[csr_array, Any] | None = None) -> None:
        self._host = host
        self._first = 0 if given is None else given[0].shape[0]
        new = np.arange(self._first, host.size)
        integer = host.integer[new]
        vectors = [] if given is None else [given[1]]
        vectors += [
            cp.Variable(count, integer=is_integer)
            for is_integer in (False, True)
            if (count := int(np.count_nonzero(integer == is_integer)))
        ]
        self._vector = cp.hstack(vectors) if len(vectors) > 1 else vectors[0]
        # The columns are `self._placement @ self._vector`, or that vector itself if this is None.
        self._placement: csr_array | None = None
        if given is not None or len(vectors) > 1:
            ranks = np.argsort(np.argsort(integer, kind="stable"))
            own = csr.selection(self._vector.size - len(new) + ranks, self._vector.size)
            self._placement = own if given is None else csr.stack([given[0], own])
        self._sides = self._linear(csr.stack([host.matrix, csr.selection(new, host.size)]))
        groups = [] if host.cones is None else host.cones.groups
        self._cones = [part for group in groups for part in self._conic(group)]
        self.constraints: list[Any] = [part[0] for part in (*self._sides, *self._cones)]

    def times(self, matrix: csr_array) -> Any:
        """`matrix @ x` as an expression."""
        placed = matrix if self._placement is None else matrix @ self._placement
        return cp.Constant(placed) @ self._vector

    def dot(self, cost: Floats) -> Any:
        """`cost @ x` as an expression."""
        placed = cost if self._placement is None else csr.row_sum(self._placement, cost)
        return placed @ self._vector

    def x(self) -> Floats:
        """The columns' values after a solve."""
        value = np.array(self._vector.value, dtype=float)
        return value if self._placement is None else self._placement @ value

    def duals(self) -> Duals | None:
        """The duals after a solve, if the solver gave them."""
        if any(dual.value is None for row in self.constraints for dual in row.dual_variables):
            return None
        count = len(self._host.row_lower)
        linear = np.zeros(count + self._host.size - self._first)
        for constraint, rows, signs in self._sides:
            np.subtract.at(linear, rows, signs * constraint.dual_value)
        conic = np.zeros(0 if self._host.cones is None else len(self._host.cones.offset))
        for constraint, rows in self._cones:
            parts = [
                np.reshape(dual.value, (-1, rows.shape[1])) for dual in constraint.dual_variables
            ]
            if isinstance(constraint, PSD):
                parts = [Semidefinite.packing(constraint.shape[0]) @ parts[0]]
            conic[rows] = np.concatenate(parts)
        return Duals(linear[:count], linear[count:], conic)

    def _linear(self, matrix: csr_array) -> list[tuple[Any, Ints, Any]]:
        """The equalities and the inequalities, each with its rows and the signs that they took."""
        host = self._host
        lower = np.concatenate([host.row_lower, host.lower[self._first :]])
        upper = np.concatenate([host.row_upper, host.upper[self._first :]])
        equal = lower == upper
        sides: list[tuple[Any, Ints, Any]] = []
        if len(rows := np.flatnonzero(equal)):
            sides.append((Zero(self.times(csr.take(matrix, rows)) + -upper[rows]), rows, 1.0))
        limits = np.concatenate([upper, -lower])
        if len(kept := np.flatnonzero((limits < np.inf) & ~np.concatenate([equal, equal]))):
            rows, signs = kept % len(equal), np.where(kept < len(equal), 1.0, -1.0)
            signed = csr.scaled(csr.take(matrix, rows), None, -signs)
            sides.append((NonNeg(self.times(signed) + limits[kept]), rows, signs))
        return sides

    def _conic(self, group: Kind) -> Iterator[tuple[Any, Ints]]:
        """Constraints, each with the host's rows that it holds: a column of them per cone."""

        def entries(rows: Ints) -> Any:
            return self.times(csr.take(group.matrix, rows)) + group.offset[rows]

        for size in np.unique(group.sizes):
            rows = group.starts[group.sizes == size] + np.arange(size)[:, None]
            if isinstance(group, Semidefinite):
                unpacking, shape = group.packing(group.order).T, (group.order, group.order)
                for own in rows.T:
                    square = cp.reshape(unpacking @ entries(own), shape, order="F")
                    yield PSD(square), group.rows[own, None]
            elif isinstance(group, SecondOrder):
                tails = cp.reshape(entries(rows[1:].ravel("F")), rows[1:].shape, order="F")
                yield cp.SOC(entries(rows[0]), tails), group.rows[rows]
            else:
                exponents = [group.exponents] if isinstance(group, Power) else []
                yield FORMS[type(group)](*map(entries, rows), *exponents), group.rows[rows]
