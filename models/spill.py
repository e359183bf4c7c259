"""Caps on the farms' output, above which a surplus of wind is spilled.

A capped farm delivers the lesser of its wind and its cap. That never moves two errors further
apart. So limits that hold throughout a ball around the capped errors, with the caps as upper
bounds, hold throughout the ball of the same radius around the true ones.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .grid import COST_COLUMNS, NEGLIGIBLE_MW, Floats, Grid, top_marginal_costs

QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98)
# The shares of the outcomes that count as windy and as calm. Their means are near the ends that
# reserves and lines must cover. With a tenth, caps overshot the lines and cost up to 5% more.
_TAIL = 0.03
_PREFERENCE = 1e-3  # $/MWh


def break_even_caps(errors: Any, worth: Any, reserve_price: Any) -> Floats:
    """The errors above which a surplus is cheaper to spill than to hold downward reserve for.

    One more MW of cap needs one more of reserve, and earns `worth` whenever the wind exceeds it.
    As in the newsvendor problem, they balance where that has probability `reserve_price / worth`.
    No cap is below 0, the forecast. Samples are on the first axis, and the prices broadcast to one.
    """
    ordered = np.sort(np.asarray(errors, float), axis=0)
    worth, price = (np.broadcast_to(side, ordered.shape[1:]) for side in (worth, reserve_price))
    exceeded = np.divide(price, worth, out=np.ones(worth.shape), where=worth > price)
    rank = np.round((1 - exceeded) * (len(ordered) - 1)).astype(int)
    return np.take_along_axis(ordered, rank[None], axis=0)[0].clip(0)


def slice_levels(wind: Floats, quantiles: Any = QUANTILES) -> Floats:
    """The MW, from 0 up, at which each farm's wind is cut into slices. The last axis is farms."""
    return np.r_[np.zeros((1, wind.shape[1])), np.quantile(wind, quantiles, axis=0).clip(0)]


def sliced(wind: Floats, levels: Floats) -> Floats:
    """Samples by slices by farms: the MW that blow in each. A cap keeps the slices below it."""
    return (wind[:, None] - levels[:-1]).clip(0, np.diff(levels, axis=0))


class WindSlices:
    """Each farm's wind, cut at quantiles. A cap lets the slices below it through.

    Attributes:
        calm, mean, windy: By slice and farm, the MW in its island's calmest outcomes, in all of
            them, and in the windiest.
        preference: By slice, in $/MWh. At equal cost, wind goes before other free energy, and its
            lower slices first.
    """

    def __init__(
        self,
        grid: Grid,
        buses: pd.Series,
        wind: Floats,
        quantiles: tuple[float, ...] = QUANTILES,
        tail: float = _TAIL,
    ) -> None:
        levels = slice_levels(wind, quantiles)
        self._steps, slices = np.diff(levels, axis=0), sliced(wind, levels)
        islands = grid.islands_of(buses, "Farm")
        totals = wind @ (islands[:, None] == islands)
        order, count = np.argsort(totals, axis=0), max(int(tail * len(wind)), 1)
        self.calm, self.windy = (
            np.take_along_axis(slices, part[:, None], axis=0).mean(axis=0)
            for part in (order[:count], order[-count:])
        )
        self.mean = slices.mean(axis=0)
        self.preference = _PREFERENCE * np.linspace(2, 1, len(quantiles))[:, None]

    def caps(self, filled: Floats) -> Floats:
        """In MW, from the share taken of each slice. A farm that is taken whole has none."""
        return np.where((filled >= 1).all(axis=0), np.inf, (filled * self._steps).sum(0).clip(0))

    def filled(self, caps: Floats) -> Floats:
        """The share of each slice that lies below these caps."""
        below = (caps - self._steps.cumsum(axis=0) + self._steps).clip(0, self._steps)
        return np.asarray(np.divide(below, self._steps, out=1 + 0 * below, where=self._steps > 0))


class WindOffers:
    """The wind as units of a grid whose deterministic dispatch then says where to cap each farm.

    Each slice of a farm's wind needs reserve as far as it blows more in windy outcomes than in calm
    ones, and earns the price of energy as often as it blows at all. So it is offered at the price
    at which it breaks even. The grid is that of the windy outcomes, which makes a line that they
    would fill, or a load that they would exceed, lower the caps.
    """

    def __init__(
        self,
        grid: Grid,
        buses: pd.Series,
        wind: Floats,
        prices: pd.Series,
        spill: float,
    ) -> None:
        self._slices = slices = WindSlices(grid, buses, wind)
        swing, mean = slices.windy - slices.calm, slices.mean
        reserve = np.divide(swing, mean, out=0 * mean, where=mean > 0)
        price = _marginal_reserve_price(grid, prices, wind.mean(axis=0).sum(), swing.sum())
        costs = price * np.maximum.accumulate(reserve.clip(0), axis=0) - spill - slices.preference
        offers = pd.DataFrame(
            {
                "bus": np.tile(buses, len(costs)),
                "pmax": slices.windy.ravel(),
                "linear": costs.ravel(),
            },
            [f"slice {k} of the wind" for k in range(costs.size)],
        )
        units = grid.units[["bus", "pmin", "pmax", "max_reserve", *COST_COLUMNS]]
        self.grid = replace(grid, units=pd.concat([units, offers]).fillna(0))

    def caps(self, output: Floats) -> Floats:
        """In MW, from the output of this grid's units."""
        windy = self._slices.windy
        taken = output[-windy.size :].reshape(windy.shape)
        is_whole = taken >= windy - NEGLIGIBLE_MW
        filled = np.divide(taken, windy, out=np.ones(taken.shape), where=~is_whole)
        reached = np.r_[np.ones((1, taken.shape[1])), np.cumprod(is_whole, axis=0)[:-1]]
        return self._slices.caps(reached * filled)


def _marginal_reserve_price(grid: Grid, prices: pd.Series, wind: float, needed: float) -> float:
    """Of the units that lie nearest the margin in merit order, and can hold `needed` MW."""
    units = grid.units.loc[top_marginal_costs(grid).sort_values().index]
    spans = (units["pmax"] - units["pmin"]).clip(upper=grid.load.abs().sum())
    left = grid.load.sum() - wind - units["pmin"].sum()
    filled = spans.cumsum()
    distance = np.maximum(filled.shift(fill_value=0) - left, left - filled)
    room = np.minimum(spans, units["max_reserve"])[distance.sort_values().index]
    held = room.cumsum().clip(upper=needed + NEGLIGIBLE_MW)
    held -= held.shift(fill_value=0)
    return float(np.average(prices[held.index], weights=held)) if held.any() else 0.0
