"""The findings on a solved model, for programs."""

from typing import Any

from ccopt.reports import wording
from ccopt.reports.records import ConstraintStudy, Study


def study_data(study: Study, *, is_refuted: bool) -> dict[str, Any]:
    names = ("status", "message", "method", "maximize", "objective", "bound", "gap", "notes")
    data = {name: getattr(study, name) for name in (*names, "approximation")}
    risky = [each for each in study.constraints if each.risk]
    data["proved"], data["refuted"] = bool(risky) and all(c.is_proved for c in risky), is_refuted
    data["radius"] = study.constraints[0].radius if len(study.constraints) == 1 else None
    fields = ("name", "risk", "radius", "value", "exact")
    data["terms"] = [
        {name: getattr(term, name) for name in fields}
        | {"support": wording.support_data(term.samples)}
        for term in study.terms
    ]
    return data | {
        "constraints": [_constraint_data(each, is_refuted) for each in study.constraints]
    }


def _constraint_data(constraint: ConstraintStudy, is_refuted: bool) -> dict[str, Any]:
    advice = constraint.advice
    return {
        "name": constraint.name,
        "risk": constraint.risk,
        "radius": constraint.radius,
        "p": constraint.ball.p,
        "norm": constraint.ball.norm,
        "support": wording.support_data(constraint.samples),
        "joint": constraint.joint,
        "by_row": constraint.by_row,
        "sample_count": constraint.samples.count,
        "worst_case_risk": constraint.worst_case_risk,
        "empirical_risk": constraint.empirical_risk,
        "advice": advice
        and vars(advice)
        | wording.rule_data(advice)
        | {"guarantee": wording.REFUTED if is_refuted else advice.guarantee},
        "frontier": constraint.frontier,
    }
