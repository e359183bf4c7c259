"""Calibrating without folds, by one of the two tests whose confidence is a theorem."""

import sys
import time
from dataclasses import dataclass, field, replace

import numpy as np

from ccopt.calibration import refusal
from ccopt.calibration.advice import advise_tested
from ccopt.calibration.folds import targets_of, with_radii
from ccopt.calibration.holdout import Holdout
from ccopt.calibration.independence import CORRELATED, objection
from ccopt.calibration.options import Options
from ccopt.calibration.order_statistic import OrderStatistics
from ccopt.calibration.radius_range import vast_radius
from ccopt.calibration.tested import Tested
from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.program.program import Program
from ccopt.reports.records import ASSUMPTION, Basis, FrontierPoint, ModelAdvice

NO_RELAXATION = "The radius is that of the relaxation, which took no solve to find."
HELD_OUT = (
    "The decision was fitted on the first half of the samples, and passed its test on the second. "
    "Its radius is the one that it tolerates on them all"
)
LEAKS = "the rest of the model sees the samples that the decision was tested on"
STOPPED = "The test was stopped early, so a cheaper decision may also be safe."
RULED_OUT = (
    "Cheaper decisions passed too, but break the rest of the model on all the samples: "
    'calibration="folds" may cost much less.'
)


@dataclass(frozen=True, eq=False)
class Found:
    """How a test ended. Without a decision, only the outcome and the trials are set."""

    outcome: Outcome
    basis: Basis
    trials: tuple[tuple[FrontierPoint, ...], ...] = ()
    centre: tuple[FrontierPoint, ...] = ()
    radii: Floats | None = None
    advice: dict[int, ModelAdvice] = field(default_factory=dict)


def without_folds(program: Program, settings: Settings, options: Options) -> Found | None:
    """None if it takes folds. They also look into limits that stop the order statistic."""
    began, ordered = time.perf_counter(), OrderStatistics.of(program)
    if ordered is None and options.calibration == "folds":
        return None
    doubt = objection(program)
    if ordered is not None and doubt != CORRELATED:
        _announce("an order statistic", settings)
        is_relaxed = options.calibrate_on == "relaxation" and bool(program.host.integer.any())
        tested = ordered.solve(settings.left_since(began), whole=not is_relaxed)
        if tested.passed:
            return _by_order(program, tested, doubt, [NO_RELAXATION] * is_relaxed)
        if tested.outcome.interrupted:
            return Found(_stopped(tested.outcome), Basis.ORDER_STATISTIC)
    if options.calibration == "folds":
        return None
    _announce("a holdout test", settings)
    return _by_holdout(program, settings.left_since(began), doubt)


def _by_order(program: Program, tested: Tested, doubt: str | None, notes: list[str]) -> Found:
    how = f"An order statistic set the radius; {_kind(doubt)}"
    message = " ".join(filter(None, [tested.outcome.message, how, *notes]))
    basis, centre = Basis.ORDER_STATISTIC, tested.points(program.maximize)
    advice = advise_tested(program, tested, basis, doubt, [])
    return Found(
        replace(tested.outcome, message=message), basis, (centre,), centre, tested.radii, advice
    )


def _by_holdout(program: Program, settings: Settings, doubt: str | None) -> Found:
    """Where the rest of the model binds, a fit that is kept from half of its samples may break it.

    If every one does, it is shown them all, and the proof is lost.
    """
    began = time.perf_counter()
    for shielded in (True, False):
        holdout = Holdout(program, is_independent=doubt is None, shielded=shielded)
        path = holdout.run(settings.left_since(began))
        passed = [tested for tested in path if tested.passed]
        trials = tuple(tested.points(program.maximize) for tested in path)
        is_cut_short = path[-1].outcome.interrupted and (path[-1].passed or not path[-1].evidence)
        for tested in reversed(passed):
            radii, outcome = holdout.certified(tested, settings.left_since(began, grace=True))
            if outcome.decision is None:
                continue
            doubt = doubt or (LEAKS if not shielded or holdout.leaks else None)
            notes = [STOPPED] * is_cut_short + [RULED_OUT] * (tested is not passed[-1])
            message = " ".join([outcome.message, f"{HELD_OUT}; {_kind(doubt)}", *notes])
            final = Tested(radii, replace(outcome, message=message), tested.evidence)
            advice = advise_tested(program, final, Basis.HOLDOUT, doubt, notes)
            centre = tested.points(program.maximize)
            return Found(final.outcome, Basis.HOLDOUT, trials, centre, radii, advice)
        if not passed or is_cut_short:
            break
    outcome = _refused(program, settings.left_since(began), path[-1], any_passed=bool(passed))
    return Found(outcome, Basis.HOLDOUT, trials, trials[-1])


def _refused(program: Program, settings: Settings, last: Tested, *, any_passed: bool) -> Outcome:
    """Why no decision came of a path that ended with `last`."""
    if last.outcome.interrupted:
        return _stopped(last.outcome)
    remedy = 'Provide more samples, allow more risk, or use calibration="folds".'
    if any_passed:
        cause = "the decisions that passed break the rest of the model on all the samples"
    elif last.evidence:
        worst = max(last.evidence, key=lambda own: own.excess)
        cause = (
            f"under the safest that the model allows, {worst.chance.name} failed on "
            f"{worst.overall.risk:.1%} of the held-out samples, which bounds its risk by "
            f"{worst.overall.upper:.3g}, not {worst.chance.risk:g}"
        )
        remedy = "Loosen the model's limits, provide more samples, or allow more risk."
    else:
        is_unbounded = last.outcome.status is Status.UNBOUNDED
        vast = np.array([vast_radius(program.chances[j]) for j in targets_of(program)])
        whole = run(with_radii(program, vast * is_unbounded), settings, diagnose=True)
        if whole.interrupted:
            return _stopped(whole)
        if is_unbounded and whole.status is Status.UNBOUNDED:
            return whole
        if not is_unbounded and whole.decision is None:
            return refusal.fails_at_zero(whole)
        cause = (
            f"on half of the samples the model is {'unbounded' if is_unbounded else 'too tight'}"
        )
    return Outcome(
        Status.UNKNOWN, message=f"No decision passed the holdout test: {cause}. {remedy}"
    )


def _kind(doubt: str | None) -> str:
    if doubt:
        return f"its confidence is measured, not proved, since {doubt}."
    return f"its confidence is proved, {ASSUMPTION}."


def _announce(test: str, settings: Settings) -> None:
    if settings.verbose:
        print(f"Calibrating the radius by {test}", file=sys.stderr)


def _stopped(outcome: Outcome) -> Outcome:
    cause = "Ctrl-C" if outcome.cancelled else "The time limit"
    message = (
        f"{cause} stopped the solve before it had a decision at a calibrated radius. Allow more "
        "time, or set the radius yourself."
    )
    return Outcome(Status.UNKNOWN, message=message, interrupted=True, cancelled=outcome.cancelled)
