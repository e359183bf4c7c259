"""Cost against allowed risk."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ccopt.calibration.calibrate import calibrate
from ccopt.calibration.lookup import positions_of
from ccopt.calibration.radii import auto_positions
from ccopt.data.arrays import as_floats
from ccopt.data.errors import CcoptWarning, InputError, SampleError
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.workspace import Workspace
from ccopt.program import parts
from ccopt.program.program import Decision, Program
from ccopt.program.robust import with_whole_supports
from ccopt.results.adviser import Adviser

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = [
    "constraint",
    "risk",
    "radius",
    "objective",
    "worst_case_risk",
    "empirical_risk",
    "status",
]


def risk_frontier(adviser: Adviser, risks: Any, constraint: Any) -> pd.DataFrame:
    import pandas as pd

    chosen, program = np.unique(as_floats(risks, "risks")), adviser.asked or adviser.program
    if not (len(chosen) and np.all((chosen >= 0) & (chosen < 1))):
        raise InputError("risks must hold at least one number, all from 0 to below 1.")
    if not program.chances:
        raise InputError("The model has no chance constraint, so no frontier.")
    if constraint is None:
        positions = [j for j, chance in enumerate(program.chances) if chance.risk > 0]
        positions = positions or list(range(len(program.chances)))
    else:
        positions = positions_of(program.chances, constraint)
    # All at once, so that a risk of 0 that cannot be is refused before any solve.
    programs = [with_whole_supports(program.at_risk(risk, positions)) for risk in chosen.tolist()]
    rows, last, began = [], None, time.perf_counter()
    for each in programs:
        solved, outcome = _solve(each, adviser, last, began)
        if outcome.cancelled:
            raise KeyboardInterrupt
        last = outcome.decision or last
        rows += [_row(solved, j, outcome) for j in positions]
    if outcome.interrupted:
        warnings.warn("The time limit cut the frontier short.", CcoptWarning, stacklevel=3)
    return pd.DataFrame(rows, columns=COLUMNS)


def _solve(
    program: Program, adviser: Adviser, last: Decision | None, began: float
) -> tuple[Program, Outcome]:
    """The risks rise, so at a given radius the last decision is a feasible start."""
    settings = replace(adviser.settings.left_since(began), verbose=False)
    if not auto_positions(program):
        return program, run(program, settings, Workspace(last))
    try:
        return calibrate(program, settings, adviser.options)[1:]
    except SampleError as error:
        warnings.warn(str(error), CcoptWarning, stacklevel=4)
        return program, Outcome(Status.UNKNOWN)


def _row(solved: Program, position: int, outcome: Outcome) -> tuple[Any, ...]:
    chance, figures = solved.chances[position], [np.nan] * 3
    if (decision := outcome.decision) is not None:
        each = parts.distances(chance, *decision.safe_set(chance), chance.risk)
        risks = np.max([parts.risks(chance, distances) for distances in each], axis=0)
        figures = [solved.reported(decision.objective), *risks]
    radius = np.nan if chance.asked.is_auto else chance.ball.radius
    return chance.name, chance.risk, radius, *figures, outcome.status.value
