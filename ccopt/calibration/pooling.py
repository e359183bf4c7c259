"""The least safe radii by the evidence of several trials together.

A trial tells for each held-out sample the radius at which it would cease to fail. Near its own
radius that is nearly exact, so the answer need not be one of the radii that were tried. Where a
decision can jump as the radius moves, that does not hold, and only a trial can show a radius safe.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccopt.calibration.evidence import Evidence, worst_of
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.data.arrays import Floats

# As factors on the margin: how far from the answer the last trial may be, and the others.
NEAR, RELEVANT = 1.3, 2.0
NEAR_ON_SUPPORT = 1.1  # From above only, where a row could cease to hold on the whole support.
PAST = 1e-6  # How far beyond the deciding sample's need the radius lies.

Needs = list[Floats]  # As `RadiusPath.needs` gives them.


def least_safe(trial: Trial, needs: Sequence[Needs]) -> Floats:
    """For each constraint, the least radius that looks safe by the needs of these trials."""
    return np.array(
        [
            max(0.0, *(part.least_safe(own) for part, own in _by_part(evidence, needs, c)))
            for c, evidence in enumerate(trial.evidence)
        ]
    )


def pooled(path: RadiusPath, tried: dict[Trial, Needs]) -> Trial | None:
    """A safe trial near the last one, which need not be solved, if the evidence allows it."""
    *earlier, last = tried
    if not earlier or path.program.host.integer.any() or not all(map(_is_smooth, tried)):
        return None
    if not np.all(np.isfinite(guess := least_safe(last, [tried[last]]))):
        return None
    relevant = [t for t in earlier if _are_within(t.radii, guess, RELEVANT**path.powers)]
    needs = [tried[trial] for trial in (*relevant, last)]
    radii = np.maximum(least_safe(last, needs) * (1 + PAST), path.floor)
    lowest = np.array([NEAR_ON_SUPPORT if c.ball.support else NEAR for c in path.chances])
    if not _are_within(last.radii, radii, NEAR**path.powers):
        return None
    if (last.radii > radii * lowest**path.powers).any():
        return None
    evidence = []
    for c, whole in enumerate(last.evidence):
        each = _by_part(whole, needs, c)
        parts = [replace(part, pooled=(own > radii[c]).mean(axis=0)) for part, own in each]
        evidence.append(worst_of(parts) if whole.by_part else parts[0])
    trial = Trial(radii, last.fits, tuple(evidence), tuple(tried))
    return trial if trial.is_safe else None


def _by_part(evidence: Evidence, needs: Sequence[Needs], c: int) -> list[tuple[Evidence, Floats]]:
    return list(zip(evidence.each, np.stack([own[c] for own in needs], axis=1), strict=True))


def _is_smooth(trial: Trial) -> bool:
    return trial.is_whole and not any(evidence.has_ties for evidence in trial.evidence)


def _are_within(radii: Floats, others: Floats, factors: Floats) -> bool:
    return bool(((radii <= others * factors) & (others <= radii * factors)).all())
