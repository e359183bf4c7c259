"""Energy and reserve dispatch for one hour, in CVXPY.

A farm delivers its wind up to a cap, and spills the rest. If it is curtailed, it delivers only a
fixed share of that. Farms with one share form a group. Units follow each group's total capped
error in proportion to their participation factors, which add up to the group's share: that keeps
every row affine. DC lines keep their scheduled flows, whatever the error.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from ccopt import InputError, RadiusTracker, Result, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

from .bounds import error_bounds
from .costs import CostCurves
from .deadline import Deadline
from .dispatch_checks import check_coverable, check_options, imbalance
from .farms import CappedFarms, by_farm, checked_farms
from .grid import NEGLIGIBLE_MW, Grid, abridge, reserve_costs, top_marginal_costs
from .limits import Flowgates, Limits
from .network import Network, response_rows
from .outages import Flows, Outages
from .schedule import Schedule, read_schedule
from .security import Solve, secure
from .spill import WindOffers

_PREFERENCE = 1e-5  # $/MWh. Other free energy gives way to the wind.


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
            its own share and participation factors, which can be cheaper, and is far slower.
            Or "none". A deterministic dispatch that curtails does so by farm.
        caps: By farm, the MW above which its wind is spilled; or None. "auto" plans them where
            more reserve would cost more than the wind saves, unless `curtailment` is "none".
        spill_cost: Per MWh of wind that is spilled, such as a lost subsidy.
        contingencies: "n-1", or the labels of the lines whose outage the dispatch must survive.
        emergency_rating: The limits after an outage, as a multiple of the normal ones. By default
            the lines' `emergency` column, where it is higher than those.
        reserve_cost: Per MW held in either direction: a number, or a Series by unit. By default
            a fifth of the unit's marginal cost at full output.
        bounded: False lets the worst case take the wind anywhere, as many published models do.

    Attributes:
        problem: The CVXPY problem, over `output`, `up`, `down`, `participation` (units by
            groups), `share` (by group) and `dc_flow`.
        groups: Groups by farms, with a 1 for each member.
        capped_errors: What the caps let through, less what is scheduled.
        tie_break: The part of the objective that only prefers wind. The schedule leaves it out.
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
        caps: Any = "auto",
        spill_cost: float = 0.0,
        contingencies: Any = None,
        emergency_rating: float | None = None,
        reserve_cost: float | pd.Series | None = None,
        bounded: bool = True,
    ) -> None:
        check_options(curtailment, spill_cost, contingencies, emergency_rating)
        self.grid, self.farms, self.spill_price = grid, checked_farms(farms), float(spill_cost)
        self.errors = None if errors is None else by_farm(errors, self.farms.index)
        self.curtailment = curtailment
        self._islands = grid.islands_of(self.farms["bus"], "Farm")
        self.outages: Outages | None = contingencies
        if not isinstance(contingencies, Outages | None):
            self.outages = Outages.of(grid, contingencies, emergency_rating)
        prices = None if errors is None else reserve_costs(grid, reserve_cost)
        if isinstance(caps, str) and caps == "auto":
            caps = None if prices is None or curtailment == "none" else self._plan_caps(prices)
        self.wind = CappedFarms.of(self.farms, caps)
        is_by_farm = curtailment == "by-farm" or errors is None
        group = np.arange(len(self.farms)) if is_by_farm else self._islands
        self.groups = (np.unique(group)[:, None] == group).astype(float)
        self.share: Any = np.ones(len(self.groups))
        if curtailment != "none" and len(self.groups):
            self.share = cp.Variable(len(self.groups), name="share", bounds=[0, 1])
        self.limits = Limits()
        self.chance_constraints: list[ChanceConstraint] = []
        self.capped_errors: pd.DataFrame | None = None
        self.bounds: Any = None
        self._constraints: list[Any] = []

        self._schedule_energy()
        self.curves = CostCurves(grid.units, grid.segments)
        running_cost = self.curves.at(self.output)
        self.transfer_cost = CostCurves(grid.dc_lines, grid.dc_segments).at(self.dc_flow)
        self.energy_cost = running_cost + self.transfer_cost
        self.reserve_cost: Any = cp.Constant(0)
        blown, let_through = self.wind.forecast.sum(), self.wind.scheduled
        if self.errors is not None:
            self._hold_reserves(prices)
            self.capped_errors = capped = self.wind.capped(self.errors)
            open_ended = np.outer([-1, 1], np.full(len(self.farms), np.inf))
            bounds = error_bounds(self.farms, self.errors) if bounded else open_ended
            self._follow_wind(self._capped_error(np.minimum(bounds, self.wind.ceiling)))
            self._chance: Any = {"risk": risk, "ball": ball or Wasserstein(), "joint": joint}
            check_coverable(risk, self._chance["ball"], self.bounds)
            self.chance_constraints = [self._chance_constraint(self.limits)]
            signals = capped.to_numpy() @ self.groups.T
            running_cost = self.curves.expected(self.output, self.factors, signals)
            blown += self.errors.mean().sum()
            let_through = let_through + capped.mean().to_numpy()
        self.spill_cost = self.spill_price * (blown - (self.groups @ let_through) @ self.share)
        cost = running_cost + self.transfer_cost + self.reserve_cost
        self.tie_break: Any = 0.0
        is_free = (top_marginal_costs(grid) == 0) & (grid.units["pmax"] > grid.units["pmin"])
        if isinstance(self.share, cp.Variable) and is_free.any() and not spill_cost:
            self.tie_break = _PREFERENCE * (self.groups @ let_through) @ (1 - self.share)
            cost += self.tie_break
        # What `problem_with` replaces. The guard stops a solve that would overlook the outages.
        self._without_outages: list[Any] = [*self.chance_constraints]
        if self.outages is not None:
            guard = cp.Parameter(name="outages, which only Dispatch.solve adds")
            self._without_outages.append(guard <= self.output[0])
        self.problem = cp.Problem(
            cp.Minimize(cost + self.spill_cost if spill_cost else cost),
            [*self._constraints, *self._without_outages],
        )

    def solve(self, **options: Any) -> Schedule:
        """Solve with the options of `ccopt.cvxpy.solve`, and tabulate the answer."""
        outages = self.outages
        if outages is None:
            result = solve(self.problem, **options)
        else:
            result, outages = self._solve_securely(outages, **options)
        cause = imbalance(self.grid, self.farms) if result.objective is None else None
        return read_schedule(self, result, outages, cause or result.message)

    def problem_with(self, gates: Flowgates, overload: Any = 0) -> cp.Problem:
        """The problem, with these flows after outages held to their limits plus `overload`."""
        replaced = {id(constraint) for constraint in self._without_outages}
        kept = [
            constraint for constraint in self.problem.constraints if id(constraint) not in replaced
        ]
        most = gates.high + overload
        if len(gates):
            kept.append(gates.weights @ self.flow <= most)
        if self.errors is not None:
            limits, exposed = self.limits.copy(), self._exposed(gates)
            if len(exposed):
                most = most[gates.labels.get_indexer(exposed.labels)]
                limits.hold("outage", self._flow(exposed.weights), most, exposed.labels)
            self.chance_constraints = [self._chance_constraint(limits)]
        return cp.Problem(self.problem.objective, [*kept, *self.chance_constraints])

    def solved_flows(self) -> Flows:
        scheduled: Any = self.flow.value if self.flow.size else np.zeros(0)
        if self.errors is None:
            return Flows(scheduled, np.zeros((len(scheduled), 0)))
        response = self.grid.angle_to_flow @ self._angle.value @ self.groups
        return Flows(scheduled, self._from_farms * self.solved_shares() + response)

    def solved_shares(self) -> np.ndarray:
        """By farm."""
        return self.groups.T @ getattr(self.share, "value", self.share)

    def spare_reserves(self) -> tuple[np.ndarray, float]:
        """The solved reserves, up and then down, that no possible error calls on; and their cost.

        A reserve that is free can be of any size, and "cvar" buys slack in one limit to offset
        another's excess. Releasing such reserve changes no risk.
        """
        held = np.array([self.up.value, self.down.value])
        if self.bounds is None:
            return 0 * held, 0.0
        factors: Any = self.participation.value
        factors = factors @ self.groups
        rooms = np.array([-self.bounds[0], self.bounds[1]])
        needed = np.where(factors > 0, rooms[:, None], 0.0) * factors
        spare = held - needed.sum(axis=2).clip(0)
        spare[spare < NEGLIGIBLE_MW] = 0
        return spare, float(self._prices @ spare.sum(axis=0))

    def _plan_caps(self, prices: pd.Series) -> np.ndarray | None:
        assert self.errors is not None
        wind = (self.errors + self.farms["forecast"].astype(float)).to_numpy()
        offers = WindOffers(self.grid, self.farms["bus"], wind, prices, self.spill_price)
        if self.outages is not None:
            self.outages = self._at_forecast(self.outages, Deadline().solve)
        plan = Dispatch(offers.grid, contingencies=self.outages)
        if self.outages is None:
            result = solve(plan.problem)
        else:
            result = secure(plan, self.outages, Deadline().solve)[0]
        output: Any = plan.output.value
        return None if result.objective is None else offers.caps(output)

    def _solve_securely(
        self, outages: Outages, time_limit: Any = None, explain: bool = True, **options: Any
    ) -> tuple[Result, Outages]:
        """Cheaper models go first, and find most of the pairs and of the outages to leave out."""
        if options.get("start") is not None:
            raise InputError(
                "A dispatch with contingencies builds a new problem at each solve, so it cannot "
                "resume. Leave `start` out."
            )
        deadline = Deadline(time_limit)
        if self.errors is not None:
            outages = self._at_forecast(outages, deadline.solve)
            if isinstance((chance := self._chance)["ball"].radius, str | RadiusTracker):
                self._chance = chance | {"ball": chance["ball"].with_radius(0)}
                try:
                    outages = secure(self, outages, deadline.solve)[1]
                finally:
                    self._chance = chance
        result, outages = secure(self, outages, partial(deadline.solve, **options))
        has_failed = result.objective is None and not result.interrupted
        if has_failed and explain and self.errors is not None:
            problem = self.problem_with(outages.gates(outages.watched))
            explained = deadline.solve(problem, explain=True, **options)
            result = explained if explained.objective is None else result
        return replace(result, seconds=deadline.elapsed), outages

    def _at_forecast(self, outages: Outages, solve: Solve) -> Outages:
        """The outages as the deterministic dispatch, which is a relaxation, leaves them."""
        certain = Dispatch(
            self.grid, self.farms, curtailment=self.curtailment, contingencies=outages
        )
        return secure(certain, outages, solve)[1]

    def _chance_constraint(self, limits: Limits) -> ChanceConstraint:
        self.labels = limits.labels
        return ChanceConstraint(limits.rows, name="limits", labels=limits.labels, **self._chance)

    def _schedule_energy(self) -> None:
        grid = self.grid
        limits: Any = [grid.units[side].to_numpy(float) for side in ("pmin", "pmax")]
        wind = (self.groups * self.wind.scheduled).T @ self.share
        network = Network(grid, grid.load.to_numpy(), limits, self.farms["bus"], wind)
        self.output, self.flow, self.dc_flow = network.output, network.flow, network.dc_flow
        self.balance = network.balance
        self._constraints += network.constraints

    def _hold_reserves(self, prices: pd.Series) -> None:
        grid, units = self.grid, self.grid.units
        room = np.minimum(units["pmax"] - units["pmin"], units["max_reserve"])
        islands = grid.islands_of(units["bus"], "Unit")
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

    def _capped_error(self, bounds: np.ndarray) -> Any:
        wind, is_bounded = self.wind, np.isfinite(bounds).any()
        self.bounds = tuple(bounds + wind.offset) if is_bounded else None
        # The caps, the expected cost and any outage rows are planned on all the samples.
        error = Uncertain(
            self.errors, cap=wind.ceiling, bounds=tuple(bounds) if is_bounded else None, tuned=True
        )
        return error + wind.offset if wind.offset.any() else error

    def _follow_wind(self, error: Any) -> None:
        """The units' answer to the error, and the limits that the answer must keep."""
        grid, providers = self.grid, self.providers
        islands = self._islands[self.groups.argmax(axis=1)]
        signal, delivered = self.groups @ error, cp.multiply(self.groups.T @ self.share, error)
        self.participation = cp.Variable(
            (len(providers), len(islands)), name="participation", bounds=[0, 1]
        )
        able = grid.units.index.get_indexer(providers.index)
        self.factors = sparse.eye_array(len(grid.units), format="csc")[:, able] @ self.participation
        self._angle = angle = cp.Variable((len(grid.load), len(islands)), name="response_angle")
        is_source = np.arange(len(grid.load))[:, None] == grid.references[islands]
        sent = is_source.astype(float) @ cp.diag(self.share)
        self._constraints += response_rows(grid, angle, sent, providers["bus"], self.participation)
        self.limits.hold_reserves(-self.participation @ signal, self.up, self.down, providers.index)
        self._from_farms = grid.ptdf(self.farms["bus"], "Farm")
        self._signal, self._delivered = signal, delivered
        self.limits.hold_lines(self._exposed(Flowgates.of(grid.lines)), self._flow)

    def _exposed(self, gates: Flowgates) -> Flowgates:
        return gates.exposed(self.grid, self.farms["bus"], self.providers["bus"])

    def _flow(self, weights: sparse.csr_array) -> Any:
        response = ((weights @ self.grid.angle_to_flow) @ self._angle) @ self._signal
        return weights @ self.flow + (weights @ self._from_farms) @ self._delivered + response
