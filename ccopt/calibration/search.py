"""Which radii to try next, and when to stop.

Steps are factors on the margin that a radius buys, so that they mean the same for every p.
"""

import numpy as np

from ccopt.calibration.budget import USUAL_TRIALS
from ccopt.calibration.evidence import require_samples
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.pooling import RequiredRadii, first_radii, pooled, smallest_safe
from ccopt.data.arrays import Floats, Mask

OVERSHOOT = 0.03  # Aims past the prediction. Doubles each time that a prediction proves unsafe.
CLOSE = 0.85  # A safe radius is kept if the prediction is no further below it than this.
FAR = 0.5  # After the usual trials, only a prediction this far below it is followed.
BLIND_STEP = 4.0  # The step where the samples predict nothing.
NARROW = 0.9  # A bisection ends once its next radius is above this share of the best.
UNBOUNDED_STEP = 2.0  # The step up from radii at which a fold is unbounded.
MOST_TRIALS = 12  # Each costs a solve for every fold.


class RadiusSearch:
    """Looks for the least safe radii. Those that leave a fold unbounded are too small."""

    def __init__(self, path: RadiusPath) -> None:
        self.path = path
        self.trials: list[Trial] = []
        self.bounding: Mask = np.ones(len(path.chances), bool)  # The radii that bound the model.
        self._required: dict[Trial, RequiredRadii] = {}
        self._pooled: Trial | None = None
        self._misses = np.zeros(len(path.chances))
        self._unsafe = np.zeros(len(path.chances))  # The largest radius that was not safe.

    @property
    def usable(self) -> list[Trial]:
        return [t for t in self.trials if t.evidence]

    @property
    def best(self) -> Trial | None:
        """The latest trial in which every constraint was safe. Later ones have smaller radii."""
        return self._pooled or next(
            (trial for trial in reversed(self.usable) if trial.safe.all()), None
        )

    def run(self) -> None:
        while len(self.trials) < MOST_TRIALS:
            if self.trials and len(self._required) == len(self.trials):
                self._pooled = pooled(self.path, self._required)
            if self._pooled or (radii := self._next()) is None:
                return
            self.attempt(radii)

    def attempt(self, radii: Floats) -> None:
        trial = self.path.trial(radii)
        self.trials.append(trial)
        if not trial.evidence:
            return
        self._required[trial] = self.path.required_radii(trial)
        if self.best is None:
            for evidence, count in zip(trial.evidence, self.path.counts, strict=True):
                require_samples(evidence.chance, count, len(trial.evidence), evidence.n)
        self._unsafe = np.where(trial.safe, self._unsafe, np.maximum(self._unsafe, trial.radii))
        if len(self.usable) > 1:
            self._misses += ~trial.safe

    def _next(self) -> Floats | None:
        if not self.trials:
            return first_radii(self.path)
        last, best, powers = self.trials[-1], self.best, self.path.powers
        if last.is_unbounded and best is None:
            raised = np.maximum(last.radii, self.path.floor) * UNBOUNDED_STEP**powers
            return np.where(self.bounding, raised, last.radii)
        if last.is_unbounded and best is not None:
            last = best
        if not last.evidence:
            return None
        if best is not None and best.is_idle.any() and self._unsafe.any():
            return self._bisect_idle(best)
        radii = self._above_unbounded(self._aim(last), last)
        tolerance = CLOSE if len(self.trials) < USUAL_TRIALS else FAR
        worth_lowering = radii < last.radii * tolerance**powers
        radii = np.where(last.safe & ~worth_lowering, last.radii, radii)
        if best is None or (radii < best.radii * tolerance**powers).any():
            return radii
        if best.is_idle.any() or not self.path.program.host.integer.any():
            return None
        return self._probe_integer(best)

    def _bisect_idle(self, best: Trial) -> Floats | None:
        """Halfway down to the unsafe radii, where the best decisions take on no uncertainty.

        Their distances are infinite, so they predict nothing about smaller radii.
        """
        lower = self._midway(self._unsafe, best.radii)
        return _lowered(
            best, lower, best.is_idle & (self._unsafe > 0) & (lower < NARROW * best.radii)
        )

    def _probe_integer(self, best: Trial) -> Floats | None:
        """Much smaller radii, where rounding to integers may hide that they are safe too.

        With tied samples, radius 0 can give a cheaper decision than any positive one.
        """
        powers, floor = self.path.powers, self.path.floor
        is_tied = np.array([evidence.has_ties for evidence in best.evidence])
        lower = np.where(is_tied, floor, np.maximum(best.radii / BLIND_STEP**powers, floor))
        may_hide = is_tied | (smallest_safe(best, [self._required[best]]) > best.radii)
        is_open = (self._unsafe < lower) & (lower < best.radii)
        try_zero = is_tied & np.all([trial.radii > 0 for trial in self.trials], axis=0)
        return _lowered(best, np.where(try_zero, 0, lower), try_zero | (may_hide & is_open))

    def _aim(self, last: Trial) -> Floats:
        """Just above the radii that the last trial predicts to be safe."""
        powers = self.path.powers
        overshoot = (1 + OVERSHOOT * 2**self._misses) ** powers
        predicted = smallest_safe(last, [self._required[last]])
        # A row without uncertainty that fails says nothing about how far to go.
        blind = np.maximum(last.radii, self.path.floor) * BLIND_STEP**powers
        predicted = np.where(np.isfinite(predicted), predicted, blind)
        # With ties, any positive radius can cost a whole step more than radius 0.
        zero_differs = last.safe & [evidence.has_ties for evidence in last.evidence]
        floor = np.where(zero_differs & (self._misses == 0), 0, self.path.floor)
        floor = np.where(last.safe, np.minimum(floor, last.radii), floor)
        aim = np.maximum(predicted, self._unsafe) * overshoot
        return np.where(predicted > 0, aim, np.maximum(aim, floor))

    def _above_unbounded(self, radii: Floats, last: Trial) -> Floats:
        """The radii, but at most halfway down from the last to any that proved unbounded."""
        for small in (trial.radii for trial in self.trials if trial.is_unbounded):
            if (radii <= small)[self.bounding].all():
                middle = self._midway(small, last.radii)
                radii = np.where(self.bounding, np.maximum(radii, middle), radii)
        return radii

    def _midway(self, low: Floats, high: Floats) -> Floats:
        """The radii whose margins are halfway between these radii's."""
        powers = self.path.powers
        return np.asarray(((low ** (1 / powers) + high ** (1 / powers)) / 2) ** powers)


def _lowered(best: Trial, lower: Floats, which: Mask) -> Floats | None:
    return np.where(which, lower, best.radii) if which.any() else None
