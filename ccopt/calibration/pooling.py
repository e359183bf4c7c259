"""The smallest safe radii, by the evidence of all the trials together.

A trial tells for each held-out sample the radius at which it would cease to fail. Near its own
radius that is nearly exact, so the answer need not be one of the radii that were tried. Where a
decision can jump as the radius moves, that does not hold, and only a trial can show a radius safe.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccopt.calibration.evidence import Evidence, worst_of
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.data.arrays import Floats
from ccopt.program.chance import Chance

# These were set on benchmarks/coverage.py. The first five are factors on the margin.
NEAR, RELEVANT = 1.3, 2.0  # How far from the answer the last trial may be, and the others.
NEAR_ON_SUPPORT = 1.1  # From above, where a row could cease to hold on the whole support.
FIRST_IF_RIGID, FAR_IF_RIGID = 0.6, 5.0  # Rigid rows are first tried lower, and may be far below.
LIKE_SPREAD = 8.0  # The widest rigid row's spread, over the narrowest's.
# The fit on all the samples differs from the folds' mean, the more so the more they overfit. So the
# margin gets the factor ALLOWANCE, plus PER_ERROR for each standard error by which their held-out
# risk exceeds their in-sample risk, up to MOST_ERRORS.
ALLOWANCE, PER_ERROR, MOST_ERRORS = 1.02, 0.045, 2.5

RequiredRadii = list[Floats]  # As `RadiusPath.required_radii` gives them.


def first_radii(path: RadiusPath) -> Floats:
    is_rigid = [_is_rigid(c) and not path.program.host.integer.any() for c in path.chances]
    return np.where(is_rigid, FIRST_IF_RIGID**path.powers, 1.0) * path.first


def smallest_safe(trial: Trial, needs: Sequence[RequiredRadii]) -> Floats:
    """For each constraint, the smallest radius that these trials predict to be safe."""
    return np.array(
        [
            max(0.0, *(part.smallest_safe(own) for part, own in _by_part(evidence, needs, c)))
            for c, evidence in enumerate(trial.evidence)
        ]
    )


def pooled(path: RadiusPath, tried: dict[Trial, RequiredRadii]) -> Trial | None:
    """A safe trial near the last one, which need not be solved, if the evidence allows it."""
    *earlier, last = tried
    if path.program.host.integer.any() or any(map(_may_jump, tried)):
        return None
    if not np.isfinite(guess := smallest_safe(last, [tried[last]])).all():
        return None
    relevant = [t for t in earlier if _are_within(t.radii, guess, RELEVANT**path.powers)]
    needs = [tried[trial] for trial in (*relevant, last)]
    radii = np.maximum(smallest_safe(last, needs), path.floor)
    rises = np.array([FAR_IF_RIGID if _is_rigid(c) else NEAR for c in path.chances])
    falls = np.array([NEAR_ON_SUPPORT if c.ball.support else NEAR for c in path.chances])
    if not _are_within(last.radii, radii, rises**path.powers, falls**path.powers):
        return None
    evidence = []
    for c, whole in enumerate(last.evidence):
        if radii[c] > path.floor[c]:
            radii[c] *= _allowance(last, c) ** path.powers[c]
        each = _by_part(whole, needs, c)
        parts = [replace(part, pooled=(own > radii[c]).mean(axis=0)) for part, own in each]
        evidence.append(worst_of(parts) if whole.by_part else parts[0])
    trial = Trial(radii, last.fits, tuple(evidence), is_pooled=True)
    return trial if trial.is_safe else None


def _allowance(trial: Trial, c: int) -> float:
    evidence, risk = trial.evidence[c], trial.evidence[c].chance.risk
    tails = [part.tail for fit in trial.fits for part in fit.by_part[c]]
    seen = np.mean([tail.masses[tail.distances < 0].sum() for tail in tails])
    optimism = np.mean([part.overall.risk for part in evidence.each]) - seen
    errors = optimism / math.sqrt(risk * (1 - risk) / evidence.n)
    return ALLOWANCE + PER_ERROR * float(np.clip(errors, 0, MOST_ERRORS))


def _is_rigid(chance: Chance) -> bool:
    """Whether a larger radius can do little but move the rows out."""
    if not chance.rows.are_constant or chance.ball.support is not None:
        return False
    # Among rows of unlike spread, it would move only the narrow ones.
    speeds = chance.ball.norms(chance.rows.fixed) / chance.magnitudes
    return bool(speeds.max() <= LIKE_SPREAD * speeds.min())


def _by_part(
    evidence: Evidence, needs: Sequence[RequiredRadii], c: int
) -> list[tuple[Evidence, Floats]]:
    return list(zip(evidence.each, np.stack([own[c] for own in needs], axis=1), strict=True))


def _may_jump(trial: Trial) -> bool:
    has_gaps = any(own.has_ties or np.isinf(own.distances).any() for own in trial.evidence)
    return has_gaps or not trial.is_complete


def _are_within(start: Floats, end: Floats, rises: Floats, falls: Floats | None = None) -> bool:
    return bool(
        ((end <= start * rises) & (start <= end * (rises if falls is None else falls))).all()
    )
