"""Whether decisions are feasible, straight from the definition. Nothing here comes from ccopt.

Each function takes one decision per row of `points`. With `lenient`, it forgives the rounding
that a solver's answer carries; without, a point that passes is feasible beyond doubt. A number
forgives that many times the rounding in chance rows, or holds it against the point if negative.
"""

import numpy as np

from oracle.description import Chance, Model
from oracle.support import supported_distances

ROW_TOL = 1e-8  # Of the size of a chance row's terms.
HOST_TOL = 2e-6  # Of the size of a host row's terms.
TERM_TOL = 1e-6  # Of the size of a convex term in a chance row, which is a cone of the host.
MEASURE_TOL = 2e-5  # The oracle has its value from a solver.
ROUNDING = 1e-12


def distances(chance: Chance, points: np.ndarray, lenient: float = False) -> np.ndarray:
    """Each sample's signed distance to failure: points × samples."""
    a = chance.a0 + np.einsum("kdm,xm->xkd", chance.a1, points)
    slack = (chance.b0 + points @ chance.b1.T)[:, :, None] - a @ chance.samples.T
    for term in chance.terms:
        value = term.value(points)[:, None, None]
        slack += lenient * TERM_TOL * (1 + np.abs(value)) - value
    norms = np.linalg.norm(a * chance.scales, ord=chance.dual_norm, axis=2)
    if lenient:
        sizes = np.maximum(np.abs(points), 1)
        a_size = np.abs(chance.a0) + np.einsum("kdm,xm->xkd", np.abs(chance.a1), sizes)
        b_size = np.abs(chance.b0) + sizes @ np.abs(chance.b1).T
        tolerance = lenient * ROW_TOL
        slack += tolerance * (a_size @ np.abs(chance.samples).max(axis=0) + b_size)[:, :, None]
        norms[norms <= tolerance * (a_size @ chance.scales)] = 0
        a = np.where(np.abs(a) <= tolerance * a_size.sum(axis=2, keepdims=True), 0, a)
    certain = np.where(slack >= 0, np.inf, -np.inf)
    each = np.divide(slack, norms[:, :, None], out=certain, where=norms[:, :, None] > 0)
    if chance.support is not None and chance.radius > 0:
        space = chance.support, chance.samples, chance.scales, chance.norm
        each = np.where(slack < 0, each, np.maximum(each, supported_distances(*space, a, slack)))
    return each.min(axis=1)


def risks(chance: Chance, decision: np.ndarray, lenient: float = False) -> tuple[float, float]:
    """The empirical and the worst-case probability that one decision fails, in its worst part."""
    point = decision[None]
    empirical = max((distances(part, point, lenient)[0] < 0) @ part.masses for part in chance.parts)
    return float(empirical), float(worst_risks(chance, point, lenient)[0])


def worst_risks(chance: Chance, points: np.ndarray, lenient: float = False) -> np.ndarray:
    if not chance.joint:
        return np.max([worst_risks(part, points, lenient) for part in chance.parts], axis=0)
    distance = distances(chance, points, lenient)
    if chance.counts_samples:
        return (distance < chance.radius) @ chance.masses
    masses = chance.masses[np.argsort(distance, axis=1)]
    with np.errstate(all="ignore"):
        prices = (np.maximum(np.sort(distance, axis=1), 0) / chance.radius) ** chance.p
        spent = np.where(masses > 0, masses * prices, 0).cumsum(axis=1)
        left = np.maximum(1 - np.pad(spent[:, :-1], [(0, 0), (1, 0)]), 0)
        return np.fmin(masses, left / prices).sum(axis=1)


def chance_holds(chance: Chance, points: np.ndarray, lenient: float = False) -> np.ndarray:
    if not chance.joint:
        return np.all([chance_holds(part, points, lenient) for part in chance.parts], axis=0)
    distance = distances(chance, points, lenient)
    radius = chance.radius * (1 - ROW_TOL * lenient)
    if chance.counts_samples:
        return (distance < radius) @ chance.masses <= chance.risk + ROUNDING
    # The adversary buys the nearest samples first, and wins if it can afford more than the risk.
    order = np.argsort(distance, axis=1)
    masses = chance.masses[order]
    wanted = np.clip(chance.risk - (masses.cumsum(axis=1) - masses), 0, masses)
    nearest = np.where(wanted > ROUNDING, np.take_along_axis(distance, order, axis=1), 0)
    with np.errstate(over="ignore"):
        price = (wanted * (np.maximum(nearest, 0) / radius) ** chance.p).sum(axis=1)
    out_of_reach = (distance < np.inf) @ chance.masses <= chance.risk + ROUNDING
    return (price >= 1) | out_of_reach


def host_holds(model: Model, points: np.ndarray, lenient: float = False) -> np.ndarray:
    tolerance = HOST_TOL if lenient else ROUNDING
    room = tolerance * (1 + np.abs(points))
    holds = ((points >= model.lower - room) & (points <= model.upper + room)).all(axis=1)
    for j in model.integers:
        holds &= np.abs(points[:, j] - points[:, j].round()) <= tolerance
    for row in model.rows:
        excess = points @ row.coefficients - row.limit
        allowed = room @ np.abs(row.coefficients)
        if row.switch is not None:  # Or a large M would excuse a flow that is switched off.
            allowed -= room[:, row.switch] * abs(row.coefficients[row.switch])
        for term in row.terms:
            excess += term.value(points)
            allowed += tolerance * (1 + 2 * abs(row.limit))
        holds &= (np.abs(excess) if row.equality else excess) <= allowed
    for term in model.all_terms:
        holds &= term.is_defined(points, tolerance)
    if model.ellipsoid is not None:
        holds &= np.linalg.norm(points / model.ellipsoid, axis=1) <= 1 + tolerance
    return holds


def feasible(model: Model, points: np.ndarray, lenient: float = False) -> np.ndarray:
    holds = host_holds(model, points, lenient)
    for chance in model.chances:
        holds[holds] = chance_holds(chance, points[holds], lenient)
    for measure in model.measures:
        if (limit := measure.limit) is not None:
            room = bool(lenient) * MEASURE_TOL * (1 + abs(limit))
            holds[holds] = [measure.value(x) <= limit + room for x in points[holds]]
    return holds


def certifies(model: Model, decision: np.ndarray, lenient: float = True) -> bool:
    """Whether one decision from a solver is feasible."""
    return bool(feasible(model, decision[None], lenient)[0])
