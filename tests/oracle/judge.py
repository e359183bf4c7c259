"""Solve a case by every method, and hold each claim against the oracle."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oracle import convex
from oracle.certificate import certifies
from oracle.description import Model
from oracle.generate import Case
from oracle.native import FRONT_ENDS
from oracle.search import FAR, is_unbounded, search

METHODS = ("cvar", "bonferroni", "refine", "exact")
GAP = 1e-4
TIME_LIMIT = 20.0
_VALUE_TOL = 2e-6


@dataclass(frozen=True)
class Answer:
    """What a method said, near unit scale and about the minimised objective."""

    status: str
    decision: np.ndarray | None
    objective: float | None
    bound: float | None
    message: str


@dataclass(frozen=True)
class Finding:
    """A fault is a wrong claim or an error. Anything else is an honest answer that fell short."""

    method: str
    kind: str
    detail: str
    is_fault: bool = True


def ask(case: Case, method: str) -> Answer:
    built = FRONT_ENDS[case.front_end](case.units.convert(case.model))
    solver = built.named_solver if case.named_solver else None
    result = built.solve(method=method, gap=GAP, time_limit=TIME_LIMIT, solver=solver)
    factor = (-1 if case.model.maximise else 1) / case.units.cost
    decision = built.decision()
    return Answer(
        status=str(result.status),
        decision=None if decision is None else decision / case.units.decisions,
        objective=None if result.objective is None else factor * result.objective,
        bound=None if result.bound is None else factor * result.bound,
        message=result.message,
    )


def judge(case: Case) -> tuple[dict[str, Answer], list[Finding]]:
    answers, findings = {}, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for method in METHODS:
            try:
                answers[method] = ask(case, method)
            except Exception as error:  # Every model here is valid, so any error is a finding.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"{type(error).__name__} in {frame.name}"
                findings.append(Finding(method, kind, "".join(traceback.format_exception(error))))
        for method, answer in answers.items():
            findings += _check_decision(case.model, method, answer)
        findings += _check_approximations(case.model, answers)
        findings += _check_exact_claims(case.model, answers)
        findings += _check_order(answers)
    return answers, findings


def _exceeds(value: float, reference: float, gap: float = 0.0) -> bool:
    if np.isinf(value) or np.isinf(reference):
        return value > reference
    return value > reference + gap * abs(value) + _VALUE_TOL * (1 + abs(reference))


def _check_decision(model: Model, method: str, answer: Answer) -> Iterator[Finding]:
    if (answer.decision is not None) != (answer.status in ("optimal", "feasible")):
        yield Finding(method, "values do not match the status", repr(answer))
    if answer.decision is None:
        return
    if not certifies(model, answer.decision):
        yield Finding(method, "uncertified decision", repr(answer))
    cost = float(model.objective(answer.decision))
    if answer.objective is None or abs(cost - answer.objective) > _VALUE_TOL * (1 + abs(cost)):
        yield Finding(method, "objective is not the decision's", f"{cost} but {answer}")
    if answer.bound is not None and _exceeds(answer.bound, cost):
        yield Finding(method, "false bound", f"above its own decision: {answer}")
    if answer.status == "optimal" and (answer.bound is None or _exceeds(cost, answer.bound, GAP)):
        yield Finding(method, "optimal without a proof", repr(answer))


def _check_claims(method: str, answer: Answer, attained: float) -> Iterator[Finding]:
    """Hold an answer against a value that some feasible decision is known to attain."""
    detail = f"the oracle attains {attained}, but {answer}"
    if answer.status == "infeasible" and attained < np.inf:
        yield Finding(method, "false infeasible", detail)
    elif answer.status == "optimal" and _exceeds(answer.objective or 0.0, attained, GAP):
        yield Finding(method, "false optimal", detail)
    elif answer.bound is not None and _exceeds(answer.bound, attained):
        yield Finding(method, "false bound", detail)
    elif answer.status == "unknown" and attained < np.inf:
        yield Finding(method, "no decision, though one exists", detail, is_fault=False)


def _check_approximations(model: Model, answers: dict[str, Answer]) -> Iterator[Finding]:
    for method, oracle in ("cvar", convex.cvar_optimum), ("bonferroni", convex.bonferroni_optimum):
        if answer := answers.get(method):
            with contextlib.suppress(convex.UndecidedError):
                optimum = oracle(model)
                detail = f"the optimum is {optimum}, but {answer}"
                yield from _check_claims(method, answer, optimum)
                if answer.status == "unbounded" and optimum > -np.inf:
                    yield Finding(method, "false unbounded", detail)
                if answer.objective is not None and _exceeds(optimum, answer.objective, GAP):
                    yield Finding(method, "cheaper than the approximation allows", detail)
                if answer.status == "feasible" or (answer.status == "unknown" and optimum > FAR):
                    yield Finding(method, "a convex model left unproved", detail, is_fault=False)


def _check_exact_claims(model: Model, answers: dict[str, Answer]) -> Iterator[Finding]:
    decisions = [answer.decision for answer in answers.values() if answer.decision is not None]
    found = search(model, hints=decisions)
    known = [x for x in decisions if certifies(model, x)] + ([] if found is None else [found])
    attained = min((float(model.objective(x)) for x in known), default=np.inf)
    if not model.is_boxed and is_unbounded(model):
        attained = -np.inf
    for method in ("refine", "exact"):
        if answer := answers.get(method):
            yield from _check_claims(method, answer, attained)
            if answer.status == "unbounded" and attained > -np.inf:
                yield Finding(method, "false unbounded", f"the best is {attained}, but {answer}")
    provable = model.is_boxed and all(chance.has_exact_mip for chance in model.chances)
    if provable and (exact := answers.get("exact")) and exact.status in ("feasible", "unknown"):
        yield Finding("exact", "unproved, though a MIP exists", repr(exact), is_fault=False)


def _check_order(answers: dict[str, Answer]) -> Iterator[Finding]:
    for method, start in ("refine", "cvar"), ("exact", "refine"):
        if method in answers and start in answers and answers[method].status != "unbounded":
            cost, limit = answers[method].objective, answers[start].objective
            if limit is not None and (cost is None or _exceeds(cost, limit, GAP)):
                yield Finding(method, f"dearer than {start}", f"{limit} but {answers[method]}")
