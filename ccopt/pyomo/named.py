"""Reaches a solver that the user names, through Pyomo."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pyomo.common.log import LoggingIntercept
from pyomo.environ import ConcreteModel, Objective, SolverFactory, Suffix
from pyomo.opt import SolverStatus, TerminationCondition
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.data.errors import InputError, SolverError
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.pyomo.emit import column_values, emit, linear_expressions
from ccopt.solvers.dialect import Dialect, Options
from ccopt.solvers.interface import Ending, Solution
from ccopt.solvers.named import Named

# By the word in the solver's name, so that "appsi_highs" and "gurobi_direct" are found.
_DIALECTS = {
    "cbc": Dialect(
        "sec|seconds",
        "ratioGap|ratio",
        defaults={"increment|inc": 1e-9},  # By how much a solution must beat the last.
        strict={"integerTolerance|integerT": 1e-9},
        absolute_gap=2e-9,
    ),
    "cplex": Dialect(
        "timelimit", "mip_tolerances_mipgap|mipgap", strict={"mip_tolerances_integrality": 1e-9}
    ),
    "glpk": Dialect("tmlim", "mipgap", ticks=math.ceil),
    "gurobi": Dialect("TimeLimit", "MIPGap", strict={"IntFeasTol": 1e-9}),
    "highs": Dialect(
        "time_limit",
        "mip_rel_gap",
        strict={"mip_feasibility_tolerance": 1e-9},
        serial={"threads": 1},
    ),
    "scip": Dialect("limits/time", "limits/gap", strict={"numerics/feastol": 1e-8}),
}
_SCIP_LIBRARY = ("scip_direct", "scip_persistent")  # No duals, but a bound of any model.
# These put the dual bound of an integer model in `lower_bound`. Others, such as "cbc", "cplex" and
# "scip", may put the incumbent's value there.
_BOUNDING = (
    *_SCIP_LIBRARY,
    *("highs", "appsi_highs", "cplex_direct", "cplex_persistent", "appsi_cplex"),
    *("gurobi", "gurobi_direct", "gurobi_persistent", "appsi_gurobi"),
    *("gurobi_direct_v2", "gurobi_persistent_v2"),
)
_ENDINGS = {
    TerminationCondition.optimal: Ending.OPTIMAL,
    TerminationCondition.globallyOptimal: Ending.OPTIMAL,
    TerminationCondition.locallyOptimal: Ending.OPTIMAL,  # The models are linear.
    TerminationCondition.infeasible: Ending.INFEASIBLE,
    TerminationCondition.unbounded: Ending.UNBOUNDED,
    TerminationCondition.infeasibleOrUnbounded: Ending.UNBOUNDED,
}


def solver_named(name: str, remedy: str = "name another") -> Any:
    with LoggingIntercept(module="pyomo"):  # Pyomo logs a traceback for an unknown name.
        if (solver := SolverFactory(name)).available(exception_flag=False):
            return solver
    raise SolverError(f"Pyomo cannot find the solver {name!r}. Install it, or {remedy}.")


@dataclass(frozen=True)
class NamedSolver(Named):
    """`solver` is a `SolverFactory` name. It is only ever given linear models."""

    def __post_init__(self) -> None:
        if not isinstance(self.solver, str):
            raise InputError(
                f"solver is {self.solver!r}, but must be a SolverFactory name such as 'highs'. "
                "Give its options as solver_options."
            )
        solver_named(self.name, "leave `solver` out to use the built-in ones")

    @property
    def name(self) -> str:
        return str(self.solver)

    @property
    def dialect(self) -> Dialect:
        return next((_DIALECTS[w] for w in self.name.split("_") if w in _DIALECTS), Dialect())

    def is_conic(self, integer: bool) -> bool:
        return False

    def ask(self, host: Host, options: Options, seconds: float) -> Solution:
        model, integer = ConcreteModel(), bool(host.integer.any())
        columns = emit(model, host)
        (cost,) = linear_expressions(csr_array(host.cost[None]), np.array([host.offset]), columns)
        if not host.cost.any():  # Some solvers refuse a model in which no variable appears.
            cost = cost + 0.0 * columns[0]
        model.cost = Objective(expr=cost)
        has_duals = not integer and self.name not in _SCIP_LIBRARY
        if has_duals:
            model.dual = Suffix(direction=Suffix.IMPORT)
        results, claim = self._run(model, options, seconds)
        if claim.ending in (Ending.INFEASIBLE, Ending.UNBOUNDED) or len(results.solution) == 0:
            return claim
        results.solver.status = SolverStatus.ok  # Else Pyomo warns of, or refuses, a stopped solve.
        model.solutions.load_from(results)
        x = column_values(columns, host)
        if has_duals:  # The `lower_bound` of a continuous model is its primal value.
            return replace(claim, x=x, bound=None, duals=_duals(model, host))
        return replace(claim, x=x)

    def _run(self, model: Any, options: Options, seconds: float) -> tuple[Any, Solution]:
        """Pyomo's results, and the ending and bound that they claim."""
        solver = SolverFactory(self.name)
        if isinstance(solver, PersistentSolver):
            solver.set_instance(model)
        arguments = {"load_solutions": False, "options": options}
        if self.name == "glpk":
            with TemporaryDirectory() as folder:
                log = Path(folder, "log")
                results = solver.solve(model, logfile=str(log), **arguments)
                return results, _glpk_claim(log.read_text(), results)
        # Many interfaces ignore `timelimit`, and "appsi_cplex" puts it above the user's option.
        # It serves for the solvers that we do not know, and ends a CBC that overruns.
        if seconds < math.inf and self.dialect in (Dialect(), _DIALECTS["cbc"]):
            arguments["timelimit"] = seconds
        results = solver.solve(model, **arguments)
        condition = results.solver.termination_condition
        bound = results.problem.lower_bound if self.name in _BOUNDING else None
        return results, Solution(
            _ENDINGS.get(condition, Ending.STOPPED), None, bound, None, str(condition)
        )


def _glpk_claim(log: str, results: Any) -> Solution:
    """Pyomo misses GLPK's bound, and mixes up its ways of ending without a point."""
    verdicts = re.findall(r"^[A-Z ]*(?:SOLUTION|EXCEEDED|REACHED).*", log, re.MULTILINE)
    verdict = verdicts[-1].lower() if verdicts else "no verdict in its log"
    if re.search("no dual feasible|unbounded", verdict):
        return Solution(Ending.UNBOUNDED, message=verdict)
    if re.search("has no .*feasible", verdict):
        return Solution(Ending.INFEASIBLE, message=verdict)
    if results.solver.termination_condition == TerminationCondition.optimal:
        return Solution(Ending.OPTIMAL, bound=results.problem.lower_bound, message=verdict)
    bounds = re.findall(r"^\+.* >= +(-?\d\S*)", log, re.MULTILINE)
    return Solution(Ending.STOPPED, bound=float(bounds[-1]) if bounds else None, message=verdict)


def _duals(model: Any, host: Host) -> Duals | None:
    if len(model.rows) and not len(model.dual):
        return None
    rows: Floats = np.zeros(len(host.row_lower))
    rows[list(model.rows)] = [model.dual.get(row, 0.0) for row in model.rows.values()]
    return Duals(rows, np.zeros(host.size), np.zeros(0))
