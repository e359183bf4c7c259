"""The time that a calibration may take, and the display of its progress."""

import math
import sys
import time

from tqdm import tqdm

from ccopt.calibration.folds import FOLDS
from ccopt.methods.outcome import Outcome
from ccopt.methods.settings import Settings
from ccopt.program.program import Program

FOLDS_SHARE = 0.8  # Of the time limit. The rest is kept for the solve on all the samples.
USUAL_TRIALS = 3  # Most searches end within this many.
QUIET_SECONDS = 3.0  # A shorter calibration shows no progress bar.
LOG_SECONDS = 10.0  # A log gets a line for a single fold after this long a silence.


class OutOfTime(Exception):
    """The time limit ended the calibration."""

    @classmethod
    def if_interrupted(cls, outcome: Outcome) -> None:
        if outcome.interrupted:
            raise KeyboardInterrupt if outcome.cancelled else cls


class Budget:
    """The deadlines of the folds and of the whole calibration, and a count of the solves."""

    def __init__(self, settings: Settings, open_ended: bool) -> None:
        """`open_ended` solves would use all the time they are given, so each gets a slice."""
        limit = math.inf if settings.time_limit is None else settings.time_limit
        now = time.time()
        self.deadline = now + limit
        self.folds_deadline = now + FOLDS_SHARE * limit
        self.slice: float | None = None
        if open_ended and limit < math.inf:
            self.slice = FOLDS_SHARE * limit / (FOLDS * (USUAL_TRIALS + 1))
        self._began, self._verbose, self._solves = now, settings.verbose, 0
        self._bar: tqdm | None = None
        self._logged = -math.inf
        self._stream = sys.stderr  # Pyomo swaps it while a fold's solver runs in another thread.

    @property
    def remaining(self) -> float | None:
        return None if self.deadline == math.inf else max(self.deadline - time.time(), 0.0)

    def count_solve(self) -> None:
        """Note one more fold solved. A bar appears once the run proves long, but never in a log."""
        self._solves += 1
        if not getattr(self._stream, "isatty", bool)():
            self._log()
            return
        if self._bar is None and (self._verbose or time.time() - self._began > QUIET_SECONDS):
            self._bar = tqdm(
                desc="Calibrating the radius",
                total=FOLDS * USUAL_TRIALS,
                initial=self._solves - 1,
                unit="fold",
                leave=False,
                file=self._stream,
            )
        if self._bar is not None:
            self._bar.total = max(self._bar.total, FOLDS * math.ceil(self._solves / FOLDS))
            self._bar.update()

    def _log(self) -> None:
        """If verbose, a line for each round of folds, and for each fold of a slow one."""
        now = time.time()
        if self._verbose and (self._solves % FOLDS == 0 or now - self._logged > LOG_SECONDS):
            self._logged, folds = now, f"{self._solves} fold{'s' * (self._solves > 1)}"
            line = f"Calibrating the radius: {folds} solved in {now - self._began:.1f} s"
            print(line, file=self._stream)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def is_open_ended(program: Program, settings: Settings) -> bool:
    """Whether a solve may use all the time that it is given."""
    return settings.method.is_open_ended or bool(program.host.integer.any())
