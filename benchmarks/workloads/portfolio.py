"""A long-only portfolio that minimises its value at risk: one dense bilinear row."""

from dataclasses import dataclass
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.problems import portfolio_returns
from benchmarks.workloads.common import dual_norm, most_failures, optimum, premium
from ccopt import Wasserstein

RADIUS_TIMES_N = 0.1  # About three standard deviations of one asset.
MOST_HOLDINGS = 5


@dataclass(frozen=True)
class PortfolioWorkload:
    """The quadratic host penalises concentration; the integer host limits the holdings."""

    returns: np.ndarray
    ball: Wasserstein
    risk: float = 0.05
    weights: np.ndarray | None = None
    host: Literal["linear", "quadratic", "integer"] = "linear"

    @classmethod
    def of(
        cls, n_assets: int, n: int, seed: int, *, p: float = 1, norm: float = 2, **options: Any
    ) -> "PortfolioWorkload":
        ball = Wasserstein(radius=RADIUS_TIMES_N / n, p=p, norm=norm)
        return cls(portfolio_returns(n_assets, n, seed), ball, **options)

    def _host(self) -> tuple[cp.Variable, Any, list[cp.Constraint]]:
        shares = cp.Variable(self.returns.shape[1], nonneg=True)
        rows = [cp.sum(shares) == 1]
        if self.host == "integer":
            held = cp.Variable(shares.size, boolean=True)
            rows += [shares <= held, cp.sum(held) <= MOST_HOLDINGS]
        return shares, 0.1 * cp.sum_squares(shares) if self.host == "quadratic" else 0, rows

    def in_cvxpy(self) -> cp.Problem:
        (shares, penalty, rows), loss = self._host(), cp.Variable()
        xi = ccopt.cvxpy.Uncertain(self.returns, weights=self.weights)
        limit = ccopt.cvxpy.ChanceConstraint([-xi @ shares <= loss], risk=self.risk, ball=self.ball)
        return cp.Problem(cp.Minimize(loss + penalty), [*rows, limit])

    def cvar_by_hand(self) -> cp.Problem:
        (shares, penalty, rows), n = self._host(), len(self.returns)
        level, excess = cp.Variable(), cp.Variable(n, nonneg=True)
        masses = np.full(n, 1 / n) if self.weights is None else self.weights / self.weights.sum()
        cvar = level + masses @ excess / self.risk
        cvar += premium(self.ball, self.risk) * cp.norm(shares, dual_norm(self.ball))
        rows.append(excess >= -self.returns @ shares - level)
        return cp.Problem(cp.Minimize(cvar + penalty), rows)

    def refine_by_hand(self, solver: str) -> float:
        """At p = 1: from CVaR, give up the samples that fail and solve again, until none is new."""
        n, kept = len(self.returns), np.ones(len(self.returns), dtype=bool)
        while True:
            (shares, _, rows), loss = self._host(), cp.Variable()
            t, shortfall = cp.Variable(nonneg=True), cp.Variable(kept.sum(), nonneg=True)
            price = (self.risk - np.mean(~kept)) * t - cp.sum(shortfall) / n
            rows += [
                shortfall >= t - loss - self.returns[kept] @ shares,
                price >= self.ball.radius * cp.norm(shares, dual_norm(self.ball)),
            ]
            value = optimum(cp.Problem(cp.Minimize(loss), rows), solver)
            failing = kept & (self.returns @ shares.value + value < -1e-9)
            if not failing.any():
                return value
            kept &= ~failing

    def mip_by_hand(self) -> cp.Problem:
        """The exact constraint at p = 1 (Chen, Kuhn and Wiesemann; Xie), with tight big-Ms.

        All but `allowed` samples keep a slack of t. So a sample lacks no more of it than it can
        trail the sample that ranks just after those, in the asset where it trails most.
        """
        (shares, _, rows), n = self._host(), len(self.returns)
        allowed = most_failures(self.risk, n)
        trails = np.array([(self.returns - sample).max(axis=1) for sample in self.returns])
        big_m = np.maximum(np.partition(trails, allowed, axis=1)[:, allowed], 0)
        largest_t = n * self.ball.radius / (self.risk * n - allowed)
        loss, t = cp.Variable(), cp.Variable(bounds=[0, largest_t])
        shortfall, fails = cp.Variable(n, nonneg=True), cp.Variable(n, boolean=True)
        norm = cp.norm(shares, dual_norm(self.ball))
        rows += [
            self.risk * n * t - cp.sum(shortfall) >= n * self.ball.radius * norm,
            self.returns @ shares + loss + cp.multiply(big_m, fails) >= t - shortfall,
            t - shortfall <= largest_t * (1 - fails),
            cp.sum(fails) <= allowed,
        ]
        return cp.Problem(cp.Minimize(loss), rows)

    def _pyomo_host(self) -> Any:
        m = pyo.ConcreteModel()
        m.shares = pyo.Var(range(self.returns.shape[1]), within=pyo.NonNegativeReals)
        m.budget = pyo.Constraint(expr=pyo.quicksum(m.shares.values()) == 1)
        return m

    def in_pyomo(self) -> Any:
        m = self._pyomo_host()
        m.xi = ccopt.pyomo.Uncertain(self.returns, weights=self.weights)
        m.loss = pyo.Var()
        gain = pyo.quicksum(m.xi[j] * m.shares[j] for j in m.shares)
        m.limit = ccopt.pyomo.ChanceConstraint([-gain <= m.loss], risk=self.risk, ball=self.ball)
        m.cost = pyo.Objective(expr=m.loss)
        return m

    def pyomo_cvar_by_hand(self) -> Any:
        """For norm=1, whose dual is the largest share."""
        m, n = self._pyomo_host(), len(self.returns)
        m.level, m.largest = pyo.Var(), pyo.Var()
        m.excess = pyo.Var(range(n), within=pyo.NonNegativeReals)
        m.rows, shares = pyo.ConstraintList(), list(m.shares.values())
        for share in shares:
            m.rows.add(share <= m.largest)
        for i, sample in enumerate(self.returns.tolist()):
            gain = pyo.quicksum(r * share for r, share in zip(sample, shares, strict=True))
            m.rows.add(gain + m.level + m.excess[i] >= 0)
        tail = pyo.quicksum(m.excess.values()) / (n * self.risk)
        m.cost = pyo.Objective(expr=m.level + tail + premium(self.ball, self.risk) * m.largest)
        return m

    def cvar_in_rsome(self) -> float:
        """At p = 1, as RSOME's guide writes a Wasserstein ball; solved by its default, HiGHS."""
        import rsome
        from rsome import dro

        n, n_assets = self.returns.shape
        model = dro.Model(n)
        xi, moved, ball = model.rvar(n_assets), model.rvar(), model.ambiguity()
        for i, sample in enumerate(self.returns):
            ball[i].suppset(rsome.norm(xi - sample, self.ball.norm) <= moved)
        ball.exptset(rsome.E(moved) <= self.ball.radius)
        ball.probset(model.p == 1 / n)
        shares, level = model.dvar(n_assets), model.dvar()
        tail = level + (-xi @ shares - level) * (1 / self.risk)
        model.minsup(rsome.E(rsome.maxof(level, tail)), ball)
        model.st(shares >= 0, shares.sum() == 1)
        model.solve(display=False)
        return float(model.get())
