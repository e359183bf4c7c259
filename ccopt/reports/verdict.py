"""The verdict on the radii of a solved model."""

from collections.abc import Sequence
from typing import Any

from ccopt.reports import wording
from ccopt.reports.blocks import Block, Facts, Paragraph, Table
from ccopt.reports.failures import Failure, ranked
from ccopt.reports.first_page import FirstPage
from ccopt.reports.formats import number, percent, quoted, shorten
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

MAX_DETAILED = 4  # Constraints that get plots. All are in the summary table and the JSON.
_TESTS = {
    Basis.FOLDS: "in the calibration’s folds",
    Basis.ORDER_STATISTIC: "on the solve’s own samples",
    Basis.HOLDOUT: "on the calibration’s held-out half",
}


def verdict(study: Study, page: FirstPage) -> list[Block]:
    constraints = study.constraints
    status = f"The solve ended as “{study.status}”. {study.message}".rstrip()
    if study.approximation:
        status += f" {caveat(study.method)}"
    if not study.has_decision:
        blocks: list[Block] = [Paragraph(f"There is no decision. {status}", "warning")]
        blocks += [Paragraph(rule_of(c.advice)) for c in constraints[:MAX_DETAILED] if c.advice]
    else:
        # The rates on the user's held-out samples. Only those have a lower bound.
        new = [f for f in ranked(page.failures) if f.lower is not None and f.allowed is not None]
        if page.is_refuted:
            blocks = _refuted_verdict(study, new[0])
        elif len(constraints) == 1:
            blocks = _verdict_on_one(study, constraints[0], page, is_tested=bool(new))
        else:
            blocks = _verdict_on_several(study, page, is_tested=bool(new))
        if new and not page.is_refuted:
            tone: Any = "warning" if new[0].is_excessive else "plain"
            blocks.insert(int(tone == "plain"), Paragraph(new[0].finding, tone))
        blocks += [Paragraph(status), *_other_objective(study, page)]
    blocks += [Paragraph(note, "warning") for note in study.notes]
    if len(constraints) > 1 or (constraints and not study.has_decision):
        blocks.append(_summary(constraints, is_refuted=page.is_refuted))
    if study.terms:
        blocks.append(_terms(study.terms))
    if len(constraints) > 1 and any(constraint.frontier for constraint in constraints):
        blocks.append(Paragraph("Along each frontier below, all the radii move together."))
    if len(constraints) > MAX_DETAILED and study.has_decision:
        text = f"Plots follow for the {MAX_DETAILED} constraints that are nearest to their limits."
        blocks.append(Paragraph(text))
    return blocks


def _refuted_verdict(study: Study, worst: Failure) -> list[Block]:
    """Calibration never saw the samples that refute it, so its promises are left out."""
    text = f"Do not use this decision. {worst.finding}"
    facts = [
        ("Failure rate", percent(worst.rate), f"held out; the target is {percent(worst.allowed)}"),
        _objective(study),
    ]
    small = next((each for each in study.constraints if each.is_too_small), None)
    why = (
        "Add samples like the new ones, and solve again. Then test that decision on others that it "
        "has not seen."
    )
    if small is not None and small.advice is not None:
        why = (
            f"The solve’s own samples call for a radius of {number(small.advice.radius)} for "
            f"{wording.names([small])}, in place of {number(small.radius)}. Solve "
            "again with the recommended radius, and test that decision too: it may not be enough."
        )
    return [Paragraph(text, "warning"), Facts(facts), Paragraph(why)]


def _other_objective(study: Study, page: FirstPage) -> list[Paragraph]:
    own, shown = number(study.objective, 6), number(page.objective, 6)
    text = (
        f"The objective of the solve, {own}, is what the model optimised. The first page’s {shown} "
        "is from evaluating the decision afterwards."
    )
    return [Paragraph(text)] * (page.objective is not None and own != shown)


def _verdict_on_one(
    study: Study, constraint: ConstraintStudy, page: FirstPage, *, is_tested: bool
) -> list[Block]:
    advice, radius = constraint.advice, number(constraint.radius)
    name, target = quoted(constraint.name, 120), percent(constraint.risk)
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
        )
        if is_tested:
            text += "That radius was not calibrated, but the decision was tested on new samples."
        else:
            text += (
                "That radius has not been checked on held-out samples, so the true risk may be "
                "higher."
            )
        facts = [("Radius", radius, wording.units(constraint.ball)), certified, _objective(study)]
        if constraint.risk == 0:
            text = f"{quoted(constraint.name, 120)} holds {wording.extent(constraint)}"
            return [Paragraph(text), Facts(facts)]
        return [Paragraph(text, "plain" if is_tested else "warning"), Facts(facts)]
    text = f"Use a radius of {number(advice.radius)}."
    if advice.is_of_decision:
        text = f"Keep this decision, which tolerates a radius of {number(advice.radius)}."
    if advice.verdict is not Verdict.CALIBRATED:
        text = f"The radius of this solve, {radius}, is {advice.verdict}. {text}"
    text += (
        f" {'Expect' if advice.is_of_decision else 'At that radius, expect'} {name} to fail "
        f"{percent(advice.held_out.risk)} of the time, and at most "
        f"{percent(advice.risk_bound)} with "
        f"{percent(advice.confidence, 6)} confidence. The target is {target}. {_kind(advice)} "
        f"{_origin(advice, page)}"
    )
    facts = [
        ("Recommended radius", number(advice.radius), wording.units(constraint.ball)),
        (
            "Risk to expect",
            percent(advice.held_out.risk),
            f"{_TESTS[advice.basis]}, at that radius",
        ),
        certified,
        _objective(study),
    ]
    is_sound = advice.verdict in (Verdict.CALIBRATED, Verdict.ABOUT_RIGHT)
    lead = Paragraph(text, "good" if is_sound else "warning")
    return [lead, Facts(facts), Paragraph(rule_of(advice)), *_cost(study, [(constraint, advice)])]


def _kind(advice: ModelAdvice) -> str:
    return (
        f"The confidence is {f'proved, {ASSUMPTION}' if advice.proved else 'measured, not proved'}."
    )


def _origin(advice: ModelAdvice, page: FirstPage) -> str:
    """Where the risk to expect comes from, since the first page may have another figure."""
    text = f"The risk to expect was measured {_TESTS[advice.basis]}"
    if advice.basis is Basis.FOLDS:
        text += ", each with a decision of its own"
    for shown in ranked(page.failures)[:1]:
        if shown.lower is not None:
            return f"{text}. The first page’s rate is that of this decision on new samples."
        if advice.verdict is not Verdict.CALIBRATED:
            return f"{text}. The first page’s rate is that of this decision, {shown.tested_on}."
    return f"{text}."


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


def _verdict_on_several(study: Study, page: FirstPage, *, is_tested: bool) -> list[Block]:
    count = len(study.constraints)
    advised = [(each, each.advice) for each in study.constraints if each.advice is not None]
    if not count:
        return [Facts([_objective(study)])]
    if not advised:
        text = "Every chance constraint meets its target in the worst case at its radius. "
        untested = [c for c in study.constraints if c.tested is None] if study.held_out else []
        if not is_tested:
            text += (
                "The radii have not been checked on held-out samples, so the true risks may be "
                "higher."
            )
        else:
            but = f", except for {wording.names(untested)}" * bool(untested)
            text += (
                f"The radii were not calibrated, but the decision was tested on new samples{but}."
            )
        tone: Any = "plain" if is_tested and not untested else "warning"
        return [Paragraph(text, tone), Facts([_objective(study)])]
    confidence = percent(min(advice.confidence for _, advice in advised), 6)
    covered = "all" if len(advised) == count else f"{len(advised):,} of the"
    first = advised[0][1]
    use = "Use the recommended radii below. At those radii"
    text = (
        f"{'Keep this decision. Under it' if first.is_of_decision else use}, {covered} {count:,} "
        f"chance constraints meet their targets together, with {confidence} confidence. "
        f"{_kind(first)}"
    )
    if left := [each for each in study.constraints if each.risk and each.advice is None]:
        text += f" It does not cover {wording.names(left)}, whose radius was not calibrated."
    verdicts = [advice.verdict for _, advice in advised]
    faults = [
        (verdicts.count(v), v) for v in (Verdict.TOO_SMALL, Verdict.WASTEFUL) if v in verdicts
    ]
    if faults:
        counts = [f"{n:,} {'radius is' if n == 1 else 'radii are'} {fault}" for n, fault in faults]
        text += f" In this solve, {' and '.join(counts)}."
    text += f" {_origin(first, page)}"
    tightest, advice = max(advised, key=lambda pair: pair[1].held_out.upper / pair[1].risk)
    note = (
        f"{_TESTS[advice.basis]}, for {quoted(tightest.name, 40)}, whose target is "
        f"{percent(tightest.risk)}"
    )
    facts = [
        ("Confidence", confidence, "for the constraints together"),
        ("Risk to expect", percent(advice.held_out.risk), note),
        _objective(study),
    ]
    lead = Paragraph(text, "good" if not (left or faults) else "warning")
    return [lead, Facts(facts), *_cost(study, advised)]


def _objective(study: Study) -> tuple[str, str, str]:
    gap = "no bound is known" if study.gap is None else f"gap {percent(round(study.gap, 8), 2)}"
    if study.approximation and study.gap is not None:
        gap += " within the approximation"
    sense = "maximised" if study.maximize else "minimised"
    note = f"{sense}; {gap}" if study.is_priced else "not optimised"
    return ("Objective of this solve", number(study.objective, 6), note)


def rule_of(advice: ModelAdvice) -> str:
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
    constraint, advice = advised[0]
    if not (points := [point for point in constraint.frontier if point.objective is not None]):
        return []
    least = points[0]
    chosen = min(
        points, key=lambda p: (p.held_out != advice.held_out, abs(p.radius - advice.radius))
    )
    if not least.held_out or chosen is least:
        return []
    where = "in the folds, " * (advice.basis is Basis.FOLDS)
    extra = ((chosen.objective or 0) - (least.objective or 0)) * (-1 if study.maximize else 1)
    text = (
        f"What it costs: {where}the objective is {_change(extra, least.objective)} at the "
        f"smallest radius tried, {number(least.radius)}, where {quoted(constraint.name, 80)} "
        f"fails on {percent(least.held_out.risk)} of {advice.tested_on}."
    )
    return [Paragraph(text)]


def _change(cost: float, base: float | None) -> str:
    if not cost:
        return "the same as"
    relative = f" ({percent(abs(cost / base), 2)})" if base else ""
    return f"{number(abs(cost))}{relative} {'worse' if cost > 0 else 'better'} than"


def _summary(constraints: Sequence[ConstraintStudy], *, is_refuted: bool) -> Table:
    columns = ["Constraint", "Target", "Radius", "Worst case", "In samples"]
    is_advised = any(constraint.advice for constraint in constraints)
    is_tested = any(constraint.tested for constraint in constraints)
    columns += ["New samples"] * is_tested + ["Recommended"] * is_advised
    columns += ["Risk to expect", "At most", "Verdict"] * (is_advised and not is_refuted)
    rows = []
    for each in constraints:
        target = percent(each.risk) + " in each row" * (not each.joint)
        row = [shorten(each.name, 80), target, each.radius]
        row += [percent(each.worst_case_risk), percent(each.empirical_risk)]
        row += [percent(each.tested.rate) if each.tested else None] * is_tested
        if advice := each.advice:
            risks = (percent(advice.held_out.risk), percent(advice.held_out.upper))
            row += [advice.radius, *risks, str(advice.verdict)]
        elif is_advised:
            row += [None, None, None, "not checked"]
        rows.append(row[: len(columns)])
    return Table("Radius and risk by constraint", columns, rows)
