"""Whether a host says something in digits that no solver sees.

Large terms may cancel because a row binds, and what is left is then a solver's noise: some nearby
point takes all of it away. If no point does, as with the residuals of a fit to data at 1e10, it is
part of the model. A solver takes it for noise all the same, so its claims prove nothing.
"""

import numpy as np
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import lsmr

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import CANCELLING_TOL, HOST_TOL, ROUNDING_TOL
from ccopt.program import csr
from ccopt.program.affine import Affine, totals
from ccopt.program.host import Host

_MOST_STEPS = 300
_INCONSISTENT = 2, 5  # How LSMR ends at a least-squares point that is no solution.


def hides_digits(host: Host, x: Floats, share: float = CANCELLING_TOL) -> bool:
    """Whether rows cancel at x to within this share of their terms, and cannot all be made to."""
    if np.abs(x).sum() * _largest_entry(host) * share < HOST_TOL / 2:
        return False
    terms = _terms(host, x)
    sizes = np.abs(terms.offset) + totals(terms.rows, np.abs(terms.values), len(terms))
    values = np.where(np.abs(terms.values) > share * sizes[terms.rows], terms.values, 0.0)
    left = terms.offset + totals(terms.rows, values, len(terms))
    rows = np.flatnonzero((np.abs(left) > HOST_TOL) & (np.abs(left) < share * sizes))
    if len(rows) < 2:
        return False
    large = Affine(terms.rows, terms.columns, values, terms.offset).take(rows) * (1 / sizes[rows])
    matrix = csr.of_affine(large, host.size)
    if structural_rank(matrix) == len(rows):
        return False
    _, ending, _, norm, *_ = lsmr(matrix, left[rows] / sizes[rows], atol=1e-9, maxiter=_MOST_STEPS)
    return ending in _INCONSISTENT and norm > ROUNDING_TOL / 10 * np.sqrt(len(rows))


def may_hide_digits(host: Host) -> bool:
    """As `hides_digits`, without a decision: where the rows with large constants best cancel."""
    rows = _rows(host, np.zeros(host.size))
    sizes = np.abs(rows.offset)
    large = np.isfinite(sizes) & (sizes * CANCELLING_TOL > HOST_TOL)
    is_exact = np.ones(len(rows), dtype=bool)  # An inequality may be far from binding.
    is_exact[: len(host.row_lower)] = host.row_lower == host.row_upper
    for chosen in map(np.flatnonzero, (large, large & is_exact)):
        if len(chosen) < 2:
            continue
        own = rows.take(chosen) * (1 / sizes[chosen])
        lengths = np.sqrt(totals(own.columns, own.values**2, host.size))
        # A column of a single row would take up all of that row.
        units = (np.bincount(own.columns, minlength=host.size) > 1) / np.maximum(lengths, 1e-300)
        matrix = csr.scaled(csr.of_affine(own, host.size), units)
        x = lsmr(matrix, -own.offset, atol=1e-10, btol=1e-10, maxiter=_MOST_STEPS)[0] * units
        if hides_digits(host, x):
            return True
    return False


def _largest_entry(host: Host) -> float:
    matrices = [host.matrix] if host.cones is None else [host.matrix, host.cones.matrix]
    return max(float(np.abs(matrix.data).max(initial=0)) for matrix in matrices)


def _terms(host: Host, x: Floats) -> Affine:
    """The rows' terms at x. Integers and fixed columns are exact, and join the constant."""
    rows = _rows(host, x)
    values = rows.values * x[rows.columns]
    is_exact = (host.integer | (host.lower == host.upper))[rows.columns]
    offset = rows.offset + totals(rows.rows, values * is_exact, len(rows))
    return Affine(rows.rows, rows.columns, values * ~is_exact, offset)


def _rows(host: Host, x: Floats) -> Affine:
    """Each row less the limit that is nearer at x, and then the cones' rows."""
    levels = host.matrix @ x
    is_lower = levels - host.row_lower < host.row_upper - levels
    rows = Affine.of_matrix(host.matrix, -np.where(is_lower, host.row_lower, host.row_upper))
    if host.cones is None:
        return rows
    return Affine.stack([rows, Affine.of_matrix(host.cones.matrix, host.cones.offset)])
