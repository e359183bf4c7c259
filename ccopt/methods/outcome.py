"""How a solve ended."""

from dataclasses import dataclass
from enum import StrEnum

from ccopt.program.program import Decision


class Status(StrEnum):
    """How a solve ended. Under "cvar" and "bonferroni", proofs are about that approximation."""

    OPTIMAL = "optimal"  # Certified, and proved within the gap.
    FEASIBLE = "feasible"  # Certified, but not proved best.
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    UNKNOWN = "unknown"  # Neither a decision nor a proof.


@dataclass(frozen=True)
class Outcome:
    status: Status
    decision: Decision | None = None
    bound: float | None = None  # On the host's minimised objective.
    message: str = ""
    interrupted: bool = False  # By Ctrl-C or the time limit.
    cancelled: bool = False  # By Ctrl-C.
    solver_failed: bool = False  # A named solver ended a step without an answer.
