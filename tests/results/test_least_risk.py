"""The least risk and the frontier over risks, against values found by hand or by brute force."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import ccopt
import ccopt.pyomo
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, least_risk, solve

DEMAND = np.arange(1.0, 21)


def stock(cap, ball, *, risk=0.05, bounds=None, samples=DEMAND):
    x = cp.Variable()
    served = ChanceConstraint([Uncertain(samples, bounds=bounds) <= x], risk=risk, ball=ball)
    return cp.Problem(cp.Minimize(x), [served, x <= cap]), served, x


@pytest.mark.parametrize("method", ["refine", "exact", "bonferroni"])
@pytest.mark.parametrize(
    ("cap", "ball", "bounds", "risk"),
    [
        (15.5, Wasserstein(0), None, 0.25),
        (15.5, Wasserstein(1, p=np.inf), None, 0.3),
        (15.5, Wasserstein(0.1), None, 0.35),  # Moving two samples costs (0.5 + 1.5) / 20.
        (25, Wasserstein(0.1), None, 0.02),
        (20, Wasserstein(0), None, 0),
        (25, Wasserstein(0.1), (0, 24), 0),
    ],
)
def test_one_row_by_hand(method, cap, ball, bounds, risk):
    problem, served, x = stock(cap, ball, bounds=bounds)
    result = least_risk(problem, served, method=method)
    assert result.status == "optimal"
    assert result[served].risk == approx(risk, rel=2e-4, abs=0)
    assert result[served].worst_case_risk <= result[served].risk + 1e-12
    assert result.objective == approx(x.value)
    assert result.bound is result[served].duals is None


def test_the_report_does_not_call_the_objective_minimised():
    problem, served, _ = stock(15.5, Wasserstein(0.1))
    text = least_risk(problem, served).report(calibrate=False).text()
    assert "not optimised" in text and "minimised" not in text


def test_cvar_reaches_the_risk_whose_tail_has_that_mean():
    problem, served, _ = stock(18, Wasserstein(0))
    result = least_risk(problem, served, method="cvar")
    assert result[served].risk == approx(0.25, rel=2e-4)
    assert '"cvar" approximation' in result.message


@pytest.mark.parametrize("joint", [True, False])
def test_a_shared_budget_against_brute_force(joint):
    samples, x = np.random.default_rng(3).normal(size=(30, 2)), cp.Variable(2)
    both = ChanceConstraint([Uncertain(samples) <= x], risk=0.01, ball=Wasserstein(0), joint=joint)
    problem = cp.Problem(cp.Minimize(0), [both, cp.sum(x) <= 1.5])
    failures = [samples > [first, 1.5 - first] for first in samples[:, 0]]
    least = min(f.any(axis=1).mean() if joint else f.mean(axis=0).max() for f in failures)
    proved, found = least_risk(problem, both, method="exact"), least_risk(problem, both)
    assert (proved.status, proved[both].risk) == ("optimal", approx(least))
    assert found[both].risk >= least - 1e-12
    assert found.status == "feasible" or found[both].risk == approx(least)


def test_a_local_search_claims_no_proof():
    returns, x = np.random.default_rng(0).normal(0.5, 1, (150, 3)), cp.Variable(3, nonneg=True)
    gains = ChanceConstraint([Uncertain(returns) @ x >= 0], risk=0.1, ball=Wasserstein(0.01))
    result = least_risk(cp.Problem(cp.Minimize(0), [gains, cp.sum(x) == 1]), gains)
    assert result.status == "feasible"
    assert "not proved" in result.message
    own = ccopt.worst_case(ccopt.LinearEvent(-x.value, 0), returns, Wasserstein(0.01))
    equal = ccopt.worst_case(ccopt.LinearEvent(-np.ones(3), 0), returns, Wasserstein(0.01))
    assert result[gains].risk == approx(own.risk)
    assert own.risk <= equal.risk


def test_a_risk_that_only_tends_to_zero():
    problem, served, _ = stock(np.inf, Wasserstein(0.1))
    result = least_risk(cp.Problem(problem.objective, [served]), served)
    assert result.status == "feasible"
    assert 0 < result[served].risk <= 1e-6


def test_no_risk_will_do():
    problem, served, x = stock(0, Wasserstein(0.1))
    assert least_risk(problem, served).status == "infeasible"
    assert x.value is None


def test_pyomo_writes_the_decision():
    m = pyo.ConcreteModel()
    m.x, m.xi = pyo.Var(bounds=(0, 15.5), within=pyo.Integers), ccopt.pyomo.Uncertain(DEMAND)
    m.served = ccopt.pyomo.ChanceConstraint([m.xi <= m.x], risk=0.05, ball=Wasserstein(0))
    m.cost = pyo.Objective(expr=2 * m.x)
    result = ccopt.pyomo.least_risk(m, m.served)
    assert (result[m.served].risk, m.x.value, result.objective) == (approx(0.25), 15, 30)


def test_mistakes_are_named():
    problem, served, _ = stock(15, None)
    with pytest.raises(ccopt.InputError, match="numeric radii"):
        least_risk(problem, served)
    with pytest.raises(ccopt.InputError, match="not a chance constraint"):
        least_risk(problem, problem.constraints[1])
    result = solve(stock(30, Wasserstein(0))[0])
    with pytest.raises(ccopt.InputError, match="either radii or risks"):
        result.frontier([0.1], risks=[0.1])
    with pytest.raises(ccopt.InputError, match="below 1"):
        result.frontier(risks=[5])


def test_the_frontier_over_risks():
    problem, _, x = stock(19, Wasserstein(0))
    table = solve(problem).frontier(risks=[0.25, 0, 0.1])
    assert list(table.risk) == [0, 0.1, 0.25]
    assert list(table.status) == ["infeasible", "optimal", "optimal"]
    assert list(table.objective) == approx([np.nan, 18, 15], nan_ok=True)
    assert x.value == approx(19)


def test_the_frontier_calibrates_each_risk():
    options = {"samples": np.random.default_rng(0).random(200), "bounds": (0, 2)}
    result = solve(stock(9, None, risk=0.1, **options)[0])
    with pytest.warns(ccopt.CcoptWarning, match="cannot support risk 0.001"):
        table = result.frontier(risks=[0, 0.001, 0.2])
    expected = solve(stock(9, None, risk=0.2, **options)[0]).objective
    assert list(table.objective) == approx([2, np.nan, expected], nan_ok=True)
