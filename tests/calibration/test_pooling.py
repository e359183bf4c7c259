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
