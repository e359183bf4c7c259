"""How a solved day is operated: what it costs and which limits break, under any errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .costs import CostCurves
from .day_data import Day, checked_errors
from .day_problem import TOLERANCE_MW, DayProblem, DayWind
from .grid import Floats
from .limits import Flowgates
from .outages import Flows, Outages, overloads
from .storage import Batteries, previous

_NO_SHARE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """Each table is by run of errors and by step.

    Attributes:
        cost: In $. Units stop at their reserves, and the energy that is then missing has no price.
        shortfall, surplus: The MW of error beyond the reserves.
        overload: The largest of any line, outages included, in MW. The reference bus takes up any
            shortfall or surplus.
        spilled: The MW of wind that are not delivered.
        stored: Runs by steps by batteries: the MWh at the end of the step.
    """

    cost: pd.DataFrame
    shortfall: pd.DataFrame
    surplus: pd.DataFrame
    overload: pd.DataFrame
    spilled: pd.DataFrame
    stored: Floats

    @property
    def failed(self) -> pd.DataFrame:
        return self.shortfall + self.surplus + self.overload > 0

    def __repr__(self) -> str:
        failed, cost = self.failed.to_numpy(), self.cost.sum(axis=1).mean()
        return (
            f"Replay({len(failed):,} runs: {cost:,.2f} $ on average; {failed.mean():.1%} of the "
            f"steps fail, and some step in {failed.any(axis=1).mean():.1%} of the runs)"
        )


@dataclass(frozen=True, eq=False)
class DayOperation:
    """The arrays are by step. Signals and factors are those before curtailment, as in `DayProblem`.

    Attributes:
        members: Units by islands, with a 1 for a provider's own.
        flows: And the flow per MW of the previous signal, if any, as `DayProblem` gives them.
    """

    day: Day
    wind: DayWind
    shares: Floats
    band: tuple[Floats, Floats]
    members: Floats
    output: Floats
    now: Floats
    later: Floats
    prices: Floats
    transfer_cost: Floats
    curves: CostCurves
    batteries: Batteries
    flows: Sequence[tuple[Flows, Floats | None]]
    from_farms: Floats
    outages: Sequence[Outages | None]

    @classmethod
    def of(cls, problem: DayProblem, transfer_cost: Floats) -> "DayOperation":
        day, reserves = problem.day, problem.reserves
        assert reserves is not None
        placing = np.eye(len(day.grid.units))[reserves.providers]
        now = problem.participation.value @ placing
        return cls(
            day=day,
            wind=problem.wind,
            shares=problem.share.value,
            band=reserves.band,
            members=placing.T @ reserves.members,
            output=problem.output.value,
            now=now,
            later=0 * now if problem.recovery is None else problem.recovery.value @ placing,
            prices=reserves.prices @ placing,
            transfer_cost=transfer_cost,
            curves=problem.curves,
            batteries=problem.batteries,
            flows=[problem.solved_flows(t) for t in range(len(day))],
            from_farms=problem.lines.from_farms,
            outages=problem.outages,
        )

    @property
    def reserves(self) -> tuple[Floats, Floats]:
        """Up and down."""
        low, high = (end @ self.members.T for end in self.band)
        return -low * self.now, high * self.now

    @property
    def reserve_costs(self) -> Floats:
        return np.asarray(self.day.step_hours * np.add(*self.reserves) @ self.prices)

    def policy(self) -> dict[str, Floats]:
        """The reserves, and the factors per MW of the error that is delivered."""
        shares, (up, down) = self.shares @ self.members.T, self.reserves
        now, later = (
            np.divide(factors, share, out=0 * factors, where=share > _NO_SHARE)
            for factors, share in ((self.now, shares), (self.later, previous(shares)))
        )
        return {"up": up, "down": down, "participation": now, "recovery": later}

    def delivered_band(self) -> tuple[Floats, Floats]:
        return self.shares * self.band[0], self.shares * self.band[1]

    def balancing_cost(self, errors: Floats) -> float:
        signals = (self.wind.capped(errors) @ self.wind.groups.T).clip(*self.band)
        added = self._running_costs(signals).mean(axis=0) - self._running_costs(0 * signals[:1])
        return float(added.sum())

    def line_risks(self, errors: Floats) -> Floats:
        """By step and line, the share of the errors that overload it."""
        lines, capped = Flowgates.of(self.day.grid.lines), self.wind.capped(errors)
        flows = (self._flows(t, capped) for t in range(len(self.day)))
        excesses = (lines.excess(own.at(points)) for own, points in flows)
        return np.array([(excess > TOLERANCE_MW).mean(axis=0) for excess in excesses])

    def replay(self, errors: Any) -> Replay:
        day, wind = self.day, self.wind
        errors = checked_errors(errors, wind.forecast.shape)
        capped = wind.capped(errors)
        totals = capped @ wind.groups.T
        signals = totals.clip(*self.band)
        beyond = self.shares * (totals - signals)
        delivered = (self.shares @ wind.groups) * (wind.scheduled + capped)
        spilled = (wind.forecast + errors - delivered).sum(axis=2)
        cost = self._running_costs(signals) + self.reserve_costs + self.transfer_cost
        cost += day.step_hours * wind.spill_price * spilled
        lines, steps = Flowgates.of(day.grid.lines), enumerate(self.outages)
        overload = np.transpose(
            [overloads(lines, own, *self._flows(t, capped)) for t, own in steps]
        )
        excesses = (-beyond).clip(0).sum(axis=2), beyond.clip(0).sum(axis=2), overload
        tables = cost, *(excess * (excess > TOLERANCE_MW) for excess in excesses), spilled
        power = np.stack([self._outputs(t, signals)[:, day.is_battery] for t in range(len(day))], 1)
        cost, shortfall, surplus, overload, spilled = (
            pd.DataFrame(table, columns=day.times).rename_axis("run") for table in tables
        )
        return Replay(cost, shortfall, surplus, overload, spilled, self.batteries.stored(power))

    def _outputs(self, step: int, signals: Floats) -> Floats:
        now, before = (signals[:, max(t, 0)] @ self.members.T for t in (step, step - 1))
        return np.asarray(self.output[step] - self.now[step] * now - self.later[step] * before)

    def _running_costs(self, signals: Floats) -> Floats:
        costs = [self.curves.each(self._outputs(t, signals)) for t in range(len(self.day))]
        return np.asarray(self.day.step_hours * np.transpose(costs))

    def _flows(self, step: int, capped: Floats) -> tuple[Flows, Floats]:
        """As linear in the errors, what of them goes unanswered, and the previous signal."""
        (flows, carried), groups = self.flows[step], self.wind.groups
        totals = capped[:, [max(step - 1, 0), step]] @ groups.T
        low, high = (end[[max(step - 1, 0), step]] for end in self.band)
        before, signals = totals.clip(low, high).swapaxes(0, 1)
        from_farms = self.from_farms * (self.shares[step] @ groups)
        answer = (flows.per_error - from_farms)[:, groups.argmax(axis=1)]
        factors = np.c_[flows.per_error, -answer, 0 * answer if carried is None else carried]
        points = np.c_[capped[:, step], totals[:, 1] - signals, before]
        return Flows(flows.scheduled, factors), points
