"""The first page of the report on a dispatch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ccopt import Validation
from ccopt.reports.document import Fields, Paragraph
from ccopt.reports.first_page import Baseline, Failure, FirstPage, long_gaps
from ccopt.reports.formats import number
from ccopt.reports.study import first_page

from .dispatch import Dispatch
from .grid import Grid
from .schedule import Schedule
from .study import WindStudy

BASELINE_SECONDS = 3.0
NAMED = 4
DC_FLOW = "The power flow is the DC approximation: no losses, voltages or reactive power."
_DETERMINISTIC = "the dispatch of the same grid with the wind at its forecast, and no reserves"
_ONE_HOUR = "One hour stands alone: no start-ups, ramps from the hour before, or storage."
_NO_OUTAGES = "No line or unit fails."
_UNSERVED = "Energy that is not served when a limit fails has no price."
_CERTAIN = "Wind and load are taken as certain, and no reserve is held."


def dispatch_page(
    grid: Grid,
    schedule: Schedule,
    solved: Any,
    study: WindStudy | None,
    held_out: Validation | None,
    *,
    leaves_out: Sequence[str] = (),
    **record: Any,
) -> FirstPage:
    """`solved` is the result's `study()`, and `record` has the inputs and the command."""
    is_uncertain = bool(schedule.result.constraints)
    omissions = [DC_FLOW, _ONE_HOUR, _NO_OUTAGES, _UNSERVED if is_uncertain else _CERTAIN]
    record |= {"leaves_out": [*leaves_out, *omissions], "unit": "$/h"}
    if study is not None and is_uncertain:
        times = study.errors.index.union(study.held_out.index).union([study.time])
        record["gaps"] = long_gaps(times, "wind")
    if schedule.result.objective is None:
        alert = f"There is no dispatch to sign. {schedule.message}"
        return first_page(solved, alerts=[alert], **record)
    record["decision"] = _decision(schedule)
    if not is_uncertain:
        return first_page(solved, **record)
    limits, *others = schedule.result.constraints
    name = "some reserve or line limit" if limits.joint else "the riskiest reserve or line limit"
    tested = [] if held_out is None else [_held_out(name, limits, held_out)]
    page = first_page(
        solved,
        objective=schedule.expected_cost,
        baseline=_baseline(grid, schedule),
        failures=tested if tested and not others else None,
        **record,
    )
    own = tested or [replace(page.failures[0], name=name, unit="MW")]
    return replace(page, failures=[*own, *page.failures[1:]])


def _held_out(name: str, limits: Any, found: Validation) -> Failure:
    if not limits.joint:
        row = max(found.by_row, key=lambda key: found.by_row[key].rate)
        found = replace(found, **vars(found.by_row[row]), by_row={row: found.by_row[row]})
        name += f", “{row}”," * bool(found.failures)
    return Failure.of(name, limits.risk, found, held_out=True, unit="MW")


def _baseline(grid: Grid, schedule: Schedule) -> Baseline:
    certain = Dispatch(grid, schedule.farms[["bus", "forecast"]])
    found = certain.solve(time_limit=BASELINE_SECONDS).result
    return Baseline.ended(
        _DETERMINISTIC, found.status, found.objective, found.bound, BASELINE_SECONDS
    )


def _decision(schedule: Schedule) -> list[Any]:
    units, farms = schedule.units, schedule.farms
    items = [("Output", _shares(units["output"]))]
    if schedule.event is not None:
        items += [("Reserve up", _shares(units["up"])), ("Reserve down", _shares(units["down"]))]
    if len(farms):
        forecast, scheduled, curtailed = farms[["forecast", "scheduled", "curtailed"]].sum()
        text = f"{_mw(scheduled)} MW is scheduled, of a forecast of {_mw(forecast)} MW."
        if curtailed >= 0.05:
            text += f" Curtailed: {_shares(farms['curtailed'], 'farm')}"
        items.append(("Wind", text))
    blocks: list[Any] = [Fields(items)]
    if schedule.event is not None:
        text = (
            f"The expected cost is {schedule.energy_cost:,.2f} $/h of energy at the forecast, "
            f"{schedule.reserve_cost:,.2f} for reserves, and {schedule.balancing_cost:z,.2f} to "
            "follow the wind’s errors."
        )
        blocks.append(Paragraph(text))
    return blocks


def _shares(power: pd.Series, kind: str = "unit") -> str:
    """The total, and who has most of it."""
    used = power[power.abs() >= 0.005]
    if used.empty:
        return "None."
    most = ", ".join(
        f"{kind} {name!s:.40} ({_mw(mw)})" for name, mw in used.nlargest(NAMED).items()
    )
    among = f"{len(used):,} {kind}s, most at " * (len(used) > NAMED)
    return f"{_mw(power.sum())} MW, at {among}{most}."


def _mw(power: float) -> str:
    return number(round(power, 2))
