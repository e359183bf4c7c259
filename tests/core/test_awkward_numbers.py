"""Numbers that defeat absolute tolerances. The answers are derived by hand from samples 1 to 10."""

import cvxpy as cp
import numpy as np
import pytest

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

ONE_TO_TEN = np.arange(1.0, 11)
# The least b with ξ <= b at risk 0.2 and radius 0.05.
THRESHOLDS = [("cvar", 9.75), ("refine", 9.5), ("exact", 9.5)]
each_method = pytest.mark.parametrize(("method", "threshold"), THRESHOLDS)


def chance(*rows, radius=0.05, risk=0.2, **ball):
    return ChanceConstraint(list(rows), risk=risk, ball=Wasserstein(radius=radius, **ball))


def optimum(method, cost, *constraints):
    result = solve(cp.Problem(cp.Minimize(cost), list(constraints)), method=method)
    assert result.status == "optimal"
    return result.objective


@each_method
@pytest.mark.parametrize("huge", [1e9, 1e12, 1e20])
def test_a_limit_that_stands_for_infinity_changes_nothing(method, threshold, huge):
    x, y = cp.Variable(), cp.Variable(bounds=[-huge, huge])
    covered = chance(Uncertain(ONE_TO_TEN) * x <= y)
    assert optimum(method, y, x >= 1, x + y <= huge, covered) == pytest.approx(threshold)
    best = 10 - threshold / 2
    expected = threshold * best + (best - 10) ** 2
    assert optimum(method, y + (x - 10) ** 2, x >= 0, covered) == pytest.approx(expected)


@each_method
def test_unused_penalties_do_not_hide_the_cost(method, threshold):
    x, shed = cp.Variable(), cp.Variable(12, nonneg=True)
    covered = chance(Uncertain(ONE_TO_TEN) <= x + cp.sum(shed))
    assert optimum(method, x + 1e9 * cp.sum(shed), x <= 50, covered) == pytest.approx(threshold)


@each_method
def test_samples_far_from_the_origin(method, threshold):
    x, y = cp.Variable(), cp.Variable()
    covered = chance(Uncertain(ONE_TO_TEN + 1e7) * x <= y + 1e7 * x)
    assert optimum(method, y, x >= 1, covered) == pytest.approx(threshold)


@each_method
def test_one_wild_safe_sample_does_not_loosen_the_certificate(method, threshold):
    x = cp.Variable()
    covered = chance(Uncertain(np.r_[-1e12, ONE_TO_TEN[1:]]) <= x)
    assert optimum(method, x, covered) == pytest.approx(threshold)


@each_method
def test_a_large_big_m_in_the_host(method, threshold):
    x, y, on = cp.Variable(nonneg=True), cp.Variable(), cp.Variable(boolean=True)
    covered = chance(Uncertain(ONE_TO_TEN) * x <= y)
    found = optimum(method, y - 20 * x + 3 * on, x <= 1, x <= 1e9 * on, covered)
    assert found == pytest.approx(threshold - 17)


@pytest.mark.parametrize("method", ["refine", "exact"])
def test_samples_on_the_boundary_do_not_pay_for_a_tiny_radius(method):
    count = cp.Variable(integer=True)
    covered = chance(Uncertain(ONE_TO_TEN) <= count, radius=1e-9)
    assert optimum(method, count, covered) == 10  # At 9, both tail samples are at distance 0.


@pytest.mark.parametrize("method", ["refine", "exact"])
def test_a_ball_in_which_nothing_moves_has_radius_zero(method):
    x = cp.Variable()
    assert optimum(method, x, chance(Uncertain(ONE_TO_TEN) <= x, scale=0)) == pytest.approx(8)


@pytest.mark.parametrize("method", ["cvar", "refine", "exact"])
def test_an_unbounded_integer_model_whose_points_are_far_out(method):
    count, free = cp.Variable(integer=True), cp.Variable()
    problem = cp.Problem(cp.Minimize(free), [chance(Uncertain(ONE_TO_TEN) * 1e7 <= count)])
    assert solve(problem, method=method).status == "unbounded"
