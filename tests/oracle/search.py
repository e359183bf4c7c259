"""Brute force for every class of model: a fine random search over its few decisions.

What it finds is feasible, so it refutes any bound above it, and any claim of infeasibility.
"""

from collections.abc import Callable, Sequence

import numpy as np

from oracle.certificate import feasible
from oracle.description import Model

NEAR, FAR = 30.0, 1e4  # Stand in for missing bounds.
_SCATTERED, _STARTS, _NEIGHBOURS, _ROUNDS = 6000, 5, 120, 70


def search(
    model: Model,
    hints: Sequence[np.ndarray] = (),
    reach: float = NEAR,
    objective: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray | None:
    """The cheapest feasible decision found, looking around `hints` too."""
    rng = np.random.default_rng(0)
    box = np.maximum(model.lower, -reach), np.minimum(model.upper, reach)
    width, objective = box[1] - box[0], objective or model.objective
    # Distances on a support are dear.
    thinning = 3 if any(chance.support for chance in model.chances) else 1
    scattered, neighbours = _SCATTERED // thinning, _NEIGHBOURS // thinning

    def priced(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = _snapped(model, points, box, rng)
        return points, np.where(feasible(model, points), objective(points), np.inf)

    points, costs = priced(box[0] + width * rng.uniform(-0.1, 1.1, (scattered, model.size)))
    starts = _spread_out(points, costs, 0.1 * width)
    if not len(starts) + len(hints):
        return None
    centres = np.vstack([points[starts], *hints])
    best = np.concatenate([costs[starts], np.full(len(hints), np.inf)])
    each, shape = np.arange(len(centres)), (len(centres), neighbours, 1)
    drift = np.zeros_like(centres)  # Carries the search along a ridge, where few directions gain.
    for step in np.geomspace(0.2, 1e-5, _ROUNDS):
        sizes = step * 10 ** rng.uniform(-2, 0.5, shape) * width
        moves = sizes * rng.normal(size=sizes.shape) + rng.uniform(-0.5, 2, shape) * drift[:, None]
        points, costs = priced((centres[:, None] + moves).reshape(-1, model.size))
        winners = costs.reshape(len(centres), -1).argmin(axis=1) + neighbours * each
        better = costs[winners] < best
        drift = drift / 2 + better[:, None] * (points[winners] - centres)
        centres[better], best[better] = points[winners[better]], costs[winners[better]]
    return centres[best.argmin()] if np.isfinite(best.min()) else None


def is_unbounded(model: Model) -> bool:
    """Whether the cost still falls at a great distance."""
    far = search(model, reach=FAR)
    return far is not None and bool(np.abs(far).max() > FAR / 2)


def _snapped(
    model: Model, points: np.ndarray, box: tuple[np.ndarray, np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Move points onto the thin sets that chance alone would miss: zero, integers, equalities."""
    points = np.clip(np.where(rng.random(points.shape) < 0.03, 0, points), *box)
    integers = list(model.integers)
    points[:, integers] = points[:, integers].round()
    for row in model.rows:
        if row.equality:
            direction = row.coefficients / (row.coefficients @ row.coefficients)
            points -= np.outer(points @ row.coefficients - row.limit, direction)
    return points


def _spread_out(points: np.ndarray, costs: np.ndarray, apart: np.ndarray) -> list[int]:
    """The cheapest feasible points that are not each other's neighbours."""
    costs, chosen = costs.copy(), list[int]()
    while len(chosen) < _STARTS and np.isfinite(costs.min()):
        chosen.append(int(costs.argmin()))
        costs[(np.abs(points - points[chosen[-1]]) <= apart).all(axis=1)] = np.inf
    return chosen
