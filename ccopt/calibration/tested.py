"""One decision, tested directly on samples: what the two proofs have in place of folds."""

from dataclasses import dataclass

from ccopt.calibration.copies import weighted_count
from ccopt.calibration.evidence import Evidence, gather_evidence
from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Outcome
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.reports.records import FrontierPoint


@dataclass(frozen=True, eq=False)
class TestedDecision:
    """The radii and the evidence have an entry per calibrated constraint."""

    radii: Floats
    outcome: Outcome
    evidence: tuple[Evidence, ...] = ()  # Only if there is a decision.

    @property
    def passed(self) -> bool:
        return bool(self.evidence) and all(own.is_safe for own in self.evidence)

    def points(self, program: Program) -> tuple[FrontierPoint, ...]:
        """A point on each calibrated constraint's frontier."""
        radii, decision = self.radii.tolist(), self.outcome.decision
        if decision is None:
            return tuple(FrontierPoint(radius, None, None, False) for radius in radii)
        objective = program.reported(decision.objective)
        return tuple(
            FrontierPoint(radius, objective, own.overall, own.is_safe)
            for radius, own in zip(radii, self.evidence, strict=True)
        )


def evidence_of(
    chance: Chance, A: Floats, b: Floats, confidence: float, sizes: list[float] | None = None
) -> Evidence:
    """What the samples say of `A @ ξ <= b`, as independent ones or at these effective sizes."""
    sizes = sizes or [weighted_count(chance.samples)] * len(chance.spans)
    return gather_evidence(chance, confidence, zip(parts.margins(chance, A, b), sizes, strict=True))
