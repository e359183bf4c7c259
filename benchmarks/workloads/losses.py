"""Worst-case means and CVaRs of piecewise linear losses, in ccopt, by hand and in RSOME."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.problems import portfolio_returns
from benchmarks.workloads.common import dual_norm
from ccopt import Wasserstein

RISK, AVERSION = 0.2, 10.0


@dataclass(frozen=True)
class PortfolioLoss:
    """Long only, at p = 1. Returns have a floor, on which 3% of each asset's samples sit.

    Either the CVaR of the loss as a chance constraint, or the worst mean of the loss plus
    `AVERSION` times its CVaR, as one maximum (Mohajerin Esfahani and Kuhn).
    """

    returns: np.ndarray
    floor: np.ndarray | None
    ball: Wasserstein
    is_mean: bool

    @classmethod
    def of(cls, n: int, seed: int, norm: float, *, box: bool, is_mean: bool) -> "PortfolioLoss":
        returns = 100 * portfolio_returns(30, n, seed)  # In fractions, the dual is solved roughly.
        floor = np.quantile(returns, 0.03, axis=0)
        ball = Wasserstein(0.1, norm=norm)
        return cls(np.maximum(returns, floor), floor if box else None, ball, is_mean)

    @property
    def pieces(self) -> list[tuple[float, float]]:
        """Each is `slope * loss + weight * level`."""
        if self.is_mean:
            return [(1.0, AVERSION), (1 + AVERSION / RISK, AVERSION * (1 - 1 / RISK))]
        return [(0.0, 1.0), (1 / RISK, 1 - 1 / RISK)]

    def in_cvxpy(self) -> cp.Problem:
        shares, level = cp.Variable(self.returns.shape[1], nonneg=True), cp.Variable()
        loss = -ccopt.cvxpy.Uncertain(self.returns, bounds=(self.floor, None)) @ shares
        if self.is_mean:
            pieces = cp.maximum(*(slope * loss + weight * level for slope, weight in self.pieces))
            cost = ccopt.cvxpy.Expectation(pieces, ball=self.ball)
            return cp.Problem(cp.Minimize(cost), [cp.sum(shares) == 1])
        limit = ccopt.cvxpy.ChanceConstraint([loss <= level], risk=RISK, ball=self.ball)
        return cp.Problem(cp.Minimize(level), [cp.sum(shares) == 1, limit])

    def in_pyomo(self) -> Any:
        m = pyo.ConcreteModel()
        m.shares = pyo.Var(range(self.returns.shape[1]), within=pyo.NonNegativeReals)
        m.level, m.xi = pyo.Var(), ccopt.pyomo.Uncertain(self.returns, bounds=(self.floor, None))
        m.budget = pyo.Constraint(expr=pyo.quicksum(m.shares.values()) == 1)
        loss = -pyo.quicksum(m.xi[j] * m.shares[j] for j in m.shares)
        if self.is_mean:
            pieces = ccopt.pyomo.maximum(s * loss + w * m.level for s, w in self.pieces)
            m.cost = pyo.Objective(expr=ccopt.pyomo.Expectation(pieces, ball=self.ball))
        else:
            m.limit = ccopt.pyomo.ChanceConstraint([loss <= m.level], risk=RISK, ball=self.ball)
            m.cost = pyo.Objective(expr=m.level)
        return m

    def by_hand(self) -> cp.Problem:
        """Under the 1-norm, all samples share the floor's multipliers."""
        (n, d), order = self.returns.shape, dual_norm(self.ball)
        shares, level, price = cp.Variable(d, nonneg=True), cp.Variable(), cp.Variable(nonneg=True)
        tops, rows = cp.Variable(n), [cp.sum(shares) == 1]
        for slope, weight in self.pieces:
            piece = weight * level - slope * self.returns @ shares if slope else weight * level
            if slope and self.floor is None:
                rows.append(slope * cp.norm(shares, order) <= price)
            elif slope and self.ball.norm == 1:
                gamma = cp.Variable(d, nonneg=True)
                piece += (self.returns - self.floor) @ gamma
                rows.append(slope * shares - gamma <= price)
            elif slope:
                gamma = cp.Variable((n, d), nonneg=True)
                piece += cp.sum(cp.multiply(self.returns - self.floor, gamma), axis=1)
                rows.append(cp.norm(slope * shares[None] - gamma, order, axis=1) <= price)
            rows.append(piece <= tops)
        return cp.Problem(cp.Minimize(self.ball.radius * price + cp.mean(tops)), rows)

    def in_rsome(self) -> float:
        import rsome

        model, xi, ball, _ = _rsome_ball(self.returns, self.floor, None, self.ball)
        shares, level = model.dvar(self.returns.shape[1]), model.dvar()
        pieces = [weight * level - slope * (xi @ shares) for slope, weight in self.pieces]
        model.minsup(rsome.E(rsome.maxof(*pieces)), ball)
        model.st(shares >= 0, shares.sum() == 1)
        model.solve(display=False)
        return float(model.get())


@dataclass(frozen=True)
class Newsvendor:
    """The worst mean of lost revenue on many products under one budget, at p = 1 and norm 1."""

    demand: np.ndarray
    most: np.ndarray
    prices: np.ndarray
    ball: Wasserstein

    @classmethod
    def of(cls, products: int, n: int, seed: int) -> "Newsvendor":
        random = np.random.default_rng(seed)
        most, prices = random.uniform(30, 100, products), random.uniform(1, 5, products)
        demand = most * random.beta(2, 3, (n, products))
        return cls(demand, most, prices, Wasserstein(float(products), norm=1))

    @property
    def budget(self) -> float:
        return 0.4 * float(self.most.sum())

    def in_cvxpy(self) -> cp.Problem:
        stock = cp.Variable(len(self.prices), nonneg=True)
        demand = ccopt.cvxpy.Uncertain(self.demand, bounds=(0, self.most))
        cost = ccopt.cvxpy.Expectation(-self.prices @ cp.minimum(stock, demand), ball=self.ball)
        return cp.Problem(cp.Minimize(cost), [cp.sum(stock) == self.budget])

    def in_pyomo(self) -> Any:
        m = pyo.ConcreteModel()
        m.stock = pyo.Var(range(len(self.prices)), within=pyo.NonNegativeReals)
        m.demand = ccopt.pyomo.Uncertain(self.demand, bounds=(0, self.most))
        m.budget = pyo.Constraint(expr=pyo.quicksum(m.stock.values()) == self.budget)
        sales = sum(self.prices[j] * ccopt.pyomo.minimum(m.stock[j], m.demand[j]) for j in m.stock)
        m.cost = pyo.Objective(expr=ccopt.pyomo.Expectation(-sales, ball=self.ball))
        return m

    def by_hand(self) -> cp.Problem:
        """The dual separates by product."""
        (n, d), price = self.demand.shape, cp.Variable(nonneg=True)
        stock, gamma, tops = (
            cp.Variable(d, nonneg=True),
            cp.Variable(d, nonneg=True),
            cp.Variable((n, d)),
        )
        rows = [
            tops >= -cp.multiply(self.prices, stock)[None],
            tops >= cp.multiply(self.demand, (gamma - self.prices)[None]),
            self.prices - gamma <= price,
            cp.sum(stock) == self.budget,
        ]
        return cp.Problem(cp.Minimize(self.ball.radius * price + cp.sum(tops) / n), rows)

    def in_rsome(self) -> float:
        """With a recourse that adapts to the sample and to the demand, as RSOME's guide has it."""
        import rsome

        model, demand, ball, moved = _rsome_ball(self.demand, 0, self.most, self.ball)
        stock, unsold = model.dvar(len(self.prices)), model.dvar(len(self.prices))
        unsold.adapt(demand)
        unsold.adapt(moved)
        for sample in range(len(self.demand)):
            unsold.adapt(sample)
        model.minsup(rsome.E(self.prices @ unsold) - self.prices @ stock, ball)
        model.st(unsold >= 0, unsold >= stock - demand, stock >= 0, stock.sum() == self.budget)
        model.solve(display=False)
        return float(model.get())


def _rsome_ball(samples: np.ndarray, lower: Any, upper: Any, ball: Wasserstein) -> tuple[Any, ...]:
    """RSOME's model, its random vector, its ambiguity set, and the distance moved."""
    import rsome
    from rsome import dro

    model = dro.Model(len(samples))
    xi, moved, ambiguity = model.rvar(samples.shape[1]), model.rvar(), model.ambiguity()
    for i, sample in enumerate(samples):
        box = ([] if lower is None else [xi >= lower]) + ([] if upper is None else [xi <= upper])
        ambiguity[i].suppset(rsome.norm(xi - sample, ball.norm) <= moved, *box)
    ambiguity.exptset(rsome.E(moved) <= ball.radius)
    ambiguity.probset(model.p == 1 / len(samples))
    return model, xi, ambiguity, moved
