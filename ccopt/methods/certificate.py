"""The host's part of the check that every decision passes, whatever a solver said of it."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import HOST_TOL, ROUNDING_TOL
from ccopt.program.host import Host

_FLOOR = 0.01  # The size of a row's terms, in a rescaled program, below which all count alike.


def satisfies_host(host: Host, x: Floats) -> bool:
    """Whether x meets the rows and cones. `tidied` sees to bounds and integers."""
    activity, whole = host.matrix @ x, x * host.integer
    sizes, fixed, rounding = host.absolute_matrix @ np.abs(x - whole), 0.0, 0.0
    if whole.any():  # Integers are exact, so a big-M on one earns no tolerance beyond rounding.
        fixed, rounding = host.matrix @ whole, ROUNDING_TOL * (host.absolute_matrix @ np.abs(whole))
    for limit, excess in ((host.row_lower, -1.0), (host.row_upper, 1.0)):
        rest = np.abs(limit - fixed)
        floor = np.where(rest == 0, _FLOOR, np.clip(rest, _FLOOR**3, _FLOOR))
        if np.any(excess * (activity - limit) > HOST_TOL * (sizes + floor) + rounding):
            return False
    if host.cones is None:
        return True
    heads, norms = host.cones.sides(x)
    return bool(np.all(norms - heads <= HOST_TOL * (norms + _FLOOR)))


def tidied(host: Host, x: Floats, noise: float) -> Floats:
    """x within its bounds, with whole integers, and exactly 0 or at a bound if within `noise`."""
    x = np.where(host.integer, np.round(x), np.where(np.abs(x) <= noise, 0.0, x))
    lower, upper = host.bounds
    return np.where(x >= upper - noise, upper, np.where(x <= lower + noise, lower, x))
