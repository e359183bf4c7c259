"""Compiles the deterministic part of a problem with CVXPY, and maps decisions back through it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, Zero
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from cvxpy.reductions.solvers.utilities import extract_dual_value, get_dual_values
from scipy.sparse import block_diag, csr_array, eye_array

from ccopt.cvxpy.conditioning import well_conditioned
from ccopt.cvxpy.linear_host import LinearHost, read_linear_host
from ccopt.cvxpy.parameters import Snapshot, check_values
from ccopt.data.arrays import Floats, Mask
from ccopt.data.errors import ModelError
from ccopt.program import csr
from ccopt.program.affine import are_equal
from ccopt.program.cone_kinds import Exponential, Power, SecondOrder, Semidefinite
from ccopt.program.cones import KINDS, Cones
from ccopt.program.host import Host
from ccopt.program.program import Duals

_CONES: list[Any] = [Zero, NonNeg, SOC, PSD, ExpCone, PowCone3D]  # CVXPY splits longer power cones.
_DPP_ENTRIES = 10_000  # With more in the parameters, CVXPY's tensor may not fit in memory.


class _StandardForm(ConicSolver):
    """A target that keeps bounds, integers, cones and quadratic costs. No built-in one does."""

    MIP_CAPABLE = True
    BOUNDED_VARIABLES = True
    EXP_CONE_ORDER: Any = (0, 1, 2)
    SUPPORTED_CONSTRAINTS = MI_SUPPORTED_CONSTRAINTS = _CONES

    def name(self) -> str:
        return "CCOPT"

    def supports_quad_obj(self) -> bool:
        return True

    def invert(self, solution: Any, inverse_data: Any) -> Any:
        x, multipliers = solution
        constraints = inverse_data[self.EQ_CONSTR] + inverse_data[self.NEQ_CONSTR]
        duals = get_dual_values(multipliers, extract_dual_value, constraints)
        return Solution(cp.OPTIMAL, 0.0, {inverse_data[self.VAR_ID]: x}, duals, {})

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        """CVXPY requires these methods of a solver, but this one only compiles."""

    import_solver = solve_via_data = cite = _nothing


class _Problem(cp.Problem):  # type: ignore[misc]
    """Compiles without the bounds that CVXPY derives for the variables that it adds.

    Those can be wrong: with w >= 0, it bounds `abs(2 * (A @ w))` by 0, having read 0 * inf as 0.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "solver_context" and value is not None:  # Set just before it is compiled.
            value.solver_supports_bounds = False
        super().__setattr__(name, value)


@dataclass(frozen=True, eq=False)
class ConicHost:
    """A host from CVXPY's compiler, with the steps that lead back to the user's problem."""

    host: Host
    entries: csr_array  # The marked variables, each in Fortran order, are `entries @ x`.
    _linear_rows: Mask  # Which of CVXPY's linear rows are the host's, rather than the marker's.
    _packing: csr_array | None  # Takes CVXPY's rows of cones to the host's, where they differ.
    _chain: Any
    _inverse_data: Any

    def solution(self, x: Floats, duals: Duals | None = None) -> Any:
        """A decision as a CVXPY solution: values and duals by the ids of the user's objects."""
        # Duals that are not known are NaN.
        linear = np.full(len(self._linear_rows), np.nan)
        conic = np.full(0 if self.host.cones is None else len(self.host.cones.offset), np.nan)
        if duals is not None:
            linear[self._linear_rows], conic = 0.0 - duals.rows, duals.cones
        if self._packing is not None:
            conic = conic @ self._packing
        answer = x.copy(), np.concatenate([linear, conic])
        solution = self._chain.invert(answer, self._inverse_data)
        solution.dual_vars = {
            key: dual for key, dual in (solution.dual_vars or {}).items() if _is_known(dual)
        }
        return solution


CompiledHost = ConicHost | LinearHost


def flattened(variables: Sequence[Any]) -> Any:
    """The variables end to end, each in Fortran order."""
    parts = [v if v.ndim == 1 else cp.vec(v, order="F") for v in variables]
    return parts[0] if len(parts) == 1 else cp.hstack(parts)


def host_compiler(
    objective: Any, constraints: list[Any], marked: Sequence[Any]
) -> Callable[[], CompiledHost]:
    """Gives the standard form at the parameters' present values, and where `marked` lie in it."""
    if (linear := read_linear_host(objective, constraints, marked)) is not None:
        return lambda: linear
    return _Compiler(objective, constraints, marked).compiled


class _Compiler:
    def __init__(self, objective: Any, constraints: list[Any], marked: Sequence[Any]) -> None:
        # Attributes such as `diag` replace a variable, so its columns are read off a marker row.
        self._marker = NonNeg(flattened(marked or [cp.Variable(bounds=[0, 0])]))
        self._written = cp.Problem(objective, [*constraints, self._marker])
        self._marked_size = self._marker.size if marked else 0
        self._target = _StandardForm()  # CVXPY's cache is by solver.
        self._last: tuple[ConicHost, Snapshot] | None = None

    def compiled(self) -> ConicHost:
        """Parts that have not changed since the last call are the same objects."""
        if self._last is not None and self._last[1].changed() is None:
            return self._last[0]
        parameters = self._written.parameters()
        check_values(parameters)
        # Compiling for all values costs more than for one, so it waits for the first change.
        dpp = None if self._last is None else self._dpp_problem
        try:
            form = _standard_form(dpp or self._rewritten(), self._target, ignore_dpp=dpp is None)
        except cp.DCPError as cause:
            raise ModelError(f"The problem is not convex. {cause}") from None
        except cp.SolverError as cause:
            raise ModelError(
                f"CVXPY cannot write the problem in conic form ({str(cause).strip()}) "
                "Write it with CVXPY's convex atoms and cones."
            ) from None
        compiled = _compiled(form, self._marker, self._marked_size)
        if self._last is not None:
            last = self._last[0]
            host = _sharing(compiled.host, last.host, "matrix", "quadratic")
            compiled = _sharing(replace(compiled, host=host), last, "entries")
        self._last = compiled, Snapshot(parameters)
        return compiled

    @cached_property
    def _dpp_problem(self) -> Any:
        is_small = sum(parameter.size for parameter in self._written.parameters()) <= _DPP_ENTRIES
        return problem if is_small and (problem := self._rewritten()).is_dpp() else None

    def _rewritten(self) -> Any:
        return _Problem(*well_conditioned(self._written.objective, self._written.constraints))


def _sharing(new: Any, old: Any, *names: str) -> Any:
    """`new`, with `old`'s own objects for those of these fields that are equal."""
    equal = [name for name in names if are_equal(getattr(new, name), getattr(old, name))]
    return replace(new, **{name: getattr(old, name) for name in equal})


def _compiled(form: Any, marker: Any, marked: int) -> ConicHost:
    data, chain, inverse_data = form
    linear_rows = np.ones(data["dims"].zero + data["dims"].nonneg, dtype=bool)
    start = 0
    for constraint in data[settings.PARAM_PROB].constraints:
        if constraint.id == marker.id:
            break
        start += constraint.size
    linear_rows[start : start + marker.size] = False
    matrix = csr_array(data[settings.A])
    matrix.eliminate_zeros()
    packing = _packing(data["dims"])
    host = _host(data, matrix, linear_rows, packing, float(inverse_data[-1][settings.OFFSET]))
    entries = csr.rows_between(matrix, start, start + marked)
    entries.data *= -1
    return ConicHost(host, entries, linear_rows, packing, chain, inverse_data)


def _is_known(dual: Any) -> bool:
    parts = dual if isinstance(dual, list) else [dual]
    return not any(np.isnan(part).any() for part in parts)


def _standard_form(problem: Any, target: Any, ignore_dpp: bool = True) -> Any:
    with warnings.catch_warnings(), np.errstate(all="ignore"):  # It takes roots of open bounds.
        # Its remedy, choosing a backend, is not open to the user here.
        warnings.filterwarnings("ignore", ".*Defaulting to the SCIPY backend")
        warnings.filterwarnings("ignore", ".*Consider using approx=False")  # Either form is solved.
        return problem.get_problem_data(target, ignore_dpp=ignore_dpp)


def _host(
    data: dict[str, Any],
    matrix: csr_array,
    linear_rows: Mask,
    packing: csr_array | None,
    offset: float,
) -> Host:
    """From CVXPY's `A @ x + s == b`, where s is zero, then nonnegative, then in the cones."""
    cost, limits, dims = np.asarray(data[settings.C], dtype=float), data[settings.B], data["dims"]
    quadratic = csr_array(data[settings.P]) if settings.P in data else csr.empty(0, 0)
    quadratic.eliminate_zeros()
    rows = np.flatnonzero(linear_rows)
    row_lower, row_upper = np.where(rows < dims.zero, limits[rows], -np.inf), limits[rows]
    finite = (cost, offset, matrix.data, quadratic.data, limits[len(linear_rows) :])
    if not all(np.isfinite(part).all() for part in finite) or not (
        np.all(row_lower < np.inf) and np.all(row_upper > -np.inf)
    ):
        raise ModelError(
            "The objective or an ordinary constraint holds NaN or an infinite coefficient. "
            "Check the constants and the parameters' values."
        )
    cones = None
    if (first := len(linear_rows)) < len(limits):
        parts = -matrix[first:], limits[first:]
        if packing is not None:
            parts = packing @ parts[0], packing @ parts[1]
        cones = _cones(*parts, dims)
    return Host(
        cost,
        *_columns(data),
        matrix=csr.take(matrix, rows),
        row_lower=row_lower,
        row_upper=row_upper,
        offset=offset,
        quadratic=csr_array((quadratic + quadratic.T) / 2) if quadratic.nnz else None,
        cones=cones,
    )


def _packing(dims: Any) -> csr_array | None:
    if not dims.psd:
        return None
    before, after = eye_array(sum(dims.soc)), eye_array(3 * (dims.exp + len(dims.p3d)))
    return csr_array(block_diag([before, *map(Semidefinite.packing, dims.psd), after]))


def _cones(matrix: csr_array, offset: Floats, dims: Any) -> Cones:
    by_kind = {
        SecondOrder: dims.soc,
        Semidefinite: [order * (order + 1) // 2 for order in dims.psd],
        Exponential: [3] * dims.exp,
        Power: [3] * len(dims.p3d),
    }
    sizes = np.concatenate(list(by_kind.values())).astype(np.intp)
    if len(sizes) == len(dims.soc):
        return Cones(matrix, offset, sizes)
    kinds = np.repeat(list(map(KINDS.index, by_kind)), list(map(len, by_kind.values())))
    exponents = np.r_[np.zeros(len(sizes) - len(dims.p3d)), dims.p3d]
    return Cones(matrix, offset, sizes, kinds, exponents)


def _columns(data: dict[str, Any]) -> tuple[Floats, Floats, Mask]:
    """The columns' lower bounds, upper bounds and integrality."""
    x = data[settings.PARAM_PROB].x
    lower, upper = np.full(x.size, -np.inf), np.full(x.size, np.inf)
    for bounds, key in ((lower, settings.LOWER_BOUNDS), (upper, settings.UPPER_BOUNDS)):
        if data[key] is not None:
            bounds[:] = data[key]
    binary = [index[0] for index in x.boolean_idx]
    lower[binary], upper[binary] = np.maximum(lower[binary], 0), np.minimum(upper[binary], 1)
    integer = np.zeros(x.size, dtype=bool)
    integer[binary + [index[0] for index in x.integer_idx]] = True
    return lower, upper, integer
