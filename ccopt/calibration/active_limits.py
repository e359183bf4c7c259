"""Finding and removing the inequalities that make a model infeasible at larger radii."""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.data.tolerances import HOST_TOL
from ccopt.program.host import Host

NEARLY_ACTIVE = 0.2  # Of a limit's slack at radius 0: with less left, it caps the radius.


def slacks(host: Host, x: Floats) -> Floats:
    """Of the columns' lower and upper bounds, of the rows' two sides, and of the cones."""
    rows = host.matrix @ x
    sides = [x - host.lower, host.upper - x, rows - host.row_lower, host.row_upper - rows]
    cones = [] if host.cones is None else [np.subtract(*host.cones.sides(x))]
    return np.concatenate(sides + cones)


def nearly_active(host: Host, plain: Floats, safest: Floats) -> Mask:
    """The inequalities that are slack at radius 0, and nearly active at the safest decision."""
    before, after = slacks(host, plain), slacks(host, safest)
    is_slack = np.isfinite(before) & (before > HOST_TOL * np.abs(safest - plain).max())
    return np.asarray(is_slack & (after <= NEARLY_ACTIVE * before))


def without(host: Host, limits: Mask) -> Host:
    """The host less these inequalities, which are in the order of `slacks`."""
    sizes = [host.size] * 2 + [len(host.row_lower)] * 2
    lower, upper, below, above, cones = np.split(limits, np.cumsum(sizes))
    row_lower = np.where(below, -np.inf, host.row_lower)
    row_upper = np.where(above, np.inf, host.row_upper)
    rows = np.isfinite(row_lower) | np.isfinite(row_upper)
    return replace(
        host,
        lower=np.where(lower, -np.inf, host.lower),
        upper=np.where(upper, np.inf, host.upper),
        matrix=host.matrix[rows],
        row_lower=row_lower[rows],
        row_upper=row_upper[rows],
        cones=host.cones and host.cones.take(~cones),
    )
