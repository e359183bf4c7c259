"""The report on a day: its first page, the schedule, and the risk step by step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ccopt.reports.document import Document, Fields, Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.formats import number, percent, shorten

from .day_operation import Replay
from .day_study import DayStudy
from .drawings import grid_figure, schedule_figure
from .outages import Floats
from .power_report import (
    CERTAIN,
    DC_FLOW,
    NO_OUTAGES,
    UNSERVED,
    baseline,
    failure,
    mw,
    power_report,
    records,
    shares,
    span,
)

if TYPE_CHECKING:
    from .day_schedule import DaySchedule

TABLES = ("steps", "units", "storage", "farms", "bands", "buses", "lines", "dc_lines", "outages")
_COSTS = ("energy_cost", "reserve_cost", "balancing_cost", "spill_cost", "expected_cost")
_KINDS = ("shortfall", "surplus", "overload")
_BATTERIES_DRAWN, _UNITS_DRAWN = 3, 6
_DETERMINISTIC = "the same day with the wind at its forecast, and no reserves"
_UNCOMMITTED = "Units are not committed: there are no start-ups."
_NO_WEAR = "Batteries neither wear nor leak."
_WITHIN_LIMITS = (
    "Under any wind, units keep their ramps and limits, and batteries their power and charge, "
    "because none moves beyond its reserve."
)
_POLICY = (
    "Each farm delivers its share of the wind, up to its cap. The signal is what the farms then "
    "deliver beyond their schedule, cut to the band that the reserves cover. Each unit and battery "
    "produces its scheduled output, less its participation times the signal, less its recovery "
    "times the signal of the step before. The JSON format has all of these, by step."
)


def day_report(
    schedule: "DaySchedule",
    fitted: Floats | None,
    study: DayStudy | None,
    *,
    held_out: Any = None,
    **record: Any,
) -> Document:
    """See `DaySchedule.report`. `fitted` holds the errors of the solve."""
    day, grid = schedule.day, schedule.day.grid
    size = f"{len(day)} step{'s' * (len(day) > 1)} of {day.step_hours:g} h"
    when = f" from {day.name_of(0)}" * isinstance(day.times, pd.DatetimeIndex)
    notes = [*day.notes, *(study.notes if study else ())]
    data = {"message": schedule.message, "step_hours": day.step_hours, "notes": notes}
    data |= {name: getattr(schedule, name) for name in _COSTS}
    sections: list[Section] = []
    parts: dict[str, Any] = {}
    if schedule.result.objective is not None:
        data |= records(schedule, [name for name in TABLES if len(getattr(schedule, name))])
        sections = [_schedule(schedule), *_storage(schedule), _lines(schedule)]
        parts = {"decision": _decision(schedule), "objective": schedule.expected_cost}
    if fitted is not None:
        if held_out is None and study is not None and len(study.held_out):
            held_out = study.held_out
        seen = schedule.replay(fitted)
        tested = seen if held_out is None else schedule.replay(held_out)
        parts |= _claims(schedule, tested, is_held_out=held_out is not None)
        sections.append(_risks(schedule, seen, None if held_out is None else tested))
        if held_out is not None:
            data["held_out"] = {
                "runs": len(tested.cost),
                "failure_rate": tested.failed.to_numpy().mean(),
                "runs_with_a_failure": tested.failed.any(axis=1).mean(),
                "mean_cost": tested.cost.sum(axis=1).mean(),
            }
    if notes:
        sections.append(Section("The data", [Paragraph(note) for note in notes]))
    return power_report(
        schedule.result,
        f"Dispatch of {grid.name}{when}",
        f"{size}, {len(grid.load):,} buses, {len(grid.lines):,} lines",
        sections=sections,
        data=data,
        omissions=_omissions(schedule),
        times=study.readings if study and fitted is not None else None,
        message=schedule.message,
        evidence=False,
        unit="$",
        **parts,
        **record,
    )


def _omissions(schedule: "DaySchedule") -> list[str]:
    day = schedule.day
    omissions = [DC_FLOW, _UNCOMMITTED]
    if not np.isfinite(day.ramps).any():
        omissions.append("No unit has a ramp limit.")
    elif day.grid.units["initial_output"].isna().all():
        omissions.append("The first step is free of ramps from the one before.")
    omissions += [_NO_WEAR] * bool(len(day.storage))
    is_secured = any(len(step.outages) for step in schedule.alone)
    omissions.append("No unit fails, and one line at most." if is_secured else NO_OUTAGES)
    if schedule.result.objective is not None:
        omissions.append(f"Load is certain. {UNSERVED}" if schedule.is_uncertain else CERTAIN)
    return omissions


def _decision(schedule: "DaySchedule") -> list[Any]:
    steps, hours = schedule.steps, schedule.day.step_hours
    items = [("Output", shares(hours * _by_step(schedule.units, "output").sum(), "unit", "MWh"))]
    if schedule.is_uncertain:
        items.append(("Reserves", f"Up: {span(steps['up'])} Down: {span(steps['down'])}"))
    if len(schedule.farms):
        forecast, scheduled, spilled = (
            hours * schedule.farms[["forecast", "scheduled", "spilled"]].sum()
        )
        text = f"{mw(scheduled)} MWh are scheduled, of a forecast of {mw(forecast)} MWh."
        mean = " on average" * schedule.is_uncertain
        items.append(
            ("Wind", text + f" {mw(spilled)} MWh are spilled{mean}." * int(spilled > 0.05))
        )
    if len(schedule.storage):
        power, stored = schedule.storage["output"], steps["stored"].iloc[-1]
        text = (
            f"Scheduled to charge {mw(-hours * power.clip(upper=0).sum())} MWh, to discharge "
            f"{mw(hours * power.clip(lower=0).sum())}, and to go from "
            f"{mw(schedule.day.storage['initial'].sum())} to {mw(stored)} MWh."
        )
        if schedule.is_uncertain:
            up = _by_step(schedule.storage, "up").sum(axis=1)
            text += f" Its part of the reserve up: {span(up)}"
        items.append(("Storage", text))
    if len(schedule.outages):
        items.append(("Outages left out", schedule.message.partition("left out: ")[2]))
    blocks: list[Any] = [Fields(items)]
    if schedule.is_uncertain:
        spill = f" {schedule.spill_cost:,.0f} for spilled wind," * bool(schedule.spill_cost)
        text = (
            f"The expected cost is {schedule.energy_cost:,.0f} $ of energy at the forecast, "
            f"{schedule.reserve_cost:,.0f} for reserves,{spill} and "
            f"{schedule.balancing_cost:z,.0f} to follow the wind’s errors."
        )
        blocks.append(Paragraph(text))
    return blocks


def _claims(schedule: "DaySchedule", tested: Replay, *, is_held_out: bool) -> dict[str, Any]:
    risk, radii = schedule.alone[0].result["limits"].risk, schedule.steps["radius"]
    excess = {kind: getattr(tested, kind).to_numpy() for kind in _KINDS}
    by_step = pd.DataFrame({kind: values.ravel() for kind, values in excess.items()})
    failures = [
        failure("in a step, some reserve or line limit", risk, by_step, held_out=is_held_out)
    ]
    if len(radii) > 1:
        by_run = pd.DataFrame({kind: values.max(axis=1) for kind, values in excess.items()})
        name = f"over all {len(radii)} steps together, some limit"
        failures.append(failure(name, None, by_run, held_out=is_held_out))
    size = " to ".join(dict.fromkeys(number(end, 3) for end in (radii.min(), radii.max())))
    where = (
        f"under every distribution within a safety margin (the radius of {size} MW) of the samples"
    )
    if not radii.any():
        where = "on the samples themselves, with no safety margin"
    proved = [
        f"In each step by itself, the risk that reserves run out or a line is overloaded is at "
        f"most {percent(risk)} {where}.",
        _WITHIN_LIMITS,
        "The day is not proved to be the cheapest.",
    ]
    advice = _advice(schedule)
    margin = "was not tested by refitting, so nothing proves that it covers the true distribution"
    if advice:
        margin = "of each step was calibrated on the samples, which is no proof that it is enough"
    measured = ["The failure rates and sizes above are estimates from samples."]
    measured.append(f"The safety margin {margin}.")
    if len(schedule.storage):
        measured.append("Batteries reach their final charge on average, not under every wind.")
    assert schedule.at_forecast is not None
    return {
        "baseline": baseline(_DETERMINISTIC, schedule.at_forecast),
        "failures": failures,
        "proved": proved,
        "measured": measured,
        "doubts": _doubts(schedule, advice),
    }


def _advice(schedule: "DaySchedule") -> dict[int, Any]:
    """By step, where its radius was calibrated."""
    studies = (step.result.study(calibrate=False).constraints[0] for step in schedule.alone)
    return {t: study.advice for t, study in enumerate(studies) if study.advice is not None}


def _doubts(schedule: "DaySchedule", advice: dict[int, Any]) -> list[str]:
    """Those of the step with the most. The steps share their data, and so most of their doubts."""
    doubted = {t: own.doubts for t, own in advice.items() if own.doubts}
    if not doubted:
        return []
    worst = max(doubted, key=lambda t: len(doubted[t]))
    others = f" ({len(doubted) - 1} other steps have doubts too)" * (len(doubted) > 1)
    return [f"At {schedule.day.name_of(worst)}{others}: {doubt}" for doubt in doubted[worst]]


def _schedule(schedule: "DaySchedule") -> Section:
    steps, output = schedule.steps, _by_step(schedule.units, "output")
    largest = output.abs().sum().nlargest(_UNITS_DRAWN).index
    supply = output[largest].rename(columns=lambda unit: f"Unit {shorten(str(unit), 24)}")
    supply[f"{output.shape[1] - len(largest):,} other units"] = output.drop(columns=largest).sum(
        axis=1
    )
    supply = supply.assign(Wind=steps["wind"], Storage=steps["discharge"])
    columns = ["load", *["wind", "spilled"] * bool(len(schedule.farms))]
    columns += ["discharge", "stored"] * bool(len(schedule.storage))
    table = steps[columns + ["up", "down"] * schedule.is_uncertain]
    prices = _by_step(schedule.buses, "price")
    table = table.assign(**{"least price": prices.min(axis=1), "top price": prices.max(axis=1)})
    table = table.rename(columns={"up": "reserve up", "down": "reserve down"})
    blocks: list[Any] = [
        schedule_figure(supply, {"Load": steps["load"]}),
        _table(schedule, "By step (MW, MWh stored, $/MWh)", table.round(2)),
        Paragraph(f"The solve ended as “{schedule.result.status}”. {schedule.message}"),
    ]
    return Section("The schedule", blocks + [Paragraph(_POLICY)] * schedule.is_uncertain)


def _storage(schedule: "DaySchedule") -> list[Section]:
    day, blocks = schedule.day, []
    if not len(day.storage):
        return []
    ends = np.arange(len(day) + 1)
    ticks = ["start", *_names(schedule)]
    for name, battery in day.storage.nlargest(_BATTERIES_DRAWN, "energy").iterrows():
        own = schedule.storage.xs(name, level=1)
        stored, low, high = (
            np.r_[battery["initial"], own[k]] for k in ("stored", "lowest", "highest")
        )
        caption = f"It is scheduled to hold from {mw(stored.min())} to {mw(stored.max())} MWh."
        if schedule.is_uncertain:
            caption += (
                f" Any wind keeps it within the band, from {mw(low.min())} to {mw(high.max())}."
            )
        series = [Series("Scheduled", ends, stored, low=low, high=high)]
        marks = [Mark("Full", "y", battery["energy"]), Mark("Minimum", "y", battery["minimum"])]
        title = f"Charge of {shorten(str(name), 40)}"
        blocks.append(Figure(title, caption, "After the step", "MWh", series, marks, ticks=ticks))
    table = day.storage[["bus", "power", "energy", "initial", "final"]].astype({"bus": str})
    table["round trip"] = day.storage.filter(like="efficiency").prod(axis=1).map(percent)
    return [Section("Storage", [Table.from_frame("Batteries (MW, MWh)", table), *blocks])]


def _lines(schedule: "DaySchedule") -> Section:
    grid = schedule.day.grid
    if not len(grid.lines):
        return Section("Line loading", [Paragraph("The grid has no AC line.")])
    worst = schedule.lines.groupby(level=1, sort=False).max()
    others: Any = {"farms": schedule.farms["bus"].unique(), "dc_lines": grid.dc_lines}
    title = "The grid, with each line in its worst step"
    return Section("Line loading", [grid_figure(grid.load.index, worst, **others, title=title)])


def _risks(schedule: "DaySchedule", seen: Replay, held_out: Replay | None) -> Section:
    rates = {
        "worst case, at most": schedule.steps["worst_case_risk"],
        "in-sample": seen.failed.mean(),
    }
    if held_out is not None:
        rates[f"held out, of {len(held_out.failed):,}"] = held_out.failed.mean()
    table = pd.DataFrame(rates).map(percent)
    table.insert(0, "radius (MW)", schedule.steps["radius"])
    return Section("Risk by step", [_table(schedule, "How often some limit fails", table)])


def _by_step(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Steps by units, buses or batteries."""
    steps, own = (table.index.unique(level) for level in (0, 1))
    return pd.DataFrame(table[column].to_numpy().reshape(len(steps), -1), steps, own)


def _names(schedule: "DaySchedule") -> Sequence[str]:
    times = schedule.day.times
    if not isinstance(times, pd.DatetimeIndex):
        return [str(time) for time in times]
    names = times.strftime("%H:%M" if times.normalize().nunique() == 1 else "%m-%d %H:%M")
    return list(names + times.strftime(" %Z") if names.has_duplicates else names)


def _table(schedule: "DaySchedule", caption: str, frame: pd.DataFrame) -> Table:
    return Table.from_frame(caption, frame.set_axis(pd.Index(_names(schedule), name="step")))
