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
        self._blocks = []  # The columns are the sum of `placement @ variable` over these.
        if given is not None:
            self._blocks.append(
                (csr.stack([given[0], csr.empty(host.size - self._first, 0)]), given[1])
            )
        for integer in (False, True):
            columns = self._first + np.flatnonzero(host.integer[self._first :] == integer)
            if len(columns):
                variable = cp.Variable(len(columns), integer=integer)
                entries = np.ones(len(columns)), columns, np.arange(len(columns))
                self._blocks.append((csr.of_entries(*entries, (host.size, len(columns))), variable))
        bounded = csr.selection(np.arange(self._first, host.size), host.size)
        self._sides = self._linear(csr.stack([host.matrix, bounded]))
        groups = [] if host.cones is None else host.cones.groups
        self._cones = [part for group in groups for part in self._conic(group)]
        self.constraints: list[Any] = [part[0] for part in (*self._sides, *self._cones)]

    def times(self, matrix: csr_array) -> Any:
        """`matrix @ x` as an expression."""
        products = [(matrix @ placement, vector) for placement, vector in self._blocks]
        used = [pair for pair in products if pair[0].nnz] or products[:1]
        first, *others = (cp.Constant(block) @ vector for block, vector in used)
        return sum(others, first)

    def dot(self, cost: Floats) -> Any:
        """`cost @ x` as an expression."""
        first, *others = (csr.row_sum(placed, cost) @ vector for placed, vector in self._blocks)
        return sum(others, first)

    def x(self) -> Floats:
        """The columns' values after a solve. A column that nothing mentions is 0."""
        solved = [(block, v.value) for block, v in self._blocks if v.value is not None]
        return sum((block @ value for block, value in solved), np.zeros(self._host.size))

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
