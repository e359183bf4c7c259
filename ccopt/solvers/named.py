"""What is believed of a solver that the user names, whichever library reaches it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.errors import SolverError
from ccopt.data.tolerances import HOST_TOL
from ccopt.program.host import Host
from ccopt.solvers.dialect import Dialect, Options
from ccopt.solvers.duality import admissible, dual_bound
from ccopt.solvers.interface import Ending, Request, Solution

_SHORTEST_LIMIT = 1e-3  # Some solvers read a limit of 0 as none.
_ROUGH_TOL = 1e-4  # Tells wrong duals from rough ones.
_PRINTED_TOL = 1e-9  # A bound may come from a log. Relative.
_INFINITE = 1e20  # Solvers' stand-in for no bound.


@dataclass(frozen=True)
class Named(ABC):
    """A `HostSolver`. A front end asks the solver, and this class judges the answer."""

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

    @abstractmethod
    def ask(self, host: Host, options: Options, seconds: float) -> Solution:
        """The solver's claims, unchecked. A bound must be its dual bound, never a primal value."""

    def solve(self, host: Host, request: Request) -> Solution:
        integer = bool(host.integer.any())
        request = replace(request, seconds=max(request.seconds, _SHORTEST_LIMIT))
        began = time.monotonic(), time.process_time()

        def spent() -> float:  # Some solvers count processor time.
            return max(time.monotonic() - began[0], time.process_time() - began[1])

        try:
            options = self.dialect.options(self.options, request, integer)
            gap = self.dialect.gap_in(options) if integer else 0.0
            claim = self.ask(host, options, request.seconds)
        except SolverError:
            raise
        except Exception as cause:  # Each interface has its own errors for options and licences.
            if spent() >= request.seconds:  # Some raise where there is no answer to read yet.
                return Solution(Ending.STOPPED, message=f"{self.name}: {cause}")
            advice = f"Check solver_options, which are {self.options}, or" if self.options else ""
            raise SolverError(
                f"The solver {self.name} failed: {str(cause).strip().rstrip('.')}. "
                f"{advice or 'Name another, or'} leave out `solver` and `solver_options` to use "
                "the built-in solvers."
            ) from cause
        message = f"{self.name}: {claim.message}"
        if claim.ending in (Ending.INFEASIBLE, Ending.UNBOUNDED):
            # CBC calls a model infeasible if its time runs out in preprocessing.
            late = spent() >= request.seconds
            return Solution(Ending.STOPPED if late else claim.ending, message=message)
        known = claim.bound is not None and abs(claim.bound) < _INFINITE
        claim = replace(claim, bound=claim.bound if known else None, message=message)
        x = claim.x
        if x is None or not np.isfinite(x).all():
            return Solution(Ending.STOPPED, message=message)
        if claim.ending is Ending.STOPPED and not _is_plausible(host, x):
            # Stopped without an incumbent, HiGHS answers with zeros and CBC with the relaxation.
            return Solution(Ending.STOPPED, bound=claim.bound if integer else None, message=message)
        if not integer:
            claim = _with_dual_bound(host, x, claim)
        value, slack = host.objective(x), self.dialect.absolute_gap
        if claim.bound is None and slack is not None and self.dialect.sets_only_gap(self.options):
            # Well within the time, nothing but the gap can have stopped it.
            stopped_at_gap = integer and gap > 0 and spent() < request.seconds / 2
            if gap < 1 and (claim.ending is Ending.OPTIMAL or stopped_at_gap):
                bound = value - gap / (1 - gap) * abs(value) - slack * integer
                return replace(claim, ending=Ending.OPTIMAL, bound=bound)
        is_closed = claim.bound is not None and (
            value - claim.bound <= (gap + _PRINTED_TOL) * abs(value)
        )
        return replace(claim, ending=Ending.OPTIMAL) if is_closed else claim


def _with_dual_bound(host: Host, x: Floats, claim: Solution) -> Solution:
    """The claim with the bound that its duals prove, and without them if they do not fit x."""
    if claim.duals is None:
        return claim
    bounds = [
        bound for bound in (claim.bound, dual_bound(host, x, claim.duals)) if bound is not None
    ]
    rough, value = dual_bound(host, x, claim.duals, _ROUGH_TOL), host.objective(x)
    fit = rough is not None and abs(value - rough) <= _ROUGH_TOL * (1 + abs(value - host.offset))
    duals = admissible(host, x, claim.duals) if fit else None
    return replace(claim, bound=max(bounds, default=None), duals=duals)


def _is_plausible(host: Host, x: Floats) -> bool:
    """Whether x meets the rows and bounds, and is whole where it must be."""
    if np.any(np.abs(x - np.round(x))[host.integer] > _ROUGH_TOL):
        return False
    values = np.concatenate([host.matrix @ x, x])
    margin = HOST_TOL * (1 + np.concatenate([host.absolute_matrix @ np.abs(x), np.abs(x)]))
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    return bool(np.all((lower - margin <= values) & (values <= upper + margin)))
