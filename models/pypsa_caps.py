"""How an uncertain generator is curtailed: by MW that it withholds, and if need be by a cap.

It delivers min(available, cap) - withheld. The MW withheld are a decision, and leave the error as
it is, so one set of participation factors answers every error. But a generator cannot withhold more
than it has, so deep curtailment takes a cap. Rows are not affine in a cap, so it is chosen
beforehand: as what the network accepts when every error is at its largest surplus.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import Wasserstein
from ccopt.cvxpy import solve

from .pypsa_errors import current
from .pypsa_matrices import Matrices
from .pypsa_providers import Providers

_TAIL = 0.25  # Of the risk: how often an error may lie beyond its usual range, on each side.
_NUDGE = 1e-3  # Of a typical cost. It breaks ties, and should change no merit order.
_CURTAILED = 1e-4  # Of the largest output. Less is an interior-point solver's noise.
_GAP = 0.01


def with_caps(
    host: Matrices,
    parts: pd.DataFrame,
    providers: Providers,
    tables: list[pd.DataFrame],
    risk: float,
    balls: list[Wasserstein],
    seconds: float | None,
) -> pd.DataFrame:
    """The uncertain parts, with their `cap` and whether they may `withhold`."""
    is_farm = (parts["column"] >= 0) & ~parts["must_take"]
    ranges = pd.concat(
        [_ranges(own, tables[t].to_numpy(), risk, balls[t]) for t, own in parts.groupby("t")]
    )
    is_empty = (parts["forecast"] + ranges["scarce"] <= 0) & np.isfinite(parts["lower"])
    parts = parts.assign(cap=np.inf, withhold=is_farm & ~is_empty)
    if not (is_farm & (ranges["most"] > ranges["least"])).any():
        return parts
    if (accepted := _accepted(host, parts.join(ranges), providers, seconds)) is not None:
        largest = parts["forecast"] + ranges["most"].clip(0)
        is_curtailed = is_farm & (accepted < (1 - _CURTAILED) * largest)
        is_capped = is_curtailed & (is_empty | (accepted < ranges["high"] - ranges["low"]))
        parts.loc[is_capped, "cap"] = accepted[is_capped].clip(0)
    return parts


def _ranges(
    parts: pd.DataFrame, errors: np.ndarray, risk: float, ball: Wasserstein
) -> pd.DataFrame:
    """Roughly where one snapshot's errors lie: usually from `low` to `high`, and always from
    `least` to `most`. Their sum in a sub-network spans the share `together` of those spans."""
    tail, margin = _TAIL * risk, _margin(risk, ball)
    # Withholding fails whenever too little is available, and the generators share that risk.
    shares = {"scarce": tail / len(parts), "low": tail, "high": 1 - tail}
    ranges = pd.DataFrame(np.quantile(errors, [*shares.values()], axis=0).T, parts.index, [*shares])
    moved = (ranges + np.array([-margin, -margin, margin])).clip(
        parts["lower"], parts["upper"], axis=0
    )
    ranges = moved.where(np.isfinite(moved), ranges)
    ranges["least"] = np.minimum(errors.min(axis=0), ranges["low"])
    ranges["most"] = np.maximum(errors.max(axis=0), ranges["high"])
    injected = errors * parts["sign"].to_numpy()
    is_beside = parts["area"].to_numpy()[:, None] == parts["area"].to_numpy()
    spans = np.ptp(injected, axis=0) @ is_beside
    return ranges.assign(together=np.ptp(injected @ is_beside, axis=0) / np.where(spans, spans, 1))


def _margin(risk: float, ball: Wasserstein) -> float:
    """How far the ball moves the tail, in MW. A radius that is calibrated moves it little."""
    radius = current(ball.radius)
    if not isinstance(radius, int | float):
        return np.inf if risk == 0 else 0.0
    if radius == 0 or ball.scale is not None:
        return 0.0
    return radius * risk ** (-1 / ball.p) if risk or ball.p == np.inf else np.inf


def _accepted(
    host: Matrices, parts: pd.DataFrame, providers: Providers, seconds: float | None
) -> np.ndarray | None:
    """Each generator's output in PyPSA's own model, once all have their surplus. The providers
    keep the reserve to replace that output, which may need units to run that are otherwise off."""
    is_farm, sign = parts["column"].to_numpy() >= 0, parts["sign"].to_numpy(float)
    surplus = np.where(is_farm | (sign > 0), parts["most"], -parts["least"]).clip(0)
    x = host.variable(host.lower, host.upper)
    extra = cp.Variable(len(parts), bounds=[0, surplus])
    up = cp.Variable(len(providers), nonneg=True)
    output: Any = x[parts["column"].to_numpy()[is_farm]]

    areas = np.unique(parts["area"])
    falls = _by_area(parts["area"], areas, np.abs(sign) * parts["together"].to_numpy())
    needed = falls[:, is_farm] @ cp.pos(
        output - (parts["forecast"] + parts["least"])[is_farm].to_numpy()
    )
    needed += falls @ np.where(is_farm, 0, parts["most"] - parts["least"])
    short = cp.pos(needed - _by_area(providers.table["area"], areas, np.ones(len(providers))) @ up)

    prices = np.abs(providers.to_output.T @ host.c)
    typical = np.median(prices[prices > 0]) if prices.any() else 1.0
    # Surplus is curtailed before the forecast is, and its upper half first. Loads cannot be.
    ties = cp.sum(cp.maximum(extra, 2 * extra - surplus / 2)[is_farm]) - 3 * cp.sum(output)
    breaches = cp.sum(short) + (~is_farm).astype(float) @ (surplus - extra)
    cost = host.cost(x) + typical * (_NUDGE * ties + breaches / _NUDGE)
    rows = host.constraints(x, (_surplus_rows(host, parts), extra), (providers.room_up, up))
    problem = cp.Problem(cp.Minimize(cost), rows)
    if solve(problem, gap=_GAP, time_limit=seconds, explain=False).objective is None:
        return None
    return np.asarray(x.value)[parts["column"]]


def _by_area(own: pd.Series, areas: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    entries = weights, (np.searchsorted(areas, own), np.arange(len(own)))
    return sparse.csr_array(entries, shape=(len(areas), len(own)))


def _surplus_rows(host: Matrices, parts: pd.DataFrame) -> sparse.csr_array:
    """The host's rows by parts: a generator's surplus raises its limit. A load's is injected."""
    is_farm, t = parts["column"].to_numpy() >= 0, parts["t"].to_numpy()
    rows = np.full(len(parts), -1)
    for chosen, pattern, key in (
        (is_farm, "Generator-fix-p-upper", "name"),
        (~is_farm, "Bus.*-nodal_balance", "bus"),
    ):
        place, names = pd.factorize(parts[key])
        for found in host.rows(pattern, names).values():
            rows[chosen] = np.maximum(rows, found[t, place])[chosen]
    entries = np.where(is_farm, -1.0, np.abs(parts["sign"])) * (rows >= 0)
    shape = len(host.b), len(parts)
    return sparse.csr_array((entries, (rows.clip(0), np.arange(len(parts)))), shape=shape)
