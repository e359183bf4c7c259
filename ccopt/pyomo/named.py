"""Reaches a solver that the user names, through Pyomo."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyomo.common.log import LoggingIntercept
from pyomo.environ import ConcreteModel, Objective, SolverFactory, Suffix
from pyomo.opt import SolverStatus, TerminationCondition
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.data.errors import InputError, SolverError
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.pyomo.emitter import emit, linear_expressions
from ccopt.solvers.interface import Ending, Request, Solution

_ENDINGS = {
    TerminationCondition.optimal: Ending.OPTIMAL,
    TerminationCondition.globallyOptimal: Ending.OPTIMAL,
    TerminationCondition.locallyOptimal: Ending.OPTIMAL,  # The models are linear.
    TerminationCondition.infeasible: Ending.INFEASIBLE,
    TerminationCondition.unbounded: Ending.UNBOUNDED,
    TerminationCondition.infeasibleOrUnbounded: Ending.UNBOUNDED,
}

# Pyomo has no common name for the relative gap. These are found within the solver's name.
_GAP_OPTIONS = {"highs": "mip_rel_gap", "gurobi": "MIPGap", "cbc": "ratioGap", "glpk": "mipgap"}


@dataclass(frozen=True)
class NamedSolver:
    """A `HostSolver` for a `SolverFactory` name. It is only ever given linear models."""

    name: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError(
                f"solver is {self.name!r}, but must be a SolverFactory name such as 'highs'. "
                "Give its options as solver_options."
            )
        with LoggingIntercept(module="pyomo"):  # Pyomo logs a traceback for an unknown name.
            is_available = SolverFactory(self.name).available(exception_flag=False)
        if not is_available:
            raise SolverError(
                f"Pyomo cannot find the solver {self.name!r}. Install it, or leave `solver` out to "
                "use the built-in ones."
            )

    def is_conic(self, integer: bool) -> bool:
        return False

    def solve(self, host: Host, request: Request) -> Solution:
        model, is_integer = ConcreteModel(), bool(host.integer.any())
        columns = emit(model, host)
        (cost,) = linear_expressions(csr_array(host.cost[None]), np.array([host.offset]), columns)
        if not host.cost.any():  # Some solvers refuse a model in which no variable appears.
            cost = cost + 0.0 * columns[0]
        model.cost = Objective(expr=cost)
        if not is_integer:
            model.dual = Suffix(direction=Suffix.IMPORT)
        results = self._run(model, request, is_integer)
        condition = results.solver.termination_condition
        ending, message = _ENDINGS.get(condition, Ending.STOPPED), f"{self.name}: {condition}"
        if ending in (Ending.INFEASIBLE, Ending.UNBOUNDED) or len(results.solution) == 0:
            return Solution(Ending.STOPPED if ending is Ending.OPTIMAL else ending, message=message)
        results.solver.status = SolverStatus.ok  # Else Pyomo warns of, or refuses, a stopped solve.
        model.solutions.load_from(results)
        values = np.array([variable.value for variable in columns], dtype=float)
        x = np.where(np.isnan(values), np.clip(0, host.lower, host.upper), values)
        if is_integer:
            return Solution(ending, x, _bound(results), message=message)
        duals = _duals(model, host) if ending is Ending.OPTIMAL else None
        return Solution(ending, x, duals=duals, message=message)

    def _run(self, model: Any, request: Request, is_integer: bool) -> Any:
        options = {
            option: request.gap
            for family, option in _GAP_OPTIONS.items()
            if is_integer and family in self.name
        }
        limit: dict[str, float] = {}
        if math.isfinite(request.seconds):
            seconds = max(request.seconds, 1e-3)
            limit["timelimit"] = math.ceil(seconds) if "glpk" in self.name else seconds
        try:
            solver = SolverFactory(self.name)
            return solver.solve(
                model, load_solutions=False, options=options | self.options, **limit
            )
        except Exception as cause:  # Each of Pyomo's interfaces has exceptions of its own.
            raise SolverError(
                f"The solver {self.name!r} refused the model or its options ({cause}). Check "
                "solver_options, or leave `solver` out to use the built-in ones."
            ) from cause


def _bound(results: Any) -> float | None:
    bound = results.problem.lower_bound
    return float(bound) if isinstance(bound, int | float) and math.isfinite(bound) else None


def _duals(model: Any, host: Host) -> Duals | None:
    if len(model.rows) and not len(model.dual):
        return None
    rows: Floats = np.zeros(len(host.row_lower))
    rows[list(model.rows)] = [model.dual.get(row, 0.0) for row in model.rows.values()]
    return Duals(rows, host.cost - host.matrix.T @ rows, np.zeros(0))
