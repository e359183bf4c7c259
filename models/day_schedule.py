"""A solved day, as labelled tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, Result
from ccopt.reports.document import Document

from .day_data import Day
from .day_operation import DayOperation, Replay
from .day_page import TABLES, day_report
from .day_problem import DayProblem
from .day_study import DayStudy
from .grid import abridge
from .limits import Flowgates
from .schedule import Schedule


@dataclass(frozen=True, eq=False, repr=False)
class DaySchedule:
    """Power is in MW, energy in MWh, and costs in $ for all the steps together.

    A farm delivers its `share` of the wind, up to its `cap`. An island's *signal* is what its farms
    then deliver beyond their schedule, clipped to its band. Each unit and battery produces
    `output - participation * signal - recovery * previous signal`.

    Each table is by time first. Without a decision the tables are empty, and the costs NaN.

    Attributes:
        result: How the solve ended. With piecewise-linear costs its objective is a little below
            `expected_cost`.
        message: The same, with the outages that were left out.
        energy_cost, reserve_cost, balancing_cost, spill_cost: As in a `Schedule`.
        at_forecast: The result of the deterministic day.
        steps: The totals `load`, `wind`, `spilled` (on average), `discharge`, `stored`, `up` and
            `down`; the `radius`; and `worst_case_risk`, which bounds the step's risk in its ball.
        units: `island`, `output`, the reserves `up` and `down`, `participation` and `recovery`.
        storage: The same, where `output` is the discharge. At the end of the step it holds
            `stored` if the wind meets its forecast, and between `lowest` and `highest` if not.
        farms: `island`, `forecast`, `scheduled`, `share`, `cap`, and the mean that is `spilled`.
        bands: By island, the `low` and `high` ends of the signal.
        buses: `load`, and the nodal `price` in $/MWh, which takes the safe sets as fixed.
        lines: `flow`, `limit`, `loading`, and `risk`: the share of samples that overload it.
        dc_lines: The `flow` that leaves `from_bus`.
        outages: Those that are `left_out` in a step, and why.
        alone: Each step's own dispatch, which certified its safe set and found its radius.
    """

    day: Day
    result: Result
    message: str
    energy_cost: float = np.nan
    reserve_cost: float = np.nan
    balancing_cost: float = np.nan
    spill_cost: float = np.nan
    at_forecast: Result | None = None
    steps: pd.DataFrame = field(default_factory=pd.DataFrame)
    units: pd.DataFrame = field(default_factory=pd.DataFrame)
    storage: pd.DataFrame = field(default_factory=pd.DataFrame)
    farms: pd.DataFrame = field(default_factory=pd.DataFrame)
    bands: pd.DataFrame = field(default_factory=pd.DataFrame)
    buses: pd.DataFrame = field(default_factory=pd.DataFrame)
    lines: pd.DataFrame = field(default_factory=pd.DataFrame)
    dc_lines: pd.DataFrame = field(default_factory=pd.DataFrame)
    outages: pd.DataFrame = field(default_factory=pd.DataFrame)
    alone: Sequence[Schedule] = ()
    _operation: DayOperation | None = None

    @property
    def expected_cost(self) -> float:
        return self.energy_cost + self.reserve_cost + self.balancing_cost + self.spill_cost

    @property
    def is_uncertain(self) -> bool:
        return self._operation is not None

    def replay(self, errors: Any) -> Replay:
        """Operate the day under each run of errors: runs by steps by farms."""
        if self._operation is None:
            raise InputError(
                "There is nothing to replay: the day is deterministic or has no decision."
            )
        return self._operation.replay(errors)

    def report(
        self, path: Any = None, *, study: DayStudy | None = None, **options: Any
    ) -> Document:
        """The report, saved at `path` if that is given.

        Args:
            study: Its held-out runs test the day, and its notes are listed.
            options: `held_out` runs of your own; and `inputs`, `leaves_out` and `command`, as in
                `Result.report`.
        """
        fitted = None if self._operation is None else self._operation.wind.errors
        return day_report(self, fitted, study, path=path, **options)

    def __repr__(self) -> str:
        status = self.result.status
        if self.result.objective is None:
            return f"DaySchedule({status}: {self.message})"
        return f"DaySchedule({status}: {self.expected_cost:,.2f} $; tables: {', '.join(TABLES)})"


def read_day_schedule(
    problem: DayProblem, result: Result, at_forecast: Result, alone: Sequence[Schedule]
) -> DaySchedule:
    """The tables of a day that has just been solved."""
    day, wind, network = problem.day, problem.wind, problem.network
    grid, hours, output = day.grid, day.step_hours, problem.output.value

    def table(fixed: pd.DataFrame, **by_step: Any) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([day.times, fixed.index])
        shape = len(day), len(fixed)
        columns = {name: np.broadcast_to(v, shape).ravel() for name, v in by_step.items()}
        return (
            fixed.iloc[np.tile(np.arange(len(fixed)), len(day))].set_axis(index).assign(**columns)
        )

    def placed(buses: pd.Series, name: str) -> pd.DataFrame:
        islands = grid.islands_of(buses, name)
        return pd.DataFrame({"bus": buses.astype(grid.load.index.dtype), "island": islands})

    shares = problem.share.value @ wind.groups if len(wind.groups) else wind.forecast
    scheduled, dc_flow = shares * wind.scheduled, getattr(network.dc_flow, "value", network.dc_flow)
    transfer_cost = hours * problem.dc_curves.each(dc_flow)
    energy_cost = hours * problem.curves.each(output).sum() + transfer_cost.sum()
    farms = placed(wind.buses, "Farm").rename_axis("farm")
    policy = dict.fromkeys(["up", "down", "participation", "recovery"], np.zeros(output.shape))
    power = problem.solved_power()
    stored, (lowest, highest) = problem.batteries.stored(power), problem.solved_levels()
    spilled, bands, operation = wind.forecast - scheduled, pd.DataFrame(), None
    risk: Any = np.nan
    reserve_cost = balancing_cost = 0.0
    if wind.errors is not None:
        operation = DayOperation.of(problem, transfer_cost)
        policy, (low, high) = operation.policy(), operation.delivered_band()
        islands = pd.Index(np.unique(farms["island"]), name="island")
        bands = table(pd.DataFrame(index=islands), low=low, high=high)
        spilled = spilled + (wind.errors - shares * wind.capped(wind.errors)).mean(axis=0)
        reserve_cost, risk = float(operation.reserve_costs.sum()), operation.line_risks(wind.errors)
        balancing_cost = operation.balancing_cost(wind.errors)
    units, is_battery = placed(grid.units["bus"], "Unit"), day.is_battery
    policy = {"output": output, **policy}
    of_units, of_storage = (
        {k: v[:, own] for k, v in policy.items()} for own in (~is_battery, is_battery)
    )
    flow = network.flow.value
    limit = Flowgates.of(grid.lines).limits_for(flow)
    caps = np.where(shares > 0, [step.caps for step in wind.steps], 0) * shares
    totals = {"load": day.load.to_numpy(), "wind": scheduled, "spilled": spilled}
    totals |= {"discharge": power, "stored": stored, "up": policy["up"], "down": policy["down"]}
    steps = pd.DataFrame({name: values.sum(axis=1) for name, values in totals.items()}, day.times)
    if operation is not None:
        steps["radius"] = [step.result["limits"].radius for step in alone]
        steps["worst_case_risk"] = [step.result["limits"].worst_case_risk for step in alone]
    ends = ["from_bus", "to_bus"]
    outages = _left_out(alone, day.times)
    return DaySchedule(
        day=day,
        result=result,
        message=result.message + _named(outages, len(day)),
        energy_cost=float(energy_cost),
        reserve_cost=reserve_cost,
        balancing_cost=balancing_cost,
        spill_cost=float(wind.spill_price * hours * spilled.sum()),
        at_forecast=at_forecast,
        steps=steps,
        units=table(units[~is_battery].rename_axis("unit"), **of_units),
        storage=table(
            units[is_battery].rename_axis("storage"),
            **of_storage,
            stored=stored,
            lowest=lowest,
            highest=highest,
        ),
        farms=table(
            farms,
            forecast=wind.forecast,
            scheduled=scheduled,
            share=shares,
            cap=caps,
            spilled=spilled,
        ),
        bands=bands,
        buses=table(
            pd.DataFrame(index=grid.load.index.rename("bus")),
            load=day.load.to_numpy(),
            price=problem.solved_prices(),
        ),
        lines=table(
            grid.lines[ends],
            flow=flow,
            limit=limit,
            loading=abs(flow) / limit.clip(1e-9),
            risk=risk,
        ),
        dc_lines=table(grid.dc_lines[ends], flow=dc_flow),
        outages=outages,
        alone=alone,
        _operation=operation,
    )


def _left_out(alone: Sequence[Schedule], times: pd.Index) -> pd.DataFrame:
    if not alone:
        return pd.DataFrame(columns=["left_out"])
    table = pd.concat([step.outages[["left_out"]] for step in alone], keys=times)
    return table[table["left_out"] != ""].rename_axis(["time", "outage"])


def _named(outages: pd.DataFrame, steps: int) -> str:
    if outages.empty:
        return ""
    counts = outages.groupby(["left_out", "outage"], sort=False).size()
    names = counts.index.get_level_values("outage") + [
        f" in {count} of {steps} steps" * (count < steps) for count in counts
    ]
    groups = pd.Series(names, counts.index).groupby("left_out", sort=False)
    return f" Outages left out: {'; '.join(f'{abridge(own)} ({why})' for why, own in groups)}."
