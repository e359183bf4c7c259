"""The solve on all the samples, at the radii that the folds chose."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ccopt.calibration.distances import PartDistances, part_distances
from ccopt.calibration.evidence import Evidence, gather_evidence
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.predict import radii_for_shifts
from ccopt.calibration.radii import auto_positions, with_radii
from ccopt.data.arrays import Floats
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.program.program import Program

OVERSHOOTS = (1e-4, 0.1, 0.3, 0.6, 1.0)  # On the margin, for each solve that follows a failed one.
UNBOUNDED_STEP = 1.25  # On the margin. Small, since every fold was bounded at these radii.


@dataclass(frozen=True, eq=False)
class FinalSolve:
    radii: Floats
    outcome: Outcome
    evidence: tuple[Evidence, ...] = ()  # From the decision's own samples, if there is one.
    by_part: tuple[tuple[PartDistances, ...], ...] = ()

    @property
    def passed(self) -> bool:
        """Whether there is a decision, and its own samples do not show it unsafe."""
        return bool(self.evidence) and all(own.is_safe for own in self.evidence)


def solve_at(program: Program, path: RadiusPath, radii: Floats, **how: Any) -> Outcome:
    """`run` at these radii. Without a start, the user's own solve gives the same decision.

    Where the local search fails, a smaller radius is tried next, which is quicker than a proof.
    """
    settings = replace(path.settings, time_limit=path.budget.remaining, thorough=not radii.any())
    return run(with_radii(program, radii), settings, **how)


def with_evidence(
    program: Program, path: RadiusPath, trial: Trial, radii: Floats, outcome: Outcome
) -> FinalSolve:
    """The solve, with the evidence of its own samples at the trial's effective sizes."""
    if outcome.decision is None:
        return FinalSolve(radii, outcome)
    numeric, evidence, found = with_radii(program, radii), [], []
    for c, (j, distinct) in enumerate(zip(auto_positions(program), path.chances, strict=True)):
        seen = distinct.with_radius(numeric.chances[j].ball.radius)
        own = part_distances(
            distinct, seen, outcome.decision, slice(None), sized=not trial.evidence
        )
        found.append(tuple(filter(None, own)))
        sizes = [each.n for each in (trial.evidence[c].each if trial.evidence else found[c])]
        distances = (part.held_out for part in found[c])
        evidence.append(
            gather_evidence(distinct, path.confidences[c], zip(distances, sizes, strict=True))
        )
    return FinalSolve(radii, outcome, tuple(evidence), tuple(found))


def solve_final(program: Program, path: RadiusPath, trial: Trial, radii: Floats) -> FinalSolve:
    """Solve, and raise the radii if even the decision's own samples fail too often.

    A decision looks safer on its own samples than it is, so passing there is necessary. It does
    not follow from the folds where data are tied, since their decisions jump at different radii.
    The radii also rise if the model is unbounded, which it can be where no fold was.
    """
    for overshoot in OVERSHOOTS:
        final = with_evidence(program, path, trial, radii, solve_at(program, path, radii))
        steps = (1 + overshoot) ** path.powers
        if final.outcome.status is Status.UNBOUNDED:
            radii = np.maximum(radii, path.floor) * steps * UNBOUNDED_STEP**path.powers
        elif final.passed or not final.evidence or final.outcome.interrupted:
            break
        else:
            each = zip(
                final.evidence, final.by_part, radii.tolist(), path.floor, steps, strict=True
            )
            radii = np.array([_raised(path.settings.method, *figures) for figures in each])
    return final


def _raised(
    method: Method,
    own: Evidence,
    found: tuple[PartDistances, ...],
    radius: float,
    floor: float,
    overshoot: float,
) -> float:
    if own.is_safe:
        return radius
    needed = 0.0
    for part, distances in zip(own.each, found, strict=True):
        if not part.is_safe:
            shift = np.array([part.smallest_safe(-part.distances)])
            forcing = float(radii_for_shifts(own.chance, method, radius, distances, shift)[0])
            needed = max(needed, forcing if np.isfinite(forcing) else 0.0)
    # Where exactly the allowed share fails, every positive radius helps and none is least.
    return overshoot * (max(needed, radius) or floor)
