"""Dispatch a day's steps under some caps, tie them together, and revise caps that do not fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ccopt import Result, Status

from .day_caps import CapPlan
from .day_problem import DayProblem
from .day_steps import NoDispatchError, OutOfTimeError, Step
from .deadline import Deadline
from .grid import Floats

_ROUNDS = 3  # Of each kind of revision.
_WORTHWHILE = 1e-3  # Of the day's cost, or of its load. A smaller gain is not worth a round.
_SAME_MW, _WHOLE = 1e-2, 0.999
_TOO_TIGHT = (
    "Each step has a dispatch, but no day was found whose ramps and batteries can deliver the "
    "reserves of all steps. The load needs wind that is not sure enough: allow more risk, a "
    "smaller radius or faster ramps. If you have fixed or ruled out the caps (--no-spill), "
    "curtailment or participation, leave those to the day."
)


@dataclass(frozen=True, eq=False)
class Attempt:
    steps: list[Step]
    problem: DayProblem
    result: Result

    @property
    def cost(self) -> float:
        return np.inf if self.result.objective is None else self.result.objective

    @property
    def caps(self) -> Floats:
        return np.array([step.wind.caps for step in self.steps])


@dataclass(eq=False)
class CapSearch:
    """A local search over the caps.

    Attributes:
        dispatch: Dispatches some steps, given a model that prices the day, and each one's caps.
        firm: Gives such a model and steps that take only firm wind, if they may beat a cost.
        tie: Builds the model of the whole day, from the one that prices it and all the steps.
        options: Of the models of the whole day.
    """

    dispatch: Callable[[Any, dict[int, Any]], dict[int, Step]]
    firm: Callable[[float], tuple[Any, list[Step]] | None]
    tie: Callable[[Any, list[Step]], DayProblem]
    deadline: Deadline
    options: dict[str, Any]
    is_cut_short: bool = field(default=False, init=False)

    def run(self, certain: DayProblem, given: dict[int, Any], plan: CapPlan | None) -> Attempt:
        """The cheapest day that was found. Without a plan, the steps take the caps as `given`."""
        if plan is None:
            return _finished(self._attempt(certain, given, []))
        try:
            caps = plan.solve(self.deadline, **self.options)
            if plan.is_interrupted:
                raise OutOfTimeError("The time limit or Ctrl-C ended the plan of the caps.")
            if caps is None:
                best = _finished(self._attempt(certain, given, []))
            else:
                best = _finished(
                    self._revised(plan, self._attempt(plan, dict(enumerate(caps)), []))
                )
        except OutOfTimeError:
            raise
        except NoDispatchError:
            if (firm := self._firm(np.inf)) is None:
                raise
            return firm
        return best if self.is_cut_short else self._firm(best.cost) or best

    def _firm(self, to_beat: float) -> Attempt | None:
        try:
            found = self.firm(to_beat)
            attempt = None if found is None else self._tied(*found)
        except NoDispatchError:
            return None
        return attempt if attempt is not None and attempt.cost < to_beat else None

    def _revised(self, plan: CapPlan, best: Attempt) -> Attempt:
        """Plan again with the ends that the safe sets really have. What is curtailed even then,
        as for a line that only some farms fill, comes off the caps."""

        def planned(last: Attempt) -> Floats | None:
            plan.learn(last.problem)
            return plan.solve(self.deadline, **self.options)

        for revise in planned, _lowered:
            last = best
            for _ in range(_ROUNDS):
                if _is_settled(best):
                    return best
                if (caps := revise(last)) is None:
                    return best
                is_new = ~np.isclose(caps, last.caps, rtol=0, atol=_SAME_MW).all(axis=1)
                changed = {int(t): caps[t] for t in np.flatnonzero(is_new)}
                if not changed:
                    break
                try:
                    last = self._attempt(plan, changed, last.steps)
                except NoDispatchError as cause:
                    self.is_cut_short = isinstance(cause, OutOfTimeError)
                    if self.is_cut_short:
                        return best
                    break
                self.is_cut_short = last.result.interrupted
                is_stalled = last.cost > best.cost - _WORTHWHILE * abs(last.cost)
                is_stalled = is_stalled or last.cost == np.inf > best.cost
                best = min(best, last, key=lambda attempt: attempt.cost)
                if self.is_cut_short:
                    return best
                if is_stalled:
                    break
        return best

    def _attempt(self, priced: Any, caps: dict[int, Any], kept: list[Step]) -> Attempt:
        steps = dict(enumerate(kept)) | self.dispatch(priced, caps)
        return self._tied(priced, list(steps.values()))

    def _tied(self, priced: Any, steps: list[Step]) -> Attempt:
        problem = self.tie(priced, steps)
        result = problem.solve(self.deadline, **self.options)
        if result.objective is not None and (flaw := problem.flaw()):
            raise NoDispatchError(f"The solver's answer {flaw}. Try another solver.")
        return Attempt(steps, problem, result)


def _finished(attempt: Attempt) -> Attempt:
    if attempt.result.status is Status.INFEASIBLE:
        raise NoDispatchError(_TOO_TIGHT)
    if attempt.result.objective is None:
        failure = OutOfTimeError if attempt.result.interrupted else NoDispatchError
        raise failure(
            f"Each step has a dispatch, but the day was not finished. {attempt.result.message}"
        )
    return attempt


def _is_settled(attempt: Attempt) -> bool:
    """Whether the wind that it curtails is worth too little for another round."""
    if attempt.result.objective is None:
        return attempt.result.status is not Status.INFEASIBLE
    problem, wind = attempt.problem, attempt.problem.wind
    curtailed = ((1 - problem.share.value) @ wind.groups * wind.scheduled).sum()
    return bool(curtailed <= _WORTHWHILE * abs(problem.day.load.to_numpy()).sum())


def _lowered(attempt: Attempt) -> Floats | None:
    """Caps at the most that the curtailed farms deliver. They let more through in a calm."""
    if attempt.result.objective is None:
        return None
    problem, wind = attempt.problem, attempt.problem.wind
    assert wind.errors is not None
    shares = problem.share.value.clip(0) @ wind.groups
    windy = np.minimum(attempt.caps, wind.forecast + np.quantile(wind.errors, 0.99, axis=0))
    return np.where(shares < _WHOLE, shares * windy.clip(0), attempt.caps)
