"""One time step's wind, cut from a history: its forecast, samples to fit, and samples to test."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from .conditioning import ErrorModel
from .periods import span, utc_notes
from .wind import WindHistory

WINDOW_DAYS = 90
HELD_OUT_DAYS = 30
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class WindStudy:
    """`farms` and `errors` are what `Dispatch` takes. Nothing was fitted to `held_out`."""

    time: pd.Timestamp
    farms: pd.DataFrame
    errors: pd.DataFrame
    held_out: pd.DataFrame
    notes: tuple[str, ...]


def wind_study(
    buses: pd.Series, wind: WindHistory, time: Any = None, *, window_days: int = WINDOW_DAYS
) -> WindStudy:
    """Fit on the window before `time`, and hold out the 30 days from it on.

    Where the tables end too soon for that, the window's last fifth is held out instead.

    Args:
        time: By default the first forecast after the last actual, or else the last forecast.
    """
    given = time
    if time is None:
        ahead = wind.forecast.index[wind.forecast.index > wind.errors.index[-1]]
        time = ahead[0] if len(ahead) else wind.forecast.index[-1]
    forecast = wind.forecast_at(time)
    past, future = wind.before(time, window_days), wind.since(time, HELD_OUT_DAYS)
    wanted = int(HELD_OUT_SHARE * len(past.errors))
    if len(future.errors) < wanted and len(future.errors) == len(wind.since(time).errors):
        split = past.errors.index[-wanted]
        past, future = past.before(split), past.since(split)
    model = ErrorModel(past)
    errors, held_out = model.samples(forecast), model.samples(forecast, future)
    note = (
        f"Fitted on {len(errors):,} errors {span(errors.index)}, and held out {len(held_out):,} "
        f"{span(held_out.index)}. All are scaled to this forecast, and clipped to what is possible."
    )
    notes = (*wind.notes, note, *utc_notes(given, forecast.name))
    return WindStudy(forecast.name, farms_at(buses, wind, time), errors, held_out, notes)


def farms_at(buses: pd.Series, wind: WindHistory, time: Any) -> pd.DataFrame:
    """The table of farms that `Dispatch` takes."""
    forecast = wind.forecast_at(time)
    farms = pd.DataFrame({"bus": buses, "capacity": wind.capacity, "forecast": forecast})
    farms = farms.loc[forecast.index].rename_axis("farm")
    return farms.assign(capacity_guessed=True) if wind.capacity_guessed else farms
