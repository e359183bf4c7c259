"""The dispatch, line loading and held-out results, between a first page and the evidence."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ccopt.reports.document import Document, Facts, Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.first_page import input_files
from ccopt.reports.formats import number, percent
from ccopt.reports.study import study_report

from .dispatch_page import dispatch_page
from .drawings import grid_figure
from .grid import Grid
from .schedule import Schedule
from .study import WindStudy

LINES_SHOWN = 10
UNITS_SHOWN = 15
_HEADINGS = {
    "up": "reserve up",
    "down": "reserve down",
    "up_price": "price up",
    "down_price": "price down",
}


def dispatch_report(
    grid: Grid,
    schedule: Schedule,
    study: WindStudy | None = None,
    *,
    full: bool = True,
    inputs: Any = (),
    leaves_out: Sequence[str] = (),
    command: str | None = None,
) -> Document:
    """The report on a solved dispatch. Its `data` always holds the whole tables.

    Args:
        full: Whether to list every running unit, draw the grid, and add the evidence on the
            radius, which calibrates unless the solve did.
        inputs, leaves_out, command: For the first page, as in `Result.report`.
    """
    result, files, held_out = schedule.result, input_files(inputs), None
    sections = [_outcome(schedule)]
    data: dict[str, Any] = {
        "message": schedule.message,
        "energy_cost": schedule.energy_cost,
        "reserve_cost": schedule.reserve_cost,
        "balancing_cost": schedule.balancing_cost,
        "expected_cost": schedule.expected_cost,
    }
    if result.objective is not None:
        sections += [_dispatch(schedule, full), _lines(schedule, full)]
        tables = ("units", "farms", "buses", "lines", "dc_lines")
        data |= {name: getattr(schedule, name).reset_index().to_dict("records") for name in tables}
    if study is not None and schedule.event is not None:
        held_out = schedule.validate(study.held_out)
        sections.append(_held_out(schedule, held_out))
        data["held_out"] = {
            "failure_rate": held_out.rate,
            "interval": held_out.interval,
            "samples": held_out.count,
        }
    if study is not None:
        sections.append(Section("Wind data", [Paragraph(note) for note in study.notes]))
        data |= {"time": study.time.isoformat(), "notes": study.notes}
    solved = result.study(calibrate=full and schedule.event is not None)
    record: Any = {"inputs": files, "leaves_out": leaves_out, "command": command}
    when = "" if study is None else f" at {study.time:%Y-%m-%d %H:%M %Z}".rstrip()
    size = f"{len(grid.load):,} buses, {len(grid.lines):,} lines, {grid.load.sum():,.0f} MW of load"
    return study_report(
        solved,
        dispatch_page(grid, schedule, solved, study, held_out, **record),
        title=f"Dispatch of {grid.name}{when}",
        subtitle=size,
        sections=sections,
        data=data,
        evidence=full and bool(result.constraints),
    )


def _outcome(schedule: Schedule) -> Section:
    result = schedule.result
    facts = [("Status", str(result.status), "")]
    if result.objective is not None and schedule.event is None:
        facts.append(("Cost", f"{result.objective:,.2f}", "$/h"))
    if schedule.event is not None:
        facts += [
            ("Expected cost", f"{schedule.expected_cost:,.2f}", "$/h in all"),
            ("Energy", f"{schedule.energy_cost:,.2f}", "$/h at the forecast"),
            ("Expected balancing", f"{schedule.balancing_cost:z,.2f}", "$/h to follow the errors"),
        ]
        up, down = schedule.units[["up", "down"]].sum()
        note = f"MW up / down, for {schedule.reserve_cost:,.2f} $/h"
        facts.append(("Reserves", f"{up:,.0f} / {down:,.0f}", note))
        worst = max(result.constraints, key=lambda part: part.worst_case_risk or 0)
        scope = "all limits together" if worst.joint else "of the riskiest limit"
        allowed = f"{scope}; {percent(worst.risk)} allowed"
        facts.append(("Worst-case risk", percent(worst.worst_case_risk), allowed))
        facts.append(("Radius", f"{number(worst.radius)} MW", f"method {result.method}"))
    tone: Any = "warning" if result.objective is None else "plain"
    return Section("Outcome", [Facts(facts), Paragraph(schedule.message, tone)])


def _dispatch(schedule: Schedule, full: bool) -> Section:
    units = schedule.units.drop(columns="pmin")
    activity = units.filter(["output", "up", "down"]).abs().sum(axis=1)
    units, caption = units[activity > 1e-6], "Units in use (MW, $/MWh)"
    if not full and len(units) > UNITS_SHOWN:
        size = units["output"] if schedule.event is None else units["up"] + units["down"]
        most = "output" if schedule.event is None else "reserve"
        caption = f"The {UNITS_SHOWN} of {len(units)} units in use with the most {most} (MW, $/MWh)"
        units = units.loc[size.nlargest(UNITS_SHOWN).index]
    blocks: list[Any] = [_table(caption, units)]
    if len(schedule.farms):
        blocks.append(_table("Wind farms (MW)", schedule.farms))
    if len(schedule.dc_lines):
        blocks.append(_table("DC lines (MW)", schedule.dc_lines[["flow", "loss", "low", "high"]]))
    if len(prices := schedule.buses["price"].dropna()):
        blocks.append(
            Paragraph(
                f"Nodal prices run from {prices.min():z,.2f} $/MWh at bus {prices.idxmin()} to "
                f"{prices.max():z,.2f} at bus {prices.idxmax()}."
            )
        )
    return Section("Dispatch", blocks)


def _lines(schedule: Schedule, full: bool) -> Section:
    lines = schedule.lines[schedule.lines["loading"] > 0]
    drawn: list[Any] = []
    if full and len(schedule.lines) + len(schedule.dc_lines):
        others: Any = {"farms": schedule.farms["bus"], "dc_lines": schedule.dc_lines}
        drawn.append(grid_figure(schedule.buses.index, schedule.lines, **others))
    if lines.empty:
        return Section("Line loading", [*drawn, Paragraph("No line with a limit carries power.")])
    shown = lines.sort_values(["risk", "loading"], ascending=False).head(LINES_SHOWN)
    table = shown[["flow", "limit"]].assign(loading=shown["loading"].map(percent))
    if schedule.event is not None:
        table["samples that overload"] = shown["risk"].map(percent)
    loading = lines["loading"].sort_values(ascending=False).to_numpy()
    figure = Figure(
        "Scheduled loading",
        f"{(loading > 0.9).sum()} of {len(schedule.lines):,} lines are scheduled above 90% of "
        "their limit.",
        "Lines, the most loaded first",
        "Loading",
        [Series("Loading", list(range(1, len(loading) + 1)), loading)],
        [Mark("Limit", "y", 1)],
        percent="y",
    )
    return Section("Line loading", [*drawn, _table("The lines most at risk (MW)", table), figure])


def _held_out(schedule: Schedule, held_out: Any) -> Section:
    low, high = held_out.interval
    text = (
        f"Some limit failed on {percent(held_out.rate)} of {held_out.count:,} errors that the "
        f"dispatch had not seen (95% interval {percent(low)} to {percent(high)}, allowing for "
        "autocorrelation)."
    )
    parts = schedule.result.constraints
    if not parts[0].joint:
        text += " The risk was set for each limit alone, not for all together."
    exceeded = parts[0].joint and held_out.rate > parts[0].risk
    if exceeded:
        chance = "" if low > parts[0].risk else ", though within the interval"
        text += f" That is above the {percent(parts[0].risk)} allowed{chance}."
    blocks: list[Any] = [Paragraph(text, "warning" if exceeded else "plain")]
    limits = held_out.to_frame().loc["row"].query("failures > 0")
    limits = limits.sort_values(["rate", "max_excess"], ascending=False)
    # Reserve limits fail all at once, and would crowd out the lines.
    worst = limits.groupby(lambda name: name.partition("[")[0]).head(3)
    if rows := [(row.Index, percent(row.rate), row.max_excess) for row in worst.itertuples()]:
        columns = ["limit", "failure rate", "largest excess (MW)"]
        blocks.append(Table("The limits of each kind that failed most", columns, rows))
    return Section("Held-out results", blocks)


def _table(caption: str, frame: pd.DataFrame) -> Table:
    frame = frame.round(3).astype({"bus": str} if "bus" in frame else {})
    return Table.from_frame(caption, frame.rename(columns=_HEADINGS))
