"""The deterministic day, with batteries that never charge and discharge at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ccopt import Result, Status

from .day_problem import TOLERANCE_MW, DayProblem
from .deadline import Deadline

_GAP = 1e-4


def solve_at_forecast(
    build: Callable[..., DayProblem], deadline: Deadline, search_seconds: float, **options: Any
) -> tuple[DayProblem, Result]:
    """The relaxed batteries are exact unless wasting stored energy pays, as under a surplus.

    Args:
        build: Takes the keywords of `DayProblem`.
        search_seconds: For the batteries' best cycles then, which take a binary in each step.
    """

    def solved(clock: Deadline = deadline, **kind: Any) -> tuple[DayProblem, Result]:
        problem = build(**kind)
        return problem, problem.solve(clock, **options)

    def like(other: DayProblem, bound: float | None) -> tuple[DayProblem, Result]:
        problem, result = solved(tangents=other.batteries.tangents(other.solved_power()))
        return problem, replace(result, bound=bound)

    def explained(result: Result, **kind: Any) -> Result:
        return replace(result, message=_unserved(*solved(elastic=True, **kind)))

    loose, relaxed = solved()
    if relaxed.status is Status.INFEASIBLE:
        return loose, explained(relaxed)
    if relaxed.objective is None or not loose.batteries.overflows(loose.solved_power()):
        return loose, relaxed
    problem, result = like(loose, relaxed.bound)
    if result.status is Status.INFEASIBLE:
        whole, exact = solved(exclusive=True)
        if exact.objective is None:
            is_proved = exact.status is Status.INFEASIBLE
            return whole, explained(exact, exclusive=True) if is_proved else exact
        problem, result = like(whole, exact.bound)
    elif search_seconds > 0 and result.objective is not None and not _is_closed(result):
        whole, exact = solved(Deadline(search_seconds), exclusive=True)
        is_better = exact.objective is not None and exact.objective < result.objective
        bound = max((b for b in (exact.bound, relaxed.bound) if b is not None), default=None)
        result = replace(result, bound=bound)
        if is_better:
            better = like(whole, bound)
            problem, result = (problem, result) if better[1].objective is None else better
    if result.objective is None or _is_closed(result):
        return problem, result
    message = "Wasting stored energy would pay, and the batteries' cycles are not proved the best."
    return problem, replace(result, status=Status.FEASIBLE, message=message)


def _is_closed(result: Result) -> bool:
    return result.gap is not None and result.gap <= _GAP


def _unserved(elastic: DayProblem, result: Result) -> str:
    """Say when the load cannot be followed, which a solver would only call infeasible."""
    text = "Even at the forecast, no schedule meets the limits of units, ramps, lines and storage."
    if result.objective is None:
        return f"{text} Check the lines' limits, and the units' initial outputs and ramps."
    day, unserved = elastic.day, elastic.unserved.value
    sizes = abs(unserved).sum(axis=1)
    worst = int(sizes.argmax())
    kind = "of load unserved" if unserved[worst].sum() >= 0 else "of output with nowhere to go"
    return (
        f"{text} The nearest misses in {(sizes > TOLERANCE_MW).sum()} of {len(day)} steps, and "
        f"most at {day.name_of(worst)}, with {sizes[worst]:,.1f} MW {kind}. Check the load then "
        f"({day.load.iloc[worst].sum():,.1f} MW), and the units' limits and ramps."
    )
