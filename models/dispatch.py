"""Energy and reserve dispatch for one hour, in CVXPY.

A curtailed farm delivers a fixed share of whatever wind arrives, so curtailment shrinks its error
too. Farms with one share form a group. Units follow each group's total error in proportion to
their participation factors, which add up to the group's share: that keeps every row affine.
DC lines keep their scheduled flows, whatever the error.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import InputError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

from .bounds import error_bounds
from .costs import CostCurves
from .grid import Grid, abridge, reserve_costs
from .limits import Flowgates, Limits
from .schedule import Schedule, read_schedule

CURTAILMENTS = ("pro-rata", "by-farm", "none")
_NEGLIGIBLE_MW = 1e-6


class Dispatch:
    """The schedule of least expected cost whose limits hold with probability `1 - risk`.

    The cost is that of the reserves, plus the mean over `errors` of what the units produce once
    they have followed the error.

    Args:
        farms: By farm: `bus`, `forecast` and, if known, `capacity`.
        errors: Samples of actual minus forecast, one column per farm. Without them the dispatch
            is deterministic. The worst case keeps each farm between 0 and its capacity, unless
            these errors do not.
        joint: Whether the limits hold all together, or each by itself.
        curtailment: "pro-rata" cuts all farms of an island by the same share. "by-farm" gives each
            its own share and participation factors, which is cheaper and slower. Or "none".
            A deterministic dispatch that curtails does so by farm.
        reserve_cost: Per MW held in either direction: a number, or a Series by unit. By default
            a fifth of the unit's marginal cost at full output.
        bounded: False lets the worst case take the wind anywhere, as many published models do.

    Attributes:
        problem: The CVXPY problem, over `output`, `up`, `down`, `participation` (units by
            groups), `share` (by group) and `dc_flow`.
        groups: Groups by farms, with a 1 for each member.
        limits: The uncertain rows, by kind, and their labels.
        chance_constraints: The one that holds all the limits. A deterministic dispatch has none.
    """

    def __init__(
        self,
        grid: Grid,
        farms: pd.DataFrame | None = None,
        errors: pd.DataFrame | None = None,
        *,
        risk: float = 0.05,
        ball: Wasserstein | None = None,
        joint: bool = True,
        curtailment: str = "pro-rata",
        reserve_cost: float | pd.Series | None = None,
        bounded: bool = True,
    ) -> None:
        if curtailment not in CURTAILMENTS:
            raise InputError(f"curtailment is {curtailment!r}, but must be one of {CURTAILMENTS}.")
        self.grid, self.farms = grid, _checked_farms(farms)
        self.errors = None if errors is None else _by_farm(errors, self.farms)
        self._islands = grid.islands[grid.locate(self.farms["bus"], "Farm")]
        by_farm = curtailment == "by-farm" or errors is None
        group = np.arange(len(self.farms)) if by_farm else self._islands
        self.groups = (np.unique(group)[:, None] == group).astype(float)
        self.share: Any = np.ones(len(self.groups))
        if curtailment != "none" and len(self.groups):
            self.share = cp.Variable(len(self.groups), name="share", bounds=[0, 1])
        self.limits = Limits()
        self.chance_constraints: list[ChanceConstraint] = []
        self._constraints: list[Any] = []

        self._schedule_energy()
        self._curves = CostCurves(grid.units, grid.segments)
        running_cost = self._curves.at(self.output)
        transfer_cost = CostCurves(grid.dc_lines, grid.dc_segments).at(self.dc_flow)
        self.energy_cost = running_cost + transfer_cost
        self.reserve_cost: Any = cp.Constant(0)
        if self.errors is not None:
            self._hold_reserves(reserve_costs(grid, reserve_cost))
            self._bounds = error_bounds(self.farms, self.errors) if bounded else None
            self._follow_wind(Uncertain(self.errors, bounds=self._bounds))
            chance: Any = {"risk": risk, "ball": ball or Wasserstein(), "joint": joint}
            _check_coverable(risk, chance["ball"], self._bounds)
            self.chance_constraints = [
                ChanceConstraint(
                    self.limits.rows, name="limits", labels=self.limits.labels, **chance
                )
            ]
            self._signals = self.errors.to_numpy(float) @ self.groups.T
            running_cost = self._curves.expected(self.output, self._factors, self._signals)
        self.problem = cp.Problem(
            cp.Minimize(running_cost + transfer_cost + self.reserve_cost),
            [*self._constraints, *self.chance_constraints],
        )

    def solve(self, **options: Any) -> Schedule:
        """Solve with the options of `ccopt.cvxpy.solve`, and tabulate the answer."""
        result = solve(self.problem, **options)
        cause = _imbalance(self.grid, self.farms) if result.objective is None else None
        return read_schedule(self, result, cause or result.message)

    def balancing_cost(self) -> float:
        """What following the errors adds to the solved schedule's energy cost: its exact mean."""
        if self.errors is None:
            return 0.0
        scheduled: Any = self.output.value
        outputs = scheduled - self._signals @ self._factors.value.T
        return self._curves.mean(outputs) - self._curves.mean(scheduled[None])

    def spare_reserves(self) -> tuple[np.ndarray, float]:
        """The solved reserves, up and then down, that no possible error calls on; and their cost.

        A reserve that is free can be of any size, and "cvar" buys slack in one limit to offset
        another's excess. Releasing such reserve changes no risk.
        """
        held = np.array([self.up.value, self.down.value])
        if self._bounds is None:
            return 0 * held, 0.0
        factors: Any = self.participation.value
        factors = factors @ self.groups
        rooms = np.array([-self._bounds[0], self._bounds[1]])
        needed = np.where(factors > 0, rooms[:, None], 0.0) * factors
        spare = held - needed.sum(axis=2).clip(0)
        spare[spare < _NEGLIGIBLE_MW] = 0
        return spare, float(self._prices @ spare.sum(axis=0))

    def _schedule_energy(self) -> None:
        grid, units, lines = self.grid, self.grid.units, self.grid.lines
        bounds = [units["pmin"].to_numpy(float), units["pmax"].to_numpy(float)]
        self.output = cp.Variable(len(units), name="output", bounds=bounds)
        wind = (self.groups * self.farms["forecast"].to_numpy(float)).T @ self.share
        supply = grid.placement(units["bus"], "Unit") @ self.output
        supply += grid.placement(self.farms["bus"], "Farm") @ wind
        self.dc_flow: Any = np.zeros(0)
        if len(grid.dc_lines):
            bounds = [grid.dc_lines[limit].to_numpy(float) for limit in ("low", "high")]
            self.dc_flow = cp.Variable(len(grid.dc_lines), name="dc_flow", bounds=bounds)
            per_flow, fixed = grid.dc_injection()
            supply += per_flow @ self.dc_flow + fixed
        # Angles keep every row sparse, where distribution factors would fill them.
        angle = cp.Variable(len(grid.load), name="angle")
        bounds = [lines["low"].to_numpy(float), lines["high"].to_numpy(float)]
        self.flow = cp.Variable(len(lines), name="flow", bounds=bounds)
        self.balance = grid.incidence @ self.flow + grid.load.to_numpy() == supply
        self._constraints += [
            self.balance,
            self.flow == grid.angle_to_flow @ angle + lines["shift_flow"].to_numpy(),
            angle[grid.references] == 0,
        ]

    def _hold_reserves(self, prices: pd.Series) -> None:
        grid, units = self.grid, self.grid.units
        room = np.minimum(units["pmax"] - units["pmin"], units["max_reserve"])
        islands = grid.islands[grid.locate(units["bus"], "Unit")]
        able = np.flatnonzero((room > 0) & np.isin(islands, self._islands))
        linked = grid.islands[abs(grid.dc_injection()[0]).sum(axis=1) > 0]
        if len(stranded := self.farms[np.isin(self._islands, np.setdiff1d(linked, islands[able]))]):
            raise InputError(
                f"Farms {abridge(stranded.index)} reach units with reserve only through DC lines, "
                "which keep their scheduled flows. Put each at the bus where its DC line lands."
            )
        if not len(able):
            raise InputError(
                "No unit that is connected to the wind farms can hold reserve. "
                "Give one a pmax above its pmin, and a positive max_reserve."
            )
        self.providers = units.iloc[able]
        bounds = [0, room.to_numpy(float)[able]]
        self.up = cp.Variable(len(able), name="up", bounds=bounds)
        self.down = cp.Variable(len(able), name="down", bounds=bounds)
        self._prices = prices.to_numpy()[able]
        self.reserve_cost = self._prices @ (self.up + self.down)
        self._constraints += [
            self.output[able] + self.up <= self.providers["pmax"].to_numpy(),
            self.output[able] - self.down >= self.providers["pmin"].to_numpy(),
        ]

    def _follow_wind(self, error: Any) -> None:
        """The units' answer to the error, and the limits that the answer must keep."""
        grid, providers = self.grid, self.providers
        islands = self._islands[self.groups.argmax(axis=1)]
        signal, delivered = self.groups @ error, cp.multiply(self.groups.T @ self.share, error)
        self.participation = cp.Variable(
            (len(providers), len(islands)), name="participation", bounds=[0, 1]
        )
        able = grid.units.index.get_indexer(providers.index)
        self._factors = (
            sparse.eye_array(len(grid.units), format="csc")[:, able] @ self.participation
        )
        # Each MW of signal travels from its farms to the reference bus, and on to the units.
        angle = cp.Variable((len(grid.load), len(islands)), name="response_angle")
        source = np.arange(len(grid.load))[:, None] == grid.references[islands]
        self._constraints += [
            (grid.incidence @ grid.angle_to_flow) @ angle
            == source.astype(float) @ cp.diag(self.share)
            - grid.placement(providers["bus"], "Unit") @ self.participation,
            angle[grid.references] == 0,
        ]
        self.limits.hold_reserves(-self.participation @ signal, self.up, self.down, providers.index)
        from_farms = grid.ptdf(self.farms["bus"], "Farm")

        def flow(weights: sparse.csr_array) -> Any:
            response = ((weights @ grid.angle_to_flow) @ angle) @ signal
            return weights @ self.flow + (weights @ from_farms) @ delivered + response

        gates = Flowgates.of(grid.lines).exposed(grid, self.farms["bus"], providers["bus"])
        self.limits.hold_lines(gates, flow)


def _checked_farms(farms: pd.DataFrame | None) -> pd.DataFrame:
    if farms is None:
        return pd.DataFrame({"bus": [], "forecast": []}).rename_axis("farm")
    if not isinstance(farms, pd.DataFrame) or not {"bus", "forecast"} <= set(farms.columns):
        raise InputError("farms must be a DataFrame by farm, with columns 'bus' and 'forecast'.")
    forecast = pd.to_numeric(farms["forecast"], errors="coerce")
    if len(wrong := farms[~(np.isfinite(forecast) & (forecast >= 0))]):
        raise InputError(f"Give farms {abridge(wrong.index)} a forecast of at least 0 MW.")
    return farms


def _by_farm(errors: Any, farms: pd.DataFrame) -> pd.DataFrame:
    """The error samples, with their columns in the farms' order."""
    if isinstance(errors, pd.DataFrame):
        if len(farms) and set(errors.columns) >= set(farms.index):
            return errors[farms.index]
    elif np.ndim(errors) == 2 and np.shape(errors)[1] == len(farms):
        return pd.DataFrame(errors, columns=farms.index)
    raise InputError(
        f"errors needs a row per sample and a column for each farm ({abridge(farms.index)})."
    )


def _check_coverable(risk: Any, ball: Any, bounds: Any) -> None:
    is_open = bounds is None or np.isinf(bounds).any()
    is_auto = isinstance(ball, Wasserstein) and ball.is_auto and ball.support is None
    if is_open and is_auto and isinstance(risk, int | float) and risk == 0:
        raise InputError(
            'risk=0 with radius="auto" covers all possible wind, but not every farm is bounded. '
            "Give each farm its `capacity` and keep bounded=True; or give the ball a radius."
        )


def _imbalance(grid: Grid, farms: pd.DataFrame) -> str | None:
    """Name an island that cannot balance, which a solver would only call infeasible."""

    def by_island(table: pd.DataFrame, column: str, what: str) -> np.ndarray:
        islands = grid.islands[grid.locate(table["bus"], what)]
        return np.bincount(islands, table[column].to_numpy(float), len(grid.references))

    load = np.bincount(grid.islands, grid.load.to_numpy())
    least = by_island(grid.units, "pmin", "Unit")
    most = by_island(grid.units, "pmax", "Unit") + by_island(farms, "forecast", "Farm")
    per_flow, fixed = grid.dc_injection()
    load -= np.bincount(grid.islands, fixed)
    for line, (low, high) in enumerate(grid.dc_lines[["low", "high"]].to_numpy(float)):
        gain = np.bincount(grid.islands, per_flow[:, [line]].toarray().ravel())
        imports = np.outer(gain[gain != 0], [low, high])
        least[gain != 0] += imports.min(axis=1)
        most[gain != 0] += imports.max(axis=1)
    for island in np.flatnonzero((load > most + 1e-6) | (load < least - 1e-6)):
        buses = abridge(grid.load.index[grid.islands == island])
        place = f"The island of buses {buses}" if len(load) > 1 else grid.name
        supply = "generate or import" if len(grid.dc_lines) else "generate"
        return (
            f"{place} has {load[island]:,.1f} MW of load, but can {supply} only between "
            f"{least[island]:,.1f} and {most[island]:,.1f} MW. Check which units and lines are "
            "in service, and the units' limits."
        )
    return None
