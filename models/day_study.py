"""A day's wind, cut from a history: its forecast, runs of errors to fit, and runs to test."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError

from .conditioning import ErrorModel
from .day_data import steps_from
from .grid import Floats
from .periods import span, usual_step, utc_notes
from .study import WINDOW_DAYS, wind_study
from .wind import WindHistory


@dataclass(frozen=True, eq=False)
class DayStudy:
    """`farms`, `forecast` and `errors` are what `DayDispatch` takes.

    Attributes:
        errors: Samples by steps by farms. A sample starts at each past reading, so each step has
            all of them, in order of time.
        held_out: The same, in runs that do not overlap. Nothing was fitted to them.
        readings: The times of all those errors.
    """

    farms: pd.DataFrame
    forecast: pd.DataFrame
    errors: Floats
    held_out: Floats
    notes: tuple[str, ...]
    readings: pd.Index

    @property
    def times(self) -> pd.Index:
        return self.forecast.index


def day_study(
    buses: pd.Series,
    wind: WindHistory,
    start: Any = None,
    *,
    hours: int = 24,
    window_days: int = WINDOW_DAYS,
) -> DayStudy:
    """As `wind_study`, for the steps of the tables in some elapsed `hours` from `start`.

    Args:
        start: By default the first forecast after the last actual or, if too few follow it, as
            late as the forecast allows.
    """
    known = wind.forecast.index
    step = usual_step(known)
    count = len(steps_from(known[0], hours, step))
    given = start
    if start is None:
        latest = known[-1] + step - count * step
        start = max(known[0], min([latest, *known[known > wind.errors.index[-1]][:1]]))
    times = steps_from(wind.timestamp(start), hours, step)
    if len(missing := times.difference(known)):
        is_gap = known[0] < missing[0] < known[-1]
        clocks = ", or give the time zone if the clocks changed then" * (known.tz is None)
        raise InputError(
            f"There is no complete forecast for {missing[0]:%Y-%m-%d %H:%M}, and the table runs "
            f"{span(known)}. Choose another start or fewer hours"
            f"{f', or fill the gap{clocks}' if is_gap else ''}."
        )
    first = wind_study(buses, wind, times[0], window_days=window_days)
    past, future = (
        replace(wind, errors=wind.errors.loc[part.index]) for part in (first.errors, first.held_out)
    )
    model, forecast = ErrorModel(past), wind.forecast.loc[times].rename_axis("time")
    runs = len(future.errors) // len(times)
    errors, held_out = [], []
    for k, (_, level) in enumerate(forecast.iterrows()):
        errors.append(np.roll(model.samples(level).to_numpy(), -k, axis=0))
        held_out.append(model.samples(level, future).to_numpy()[k :: len(times)][:runs])
    farms = first.farms.drop(columns="forecast")
    samples = np.stack(errors, axis=1), np.stack(held_out, axis=1)
    readings = first.errors.index.union(first.held_out.index)
    return DayStudy(
        farms, forecast, *samples, (*first.notes, *utc_notes(given, times[0])), readings
    )
