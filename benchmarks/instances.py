"""Seeded dispatch instances: synthetic wind on PGLib-OPF grids."""

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ccopt import Wasserstein
from ccopt.models.grid import Grid
from ccopt.models.matpower import pglib_case

if TYPE_CHECKING:
    from ccopt.models.dispatch import Dispatch

WIND_SHARE = 0.2  # Installed wind capacity over load.
LARGE_GRID, LARGE_GRID_FARM = 2869, 1000.0  # From so many buses, each farm has so many MW.
CAPACITY_FACTOR = 0.5
ERROR_SHARE = 0.1  # A farm's standard deviation over its capacity.
CORRELATION = 0.5  # Between neighbours in the list of farms; it decays geometrically.
RESERVE_COST_SHARE = 0.2


@dataclass(frozen=True)
class DispatchArrays:
    """The same model as `WindInstance.dispatch`, as plain arrays for models written by hand.

    minimise  constant + cost @ (p - alpha * mean(sum(xi))) + reserve_cost @ (up + down)
    where     sum(p) == demand,  sum(alpha) == 1,  alpha, up, down >= 0,
              p + up <= pmax,  p - down >= pmin,  low <= base_flow + unit_ptdf @ p <= high,
    jointly   -alpha * sum(xi) <= up,  alpha * sum(xi) <= down,  and on the `exposed` lines
              low <= base_flow + unit_ptdf @ (p - alpha * sum(xi)) + farm_ptdf @ xi <= high.

    Units without room to move are part of `constant`, `demand` and `base_flow`.
    """

    constant: float
    cost: np.ndarray
    reserve_cost: np.ndarray
    pmin: np.ndarray
    pmax: np.ndarray
    demand: float
    base_flow: np.ndarray
    unit_ptdf: np.ndarray
    farm_ptdf: np.ndarray
    low: np.ndarray
    high: np.ndarray
    exposed: np.ndarray


@dataclass(frozen=True)
class WindInstance:
    """A grid, its farms, and samples of zero-mean Gaussian errors of known covariance."""

    grid: Grid
    farms: pd.DataFrame
    errors: pd.DataFrame
    covariance: np.ndarray

    @property
    def sigma(self) -> float:
        """The farms' common standard deviation, in MW."""
        return float(np.sqrt(self.covariance[0, 0]))

    @property
    def radius(self) -> float:
        return 3 * self.sigma / len(self.errors)

    @property
    def reserve_cost(self) -> pd.Series:
        return RESERVE_COST_SHARE * self.grid.units["linear"].abs()

    def dispatch(self, **options: Any) -> "Dispatch":
        from ccopt.models.dispatch import Dispatch

        defaults = {
            "ball": Wasserstein(radius=self.radius),
            "curtailment": "none",
            "reserve_cost": self.reserve_cost,
        }
        if "bounded" in inspect.signature(Dispatch).parameters:  # A baseline may lack it.
            defaults["bounded"] = False  # Gaussian errors have no bounds.
        return Dispatch(self.grid, self.farms, self.errors, **(defaults | options))

    def arrays(self) -> DispatchArrays:
        grid, farms = self.grid, self.farms
        movable = grid.units["pmax"] > grid.units["pmin"]
        units, fixed = grid.units[movable], grid.units[~movable]
        injection = (
            grid.placement(farms["bus"], "Farm") @ farms["forecast"].to_numpy()
            + grid.placement(fixed["bus"], "Unit") @ fixed["pmin"].to_numpy()
            - grid.load.to_numpy()
        )
        unit_ptdf, farm_ptdf = grid.ptdf(units["bus"]), grid.ptdf(farms["bus"])
        return DispatchArrays(
            constant=grid.units["constant"].sum() + fixed["linear"] @ fixed["pmin"],
            cost=units["linear"].to_numpy(),
            reserve_cost=self.reserve_cost[movable].to_numpy(),
            pmin=units["pmin"].to_numpy(),
            pmax=units["pmax"].to_numpy(),
            demand=-injection.sum(),
            base_flow=grid.flows(injection),
            unit_ptdf=unit_ptdf,
            farm_ptdf=farm_ptdf,
            low=grid.lines["low"].to_numpy(),
            high=grid.lines["high"].to_numpy(),
            exposed=np.flatnonzero(np.ptp(np.c_[unit_ptdf, farm_ptdf], axis=1) > 1e-9),
        )


def wind_instance(buses: int, n: int = 1000, *, n_farms: int = 10, seed: int = 0) -> WindInstance:
    """Equal farms at the largest loads of the PGLib case with that many buses."""
    grid = pglib_case(buses)
    capacity = WIND_SHARE * grid.load.sum() / n_farms if buses < LARGE_GRID else LARGE_GRID_FARM
    sites = grid.load.nlargest(n_farms).index
    farms = pd.DataFrame(
        {"bus": sites, "capacity": capacity, "forecast": CAPACITY_FACTOR * capacity},
        pd.Index([f"wind {bus}" for bus in sites], name="farm"),
    )
    apart = np.abs(np.subtract.outer(np.arange(n_farms), np.arange(n_farms)))
    covariance = (ERROR_SHARE * capacity) ** 2 * CORRELATION**apart
    normals = np.random.default_rng(seed).standard_normal((n, n_farms))
    errors = pd.DataFrame(normals @ np.linalg.cholesky(covariance).T, columns=farms.index)
    return WindInstance(grid, farms, errors, covariance)
