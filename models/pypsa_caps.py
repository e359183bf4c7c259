"""How an uncertain generator is curtailed: by MW that it withholds, and if need be by a cap.

It delivers min(available, cap) - withheld. The MW withheld are a decision, and leave the error as
it is, so one set of participation factors answers every error. But a generator cannot withhold more
than it has, so deep curtailment takes a cap. Rows are not affine in a cap, so it is chosen
beforehand: as what the network accepts when every error is at its largest surplus.
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt.cvxpy import solve

from .pypsa_matrices import Matrices

_TAIL = 0.25  # Of the risk: how often an error may lie beyond its usual range, on each side.
_NUDGE = 1e-3  # Of a typical cost. It breaks ties, and should change no merit order.
_CURTAILED = 1e-4  # Of the largest output. Less is an interior-point solver's noise.


def with_caps(
    host: Matrices, parts: pd.DataFrame, tables: list[pd.DataFrame], risk: float
) -> pd.DataFrame:
    """The uncertain parts, with their `cap` and whether they may `withhold`."""
    is_farm = (parts["column"] >= 0) & ~parts["must_take"]
    tail = _TAIL * risk
    used = [table.to_numpy() for table in tables if table.size]
    least, low, high, most = np.hstack(
        [np.quantile(e, [0, tail, 1 - tail, 1], axis=0) for e in used]
    )
    # Withholding fails whenever too little is available, and the generators share that risk.
    scarce = np.hstack([np.quantile(e, tail / e.shape[1], axis=0) for e in used])
    is_empty = (parts["forecast"] + scarce <= 0) & np.isfinite(parts["lower"])
    parts = parts.assign(cap=np.inf, withhold=is_farm & ~is_empty)
    if not (is_farm & (most > least)).any():
        return parts
    surplus = np.where(parts["column"] >= 0, most, np.where(parts["sign"] < 0, -least, most)).clip(
        0
    )
    if (accepted := _accepted(host, parts, surplus)) is not None:
        largest = parts["forecast"] + surplus
        is_curtailed = is_farm & (accepted < (1 - _CURTAILED) * largest)
        is_deep = is_empty | (accepted < high - low)
        parts.loc[is_curtailed & is_deep, "cap"] = accepted[is_curtailed & is_deep].clip(0)
    return parts


def _accepted(host: Matrices, parts: pd.DataFrame, surplus: np.ndarray) -> np.ndarray | None:
    """Each generator's output in PyPSA's own model, once all may add their `surplus`."""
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
    effect = sparse.csr_array((entries, (rows.clip(0), np.arange(len(parts)))), shape=shape)
    x = host.variable(host.lower, host.upper, relaxed=True)
    extra = cp.Variable(len(parts), bounds=[0, surplus])
    outputs = host.columns("Generator-p", host.model["Generator-p"].indexes["name"])
    prices = np.abs(host.c[outputs[outputs >= 0]])
    typical = np.median(prices[prices > 0]) if prices.any() else 1.0
    # Surplus is curtailed before the forecast is, and its upper half first. Loads cannot be.
    ties = cp.sum(cp.maximum(extra, 2 * extra - surplus / 2)[is_farm])
    ties -= 3 * cp.sum(x[parts["column"].to_numpy()[is_farm]])
    nudges = _NUDGE * ties - (~is_farm / _NUDGE) @ extra
    cost = host.cost(x) + typical * nudges
    if solve(cp.Problem(cp.Minimize(cost), host.constraints(x, (effect, extra)))).objective is None:
        return None
    return np.asarray(x.value)[parts["column"]]
