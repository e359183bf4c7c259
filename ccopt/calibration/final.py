"""The solve on all the samples, at the radii that the folds chose."""

from dataclasses import dataclass, replace

import numpy as np

from ccopt.calibration.evidence import Evidence
from ccopt.calibration.folds import targets_of, with_radii
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.predict import forcing_radii
from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Outcome
from ccopt.methods.run import run
from ccopt.postsolve.tail import nearest_tail
from ccopt.program.chance import ChanceRows
from ccopt.program.program import Program

OVERSHOOTS = (1e-4, 0.1, 0.3, 0.6, 1.0)  # On the margin, for each solve that follows a failed one.


@dataclass(frozen=True, eq=False)
class Final:
    radii: Floats
    outcome: Outcome
    passed: bool  # Whether there is a decision, and its own samples do not show it unsafe.
    evidence: tuple[Evidence, ...] = ()  # From its own samples, for the last decision found.


def solve_final(program: Program, path: RadiusPath, trial: Trial, radii: Floats) -> Final:
    """Solve, and raise the radii if even the decision's own samples fail too often.

    A decision looks safer on its own samples than it is, so passing there is necessary. It does
    not follow from the folds where data are tied, since their decisions jump at different radii.
    Each solve is cold, so that a solve at the reported radii gives the same decision.
    """
    evidence: tuple[Evidence, ...] = ()
    for overshoot in OVERSHOOTS:
        numeric = with_radii(program, radii)
        outcome = run(numeric, replace(path.settings, time_limit=path.budget.remaining))
        if outcome.decision is None:
            break
        chances = [numeric.chances[j] for j in targets_of(program)]
        evidence = tuple(
            replace(held_out, distances=distances_at(chance, outcome.decision.x))
            for chance, held_out in zip(chances, trial.evidence, strict=True)
        )
        if all(own.is_safe for own in evidence):
            return Final(radii, outcome, True, evidence)
        if outcome.interrupted:
            break
        method = path.settings.method
        radii = np.array(
            [
                _raised(chance, method, own, (1 + overshoot) ** power)
                for chance, own, power in zip(chances, evidence, path.powers, strict=True)
            ]
        )
    return Final(radii, outcome, False, evidence)


def distances_at(chance: ChanceRows, x: Floats) -> Floats:
    return chance.event(x).signed_distances(chance.samples, chance.ball)


def _raised(chance: ChanceRows, method: str, own: Evidence, overshoot: float) -> float:
    radius = chance.ball.size
    if own.is_safe:
        return radius
    tail = nearest_tail(own.distances, chance.samples.weights, chance.risk)
    shift = np.array([own.least_safe(-own.distances)])
    needed = float(forcing_radii(chance, method, radius, tail, shift)[0])
    return overshoot * (max(needed, radius) if np.isfinite(needed) else radius)
