"""What the methods ask of a solver, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from ccopt.data.arrays import Floats, Mask
from ccopt.program.cone_kinds import Curved
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.working_model import WorkingModel


class Ending(Enum):
    """What a solver claims. No decision is accepted on this alone."""

    OPTIMAL = auto()  # Within the gap asked.
    INFEASIBLE = auto()
    UNBOUNDED = auto()  # Or "infeasible or unbounded": the caller settles which.
    STOPPED = auto()  # By a limit or a numerical failure, with or without a point.


@dataclass(frozen=True, eq=False)
class Solution:
    ending: Ending
    x: Floats | None = None
    bound: float | None = None  # Proved by the solver or its duals, offset included.
    duals: Duals | None = None  # If infeasible, they may be Farkas's proof of that.
    message: str = ""
    basic: Mask | None = None  # From the simplex method: over the columns, and then the rows.


@dataclass(frozen=True, eq=False)
class Request:
    seconds: float  # May be inf.
    gap: float  # Relative, for integer models.
    start: Floats | None = None  # A hint for integer models; NaN where unknown.
    cutoff: float | None = None  # A hint: integer solutions above this are of no interest.
    nodes: int | None = None  # A hint: the most branch-and-bound nodes worth exploring.
    strict: bool = False  # A hint: a big-M magnified the usual tolerance on integers.
    stop: Callable[[], bool] = bool  # Polled during a long solve.


class ColdSolver(Protocol):
    """A solver that takes each model whole. It is picklable, and keeps nothing between solves."""

    def is_conic(self, integer: bool) -> bool:
        """Whether it takes cones and quadratic costs, in a model with or without integers.

        If not, it is only ever given linear models, which approximate those from outside.
        """

    def takes(self, kind: type[Curved], integer: bool) -> bool:
        """Whether a conic solver takes these cones too."""

    def solve(self, host: Host, request: Request) -> Solution:
        """Solve. Raises `SolverError` only for a missing solver, bad options or a refused model."""


class Backend(Protocol):
    """Solves one working model again and again, as it grows."""

    @property
    def is_warm(self) -> bool:
        """Whether another solve costs much less than the first."""

    @property
    def is_conic(self) -> bool:
        """If not, it solves only the model's linear part."""

    def solve(self, model: WorkingModel, request: Request) -> Solution: ...
