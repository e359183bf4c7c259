"""Clarabel, for continuous models with cones or quadratic costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import clarabel
import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.data.errors import SolverError
from ccopt.program import csr
from ccopt.program.affine import Affine, totals
from ccopt.program.cone_kinds import Curved, Exponential, Kind, Power, SecondOrder, Semidefinite
from ccopt.program.cones import KINDS, Cones
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.interface import Ending, Request, Solution
from ccopt.solvers.reduction import reduced

_ENDINGS = {
    "Solved": Ending.OPTIMAL,
    "AlmostSolved": Ending.OPTIMAL,
    "PrimalInfeasible": Ending.INFEASIBLE,
    "DualInfeasible": Ending.UNBOUNDED,
}
# An interior point never gives an exact 0, so aim far below the noise that a certificate forgives.
# "Almost solved" then means what "solved" does by default.
_OPTIONS = {
    "verbose": False,
    "tol_feas": 1e-11,
    "tol_gap_abs": 1e-11,
    "tol_gap_rel": 1e-11,
    "reduced_tol_feas": 1e-7,
    "reduced_tol_gap_abs": 1e-7,
    "reduced_tol_gap_rel": 1e-7,
    "max_threads": 1,
}
# Long steps lead it too near the edge of an exponential or power cone, where it stalls.
RETRIES: tuple[dict[str, Any], ...] = (
    {"max_step_fraction": 0.9},
    {"max_step_fraction": 0.8, "equilibrate_enable": False},
    {"max_step_fraction": 0.7, "min_switch_step_length": 0.01, "max_iter": 400},
)
_FORMS: dict[type[Kind], Callable[[int, float], Any]] = {
    SecondOrder: lambda size, _: clarabel.SecondOrderConeT(size),
    Semidefinite: lambda size, _: clarabel.PSDTriangleConeT(math.isqrt(2 * size)),
    Exponential: lambda *_: clarabel.ExponentialConeT(),
    Power: lambda _, exponent: clarabel.PowerConeT(exponent),
}
_HUGE = 1e6  # For a limit or a value, in a model that is scaled to size 1.
_WORTH_PRESOLVE = 4000  # Entries, or 100 equalities. With fewer, that takes longer than it saves.
_MOST_CANCELLATION = 100  # Of the constant that presolve adds, over the objective's terms.
_BOUND_TOL = 1e-6  # The share of the cost that the duals may leave unexplained.


def is_clarabel_option(name: str) -> bool:
    return hasattr(clarabel.DefaultSettings(), name)


@dataclass(frozen=True)
class Clarabel:
    """A `ColdSolver`. It presolves large models, and checks Clarabel's claims by their duals."""

    options: dict[str, Any] = field(default_factory=dict)

    def is_conic(self, integer: bool) -> bool:
        return not integer

    def takes(self, kind: type[Curved], integer: bool) -> bool:
        return not integer

    def solve(self, host: Host, request: Request) -> Solution:
        equalities = np.count_nonzero(host.row_lower == host.row_upper)
        if min(host.matrix.nnz, 40 * equalities) >= _WORTH_PRESOLVE:
            smaller, restore = reduced(host)
            solution = self._solve_with_retries(smaller, request)
            if solution.duals is not None:
                x, duals = restore(solution.x, solution.duals)
                # Squares that are multiplied out may cancel, and lose the objective's digits.
                if x is None or abs(smaller.offset - host.offset) <= _MOST_CANCELLATION * (
                    1 + host.spending(x)
                ):
                    return replace(solution, x=x, duals=duals)
            elif smaller is host or solution.ending is Ending.UNBOUNDED or request.stop():
                return solution
        return self._solve_with_retries(host, request)

    def _solve_with_retries(self, host: Host, request: Request) -> Solution:
        if host.cones is None or host.cones.kinds is None:
            return self._solve(host, request)
        for retry in RETRIES:
            solution = Clarabel(retry | self.options)._solve(host, request)
            if solution.ending is not Ending.STOPPED or request.stop():
                break
        return solution

    def _solve(self, host: Host, request: Request) -> Solution:
        lower = np.concatenate([host.row_lower, host.lower])
        upper = np.concatenate([host.row_upper, host.upper])
        # Huge limits wreck an interior point's accuracy, so they are left out unless they bind.
        near = np.where(lower < -_HUGE, -np.inf, lower), np.where(upper > _HUGE, np.inf, upper)
        solution = self._solve_within(host, request, *near)
        if solution.x is not None:
            activities = np.concatenate([host.matrix @ solution.x, solution.x])
            if np.abs(activities).max() <= _HUGE:
                return solution
        whole = np.array_equal(near, (lower, upper)) or solution.ending is Ending.INFEASIBLE
        return solution if whole else self._solve_within(host, request, lower, upper)

    def _solve_within(self, host: Host, request: Request, lower: Floats, upper: Floats) -> Solution:
        """With these limits on the rows and then the columns, in the form `A @ x + s = b`."""
        sides = [
            (np.flatnonzero(lower == upper), 1.0, lower),
            (np.flatnonzero((lower != upper) & (lower > -np.inf)), 1.0, lower),
            (np.flatnonzero((lower != upper) & (upper < np.inf)), -1.0, upper),
        ]
        limited = Affine.stack([Affine.of_matrix(host.matrix), Affine.of(np.arange(host.size))])
        parts = [(limited.take(rows) - limit[rows]) * sign for rows, sign, limit in sides]
        cones = [
            clarabel.ZeroConeT(len(parts[0])),
            clarabel.NonnegativeConeT(len(parts[1]) + len(parts[2])),
        ]
        ends = np.cumsum([len(part) for part in parts])
        if host.cones is not None:
            parts.append(Affine.of_matrix(host.cones.matrix, host.cones.offset))
            cones += _forms(host.cones)
        slacks = Affine.stack(parts)
        found = self._run(host, request, slacks, cones)
        ending = _ENDINGS.get(str(found.status), Ending.STOPPED)
        message = f"Clarabel: {found.status}"
        if _is_inaccurate(ending, found, host, slacks):
            return Solution(Ending.STOPPED, message=f"{message}, but not to enough digits")
        if ending not in (Ending.OPTIMAL, Ending.INFEASIBLE):
            return Solution(ending, message=message)
        *multipliers, cone_duals = np.split(np.array(found.z), ends)
        limit_duals = np.zeros(len(lower))
        for (rows, sign, _), multiplier in zip(sides, multipliers, strict=True):
            limit_duals[rows] += sign * multiplier
        count = len(host.row_lower)
        duals = Duals(limit_duals[:count], limit_duals[count:], cone_duals)
        if ending is Ending.INFEASIBLE:
            return Solution(ending, duals=duals, message=message)
        bound = min(found.obj_val, found.obj_val_dual) + host.offset
        return Solution(ending, np.array(found.x), bound, duals, message)

    def _run(self, host: Host, request: Request, slacks: Affine, cones: list[Any]) -> Any:
        by_column = -slacks.values, slacks.columns, slacks.rows, (host.size, len(slacks))
        quadratic, matrix = map(_transposed, (_lower_triangle(host), csr.of_entries(*by_column)))
        settings = _settings(_OPTIONS | self.options)
        solver = clarabel.DefaultSolver(
            quadratic, host.cost.tolist(), matrix, slacks.offset.tolist(), cones, settings
        )
        solver.set_termination_callback(lambda _: request.stop())
        return solver.solve()


def _forms(cones: Cones) -> list[Any]:
    if cones.kinds is None or cones.exponents is None:
        return list(map(clarabel.SecondOrderConeT, cones.sizes.tolist()))
    parts = zip(cones.kinds.tolist(), cones.sizes.tolist(), cones.exponents.tolist(), strict=True)
    return [_FORMS[KINDS[kind]](size, exponent) for kind, size, exponent in parts]


def _is_inaccurate(ending: Ending, found: Any, host: Host, slacks: Affine) -> bool:
    """Clarabel's tolerances are relative to its largest numbers, which may hide all the rest."""
    if ending not in (Ending.OPTIMAL, Ending.INFEASIBLE):
        return False
    x, z = np.array(found.x), np.array(found.z)
    explained = totals(slacks.columns, slacks.values * z[slacks.rows], host.size)
    if ending is Ending.INFEASIBLE:  # By Farkas, z rules out every point that is not huge.
        return bool(_HUGE * np.abs(explained).max(initial=0) >= -slacks.offset @ z)
    return bool(
        np.abs(host.gradient(x) - explained) @ np.abs(x) > _BOUND_TOL * (1 + host.spending(x))
    )


def _settings(options: dict[str, Any]) -> Any:
    settings = clarabel.DefaultSettings()
    for name, value in options.items():
        try:
            setattr(settings, name, value)
        except (TypeError, OverflowError):
            raise SolverError(f"Clarabel refused solver_options[{name!r}] = {value!r}.") from None
    return settings


def _lower_triangle(host: Host) -> csr_array:
    """The lower triangle of the quadratic cost's matrix."""
    if (whole := host.quadratic) is None:
        return csr.empty(host.size, host.size)
    whole.sum_duplicates()
    kept = (whole.indices <= np.arange(host.size).repeat(csr.lengths(whole))).nonzero()[0]
    starts = kept.searchsorted(whole.indptr)
    return csr.compressed(whole.data[kept], whole.indices[kept], starts, host.size)


def _transposed(matrix: csr_array) -> Any:
    """As compressed columns. Clarabel reads entry by entry, which is slow from a NumPy array."""
    parts = {name: getattr(matrix, name).data for name in ("data", "indices", "indptr")}
    return SimpleNamespace(**parts, shape=matrix.shape[::-1], has_canonical_format=True)
