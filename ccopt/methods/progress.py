"""Progress of a long solve, on standard error."""

import math
import sys
from typing import Any

from ccopt.methods.incumbent import Incumbent

_QUIET_SECONDS = 3.0
_INTERVAL = 1.0


class Progress:
    """A log if verbose. Otherwise one line, for long runs on a terminal or in a notebook."""

    def __init__(self, incumbent: Incumbent, unit: float) -> None:
        self._incumbent, self._unit = incumbent, unit
        self._verbose = incumbent.settings.verbose
        self._due = 0.0 if self._verbose else _QUIET_SECONDS
        self._bar: Any = None

    def tick(self) -> None:
        elapsed = self._incumbent.clock.elapsed
        if elapsed < self._due:
            return
        self._due = elapsed + _INTERVAL
        if self._verbose:
            self._log()
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(bar_format="{desc}", leave=False, disable=None)
        self._bar.set_description_str(self._line())

    def close(self) -> None:
        if self._verbose:
            self._log()
        if self._bar is not None:
            self._bar.close()

    def _log(self) -> None:
        from tqdm import tqdm

        tqdm.write(self._line(), file=sys.stderr)  # Above the bar of a calibration, if one is up.

    def _line(self) -> str:
        incumbent = self._incumbent
        figures = [
            f"{name} {incumbent.program.reported(value * self._unit):.8g}"
            for name, value in (("best", incumbent.objective), ("bound", incumbent.bound))
            if math.isfinite(value)
        ]
        return ", ".join([f"ccopt {incumbent.clock.elapsed:.1f} s: {incumbent.stage}", *figures])
