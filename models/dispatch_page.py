"""The first page of the report on a dispatch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ccopt import Validation
from ccopt.reports.document import Fields, Paragraph
from ccopt.reports.first_page import Baseline, Failure, FirstPage

from . import power_report as shared
from .grid import Grid, abridge
from .outages import SPLITS, Outages
from .power_report import mw, shares

if TYPE_CHECKING:
    from .schedule import Schedule

KINDS = {
    "shortfall": "a shortfall beyond the reserve up",
    "surplus": "a surplus beyond the reserve down",
    "overload": "an overloaded line",
}
_DETERMINISTIC = "the dispatch of the same grid with the wind at its forecast, and no reserves"
_ONE_HOUR = "One hour stands alone: no start-ups, ramps from the hour before, or storage."
_OTHER_OUTAGES = "No unit or DC line fails, nor two lines at once, nor a line that is not held."
_ANY_LIMIT, _RISKIEST = "some reserve or line limit", "the riskiest limit"
_NOTICEABLE_MW = 0.05


@dataclass(frozen=True, eq=False)
class Setting:
    """What a schedule keeps of its model, with the `outages` as the solve left them."""

    grid: Grid
    errors: pd.DataFrame | None
    curtailment: str
    spill_price: float
    outages: Outages | None


def page_parts(schedule: Schedule, held_out: pd.DataFrame | None) -> dict[str, Any]:
    """The arguments of `power_report` that make the first page."""
    setting = schedule._setting
    omissions = [
        shared.DC_FLOW,
        _ONE_HOUR,
        shared.NO_OUTAGES if setting.outages is None else _OTHER_OUTAGES,
        shared.CERTAIN if setting.errors is None else shared.UNSERVED,
    ]
    parts: dict[str, Any] = {"omissions": omissions, "unit": "$/h", "message": schedule.message}
    if schedule.result.objective is None:
        return parts
    parts["decision"] = _decision(schedule)
    parts["alerts"] = lambda page: [*_unsurvived(schedule.outages), *page.alerts]
    parts["proved"] = lambda page: [*page.proved, *_scope(schedule)]
    if setting.errors is not None:
        parts["objective"], parts["baseline"] = schedule.expected_cost, _baseline(schedule)
        parts["failures"] = lambda page: _failures(schedule, held_out, page)
    return parts


def failures_of(schedule: Schedule, errors: Any) -> tuple[Validation, Validation]:
    """By kind, from a replay, in which the units' reserves run out together; and by limit."""
    by_limit = schedule.validate(errors)
    excess = schedule.replay(errors)[list(KINDS)].rename(columns=KINDS)
    return shared.replayed(excess, by_limit.n or len(excess)), by_limit


def _failures(schedule: Schedule, held_out: pd.DataFrame | None, page: FirstPage) -> list[Failure]:
    limits, is_new = schedule.result.constraints[0], held_out is not None
    by_kind, found = failures_of(schedule, held_out if is_new else schedule._setting.errors)
    together = Failure.of(_ANY_LIMIT, limits.risk, by_kind, held_out=is_new, unit="MW")
    if limits.joint:
        return [shared.calibrated(together, page.failures[0])]
    row = max(found.by_row, key=lambda name: found.by_row[name].rate)
    rows, found = len(found.by_row), replace(found, **vars(found.by_row[row]), by_row={})
    name = _RISKIEST + f", “{row}”," * bool(found.failures)
    alone = Failure.of(name, limits.risk, found, held_out=is_new, unit="MW", among=rows)
    return [shared.calibrated(alone, page.failures[0], _RISKIEST), replace(together, allowed=None)]


def _baseline(schedule: Schedule) -> Baseline:
    """The outages that the schedule left out stay out, so both hold the same ones."""
    from .dispatch import Dispatch

    setting = schedule._setting
    certain = Dispatch(
        setting.grid,
        schedule.farms[["bus", "forecast"]],
        curtailment=setting.curtailment,
        spill_cost=setting.spill_price,
        contingencies=setting.outages,
    )
    found = certain.solve(time_limit=shared.BASELINE_SECONDS).result
    definition = _DETERMINISTIC + ", under the same outages" * (setting.outages is not None)
    return shared.baseline(definition, found, shared.BASELINE_SECONDS)


def _decision(schedule: Schedule) -> list[Any]:
    units, farms, is_uncertain = schedule.units, schedule.farms, schedule.event is not None
    items = [("Output", shares(units["output"]))]
    if is_uncertain:
        items += [("Reserve up", shares(units["up"])), ("Reserve down", shares(units["down"]))]
    if len(farms):
        items.append(("Wind", _wind(farms, is_uncertain)))
    if len(schedule.outages):
        items.append(("Outages", _outages(schedule.outages)))
    costs = [f"{schedule.energy_cost:z,.2f} $/h of energy at the forecast"]
    if is_uncertain:
        costs.append(f"{schedule.reserve_cost:z,.2f} for reserves")
        costs.append(f"{schedule.balancing_cost:z,.2f} to follow the wind’s errors")
    if schedule._setting.spill_price:
        costs.append(f"{schedule.spill_cost:z,.2f} for spilled wind")
    text = f"The {'expected ' * is_uncertain}cost is {', '.join(costs[:-1])}, and {costs[-1]}."
    return [Fields(items), *[Paragraph(text)] * (len(costs) > 1)]


def _wind(farms: pd.DataFrame, is_uncertain: bool) -> str:
    forecast, scheduled, spilled = farms[["forecast", "scheduled", "spilled"]].sum()
    text = f"{mw(scheduled)} MW is scheduled, of a forecast of {mw(forecast)} MW."
    if not is_uncertain:
        is_cut = forecast - scheduled >= _NOTICEABLE_MW
        return text + f" Curtailed: {shares(farms['curtailed'], 'farm')}" * bool(is_cut)
    if len(caps := farms["cap"][np.isfinite(farms["cap"])]):
        listed = [f"{name!s:.40} at {mw(cap)}" for name, cap in caps.head(shared.NAMED).items()]
        rest = len(caps) - len(listed)
        text += f" Caps in MW: {', '.join(listed)}{f', and {rest:,} more' * (rest > 0)}."
    if spilled >= _NOTICEABLE_MW:
        text += f" On average {mw(spilled)} MW is spilled."
    return text


def _outages(outages: pd.DataFrame) -> str:
    held = (outages["left_out"] == "").sum()
    text = f"{held:,} of the {len(outages):,} line outages asked for are held."
    return " ".join([text, *_left_out(outages[outages["left_out"] != ""])])


def _left_out(outages: pd.DataFrame) -> list[str]:
    groups = outages.groupby("left_out", sort=False).groups
    return [f"Left out: {abridge(labels)} ({reason})." for reason, labels in groups.items()]


def _unsurvived(outages: pd.DataFrame) -> list[str]:
    """A radial line is no surprise to an operator, but any other that is left out is."""
    count = (~outages["left_out"].isin(["", SPLITS])).sum()
    text = (
        f"This dispatch is not secure against {count:,} of the outages asked for, though they "
        "leave the grid connected. They are named below."
    )
    return [text] * bool(count)


def _scope(schedule: Schedule) -> list[str]:
    """What the general claims cover here."""
    claims = []
    if schedule.event is not None:
        caps = " with these caps" * bool(np.isfinite(schedule.farms["cap"]).any())
        claims.append(
            f"That is among dispatches{caps} whose units follow the wind in fixed shares."
        )
    if (schedule.outages["left_out"] == "").any():
        claims.append("The limits include each line’s emergency rating after each held outage.")
    return claims
