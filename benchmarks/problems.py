"""Seeded data for the portfolio and transportation benchmarks, and the unit-commitment files."""

import os
from dataclasses import dataclass
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain


def portfolio_returns(n_assets: int, n_samples: int, seed: int = 0) -> np.ndarray:
    """Returns with one market factor, where riskier assets earn more. One row per sample."""
    rng = np.random.default_rng(seed)
    riskiness = np.linspace(0.2, 1.0, n_assets)
    market = rng.normal(0, 0.02, (n_samples, 1))
    own = rng.normal(0.03 * riskiness, 0.05 * riskiness, (n_samples, n_assets))
    return market + own


@dataclass(frozen=True)
class TransportationData:
    cost: np.ndarray  # factories × centres
    capacity: np.ndarray
    demand: np.ndarray  # samples × centres


def transportation_data(
    n_centres: int, n_samples: int, seed: int = 0, n_factories: int = 5
) -> TransportationData:
    """The random instances of Chen, Kuhn and Wiesemann."""
    rng = np.random.default_rng(seed)
    factories = rng.uniform(0, 10, (n_factories, 2))
    centres = rng.uniform(0, 10, (n_centres, 2))
    mean = rng.uniform(0, 10, n_centres)
    shares = rng.uniform(0, 1, n_factories)
    demand = rng.uniform(0.8 * mean, 1.2 * mean, (n_samples, n_centres))
    return TransportationData(
        cost=np.linalg.norm(factories[:, None] - centres, axis=2),
        capacity=1.5 * demand.sum(axis=1).max() * shares / shares.sum(),
        demand=demand,
    )


def unit_commitment_folder() -> Path:
    folder = os.environ.get("CCOPT_UC_DATA")
    if not folder or not (Path(folder) / "published_values.csv").is_file():
        raise SystemExit(
            "Set CCOPT_UC_DATA to the folder with the unit-commitment instances (uc_*.npz) and "
            "published_values.csv. They are not part of this project."
        )
    return Path(folder)


def published_values() -> pd.DataFrame:
    """The results of Zhou, Xia, Yang and Morstyn (INFORMS Journal on Computing, 2024.1073)."""
    return pd.read_csv(unit_commitment_folder() / "published_values.csv")


def unit_commitment(instance: str, *, risk: float, radius: float) -> cp.Problem:
    """The CVXPY model of an instance such as "uc_T2_G10_N50_s00".

    Minimise c'x + Σ q_j x_j² such that g_lo ≤ Gx ≤ g_hi, and Ax ≤ Bξ + d holds jointly.
    """
    data, (G, A, B) = _unit_commitment_data(instance)
    integer, quadratic = np.flatnonzero(data["integer"]), np.flatnonzero(data["q"])
    x = cp.Variable(len(data["c"]), bounds=[data["lb"], data["ub"]], integer=(integer,), name="x")
    lower, upper = data["g_lo"], data["g_hi"]
    equal = lower == upper
    above, below = np.isfinite(lower) & ~equal, np.isfinite(upper) & ~equal
    host = [
        G[equal] @ x == lower[equal],
        G[above] @ x >= lower[above],
        G[below] @ x <= upper[below],
    ]
    secure = ChanceConstraint(
        [A @ x <= B @ Uncertain(data["xi"]) + data["d"]],
        risk=risk,
        ball=Wasserstein(radius=radius),
        name="secure",
    )
    cost = data["c"] @ x + data["q"][quadratic] @ cp.square(x[quadratic])
    return cp.Problem(cp.Minimize(cost), [*(rows for rows in host if rows.size), secure])


def is_unit_commitment_feasible(
    instance: str, x: np.ndarray, *, risk: float, radius: float, residual: float
) -> bool:
    """A check on the raw data that uses nothing from ccopt."""
    data, (G, A, B) = _unit_commitment_data(instance)
    slacks = data["xi"] @ B.T + data["d"] - A @ x
    distances = np.sort((slacks / np.linalg.norm(B.toarray(), axis=1)).min(axis=1).clip(0))
    count = len(distances)
    in_tail = (risk * count - np.arange(count)).clip(0, 1)
    excesses = (G @ x - data["g_hi"], data["g_lo"] - G @ x, x - data["ub"], data["lb"] - x)
    whole = x[np.flatnonzero(data["integer"])]
    return bool(
        in_tail @ distances / count >= radius * (1 - 1e-6)
        and max(excess.max() for excess in excesses) <= residual
        and np.array_equal(whole, whole.round())
    )


def _unit_commitment_data(instance: str) -> tuple[dict[str, np.ndarray], list[sparse.csr_array]]:
    with np.load(unit_commitment_folder() / f"{instance}.npz") as archive:
        data = dict(archive)
    return data, [
        sparse.csr_array(
            (data[f"{name}_data"], data[f"{name}_indices"], data[f"{name}_indptr"]),
            shape=data[f"{name}_shape"],
        )
        for name in "GAB"
    ]
