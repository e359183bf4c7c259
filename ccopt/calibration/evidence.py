"""What the distances of held-out samples say about one constraint's risk."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist, median

import numpy as np

from ccopt.calibration.copies import weighted_count
from ccopt.calibration.folds import FOLDS
from ccopt.data.arrays import Floats
from ccopt.data.errors import SampleError
from ccopt.geometry.events import distinct
from ccopt.postsolve.intervals import lower_bound, samples_needed, upper_bound
from ccopt.program.chance import Chance
from ccopt.reports.records import HeldOutRisk

PLAINLY_CORRELATED = 3.0  # Standard errors of the lag-1 rank correlation.


@dataclass(frozen=True, eq=False)
class Evidence:
    """One constraint's held-out distances, and the confidence bounds on its risk."""

    chance: Chance
    confidence: float  # The share of this constraint, or of each of its parts.
    distances: Floats  # Signed, one for each of the constraint's samples.
    n: float  # The effective sample size.
    label: str = "all"
    by_part: tuple["Evidence", ...] = ()  # For `joint=False`. The rest is then the worst part's.
    pooled: Floats | None = None  # For each sample, the share of several trials that it fails in.

    @property
    def each(self) -> tuple["Evidence", ...]:
        return self.by_part or (self,)

    @property
    def failures(self) -> Floats:
        return (self.distances < 0).astype(float) if self.pooled is None else self.pooled

    @cached_property
    def overall(self) -> HeldOutRisk:
        rate = float(np.average(self.failures, weights=self.chance.samples.weights))
        return self.bounded(self.label, rate, self.n)

    @property
    def is_safe(self) -> bool:
        return self.overall.upper <= self.chance.risk

    @property
    def excess(self) -> float:
        """The bound on the risk, as a multiple of the target."""
        return self.overall.upper / self.chance.risk

    @property
    def has_ties(self) -> bool:
        """Whether samples near failure coincide, as those of a discrete quantity do."""
        count = math.ceil(2 * self.chance.risk * len(self.distances)) + 2
        nearest = np.sort(self.distances)[:count]
        nearest = nearest[np.isfinite(nearest)]
        return 2 * len(np.unique(nearest)) <= len(nearest) > 0

    def bounded(self, label: str, rate: float, n: float) -> HeldOutRisk:
        rate = min(rate, 1.0)
        low, high = lower_bound(rate, n, self.confidence), upper_bound(rate, n, self.confidence)
        return HeldOutRisk(label, rate, float(low), float(high))

    def smallest_safe(self, needs: Floats) -> float:
        """The smallest safe level, if each sample fails at levels below its entry of `needs`.

        `needs` may have a row for each of several trials, which then count alike.
        """
        masses = np.resize(self.chance.samples.masses, needs.size) / len(np.atleast_2d(needs))
        needs = needs.ravel()
        order = np.flatnonzero(needs > 0)
        if masses[order].sum() <= self.chance.risk:  # Or the rest cannot matter.
            order = np.arange(len(needs))
        order = order[np.argsort(-needs[order], kind="stable")]
        failing = np.minimum(np.cumsum(masses[order]), 1)
        too_many = bisect_left(
            failing,
            True,
            hi=len(order) - 1,
            key=lambda rate: bool(upper_bound(rate, self.n, self.confidence) > self.chance.risk),
        )
        return float(needs[order[too_many]])


def gather_evidence(
    chance: Chance, confidence: float, parts: Iterable[tuple[Floats, float]]
) -> Evidence:
    """The evidence of each part's distances and effective size. It is safe if they all are."""
    if chance.parts is None:
        return _part_evidence(chance, confidence, *next(iter(parts)))
    # Among many parts, some look correlated by chance, and the worst of them would set the radius.
    pairs, normal = list(parts), NormalDist()
    usual = median(n for _, n in pairs)
    plain = -normal.inv_cdf(normal.cdf(-PLAINLY_CORRELATED) / len(pairs))
    each = [
        _part_evidence(
            chance, confidence, own, n if n >= usual or _correlation(own) > plain else usual
        )
        for own, n in pairs
    ]
    names = distinct(chance.parts.names)
    return worst_of([replace(own, label=name) for own, name in zip(each, names, strict=True)])


def worst_of(parts: list[Evidence]) -> Evidence:
    return replace(max(parts, key=lambda own: own.excess), by_part=tuple(parts))


def _part_evidence(chance: Chance, confidence: float, distances: Floats, n: float) -> Evidence:
    """The evidence of distances in time order, whose failures suggest the effective size `n`.

    In a short independent series, failures sometimes cluster by chance. So `n` is only taken to be
    too small for any decision to pass if the whole series is plainly correlated too.
    """
    least = min(samples_needed(chance.risk, confidence), weighted_count(chance.samples))
    if n < least and _correlation(distances) <= PLAINLY_CORRELATED:
        n = least
    return Evidence(chance, confidence, distances, n)


def _correlation(distances: Floats) -> float:
    """The lag-1 rank correlation, in standard errors."""
    ranks = np.searchsorted(np.sort(distances), distances).astype(float)
    ranks -= ranks.mean()
    return float(ranks[1:] @ ranks[:-1] * math.sqrt(len(ranks)) / (ranks @ ranks or 1.0))


def shared_confidence(chance: Chance, constraints: int) -> float:
    """Bonferroni's share, so that the confidence covers all calibrated constraints and parts."""
    return 1 - (1 - chance.asked.confidence) / (constraints * len(chance.spans))


def require_samples(chance: Chance, count: int, constraints: int, n: float | None = None) -> None:
    """Raise if not even a decision that never fails could be shown safe by `n` samples.

    `count` is how many the user gave, copies included.
    """
    observed, weighted = chance.samples.count, weighted_count(chance.samples)
    n = weighted if n is None else n
    needed = max(samples_needed(chance.risk, shared_confidence(chance, constraints)), FOLDS)
    if n >= needed:
        return
    have, remedy = f"{count} samples", f"Provide at least {needed}"
    if n < count:
        cause = "are correlated in time" if n < weighted else "have unequal weights"
        like = f"{math.ceil(needed * count / n)} like these"
        more = f" (about {like})"
        if n < weighted:
            more = f" ({like} or several times that, as a short series hides its correlation)"
        if observed < count:
            cause = f"repeat {observed} observations" + f" that {cause}" * (n < weighted)
            more = " (further copies add nothing)"
        have += f", which {cause} and so count as {n:.1f} independent ones,"
        remedy += f" independent ones{more}"
    if n < weighted:
        remedy += ", shuffle them if they are merely sorted"
    together = f" for {constraints} constraints together" if constraints > 1 else ""
    if chance.parts is not None:
        together = f" in all its {len(chance.spans)} rows{together and ','}{together}"
    raise SampleError(
        f"{chance.name}: {have} cannot support risk {chance.risk:g} at confidence "
        f"{chance.asked.confidence:g}{together}. {remedy}, or set the radius yourself with "
        "Wasserstein(radius=...)."
    )
