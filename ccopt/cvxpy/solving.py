"""Solves a CVXPY problem that holds chance constraints, and writes the answer into it."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import cvxpy as cp
from cvxpy.reductions.solution import Solution

from ccopt.cvxpy.evaluation import CvxpyModel
from ccopt.cvxpy.host import CompiledHost
from ccopt.cvxpy.lowering import Parts, lower, take_apart
from ccopt.cvxpy.named import NamedSolver
from ccopt.data.errors import InputError
from ccopt.frontend.assembly import warn_of_unused_columns
from ccopt.methods.outcome import Status
from ccopt.methods.registry import method_named
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision
from ccopt.results.result import Result
from ccopt.results.solve import solve_program
from ccopt.solvers.choice import Solvers


def solve(
    model: cp.Problem,
    *,
    method: str = "refine",
    time_limit: float | None = None,
    gap: float = 1e-4,
    solver: Any = None,
    solver_options: dict[str, Any] | None = None,
    verbose: bool = False,
    n_jobs: int | None = None,
    calibrate_on: Literal["model", "relaxation"] = "model",
) -> Result:
    """Solve the problem, and set its values, duals and status as `problem.solve()` would.

    Args:
        model: A linear, quadratic or second-order cone problem, with or without integers.
        method: "cvar", "bonferroni", "refine" or "exact".
        time_limit: Seconds, calibration included.
        gap: The relative gap at which a decision counts as optimal.
        solver: A CVXPY solver, such as "GUROBI". By default, the built-in hot-started ones.
        solver_options: For a named solver, the keywords that `problem.solve` would pass to it.
        verbose: Whether to print progress.
        n_jobs: How many folds to solve at once when calibrating a radius.
        calibrate_on: "relaxation" calibrates a radius without the model's integrality.
    """
    if not isinstance(solver_options, Mapping | None):
        raise InputError(f"solver_options is {solver_options!r}, but must be a dict of options.")
    options = dict(solver_options or {})
    solvers = Solvers(options=options) if solver is None else Solvers(NamedSolver(solver, options))
    settings = Settings(method_named(method), time_limit, gap, solvers, verbose)
    parts = take_apart(model)
    program, compiled = lower(model.objective, parts.ordinary, parts.reader)
    warn_of_unused_columns(program.chances)
    written = CvxpyModel(model, parts.chances, compiled)
    result, decision = solve_program(
        program, written, settings, n_jobs=n_jobs, calibrate_on=calibrate_on
    )
    if decision is None:
        _write_failure(model, result.status)
    else:
        _write_decision(model, parts, compiled, decision, result.status)
    return result


def _write_decision(
    problem: Any, parts: Parts, compiled: CompiledHost, decision: Decision, status: Status
) -> None:
    solution = compiled.solution(decision.x, decision.duals)
    solution.status = cp.OPTIMAL if status is Status.OPTIMAL else cp.OPTIMAL_INACCURATE
    if decision.duals is not None:
        for chance, duals in zip(parts.chances, decision.duals.chances, strict=False):
            solution.dual_vars[chance.id] = 0.0 - duals
    problem._clear_solution()  # Or duals that this solve lacks would survive from the last.
    problem.unpack(solution)
    solution.opt_val = problem.value


def _write_failure(problem: Any, status: Status) -> None:
    if status is not Status.UNKNOWN:
        worst = -math.inf if isinstance(problem.objective, cp.Maximize) else math.inf
        value = worst if status is Status.INFEASIBLE else -worst
        problem.unpack(Solution(status.value, value, {}, {}, {}))
    else:
        problem._clear_solution()  # An earlier answer must not pass for this one's.
