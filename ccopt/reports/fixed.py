"""The report on the radius for a fixed event."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ccopt.data.samples import Samples, as_samples
from ccopt.geometry.ambiguity import supported
from ccopt.geometry.events import Event
from ccopt.postsolve.advice import RadiusAdvice, recommend_radius
from ccopt.postsolve.curve import Curve, build_curve
from ccopt.postsolve.expansion import LeadingTerm
from ccopt.postsolve.intervals import interval
from ccopt.postsolve.validation import FailureRate, Validation, validate
from ccopt.postsolve.worst_case import worst_case
from ccopt.reports import wording
from ccopt.reports.blocks import Facts, Figure, Mark, Paragraph, Section, Series, Table
from ccopt.reports.document import Document
from ccopt.reports.event_figures import Rate, ball_figures, risk_figure, sample_size_figure
from ccopt.reports.failures import Failure
from ccopt.reports.first_page import FirstPage
from ccopt.reports.formats import listed, moments, number, percent, shorten
from ccopt.reports.records import ASSUMPTION
from ccopt.reports.summary import record_of

_PERIODS = 5
_DRIFT_LEVEL = 0.01  # How often a stable series may be reported as drifting.
_MAX_TABLE_ROWS = 50
_FIXED = (
    "The event was fixed before the samples were seen. For a decision that was optimised on them "
    'this radius is far too small: solve with radius="auto" instead.'
)


def event_report(
    event: Event,
    samples: Any,
    *,
    p: float = 1,
    norm: float = 2,
    confidence: float = 0.95,
    weights: Any = None,
    scale: Any = None,
    support: Any = None,
    independent: bool = False,
    source: str = "",
    notes: Sequence[str] = (),
    inputs: Any = (),
    leaves_out: Sequence[str] = (),
    command: str | None = None,
) -> Document:
    """The advice of `recommend_radius`, with its evidence. Save it with `.save(path)`.

    Args:
        source: Where the samples come from, for the heading.
        notes: What a reader should know about how they were prepared.
        inputs, leaves_out, command: For the first page, as in `Result.report`.
    """
    samples = as_samples(samples, weights)
    page = record_of([samples], inputs, leaves_out)
    ball = {"p": p, "norm": norm, "confidence": confidence, "scale": scale, "support": support}
    advice = recommend_radius(event, samples, independent=independent, **ball)
    samples = supported(samples, advice.ball)
    periods, labels = _periods(samples)
    rates = validate(event, samples, by=periods, confidence=confidence, independent=independent)
    by_period = {labels[period]: rate for period, rate in rates.by_group.items()}
    doubts = [*advice.notes, *_drift(by_period)]
    assumptions = [wording.support(samples)]
    if advice.probability_bound == 1:
        sections = [_certain_verdict(rates, notes)]
    else:
        order = "The samples are independent, as declared." if independent else wording.DEPENDENCE
        assumptions = [_FIXED, wording.STABLE, order, *assumptions]
        sections = [
            _verdict(advice, rates, notes, len(doubts)),
            Section("Evidence", _figures(event, samples, advice, rates, by_period)),
            Section("In numbers", _tables(advice, rates, by_period)),
        ]
    sections.append(wording.assumptions_section(assumptions, doubts))
    data = _data(advice, rates, by_period) | {"doubts": doubts, "notes": list(notes)}
    data["support"] = wording.support_data(samples)
    origin = f"{samples.count:,} samples{f' from {source}' if source else ''}"
    subtitle = f"A fixed event · {origin} · {wording.metric(advice.ball)}"
    page = _first_page(replace(page, command=command or page.command, doubts=doubts), advice, rates)
    data["first_page"] = page.data()
    return Document("Wasserstein radius report", [*page.sections(), *sections], data, subtitle)


def _first_page(page: FirstPage, advice: RadiusAdvice, rates: Validation) -> FirstPage:
    """Nothing was optimised, so there is no cost, and every sample is new to the decision."""
    bound = 1 - advice.probability_bound
    failure = replace(Failure.of("It", None, rates, held_out=True), upper=bound)
    promise = (
        f"With {percent(advice.confidence, 6)} confidence it fails at most {percent(bound)} of the "
        "time"
    )
    worst = f"The worst case within a radius of {number(advice.radius)} of the samples"
    proved = f"{promise}, {ASSUMPTION}. {worst} gives the same bound."
    measured = ["The failure rate and sizes above are estimates from samples."]
    if advice.n < advice.count:
        proved = f"{worst}, with any copies counted once, is a risk of {percent(bound)}."
        measured.append(
            f"{promise}. These samples are copied, correlated or weighted, and count as "
            f"{advice.n:,.0f} independent ones. That number is an estimate, and so the confidence "
            "is too."
        )
    if not bound:
        proved = "It never fails, if the stated bounds on the outcomes are right."
        failure, measured = replace(failure, upper=None, confidence=None), []
    text = (
        f"Nothing was optimised. The event {_event_name(rates)} is taken to have been fixed "
        "before the samples were seen."
    )
    return replace(
        page,
        headline=[("Recommended radius", number(advice.radius), wording.units(advice.ball))],
        decision=[Paragraph(text)],
        failures=[failure],
        proved=[proved],
        measured=measured,
    )


def _certain_verdict(rates: Validation, notes: Sequence[str]) -> Section:
    text = f"No radius is needed: the event {_event_name(rates)} holds on the whole support."
    facts = [
        ("Radius", "0", "any other gives the same worst case"),
        ("Risk at most", percent(0.0), "if the support is right"),
    ]
    return Section("Verdict", (Paragraph(text, "good"), Facts(facts), *map(Paragraph, notes)))


def _event_name(rates: Validation) -> str:
    return listed(list(rates.by_row), 120, " and ", "more rows")


def _verdict(advice: RadiusAdvice, rates: Validation, notes: Sequence[str], doubts: int) -> Section:
    risk, confidence = 1 - advice.probability_bound, percent(advice.confidence, 6)
    event = _event_name(rates)
    text = (
        f"Use a radius of {number(advice.radius)}. With {confidence} confidence, the event {event} "
        f"fails at most {percent(risk)} of the time, and this is the smallest radius whose worst "
        "case says so."
    )
    if doubts:
        text += f" The data raise {doubts} point{'s' * (doubts > 1)} to check, listed at the end."
    cost = advice.nominal_probability - advice.probability_bound
    facts = [
        ("Radius", number(advice.radius), wording.units(advice.ball)),
        (
            "Risk to expect",
            percent(rates.rate),
            f"{rates.failures:,} of {rates.count:,} samples fail",
        ),
        ("Risk at most", percent(risk), f"at {confidence} confidence"),
        ("Cost of caution", f"{number(100 * cost, 3)} points", "between those two risks"),
    ]
    rule = (
        f"The rule behind it is {wording.rule(advice)}, where n = {advice.n:,.0f} is the effective "
        f"sample size. The exponent is that of a {advice.regime}. The constant makes the exact "
        "worst case meet the one-sided Clopper-Pearson bound."
    )
    lead = Paragraph(text, "good")
    return Section("Verdict", (lead, Facts(facts), Paragraph(rule), *map(Paragraph, notes)))


def _figures(
    event: Event,
    samples: Samples,
    advice: RadiusAdvice,
    rates: Validation,
    by_period: Mapping[str, FailureRate],
) -> list[Figure]:
    case = worst_case(event, samples, advice.ball)
    curve = build_curve(case.distances, samples.weights, advice.ball.p)
    figures = [
        _frontier(curve, advice, rates),
        *ball_figures(case, curve, LeadingTerm.at(advice.boundary, advice.ball.p)),
        sample_size_figure(advice.radius, advice.n, advice.exponent),
    ]
    mark = Mark("Bound on the whole", "y", 1 - advice.probability_bound)
    whiskers = f"{percent(advice.confidence, 6)} intervals"
    for kind, group in (("period", by_period), ("row", rates.by_row)):
        if len(group) > 1:
            figures.append(risk_figure(f"Risk by {kind}", kind, _rates(group), mark, whiskers))
    return figures


def _frontier(curve: Curve, advice: RadiusAdvice, rates: Validation) -> Figure:
    radii = advice.radius * np.linspace(0, 2, 81) ** 2
    risks, (low, high) = 1 - curve.probability(radii), rates.interval
    flat = np.ones(2)
    return Figure(
        "Risk against radius",
        f"The true risk lies in the band, {percent(low)} to {percent(high)} (two-sided, at "
        f"{percent(advice.confidence, 6)}). A smaller radius than the recommended one understates "
        "what it may be, and a larger one is more cautious than was asked.",
        "Radius",
        "Risk",
        [
            Series("Worst case", radii, risks),
            Series(
                "In the samples",
                radii[[0, -1]],
                rates.rate * flat,
                "dashed",
                low * flat,
                high * flat,
            ),
            Series("Recommended", [advice.radius], [1 - advice.probability_bound], "points"),
        ],
        percent="y",
    )


def _tables(
    advice: RadiusAdvice, rates: Validation, by_period: Mapping[str, FailureRate]
) -> list[Table]:
    rule = wording.rule_table(
        advice,
        ("Margin", number(advice.margin), "gap between the boundary and the safe samples"),
        ("Plug-in radius", number(advice.plug_in_radius), "from the expansion, for comparison"),
    )
    tables = [rule]
    for kind, group in (("Period", by_period), ("Row", rates.by_row)):
        caption, items = f"Failures by {kind.lower()}", list(group.items())
        if len(items) > _MAX_TABLE_ROWS:
            caption += f": the highest {_MAX_TABLE_ROWS} of {len(items):,}"
            items = sorted(items, key=lambda item: -item[1].rate)[:_MAX_TABLE_ROWS]
        rows = [
            (shorten(name, 120), r.failures, percent(r.rate), " to ".join(map(percent, r.interval)))
            for name, r in items
        ]
        columns = (kind, "Failures", "Rate", f"{percent(advice.confidence, 6)} interval")
        tables += [Table(caption, columns, rows)] * (len(rows) > 1)
    return tables


def _data(
    advice: RadiusAdvice, rates: Validation, by_period: Mapping[str, FailureRate]
) -> dict[str, Any]:
    return wording.rule_data(advice) | {
        "p": advice.ball.p,
        "norm": advice.ball.norm,
        "sample_count": advice.count,
        "margin": advice.margin,
        "plug_in_radius": advice.plug_in_radius,
        "nominal_probability": advice.nominal_probability,
        "probability_bound": advice.probability_bound,
        "empirical_risk": rates.rate,
        "risk_bound": 1 - advice.probability_bound,
        "by_period": [rate._asdict() for rate in _rates(by_period)],
        "by_row": [rate._asdict() for rate in _rates(rates.by_row)],
    }


def _rates(group: Mapping[str, FailureRate]) -> list[Rate]:
    return [Rate(label, rate.rate, *rate.interval) for label, rate in group.items()]


def _periods(samples: Samples) -> tuple[np.ndarray, list[str]]:
    """Each sample's period, among equal consecutive ones, and their names."""
    count = min(_PERIODS, samples.count)
    periods = np.arange(samples.count) * count // samples.count
    starts = np.searchsorted(periods, np.arange(count + 1))
    if hasattr(samples.index, "strftime"):
        for with_clock in False, True:
            firsts = moments(samples.index[starts[:-1]], with_clock=with_clock)
            labels = [f"from {start}" for start in firsts]
            if len(set(labels)) == count:
                return periods, labels
    return periods, [f"samples {starts[k] + 1:,}–{starts[k + 1]:,}" for k in range(count)]


def _drift(by_period: Mapping[str, FailureRate]) -> list[str]:
    """A doubt, if two periods' rates are too far apart for one stable distribution."""
    level = 1 - _DRIFT_LEVEL / len(by_period)
    bounds = {label: interval(rate.rate, rate.n, level) for label, rate in by_period.items()}
    worst = max(bounds, key=lambda label: bounds[label][0])
    best = min(bounds, key=lambda label: bounds[label][1])
    if bounds[worst][0] <= bounds[best][1]:
        return []
    return [
        f"The risk is not stable: {percent(by_period[worst].rate)} in the period “{worst}”, "
        f"against {percent(by_period[best].rate)} in “{best}”. Use samples from conditions like "
        "those ahead."
    ]
