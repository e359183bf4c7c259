"""Mistakes in a CVXPY model get an error that names the place and the remedy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain, reformulate, solve

BALL = ccopt.Wasserstein(radius=0.05)
xi = Uncertain(np.random.default_rng(0).normal(size=(20, 2)), name="wind")
x = cp.Variable(2, name="x")


def problem_with(row, *others, cost=None):
    chance = ChanceConstraint({"limit": row}, risk=0.2, ball=BALL, name="safe")
    return cp.Problem(cp.Minimize(cp.sum(x) if cost is None else cost), [chance, *others])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (cp.norm(xi) + x[0] <= 1, "limit of safe .* nonlinear function of the uncertainty"),
        (cp.abs(xi @ x) >= 1, r"safe is not convex in the uncertainty: abs\(wind @ x\) .* sign"),
        (cp.abs(cp.abs(xi[0]) - x[0]) <= 1, r"abs\(wind\[0\]\) has the wrong sign"),
        (x[0] * cp.abs(xi[0]) <= 1, "multiplies a nonlinear function"),
        (cp.sum_squares(xi - x) <= 1, "only be a summand of an Expectation"),
        (cp.abs(xi[0] + cp.norm(x)) <= 1, "wrong side"),
        (cp.norm1(np.ones((13, 2)) @ xi) <= x[0], "sums 13 maxima"),
        (xi[0] * xi[1] <= x[0], "multiplies two uncertain terms"),
        ((xi @ x) * x[0] <= 1, "multiplies two decision terms"),
        (x[0] * x[1] <= xi[0], "multiplies two decision terms"),
        (x[0] / xi[0] <= 1, "divides by"),
        (xi[0] <= cp.norm(x), "limit of safe .* wrong side"),
        (xi[0] + cp.min(x) <= 1, "wrong side"),
        (xi[0] * cp.norm(x) <= 1, "is uncertain"),
        (xi[0] + cp.sqrt(cp.norm(x)) <= 1, "not a real convex or concave"),
        (xi[0] + cp.real(cp.Variable(complex=True)) <= 1, "is complex"),
        (xi <= x + cp.Parameter(name="cap"), "Parameter cap has no value"),
        (xi <= x + np.inf, "NaN or infinite"),
        (x <= 1, "mentions no Uncertain"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows(row, message):
    with pytest.raises(ccopt.ModelError, match=message):
        solve(problem_with(row))
    assert x.value is None


@pytest.mark.parametrize(
    ("row", "message"),
    [(xi @ x == 1, "ordinary constraint"), (x == 1, "inequality"), (True, "bool"), ([], "one row")],
    ids=["uncertain equality", "equality", "bool", "empty"],
)
def test_rows_that_are_not_inequalities(row, message):
    with pytest.raises(ccopt.ModelError, match=message):
        problem_with(row)


@pytest.mark.parametrize(
    ("others", "cost", "message"),
    [
        ([xi @ x <= 1], None, "wind appears in the ordinary constraint at position 1"),
        ([], xi @ x, "wind appears in the objective"),
        ([cp.norm(x) >= 1], None, "not convex"),
        ([x <= cp.Parameter(name="cap")], None, "Parameter cap has no value"),
        ([x <= cp.Variable() * np.inf], None, "infinite coefficient"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_hosts(others, cost, message):
    with pytest.raises(ccopt.ModelError, match=message):
        solve(problem_with(xi <= x, *others, cost=cost))


@pytest.mark.parametrize("options", [{}, {"solver": "SCIPY"}, {"qcp": True}, {"gp": True}], ids=str)
def test_cvxpy_cannot_ignore_the_constraint(options):
    with pytest.raises(ccopt.ModelError, match=r"solve\(problem\).*reformulate"):
        problem_with(xi <= x).solve(**options)


def test_pandas_on_the_left():
    series = pd.Series([1.0, 2.0])
    for left in (series, pd.DataFrame(np.eye(2))):
        with pytest.raises(ccopt.InputError, match=r"to_numpy\(\) @ wind"):
            left @ xi
    y = cp.Variable(2)
    plain = solve(problem_with(series.to_numpy() - xi <= y, cost=cp.sum(y))).objective
    assert solve(problem_with(series - xi <= y, cost=cp.sum(y))).objective == pytest.approx(plain)


def test_transposed_samples():
    wide, y = Uncertain(np.ones((24, 500))), cp.Variable(24)
    for use in (lambda: wide @ y, lambda: np.ones(24) @ wide, lambda: wide <= y, lambda: wide - y):
        with pytest.raises(ccopt.SampleError, match=r"\(24, 500\).*\(24,\).*Rows are samples"):
            use()
    chance = ChanceConstraint([wide[-24:] <= y], risk=0.2, ball=BALL)
    with pytest.warns(ccopt.CcoptWarning, match="476 of the columns are unused") as caught:
        reformulate(cp.Problem(cp.Minimize(0), [chance]), method="cvar")
    assert caught[0].filename == __file__


def test_warning_about_risk_points_at_the_caller():
    with pytest.warns(ccopt.CcoptWarning, match="reliability") as caught:
        ChanceConstraint([xi <= x], risk=0.95)
    assert caught[0].filename == __file__


def test_indexing():
    table = Uncertain(pd.DataFrame(np.ones((3, 3)), columns=["a", "b", "b"]))
    assert len(list(table)) == 3
    for key, message in (("c", "no columns named 'c'"), ("b", "2 columns"), (3, "no entry 3")):
        with pytest.raises(ccopt.InputError, match=message):
            table[key]


def test_columns_named_by_numbers():
    by_bus = Uncertain(pd.DataFrame(np.ones((3, 2)), columns=[1, 303]))
    for key in (1, 303, [0, 1]):
        with pytest.raises(ccopt.InputError, match=r"xi\.column\("):
            by_bus[key]
    rows = [by_bus.column(1) + 2 * by_bus.column(303) <= 0]
    assert ChanceConstraint(rows, risk=0.1).event().A.tolist() == [[1, 2]]
    in_order = Uncertain(pd.DataFrame(np.ones((3, 2))))
    rows = [in_order[1] <= 0, in_order[np.array([True, False])] <= 0]
    assert ChanceConstraint(rows, risk=0.1).event().A.tolist() == [[0, 1], [1, 0]]


def test_event_needs_values():
    with pytest.raises(ccopt.ModelError, match="Variable x has no value"):
        problem_with(xi <= x).constraints[0].event()
