"""The report on a solved model: its first page, the verdict, the evidence and the assumptions."""

from collections.abc import Mapping, Sequence
from typing import Any

from ccopt.reports import wording
from ccopt.reports.blocks import Paragraph, Section
from ccopt.reports.constraint import evidence_on
from ccopt.reports.document import Document
from ccopt.reports.first_page import DOUBTS_SHOWN, FirstPage
from ccopt.reports.formats import quoted
from ccopt.reports.records import Basis, ConstraintStudy, ModelAdvice, Study
from ccopt.reports.study_data import study_data
from ccopt.reports.summary import first_page
from ccopt.reports.variables import ON_FIRST_PAGE, grouped, variable_blocks
from ccopt.reports.verdict import MAX_DETAILED, rule_of, verdict

__all__ = ["first_page", "study_report"]

_MAX_VARIABLES = 100
_EXACT = "The worst-case risk of the decision is recomputed from the samples, exactly."
_METHODS = {
    Basis.FOLDS: "cross-fitting, on decisions that had not seen the samples they were tested on",
    Basis.ORDER_STATISTIC: "an order statistic of all the samples, as each row has one parameter",
    Basis.HOLDOUT: "testing decisions, from the safest down, on samples that they had not seen",
}
_INDEPENDENT = (
    "The samples are independent of each other, and nothing else in the model was tuned on them. "
    "Tests find no sign of correlation in time, nor of copies, but cannot rule them out."
)
_OLD_SAMPLES = (
    "All of this rests on the samples that the solve was given, and “held out” means a part of "
    "those. It does not hold for the new samples, which refute the decision."
)
_TERMS = (
    "Each term is recomputed from the decision, on the samples that it was fitted to. Its radius "
    "was given, and is not checked on held-out samples."
)


def study_report(
    study: Study,
    page: FirstPage | None = None,
    *,
    title: str = "Decision and radius report",
    subtitle: str | None = None,
    sections: Sequence[Section] = (),
    data: Mapping[str, Any] | None = None,
    evidence: bool = True,
) -> Document:
    """The first page, a model's own `sections`, and the evidence on the radii. Nothing is solved.

    Args:
        page: By default `first_page(study)`.
        sections, data: A model's own. They take the place of the list of its variables.
        evidence: False leaves out the verdict on the radii, with its plots and assumptions.
    """
    page = page or first_page(study)
    study = study.unproved() if page.is_refuted else study
    found = study_data(study, is_refuted=page.is_refuted)
    if not sections:
        variables = grouped(study.variables)
        found["variables"] = [variable.data() for variable in variables]
        if len(variables) > ON_FIRST_PAGE:
            sections = [Section("The variables", variable_blocks(variables, _MAX_VARIABLES))]
    whole = [*page.sections(), *sections, *(_evidence(study, page) if evidence else ())]
    if not evidence and (doubts := page.doubts[DOUBTS_SHOWN:]):
        whole.append(Section("Also in doubt", [Paragraph(text, "warning") for text in doubts]))
    found = {**found, **(data or {}), "first_page": page.data()}
    return Document(title, whole, found, _subtitle(study) if subtitle is None else subtitle)


def _evidence(study: Study, page: FirstPage) -> list[Section]:
    constraints = study.constraints
    detailed = sorted(constraints, key=_urgency, reverse=True)[:MAX_DETAILED]
    sections = [Section("Verdict", verdict(study, page))]
    for constraint in (each for each in constraints if each in detailed):
        if blocks := evidence_on(constraint):
            if len(constraints) > 1 and constraint.advice is not None:
                blocks.insert(0, Paragraph(rule_of(constraint.advice)))
            blocks = [*[Paragraph(_OLD_SAMPLES, "warning")] * page.is_refuted, *blocks]
            sections.append(Section(f"Evidence on {quoted(constraint.name, 120)}", blocks))
    support = wording.support(
        *(each.samples for each in constraints), *(t.samples for t in study.terms)
    )
    doubts = [*[wording.REFUTED] * page.is_refuted, *wording.doubts_of(constraints)]
    if any(constraint.risk for constraint in constraints):
        advice = next((each.advice for each in constraints if each.advice), None)
        dependence = _INDEPENDENT if advice and advice.proved else wording.DEPENDENCE
        assumptions = (
            _EXACT if page.is_refuted else _confidence(advice),
            wording.STABLE,
            dependence,
            support,
        )
        is_checked = all(each.advice or each.risk == 0 for each in constraints)
        is_checked &= not any(each.is_excessive for each in page.failures)
        sections.append(wording.assumptions_section(assumptions, doubts, is_checked=is_checked))
    elif constraints or study.terms:
        given = [support, *[_TERMS] * bool(study.terms)]
        sections.append(wording.assumptions_section(given, doubts, is_checked=False))
    return sections


def _subtitle(study: Study) -> str:
    constraints = study.constraints
    subtitle = f"{len(constraints):,} chance constraints"
    if len(constraints) == 1:
        only = constraints[0]
        subtitle = f"{only.samples.count:,} samples · {wording.metric(only.ball)}"
    return f"A model solved by the method “{study.method}” · {subtitle}"


def _confidence(advice: ModelAdvice | None) -> str:
    if advice is None:
        return f"{_EXACT} No radius was calibrated, so none comes with a confidence."
    how = _METHODS[advice.basis]
    if advice.proved:
        return f"{_EXACT} The confidence in its true risk is proved by {how}."
    return f"{_EXACT} The confidence in its true risk is measured by {how}. It is not proved."


def _urgency(constraint: ConstraintStudy) -> tuple[bool, float]:
    """A radius that is too small comes first, and then the constraints that bind."""
    share = (constraint.worst_case_risk or 0) / (constraint.risk or 1)
    return constraint.is_too_small, round(share, 3)
