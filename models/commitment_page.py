"""The first page of the report on a commitment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from ccopt import Result
from ccopt.pyomo import solve
from ccopt.reports.document import Fields, Paragraph
from ccopt.reports.first_page import Baseline, Failure
from ccopt.reports.formats import percent

from .commitment import deterministic_commitment
from .commitment_replay import TOLERANCE_MW, Outcomes
from .commitment_schedule import hourly_summary, unit_schedule
from .power_report import baseline, calibrated, extent, failure

BASELINE_GAP = 0.001
_MEASURED = (
    "The failure rates and the cost of following the wind are estimates, from past errors scaled "
    "to the day’s forecast. Nothing proves that the safety margin covers the true distribution."
)


def page_parts(
    m: Any, result: Result, fitted: Outcomes, held_out: Outcomes | None, time_limit: float | None
) -> dict[str, Any]:
    """For `power_report`. `fitted` is under the window's errors."""
    tested, hours, balancing = held_out or fitted, hourly_summary(m), fitted.added_cost.mean().sum()
    return {
        "alerts": lambda page: [*page.alerts, *_alerts(m, hours, tested)],
        "decision": _decision(m, hours, tested, balancing),
        "objective": result.objective - m.balancing_cost() + balancing,
        "baseline": _baseline(m, time_limit),
        "failures": lambda page: _failures(m, tested, page.failures, held_out is not None),
        "proved": _proved(m, result),
        "measured": [_MEASURED],
    }


def clock(m: Any, hour: Any) -> str:
    return f"{m.day.times[0] + pd.Timedelta(hours=hour):%H:%M}"


def _alerts(m: Any, hours: pd.DataFrame, tested: Outcomes) -> list[str]:
    alerts = []
    if len(shed := hours["shed"][hours["shed"] > TOLERANCE_MW]):
        alerts.append(
            f"The schedule sheds {shed.sum():,.1f} MWh of load, in {len(shed)} of the hours: most "
            f"at {clock(m, shed.idxmax())}, with {shed.max():,.1f} MW."
        )
    overloads = (tested.overload > 0).mean()
    if not m.day.line_limits and overloads.any():
        alerts.append(
            f"This schedule ignores the lines, and at {clock(m, overloads.idxmax())} overloads "
            f"some in {percent(overloads.max())} of outcomes. The largest overload of the day is "
            f"{tested.overload.max().max():,.1f} MW. Commit with line_limits=True."
        )
    return alerts


def _decision(m: Any, hours: pd.DataFrame, tested: Outcomes, balancing: float) -> list[Any]:
    on, wind, forecast = unit_schedule(m)["on"], hours["wind"].sum(), m.day.forecast.sum().sum()
    starts = (on.astype(int).groupby("unit").diff() > 0).sum()
    items = [
        ("Units on", f"{extent(hours['on'], f'of {len(m.units):,}')} Starts: {starts:,}."),
        ("Reserve up", extent(hours["up"])),
        ("Reserve down", extent(hours["down"])),
        (
            "Wind",
            f"{wind:z,.0f} MWh is scheduled, of a forecast of {forecast:,.0f} MWh. On "
            f"average {tested.spilled.mean().sum():z,.0f} MWh is spilled.",
        ),
        (
            "Load",
            f"{hours['shed'].sum():z,.1f} MWh is shed by plan. On average "
            f"{tested.imbalance.clip(lower=0).mean().sum():,.1f} MWh more is lost when the "
            "reserves run out.",
        ),
    ]
    text = (
        f"The expected cost is {m.energy_cost():z,.0f} $ of energy, {m.start_cost():z,.0f} for "
        f"starts, {m.reserve_cost():z,.0f} for reserves, {m.shed_cost():z,.0f} for shed load, and "
        f"{balancing:z,.0f} to follow the wind’s errors."
    )
    return [Fields(items), Paragraph(text)]


def _baseline(m: Any, time_limit: float | None) -> Baseline:
    certain = deterministic_commitment(m)
    found = solve(certain, gap=BASELINE_GAP, time_limit=time_limit, explain=False)
    definition = "the commitment of the same day with the wind at its forecast, and no reserves"
    is_optimal = found.gap is not None and found.gap < 1e-4
    return replace(baseline(definition, found, time_limit), is_optimal=is_optimal)


def _failures(
    m: Any, tested: Outcomes, general: Sequence[Failure], is_held_out: bool
) -> list[Failure]:
    """What was promised, and then the day as a whole. `general` is by chance constraint."""

    measured = partial(failure, held_out=is_held_out)

    def daily(name: str, allowed: float | None, excess: pd.DataFrame) -> list[Failure]:
        if (days := m.day.by_day(excess)).empty:
            return []
        wind = m.day.by_day(tested.wind[excess.columns]).sum(axis=1)
        return [measured(name, allowed, days.max(axis=1).to_frame(), wind)]

    name, promised = "some reserve or line limit", tested.excess
    if not m.day.line_limits:
        name, promised = "the reserve", tested.imbalance.abs()
    alone, risk = promised.drop(columns=m.joint_hours), general[0].allowed
    failures = [
        measured(
            f"{name} in the riskiest hour, {clock(m, t)},",
            risk,
            alone[[t]],
            tested.wind[t],
            among=alone.shape[1],
        )
        for t in (alone > 0).mean().nlargest(1).index
    ]
    if len(missed := alone.to_numpy()[alone > 0]):
        # The hour that fails most often need not be the one that fails by most.
        failures = [replace(failures[0], mean_excess=missed.mean(), max_excess=missed.max())]
    if failures:
        worst = max(general[: alone.shape[1]], key=lambda each: each.rate)
        failures = [calibrated(failures[0], worst, f"{name} in the riskiest hour")]
    together = daily(f"{name} in the joint hours", risk, promised[m.joint_hours])
    failures += [calibrated(own, general[-1]) for own in together]
    return failures + daily(f"{name} at some hour of the day", None, promised)


def _proved(m: Any, result: Result) -> list[str]:
    what = "the reserves and all lines hold together" if m.day.line_limits else "the reserves hold"
    joint = ", and in the joint hours all at once" * bool(m.joint_hours)
    claims = [
        "The schedule meets the model’s constraints, as checked again after the solve.",
        f"In each hour{joint}, {what} with probability {percent(1 - result.constraints[0].risk)} "
        "or more, under every distribution within a safety margin (the radius) of the samples.",
    ]
    if result.gap is None:
        return [*claims, "It is not proved to be the cheapest schedule."]
    scope = f", under the cautious “{result.method}” approximation," * (
        result.method in ("cvar", "bonferroni")
    )
    margin = f" by more than {percent(result.gap, 2)}" * (result.gap >= 1e-6)
    claims.append(
        f"No schedule of this model{scope} lowers its objective of "
        f"{result.objective:,.0f} ${margin}."
    )
    if m.day.line_limits:
        claims.append(
            "The model’s rules are cautious, so a safe schedule outside them may cost less."
        )
    return claims
