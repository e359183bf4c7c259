"""What the models written by hand have in common."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp

from benchmarks.measure import Job
from ccopt import Wasserstein

_OPTIONS = {"Clarabel": {"max_threads": 1}, "HiGHS": {}}


@dataclass(frozen=True)
class Bracket:
    """How far a search got. Without a decision, the objective is infinitely bad."""

    objective: float
    bound: float

    @property
    def gap(self) -> float:
        finite = math.isfinite(self.objective)
        return abs(self.objective - self.bound) / abs(self.objective) if finite else math.inf


def bracket(result: Any) -> Bracket:
    """That of a ccopt result, for a minimised objective."""
    objective = math.inf if result.objective is None else result.objective
    return Bracket(objective, -math.inf if result.bound is None else result.bound)


def dual_norm(ball: Wasserstein) -> float:
    return {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}[ball.norm]


def premium(ball: Wasserstein, risk: float) -> float:
    """What the ball adds to the CVaR of a row of norm 1."""
    return ball.radius * risk ** (-1 / ball.p)


def most_failures(risk: float, n_samples: int) -> int:
    """How many samples may fail at finite p and a positive radius."""
    return math.ceil(risk * n_samples - 1e-9) - 1


def optimum(problem: cp.Problem, solver: str) -> float:
    problem.solve(solver=solver.upper(), **_OPTIONS[solver])
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE), problem.status
    return float(problem.value)


def on_each_solver(build: Callable[[], cp.Problem], *solvers: str) -> dict[str, Job]:
    return {name: partial(lambda name: optimum(build(), name), name) for name in solvers}


def convex_solvers(ball: Wasserstein) -> tuple[str, ...]:
    """Those that can take rows whose norm depends on the decision."""
    return ("Clarabel",) if ball.norm == 2 else ("Clarabel", "HiGHS")


def search_mip(problem: cp.Problem, *, gap: float, limit: float) -> Bracket:
    """Minimise on HiGHS. The objective must have no constant term."""
    problem.solve(solver=cp.HIGHS, mip_rel_gap=gap, mip_abs_gap=0, time_limit=limit)
    info = problem.solver_stats.extra_stats
    found = info.primal_solution_status == 2
    return Bracket(info.objective_function_value if found else math.inf, info.mip_dual_bound)
