"""The wind farms of one dispatch: their table, their errors, and what their caps let through."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, SampleError
from ccopt.data.labels import aligned

from .grid import Floats, abridge


def checked_farms(farms: pd.DataFrame | None) -> pd.DataFrame:
    if farms is None:
        return pd.DataFrame({"bus": [], "forecast": []}).rename_axis("farm")
    if not isinstance(farms, pd.DataFrame) or not {"bus", "forecast"} <= set(farms.columns):
        raise InputError("farms must be a DataFrame by farm, with columns 'bus' and 'forecast'.")
    forecast = pd.to_numeric(farms["forecast"], errors="coerce")
    if len(wrong := farms[~(np.isfinite(forecast) & (forecast >= 0))]):
        raise InputError(f"Give farms {abridge(wrong.index)} a forecast of at least 0 MW.")
    return farms


def by_farm(errors: Any, farms: pd.Index) -> pd.DataFrame:
    """Error samples as finite numbers, with their columns in the farms' order.

    A Series by farm is one sample.
    """
    if (
        isinstance(errors, pd.Series)
        and farms.isin(errors.index).all()
        and len(farms) == len(errors)
    ):
        errors = errors.to_frame().T
    sides = ("The farms", "the columns of errors")
    table = aligned(errors, farms, sides, axis=1, extra=True, required=True)
    table = pd.DataFrame(table) if np.ndim(table) in (1, 2) else pd.DataFrame()
    if table.empty or table.shape[1] != len(farms):
        raise InputError(
            f"errors needs a row per sample and a column for each farm ({abridge(farms)})."
        )
    table = table.set_axis(farms, axis=1).apply(pd.to_numeric, errors="coerce").astype(float)
    if len(wrong := table.stack(future_stack=True).loc[lambda error: ~np.isfinite(error)]):
        *sample, farm = wrong.index[0]
        raise SampleError(
            f"The error of farm {farm} in sample {sample[0]} is not a finite number. "
            "Correct it, or drop that sample."
        )
    return table


@dataclass(frozen=True, eq=False)
class CappedFarms:
    """Farms that deliver the lesser of their wind and their cap, both in MW."""

    forecast: pd.Series
    caps: Floats

    @classmethod
    def of(cls, farms: pd.DataFrame, caps: Any = None) -> "CappedFarms":
        """`caps` is by farm. One that is NaN, or left out of a Series or dict, is no cap."""
        named = caps.keys() if isinstance(caps, pd.Series | dict) else ()
        if unknown := [farm for farm in named if farm not in farms.index]:
            raise InputError(
                f"caps names {abridge(unknown)}, but the farms are {abridge(farms.index)}."
            )
        try:
            levels = pd.Series(caps, farms.index, dtype=float).fillna(np.inf).to_numpy()
        except (TypeError, ValueError):
            levels = np.full(1, -1.0)
        if isinstance(caps, bool) or (levels < 0).any():
            raise InputError(
                f'caps is {caps!r:.80}. Give "auto", None, or each farm\'s cap as MW from 0 up.'
            )
        return cls(farms["forecast"].astype(float), levels)

    @property
    def scheduled(self) -> Floats:
        """What they deliver if the wind meets its forecast."""
        return np.minimum(self.forecast.to_numpy(), self.caps)

    @property
    def ceiling(self) -> Floats:
        """The errors at which they reach their caps."""
        return self.caps - self.forecast.to_numpy()

    @property
    def offset(self) -> Floats:
        """How far their caps lie below their forecasts."""
        return self.forecast.to_numpy() - self.scheduled

    def capped(self, errors: Any) -> Any:
        """What they deliver under these errors, less `scheduled`. The last axis is the farms."""
        return np.minimum(errors, self.ceiling) + self.offset
