"""Models that have no decision at some radii, and the advice that a refusal gives."""

import math
import re

import cvxpy as cp
import numpy as np
import pytest
from calibration.reserves import normal, reserve, tolerance_limit
from scipy import signal, stats

import ccopt
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve


def named_radii(message):
    return [float(text) for text in re.findall(r"radius=([\d.e+-]*\d)", message)]


@pytest.mark.parametrize(
    ("method", "p"),
    [("refine", 1), ("refine", 2), ("refine", math.inf), ("cvar", 1)],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_limit_barely_above_the_decision_changes_nothing(method, p, seed):
    samples = 10 * normal(400, seed)
    free = solve(reserve(samples, p=p)[0], method=method).objective
    limited = solve(reserve(samples, p=p, cap=free + 1e-6)[0], method=method)
    assert limited.objective == pytest.approx(free, abs=1e-6)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_limit_passes_exactly_if_it_is_a_tolerance_limit(seed, integer):
    samples = 100 * normal(1000, seed)
    wilks = tolerance_limit(samples, 0.1)
    enough = math.ceil(wilks) if integer else wilks + 0.1
    result = solve(reserve(samples, cap=enough, integer=integer)[0])
    assert wilks <= result.objective <= enough + 1e-6
    assert solve(reserve(samples, cap=wilks - 0.1, integer=integer)[0]).status == "unknown"


@pytest.mark.parametrize(("measure", "seed"), [(cp.sum, 4), (cp.norm, 10)])
def test_a_budget_that_the_joint_decision_meets(measure, seed):
    x, xi = cp.Variable(4), Uncertain(100 + 10 * normal(40, seed, [4]))
    safe = ChanceConstraint([xi <= x], risk=0.25, ball=Wasserstein(p=math.inf))
    free = solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe]))
    budget = measure(x) <= measure(x).value + 1e-4
    limited = solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe, budget]))
    assert limited.objective <= free.objective + 1e-4
    assert budget.value()
    assert "without the limits" in limited.message


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_a_refusal_says_what_can_be_reached_and_each_remedy_works(p):
    samples = normal(1000)
    cap = np.sort(samples)[-92:-90].mean()
    problem, safe, x = reserve(samples, cap=cap, p=p)
    result = solve(problem)
    assert (result.status, x.value, result[safe].radius) == ("unknown", None, None)
    assert "not shown" in result.message
    assert "cannot" not in result.message
    with pytest.raises(ccopt.CcoptError, match="not shown"):
        _ = result[safe].advice
    (radius,) = named_radii(result.message)
    safest = solve(reserve(samples, cap=cap, p=p, radius=radius)[0])
    assert safest.objective == pytest.approx(cap, abs=1e-3)
    reach = float(result.message.split("can reach a risk of ")[1].split()[0])
    assert reach == pytest.approx(stats.beta.ppf(0.95, 92, 909), abs=0.001)
    assert solve(reserve(samples, cap=cap, p=p, risk=reach)[0]).status == "optimal"


def test_a_refusal_names_every_radius_and_lowers_only_the_one_at_fault():
    samples, x = normal(500, columns=[2]), cp.Variable(2)
    xi, cap = Uncertain(samples), np.sort(samples[:, 0])[-46]

    def solved(radii):
        each = [
            ChanceConstraint([xi[j] <= x[j]], risk=0.1, ball=Wasserstein(radius), name=f"c{j}")
            for j, radius in enumerate(radii)
        ]
        return solve(cp.Problem(cp.Minimize(cp.sum(x)), [*each, x[0] <= cap]))

    refused = solved(["auto", "auto"])
    assert "c0 can reach" in refused.message
    assert "c1 can reach" not in refused.message
    with pytest.raises(ccopt.CcoptError, match="not shown"):
        _ = refused.calibrate().radius
    assert solved(named_radii(refused.message)).status == "optimal"
    assert x.value[0] == pytest.approx(cap, abs=1e-3)
    assert x.value[1] >= tolerance_limit(samples[:, 1], 0.1, 0.975)


@pytest.mark.filterwarnings("ignore:risk=0.5")
def test_a_model_that_fails_at_radius_zero_is_infeasible_and_its_remedy_works():
    result = solve(reserve(normal(200), cap=0)[0])
    assert result.status == "infeasible"
    assert "even radius 0" in result.message
    risk = float(re.search(r"smallest risk .*? is ([\d.]*\d)", result.message)[1])
    (radius,) = named_radii(result.message)
    assert solve(reserve(normal(200), cap=0, risk=risk, radius=radius)[0]).status == "optimal"


def test_the_remedies_for_too_few_samples_work():
    series = signal.lfilter([1], [1, -0.97], normal(20_000))
    with pytest.raises(ccopt.SampleError, match="correlated") as error:
        solve(reserve(series[:300], risk=0.05)[0])
    enough = 4 * int(re.search(r"(\d+) like these or several times that", str(error.value))[1])
    assert solve(reserve(series[:enough], risk=0.05)[0]).status == "optimal"
    assert solve(reserve(series[:300], risk=0.05, radius=0.1)[0]).status == "optimal"


def long_short(sharpe, assets, count):
    """The true optimum is finite if the Sharpe ratio is below the quantile, 1.28."""
    mean, x = np.full(assets, sharpe / math.sqrt(assets)), cp.Variable(assets)
    returns = Uncertain(mean + normal(count, columns=[assets]))
    ball = Wasserstein(norm=math.inf)
    return cp.Maximize(mean @ x), ChanceConstraint([-returns @ x <= 1], risk=0.1, ball=ball), x


def test_unbounded_at_a_small_radius_means_that_the_radius_is_too_small():
    objective, safe, x = long_short(1.2, 5, 50)
    result = solve(cp.Problem(objective, [safe]))
    assert "without limit on some of the folds" in result.message
    assert stats.norm.sf((1 + result.objective) / np.linalg.norm(x.value)) <= 0.1


def test_only_the_radius_that_bounds_the_model_is_raised():
    objective, safe, _ = long_short(1.2, 5, 50)
    _, other, y = reserve(normal(500), cap=2)
    result = solve(
        cp.Problem(cp.Maximize(objective.expr - y), [safe, other, y <= 2]), method="bonferroni"
    )
    assert result.objective is not None
    assert y.value < tolerance_limit(normal(500), 0.1, 0.975) + 0.1


def test_a_model_that_is_unbounded_at_every_radius_is_unbounded():
    _, safe, x = reserve(normal(200))
    assert solve(cp.Problem(cp.Maximize(x), [safe])).status == "unbounded"


@pytest.mark.parametrize(
    ("failures", "status"), [(2, "unbounded"), (18, "unknown"), (40, "infeasible")]
)
def test_a_free_direction_is_unbounded_only_if_some_decision_is_shown_safe(failures, status):
    samples = normal(200)
    _, safe, x = reserve(samples)
    limit = x <= np.sort(samples)[-failures - 1] + 1e-3
    assert solve(cp.Problem(cp.Maximize(cp.Variable()), [safe, limit])).status == status
