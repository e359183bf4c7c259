"""Named solvers of both front ends, and hosts to try them on."""

import math
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

import ccopt
import ccopt.cvxpy.named
import ccopt.pyomo.named
from ccopt.program.host import Host

INF = math.inf

# CVXPY's names are in capitals, and Pyomo's are not. Those that are not installed are skipped.
INTEGER_SOLVERS = [
    *("HIGHS", "SCIPY", "SCIP", "highs", "appsi_highs", "scip_direct", "glpk", "cbc", "appsi_cbc"),
    *("scip_persistent", "CBC", "GLPK_MI", "CPLEX", "cplex_direct", "cplex_persistent"),
    *("appsi_cplex", "GUROBI", "gurobi", "gurobi_direct", "gurobi_persistent", "appsi_gurobi"),
    *("gurobi_direct_v2", "gurobi_persistent_v2"),
]
SOLVERS = [*INTEGER_SOLVERS, "CLARABEL", "SCS", "OSQP", "GLPK"]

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
    module = ccopt.cvxpy.named if name.isupper() else ccopt.pyomo.named
    try:
        return pickle.loads(pickle.dumps(module.NamedSolver(name, options or {})))
    except ccopt.SolverError:
        pytest.skip(f"{name} is not installed")


def knapsack(seed, offset=0.0):
    """A host with 16 binaries, and its optimum by enumeration."""
    rng = np.random.default_rng(seed)
    weights = rng.integers(10, 100, (5, 16)).astype(float)
    cost, room = -weights.mean(axis=0) - rng.uniform(0, 20, 16), weights.sum(axis=1) / 3
    ones = np.ones(16)
    host = Host(cost, 0 * ones, ones, ones > 0, csr_array(weights), room - INF, room, offset)
    points = (np.arange(2**16)[:, None] >> np.arange(16)) & 1
    return host, (points[(points @ weights.T <= room).all(axis=1)] @ cost).min() + offset


def market_split():
    """A host that takes any solver hours (Cornuéjols and Dawande)."""
    weights = np.random.default_rng(0).integers(1, 100, (7, 60)).astype(float)
    halves, ones = weights.sum(axis=1) // 2, np.ones(60)
    return Host(ones, 0 * ones, ones, ones > 0, csr_array(weights), halves, halves)
