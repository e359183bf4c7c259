"""The two calibrations whose confidence is a theorem, and when that is claimed."""

import json
import math
import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from calibration.reserves import normal, portfolio, reserve, tolerance_limit
from scipy import signal, stats

import ccopt
import ccopt.pyomo
from ccopt import Wasserstein
from ccopt.calibration import holdout, order_statistic
from ccopt.calibration.independence import are_correlated
from ccopt.cvxpy import ChanceConstraint, Expectation, Uncertain, solve


def stocks(samples, *, weights=None, integer=False, cap=99, **options):
    x = cp.Variable(samples.shape[1], integer=integer)
    rows = [Uncertain(samples, weights=weights) <= x]
    safe = ChanceConstraint(rows, risk=0.1, name="safe", **options)
    return cp.Problem(cp.Minimize(cp.sum(x)), [safe, x <= cap]), safe, x


def spy_on(monkeypatch, module):
    calls, run = [], module.run

    def spy(program, *args, **options):
        calls.append((program, run(program, *args, **options)))
        return calls[-1][1]

    monkeypatch.setattr(module, "run", spy)
    return calls


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("method", ["refine", "exact", "bonferroni"])
def test_one_solve_gives_wilks_limit(monkeypatch, p, method):
    samples, calls = normal(400), spy_on(monkeypatch, order_statistic)
    result = solve(reserve(samples, p=p)[0], method=method)
    assert result.objective == pytest.approx(tolerance_limit(samples, 0.1), abs=1e-8)
    assert (len(calls), result["safe"].advice.proved) == (1, True)
    again = solve(reserve(samples, p=p, radius=result["safe"].radius)[0], method=method)
    assert again.objective == result.objective


def test_many_samples_get_no_more_than_their_tiny_radius():
    samples = normal(300_000)
    assert solve(reserve(samples)[0]).objective == pytest.approx(tolerance_limit(samples, 0.1))


@pytest.mark.parametrize("n", [29, 400])
def test_cvar_is_raised_only_if_it_falls_short_of_the_limit(n):
    samples = normal(n)
    result, plain = (solve(reserve(samples, radius=r)[0], method="cvar") for r in ("auto", 0))
    assert result.objective == pytest.approx(max(tolerance_limit(samples, 0.1), plain.objective))
    assert result["safe"].advice.proved


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_counts_get_the_limit_itself_and_not_a_rounding_below(seed, integer):
    samples = np.random.default_rng(seed).poisson(20, 200)
    limit = tolerance_limit(samples, 0.1)
    assert limit <= solve(reserve(samples, integer=integer)[0]).objective <= limit + 1e-6


@pytest.mark.parametrize("p", [1, math.inf])
@pytest.mark.parametrize("seed", range(3))
def test_no_much_smaller_radius_is_safe_for_a_whole_number(p, seed):
    samples = np.random.default_rng(seed).poisson(20 * 10**seed, 500)
    result = solve(reserve(samples, integer=True, p=p)[0])
    frontier, radius = result.frontier(), result["safe"].radius
    assert frontier.radius[frontier.safe].min() == radius
    printed = solve(reserve(samples, integer=True, p=p, radius=float(f"{radius:.4g}"))[0])
    assert printed.objective == result.objective == tolerance_limit(samples, 0.1)


@pytest.mark.parametrize("top", [1.2, 1.4, 3.0])
@pytest.mark.parametrize("p", [1, math.inf])
def test_a_support_leaves_the_limit_as_it_is(top, p):
    samples = np.minimum(normal(400), top)
    result = solve(reserve(samples, p=p, support=(None, top))[0])
    assert result.objective == pytest.approx(tolerance_limit(samples, 0.1), abs=1e-6)
    assert result["safe"].advice.proved


@pytest.mark.parametrize(("low", "high", "confidence"), [(1, 2, 0.95), (-1, 2, 0.975)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_factor_of_both_signs_halves_the_doubt(low, high, confidence, sign):
    samples, z, b = normal(500, columns=[2]), cp.Variable(), cp.Variable()
    safe = ChanceConstraint([sign * (z + 0.5) * cp.sum(Uncertain(samples)) <= b], risk=0.1)
    result = solve(cp.Problem(cp.Minimize(b - 10 * z), [safe, z >= low, z <= high]))
    limit = tolerance_limit(sign * samples.sum(axis=1), 0.1, confidence)
    assert (z.value, b.value) == pytest.approx((2, 2.5 * limit))
    assert result[safe].advice.proved


def test_a_row_that_turns_with_the_decision_is_not_claimed():
    xi, z, b = Uncertain(normal(100, columns=[2])), cp.Variable(nonneg=True), cp.Variable()
    safe = ChanceConstraint([xi[0] + z * xi[1] <= b], risk=0.2)
    result = solve(cp.Problem(cp.Minimize(b), [safe, z <= 1]), method="cvar")
    assert not result[safe].advice.proved
    assert "measured, not proved" in result.message


def test_individual_rows_share_the_confidence_and_the_largest_radius():
    samples = normal(300, columns=[4])
    problem, safe, x = stocks(samples, joint=False)
    assert solve(problem)[safe].advice.proved
    limits = [tolerance_limit(column, 0.1, 1 - 0.05 / 4) for column in samples.T]
    assert (x.value - limits).min() == pytest.approx(0, abs=1e-8)


def test_a_cost_on_the_same_samples_does_not_void_the_order_statistic():
    samples, x = normal(300), cp.Variable()
    xi = Uncertain(samples)
    safe = ChanceConstraint([xi <= x], risk=0.1)
    result = solve(cp.Problem(cp.Minimize(x + Expectation(cp.pos(xi - x), ball=safe)), [safe]))
    assert x.value == pytest.approx(tolerance_limit(samples, 0.1))
    assert result[safe].advice.proved


SERIES = signal.lfilter([1], [1, -0.5], normal(600, columns=[2]), axis=0)
DOUBTFUL = {
    "correlated": (SERIES, None),
    "weighted": (normal(600, columns=[2]), np.linspace(1, 2, 600)),
    "copied": (np.tile(normal(300, columns=[2]), (2, 1)), None),
}


@pytest.mark.parametrize("kind", DOUBTFUL)
@pytest.mark.parametrize(("columns", "calibration"), [(1, "folds"), (2, "holdout")])
def test_nothing_is_proved_from_doubtful_samples(kind, columns, calibration):
    samples, weights = DOUBTFUL[kind]
    problem, safe, _ = stocks(samples[:, :columns], weights=weights)
    result = solve(problem, method="cvar", calibration=calibration)
    assert not result[safe].advice.proved
    assert result[safe].advice.n < 600
    assert "measured, not proved" in result.message


def test_independent_series_pass_and_dependent_ones_do_not():
    random = np.random.default_rng(0)
    plain = [*random.normal(size=(100, 300)), *(random.random((100, 300)) < 0.03) * 1.0]
    assert sum(are_correlated([series[None]], 1) for series in plain) <= 4
    noise = normal(1000)
    daily = signal.lfilter([1], [1, *[0] * 23, -0.5], noise)
    gusty = noise * np.repeat(random.choice([1, 3], 50), 20)
    assert all(are_correlated([series[None]], 1) for series in (daily, gusty))


@pytest.mark.parametrize("method", ["refine", "cvar", "bonferroni", "exact"])
def test_holdout_returns_the_last_that_passed_unrefitted(monkeypatch, method):
    samples, calls = normal(120, columns=[2]), spy_on(monkeypatch, holdout)
    problem, safe, x = stocks(samples)
    result = solve(problem, method=method, calibration="holdout", gap=0.05)
    assert all(np.array_equal(p.chances[0].samples.values, samples[:60]) for p, _ in calls)
    path = [outcome.decision.x for _, outcome in calls]
    failures = [(samples[60:] > each + 1e-8).any(axis=1).sum() for each in path]
    passed = list(stats.binom.cdf(failures, 60, 0.1) <= 0.05)
    assert all(passed[:-1])
    assert x.value == pytest.approx(path[-1 if passed[-1] else -2], abs=1e-12)
    assert (result.status, result.bound, result[safe].advice.proved) == ("feasible", None, True)
    tolerated = ccopt.tolerated_radius(ccopt.LinearEvent(np.eye(2), x.value), samples, risk=0.1)
    assert result[safe].radius == pytest.approx(tolerated, rel=1e-4)


def test_holdout_keeps_terms_from_the_test_samples_and_prices_them_on_all(monkeypatch):
    samples, calls, x = normal(200, columns=[2]), spy_on(monkeypatch, holdout), cp.Variable(2)
    xi = Uncertain(samples)
    safe = ChanceConstraint([xi <= x], risk=0.1)
    cost = cp.sum(x) + 3 * Expectation(cp.pos(xi[0] - x[0] + 1))
    result = solve(cp.Problem(cp.Minimize(cost), [safe]), method="cvar", calibration="holdout")
    assert {p.measures[0].loss.samples.count for p, _ in calls[:-1]} == {100}
    assert any(np.isin(x.value, fit.decision.x).all() for _, fit in calls[:-1])
    penalty = np.maximum(samples[:, 0] - x.value[0] + 1, 0).mean()
    assert result.objective == pytest.approx(x.value.sum() + 3 * penalty)
    assert result[safe].advice.proved


@pytest.mark.parametrize(("seen", "proved"), [(slice(None), True), (slice(150, None), False)])
def test_another_constraint_may_loosen_the_tested_rows_but_not_shape_the_fit(seen, proved):
    samples, x = normal(200, columns=[2]), cp.Variable(2)
    samples[170, 0] = 50
    safe = ChanceConstraint([Uncertain(samples) <= x], risk=0.1)
    always = ChanceConstraint([Uncertain(samples[seen, 0]) <= x[0]], risk=0, ball=Wasserstein(0))
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [safe, always])
    result = solve(problem, method="cvar", calibration="holdout")
    assert (x.value[0], result[safe].advice.proved) == (pytest.approx(50), proved)
    assert x.value[1] < 3


def test_a_constraint_that_rules_out_every_tested_decision_voids_the_proof():
    samples, z, b = normal(200, columns=[2]).round(), cp.Variable(), cp.Variable()
    samples[170, 1] = 50
    xi = Uncertain(samples)
    safe = ChanceConstraint([xi[0] + z * xi[1] <= b], risk=0.1)
    always = ChanceConstraint([xi[1] <= z], risk=0, ball=Wasserstein(0))
    problem = cp.Problem(cp.Minimize(b + z), [safe, always])
    result = solve(problem, method="cvar", calibration="holdout")
    assert (z.value, result[safe].advice.proved) == (pytest.approx(50), False)


def test_holdout_starts_from_the_safest_that_limits_allow():
    samples = normal(600, columns=[2])
    assert solve(stocks(samples, cap=2.3)[0], calibration="holdout")["safe"].advice.proved
    refused = solve(stocks(samples, cap=1.65)[0], calibration="holdout")
    assert (refused.status, refused["safe"].radius) == ("unknown", None)
    assert "holdout test" in refused.message
    assert solve(stocks(samples, cap=0)[0], calibration="holdout").status == "infeasible"


def test_counts_that_sit_on_the_boundary_tolerate_radius_zero():
    counts = np.random.default_rng(0).choice([0, 1, 2], (200, 2), p=[0.7, 0.29, 0.01])
    result = solve(stocks(counts, integer=True)[0], calibration="holdout")
    assert (result.objective, result["safe"].radius) == (2, 0)


def test_holdout_in_pyomo_with_integers():
    counts, m = np.random.default_rng(0).poisson(9, (200, 2)), pyo.ConcreteModel()
    m.need, m.x = ccopt.pyomo.Uncertain(counts), pyo.Var([0, 1], domain=pyo.Integers)
    m.safe = ccopt.pyomo.ChanceConstraint([m.need[j] <= m.x[j] for j in m.x], risk=0.1)
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1])
    result = ccopt.pyomo.solve(m, calibration="holdout")
    assert pickle.loads(pickle.dumps(result))[m.safe].advice.proved
    assert stats.poisson.cdf([m.x[0].value, m.x[1].value], 9).prod() >= 0.9


def test_a_radius_from_holdout_carries_no_proof_to_another_solve():
    problem, safe, _ = portfolio(normal(200, columns=[3]), radius=0.01)
    advice = solve(problem, method="cvar").calibrate(calibration="holdout")[safe]
    assert (advice.basis, advice.proved) == ("holdout", False)


@pytest.mark.parametrize(("columns", "calibration"), [(1, "folds"), (2, "holdout"), (2, "folds")])
def test_every_text_says_which_confidence_it_is(columns, calibration):
    result = solve(stocks(normal(200, 1, [columns]))[0], method="cvar", calibration=calibration)
    report, proved = result.report(), (columns, calibration) != (2, "folds")
    data = json.loads(report.json())
    assert data["proved"] is data["constraints"][0]["advice"]["proved"] is proved
    for text in (str(result), str(result["safe"].advice), report.text()):
        text = " ".join(text.split())
        assert ("independent draws from one distribution" in text) is proved
        assert ("measured, not proved" in text) is not proved


def test_holdout_says_how_many_samples_it_needs():
    with pytest.raises(ccopt.SampleError, match="at least 57"):
        solve(stocks(normal(56, columns=[2]))[0], calibration="holdout")
    assert solve(stocks(normal(57, columns=[2]))[0], calibration="holdout")["safe"].advice.proved


def test_holdout_without_time_gives_no_decision():
    result = solve(stocks(normal(200, columns=[2]))[0], calibration="holdout", time_limit=0)
    assert (result.status, result["safe"].radius) == ("unknown", None)


@pytest.mark.parametrize(
    "options", [{"calibration": "cv"}, {"calibration": "holdout", "calibrate_on": "relaxation"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ccopt.InputError, match="calibration"):
        solve(reserve(normal(100))[0], **options)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("calibration", ["folds", "holdout"])
def test_a_tuned_cost_voids_the_proof(calibration, tuned):
    samples, x = normal(300, columns=[2]), cp.Variable(2)
    safe = ChanceConstraint([Uncertain(samples) <= x], risk=0.1, joint=calibration == "holdout")
    cost = cp.sum(x) + Expectation(cp.sum(cp.abs(Uncertain(samples, tuned=tuned) - x)))
    result = solve(cp.Problem(cp.Minimize(cost), [safe]), calibration=calibration)
    assert result[safe].advice.proved != tuned
