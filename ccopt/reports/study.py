"""The report on a solved model: the verdict on its radii, the evidence, and the assumptions."""

from collections.abc import Mapping, Sequence
from typing import Any

from ccopt.reports import wording
from ccopt.reports.blocks import Block, Facts, Paragraph, Section, Table
from ccopt.reports.constraint import evidence
from ccopt.reports.document import Document
from ccopt.reports.first_page import DOUBTS_SHOWN, FirstPage
from ccopt.reports.formats import number, percent, shorten
from ccopt.reports.records import (
    ASSUMPTION,
    Basis,
    ConstraintStudy,
    ModelAdvice,
    Study,
    TermStudy,
    Verdict,
    caveat,
)
from ccopt.reports.summary import first_page
from ccopt.reports.variables import ON_FIRST_PAGE, grouped, variable_blocks

__all__ = ["first_page", "study_report"]

MAX_DETAILED = 4  # Constraints that get plots. All are in the summary table and the JSON.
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
    page, found = page or first_page(study), _data(study)
    if not sections:
        variables = grouped(study.variables)
        found["variables"] = [variable.data() for variable in variables]
        if len(variables) > ON_FIRST_PAGE:
            sections = [Section("The variables", variable_blocks(variables, _MAX_VARIABLES))]
    whole = [*page.sections(), *sections, *(_evidence(study) if evidence else ())]
    if not evidence and (doubts := page.doubts[DOUBTS_SHOWN:]):
        whole.append(Section("Also in doubt", [Paragraph(text, "warning") for text in doubts]))
    found = {**found, **(data or {}), "first_page": page.data()}
    return Document(title, whole, found, _subtitle(study) if subtitle is None else subtitle)


def _evidence(study: Study) -> list[Section]:
    constraints = study.constraints
    detailed = sorted(constraints, key=_urgency, reverse=True)[:MAX_DETAILED]
    sections = [Section("Verdict", _verdict(study))]
    for constraint in (each for each in constraints if each in detailed):
        if blocks := evidence(constraint):
            if len(constraints) > 1 and constraint.advice is not None:
                blocks.insert(0, Paragraph(_rule(constraint.advice)))
            sections.append(Section(f"Evidence on “{shorten(constraint.name, 120)}”", blocks))
    support = wording.support(
        *(each.samples for each in constraints), *(t.samples for t in study.terms)
    )
    if any(constraint.risk for constraint in constraints):
        advice = next((each.advice for each in constraints if each.advice), None)
        dependence = _INDEPENDENT if advice and advice.proved else wording.DEPENDENCE
        assumptions = (_confidence(advice), wording.STABLE, dependence, support)
        is_checked = all(each.advice or each.risk == 0 for each in constraints)
        sections.append(
            wording.assumptions_section(
                assumptions, wording.doubts_of(constraints), is_checked=is_checked
            )
        )
    elif constraints or study.terms:
        given = [support, *[_TERMS] * bool(study.terms)]
        sections.append(wording.assumptions_section(given, (), is_checked=False))
    return sections


def _subtitle(study: Study) -> str:
    constraints = study.constraints
    subtitle = f"{len(constraints):,} chance constraints"
    if len(constraints) == 1:
        only = constraints[0]
        subtitle = f"{only.samples.count:,} samples · {wording.metric(only.ball)}"
    return f"A model solved by the method “{study.method}” · {subtitle}"


def _confidence(advice: ModelAdvice | None) -> str:
    how = _METHODS[Basis.FOLDS if advice is None else advice.basis]
    if advice is not None and advice.proved:
        return f"{_EXACT} The confidence in its true risk is proved by {how}."
    return f"{_EXACT} The confidence in its true risk is measured by {how}. It is not proved."


def _urgency(constraint: ConstraintStudy) -> tuple[bool, float]:
    """A radius that is too small comes first, and then the constraints that bind."""
    advice = constraint.advice
    is_unsafe = advice is not None and advice.verdict is Verdict.TOO_SMALL
    return is_unsafe, round((constraint.worst_case_risk or 0) / (constraint.risk or 1), 3)


def _radius(constraint: ConstraintStudy) -> float | None:
    return None if constraint.ball.is_auto else constraint.ball.numeric_radius


def _verdict(study: Study) -> list[Block]:
    constraints = study.constraints
    has_decision = study.status in ("optimal", "feasible")
    status = f"The solve ended as “{study.status}”. {study.message}".rstrip()
    if study.approximation:
        status += f" {caveat(study.method)}"
    if not has_decision:
        blocks: list[Block] = [Paragraph(f"There is no decision. {status}", "warning")]
        blocks += [Paragraph(_rule(c.advice)) for c in constraints[:MAX_DETAILED] if c.advice]
    elif len(constraints) == 1:
        blocks = [*_one_verdict(study, constraints[0]), Paragraph(status)]
    else:
        blocks = [*_joint_verdict(study), Paragraph(status)]
    blocks += [Paragraph(note, "warning") for note in study.notes]
    if len(constraints) > 1 or (constraints and not has_decision):
        blocks.append(_summary(constraints))
    if study.terms:
        blocks.append(_terms(study.terms))
    if len(constraints) > 1 and any(constraint.frontier for constraint in constraints):
        blocks.append(Paragraph("Along each frontier below, all the radii move together."))
    if len(constraints) > MAX_DETAILED and has_decision:
        text = f"Plots follow for the {MAX_DETAILED} constraints that are nearest to their limits."
        blocks.append(Paragraph(text))
    return blocks


def _one_verdict(study: Study, constraint: ConstraintStudy) -> list[Block]:
    advice, radius = constraint.advice, number(_radius(constraint))
    name, target = f"“{shorten(constraint.name, 120)}”", percent(constraint.risk)
    if not constraint.joint:
        name = f"the worst of the {len(constraint.by_row):,} rows of {name}"
    certified = (
        "Worst-case risk" if constraint.joint else "Worst-case risk of any one row",
        percent(constraint.worst_case_risk),
        f"{percent(constraint.empirical_risk)} in the samples; the target is {target}",
    )
    if advice is None:
        text = (
            f"At radius {radius}, the worst-case risk of {name} is within its target of {target}. "
            "That radius has not been checked on held-out samples, so the true risk may be higher."
        )
        facts = [("Radius", radius, wording.units(constraint.ball)), certified, _objective(study)]
        if constraint.risk == 0:
            text = f"“{shorten(constraint.name, 120)}” holds {wording.extent(constraint)}"
            return [Paragraph(text), Facts(facts)]
        return [Paragraph(text, "warning"), Facts(facts)]
    text = f"Use a radius of {number(advice.radius)}."
    if advice.is_of_decision:
        text = f"Keep this decision, which tolerates a radius of {number(advice.radius)}."
    if advice.verdict is not Verdict.CALIBRATED:
        text = f"The radius of this solve, {radius}, is {advice.verdict}. {text}"
    text += (
        f" {'Expect' if advice.is_of_decision else 'At that radius, expect'} {name} to fail "
        f"{percent(advice.held_out.risk)} of the time, and at most "
        # A proof is about the target: the bound was picked for being within it.
        f"{target if advice.proved else percent(advice.held_out.upper)} with "
        f"{percent(advice.confidence, 6)} confidence. The target is {target}. {_kind(advice)}"
    )
    facts = [
        ("Recommended radius", number(advice.radius), wording.units(constraint.ball)),
        ("Risk to expect", percent(advice.held_out.risk), f"on {advice.tested_on}, at that radius"),
        certified,
        _objective(study),
    ]
    is_sound = advice.verdict in (Verdict.CALIBRATED, Verdict.ABOUT_RIGHT)
    lead = Paragraph(text, "good" if is_sound else "warning")
    return [lead, Facts(facts), Paragraph(_rule(advice)), *_cost(study, [(constraint, advice)])]


def _kind(advice: ModelAdvice) -> str:
    return (
        f"The confidence is {f'proved, {ASSUMPTION}' if advice.proved else 'measured, not proved'}."
    )


def _terms(terms: Sequence[TermStudy]) -> Table:
    rows = [
        (
            shorten(term.name, 80),
            "all" if term.risk == 1 else f"the worst {percent(term.risk)}",
            term.radius,
            number(term.value, 6),
            "the worst case" if term.exact else "a safe bound",
        )
        for term in terms
    ]
    return Table("Uncertain terms", ("Term", "Mean of", "Radius", "Value", "Which is"), rows)


def _joint_verdict(study: Study) -> list[Block]:
    count = len(study.constraints)
    advised = [(each, each.advice) for each in study.constraints if each.advice is not None]
    if not count:
        return [Facts([_objective(study)])]
    if not advised:
        text = (
            "Every chance constraint meets its target in the worst case at its radius. The radii "
            "have not been checked on held-out samples, so the true risks may be higher."
        )
        return [Paragraph(text, "warning"), Facts([_objective(study)])]
    confidence = percent(min(advice.confidence for _, advice in advised), 6)
    covered = "all" if len(advised) == count else f"{len(advised):,} of the"
    first = advised[0][1]
    use = "Use the recommended radii below. At those radii"
    text = (
        f"{'Keep this decision. Under it' if first.is_of_decision else use}, {covered} {count:,} "
        f"chance constraints meet their targets together, with {confidence} confidence. "
        f"{_kind(first)}"
    )
    verdicts = [advice.verdict for _, advice in advised]
    faults = [
        (verdicts.count(v), v) for v in (Verdict.TOO_SMALL, Verdict.WASTEFUL) if v in verdicts
    ]
    if faults:
        counts = [f"{n:,} {'radius is' if n == 1 else 'radii are'} {fault}" for n, fault in faults]
        text += f" In this solve, {' and '.join(counts)}."
    tightest, advice = max(advised, key=lambda pair: pair[1].held_out.upper / pair[1].risk)
    note = f"for “{shorten(tightest.name, 40)}”, whose target is {percent(tightest.risk)}"
    facts = [
        ("Confidence", confidence, "for the constraints together"),
        ("Risk to expect", percent(advice.held_out.risk), note),
        _objective(study),
    ]
    is_whole = all(each.advice or each.risk == 0 for each in study.constraints)
    lead = Paragraph(text, "good" if is_whole and not faults else "warning")
    return [lead, Facts(facts), *_cost(study, advised)]


def _objective(study: Study) -> tuple[str, str, str]:
    gap = "no bound is known" if study.gap is None else f"gap {percent(round(study.gap, 8), 2)}"
    if study.approximation and study.gap is not None:
        gap += " within the approximation"
    sense = "maximised" if study.maximize else "minimised"
    return ("Objective of this solve", number(study.objective, 6), f"{sense}; {gap}")


def _rule(advice: ModelAdvice) -> str:
    if advice.is_of_decision:
        return (
            "The decision was fitted on the first half of the samples, and tested on the second. A "
            f"new solve at radius {number(advice.radius)} would give another, with no such test."
        )
    how = "solving on part of the samples and testing on the rest"
    if advice.basis is Basis.ORDER_STATISTIC:
        how = "an order statistic of the samples"
    return (
        f"The radius {number(advice.radius)} follows the rule {wording.rule(advice)}, where "
        f"n = {advice.n:,.0f} is the effective size of the {advice.sample_count:,} samples. The "
        f"constant is calibrated by {how}."
    )


def _cost(study: Study, advised: Sequence[tuple[ConstraintStudy, ModelAdvice]]) -> list[Paragraph]:
    """What the recommendation costs: against this solve, or else against less caution."""
    advice = next((a for _, a in advised if a.verdict is not Verdict.CALIBRATED), None)
    if advice is not None and advice.cost is not None:
        text = (
            f"Following the recommendation gives an objective of {number(advice.objective, 6)}, "
            f"which is {_change(advice.cost, study.objective)} this solve's."
        )
        return [Paragraph(text)]
    # Along the frontier all radii move together, so any constraint's points carry the whole cost.
    points = [
        (point.held_out != advice.held_out, abs(point.radius - advice.radius), point, constraint)
        for constraint, advice in advised[:1]
        for point in constraint.frontier
        if point.objective is not None
    ]
    if not points:
        return []
    *_, chosen, constraint = min(points, key=lambda entry: entry[:2])
    least = next(point for point in constraint.frontier if point.objective is not None)
    if not least.held_out or chosen is least:
        return []
    advice = advised[0][1]
    where = "in the folds, " * (advice.basis is Basis.FOLDS)
    extra = ((chosen.objective or 0) - (least.objective or 0)) * (-1 if study.maximize else 1)
    text = (
        f"What it costs: {where}the objective is {_change(extra, least.objective)} at the "
        f"smallest radius tried, {number(least.radius)}, where “{shorten(constraint.name, 80)}” "
        f"fails on {percent(least.held_out.risk)} of {advice.tested_on}."
    )
    return [Paragraph(text)]


def _change(cost: float, base: float | None) -> str:
    if not cost:
        return "the same as"
    relative = f" ({percent(abs(cost / base), 2)})" if base else ""
    return f"{number(abs(cost))}{relative} {'worse' if cost > 0 else 'better'} than"


def _summary(constraints: Sequence[ConstraintStudy]) -> Table:
    columns = ["Constraint", "Target", "Radius", "Worst case", "In samples"]
    if is_advised := any(constraint.advice for constraint in constraints):
        columns += ["Recommended", "Held out", "At most", "Verdict"]
    rows = []
    for each in constraints:
        target = percent(each.risk) + " in each row" * (not each.joint)
        row = [shorten(each.name, 80), target, _radius(each)]
        row += [percent(each.worst_case_risk), percent(each.empirical_risk)]
        if advice := each.advice:
            risks = (percent(advice.held_out.risk), percent(advice.held_out.upper))
            row += [advice.radius, *risks, str(advice.verdict)]
        elif is_advised:
            row += [None, None, None, "not checked"]
        rows.append(row)
    return Table("Radius and risk by constraint", columns, rows)


def _data(study: Study) -> dict[str, Any]:
    names = ("status", "message", "method", "maximize", "objective", "bound", "gap", "notes")
    data = {name: getattr(study, name) for name in (*names, "approximation")}
    # At any other radius than the calibrated one, the proof is not about this decision.
    advice = [each.advice for each in study.constraints if each.risk]
    data["proved"] = bool(advice) and all(
        own is not None and own.proved and own.verdict is Verdict.CALIBRATED for own in advice
    )
    data["radius"] = _radius(study.constraints[0]) if len(study.constraints) == 1 else None
    fields = ("name", "risk", "radius", "value", "exact")
    data["terms"] = [
        {name: getattr(term, name) for name in fields}
        | {"support": wording.support_data(term.samples)}
        for term in study.terms
    ]
    return data | {"constraints": [_constraint_data(each) for each in study.constraints]}


def _constraint_data(constraint: ConstraintStudy) -> dict[str, Any]:
    advice = constraint.advice
    return {
        "name": constraint.name,
        "risk": constraint.risk,
        "radius": _radius(constraint),
        "p": constraint.ball.p,
        "norm": constraint.ball.norm,
        "support": wording.support_data(constraint.samples),
        "joint": constraint.joint,
        "by_row": constraint.by_row,
        "sample_count": constraint.samples.count,
        "worst_case_risk": constraint.worst_case_risk,
        "empirical_risk": constraint.empirical_risk,
        "advice": advice
        and vars(advice) | wording.rule_data(advice) | {"guarantee": advice.guarantee},
        "frontier": constraint.frontier,
    }
