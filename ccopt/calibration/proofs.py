"""Calibrating without folds, by one of the two tests whose confidence is a theorem."""

import sys
import time
from dataclasses import dataclass, field, replace

import numpy as np

from ccopt.calibration import refusal
from ccopt.calibration.advice import advise_tested
from ccopt.calibration.holdout import Holdout
from ccopt.calibration.independence import CORRELATED, broken_assumption
from ccopt.calibration.options import Options
from ccopt.calibration.order_statistic import OrderStatistics
from ccopt.calibration.radii import auto_positions, huge_radius, with_radii
from ccopt.calibration.tested import TestedDecision
from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.program.program import Program
from ccopt.reports.records import PROVED, Basis, FrontierPoint, ModelAdvice

NO_RELAXATION = "The radius is that of the relaxation, which took no solve to find."
HELD_OUT = (
    "The decision was fitted on the first half of the samples, and passed its test on the second. "
    "Its radius is the one that it tolerates on them all"
)
LEAKS = "the rest of the model sees the samples that the decision was tested on"
TUNED = "the model was tuned on the same samples"
STOPPED = "The test was stopped early, so a cheaper decision may also be safe."
RULED_OUT = (
    "Cheaper decisions passed too, but break the rest of the model on all the samples: "
    'calibration="folds" may cost much less.'
)


@dataclass(frozen=True, eq=False)
class ProofResult:
    """How a test ended. Without a decision, only the outcome and the trials are set."""

    outcome: Outcome
    basis: Basis
    trials: tuple[tuple[FrontierPoint, ...], ...] = ()
    centre: tuple[FrontierPoint, ...] = ()
    radii: Floats | None = None
    advice: dict[int, ModelAdvice] = field(default_factory=dict)


def without_folds(program: Program, settings: Settings, options: Options) -> ProofResult | None:
    """None if folds are needed, as when the model is infeasible at the order statistic's radius."""
    began, ordered = time.perf_counter(), OrderStatistics.of(program)
    if ordered is None and options.calibration == "folds":
        return None
    doubt = broken_assumption(program)
    if ordered is not None and doubt != CORRELATED:
        _announce("an order statistic", settings)
        is_relaxed = options.calibrate_on == "relaxation" and bool(program.host.integer.any())
        tested = ordered.solve(settings.left_since(began), integral=not is_relaxed)
        if tested.passed:
            return _by_order_statistic(program, tested, doubt, [NO_RELAXATION] * is_relaxed)
        if tested.outcome.interrupted:
            return ProofResult(refusal.stopped(tested.outcome.cancelled), Basis.ORDER_STATISTIC)
    if options.calibration == "folds":
        return None
    _announce("a holdout test", settings)
    return _by_holdout(program, settings.left_since(began), doubt)


def _by_order_statistic(
    program: Program, tested: TestedDecision, doubt: str | None, notes: list[str]
) -> ProofResult:
    doubt = doubt or _tuning(program)
    how = f"An order statistic set the radius; {_confidence_claim(doubt)}"
    message = " ".join(filter(None, [tested.outcome.message, how, *notes]))
    basis, centre = Basis.ORDER_STATISTIC, tested.points(program)
    advice = advise_tested(program, tested, basis, doubt, [])
    return ProofResult(
        replace(tested.outcome, message=message), basis, (centre,), centre, tested.radii, advice
    )


def _by_holdout(program: Program, settings: Settings, doubt: str | None) -> ProofResult:
    """The cheapest decision that passes the holdout test and is feasible on all the samples.

    A decision fitted on half of the samples may break the model's other constraints on the rest.
    If all do, those constraints get all their samples in a second fit, which voids the proof.
    """
    began = time.perf_counter()
    for shielded in (True, False):
        holdout = Holdout(program, is_independent=doubt is None, shielded=shielded)
        path = holdout.run(settings.left_since(began))
        passed = [tested for tested in path if tested.passed]
        trials = tuple(tested.points(program) for tested in path)
        is_cut_short = path[-1].outcome.interrupted and (path[-1].passed or not path[-1].evidence)
        for tested in reversed(passed):
            radii, outcome = holdout.certified(tested, settings.left_since(began, grace=True))
            if outcome.decision is None:
                continue
            doubt = doubt or _tuning(program) or (LEAKS if not shielded or holdout.leaks else None)
            notes = [STOPPED] * is_cut_short + [RULED_OUT] * (tested is not passed[-1])
            message = " ".join([outcome.message, f"{HELD_OUT}; {_confidence_claim(doubt)}", *notes])
            final = TestedDecision(radii, replace(outcome, message=message), tested.evidence)
            advice = advise_tested(program, final, Basis.HOLDOUT, doubt, notes)
            centre = tested.points(program)
            return ProofResult(final.outcome, Basis.HOLDOUT, trials, centre, radii, advice)
        if not passed or is_cut_short:
            break
    outcome = _refused(program, settings.left_since(began), path[-1], any_passed=bool(passed))
    return ProofResult(outcome, Basis.HOLDOUT, trials, trials[-1])


def _refused(
    program: Program, settings: Settings, last: TestedDecision, *, any_passed: bool
) -> Outcome:
    """Why no decision came of a path that ended with `last`."""
    if last.outcome.interrupted:
        return refusal.stopped(last.outcome.cancelled)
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
        huge = np.array([huge_radius(program.chances[j]) for j in auto_positions(program)])
        whole = run(with_radii(program, huge * is_unbounded), settings, diagnose=True)
        if whole.interrupted:
            return refusal.stopped(whole.cancelled)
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


def _tuning(program: Program) -> str | None:
    """It voids a proof, but leaves the samples as independent as they were."""
    sources = (source for rows in program.uncertain_rows for source in rows.samples.sources)
    return TUNED if any(source.tuned for source in sources) else None


def _confidence_claim(doubt: str | None) -> str:
    if doubt:
        return f"its confidence is measured, not proved, since {doubt}."
    return PROVED


def _announce(test: str, settings: Settings) -> None:
    if settings.verbose:
        print(f"Calibrating the radius by {test}", file=sys.stderr)
