"""The result of optimising a PyPSA network: its validation by snapshot, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, Result, Validation
from ccopt.cvxpy import solve
from ccopt.reports.document import Document, Fields, Section, Table
from ccopt.reports.first_page import Baseline, Failure, FirstPage
from ccopt.reports.formats import percent, shorten
from ccopt.reports.study import first_page

from .drawings import grid_figure, schedule_figure
from .grid import NEGLIGIBLE_MW, abridge
from .power_report import (
    BASELINE_SECONDS,
    CERTAIN,
    DC_FLOW,
    NAMED,
    NO_OUTAGES,
    UNSERVED,
    baseline,
    between,
    extent,
    mw,
    power_report,
    shares,
)
from .pypsa_errors import by_snapshot, label
from .pypsa_outline import Outline
from .wind import METER_TOLERANCE

_DETERMINISTIC = "PyPSA's own optimum for this network, with the forecasts taken as certain"
_UNDER_ERRORS = [
    "The risk is that of each snapshot by itself: some snapshot fails more often.",
    "Storage and links keep their schedules, and hold no reserve.",
    "Energy budgets, global constraints and added constraints hold for the schedule only.",
    UNSERVED,
]
_CAPS = "That takes the caps on output, or their absence, as given: other caps may cost less."


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult(Result):
    """A `Result` with a constraint, `result[snapshot]`, for each snapshot that has errors."""

    _outline: Outline = field(repr=False, kw_only=True)

    def __getitem__(self, constraint: Any) -> Any:
        is_snapshot = isinstance(constraint, pd.Timestamp | tuple | int | np.integer)
        return super().__getitem__(label(constraint) if is_snapshot else constraint)

    def validate(self, errors: Any, **options: Any) -> dict[Any, Validation]:
        """By snapshot, how often the limits fail on new errors, which are given as to `optimize`.

        The options are those of `result[snapshot].validate`.
        """
        return {
            snapshot: self[label(snapshot)].validate(table, **options)
            for snapshot, table in self._capped(errors).items()
        }

    def deterministic(self, *, time_limit: float | None = BASELINE_SECONDS) -> Baseline:
        """PyPSA's own optimum, without errors. It is kept for the report."""
        found = solve(self._outline.certain, time_limit=time_limit, explain=False)
        self._outline.baseline = baseline(_DETERMINISTIC, found, time_limit)
        return self._outline.baseline

    def report(
        self,
        path: str | PathLike[str] | None = None,
        *,
        held_out: Any = None,
        inputs: Any = (),
        leaves_out: Sequence[str] = (),
        command: str | None = None,
        calibrate: bool = True,
    ) -> Document:
        """As `Result.report`, with the schedule and the grid. `held_out` is like `errors`."""
        outline = self._outline
        omissions = [DC_FLOW, NO_OUTAGES, *(_UNDER_ERRORS if self.constraints else [CERTAIN])]
        parts: dict[str, Any] = {"inputs": inputs, "leaves_out": leaves_out, "command": command}
        samples = {"the errors": outline.errors}
        tables = {"samples": outline.fitted}
        if outline.has_caps and self.bound is not None:
            parts["proved"] = lambda page: [*page.proved, _CAPS]
        if held_out is not None:
            tables["held-out samples"] = given = self._given(held_out)
            samples["the held-out errors"] = [*{id(own): own for own in given.values()}.values()]
            new = {label(snapshot): table for snapshot, table in self._capped(held_out).items()}
            tested = first_page(self.study(calibrate=False, held_out=new))
            parts["failures"] = self._riskiest(tested, [*new.values()])
        elif outline.parts:
            fitted = [own.samples.values for own in self.study(calibrate=False).constraints]
            parts["failures"] = lambda page: self._riskiest(page, fitted)
        if outline.parts:
            parts["baseline"] = outline.baseline or self.deterministic()
        if not outline.totals.empty:
            parts["decision"] = [_decision(outline)]
            parts["sections"] = [Section("The schedule", self._schedule())]
        if outline.errors:
            parts["samples"] = {
                name: pd.concat(own).fillna(0).to_numpy() for name, own in samples.items()
            }
        if impossible := [text for item in tables.items() for text in _impossible(outline, *item)]:
            parts["alerts"] = lambda page: [*page.alerts, *impossible]
        title = f"Dispatch of {outline.name}"
        return power_report(
            self, title, outline.size, omissions=omissions, calibrate=calibrate, path=path, **parts
        )

    def _riskiest(self, page: FirstPage, samples: list[Any]) -> list[Failure]:
        t = int(np.argmax([failure.rate for failure in page.failures]))
        return [_in_mw(page.failures[t], self.constraints[t], samples[t])]

    def _given(self, errors: Any) -> dict[Any, pd.DataFrame]:
        """By snapshot, the columns that count, as numbers. Snapshots may share one table."""
        if not (parts := self._outline.parts):
            raise InputError(
                "There is nothing to validate: the solve had no errors or no decision."
            )
        given, distinct = {}, {}
        tables = by_snapshot(errors, pd.Index([*parts]), self._outline.snapshots, "errors")
        for (snapshot, own), table in zip(parts.items(), tables, strict=True):
            names = table.columns.map(str) if isinstance(table, pd.DataFrame) else pd.Index([])
            if not set(own.index) <= set(names):
                raise InputError(
                    f"The errors at {label(snapshot)} must be a DataFrame with the columns "
                    f"{abridge(own.index)}."
                )
            if (key := (id(table), *own.index)) not in distinct:
                numbers = table.set_axis(names, axis=1).loc[:, names.isin(own.index)]
                distinct[key] = numbers.apply(pd.to_numeric, errors="coerce")
            given[snapshot] = distinct[key]
        return given

    def _capped(self, errors: Any) -> dict[Any, pd.DataFrame]:
        given = self._given(errors)
        return {
            snapshot: given[snapshot][own.index].clip(None, own["cap"] - own["forecast"], axis=1)
            for snapshot, own in self._outline.parts.items()
        }

    def _schedule(self) -> list[Any]:
        outline, totals = self._outline, self._outline.totals
        times = [label(snapshot) for snapshot in totals.index]
        blocks: list[Any] = []
        if len(totals) > 1:
            is_timed = isinstance(totals.index, pd.DatetimeIndex)
            supply = outline.supply if is_timed else outline.supply.set_axis(times)
            blocks.append(
                schedule_figure(supply, {"Load": totals["load"]}, title="Supply by carrier")
            )
        risks: dict[str, float] = {}
        for constraint in self.constraints:
            for row, own in (constraint.by_row or {}).items():
                if row.startswith("flow"):
                    branch = row.partition("[")[2][:-1].removesuffix(" angle")
                    risks[branch] = max(risks.get(branch, 0.0), own.empirical_risk)
        lines = outline.branches.assign(
            risk=outline.branches.index.map(lambda b: risks.get(b, 0.0))
        )
        if len(lines) or len(outline.drawing["dc_lines"]):
            blocks.append(grid_figure(outline.drawing["positions"].index, lines, **outline.drawing))
        failing = {c.name: percent(c.empirical_risk) for c in self.constraints}
        rows = [
            (time, *(round(power, 2) for power in row), failing.get(time, "no errors"))
            for time, row in zip(times, totals.to_numpy(), strict=True)
        ]
        columns = [
            "Snapshot",
            *totals.columns.str.replace("_", " ").str.capitalize(),
            "Samples that fail",
        ]
        blocks.append(Table("By snapshot, in MW", columns, rows))
        if len(outline.capacities) > NAMED:
            sizes = [*outline.capacities.round(2).itertuples(name=None)]
            blocks.append(Table("Capacities", ("Component", "Before", "Chosen", "Unit"), sizes))
        return blocks


def _decision(outline: Outline) -> Fields:
    totals = outline.totals
    times = " to ".join(dict.fromkeys(label(snapshot) for snapshot in totals.index[[0, -1]]))
    items = [
        ("Snapshots", f"{len(totals):,}: {times}."),
        ("Mean supply", shares(outline.supply.mean(), "source")),
    ]
    if outline.parts:
        items += [
            ("Reserve up", extent(totals["reserve_up"])),
            ("Reserve down", extent(totals["reserve_down"])),
            ("Forecast curtailed", extent(totals["curtailed"])),
        ]
        if caps := _caps(outline):
            items.append(("Caps in MW", caps))
    if len(outline.capacities):
        items.append(("Capacity chosen", _capacities(outline.capacities)))
    return Fields(items)


def _listed(entries: list[str]) -> str:
    rest = len(entries) - NAMED
    return f"{'; '.join(entries[:NAMED])}{f'; and {rest:,} more' * (rest > 0)}."


def _caps(outline: Outline) -> str:
    caps = pd.concat([own["cap"] for own in outline.parts.values()])
    entries = [
        f"{shorten(str(name), 40)} at {between(own)}"
        for name, own in caps[np.isfinite(caps)].groupby(level=0, sort=False)
    ]
    return _listed(entries) if entries else ""


def _capacities(capacities: pd.DataFrame) -> str:
    """The largest changes first."""
    changes = (capacities["chosen"] - capacities["before"]).abs().sort_values(ascending=False)
    return _listed(
        [
            f"{shorten(str(name), 40)} at {mw(own['chosen'])} {own['unit']}, "
            f"from {mw(own['before'])}"
            for name, own in capacities.loc[changes.index].iterrows()
        ]
    )


def _impossible(outline: Outline, kind: str, tables: dict[Any, pd.DataFrame]) -> list[str]:
    """An alert, if errors take a generator further beyond its range than a meter could."""
    shares: dict[Any, float] = {}
    names: dict[str, None] = {}
    for snapshot, table in tables.items():
        farms = outline.parts[snapshot].query("column >= 0")
        wind = table[farms.index] + farms["forecast"]
        slack = METER_TOLERANCE * farms["capacity"].fillna(wind.max().clip(farms["forecast"]))
        beyond = np.fmax(-wind, wind - farms["capacity"])
        if len(wrong := farms.index[beyond.max() > slack]):
            shares[snapshot] = (beyond[wrong] > NEGLIGIBLE_MW).any(axis=1).mean()
            names |= dict.fromkeys(wrong)
    if not names:
        return []
    worst = max(shares, key=shares.__getitem__)
    return [
        f"The errors do not fit the forecast: they take {abridge(names)} below 0 MW or above "
        f"p_nom, in {percent(shares[worst])} of the {kind} at {label(worst)}. The figures count "
        "such output as if it could happen, and it need not count as a failure. Correct the errors."
    ]


def _in_mw(failure: Failure, limits: Any, samples: Any) -> Failure:
    """The reserves' rows fail all at once, each by its share: so their excesses are added up."""
    kind = "some" if limits.joint else "the riskiest"
    name = f"{kind} reserve or line limit in the riskiest snapshot, {limits.name},"
    failure = replace(failure, name=name, unit="MW")
    event = limits.event
    excess = (np.asarray(samples) @ np.asarray(event.A).T - event.b).clip(0)
    is_reserve = np.char.startswith(list(event.names), "reserve")
    worst = np.maximum(excess[:, is_reserve].sum(axis=1), excess.max(axis=1))
    if not limits.joint or not len(worst := worst[worst > NEGLIGIBLE_MW]):
        return failure
    return replace(
        failure, mean_excess=float(worst.mean()), max_excess=float(worst.max()), row=None
    )
