"""Reaches a solver that the user names, through CVXPY."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP
from cvxpy.reductions.solvers.solver import Solver

from ccopt.cvxpy.emit import FORMS, Emission
from ccopt.data.errors import SolverError
from ccopt.program import csr
from ccopt.program.cone_kinds import Kind, SecondOrder
from ccopt.program.host import Host
from ccopt.solvers.clarabel import RETRIES
from ccopt.solvers.dialect import Dialect, Options
from ccopt.solvers.interface import Ending, Request, Solution
from ccopt.solvers.named import Named


def _milliseconds(seconds: float) -> int:
    return min(math.ceil(1000 * seconds), 2**31 - 1)


_DIALECTS = {
    "CBC": Dialect("maximumSeconds", "allowableFractionGap", absolute_gap=1e-5),
    "CLARABEL": Dialect(
        "time_limit",
        defaults=dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-10),
        retries=RETRIES,
    ),
    "COPT": Dialect("TimeLimit", "RelGap"),
    "CPLEX": Dialect(
        "timelimit",
        "mip.tolerances.mipgap",
        "cplex_params",
        strict={"mip.tolerances.integrality": 1e-9},
    ),
    "GLPK": Dialect("tm_lim", group="glpk", ticks=_milliseconds),
    "GLPK_MI": Dialect("tm_lim", "mip_gap", ticks=_milliseconds, absolute_gap=1e-7),
    "GUROBI": Dialect("TimeLimit", "MIPGap", strict={"IntFeasTol": 1e-9}),
    "HIGHS": Dialect(
        "time_limit",
        "mip_rel_gap",
        strict={"mip_feasibility_tolerance": 1e-9},
        serial={"threads": 1},
    ),
    "MOSEK": Dialect("MSK_DPAR_OPTIMIZER_MAX_TIME", "MSK_DPAR_MIO_TOL_REL_GAP", "mosek_params"),
    "OSQP": Dialect(
        "time_limit",
        # Its adaptive step tends to cycle on linear models.
        defaults={"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "adaptive_rho": False},
    ),
    "SCIP": Dialect("limits/time", "limits/gap", "scip_params", strict={"numerics/feastol": 1e-8}),
    "SCIPY": Dialect("time_limit", "mip_rel_gap", "scipy_options"),
    "SCS": Dialect("time_limit_secs", defaults={"eps_abs|eps": 1e-9, "eps_rel|eps": 1e-9}),
}
# Where a solver's raw answer holds the dual bound of an integer model.
_BOUNDS: dict[str, Callable[[Any], float | None]] = {
    "CPLEX": lambda raw: raw["model"].solution.MIP.get_best_objective(),
    "GUROBI": lambda raw: raw["model"].ObjBound,
    "HIGHS": lambda raw: raw["info"].mip_dual_bound,
    "SCIP": lambda raw: raw["model"].getDualbound(),  # Of a continuous one too.
    "SCIPY": lambda raw: raw["mip_dual_bound"],
}
_NEEDS_INTEGERS = (
    'Integer variables and method="exact" need a mixed-integer solver, such as HIGHS. '
)
_ENDINGS = {
    settings.OPTIMAL: Ending.OPTIMAL,
    settings.INFEASIBLE: Ending.INFEASIBLE,
    settings.UNBOUNDED: Ending.UNBOUNDED,
    settings.INFEASIBLE_OR_UNBOUNDED: Ending.UNBOUNDED,
}


@dataclass(frozen=True)
class NamedSolver(Named):
    """`solver` and `options` are what `problem.solve` would take."""

    def __post_init__(self) -> None:
        known = SOLVER_MAP_CONIC.get(self.name) or SOLVER_MAP_QP.get(self.name)
        if not (isinstance(self.solver, Solver) or (known and known.is_installed())):
            raise SolverError(
                f"CVXPY has no solver {self.solver!r} here. Install it, choose from "
                f"{cp.installed_solvers()}, or leave `solver` out."
            )

    @property
    def name(self) -> str:
        return self.solver.name() if isinstance(self.solver, Solver) else str(self.solver).upper()

    @property
    def dialect(self) -> Dialect:
        return _DIALECTS.get(self.name, Dialect())

    def is_conic(self, integer: bool) -> bool:
        # CVXPY hands these a cone as squares. SCIP then lets a small norm be far off, and the
        # others give no duals that would bound a continuous model.
        if self.name == "SCIP" or (self.name in ("CPLEX", "GUROBI") and not integer):
            return False
        return self.takes(SecondOrder, integer)

    def takes(self, kind: type[Kind], integer: bool) -> bool:
        solver = self.solver if isinstance(self.solver, Solver) else SOLVER_MAP_CONIC.get(self.name)
        kinds = "MI_SUPPORTED_CONSTRAINTS" if integer else "SUPPORTED_CONSTRAINTS"
        # Some name the packed form of a cone, such as `SvecPSD`.
        name = FORMS[kind].__name__
        return any(
            form.__name__.removeprefix("Svec") == name for form in getattr(solver, kinds, ())
        )

    def solve(self, host: Host, request: Request) -> Solution:
        if self.name == "GLPK_MI" and not host.integer.any():  # Only this interface gives duals.
            return NamedSolver("GLPK", {"glpk": self.options}).solve(host, request)
        return super().solve(host, request)

    def ask(self, host: Host, options: Options, seconds: float) -> Solution:
        emission = Emission(host)
        integer = bool(host.integer.any())
        problem = _problem(host, emission)
        raw, answer = self._run(problem, options, integer)
        ending = _ENDINGS.get(answer.status, Ending.STOPPED)
        if answer.status not in settings.SOLUTION_PRESENT:
            return Solution(ending, message=answer.status)
        problem.unpack(answer)
        bound = None
        if self.name in _BOUNDS and (integer or self.name == "SCIP"):
            bound = _BOUNDS[self.name](raw)
        if integer:
            return Solution(ending, emission.x(), bound, message=answer.status)
        bound = None if bound is None else bound + host.offset
        return Solution(ending, emission.x(), bound, emission.duals(), answer.status)

    def _run(self, problem: Any, options: Options, integer: bool) -> tuple[Any, Any]:
        """The steps of `problem.solve`, which would raise or warn where a limit stops it."""
        verbose = options.pop("verbose", False)
        try:
            data, chain, inverse_data = problem.get_problem_data(self.solver, solver_opts=options)
        except cp.SolverError as cause:
            needs = _NEEDS_INTEGERS * integer
            raise SolverError(
                f"{self.name} cannot take this model ({str(cause).strip()}) {needs}"
                "Name another solver, or leave `solver` out."
            ) from None
        raw = chain.solve_via_data(problem, data, verbose=verbose, solver_opts=options)
        return raw, chain.invert(raw, inverse_data)


def _problem(host: Host, emission: Emission) -> Any:
    objective = emission.dot(host.cost)
    constraints = list(emission.constraints)
    if host.quadratic is not None:
        # A solver without quadratic costs gets a factor of the matrix, so keep that small.
        columns = np.unique(host.quadratic.indices)
        x = emission.times(csr.selection(columns, host.size))
        objective += cp.quad_form(x, host.quadratic[columns][:, columns] / 2, assume_PSD=True)
    if host.offset and host.integer.any():
        # CVXPY keeps a constant from the solver, whose gap and bound must include it.
        one = cp.Variable()
        objective += host.offset * one
        constraints.append(one == 1)
    return cp.Problem(cp.Minimize(objective), constraints)
