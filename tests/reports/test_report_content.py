import json
from dataclasses import replace

import numpy as np
import pytest

from ccopt import LinearEvent, Wasserstein
from ccopt.data.samples import as_samples
from ccopt.reports.document import Figure
from ccopt.reports.fixed import event_report
from ccopt.reports.records import (
    ConstraintStudy,
    FrontierPoint,
    HeldOutRisk,
    ModelAdvice,
    Study,
    Verdict,
)
from ccopt.reports.study import MAX_DETAILED, study_report

GRID = np.random.default_rng(0).permutation(np.arange(1000) + 0.5) / 1000  # Uniform on [0, 1].
BELOW = LinearEvent([[1.0]], [0.9])


def figures(document):
    blocks = (block for section in document.sections for block in section.blocks)
    return {block.title: block for block in blocks if isinstance(block, Figure)}


def section(document, title):
    return next(own for own in document.sections if own.title == title)


def words(document):
    return " ".join(document.text().split())


def test_the_plots_of_a_uniform_event_show_its_known_values():
    document = event_report(BELOW, GRID)
    plots, radius = figures(document), document.data["radius"]
    for series in plots["The regularizer and its expansion"].series:
        np.testing.assert_allclose(series.y, np.sqrt(2 * series.x), rtol=0.03)
    distances = plots["Distances to the boundary"]
    assert distances.marks[0].value == pytest.approx(1, rel=0.03)
    np.testing.assert_allclose(distances.series[0].y[:-1], 1, rtol=0.05)
    moved = plots["The samples that the worst case moves"].series[-1]
    np.testing.assert_allclose(moved.y, 0.9 - GRID[moved.x - 1])
    assert len(moved.y) == pytest.approx(1000 * np.sqrt(2 * radius), abs=1)
    rule, root, _ = plots["The radius for other sample sizes"].series
    np.testing.assert_allclose(rule.y * rule.x, radius * 1000)
    np.testing.assert_allclose(root.y * np.sqrt(root.x), radius * np.sqrt(1000))
    assert np.mean(plots["Risk by period"].series[0].y) == pytest.approx(0.1)
    assert document.data["doubts"] == []


def test_a_drift_is_put_in_doubt():
    shifted = GRID + 0.3 * (np.arange(1000) >= 800)
    doubts = event_report(BELOW, shifted, independent=True).data["doubts"]
    assert any("not stable" in doubt and "801–1,000" in doubt for doubt in doubts)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("samples", "p"),
    [([0.1], 1), (np.zeros(50), np.inf), (np.round(GRID), 2), (GRID * 1e-9 + 0.9 - 8e-10, 1)],
    ids=["one", "constant", "two values", "tiny"],
)
def test_awkward_samples_still_render(samples, p):
    document = event_report(BELOW, samples, p=p)
    assert document.html().count("<img") == len(figures(document)) >= 4
    assert json.loads(document.json())["radius"] > 0


def held_out(risk, label="all"):
    return HeldOutRisk(label, risk, risk - 0.02, risk + 0.02)


def constraint(name="line", **changes):
    folds = (held_out(0.08, "first"), held_out(0.12, "second"))
    advice = ModelAdvice(
        name=name, radius=0.002, exponent=1, n=1000, sample_count=1000, risk=0.125,
        confidence=0.95, boundary_density=1, held_out=held_out(0.1), objective=110,
        verdict=Verdict.CALIBRATED, used_radius=0.002, cost=0, by_fold=folds, by_row=(),
        doubts=("It drifts.",), negligible=False,
    )  # fmt: skip
    frontier = (
        FrontierPoint(0.001, 100, held_out(0.15), False),
        FrontierPoint(0.002, 110, held_out(0.1), True),
        FrontierPoint(0.004, None, None, False),
    )
    ball, advice = Wasserstein(radius=0.002), replace(advice, **changes)
    return ConstraintStudy(name, 0.125, ball, as_samples(GRID), BELOW, 0.125, 0.1, advice, frontier)


def study(*constraints):
    return Study("optimal", "", "refine", False, 110, 110, 0, constraints)


def test_the_verdict_gives_radius_rule_risk_and_cost():
    document = study_report(study(constraint()))
    verdict = words(replace(document, sections=[section(document, "Verdict")]))
    for phrase in ("radius of 0.002", "2 × n^-1", "fail 10%", "at most 12%", "10 (10%) worse"):
        assert phrase in verdict
    assert "not proved" in words(document) and "! It drifts." in words(document)
    frontier = figures(document)["Cost against risk"].series[0]
    assert (frontier.x, frontier.y) == ((100, 110), (0.15, 0.1))
    page = document.html()
    assert page.count("<img") == 7 and "<i>n</i><sup>−1</sup>" in page
    found = json.loads(document.json())
    assert (found["radius"], found["constraints"][0]["advice"]["constant"]) == (0.002, 2)


def test_a_radius_that_is_too_small_is_a_warning():
    document = study_report(study(constraint(verdict=Verdict.TOO_SMALL, cost=22, objective=132)))
    lead = section(document, "Verdict").blocks[0]
    assert lead.tone == "warning" and "too small" in lead.text
    assert "132, which is 22 (20%) worse" in words(document)


def test_an_unchecked_radius_promises_nothing():
    text = words(study_report(study(replace(constraint(), advice=None, frontier=()))))
    assert "not been checked" in text and "none of this in doubt" not in text


def test_many_constraints_are_all_listed_and_the_unsafe_one_is_plotted():
    many = [constraint(f"c{k}") for k in range(199)] + [
        constraint("bad", verdict=Verdict.TOO_SMALL)
    ]
    document = study_report(study(*many))
    titles = [section.title for section in document.sections if not section.is_first_page]
    assert len(titles) == MAX_DETAILED + 2 and "Evidence on “bad”" in titles
    assert len(document.data["constraints"]) == 200 and "c198" in words(document)
    assert words(document).count("It drifts.") == 2  # On the first page, and at the end.


def test_without_a_decision_the_report_says_why():
    empty = ConstraintStudy("line", 0.1, Wasserstein(), as_samples(GRID), None, None, None)
    document = study_report(
        Study("infeasible", "Try 0.2.", "cvar", False, None, None, None, (empty,))
    )
    assert "“infeasible”. Try 0.2." in document.html()
    assert json.loads(document.json())["radius"] is None
