"""Serve uncertain demand at every centre at once: joint rows with constant coefficients."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from benchmarks.problems import TransportationData, transportation_data
from benchmarks.workloads.common import most_failures, premium
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain
from ccopt.models.transportation import build_transportation


@dataclass(frozen=True)
class TransportationWorkload:
    data: TransportationData
    ball: Wasserstein
    risk: float = 0.1

    @classmethod
    def of(
        cls, n_centres: int, n: int, seed: int, *, radius: float = 0.001, p: float = 1
    ) -> "TransportationWorkload":
        return cls(transportation_data(n_centres, n, seed), Wasserstein(radius=radius, p=p))

    def _host(self) -> tuple[cp.Variable, cp.Minimize, list[cp.Constraint]]:
        shipments = cp.Variable(self.data.cost.shape, nonneg=True)
        supply = cp.Variable(shipments.shape[1])
        rows = [shipments.sum(axis=1) <= self.data.capacity, shipments.sum(axis=0) == supply]
        return supply, cp.Minimize(cp.sum(cp.multiply(self.data.cost, shipments))), rows

    def in_cvxpy(self) -> cp.Problem:
        data = self.data
        return build_transportation(
            data.cost, data.capacity, data.demand, risk=self.risk, ball=self.ball
        ).problem

    def in_cvxpy_row_by_row(self) -> cp.Problem:
        (supply, objective, rows), xi = self._host(), Uncertain(self.data.demand)
        served = [xi[k] <= supply[k] for k in range(supply.size)]
        return cp.Problem(
            objective, [*rows, ChanceConstraint(served, risk=self.risk, ball=self.ball)]
        )

    def cvar_by_hand(self, row_by_row: bool = False) -> cp.Problem:
        (supply, objective, rows), demand = self._host(), self.data.demand
        level, excess = cp.Variable(), cp.Variable(len(demand), nonneg=True)
        if row_by_row:
            rows += [demand[:, k] - supply[k] <= level + excess for k in range(supply.size)]
        else:
            rows.append(demand - supply[None] <= level + excess[:, None])
        rows.append(level + cp.mean(excess) / self.risk + premium(self.ball, self.risk) <= 0)
        return cp.Problem(objective, rows)

    def cvar_row_by_row(self) -> cp.Problem:
        return self.cvar_by_hand(row_by_row=True)

    def bonferroni_by_hand(self) -> cp.Problem:
        """At p = 1. A centre's least supply is the lowest that any count of failures needs."""
        (supply, objective, rows), (n, n_centres) = self._host(), self.data.demand.shape
        risk = self.risk / n_centres
        masses = np.minimum(1 / n, risk - np.arange(most_failures(risk, n) + 1) / n)[::-1, None]
        tail = np.sort(self.data.demand, axis=0)[-len(masses) :]
        needed = (self.ball.radius + (masses * tail).cumsum(axis=0)) / masses.cumsum(axis=0)
        return cp.Problem(objective, [*rows, supply >= needed.min(axis=0)])

    def mip_by_hand(self) -> cp.Problem:
        """The strengthened MIP of Ho-Nguyen, Kılınç-Karzan, Küçükyavuz and Lee, at p = 1.

        Its one remaining big-M is the largest t that an optimum needs.
        """
        (supply, objective, rows), demand = self._host(), self.data.demand
        n = len(demand)
        allowed = most_failures(self.risk, n)
        quantile = np.sort(demand, axis=0)[n - allowed - 1]
        samples, centres = np.nonzero(demand > quantile)
        peaks = demand[samples, centres]
        candidates, owner = np.unique(samples, return_inverse=True)
        largest_t = n * self.ball.radius / (self.risk * n - allowed)
        t = cp.Variable(bounds=[self.ball.radius / self.risk, largest_t])
        shortfall = cp.Variable(len(candidates), nonneg=True)
        fails = cp.Variable(len(candidates), boolean=True)
        relief = cp.multiply(peaks - quantile[centres], fails[owner])
        rows += [
            self.risk * n * t - cp.sum(shortfall) >= n * self.ball.radius,
            supply[centres] - peaks + relief >= t - shortfall[owner],
            supply - quantile >= t,
            t - shortfall <= largest_t * (1 - fails),
            cp.sum(fails) <= allowed,
        ]
        return cp.Problem(objective, rows)
