"""The first page of a solved model, from the records of its solve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ccopt.data.errors import InputError
from ccopt.data.samples import Samples
from ccopt.postsolve.validation import validate
from ccopt.reports import wording
from ccopt.reports.failures import Failure, Tested
from ccopt.reports.first_page import FirstPage
from ccopt.reports.formats import number, percent, quoted
from ccopt.reports.gaps import Gap, long_gaps
from ccopt.reports.provenance import Input, input_files, name_of
from ccopt.reports.records import ASSUMPTION, Basis, ConstraintStudy, ModelAdvice, Study, Verdict
from ccopt.reports.variables import grouped, variable_blocks

_SAMPLE_SETS_SHOWN = 4
_TESTED = {Basis.FOLDS: Tested.CROSS_FITTED, Basis.HOLDOUT: Tested.HELD_OUT}


def first_page(
    study: Study,
    *,
    inputs: Any = (),
    leaves_out: Iterable[str] = (),
    omissions: Sequence[str] = (),
    **parts: Any,
) -> FirstPage:
    """What any model can say of itself.

    Args:
        inputs: The paths of its files, or `Input`s.
        leaves_out, omissions: Sentences on what it does not model: the user's, and its own.
        parts: Fields of `FirstPage`, in place of the general ones. None keeps those.
    """
    given = {name: value for name, value in parts.items() if value is not None}
    samples = [each.samples for each in study.constraints] + [t.samples for t in study.terms]
    record = record_of(samples, inputs, leaves_out, omissions, study.held_out)
    if not study.has_decision:
        alert = f"There is no decision to sign. The solve ended as “{study.status}”."
        kept = {name: given[name] for name in given.keys() & {"alerts", "command", "gaps"}}
        return replace(record, **{"alerts": [f"{alert} {study.message}".rstrip()], **kept})
    if "failures" not in given:
        given["failures"] = [_failure(each, len(study.held_out)) for each in study.constraints]
    if "decision" not in given:
        given["decision"] = variable_blocks(grouped(study.variables))
    general: dict[str, Any] = {
        "alerts": _alerts(study),
        "objective": study.objective if study.is_priced else None,
        "maximize": study.maximize,
        "baseline": study.baseline,
        "proved": _proved(study, given.get("unit", "")),
        "assurance": _assurance(study),
        "measured": _measured(study, given["failures"]),
        "doubts": wording.doubts_of(study.constraints),
    }
    return replace(record, **general | given)


def record_of(
    samples: Sequence[Samples],
    inputs: Any,
    leaves_out: Iterable[str],
    omissions: Sequence[str] = (),
    held_out: Sequence[Samples] = (),
) -> FirstPage:
    """A page with only the inputs, their gaps and the omissions."""
    notes = [leaves_out] if isinstance(leaves_out, str) else leaves_out
    if not isinstance(notes, Iterable):
        raise InputError(f"leaves_out is {leaves_out!r:.60}. Give a list of sentences.")
    sets = {
        Input.of_samples(own, name_of(own) + role): own
        for group, role in ((samples, ""), (held_out, ", held out"))
        for own in {id(each.values): each for each in group}.values()
    }
    timed = [long_gaps(own.index, name_of(own)) for own in sets.values()]
    gaps: dict[tuple[str, str], Gap] = {
        (gap.after, gap.before): gap for found in reversed(timed) for gap in found or ()
    }
    hashes = list(sets)
    if len(hashes) > _SAMPLE_SETS_SHOWN:
        hashes = [Input.of_several(hashes)]
    return FirstPage(
        inputs=[*input_files(inputs), *hashes],
        gaps=None if all(found is None for found in timed) else list(gaps.values()),
        leaves_out=[*map(wording.sentence, notes), *omissions, *[wording.UNSAMPLED] * bool(sets)],
    )


def _own_advice(constraint: ConstraintStudy) -> ModelAdvice | None:
    """The advice, if it is about the radius of this solve and not another."""
    advice = constraint.advice
    return advice if advice is not None and advice.verdict is Verdict.CALIBRATED else None


def _failure(constraint: ConstraintStudy, tests: int) -> Failure:
    name = quoted(constraint.name, 60)
    if not constraint.joint:
        name = f"the worst row of {name}"
    if constraint.tested is not None:
        return Failure.of(name, constraint.risk, constraint.tested, held_out=True, among=tests)
    event, rate = constraint.all_rows or constraint.event, constraint.empirical_risk
    assert event is not None and rate is not None
    found = validate(event, constraint.samples, independent=True)
    failure = replace(Failure.of(name, constraint.risk, found, held_out=False), rate=rate)
    if (advice := _own_advice(constraint)) is None or advice.basis not in _TESTED:
        return failure
    return replace(
        failure,
        rate=advice.held_out.risk,
        tested_on=_TESTED[advice.basis],
        count=None if advice.basis is Basis.HOLDOUT else found.count,
        upper=advice.risk_bound,
        confidence=advice.confidence,
    )


def _alerts(study: Study) -> list[str]:
    small = [c for c in study.constraints if c.is_too_small]
    if not small:
        return []
    more = f" and {len(small) - 1:,} more" * (len(small) > 1)
    return [
        f"The safety margin of {quoted(small[0].name, 60)}{more} is too small: tests on the "
        "samples do not show that it keeps its risk. Solve again with the recommended radius."
    ]


def _proved(study: Study, unit: str) -> list[str]:
    constraints = study.constraints
    claims = ["The decision meets the model’s constraints, as checked again after the solve."]
    if risky := [each for each in constraints if each.risk]:
        risks = {percent(c.risk) for c in risky}
        allowed = f"at most {risks.pop()}" if len(risks) == 1 else "within its target"
        whose = "The risk" if len(risky) == 1 else "In each chance constraint, the risk"
        whose += " of each row" * (not any(c.joint for c in risky))
        where = "on the samples themselves, with no safety margin"
        if any(c.ball.radius for c in risky):
            size = f" of {number(risky[0].ball.numeric_radius)}" * (len(risky) == 1)
            where = (
                f"under every distribution within a safety margin (the radius{size}) of the samples"
            )
        claims.append(f"{whose} is {allowed} {where}.")
    if certain := [c for c in constraints if not c.risk]:
        claims.append(f"{quoted(certain[0].name, 60)} holds {wording.extent(certain[0])}")
        if len(certain) > 1:
            claims.append(f"{len(certain):,} constraints in all hold at a risk of 0.")
    if any(term.radius for term in study.terms):
        claims.append(
            "No distribution within its safety margin makes an expectation or CVaR worse than "
            "it is counted."
        )
    return claims + [_optimality(study, unit)] * study.is_priced


def _assurance(study: Study) -> str:
    risky = [each for each in study.constraints if each.risk]
    if not (proved := [each for each in risky if each.is_proved]):
        return ""
    confidence = min(each.advice.confidence for each in proved if each.advice)
    whose = f" of {wording.names(proved)}" * (len(proved) < len(risky))
    return (
        f"With {percent(confidence, 6)} confidence the true risk{whose} is within its target, "
        f"{ASSUMPTION}."
    )


def _optimality(study: Study, unit: str) -> str:
    if study.bound is None or study.gap is None:
        return "It is not proved to be the best decision."
    scope = " with these guarantees" * bool(study.constraints)
    if study.approximation:
        scope = f" that the cautious “{study.method}” approximation allows"
    if study.gap < 1e-7:
        return f"No decision{scope} is better."
    if study.gap >= 1:
        return f"No decision{scope} is better than {f'{number(study.bound, 6)} {unit}'.rstrip()}."
    return f"No decision{scope} is better by more than {percent(study.gap, 2)}."


def _measured(study: Study, failures: Sequence[Failure]) -> list[str]:
    claims = ["The failure rates and sizes above are estimates from samples."] * bool(failures)
    risky = [each for each in study.constraints if each.risk]
    untested = [each for each in risky if each.advice is None]
    passed = [
        each for each in risky if each.advice and not each.is_too_small and not each.is_proved
    ]

    def margin(own: Sequence[ConstraintStudy]) -> str:
        return "safety margin" + f" of {wording.names(own)}" * (len(own) < len(risky))

    if untested:
        claims.append(
            f"The {margin(untested)} was not tested by refitting, so nothing proves that it covers "
            "the true distribution."
        )
    if passed and not any(each.refutes for each in failures):
        claims.append(
            f"That the {margin(passed)} is wide enough for the true distribution was tested on "
            "the samples, and is not proved."
        )
    if len(risky) == 1 and not any(each.tested_on is Tested.HELD_OUT for each in failures):
        claims += _refitted_nearby(risky[0])
    if study.terms:
        claims.append("Expectations and CVaRs are in-sample.")
    return claims


def _refitted_nearby(constraint: ConstraintStudy) -> list[str]:
    """What the frontier says of a radius that the user chose: more than the fit's own samples."""
    advice = constraint.advice
    if advice is None or advice.verdict is Verdict.CALIBRATED or advice.basis not in _TESTED:
        return []
    rates = {p.radius: p.held_out.risk for p in constraint.frontier if p.held_out is not None}
    below = [radius for radius in rates if radius <= advice.used_radius]
    above = [radius for radius in rates if radius >= advice.used_radius]
    nearest = dict.fromkeys([*below[-1:], *above[:1]])
    found = " and ".join(f"{percent(rates[r])} at a radius of {number(r)}" for r in nearest)
    text = f"On samples that they had not seen, decisions made in the same way failed {found}."
    return [text] * bool(nearest)
