"""The adapter for a solver that the user names, whichever library reaches it.

Its status is not taken on trust. A bound comes from its duals by weak duality, from the dual bound
that it reports, or from the gap at which it is known to stop.
"""

import time
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.errors import SolverError
from ccopt.program.cone_kinds import Curved
from ccopt.program.cones import curved_cones
from ccopt.program.host import Host
from ccopt.solvers.dialect import Dialect, Options
from ccopt.solvers.duality import admissible, dual_bound
from ccopt.solvers.highs import own_threads
from ccopt.solvers.interface import Ending, Request, Solution

_SHORTEST_LIMIT = 1e-3  # Some solvers read a limit of 0 as none.
_ROUGH_TOL = 1e-4  # Tells wrong points and duals from rough ones.
_ROUNDING_TOL = 1e-9  # A bound may come from a log, with ten digits.
_WITHOUT_OPTIMUM = (Ending.INFEASIBLE, Ending.UNBOUNDED)
_INFINITE = 1e20  # Solvers' stand-in for no bound.


@dataclass(frozen=True)
class Named(ABC):
    """A `ColdSolver`. A front end asks the solver, and this class checks the answer."""

    solver: Any
    options: Options = field(default_factory=dict)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def dialect(self) -> Dialect: ...

    @abstractmethod
    def is_conic(self, integer: bool) -> bool: ...

    def takes(self, kind: type[Curved], integer: bool) -> bool:
        return False

    @abstractmethod
    def ask(self, host: Host, options: Options, seconds: float) -> Solution:
        """The solver's claims, unchecked. A bound must be its dual bound, never a primal value."""

    def solve(self, host: Host, request: Request) -> Solution:
        cleaned = _without_empty_rows(host)
        if cleaned is None:
            return Solution(Ending.INFEASIBLE, message="a row without variables fails")
        deadline, dialect = time.monotonic() + request.seconds, self.dialect

        def again(host: Host, dialect: Dialect) -> Solution:
            left = deadline - time.monotonic()
            return self._attempt(host, replace(request, seconds=left), dialect)

        solution = self._attempt(cleaned, request, dialect)
        # A model without a cost is never unbounded, which settles "infeasible or unbounded".
        either = solution.ending is Ending.UNBOUNDED and "infeasible" in solution.message
        if either and again(cleaned.without_cost(), dialect).ending in _WITHOUT_OPTIMUM:
            return replace(solution, ending=Ending.INFEASIBLE)
        if host.integer.any() or not dialect.defaults:
            return solution
        # Our accuracy may be out of its reach.
        retries = [
            dialect.defaults | retry for retry in dialect.retries if curved_cones(host.cones)
        ]
        for defaults in (*retries, {}):
            if solution.ending is not Ending.STOPPED or time.monotonic() >= deadline:
                break
            solution = again(cleaned, replace(dialect, defaults=defaults))
        return solution

    def _attempt(self, host: Host, request: Request, dialect: Dialect) -> Solution:
        request = replace(request, seconds=max(request.seconds, _SHORTEST_LIMIT))
        began = time.monotonic(), time.process_time()

        def spent() -> float:
            """The share of the time that is gone. Some solvers count processor time."""
            wall, processor = time.monotonic() - began[0], time.process_time() - began[1]
            return max(wall, processor) / request.seconds

        try:
            options = dialect.options(self.options, request, integer := bool(host.integer.any()))
            gap = dialect.gap_in(options) if integer else 0.0
            with own_threads() if dialect.is_serial(self.options, integer) else nullcontext():
                claim = self.ask(host, options, request.seconds)
        except SolverError:
            raise
        except Exception as cause:  # Each interface has its own errors for options and licences.
            if spent() < 1:  # Else it only found no answer to read yet.
                raise self._failure(cause) from cause
            return Solution(Ending.STOPPED, message=f"{self.name}: out of time")
        message = f"{self.name}: {claim.message}"
        if claim.ending in _WITHOUT_OPTIMUM:
            # CBC calls a model infeasible if its time runs out in preprocessing.
            return Solution(claim.ending if spent() < 1 else Ending.STOPPED, message=message)
        return replace(self._checked(host, claim, gap, early=spent() < 0.5), message=message)

    def _checked(self, host: Host, claim: Solution, gap: float, *, early: bool) -> Solution:
        """What stands of an answer. `early`: the time limit cannot be what stopped the solver."""
        x, integer = claim.x, bool(host.integer.any())
        if x is None or not np.isfinite(x).all():
            return Solution(Ending.STOPPED)
        if claim.bound is not None and not abs(claim.bound) < _INFINITE:
            claim = replace(claim, bound=None)
        if claim.ending is Ending.STOPPED and not _is_plausible(host, x):
            # Stopped without an incumbent, HiGHS answers with zeros and CBC with the relaxation.
            return Solution(Ending.STOPPED, bound=claim.bound if integer else None)
        claim, value = _with_dual_bound(host, x, claim), host.objective(x)
        if claim.bound is not None:
            is_closed = value - claim.bound <= (gap + _ROUNDING_TOL) * abs(value)
            return replace(claim, ending=Ending.OPTIMAL) if is_closed else claim
        slack = self.dialect.absolute_gap
        is_known = gap < 1 and self.dialect.sets_only_gap(self.options)
        if slack is None or not is_known:
            return claim
        if claim.ending is Ending.STOPPED and not (early and gap > 0):
            return claim
        # The solver may measure its gap against the bound, which can be the larger in size.
        bound = value - gap / (1 - gap) * abs(value) - slack * integer
        return replace(claim, ending=Ending.OPTIMAL, bound=bound)

    def _failure(self, cause: Exception) -> SolverError:
        remedy = (
            f"Check solver_options, which are {self.options}, or leave out both them and `solver`"
            if self.options
            else "Name another solver, or leave out `solver`"
        )
        return SolverError(
            f"The solver {self.name} failed: {str(cause).strip().rstrip('.')}. {remedy} to use the "
            "built-in solvers."
        )


def _without_empty_rows(host: Host) -> Host | None:
    """The host with such rows free, or None if one fails. CVXPY's SCIP loses count at them."""
    empty = host.absolute_matrix @ np.ones(host.size) == 0
    if np.any(np.maximum(host.row_lower, -host.row_upper)[empty] > _ROUNDING_TOL):
        return None
    if not empty.any():
        return host
    lower, upper = np.where(empty, -np.inf, host.row_lower), np.where(empty, np.inf, host.row_upper)
    return replace(host, row_lower=lower, row_upper=upper)


def _with_dual_bound(host: Host, x: Floats, claim: Solution) -> Solution:
    """The claim with the bound that its duals prove, and without them if they do not fit x."""
    if (duals := claim.duals) is None:
        return claim
    proved, value = dual_bound(host, x, duals), host.objective(x)
    bounds = [bound for bound in (claim.bound, proved) if bound is not None]

    def is_near(bound: float | None) -> bool:
        tolerance = _ROUGH_TOL * (1 + abs(value - host.offset))
        return bound is not None and abs(value - bound) <= tolerance

    fit = is_near(proved) or is_near(dual_bound(host, x, duals, _ROUGH_TOL))
    claim = replace(claim, bound=max(bounds, default=None), duals=None)
    if not fit:
        return claim
    # A solver that fell short of the accuracy asked may still be close enough to go on from.
    return replace(claim, ending=Ending.OPTIMAL, duals=admissible(host, x, duals))


def _is_plausible(host: Host, x: Floats) -> bool:
    """Whether x roughly meets the rows, bounds and cones, and is integer where it must be."""
    if np.any(np.abs(x - np.round(x))[host.integer] > _ROUGH_TOL):
        return False
    if host.cones is not None:
        heads, norms = host.cones.sides(x)
        if np.any(norms - heads > _ROUGH_TOL * (1 + norms)):
            return False
    values = np.concatenate([host.matrix @ x, x])
    margin = _ROUGH_TOL * (1 + np.concatenate([host.absolute_matrix @ np.abs(x), np.abs(x)]))
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    return bool(np.all((lower - margin <= values) & (values <= upper + margin)))
