"""Rows that can turn, against a search of a fine grid of portfolios."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, CVaR, Expectation, Uncertain, solve

RADIUS, STEPS = 2e-3, 40
GRID = np.array([c for c in itertools.product(range(STEPS + 1), repeat=3) if sum(c) <= STEPS])
GRID = np.column_stack([GRID, STEPS - GRID.sum(axis=1)]) / STEPS


def least_limits(losses, masses):
    """At risk 0.1 and p = 1: the best over how many of the tail's samples are given up."""
    order = (-losses).argsort(axis=1)
    losses, masses = np.take_along_axis(losses, order, axis=1), masses[order]
    inside = np.clip(0.1 - (masses.cumsum(axis=1) - masses), 0, masses)
    paid, kept = (each[:, ::-1].cumsum(axis=1) for each in (inside * losses, inside))
    costs = paid + RADIUS * np.linalg.norm(GRID, axis=1)[:, None]
    return np.where(kept > 1e-12, costs / np.maximum(kept, 1e-12), np.inf).min(axis=1)


@pytest.mark.parametrize(
    "kind", ["plain", "weights", "band", "square", "cone", "rows", "mean", "cvar"]
)
@pytest.mark.parametrize("seed", range(3))
def test_refine_is_as_good_as_the_grid(kind, seed):
    random = np.random.default_rng(seed)
    samples = random.standard_t(4, (120, 4)) * [1, 1.2, 1.5, 2] - [0, 0.1, 0.2, 0.4]
    masses = random.uniform(1, 4, 120) if kind == "weights" else np.ones(120)
    x, limit, xi = cp.Variable(4, nonneg=True), cp.Variable(), Uncertain(samples, weights=masses)
    loss, losses = xi @ x, GRID @ samples.T
    row = cp.abs(loss) <= limit if kind == "band" else loss <= limit
    rows = [cp.sum(x) == 1, ChanceConstraint([row], risk=0.1, ball=Wasserstein(RADIUS))]
    costs, cost = (
        least_limits(abs(losses) if kind == "band" else losses, masses / masses.sum()),
        limit,
    )
    if kind == "square":
        cost, costs = limit + cp.sum_squares(x), costs + (GRID**2).sum(axis=1)
    if kind == "mean":
        cost, costs = limit + Expectation(cp.square(loss)), costs + (losses**2).mean(axis=1)
    if kind == "cvar":
        cost, costs = limit + CVaR(loss, risk=0.25), costs + np.sort(losses)[:, -30:].mean(axis=1)
    if kind == "cone":
        rows, costs = [*rows, cp.norm(x[:2]) <= 0.3], costs[np.hypot(*GRID.T[:2]) <= 0.3]
    if kind == "rows":
        rows += [x[0] + x[1] <= 0.4, x[2] <= x[3]]
        costs = costs[(GRID[:, :2].sum(axis=1) <= 0.4) & (GRID[:, 2] <= GRID[:, 3])]
    assert solve(cp.Problem(cp.Minimize(cost), rows)).objective <= costs.min() + 0.005


def test_a_cap_that_cannot_bind_changes_little():
    random = np.random.default_rng(8)
    mean = random.uniform(0.1, 0.3, 25)
    gains, x = Uncertain(mean + random.standard_t(4, (200, 25))), cp.Variable(25)
    rows = [
        ChanceConstraint([gains @ x >= -0.3], risk=0.1, ball=Wasserstein(0)),
        x >= 0,
        sum(x) == 1,
    ]
    free, capped = (solve(cp.Problem(cp.Maximize(mean @ x), rows + own)) for own in ([], [x <= 1]))
    assert capped.objective == pytest.approx(free.objective, rel=0.005)
