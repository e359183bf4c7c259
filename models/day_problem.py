"""The convex model that ties a day's steps together, in CVXPY.

A step's *signal* is the total capped error of an island's farms, clipped to the band that the step
covers. A unit or battery produces

    output[t] - participation[t] * signal[t] - recovery[t] * signal[t - 1].

The participation factors add up to the share of the wind that is delivered. The recovery factors
add up to 0: units give a battery back what it spent, a step later. Since signals are clipped, the
limits of units, ramps and batteries hold whatever the wind does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from ccopt import Result

from .costs import CostCurves
from .day_data import Day
from .day_lines import DayLines
from .day_units import Ramps, within_limits
from .deadline import Deadline
from .farms import CappedFarms
from .grid import Floats
from .network import Network
from .outages import Flows, Outages
from .safe_set import SafeSet
from .storage import Batteries, Response, previous

_BINS = 6  # For piecewise-linear costs. Twice as many take longer, and gain little.
TOLERANCE_MW = 1e-3  # Capped errors often lie exactly on a limit, which a solver meets only nearly.


@dataclass(frozen=True, eq=False)
class DayWind:
    """The farms over a day.

    Attributes:
        steps: The forecast and the caps of each.
        groups: Those that are curtailed by one share, by farms.
        errors: Samples by steps by farms, or None.
    """

    buses: pd.Series
    steps: Sequence[CappedFarms]
    groups: Floats
    errors: Floats | None
    is_curtailable: bool
    spill_price: float

    @property
    def forecast(self) -> Floats:
        return np.array([step.forecast for step in self.steps], float)

    @property
    def scheduled(self) -> Floats:
        return np.array([step.scheduled for step in self.steps], float)

    def capped(self, errors: Floats) -> Floats:
        return np.stack([step.capped(errors[:, t]) for t, step in enumerate(self.steps)], axis=1)


@dataclass(frozen=True, eq=False)
class Reserves:
    """Who follows the errors, and how far.

    Attributes:
        sets: By step, the errors that it covers.
        providers: Their positions among the units.
        members: Providers by islands, with a 1 for each one's own.
        prices, fixed: By provider: the cost of a MW for an hour, and any fixed participation.
    """

    sets: Sequence[SafeSet]
    providers: np.ndarray
    members: Floats
    prices: Floats
    fixed: Floats | None
    recovers: bool

    @property
    def band(self) -> tuple[Floats, Floats]:
        """The least and the largest signal, by step and island."""
        low, high = np.array([safe.band for safe in self.sets]).swapaxes(0, 1)
        return low, high


class DayProblem:
    """The day's schedule and, given `reserves`, its policy.

    Args:
        tangents: Which of its two efficiencies bounds each battery's charge from above in each
            step. Without them the batteries are relaxed, unless binaries make them `exclusive`.
        elastic: Minimise the load that is `unserved`, in either direction, instead of the cost.
    """

    def __init__(
        self,
        day: Day,
        wind: DayWind,
        *,
        tangents: Floats | None = None,
        reserves: Reserves | None = None,
        outages: Sequence[Outages | None] | None = None,
        exclusive: bool = False,
        elastic: bool = False,
    ) -> None:
        self.day, self.wind, self.reserves, self.tangents = day, wind, reserves, tangents
        self.outages = outages or [None] * len(day)
        grid, shape = day.grid, (len(day), len(wind.groups))
        self.share: Any = cp.Constant(np.ones(shape))
        if wind.is_curtailable and len(wind.groups):
            self.share = cp.Variable(shape, name="share", bounds=[0, 1])
        delivered = cp.multiply(self.share @ wind.groups, wind.scheduled) if shape[1] else None
        self.unserved: Any = cp.Variable(day.load.shape, name="unserved") if elastic else 0
        limits = day.pmin, day.pmax
        self.network = Network(
            grid, day.load.to_numpy(), limits, wind.buses, delivered, self.unserved
        )
        self.output, self._rows = self.network.output, [*self.network.constraints]
        self.curves = CostCurves(grid.units, grid.segments)
        self.dc_curves = CostCurves(grid.dc_lines, grid.dc_segments)
        self.batteries = Batteries(day.storage, len(day), day.step_hours)
        self.participation: Any = None
        self.recovery: Any = None
        self.response: Response | None = None
        if reserves is None:
            cost = sum(self.curves.at(self.output[t]) for t in range(len(day)))
            self.ramps = Ramps(day, self.output, self.output)
        else:
            cost = self._follow_wind(reserves)
        self._rows += self.ramps.rows
        self._limit_storage(exclusive)
        if len(grid.dc_lines):
            cost += sum(self.dc_curves.at(self.network.dc_flow[t]) for t in range(len(day)))
        if wind.spill_price and shape[1]:
            cost += wind.spill_price * self._spilled()
        self._cost = cp.sum(cp.abs(self.unserved)) if elastic else day.step_hours * cost
        providers = grid.units["bus"].iloc[[] if reserves is None else reserves.providers]
        sets = () if reserves is None else reserves.sets
        self.lines = DayLines(grid, wind.buses, providers, wind.groups, sets, self.outages)

    def solve(self, deadline: Deadline, **options: Any) -> Result:
        """Solve, and add the line limits that the answer breaks, until there are none."""
        policy = self.share, self.participation, self.recovery
        while True:
            rows = [*self._rows, *self.lines.rows(self.network.flow, *policy)]
            result = deadline.solve(cp.Problem(cp.Minimize(self._cost), rows), **options)
            if result.objective is None:
                return result
            broken = [self.lines.watch(t, *self.solved_flows(t)) for t in range(len(self.day))]
            if not any(broken):
                return result

    def solved_flows(self, step: int) -> tuple[Flows, Floats | None]:
        """And, by line and island, the flow per MW of the previous step's signal."""
        scheduled = self.network.flow.value[step]
        if self.reserves is None:
            return Flows(scheduled, np.zeros((len(scheduled), 0))), None
        members, groups = self.reserves.members, self.wind.groups

        def answer(factors: Any) -> Floats:
            return np.asarray(-self.lines.from_units @ (factors.value[step, :, None] * members))

        from_farms = self.lines.from_farms * (self.share.value[step] @ groups)
        flows = Flows(scheduled, from_farms + answer(self.participation) @ groups)
        return flows, None if self.recovery is None else answer(self.recovery)

    def solved_power(self) -> Floats:
        """Of the batteries."""
        return np.asarray(self.output.value[:, self.day.is_battery])

    def solved_prices(self) -> Floats:
        """By step and bus, in $/MWh."""
        duals = self.network.balance.dual_value
        return (
            np.full(self.day.load.shape, np.nan) if duals is None else duals / self.day.step_hours
        )

    def solved_levels(self) -> tuple[Floats, Floats]:
        """The least that each true battery can hold after each step, and a bound on the most."""
        power, response = self.solved_power(), self.response
        if response is None or self.tangents is None:
            return self.batteries.stored(power), self.batteries.stored(power)
        moves = response.now.value, response.later.value, response.band
        fullest = self.batteries.fullest(power, self.tangents, response).value
        return self.batteries.emptiest(power, *moves), fullest

    def flaw(self) -> str | None:
        """What the answer breaks, checked on the safe sets and true batteries, not on the rows."""
        overload = max(self.lines.overload(t, *self.solved_flows(t)) for t in range(len(self.day)))
        if overload > TOLERANCE_MW:
            return f"overloads a line by {overload:.3g} MW under errors that it should cover"
        (lowest, highest), table = self.solved_levels(), self.day.storage
        excess = np.maximum(
            table["minimum"].to_numpy() - lowest, highest - table["energy"].to_numpy()
        )
        if excess.max(initial=0) > TOLERANCE_MW:
            return f"can take a battery {excess.max():.3g} MWh beyond its limits"
        return None

    def _follow_wind(self, reserves: Reserves) -> Any:
        """The policy with its limits. Returns the expected cost of the units and reserves."""
        day, members, able = self.day, reserves.members, reserves.providers
        low, high = (end @ members.T for end in reserves.band)
        is_battery, widest = day.is_battery[able], np.maximum(-low, high)
        most = day.grid.units["max_reserve"].to_numpy(float)[able]
        largest = np.divide(most, widest, out=np.ones(low.shape), where=widest > most)
        self.participation = now = cp.Variable(low.shape, name="participation", bounds=[0, largest])
        self._rows.append(now @ members == self.share)
        if reserves.fixed is not None:
            self._rows.append(now == self.share @ (members.T * reserves.fixed))
        rise, fall = cp.multiply(now, -low), cp.multiply(now, high)
        cost = cp.sum((rise + fall) @ reserves.prices)
        assert self.wind.errors is not None
        signals = (self.wind.capped(self.wind.errors) @ self.wind.groups.T).clip(*reserves.band)
        answers = [(now, signals)]
        if reserves.recovers:
            is_free = previous(np.ones(low.shape)) * (members @ (is_battery @ members > 0))
            bounds = [-is_free * is_battery, is_free * ~is_battery]
            self.recovery = later = cp.Variable(low.shape, name="recovery", bounds=bounds)
            # No more is recovered than was spent.
            batteries = np.flatnonzero(is_battery)
            self._rows += [later @ members == 0, -later[1:, batteries] <= now[:-1, batteries]]
            rise -= cp.multiply(later, previous(np.where(is_battery, high, low)))
            fall += cp.multiply(later, previous(np.where(is_battery, low, high)))
            answers.append((later, previous(signals)))
        placing = np.eye(len(day.grid.units))[able]
        highest, lowest = self.output + rise @ placing, self.output - fall @ placing
        self._rows += within_limits(day, lowest, highest, placing.any(axis=0))
        self.ramps = Ramps(day, lowest, highest)
        for t in range(len(day)):
            factors = [(placing.T * own) @ f[t] for f, _ in answers for own in members.T]
            samples = np.hstack([values[:, t] for _, values in answers])
            cost += self.curves.expected(self.output[t], cp.vstack(factors).T, samples, _BINS)
        if len(day.storage):
            own = placing[:, day.is_battery]
            later = 0 * now if self.recovery is None else self.recovery
            band = low @ own, high @ own
            self.response = Response(-now @ own, -later @ own, band, signals @ members.T @ own)
        return cost

    def _limit_storage(self, exclusive: bool) -> None:
        if len(self.day.storage):
            power = self.output[:, np.flatnonzero(self.day.is_battery)]
            if self.tangents is None:
                self._rows += self.batteries.relaxed(power, exclusive=exclusive)
            else:
                self._rows += self.batteries.limits(power, self.tangents, self.response)

    def _spilled(self) -> Any:
        """The mean of the wind that is not delivered, summed over the steps."""
        wind = self.wind
        blown, let_through = wind.forecast, wind.scheduled
        if wind.errors is not None:
            blown = blown + wind.errors.mean(axis=0)
            let_through = let_through + wind.capped(wind.errors).mean(axis=0)
        return blown.sum() - cp.sum(cp.multiply(let_through @ wind.groups.T, self.share))
