"""One small model in both libraries, whose optimum is known in closed form."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import ccopt
import ccopt.cvxpy as cc
import ccopt.pyomo as cy

VALUES = {"risk": 0.1, "radius": 0.01, "base": 1.0, "gain": 1.0, "price": 1.0}


class Stock:
    """Minimise `price * x`, where `gain * xi["a"] + 2 * base <= x` at the risk and the radius."""

    @staticmethod
    def table(count, seed=0):
        values = np.random.default_rng(seed).normal([0, 100], 1, (count, 2))
        return pd.DataFrame(values, columns=["a", "b"])

    def optimum(self, table):
        """Where `risk * count` is whole: the mean of the tail, and the ball's premium."""
        risk, radius, base, gain, price = (self.parameters[name].value for name in VALUES)
        tail = np.sort(table["a"])[-round(risk * len(table)) :]
        return pytest.approx(price * (gain * (tail.mean() + radius / risk) + 2 * base), rel=1e-5)

    def set(self, **values):
        for name, value in values.items():
            self.parameters[name].value = value

    def solve(self, **options):
        return self.front.solve(self.model, **{"method": "cvar"} | options)


class InCvxpy(Stock):
    front = cc

    def __init__(self):
        self.parameters = p = {k: cp.Parameter(name=k, value=v) for k, v in VALUES.items()}
        self.xi, self.x = cc.Uncertain(self.table(50)), cp.Variable(bounds=[-50, 50])
        row = p["gain"] * self.xi["a"] + 2 * p["base"] <= self.x
        self.chance = cc.ChanceConstraint(row, risk=p["risk"], ball=ccopt.Wasserstein(p["radius"]))
        self.model = cp.Problem(cp.Minimize(p["price"] * self.x), [self.chance])

    def solve_plain(self, plain):
        assert plain.is_dpp()
        return plain.solve(solver="HIGHS")


class InPyomo(Stock):
    front = cy

    def __init__(self):
        self.model = m = pyo.ConcreteModel()
        self.parameters = {k: pyo.Param(mutable=True, initialize=v) for k, v in VALUES.items()}
        for name, parameter in self.parameters.items():
            m.add_component(name, parameter)
        self.xi = m.xi = cy.Uncertain(self.table(50))
        self.x = m.x = pyo.Var(bounds=(-50, 50))
        row = m.gain * m.xi["a"] + 2 * m.base <= m.x
        self.chance = m.cc = cy.ChanceConstraint(row, risk=m.risk, ball=ccopt.Wasserstein(m.radius))
        m.cost = pyo.Objective(expr=m.price * m.x)

    def solve_plain(self, plain):
        pyo.SolverFactory("highs").solve(plain)
        return pyo.value(plain.cost)


@pytest.fixture(params=[InCvxpy, InPyomo], ids=["cvxpy", "pyomo"])
def new_stock(request):
    return request.param


@pytest.fixture
def stock(new_stock):
    return new_stock()


@pytest.fixture
def pyomo_stock():
    return InPyomo()
