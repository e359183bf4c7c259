"""Labels past the first operator: matched where the operator is ours, else checked for order."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from ccopt import SampleError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, DecisionRule, Expectation, Uncertain, solve

TABLE = pd.DataFrame([[1.0, 10, 100]] * 20, columns=list("abc"))
W = pd.Series({"c": 1.0, "a": 3, "b": 2})  # By label TABLE @ W is 123, and by position 231.
A = pd.DataFrame(np.array([W, [0, 1, 0]]), ["east", "west"], W.index)  # Gives 123 and 1.
SIDES = pd.Series({"west": 2.0, "east": 1})
ZERO = cp.Variable(3, bounds=[0, 0])


def top(expression):
    t = cp.Variable()
    chance = ChanceConstraint([expression <= t], risk=0.1, ball=Wasserstein(0))
    return solve(cp.Problem(cp.Minimize(t), [chance]), method="cvar").objective


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda xi: xi @ A.T @ SIDES, 125),
        (lambda xi: xi @ A.T - SIDES, 122),
        (lambda xi: (xi @ A.T - xi @ A[::-1].T) @ SIDES + 1, 1),
        (lambda xi: (xi - A)[0] @ W, 109),
        (lambda xi: (xi - A).T[:, 1] @ W, 120),
        (lambda xi: cp.sum((xi - A).T @ SIDES), 325),
        (lambda xi: xi[1:] - xi[:-1], 90),
        (lambda xi: xi[:] @ W, 231),
    ],
)
def test_products_broadcasts_and_rows_keep_their_labels(build, value):
    assert top(build(Uncertain(TABLE))) == approx(value, abs=1e-4)


def test_a_quadratic_form_in_a_table():
    xi, matrix = Uncertain(TABLE), pd.DataFrame(np.diag([3.0, 2, 1]), TABLE.columns, TABLE.columns)
    assert Expectation(xi @ matrix @ xi).value == approx(10203)


FORMS = [
    (lambda xi, w: -((ZERO - xi) @ w), 123),
    (lambda xi, w: cp.sum(cp.multiply(w, xi)), 123),
    (lambda xi, w: cp.pos(xi) @ w, 123),
    (lambda xi, w: cp.matmul(xi, w), 123),
    (lambda xi, w: cp.vdot(cp.Constant(w), xi), 123),
    (lambda xi, w: cp.maximum(w, xi)[0], 3),
    (lambda xi, w: xi - (ZERO + w), 99),
    (lambda xi, w: cp.abs(ZERO + xi) / w, 100),
    (lambda xi, w: cp.cumsum(xi) @ w, 136),
    (lambda xi, w: cp.sum(np.zeros((2, 3)) + ZERO + xi, axis=0) @ w, 246),
    (lambda xi, w: cp.pos(np.zeros((2, 3)) + xi).T[:, 0] @ w, 123),
]


@pytest.mark.parametrize(("build", "value"), FORMS)
def test_a_series_in_the_samples_order(build, value):
    ordered = W[TABLE.columns]
    for w in (ordered, ordered.rename(str.upper), W[TABLE.columns].to_numpy()):
        assert top(build(Uncertain(TABLE), w)) == approx(value, abs=1e-4)


@pytest.mark.parametrize("build", [build for build, _ in FORMS])
def test_a_series_in_another_order_is_refused(build):
    with pytest.raises(SampleError, match=r"different orders.*samples\.columns.*to_numpy"):
        top(build(Uncertain(TABLE), W))


def test_tables_columns_terms_and_equalities():
    xi, units = Uncertain(TABLE), pd.DataFrame({"price": W, "kind": "gas"})
    capitals = (1 * W).rename(str.upper)
    balance = DecisionRule(xi, 3) == cp.multiply(W, xi)
    for use in (
        lambda: top(cp.pos(xi) @ A.T),
        lambda: top(cp.matmul(A, xi)),
        lambda: top(cp.pos(xi) @ units["price"]),
        lambda: top(cp.pos(xi) @ capitals),
        lambda: Expectation(cp.pos(xi) @ W),
        lambda: solve(cp.Problem(cp.Minimize(0), [balance])),
    ):
        with pytest.raises(SampleError, match="different orders"):
            use()


@pytest.mark.parametrize(
    "operand", [lambda: 2 * W, lambda: W.astype(int), lambda: A.iloc[0], W.to_xarray]
)
def test_an_operand_that_no_variable_holds(operand):
    with pytest.raises(SampleError, match="different orders"):
        top(cp.pos(Uncertain(TABLE)) @ operand())


def test_position_can_be_asked_for():
    xi = Uncertain(TABLE)
    for w in (W.to_numpy(), W.values, list(W)):
        assert top(cp.pos(xi) @ w) == approx(231, abs=1e-4)
    assert top(cp.pos(xi[:]) @ W) == approx(231, abs=1e-4)
    assert top(ZERO[:2] + xi[["b", "c"]] - xi[["a", "b"]]) == approx(90, abs=1e-4)


@pytest.mark.parametrize(
    "build", [lambda u, v: ZERO + u - v, lambda u, v: cp.pos(u) - v, lambda u, v: u - (ZERO + v)]
)
def test_two_uncertains(build):
    u, v = Uncertain(TABLE), Uncertain(TABLE[W.index])
    with pytest.raises(SampleError, match=r"'[abc]' stands in different places"):
        top(build(u, v))
    assert top(build(u, v[list("abc")])) == approx(0, abs=1e-4)
    assert top(build(u, v[:])) == approx(90, abs=1e-4)
