"""The network of a commitment: what each bus injects, and the flows that must stay in limits.

In real time each farm delivers between its floor and its cap, and the units move along the path
from `output - down` through `output` to `output + up`. Those changes add up to 0, so any number r
may be taken off all of a line's distribution factors h. Its flow is then at most

    scheduled + Σ_farms ((h - r)⁺ (cap - wind) + (r - h)⁺ (wind - floor)) + Σ_units (h - r) move,

whose last sum is greatest at one of the path's three corners. That is linear in the decisions. It
is exact where r is the factor of the units' response and every farm may fall to its floor.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy import sparse

from ccopt import InputError

from .commitment_day import DayAhead
from .commitment_units import polynomial
from .grid import Grid, abridge
from .limits import Flowgates, Limits

_NO_LIMIT = 1e9  # MW. It stands for a DC line's missing limit.


def add_balance(m: Any, day: DayAhead) -> None:
    """Each island balances at the schedule. Without a `shed_cost`, all its load is served."""
    grid, shed_cost = day.grid, day.shed_cost
    _transfer(m, grid)
    m.farms = pyo.Set(initialize=day.forecast.columns.tolist())
    m.sites = pyo.Set(initialize=day.offered.columns.tolist())
    m.loads = pyo.Set(initialize=[] if shed_cost is None else day.loaded.tolist())
    m.wind = pyo.Var(m.farms, m.hours, bounds=lambda m, w, t: (0, day.forecast.at[t, w]))
    m.renewable = pyo.Var(m.sites, m.hours, bounds=lambda m, b, t: (0, day.offered.at[t, b]))
    m.shed = pyo.Var(m.loads, m.hours, bounds=lambda m, b, t: (0, max(day.load.at[t, b], 0)))
    m.shed_cost = pyo.Expression(expr=(shed_cost or 0) * sum(m.shed.values()))
    islands = sparse.csr_array((np.ones(len(grid.load)), (grid.islands, range(len(grid.load)))))
    by_island, needed = islands @ placement(m, day), day.demand @ islands.T
    is_reached = abs(by_island[:, : by_island.shape[1] - len(m.loads)]).sum(axis=1) > 0
    if len(stranded := np.flatnonzero(~is_reached & needed.any(axis=0))):
        raise InputError(
            f"Buses {abridge(grid.load.index[grid.islands == stranded[0]])} have load, but no "
            "plant or DC line can reach them. Connect them, or remove their load."
        )
    m.balance = pyo.ConstraintList()
    for t in m.hours:
        supplied = products(by_island, sources(m, t))
        for island in np.flatnonzero(is_reached):
            m.balance.add(supplied[island] == needed[t, island])


def add_lines(m: Any, day: DayAhead) -> None:
    """The flows stay in limits under any wind between the floors and the caps that the reserves
    cover. In a model without caps, the wind is certain."""
    is_certain = m.component("cap") is None
    grid, from_sources = day.grid, placement(m, day)
    from_units = from_sources[:, : len(m.units)]
    gates = Flowgates.of(grid.lines)
    providers = grid.units.loc[day.reserve_room > 0, "bus"]
    is_exposed = gates.labels.isin(
        gates.exposed(grid, day.farms, providers).labels if len(providers) else []
    )
    from_farms, shift_flow = grid.ptdf(day.farms), grid.lines["shift_flow"].to_numpy()
    response = grid.transfer_factors(from_units @ day.likely_mix.T).T
    # Outside the farms' own range, the bound only grows.
    neutral = response.clip(from_farms.min(axis=1), from_farms.max(axis=1))

    m.buses = pyo.Set(initialize=grid.load.index.tolist())
    m.angle, m.angle_up, m.angle_down = (pyo.Var(m.buses, m.hours) for _ in range(3))
    m.power_flow, m.lines = pyo.ConstraintList(), pyo.ConstraintList()

    def flow(t: int, move: tuple[list[Any], Any] | None, weights: sparse.csr_array) -> Any:
        reference, to_flow = weights @ neutral[t], weights @ grid.angle_to_flow
        factors = weights @ from_farms - reference[:, None]
        most = products(to_flow, [*m.angle[:, t]]) + weights @ shift_flow
        if is_certain:
            return most
        winds = [*m.cap[:, t], *m.floor[:, t], *m.wind[:, t]]
        most += products(np.c_[factors.clip(0), factors.clip(max=0), -factors], winds)
        if move is not None:
            most += products(sparse.hstack([to_flow, -reference[:, None]]), [*move[0], move[1]])
        return most

    for t, (lowest, highest) in enumerate(_flow_ranges(m, day)):
        low = np.where(lowest < gates.low, gates.low, -np.inf)
        at_risk = replace(gates, low=low, high=np.where(highest > gates.high, gates.high, np.inf))
        withdrawn = day.demand[t] + grid.incidence @ shift_flow
        _define_angles(m, grid, m.angle[:, t], products(from_sources, sources(m, t)) - withdrawn)
        limits = Limits(at_most=lambda amounts, ratings: list(zip(amounts, ratings, strict=True)))
        limits.hold_lines(at_risk, partial(flow, t, None))
        for corner, sign in {} if is_certain else {"up": 1, "down": -1}.items():
            angles, total = [*m.component(f"angle_{corner}")[:, t]], m.component(f"total_{corner}")
            moves = products(sign * from_units, [*m.component(corner)[:, t]])
            _define_angles(m, grid, angles, moves)
            moved = partial(flow, t, (angles, sign * total[t]))
            limits.hold_lines(at_risk[is_exposed], moved, corner)
        for rows in limits.rows.values():
            for amount, rating in rows:
                m.lines.add((None, amount, rating))


def sources(m: Any, t: int) -> list[Any]:
    """The decisions that inject power in an hour, with shed load last."""
    plants = [*m.output[:, t], *m.wind[:, t], *(m.renewable[b, t] for b in m.sites)]
    return [*plants, *(m.dc_flow[k, t] for k in m.dc_lines), *(m.shed[b, t] for b in m.loads)]


def placement(m: Any, day: DayAhead) -> sparse.csr_array:
    """Buses by `sources`."""
    grid = day.grid
    plants = pd.concat([grid.units["bus"], day.farms, day.offered.columns.to_series()])
    loads = grid.placement(pd.Series(list(m.loads), dtype=object), "Load")
    parts = [grid.placement(plants, "Plant"), grid.dc_injection()[0], loads]
    return sparse.hstack(parts, format="csr")


def products(matrix: Any, terms: Sequence[Any]) -> np.ndarray:
    """`matrix @ terms`, without the zeros."""
    matrix = sparse.csr_array(matrix)
    pairs = zip(matrix.data.tolist(), matrix.indices.tolist(), strict=True)
    parts = [weight * terms[k] if weight else 0 for weight, k in pairs]
    sums = np.empty(matrix.shape[0], dtype=object)
    for row, (start, end) in enumerate(zip(matrix.indptr, matrix.indptr[1:], strict=False)):
        sums[row] = sum(parts[start:end])
    return sums


def _define_angles(m: Any, grid: Grid, angles: Any, injections: np.ndarray) -> None:
    """The reference buses take any imbalance."""
    angles = list(angles)
    exports = products(grid.incidence @ grid.angle_to_flow, angles)
    for bus in grid.references:
        angles[bus].fix(0)
    for bus in np.setdiff1d(range(len(angles)), grid.references):
        m.power_flow.add(exports[bus] == injections[bus])


def _flow_ranges(m: Any, day: DayAhead) -> np.ndarray:
    """By hour, each line's least and greatest flow under any injections that balance.

    A limit outside that range needs no row. The greatest flow comes from raising the buses in the
    order of their distribution factors, until the island balances.
    """
    grid, placed = day.grid, placement(m, day)
    adds, takes = placed.maximum(0), placed.minimum(0)
    factors = grid.transfer_factors(np.eye(len(grid.load)))
    island = grid.islands_of(grid.lines["from_bus"], "Line")
    orders = [np.argsort(sign * factors, axis=1) for sign in (1, -1)]
    ranges = np.zeros((len(m.hours), 2, len(grid.lines)))
    for t in m.hours:
        lower, upper = np.array([source.bounds for source in sources(m, t)], dtype=float).T
        lower, upper = np.nan_to_num(lower, nan=-_NO_LIMIT), np.nan_to_num(upper, nan=_NO_LIMIT)
        least, room = adds @ lower + takes @ upper - day.demand[t], abs(placed) @ (upper - lower)
        lacking = -np.bincount(grid.islands, least)[island, None]
        for side, order in enumerate(orders):
            rooms = room[order] * (grid.islands[order] == island[:, None])
            raised = np.clip(lacking - rooms.cumsum(axis=1) + rooms, 0, rooms)
            ranges[t, side] = (np.take_along_axis(factors, order, axis=1) * raised).sum(axis=1)
        ranges[t] += grid.flows(least)
    return ranges


def _transfer(m: Any, grid: Grid) -> None:
    """The DC lines' flows, and their costs."""
    lines = {line.Index: line for line in grid.dc_lines.itertuples()}
    m.dc_lines = pyo.Set(initialize=list(lines))
    m.dc_flow = pyo.Var(m.dc_lines, m.hours, bounds=lambda m, k, t: (lines[k].low, lines[k].high))
    m.toll = pyo.Var(grid.dc_segments["unit"].unique().tolist(), m.hours)
    m.toll_curve = pyo.ConstraintList()
    for k, slope, intercept in grid.dc_segments.itertuples(index=False):
        for t in m.hours:
            m.toll_curve.add(m.toll[k, t] >= intercept + slope * m.dc_flow[k, t])
    costs = (polynomial(lines[k], flow, on=1) for (k, _), flow in m.dc_flow.items())
    m.transfer_cost = pyo.Expression(expr=sum(costs) + sum(m.toll.values()))
