"""Decision rules and equalities for every outcome, against coefficients matched by hand."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import ccopt
from ccopt.cvxpy import ChanceConstraint, DecisionRule, Uncertain, reformulate, solve

rng = np.random.default_rng(0)
ERRORS = rng.normal(size=(40, 3, 2))
BALL = ccopt.Wasserstein(radius=0.01)
PRICE, LOAD = np.array([1.0, 3.0]), np.array([9.0, 12.0, 10.0])


def dispatch(load=LOAD, efficiency=1.0, **options):
    wind = Uncertain(ERRORS, **options)
    output = DecisionRule(wind, (3, 2), lags=range(2))
    balance = efficiency * cp.sum(output, axis=1) + cp.sum(wind, axis=1) == load
    rows = [output >= 0, output <= 10, cp.abs(cp.diff(output)) <= 6]
    limits = ChanceConstraint(rows, risk=0.1, ball=BALL)
    cost = cp.Minimize(cp.sum(output.constant @ PRICE))
    return cp.Problem(cost, [balance, limits]), wind, output


def test_against_a_model_written_by_hand():
    wind, base, gain = Uncertain(ERRORS.reshape(40, 6)), cp.Variable((3, 2)), cp.Variable((6, 6))
    ages = np.arange(6)[:, None] // 2 - np.arange(6) // 2
    sums = np.kron(np.eye(3), np.ones(2))
    output = base + cp.reshape(gain @ wind, (3, 2), order="C")
    rows = [output >= 0, output <= 10, cp.diff(output) <= 6, -cp.diff(output) <= 6]
    balance = cp.sum(base, axis=1) == LOAD
    matched = [balance, sums @ gain == -sums, gain[(ages < 0) | (ages > 1)] == 0]
    chance = ChanceConstraint(rows, risk=0.1, ball=BALL)
    by_hand = cp.Problem(cp.Minimize(cp.sum(base @ PRICE)), [*matched, chance])
    expected = solve(by_hand, method="cvar").objective

    problem, _, rule = dispatch()
    assert sum(variable.size for variable in problem.variables()) == 6 + 20
    assert solve(problem, method="cvar").objective == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(problem.constraints[0].dual_value, balance.dual_value, atol=1e-3)
    fresh = rng.normal(size=(5, 3, 2))
    by_gain = rule.constant.value + np.einsum("tusf,nsf->ntu", rule.gain.value, fresh)
    np.testing.assert_allclose(rule.at(fresh), by_gain)
    np.testing.assert_allclose((by_gain + fresh).sum(axis=2) - LOAD, 0, atol=1e-6)

    problem = dispatch()[0]
    assert reformulate(problem, method="cvar").solve("CLARABEL") == pytest.approx(expected, 1e-5)
    np.testing.assert_allclose(problem.constraints[0].dual_value, balance.dual_value, atol=1e-3)
    for twin in (copy.deepcopy(problem), pickle.loads(pickle.dumps(problem))):
        assert solve(twin, method="cvar").objective == pytest.approx(expected, rel=1e-5)


def test_parameters_in_an_equality_are_read_again():
    load, efficiency = cp.Parameter(3, value=LOAD), cp.Parameter(value=1.0)
    problem = dispatch(load, efficiency)[0]
    result, plain = solve(problem, method="cvar"), reformulate(problem, method="cvar")
    load.value = LOAD + 1
    expected = solve(dispatch(LOAD + 1)[0], method="cvar").objective
    assert plain.solve("CLARABEL") == pytest.approx(expected, rel=1e-5)
    result = solve(problem, method="cvar", start=result)
    assert result.objective == pytest.approx(expected, rel=1e-5)
    efficiency.value = 0.9
    expected = solve(dispatch(LOAD + 1, 0.9)[0], method="cvar").objective
    assert solve(problem, method="cvar", start=result).objective == pytest.approx(expected, 1e-5)
    with pytest.raises(ccopt.ModelError, match="has changed"):
        plain.solve("CLARABEL")


def test_equal_bounds_make_a_constant():
    samples = np.column_stack([ERRORS[:, 0, 0], np.full(40, 2.0)])
    xi = Uncertain(samples)
    rule = DecisionRule(xi, depends=[True, False])
    problem = cp.Problem(cp.Minimize(rule.constant), [rule == cp.sum(xi)])
    xi.update(samples, bounds=([-np.inf, 2], [np.inf, 2]))
    result = solve(problem)
    assert result.objective == pytest.approx(2) and rule.gain.value == pytest.approx([1, 0])
    xi.update(samples, bounds=(None, None))
    with pytest.raises(ccopt.ModelError, match=r"answers xi\[1\]"):
        solve(problem, start=result)


def test_duals_keep_their_shape_and_quantities_need_not_be_paired():
    first, second = Uncertain(ERRORS), Uncertain(rng.normal(size=7))
    one, other = DecisionRule(first, (3, 2)), DecisionRule(second, (3, 2))
    weights = np.arange(6.0).reshape(3, 2)
    equal = one + other == first + 0.1 * second + 1
    cost = cp.sum(cp.multiply(weights, one.constant))
    assert solve(cp.Problem(cp.Minimize(cost), [equal, other.constant == 0])).objective == 15
    np.testing.assert_allclose(equal.dual_value, -weights)
    np.testing.assert_allclose(other.gain.value, 0.1)


def test_lags_and_masks():
    xi, mask = Uncertain(ERRORS), rng.random((4, 2, 3, 2)) < 0.6
    rule = DecisionRule(xi, (4, 2), lags=[2, 1], depends=mask)
    rule.args[2].value = np.ones(rule.args[2].size)
    for t, u, s, f in np.ndindex(mask.shape):
        assert rule.gain.value[t, u, s, f] == (mask[t, u, s, f] and t - s in (1, 2))
    blind = DecisionRule(xi, 3, lags=[])
    blind.constant.value = LOAD
    assert not blind.gain.value.any() and (blind.at(ERRORS) == LOAD).all()
    long = DecisionRule(Uncertain(np.zeros((2, 50_000))), 50_000, lags=[1])
    assert long.args[2].size == 49_999


def test_labels_are_matched():
    table = pd.DataFrame(ERRORS[:, 0], columns=["a", "b"])
    xi = Uncertain(table, bounds=(pd.Series({"b": -9, "a": -8}), None))
    assert xi.samples.support.lower.tolist() == [-8, -9]
    rule = DecisionRule(xi, 2)
    solve(cp.Problem(cp.Minimize(0), [rule == xi - pd.Series({"b": 1, "a": 0})]))
    np.testing.assert_allclose(rule.at(table[["b", "a"]]), table - [0, 1], atol=1e-9)


def test_bounds_in_several_dimensions():
    xi = Uncertain(ERRORS, bounds=([-5, -6], np.array([[7], [8], [9]])))
    assert xi.samples.support.lower.tolist() == [-5, -6] * 3
    assert xi.samples.support.upper.tolist() == [7, 7, 8, 8, 9, 9]
    with pytest.raises(ccopt.SampleError, match="outside its bounds"):
        xi.update(10 * ERRORS)


xi = Uncertain(ERRORS[:, 0], name="wind")
rule = DecisionRule(xi, 2)


def solved(*constraints):
    return solve(cp.Problem(cp.Minimize(0), list(constraints)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DecisionRule(xi, 3, depends=np.ones((2, 3))), r"mask of shape \(3, 2\)"),
        (lambda: DecisionRule(xi, 2, lags=2), r"range\(3\)"),
        (lambda: DecisionRule(xi, lags=[0]), "first axes"),
        (lambda: DecisionRule(xi[0]), "one whole Uncertain"),
        (lambda: DecisionRule(xi, 2.5), "positive whole number"),
        (lambda: DecisionRule(xi).at(ERRORS[:, 0]), "no value yet"),
        (lambda: cp.Problem(cp.Minimize(0), [rule == xi]).solve(), r"ccopt\.cvxpy\.solve"),
        (lambda: solved(rule >= 0), "wind appears in .* risk=0"),
        (lambda: solved(cp.abs(rule) == 1), "every outcome.* abs"),
        (lambda: solved(rule[0] == cp.norm(rule.constant)), "every outcome"),
        (lambda: solved(rule @ xi == 1), "two uncertain terms"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(mistake, message):
    with pytest.raises(ccopt.ModelError, match=message):
        mistake()
