"""Scheduled output and the DC power flow, in CVXPY, for one step or for several at once."""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from .grid import Grid


class Network:
    """The last axis of each array is the buses, units, farms or lines. Steps may come before it.

    Args:
        wind: What the farms at `buses` are scheduled to deliver.
        unserved: Load that is not met, by bus.

    Attributes:
        balance: The constraint whose duals are the nodal prices.
    """

    def __init__(
        self,
        grid: Grid,
        load: np.ndarray,
        limits: tuple[Any, Any],
        buses: pd.Series,
        wind: Any,
        unserved: Any = 0,
    ) -> None:
        def by_step(values: Any) -> np.ndarray:
            return np.tile(np.asarray(values, float), (*load.shape[:-1], 1))

        def within_limits(table: pd.DataFrame, name: str) -> Any:
            bounds = [by_step(table[side]) for side in ("low", "high")]
            return cp.Variable(bounds[0].shape, name=name, bounds=bounds)

        self.output: Any = cp.Variable(np.shape(limits[0]), name="output", bounds=list(limits))
        supply = self.output @ grid.placement(grid.units["bus"], "Unit").T + unserved
        if len(buses):
            supply += wind @ grid.placement(buses, "Farm").T
        self.dc_flow: Any = by_step([])
        if len(grid.dc_lines):
            self.dc_flow = within_limits(grid.dc_lines, "dc_flow")
            per_flow, fixed = grid.dc_injection()
            supply += self.dc_flow @ per_flow.T + by_step(fixed)
        self.flow: Any = cp.Constant(by_step([]))
        self.constraints = []
        if len(grid.lines):
            # Angles keep every row sparse, where distribution factors would fill them.
            angle = cp.Variable(load.shape, name="angle")
            self.flow = within_limits(grid.lines, "flow")
            supply -= self.flow @ grid.incidence.T
            self.constraints = [
                self.flow == angle @ grid.angle_to_flow.T + by_step(grid.lines["shift_flow"]),
                angle.T[grid.references] == 0,
            ]
        self.balance: Any = cp.Constant(load) == supply
        self.constraints.append(self.balance)


def response_rows(grid: Grid, angle: Any, signal: Any, providers: pd.Series, shares: Any) -> Any:
    """The power flow that takes a `signal`, by bus, from the reference buses to the `providers`.

    The farms' distribution factors carry an error to the reference bus, and `angle` carries it on.
    """
    taken = grid.placement(providers, "Unit") @ shares
    exports = (grid.incidence @ grid.angle_to_flow) @ angle
    return [exports == signal - taken, angle[grid.references] == 0]
