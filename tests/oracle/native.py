"""Build a described model in each front end, as a user of that library would write it."""

from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import ccopt
import ccopt.cvxpy
import ccopt.pyomo
from oracle.description import Chance, Model


def _ball(chance: Chance) -> ccopt.Wasserstein:
    return ccopt.Wasserstein(radius=chance.radius, p=chance.p, norm=chance.norm, scale=chance.scale)


class CvxpyModel:
    named_solver = "SCIPY"

    def __init__(self, model: Model) -> None:
        integer = (np.array(model.integers),) if model.integers else False
        x = self.x = cp.Variable(model.size, integer=integer, name="x")
        host = [x[j] >= model.lower[j] for j in np.flatnonzero(np.isfinite(model.lower))]
        host += [x[j] <= model.upper[j] for j in np.flatnonzero(np.isfinite(model.upper))]
        for row in model.rows:
            body = row.coefficients @ x
            host.append(body == row.limit if row.equality else body <= row.limit)
        if model.ellipsoid is not None:
            host.append(cp.norm(x / model.ellipsoid) <= 1)
        cost = model.cost @ x
        if model.quadratic is not None:
            cost += model.quadratic @ cp.square(x)
        self.chances = [self._chance(chance, f"limit{i}") for i, chance in enumerate(model.chances)]
        objective = cp.Maximize(-cost) if model.maximise else cp.Minimize(cost)
        self.model = cp.Problem(objective, host + self.chances)

    def _chance(self, chance: Chance, name: str) -> Any:
        xi = ccopt.cvxpy.Uncertain(chance.samples, weights=chance.weights)
        rows = [
            (a0 + a1 @ self.x if a1.any() else a0) @ xi <= b0 + b1 @ self.x
            for a0, a1, b0, b1 in zip(chance.a0, chance.a1, chance.b0, chance.b1, strict=True)
        ]
        return ccopt.cvxpy.ChanceConstraint(rows, risk=chance.risk, ball=_ball(chance), name=name)

    def solve(self, **options: Any) -> Any:
        return ccopt.cvxpy.solve(self.model, **options)

    def reformulate(self, method: str) -> cp.Problem:
        return ccopt.cvxpy.reformulate(self.model, method=method)

    @staticmethod
    def solve_plain(problem: cp.Problem) -> float:
        """The optimal value by the modelling library alone."""
        return problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7)

    def decision(self) -> np.ndarray | None:
        return self.x.value


class PyomoModel:
    named_solver = "highs"

    def __init__(self, model: Model) -> None:
        m = self.model = pyo.ConcreteModel()
        m.x = pyo.Var(range(model.size), bounds=lambda _, j: (model.lower[j], model.upper[j]))
        for j in model.integers:
            m.x[j].domain = pyo.Integers
        m.host = pyo.ConstraintList()
        for row in model.rows:
            body = self._linear(row.coefficients)
            m.host.add(body == row.limit if row.equality else body <= row.limit)
        if model.ellipsoid is not None:
            m.host.add(sum((m.x[j] / width) ** 2 for j, width in enumerate(model.ellipsoid)) <= 1)
        cost = self._linear(model.cost)
        if model.quadratic is not None:
            cost += sum(q * m.x[j] ** 2 for j, q in enumerate(model.quadratic.tolist()) if q)
        sense = pyo.maximize if model.maximise else pyo.minimize
        m.cost = pyo.Objective(expr=-cost if model.maximise else cost, sense=sense)
        self.chances = [self._chance(chance, i) for i, chance in enumerate(model.chances)]

    def _linear(self, coefficients: np.ndarray) -> Any:
        return sum(c * self.model.x[j] for j, c in enumerate(coefficients.tolist()) if c)

    def _chance(self, chance: Chance, number: int) -> Any:
        xi = ccopt.pyomo.Uncertain(chance.samples, weights=chance.weights)
        self.model.add_component(f"xi{number}", xi)
        rows = [
            sum((a + self._linear(a1[j])) * xi[j] for j, a in enumerate(a0.tolist()))
            <= float(b0) + self._linear(b1)
            for a0, a1, b0, b1 in zip(chance.a0, chance.a1, chance.b0, chance.b1, strict=True)
        ]
        constraint = ccopt.pyomo.ChanceConstraint(rows, risk=chance.risk, ball=_ball(chance))
        self.model.add_component(f"limit{number}", constraint)
        return constraint

    def solve(self, **options: Any) -> Any:
        return ccopt.pyomo.solve(self.model, **options)

    def reformulate(self, method: str) -> Any:
        return ccopt.pyomo.reformulate(self.model, method=method)

    @staticmethod
    def solve_plain(model: Any) -> float:
        """The optimal value by the modelling library alone."""
        pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 1e-7})
        return pyo.value(next(model.component_data_objects(pyo.Objective, active=True)))

    def decision(self) -> np.ndarray | None:
        values = [variable.value for variable in self.model.x.values()]
        return None if all(value is None for value in values) else np.array(values, dtype=float)


FRONT_ENDS: dict[str, type[CvxpyModel] | type[PyomoModel]] = {
    "cvxpy": CvxpyModel,
    "pyomo": PyomoModel,
}
