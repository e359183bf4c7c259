"""A result as the plain records from which its report is rendered."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ccopt.calibration.frontier import Frontier
from ccopt.data.errors import SampleError
from ccopt.reports.records import ConstraintStudy, ModelAdvice, Study
from ccopt.results.adviser import Adviser

if TYPE_CHECKING:
    from ccopt.results.result import Result


def study_of(result: Result, adviser: Adviser, solve: bool) -> Study:
    advice: dict[int, ModelAdvice] = {}
    frontier: Frontier = {}
    notes = []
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
            event=own.event,
            worst_case_risk=own.worst_case_risk,
            empirical_risk=own.empirical_risk,
            advice=advice.get(j),
            frontier=frontier.get(j, ()),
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
    )
