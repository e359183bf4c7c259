"""DC dispatch with participation factors, whose line and reserve limits hold jointly."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import DispatchArrays, WindInstance
from benchmarks.workloads.common import dual_norm, premium
from ccopt import Wasserstein


@dataclass(frozen=True)
class DispatchWorkload:
    grid: DispatchArrays
    errors: np.ndarray
    ball: Wasserstein
    risk: float = 0.05

    @classmethod
    def of(cls, instance: WindInstance, norm: float = 2) -> "DispatchWorkload":
        ball = Wasserstein(radius=instance.radius, norm=norm)
        return cls(instance.arrays(), instance.errors.to_numpy(), ball)

    @property
    def mean_error(self) -> float:
        return float(self.errors.sum(axis=1).mean())

    def in_cvxpy(self, **options: Any) -> cp.Problem:
        grid, host = self.grid, _Host(self.grid, self.mean_error)
        xi = ccopt.cvxpy.Uncertain(self.errors)
        lines, total = grid.exposed, cp.sum(xi)
        flow = host.flow[lines] - host.response * total + grid.farm_ptdf[lines] @ xi
        rows = [
            -host.alpha * total <= host.up,
            host.alpha * total <= host.down,
            flow <= grid.high[lines],
            flow >= grid.low[lines],
        ]
        secure = ccopt.cvxpy.ChanceConstraint(rows, risk=self.risk, ball=self.ball, **options)
        return cp.Problem(host.objective, [*host.rows, secure])

    def cvar_by_hand(self) -> cp.Problem:
        grid, host, (n, n_farms) = self.grid, _Host(self.grid, self.mean_error), self.errors.shape
        farm_ptdf, total = grid.farm_ptdf[grid.exposed], self.errors.sum(axis=1)
        level, norm, excess = cp.Variable(), cp.Variable(), cp.Variable((n, 1), nonneg=True)
        flow = host.flow[None, grid.exposed] - cp.outer(total, host.response)
        flow += self.errors @ farm_ptdf.T
        deployed, room = cp.outer(total, host.alpha), level + excess
        dual = dual_norm(self.ball)
        rows = [
            -deployed - host.up[None] <= room,
            deployed - host.down[None] <= room,
            flow - grid.high[None, grid.exposed] <= room,
            grid.low[None, grid.exposed] - flow <= room,
            host.alpha * n_farms ** (1 / dual) <= norm,
            cp.norm(farm_ptdf - host.response[:, None], dual, axis=1) <= norm,
            level + cp.mean(excess) / self.risk + premium(self.ball, self.risk) * norm <= 0,
        ]
        return cp.Problem(host.objective, host.rows + rows)

    def in_pyomo(self) -> Any:
        grid, m = self.grid, _pyomo_host(self.grid, self.mean_error)
        m.xi = ccopt.pyomo.Uncertain(self.errors)
        xi = list(m.xi.values())
        total = pyo.quicksum(xi)
        rows = [-m.alpha[g] * total <= m.up[g] for g in m.units]
        rows += [m.alpha[g] * total <= m.down[g] for g in m.units]
        for line in m.exposed:
            flow = m.flow[line] - m.response[line] * total + _dot(grid.farm_ptdf[line], xi)
            rows += [flow <= float(grid.high[line]), flow >= float(grid.low[line])]
        m.secure = ccopt.pyomo.ChanceConstraint(rows, risk=self.risk, ball=self.ball)
        return m


class _Host:
    """`response` is the flow on each exposed line when the units cover one more MW."""

    def __init__(self, grid: DispatchArrays, mean_error: float) -> None:
        output = cp.Variable(len(grid.cost))
        self.alpha, self.up, self.down = (cp.Variable(output.size, nonneg=True) for _ in range(3))
        self.flow = cp.Variable(len(grid.low), bounds=[grid.low, grid.high])
        self.response = cp.Variable(len(grid.exposed))
        energy = grid.constant + grid.cost @ (output - mean_error * self.alpha)
        self.objective = cp.Minimize(energy + grid.reserve_cost @ (self.up + self.down))
        self.rows = [
            cp.sum(output) == grid.demand,
            cp.sum(self.alpha) == 1,
            output + self.up <= grid.pmax,
            output - self.down >= grid.pmin,
            self.flow == grid.base_flow + grid.unit_ptdf @ output,
            self.response == grid.unit_ptdf[grid.exposed] @ self.alpha,
        ]


def _pyomo_host(grid: DispatchArrays, mean_error: float) -> Any:
    m = pyo.ConcreteModel()
    m.units = pyo.RangeSet(0, len(grid.cost) - 1)
    m.lines = pyo.RangeSet(0, len(grid.low) - 1)
    m.exposed = pyo.Set(initialize=grid.exposed.tolist())
    m.output = pyo.Var(m.units)
    m.alpha, m.up, m.down = (pyo.Var(m.units, within=pyo.NonNegativeReals) for _ in range(3))
    m.flow = pyo.Var(m.lines, bounds=lambda _, line: (grid.low[line], grid.high[line]))
    m.response = pyo.Var(m.exposed)
    output, alpha, up, down = (list(v.values()) for v in (m.output, m.alpha, m.up, m.down))
    reserves = _dot(grid.reserve_cost, up) + _dot(grid.reserve_cost, down)
    balancing = _dot(-mean_error * grid.cost, alpha)
    m.cost = pyo.Objective(expr=grid.constant + _dot(grid.cost, output) + balancing + reserves)
    m.rows = pyo.ConstraintList()
    m.rows.add(pyo.quicksum(output) == grid.demand)
    m.rows.add(pyo.quicksum(alpha) == 1)
    for g in m.units:
        m.rows.add(output[g] + up[g] <= float(grid.pmax[g]))
        m.rows.add(output[g] - down[g] >= float(grid.pmin[g]))
    for line in m.lines:
        m.rows.add(m.flow[line] - _dot(grid.unit_ptdf[line], output) == float(grid.base_flow[line]))
    for line in m.exposed:
        m.rows.add(m.response[line] == _dot(grid.unit_ptdf[line], alpha))
    return m


def _dot(coefficients: np.ndarray, terms: list[Any]) -> Any:
    return pyo.quicksum(c * term for c, term in zip(coefficients.tolist(), terms, strict=True))
