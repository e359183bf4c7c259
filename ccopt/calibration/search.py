"""Which radii to try next, and when to stop.

Steps are factors on the margin that a radius buys, so that they mean the same for every p.
"""

import numpy as np

from ccopt.calibration.evidence import require_samples
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Status

OVERSHOOT = 0.03  # Aims past the prediction. Doubles each time that a prediction proves unsafe.
CLOSE = 0.85  # A safe radius is kept if the prediction is no further below it than this.
FAR = 0.5  # After the usual rounds, only a prediction this far below it is followed.
RESOLUTION = 1.02  # Between an unsafe radius and one that is too large, no finer steps are tried.
RETREAT = 0.25
USUAL_TRIALS = 3
MOST_TRIALS = 12


class Search:
    """Brackets the least safe radii between unsafe ones and those too large for the model."""

    def __init__(self, path: RadiusPath) -> None:
        self.path = path
        self.trials: list[Trial] = []
        self.too_large: list[Floats] = []
        self._misses = np.zeros(len(path.chances))
        self._unsafe = np.zeros(len(path.chances))  # The largest radius that was not safe.

    @property
    def usable(self) -> list[Trial]:
        return [t for t in self.trials if t.evidence and self._ceiling(t.radii) is None]

    @property
    def best(self) -> Trial | None:
        """The latest trial in which every constraint was safe. Later ones have smaller radii."""
        return next((trial for trial in reversed(self.usable) if trial.safe.all()), None)

    @property
    def is_unbounded(self) -> bool:
        fits = self.trials[-1].fits if self.trials else ()
        return any(fit.outcome.status is Status.UNBOUNDED for fit in fits)

    def run(self) -> None:
        while len(self.trials) < MOST_TRIALS and (radii := self._next()) is not None:
            self._record(self.path.trial(radii))

    def _record(self, trial: Trial) -> None:
        self.trials.append(trial)
        if not trial.evidence:
            self.too_large.append(trial.radii)
            return
        if self.best is None:
            for evidence in trial.evidence:
                require_samples(evidence.chance, len(trial.evidence), evidence.n)
        self._unsafe = np.where(trial.safe, self._unsafe, np.maximum(self._unsafe, trial.radii))
        if len(self.usable) > 1:
            self._misses += ~trial.safe

    def _next(self) -> Floats | None:
        if not self.trials:
            return self.path.first
        if not (usable := self.usable):
            return self._retreat()
        last, best, powers = usable[-1], self.best, self.path.powers
        radii = self._aim(last)
        tolerance = CLOSE if len(self.trials) < USUAL_TRIALS else FAR
        worth_lowering = radii < last.radii * tolerance**powers
        radii = np.where(last.safe & ~worth_lowering, last.radii, radii)
        if best is not None and (radii >= best.radii * tolerance**powers).all():
            return None
        return self._below_ceilings(last, radii)

    def _aim(self, last: Trial) -> Floats:
        powers = self.path.powers
        overshoot = (1 + OVERSHOOT * 2**self._misses) ** powers
        predicted = self.path.predict(last)
        # A row without uncertainty that fails says nothing about how far to go.
        blind = np.maximum(last.radii, self.path.floor) / RETREAT**powers
        predicted = np.where(np.isfinite(predicted), predicted, blind)
        # With ties, any positive radius can cost a whole step more than radius 0.
        zero_differs = last.safe & [evidence.has_ties for evidence in last.evidence]
        floor = np.where(zero_differs & (self._misses == 0), 0, self.path.floor)
        floor = np.where(last.safe, np.minimum(floor, last.radii), floor)
        aim = np.maximum(predicted, self._unsafe) * overshoot
        return np.where(predicted > 0, aim, np.maximum(aim, floor))

    def _below_ceilings(self, last: Trial, radii: Floats) -> Floats | None:
        """The radii, with their rises halved until they pass under all that were too large."""
        powers = self.path.powers
        rising = radii > last.radii
        while (ceiling := self._ceiling(radii)) is not None:
            top = np.where(ceiling > last.radii, np.minimum(radii, ceiling), radii)
            middle = ((last.radii ** (1 / powers) + top ** (1 / powers)) / 2) ** powers
            radii = np.where(rising, middle, radii)
            if (radii <= np.maximum(last.radii * RESOLUTION**powers, self.path.floor)).all():
                return None
        return radii

    def _retreat(self) -> Floats | None:
        """Nothing has been feasible yet: try much smaller radii, and then none at all."""
        lowest = self.too_large[-1]
        if self.is_unbounded or not lowest.any():
            return None
        return lowest * (RETREAT**self.path.powers if len(self.too_large) == 1 else 0.0)

    def _ceiling(self, radii: Floats) -> Floats | None:
        return next((large for large in self.too_large if (radii >= large).all()), None)
