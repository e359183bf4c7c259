"""The oracle is held to answers derived by hand, and must catch claims that are wrong."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from oracle import convex, judge
from oracle.ambiguous import on_support
from oracle.certificate import certifies, distances, risks
from oracle.description import Measure, Units
from oracle.formulas import CVXPY, MAPS, NUMPY, PRODUCTS, SHAPE, Formula
from oracle.generate import KINDS, Case, plain_model
from oracle.search import is_unbounded, search
from oracle.support import Support, box_distances, worst_risk
from oracle.terms import ATOMS, Term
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
    _, findings = judge.judge(Case(toy(), Units(), "cvxpy"))
    assert {finding.method for finding in findings} == {"exact"}
    assert kind in {finding.kind for finding in findings}


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("seed", range(6))
def test_distances_on_a_support_agree_with_a_solver_and_with_bisection(seed, norm):
    rng, x = np.random.default_rng(seed), np.array([1.0, 0.5, 0.3])
    (chance,) = plain_model(seed, KINDS[2], norm=norm, radius=0.3).chances
    chance = on_support(rng, replace(chance, scale=np.array([0.5, 2])), polyhedral=seed % 2)
    (a,), (b,), support = chance.a0 + chance.a1 @ x, chance.b0 + chance.b1 @ x, chance.support
    (C, d), z, sample = support.faces, cp.Variable(2), cp.Parameter(2)
    move = cp.Minimize(cp.norm((z - sample) / chance.scale, norm))
    nearest, expected = cp.Problem(move, [a @ z >= b, C @ z <= d]), []
    for sample.value in chance.samples:
        expected.append(nearest.solve(solver=cp.CLARABEL))
    assert distances(chance, x[None])[0].clip(0) == pytest.approx(expected, abs=1e-6)
    if support.C is None:
        bisected = box_distances(chance.ball, support.lower, support.upper, [a], [b])
        assert risks(chance, x)[1] == pytest.approx(worst_risk(chance.ball, bisected))


@pytest.mark.parametrize(
    ("p", "risk", "radius", "top", "value"),
    [
        (1, 1, 0, np.inf, 5.5),
        (1, 0.15, 0, np.inf, 29 / 3),
        (2, 1, 0.5, np.inf, 6),
        (1, 0.2, 0.05, 10, 9.75),
        (1, 0.2, 0.5, 10, 10),
        (np.inf, 1, 1, 10, 6.4),
    ],
)
def test_measures_of_the_toy(p, risk, radius, top, value):
    support = Support(np.zeros(1), np.full(1, top))
    (loss,) = toy(p=p, risk=risk, radius=radius, support=support).chances
    assert Measure(loss).value(np.zeros(1)) == pytest.approx(value)


@pytest.mark.parametrize(
    ("value", "is_exact", "is_wrong"),
    [(6, True, False), (6.01, True, True), (6.01, False, False), (5.99, False, True)],
)
def test_judge_catches_a_planted_value_of_a_term(monkeypatch, value, is_exact, is_wrong):
    (loss,) = toy(risk=1, radius=0.5).chances
    model = replace(toy(upper=0), lower=np.zeros(1), chances=(), measures=(Measure(loss),))
    term = {"values": ((value, value),), "exact": (is_exact,)}
    answer = judge.Answer("feasible", np.zeros(1), value, None, "", **term)
    monkeypatch.setattr(judge, "ask", lambda case, method: answer)
    _, findings = judge.judge(Case(model, Units(), "cvxpy", methods=("refine",)))
    assert [f.kind for f in findings if f.is_fault] == ["wrong value of a term"] * is_wrong


def test_risks_of_the_toy():
    """At 9.5, sample 10 fails, and the radius just moves sample 9 by 0.5."""
    (chance,) = toy(p=1, radius=0.05).chances
    assert risks(chance, np.array([9.5])) == pytest.approx((0.1, 0.2))
    assert risks(chance, np.array([11.0])) == pytest.approx((0, 0.05))


@pytest.mark.parametrize(
    ("reported", "kind"),
    [
        ({"risks": ((0.0, 0.2),)}, "wrong empirical risk"),
        ({"risks": ((0.1, 0.199),)}, "wrong worst-case risk"),
        ({"validated": (0.2,)}, "wrong validated rate"),
    ],
)
def test_judge_catches_a_planted_risk(reported, kind):
    answer = judge.Answer("optimal", np.array([9.5]), 9.5, 9.5, "", **reported)
    assert [finding.kind for finding in judge.check_risks(toy(), "exact", answer)] == [kind]


@pytest.mark.parametrize("name", ATOMS)
def test_an_atom_has_one_value_in_every_spelling_and_unit(name):
    rng, atom = np.random.default_rng(0), ATOMS[name]
    term = Term(name, rng.uniform(0.1 if atom.positive else -2, 2, (3, 3)), rng.random(3), 1.5)
    for x in rng.random((4, 3)):
        expected = pytest.approx(term.value(x))
        assert term.in_cvxpy(cp.Constant(x)).value == expected
        if atom.pyomo:
            v = (term.matrix @ x + term.offset).tolist()
            assert pyo.value(term.spelled(atom.pyomo, v)) == expected
        if atom.degree:
            units = np.array([1e3, 1e-2, 10])
            assert term.converted(units, 7.0).value(x * units) / 7 == expected


@pytest.mark.parametrize("table", [MAPS, PRODUCTS], ids=["maps", "products"])
def test_affine_atoms_have_one_value_in_both_spellings(table):
    arrays = np.random.default_rng(0).normal(size=(1 + (table is PRODUCTS), *SHAPE))
    for name, spellings in table.items():
        written = spellings[CVXPY](*map(cp.Constant, arrays)).value
        assert np.ravel(written) == pytest.approx(np.ravel(spellings[NUMPY](*arrays))), name


@pytest.mark.parametrize("product", PRODUCTS)
def test_coefficients_reproduce_a_formula(product):
    rng = np.random.default_rng(0)
    y, z, margin, xi, x = (rng.normal(size=shape) for shape in [(6, 4), (9, 4), (1, 4), 6, 3])
    for name in MAPS:
        formula = Formula(product, (name,), y, z, margin)
        a0, a1, b0, b1 = formula.coefficients().values()
        assert (a0 + a1 @ x) @ xi - b0 - b1 @ x == pytest.approx(formula.excess(xi, x)), name
