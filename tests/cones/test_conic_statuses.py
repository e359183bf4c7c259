"""Optima known in closed form, at sizes where a conic solver alone gives false statuses."""

import cvxpy as cp
import numpy as np
import pytest
from cones.conic_models import returns
from pytest import approx

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

SAMPLES, BALL = np.arange(1.0, 11) / 8, ccopt.Wasserstein(radius=0)  # The quantile is 1.


def at_least(x, size=1.0):
    return ChanceConstraint([Uncertain(SAMPLES * size) <= x], risk=0.2, ball=BALL)


def at_most(x, size=1.0):
    return ChanceConstraint([Uncertain(SAMPLES) * x <= size], risk=0.2, ball=BALL)


def power(x, exponent):
    return cp.power(x, exponent, approx=False)


def least(cost, *rows):
    return solve(cp.Problem(cp.Minimize(cost), list(rows)), method="exact")


@pytest.mark.parametrize("size", [1e-6, 1e3, 1e9])
def test_any_size(size):
    x, X = cp.Variable(), cp.Variable((2, 2), symmetric=True)
    for cost, rows, best in [
        (-cp.log(x), [at_most(x, size)], -np.log(size)),
        (cp.rel_entr(x, size / 2), [at_least(x, size)], size * np.log(2)),
        (power(x, 2.5), [at_least(x, size)], size**2.5),
        (-power(x, 0.3), [at_most(x, size)], -(size**0.3)),
        (X[0, 0], [X >> 0, X[1, 1] == 1, at_least(X[0, 1], size)], size**2),
        (-cp.log_det(X), [X[1, 1] <= 2, at_most(X[0, 0], size)], -np.log(2 * size)),
    ]:
        result = least(cost, *rows)
        assert (result.status, result.objective) == ("optimal", approx(best, rel=1e-4, abs=0))
    assert least(x, at_most(x, size), cp.log(x) >= np.log(1.1 * size)).status == "infeasible"
    assert (
        least(0, X >> 0, cp.trace(X) <= 1.9 * size, at_least(X[0, 1], size)).status == "infeasible"
    )


@pytest.mark.parametrize("exponent", [25, 50])
def test_huge_and_tiny_exponentials(exponent):
    x = cp.Variable()
    for sign, limit in ((1, at_least), (-1, at_most)):
        result = least(cp.exp(sign * x), limit(x, exponent))
        assert (result.status, x.value) == ("optimal", approx(exponent, abs=1e-4))


def test_only_a_ray_proves_unbounded():
    x, X = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    assert least(-cp.log(x[0]) - x[0], at_least(x[0])).status == "unbounded"
    assert least(-cp.geo_mean(x, approx=False), at_least(x[0])).status == "unbounded"
    assert least(-X[0, 1], at_least(X[0, 0])).status == "unbounded"
    assert least(-cp.log(x[0]), at_least(x[0])).status in ("feasible", "unknown")
    far = least(0.05 * x[0] - power(x[0], 0.9), at_least(x[0]))
    assert (far.status, far.objective) == ("optimal", approx(-0.1 * 18.0**9, rel=1e-4))


def test_no_bound_is_derived_for_a_convex_term():
    w = cp.Variable(2, nonneg=True)
    spread = cp.abs(2 * (np.array([[1.0, -1.0]]) @ w))
    assert least(cp.sum(spread), at_least(w[0] - w[1])).objective == approx(2)


def test_kelly_holds_cash_where_every_bet_loses():
    scenarios, w = returns(200) - 0.1, cp.Variable(4, nonneg=True)
    chance = ChanceConstraint([-Uncertain(scenarios) @ w <= 0.1], risk=0.1, ball=BALL)
    result = least(-cp.mean(cp.log(1 + scenarios @ w)), chance)
    assert (result.status, result.objective) == ("optimal", approx(0, abs=1e-9))
