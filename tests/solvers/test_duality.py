"""Weak duality gives a true bound from any multipliers, and the optimum from the best."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array
from solvers.hosts import INF, LINEAR, named

from ccopt.program.cones import Cones
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.duality import dual_bound
from ccopt.solvers.interface import Request

BEST = np.array([2, 1.5, 3])


def row_duals(*rows):
    return Duals(np.array(rows, dtype=float), np.zeros(3), np.zeros(0))


def random_host(rng):
    """A boxed host with rows, a cone and a quadratic cost, and its optimum written directly."""
    rows, cone, root = rng.normal(size=(3, 3, 4))
    cost, offset = 3 * rng.normal(size=4), np.array([1.0, 0.3, -0.2])
    x = cp.Variable(4, bounds=[-2, 3])
    levels, entries = rows @ x, cone @ x + offset
    limits = [levels[:2] <= 0.5, levels[1:] >= -0.5, cp.norm(entries[1:]) <= entries[0]]
    objective = cp.Minimize(cost @ x + cp.sum_squares(root @ x) / 2 + 7)
    host = Host(
        *(cost, np.full(4, -2.0), np.full(4, 3.0), np.zeros(4, dtype=bool), csr_array(rows)),
        *(np.array([-INF, -0.5, -0.5]), np.array([0.5, 0.5, INF]), 7.0, csr_array(root.T @ root)),
        Cones(csr_array(cone), offset, np.array([3])),
    )
    return host, cp.Problem(objective, limits).solve(solver="CLARABEL")


@pytest.mark.parametrize("seed", range(8))
def test_any_multipliers_bound_and_the_best_are_tight(seed):
    rng = np.random.default_rng(seed)
    host, best = random_host(rng)
    solution = named("CLARABEL").solve(host, Request(30, 0))
    assert solution.bound == approx(best, abs=1e-6)
    for size in np.geomspace(1e-6, 10, 60):
        x, rows, cones = (
            part + size * rng.normal(size=len(part))
            for part in (solution.x, solution.duals.rows, solution.duals.cones)
        )
        assert dual_bound(host, x, Duals(rows, np.zeros(4), cones)) <= best + 1e-7


def test_residual_along_a_missing_bound_proves_nothing():
    assert dual_bound(LINEAR, BEST, row_duals(-2, 1)) == 2
    assert dual_bound(LINEAR, BEST, row_duals(-2, 1 + 1e-9)) == approx(2, abs=1e-7)
    assert dual_bound(LINEAR, BEST, row_duals(-2, 1 + 1e-5)) is None


def test_small_costs_are_not_taken_for_rounding():
    assert dual_bound(replace(LINEAR, cost=LINEAR.cost * 1e-9), BEST, row_duals(0, 0)) is None


def test_huge_bound_is_no_worse_than_none():
    host = replace(LINEAR, upper=np.array([2, 1e12, 1e12]))
    assert dual_bound(host, BEST, row_duals(-2, 1 + 1e-9)) == approx(2, abs=1e-7)
    assert dual_bound(host, BEST, row_duals(-2, 1 + 1e-5)) < -1e6
