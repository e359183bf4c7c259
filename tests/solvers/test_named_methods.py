"""Whole solves through named solvers that are inexact, or that print few digits."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx
from solvers.hosts import named

import ccopt
import ccopt.cvxpy
import ccopt.pyomo

SAMPLES = np.random.default_rng(0).normal([1.2, 1.5], [0.2, 0.5], (12, 2))
OPTIONS = {"risk": 0.25, "ball": ccopt.Wasserstein(0.01)}


def solve_yields(name, **options):
    """The cheapest amounts whose uncertain yield is at least 40, under a Euclidean ball."""
    if name.isupper():
        x = cp.Variable(2, bounds=[0, 90])
        chance = ccopt.cvxpy.ChanceConstraint([ccopt.cvxpy.Uncertain(SAMPLES) @ x >= 40], **OPTIONS)
        return ccopt.cvxpy.solve(cp.Problem(cp.Minimize(cp.sum(x)), [chance]), **options)
    model = pyo.ConcreteModel()
    x = model.x = pyo.Var([0, 1], bounds=(0, 90))
    xi = model.xi = ccopt.pyomo.Uncertain(SAMPLES)
    model.chance = ccopt.pyomo.ChanceConstraint(expr=xi[0] * x[0] + xi[1] * x[1] >= 40, **OPTIONS)
    model.cost = pyo.Objective(expr=x[0] + x[1])
    return ccopt.pyomo.solve(model, **options)


@pytest.mark.parametrize("name", ["glpk", "cbc", "scip_direct", "SCIP", "GLPK_MI", "CBC"])
@pytest.mark.parametrize("method", ["cvar", "bonferroni", "refine", "exact"])
def test_every_method_ends_as_with_the_built_in_solvers(name, method):
    named(name)
    result = solve_yields(name, method=method, solver=name, time_limit=60)
    built_in = solve_yields(name, method=method)
    assert "time limit" not in result.message
    assert result.status == built_in.status
    assert result.objective == approx(built_in.objective, rel=2e-4)


def covering(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(0, 1, (20, 30)) * 10 ** rng.uniform(-1, 1, 30)
    x, cost = cp.Variable(30, nonneg=True), 10 ** rng.uniform(-1, 2, 30)
    need = ccopt.cvxpy.Uncertain(rng.normal(10, 2, (30, 20)))
    chance = ccopt.cvxpy.ChanceConstraint([matrix @ x >= need], **OPTIONS)
    return cp.Problem(cp.Minimize(cost @ x), [chance])


def test_scs_is_accurate_by_default():
    assert ccopt.cvxpy.solve(covering(3), method="cvar", solver="SCS").status == "optimal"


@pytest.mark.parametrize(("name", "options"), [("SCS", {}), ("SCS", {"eps": 1e-4}), ("OSQP", {})])
def test_first_order_solver_claims_nothing_false(name, options):
    problem = covering(3)
    best = ccopt.cvxpy.solve(problem, method="cvar").objective
    result = ccopt.cvxpy.solve(problem, method="cvar", solver=name, solver_options=options)
    assert result.bound is None or result.bound <= best * (1 + 1e-7)
    assert result.status != "optimal" or result.objective == approx(best, rel=1e-4)
