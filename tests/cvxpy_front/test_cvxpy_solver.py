"""Named solvers, on hosts whose answers are known by hand."""

import math
import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import csr_array

import ccopt
from ccopt.cvxpy.solver import NamedSolver
from ccopt.program.host import Cones, Host
from ccopt.solvers.interface import Ending, Request

INF = math.inf
REQUEST = Request(30, 1e-6)

# Minimise 10 - 4a - 2b + c, with 1 <= a + b <= 3.5, c - a = 1, a <= 2 and b >= 0: (2, 1.5, 3).
LINEAR = Host(
    cost=np.array([-4.0, -2, 1]),
    lower=np.array([-INF, 0, -INF]),
    upper=np.array([2, INF, INF]),
    integer=np.zeros(3, dtype=bool),
    matrix=csr_array([[1.0, 1, 0], [-1, 0, 1]]),
    row_lower=np.array([1.0, 1]),
    row_upper=np.array([3.5, 1]),
    offset=10.0,
)


def named(name, options=None):
    if name not in cp.installed_solvers():
        pytest.skip(f"{name} is not installed")
    return pickle.loads(pickle.dumps(NamedSolver(name.lower(), options or {})))


@pytest.mark.parametrize("name", ["SCIPY", "HIGHS", "CLARABEL", "SCIP"])
def test_linear_values_and_duals(name):
    solution = named(name).solve(LINEAR, REQUEST)
    assert solution.ending is Ending.OPTIMAL
    np.testing.assert_allclose(solution.x, [2, 1.5, 3], atol=1e-6)
    if name == "SCIP" and solution.duals is None:
        return  # Its duals for bounds are wrong, so they must be withheld or right.
    np.testing.assert_allclose(solution.duals.rows, [-2, 1], atol=1e-6)
    np.testing.assert_allclose(solution.duals.bounds, [-1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("name", ["SCIPY", "HIGHS", "SCIP"])
def test_integer_bound_includes_the_offset(name):
    solution = named(name).solve(replace(LINEAR, integer=np.array([False, True, False])), REQUEST)
    np.testing.assert_allclose(solution.x, [1.5, 2, 2.5], atol=1e-6)
    assert solution.bound == pytest.approx(2.5)


@pytest.mark.parametrize("name", ["SCIPY", "HIGHS", "CLARABEL", "SCIP"])
def test_endings(name):
    infeasible = replace(LINEAR, lower=np.array([0, 5, 0]))
    assert named(name).solve(infeasible, REQUEST).ending is Ending.INFEASIBLE
    unbounded = replace(LINEAR, row_upper=np.array([INF, 1]))
    assert named(name).solve(unbounded, REQUEST).ending is Ending.UNBOUNDED


def test_cones_and_their_duals():
    # Minimise c + b, with c >= ‖(3, 4)‖ and b >= |-2|.
    matrix = csr_array(([1.0, 1.0], ([0, 3], [2, 1])), shape=(5, 3))
    cones = Cones(matrix, np.array([0.0, 3, 4, 0, -2]), np.array([3, 2]))
    free = np.full(2, INF)
    host = replace(LINEAR, cost=np.array([0.0, 1, 1]), row_lower=-free, row_upper=free, cones=cones)
    solution = named("CLARABEL").solve(host, REQUEST)
    np.testing.assert_allclose(solution.x[1:], [2, 5], atol=1e-6)
    np.testing.assert_allclose(solution.duals.cones, [1, -0.6, -0.8, 1, 1], atol=1e-5)


@pytest.mark.parametrize("name", ["SCIPY", "HIGHS", "SCIP"])
def test_timeout_without_an_incumbent_gives_no_point(name):
    weights = np.random.default_rng(0).integers(1, 100, (6, 50)).astype(float)
    halves, ones = weights.sum(axis=1) // 2, np.ones(50)
    market_split = Host(ones, 0 * ones, ones, ones > 0, csr_array(weights), halves, halves)
    solution = named(name).solve(market_split, Request(0.02, 1e-4))
    assert solution.ending is Ending.STOPPED
    assert solution.x is None


def test_refusals():
    with pytest.raises(ccopt.SolverError, match="no solver 'NOPE'"):
        NamedSolver("NOPE")
    with pytest.raises(ccopt.SolverError, match="mixed-integer solver"):
        named("CLARABEL").solve(replace(LINEAR, integer=np.ones(3, dtype=bool)), REQUEST)
    with pytest.raises(ccopt.SolverError, match="no_such_option"):
        named("HIGHS", {"no_such_option": 1}).solve(LINEAR, REQUEST)
