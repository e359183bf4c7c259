"""Each step of a day as a `Dispatch` of its own, which certifies the errors that it covers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from ccopt import Wasserstein

from .day_caps import CapPlan
from .day_data import Day
from .day_problem import DayProblem
from .day_units import dearest
from .deadline import Deadline
from .dispatch import Dispatch
from .farms import CappedFarms
from .grid import NEGLIGIBLE_MW, Floats, Grid
from .outages import Flows, Outages
from .safe_set import SafeSet
from .schedule import Schedule

LEAST_RESERVE_PRICE = 0.01  # $/MW. Were reserve free, a step could cover far more than it must.
_CURTAILMENT_PENALTY = 10  # A step curtails at this multiple of its dearest energy and reserve.
_NO_SHARE = 1e-3
_NO_TIME = 1e-3
_QUIET_SECONDS = 3.0
_GIVE_A_RADIUS = ", or give a radius (--radius), since calibrating one takes most of it"


class NoDispatchError(Exception):
    """A step or a stage has no answer, which stops the others."""


class OutOfTimeError(NoDispatchError):
    """The same, because of the time limit or Ctrl-C."""


@dataclass(frozen=True, eq=False)
class Step:
    """A step that was dispatched by itself."""

    schedule: Schedule
    wind: CappedFarms
    flows: Flows

    @property
    def left_out(self) -> list[bool]:
        return list(self.schedule.outages["left_out"] != "")

    def held(self, outages: Outages | None) -> Outages | None:
        """The outages, less those that this step left out."""
        reasons = self.schedule.outages["left_out"].to_numpy(object)
        return None if outages is None else replace(outages, reasons=reasons)

    def bounded(self, errors: Floats, capacity: Floats) -> "Step":
        """A farm with neither cap nor capacity that the step curtails wholly has no bound in its
        safe set. A cap at its largest sample gives it one, and changes no sample."""
        wind, shares = self.wind, self.schedule.farms["share"].to_numpy()
        is_open = np.isinf(np.minimum(wind.caps, capacity)) & (shares < _NO_SHARE)
        largest = wind.forecast.to_numpy() + errors.max(axis=0).clip(0)
        return replace(self, wind=replace(wind, caps=np.where(is_open, largest, wind.caps)))

    def safe_set(self, capacity: Floats, outages: Outages | None, groups: Floats) -> SafeSet:
        event, flows, wind = self.schedule.event, self.flows, self.wind
        assert event is not None
        A, b = np.asarray(event.A), event.b + event.A @ wind.offset
        bounds = -wind.scheduled, np.minimum(wind.caps, capacity) - wind.scheduled
        safe = SafeSet(A, b, *bounds, groups)
        if outages is None:
            return safe
        # The step's certificate also covers the outages that never became rows of its model.
        lowest, highest = (flows.scheduled + s * safe.bound(s * flows.per_error) for s in (-1, 1))
        rows, limits = flows.through(outages.gates(outages.threatened(lowest, highest)))
        cuts = safe.bound(rows) > limits + NEGLIGIBLE_MW
        limits = limits[cuts].clip(0) + NEGLIGIBLE_MW
        return SafeSet(np.r_[A, rows[cuts]], np.r_[b, limits], *bounds, groups)


def dispatch_steps(
    priced: DayProblem | CapPlan,
    models: Mapping[int, dict[str, Any]],
    fixed: pd.Series | None,
    *,
    time_limit: float | None,
    n_jobs: int | None,
    **options: Any,
) -> dict[int, Step]:
    """Dispatch some steps, `n_jobs` at once.

    Args:
        priced: A solved model of the day, which prices its ramps and its stored energy.
        models: For each step to dispatch, the arguments of `Dispatch`.
        fixed: By unit, participation factors that add up to 1 in each island with wind.
        options: Of each step's solve.
    """
    day, clock, jobs = priced.day, Deadline(None), effective_n_jobs(n_jobs)

    def task(done: int, t: int) -> Any:
        seconds, own, grid = None, models[t], priced_grids[t]
        if time_limit is not None:  # Time that a step does not use goes to the later ones.
            turns = math.ceil((len(models) - done) / jobs)
            seconds = max((time_limit - clock.elapsed) / turns, _NO_TIME)
        # The reserves that can be kept up all day are an estimate, which must not rule a step out.
        most = day.grid.units["max_reserve"]
        grids = [grid, replace(grid, units=grid.units.assign(max_reserve=most))]
        if own["errors"] is None or grid.units["max_reserve"].equals(most):
            grids.pop()
        return delayed(_dispatch)(day.name_of(t), grids, fixed, own, seconds, options)

    priced_grids = _priced_grids(priced, recovers=fixed is None and len(day) > 1)
    run = Parallel(n_jobs, return_as="generator", batch_size=1, pre_dispatch="n_jobs")
    steps = run(task(*step) for step in enumerate(models))
    quiet: Any = {"leave": False, "disable": None, "delay": _QUIET_SECONDS}
    shown = tqdm(steps, "Dispatch", len(models), unit="step", **quiet)
    return dict(zip(models, shown, strict=True))


def _dispatch(
    name: str, grids: Sequence[Grid], fixed: Any, model: Any, seconds: float | None, options: Any
) -> Step:
    """On the first of the grids that has a dispatch."""
    for grid in grids:
        dispatch = _step_model(grid, fixed, model)
        schedule = dispatch.solve(time_limit=seconds, **options)
        result = schedule.result
        if result.interrupted and (seconds is None or result.seconds < seconds / 2):
            raise OutOfTimeError(f"Interrupted at {name}.")
        if result.objective is not None:
            return Step(schedule, dispatch.wind, dispatch.solved_flows())
        if result.interrupted:
            is_auto = dispatch.errors is not None and (model["ball"] or Wasserstein()).is_auto
            raise OutOfTimeError(
                f"The time limit left {seconds:.2g} s for {name}, which found no dispatch in that "
                f"time. Allow more{_GIVE_A_RADIUS * is_auto}."
            )
    raise NoDispatchError(f"At {name}, taken by itself: {schedule.message}")


def _step_model(grid: Grid, fixed: pd.Series | None, model: Any) -> Dispatch:
    """It curtails only where it must. Whether that pays is for the whole day to say, and a step
    that takes no wind is safe under any, which would leave the day no use for it either."""
    dispatch = Dispatch(grid, **model)
    if dispatch.errors is None:
        return dispatch
    cost, rows = dispatch.problem.objective.expr, dispatch.problem.constraints
    if fixed is not None:
        providers = dispatch.providers
        of_groups = grid.islands_of(dispatch.farms["bus"], "Farm")
        members = grid.islands_of(providers["bus"], "Unit")[:, None] == np.unique(of_groups)
        factors = members * fixed[providers.index].to_numpy()[:, None]
        rows = [*rows, dispatch.participation == factors @ cp.diag(dispatch.share)]
    price = _CURTAILMENT_PENALTY * dearest(grid, model["reserve_cost"])
    wind = dispatch.wind.scheduled + np.asarray(dispatch.capped_errors).max(axis=0)
    cost += price * (dispatch.groups @ wind) @ (1 - dispatch.share)
    dispatch.problem = cp.Problem(cp.Minimize(cost), rows)
    return dispatch


def _priced_grids(priced: DayProblem | CapPlan, *, recovers: bool) -> list[Grid]:
    """Each step's grid, where ramps and stored energy cost what they do in that model."""
    day, storage = priced.day, priced.day.storage
    most = day.grid.units["max_reserve"].to_numpy(float, copy=True)
    if len(day) > 1:
        most = np.minimum(most, day.ramps)
    most[day.is_battery] = np.minimum(most[day.is_battery], _steady_reserve(day, recovers))
    worth = np.nan_to_num(priced.solved_prices())[:, day.grid.locate(storage["bus"], "Storage")]
    # Leaving its schedule costs a battery about its losses, which keeps it near that.
    losses = 1 - (storage["charge_efficiency"] * storage["discharge_efficiency"]).to_numpy()
    spreads, grids = abs(worth) * losses / 2 + LEAST_RESERVE_PRICE, []
    rows = zip(priced.ramps.prices(), worth, spreads, priced.solved_power(), strict=True)
    for t, (ramping, price, spread, power) in enumerate(rows):
        grid, slopes = day.grid_at(t), np.r_[price - spread, price + spread]
        kinks = {"unit": [*storage.index] * 2, "slope": slopes}
        kinks["intercept"] = -slopes * np.tile(power, 2)
        tables = [table for table in (grid.segments, pd.DataFrame(kinks)) if len(table)]
        units = grid.units.assign(linear=grid.units["linear"] + ramping, max_reserve=most)
        segments = pd.concat(tables, ignore_index=True) if tables else grid.segments
        grids.append(replace(grid, units=units, segments=segments))
    return grids


def _steady_reserve(day: Day, recovers: bool) -> Floats:
    """About the reserve that each battery can offer in every step. Only the safe sets
    depend on this estimate."""
    table, hours = day.storage, len(day) * day.step_hours
    if recovers:
        hours *= 1 / table["discharge_efficiency"] - table["charge_efficiency"]
        hours += 2 * day.step_hours
    lasting = (table["energy"] - table["minimum"]) / (hours if recovers else 2 * hours)
    return np.asarray(np.minimum(table["power"] / (1 + recovers), lasting), float)
