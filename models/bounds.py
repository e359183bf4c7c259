"""The support of the farms' forecast errors, checked against the samples."""

import warnings

import numpy as np
import pandas as pd

from ccopt import CcoptWarning

from .grid import abridge
from .wind import METER_TOLERANCE


def known_capacity(farms: pd.DataFrame) -> np.ndarray:
    """By farm. One that is missing or was guessed is infinite."""
    known = farms.reindex(columns=["capacity", "capacity_guessed"])
    capacity = pd.to_numeric(known["capacity"], errors="coerce").astype(float)
    return capacity.mask(known["capacity_guessed"].eq(True)).fillna(np.inf).to_numpy()


def error_bounds(farms: pd.DataFrame, errors: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """By farm, the bounds `-forecast` and `capacity - forecast`, unless the samples break them.

    A bound is widened to a sample that breaks it by no more than a meter's tolerance. If one breaks
    it by more, the bound is dropped, since the most extreme error seen is no limit either.
    """
    forecast = farms["forecast"].to_numpy(float)
    numbers = errors.apply(pd.to_numeric, errors="coerce")  # `Uncertain` refuses bad samples.
    lowest, highest = (end.to_numpy(float) for end in (numbers.min(), numbers.max()))
    capacity = known_capacity(farms)
    size = np.where(np.isfinite(capacity), capacity, forecast + highest.clip(0))
    sides = []
    for room, largest, limit in (
        (forecast, -lowest, "below 0 MW"),
        (capacity - forecast, highest, "above capacity"),
    ):
        if (is_broken := largest > room + METER_TOLERANCE * size).any():
            warnings.warn(
                f"The errors take {abridge(farms.index[is_broken])} {limit}, by up to "
                f"{(largest - room)[is_broken].max():.4g} MW. That limit is not used, so reserves "
                "may cover more than can happen. Clip the errors to between -forecast and "
                "capacity - forecast, or scale them to this forecast with `ErrorModel`. "
                "If the wind is to have no limits, pass bounded=False.",
                CcoptWarning,
                stacklevel=3,
            )
        sides.append(np.where(is_broken, np.inf, np.maximum(room, largest)))
    return -sides[0], sides[1]
