"""What a solved commitment does under other wind, by a power flow of each outcome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from ccopt import InputError, SampleError

from .commitment_day import DayAhead
from .commitment_schedule import farm_schedule, line_schedule, unit_schedule
from .limits import Flowgates
from .wind import WindHistory

TOLERANCE_MW = 1e-4  # A mixed-integer solver meets the limits only this closely.


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each table has a column for each hour, and all but `line_risks` a row for each error.

    Attributes:
        imbalance: The MW that the reserves leave unserved, or if negative, in surplus.
        overload: The MW by which the most overloaded line passes its limit.
        wind: The MW that all the farms could deliver.
        added_cost: What the units' moves add to the energy cost.
        line_risks: By line, the share of the errors that overload it.
    """

    imbalance: pd.DataFrame
    overload: pd.DataFrame
    spilled: pd.DataFrame
    added_cost: pd.DataFrame
    line_risks: pd.DataFrame
    wind: pd.DataFrame

    @property
    def excess(self) -> pd.DataFrame:
        """The MW by which the worst limit of either kind is missed."""
        return np.maximum(self.imbalance.abs(), self.overload)

    def by_hour(self) -> pd.DataFrame:
        risks = self.line_risks
        columns = {
            "failure": (self.excess > 0).mean(),
            "reserves": (self.imbalance != 0).mean(),
            "lines": (self.overload > 0).mean(),
            "worst_line": [risks[t].idxmax() if risks[t].any() else "" for t in risks],
            "overload": self.overload.max(),
            "unserved": self.imbalance.clip(lower=0).mean(),
            "spilled": self.spilled.mean(),
            "balancing_cost": self.added_cost.mean(),
        }
        return pd.DataFrame(columns).rename_axis("hour")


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
    return outcomes(m, history).by_hour()


def outcomes(m: pyo.ConcreteModel, history: WindHistory | None = None) -> Outcomes:
    """As `replay`, error by error."""
    day, units, farms = m.day, unit_schedule(m), farm_schedule(m)
    if history is not None and not (
        isinstance(history, WindHistory) and history.capacity.index.equals(day.farms.index)
    ):
        raise InputError("Give a WindHistory of the same farms, such as system.wind.since(day).")
    if history is not None and history.errors.empty:
        raise SampleError("That history has no errors to replay. Choose a period with readings.")
    grid, available = day.grid, day.available(history)
    scheduled = line_schedule(m)["flow"].to_numpy().reshape(-1, len(m.hours))
    from_units, from_farms = grid.ptdf(grid.units["bus"]), grid.ptdf(day.farms)
    lines = Flowgates.of(grid.lines)
    by_error, line_risks = [], []
    for t in m.hours:
        unit, farm = units.xs(t, level="hour"), farms.xs(t, level="hour")
        delivered = _delivered(available[:, t], farm, day)
        shortfall = farm["wind"].sum() - delivered.sum(axis=1, keepdims=True)
        up, down = unit[["up", "down"]].to_numpy().T
        moves = np.minimum(shortfall.clip(0) * unit["participation_up"].to_numpy(), up)
        moves -= np.minimum((-shortfall).clip(0) * unit["participation_down"].to_numpy(), down)
        left = shortfall[:, 0] - moves.sum(axis=1)
        loads = day.demand[t].clip(0) * day.is_windy
        flows = (delivered - farm["wind"].to_numpy()) @ from_farms.T + moves @ from_units.T
        flows += scheduled[:, t] + np.outer(left, grid.transfer_factors(loads / (loads.sum() or 1)))
        excess = _material(lines.excess(flows).clip(0))
        output = unit["output"].to_numpy()
        added = day.running_costs(output + moves) - day.running_costs(output)
        spilled = (available[:, t] - delivered).sum(axis=1)
        by_error.append(
            [_material(left), excess.max(axis=1, initial=0), spilled, added.sum(axis=1)]
        )
        line_risks.append((excess > 0).mean(axis=0))
    times = (history or day.history).errors.index
    imbalance, overload, spill, cost = (
        pd.DataFrame(table, times) for table in np.transpose(by_error, (1, 2, 0))
    )
    risks = pd.DataFrame(np.transpose(line_risks), grid.lines.index)
    return Outcomes(
        imbalance, overload, spill, cost, risks, pd.DataFrame(available.sum(axis=2), times)
    )


def _material(power: np.ndarray) -> np.ndarray:
    return np.where(abs(power) > TOLERANCE_MW, power, 0.0)


def _delivered(available: np.ndarray, farm: pd.DataFrame, day: DayAhead) -> np.ndarray:
    """On a copper plate, farms with wind to spare make up for the others before any unit moves."""
    if day.line_limits:
        return np.minimum(available, farm["cap"].to_numpy())
    own = np.minimum(available, farm["wind"].to_numpy())
    spare = (available - own).sum(axis=1)
    surplus = (available.sum(axis=1) - farm["forecast"].sum()).clip(0) * day.downward
    wanted = farm["wind"].sum() + surplus - own.sum(axis=1)
    share = np.divide(wanted, spare, out=np.zeros(len(spare)), where=spare > 0).clip(0, 1)
    return own + share[:, None] * (available - own)
