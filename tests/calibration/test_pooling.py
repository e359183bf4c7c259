"""The radius follows from the evidence, and not from where the search happened to look."""

import cvxpy as cp
import numpy as np
import pytest

from ccopt import Wasserstein
from ccopt.calibration import path
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve


def stocks(samples, *, integer=False, p=1):
    x = cp.Variable(samples.shape[1], integer=integer)
    served = ChanceConstraint([Uncertain(samples) <= x], risk=0.1, ball=Wasserstein(p=p))
    return solve(cp.Problem(cp.Minimize(cp.sum(x)), [served]))


@pytest.mark.parametrize("p", [1, np.inf])
def test_the_first_radius_tried_hardly_matters(monkeypatch, p):
    samples, usual, costs = np.random.default_rng(0).normal(size=(1000, 3)), path.first_radius, []
    for factor in (0.5, 0.8, 1.0, 1.3, 2.0):
        monkeypatch.setattr(path, "first_radius", lambda *of, by=factor: by * usual(*of))
        costs.append(stocks(samples, p=p).objective)
    # One standard error of the risk is worth 0.13 here.
    assert np.ptp(costs) < 0.13 / 3


def test_the_radius_is_near_the_least_that_the_pooled_failures_allow():
    result = stocks(np.random.default_rng(1).normal(size=(2000, 3)))
    advice = result.constraints[0].advice
    assert 0.097 < advice.held_out.upper <= 0.1
    assert np.mean([fold.risk for fold in advice.by_fold]) == pytest.approx(advice.held_out.risk)
    solved = result.frontier([advice.radius]).iloc[0]
    assert solved.held_out_risk == pytest.approx(advice.held_out.risk, abs=0.004)


def test_on_integers_no_far_smaller_radius_is_safe():
    result = stocks(np.random.default_rng(0).poisson(5, (500, 2)), integer=True)
    table = result.frontier()
    assert table.safe.any()
    assert result.constraints[0].radius <= 2 * table.radius[table.safe].min()


def test_whole_stocks_get_radius_zero_where_that_is_safe():
    random = np.random.default_rng(0)
    result = stocks(random.choice(3, (500, 3), p=[0.6, 0.385, 0.015]), integer=True)
    assert (result.objective, result.constraints[0].radius) == (3, 0)


def test_a_far_cluster_is_given_up_as_a_whole():
    random = np.random.default_rng(1)
    samples = random.normal(size=(3000, 4)) + 30 * (random.random((3000, 4)) < 0.02)
    assert stocks(samples).objective < 15  # To cover one row's cluster takes 30.


@pytest.mark.parametrize("method", ["refine", "smooth"])
@pytest.mark.parametrize("seed", [3, 7])
def test_doing_nothing_is_not_taken_for_the_only_safe_decision(method, seed):
    mean, x = np.linspace(0.05, 0.2, 6), cp.Variable(6, nonneg=True)
    gains = Uncertain(np.random.default_rng(seed).normal(mean, np.linspace(0.05, 0.4, 6), (300, 6)))
    rows = [ChanceConstraint([gains @ x >= 0], risk=0.1), cp.sum(x) <= 1]
    assert solve(cp.Problem(cp.Maximize(mean @ x), rows), method=method).objective > 0.07


def test_the_report_calls_only_a_calibrated_decision_proved():
    xi, x = Uncertain(np.random.default_rng(0).normal(size=300)), cp.Variable()
    for radius in ("auto", 0):
        safe = ChanceConstraint([xi <= x], risk=0.1, ball=Wasserstein(radius))
        report = solve(cp.Problem(cp.Minimize(x), [safe])).report()
        assert report.data["proved"] == (radius == "auto")
