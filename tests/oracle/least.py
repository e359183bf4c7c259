"""Hold `least_risk` against a search for the least risk, or the approximations written by hand."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oracle import convex
from oracle.certificate import certifies, worst_risks
from oracle.description import Model
from oracle.generate import Case
from oracle.judge import GAP, Answer, Finding, check_risks, crash
from oracle.search import search

_APPROXIMATIONS = {"cvar": convex.cvar_optimum, "bonferroni": convex.bonferroni_optimum}
_HIGHEST, _LOWEST = 0.999, 1e-6  # The risks between which ccopt looks.
_RISK_TOL = 2e-6  # The rounding of samples far from the origin.
_CLEAR = 1.01  # A solver can tell risks apart that differ by this factor.


def judge_least_risk(case: Case) -> tuple[dict[str, Answer], list[Finding]]:
    """The answer's objective is the risk."""
    (method,) = case.methods
    try:
        built = case.build()
        options = {"method": method, "gap": GAP, "time_limit": case.time_limit}
        result = built.names.least_risk(built.model, built.chances[0], **options)
    except Exception as error:
        return {}, [crash(method, error)]
    part, x = result[built.chances[0]], built.decision()
    answer = Answer(str(result.status), None, None, None, result.message)
    if x is not None:
        risks = ((part.empirical_risk, part.worst_case_risk),)
        answer = replace(
            answer, decision=x / case.units.decisions, objective=part.risk, risks=risks
        )
    return {method: answer}, list(_check(case.model, method, answer))


def _check(model: Model, method: str, answer: Answer) -> Iterator[Finding]:
    risk, x = answer.objective, answer.decision
    if (x is not None) != (answer.status in ("optimal", "feasible")):
        yield Finding(method, "values do not match the status", repr(answer))
    if x is not None:
        yield from check_risks(model, method, answer)
        if not certifies(model.with_chances(risk=risk * (1 + _RISK_TOL)), x):
            yield Finding(method, "uncertified decision", repr(answer))
    below = _HIGHEST if x is None else risk
    if below > _LOWEST and _is_reached(model, method, below, x):
        is_claimed = answer.status in ("optimal", "infeasible")
        kind = f"false {answer.status}" if is_claimed else "a poor decision"
        yield Finding(method, kind, f"a lower risk is reached, but {answer}", is_claimed)
    if x is not None and method in _APPROXIMATIONS and _LOWEST < risk < 1 / _CLEAR:
        with contextlib.suppress(convex.UndecidedError):
            if _APPROXIMATIONS[method](model.with_chances(risk=risk * _CLEAR)) == np.inf:
                yield Finding(method, "less than the approximation allows", repr(answer))


def _is_reached(model: Model, method: str, risk: float, hint: np.ndarray | None) -> bool:
    """Whether some decision clearly has a lower risk."""
    if method in _APPROXIMATIONS:
        with contextlib.suppress(convex.UndecidedError):
            return _APPROXIMATIONS[method](model.with_chances(risk=risk / _CLEAR)) < np.inf
        return False
    (chance,), host = model.chances, replace(model, chances=())
    found = search(host, [] if hint is None else [hint], objective=lambda x: worst_risks(chance, x))
    return bool(worst_risks(chance, found[None])[0] < risk * (1 - 3 * GAP))
