"""The farms' caps for a whole day, from one linear model of its calm and its windy outcomes.

The model takes slices of each farm's wind. In every step the units must balance what those give
when it is calm and when it is windy, hold the difference as reserve, and ramp from either end to
either end of the next step. They are paid for the mean. Nothing here is certified: poor caps make
a day dearer, never less safe.
"""

from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from .day_lines import DayLines
from .day_problem import DayProblem, DayWind, Reserves
from .day_units import Ramps, dearest, within_limits
from .deadline import Deadline
from .grid import Floats
from .network import Network
from .outages import Flows
from .spill import QUANTILES, WindSlices

_QUANTILES = (0.0, 0.005, *QUANTILES)  # Slow units can take only wind that nearly always blows.
# Of the risk: the share of the outcomes that count as calm, and as windy. Less suits full lines,
# and more suits slow units.
_TAIL = 0.4
_PENALTY = 100  # Wind that the units cannot balance costs this multiple of the dearest MW.
_WHOLE = 1 - 1e-6
# The mean lies at least this far from calm to windy, relative to that of uncapped wind.
_SKEW = 0.9


class CapPlan:
    """The model, which is solved again after each `learn`.

    Args:
        certain: The day, solved at the forecast.
        reserves: Without safe sets.
        margin: The MW by which the worst case is expected to lie below the calm outcomes.
    """

    def __init__(
        self, certain: DayProblem, wind: DayWind, reserves: Reserves, risk: float, margin: float
    ) -> None:
        assert wind.errors is not None
        self.day, self.batteries, self._certain = certain.day, certain.batteries, certain
        self._wind, self._reserves, self.is_interrupted = wind, reserves, False
        self._slices = [
            WindSlices(self.day.grid, wind.buses, own, _QUANTILES, _TAIL * risk)
            for own in (wind.forecast + wind.errors).swapaxes(0, 1)
        ]
        self._calm, self._mean, self._windy = (
            np.stack([getattr(own, name) for own in self._slices], axis=1)
            for name in ("calm", "mean", "windy")
        )
        self._tangents = self.batteries.tangents(certain.solved_power())
        calm = self._calm.sum(axis=0) @ wind.groups.T
        self._margins = np.array([np.minimum(calm, margin), 0 * calm])

    def solve(self, deadline: Deadline, **options: Any) -> Floats | None:
        """The caps by step and farm, if the model has an answer."""
        cost, rows, filled = self._model()
        day, wind = self.day, self._wind
        given = day.grid, wind.buses, wind.buses[:0], wind.groups, (), self._certain.outages
        ends = [(end.flow, DayLines(*given)) for end in self._ends]
        while True:
            outages = [row for flow, lines in ends for row in lines.rows(flow)]
            problem = cp.Problem(cp.Minimize(day.step_hours * cost), rows + outages)
            result = deadline.solve(problem, **options)
            self.is_interrupted = result.interrupted
            if result.objective is None:
                return None
            broken = [
                lines.watch(t, Flows(own, np.zeros((len(own), 0))))
                for flow, lines in ends
                for t, own in enumerate(flow.value)
            ]
            if not any(broken):
                break
        taken = np.stack([own.value for own in filled], axis=1)
        taken[taken > _WHOLE] = 1
        return np.array([own.caps(part) for own, part in zip(self._slices, taken, strict=True)])

    def learn(self, tried: DayProblem) -> None:
        """Move the calm and the windy ends out to those of the safe sets that were found."""
        assert tried.reserves is not None
        steps, groups = zip(self._slices, tried.wind.steps, strict=True), self._wind.groups
        filled = np.stack([own.filled(step.caps) for own, step in steps], axis=1)
        calm, windy = ((filled * end).sum(axis=0) @ groups.T for end in (self._calm, self._windy))
        low, high = (end + tried.wind.scheduled @ groups.T for end in tried.reserves.band)
        self._margins = np.array([calm - low, high - windy]).clip(0)

    def solved_power(self) -> Floats:
        """Of the batteries, on average."""
        return np.asarray(self._output.value[:, self.day.is_battery])

    def solved_prices(self) -> Floats:
        """By step and bus, in $/MWh."""
        duals = [end.balance.dual_value for end in self._ends]
        if any(dual is None for dual in duals):
            return np.full(self.day.load.shape, np.nan)
        return np.asarray(sum(duals) / self.day.step_hours)

    def _model(self) -> tuple[Any, list[Any], list[Any]]:
        day, wind, certain, groups = self.day, self._wind, self._certain, self._wind.groups
        filled = [cp.Variable(own.shape, bounds=[0, 1]) for own in self._mean]
        rows: list[Any] = [upper <= lower for lower, upper in pairwise(filled)]

        def taken(slices: Floats) -> Any:
            return sum(map(cp.multiply, slices, filled))

        weights = self._mean.sum(axis=0) + 1e-9
        below, above = self._margins @ groups * weights / (weights @ groups.T @ groups)
        short, over = (cp.Variable(weights.shape, nonneg=True) for _ in range(2))
        calm, windy = taken(self._calm) - below + short, taken(self._windy) + above - over
        load, limits = day.load.to_numpy(), (day.pmin, day.pmax)
        self._ends = [Network(day.grid, load, limits, wind.buses, end) for end in (calm, windy)]
        rows += [row for end in self._ends for row in end.constraints]
        cost, own_rows = self._follow((taken(self._mean) - calm) @ groups.T)
        cost += sum(certain.curves.at(self._output[t]) for t in range(len(day)))
        if len(day.grid.dc_lines):
            flow, same = (end.dc_flow for end in self._ends)
            cost += sum(certain.dc_curves.at(flow[t]) for t in range(len(day)))
            rows.append(flow == same)
        worth = wind.spill_price + self._slices[0].preference[:, None]
        penalty = _PENALTY * (dearest(day.grid, self._reserves.prices) + worth.max())
        cost += penalty * cp.sum(short + over)
        return cost - cp.sum(taken(worth * self._mean)), rows + own_rows, filled

    def _follow(self, shortfall: Any) -> tuple[Any, list[Any]]:
        """The reserves' cost, and the limits of units whose mean output lies between the ends.

        Args:
            shortfall: By step and island, how far the calm wind lies below the mean.
        """
        day, reserves = self.day, self._reserves
        able, members = reserves.providers, reserves.members
        placing, shape = np.eye(len(day.grid.units))[able], (len(day), len(able))
        most = np.tile(day.grid.units["max_reserve"].to_numpy(float)[able], (len(day), 1))
        moves = rise, fall = [cp.Variable(shape, bounds=[0, most]) for _ in range(2)]
        highest, lowest = (end.output for end in self._ends)
        self._output = highest - rise @ placing
        rows = [lowest == self._output - fall @ placing, rise @ members == shortfall]
        if reserves.fixed is not None:
            rows += [move == move @ members @ (members.T * reserves.fixed) for move in moves]
        # One factor moves a unit both ways, and caps only shorten the way down.
        calm, mean, windy = (
            end.sum(axis=0) @ self._wind.groups.T for end in (self._calm, self._mean, self._windy)
        )
        least = (mean - calm).clip(0) / (abs(windy - calm) + self._margins[1] + 1e-6)
        rows.append(rise >= cp.multiply(_SKEW * least.clip(0, 1) @ members.T, rise + fall))
        is_battery = day.is_battery[able]
        back: list[Any] = [np.zeros(shape)] * 2
        if reserves.recovers:
            back = [cp.Variable(shape, nonneg=True) for _ in moves]
            before, own = np.eye(len(day), k=-1), np.flatnonzero(is_battery)
            for move, later in zip(moves, back, strict=True):
                rows.append(later @ (members * np.where(is_battery, -1, 1)[:, None]) == 0)
                rows.append(later[:, own] <= before @ move[:, own])
            of_units, of_storage = placing * ~is_battery[:, None], placing * is_battery[:, None]
            highest = highest + back[0] @ of_units + back[1] @ of_storage
            lowest = lowest - back[1] @ of_units - back[0] @ of_storage
            rows += within_limits(day, lowest, highest, placing.any(axis=0))
        if len(day.storage):
            own = placing[:, day.is_battery]
            power = self._output[:, np.flatnonzero(day.is_battery)]
            spent, gained = (
                (move @ own, later @ own) for move, later in zip(moves, back, strict=True)
            )
            rows += self.batteries.with_room(power, self._tangents, spent, gained)
        self.ramps = Ramps(day, lowest, highest)
        return cp.sum((rise + fall) @ reserves.prices), rows + self.ramps.rows
