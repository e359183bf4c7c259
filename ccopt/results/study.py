"""A result as the plain records from which its report is rendered."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ccopt.calibration.frontier import Frontier
from ccopt.calibration.lookup import positions_of
from ccopt.data.errors import InputError, SampleError
from ccopt.data.samples import Samples
from ccopt.geometry.events import LinearEvent
from ccopt.postsolve.validation import Validation
from ccopt.program.chance import Chance, Grouping
from ccopt.reports.provenance import check_unseen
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
            tested=tested[j][1] if j in tested else None,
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
        held_out=tuple(samples for samples, _ in tested.values()),
        is_priced=adviser.is_priced,
    )


def _tested(
    result: Result, adviser: Adviser, held_out: Any
) -> dict[int, tuple[Samples, Validation]]:
    """By position, the samples that were held out for a constraint, and its failures on them."""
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
    new = {j: chances[j].samples.like(data) for j, data in given.items()}
    for j, own in new.items():
        check_unseen(chances[j].samples, own, chances[j].name)
    return {j: (new[j], result.constraints[j].validate(data)) for j, data in given.items()}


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
