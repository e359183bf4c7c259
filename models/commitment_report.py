"""The day's schedule, the grid and the failures by hour, between a first page and the evidence."""

import math
from collections.abc import Sequence
from itertools import groupby
from os import PathLike
from typing import Any

import pandas as pd
import pyomo.environ as pyo

from ccopt import InputError, Result
from ccopt.reports.document import Document, Paragraph, Section, Table
from ccopt.reports.formats import percent

from .commitment_page import clock, page_parts
from .commitment_replay import TOLERANCE_MW, Outcomes, outcomes
from .commitment_schedule import (
    farm_schedule,
    hourly_summary,
    line_schedule,
    load_schedule,
    unit_schedule,
)
from .drawings import grid_figure, schedule_figure
from .power_report import (
    CURTAILED,
    DC_FLOW,
    LINES_SHOWN,
    NO_OUTAGES,
    SPILLED,
    UNSERVED,
    power_report,
)
from .study import HELD_OUT_DAYS
from .wind import WindHistory

FEWEST_HELD_OUT = 7 * 24  # Errors are correlated for hours, so fewer say little about a risk.
_OMITTED = "The first hour’s commitment is free, and every start of a unit costs the same."


def commitment_report(
    m: pyo.ConcreteModel,
    result: Result,
    path: str | PathLike[str] | None = None,
    *,
    held_out: WindHistory | None = None,
    time_limit: float | None = 60,
    inputs: Any = (),
    leaves_out: Sequence[str] = (),
    command: str | None = None,
) -> Document:
    """The report on a commitment and the result of its solve. Its `data` holds the whole tables.

    Args:
        held_out: Errors that the schedule has not seen. By default those of the 30 days from its
            own, if the wind tables have a week of them.
        time_limit: For the deterministic commitment, which the cost is compared with.
        path, inputs, leaves_out, command: As in `Result.report`.
    """
    _check_result(m, result)
    day, times = m.day, m.day.history.errors.index.union(m.day.times[:1])
    later = day.system.wind.since(day.times[0], HELD_OUT_DAYS)
    if held_out is None and len(later.errors) >= FEWEST_HELD_OUT:
        held_out = later
    parts: dict[str, Any] = {}
    sections: list[Section] = []
    data: dict[str, Any] = {"day": day.times[0].isoformat(), "notes": day.history.notes}
    if result.objective is not None:
        fitted, unseen = outcomes(m), None if held_out is None else outcomes(m, held_out)
        if unseen and unseen.excess.index.isin(fitted.excess.index).any():
            raise InputError(
                "`held_out` has errors that the schedule was fitted to. Give others, such as "
                "system.wind.since(day)."
            )
        tested, parts = unseen or fitted, page_parts(m, result, fitted, unseen, time_limit)
        times = times.union(tested.excess.index)
        source = f"{len(tested.excess):,} {'held-out' if unseen else 'in-sample'} errors"
        lines = line_schedule(m).assign(risk=tested.line_risks.to_numpy().ravel())
        tables = {"hours": hourly_summary(m), "units": unit_schedule(m), "farms": farm_schedule(m)}
        tables["buses"] = load_schedule(m)
        sections += [_schedule(m, **tables), _lines(m, lines, source), _failures(m, tested, source)]
        tables |= {"lines": lines, "replay": tested.by_hour()}
        data |= {name: table.reset_index().to_dict("records") for name, table in tables.items()}
    if day.history.notes:
        sections.append(Section("Wind data", [Paragraph(note) for note in day.history.notes]))
    grid, peak = day.grid, day.load.sum(axis=1).max()
    ignored = ["The lines’ limits are ignored."] * (not day.line_limits)
    return power_report(
        result,
        f"Commitment of {grid.name} for {day.times[0]:%Y-%m-%d}",
        f"{len(grid.load):,} buses, {len(grid.lines):,} lines, {peak:,.0f} MW at the peak",
        sections=sections or [Section("Outcome", [Paragraph(result.message, "warning")])],
        data=data,
        omissions=[*ignored, DC_FLOW, NO_OUTAGES, _OMITTED, UNSERVED],
        samples={
            "the day’s load": day.load,
            "the day’s wind forecast": day.forecast,
            "the past errors": day.history.errors,
            "the held-out errors": held_out.errors if parts and held_out else None,
        },
        times=times,
        calibrate=False,
        nested=day.line_limits,
        path=path,
        inputs=inputs,
        leaves_out=leaves_out,
        command=command,
        unit="$",
        **parts,
    )


def _check_result(m: Any, result: Any) -> None:
    if not (isinstance(result, Result) and result.constraints and hasattr(m, "joint_hours")):
        raise InputError(
            "Give the model from `build_commitment`, and what `solve` returned for it."
        )
    objective = pyo.value(next(m.component_data_objects(pyo.Objective, True)), exception=False)
    if result.objective is not None and not (
        objective is not None
        and math.isclose(objective, result.objective, rel_tol=1e-6, abs_tol=1e-6)
    ):
        raise InputError("The model does not hold this result's schedule. Give its latest result.")


def _schedule(
    m: Any, hours: pd.DataFrame, units: pd.DataFrame, farms: pd.DataFrame, buses: pd.DataFrame
) -> Section:
    day = m.day
    supply = pd.DataFrame(
        {
            "Thermal units": hours["output"],
            "Sun and water": buses["renewable"].groupby("hour").sum(),
            "Wind": hours["wind"],
            "Shed load": hours["shed"],
        }
    )
    figures = [
        schedule_figure(supply.set_axis(day.times), {"Load": day.load.sum(axis=1)}),
        schedule_figure(
            farms["wind"].unstack("farm").set_axis(day.times),
            {"Forecast": day.forecast.sum(axis=1)}
            | (
                {"Caps": hours["cap"], "Firm wind": hours["wind"] - hours["up"]}
                if day.line_limits
                else {}
            ),
            title="The wind that is scheduled",
            caption="Reserves cover any delivery between the firm wind and the caps."
            if day.line_limits
            else "The forecast that is not scheduled counts as upward reserve.",
        ),
    ]
    names = {"on": "units on", "up": "reserve up", "down": "reserve down"}
    by_hour = hours.drop(columns=[] if day.line_limits else "cap").rename(columns=names)
    caps = farms["cap"].unstack("farm")
    tables: list[Any] = [_by_hour(m, "The hours (MW)", by_hour.round(1) + 0)]
    tables += [Paragraph(f"{CURTAILED} {SPILLED}"), _units(m, units)]
    tables += [_by_hour(m, "The farms’ caps (MW)", caps.round(1) + 0)] * day.line_limits
    if len(shed := buses[buses["shed"] > TOLERANCE_MW].sort_index(level="hour")):
        rows = [
            (clock(m, hour), str(bus), round(load, 1), round(lost, 2))
            for (bus, hour), load, lost in shed[["load", "shed"]].itertuples()
        ]
        tables.append(Table("Where load is shed (MW)", ["hour", "bus", "load", "shed"], rows))
    return Section("The schedule", [*figures, *tables])


def _units(m: Any, units: pd.DataFrame) -> Table:
    rows = []
    for name, unit in units.groupby("unit", sort=False):
        runs = [[*hours] for on, hours in groupby(m.hours, unit["on"].tolist().__getitem__) if on]
        if runs:
            spans = ", ".join(f"{clock(m, run[0])}–{clock(m, run[-1] + 1)}" for run in runs)
            spans = "all day" if unit["on"].all() else spans
            most = unit[["participation_up", "participation_down"]].max()
            energy = unit["output"].sum().round(1)
            rows.append((str(name), spans, energy, *(percent(round(share, 3)) for share in most)))
    columns = ["unit", "runs", "MWh", "share of a shortfall", "share of a surplus"]
    return Table("The units that run, with their largest participation in any hour", columns, rows)


def _lines(m: Any, lines: pd.DataFrame, source: str) -> Section:
    day, grid = m.day, m.day.grid
    worst = grid.lines[["from_bus", "to_bus"]].join(
        lines[["loading", "risk"]].groupby("line").max()
    )
    blocks: list[Any] = [Paragraph(f"Each line is taken in its worst hour, under {source}.")]
    if len(grid.lines) + len(grid.dc_lines):
        blocks.append(grid_figure(grid.load.index, worst, farms=day.farms, dc_lines=grid.dc_lines))
    shown = worst[worst["loading"] > 0].sort_values(["risk", "loading"], ascending=False)
    if len(shown):
        table = shown[["loading", "risk"]].head(LINES_SHOWN).round(4).map(percent)
        table = table.set_axis(["scheduled loading", "errors that overload it"], axis=1)
        blocks.append(Table.from_frame("The lines most at risk", table.rename_axis("line")))
    return Section("Line loading", blocks)


def _failures(m: Any, tested: Outcomes, source: str) -> Section:
    hours = tested.by_hour()
    table = pd.concat(
        [
            hours[["failure", "reserves", "lines"]].map(percent),
            hours[["overload", "unserved", "spilled"]].round(2) + 0,
        ],
        axis=1,
    )
    names = {"failure": "any limit", "overload": "largest overload (MW)"}
    names |= {name: f"mean {name} (MW)" for name in ("unserved", "spilled")}
    caption = f"How often limits fail under {source}"
    return Section("Failures by hour", [_by_hour(m, caption, table.rename(columns=names))])


def _by_hour(m: Any, caption: str, table: pd.DataFrame) -> Table:
    return Table.from_frame(caption, table.rename(index=lambda hour: clock(m, hour)))
