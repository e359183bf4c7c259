"""radius="auto": the least radius whose decisions are safe on samples that they have not seen.

The confidence that this reaches is measured (benchmarks/coverage.py), not proved.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccopt.calibration.advice import advise
from ccopt.calibration.budget import Stopped
from ccopt.calibration.evidence import Evidence, require_samples, weigh
from ccopt.calibration.final import Final, distances_at, solve_final
from ccopt.calibration.folds import FOLDS, effective_count, targets_of, with_radii
from ccopt.calibration.lookup import look_up
from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.records import FrontierPoint, ModelAdvice
from ccopt.calibration.search import Search
from ccopt.data.errors import CcoptError, InputError
from ccopt.methods.outcome import Outcome, Settings, Status
from ccopt.methods.run import run
from ccopt.program.program import Program

NAMES_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The radii that "auto" takes, and how the solve at them ended.

    `calibration[constraint]` is that constraint's `ModelAdvice`. Where no radius was found, asking
    for one raises an error with the `message`.
    """

    status: Status
    objective: float | None
    message: str
    interrupted: bool  # Before a radius was found.
    program: Program
    advice: dict[int, ModelAdvice] = field(default_factory=dict)  # By position in the program.
    centre: tuple[FrontierPoint, ...] = ()  # The trial that was chosen, or else the last.

    @property
    def radius(self) -> float:
        """The recommended radius, in a model with one chance constraint."""
        if len(self.program.chances) > 1:
            raise InputError("Each constraint has its own radius: see `calibration[constraint]`.")
        return self.at(0).radius

    def at(self, position: int) -> ModelAdvice:
        if position not in self.advice:
            raise CcoptError(f"No radius can be recommended. {self.message}")
        return self.advice[position]

    def __getitem__(self, constraint: Any) -> Any:
        return look_up(self.program.chances, constraint, self.at)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.advice.values())) or self.message


def calibrate(
    program: Program, settings: Settings, options: Options
) -> tuple[Calibration, Program, Outcome]:
    """Calibrate every "auto" radius. Also returns the program at those radii, and its solve.

    If no radii are shown safe there is no decision, and the program is returned as it came.
    """
    targets = targets_of(program)
    for j in targets:
        require_samples(program.chances[j], len(targets))
    search = Search(RadiusPath(program, settings, options))
    try:
        return _calibrate(program, search)
    except KeyboardInterrupt:
        return _without_radius(program, search, _stopped("Ctrl-C", search))
    finally:
        search.path.budget.close()


def _calibrate(program: Program, search: Search) -> tuple[Calibration, Program, Outcome]:
    path, late = search.path, False
    while True:
        try:
            search.run()
        except Stopped:
            late = True
        if (trial := search.best) is None:
            outcome = _stopped("The time limit", search) if late else _explain(program, search)
            return _without_radius(program, search, outcome)
        final = solve_final(path.program, path, trial, trial.radii)
        if final.passed and program.host.integer.sum() > path.program.host.integer.sum():
            final = solve_final(program, path, trial, final.radii)
        if final.passed:
            return _with_radius(program, path, trial, final, late)
        if final.outcome.interrupted:
            cause = "Ctrl-C" if final.outcome.cancelled else "The time limit"
            return _without_radius(program, search, _stopped(cause, search))
        if final.evidence:
            return _without_radius(program, search, _out_of_reach(final.evidence, "its own"))
        search.too_large.append(trial.radii)


def _with_radius(
    program: Program, path: RadiusPath, trial: Trial, final: Final, late: bool
) -> tuple[Calibration, Program, Outcome]:
    notes = []
    if late:
        notes.append("The time limit ended the search, so a smaller radius may also be safe.")
    if program.host.integer.sum() > path.program.host.integer.sum():
        notes.append("The folds solved the relaxation, whose risk may differ from the model's.")
    advice = {j: advise(path, trial, final, c, notes) for c, j in enumerate(targets_of(program))}
    how = f"The radius was calibrated on {FOLDS} folds; its confidence is measured, not proved."
    message = " ".join(filter(None, [final.outcome.message, how, *notes]))
    objective = next(iter(advice.values())).objective
    calibration = Calibration(
        final.outcome.status, objective, message, False, program, advice, path.points(trial)
    )
    return calibration, with_radii(program, final.radii), replace(final.outcome, message=message)


def _without_radius(
    program: Program, search: Search, outcome: Outcome
) -> tuple[Calibration, Program, Outcome]:
    centre = search.path.points(search.usable[-1]) if search.usable else ()
    calibration = Calibration(
        outcome.status, None, outcome.message, outcome.interrupted, program, centre=centre
    )
    return calibration, program, outcome


def _stopped(cause: str, search: Search) -> Outcome:
    message = f"{cause} stopped the solve before it had a decision at a calibrated radius."
    if (best := search.best) is not None and len(best.radii) == 1:
        message += f" Radius {best.radii[0]:.4g} had passed on the folds."
    remedy = 'Allow more time, set n_jobs or calibrate_on="relaxation", or set the radius yourself.'
    return Outcome(Status.UNKNOWN, message=f"{message} {remedy}", interrupted=True)


def _explain(program: Program, search: Search) -> Outcome:
    """Why no radius is safe."""
    if usable := search.usable:
        nearest = min(usable, key=lambda trial: max(map(_excess, trial.evidence)))
        return _out_of_reach(nearest.evidence, "held-out")
    radii = search.too_large[-1] if search.is_unbounded else np.zeros(len(search.path.chances))
    settings = replace(search.path.settings, time_limit=search.path.budget.remaining)
    outcome = run(with_radii(program, radii), settings, diagnose=True)
    if outcome.status is Status.UNBOUNDED:
        return outcome
    if outcome.decision is None:
        message = f"No radius can be calibrated, since even radius 0 fails. {outcome.message}"
        return replace(outcome, message=message, bound=None)
    own = []
    for chance, confidence in zip(search.path.chances, search.path.confidences, strict=True):
        distances = distances_at(chance, outcome.decision.x)
        own.append(weigh(chance, confidence, distances, effective_count(chance, distances)))
    return _out_of_reach(tuple(own), "its own")


def _excess(evidence: Evidence) -> float:
    return evidence.overall.upper / evidence.chance.risk


def _out_of_reach(evidence: tuple[Evidence, ...], samples: str) -> Outcome:
    unsafe = sorted((e for e in evidence if not e.is_safe), key=_excess, reverse=True)
    parts = [
        f"{e.chance.name} can reach a risk of {e.overall.upper:.3g} at confidence "
        f"{e.chance.ball.confidence:g}, not {e.chance.risk:g} (at best it failed on "
        f"{e.overall.risk:.1%} of {samples} samples)"
        for e in unsafe[:NAMES_SHOWN]
    ]
    if len(unsafe) > NAMES_SHOWN:
        parts.append(f"{len(unsafe) - NAMES_SHOWN} more constraints fall short too")
    detail = "; ".join(parts) or "it has a decision on all the samples, but not on parts of them"
    return Outcome(
        Status.UNKNOWN,
        message=f"The model cannot be made safe enough: {detail}. Allow more risk, loosen the "
        "model's limits, add samples, or set the radius yourself.",
    )
