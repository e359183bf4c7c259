"""The limits of a day's units, on the least and the most that each may have to produce."""

from typing import Any

import numpy as np

from .day_data import Day
from .grid import Floats, Grid, top_marginal_costs


def dearest(grid: Grid, reserve_prices: Any) -> float:
    """About the most that a MW of energy and reserve costs: the scale of a penalty."""
    costs = np.asarray(top_marginal_costs(grid).abs())
    return float(costs[np.isfinite(costs)].max(initial=0) + np.max(reserve_prices))


def within_limits(day: Day, lowest: Any, highest: Any, is_held: Any) -> list[Any]:
    """Rows for the finite `pmin` and `pmax` of some units."""
    low, high = (np.nonzero(np.isfinite(limit) & is_held) for limit in (day.pmin, day.pmax))
    return [highest[high] <= day.pmax[high], lowest[low] >= day.pmin[low]]


class Ramps:
    """The `rows` under which a unit can go from any output in one step to any in the next."""

    def __init__(self, day: Day, lowest: Any, highest: Any) -> None:
        self._day, self.rows = day, list[Any]()
        self._places: list[Any] = []
        initial = day.grid.units["initial_output"].to_numpy(float)
        slow = np.flatnonzero(day.ramps < day.pmax.max(axis=0) - day.pmin.min(axis=0))
        running = np.flatnonzero(np.isfinite(initial + day.ramps))

        def limit(places: Any, low_before: Any, high_before: Any) -> None:
            ramps = np.broadcast_to(day.ramps[places[1]], low_before.shape)
            rows = highest[places] - low_before <= ramps, high_before - lowest[places] <= ramps
            self._places.append((places, rows))
            self.rows += rows

        if len(running):
            limit(np.s_[0, running], initial[running], initial[running])
        if len(slow) and len(day) > 1:
            limit(np.s_[1 : len(day), slow], lowest[:-1, slow], highest[:-1, slow])

    def prices(self) -> Floats:
        """By step and unit, what a MWh more would cost through the solved rows."""
        prices = np.zeros((len(self._day) + 1, len(self._day.grid.units)))
        for places, (rise, fall) in self._places:
            if rise.dual_value is not None:
                prices[places] = rise.dual_value - fall.dual_value
        return -np.diff(prices, axis=0) / self._day.step_hours
