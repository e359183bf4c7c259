"""Feedback and storage policies: time, memory and objective.

CCOPT_BASELINE may name a checkout of release 0.1.0, which gets the models that are written with
matrices. "First" is the objective under a time limit of a quarter of the whole solve.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import toeplitz

import ccopt.cvxpy
from benchmarks.measure import Timing, in_baseline, measure, run_parts, speed_up
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

# Three units, and then a battery.
PRICES, CURVATURES = np.array([10.0, 20, 40]), np.array([0.01, 0.02, 0.05])
LOWEST, HIGHEST, CAPACITY = np.array([0, 0, 0, -80.0]), np.array([450, 250, 300, 80.0]), 320


def feedback(steps: int, seed: int, n: int = 100) -> cp.Problem:
    """A cart is driven home from 10 away, at speeds within 1, by forces that answer past gusts."""
    noise, elapsed = 0.03, np.subtract.outer(np.arange(steps), np.arange(steps))
    since = (elapsed >= 0).astype(float)
    # Positions and speeds alternate, and so do the gusts that hit them.
    by_force = np.kron(since * elapsed, [[1], [0]]) + np.kron(since, [[0.5], [1]])
    by_gust = np.kron(since * elapsed, [[0, 1], [0, 0]]) + np.kron(since, np.eye(2))
    force, gain = cp.Variable(steps), cp.Variable((steps, 2 * steps))
    path, response = np.tile([-10.0, 0], steps) + by_force @ force, by_force @ gain + by_gust
    gusts = Uncertain(np.random.default_rng(seed).normal(0, noise, (n, 2 * steps)))
    speeds = (path + response @ gusts)[1::2]
    safe = ChanceConstraint([speeds <= 1, speeds >= -1], risk=0.1, ball=Wasserstein(1e-3))
    variance = noise**2 * (cp.sum_squares(response) + cp.sum_squares(gain))
    cost = cp.sum_squares(path) + cp.sum_squares(force) + variance
    unseen = np.repeat(elapsed <= 0, 2, axis=1)
    return cp.Problem(cp.Minimize(cost), [cp.abs(force) <= 1, gain[unseen] == 0, safe])


def storage_day(hours: int, seed: int, n: int = 150) -> tuple[np.ndarray, np.ndarray]:
    """Samples of the wind's error, and the net load."""
    mixing = np.linalg.cholesky(toeplitz(0.85 ** np.arange(hours)))
    errors = 25 * np.random.default_rng(seed).standard_normal((n, hours)) @ mixing.T
    return errors, 650 + 150 * np.sin(2 * np.pi * (np.arange(hours) - 9) / 24)


def storage_by_matrices(hours: int, memory: int, seed: int) -> cp.Problem:
    errors, load = storage_day(hours, seed)
    wind, mean = Uncertain(errors), errors.mean(axis=0)
    factor = np.linalg.cholesky(np.cov(errors.T, bias=True))
    free = np.nonzero(toeplitz(np.arange(hours) < memory, np.arange(hours) == 0))
    plans = cp.Variable((4, hours))
    gains = [cp.Variable((hours, hours), sparsity=free) for _ in range(4)]
    cost = 0
    for k in range(3):
        usual = plans[k] + gains[k] @ mean
        squares = cp.sum_squares(usual) + cp.sum_squares(gains[k] @ factor)
        cost += PRICES[k] * cp.sum(usual) + CURVATURES[k] * squares
    balance = [cp.sum(plans, axis=0) == load, sum(gains) == -np.eye(hours), cp.sum(plans[3]) == 0]
    outputs = [plans[k] + gains[k] @ wind for k in range(4)]
    return cp.Problem(cp.Minimize(cost), [*balance, _within_limits(outputs)])


def storage_by_rule(hours: int, memory: int, seed: int, **ball: Any) -> cp.Problem:
    errors, load = storage_day(hours, seed)
    wind = Uncertain(errors)
    rule = ccopt.cvxpy.DecisionRule(wind, (hours, 4), lags=range(memory))
    outputs = [rule[:, k] for k in range(4)]
    cost = sum(
        PRICES[k] * cp.sum(outputs[k]) + CURVATURES[k] * cp.sum_squares(outputs[k])
        for k in range(3)
    )
    balance = [cp.sum(rule, axis=1) + wind == load, cp.sum(rule.constant[:, 3]) == 0]
    limits = _within_limits(outputs, **ball)
    return cp.Problem(cp.Minimize(ccopt.cvxpy.Expectation(cost)), [*balance, limits])


def _within_limits(outputs: list[Any], **ball: Any) -> ChanceConstraint:
    stored = CAPACITY / 2 - cp.cumsum(outputs[3])
    rows = [output >= least for output, least in zip(outputs, LOWEST, strict=True)]
    rows += [output <= most for output, most in zip(outputs, HIGHEST, strict=True)]
    rows += [stored >= 0, stored <= CAPACITY]
    return ChanceConstraint(rows, risk=0.1, ball=Wasserstein(0.1, **ball))


def timed(build: str, sizes: tuple[int, ...], method: str, limit: float) -> Timing:
    """Of the solve and the model's construction. Its value is the objective."""
    return measure(partial(_objective, partial(globals()[build], *sizes), method), limit)


def _objective(build: Callable[[], cp.Problem], method: str, **options: Any) -> float:
    warnings.filterwarnings("ignore", "Reading from a sparse CVXPY expression")
    objective = ccopt.cvxpy.solve(build(), method=method, **options).objective
    return np.nan if objective is None else float(objective)


def policies(args: Namespace) -> None:
    columns = ["model", "method", "seed", "time", "memory", "objective", "first"]
    table = Table("Policies", [*columns, "0.1.0", "its objective", "speed-up"])
    steps, hours = (8, 6) if args.quick else (20, 24)
    cases = [("feedback", (steps,), "cvar", "feedback control")]
    for memory, method in (3, "refine"), (hours, "cvar"):
        cases.append(("storage_by_matrices", (hours, memory), method, f"storage, {memory} hours"))
        cases.append(("storage_by_rule", (hours, memory), method, "the same by `DecisionRule`"))
    for seed in args.seeds:
        released = None
        for build, sizes, method, name in cases:
            case = build, (*sizes, seed), method, args.limit
            ours, model = timed(*case), partial(globals()[build], *sizes, seed)
            early = measure(partial(_objective, model, method, time_limit=ours.seconds / 4))
            released = released if build == "storage_by_rule" else in_baseline(timed, *case)
            old = ["-"] * 3
            if released is not None:
                old = [str(released), _cost(released), speed_up(released, ours)]
            memory_used = f"{ours.added_mb:.0f} MB"
            table.add(name, method, seed, ours, memory_used, _cost(ours), _cost(early), *old)


def _cost(timing: Timing) -> str:
    return "-" if timing.stopped or np.isnan(timing.value) else f"{timing.value:,.3f}"


if __name__ == "__main__":
    run_parts(__doc__, {"policies": policies}, seeds=[0], limit=45)
