"""What is particular to solvers that are named through CVXPY."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from solvers.hosts import INF, LINEAR, named

import ccopt
from ccopt.cvxpy.named import NamedSolver
from ccopt.program.cones import Cones
from ccopt.solvers.interface import Request

REQUEST = Request(30, 1e-6)


@pytest.mark.parametrize("name", ["CLARABEL", "SCS"])
def test_cones_and_their_duals(name):
    # Minimise c + b, with c >= ‖(3, 4)‖ and b >= |-2|.
    matrix = csr_array(([1.0, 1.0], ([0, 3], [2, 1])), shape=(5, 3))
    cones = Cones(matrix, np.array([0.0, 3, 4, 0, -2]), np.array([3, 2]))
    free = np.full(2, INF)
    host = replace(LINEAR, cost=np.array([0.0, 1, 1]), row_lower=-free, row_upper=free, cones=cones)
    solution = named(name).solve(host, REQUEST)
    np.testing.assert_allclose(solution.x[1:], [2, 5], atol=1e-6)
    np.testing.assert_allclose(solution.duals.cones, [1, -0.6, -0.8, 1, 1], atol=1e-5)
    assert solution.bound == pytest.approx(17)


def test_refusals():
    with pytest.raises(ccopt.SolverError, match="no solver 'NOPE'"):
        NamedSolver("NOPE")
    with pytest.raises(ccopt.SolverError, match="mixed-integer solver"):
        named("CLARABEL").solve(replace(LINEAR, integer=np.ones(3, dtype=bool)), REQUEST)
    with pytest.raises(ccopt.SolverError, match="no_such_option"):
        named("HIGHS", {"no_such_option": 1}).solve(LINEAR, REQUEST)
