"""The columns of a host that its equalities determine, and the factors that give their values."""

from typing import Any

import highspy
import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.program.host import Host
from ccopt.solvers.highs import quiet_highs

_FEW_STATES = 200  # To eliminate fewer does not pay for the factorisation.
_NOISE = 1e-11  # The solver drops smaller entries too.
_ROUND_TRIP = 1e-8  # The error allowed in `B⁻¹ @ B @ v`, for v of size 1.


class States:
    """`B @ x[columns] + N @ x = limits[rows]`, where N is 0 in those columns."""

    def __init__(self, host: Host, rows: Ints, columns: Ints) -> None:
        self.rows, self.columns = rows, columns
        self.mask = np.zeros(host.size, dtype=bool)
        self.mask[columns] = True
        if not len(rows):
            return
        from scipy.sparse.linalg import splu

        matrix = host.matrix[rows]
        self._square = matrix[:, columns].tocsc()
        self._factors: Any = splu(self._square)
        self._others = np.setdiff1d(matrix.indices, columns)
        self._coupling = matrix[:, self._others]

    def at(self, x: Floats, limits: Floats) -> Floats:
        """x with the states that its other columns lead to."""
        x = x.copy()
        if len(self.rows):
            rhs = limits[self.rows] - self._coupling @ x[self._others]
            x[self.columns] = self._factors.solve(rhs)
        return x

    def definitions(self, columns: Ints, limits: Floats) -> tuple[csr_array, Floats]:
        """For each of these states, the equality that has no other state."""
        count = len(columns)
        units = np.zeros((len(self.rows), count), order="F")
        units[self.columns.searchsorted(columns), np.arange(count)] = 1.0
        weights = self._factors.solve(units, "T")
        used = np.flatnonzero(weights.any(axis=1))
        table = (self._coupling[used].T @ weights[used]).T
        own, others = np.nonzero(np.abs(table) > _NOISE)
        places = np.r_[own, np.arange(count)], np.r_[self._others[others], columns]
        matrix = csr_array(
            (np.r_[table[own, others], np.ones(count)], places), (count, len(self.mask))
        )
        return matrix, limits[self.rows] @ weights

    def row_duals(self, defined: Floats) -> Floats:
        """The duals of `rows`, given by column those of the definitions."""
        return np.asarray(self._factors.solve(defined[self.columns], "T"))

    def is_stable(self) -> bool:
        """Whether elimination keeps enough digits, as it does not on unstable dynamics."""
        states = np.random.default_rng(0).uniform(-1, 1, len(self.rows))
        found = self._factors.solve(self._square @ states)
        return bool(np.abs(found - states).max() < _ROUND_TRIP)


def find_states(host: Host) -> States:
    """As many as there are among the costless columns of either sign, or none if they are few.

    A column with a bound at 0, or with inequalities besides its bounds, is seldom slack.
    """
    lower, upper = host.bounds
    is_free = (lower < 0) & (upper > 0) & (host.cost == 0) & ~host.integer
    is_inequality = (host.row_lower < host.row_upper) & (np.diff(host.matrix.indptr) > 1)
    is_free &= (np.isinf(lower) & np.isinf(upper)) | (is_inequality @ host.absolute_matrix == 0)
    for matrix in (host.quadratic, None if host.cones is None else host.cones.matrix):
        if matrix is not None:
            is_free[matrix.indices] = False
    rows, columns = np.flatnonzero(host.row_lower == host.row_upper), np.flatnonzero(is_free)
    if min(len(rows), len(columns)) >= _FEW_STATES:
        own_rows, own_columns = _square_part(host.matrix[rows][:, columns])
        if len(own_rows) == len(own_columns) >= _FEW_STATES:
            try:
                states = States(host, rows[own_rows], columns[own_columns])
                if states.is_stable():
                    return states
            except RuntimeError:  # Singular after all.
                pass
    return States(host, rows[:0], columns[:0])


def _square_part(matrix: csr_array) -> tuple[Ints, Ints]:
    """The rows and columns of a largest nonsingular submatrix, from HiGHS's basis repair."""
    highs, (height, width) = quiet_highs(), matrix.shape
    highs.addVars(width, np.zeros(width), np.ones(width))
    limits = np.zeros(height)
    highs.addRows(
        height, limits, limits, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
    )
    basis, status = highspy.HighsBasis(), highspy.HighsBasisStatus
    basis.col_status, basis.row_status = [status.kBasic] * width, [status.kLower] * height
    basis.alien = True
    if highs.setBasis(basis) == highspy.HighsStatus.kError:
        return np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp)
    basis = highs.getBasis()
    rows, columns = (
        np.fromiter(map(int, part), int) == int(status.kBasic)
        for part in (basis.row_status, basis.col_status)
    )
    return np.flatnonzero(~rows), np.flatnonzero(columns)
