"""Models at radius "auto", on normal samples, where the true problem is feasible and bounded."""

from dataclasses import replace

import numpy as np
from scipy.stats import norm

from oracle.certificate import certifies
from oracle.description import Chance, Model
from oracle.generate import Case
from oracle.judge import Answer, Finding, check_risks, crash
from oracle.native import FRONT_ENDS

SITUATIONS = ("long-short", "limited", "bootstrapped")
_RISK = 0.05


def judge_auto(
    situation: str, front_end: str, rng: np.random.Generator
) -> tuple[dict[str, Answer], list[Finding]]:
    try:
        if situation == "long-short":
            return _judge(_long_short(rng), front_end)
        samples = rng.normal(size=200)
        model = _reserve(rng.choice(samples, 2000) if situation == "bootstrapped" else samples)
        answers, findings = _judge(model, front_end)
        if (x := answers["refine"].decision) is None:
            return answers, findings
        if situation == "limited":  # By a limit that the decision meets.
            answers, more = _judge(replace(model, upper=x + 0.05), front_end, earlier=x)
            return answers, findings + more
    except Exception as error:
        return {}, [crash("refine", error)]
    if (risk := norm.sf(x[0])) > _RISK:  # The confidence allows this in one model of twenty.
        findings.append(Finding("refine", "true risk above the limit", f"{risk}", is_fault=False))
    return answers, findings


def _reserve(samples: np.ndarray) -> Model:
    one, zero = np.ones((1, 1)), np.zeros(1)
    chance = Chance(samples[:, None], one, np.zeros((1, 1, 1)), zero, one, _RISK, "auto")
    return Model(np.ones(1), zero - np.inf, zero + np.inf, (chance,))


def _long_short(rng: np.random.Generator) -> Model:
    """Bounded, as the Sharpe ratio is below the normal quantile; on its samples alone, seldom."""
    d = 12
    mean, zeros = np.full(d, 1.3 / np.sqrt(d)), np.zeros((1, d))
    loss = Chance(
        rng.normal(mean, 1, (80, d)), zeros, -np.eye(d)[None], np.ones(1), zeros, _RISK, "auto"
    )
    return Model(-mean, np.full(d, -np.inf), np.full(d, np.inf), (loss,), maximise=True)


def _judge(
    model: Model, front_end: str, earlier: np.ndarray | None = None
) -> tuple[dict[str, Answer], list[Finding]]:
    built = FRONT_ENDS[front_end](model)
    if front_end == "cvxpy":  # Pyomo's convention is to keep values when a solve finds none.
        built.x.value = earlier
    result = built.solve(time_limit=Case.time_limit)
    (part,), x, status = result.constraints, built.decision(), str(result.status)
    risks = ((part.empirical_risk, part.worst_case_risk),)
    answer = Answer(status, x, result.objective, result.bound, result.message, risks)
    findings = []
    if (x is not None) != (status in ("optimal", "feasible")):
        findings.append(Finding("refine", "values do not match the status", repr(answer)))
    elif status in ("infeasible", "unbounded"):
        findings.append(Finding("refine", f"false {status}", repr(answer)))
    elif x is None:
        findings.append(Finding("refine", "no decision, though one exists", repr(answer), False))
    else:
        model = model.with_chances(radius=part.radius)
        findings += check_risks(model, "refine", answer)
        if not certifies(model, x):
            findings.append(Finding("refine", "uncertified decision", repr(answer)))
    return {"refine": answer}, findings
