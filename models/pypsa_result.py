"""The result of optimising a PyPSA network: its validation by snapshot, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ccopt import InputError, Result, Validation
from ccopt.cvxpy import solve
from ccopt.reports.document import Document, Fields, Section, Table
from ccopt.reports.first_page import Baseline, Failure, FirstPage
from ccopt.reports.formats import percent
from ccopt.reports.study import first_page

from .drawings import grid_figure, schedule_figure
from .grid import abridge
from .power_report import (
    BASELINE_SECONDS,
    CERTAIN,
    DC_FLOW,
    NEGLIGIBLE_MW,
    NO_OUTAGES,
    UNSERVED,
    baseline,
    power_report,
    shares,
    span,
)
from .pypsa_errors import by_snapshot, label
from .pypsa_grid import PASSIVE
from .pypsa_model import NetworkModel

_DETERMINISTIC = "PyPSA's own optimum for this network, with the forecasts taken as certain"
_UNDER_ERRORS = [
    "The risk is that of each snapshot by itself: some snapshot fails more often.",
    "Storage and links keep their schedules, and hold no reserve.",
    "Energy budgets, global constraints and added constraints hold for the schedule only.",
    UNSERVED,
]
_CAPS = "The caps on output were chosen first. A bound on the cost holds for these caps only."


@dataclass(eq=False)
class Outline:
    """What a result keeps of its network, which the user may change afterwards.

    Attributes:
        certain: PyPSA's own model, and `baseline` its optimum once that is asked for.
        errors: The user's samples, before any cap: a table for each of their distinct sets.
        ceilings: By snapshot with errors, and then by name: the error at which a cap is reached.
        supply: By snapshot and carrier.
        totals: By snapshot: the `load`, the reserves, and what is `curtailed` of uncertain output.
        branches: Their buses, and their highest `loading`.
    """

    name: str
    size: str
    snapshots: pd.Index
    certain: cp.Problem
    errors: list[pd.DataFrame]
    baseline: Baseline | None = None
    ceilings: dict[Any, pd.Series] = field(default_factory=dict)
    supply: pd.DataFrame = field(default_factory=pd.DataFrame)
    totals: pd.DataFrame = field(default_factory=pd.DataFrame)
    branches: pd.DataFrame = field(default_factory=pd.DataFrame)
    drawing: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, network: Any, model: NetworkModel, tables: list[pd.DataFrame], *, is_solved: bool
    ) -> "Outline":
        host, parts, c = model.host, model.parts, network.c
        x = host.variable(host.lower, host.upper)
        certain = cp.Problem(cp.Minimize(host.cost(x)), host.constraints(x))
        errors = [*{id(table): table for table in tables if table.size}.values()]
        size = f"Buses: {len(c.buses.names):,}. Generators: {len(c.generators.names):,}."
        outline = cls(network.name or "the network", size, network.snapshots, certain, errors)
        if not is_solved or network.has_scenarios:
            return outline
        snapshots = host.snapshots
        outline.supply = _supply(network, snapshots)
        outline.branches = pd.concat([_branches(network, kind, snapshots) for kind in PASSIVE])
        outline.totals = pd.DataFrame({"load": -_injections(c.loads, snapshots).sum(axis=1)})
        ends = c.links.static[["bus0", "bus1"]].set_axis(["from_bus", "to_bus"], axis=1)
        outline.drawing = {
            "positions": c.buses.static[["x", "y"]].copy(),
            "dc_lines": ends[
                c.links.static["active"] & ends.isin(c.buses.static.index).all(axis=1)
            ],
        }
        if parts.empty:
            return outline
        for t, own in parts.set_index("name").groupby("t"):
            outline.ceilings[snapshots[t]] = own["cap"] - own["forecast"]
        for name in "reserve_up", "reserve_down":
            outline.totals[name] = c.generators.dynamic[name].loc[snapshots].sum(axis=1)
        farms = parts[parts["column"] >= 0]
        curtailed = farms["forecast"] - np.asarray(model.x.value)[farms["column"]]
        outline.totals["curtailed"] = np.bincount(farms["t"], curtailed.clip(0), len(snapshots))
        outline.drawing["farms"] = farms["bus"].unique()
        return outline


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
        if any(np.isfinite(ceiling).any() for ceiling in outline.ceilings.values()):
            omissions.append(_CAPS)
        parts: dict[str, Any] = {"inputs": inputs, "leaves_out": leaves_out, "command": command}
        if held_out is not None:
            new = {label(snapshot): table for snapshot, table in self._capped(held_out).items()}
            tested = first_page(self.study(calibrate=False, held_out=new))
            parts["failures"] = self._riskiest(tested, [*new.values()])
        elif outline.ceilings:
            fitted = [own.samples.values for own in self.study(calibrate=False).constraints]
            parts["failures"] = lambda page: self._riskiest(page, fitted)
        if outline.ceilings:
            parts["baseline"] = outline.baseline or self.deterministic()
        if not outline.totals.empty:
            parts["decision"] = [_decision(outline)]
            parts["sections"] = [Section("The schedule", self._schedule())]
        if outline.errors:
            parts["samples"] = {"the errors": pd.concat(outline.errors).fillna(0).to_numpy()}
        title = f"Dispatch of {outline.name}"
        return power_report(
            self, title, outline.size, omissions=omissions, calibrate=calibrate, path=path, **parts
        )

    def _riskiest(self, page: FirstPage, samples: list[Any]) -> list[Failure]:
        t = int(np.argmax([failure.rate for failure in page.failures]))
        return [_in_mw(page.failures[t], self.constraints[t], samples[t])]

    def _capped(self, errors: Any) -> dict[Any, pd.DataFrame]:
        if not (ceilings := self._outline.ceilings):
            raise InputError(
                "There is nothing to validate: the solve had no errors or no decision."
            )
        capped = {}
        tables = by_snapshot(errors, pd.Index([*ceilings]), self._outline.snapshots, "errors")
        for (snapshot, ceiling), table in zip(ceilings.items(), tables, strict=True):
            names = table.columns.map(str) if isinstance(table, pd.DataFrame) else []
            if not set(ceiling.index) <= set(names):
                raise InputError(
                    f"The errors at {label(snapshot)} must be a DataFrame with the columns "
                    f"{abridge(ceiling.index)}."
                )
            numbers = table.set_axis(names, axis=1)[ceiling.index]
            capped[snapshot] = numbers.apply(pd.to_numeric, errors="coerce").clip(
                None, ceiling, axis=1
            )
        return capped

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
            (time, *(round(mw, 2) for mw in row), failing.get(time, "no errors"))
            for time, row in zip(times, totals.to_numpy(), strict=True)
        ]
        columns = [
            "Snapshot",
            *totals.columns.str.replace("_", " ").str.capitalize(),
            "Samples that fail",
        ]
        return [*blocks, Table("By snapshot, in MW", columns, rows)]


def _injections(component: Any, snapshots: pd.Index) -> pd.DataFrame:
    static = component.static[component.static["active"]]
    power = component.dynamic["p"].reindex(index=snapshots, columns=static.index, fill_value=0.0)
    return power * static["sign"]


def _supply(network: Any, snapshots: pd.Index) -> pd.DataFrame:
    tables = []
    for component in network.c.generators, network.c.storage_units, network.c.stores:
        power = _injections(component, snapshots)
        carriers = component.static["carrier"][power.columns]
        tables.append(power.set_axis(carriers.mask(carriers == "", power.columns), axis=1))
    return pd.concat(tables, axis=1).T.groupby(level=0, sort=False).sum().T


def _branches(network: Any, kind: str, snapshots: pd.Index) -> pd.DataFrame:
    static = network.c[kind].static.query("active")
    flow = network.c[kind].dynamic["p0"].reindex(index=snapshots, columns=static.index)
    limit = network.get_switchable_as_dense(kind, "s_max_pu", snapshots) * static["s_nom_opt"]
    loading = (flow.abs() / limit[static.index]).max()
    table = pd.DataFrame({"from_bus": static["bus0"], "to_bus": static["bus1"], "loading": loading})
    return table.set_axis([f"{kind} {name}" for name in static.index])


def _decision(outline: Outline) -> Fields:
    totals = outline.totals
    times = " to ".join(dict.fromkeys(label(snapshot) for snapshot in totals.index[[0, -1]]))
    items = [
        ("Snapshots", f"{len(totals):,}: {times}."),
        ("Mean supply", shares(outline.supply.mean(), "source")),
    ]
    if outline.ceilings:
        items += [
            ("Reserve up", span(totals["reserve_up"])),
            ("Reserve down", span(totals["reserve_down"])),
            ("Forecast curtailed", span(totals["curtailed"])),
        ]
    return Fields(items)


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
