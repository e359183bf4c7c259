"""The report on a dispatch: the tables and drawings between its first page and the evidence."""

from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError
from ccopt.reports.document import Document, Facts, Paragraph, Section, Table
from ccopt.reports.first_page import check_unseen
from ccopt.reports.formats import number, percent

from .dispatch_lines import lines_section, outages_section
from .dispatch_page import KINDS, failures_of, page_parts
from .farms import by_farm
from .grid import Grid
from .power_report import COSTS, CURTAILED, SPILLED, mw, power_report, records
from .schedule import Schedule
from .study import WindStudy

UNITS_SHOWN = 15
_TABLES = ("units", "farms", "buses", "lines", "dc_lines", "outages")
_HEADINGS = {
    "up": "reserve up",
    "down": "reserve down",
    "up_price": "price up",
    "down_price": "price down",
}


def dispatch_report(
    grid: Grid, schedule: Schedule, study: Any = None, *, full: bool = True, **record: Any
) -> Document:
    """The report on a solved dispatch. Its `data` always holds the whole tables.

    Args:
        study: The `WindStudy`, or only errors that the dispatch has not seen.
        full: Whether to list every running unit and outage that is left out, draw the grid, and
            add the evidence on the radius, which calibrates unless the solve did.
        record: `path`, `inputs`, `leaves_out`, `command` and `calibrate`, as in `Result.report`.
    """
    errors, held_out = schedule._setting.errors, _new_errors(schedule, study)
    sections, when = [_outcome(schedule)], ""
    data: dict[str, Any] = {name: getattr(schedule, name) for name in ("message", *COSTS)}
    if schedule.result.objective is not None:
        sections.append(lines_section(schedule, full))
        sections += [outages_section(schedule.outages, full)] if len(schedule.outages) else []
        sections.append(_dispatch(schedule, full))
        data |= records(schedule, _TABLES)
    if held_out is not None:
        section, data["held_out"] = _held_out(schedule, held_out)
        sections.append(section)
    times = [own.index for own in (errors, held_out) if own is not None]
    if isinstance(study, WindStudy):
        sections.append(Section("Wind data", [Paragraph(note) for note in study.notes]))
        data |= {"time": study.time.isoformat(), "notes": study.notes}
        when = f" at {study.time:%Y-%m-%d %H:%M %Z}".rstrip()
        times += [pd.Index([study.time])] * bool(times)
    return power_report(
        schedule.result,
        f"Dispatch of {grid.name}{when}",
        f"{len(grid.load):,} buses, {len(grid.lines):,} lines, {grid.load.sum():,.0f} MW of load",
        sections=sections,
        data=data,
        samples={"the errors": errors, "the held-out errors": held_out},
        times=_joined(times),
        evidence=full,
        **page_parts(schedule, held_out),
        **record,
    )


def _new_errors(schedule: Schedule, study: Any) -> pd.DataFrame | None:
    errors, is_study = schedule._setting.errors, isinstance(study, WindStudy)
    if study is not None and errors is None and not is_study:
        raise InputError("A deterministic dispatch has no risk to test. Leave `held_out` out.")
    if study is None or schedule.event is None or (is_study and study.held_out.empty):
        return None
    new = by_farm(study.held_out if is_study else study, schedule.farms.index)
    check_unseen(errors, new, "the dispatch")
    return new


def _joined(indices: list[pd.Index]) -> pd.Index | None:
    """Those that are times, on the first one's clock."""
    timed: Any = [own for own in indices if isinstance(own, pd.DatetimeIndex)]
    if not timed:
        return None
    zone = timed[0].tz
    return timed[0].append(
        [t.tz_convert(zone) if t.tz else t for t in timed if bool(t.tz) == bool(zone)]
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
        facts.append(("Reserves", f"{up:z,.0f} / {down:z,.0f}", note))
        note = f"MW on average, for {schedule.spill_cost:z,.2f} $/h"
        facts.append(("Spilled wind", mw(schedule.farms["spilled"].sum()), note))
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
    if len(farms := schedule.farms):
        columns = ["bus", "capacity", "forecast", "scheduled", "curtailed"]
        columns += ["share", "cap", "spilled"] * (schedule.event is not None)
        blocks.append(_table("Wind farms (MW)", farms.filter(columns).replace(np.inf, np.nan)))
        text = f"A farm delivers its share of the wind, up to its cap. {CURTAILED} {SPILLED}"
        blocks.append(Paragraph(CURTAILED if schedule.event is None else text))
    if len(schedule.dc_lines):
        blocks.append(_table("DC lines (MW)", schedule.dc_lines[["flow", "loss", "low", "high"]]))
    if len(prices := schedule.buses["price"].dropna()):
        low, high = f"{prices.min():z,.2f}", f"{prices.max():z,.2f}"
        text = (
            f"Nodal prices run from {low} $/MWh at bus {prices.idxmin()} to {high} at bus "
            f"{prices.idxmax()}."
        )
        blocks.append(Paragraph(f"Every nodal price is {low} $/MWh." if low == high else text))
    return Section("Dispatch", blocks)


def _held_out(schedule: Schedule, errors: pd.DataFrame) -> tuple[Section, dict[str, Any]]:
    replay, limits = schedule.replay(errors), schedule.result.constraints[0]
    found, by_limit = failures_of(schedule, errors)
    (low, high), (cost, spilled) = found.interval, replay[["cost", "spilled"]].mean()
    text = (
        f"Some limit failed on {percent(found.rate)} of {found.count:,} errors that the dispatch "
        f"had not seen (95% interval {percent(low)} to {percent(high)}, allowing for "
        f"autocorrelation). On them it cost {cost:,.2f} $/h on average, and spilled "
        f"{mw(spilled)} MW."
    )
    if not limits.joint:
        text += " The risk was set for each limit alone, not for all together."
    is_exceeded = limits.joint and found.rate > limits.risk
    if is_exceeded:
        chance = "" if low > limits.risk else ", though within the interval"
        text += f" That is above the {percent(limits.risk)} allowed{chance}."
    blocks: list[Any] = [Paragraph(text, "warning" if is_exceeded else "plain")]
    if found.failures:
        blocks.append(_failing("By kind of failure", found.to_frame().loc["row"]))
        rows = by_limit.to_frame().loc["row"].query("failures > 0")
        rows = rows.sort_values(["rate", "max_excess"], ascending=False)
        # Reserve limits fail all at once, and would crowd out the lines.
        worst = rows.groupby(lambda name: name.partition("[")[0]).head(3)
        blocks.append(_failing("The limits of each kind that failed most", worst))
    data = {"interval": found.interval, "samples": found.count, "cost": cost, "spilled": spilled}
    data["by_kind"] = {kind: _rates(found.by_row[name]) for kind, name in KINDS.items()}
    return Section("Held-out results", blocks), _rates(found) | data


def _rates(found: Any) -> dict[str, Any]:
    return {
        "failure_rate": found.rate,
        "mean_excess": found.mean_excess,
        "max_excess": found.max_excess,
    }


def _failing(caption: str, rates: pd.DataFrame) -> Table:
    rows = [(r.Index, percent(r.rate), r.mean_excess, r.max_excess) for r in rates.itertuples()]
    return Table(caption, ["failure", "rate", "mean excess (MW)", "largest (MW)"], rows)


def _table(caption: str, frame: pd.DataFrame) -> Table:
    frame = frame.round(3).astype({"bus": str} if "bus" in frame else {})
    return Table.from_frame(caption, frame.rename(columns=_HEADINGS))
