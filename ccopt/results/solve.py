"""From a program to a `Result`: calibrate, solve and audit."""

import math
import time
from dataclasses import replace
from typing import Any

from ccopt.calibration.calibrate import calibrate
from ccopt.calibration.options import Options
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.program.program import Decision, Program
from ccopt.program.robust import with_whole_supports
from ccopt.reports.records import Basis
from ccopt.results.adviser import Adviser
from ccopt.results.audit import Audit, Finding, UserModel
from ccopt.results.confirm import confirm, confirm_tested
from ccopt.results.constraint import ConstraintResult
from ccopt.results.result import Result
from ccopt.results.term import TermResult, bounds_caveat
from ccopt.results.tracking import Solved, solve_tracked, trackers_of

_WHOLE_SUPPORT = (
    'Under risk=0, the radius for "auto" only stands for the whole support. `least_risk` finds the '
    "least risk at a calibrated radius."
)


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
    trackers, left = trackers_of(program), settings.left_since(began)
    is_late = left.time_limit == 0
    if start is not None:
        workspace.resume(start._adviser.decision, start._adviser.solved)

    def solve(asked: Program, settings: Settings) -> Solved:
        program = with_whole_supports(asked)
        if any(chance.asked.is_auto for chance in program.chances):
            return Solved(asked, *calibrate(program, settings, options))
        return Solved(
            asked, None, program, run(program, settings, workspace, diagnose=settings.thorough)
        )

    found = solve_tracked(program, trackers, left, solve) if trackers else solve(program, left)
    asked, calibration = found.program, found.calibration
    solved, outcome = found.solved, found.outcome
    program = with_whole_supports(asked)
    left = settings.left_since(began, grace=True)
    if calibration is not None and calibration.basis is Basis.HOLDOUT and calibration.advice:
        outcome, audited = confirm_tested(model, solved, [*calibration.advice], outcome, left)
    else:
        outcome, audited = confirm(model, solved, outcome, left)
    if is_late and outcome.interrupted and outcome.decision is None:
        outcome = replace(
            outcome, message=f"{outcome.message} No time was left after reading the model."
        )
    if outcome.status is Status.INFEASIBLE and program is not asked:
        outcome = replace(outcome, message=f"{outcome.message} {_WHOLE_SUPPORT}")
    adviser = Adviser(
        program, settings, options, solved, outcome.decision, calibration, asked, found.tracked
    )
    return result_of(outcome, audited, adviser, began, identity), outcome.decision


def result_of(
    outcome: Outcome, audited: Audit | None, adviser: Adviser, began: float, identity: Any
) -> Result:
    solved, decision, bound = adviser.solved, outcome.decision, outcome.bound
    findings = (None,) * len(solved.chances) if audited is None else audited.findings
    terms = tuple(TermResult.of(measure, decision) for measure in solved.measures)
    return Result(
        outcome.status,
        None if decision is None else solved.reported(decision.objective),
        solved.reported(float(bound)) if bound is not None and math.isfinite(bound) else None,
        " ".join([outcome.message, *bounds_caveat(terms)]),
        adviser.settings.method.name,
        time.perf_counter() - began,
        tuple(_constraint_result(j, finding, adviser) for j, finding in enumerate(findings)),
        terms,
        outcome.interrupted,
        adviser,
        identity,
    )


def _constraint_result(
    position: int, finding: Finding | None, adviser: Adviser
) -> ConstraintResult:
    chance, decision, duals = adviser.solved.chances[position], adviser.decision, None
    if decision is not None and decision.duals is not None and decision.duals.chances:
        duals = (-1 if adviser.program.maximize else 1) * decision.duals.chances[position] + 0.0
    return ConstraintResult(
        name=chance.name,
        risk=chance.risk,
        radius=None if chance.asked.is_auto else chance.ball.radius,
        worst_case_risk=None if finding is None else float(finding.worst_case_risks.max()),
        empirical_risk=None if finding is None else float(finding.empirical_risks.max()),
        event=None if finding is None else finding.event,
        _chance=chance,
        _finding=finding,
        _duals=duals,
        _adviser=adviser,
        _position=position,
    )
