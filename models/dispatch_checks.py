"""Why a dispatch cannot be built or has no decision, in the words of its own inputs."""

from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, Wasserstein

from .grid import Grid, abridge

CURTAILMENTS = ("pro-rata", "by-farm", "none")


def check_options(curtailment: Any, spill_cost: Any, contingencies: Any, rating: Any) -> None:
    if curtailment not in CURTAILMENTS:
        raise InputError(f"curtailment is {curtailment!r}, but must be one of {CURTAILMENTS}.")
    if not (isinstance(spill_cost, int | float | np.integer) and 0 <= spill_cost < np.inf):
        raise InputError(f"The cost of spill is {spill_cost!r}. Give $/MWh, from 0 up.")
    if contingencies is None and rating is not None:
        raise InputError('An emergency rating needs contingencies. Give "n-1", or some lines.')


def check_coverable(risk: Any, ball: Any, bounds: Any) -> None:
    is_open = bounds is None or np.isinf(bounds).any()
    is_auto = isinstance(ball, Wasserstein) and ball.is_auto and ball.support is None
    if is_open and is_auto and isinstance(risk, int | float) and risk == 0:
        raise InputError(
            'risk=0 with radius="auto" covers all possible wind, but not every farm is bounded. '
            "Give each farm its `capacity` and keep bounded=True; or give the ball a radius."
        )


def imbalance(grid: Grid, farms: pd.DataFrame) -> str | None:
    """Name an island that cannot balance, which a solver would only call infeasible."""

    def by_island(table: pd.DataFrame, column: str, what: str) -> np.ndarray:
        islands = grid.islands_of(table["bus"], what)
        return np.bincount(islands, table[column].to_numpy(float), len(grid.references))

    load = np.bincount(grid.islands, grid.load.to_numpy())
    least = by_island(grid.units, "pmin", "Unit")
    most = by_island(grid.units, "pmax", "Unit") + by_island(farms, "forecast", "Farm")
    per_flow, fixed = grid.dc_injection()
    load -= np.bincount(grid.islands, fixed)
    for line, (low, high) in enumerate(grid.dc_lines[["low", "high"]].to_numpy(float)):
        gain = np.bincount(grid.islands, per_flow[:, [line]].toarray().ravel())
        imports = np.outer(gain[gain != 0], [low, high])
        least[gain != 0] += imports.min(axis=1)
        most[gain != 0] += imports.max(axis=1)
    for island in np.flatnonzero((load > most + 1e-6) | (load < least - 1e-6)):
        buses = abridge(grid.load.index[grid.islands == island])
        place = f"The island of buses {buses}" if len(load) > 1 else grid.name
        supply = "generate or import" if len(grid.dc_lines) else "generate"
        return (
            f"{place} has {load[island]:,.1f} MW of load, but can {supply} only between "
            f"{least[island]:,.1f} and {most[island]:,.1f} MW. Check which units and lines are "
            "in service, and the units' limits."
        )
    return None
