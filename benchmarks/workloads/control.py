"""Predictive control of a cart under a speed limit: only its state changes from step to step."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from benchmarks.workloads.common import premium
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

_DRIFT, _PUSH = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([0.5, 1.0])
_STABILISED = _DRIFT - np.outer(_PUSH, [0.42, 1.03])


@dataclass(frozen=True)
class ControlWorkload:
    gusts: np.ndarray  # samples × (steps × 2)
    ball: Wasserstein
    risk: float = 0.1

    @classmethod
    def of(cls, horizon: int, n: int, seed: int) -> "ControlWorkload":
        gusts = 0.03 * np.random.default_rng(seed).standard_normal((n, 2 * horizon))
        return cls(gusts, Wasserstein(radius=0.001))

    @staticmethod
    def advanced(state: np.ndarray, force: float) -> np.ndarray:
        return _DRIFT @ state + _PUSH * force

    def in_cvxpy(self, state: cp.Parameter, force: cp.Variable) -> cp.Problem:
        speed, objective, rows = _plan(state, force)
        speed += _speed_response(force.size) @ Uncertain(self.gusts)
        limit = ChanceConstraint([speed <= 1, speed >= -1], risk=self.risk, ball=self.ball)
        return cp.Problem(objective, [*rows, limit])

    def cvar_by_hand(self, state: cp.Parameter, force: cp.Variable) -> cp.Problem:
        """With each row divided by its norm, as ccopt does. CVXPY compiles it once."""
        speed, objective, rows = _plan(state, force)
        response = _speed_response(force.size)
        norms = np.linalg.norm(response, axis=1)
        speeds = cp.multiply(speed, 1 / norms)[None] + self.gusts @ response.T / norms
        level, excess = cp.Variable(), cp.Variable((len(self.gusts), 1), nonneg=True)
        rows += [
            speeds - 1 / norms[None] <= level + excess,
            -speeds - 1 / norms[None] <= level + excess,
            level + cp.mean(excess) / self.risk + premium(self.ball, self.risk) <= 0,
        ]
        return cp.Problem(objective, rows)


def _plan(state: cp.Parameter, force: cp.Variable) -> tuple[cp.Expression, cp.Minimize, list]:
    speed = state[1] + cp.cumsum(force)
    position = state[0] + cp.cumsum(speed - force / 2)
    cost = cp.sum_squares(position) + cp.sum_squares(speed) + cp.sum_squares(force)
    return speed, cp.Minimize(cost), [cp.abs(force) <= 1]


def _speed_response(horizon: int) -> np.ndarray:
    """How each gust moves each later speed, under a fixed feedback."""
    rows = np.zeros((horizon, horizon, 2))
    for lag in range(horizon):
        later = np.arange(lag, horizon)
        rows[later, later - lag] = np.linalg.matrix_power(_STABILISED, lag)[1]
    return rows.reshape(horizon, -1)
