"""A dispatch with a `DecisionRule`, and the same model with its coefficients matched by hand."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from numpy.random import Generator

import ccopt.cvxpy
import ccopt.pyomo
from oracle.ambiguous import on_support
from oracle.description import Chance, Measure, Model, Row, Units
from oracle.families import any_front_end, any_size, case_of, pick
from oracle.generate import METHODS, Case
from oracle.native import CvxpyModel, PyomoModel, ball_of
from oracle.support import Support

_UNITS = 2


@dataclass(frozen=True)
class Dispatch:
    """Each step's outputs and wind meet its load for every outcome, within limits and ramps."""

    wind: Chance  # For its samples, ball and risk. One coordinate a step.
    lags: tuple[int, ...] | None
    depends: np.ndarray | None
    load: np.ndarray
    prices: np.ndarray
    most: float
    ramp: float
    curvature: float
    tail: float  # Below 1, the cost is a CVaR over the constraint's ball.

    @property
    def mask(self) -> np.ndarray:
        steps = np.arange(len(self.load))
        seen = np.isin(steps[:, None] - steps, self.lags) if self.lags else np.True_
        seen = np.broadcast_to(seen, (_UNITS, len(steps), len(steps))).swapaxes(0, 1)
        return seen if self.depends is None else seen & self.depends

    def decision(self, constant: np.ndarray, gain: np.ndarray, at: np.ndarray) -> np.ndarray:
        """The constants and the free gains, which must give the rule's values at the samples."""
        expected = constant + np.einsum("tuj,ij->itu", gain * self.mask, self.wind.samples)
        assert np.allclose(at, expected, atol=1e-9 * self.most), "`at` is not the rule's value"
        return np.append(constant, gain[self.mask])

    def by_hand(self) -> Model:
        steps, mask = len(self.load), self.mask.reshape(-1, len(self.load))
        members, size = len(mask), len(mask) + mask.sum()
        gains = np.zeros((*mask.shape, size))
        gains[mask] = np.eye(size)[members:]
        zeros, constants = np.zeros(members), np.eye(members, size)
        output = replace(self.wind, a0=0.0 * mask, a1=gains, b0=zeros, b1=-constants)

        eye, by_step = np.eye(members), np.eye(steps).repeat(_UNITS, axis=1)
        ramps = eye[_UNITS:] - eye[:-_UNITS]
        rows, first = output.combined(np.vstack([-eye, eye, ramps, -ramps])), 2 * members
        limits = np.r_[zeros, zeros + self.most, np.full(2 * len(ramps), self.ramp)]
        bands = [(first + k, first + len(ramps) + k) for k in range(len(ramps))]
        maxima = (*((k,) for k in range(first)), *bands)
        rows = replace(rows, b0=limits, maxima=maxima, joint=self.wind.joint)

        box, total = self.wind.support or Support.everything(steps), output.combined(by_step)
        fixed = np.where(box.lower == box.upper, box.lower, 0)
        balance = []
        for t in range(steps):
            constant = fixed @ total.a1[t] - total.b1[t]
            balance.append(Row(constant, self.load[t] - fixed[t], equality=True))
            for j in np.flatnonzero(box.lower < box.upper):
                balance.append(Row(total.a1[t, j], -float(j == t), equality=True))

        loss = replace(output.combined(np.tile(self.prices, (1, steps))), risk=self.tail)
        cost = Measure(loss)
        if self.tail == 1:
            cost = Measure(replace(loss, radius=0), squares=output, curvature=self.curvature)
        reach = np.where(np.arange(size) < members, 3 * self.most, 3.0)
        return Model(np.zeros(size), -reach, reach, (rows,), rows=tuple(balance), measures=(cost,))

    def written(self, names: Any, add: Any) -> tuple[Any, Any]:
        """The wind and the rule."""
        wind, box = self.wind, self.wind.support
        bounds = box and (box.lower, box.upper)
        xi = add(names.Uncertain(wind.samples, weights=wind.weights, bounds=bounds))
        shape = len(self.load), _UNITS
        return xi, add(names.DecisionRule(xi, shape, lags=self.lags, depends=self.depends))

    def terms(self, names: Any, add: Any, rows: list[Any], cost: Any, squares: Any) -> Any:
        """The chance constraint and the cost."""
        wind = self.wind
        ball = ball_of(wind)
        chance = add(names.ChanceConstraint(rows, risk=wind.risk, ball=ball, joint=wind.joint))
        if self.tail < 1:
            return [chance], [add(names.CVaR(cost, risk=self.tail, ball=chance))]
        return [chance], [add(names.Expectation(cost + self.curvature * squares))]


class CvxpyDispatch(CvxpyModel):
    def __init__(self, case: Dispatch) -> None:
        xi, y = case.written(ccopt.cvxpy, lambda part: part)
        rows = [y >= 0, y <= case.most, cp.abs(cp.diff(y)) <= case.ramp]
        self.chances, self.measures = case.terms(
            ccopt.cvxpy, lambda part: part, rows, cp.sum(y @ case.prices), cp.sum_squares(y)
        )
        host = [
            y.constant <= 3 * case.most,
            y.constant >= -3 * case.most,
            y.gain <= 3,
            y.gain >= -3,
        ]
        host.append(cp.sum(y, axis=1) + xi == case.load)
        self.model = cp.Problem(cp.Minimize(self.measures[0]), host + self.chances)
        self.case, self.y = case, y

    def decision(self) -> np.ndarray | None:
        if (constant := self.y.constant.value) is None:
            return None
        return self.case.decision(constant, self.y.gain.value, self.y.at(self.case.wind.samples))


class PyomoDispatch(PyomoModel):
    def __init__(self, case: Dispatch) -> None:
        m = self.model = pyo.ConcreteModel()

        def add(part: Any) -> Any:
            m.add_component(f"part{len(list(m.component_objects()))}", part)
            return part

        xi, y = case.written(ccopt.pyomo, add)
        rows = [y[k] >= 0 for k in y] + [y[k] <= case.most for k in y]
        rows += [abs(y[t, u] - y[t - 1, u]) <= case.ramp for t, u in y if t]
        cost = sum(float(case.prices[u]) * y[t, u] for t, u in y)
        squares = sum(y[k] ** 2 for k in y)
        self.chances, self.measures = case.terms(ccopt.pyomo, add, rows, cost, squares)
        for variable, reach in (y.constant, 3 * case.most), (y.gain, 3):
            variable.setlb(-reach)
            variable.setub(reach)
        m.balance = pyo.ConstraintList()
        for t, load in enumerate(case.load.tolist()):
            m.balance.add(sum(y[t, u] for u in range(_UNITS)) + xi[t] == load)
        m.cost = pyo.Objective(expr=self.measures[0])
        self.case, self.y = case, y

    def decision(self) -> np.ndarray | None:
        constant = np.array([each.value for each in self.y.constant.values()], dtype=float)
        if np.isnan(constant).all():
            return None
        gain = np.zeros(self.case.mask.shape)
        for index, each in self.y.gain.items():
            gain[index] = each.value
        at = self.y.at(self.case.wind.samples)
        return self.case.decision(constant.reshape(-1, _UNITS), gain, at)


def dispatch(rng: Generator) -> Case:
    steps, count = pick(rng, 2, 2, 3), pick(rng, 5, 5, 10, 20)
    nothing = np.zeros((0, steps)), np.zeros((0, steps, 1)), np.zeros(0), np.zeros((0, 1))
    wind = Chance(
        rng.normal(0, 0.7, (count, steps)),
        *nothing,
        risk=pick(rng, 0.0, 0.1, 0.2, 0.2, 0.3),
        radius=pick(rng, 0, 0.003, 0.03),
        p=pick(rng, 1, 1, 2, np.inf),
        norm=pick(rng, 1, 2, np.inf),
        joint=rng.random() < 0.7,
    )
    if rng.random() < 0.6:
        wind = on_support(rng, wind, closed=0.9, polyhedral=0)
        wind = replace(wind, support=replace(wind.support, given="bounds"))
    depends = None
    if (lags := pick(rng, (0,), (0, 1), (0, 1, 2)[:steps], None)) is None or rng.random() < 0.3:
        depends = rng.random((steps, _UNITS, steps)) < 0.7
        depends[np.arange(steps), rng.integers(_UNITS), np.arange(steps)] = True
    case = Dispatch(
        wind, lags, depends, rng.uniform(3, 4, steps), rng.uniform(1, 2, _UNITS),
        rng.uniform(2.8, 4), rng.uniform(1.2, 3), rng.uniform(0.02, 0.3), pick(rng, 1, 1, 0.3),
    )  # fmt: skip
    model, size, front_end = case.by_hand(), pick(rng, 1.0, any_size(rng)), any_front_end(rng)
    units = Units(size, np.where(np.arange(model.size) < steps * _UNITS, size, 1.0), size)
    sized = replace(
        case,
        wind=Units(size).convert(replace(model, chances=(wind,), measures=())).chances[0],
        **{name: getattr(case, name) * size for name in ("load", "most", "ramp")},
        curvature=case.curvature / size,
    )
    builder = partial({"cvxpy": CvxpyDispatch, "pyomo": PyomoDispatch}[front_end], sized)
    drawn = case_of(rng, model, units, front_end, methods=(pick(rng, "cvar", *METHODS),))
    return replace(drawn, builder=builder, time_limit=1.0)
