"""Long stretches of time for which there is no sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.reports.formats import moments, number

_LEAST_STEPS = 6  # So a long weekend in daily prices is no gap.
_LEAST_HOURS, _LEAST_SHARE = 6, 0.01  # A gap lasts these hours, or this share of the series.


@dataclass(frozen=True)
class Gap:
    """`after` and `before` are the times of the samples on either side."""

    source: str
    after: str
    before: str
    hours: float

    def __str__(self) -> str:
        is_long = self.hours >= 48
        length = f"{number(self.hours / (24 if is_long else 1), 3)} {'days' if is_long else 'h'}"
        return f"{length} between {self.after} and {self.before}"


def long_gaps(index: Any, source: str = "") -> list[Gap] | None:
    """The gaps in a pandas index of times, the longest first. None for any other index."""
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if not hasattr(index, "tz"):
        return None
    times = index.dropna().unique().sort_values()
    hours = np.asarray((times[1:] - times[:-1]).total_seconds()) / 3600
    if len(hours) < 2:
        return []
    step = np.quantile(hours, 0.5, method="lower")
    missing = hours - step
    least = max(_LEAST_STEPS * step, min(_LEAST_HOURS, _LEAST_SHARE * hours.sum()))
    found = np.flatnonzero(missing >= least * (1 - 1e-9))
    found = found[np.argsort(-missing[found], kind="stable")]
    # Days that begin in another zone would be misdated without their clock.
    with_clock = bool(step < 23 or (times.tz and times.hour.to_numpy().any()))
    ends = (moments(times[found + side], with_clock=with_clock) for side in (0, 1))
    return [Gap(source, *each) for each in zip(*ends, missing[found].tolist(), strict=True)]
