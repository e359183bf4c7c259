"""radius="auto": the least radius whose decisions are safe on samples that they have not seen.

The folds' confidence is measured (benchmarks/coverage.py). `proofs` has the ways without folds.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccopt.calibration import refusal
from ccopt.calibration.advice import advise
from ccopt.calibration.budget import OutOfTime
from ccopt.calibration.evidence import require_samples
from ccopt.calibration.final import FinalSolve, solve_at, solve_final, with_evidence
from ccopt.calibration.folds import FOLDS
from ccopt.calibration.limits import at_limit, bounding_radii, safest_radii, without_limits
from ccopt.calibration.lookup import look_up
from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.pooling import first_radii
from ccopt.calibration.proofs import ProofResult, without_folds
from ccopt.calibration.radii import auto_positions, rounded_down, with_radii
from ccopt.calibration.search import RadiusSearch
from ccopt.data.arrays import Floats
from ccopt.data.errors import CcoptError, InputError
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.registry import method_named
from ccopt.methods.settings import Settings
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program
from ccopt.reports.records import Basis, FrontierPoint, ModelAdvice, caveat

SEARCH_CUT_SHORT = "The time limit ended the search, so a smaller radius may also be safe."
AT_LIMIT = "It is the largest radius that the model's limits allow."
LIMITS_DROPPED = "The folds were solved without the limits that the decision comes close to."
NOT_REFITTED = (
    "The holdout test proves nothing of a new solve at this radius. For the decision that it "
    'tested, solve with radius="auto" and calibration="holdout".'
)
NO_EXPOSURE = (
    "The decision takes on no uncertainty in {}: at this radius, none that does was found. More "
    "samples, or a higher risk, may allow one."
)
UNBOUNDED_BELOW = "At smaller radii, the objective improved without limit on some of the folds."


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The radii that "auto" takes, and how the solve at them ended.

    `calibration[constraint]` is that constraint's `ModelAdvice`. Where no radius was found, asking
    for one raises an error with the `message`. Under "cvar" and "bonferroni", the status, the
    objective and the radii concern that approximation.
    """

    status: Status
    objective: float | None
    message: str
    interrupted: bool  # Before a radius was found.
    program: Program
    method: str
    advice: dict[int, ModelAdvice] = field(default_factory=dict)  # By position in the program.
    centre: tuple[FrontierPoint, ...] = ()  # The trial that was chosen, or else the last.
    basis: Basis = Basis.FOLDS
    trials: tuple[tuple[FrontierPoint, ...], ...] = ()  # All that were made.
    starts: tuple[Decision | None, ...] = ()  # Each fold's decision in the chosen trial.
    is_pooled: bool = False  # Whether the centre was read off the trials, and not solved.

    @property
    def radius(self) -> float:
        """The recommended radius, in a model with one chance constraint."""
        first, *others = auto_positions(self.program)
        if self.advice and others:
            raise InputError("Each constraint has its own radius: see `calibration[constraint]`.")
        return self.at(first).radius

    def at(self, position: int) -> ModelAdvice:
        check_calibrable(self.program.chances[position])
        if position not in self.advice:
            raise CcoptError(f"No radius can be recommended. {self.message}")
        return self.advice[position]

    def __getitem__(self, constraint: Any) -> Any:
        return look_up(self.program.chances, constraint, self.at)

    def __repr__(self) -> str:
        lines = [*map(str, self.advice.values())] or [self.message]
        if method_named(self.method).is_approximation:
            lines.append(caveat(self.method, "status, objective and radii"))
        return "\n".join(lines)


Calibrated = tuple[Calibration, Program, Outcome]


def check_calibrable(chance: Chance) -> None:
    if chance.risk == 0:
        raise InputError(
            f"{chance.name} has risk 0, which no samples can show, so no radius is recommended for "
            "it. Only rows that hold on the whole of a bounded support never fail."
        )


def for_new_solves(calibration: Calibration) -> Calibration:
    """The calibration as advice for a new solve, which gets its radii but not its decision.

    A holdout reports the radius that its decision tolerates on all the samples. A new solve needs
    the radius that the decision was fitted at, and the test proves nothing about it.
    """
    if calibration.basis is not Basis.HOLDOUT or not calibration.advice:
        return calibration
    advice = {
        j: replace(
            own,
            radius=point.radius,
            used_radius=point.radius,
            proved=False,
            is_of_decision=False,
            doubts=(*own.doubts, NOT_REFITTED),
        )
        for (j, own), point in zip(calibration.advice.items(), calibration.centre, strict=True)
    }
    return replace(calibration, advice=advice, message=NOT_REFITTED)


def calibrate(program: Program, settings: Settings, options: Options) -> Calibrated:
    """Calibrate every "auto" radius. Also returns the program at those radii, and its solve.

    If no radii are shown safe there is no decision, and the program is returned as it came.
    """
    began = time.perf_counter()
    try:
        found = without_folds(program, settings, options)
    except KeyboardInterrupt:
        found = ProofResult(refusal.stopped(cancelled=True), Basis.FOLDS)
    if found is None:
        return _by_folds(program, settings.left_since(began), options)
    outcome, decision = found.outcome, found.outcome.decision
    calibration = Calibration(
        outcome.status,
        None if decision is None else program.reported(decision.objective),
        outcome.message,
        outcome.interrupted and decision is None,
        program,
        settings.method.name,
        found.advice,
        found.centre,
        found.basis,
        found.trials,
    )
    return (
        calibration,
        program if found.radii is None else with_radii(program, found.radii),
        outcome,
    )


def _by_folds(program: Program, settings: Settings, options: Options) -> Calibrated:
    path = RadiusPath(program, settings, options)
    for chance, count in zip(path.chances, path.counts, strict=True):
        require_samples(chance, count, len(path.chances))
    search = RadiusSearch(path)
    try:
        return _calibrate(program, search, options)
    except (KeyboardInterrupt, OutOfTime) as stop:
        has_integers = path.program.host.integer.any()
        quicker = 'n_jobs or calibrate_on="relaxation"' if has_integers else "n_jobs"
        outcome = refusal.stopped(isinstance(stop, KeyboardInterrupt), quicker)
        return _without_radius(program, search, outcome)
    finally:
        path.budget.close()


def _calibrate(program: Program, search: RadiusSearch, options: Options) -> Calibrated:
    path, notes = search.path, []
    search.attempt(first_radii(path))
    if search.trials[0].is_unbounded:
        search.bounding, huge = bounding_radii(program, path)
        if huge.status is Status.UNBOUNDED:
            message = f"{huge.message} It does so at radii far beyond the samples' spread too."
            return _without_radius(program, search, replace(huge, message=message))
    try:
        search.run()
    except OutOfTime:
        if search.best is None:
            raise
        notes.append(SEARCH_CUT_SHORT)
    if (trial := search.best) is None:
        nearest = min(
            reversed(search.usable),
            key=lambda trial: max(evidence.excess for evidence in trial.evidence),
            default=search.trials[-1],
        )
        return _safest(program, search, options, nearest, nearest.radii)
    final = solve_final(path.program, path, trial, trial.radii)
    if final.passed and program.host.integer.sum() > path.program.host.integer.sum():
        final = solve_final(program, path, trial, final.radii)
    if final.passed:
        notes += [UNBOUNDED_BELOW] * any(tried.is_unbounded for tried in search.trials)
        return _with_radius(program, path, trial, final, notes, search.usable)
    OutOfTime.if_interrupted(final.outcome)
    return _safest(program, search, options, trial, final.radii)


def _safest(
    program: Program, search: RadiusSearch, options: Options, trial: Trial, wanted: Floats
) -> Calibrated:
    """The search gave no safe decision. The one nearest to the `wanted` radii may still pass."""
    path = search.path
    radii, outcome = safest_radii(program, path, wanted)
    capped = radii < rounded_down(wanted)
    if outcome.status is Status.UNBOUNDED:
        if not (capped.any() and _has_safe_decision(program, path, options)):
            outcome = refusal.unbounded_but_not_shown(path.chances, radii)
        return _without_radius(program, search, outcome)
    if outcome.decision is None:
        outcome = refusal.fails_at_zero(solve_at(program, path, radii, diagnose=True))
        return _without_radius(program, search, outcome)
    if capped.any():
        trial = at_limit(path, radii, capped)
    final = with_evidence(program, path, trial, radii, outcome)
    if trial.is_safe and final.passed:
        return _with_radius(program, path, trial, final, [AT_LIMIT] * bool(capped.any()))
    if capped.any() and (found := without_limits(program, path, options, outcome.decision.x)):
        return _with_radius(program, *found, [LIMITS_DROPPED])
    if trial.evidence and not trial.is_safe:
        outcome = refusal.not_shown(path.chances, radii, trial.evidence, "held-out")
    else:
        outcome = refusal.not_shown(path.chances, radii, final.evidence, "its own")
    return _without_radius(program, search, outcome)


def _has_safe_decision(program: Program, path: RadiusPath, options: Options) -> bool:
    costless = replace(program, host=program.host.without_cost())
    settings = replace(path.settings, time_limit=path.budget.remaining)
    outcome = calibrate(costless, settings, options)[2]
    OutOfTime.if_interrupted(outcome)
    return outcome.decision is not None


def _with_radius(
    program: Program,
    path: RadiusPath,
    trial: Trial,
    final: FinalSolve,
    notes: list[str],
    tried: Sequence[Trial] = (),
) -> Calibrated:
    if program.host.integer.sum() > path.program.host.integer.sum():
        notes.append("The folds solved the relaxation, whose risk may differ from the model's.")
    notes += filter(None, [path.settings.method.radius_note])
    for own in final.evidence:
        is_idle = own.chance.ball.support is None and np.isposinf(own.distances).all()
        notes += [NO_EXPOSURE.format(own.chance.name)] * bool(is_idle and trial.radii.any())
    advice = {
        j: advise(path, trial, final, c, notes) for c, j in enumerate(auto_positions(program))
    }
    how = f"The radius was calibrated on {FOLDS} folds; its confidence is measured, not proved."
    message = " ".join(filter(None, [final.outcome.message, how, *notes]))
    objective = next(iter(advice.values())).objective
    status, method = final.outcome.status, path.settings.method.name
    calibration = Calibration(
        status,
        objective,
        message,
        False,
        program,
        method,
        advice,
        path.points(trial),
        trials=tuple(map(path.points, tried)),
        starts=tuple(fit.decision for fit in trial.fits),
        is_pooled=trial.is_pooled,
    )
    return calibration, with_radii(program, final.radii), replace(final.outcome, message=message)


def _without_radius(program: Program, search: RadiusSearch, outcome: Outcome) -> Calibrated:
    path = search.path
    centre = path.points(search.usable[-1]) if search.usable else ()
    status, method = outcome.status, path.settings.method.name
    calibration = Calibration(
        status, None, outcome.message, outcome.interrupted, program, method, centre=centre
    )
    return calibration, program, outcome
