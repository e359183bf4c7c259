"""Many rows `z(x) * sum(ξ) <= b(x)`, against a search over the interval that they cover."""

import math

import cvxpy as cp
import numpy as np
import pytest

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

UNITS, RISK = 8, 0.1


def holds(totals, low, high, ball, reach):
    """Whether low <= sum(ξ) <= high holds, for two coordinates whose sum stays within ±reach."""
    sides = [totals - low] * int(low > -reach) + [high - totals] * int(high < reach)
    distances = np.sort(np.min(sides, axis=0) if sides else totals + np.inf) / math.sqrt(2)
    count = round(RISK * len(totals))
    if ball.radius == 0 or ball.p == math.inf:
        return distances[count] >= ball.radius - 1e-6
    moved = (distances[:count].clip(0) ** ball.p).sum() / len(totals)
    return moved ** (1 / ball.p) >= ball.radius * (1 - 1e-6)


def narrowest(totals, ball, reach):
    def least_high(low):
        bad, good = low, 20.0
        for _ in range(25):
            middle = (bad + good) / 2
            bad, good = (bad, middle) if holds(totals, low, middle, ball, reach) else (middle, good)
        return good

    return min(least_high(low) - low for low in np.linspace(-5, -1, 161))


@pytest.mark.parametrize("signs", ["positive", "negative", "free"])
@pytest.mark.parametrize(
    ("ball", "bounds"),
    [
        (Wasserstein(radius=0.01), None),
        (Wasserstein(radius=0.01), (-6.0, 6.0)),
        (Wasserstein(radius=0.05, p=2), None),
        (Wasserstein(radius=0.1, p=math.inf), None),
        (Wasserstein(radius=0), None),
    ],
    ids=["p 1", "support", "p 2", "p inf", "radius 0"],
)
def test_reserves_cover_nearly_the_narrowest_interval(signs, ball, bounds):
    random = np.random.default_rng(0)
    errors, prices = random.normal(size=(100, 2)), np.linspace(1, 2, UNITS)
    sign = -1 if signs == "negative" else 1
    z = cp.Variable(UNITS, nonneg=signs == "positive", nonpos=signs == "negative")
    up, down = cp.Variable(UNITS), cp.Variable(UNITS)
    moved = z * cp.sum(Uncertain(errors, bounds=bounds))
    rows = [moved <= up, -moved <= down]
    limits = [cp.sum(z) == sign, sign * z <= 0.3, ChanceConstraint(rows, risk=RISK, ball=ball)]
    result = solve(cp.Problem(cp.Minimize(prices @ (up + down)), limits))

    totals, shares = sign * errors.sum(axis=1), sign * z.value
    assert shares == pytest.approx([0.3, 0.3, 0.3, 0.1, 0, 0, 0, 0], abs=1e-6)
    low, high = (-down.value[:4] / shares[:4]).max(), (up.value[:4] / shares[:4]).min()
    reach = math.inf if bounds is None else 12.0
    assert holds(totals, low, high, ball, reach)
    assert min(up.value[4:].min(), down.value[4:].min()) >= -1e-7
    best = prices @ shares * narrowest(totals, ball, reach)
    assert 0.99 * best <= result.objective <= 1.03 * best
    # Each unit's reserve is priced by its own row.
    assert np.abs(list(next(iter(result)).duals.values())) == pytest.approx(np.tile(prices, 2))
