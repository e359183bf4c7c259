"""Taking out of a model the inequalities that keep its radii from rising."""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.data.tolerances import HOST_TOL
from ccopt.program.host import Host

USED_UP = 0.2  # Of a limit's slack at radius 0: with less left, it is what stops the radius.


def slacks(host: Host, x: Floats) -> Floats:
    """Of the lower and the upper bounds, of the rows' likewise, and of the cones."""
    rows = host.matrix @ x
    sides = [x - host.lower, host.upper - x, rows - host.row_lower, host.row_upper - rows]
    cones = [] if host.cones is None else [np.subtract(*host.cones.sides(x))]
    return np.concatenate(sides + cones)


def used_up(host: Host, plain: Floats, safest: Floats) -> Mask:
    """The `slacks` that the decision at radius 0 leaves, and the safest one all but takes."""
    before, after = slacks(host, plain), slacks(host, safest)
    is_slack = np.isfinite(before) & (before > HOST_TOL * np.abs(safest - plain).max())
    return np.asarray(is_slack & (after <= USED_UP * before))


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
