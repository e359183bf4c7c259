import math

import cvxpy as cp
import numpy as np
import pytest
from calibration.reserves import normal, portfolio, reserve, tolerance_limit
from scipy import signal, stats

import ccopt
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("seed", range(3))
def test_one_row_lands_just_above_the_tolerance_limit(p, seed):
    samples = normal(1000, seed)
    problem, safe, x = reserve(samples, p=p)
    result = solve(problem)
    limit = tolerance_limit(samples, 0.1)
    assert result.status == "optimal"
    assert limit - 1e-8 <= x.value <= limit + 0.1
    assert result[safe].advice.exponent == (1 + 1 / p) / 2
    assert result[safe].advice.held_out.upper <= 0.1


@pytest.mark.parametrize("method", ["cvar", "bonferroni", "refine", "exact"])
def test_every_method_calibrates_joint_rows(method):
    samples, x = normal(150, columns=[2]), cp.Variable(2)
    rows = [Uncertain(samples) <= x]
    safe = ChanceConstraint(rows, risk=0.1)
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe]), method=method, gap=0.02)
    failures = int((samples > x.value + 1e-8).any(axis=1).sum())
    assert stats.binom.cdf(failures, 150, 0.1) <= 0.05
    assert 0.9 <= stats.norm.cdf(x.value).prod() <= 0.99
    assert result[safe].radius > 0


def test_a_fitted_decision_gets_more_than_the_fixed_event_radius():
    returns = normal(80, columns=[10])
    problem, safe, x = portfolio(returns, risk=0.2, norm=math.inf)
    result = solve(problem)
    fixed = ccopt.recommend_radius(result[safe].event, normal(80, 1, [10]), norm=math.inf)
    assert result[safe].radius > fixed.radius
    assert stats.norm.cdf(result.objective / np.linalg.norm(x.value)) <= 0.2


def test_the_radius_reproduces_the_decision():
    samples = normal(300)
    problem, safe, _ = reserve(samples)
    result = solve(problem)
    assert solve(reserve(samples, radius=result[safe].radius)[0]).objective == result.objective


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_radius_scales_with_the_data(factor):
    radii = [solve(reserve(f * (normal(300) + 50))[0])["safe"].radius / f for f in (1, factor)]
    assert radii[0] == pytest.approx(radii[1], rel=1e-4)


def test_a_time_series_counts_for_less_than_the_same_values_shuffled():
    series = signal.lfilter([1], [1, -0.85], normal(2000))
    ordered = solve(reserve(series)[0])["safe"].advice
    shuffled = solve(reserve(np.random.default_rng(0).permutation(series))[0])["safe"].advice
    assert ordered.n < 500 < shuffled.n == 2000
    assert ordered.radius > 3 * shuffled.radius
    assert "correlated in time" in str(ordered)


def test_weights_count_as_kish_says_and_zero_weights_as_nothing():
    weights = 0.995 ** np.arange(600)[::-1]
    weighted = solve(reserve(normal(600), weights=weights)[0])
    assert weighted["safe"].advice.n == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    padded = np.concatenate([np.full(400, 99.0), normal(600)])
    ignored = solve(reserve(padded, weights=np.concatenate([np.zeros(400), weights]))[0])
    assert ignored.objective == pytest.approx(weighted.objective, abs=0.02)


def test_the_confidence_covers_two_hundred_constraints_together():
    samples, x = normal(300, columns=[200]), cp.Variable(200)
    xi = Uncertain(samples)
    each = [ChanceConstraint([xi[j] <= x[j]], risk=0.2) for j in range(200)]
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), each))
    limits = [tolerance_limit(column, 0.2, 1 - 0.05 / 200) for column in samples.T]
    assert np.all(x.value >= np.array(limits) - 1e-8)
    assert np.mean(x.value - limits) < 0.15
    assert len(str(result).splitlines()) < 20


def test_a_fixed_radius_stays_beside_a_calibrated_one():
    x = cp.Variable(2)
    auto = ChanceConstraint([Uncertain(normal(200)) <= x[0]], risk=0.1)
    toy = Uncertain(np.arange(1.0, 11))
    fixed = ChanceConstraint([toy <= x[1]], risk=0.2, ball=Wasserstein(radius=0.05))
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [fixed, auto]))
    assert result[fixed].radius == 0.05
    assert x.value == pytest.approx([solve(reserve(normal(200))[0]).objective, 9.5])
    assert [len(c.frontier) > 0 for c in result.study().constraints] == [False, True]


def test_too_few_samples_say_how_many_are_needed():
    problem, _, x = reserve(normal(58), risk=0.05)
    with pytest.raises(ccopt.SampleError, match=r"safe: 58 samples.*at least 59"):
        solve(problem)
    assert x.value is None


@pytest.mark.parametrize("seed", range(12))
def test_the_fewest_independent_samples_are_enough(seed):
    samples = normal(59, seed)
    assert solve(reserve(samples, risk=0.05)[0]).objective >= samples.max() - 1e-8


def test_sorted_samples_are_named_as_the_cause():
    with pytest.raises(ccopt.SampleError, match="shuffle"):
        solve(reserve(np.sort(normal(300)))[0])


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_an_atom_too_near_the_risk_is_covered(p):
    # 9% of the samples are 2: within the risk, but 300 samples cannot show that the truth is.
    samples = np.random.default_rng(0).permutation(np.repeat([0.0, 1, 2], [173, 100, 27]))
    assert 2 - 1e-8 <= solve(reserve(samples, p=p)[0]).objective <= 2.3


@pytest.mark.parametrize("options", [{"integer": True}, {"cap": 1}])
def test_tied_data_that_need_no_margin_get_radius_zero(options):
    samples = np.random.default_rng(0).permutation(np.repeat([0.0, 1, 2], [197, 100, 3]))
    result = solve(reserve(samples, **options)[0])
    assert (result.objective, result["safe"].radius) == (pytest.approx(1), 0)


def test_an_atom_of_exactly_the_risk_is_covered():
    samples = np.random.default_rng(0).permutation(np.repeat([0.0, 1], [450, 50]))
    assert 1 - 1e-8 <= solve(reserve(samples)[0]).objective <= 1.1


def test_constant_samples():
    assert solve(reserve(np.full(100, 3.0))[0]).objective == pytest.approx(3)


def test_calibrating_on_the_relaxation_takes_the_relaxations_radius():
    samples = 10 * normal(300)
    continuous = solve(reserve(samples)[0])
    result = solve(reserve(samples, integer=True)[0], calibrate_on="relaxation")
    assert result["safe"].radius == pytest.approx(continuous["safe"].radius)
    assert result.objective == math.ceil(continuous.objective)
    assert "relaxation" in result.message


@pytest.mark.parametrize("option", [{"n_jobs": 0}, {"n_jobs": 1.5}, {"calibrate_on": "lp"}])
def test_bad_options_are_named(option):
    with pytest.raises(ccopt.InputError, match=next(iter(option))):
        solve(reserve(normal(100))[0], **option)


def test_many_integers_beside_a_one_parameter_row_stay_out_of_the_folds():
    samples = signal.lfilter([1], [1, -0.8], 10 * normal(1000))
    alone = solve(reserve(samples)[0])
    problem, _, x = reserve(samples)
    units = cp.Variable(200, boolean=True)
    result = solve(
        cp.Problem(cp.Minimize(cp.sum(units)), [*problem.constraints, x == 0.9 * cp.sum(units)])
    )
    assert result.objective == math.ceil(alone.objective / 0.9)
    assert "relaxation" in result.message
