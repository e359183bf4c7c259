"""Seeded properties of tiny models, against brute force."""

import itertools
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from oracle import convex
from oracle.description import Units
from oracle.generate import KINDS, Case, plain_model
from oracle.judge import judge
from pytest import approx

MIP_CLASSES = [(KINDS[1], 1), (KINDS[1], inf), (KINDS[2], 1), (KINDS[2], inf), (KINDS[3], inf)]
# Where the optimum is proved, and so cannot depend on the path that a search takes.
PROVED = [("cvar", kind, 2) for kind in KINDS] + [("exact", *row) for row in MIP_CLASSES]


def optimum(build, model, method):
    result = build(model).solve(method=method, gap=1e-6)
    assert result.status == "optimal"
    return result.objective


@pytest.mark.parametrize(("kind", "p"), MIP_CLASSES)
@pytest.mark.parametrize("norm", [1, 2, inf])
def test_exact_matches_enumeration_where_cvar_is_dearer(build, kind, p, norm):
    model = plain_model(3, kind, p=p, norm=norm, radius=0.005)
    exact, cvar = convex.enumerated_optimum(model), convex.cvar_optimum(model)
    assert exact < cvar - 1e-3
    assert optimum(build, model, "exact") == approx(exact, abs=1e-5)
    assert optimum(build, model, "cvar") == approx(cvar, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("p", "radius"), [(1, 0), (1, 0.02), (1.5, 0.05), (2, 0.1), (inf, 0.2)])
def test_no_bound_exceeds_brute_force_and_no_decision_beats_it(front_end, kind, p, radius):
    model = plain_model(4 + (front_end == "pyomo"), kind, p=p, radius=radius)
    answers, findings = judge(Case(model, Units(), front_end))
    assert findings == []
    assert all(answer.decision is not None for answer in answers.values())


@pytest.mark.parametrize(("method", "kind", "p"), PROVED)
def test_cost_rises_with_the_radius(build, method, kind, p):
    models = [plain_model(6, kind, p=p, radius=radius) for radius in (0, 0.01, 0.1, 0.4)]
    costs = [optimum(build, model, method) for model in models]
    assert all(less < more for less, more in itertools.pairwise(costs))


@pytest.mark.parametrize(("method", "kind", "p"), PROVED)
def test_units_and_order_change_nothing(build, method, kind, p):
    model = plain_model(7, kind, p=p)
    (chance,), rng = model.chances, np.random.default_rng(0)
    shuffled = chance.with_samples(rng.permutation(7)).with_rows(np.arange(len(chance.b0))[::-1])
    expected = approx(optimum(build, model, method), abs=1e-5)
    assert optimum(build, replace(model, chances=(shuffled,)), method) == expected
    for factor in (1e-6, 1e6):
        units = Units(factor, np.array([1, 1, factor]), factor)
        assert optimum(build, units.convert(model), method) / factor == expected


@pytest.mark.parametrize("kind", KINDS[1:])
def test_refine_is_deterministic(build, kind):
    first, second = (build(plain_model(8, kind, p=2)) for _ in range(2))
    first.solve(method="refine")
    second.solve(method="refine")
    assert np.array_equal(first.decision(), second.decision())
