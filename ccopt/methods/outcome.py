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

    @property
    def stop_reason(self) -> str:
        return stop_reason(self.cancelled) if self.interrupted else ""


def stop_reason(cancelled: bool) -> str:
    return "Stopped by Ctrl-C." if cancelled else "Stopped at the time limit."


def claim(status: Status, scope: str = "") -> str:
    """What a status says, of the model or of the approximation that `scope` names."""
    return {
        Status.OPTIMAL: f"Certified, and proved within the gap{scope}.",
        Status.FEASIBLE: f"Certified, but not proved best{scope}.",
        Status.INFEASIBLE: f"No decision is feasible{scope}.",
        Status.UNBOUNDED: "The objective improves without limit.",
        Status.UNKNOWN: f"No decision was found{scope}, and none is ruled out.",
    }[status]
