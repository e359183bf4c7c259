"""The evidence on one chance constraint of a solved model."""

import re
from collections.abc import Mapping

from ccopt.postsolve.boundary import boundary_of
from ccopt.postsolve.curve import build_curve
from ccopt.postsolve.expansion import LeadingTerm
from ccopt.postsolve.worst_case import worst_case
from ccopt.reports import wording
from ccopt.reports.blocks import Block, Figure, Mark, Paragraph, Series, Table
from ccopt.reports.event_figures import Rate, ball_figures, risk_figure, sample_size_figure
from ccopt.reports.formats import number, percent, quoted, shorten
from ccopt.reports.records import Basis, ConstraintStudy, FrontierPoint, HeldOutRisk, RowRisk

_ROWS_SHOWN = 20
_WHISKERS = "one-sided confidence bounds"
_OF_FOLDS = (
    "Each objective in the frontier is a mean over decisions that were fitted to a part of the "
    "samples. So it differs from the verdict’s at the same radius, which is fitted to them all."
)


def evidence_on(study: ConstraintStudy) -> list[Block]:
    """Plots, then tables: as many as the study has the records for."""
    advice, target = study.advice, Mark(f"Target {percent(study.risk)}", "y", study.risk)
    figures = [*_frontier_figures(study, target), *_decision_figures(study)]
    tables: list[Block] = [_rows(study.by_row)] if study.by_row else []
    if advice is not None:
        if advice.radius > 0 and not advice.is_of_decision:
            figures.append(sample_size_figure(advice.radius, advice.n, advice.exponent))
        period = "fold" if advice.basis is Basis.FOLDS else "period"
        for kind, group in ((period, advice.by_fold), ("row", advice.by_row)):
            if len(group) > 1:
                title, rates = f"{_risk_name(study)} by {kind}", [_rate(risk) for risk in group]
                figures.append(risk_figure(title, kind, rates, target, _WHISKERS))
        tables += [wording.rule_table(advice)] * (not advice.is_of_decision)
    if study.frontier:
        columns = (
            "Radius",
            _objective_name(study),
            _risk_name(study),
            "At most",
            "Meets the target",
        )
        tables.append(Table("The frontier", columns, [_row(point) for point in study.frontier]))
        if _basis(study) is Basis.FOLDS:
            tables.append(Paragraph(_OF_FOLDS))
    if figures and study.event is not None and not study.joint:
        text = (
            "Each row holds by itself, and risks are those of the worst row. The plots of the "
            f"worst case are of {quoted(study.event.names[0], 80)}."
        )
        return [Paragraph(text), *figures, *tables]
    return [*figures, *tables]


def _basis(study: ConstraintStudy) -> Basis:
    return Basis.FOLDS if study.advice is None else study.advice.basis


def _objective_name(study: ConstraintStudy) -> str:
    return "Objective" + ", mean of the folds" * (_basis(study) is Basis.FOLDS)


def _risk_name(study: ConstraintStudy) -> str:
    return "Risk in the samples" if _basis(study) is Basis.ORDER_STATISTIC else "Held-out risk"


def _rows(by_row: Mapping[str, RowRisk]) -> Table:
    ranked = sorted(by_row.items(), key=lambda item: -item[1].worst_case_risk)[:_ROWS_SHOWN]
    rows = [
        (shorten(name, 80), percent(row.worst_case_risk), percent(row.empirical_risk))
        for name, row in ranked
    ]
    which = f", the worst {len(rows)} of {len(by_row):,}" * (len(by_row) > len(rows))
    return Table(f"Risk by row{which}", ("Row", "Worst case", "In samples"), rows)


def _rate(risk: HeldOutRisk) -> Rate:
    days = re.fullmatch(r"(\d{4}-\d\d-\d\d) \S+ to (?!\1)(\d{4}-\d\d-\d\d) \S+", risk.label)
    label = " to ".join(days.groups()) if days else risk.label  # With its hours it would not fit.
    return Rate(label, risk.risk, risk.lower, risk.upper)


def _row(point: FrontierPoint) -> tuple[float | str | None, ...]:
    if point.held_out is None:
        return (point.radius, None, None, None, "no decision")
    risks = (percent(point.held_out.risk), percent(point.held_out.upper))
    return (point.radius, number(point.objective, 6), *risks, "yes" if point.safe else "no")


def _frontier_figures(study: ConstraintStudy, target: Mark) -> list[Figure]:
    points = [
        (point.radius, point.objective, held.risk, held.lower, held.upper)
        for point in study.frontier
        if (held := point.held_out) is not None and point.objective is not None
    ]
    if not points:
        return []
    radii, objectives, risks, lower, upper = zip(*points, strict=True)
    by_cost = [Series(_risk_name(study), objectives, risks, "line", lower, upper)]
    by_radius = [Series(_risk_name(study), radii, risks, "line", lower, upper)]
    marks = [target]
    if advice := study.advice:
        risk, radius = [advice.held_out.risk], advice.radius
        if advice.is_of_decision:  # The path shows the radii of the fits, and not those tolerated.
            radius = min(p.radius for p in study.frontier if p.held_out == advice.held_out)
        by_cost.append(Series("Recommended", [advice.objective], risk, "points"))
        by_radius.append(Series("Recommended", [radius], risk, "points"))
        if advice.used_radius != advice.radius and advice.used_radius > 0:
            marks.append(Mark("Radius of this solve", "x", advice.used_radius))
    cost = (
        f"From radius {number(radii[0])} to {number(radii[-1])}, the {_risk_name(study).lower()} "
        f"{_course(percent(risks[0]), percent(risks[-1]))}, and the "
        f"{'folds’ mean ' * (_basis(study) is Basis.FOLDS)}objective "
        f"{_course(number(objectives[0], 6), number(objectives[-1], 6))}."
    )
    rule = (
        "The band holds the confidence bounds. Coming down from large radii, the recommended one "
        "is the last at which the whole band is within the target."
    )
    return [
        Figure(
            "Cost against risk",
            cost,
            _objective_name(study),
            "Risk",
            by_cost,
            [target],
            percent="y",
        ),
        Figure(
            "Risk against radius",
            rule,
            "Radius",
            "Risk",
            by_radius,
            marks,
            log_x=radii[0] > 0,
            percent="y",
        ),
    ]


def _course(first: str, last: str) -> str:
    return f"stays at {first}" if first == last else f"goes from {first} to {last}"


def _decision_figures(study: ConstraintStudy) -> list[Figure]:
    if study.event is None or study.ball.is_auto:
        return []
    case = worst_case(study.event, study.samples, study.ball)
    curve = build_curve(case.distances, study.samples.weights, study.ball.p)
    # Fitting makes a margin of its own, so only a density is taken from the samples.
    if study.advice is not None:
        density = study.advice.boundary_density
    else:
        density = boundary_of(curve, study.samples.count, study.ball.confidence).density
    return ball_figures(case, curve, LeadingTerm(study.ball.p, density) if density > 0 else None)
