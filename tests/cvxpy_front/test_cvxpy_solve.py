"""What `solve` and `reformulate` write into a CVXPY problem, against CVXPY's own solves."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain, reformulate, solve

BALL = ccopt.Wasserstein(radius=0.05)


def toy(*extra, x=None):
    """Minimise x such that ξ <= x: 9.5 exactly, and 9.75 under CVaR."""
    x = cp.Variable() if x is None else x
    chance = ChanceConstraint([Uncertain(np.arange(1.0, 11)) <= x], risk=0.2, ball=BALL)
    return cp.Problem(cp.Minimize(x), [chance, *extra]), x, chance


def linear_host():
    X, price = cp.Variable((2, 3), nonneg=True), cp.Parameter(nonneg=True, value=2.0)
    rows = [cp.sum(X, axis=0) == [1, 2, 3], price * price * X <= np.array([[3, 5, 7], [9, 9, 9]])]
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply([3, 2, 4], X[0])) + 7), rows)


def quadratic_host():
    x = cp.Variable(3, bounds=[-1, cp.Parameter(value=0.7)])
    cost = cp.quad_form(x, np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]])) + cp.sum_squares(x - 3)
    return cp.Problem(cp.Minimize(cost), [cp.sum(x) >= 1, x[0] - x[1] == 0.2])


def conic_host():
    X, t = cp.Variable((2, 2)), cp.Variable(2)
    rows = [cp.SOC(t, X - np.array([[1, 2], [3, 4]])), cp.norm(X[0]) <= 1, X[1] <= 1]
    return cp.Problem(cp.Minimize(t[0] + 2 * t[1]), rows)


def structured_host():
    S, D = cp.Variable((2, 2), symmetric=True), cp.Variable((2, 2), diag=True)
    cost = cp.sum_squares(S - np.array([[1, 2], [4, 3]])) + cp.sum_squares(D - 2)
    return cp.Problem(cp.Minimize(cost), [cp.trace(S + D) <= 1])


def numbers(value):
    parts = value if isinstance(value, list) else [value]
    return np.concatenate([np.ravel(p.toarray() if hasattr(p, "toarray") else p) for p in parts])


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("build", [linear_host, quadratic_host, conic_host, structured_host])
def test_values_and_duals_match_cvxpy(build, solver):
    ours, theirs = build(), build()
    theirs.solve(solver="CLARABEL", ignore_dpp=True)
    result = solve(ours, solver=solver)
    assert result.status == ours.status == "optimal"
    assert result.objective == pytest.approx(theirs.value, abs=1e-5)
    assert ours.value == pytest.approx(theirs.value, abs=1e-5)
    for mine, other in zip(ours.variables(), theirs.variables(), strict=True):
        np.testing.assert_allclose(numbers(mine.value), numbers(other.value), atol=1e-3)
    for mine, other in zip(ours.constraints, theirs.constraints, strict=True):
        np.testing.assert_allclose(numbers(mine.dual_value), numbers(other.dual_value), atol=1e-3)


@pytest.mark.parametrize("solver", [None, "SCIPY", "HIGHS", "SCIP"])
def test_integer_host(solver):
    if solver and solver not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")
    z, k, y = cp.Variable((2, 2), boolean=True), cp.Variable(integer=True), cp.Variable()
    cost = cp.square(k - 2.6) + cp.abs(y - k) + cp.sum(cp.multiply(np.array([[1, -2], [3, 4]]), z))
    problem = cp.Problem(cp.Minimize(cost + 7), [y <= 2.1])
    result = solve(problem, solver=solver)
    assert result.status == "optimal"
    assert problem.value == pytest.approx(5.36, abs=1e-3)
    for variable, value in ((z, [[0, 1], [0, 0]]), (k, 2), (y, 2)):
        np.testing.assert_allclose(variable.value, value, atol=1e-3)


def test_cones_approximated_by_tangents_have_no_duals():
    problem = conic_host()
    assert solve(problem, solver="SCIPY").objective == pytest.approx(conic_host().solve(), rel=1e-4)
    assert problem.constraints[0].dual_value == [None, None]


def test_chance_duals_take_the_rows_shapes():
    x, xi = cp.Variable((1, 2)), Uncertain(np.arange(1.0, 11))
    chance = ChanceConstraint([xi <= x[:, :1], xi <= 100 + x[0, 1]], risk=0.2, ball=BALL)
    solve(cp.Problem(cp.Minimize(3 * x[0, 0]), [chance, x >= 0]), method="cvar")
    first, second = chance.dual_value
    np.testing.assert_allclose(first, [[3.0]], atol=1e-6, strict=True)
    assert second == pytest.approx(0, abs=1e-6)


def test_no_objective_and_no_variables():
    problem, x, _ = toy()
    assert solve(cp.Problem(cp.Minimize(0), problem.constraints)).status == "optimal"
    assert x.value >= 9.5 - 1e-6
    for limit, status in ((20, "optimal"), (5, "infeasible")):
        problem, *_ = toy(x=cp.Constant(limit))
        assert solve(problem, method="cvar").status == problem.status == status
        plain = reformulate(problem, method="cvar")
        plain.solve(solver="SCIPY")
        assert plain.status == status


def test_no_answer_outlives_a_solve_without_a_decision():
    x, cap = cp.Variable(), cp.Parameter(value=20.0)
    problem, _, chance = toy(x <= cap, x=x)
    x.value = 3.0
    assert solve(problem, time_limit=0).status == "unknown"
    assert (x.value, problem.status) == (None, None)
    solve(problem)
    assert solve(problem, time_limit=0).status == "unknown"
    assert (x.value, problem.value, problem.status) == (None, None, None)
    solve(problem)
    cap.value = 5.0
    solve(problem)
    assert (x.value, chance.dual_value, problem.constraints[1].dual_value) == (None, None, None)
    assert (problem.status, problem.value) == ("infeasible", np.inf)


@pytest.mark.parametrize("method", ["cvar", "exact"])
def test_convex_terms(method):
    y, xi = cp.Variable(2), Uncertain(np.arange(1.0, 11))
    chance = ChanceConstraint([xi + cp.norm(y) <= cp.minimum(12, 20 - y[0])], risk=0.2, ball=BALL)
    problem = cp.Problem(cp.Maximize(3 * y[0] + 4 * y[1]), [chance])
    expected = 5 * (12 - {"cvar": 9.75, "exact": 9.5}[method])
    assert solve(problem, method=method).objective == pytest.approx(expected, rel=1e-4)
    assert reformulate(problem, method="cvar").solve() == pytest.approx(11.25, rel=1e-5)


def test_risk_is_that_of_the_convex_term_and_not_of_its_slack_column():
    y, xi = cp.Variable(), Uncertain(np.arange(1.0, 11))
    chance = ChanceConstraint([xi + cp.abs(y) <= 21], risk=0.2, ball=BALL)
    result = solve(cp.Problem(cp.Minimize(cp.square(y - 1)), [chance]), method="cvar")
    assert result[chance].worst_case_risk == pytest.approx(0.05 / 10, rel=1e-3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_copies_solve_on_their_own(clone):
    problem, x, _ = toy()
    other = clone(problem)
    assert solve(other, method="cvar")[other.constraints[0]].radius == 0.05
    assert other.value == pytest.approx(9.75)
    assert x.value is None


def test_reformulate_takes_any_cone_and_structured_variables():
    S, xi = cp.Variable((2, 2), PSD=True), Uncertain(np.arange(1.0, 11))
    chance = ChanceConstraint([xi <= S[0, 1] / 4 + 3 * S[1, 0] / 4], risk=0.2, ball=BALL)
    problem = cp.Problem(cp.Minimize(cp.trace(S)), [chance, cp.exp(S[0, 0] - 10) <= 5])
    assert reformulate(problem, method="cvar").solve("CLARABEL") == pytest.approx(19.5, rel=1e-5)
    assert problem.constraints[0] is chance


def test_reformulation_refuses_a_parameter_that_it_froze():
    x, shift, price = cp.Variable(), cp.Parameter(value=1.0), cp.Parameter(value=1.0)
    chance = ChanceConstraint([Uncertain(np.arange(1.0, 11)) + 1 <= shift * x], risk=0.2, ball=BALL)
    plain = reformulate(cp.Problem(cp.Minimize(price * x), [chance]), method="cvar")
    assert plain.solve("HIGHS") == pytest.approx(10.75)
    price.value = 2.0
    assert plain.solve("HIGHS") == pytest.approx(21.5)
    shift.value = 2.0
    with pytest.raises(ccopt.ModelError, match="Call `reformulate` again"):
        plain.solve("HIGHS")
