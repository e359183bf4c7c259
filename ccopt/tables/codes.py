"""Numbers that may stand for a missing value, such as -999."""

import numpy as np

from ccopt.data.arrays import Floats

from .grid import mostly

# Without their signs: the ends of integer types, and the codes of loggers and archives.
WELL_KNOWN = (
    32767,
    32768,
    65535,
    2**31 - 1,
    2**31,
    2**32 - 1,
    999.25,
    6999,
    7777,
    7999,
    8888,
    9998,
)
# Gaps to the other values, in interquartile ranges. The less a value looks like a code, the
# further out it must lie, so that heavy tails pass.
FAR, VERY_FAR, ABSURD = 10, 100, 1e6
MOST_CODES = 3  # At each end of the values.


def suspected_codes(values: Floats) -> list[float]:
    """The smallest and largest values that look like codes, and lie apart from the others."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 5:
        return []
    spread = np.ptp(np.quantile(distinct, [0.25, 0.75], method="nearest"))
    ends, gaps, codes = min(len(distinct) // 4, MOST_CODES), np.diff(distinct), []
    for k in range(-ends, ends):
        value, gap = (
            float(distinct[k]),
            max(gaps[k:ends] if k >= 0 else gaps[-ends : k + 1 or None]),
        )
        if value and gap > _widest_real_gap(value, counts[k] > 1, distinct, spread):
            codes.append(value)
    return codes


def _widest_real_gap(value: float, repeats: bool, distinct: Floats, spread: float) -> float:
    """The gap to the other values up to which this one passes for a reading."""
    digits = f"{abs(value):g}".replace(".", "").rstrip("0")
    nines = len(digits) * (set(digits) == {"9"})
    is_typical = abs(value) in WELL_KNOWN or value == -99 or (nines > 2 and abs(value) > 99)
    if is_typical or (repeats and nines > 1):
        return min(spread, abs(value)) / 2
    if repeats or nines > 2 or value == 99:
        return FAR * spread
    is_round = value % 1 == 0 and mostly(distinct % 1)
    return (VERY_FAR if is_round else ABSURD) * spread
