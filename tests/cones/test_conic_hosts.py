"""Hosts with each kind of cone, against plain CVXPY and enumeration."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from cones.conic_models import (
    GAINS,
    HOSTS,
    LOSS,
    RISK,
    by_cvar,
    by_enumeration,
    portfolio,
    returns,
    solved,
)
from pytest import approx

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

SAMPLES, RADIUS = returns(30), 0.001
ONE_OF_EACH = ["entropy", "pnorm", "lambda_max"]


def close(value):
    return approx(value, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", HOSTS)
def test_cvar_has_the_value_and_duals_of_the_model_written_by_hand(name):
    (problem, _), plain = portfolio(name, SAMPLES, RADIUS), by_cvar(name, SAMPLES, RADIUS)
    result = solve(problem, method="cvar")
    assert (result.status, result.objective) == ("optimal", close(plain.value))
    for ours, theirs in zip(problem.constraints[:-1], plain.constraints, strict=False):
        for dual, known in zip(ours.dual_variables, theirs.dual_variables, strict=True):
            np.testing.assert_allclose(dual.value, known.value, atol=2e-3)


@pytest.mark.parametrize("name", ["kelly", "logistic", "log_sum_exp", "geo_mean", "log_det"])
def test_exact_is_the_best_choice_of_samples_to_drop(name):
    samples = returns(10, seed=2)
    best = by_enumeration(name, samples)
    result = solve(portfolio(name, samples, 0)[0], method="exact", gap=1e-6)
    assert (result.status, result.objective) == ("optimal", close(best))
    assert best - 1e-6 <= solve(portfolio(name, samples, 0)[0]).objective


@pytest.mark.parametrize("name", ["kelly", "logistic", "power", "nuclear"])
def test_integers_need_no_other_solver(name):
    chosen = cp.Variable(4, boolean=True)
    problem, _ = portfolio(name, SAMPLES, RADIUS, held=chosen)
    problem = cp.Problem(problem.objective, [*problem.constraints, cp.sum(chosen) <= 2])
    pairs = (np.isin(range(4), pair) * 1.0 for pair in itertools.combinations(range(4), 2))
    best = min(by_cvar(name, SAMPLES, RADIUS, held).value for held in pairs)
    result = solve(problem, method="cvar", gap=1e-6)
    assert (result.status, result.objective) == ("optimal", close(best))


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "CLARABEL"},
        {"solver": "SCS"},
        {"solver": "HIGHS"},
        {"solver_options": {"max_iter": 1}},  # Clarabel fails, and tangents take over.
    ],
    ids=str,
)
def test_other_solvers_agree(name, options):
    result = solve(portfolio(name, SAMPLES, RADIUS)[0], method="bonferroni", **options)
    assert result.status == "optimal"
    assert result.objective == close(by_cvar(name, SAMPLES, RADIUS).value)


def test_a_solver_without_integers_names_one_that_has_them():
    samples = returns(10, seed=2)
    problem, _ = portfolio("entropy", samples, 0)
    with pytest.raises(ccopt.SolverError, match="such as HIGHS"):
        solve(problem, method="exact", solver="SCS")
    result = solve(problem, method="exact", solver="HIGHS")
    assert result.objective == approx(by_enumeration("entropy", samples), rel=1e-4)


@pytest.mark.parametrize(
    "utility",
    [
        lambda gain: cp.log(1 + gain),
        lambda gain: cp.log(0.3 + gain),
        lambda gain: -cp.exp(-9 * gain),
    ],
)
def test_mean_utility_over_many_scenarios(utility):
    scenarios, w, level = returns(600, assets=8), cp.Variable(8, nonneg=True), cp.Variable()
    cost, budget = -cp.mean(utility(scenarios @ w)), cp.sum(w) <= 1
    tail = cp.mean(cp.pos(-scenarios @ w - level))
    best = solved(cost, [budget, level + tail / 0.05 <= LOSS]).value
    price, ball = budget.dual_value, ccopt.Wasserstein(radius=0)
    chance = ChanceConstraint([-Uncertain(scenarios) @ w <= LOSS], risk=0.05, ball=ball)
    result = solve(cp.Problem(cp.Minimize(cost), [budget, chance]), method="cvar", gap=1e-6)
    assert (result.status, result.objective) == ("optimal", approx(best, abs=1e-7))
    assert budget.dual_value == approx(price, abs=1e-4)


def test_kelly_grows_faster_than_under_cvar_at_a_calibrated_radius():
    samples = returns(110)
    problem, w = portfolio("kelly", samples, "auto")
    result = solve(problem, n_jobs=1)
    radius = result[problem.constraints[-1]].ball.radius
    assert np.mean(-samples @ w.value > LOSS) <= RISK
    assert radius > 0 and result.objective < by_cvar("kelly", samples, radius).value - 1e-4


@pytest.mark.parametrize("name", ["kelly", "log_det"])
def test_a_start_follows_new_samples_and_parameters(name):
    w, cap, xi = cp.Variable(4, nonneg=True), cp.Parameter(value=1.0), Uncertain(SAMPLES)
    chance = ChanceConstraint([-xi @ w <= LOSS], risk=RISK, ball=ccopt.Wasserstein(radius=RADIUS))
    problem = cp.Problem(cp.Minimize(HOSTS[name](w)[0]), [cp.sum(w) == 1, w <= cap, chance])
    result = solve(problem, method="cvar")
    for seed, cap.value in [(1, 0.9), (2, 0.6), (2, 0.8)]:
        xi.update(samples := returns(40, seed))
        result = solve(problem, method="cvar", start=result)
        assert result.objective == close(by_cvar(name, samples, RADIUS, cap.value).value)


@pytest.mark.parametrize(
    "supply",
    [
        lambda x: cp.sum(cp.log(1 + x)),
        lambda x: cp.geo_mean(x, approx=False),
        lambda x: cp.lambda_min(cp.diag(x[:2]) + 0.1 * (1 - np.eye(2))),
    ],
)
@pytest.mark.parametrize(("method", "demand"), [("cvar", 0.95), ("refine", 0.8), ("exact", 0.8)])
def test_concave_terms_in_a_chance_row(supply, method, demand):
    x, ball = cp.Variable(4, nonneg=True), ccopt.Wasserstein(radius=0)
    best = solved(GAINS @ x, [supply(x) >= demand]).value
    chance = ChanceConstraint([Uncertain(np.arange(1, 11) / 10) <= supply(x)], risk=0.2, ball=ball)
    result = solve(cp.Problem(cp.Minimize(GAINS @ x), [chance]), method=method)
    assert (result.status, result.objective) == ("optimal", close(best))
