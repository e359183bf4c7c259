"""Cost terms and supports where numbers cancel, bounds are far, or labels come in another order."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import ccopt.pyomo
from ccopt import ModelError, SampleError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, DecisionRule, Expectation, Uncertain, solve

RANDOM = np.random.default_rng(0)
WALK = RANDOM.normal(size=(60, 2)).cumsum(axis=1)
TABLE = pd.DataFrame(RANDOM.uniform(0, [1, 10, 100], (20, 3)), columns=["c", "a", "b"])


@pytest.mark.parametrize("level", [0, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("as_limit", [False, True])
def test_a_least_squares_rule_is_found_far_from_zero(level, as_limit):
    xi, most = Uncertain(WALK + level), cp.Variable()
    guess = DecisionRule(xi, depends=[True, False])
    error = Expectation(cp.square(guess - xi[1]))
    goal, rows = (most, [error <= most]) if as_limit else (error, [])
    result = solve(cp.Problem(cp.Minimize(goal), rows))
    least = WALK[:, 1].var() * (1 - np.corrcoef(WALK.T)[0, 1] ** 2)
    assert result.objective == pytest.approx(least, rel=1e-4)
    assert result.bound <= least * (1 + 1e-5)


@pytest.mark.parametrize("level", [1e7, 1e8, 1e9])
def test_a_limit_on_squared_residuals_is_not_taken_for_zero(level):
    (constant, gain, most), (before, after) = cp.Variable(3), (WALK + level).T
    error = cp.sum_squares(constant + gain * before - after) / len(WALK)
    result = solve(cp.Problem(cp.Minimize(most), [error <= most]))
    least = WALK[:, 1].var() * (1 - np.corrcoef(WALK.T)[0, 1] ** 2)
    assert [result.objective, error.value] == pytest.approx([least, least], rel=1e-4)


@pytest.mark.parametrize(
    ("form", "level"),
    [("limit", 1e10), ("limit", 1e12), ("cost", 1e9), ("cap", 1e11), ("cap", 1e12), ("rows", 1e7)],
)
def test_residuals_in_digits_that_solvers_lose_bring_no_false_claim(form, level):
    (constant, gain, most), (before, after) = cp.Variable(3), (WALK + level).T
    residuals = constant + gain * before - after
    error = cp.sum_squares(residuals) / len(WALK)
    goal, pairs = {
        "limit": (most, [(error, most)]),
        "cost": (error, []),
        "cap": (gain, [(error, cp.Constant(WALK[:, 1].var() / 2))]),  # Feasible and bounded.
        "rows": (most, [(residuals, most), (-residuals, most)]),
    }[form]
    rows = [left <= right for left, right in pairs]
    result = solve(cp.Problem(cp.Minimize(goal), rows), method="cvar")
    assert result.status in ("feasible", "unknown") and result.bound is None
    assert "Subtract their common level" in result.message
    if result.status == "feasible":
        assert all(np.max(left.value) <= 1.001 * right.value for left, right in pairs)


@pytest.mark.parametrize("size", [1e6, 1e10])
def test_a_perfect_fit_to_large_data_is_still_proved(size):
    gains = cp.Variable(2)
    result = solve(cp.Problem(cp.Minimize(cp.norm1(WALK @ gains - WALK @ [size, 2 * size]))))
    assert result.status == "optimal"
    assert gains.value == pytest.approx([size, 2 * size])


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("method", ["cvar", "exact"])
def test_a_bound_out_of_reach_changes_nothing(p, method):
    def cost(upper):
        x, top = cp.Variable(2, bounds=[0, 3], integer=True), cp.Variable()
        xi = Uncertain(np.maximum(WALK[:12], -1), bounds=(-1, upper))
        row = ChanceConstraint(xi @ (x - 1) <= top, risk=0.25, ball=Wasserstein(0.2, p, norm=1))
        return solve(cp.Problem(cp.Minimize(top - 1.2 * cp.sum(x)), [row]), method=method).objective

    assert cost(1e10) == pytest.approx(cost(None), rel=1e-4)


def test_a_long_newsvendor_is_exact_at_p_2():
    demand, stock = RANDOM.uniform(0, 9, (15, 8)), np.full(8, 4.0)
    xi, x = Uncertain(demand), cp.Variable(8)
    term = Expectation(cp.sum(cp.pos(x - xi) + cp.pos(xi - x)), ball=Wasserstein(0.5, p=2))
    result = solve(cp.Problem(cp.Minimize(term), [x == stock]))
    # Every coordinate moves away from its stock by 0.5 / sqrt(8).
    assert result.objective == pytest.approx(np.abs(demand - stock).mean() * 8 + 0.5 * 8**0.5)
    assert result[term].exact


def test_entrywise_operators_pass_labels_on():
    xi, price = Uncertain(TABLE), pd.Series({"a": 1.0, "b": 2.0, "c": 3.0})
    expected = TABLE.mean() @ price
    assert Expectation(-xi @ price).value == pytest.approx(-expected)
    assert Expectation((2 * xi - price) @ price).value == pytest.approx(2 * expected - 14)


def test_a_labelled_mask_goes_by_label():
    xi = Uncertain(TABLE)
    rule = DecisionRule(xi, depends=pd.Series({"a": True, "b": False, "c": False}))
    solve(cp.Problem(cp.Minimize(0), [rule == xi["a"]]))
    assert rule.gain.value == pytest.approx([0, 1, 0])


def test_a_mask_that_cannot_match_an_equality_is_named():
    xi = Uncertain(TABLE)
    rule = DecisionRule(xi, depends=[True, False, True])
    with pytest.raises(ModelError, match=r"no decision in it answers a\. .*`depends`"):
        solve(cp.Problem(cp.Minimize(0), [rule == cp.sum(xi)]))


def test_bounds_whose_labels_match_none_are_refused():
    with pytest.raises(SampleError, match="by label"):
        Uncertain(TABLE, bounds=(0, pd.Series({"A": 10, "B": 100, "C": 1})))


def test_a_plain_mean_may_stand_inside_a_pyomo_loss():
    m = pyo.ConcreteModel()
    m.xi, m.x = ccopt.pyomo.Uncertain(WALK[:, 0]), pyo.Var(bounds=(2, 3))
    gain = m.x * m.xi
    m.cost = pyo.Objective(expr=ccopt.pyomo.Expectation(abs(gain - ccopt.pyomo.Expectation(gain))))
    deviation = np.abs(WALK[:, 0] - WALK[:, 0].mean()).mean()
    assert ccopt.pyomo.solve(m).objective == pytest.approx(2 * deviation)
    m.x.value = 3
    assert pyo.value(m.cost) == pytest.approx(3 * deviation)


def test_a_maximum_that_no_pyomo_solver_takes_is_refused_by_reformulate():
    m = pyo.ConcreteModel()
    m.xi, m.x = ccopt.pyomo.Uncertain(WALK[:, 0]), pyo.Var()
    m.safe = ccopt.pyomo.ChanceConstraint(m.xi <= m.x, risk=0.1, ball=Wasserstein(0.1))
    m.cost = pyo.Objective(expr=ccopt.pyomo.maximum(m.x, 0))
    with pytest.raises(ModelError, match="maximum or minimum in cost"):
        ccopt.pyomo.reformulate(m, method="cvar")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_quadratic_form_keeps_its_small_eigenvalue(sign):
    x, sizes = cp.Variable(2), np.array([1e-4, 1e4])
    form = sign * cp.quad_form(x, sign * np.diag(sizes**2))
    result = solve(cp.Problem(cp.Maximize(sizes @ x), [form <= 2]))
    assert result.objective == pytest.approx(2, rel=1e-4)
