"""How a solved dispatch is operated: what it costs and which limits break, under any errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import ccopt

from .costs import CostCurves
from .farms import CappedFarms, by_farm
from .grid import NEGLIGIBLE_MW, Floats
from .limits import Flowgates
from .outages import Flows, Outages, overloads


@dataclass(frozen=True, eq=False)
class Operation:
    """`moves` and `flows` work on what the caps let through, less what is scheduled.

    Attributes:
        shares: By farm, the part of its capped wind that it delivers.
        moves: Units by farms: the change in output per MW of error.
        fixed_cost: Of the reserves and the DC lines.
        event: The model's own rows. Those of other outages are found as errors call for them.
    """

    wind: CappedFarms
    shares: Floats
    output: Floats
    moves: Floats
    up: Floats
    down: Floats
    curves: CostCurves
    fixed_cost: float
    spill_price: float
    lines: Flowgates
    flows: Flows
    outages: Outages | None
    event: ccopt.LinearEvent

    def replay(self, errors: Any) -> pd.DataFrame:
        errors = by_farm(errors, self.wind.forecast.index)
        capped = self.wind.capped(errors.to_numpy())
        delivered = (self.wind.scheduled + capped) @ self.shares
        spilled = (self.wind.forecast + errors).sum(axis=1) - delivered
        moves = capped @ self.moves.T
        excesses = pd.DataFrame(
            {
                "shortfall": (moves - self.up).clip(0).sum(axis=1),
                "surplus": (-moves - self.down).clip(0).sum(axis=1),
                "overload": overloads(self.lines, self.outages, self.flows, capped),
            },
            errors.index,
        )
        excesses = excesses.where(excesses > NEGLIGIBLE_MW, 0.0)
        cost = self.curves.each(self.output + moves) + self.fixed_cost + self.spill_price * spilled
        table = pd.DataFrame({"cost": cost, "wind": delivered, "spilled": spilled})
        return table.assign(**excesses, failed=excesses.any(axis=1))

    def validate(self, errors: Any, by: Any = None, **options: Any) -> ccopt.Validation:
        if isinstance(by, str) and by in getattr(errors, "columns", ()):
            by = errors[by]
        errors = np.minimum(by_farm(errors, self.wind.forecast.index), self.wind.ceiling)
        event = self.event
        if self.outages is not None:
            failing = self.outages.failing(self.flows, self.wind.capped(errors.to_numpy()))
            gates = self.outages.gates(np.setdiff1d(failing, self.outages.watched))
            A, b = self.flows.through(gates)
            event = ccopt.LinearEvent(
                pd.DataFrame(np.r_[event.A, A], columns=errors.columns),
                np.r_[event.b, b - A @ self.wind.offset],
                names=[*event.names, *(f"outage[{label}]" for label in gates.labels)],
                fitted_to=event.fitted_to,
            )
        return ccopt.validate(event, errors, by=by, **options)
