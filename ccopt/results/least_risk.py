"""The `Result` at the least risk that a constraint can reach."""

import math
from dataclasses import replace
from typing import Any

from ccopt.calibration.lookup import positions_of
from ccopt.calibration.options import Options
from ccopt.data.errors import InputError
from ccopt.methods.least_risk import HIGHEST_RISK, LOWEST_RISK, RiskSearch
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Program
from ccopt.program.robust import with_whole_supports
from ccopt.results.adviser import Adviser
from ccopt.results.audit import UserModel
from ccopt.results.confirm import confirm
from ccopt.results.result import Result
from ccopt.results.solve import result_of


def solve_least_risk(
    program: Program,
    model: UserModel,
    constraint: Any,
    settings: Settings,
    options: Options,
    *,
    began: float,
    start: Result | None,
    identity: Any,
) -> tuple[Result, Decision | None]:
    """The members of an indexed constraint all get the same risk."""
    positions = positions_of(program.chances, constraint)
    for j, chance in enumerate(program.chances):
        if chance.asked.is_auto and (chance.risk > 0 or j in positions):
            raise InputError(
                f'least_risk needs numeric radii, but that of {chance.name} is "auto" or tracked, '
                "which depends on the risk. Give it `ball=ccopt.Wasserstein(radius=...)`: 0 takes "
                "the samples as they are, and `solve` reports a calibrated one."
            )
    program = with_whole_supports(program)
    search = RiskSearch(program, positions, settings, lambda p, s: run(p, s.left_since(began)))
    first = program.chances[positions[0]]
    earlier = () if start is None else start._adviser.solved.chances
    search.find(next((chance for chance in earlier if chance.key == first.key), first).risk)
    search.prove()
    outcome, audited = _outcome(search, settings), None
    if (found := search.decision) is not None:
        program = program.at_risk(search.risk, positions)
        # Nothing is claimed for the objective, so the audit has no value to hold it to.
        unpriced = Outcome(Status.FEASIBLE, replace(found, objective=math.inf))
        left = settings.left_since(began, grace=True)
        costless = replace(program, host=program.host.without_cost())
        checked, audited = confirm(model, costless, unpriced, left)
        if checked.decision is None:
            outcome = replace(checked, status=Status.UNKNOWN)
        else:
            outcome = replace(outcome, decision=replace(checked.decision, duals=None))
    adviser = Adviser(program, settings, options, program, outcome.decision, None, is_priced=False)
    return result_of(outcome, audited, adviser, began, identity), outcome.decision


def _outcome(search: RiskSearch, settings: Settings) -> Outcome:
    method, reason = settings.method, ""
    scope = method.scope
    if search.stopped is not None:
        reason = f" {search.stopped.stop_reason}"
    elif 0 < search.risk <= LOWEST_RISK:
        reason = f" The search ends below {LOWEST_RISK:g}, and found no decision at risk 0."
    elif not (method.is_approximation or method.is_open_ended):
        reason = ' For a proof, use method="exact".'
    if search.decision is None:
        anywhere = f"at any risk up to {HIGHEST_RISK:g}{scope}"
        if search.is_proved:
            message = (
                f"No decision is feasible {anywhere}. Lower the radius, or loosen the model's "
                "other constraints."
            )
            return Outcome(Status.INFEASIBLE, message=message)
        message = f"No decision was found {anywhere}, and none is ruled out.{reason}"
        return Outcome(Status.UNKNOWN, message=message)
    found = f"Certified at risk {search.risk:.6g}"
    ignored = "The objective was ignored."
    if search.is_proved:
        message = f"{found}, which is proved the least within the gap{scope}. {ignored}"
        return Outcome(Status.OPTIMAL, message=message)
    if search.ruled_out > 0:
        reason = f" Risk {search.ruled_out:.4g} is ruled out.{reason}"
    message = (
        f"{found}: the least that was found, but not proved the least{scope}.{reason} {ignored}"
    )
    return Outcome(Status.FEASIBLE, message=message)
