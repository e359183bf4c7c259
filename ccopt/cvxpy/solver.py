"""Reaches a solver that the user names, through CVXPY."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC
from cvxpy.reductions.solvers.solver import Solver
from scipy.sparse import csr_array, eye_array

from ccopt.cvxpy.emit import Emission
from ccopt.data.arrays import Floats
from ccopt.data.errors import SolverError
from ccopt.data.tolerances import HOST_TOL
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.interface import Ending, Request, Solution


class _Dialect(NamedTuple):
    """How a solver spells its limits, and where it reports the bound of an integer model."""

    seconds: str | None = None
    gap: str | None = None
    group: str | None = None  # The option whose dict holds those two, if any.
    bound: Callable[[Any], float] | None = None


_DIALECTS = {
    "CBC": _Dialect("maximumSeconds", "allowableFractionGap"),
    "CLARABEL": _Dialect("time_limit"),
    "COPT": _Dialect("TimeLimit", "RelGap"),
    "CPLEX": _Dialect("timelimit", "mip.tolerances.mipgap", "cplex_params"),
    "GUROBI": _Dialect("TimeLimit", "MIPGap", bound=lambda model: model.ObjBound),
    "HIGHS": _Dialect("time_limit", "mip_rel_gap", bound=lambda info: info.mip_dual_bound),
    "MOSEK": _Dialect("MSK_DPAR_OPTIMIZER_MAX_TIME", "MSK_DPAR_MIO_TOL_REL_GAP", "mosek_params"),
    "OSQP": _Dialect("time_limit"),
    "SCIP": _Dialect(
        "limits/time", "limits/gap", "scip_params", lambda s: s["model"].getDualbound()
    ),
    "SCIPY": _Dialect("time_limit", "mip_rel_gap", "scipy_options", lambda s: s["mip_dual_bound"]),
    "SCS": _Dialect("time_limit_secs"),
}
_ENDINGS = {
    settings.OPTIMAL: Ending.OPTIMAL,
    settings.INFEASIBLE: Ending.INFEASIBLE,
    settings.UNBOUNDED: Ending.UNBOUNDED,
    settings.INFEASIBLE_OR_UNBOUNDED: Ending.UNBOUNDED,
}
_DUAL_TOL = 1e-4  # Tells wrong duals from rough ones. Relative to the largest force.
_SHORTEST_LIMIT = 1e-3  # Some solvers read a limit of 0 as none.


@dataclass(frozen=True)
class NamedSolver:
    """A `HostSolver`. `solver` and `options` are what `problem.solve` would take."""

    solver: Any
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Solver) and self.name not in cp.installed_solvers():
            raise SolverError(
                f"CVXPY has no solver {self.solver!r} here. Install it, choose from "
                f"{cp.installed_solvers()}, or leave `solver` out."
            )

    @property
    def name(self) -> str:
        return self.solver.name() if isinstance(self.solver, Solver) else str(self.solver).upper()

    def is_conic(self, integer: bool) -> bool:
        solver = self.solver if isinstance(self.solver, Solver) else SOLVER_MAP_CONIC.get(self.name)
        kinds = "MI_SUPPORTED_CONSTRAINTS" if integer else "SUPPORTED_CONSTRAINTS"
        return cp.SOC in getattr(solver, kinds, ())

    def solve(self, host: Host, request: Request) -> Solution:
        emission = Emission(host)
        integer = bool(host.integer.any())
        problem = _problem(host, emission)
        answer = self._run(problem, self._options(request, integer), integer)
        ending = _ENDINGS.get(answer.status, Ending.STOPPED)
        message = f"{self.name}: {answer.status}"
        if answer.status not in settings.SOLUTION_PRESENT:
            return Solution(ending, message=message)
        problem.unpack(answer)
        x: Floats | None = emission.x()
        if ending is Ending.STOPPED and not _meets_rows(host, emission.x()):
            x = None  # HiGHS answers a timeout without an incumbent with zeros.
        if integer:
            return Solution(ending, x, bound=self._bound(answer), message=message)
        duals = emission.duals() if ending is Ending.OPTIMAL else None
        if duals is not None and not _is_stationary(host, emission.x(), duals):
            duals = None  # SCIP gives zeros for rows of one entry.
        return Solution(ending, x, duals=duals, message=message)

    def _run(self, problem: Any, options: dict[str, Any], integer: bool) -> Any:
        """The steps of `problem.solve`, which would raise or warn where a limit stops it."""
        verbose = options.pop("verbose", False)
        try:
            data, chain, inverse_data = problem.get_problem_data(self.solver, solver_opts=options)
        except cp.SolverError as cause:
            needs = 'Integer variables and method="exact" need a mixed-integer solver. ' * integer
            raise SolverError(
                f"{self.name} cannot take this model ({str(cause).strip()}) {needs}"
                "Name another solver, or leave `solver` out."
            ) from None
        try:
            raw = chain.solve_via_data(problem, data, verbose=verbose, solver_opts=options)
        except Exception as cause:  # Each solver has its own errors for options and licences.
            raise SolverError(
                f"{self.name} did not run: {cause}. Check solver_options, which are {self.options}."
            ) from cause
        return chain.invert(raw, inverse_data)

    def _options(self, request: Request, integer: bool) -> dict[str, Any]:
        options = copy.deepcopy(self.options)  # CVXPY's interfaces consume theirs.
        dialect = _DIALECTS.get(self.name, _Dialect())
        limits = options.setdefault(dialect.group, {}) if dialect.group else options
        if dialect.seconds and request.seconds < math.inf:
            seconds = max(request.seconds, _SHORTEST_LIMIT)
            limits[dialect.seconds] = min(seconds, limits.get(dialect.seconds, math.inf))
        if dialect.gap and integer:
            limits.setdefault(dialect.gap, float(request.gap))
        return options

    def _bound(self, answer: Any) -> float | None:
        read = _DIALECTS.get(self.name, _Dialect()).bound
        statistics = answer.attr.get(settings.EXTRA_STATS)
        bound = None if read is None or statistics is None else read(statistics)
        return float(bound) if bound is not None and abs(bound) < 1e20 else None


def _problem(host: Host, emission: Emission) -> Any:
    objective = emission.times(csr_array(host.cost[None]))[0]
    constraints = list(emission.constraints)
    if host.quadratic is not None:
        # A solver without quadratic costs gets a factor of the matrix, so keep that small.
        columns = np.unique(host.quadratic.indices)
        x = emission.times(eye_array(host.size, format="csr")[columns])
        objective += cp.quad_form(x, host.quadratic[columns][:, columns] / 2, assume_PSD=True)
    if host.offset and host.integer.any():
        # CVXPY keeps a constant from the solver, whose gap and bound must include it.
        one = cp.Variable()
        objective += host.offset * one
        constraints.append(one == 1)
    return cp.Problem(cp.Minimize(objective), constraints)


def _meets_rows(host: Host, x: Floats) -> bool:
    values = np.concatenate([host.matrix @ x, x])
    margin = HOST_TOL * (1 + np.concatenate([abs(host.matrix) @ np.abs(x), np.abs(x)]))
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    return bool(np.all((lower - margin <= values) & (values <= upper + margin)))


def _is_stationary(host: Host, x: Floats, duals: Duals) -> bool:
    """Whether the duals account for the objective's gradient."""
    forces = [-host.cost, duals.bounds, host.matrix.T @ duals.rows]
    if host.quadratic is not None:
        forces.append(-(host.quadratic @ x))
    if host.cones is not None:
        forces.append(host.cones.matrix.T @ duals.cones)
    return bool(np.abs(np.sum(forces, axis=0)).max() <= _DUAL_TOL * np.abs(forces).max())
