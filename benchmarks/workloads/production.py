"""A product mix under many resources, each with a chance constraint of its own."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from benchmarks.workloads.common import dual_norm, premium
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain


@dataclass(frozen=True)
class ProductionWorkload:
    profit: np.ndarray
    usage: np.ndarray  # resources × samples × products
    ball: Wasserstein
    risk: float = 0.05

    @classmethod
    def of(cls, n_resources: int, n: int, seed: int, n_products: int = 10) -> "ProductionWorkload":
        rng = np.random.default_rng(seed)
        mean = rng.uniform(0.5, 1.5, (n_resources, 1, n_products))
        usage = mean * rng.lognormal(0, 0.2, (n_resources, n, n_products))
        return cls(rng.uniform(0.8, 1.2, n_products), usage, Wasserstein(radius=1 / n))

    def in_cvxpy(self) -> cp.Problem:
        made = cp.Variable(len(self.profit), nonneg=True)
        limits = [
            ChanceConstraint([Uncertain(usage) @ made <= 1], risk=self.risk, ball=self.ball)
            for usage in self.usage
        ]
        return cp.Problem(cp.Maximize(self.profit @ made), limits)

    def cvar_by_hand(self) -> cp.Problem:
        n_resources, n, n_products = self.usage.shape
        made, level = cp.Variable(n_products, nonneg=True), cp.Variable(n_resources)
        excess = cp.Variable((n_resources, n), nonneg=True)
        used = cp.reshape(self.usage.reshape(-1, n_products) @ made, excess.shape, order="C")
        margin = premium(self.ball, self.risk) * cp.norm(made, dual_norm(self.ball))
        rows = [
            excess >= used - level[:, None],
            level + cp.mean(excess, axis=1) / self.risk + margin <= 1,
        ]
        return cp.Problem(cp.Maximize(self.profit @ made), rows)
