"""A capped quantity is the lesser of each sample and its cap, for new samples too."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pytest import approx

import ccopt.cvxpy
import ccopt.pyomo
from ccopt import InputError, Wasserstein

SAMPLES = pd.DataFrame({"a": np.arange(1.0, 11), "b": np.arange(1.0, 11)})
CAP = {"b": 4, "a": None}
CHANCE = {"risk": 0.2, "ball": Wasserstein(0)}


def in_cvxpy():
    xi, x = ccopt.cvxpy.Uncertain(SAMPLES, cap=CAP), cp.Variable()
    safe = ccopt.cvxpy.ChanceConstraint([2 * xi["a"] + xi["b"] <= x], **CHANCE)
    return xi, lambda: ccopt.cvxpy.solve(cp.Problem(cp.Minimize(x), [safe]))


def in_pyomo():
    m = pyo.ConcreteModel()
    m.xi, m.x = ccopt.pyomo.Uncertain(SAMPLES, cap=CAP, index=["b", "a"]), pyo.Var()
    m.safe = ccopt.pyomo.ChanceConstraint([2 * m.xi["a"] + m.xi["b"] <= m.x], **CHANCE)
    m.cost = pyo.Objective(expr=m.x)
    return m.xi, lambda: ccopt.pyomo.solve(m)


@pytest.mark.parametrize("build", [in_cvxpy, in_pyomo])
def test_old_and_new_samples_are_cut_off(build):
    xi, solve = build()
    result = solve()
    assert result.objective == approx(2 * 8 + 4)
    new = pd.DataFrame({"b": [100.0, 100, 0], "a": [7.0, 9, 9]})
    assert result.constraints[0].validate(new).failures == 1
    xi.update(3 * SAMPLES)
    assert solve().objective == approx(2 * 24 + 4)


@pytest.mark.parametrize("cap", [-np.inf, np.nan, [1, 2, 3], "high"])
def test_a_bad_cap_is_refused(cap):
    with pytest.raises(InputError, match=r"[Cc]ap"):
        ccopt.cvxpy.Uncertain(SAMPLES, cap=cap)
