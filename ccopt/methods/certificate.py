"""The host's part of the check that every decision passes, whatever a solver said of it."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import HOST_TOL
from ccopt.program.host import Host

_FLOOR = 0.01  # The size of a row's terms, in a rescaled program, below which all count alike.


def satisfies_host(host: Host, x: Floats) -> bool:
    """Whether x meets the rows and cones. `tidied` sees to bounds and integers."""
    activity = host.matrix @ x
    sizes = host.absolute_matrix @ np.abs(x)
    for limit, excess in ((host.row_lower, -1.0), (host.row_upper, 1.0)):
        floor = np.where(limit == 0, _FLOOR, np.clip(np.abs(limit), _FLOOR**3, _FLOOR))
        if np.any(excess * (activity - limit) > HOST_TOL * (sizes + floor)):
            return False
    if host.cones is None:
        return True
    heads, norms = host.cones.sides(x)
    return bool(np.all(norms - heads <= HOST_TOL * (norms + _FLOOR)))


def tidied(host: Host, x: Floats, noise: float) -> Floats:
    """x within its bounds, with whole integers, and exactly 0 or at a bound if within `noise`."""
    x = np.where(host.integer, np.round(x), np.where(np.abs(x) <= noise, 0.0, x))
    x = np.where(x <= host.lower + noise, host.lower, x)
    return np.where(x >= host.upper - noise, host.upper, x)
