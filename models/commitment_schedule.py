"""A solved commitment as tables, and what it does under other wind."""

from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from ccopt import InputError, SampleError

from .commitment_network import placement, sources
from .wind import WindHistory

NEGLIGIBLE_MW = 1e-4


def unit_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by unit and hour: `on`, `output`, and the reserves `up` and `down`.

    A unit makes up the share `participation_up` of a shortfall of wind against its schedule, and
    gives way to the share `participation_down` of a surplus.
    """
    table = _values(m, ["on", "output", "up", "down"], "unit")
    for side in "up", "down":
        held = table[side].clip(0) * table.index.isin(m.day.near, level="unit")
        total = held.groupby("hour").transform("sum")
        table[f"participation_{side}"] = (held / total).where(total > 0, 0.0)
    return table.assign(on=table["on"] > 0.5)


def farm_schedule(m: pyo.ConcreteModel) -> pd.DataFrame:
    """A solved commitment by farm and hour: the `forecast`, the scheduled `wind`, and the `cap`
    that the farm must not exceed. On a copper plate the caps are infinite."""
    table = _values(m, ["wind", "cap"] if m.day.line_limits else ["wind"], "farm")
    table.insert(0, "forecast", m.day.forecast.T.stack().rename_axis(table.index.names))
    return table.reindex(columns=["forecast", "wind", "cap"], fill_value=np.inf)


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
            curtailed=farms["forecast"] - farms["wind"],
            cap=farms["cap"],
            shed=[float(sum(m.shed[b, t].value for b in m.loads)) for t in m.hours],
        )
    )


def replay(m: pyo.ConcreteModel, history: WindHistory | None = None) -> pd.DataFrame:
    """By hour, what a solved commitment does under the errors of `history`, or of its own window.

    The errors are scaled to each hour's forecast. Units stop at their reserves, and the loads of
    the farms' island share what is left over.

    Returns:
        The shares of outcomes in which the `reserves` run out, the `lines` are overloaded, and
        either does (`failure`). The `worst_line` is the one overloaded most often, and `overload`
        the largest on any. `unserved` and `spilled` are mean MW, and `balancing_cost` is the mean
        of what the units' moves add to the energy cost.
    """
    day, units, farms = m.day, unit_schedule(m), farm_schedule(m)
    if history is not None and not (
        isinstance(history, WindHistory) and history.capacity.index.equals(day.farms.index)
    ):
        raise InputError("Give a WindHistory of the same farms, such as system.wind.since(day).")
    if history is not None and history.errors.empty:
        raise SampleError("That history has no errors to replay. Choose a period with readings.")
    grid, placed, available = day.grid, placement(m, day), day.available(history)
    from_units, from_farms = grid.ptdf(grid.units["bus"]), grid.ptdf(day.farms)
    low, high = grid.lines[["low", "high"]].to_numpy(float).T
    rows = []
    for t in m.hours:
        unit, farm = units.xs(t, level="hour"), farms.xs(t, level="hour")
        delivered = _delivered(available[:, t], farm, day)
        shortfall = farm["wind"].sum() - delivered.sum(axis=1, keepdims=True)
        up, down = unit[["up", "down"]].to_numpy().T
        moves = np.minimum(shortfall.clip(0) * unit["participation_up"].to_numpy(), up)
        moves -= np.minimum((-shortfall).clip(0) * unit["participation_down"].to_numpy(), down)
        left = shortfall[:, 0] - moves.sum(axis=1)
        loads = day.demand[t].clip(0) * day.is_windy
        flows = grid.flows(placed @ [source.value or 0 for source in sources(m, t)] - day.demand[t])
        flows = flows + (delivered - farm["wind"].to_numpy()) @ from_farms.T + moves @ from_units.T
        flows += np.outer(left, grid.transfer_factors(loads / (loads.sum() or 1)))
        excess = np.maximum(flows - high, low - flows)
        is_short, is_over = abs(left) > NEGLIGIBLE_MW, excess > NEGLIGIBLE_MW
        output = unit["output"].to_numpy()
        added = day.running_costs(output + moves) - day.running_costs(output)
        rows.append(
            {
                "failure": (is_short | is_over.any(axis=1)).mean(),
                "reserves": is_short.mean(),
                "lines": is_over.any(axis=1).mean(),
                "worst_line": grid.lines.index[is_over.sum(0).argmax()] if is_over.any() else "",
                "overload": excess[is_over].max(initial=0),
                "unserved": (left * is_short).clip(0).mean(),
                "spilled": (available[:, t] - delivered).sum(axis=1).mean(),
                "balancing_cost": added.sum(axis=1).mean(),
            }
        )
    return pd.DataFrame(rows).rename_axis("hour")


def _delivered(available: np.ndarray, farm: pd.DataFrame, day: Any) -> np.ndarray:
    """On a copper plate, farms with wind to spare make up for the others before any unit moves."""
    if day.line_limits:
        return np.minimum(available, farm["cap"].to_numpy())
    own = np.minimum(available, farm["wind"].to_numpy())
    spare = (available - own).sum(axis=1)
    surplus = (available.sum(axis=1) - farm["forecast"].sum()).clip(0) * day.downward
    wanted = farm["wind"].sum() + surplus - own.sum(axis=1)
    share = np.divide(wanted, spare, out=np.zeros(len(spare)), where=spare > 0).clip(0, 1)
    return own + share[:, None] * (available - own)


def _values(m: pyo.ConcreteModel, names: list[str], item: str) -> pd.DataFrame:
    columns = {name: m.component(name).extract_values() for name in names}
    table = pd.DataFrame(columns, dtype=float).rename_axis([item, "hour"])
    if table.isna().any(axis=None):
        raise InputError("This commitment has no decision yet. Solve it, and check the status.")
    return table
