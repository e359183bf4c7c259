"""Plans the caps on uncertain generators, in a small model of the mean outcome and the tails.

What a generator delivers is linear in how much it takes of each slice of its wind. So PyPSA's model
can weigh a slice's mean energy against the reserve and the room on lines that it needs in a tail.
Each round adds the tails that the last plan breaks, and linearises the units' response about it.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from .deadline import Deadline
from .grid import Floats
from .pypsa_grid import Branches
from .pypsa_matrices import Matrices
from .pypsa_providers import Providers
from .spill import slice_levels, sliced

_TAIL = 0.5  # Of the risk. Each limit holds at the mean of its worst samples.
_CAUTION = 1.5  # A cautious plan takes errors this many times as large.
_ROUNDS = 6  # At most. Each is a solve of PyPSA's whole model.
_SETTLED = 0.02  # Of the errors' standard deviation. Caps that move less have converged.
_TIE_BREAK = 1e-3  # Of a typical cost, which should change no merit order.
_PENALTY = 100.0  # Times a typical cost. The tails are rough, so a plan may break them.
_WHOLE = 1 - 1e-5  # A cap is lowered as much, lest rounding put it above a line's rating.
_GAP = 0.01  # With committed units. The plan is rougher than that.


class _Snapshot:
    """One snapshot's slices, and the tails that have been found.

    An outcome is what the parts inject beyond their mean, as `slices @ taken + fixed`. A row of
    `slices` and `fixed` is kept as one vector, whose last entry is the fixed MW.
    """

    def __init__(
        self,
        parts: pd.DataFrame,
        errors: Floats,
        providers: pd.DataFrame,
        branches: Branches,
        tail: float,
        margin: float,
    ) -> None:
        t, self.parts, self.providers = parts["t"].iloc[0], parts, providers.index
        self._sign, forecast = parts["sign"].to_numpy(float), parts["forecast"].to_numpy()
        self._ends = parts[["lower", "upper"]].to_numpy().T + forecast
        self._wind = np.clip(errors + forecast, *self._ends)
        self._count = max(round(tail * len(errors)), 1)
        known = np.r_[self._wind, np.where(np.isfinite(self._ends), self._ends, 0)]
        self._margin = min(margin, np.ptp(known, axis=0).sum())
        ends = self._wind.min(axis=0) - self._margin, self._wind.max(axis=0) + self._margin
        ends = np.clip(ends[0], *self._ends), np.clip(np.maximum(ends[1], forecast), *self._ends)
        levels = np.sort(np.r_[slice_levels(self._wind), np.clip([*ends, forecast], 0, None)], 0)
        self._levels = levels * parts["curtailable"].to_numpy()
        self.steps = np.diff(self._levels, axis=0)
        self.scheduled = sliced(forecast[None], self._levels)[0]
        self.mean = sliced(self._wind, self._levels).mean(axis=0)
        self.fixed_mean = self._wind.mean(axis=0) - self.mean.sum(axis=0)
        self.tolerance = _SETTLED * errors.std(axis=0).max() + 1e-6

        grid = branches.grid(t)
        self.areas = np.unique(parts["area"])
        self._members = (self.areas[:, None] == parts["area"].to_numpy()).astype(float)
        self._answering = self.areas[:, None] == providers["area"].to_numpy()
        gates, _ = branches.gates(t, parts["bus"], providers["bus"])
        side = np.where(np.isfinite(gates.high), 1.0, -1.0)
        self._weights = sparse.csr_array(sparse.diags_array(side) @ gates.weights)
        self._limits = np.where(side > 0, gates.high, -gates.low)
        lines = self._weights[:, branches.columns(t)]
        self._from_parts, self._from_providers = (
            lines @ grid.ptdf(own["bus"]) if len(gates) else np.zeros((0, len(own)))
            for own in (parts, providers)
        )
        self.reserve_tails: list[tuple[int, Floats]] = []
        self._gate_tails: list[tuple[int, Floats, Floats]] = []

    def caps(self, taken: Floats) -> Floats:
        is_whole = ((taken >= _WHOLE) | (self.steps == 0)).all(axis=0)
        return np.where(is_whole, np.inf, _WHOLE * (taken * self.steps).sum(axis=0).clip(0))

    def add_tails(self, taken: Any, share: Any, x: Any, held: Any) -> tuple[Any, bool]:
        """The reserves that a plan needs, up and down by area, and whether it broke a limit."""
        lost = (sliced(self._wind, self._levels) * (1 - taken)).sum(axis=1)
        injected = (self._wind - lost - (self._wind - lost).mean(axis=0)) * self._sign
        caps, point = self.caps(taken), np.r_[taken.ravel(), 1]
        needed, count = [], len(self.reserve_tails) + len(self._gate_tails)
        for k, factors in enumerate(np.r_[-self._members, self._members]):
            row = self._row(factors, self._tail(factors, injected, caps))
            needed.append(max(row @ point, 0))
            if x is None or needed[-1] > held.ravel()[k] + self.tolerance:
                self.reserve_tails.append((k, row))
        if x is not None:
            net = self._from_parts - self._responses(share) @ self._members
            room = self._limits - self._weights @ x
            room[[gate for gate, _, _ in self._gate_tails]] += self.tolerance
            reach = (injected @ net.T).max(axis=0) + self._margin * np.linalg.norm(net, axis=1)
            for gate in np.flatnonzero(reach > room):
                wind = self._tail(net[gate], injected, caps)
                if self._row(net[gate], wind) @ point > room[gate]:
                    area = self._members[np.argmax(self._members @ np.abs(net[gate]))]
                    rows = self._row(self._from_parts[gate] * area, wind), self._row(area, wind)
                    self._gate_tails.append((int(gate), *rows))
        return np.reshape(needed, (2, -1)), count < len(self.reserve_tails) + len(self._gate_tails)

    def gate_rows(self, taken: Any, share: Any) -> tuple[Any, Any, Any, Any]:
        """Matrices on x, the slices and the shares, and their limits: linearised about a plan."""
        gates = np.array([gate for gate, _, _ in self._gate_tails], int)
        flows, totals = (
            np.reshape([tail[k] for tail in self._gate_tails], (len(gates), taken.size + 1))
            for k in (1, 2)
        )
        response = self._from_providers[gates] @ share
        total = totals @ np.r_[taken.ravel(), 1]
        net = flows - response[:, None] * totals
        limits = self._limits[gates] - net[:, -1] - response * total
        on_shares = -total[:, None] * self._from_providers[gates]
        return self._weights[gates], net[:, :-1], on_shares, limits

    def _responses(self, share: Any) -> Any:
        return self._from_providers @ (self._answering * share).T

    def _tail(self, factors: Any, injected: Any, caps: Any) -> Floats:
        """The samples in which `factors @ injected` is largest, moved on as the ball allows."""
        wind = self._wind[np.argsort(injected @ factors)[-self._count :]]
        push = factors * self._sign * (wind < caps)
        size = np.linalg.norm(push, axis=1, keepdims=True)
        return np.clip(wind + self._margin * push / np.where(size, size, 1), *self._ends)

    def _row(self, factors: Any, wind: Any) -> Floats:
        slices, weights = sliced(wind, self._levels).mean(axis=0), factors * self._sign
        fixed = wind.mean(axis=0) - slices.sum(axis=0) - self.fixed_mean
        return np.r_[((slices - self.mean) * weights).ravel(), fixed @ weights]


def planned_caps(
    host: Matrices,
    branches: Branches,
    parts: pd.DataFrame,
    providers: Providers,
    tables: list[pd.DataFrame],
    risk: float,
    margins: list[float],
    seconds: float | None,
    is_cautious: bool,
) -> Floats:
    """By part, in MW. They are infinite if not even the mean outcome has a dispatch in time.

    A cautious plan enlarges the errors, and holds the limits at the worst of them.
    """
    if is_cautious:
        risk, tables = 0, [_CAUTION * table for table in tables]
    deadline, units = Deadline(seconds), providers.table
    hours = [
        _Snapshot(own, tables[t].to_numpy(), answering, branches, _TAIL * risk, margins[t])
        for (t, own), (_, answering) in zip(parts.groupby("t"), units.groupby("t"), strict=True)
    ]
    plan = _Plan(host, parts, providers, hours)
    caps, settled = np.full(len(parts), np.inf), None
    plan.add_tails()
    for _ in range(_ROUNDS):
        if not plan.solve(deadline):
            break
        last, settled = settled, [(y * h.steps).sum(axis=0) for h, y, _ in plan.by_snapshot()]
        caps = np.hstack([hour.caps(taken) for hour, taken, _ in plan.by_snapshot()])
        if not plan.add_tails() and last is not None:
            moves = zip(hours, last, settled, strict=True)
            if all(np.abs(old - new).max() <= hour.tolerance for hour, old, new in moves):
                break
    return np.maximum(caps, parts["least"].to_numpy())


class _Plan:
    """PyPSA's model of the mean outcome, with the slices taken, the shares and the reserves."""

    def __init__(
        self, host: Matrices, parts: pd.DataFrame, providers: Providers, hours: list[_Snapshot]
    ) -> None:
        self._hours, count = hours, len(providers)
        areas = np.hstack([hour.areas for hour in hours])
        place = np.searchsorted(areas, providers.table["area"])
        self._in_area = sparse.csr_array((np.ones(count), (np.arange(count), place)))
        self._x = x = host.variable(host.lower, host.upper)
        self._taken = taken = cp.Variable(sum(hour.steps.size for hour in hours), bounds=[0, 1])
        self._share = cp.Variable(count, nonneg=True)
        self._reserves = cp.Variable((2, count), nonneg=True)
        self._held = cp.Variable((2, len(areas)), nonneg=True)
        self._point: Any = np.ones(taken.size), np.zeros(count), None, np.zeros(self._held.shape)

        def by_part(slices: list[Any]) -> Any:
            rows = [sparse.hstack([sparse.diags_array(level) for level in own]) for own in slices]
            return sparse.block_diag(rows, format="csr")

        scheduled, mean = by_part([h.scheduled for h in hours]), by_part([h.mean for h in hours])
        fixed = np.hstack([h.fixed_mean for h in hours]) - parts["forecast"] + scheduled.sum(axis=1)
        shift = (mean - scheduled) @ taken + fixed.to_numpy()
        columns, is_free = parts["column"].to_numpy(), parts["curtailable"].to_numpy()
        falls = [
            sparse.eye_array(h.steps[1:].size, h.steps.size, k=len(h.parts))
            - sparse.eye_array(h.steps[1:].size, h.steps.size)
            for h in hours
        ]
        room = (providers.room_up, self._reserves[0]), (providers.room_down, self._reserves[1])
        self._rows = [
            *host.constraints(x, (_injections(host, parts), shift), *room),
            x[columns[is_free]] == scheduled[is_free] @ taken,
            sparse.block_diag(falls, format="csr") @ taken <= 0,
            self._in_area.T @ self._share == 1,
        ]
        prices = np.abs(providers.to_output.T @ host.c)
        self._typical = np.median(prices[prices > 0]) if prices.any() else 1.0
        # At equal cost, wind goes before other free energy, and its lower slices first.
        sizes = [hour.mean + _TIE_BREAK * hour.steps for hour in hours]
        ties = [(own * np.linspace(2, 1, len(own))[:, None]).ravel() for own in sizes]
        self._cost = (
            host.cost(x)
            + np.where(columns >= 0, host.c[columns], 0) @ shift
            + cp.sum(self._reserves @ providers.table["price"].to_numpy())
            - _TIE_BREAK * self._typical * np.hstack(ties) @ taken
        )

    def by_snapshot(self) -> list[tuple[_Snapshot, Any, Any]]:
        """Each with the slices that are taken, and its providers' shares."""
        taken, share = self._point[:2]
        slices = np.split(taken, np.cumsum([hour.steps.size for hour in self._hours]))
        return [
            (hour, own.reshape(hour.steps.shape), share[hour.providers])
            for hour, own in zip(self._hours, slices, strict=False)
        ]

    def add_tails(self) -> bool:
        """Whether the last plan broke any."""
        x, held = self._point[2:]
        by_hour = np.split(held, np.cumsum([len(hour.areas) for hour in self._hours]), axis=1)
        found = [
            hour.add_tails(taken, share, x, own)
            for (hour, taken, share), own in zip(self.by_snapshot(), by_hour, strict=False)
        ]
        self._needed = np.hstack([needed for needed, _ in found])
        return any(is_broken for _, is_broken in found)

    def solve(self, deadline: Deadline) -> bool:
        """One round. Returns whether it found a plan."""
        hours, share = self._hours, self._point[1]
        tails = [np.array([row for _, row in hour.reserve_tails]) for hour in hours]
        starts = np.cumsum([0, *(len(hour.areas) for hour in hours)])
        sides, areas = np.transpose(
            [
                (k // len(hour.areas), start + k % len(hour.areas))
                for hour, start in zip(hours, starts, strict=False)
                for k, _ in hour.reserve_tails
            ]
        )
        asked = _blocks([rows[:, :-1] for rows in tails]) @ self._taken
        rows = [asked + np.hstack([own[:, -1] for own in tails]) <= self._held[sides, areas]]
        excesses = [
            cp.multiply(share, self._in_area @ self._held[side])
            + cp.multiply(self._in_area @ self._needed[side], self._share - share)
            - self._reserves[side]
            for side in range(2)
        ]
        gates = [hour.gate_rows(taken, own) for hour, taken, own in self.by_snapshot()]
        on_x, on_taken, on_share, limits = zip(*gates, strict=True)
        if len(limit := np.hstack(limits)):
            flows = _blocks(on_taken) @ self._taken + _blocks(on_share) @ self._share
            excesses.append(sparse.vstack(on_x, format="csr") @ self._x + flows - limit)
        breaches = _PENALTY * self._typical * cp.sum(cp.pos(cp.hstack(excesses)))
        problem = cp.Problem(cp.Minimize(self._cost + breaches), [*self._rows, *rows])
        if deadline.solve(problem, gap=_GAP).objective is None:
            return False
        self._point = [own.value for own in (self._taken, self._share, self._x, self._held)]
        return True


def _blocks(matrices: Any) -> Any:
    return sparse.block_diag([sparse.csr_array(own) for own in matrices], format="csr")


def _injections(host: Matrices, parts: pd.DataFrame) -> sparse.csr_array:
    """The host's rows by parts: what a MW more of each adds to its bus's balance."""
    rows, (place, buses) = np.full(len(parts), -1), pd.factorize(parts["bus"])
    for found in host.rows("Bus.*-nodal_balance", buses).values():
        rows = np.maximum(rows, found[parts["t"], place])
    entries = parts["sign"].to_numpy(float) * (rows >= 0), (rows.clip(0), np.arange(len(parts)))
    return sparse.csr_array(entries, shape=(len(host.b), len(parts)))
