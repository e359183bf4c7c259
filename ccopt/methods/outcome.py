"""What a method is asked, and how it ended."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ccopt.data.arrays import as_number
from ccopt.data.errors import InputError
from ccopt.program.program import Decision
from ccopt.solvers.interface import Backend

APPROXIMATIONS = ("cvar", "bonferroni")
METHODS = (*APPROXIMATIONS, "refine", "exact")


class Status(StrEnum):
    """How a solve ended. Under "cvar" and "bonferroni", proofs are about that approximation."""

    OPTIMAL = "optimal"  # Certified, and proved within the gap.
    FEASIBLE = "feasible"  # Certified, but not proved best.
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    UNKNOWN = "unknown"  # Neither a decision nor a proof.


@dataclass(frozen=True)
class Settings:
    method: str = "refine"
    time_limit: float | None = None
    gap: float = 1e-4
    solver: Backend | None = None  # None for the built-in solvers.
    solver_options: dict[str, Any] = field(default_factory=dict)  # For the built-in solvers.
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method is {self.method!r}, but must be one of {METHODS}.")
        if self.time_limit is not None and as_number(self.time_limit, "time_limit") < 0:
            raise InputError("time_limit is negative. Give seconds, or None for no limit.")
        if not 0 <= as_number(self.gap, "gap") < math.inf:
            raise InputError(f"gap is {self.gap}, but must be at least 0. Write 0.1% as 0.001.")


@dataclass(frozen=True)
class Outcome:
    status: Status
    decision: Decision | None = None
    bound: float | None = None  # On the host's minimised objective.
    message: str = ""
    interrupted: bool = False  # By Ctrl-C or the time limit.
    cancelled: bool = False  # By Ctrl-C.
    solver_failed: bool = False  # A named solver ended a step without an answer.
