"""From a program to a `Result`: calibrate, solve and audit."""

import math
import time
from dataclasses import replace
from typing import Any

from ccopt.calibration.calibrate import calibrate
from ccopt.calibration.options import Options
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.postsolve.worst_case import WorstCase
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program
from ccopt.results.adviser import Adviser
from ccopt.results.audit import UserModel
from ccopt.results.confirm import confirm
from ccopt.results.constraint import ConstraintResult
from ccopt.results.result import Result
from ccopt.solvers.clock import grace_seconds


def solve_program(
    program: Program,
    model: UserModel,
    settings: Settings,
    options: Options,
    *,
    began: float,
    workspace: Workspace,
    start: Result | None = None,
    identity: Any = None,
) -> tuple[Result, Decision | None]:
    """Solve, first calibrating any radius that is "auto". The decision is for writing back.

    Args:
        model: What the program was read from. The decision is checked on it.
        began: When the time limit started to run, by `time.perf_counter`.
        start: An earlier result of the model. Calibration ignores it, since it saw the samples.
        identity: For the front end to know its results by.
    """
    left = _with_time_left(settings, began, 0.0)
    is_late = left.time_limit == 0
    if start is not None:
        workspace.resume(start._adviser.decision, start._adviser.solved)
    if any(chance.asked.is_auto for chance in program.chances):
        calibration, solved, outcome = calibrate(program, left, options)
    else:
        calibration, solved, outcome = None, program, run(program, left, workspace, diagnose=True)
    left = _with_time_left(settings, began, grace_seconds(settings.time_limit or 0.0))
    outcome, audited = confirm(model, solved, outcome, left)
    if is_late and outcome.interrupted and outcome.decision is None:
        outcome = replace(
            outcome, message=f"{outcome.message} No time was left after reading the model."
        )
    decision = outcome.decision
    objective = None if decision is None else program.reported(decision.objective)
    bound = None
    if outcome.bound is not None and math.isfinite(outcome.bound):
        bound = program.reported(float(outcome.bound))
    adviser = Adviser(program, settings, options, solved, decision, calibration)
    constraints = tuple(
        _constraint_result(chance, j, None if audited is None else audited.worst_cases[j], adviser)
        for j, chance in enumerate(solved.chances)
    )
    seconds = time.perf_counter() - began
    result = Result(
        outcome.status,
        objective,
        bound,
        outcome.message,
        settings.method.name,
        seconds,
        constraints,
        adviser,
        identity,
    )
    return result, decision


def _with_time_left(settings: Settings, began: float, least: float) -> Settings:
    if settings.time_limit is None:
        return settings
    left = settings.time_limit - (time.perf_counter() - began)
    return replace(settings, time_limit=max(left, least))


def _constraint_result(
    chance: Chance, position: int, worst: WorstCase | None, adviser: Adviser
) -> ConstraintResult:
    event: Any = None
    worst_case_risk = empirical_risk = duals = None
    if worst is not None and (decision := adviser.decision) is not None:
        event = worst.event
        worst_case_risk, empirical_risk = worst.risk, 1 - worst.nominal_probability
        if decision.duals is not None and decision.duals.chances:
            duals = (-1 if adviser.program.maximize else 1) * decision.duals.chances[position] + 0.0
    return ConstraintResult(
        name=chance.name,
        risk=chance.risk,
        radius=None if chance.asked.is_auto else chance.ball.radius,
        worst_case_risk=worst_case_risk,
        empirical_risk=empirical_risk,
        event=event,
        _rows=chance,
        _duals=duals,
        _adviser=adviser,
        _position=position,
    )
