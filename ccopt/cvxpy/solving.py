"""Reads a CVXPY problem for a solve, and writes the answer into it."""

import math
from collections.abc import Hashable
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solution import Solution

from ccopt.cvxpy.evaluation import CvxpyModel
from ccopt.cvxpy.lowering import Lowering, check_problem
from ccopt.cvxpy.named import NamedSolver
from ccopt.cvxpy.terms import terms_in
from ccopt.frontend.records import Record
from ccopt.frontend.solving import FrontEnd
from ccopt.methods.outcome import Status
from ccopt.program.program import Decision


class Cvxpy(FrontEnd):
    named_solver = NamedSolver

    def __init__(self, model: Any, record: Record) -> None:
        if record.lowering is None or record.lowering.bounds.changed() is not None:
            record.lowering = Lowering(model)
        self.model, self.program = model, record.lowering.program()
        self._chances, self._compiled = record.lowering.chances, record.lowering.compiled
        self.written: CvxpyModel = CvxpyModel(model, record.lowering, self.program.measures)

    @staticmethod
    def marks(model: Any) -> list[Hashable]:
        """A problem cannot be changed, so it is what it was made of. Ids alone recur in others."""
        objective = check_problem(model).objective
        rows = tuple(getattr(row, "key", row.id) for row in model.constraints)
        if not any(isinstance(row, str) for row in rows):
            rows += tuple(term.key for term in terms_in([objective, *model.constraints]))
        mark = objective.NAME, getattr(objective.expr, "id", None), rows
        return [mark] if any(isinstance(row, str) for row in rows) else []

    def write_back(self, status: Status, decision: Decision | None) -> None:
        problem = self.model
        problem._clear_solution()  # No value or dual of an earlier answer may pass for this one's.
        if decision is not None:
            solution = self._compiled.solution(decision.x, decision.duals)
            solution.status = cp.OPTIMAL if status is Status.OPTIMAL else cp.OPTIMAL_INACCURATE
            if decision.duals is not None:
                parts = self._chances, self.program.chances, decision.duals.chances
                for constraint, chance, duals in zip(*parts, strict=False):
                    solution.dual_vars[constraint.id] = 0.0 - chance.by_written_row(duals)
            for term, mean in self.written.means(decision.x):
                for variable in term.variables():
                    variable.save_value(solution.primal_vars[variable.id])
                term.remember(mean)
            problem.unpack(solution)
            solution.opt_val = problem.value
        elif status is not Status.UNKNOWN:
            worst = -math.inf if self.program.maximize else math.inf
            value = worst if status is Status.INFEASIBLE else -worst
            problem.unpack(Solution(status.value, value, {}, {}, {}))

    def values(self, decision: Decision) -> list[tuple[str, Any]]:
        found = ((variable.name(), variable.value) for variable in self.model.variables())
        return [(name, value.copy()) for name, value in found if value is not None]


solve = Cvxpy.solve
least_risk = Cvxpy.least_risk
