"""Energy and reserves for a day, with ramps and storage.

1. One linear model plans the farms' caps, and prices the day's ramps and its stored energy.
2. With those each step is a `Dispatch` of its own. The errors under which that keeps all its
   limits are the step's *safe set*, whose worst-case probability is at least `1 - risk`.
3. One convex model chooses the schedule and the policy of all steps, safe on all of each set.
   Where it fails or curtails, the caps are revised and their steps are dispatched again.

A day of firm wind alone takes its place where that is cheaper, or the only one found.

So each step keeps its certificate, under any method and however its radius was found, and the
time grows in proportion to the steps.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ccopt import InputError, Result, SampleError, Status, Wasserstein
from ccopt.data.ball import check_risk

from .bounds import known_capacity
from .day_caps import CapPlan
from .day_data import Day, checked_errors
from .day_firm import FirmStep, firm_levels
from .day_forecast import solve_at_forecast
from .day_problem import DayProblem, DayWind, Reserves
from .day_schedule import DaySchedule, read_day_schedule
from .day_search import CapSearch
from .day_steps import LEAST_RESERVE_PRICE, NoDispatchError, Step, dispatch_steps
from .deadline import Deadline
from .dispatch import Dispatch
from .farms import CappedFarms, checked_farms
from .grid import Floats, abridge, reserve_costs
from .safe_set import SafeSet
from .wind import METER_TOLERANCE

_STEPS_SHARE = 0.6  # Of a time limit.
_SEARCH_SHARE, _SEARCH_SECONDS = 0.5, 20.0  # For the cycles of a deterministic day's batteries.
_OF_EVERY_MODEL = ("solver", "solver_options")
_CERTIFIED = "Certified step by step, but not proved to be the cheapest such day."


class DayDispatch:
    """A day of low expected cost, whose limits hold in each step with probability `1 - risk`.

    The risk is that, in one step, the reserves run out or a line is overloaded. Ramps and the
    limits of units and batteries hold under any wind, since none goes beyond its reserve.

    Args:
        farms: By farm: `bus` and, if known, `capacity`.
        forecast: In MW, by step and farm.
        errors: Actual minus forecast: samples by steps by farms, in the order of `farms`. Without
            them the day is deterministic.
        curtailment: "pro-rata" or "none".
        participation: Fixed factors instead of the best ones for each step: by unit, in any scale,
            or "capacity" for each unit's `pmax`, without the batteries.
        risk, ball, caps, spill_cost, contingencies, emergency_rating, reserve_cost: As for
            `Dispatch`. They apply to each step, and "auto" gives each its own radius and caps.
    """

    def __init__(
        self,
        day: Day,
        farms: pd.DataFrame | None = None,
        forecast: pd.DataFrame | None = None,
        errors: Any = None,
        *,
        risk: float = 0.05,
        ball: Wasserstein | None = None,
        curtailment: str = "pro-rata",
        caps: Any = "auto",
        spill_cost: float = 0.0,
        contingencies: Any = None,
        emergency_rating: float | None = None,
        reserve_cost: float | pd.Series | None = None,
        participation: pd.Series | str | None = None,
    ) -> None:
        _check_arguments(day, farms, forecast, errors, ball, curtailment)
        self.day, self.risk, self._ball = day, check_risk(risk), ball
        self.farms = checked_farms(None if farms is None else farms.assign(forecast=0.0))
        self._capacity = known_capacity(self.farms)
        levels = np.zeros((len(day), 0))
        if forecast is not None:
            levels = day.by_step(forecast, self.farms.index, "forecast")
        self._farms = [checked_farms(self.farms.assign(forecast=level)) for level in levels]
        self.errors = None if errors is None else self._possible(errors, levels)
        self._options = {"curtailment": curtailment, "caps": caps, "spill_cost": spill_cost}
        # This checks the options, and factors the outages once.
        outages: Any = {"contingencies": contingencies, "emergency_rating": emergency_rating}
        self._outages = Dispatch(day.grid_at(0), self._farms[0], **outages, **self._options).outages
        if isinstance(reserve_cost, pd.Series):
            reserve_cost = reserve_cost.combine_first(pd.Series(0.0, day.storage.index))
        self._prices = reserve_costs(day.grid, reserve_cost)

        grid, units = day.grid, day.grid.units
        of_farms = grid.islands_of(self.farms["bus"], "Farm")
        self._groups = (np.unique(of_farms)[:, None] == of_farms).astype(float)
        is_able = (day.pmax > day.pmin).any(axis=0) & (units["max_reserve"] > 0).to_numpy()
        of_units = grid.islands_of(units["bus"], "Unit")
        self._members = (is_able[:, None] & (of_units[:, None] == np.unique(of_farms))) * 1.0
        self._fixed = None if participation is None else self._fixed_factors(participation)

    def solve(
        self, *, time_limit: float | None = None, n_jobs: int | None = None, **options: Any
    ) -> DaySchedule:
        """Solve with the options of `ccopt.cvxpy.solve`. `n_jobs` steps are dispatched at once."""
        if options.get("start") is not None:
            raise InputError("A day is solved in several models, and cannot resume from `start`.")
        deadline = Deadline(time_limit)
        shared = {name: options[name] for name in _OF_EVERY_MODEL if name in options}
        shared["explain"] = False

        def at_forecast(
            outages: Any, caps: Any = None, *, is_final: bool = False
        ) -> tuple[DayProblem, Result]:
            build = partial(DayProblem, self.day, self._certain_wind(caps), outages=outages)
            left = deadline.left(_SEARCH_SHARE)
            search = min(_SEARCH_SECONDS, left) if isinstance(left, float) else _SEARCH_SECONDS
            return solve_at_forecast(build, deadline, search * is_final, **shared)

        def dispatched(priced: Any, caps: dict[int, Any], errors: Floats | None) -> dict[int, Step]:
            models = {t: self._step_model(t, own, errors) for t, own in caps.items()}
            limits: Any = {"time_limit": deadline.left(_STEPS_SHARE), "n_jobs": n_jobs}
            return dispatch_steps(priced, models, self._fixed, **options, **limits)

        def firm_steps(to_beat: float) -> tuple[DayProblem, list[Step]] | None:
            """With the deterministic day under their caps, unless that costs too much."""
            assert self.errors is not None
            wind = certain.wind.forecast + self.errors
            to_beat -= certain.wind.spill_price * self.day.step_hours * self.errors.mean(0).sum()
            most = np.quantile(wind, self.risk, axis=0, method="higher").clip(0)
            least = at_forecast(certain.outages, most)[1].objective
            if least is None or least >= to_beat:
                return None
            models = (self._step_model(t, None, self.errors) for t in given)
            found = [firm_levels(model, deadline, **options | shared) for model in models]
            if any(levels is None for levels, _ in found):
                return None
            firm, result = at_forecast(certain.outages, [levels for levels, _ in found])
            if result.objective is None or result.objective >= to_beat:
                return None
            caps = firm.share.value.clip(0, 1) * firm.wind.scheduled
            own = dispatched(firm, dict(enumerate(caps)), None).values()
            return firm, [FirmStep.of(s, proof) for s, (_, proof) in zip(own, found, strict=True)]

        def finished(problem: DayProblem, result: Result, steps: Any = ()) -> DaySchedule:
            result = replace(result, seconds=deadline.elapsed)
            if result.objective is None:
                return DaySchedule(self.day, result, result.message)
            alone = [step.schedule for step in steps]
            return read_day_schedule(problem, result, baseline, alone)

        is_certain, is_intact = self.errors is None, self._outages is None
        certain, baseline = at_forecast(None, is_final=is_certain and is_intact)
        given = dict.fromkeys(range(len(self.day)), self._options["caps"])
        steps: list[Step] = []
        try:
            if baseline.objective is not None and not is_intact:
                steps = list(dispatched(certain, given, None).values())
                outages = [step.held(self._outages) for step in steps]
                certain, baseline = at_forecast(outages, is_final=is_certain)
            if baseline.objective is None or is_certain:
                return finished(certain, baseline, steps)
            search = CapSearch(
                partial(dispatched, errors=self.errors),
                firm_steps,
                self._uncertain,
                deadline,
                shared,
            )
            best = search.run(certain, given, self._cap_plan(certain))
        except NoDispatchError as cause:
            ended: Any = {"status": Status.UNKNOWN, "objective": None, "bound": None}
            return finished(certain, replace(baseline, message=str(cause), **ended))
        if any(old.left_out != new.left_out for old, new in zip(steps, best.steps, strict=False)):
            alike = at_forecast(best.problem.outages)[1]
            baseline = baseline if alike.objective is None else alike
        is_cut_short = search.is_cut_short or any(s.schedule.result.interrupted for s in best.steps)
        message = _CERTIFIED + " The time limit cut some steps short." * is_cut_short
        ending: Any = {"status": Status.FEASIBLE, "bound": None, "interrupted": is_cut_short}
        return finished(best.problem, replace(best.result, message=message, **ending), best.steps)

    def _certain_wind(self, caps: Any) -> DayWind:
        """`caps` is by step and farm. Without them a deterministic day has the user's."""
        if caps is None:
            own = self._options["caps"]
            caps = [None if self.errors is not None or isinstance(own, str) else own] * len(
                self.day
            )
        steps = [CappedFarms.of(*step) for step in zip(self._farms, caps, strict=True)]
        return self._wind(steps, np.eye(len(self.farms)), None)

    def _wind(self, steps: list[CappedFarms], groups: Floats, errors: Floats | None) -> DayWind:
        is_curtailable, price = self._options["curtailment"] != "none", self._options["spill_cost"]
        return DayWind(self.farms["bus"], steps, groups, errors, is_curtailable, price)

    def _step_model(self, step: int, caps: Any, errors: Floats | None) -> dict[str, Any]:
        return self._options | {
            "farms": self._farms[step],
            "errors": None if errors is None else errors[:, step],
            "caps": caps,
            "risk": self.risk,
            "ball": self._ball,
            "contingencies": self._outages,
            "reserve_cost": self._prices.clip(lower=LEAST_RESERVE_PRICE),
        }

    def _cap_plan(self, certain: DayProblem) -> CapPlan | None:
        is_free = isinstance(self._options["caps"], str) and self._options["curtailment"] != "none"
        if not is_free or not self._members.any():  # Without providers, a step says what is wrong.
            return None
        radius = getattr(self._ball, "radius", "auto")
        wind = replace(certain.wind, groups=self._groups, errors=self.errors)
        margin = 0.0 if isinstance(radius, str) else radius / max(self.risk, np.finfo(float).eps)
        return CapPlan(certain, wind, self._reserves(()), self.risk, margin)

    def _reserves(self, sets: Sequence[SafeSet]) -> Reserves:
        able = np.flatnonzero(self._members.any(axis=1))
        fixed = None if self._fixed is None else self._fixed.to_numpy()[able]
        recovers = fixed is None and len(self.day) > 1 and bool(self.day.is_battery[able].any())
        prices = self._prices.to_numpy(float)[able]
        return Reserves(sets, able, self._members[able], prices, fixed, recovers)

    def _uncertain(self, priced: DayProblem | CapPlan, steps: list[Step]) -> DayProblem:
        assert self.errors is not None
        day, capacity, groups = self.day, self._capacity, self._groups
        outages = [step.held(self._outages) for step in steps]
        steps = [step.bounded(self.errors[:, t], capacity) for t, step in enumerate(steps)]
        sets = [step.safe_set(capacity, outages[t], groups) for t, step in enumerate(steps)]
        problem = DayProblem(
            day,
            self._wind([step.wind for step in steps], groups, self.errors),
            tangents=priced.batteries.tangents(priced.solved_power()),
            reserves=self._reserves(sets),
            outages=outages,
        )
        for t, step in enumerate(steps):
            problem.lines.watch(t, step.flows)
        return problem

    def _fixed_factors(self, given: Any) -> pd.Series:
        units, members = self.day.grid.units, self._members
        providers = units.index[members.any(axis=1)]
        if isinstance(given, str) and given == "capacity":
            given = units["pmax"].clip(lower=0).mask(self.day.is_battery, 0.0)[providers]
        given = pd.to_numeric(pd.Series(given), errors="coerce").astype(float)
        is_valid = np.isfinite(given) & (given >= 0) & (given.index.isin(providers) | (given == 0))
        factors = given.reindex(units.index, fill_value=0.0)
        if not is_valid.all() or (factors @ members == 0).any():
            raise InputError(
                'participation must be "capacity", or finite factors from 0 up, some above 0 in '
                f"each island with wind, for units that can hold reserve: {abridge(providers)}."
            )
        return (factors / (members @ (factors @ members))).fillna(0.0)

    def _possible(self, errors: Any, forecast: Floats) -> Floats:
        """The errors, within what the farms can produce."""
        values, capacity = checked_errors(errors, forecast.shape), self._capacity
        if (forecast > capacity * (1 + 1e-9)).any():
            raise InputError("A forecast is above its farm's capacity. Correct one of them.")
        possible = values.clip(-forecast, (capacity - forecast).clip(0))
        size = np.where(np.isfinite(capacity), capacity, (forecast + values).max(axis=(0, 1)))
        is_far = (abs(possible - values) > METER_TOLERANCE * abs(size)).any(axis=(0, 1))
        if is_far.any():
            raise SampleError(
                f"The errors take {abridge(self.farms.index[is_far])} below 0 MW or above "
                "capacity. Clip them to between -forecast and capacity - forecast, or scale them "
                "to each step's forecast, as `day_study` does."
            )
        return np.asarray(possible)


def _check_arguments(
    day: Any, farms: Any, forecast: Any, errors: Any, ball: Any, curtailment: Any
) -> None:
    if not isinstance(day, Day):
        raise InputError("DayDispatch takes a Day. Make one with Day(grid, load).")
    if curtailment == "by-farm" and errors is not None:
        raise InputError(
            'A day cannot be curtailed "by-farm". Leave curtailment at "pro-rata": each farm '
            "still gets a cap of its own."
        )
    if ball is not None and (
        not isinstance(getattr(ball, "radius", None), str | int | float) or ball.support is not None
    ):
        raise InputError(
            'A day takes ball=Wasserstein(radius), with a number or "auto". Give it no support: '
            "each farm's forecast and capacity bound its errors."
        )
    if (farms is None) != (forecast is None) or (farms is None and errors is not None):
        raise InputError("Wind needs both farms and forecast. Give both, or no wind at all.")
    if farms is not None and (not isinstance(farms, pd.DataFrame) or "bus" not in farms):
        raise InputError("farms must be a DataFrame by farm, with the column 'bus'.")
