"""Each named solver, on hosts whose answers are known by hand or by enumeration."""

import copy
import time
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array, vstack
from solvers.hosts import INF, INTEGER_SOLVERS, LINEAR, SOLVERS, knapsack, market_split, named

from ccopt.solvers.dialect import Dialect
from ccopt.solvers.interface import Ending, Request

REQUEST = Request(30, 1e-6)
WITHOUT_DUALS = ("scip_direct", "scip_persistent", "CBC", "GLPK_MI")

every_solver = pytest.mark.parametrize("name", SOLVERS)
every_integer_solver = pytest.mark.parametrize("name", INTEGER_SOLVERS)


@every_solver
def test_linear_point_bound_and_duals(name):
    solution = named(name).solve(LINEAR, REQUEST)
    assert solution.ending is Ending.OPTIMAL
    assert solution.x == approx([2, 1.5, 3], abs=1e-6)
    assert solution.bound == approx(2, abs=1e-6)
    if name not in WITHOUT_DUALS:
        assert solution.duals.rows == approx([-2, 1], abs=1e-6)
        assert solution.duals.bounds == approx([-1, 0, 0], abs=1e-6)


@every_solver
def test_infeasible_and_unbounded(name):
    infeasible = replace(LINEAR, lower=np.array([0, 5, 0]), upper=np.full(3, 9))
    assert named(name).solve(infeasible, REQUEST).ending is Ending.INFEASIBLE
    unbounded = replace(LINEAR, row_upper=np.array([INF, 1]))
    assert named(name).solve(unbounded, REQUEST).ending is Ending.UNBOUNDED


@every_integer_solver
@pytest.mark.parametrize("strict", [False, True])
def test_integer_bound_includes_the_offset(name, strict):
    host = replace(LINEAR, integer=np.array([False, True, False]))
    solution = named(name).solve(host, replace(REQUEST, strict=strict))
    assert solution.ending is Ending.OPTIMAL
    assert solution.x == approx([1.5, 2, 2.5], abs=1e-6)
    assert 2.5 - 2e-5 <= solution.bound <= 2.5 + 1e-9


@every_integer_solver
def test_stop_at_the_gap_is_optimal_with_a_true_bound(name):
    stopped_early = False
    for seed, offset in enumerate([0, -300, 1000]):
        host, best = knapsack(seed, offset)
        solution = named(name).solve(host, Request(30, 0.3))
        value = host.objective(solution.x)
        assert solution.ending is Ending.OPTIMAL
        assert value - 0.3 * abs(value) <= solution.bound <= best + 1e-6
        stopped_early |= solution.bound < best - 1e-3
    assert stopped_early


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("HIGHS", {"highs_options": {"mip_rel_gap": 0.4}}),
        ("SCIPY", {"scipy_options": {"mip_rel_gap": 0.4}}),
        ("SCIP", {"limits/gap": 0.4}),
        ("CPLEX", {"cplex_params": {"mip.tolerances.mipgap": 0.4}}),
        ("GUROBI", {"mipgap": 0.4}),
        ("CBC", {"allowableFractionGap": 0.4}),
        ("GLPK_MI", {"mip_gap": 0.4}),
        ("highs", {"mip_rel_gap": 0.4}),
        ("glpk", {"mipgap": 0.4}),
        ("cbc", {"ratio": 0.4}),
        ("cplex_direct", {"mipgap": 0.4}),
        ("gurobi", {"mipgap": 0.4}),
    ],
)
def test_users_gap_wins_and_shows_in_the_bound(name, options):
    host, best = knapsack(1)
    solver = named(name, copy.deepcopy(options))
    solution = solver.solve(host, REQUEST)
    assert solution.ending is Ending.OPTIMAL
    assert solution.bound < best - 1
    assert solver.options == options


def test_no_bound_from_tolerances_that_we_do_not_know():
    solution = named("cbc", {"allowableGap": 100}).solve(knapsack(1)[0], REQUEST)
    assert solution.x is not None
    assert solution.bound is None


@every_integer_solver
def test_time_limit_arrives_and_proves_nothing(name):
    solver, began = named(name), time.monotonic()
    solution = solver.solve(market_split(), Request(0.05, 1e-4))
    assert time.monotonic() - began < 20
    assert solution.ending is Ending.STOPPED
    assert solution.x is None
    assert name in solution.message


@pytest.mark.parametrize("name", ["SCIP", "highs"])
def test_row_without_variables(name):
    def with_empty_row(lower):
        return replace(
            LINEAR,
            matrix=vstack([csr_array((1, 3)), LINEAR.matrix], format="csr"),
            row_lower=np.append(lower, LINEAR.row_lower),
            row_upper=np.append(INF, LINEAR.row_upper),
        )

    assert named(name).solve(with_empty_row(-1), REQUEST).duals.rows == approx([0, -2, 1])
    assert named(name).solve(with_empty_row(1), REQUEST).ending is Ending.INFEASIBLE


@pytest.mark.parametrize(("own", "passed"), [(100, 5), (2, 2)])
def test_shorter_time_limit_holds(own, passed):
    options = Dialect("TimeLimit", "MIPGap").options({"timelimit": own}, Request(5, 0.1), True)
    assert options == {"timelimit": passed, "MIPGap": 0.1}
