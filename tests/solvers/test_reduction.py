"""A reduced model's answer meets the optimality conditions of the whole one."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, diags_array

from ccopt.program.cones import Cones
from ccopt.program.host import Host
from ccopt.solvers.clarabel import Clarabel
from ccopt.solvers.interface import Ending, Request
from ccopt.solvers.reduction import reduced

REQUEST = Request(math.inf, 0.0)


def padded_host(seed):
    """Twelve decisions; their decaying sums; four squared mixtures; a used and an idle norm."""
    random, matrix = np.random.default_rng(seed), np.zeros((20, 30))
    matrix[:12, :12], matrix[:12, 12:24] = np.tril(0.9 ** (np.c_[:12] - np.r_[:12])), -np.eye(12)
    matrix[12:16, :12], matrix[12:16, 24:28] = random.normal(size=(4, 12)), -np.eye(4)
    matrix[16, 5], matrix[17, [5, 6]] = 2.0, [1.0, -1.0]  # These fix two decisions in turn.
    matrix[18, 12:24] = random.normal(size=12)  # The last row is empty.
    limits = np.r_[random.normal(size=18) / 10, 0, 0]
    lower, upper = np.r_[-np.ones(24), np.full(4, -np.inf), 0, 0], np.r_[np.ones(24), [np.inf] * 6]
    lower[9] = upper[9] = 0.3
    return Host(
        np.r_[random.normal(size=28), 1, 0],
        lower,
        upper,
        np.zeros(30, dtype=bool),
        csr_array(matrix),
        np.r_[limits[:18], -np.inf, 0],
        limits,
        1.5,
        csr_array(diags_array(np.r_[np.zeros(24), np.ones(4), 0, 0])),
        Cones(csr_array(np.eye(30)[[28, 0, 5, 29, 1, 2]]), np.zeros(6), np.array([3, 3])),
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_point_and_duals_are_those_of_the_whole_model(seed):
    host = padded_host(seed)
    smaller, restore = reduced(host)
    assert smaller.size == 22 and len(smaller.cones.sizes) == 1
    assert smaller.matrix.nnz < host.matrix.nnz / 2
    whole, found = Clarabel().solve(host, REQUEST), Clarabel().solve(smaller, REQUEST)
    x, duals = restore(found.x, found.duals)
    assert host.objective(x) == pytest.approx(whole.bound) == found.bound
    levels, (heads, norms) = host.matrix @ x, host.cones.sides(x)
    assert (host.row_lower - 1e-8 <= levels).all() and (levels <= host.row_upper + 1e-8).all()
    assert (heads >= norms - 1e-8).all()
    forces = duals.rows @ host.matrix + duals.bounds + duals.cones @ host.cones.matrix
    np.testing.assert_allclose(forces, host.gradient(x), atol=1e-7)
    np.testing.assert_allclose(duals.rows[:19], whole.duals.rows[:19], atol=1e-4)


@pytest.mark.parametrize("row", [16, 19])
def test_a_broken_row_is_not_dropped(row):
    host = padded_host(0)
    lower, upper = host.row_lower.copy(), host.row_upper.copy()
    lower[row] = upper[row] = 5.0
    smaller, _ = reduced(replace(host, row_lower=lower, row_upper=upper))
    assert Clarabel().solve(smaller, REQUEST).ending is Ending.INFEASIBLE
