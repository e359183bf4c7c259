"""The sections of a dispatch's report on its lines and outages."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ccopt.reports.document import Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.formats import percent

from .drawings import grid_figure
from .grid import NEGLIGIBLE_MW
from .outages import batches
from .power_report import LINES_SHOWN
from .schedule import Schedule


def lines_section(schedule: Schedule, full: bool) -> Section:
    stressed = _with_outages(schedule)
    has_outages, drawn = stressed is not schedule.lines, list[Any]()
    if full and len(stressed) + len(schedule.dc_lines):
        others: Any = {"farms": schedule.farms["bus"], "dc_lines": schedule.dc_lines}
        if has_outages:
            others["title"] = "The grid, and its lines at risk before or after an outage"
        network = grid_figure(schedule.buses.index, stressed, **others)
        scope = "Each line is at its worst, in the intact grid or after a held outage. "
        drawn.append(replace(network, caption=scope * has_outages + network.caption))
    stressed = stressed[stressed["loading"] > 0]
    if stressed.empty:
        return Section("Line loading", [*drawn, Paragraph("No line with a limit carries power.")])
    shown = stressed.sort_values(["risk", "loading"], ascending=False).head(LINES_SHOWN)
    table = shown[["flow", "limit"]].assign(loading=schedule.lines["loading"].map(percent))
    if has_outages:
        table["at worst, with outages"] = shown["loading"].map(percent)
    if schedule.event is not None:
        table["samples that overload"] = shown["risk"].map(percent)
    loading = schedule.lines["loading"][stressed.index].sort_values(ascending=False).to_numpy()
    figure = Figure(
        "Scheduled loading",
        f"{(loading > 0.9).sum()} of {len(schedule.lines):,} lines are scheduled above 90% of "
        f"their limit{' in the intact grid' * has_outages}.",
        "Lines, the most loaded first",
        "Loading",
        [Series("Loading", list(range(1, len(loading) + 1)), loading)],
        [Mark("Limit", "y", 1)],
        percent="y",
    )
    return Section(
        "Line loading",
        [*drawn, Table.from_frame("The lines most at risk (MW)", table.round(3)), figure],
    )


def _with_outages(schedule: Schedule) -> pd.DataFrame:
    """The lines, with the `loading` and `risk` of the intact grid and the held outages together."""
    lines, outages, operation = schedule.lines, schedule._setting.outages, schedule._operation
    if outages is None:
        return lines
    flow = lines["flow"].to_numpy()
    loading, held = lines["loading"].to_numpy(), np.flatnonzero(outages.reasons == "")
    for part in batches(len(held), len(lines)):
        loading = np.fmax(loading, outages.loadings(flow, held[part]).max(axis=0))
    risk = lines["risk"].to_numpy().copy()
    if operation is not None and schedule._setting.errors is not None:
        errors = operation.wind.capped(schedule._setting.errors.to_numpy())
        pairs = outages.failing(operation.flows, errors)
        A, b = operation.flows.through(outages.gates(pairs))
        intact = operation.lines.excess(operation.flows.at(errors))
        for line, own in pd.Series(b).groupby(outages.side_of(pairs) % len(lines)).indices.items():
            excess = np.maximum(intact[:, line], (errors @ A[own].T - b[own]).max(axis=1))
            risk[line] = (excess > NEGLIGIBLE_MW).mean()
    return lines.assign(loading=loading, risk=risk)


def outages_section(outages: pd.DataFrame, full: bool) -> Section:
    def table(caption: str, rows: pd.DataFrame, limit: int) -> list[Table]:
        shown = rows.head(limit).dropna(axis=1, how="all")
        shown = shown.assign(
            **{n: shown[n].map(percent) for n in ("loading", "risk") if n in shown}
        )
        headings = {"left_out": "why", "line": "most loaded line", "risk": "samples that overload"}
        caption += f": {len(shown):,} of {len(rows):,}" * (len(rows) > len(shown))
        return [Table.from_frame(caption, shown.rename(columns=headings))] * bool(len(rows))

    is_held = outages["left_out"] == ""
    held = outages[is_held].drop(columns="left_out")
    # Those that split the grid have no loading, and so come last.
    left = outages[~is_held].drop(columns="risk").sort_values("loading", ascending=False)
    text = (
        f"The dispatch holds {len(held):,} of {len(outages):,} line outages, without redispatch. "
        "Loading is at the forecast, as a share of the emergency rating."
    )
    blocks = [
        *table("Left out", left, len(left) if full else LINES_SHOWN),
        *table(
            "Held, the riskiest first",
            held.sort_values(["risk", "loading"], ascending=False),
            LINES_SHOWN,
        ),
    ]
    return Section("Outages", [Paragraph(text), *blocks])
