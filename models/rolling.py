"""The rolling window of a backtest: its periods, and their replay on joblib's workers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from ccopt import InputError

from .wind import WindHistory

FORECAST_LEVELS = (0, 0.1, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True, eq=False)
class Period:
    """Times that one fit serves. `wind` has the errors of the window before them, and theirs."""

    wind: WindHistory
    start: pd.Timestamp
    window_days: int

    @property
    def past(self) -> WindHistory:
        return self.wind.before(self.start, self.window_days)

    @property
    def ahead(self) -> WindHistory:
        return self.wind.since(self.start)


Replay = Callable[[Sequence[Period]], pd.DataFrame]
"""One rule over consecutive periods, with a row for each time."""


def check_number(name: str, value: Any, wanted: str, least: float, below: float) -> None:
    if not (isinstance(value, Real) and least <= float(value) < below):
        raise InputError(f"{name} is {value!r}. Give {wanted}.")


def periods_of(
    wind: WindHistory, window_days: int, days: int, start: Any = None, count: int | None = None
) -> list[Period]:
    """Periods of `days` days with readings, from `start` or from the end of the first window."""
    for name, value in {"window_days": window_days, "refit_days": days}.items():
        check_number(name, value, "a number of days above 0", 1e-9, np.inf)
    if count is not None and not (pd.api.types.is_integer(count) and count > 0):
        raise InputError(f"periods is {count!r}. Give a whole number from 1 up, or None for all.")
    times = wind.errors.index
    window = len(wind.since(times[0], window_days).errors)
    first = window if start is None else int(times.searchsorted(wind.timestamp(start)))
    if first >= len(times):
        raise InputError(
            f"Nothing is left to replay: the history ends on {times[-1]:%Y-%m-%d}. "
            "Give a shorter window, an earlier start or a longer history."
        )
    length = max(len(wind.since(times[0], days).errors), 1)

    def period(position: int) -> Period:
        errors = wind.errors.iloc[max(position - window, 0) : position + length]
        own = replace(
            wind, errors=errors, forecast=wind.forecast[errors.index[0] : errors.index[-1]]
        )
        return Period(own, times[position], window_days)

    return [period(position) for position in range(first, len(times), length)[:count]]


def replay_all(
    replays: Mapping[str, Replay],
    learners: Collection[str],
    periods: Sequence[Period],
    n_jobs: int | None,
    progress: bool,
) -> pd.DataFrame:
    """Every rule's rows. The `learners` take their periods in order, and so on one worker."""
    if n_jobs is not None and not (pd.api.types.is_integer(n_jobs) and n_jobs):
        raise InputError(f"n_jobs is {n_jobs!r}. Give a number of workers, or -1 for all cores.")
    tasks = [(name, periods) for name in learners]  # The longest go first.
    tasks += [(name, [period]) for period in periods for name in replays if name not in learners]
    shown = tqdm(tasks, "Backtest", unit="replay", disable=None if progress else True)
    tables = Parallel(n_jobs)(delayed(replays[name])(own) for name, own in shown)
    rules = pd.CategoricalDtype(list(replays))
    named = (table.assign(rule=name) for (name, _), table in zip(tasks, tables, strict=True))
    hours = pd.concat(named, ignore_index=True).astype({"rule": rules})
    return hours.sort_values(["rule", "time"], ignore_index=True)


def grouped(hours: pd.DataFrame, by: str | None) -> Any:
    """By rule and, if asked, by "month" or forecast "level"."""
    levels = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(FORECAST_LEVELS)]
    groups = {
        None: [],
        "month": [hours["time"].dt.strftime("%Y-%m").rename("month")],
        "level": [pd.cut(hours["level"], FORECAST_LEVELS, labels=levels, include_lowest=True)],
    }
    if by not in groups:
        raise InputError(f'by is {by!r}, but must be "month", "level" or None.')
    return hours.groupby(["rule", *groups[by]], observed=True)
