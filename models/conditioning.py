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
        distance = LEVELS[:, None, None] - (forecast / self.capacity).to_numpy()
        weights = np.exp(-0.5 * (distance / BANDWIDTH) ** 2) + PRIOR_READINGS / len(errors)
        weights /= weights.sum(axis=1, keepdims=True)
        self._bias = (weights * errors).sum(axis=1)
        variance = (weights * (errors - self._at(self._bias, forecast)) ** 2).sum(axis=1)
        self._spread = np.maximum(np.sqrt(variance), LEAST_SPREAD * self.capacity.to_numpy())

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
