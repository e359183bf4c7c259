"""The check that every returned decision passes, in NumPy, whatever a solver said of it."""

import math

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import HOST_TOL, RADIUS_TOL
from ccopt.geometry.tail import nearest_tail
from ccopt.program.chance import ChanceRows
from ccopt.program.host import Host

_FLOOR = 0.01  # The size of a row's terms, in a rescaled program, below which all count alike.


def tolerated_radius(chance: ChanceRows, x: Floats) -> float:
    """The largest radius at which x keeps the constraint's risk; -inf if there is none."""
    return _tolerated(chance, chance.event(x).signed_distances(chance.samples, chance.ball))


def keeps_risk(chance: ChanceRows, x: Floats) -> bool:
    return distances_keep_risk(
        chance, chance.event(x).signed_distances(chance.samples, chance.ball)
    )


def distances_keep_risk(chance: ChanceRows, distances: Floats) -> bool:
    # At p = inf the risk jumps at the tolerated radius, so nothing may be forgiven there.
    forgiven = 0.0 if chance.ball.p == math.inf else RADIUS_TOL
    return _tolerated(chance, distances) >= chance.ball.size * (1 - forgiven)


def _tolerated(chance: ChanceRows, distances: Floats) -> float:
    tail = nearest_tail(distances, chance.samples.weights, chance.risk)
    return tail.tolerated_radius(chance.ball.p)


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
