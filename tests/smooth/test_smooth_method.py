"""method="smooth", against laws whose true risk and optimum are known."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import optimize, stats

import ccopt.pyomo
from ccopt import LinearEvent, Wasserstein, worst_case
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

SIZES = np.linspace(0.2, 1, 20)
MEAN, COVARIANCE = 0.03 * SIZES, 0.02**2 + np.diag((0.05 * SIZES) ** 2)
COSTS = np.array([1.0, 2, 4, 8])


def returns(n, seed):
    return np.random.default_rng(seed).multivariate_normal(MEAN, COVARIANCE, n)


def portfolio(samples, ball, *, weights=None, holdings=None, bounds=None):
    x, loss = cp.Variable(samples.shape[1], nonneg=True), cp.Variable()
    xi = Uncertain(samples, weights=weights, bounds=bounds)
    rows = [ChanceConstraint([-xi @ x <= loss], risk=0.1, ball=ball), cp.sum(x) == 1]
    if holdings:
        held = cp.Variable(x.size, boolean=True)
        rows += [x <= held, cp.sum(held) <= holdings]
    return cp.Problem(cp.Minimize(loss), rows), x, loss


def stocks(samples, ball, most=np.inf):
    x = cp.Variable(samples.shape[1], bounds=[-np.inf, most])
    served = ChanceConstraint([Uncertain(samples) <= x], risk=0.1, ball=ball)
    return cp.Problem(cp.Minimize(COSTS @ x), [served]), x


def value_at_risk(x):
    return -MEAN @ x + stats.norm.ppf(0.9) * math.sqrt(x @ COVARIANCE @ x)


@pytest.mark.parametrize(
    ("p", "radius"), [(1, 0), (1, 2e-4), (1, 0.02), (2, 2e-3), (math.inf, 0.01)]
)
@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_the_exact_constraint_holds_with_no_room_to_spare(p, radius, norm):
    samples, ball = returns(300, 0), Wasserstein(radius, p=p, norm=norm)
    weights = np.random.default_rng(1).uniform(1, 3, 300) if norm == 1 else None
    problem, x, loss = portfolio(samples, ball, weights=weights)
    assert solve(problem, method="smooth").status == "feasible"

    def risk(limit):
        event = LinearEvent(-x.value[None], [limit])
        return 1 - worst_case(event, samples, ball, weights=weights).probability

    assert risk(loss.value + 1e-9) <= 0.1 + 1e-9 < risk(loss.value - 1e-4)


def test_its_portfolios_are_truly_better_than_those_of_refine():
    x = cp.Variable(20, nonneg=True)
    deviation = cp.norm(np.linalg.cholesky(COVARIANCE).T @ x)
    best = cp.Problem(
        cp.Minimize(stats.norm.ppf(0.9) * deviation - MEAN @ x), [sum(x) == 1]
    ).solve()
    regrets = {"smooth": 0.0, "refine": 0.0}
    for seed in range(5):
        problem, x, _ = portfolio(returns(500, seed), Wasserstein(2e-4))
        for method in regrets:
            solve(problem, method=method)
            regrets[method] += value_at_risk(x.value) - best
    assert 0 < regrets["smooth"] < 0.7 * regrets["refine"]


def test_rare_crashes_do_not_hide_an_asset_that_pays_more():
    random = np.random.default_rng(0)
    samples = random.normal(0, 1, (2000, 6))
    samples[:, :3] += 0.5 - 40 * (random.random((2000, 1)) < 0.0125)  # With the same mean.
    problem, x, _ = portfolio(samples, Wasserstein(1e-3))
    solve(problem, method="smooth")
    assert x.value[:3].sum() > 0.6  # A normal law of this covariance would give them 0.01.


@pytest.mark.parametrize("law", [stats.norm(), stats.lognorm(0.5), stats.uniform()])
def test_joint_rows_share_the_risk_as_the_true_optimum_does(law):
    def cost(shares):  # Of these shares of the log of the chance that all hold.
        return COSTS @ law.ppf(0.9 ** (shares**2 / (shares @ shares)))

    best = optimize.minimize(cost, np.sqrt(COSTS), method="Nelder-Mead").fun
    problem, x = stocks(law.rvs((4000, 4), random_state=0), Wasserstein(1e-6))
    solve(problem, method="smooth")
    found = cost(np.sqrt(-law.logcdf(x.value)))
    assert found - best < 0.1 * (cost(np.ones(4)) - best)


def test_parallel_rows_count_as_one():
    errors = np.random.default_rng(0).normal(0, 10, (1000, 3))
    share, up, down = (cp.Variable(8, nonneg=True) for _ in range(3))
    total = cp.sum(Uncertain(errors))
    rows = [-share * total <= up, share * total <= down]
    safe = ChanceConstraint(rows, risk=0.1, ball=Wasserstein(1e-3))
    cost = np.arange(1, 9) @ (up + down)
    solve(cp.Problem(cp.Minimize(cost), [safe, share <= 0.2, sum(share) == 1]), method="smooth")
    assert share.value == pytest.approx([0.2] * 5 + [0] * 3, abs=1e-6)
    assert up.value[:5] / 0.2 == pytest.approx([1.645 * 10 * 3**0.5] * 5, rel=0.1)
    assert np.ptp(up.value[:5]) < 1e-6


def test_a_row_at_its_limit_leaves_the_others_less_risk():
    samples, most = np.random.default_rng(0).normal(size=(2000, 4)), np.array([1.4, 9, 9, 9])
    problem, x = stocks(samples, Wasserstein(1e-4), most)
    result = solve(problem, method="smooth")
    assert x.value[0] == pytest.approx(1.4)
    assert 0.085 < (samples > x.value).any(axis=1).mean() <= 0.1
    assert "refine" not in result.message


def test_whole_holdings_and_bounds():
    samples = returns(300, 2)[:, ::2].clip(-0.05, None)
    problem, x, _ = portfolio(samples, Wasserstein(3e-4), holdings=3, bounds=(-0.05, None))
    result = solve(problem, method="smooth")
    assert np.count_nonzero(x.value > 1e-9) <= 3
    assert 0.099 < result.constraints[0].worst_case_risk <= 0.1 + 1e-9


def test_statuses_are_about_the_exact_constraint():
    samples = np.random.default_rng(0).normal(size=(200, 4))
    assert solve(stocks(samples, Wasserstein(0.01), 1.0)[0], method="smooth").status == "infeasible"
    x = cp.Variable(4)
    gain = ChanceConstraint([Uncertain(samples + 5) @ x >= -1], risk=0.1, ball=Wasserstein(0.01))
    assert solve(cp.Problem(cp.Maximize(sum(x)), [gain]), method="smooth").status == "unbounded"


def test_its_calibrated_radius_gives_the_same_decision_and_is_its_own():
    problem, x, _ = portfolio(samples := returns(400, 3), Wasserstein())
    result = solve(problem, method="smooth")
    again, y, _ = portfolio(samples, Wasserstein(result.constraints[0].radius))
    solve(again, method="smooth")
    assert x.value == pytest.approx(y.value, abs=1e-9)
    assert 'too small for "refine"' in result.message
    assert 'too small for "refine"' in " ".join(result.constraints[0].advice.doubts)


def test_pyomo_gets_the_same_decision():
    samples, ball = np.random.default_rng(0).gamma(5, size=(500, 4)), Wasserstein(1e-3)
    model = pyo.ConcreteModel()
    model.xi, model.x = ccopt.pyomo.Uncertain(samples), pyo.Var(range(4))
    rows = [model.xi[k] <= model.x[k] for k in model.x]
    model.served = ccopt.pyomo.ChanceConstraint(rows, risk=0.1, ball=ball)
    model.cost = pyo.Objective(expr=sum(COSTS[k] * model.x[k] for k in model.x))
    theirs = solve(stocks(samples, ball)[0], method="smooth").objective
    assert ccopt.pyomo.solve(model, method="smooth").objective == pytest.approx(theirs)


def test_rows_of_unlike_spread_are_moved_by_their_own():
    samples, sizes = np.random.default_rng(1).normal(size=(400, 4)), np.array([1e-3, 1, 1e3, 1e3])
    x = cp.Variable(4)
    served = ChanceConstraint([Uncertain(samples * sizes) <= x], risk=0.1)
    solve(cp.Problem(cp.Minimize(x @ (1 / sizes)), [served]), method="smooth")
    assert x.value / sizes == pytest.approx([stats.norm.ppf(0.925**0.25)] * 4, abs=0.25)


def test_samples_of_few_values_are_not_smoothed():
    samples = np.random.default_rng(0).random((400, 4)) < 0.03
    result = solve(stocks(samples, Wasserstein(0))[0], method="smooth")
    choices = np.array(list(np.ndindex(2, 2, 2, 2)))
    is_safe = (samples > choices[:, None]).any(axis=2).mean(axis=1) <= 0.1
    assert result.objective == pytest.approx((choices @ COSTS)[is_safe].min())
    assert "few values" in result.message
