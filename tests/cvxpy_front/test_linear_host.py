"""A small linear host is read without CVXPY's compiler, and must come out as it would from that."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import eye_array

from ccopt.cvxpy.host import _Compiler
from ccopt.cvxpy.linear_host import read_linear_host
from ccopt.program.program import Duals

RNG = np.random.default_rng(0)
X = cp.Variable((2, 3), bounds=[-RNG.random((2, 3)), None])
Y, Z, T = cp.Variable(3, nonneg=True), cp.Variable(90, nonpos=True), cp.Variable()


@pytest.mark.parametrize(
    ("objective", "rows"),
    [
        (cp.Minimize(0), []),
        (cp.Maximize(2 * T + 3), [RNG.random((4, 2)) @ X <= Y[None], cp.sum(X, axis=0) == Y + 1]),
        (cp.Minimize(cp.sum(X.T / 3)), [cp.NonNeg(eye_array(3) @ Y - T), cp.Zero(X[:, ::-1] - 2)]),
        (cp.Minimize(T - T), [cp.sum(Z) + Z >= 1, cp.Constant(1) <= 2, cp.vstack([Y, -Y]) >= X]),
    ],
)
def test_it_agrees_with_the_compiler(objective, rows):
    ours, theirs = read_linear_host(objective, rows, [Y, X]), _Compiler(objective, rows, [Y, X])
    theirs = theirs.compiled()
    for name in ("cost", "offset", "lower", "upper", "integer", "row_lower", "row_upper"):
        np.testing.assert_allclose(getattr(ours.host, name), getattr(theirs.host, name))
    np.testing.assert_allclose(ours.host.matrix.toarray(), theirs.host.matrix.toarray())
    np.testing.assert_array_equal(ours.entries.toarray(), theirs.entries.toarray())
    x = RNG.normal(size=ours.host.size)
    duals = Duals(RNG.normal(size=len(ours.host.row_lower)), x, np.zeros(0))
    one, other = ours.solution(x, duals), theirs.solution(x, duals)
    np.testing.assert_equal(one.primal_vars, other.primal_vars)
    np.testing.assert_equal(one.dual_vars, other.dual_vars)


@pytest.mark.parametrize(
    "row",
    [
        cp.abs(T) <= 1,
        T * T <= 1,
        cp.Parameter(value=1) >= T,
        np.nan * T <= 1,
        cp.real(1j * T) <= 1,
        cp.Variable(integer=True) <= T,
        cp.Variable((2, 2), symmetric=True) <= T,
        cp.Variable(bounds=[cp.Parameter(value=0), 1]) <= T,
        cp.SOC(T, Y),
    ],
)
def test_anything_else_is_left_to_the_compiler(row):
    assert read_linear_host(cp.Minimize(T), [row], [T]) is None
