"""The report on a day: its first page, and its data for programs."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ccopt.reports.document import Document, Fields, Paragraph, Section
from ccopt.reports.first_page import Failure
from ccopt.reports.formats import number, percent

from .day_operation import Replay
from .day_sections import by_step, lines_section, risk_section, schedule_section, storage_sections
from .day_study import DayStudy
from .grid import Floats
from .power_report import (
    CERTAIN,
    COSTS,
    DC_FLOW,
    NO_OUTAGES,
    UNSERVED,
    baseline,
    extent,
    failure,
    mw,
    power_report,
    records,
    shares,
)

if TYPE_CHECKING:
    from .day_schedule import DaySchedule

TABLES = ("steps", "units", "storage", "farms", "bands", "buses", "lines", "dc_lines", "outages")
_KINDS = ("shortfall", "surplus", "overload")
_DETERMINISTIC = "the same day with the wind at its forecast, and no reserves"
_UNCOMMITTED = "Units are not committed: there are no start-ups."
_NO_WEAR = "Batteries neither wear nor leak."
_WITHIN_LIMITS = (
    "Under any wind, units keep their ramps and limits, and batteries their power and charge, "
    "because none moves beyond its reserve."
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
    data |= {name: getattr(schedule, name) for name in COSTS}
    sections: list[Section] = []
    parts: dict[str, Any] = {}
    if schedule.result.objective is not None:
        data |= records(schedule, [name for name in TABLES if len(getattr(schedule, name))])
        sections = [
            schedule_section(schedule),
            *storage_sections(schedule),
            lines_section(schedule),
        ]
        parts = {"decision": _decision(schedule), "objective": schedule.expected_cost}
    if fitted is not None:
        if held_out is None and study is not None and len(study.held_out):
            held_out = study.held_out
        seen = schedule.replay(fitted)
        tested = seen if held_out is None else schedule.replay(held_out)
        parts |= _claims(schedule, _failures(schedule, tested, fitted, held_out))
        sections.append(risk_section(schedule, seen, None if held_out is None else tested))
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
    items = [("Output", shares(hours * by_step(schedule.units, "output").sum(), "unit", "MWh"))]
    if schedule.is_uncertain:
        items += [(f"Reserve {side}", extent(steps[side])) for side in ("up", "down")]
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
        initial, final = schedule.day.storage[["initial", "final"]].sum()
        text = (
            f"Scheduled to charge {mw(-hours * power.clip(upper=0).sum())} MWh, to discharge "
            f"{mw(hours * power.clip(lower=0).sum())}, and to end with {mw(stored)} MWh. It "
            f"starts with {mw(initial)}, and must end with at least {mw(final)}."
        )
        if schedule.is_uncertain:
            up = by_step(schedule.storage, "up").sum(axis=1)
            text += f" Its part of the reserve up is {extent(up)}"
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


def _failures(
    schedule: "DaySchedule", tested: Replay, fitted: Floats, held_out: Any
) -> list[Failure]:
    risk, steps = schedule.alone[0].result["limits"].risk, len(schedule.day)
    wind = np.asarray(fitted if held_out is None else held_out, float).sum(axis=2)
    measured = partial(failure, held_out=held_out is not None)
    excess = {kind: getattr(tested, kind).to_numpy() for kind in _KINDS}
    pooled = pd.DataFrame({kind: values.ravel() for kind, values in excess.items()})
    failures = [measured("in a step, some reserve or line limit", risk, pooled, wind.ravel())]
    if steps == 1:
        return failures
    # The risk is that of each step, and their mean can hide one that fails far too often.
    t = int(tested.failed.to_numpy().mean(axis=0).argmax())
    alone = pd.DataFrame({kind: values[:, t] for kind, values in excess.items()})
    name = f"in the riskiest step, {schedule.day.name_of(t)}, some reserve or line limit"
    if (riskiest := measured(name, risk, alone, wind[:, t], among=steps)).refutes:
        failures.append(riskiest)
    by_run = pd.DataFrame({kind: values.max(axis=1) for kind, values in excess.items()})
    name = f"over all {steps} steps together, some limit"
    return [*failures, measured(name, None, by_run, wind.sum(axis=1))]


def _claims(schedule: "DaySchedule", failures: list[Failure]) -> dict[str, Any]:
    risk, radii = schedule.alone[0].result["limits"].risk, schedule.steps["radius"]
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
        measured.append(
            "Batteries reach their least final charge on average, not under every wind."
        )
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
