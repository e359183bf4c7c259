"""Reads a CVXPY problem for a solve, and writes the answer into it."""

import math
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solution import Solution

from ccopt.cvxpy.evaluation import CvxpyModel
from ccopt.cvxpy.lowering import lower, take_apart
from ccopt.cvxpy.named import NamedSolver
from ccopt.frontend.solving import FrontEnd
from ccopt.methods.outcome import Status
from ccopt.program.program import Decision


class Cvxpy(FrontEnd):
    named_solver = NamedSolver

    def __init__(self, model: Any) -> None:
        self.model, self._parts = model, take_apart(model)
        self.program, self._compiled = lower(
            model.objective, self._parts.ordinary, self._parts.reader
        )
        self.written = CvxpyModel(model, self._parts.chances, self._compiled)

    def write_back(self, status: Status, decision: Decision | None) -> None:
        problem = self.model
        problem._clear_solution()  # No value or dual of an earlier answer may pass for this one's.
        if decision is not None:
            solution = self._compiled.solution(decision.x, decision.duals)
            solution.status = cp.OPTIMAL if status is Status.OPTIMAL else cp.OPTIMAL_INACCURATE
            if decision.duals is not None:
                for chance, duals in zip(self._parts.chances, decision.duals.chances, strict=False):
                    solution.dual_vars[chance.id] = 0.0 - duals
            problem.unpack(solution)
            solution.opt_val = problem.value
        elif status is not Status.UNKNOWN:
            worst = -math.inf if self.program.maximize else math.inf
            value = worst if status is Status.INFEASIBLE else -worst
            problem.unpack(Solution(status.value, value, {}, {}, {}))


solve = Cvxpy.solve
