"""Putting a finished calibration into words and records."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ccopt.calibration.final import Final
from ccopt.calibration.folds import FOLDS, exponent, targets_of, weighted_count
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.data.arrays import chunks
from ccopt.postsolve.boundary import boundary_of
from ccopt.postsolve.curve import build_curve
from ccopt.reports.records import HeldOutRisk, ModelAdvice, Verdict

ROWS_SHOWN = 10
NOTABLY_CORRELATED = 0.8  # Effective samples per sample.
NO_MARGIN = (
    "The decisions were safe with next to no radius: the method is cautious enough by itself, or "
    "something else holds them back."
)
ON_SUPPORT = "The rows hold on the whole support, so a larger radius would change nothing."


def advise(path: RadiusPath, trial: Trial, final: Final, c: int, notes: list[str]) -> ModelAdvice:
    """The advice for the c-th calibrated constraint. `notes` are doubts that concern all."""
    assert final.outcome.decision is not None
    chance, evidence, radius = path.chances[c], trial.evidence[c], float(final.radii[c])
    by_fold = tuple(_by_fold(path, trial, c))
    negligible = bool(radius <= path.floor[c])
    is_robust = chance.ball.support is not None and not any(own.rows for own in final.sights[c])
    curve = build_curve(evidence.distances, chance.samples.weights, np.inf)
    return ModelAdvice(
        name=chance.name,
        radius=radius,
        exponent=exponent(chance),
        n=evidence.n,
        sample_count=path.counts[c],
        risk=chance.risk,
        confidence=chance.asked.confidence,
        boundary_density=boundary_of(curve, evidence.n, chance.asked.confidence).density,
        held_out=evidence.overall,
        objective=path.program.reported(final.outcome.decision.objective),
        negligible=negligible,
        joint=chance.parts is None,
        verdict=Verdict.CALIBRATED,
        used_radius=radius,
        cost=0.0,
        by_fold=by_fold,
        by_row=_by_row(path, trial, c),
        doubts=(
            *_doubts(path, trial, c, by_fold),
            *[ON_SUPPORT] * is_robust,
            *[NO_MARGIN] * (negligible and not is_robust),
            *notes,
        ),
    )


def _by_fold(path: RadiusPath, trial: Trial, c: int) -> Iterator[HeldOutRisk]:
    evidence, samples = trial.evidence[c], path.chances[c].samples
    independence = evidence.n / weighted_count(samples)
    for fold in path.folds:
        period = fold.periods[c]
        masses = samples.masses[period]
        if not masses.any():
            continue
        masses = masses / masses.sum()
        first, last = period.start, period.stop - 1
        if samples.index is not None:
            first, last = (str(samples.index[i]).removesuffix(" 00:00:00") for i in (first, last))
        rate = float(masses @ (evidence.distances[period] < 0))
        yield evidence.bounded(f"{first} to {last}", rate, independence / float(masses @ masses))


def _by_row(path: RadiusPath, trial: Trial, c: int) -> tuple[HeldOutRisk, ...]:
    chance, evidence = path.chances[c], trial.evidence[c]
    if evidence.by_part:
        ranked = sorted((own.overall for own in evidence.by_part), key=lambda held: -held.upper)
        return tuple(ranked[:ROWS_SHOWN])
    rows, position = chance.user_rows, targets_of(path.program)[c]
    if len(rows.names) == 1:
        return (replace(evidence.overall, label=rows.names[0]),)
    rates = np.zeros(len(rows.names))
    for fold, fit in zip(path.folds, trial.fits, strict=True):
        assert fit.decision is not None
        A, b = fit.decision.safe_set(fold.training.chances[position])
        failed = fold.periods[c].start + np.flatnonzero(fit.sights[c][0].held_out < 0)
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
    path: RadiusPath, trial: Trial, c: int, by_fold: tuple[HeldOutRisk, ...]
) -> Iterator[str]:
    chance, evidence = path.chances[c], trial.evidence[c]
    if chance.samples.count < path.counts[c]:
        yield (
            f"Some samples are copies of others: {path.counts[c]} repeat about "
            f"{chance.samples.count} observations. Copies keep their weight in the decision, but "
            "share a fold and add no evidence."
        )
    if evidence.n < NOTABLY_CORRELATED * weighted_count(chance.samples):
        yield (
            f"The samples are correlated in time: {chance.samples.count} count as "
            f"{evidence.n:.0f} independent ones, which the radius allows for."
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
    if not trial.is_whole:
        yield (
            f"The model's limits kept some of the {FOLDS} folds from this radius: it has little "
            "room left."
        )
    if any(fit.outcome.interrupted for fit in trial.fits):
        yield "The time limit cut the folds' solves short, so they may fit less closely."
