"""What ten times the size costs in time and memory, for models that are wide in one way."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.measure import measure, run_parts
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

BALL = Wasserstein(0.01)


def joint_rows(count: int, seed: int) -> cp.Problem:
    """Reserves for many mixtures of five errors."""
    random, reserves = np.random.default_rng(seed), cp.Variable(count)
    needs = random.normal(size=(count, 5)) @ Uncertain(random.normal(size=(200, 5)))
    return _least(cp.sum(reserves), needs <= reserves)


def coordinates(count: int, seed: int, bound: float = np.inf, **options: Any) -> cp.Problem:
    """A reserve for each error."""
    errors = np.random.default_rng(seed).normal(size=(100, count)).clip(-bound, bound)
    reserves, needs = cp.Variable(count), Uncertain(errors, bounds=(-bound, bound))
    return _least(cp.sum(reserves), needs <= reserves, **options)


def coordinates_in_pyomo(count: int, seed: int) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel()
    model.reserves = pyo.Var(range(count))
    model.needs = ccopt.pyomo.Uncertain(np.random.default_rng(seed).normal(size=(100, count)))
    rows = [model.needs[k] <= model.reserves[k] for k in range(count)]
    model.covered = ccopt.pyomo.ChanceConstraint(rows, risk=0.05, ball=BALL)
    model.cost = pyo.Objective(expr=sum(model.reserves.values()))
    return model


def yields(count: int, seed: int) -> cp.Problem:
    """Each order arrives in an uncertain share."""
    shares = Uncertain(np.random.default_rng(seed).normal(1, 0.1, (100, count)))
    orders = cp.Variable(count)
    return _least(cp.sum(orders), cp.multiply(shares, orders) >= 1)


def last_stocks(hours: int, seed: int) -> cp.Problem:
    """What has been made covers one demand, in the last three hours."""
    demand = Uncertain(np.random.default_rng(seed).normal(size=200))
    made = cp.Variable(hours, nonneg=True)
    return _least(cp.sum(made), demand <= cp.cumsum(made)[-3:])


def every_stock(hours: int, seed: int) -> cp.Problem:
    """A stock of uncertain start meets a steady demand in every hour."""
    start = Uncertain(np.random.default_rng(seed).normal(0, 0.1, 200))
    made = cp.Variable(hours, bounds=[0, 3])
    return _least((2 + np.sin(np.arange(hours) / 4)) @ made, start + cp.cumsum(made - 1) >= 0)


def hourly_demands(hours: int, seed: int) -> cp.Problem:
    """Two products with a demand in each hour, which are met by the end."""
    demands = Uncertain(np.random.default_rng(seed).normal(1, 1, (100, 2, hours)))
    made = cp.Variable((2, hours), nonneg=True)
    return _least(cp.sum(made), cp.cumsum(made - demands, axis=1)[:, -2:] >= 0)


def _least(cost: Any, row: Any, **options: Any) -> cp.Problem:
    covered = ChanceConstraint([row], **{"risk": 0.05, "ball": BALL} | options)
    return cp.Problem(cp.Minimize(cost), [covered])


# Each has its builder, its larger size and its method.
CASES: dict[str, tuple[Callable[[int, int], Any], int, str]] = {
    "joint rows": (joint_rows, 4000, "refine"),
    "joint rows, by CVaR": (joint_rows, 4000, "cvar"),
    "coordinates": (coordinates, 5000, "cvar"),
    "coordinates, refined": (coordinates, 5000, "refine"),
    "coordinates, in a box": (partial(coordinates, bound=2.0), 5000, "cvar"),
    "coordinates, each alone": (partial(coordinates, joint=False), 5000, "refine"),
    "coordinates, calibrated": (partial(coordinates, ball=Wasserstein()), 5000, "cvar"),
    "coordinates, in Pyomo": (coordinates_in_pyomo, 5000, "cvar"),
    "uncertain yields": (yields, 5000, "cvar"),
    "`cumsum`, the last hours": (last_stocks, 8760, "refine"),
    "`cumsum`, every hour": (every_stock, 8760, "refine"),
    "`cumsum` of errors, along an axis": (hourly_demands, 8760, "refine"),
}


def objective(build: Callable[[int, int], Any], size: int, seed: int, method: str) -> float:
    model = build(size, seed)
    front: Any = ccopt.cvxpy if isinstance(model, cp.Problem) else ccopt.pyomo
    return float(front.solve(model, method=method).objective)


def growth(args: Namespace) -> None:
    columns = ["model", "method", "seed", "size", "objective", "time", "memory"]
    table = Table("Ten times the size", [*columns, "time, over a tenth's", "memory, likewise"])
    for seed in args.seeds:
        for name, (build, size, method) in CASES.items():
            size //= 20 if args.quick else 1
            jobs = (partial(objective, build, own, seed, method) for own in (size // 10, size))
            small, large = (measure(job, args.limit) for job in jobs)
            ratios = large.seconds / small.seconds, large.added_mb / small.added_mb
            value = "-" if large.stopped else f"{large.value:,.3f}"
            cells = value, large, f"{large.added_mb:.0f} MB", *(f"{r:.1f}×" for r in ratios)
            table.add(name, method, seed, f"{size:,}", *cells)


if __name__ == "__main__":
    run_parts(__doc__, {"growth": growth}, seeds=[0], limit=30)
