"""Drawings for the power models' reports: the grid with its lines at risk, and a day's schedule."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from ccopt import InputError
from ccopt.reports.document import Figure, Links, Network, Series
from ccopt.reports.formats import number, percent

HEAVY = 0.9
LINES_NAMED = 8
LAYERS = 9


def grid_figure(
    buses: Iterable[Any],
    lines: pd.DataFrame,
    *,
    farms: Iterable[Any] = (),
    dc_lines: pd.DataFrame | None = None,
    positions: pd.DataFrame | None = None,
    title: str = "The grid, and its lines at risk",
) -> Network:
    """Lines that some sample overloads are red, and those loaded above 90% amber.

    Args:
        lines: By name: `from_bus`, `to_bus`, `loading` and `risk`, as shares. Either may be NaN.
        farms: The buses that have uncertain generation.
        dc_lines: With `from_bus` and `to_bus`.
        positions: x and y by bus. Unless they tell the buses apart, the grid is laid out anew.
    """
    index = pd.Index(list(buses))

    def places(names: Iterable[Any]) -> np.ndarray:
        found = index.get_indexer(names := list(names))
        if (found < 0).any():
            raise InputError(f"Bus {names[found.argmin()]} is not among the grid's buses. Add it.")
        return found

    def links(
        label: str,
        table: pd.DataFrame,
        style: Literal["plain", "dashed", "notice", "alert"],
        notes: Iterable[str] = (),
    ) -> Links:
        return Links(label, places(table["from_bus"]), places(table["to_bus"]), style, [*notes])

    lines = lines.sort_values(["risk", "loading"], ascending=False)
    is_risky = lines["risk"] > 0
    is_heavy = ~is_risky & (lines["loading"] > HEAVY)
    risky, heavy = lines[is_risky], lines[is_heavy].sort_values("loading", ascending=False)
    at_risk = [f"{name}: {percent(v, 2)} risk" for name, v in risky["risk"][:LINES_NAMED].items()]
    room = LINES_NAMED - len(at_risk)
    loaded = [f"{name}: {v:.0%} loaded" for name, v in heavy["loading"][:room].items()]
    groups = [
        links("Line", lines[~is_risky & ~is_heavy], "plain"),
        *([] if dc_lines is None else [links("DC line", dc_lines, "dashed")]),
        links(f"Loaded above {HEAVY:.0%}", heavy, "notice", loaded),
        links("Overloaded in some samples", risky, "alert", at_risk),
    ]
    caption = f"Lines loaded above {HEAVY:.0%}: {len(heavy):,} of {len(lines):,}."
    if lines["risk"].notna().any():
        caption = (
            f"Lines overloaded in some samples: {len(risky):,} of {len(lines):,}. "
            f"Others loaded above {HEAVY:.0%}: {len(heavy):,}."
        )
    points = None if positions is None else positions.reindex(index).to_numpy(float)
    if points is None or np.isnan(points).any() or 2 * len(np.unique(points, axis=0)) <= len(index):
        points, caption = None, f"{caption} Positions follow the connections, not geography."
    marked = [("Uncertain generation", np.unique(places(farms)))]
    return Network(title, caption, [str(bus) for bus in index], groups, marked, points)


def schedule_figure(
    supply: pd.DataFrame,
    lines: Mapping[str, Any] | None = None,
    *,
    title: str = "The day's schedule",
    caption: str | None = None,
    unit: str = "MW",
) -> Figure:
    """Output by period, stacked. What is negative, as charging is, hangs below the axis.

    Args:
        supply: By period and source, from the bottom of the stack up. Beyond nine sources, the
            smallest are added together.
        lines: Drawn over the stack, such as `{"Load": load}`. Each has one value per period.
    """
    supply = supply.astype(float).fillna(0)
    sizes = supply.abs().sum().to_numpy()
    is_used = sizes > 1e-6 * sizes.max(initial=0)
    is_shown = is_used.copy()
    if is_used.sum() > LAYERS:
        is_shown[np.argsort(-sizes, kind="stable")[LAYERS - 1 :]] = False
    periods = np.arange(len(supply))
    series = [
        Series(str(n), periods, v.to_numpy(), "stack") for n, v in supply.loc[:, is_shown].items()
    ]
    if (rest := is_used & ~is_shown).any():
        others = supply.loc[:, rest].sum(axis=1).to_numpy()
        series.append(Series(f"{rest.sum():,} others", periods, others, "stack"))
    for name, values in (lines or {}).items():
        if np.shape(values) != periods.shape:
            raise InputError(f"{name} needs one value for each of the {len(periods)} periods.")
        series.append(Series(str(name), periods, np.asarray(values, dtype=float), "steps"))
    ticks = [str(period) for period in supply.index]
    if isinstance(supply.index, pd.DatetimeIndex):
        is_day = supply.index.max() - supply.index.min() < pd.Timedelta(days=1)
        ticks = list(supply.index.strftime("%H:%M" if is_day else "%m-%d %H:%M"))
    if caption is None:
        total = supply.clip(lower=0).sum(axis=1).to_numpy()
        caption = "There are no periods."
        if len(total):
            caption = f"Supply peaks at {number(total.max())} {unit}, at {ticks[total.argmax()]}."
    return Figure(title, caption, "Period", unit, series, ticks=ticks, is_wide=True)
