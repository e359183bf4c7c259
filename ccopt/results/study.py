"""A result as the plain records from which its report is rendered."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ccopt.calibration.frontier import Frontier
from ccopt.calibration.lookup import positions_of
from ccopt.data.errors import InputError, SampleError
from ccopt.geometry.events import LinearEvent
from ccopt.postsolve.validation import Validation
from ccopt.program.chance import Chance, Grouping
from ccopt.reports.records import ConstraintStudy, ModelAdvice, Study, TermStudy
from ccopt.results.adviser import Adviser
from ccopt.results.constraint import ConstraintResult
from ccopt.results.validation import ByWrittenRow, part_of

if TYPE_CHECKING:
    from ccopt.results.result import Result

TRACKED = (
    "A RadiusTracker set a radius of this solve, and bounds the failure rate in the long run. The "
    "advice here is about this one decision, were the samples' distribution to stay as it is."
)


def study_of(result: Result, adviser: Adviser, solve: bool, held_out: Any = None) -> Study:
    tested = _tested(result, adviser, held_out)
    advice: dict[int, ModelAdvice] = {}
    frontier: Frontier = {}
    notes = [TRACKED] * bool(adviser.tracked)
    try:
        calibration = adviser.reported(solve and adviser.can_calibrate)
    except SampleError as error:
        calibration = None
        notes.append(f"No radius can be recommended. {error}")
    if calibration is not None:
        advice = calibration.advice
        if not advice and calibration is not adviser.own:
            notes.append(f"No radius can be recommended. {calibration.message}")
        if solve and calibration.centre and not calibration.interrupted:
            frontier = adviser.frontier()
    constraints = tuple(
        ConstraintStudy(
            name=own.name,
            risk=own.risk,
            ball=chance.asked,
            samples=chance.samples,
            event=_shown_event(own, chance),
            all_rows=None if own.joint else _written_event(own, chance),
            tested=tested.get(j),
            worst_case_risk=own.worst_case_risk,
            empirical_risk=own.empirical_risk,
            advice=advice.get(j),
            frontier=frontier.get(j, ()),
            joint=own.joint,
            by_row={} if own.joint else own.by_row or {},
        )
        for j, (own, chance) in enumerate(zip(result, adviser.solved.chances, strict=True))
    )
    return Study(
        status=result.status.value,
        message=result.message,
        method=result.method,
        maximize=adviser.program.maximize,
        objective=result.objective,
        bound=result.bound,
        gap=result.gap,
        constraints=constraints,
        notes=tuple(notes),
        approximation=adviser.settings.method.is_approximation and bool(constraints),
        terms=tuple(
            TermStudy(own.name, own.risk, own.radius, own.value, own.exact, measure.loss.samples)
            for own, measure in zip(result.terms, adviser.solved.measures, strict=True)
        ),
        variables=result._variables,
        baseline=adviser.baseline,
        is_priced=adviser.is_priced,
    )


def _tested(result: Result, adviser: Adviser, held_out: Any) -> dict[int, Validation]:
    """By position, each constraint's failures on the samples that were held out for it."""
    chances = adviser.program.chances
    if held_out is None or result.objective is None:
        return {}
    if isinstance(held_out, Mapping):
        given = {j: data for key, data in held_out.items() for j in positions_of(chances, key)}
    elif not chances:
        raise InputError("The model has no chance constraint to test. Leave `held_out` out.")
    else:
        first, *others = (chance.samples.values for chance in chances)
        if not all(own is first or np.array_equal(own, first) for own in others):
            raise InputError(
                "The chance constraints have different samples. Give `held_out` as a dict, from "
                "each constraint or its name to its new samples."
            )
        given = dict.fromkeys(range(len(chances)), held_out)
    for j, data in given.items():
        _check_unseen(chances[j], data)
    return {j: result.constraints[j].validate(data) for j, data in given.items()}


def _check_unseen(chance: Chance, data: Any) -> None:
    """Samples that repeat among themselves, as counts do, may well recur in new ones."""
    old = chance.samples
    new = old.like(data)
    is_distinct = (old.places_in(old) == np.arange(old.count)).all()
    seen = int((new.places_in(old) >= 0).sum())
    if np.array_equal(old.values, new.values) or (is_distinct and seen > new.count / 2):
        raise InputError(
            f"{seen} of the {new.count} held-out samples are among those that {chance.name} was "
            "fitted to. Give only new ones, or leave `held_out` out."
        )


def _written_event(own: ConstraintResult, chance: Chance) -> LinearEvent | None:
    """The safe set. Pieces take the name of their row."""
    if own.event is None or len(chance.user_rows.names) == chance.size:
        return own.event
    return ByWrittenRow(own.event, chance.user_rows)


def _shown_event(own: ConstraintResult, chance: Chance) -> LinearEvent | None:
    """The safe set, or that of the worst individual row."""
    if own.event is None or own.joint or own.by_row is None:
        return _written_event(own, chance)
    worst = int(np.argmax([row.worst_case_risk for row in own.by_row.values()]))
    span, name = chance.spans[worst], list(own.by_row)[worst]
    alone = Grouping(np.zeros(span.stop - span.start, dtype=np.intp), [name])
    return ByWrittenRow(part_of(own.event, chance, worst), alone)
