"""What follows the first page of a day's report: the schedule, storage, lines and risks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ccopt.reports.document import Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.formats import percent, shorten

from .day_operation import Replay
from .drawings import grid_figure, schedule_figure
from .grid import top_marginal_costs
from .power_report import SPILLED, between

if TYPE_CHECKING:
    from .day_schedule import DaySchedule

_BATTERIES_DRAWN, _LAYERS, _UNITS_SHOWN = 3, 6, 12
_POLICY = (
    "Each farm delivers its share of the wind, up to its cap. The signal is what the farms then "
    "deliver beyond their schedule, cut to the band that the reserves cover. Each unit and battery "
    "produces its scheduled output, less its participation times the signal, less its recovery "
    "times the signal of the step before. The JSON format has all of these, by step."
)


def schedule_section(schedule: "DaySchedule") -> Section:
    steps = schedule.steps
    supply = _by_cost(schedule).assign(Wind=steps["wind"], Storage=steps["discharge"])
    columns = ["load", *["wind", "spilled"] * bool(len(schedule.farms))]
    columns += ["discharge", "stored"] * bool(len(schedule.storage))
    table = steps[columns + ["up", "down"] * schedule.is_uncertain]
    prices = by_step(schedule.buses, "price")
    table = table.assign(**{"least price": prices.min(axis=1), "top price": prices.max(axis=1)})
    table = table.rename(columns={"up": "reserve up", "down": "reserve down"})
    blocks: list[Any] = [
        schedule_figure(supply, {"Load": steps["load"]}),
        _table(schedule, "By step (MW, MWh stored, $/MWh)", table.round(2)),
        *[Paragraph(SPILLED)] * bool(len(schedule.farms)),
        _units(schedule),
        Paragraph(f"The solve ended as “{schedule.result.status}”. {schedule.message}"),
    ]
    return Section("The schedule", blocks + [Paragraph(_POLICY)] * schedule.is_uncertain)


def _by_cost(schedule: "DaySchedule") -> pd.DataFrame:
    """The units' output in merit order. Many are put in layers of about equal energy."""
    output = by_step(schedule.units, "output")
    energy = output.abs().sum()
    costs = (
        top_marginal_costs(schedule.day.grid)[energy.index[energy > 1e-6]].round(1).sort_values()
    )
    if len(costs) <= _LAYERS:
        return output[costs.index].rename(columns=lambda unit: f"Unit {shorten(str(unit), 24)}")
    so_far = energy[costs.index].groupby(costs).sum().cumsum()
    layers = costs.map(np.ceil(_LAYERS * so_far / so_far.iloc[-1]))
    tops = costs.groupby(layers).transform("max")
    return output[costs.index].T.groupby(tops).sum().T.rename(columns="Up to {:zg} $/MWh".format)


def _units(schedule: "DaySchedule") -> Table:
    own, hours = schedule.units.groupby(level=1, sort=False), schedule.day.step_hours
    table = own["output"].agg(energy="sum", least="min", most="max")
    table["energy"] *= hours
    if schedule.is_uncertain:
        table[["mean reserve up", "mean reserve down"]] = own[["up", "down"]].mean()
    caption = f"The {_UNITS_SHOWN} largest of {len(table):,} units" * (len(table) > _UNITS_SHOWN)
    table = table.nlargest(_UNITS_SHOWN, "energy").round(2)
    return Table.from_frame(f"{caption or 'Units'} (MWh, MW)", table)


def storage_sections(schedule: "DaySchedule") -> list[Section]:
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
        caption = f"It is scheduled to hold {between(stored)} MWh."
        if schedule.is_uncertain:
            caption += f" Any wind keeps it within the band, at {between([low, high])} MWh."
        series = [Series("Scheduled", ends, stored, low=low, high=high)]
        marks = [Mark("Full", "y", battery["energy"]), Mark("Minimum", "y", battery["minimum"])]
        title = f"Charge of {shorten(str(name), 40)}"
        blocks.append(Figure(title, caption, "After the step", "MWh", series, marks, ticks=ticks))
    table = day.storage[["bus", "power", "energy", "initial", "final"]].astype({"bus": str})
    table = table.rename(columns={"final": "least final"})
    table["scheduled final"] = by_step(schedule.storage, "stored").iloc[-1].round(2)
    table["round trip"] = day.storage.filter(like="efficiency").prod(axis=1).map(percent)
    return [Section("Storage", [Table.from_frame("Batteries (MW, MWh)", table), *blocks])]


def lines_section(schedule: "DaySchedule") -> Section:
    grid = schedule.day.grid
    if not len(grid.lines):
        return Section("Line loading", [Paragraph("The grid has no AC line.")])
    worst = schedule.lines.groupby(level=1, sort=False).max()
    others: Any = {"farms": schedule.farms["bus"].unique(), "dc_lines": grid.dc_lines}
    title = "The grid, with each line in its worst step"
    return Section("Line loading", [grid_figure(grid.load.index, worst, **others, title=title)])


def risk_section(schedule: "DaySchedule", seen: Replay, held_out: Replay | None) -> Section:
    rates = {
        "worst case, at most": schedule.steps["worst_case_risk"],
        "in-sample": seen.failed.mean(),
    }
    if held_out is not None:
        rates[f"held out, of {len(held_out.failed):,}"] = held_out.failed.mean()
    table = pd.DataFrame(rates).map(percent)
    table.insert(0, "radius (MW)", schedule.steps["radius"])
    return Section("Risk by step", [_table(schedule, "How often some limit fails", table)])


def by_step(table: pd.DataFrame, column: str) -> pd.DataFrame:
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
