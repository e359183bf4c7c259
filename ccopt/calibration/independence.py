"""Whether samples can pass for independent draws from one distribution, as the proofs assume."""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from ccopt.calibration.copies import without_copies
from ccopt.calibration.density import evenly_chosen, typical_losses
from ccopt.calibration.radii import auto_positions
from ccopt.data.arrays import Floats
from ccopt.program.chance import Chance
from ccopt.program.program import Program

FALSE_ALARM = 0.01  # On independent samples, for all the tests of a model together.
MOST_LAGS = 200  # Past a week of hours.
MOST_SERIES = 64
CORRELATED = "the samples are correlated in time"


def broken_assumption(program: Program) -> str | None:
    """Why nothing can be proved from the calibrated constraints' samples; None if it can."""
    targets, distinct = auto_positions(program), without_copies(program).chances
    if are_correlated((_series(distinct[j]) for j in targets), len(targets)):
        return CORRELATED
    if any(program.chances[j].samples.weights is not None for j in targets):
        return "the samples have unequal weights"
    if any(distinct[j].samples.count < program.chances[j].samples.count for j in targets):
        return "some samples are copies of others"
    return None


def are_correlated(groups: Iterable[Floats], count: int) -> bool:
    """Whether any row of `count` arrays depends on its past: in level, in spread or in its tail."""
    return any(_is_correlated(group, FALSE_ALARM / count) for group in groups)


def _series(chance: Chance) -> Floats:
    """The rows' losses, and the coordinates that make them unless each has just one."""
    seen, losses = chance.rows.reference > 0, typical_losses(chance)
    if len(losses) and seen.sum(axis=1).max() == 1:
        return losses
    columns = evenly_chosen(np.flatnonzero(seen.any(axis=0)), MOST_SERIES)
    return np.vstack([losses, chance.samples.values[:, columns].T])


def _is_correlated(series: Floats, level: float) -> bool:
    """Tests of the autocorrelation: at lag 1, at any other lag, and summed over the first √n."""
    if not len(series):
        return False
    n = series.shape[1]
    lags = np.arange(1, min(max(n // 4, 1), MOST_LAGS) + 1)
    summed, size = min(round(n**0.5), len(lags)), 1 << (n + len(lags)).bit_length()
    share = level / (9 * len(series))
    first, other = (-NormalDist().inv_cdf(p) for p in (share, share / (2 * len(lags))))
    for values in series:
        ordered = np.sort(values)
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * n)
        scores = np.array([ranks, np.abs(ranks - 0.5), ranks > 0.85])
        scores = scores[np.ptp(scores, axis=1) > 0]
        scores = (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)
        sums = np.fft.irfft(np.abs(np.fft.rfft(scores, size)) ** 2, size)[:, lags]
        z = sums / np.sqrt(n - lags)
        # Rare events meet by chance far more often than a normal law says (Cornish and Fisher).
        skew = (scores**3).mean(axis=1) ** 2 / n**0.5
        tests = (
            (z[:, 0], first, skew),
            (np.abs(z).max(axis=1), other, skew),
            (z[:, :summed].sum(axis=1) / summed**0.5, first, skew + 3 * (summed / n) ** 0.5),
        )
        if any((found > limit + own * (limit**2 - 1) / 6).any() for found, limit, own in tests):
            return True
    return False
