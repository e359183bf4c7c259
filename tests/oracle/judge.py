"""Solve a case by each of its methods, and hold each claim against the oracle."""

import contextlib
import copy
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import ccopt
from oracle import convex, listed
from oracle.certificate import MEASURE_TOL, certifies, risks
from oracle.description import Measure, Model
from oracle.generate import Case
from oracle.native import labelled
from oracle.search import FAR, is_unbounded, search

GAP = 1e-4
_VALUE_TOL = 2e-6
_RISK_TOL = 1e-6
_RISK_ROUNDING = (
    10  # Times the certificate's, either way: a sample on the boundary may count or not.
)
_PLAIN_ROUNDING = 300  # Nothing polishes the answer to a reformulated model.
_POOR = 0.05
_SEARCHABLE = 3  # Decisions.
_ENUMERABLE = 6  # Samples.
_MULTIPLIED_OUT = 64  # Pieces.


@dataclass(frozen=True)
class Answer:
    """What a method said, near unit scale and about the minimised objective."""

    status: str
    decision: np.ndarray | None
    objective: float | None
    bound: float | None
    message: str
    risks: tuple[tuple[float, float], ...] = ()  # Empirical and worst-case, by constraint.
    validated: tuple[float, ...] = ()  # `validate` on the same samples, with the columns reversed.
    values: tuple[tuple[float, float], ...] = ()  # By measure, in the result and on the term.
    exact: tuple[bool, ...] = ()  # By measure, whether it is the worst case or a safe bound.


@dataclass(frozen=True)
class Finding:
    """A fault is a wrong claim or an error. Anything else is an honest answer that fell short."""

    method: str
    kind: str
    detail: str
    is_fault: bool = True


def ask(case: Case, method: str) -> Answer:
    model, built = case.units.convert(case.model), case.build()
    factor = (-1 if model.maximise else 1) / case.units.cost
    if case.reformulated:  # These models are all bounded.
        value = factor * built.solve_plain(built.reformulate(method))
        if (decision := built.decision()) is None:
            return Answer("infeasible" if value > 0 else "unbounded", None, None, None, "")
        return Answer("optimal", decision / case.units.decisions, value, None, "")
    solver = {"solver": case.solver, "solver_options": copy.deepcopy(case.solver_options)}
    result = built.solve(method=method, gap=GAP, time_limit=case.time_limit, **solver)
    decision = built.decision()
    parts = [] if result.objective is None else [result[chance] for chance in built.chances]
    terms = [
        (result[term], term.value if result.objective is not None else None)
        for term in built.measures
    ]
    validated = []
    if parts and case.style in ("series", "frame"):
        for part, chance in zip(parts, model.chances, strict=True):
            validated.append(part.validate(labelled(chance).iloc[:, ::-1]).rate)
    return Answer(
        status=str(result.status),
        decision=None if decision is None else decision / case.units.decisions,
        objective=None if result.objective is None else factor * result.objective,
        bound=None if result.bound is None else factor * result.bound,
        message=result.message,
        risks=tuple((part.empirical_risk, part.worst_case_risk) for part in parts),
        validated=tuple(validated),
        values=tuple(
            (term.value / case.units.loss, own / case.units.loss)
            for term, own in terms
            if own is not None
        ),
        exact=tuple(term.exact for term, _ in terms),
    )


def crash(method: str, error: Exception) -> Finding:
    kind = f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"
    return Finding(method, kind, "".join(traceback.format_exception(error)))


def judge(case: Case) -> tuple[dict[str, Answer], list[Finding]]:
    answers, findings = {}, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for method in case.methods:
            try:
                answers[method] = ask(case, method)
            except Exception as error:  # Every model here is valid.
                if not (isinstance(error, ccopt.ModelError) and _has_no_plain_form(case, method)):
                    findings.append(crash(method, error))
        try:
            for method, answer in answers.items():
                findings += _check_measures(case.model, method, answer)
                findings += _check_decision(case, method, answer)
                findings += check_risks(case.model, method, answer)
            # Otherwise the claims are about a model with a bound in place of a term.
            if all(all(answer.exact) for answer in answers.values()):
                findings += _check_approximations(case.model, answers)
                findings += _check_exact_claims(case, answers)
        except convex.UndecidedError as error:
            findings.append(Finding("oracle", "the oracle is undecided", str(error), False))
        findings += _check_order(answers)
    if case.has_loose_gap:  # Falling short is what the user asked for.
        findings = [finding for finding in findings if finding.is_fault]
    return answers, findings


def _has_no_plain_form(case: Case, method: str) -> bool:
    has_mip = all(chance.has_exact_mip for chance in case.model.chances)
    return case.reformulated and method == "exact" and not has_mip


def _exceeds(value: float, reference: float, gap: float = 0.0) -> bool:
    if np.isinf(value) or np.isinf(reference):
        return value > reference
    return value > reference + gap * abs(value) + _VALUE_TOL * (1 + abs(reference))


def _must_be_exact(measure: Measure) -> bool:
    """What the manual promises."""
    loss = measure.loss
    if loss.radius == 0 or len(measure.pieces.b0) <= _MULTIPLIED_OUT:
        return True
    seen = (loss.a0 != 0) | loss.a1.any(axis=2)
    are_apart = sum(seen[list(rows)].any(axis=0) for rows in loss.written_rows).max() <= 1
    if loss.support is None:
        return loss.p == 1 and (loss.norm == 1 or are_apart)
    return loss.p == loss.norm == 1 and are_apart and loss.support.C is None


def _check_measures(model: Model, method: str, answer: Answer) -> Iterator[Finding]:
    for measure, values, is_exact in zip(model.measures, answer.values, answer.exact, strict=False):
        worst = measure.value(answer.decision)
        errors = (np.array(values) - worst) / (1 + abs(worst))
        if errors.min() < -MEASURE_TOL or (is_exact and errors.max() > MEASURE_TOL):
            yield Finding(method, "wrong value of a term", f"{worst} but {answer}")
        if _must_be_exact(measure) and not is_exact:
            yield Finding(method, "a bound for a term that has an exact form", repr(answer), False)


def _check_decision(case: Case, method: str, answer: Answer) -> Iterator[Finding]:
    model = case.model
    if (answer.decision is not None) != (answer.status in ("optimal", "feasible")):
        yield Finding(method, "values do not match the status", repr(answer))
    if answer.decision is None:
        return
    if not certifies(model, answer.decision, _PLAIN_ROUNDING if case.reformulated else True):
        yield Finding(method, "uncertified decision", repr(answer))
    cost = float(model.objective(answer.decision))
    # A solver gives the oracle a term's value, so the cost takes the one that was just checked.
    for measure, (value, _) in zip(model.measures, answer.values, strict=False):
        if measure.limit is None:
            cost += measure.weight * (value - measure.value(answer.decision))
    tolerance = MEASURE_TOL if case.reformulated and model.measures else _VALUE_TOL
    if answer.objective is None or abs(cost - answer.objective) > tolerance * (1 + abs(cost)):
        yield Finding(method, "objective is not the decision's", f"{cost} but {answer}")
    if answer.bound is not None and _exceeds(answer.bound, cost):
        yield Finding(method, "false bound", f"above its own decision: {answer}")
    is_proved = answer.bound is not None and not _exceeds(cost, answer.bound, GAP)
    if answer.status == "optimal" and not (is_proved or case.reformulated):
        yield Finding(method, "optimal without a proof", repr(answer))


def check_risks(model: Model, method: str, answer: Answer) -> Iterator[Finding]:
    reports = []
    for chance, (empirical, worst) in zip(model.chances, answer.risks, strict=False):
        reports += [("empirical risk", chance, 0, empirical), ("worst-case risk", chance, 1, worst)]
    for chance, rate in zip(model.chances, answer.validated, strict=False):
        reports.append(("validated rate", replace(chance, weights=None), 0, rate))
    for name, chance, which, reported in reports if answer.decision is not None else ():
        low, high = (risks(chance, answer.decision, s * _RISK_ROUNDING)[which] for s in (1, -1))
        if not low - _RISK_TOL <= reported <= high + _RISK_TOL:
            yield Finding(method, f"wrong {name}", f"from {low} to {high}, but {answer}")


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
    elif method == "smooth":  # It does not aim at the optimum on the samples.
        return
    elif answer.status == "feasible" and answer.objective > attained + _POOR * (1 + abs(attained)):
        yield Finding(method, "a poor decision", detail, is_fault=False)


def _check_approximations(model: Model, answers: dict[str, Answer]) -> Iterator[Finding]:
    way = listed if listed.is_listed(model) else convex
    for method, oracle in ("cvar", way.cvar_optimum), ("bonferroni", way.bonferroni_optimum):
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


def _best_known(case: Case, answers: dict[str, Answer]) -> float:
    """A value that some decision attains under the exact constraints."""
    model = case.model
    decisions = [answer.decision for answer in answers.values() if answer.decision is not None]
    values = [float(model.objective(x)) for x in decisions if certifies(model, x)]
    if listed.is_listed(model):
        values.append(listed.exact_optimum(model))
    elif model.size > _SEARCHABLE or model.measures:
        is_constant = all(chance.is_constant for chance in model.chances)
        optimum = convex.bonferroni_optimum if is_constant else convex.cvar_optimum  # Cautious.
        is_small = all(len(c.samples) <= _ENUMERABLE and c.joint for c in model.chances)
        if is_small and convex.is_enumerable(model):
            optimum = convex.enumerated_optimum
        with contextlib.suppress(convex.UndecidedError):
            values.append(optimum(model))
    elif not (model.is_boxed or case.is_bounded) and is_unbounded(model):
        return -np.inf
    elif (found := search(model, hints=decisions)) is not None:
        values.append(float(model.objective(found)))
    return min(values, default=np.inf)


def _check_exact_claims(case: Case, answers: dict[str, Answer]) -> Iterator[Finding]:
    if answers.keys().isdisjoint(["refine", "smooth", "exact"]):
        return
    model, attained = case.model, _best_known(case, answers)
    for method in ("refine", "smooth", "exact"):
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
                detail = f"{limit} but {answers[method]}"
                finished = "time limit" not in answers[method].message
                yield Finding(method, f"dearer than {start}", detail, is_fault=finished)
