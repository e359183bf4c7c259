"""How an uncertain generator is curtailed: by a cap, and by MW that it withholds.

It delivers min(available, cap) - withheld. The MW withheld are a decision, and leave the error as
it is. A cap removes the error above it, but rows are not affine in a cap, so it is chosen first.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, Wasserstein

from .grid import abridge
from .pypsa_errors import current, label, rows_by_snapshot

_SCARCE = 0.25  # Of the risk: how often the generators together may have nothing to withhold.


def is_auto(caps: Any) -> bool:
    return isinstance(caps, str) and caps == "auto"


def margin_of(ball: Wasserstein, risk: float) -> float:
    """How far the ball moves the tail, in MW. A radius that is calibrated moves it little."""
    radius = current(ball.radius)
    if not isinstance(radius, int | float):
        return np.inf if risk == 0 else 0.0
    if radius == 0 or ball.scale is not None:
        return 0.0
    return radius * risk ** (-1 / ball.p) if risk or ball.p == np.inf else np.inf


def may_withhold(
    parts: pd.DataFrame, tables: list[pd.DataFrame], risk: float, margins: list[float]
) -> np.ndarray:
    """Withholding fails when too little is available: one that often has nothing must not."""
    lowest = [
        np.quantile(table, _SCARCE * risk / table.shape[1], axis=0) - margin
        for table, margin in zip(tables, margins, strict=True)
        if table.size
    ]
    return (parts["curtailable"] & (parts["forecast"] + np.hstack(lowest) > 0)).to_numpy()


def checked_caps(caps: Any, tables: list[pd.DataFrame], network: Any, snapshots: pd.Index) -> Any:
    """It is "auto", or MW as snapshots by generators with errors, where no cap is infinite."""
    if is_auto(caps):
        return caps
    names = network.c.generators.names
    farms = names[names.isin([name for table in tables for name in table.columns])]
    if caps is None or (isinstance(caps, int | float | np.number) and not isinstance(caps, bool)):
        caps = pd.Series(caps, farms, dtype=float)
    if isinstance(caps, Mapping):
        caps = pd.Series(caps, dtype=object)
    if not isinstance(caps, pd.Series | pd.DataFrame):
        raise InputError(
            f'caps is {caps!r:.80}. Give "auto", None, or MW: a number, a dict or Series by '
            "generator, or a DataFrame by snapshot and generator."
        )
    caps = rows_by_snapshot(caps, snapshots, "caps")
    levels = caps.apply(pd.to_numeric, errors="coerce").astype(float)
    if len(wrong := caps.columns[((levels < 0) | (levels.isna() & caps.notna())).any().to_numpy()]):
        raise InputError(f"caps is negative or not a number for {abridge(wrong)}. Give MW from 0.")
    is_idle = caps.columns.isin(names) & ~np.isfinite(levels).any().to_numpy()  # As in `p_cap`.
    is_known = caps.columns.isin(farms) | is_idle
    if len(wrong := caps.columns[~is_known | caps.columns.duplicated()]):
        raise InputError(
            f"caps names {abridge(wrong)}, which are repeated or are not generators with errors "
            f"({abridge(farms)}). Limit any other generator by its p_max_pu."
        )
    return levels.reindex(columns=farms).fillna(np.inf)


def given_caps(caps: pd.DataFrame, parts: pd.DataFrame) -> np.ndarray:
    """By part, from `checked_caps`."""
    padded = np.c_[caps.to_numpy(float), np.full(len(caps), np.inf)]
    levels = padded[parts["t"], caps.columns.get_indexer(parts["name"])]
    if len(wrong := parts[levels < parts["least"]]):
        first = wrong.iloc[0]
        raise InputError(
            f"At {label(caps.index[first['t']])}, the cap of {first['name']} is below the "
            f"{first['least']:g} MW that its p_min_pu or p_set demands. Change one of them."
        )
    return levels
