"""`joint=False`, against one constraint per row and against models written by hand."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx
from scipy import signal, stats

import ccopt
import ccopt.pyomo
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, reformulate, solve

BALLS = [Wasserstein(0), Wasserstein(0.02), Wasserstein(0.05, 2, 1), Wasserstein(0.1, np.inf)]


def constant(xi):
    x = cp.Variable(6)
    return cp.sum_squares(x) + cp.sum(x), [], [xi[k] + xi[k - 1] / 2 <= x[k] for k in range(6)]


def shares(xi):
    share, up = cp.Variable(6), cp.Variable(6)
    host = [cp.sum(share) == 1, share >= -0.2, up <= 1.5]
    return np.arange(1, 7) @ up, host, [share[k] * cp.sum(xi) <= up[k] for k in range(6)]


def bands(xi):
    width = cp.Variable(6)
    return cp.sum(width), [], [cp.abs(xi[k] - 0.1 * k) <= width[k] for k in range(6)]


def turning(xi):
    """Of the rows, which have no closed form, only the tightest few bind."""
    x = cp.Variable(nonneg=True)
    return -x, [x <= 50], [x * xi[k] + xi[k - 1] <= 3 + k for k in range(6)]


def both_ways(model, ball, *, bounds=None, weights=None):
    samples = np.random.default_rng(1).normal(size=(40, 6)).clip(-1.6, 1.6)
    cost, host, rows = model(Uncertain(samples, bounds=bounds, weights=weights))
    each = ChanceConstraint(rows, risk=0.1, ball=ball, joint=False)
    apart = [ChanceConstraint([row], risk=0.1, ball=ball) for row in rows]
    problems = (cp.Problem(cp.Minimize(cost), [*host, *own]) for own in ([each], apart))
    return *problems, each, apart


@pytest.mark.parametrize("model", [constant, shares, bands, turning])
@pytest.mark.parametrize(
    ("method", "ball", "bounds"),
    [
        *(("refine", ball, None) for ball in BALLS),
        ("exact", BALLS[1], None),
        ("cvar", BALLS[2], None),
        ("bonferroni", BALLS[1], None),
        ("refine", BALLS[1], (-1.7, 1.7)),
        ("cvar", BALLS[1], (-1.7, 1.7)),
    ],
)
def test_it_is_one_constraint_per_row(model, method, ball, bounds):
    one, many, each, apart = both_ways(model, ball, bounds=bounds)
    ours, theirs = solve(one, method=method), solve(many, method=method)
    assert ours.objective == approx(theirs.objective, rel=3e-4)
    assert ours.bound is None or ours.bound <= theirs.objective + 1e-6
    risks = [row.worst_case_risk for row in ours[each].by_row.values()]
    assert max(risks) == ours[each].worst_case_risk <= 0.1 + 1e-9
    if model is constant:
        assert risks == approx([theirs[row].worst_case_risk for row in apart], abs=1e-5)
        duals = [sum(theirs[row].duals.values()) for row in apart]
        assert list(ours[each].duals.values()) == approx(duals, abs=1e-4)


@pytest.mark.parametrize("model", [constant, shares, bands, turning])
@pytest.mark.parametrize("method", ["cvar", "bonferroni"])
def test_reformulate_agrees_with_solve(model, method):
    problem = both_ways(model, BALLS[1], weights=np.arange(40.0))[0]
    expected = solve(problem, method=method).objective
    assert reformulate(problem, method=method).solve() == approx(expected, rel=1e-4)


def test_levels_are_order_statistics_and_duals_are_prices():
    samples, prices = np.random.default_rng(0).normal(size=(50, 30)), np.arange(1.0, 31)
    x = cp.Variable(30)
    each = ChanceConstraint([Uncertain(samples) <= x], risk=0.1, ball=BALLS[0], joint=False)
    result = pickle.loads(pickle.dumps(solve(cp.Problem(cp.Minimize(prices @ x), [each]))))
    assert result.status == "optimal"
    assert x.value == approx(np.sort(samples, axis=0)[-6])
    assert list(result[each].duals.values()) == approx(-prices)
    assert result[each].empirical_risk == approx(0.1)
    assert "in each of 30 rows" in repr(result)


def test_pyomo_gets_the_same_levels():
    samples, m = np.random.default_rng(0).normal(size=(50, 3)), pyo.ConcreteModel()
    m.x, m.xi = pyo.Var(range(3)), ccopt.pyomo.Uncertain(samples)
    rows = [m.xi[k] <= m.x[k] for k in range(3)]
    m.each = ccopt.pyomo.ChanceConstraint(rows, risk=0.1, ball=BALLS[3], joint=False)
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    assert ccopt.pyomo.solve(m).objective == approx(np.sort(samples, axis=0)[-6].sum() + 0.3)


def test_a_model_that_only_the_rows_left_out_bound():
    problem, many, *_ = both_ways(free, BALLS[1])
    assert solve(problem).objective == approx(solve(many).objective, rel=1e-4)


def free(xi):
    cost, _, rows = turning(xi)
    return cost, [], rows


def test_an_infeasible_model_names_the_risk_that_its_worst_row_needs():
    samples, x = np.arange(1.0, 21)[:, None] * [1, 0.5], cp.Variable(2)
    each = ChanceConstraint([Uncertain(samples) <= x], risk=0.1, ball=BALLS[0], joint=False)
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [each, x <= [15, 9]]))
    assert result.status == "infeasible"
    assert "smallest risk with one at radius 0 is 0.25" in result.message


@pytest.fixture(scope="module")
def calibrated():
    width = cp.Variable(8)
    xi = Uncertain(np.random.default_rng(0).normal(size=(400, 8)))
    rows = {f"band {k}": cp.abs(xi[k]) <= width[k] for k in range(8)}
    each = ChanceConstraint(rows, risk=0.1, joint=False)
    return solve(cp.Problem(cp.Minimize(cp.sum(width)), [each])), each, width.value


def test_auto_makes_each_row_safe_but_not_all_at_once(calibrated):
    result, each, width = calibrated
    true = 2 * stats.norm.sf(width)
    assert true.max() <= 0.1 < 1 - np.prod(1 - true)
    advice = result[each].advice
    assert advice.held_out == advice.by_row[0]
    assert advice.held_out.upper <= 0.1
    assert f"worst row, {advice.held_out.label}" in str(advice)


def test_validation_leads_with_the_worst_row(calibrated):
    result, each, width = calibrated
    new = np.random.default_rng(1).normal(size=(3000, 8))
    failed, half = np.abs(new) > width, np.arange(3000) // 1500
    rates = result[each].validate(new, by=half)
    assert [row.rate for row in rates.by_row.values()] == approx(failed.mean(axis=0))
    assert rates.rate == approx(failed.mean(axis=0).max())
    assert rates.row == f"band {failed.sum(axis=0).argmax()}"
    assert rates.any_row.rate == approx(failed.any(axis=1).mean())
    assert rates.by_group[1].rate == approx(failed[1500:].mean(axis=0).max())
    assert "joint" not in rates.to_frame().index


def test_the_report_speaks_by_row(calibrated):
    report = calibrated[0].report()
    assert "the worst of the 8 rows" in report.text()
    assert "piece" not in report.text()
    (constraint,) = json.loads(report.json())["constraints"]
    assert not constraint["joint"]
    assert list(constraint["by_row"]) == [f"band {k}" for k in range(8)]


def test_the_confidence_covers_all_the_rows_together():
    x, unsafe = cp.Variable(20), 0
    for seed in range(15):
        xi = Uncertain(np.random.default_rng(seed).normal(size=(150, 20)))
        each = ChanceConstraint([xi <= x], risk=0.2, joint=False)
        solve(cp.Problem(cp.Minimize(cp.sum(x)), [each]))
        unsafe += stats.norm.sf(x.value.min()) > 0.2
    assert unsafe <= 1


def test_too_few_samples_for_so_many_rows():
    x = cp.Variable(100)
    xi = Uncertain(np.random.default_rng(0).normal(size=(40, 100)))
    each = ChanceConstraint([xi <= x], risk=0.1, joint=False)
    with pytest.raises(ccopt.SampleError, match=r"all its 100 rows.*at least 73"):
        solve(cp.Problem(cp.Minimize(cp.sum(x)), [each]))


@pytest.mark.parametrize("ball", BALLS)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_many_bands_with_free_centres_against_a_scan(ball, is_fixed):
    """Each band is a problem of its own, in one number."""
    rng = np.random.default_rng(2)
    samples, pulls = rng.normal(size=(40, 14)), rng.uniform(-0.6, 0.6, 14)
    centre, width = cp.Variable(14), cp.Variable(14)
    rows = [cp.abs(Uncertain(samples) - centre) <= width]
    each = ChanceConstraint(rows, risk=0.1, ball=ball, joint=False)
    cost = cp.Minimize(cp.sum(width) + pulls @ centre)
    result = solve(cp.Problem(cost, [each, *[width == 3] * is_fixed]))
    centres = np.linspace(-2.5, 2.5, 1001)
    gaps = np.sort(np.abs(samples.T[:, None] - centres[:, None]), axis=2)
    low, high = gaps[..., -5], gaps[..., -1] + 1
    if ball.radius == 0 or ball.p == np.inf:
        high = low + ball.radius
    else:
        for _ in range(25):
            middle = (low + high) / 2
            paid = ((middle[..., None] - gaps[..., -4:]).clip(0) ** ball.p).sum(axis=2) / 40
            is_safe = paid >= ball.radius**ball.p
            low, high = np.where(is_safe, low, middle), np.where(is_safe, middle, high)
    widths = np.where(high <= 3, 3, np.inf) if is_fixed else high
    best = (widths + pulls[:, None] * centres).min(axis=1).sum()
    assert result[each].worst_case_risk <= 0.1 + 1e-9
    assert result.bound <= best
    assert result.objective == approx(best, rel=5e-3)


def test_only_a_row_that_is_plainly_correlated_counts_for_less():
    samples, x = np.random.default_rng(0).normal(size=(300, 20)), cp.Variable(20)

    def effective_size():
        each = ChanceConstraint([Uncertain(samples) <= x], risk=0.2, joint=False)
        return solve(cp.Problem(cp.Minimize(cp.sum(x)), [each]))[each].advice.n

    assert effective_size() == 300
    samples[:, 7] = signal.lfilter([1], [1, -0.8], samples[:, 7])
    assert effective_size() < 150
