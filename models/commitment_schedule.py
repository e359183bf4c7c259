"""A solved commitment as tables."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from ccopt import InputError

from .commitment_network import placement, sources
from .limits import Flowgates


def unit_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by unit and hour: `on`, `output`, and the reserves `up` and `down`.

    A unit makes up the share `participation_up` of a shortfall of wind against its schedule, and
    gives way to the share `participation_down` of a surplus.
    """
    table = _values(m, ["on", "output", "up", "down"], "unit")
    for side in "up", "down":
        held = table[side].clip(0) * table.index.isin(m.day.providers, level="unit")
        total = held.groupby("hour").transform("sum")
        table[f"participation_{side}"] = (held / total).where(total > 0, 0.0)
    return table.assign(on=table["on"] > 0.5)


def farm_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by farm and hour: the `forecast`, the scheduled `wind`, the `cap` that
    the farm must not exceed, and the `floor` down to which the lines are sure to hold. On a copper
    plate the caps are infinite, and the floors 0."""
    if m.component("cap") is None:
        table = _values(m, ["wind"], "farm").assign(cap=np.inf, floor=0.0)
    else:
        table = _values(m, ["wind", "cap", "floor"], "farm")
    table.insert(0, "forecast", m.day.forecast.T.stack().rename_axis(table.index.names))
    return table


def load_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by bus and hour: the `load`, how much of it is `shed`, and the sun and
    water that are used there, as `renewable`."""
    _values(m, ["output"], "unit")
    table = m.day.load.T.stack().rename_axis(["bus", "hour"]).to_frame("load")
    for name in "shed", "renewable":
        values = m.component(name).extract_values()
        table[name] = [float(values.get(key) or 0) for key in table.index]
    return table


def hourly_summary(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by hour: the units on and their totals, the scheduled `wind`, the rest of
    its forecast as `curtailed`, the farms' `cap`, and the load that is `shed`."""
    farms = farm_schedule(m).groupby("hour").sum()
    return (
        unit_schedule(m)[["on", "output", "up", "down"]]
        .groupby("hour")
        .sum()
        .assign(
            wind=farms["wind"],
            curtailed=(farms["forecast"] - farms["wind"]).clip(0),
            cap=farms["cap"],
            shed=load_schedule(m)["shed"].groupby("hour").sum(),
        )
    )


def line_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by line and hour: the scheduled `flow`, and its `loading` as a share of
    the limit in its direction."""
    _values(m, ["output"], "unit")
    day, placed = m.day, placement(m, m.day)
    injections = (placed @ [each.value or 0 for each in sources(m, t)] for t in m.hours)
    flows = np.column_stack([day.grid.flows(net) for net in np.array([*injections]) - day.demand])
    lines = day.grid.lines
    limits = Flowgates.of(lines).limits_for(flows.T).T
    loading = np.divide(abs(flows), limits, out=np.full(flows.shape, np.nan), where=limits > 0)
    index = pd.MultiIndex.from_product([lines.index, m.hours], names=["line", "hour"])
    return pd.DataFrame({"flow": flows.ravel(), "loading": loading.ravel()}, index)


def _values(m: pyo.ConcreteModel, names: list[str], item: str) -> pd.DataFrame:
    columns = {name: m.component(name).extract_values() for name in names}
    table = pd.DataFrame(columns, dtype=float).rename_axis([item, "hour"])
    if table.isna().any(axis=None):
        raise InputError("This commitment has no decision yet. Solve it, and check the status.")
    return table
