"""A bound on a continuous model from any multipliers, by weak duality."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.program import csr
from ccopt.program.host import Host
from ccopt.program.program import Duals

_RESIDUAL_TOL = 1e-7  # Solvers' usual tolerance on a reduced cost. Relative to its terms.
_FAR = 1e3  # A bound this many times a column's size away would magnify mere rounding.


def dual_bound(
    host: Host, x: Floats, duals: Duals, tolerance: float = _RESIDUAL_TOL
) -> float | None:
    """The least value of the Lagrangian within the columns' bounds, or None if it has none.

    Neither x, where the quadratic cost is replaced by its tangent, nor the duals need be optimal
    or feasible. One thing is forgiven: a reduced cost within `tolerance` that points to a far or
    missing bound is charged for a move of the column's own size.
    """
    duals = admissible(host, x, duals)
    reduced = duals.bounds
    ends = np.where(reduced > 0, host.lower, host.upper)
    forgiven = np.abs(reduced) <= tolerance * _reduced_cost_sizes(host, x, duals)
    forgiven &= np.abs(ends - x) > _FAR * (1 + np.abs(x))
    ends = np.where(forgiven, x - np.sign(reduced) * np.abs(x), ends)
    limits = np.where(duals.rows > 0, host.row_lower, host.row_upper)
    bound = host.offset + _product(reduced, ends) + _product(duals.rows, limits)
    if host.quadratic is not None:
        bound -= float(x @ (host.quadratic @ x)) / 2
    if host.cones is not None:
        bound -= float(duals.cones @ host.cones.offset)
    return float(bound) if np.isfinite(bound) else None


def admissible(host: Host, x: Floats, duals: Duals) -> Duals:
    """The duals with the signs and cones that they must have, and the reduced costs they leave."""
    least = np.where(host.row_upper < np.inf, -np.inf, 0.0)
    most = np.where(host.row_lower > -np.inf, np.inf, 0.0)
    rows, cones = np.clip(duals.rows, least, most), duals.cones
    reduced = host.cost - csr.row_sum(host.matrix, rows)
    if host.quadratic is not None:
        reduced += host.quadratic @ x
    if host.cones is not None:
        cones = host.cones.into_dual(cones)
        reduced -= csr.row_sum(host.cones.matrix, cones)
    return Duals(rows, reduced, cones)


def _reduced_cost_sizes(host: Host, x: Floats, duals: Duals) -> Floats:
    """The size of each reduced cost's terms, plus a unit of cost that shrinks with small costs."""
    sizes = np.abs(host.cost) + csr.row_sum(host.absolute_matrix, np.abs(duals.rows))
    unit = np.abs(host.cost).max()
    if host.quadratic is not None:
        sizes += csr.absolute(host.quadratic) @ np.abs(x)
        unit = max(unit, host.quadratic.max())
    if host.cones is not None:
        sizes += csr.row_sum(csr.absolute(host.cones.matrix), np.abs(duals.cones))
    return sizes + min(unit or 1.0, 1.0)


def _product(multipliers: Floats, limits: Floats) -> float:
    """Their inner product, with 0 × inf = 0."""
    return float(multipliers @ np.where(multipliers == 0, 0.0, limits))
