"""The oracle is held to answers derived by hand, and must catch claims that are wrong."""

from dataclasses import replace

import numpy as np
import pytest
from oracle import convex, judge
from oracle.certificate import certifies
from oracle.description import Units
from oracle.generate import KINDS, Case, plain_model
from oracle.search import is_unbounded, search
from solving.toys import TOY_ANSWERS, toy, toy_with_idle_generator


@pytest.mark.parametrize(("p", "radius", "exact", "cvar"), TOY_ANSWERS)
def test_oracle_knows_the_toy(p, radius, exact, cvar):
    model = toy(p=p, radius=radius)
    assert certifies(model, np.array([exact]))
    assert not certifies(model, np.array([exact - 1e-5]))
    assert search(model)[0] == pytest.approx(exact, abs=1e-5)
    assert convex.cvar_optimum(model) == pytest.approx(cvar)
    assert convex.bonferroni_optimum(model) == pytest.approx(exact)


def test_certificate_is_on_the_radius_not_the_risk():
    assert not certifies(toy(p=2, radius=1e-6), np.array([8.1]))


def test_certificate_reads_solver_noise_as_an_idle_row():
    assert certifies(toy_with_idle_generator(), np.array([9.5, 1e-12, -1e-13]))
    assert not certifies(toy_with_idle_generator(), np.array([9.5, 1e-6, 0]))


@pytest.mark.parametrize(
    ("kind", "p"), [(KINDS[1], 1), (KINDS[2], 1), (KINDS[1], np.inf), (KINDS[3], np.inf)]
)
def test_search_agrees_with_enumeration(kind, p):
    model = plain_model(0, kind, p=p)
    optimum = convex.enumerated_optimum(model)
    assert optimum - 1e-6 <= model.objective(search(model)) <= optimum + 1e-3


def test_search_recognises_infeasible_and_unbounded_models():
    assert search(toy(radius=0.5, upper=11)) is None
    assert is_unbounded(replace(toy(), cost=-np.ones(1)))
    assert not is_unbounded(toy())


@pytest.mark.parametrize(
    ("status", "x", "bound", "kind"),
    [
        ("feasible", 9.499, None, "uncertified decision"),
        ("feasible", 9.6, 9.501, "false bound"),
        ("optimal", 9.51, 9.51, "false optimal"),
        ("optimal", 9.5, 9.4, "optimal without a proof"),
        ("infeasible", None, None, "false infeasible"),
        ("unbounded", None, None, "false unbounded"),
        ("unknown", 9.5, None, "values do not match the status"),
        ("feasible", 9.6, None, "dearer than refine"),
    ],
)
def test_judge_catches_a_planted_fault(monkeypatch, status, x, bound, kind):
    def ask(case, method):
        if method == "exact":
            return judge.Answer(status, None if x is None else np.array([x]), x, bound, "")
        right = 9.75 if method == "cvar" else 9.5
        return judge.Answer("optimal", np.array([right]), right, right, "")

    monkeypatch.setattr(judge, "ask", ask)
    _, findings = judge.judge(Case(toy(), Units(), "cvxpy", named_solver=False))
    assert {finding.method for finding in findings} == {"exact"}
    assert kind in {finding.kind for finding in findings}
