"""Error samples for one forecast, made from the errors of all forecasts.

A farm forecast near zero cannot fall far, and errs less than one on the steep part of its power
curve. So each past error is standardized by the bias and spread at its own forecast level, given
those of the new level, and clipped to what the farm can produce. Rows stay whole and in time
order, which keeps the dependence between farms and between hours.
"""

from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, SampleError

from .grid import abridge
from .wind import WindHistory

LEVELS = np.linspace(0, 1, 21)  # Forecast over capacity.
BANDWIDTH = 0.1  # Of the Gaussian kernel over levels: two steps of LEVELS, so curves are smooth.
PRIOR_READINGS = 5  # The pooled errors weigh as much as this, for levels seldom seen.
SLOPE_READINGS = 30  # A local slope is shrunk as if so many more readings showed none.
MOST_CORRECTION = 2.0  # A local line may go below 0, which a spread cannot.
LEAST_SPREAD = 1e-6  # Of capacity. Keeps the scores finite for a farm that never errs.
FEWEST_READINGS = 10  # With fewer, even the pooled spread is a guess.


class ErrorModel:
    """Each farm's bias and spread as smooth functions of its forecast, fitted to a history."""

    def __init__(self, history: WindHistory) -> None:
        if len(history.errors) < FEWEST_READINGS:
            raise SampleError(
                f"Only {len(history.errors)} past errors are known at that time, too few to fit "
                "on. Choose a later time, or give longer tables."
            )
        self.history, self.capacity = history, history.capacity
        forecast, errors = history.forecast.loc[history.errors.index], history.errors.to_numpy()
        levels, least = (
            (forecast / self.capacity).to_numpy(),
            LEAST_SPREAD * self.capacity.to_numpy(),
        )
        means, lines = _local_means(levels), _local_lines(levels)
        # Local means flatten a slope, above all at the ends of the forecasts' range. So each curve
        # is corrected by a local line through what they leave.
        self._bias = (means * errors).sum(axis=1)
        self._bias += (lines * (errors - self._at(self._bias, forecast))).sum(axis=1)
        squares = (errors - self._at(self._bias, forecast)) ** 2
        spread = np.maximum(np.sqrt((means * squares).sum(axis=1)), least)
        ratios = 1 + (lines * (squares / self._at(spread, forecast) ** 2 - 1)).sum(axis=1)
        self._spread = spread * np.sqrt(ratios.clip(MOST_CORRECTION**-2, MOST_CORRECTION**2))

    def samples(self, forecast: Any, history: WindHistory | None = None) -> pd.DataFrame:
        """Errors in MW under `forecast` (by farm): of the fitted history, or of a held-out one."""
        forecast = pd.Series(forecast, self.capacity.index, dtype=float)
        if len(wrong := forecast[~forecast.between(0, self.capacity * (1 + 1e-9))]):
            raise InputError(f"Give {abridge(wrong.index)} a forecast between 0 and capacity.")
        scores = self.scores(history)
        errors = self.errors(scores.to_numpy(), forecast.to_frame().T)
        # `errors` does not clip to a guessed capacity, but no sample should exceed it either.
        errors = np.minimum(errors, (self.capacity - forecast).to_numpy())
        return pd.DataFrame(errors, scores.index, scores.columns)

    def scores(self, history: WindHistory | None = None) -> pd.DataFrame:
        """The errors, standardized by the bias and spread at their own forecasts."""
        history = history or self.history
        forecast = history.forecast.loc[history.errors.index]
        return (history.errors - self._at(self._bias, forecast)) / self._at(self._spread, forecast)

    def errors(self, scores: Any, forecast: pd.DataFrame) -> np.ndarray:
        """The possible errors that `scores` stand for under each row of `forecast`."""
        errors = self._at(self._bias, forecast) + scores * self._at(self._spread, forecast)
        return np.clip(errors, *(side.to_numpy() for side in self.history.bounds(forecast)))

    def _at(self, curves: np.ndarray, forecast: pd.DataFrame) -> np.ndarray:
        levels = (forecast / self.capacity).to_numpy()
        pairs = zip(levels.T, curves.T, strict=True)
        return np.column_stack([np.interp(level, LEVELS, curve) for level, curve in pairs])


def _kernel(distances: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (distances / BANDWIDTH) ** 2)


def _local_means(levels: np.ndarray) -> np.ndarray:
    """Weights, as LEVELS by readings by farms."""
    weights = _kernel(levels - LEVELS[:, None, None]) + PRIOR_READINGS / len(levels)
    return weights / weights.sum(axis=1, keepdims=True)


def _local_lines(levels: np.ndarray) -> np.ndarray:
    """The same for a local linear regression, shrunk towards 0, and flat beyond the readings."""
    distances = levels - LEVELS[:, None, None].clip(levels.min(axis=0), levels.max(axis=0))
    weights = _kernel(distances)
    count = weights.sum(axis=1, keepdims=True)
    moment = (weights * distances).sum(axis=1, keepdims=True)
    centred = distances - moment / count
    scatter = (weights * centred**2).sum(axis=1, keepdims=True) + SLOPE_READINGS * BANDWIDTH**2
    return weights * (1 - centred * moment / scatter) / (count + PRIOR_READINGS)
