"""Which radii to try next, and when to stop.

Steps are factors on the margin that a radius buys, so that they mean the same for every p.
"""

import numpy as np

from ccopt.calibration.evidence import require_samples
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.pooling import Needs, first_radii, least_safe, pooled
from ccopt.data.arrays import Floats, Mask

OVERSHOOT = 0.03  # Aims past the prediction. Doubles each time that a prediction proves unsafe.
CLOSE = 0.85  # A safe radius is kept if the prediction is no further below it than this.
FAR = 0.5  # After the usual rounds, only a prediction this far below it is followed.
BLIND_STEP = 4.0  # Where the samples do not say how far to go.
NARROW = 0.9  # Of the radius: where a bisection ends.
ESCAPE = 2.0  # From radii at which a fold is unbounded.
USUAL_TRIALS = 3
MOST_TRIALS = 12


class RadiusSearch:
    """Looks for the least safe radii. Those that leave a fold unbounded are too small."""

    def __init__(self, path: RadiusPath) -> None:
        self.path = path
        self.trials: list[Trial] = []
        self.bounding: Mask = np.ones(len(path.chances), bool)  # The radii that bound the model.
        self._needs: dict[Trial, Needs] = {}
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
            if self.trials and len(self._needs) == len(self.trials):
                self._pooled = pooled(self.path, self._needs)
            if self._pooled or (radii := self._next()) is None:
                return
            self.attempt(radii)

    def attempt(self, radii: Floats) -> None:
        trial = self.path.trial(radii)
        self.trials.append(trial)
        if not trial.evidence:
            return
        self._needs[trial] = self.path.needs(trial)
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
            raised = np.maximum(last.radii, self.path.floor) * ESCAPE**powers
            return np.where(self.bounding, raised, last.radii)
        if last.is_unbounded and best is not None:
            last = best
        if not last.evidence:
            return None
        if best is not None and best.is_idle.any() and self._unsafe.any():
            return self._below(best)
        radii = self._above_unbounded(self._aim(last), last)
        tolerance = CLOSE if len(self.trials) < USUAL_TRIALS else FAR
        worth_lowering = radii < last.radii * tolerance**powers
        radii = np.where(last.safe & ~worth_lowering, last.radii, radii)
        if best is None or (radii < best.radii * tolerance**powers).any():
            return radii
        return self._below(best)

    def _below(self, best: Trial) -> Floats | None:
        """Radii to try where the best decisions jumped, and so say little of smaller ones."""
        powers, floor = self.path.powers, self.path.floor
        if best.is_idle.any():  # Only a trial between can tell if more is safe.
            lower = self._midway(self._unsafe, best.radii)
            is_held = best.is_idle & (self._unsafe > 0) & (lower < NARROW * best.radii)
        elif self.path.program.host.integer.any():
            # Whole numbers can hold a decision far beyond its radius. With ties, 0 differs again.
            is_tied = np.array([evidence.has_ties for evidence in best.evidence])
            is_new = is_tied & np.all([trial.radii > 0 for trial in self.trials], axis=0)
            lower = np.where(is_tied, floor, np.maximum(best.radii / BLIND_STEP**powers, floor))
            is_held = is_tied | (least_safe(best, [self._needs[best]]) > best.radii)
            is_held = is_new | (is_held & (self._unsafe < lower) & (lower < best.radii))
            lower = np.where(is_new, 0, lower)
        else:
            return None
        return np.where(is_held, lower, best.radii) if is_held.any() else None

    def _aim(self, last: Trial) -> Floats:
        powers = self.path.powers
        overshoot = (1 + OVERSHOOT * 2**self._misses) ** powers
        predicted = least_safe(last, [self._needs[last]])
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
