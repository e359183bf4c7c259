"""Putting a finished calibration into words and records."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ccopt.calibration.copies import weighted_count, without_copies
from ccopt.calibration.evidence import Evidence
from ccopt.calibration.final import FinalSolve
from ccopt.calibration.folds import FOLDS
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.radii import auto_positions, exponent
from ccopt.calibration.tested import TestedDecision
from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.postsolve.boundary import boundary_of
from ccopt.postsolve.curve import build_curve
from ccopt.program import parts
from ccopt.program.program import Program
from ccopt.reports.records import Basis, HeldOutRisk, ModelAdvice, Verdict

ROWS_SHOWN = 10
NOTABLY_CORRELATED = 0.8  # Effective samples per sample.
NO_MARGIN = (
    "The decisions were safe with next to no radius: the method is cautious enough by itself, or "
    "something else holds them back."
)
ON_SUPPORT = "The rows hold on the whole support, so a larger radius would change nothing."

Failures = tuple[Floats, Floats, Ints]  # A decision's A and b, and the samples that break them.


def advise(
    path: RadiusPath, trial: Trial, final: FinalSolve, c: int, notes: list[str]
) -> ModelAdvice:
    """The advice for the c-th calibrated constraint. `notes` are doubts that concern all."""
    assert final.outcome.decision is not None
    chance, radius, position = (
        path.chances[c],
        float(final.radii[c]),
        auto_positions(path.program)[c],
    )

    def failures() -> Iterator[Failures]:
        for fold, fit in zip(path.folds, trial.fits, strict=True):
            assert fit.decision is not None
            failed = fold.periods[c].start + np.flatnonzero(fit.by_part[c][0].held_out < 0)
            yield *fit.decision.safe_set(fold.training.chances[position]), failed

    doubts = []
    if not trial.is_complete:
        doubts.append(
            f"The model's limits kept some of the {FOLDS} folds from this radius: it has little "
            "room left."
        )
    if any(fit.outcome.interrupted for fit in trial.fits):
        doubts.append("The time limit cut the folds' solves short, so they may fit less closely.")
    return _advice(
        trial.evidence[c],
        radius,
        path.program.reported(final.outcome.decision.objective),
        periods=[fold.periods[c] for fold in path.folds],
        failures=failures(),
        counts=(path.counts[c], chance.samples.count),
        negligible=bool(radius <= path.floor[c]),
        is_robust=chance.ball.support is not None and not any(own.rows for own in final.by_part[c]),
        notes=[*doubts, *notes],
    )


def advise_tested(
    program: Program, tested: TestedDecision, basis: Basis, doubt: str | None, notes: list[str]
) -> dict[int, ModelAdvice]:
    """The advice for every calibrated constraint, by position. A `doubt` voids the proof."""
    decision, advice = tested.outcome.decision, {}
    assert decision is not None
    notes = notes + [f"The confidence is not proved, since {doubt}."] * bool(doubt)
    distinct = without_copies(program) if doubt else program
    for j, radius, evidence in zip(
        auto_positions(program), tested.radii, tested.evidence, strict=True
    ):
        whole, samples = program.chances[j], evidence.chance.samples
        A, b = decision.safe_set(whole.with_radius(float(radius)))
        edges = np.linspace(0, samples.count, FOLDS + 1).astype(int).tolist()
        own = _advice(
            evidence,
            float(radius),
            program.reported(decision.objective),
            periods=list(map(slice, edges, edges[1:])),
            failures=[(A, b, np.flatnonzero(evidence.distances < 0))],
            counts=(whole.samples.count, distinct.chances[j].samples.count),
            negligible=bool(radius == 0),
            is_robust=not parts.can_fail(whole, A, b).any(),
            notes=notes,
        )
        n = own.n * (weighted_count(distinct.chances[j].samples) / weighted_count(samples))
        advice[j] = replace(
            own, n=round(n, 9), basis=basis, proved=not doubt, is_of_decision=basis is Basis.HOLDOUT
        )
    return advice


def _advice(
    evidence: Evidence,
    radius: float,
    objective: float,
    *,
    periods: list[slice],
    failures: Iterable[Failures],
    counts: tuple[int, int],
    negligible: bool,
    is_robust: bool,
    notes: list[str],
) -> ModelAdvice:
    """`counts` are of the user's samples, and of the observations that they repeat."""
    chance, by_fold = evidence.chance, tuple(_by_period(evidence, periods))
    curve = build_curve(evidence.distances, chance.samples.weights, np.inf)
    return ModelAdvice(
        name=chance.name,
        radius=radius,
        exponent=exponent(chance),
        n=evidence.n,
        sample_count=counts[0],
        risk=chance.risk,
        confidence=chance.asked.confidence,
        boundary_density=boundary_of(curve, evidence.n, chance.asked.confidence).density,
        held_out=evidence.overall,
        objective=objective,
        negligible=negligible,
        joint=chance.parts is None,
        verdict=Verdict.CALIBRATED,
        used_radius=radius,
        cost=0.0,
        by_fold=by_fold,
        by_row=_by_row(evidence, failures),
        doubts=(
            *_doubts(evidence, by_fold, *counts),
            *[ON_SUPPORT] * is_robust,
            *[NO_MARGIN] * (negligible and not is_robust),
            *notes,
        ),
    )


def _by_period(evidence: Evidence, periods: list[slice]) -> Iterator[HeldOutRisk]:
    samples = evidence.chance.samples
    independence = evidence.n / weighted_count(samples)
    for period in periods:
        masses = samples.masses[period]
        if not masses.any():
            continue
        masses = masses / masses.sum()
        first, last = period.start, period.stop - 1
        if samples.index is not None:
            first, last = (str(samples.index[i]).removesuffix(" 00:00:00") for i in (first, last))
        rate = float(masses @ evidence.failures[period])
        yield evidence.bounded(f"{first} to {last}", rate, independence / float(masses @ masses))


def _by_row(evidence: Evidence, failures: Iterable[Failures]) -> tuple[HeldOutRisk, ...]:
    if evidence.by_part:
        ranked = sorted((own.overall for own in evidence.by_part), key=lambda held: -held.upper)
        return tuple(ranked[:ROWS_SHOWN])
    chance = evidence.chance
    rows = chance.user_rows
    if len(rows.names) == 1:
        return (replace(evidence.overall, label=rows.names[0]),)
    rates = np.zeros(len(rows.names))
    for A, b, failed in failures:
        for part in chunks(len(failed), chance.size):
            broken = chance.samples.values[failed[part]] @ A.T > b
            rates += chance.samples.masses[failed[part]] @ np.logical_or.reduceat(
                broken, rows.starts, axis=1
            )
    worst = np.argsort(-rates, kind="stable")[:ROWS_SHOWN]
    return tuple(
        evidence.bounded(rows.names[k], float(rates[k]), evidence.n) for k in worst if rates[k] > 0
    )


def _doubts(
    evidence: Evidence, by_fold: tuple[HeldOutRisk, ...], count: int, observed: int
) -> Iterator[str]:
    chance = evidence.chance
    if observed < count:
        yield (
            f"Some samples are copies of others: {count} repeat about {observed} observations. "
            "Copies keep their weight in the decision, but share a fold and add no evidence."
        )
    if evidence.n < NOTABLY_CORRELATED * weighted_count(chance.samples):
        yield (
            f"The samples are correlated in time: {chance.samples.count} count as "
            f"{evidence.n:.0f} independent ones, which the recommended radius allows for."
        )
    worst = max(by_fold, key=lambda period: period.lower)
    if worst.lower > chance.risk:
        yield (
            f"The samples from {worst.label} failed {worst.risk:.1%} of the time, clearly more "
            "than the target. The distribution may drift or have seasons: the confidence is about "
            "the long-run risk, not about each period."
        )
    if evidence.has_ties:
        yield (
            "Many samples near failure are tied, so there is no density at the boundary, and the "
            "rule for other sample sizes is only a guide."
        )
