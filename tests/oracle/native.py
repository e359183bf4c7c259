"""Build a described model in each front end, as a user of that library would write it."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.contrib.solver.common.util import NoFeasibleSolutionError

import ccopt
import ccopt.cvxpy
import ccopt.pyomo
from oracle.description import Chance, Measure, Model
from oracle.formulas import CVXPY, NUMPY, SHAPE
from oracle.terms import Term

STYLES = (
    "numbers",
    "parameters",  # Parameters that are set late; in Pyomo, fixed variables and named expressions.
    "cones",  # In Pyomo, a term of an ordinary row is a product of variables, where it can be.
    "series",  # An `Uncertain` per coordinate, each with its samples in another order.
    "frame",  # One labelled `Uncertain`, whose operands list the labels in another order.
)
_MANY = 25  # Decisions, beyond which bounds are not written one by one.


def labelled(chance: Chance) -> pd.DataFrame:
    hours = pd.date_range("2024", periods=len(chance.samples), freq="h")
    return pd.DataFrame(chance.samples, hours, [f"site {j}" for j in range(chance.a0.shape[1])])


def _shuffled(data: Any, seed: int) -> Any:
    return data.sample(frac=1, random_state=seed)


def _box(chance: Chance, place: str) -> tuple[Any, Any] | None:
    """The sides of the support's box that are stated as "bounds", or as the "support"."""
    if (box := chance.support) is None or box.given not in (place, "each"):
        return None
    if box.given == "each":
        return (box.lower, None) if place == "bounds" else (None, box.upper)
    return box.lower, box.upper


def _uncertains(uncertain: Any, chance: Chance, style: str) -> list[Any]:
    bounds = _box(chance, "bounds")
    if style not in ("series", "frame"):
        shape = (-1, *SHAPE) if chance.formula else chance.samples.shape
        return [uncertain(chance.samples.reshape(shape), weights=chance.weights, bounds=bounds)]
    frame = labelled(chance)
    weights = None if chance.weights is None else pd.Series(chance.weights, frame.index)

    def part(name: str | None, seed: int) -> Any:
        own = bounds and tuple(
            None if side is None else pd.Series(side, list(frame))[name or list(frame)[::-1]]
            for side in bounds
        )
        return uncertain(_shuffled(frame[name or list(frame)], seed), weights=weights, bounds=own)

    if style == "frame":
        return [part(None, 0)]
    return [part(name, i) for i, name in enumerate(frame)]


def ball_of(chance: Chance) -> ccopt.Wasserstein:
    support = _box(chance, "support")
    if chance.support is not None and chance.support.C is not None:
        support = ccopt.LinearEvent(chance.support.C, chance.support.d)
    radius = "auto" if chance.is_auto else chance.radius
    return ccopt.Wasserstein(radius, chance.p, chance.norm, chance.scale, support=support)


def _maxima(chance: Chance, excess: Callable[..., Any], library: Any) -> list[Any]:
    """Each written row's largest excess, given one row's and the library's functions."""
    maxima = []
    for rows in chance.written_rows:
        part = chance.with_rows(list(rows))
        if len(rows) == 1:
            maxima.append(excess(part, 0))
        elif len(rows) == 2 and chance.spelling == "abs":
            halves = part.combined(np.array([[0.5, 0.5], [0.5, -0.5]]))
            maxima.append(excess(halves, 0) + getattr(library, "abs", abs)(excess(halves, 1)))
        elif chance.spelling == "minimum":
            maxima.append(-library.minimum(*(-excess(part, k) for k in range(len(rows)))))
        else:
            maxima.append(library.maximum(*(excess(part, k) for k in range(len(rows)))))
    return maxima


def _measure(built: Any, measure: Measure) -> Any:
    loss, names = measure.loss, built.names
    xi = built.uncertain[0] if measure.ball in ("shared", "beside") else built.new_uncertain(loss)
    total = sum(_maxima(loss, partial(built.excess, xi), built.functions))
    if (squares := measure.squares) is not None:
        excesses = (built.excess(xi, squares, k) for k in range(len(squares.b0)))
        total = total + float(measure.curvature) * sum(excess**2 for excess in excesses)
    ball = None if measure.ball == "none" else ball_of(loss)
    ball = built.chances[0] if measure.ball == "shared" else ball
    if loss.risk == 1:
        return names.Expectation(total, ball=ball)
    return names.CVaR(total, risk=loss.risk, ball=ball)


class CvxpyModel:
    named_solver = "SCIPY"
    names, functions = ccopt.cvxpy, cp

    def __init__(self, model: Model, style: str = "numbers") -> None:
        self.style, self._late, self.uncertain = style, [], []
        integer = (np.array(model.integers),) if model.integers else False
        bounds = [model.lower, model.upper] if model.size > _MANY else None
        x = self.x = cp.Variable(model.size, integer=integer, bounds=bounds, name="x")
        host = []
        if bounds is None:
            host += [x[j] >= model.lower[j] for j in np.flatnonzero(np.isfinite(model.lower))]
            host += [x[j] <= model.upper[j] for j in np.flatnonzero(np.isfinite(model.upper))]
        for row in model.rows:
            body, limit = self._plus(row.coefficients @ x, row.terms), self._number(row.limit)
            host.append(body == limit if row.equality else body <= limit)
        if model.ellipsoid is not None:
            host.append(cp.norm(x / model.ellipsoid) <= 1)
        cost = self._plus(self._number(model.cost) @ x, model.terms)
        if model.quadratic is not None:
            cost += model.quadratic @ cp.square(x)
        self.chances = [self._chance(chance, f"limit{i}") for i, chance in enumerate(model.chances)]
        self.measures = [_measure(self, measure) for measure in model.measures]
        for measure, term in zip(model.measures, self.measures, strict=True):
            if measure.limit is None:
                cost += measure.weight * term
            else:
                host.append(term <= self._number(measure.limit))
        objective = cp.Maximize(-cost) if model.maximise else cp.Minimize(cost)
        self.model = cp.Problem(objective, host + self.chances)
        for parameter, value in self._late:
            parameter.value = value

    def _number(self, value: Any) -> Any:
        if self.style != "parameters":
            return value
        self._late.append((cp.Parameter(np.shape(value), value=2 * value + 1), value))
        return self._late[-1][0]

    def _plus(self, linear: Any, terms: tuple[Term, ...]) -> Any:
        return sum((term.in_cvxpy(self.x) for term in terms), linear)

    def _affine(self, function: np.ndarray) -> Any:
        return function[:, :-1] @ self.x + self._number(function[:, -1])

    def new_uncertain(self, chance: Chance) -> Any:
        parts = _uncertains(ccopt.cvxpy.Uncertain, chance, self.style)
        xi = cp.hstack(parts) if self.style == "series" else parts[0]
        if self.style == "frame":
            xi = xi[list(labelled(chance))[::-1]][::-1]
        self.uncertain.append(xi)
        return xi

    def excess(self, xi: Any, chance: Chance, k: int) -> Any:
        a = chance.a0[k] + chance.a1[k] @ self.x if chance.a1[k].any() else chance.a0[k]
        limit = self._number(chance.b0[k]) + chance.b1[k] @ self.x
        return a @ xi - limit if k in chance.uncertain_rows else -limit

    def _chance(self, chance: Chance, name: str) -> Any:
        xi = self.new_uncertain(chance)
        if chance.formula:
            left, right = chance.formula.sides(CVXPY, xi, self._affine)
            rows = [left <= right]
        elif chance.maxima:
            rows = [row <= 0 for row in _maxima(chance, partial(self.excess, xi), cp)]
        else:
            rows = []
            for a0, a1, b0, b1 in zip(chance.a0, chance.a1, chance.b0, chance.b1, strict=True):
                a = self._number(a0) + a1 @ self.x if a1.any() else self._number(a0)
                rows.append(self._plus(a @ xi, chance.terms) <= self._number(b0) + b1 @ self.x)
        return ccopt.cvxpy.ChanceConstraint(
            rows, risk=chance.risk, ball=ball_of(chance), joint=chance.joint, name=name
        )

    def solve(self, **options: Any) -> Any:
        return ccopt.cvxpy.solve(self.model, **options)

    def reformulate(self, method: str) -> cp.Problem:
        return ccopt.cvxpy.reformulate(self.model, method=method)

    @staticmethod
    def solve_plain(problem: cp.Problem) -> float:
        """The optimal value by the modelling library alone."""
        if not problem.is_lp():
            return problem.solve(solver=cp.CLARABEL)
        return problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7)

    def decision(self) -> np.ndarray | None:
        return self.x.value


class PyomoModel:
    named_solver = "highs"
    names = functions = ccopt.pyomo

    def __init__(self, model: Model, style: str = "numbers") -> None:
        self.style, self._late, self._count = style, [], itertools.count()
        self.uncertain = []
        m = self.model = pyo.ConcreteModel()
        m.x = pyo.Var(range(model.size), bounds=lambda _, j: (model.lower[j], model.upper[j]))
        for j in model.integers:
            m.x[j].domain = pyo.Integers
        m.host = pyo.ConstraintList()
        for row in model.rows:
            body = self._linear(row.coefficients) + self._terms(row.terms, style == "cones")
            limit = self._number(row.limit)
            m.host.add(body == limit if row.equality else body <= limit)
        if model.ellipsoid is not None:
            m.host.add(sum((m.x[j] / width) ** 2 for j, width in enumerate(model.ellipsoid)) <= 1)
        cost = self._linear(model.cost) + self._terms(model.terms)
        if model.quadratic is not None:
            cost += sum(q * m.x[j] ** 2 for j, q in enumerate(model.quadratic.tolist()) if q)
        self.chances = [self._chance(chance, i) for i, chance in enumerate(model.chances)]
        self.measures = [self._added(_measure(self, measure)) for measure in model.measures]
        for measure, term in zip(model.measures, self.measures, strict=True):
            if measure.limit is None:
                cost += float(measure.weight) * term
            else:
                m.host.add(term <= self._number(measure.limit))
        sense = pyo.maximize if model.maximise else pyo.minimize
        m.cost = pyo.Objective(expr=-cost if model.maximise else cost, sense=sense)
        for component, value in self._late:
            component.set_value(value)

    def _added(self, component: Any) -> Any:
        self.model.add_component(f"part{next(self._count)}", component)
        return component

    def _named(self, expression: Any) -> Any:
        if self.style != "parameters":
            return expression
        return self._added(pyo.Expression(expr=expression))

    def _number(self, value: float) -> Any:
        """Under "parameters", a mutable `Param` and a fixed variable by turns."""
        if self.style != "parameters":
            return float(value)
        if len(self._late) % 2:
            component = self._added(pyo.Param(initialize=2.0 * value + 1, mutable=True))
        else:
            (component := self._added(pyo.Var())).fix(2.0 * value + 1)
        self._late.append((component, float(value)))
        return component

    def _linear(self, coefficients: np.ndarray) -> Any:
        used = np.flatnonzero(coefficients).tolist()
        return sum(self._number(coefficients[j]) * self.model.x[j] for j in used)

    def _affine(self, function: np.ndarray) -> np.ndarray:
        entries = [self._named(self._linear(row[:-1]) + float(row[-1])) for row in function]
        return np.array(entries, dtype=object)

    def _terms(self, terms: tuple[Term, ...], as_cones: bool = False) -> Any:
        total = 0
        for term in terms:
            v = list(self._affine(np.column_stack([term.matrix, term.offset])))
            if as_cones and term.atom.cone:
                above = self._added(pyo.Var(domain=pyo.NonNegativeReals))
                self.model.host.add(term.atom.cone(v, above))
                total += term.weight * above
            else:
                total += self._named(term.spelled(term.atom.pyomo, v))
        return total

    def _product(self, chance: Chance, k: int, parts: list[Any]) -> Any:
        """Row k's coefficients times the uncertainty."""
        a = [a0 + self._linear(chance.a1[k, j]) for j, a0 in enumerate(chance.a0[k].tolist())]
        if self.style != "frame":
            xi = parts if self.style == "series" else parts[0]
            return self._named(sum(entry * xi[j] for j, entry in enumerate(a)))
        xi, a = parts[0], pd.Series(a, list(labelled(chance))).iloc[::-1]
        spellings = (
            lambda: a @ xi,
            lambda: xi @ a,
            lambda: sum(a * xi),
            lambda: np.ravel(a.to_frame("row").T @ xi)[0],
            lambda: np.ravel(xi @ a.to_frame("row"))[0],
        )
        return spellings[(k + len(chance.samples)) % len(spellings)]()

    def new_uncertain(self, chance: Chance) -> list[Any]:
        parts = _uncertains(ccopt.pyomo.Uncertain, chance, self.style)
        for j, part in enumerate(parts):
            self.model.add_component(f"xi{len(self.uncertain)}" + "_" * j, part)
        self.uncertain.append(parts)
        return parts

    def excess(self, parts: list[Any], chance: Chance, k: int) -> Any:
        limit = self._number(chance.b0[k]) + self._linear(chance.b1[k])
        return self._product(chance, k, parts) - limit if k in chance.uncertain_rows else -limit

    def _chance(self, chance: Chance, number: int) -> Any:
        parts = self.new_uncertain(chance)
        if chance.formula:
            xi = np.array(list(parts[0].values()), dtype=object).reshape(SHAPE)
            left, right = chance.formula.sides(NUMPY, xi, self._affine)
            rows = [entry <= right for entry in np.ravel(left)]
        elif chance.maxima:
            rows = [row <= 0 for row in _maxima(chance, partial(self.excess, parts), ccopt.pyomo)]
        else:
            rows = [
                self._product(chance, k, parts) + self._terms(chance.terms)
                <= self._number(chance.b0[k]) + self._linear(chance.b1[k])
                for k in range(len(chance.b0))
            ]
        constraint = ccopt.pyomo.ChanceConstraint(
            rows, risk=chance.risk, ball=ball_of(chance), joint=chance.joint
        )
        self.model.add_component(f"limit{number}", constraint)
        return constraint

    def solve(self, **options: Any) -> Any:
        return ccopt.pyomo.solve(self.model, **options)

    def reformulate(self, method: str) -> Any:
        return ccopt.pyomo.reformulate(self.model, method=method)

    @staticmethod
    def solve_plain(model: Any) -> float:
        """The optimal value by the modelling library alone."""
        objective = next(model.component_data_objects(pyo.Objective, active=True))
        try:
            pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 1e-7})
        except NoFeasibleSolutionError:
            return np.inf * int(objective.sense)
        return pyo.value(objective)

    def decision(self) -> np.ndarray | None:
        values = [variable.value for variable in self.model.x.values()]
        return None if all(value is None for value in values) else np.array(values, dtype=float)


FRONT_ENDS: dict[str, type[CvxpyModel] | type[PyomoModel]] = {
    "cvxpy": CvxpyModel,
    "pyomo": PyomoModel,
}
