"""`reformulate` gives a plain model with the oracle's optimum, for the user's own solver."""

from math import inf

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle import convex
from oracle.generate import KINDS, plain_model
from oracle.native import PyomoModel
from pytest import approx
from solving.toys import TOY_ANSWERS, toy, toy_answer, toy_with_empty_row

from ccopt import CcoptError

ORACLES = {
    "cvar": convex.cvar_optimum,
    "bonferroni": convex.bonferroni_optimum,
    "exact": convex.enumerated_optimum,
}


@pytest.mark.parametrize("method", ORACLES)
@pytest.mark.parametrize(("p", "radius", "exact", "cvar"), TOY_ANSWERS)
def test_reformulated_toy(build, method, p, radius, exact, cvar):
    built = build(toy_with_empty_row(p=p, radius=radius))
    assert built.solve_plain(built.reformulate(method)) == approx(toy_answer(method, exact, cvar))


@pytest.mark.parametrize("method", ORACLES)
@pytest.mark.parametrize(
    ("kind", "p", "norm"), [(KINDS[1], 1, 2), (KINDS[2], 1, 1), (KINDS[3], inf, inf)]
)
def test_reformulation_has_the_oracles_optimum(build, method, kind, p, norm):
    model = plain_model(2, kind, p=p, norm=norm).with_chances(
        weights=np.array([1, 2, 1, 3, 1, 1, 1]) / 10, scale=np.array([2.0, 0.5])
    )
    built = build(model)
    assert built.solve_plain(built.reformulate(method)) == approx(ORACLES[method](model), abs=1e-5)


def test_reformulation_shares_the_variables_and_leaves_the_model_whole(build):
    built = build(toy())
    built.solve_plain(built.reformulate("cvar"))
    assert built.decision() == approx([9.75])
    assert built.solve(method="exact").objective == approx(9.5)


@pytest.mark.parametrize("method", ORACLES)
def test_pyomo_transformation_works_in_place(method):
    model = plain_model(2, KINDS[1])
    built = PyomoModel(model)
    pyo.TransformationFactory("ccopt.reformulate").apply_to(built.model, method=method)
    assert built.solve_plain(built.model) == approx(ORACLES[method](model), abs=1e-5)


def test_missing_big_m_names_the_variable(sketch):
    xi = sketch.uncertain(np.random.default_rng(0).normal(size=(10, 2)))
    loose, level = sketch.variable("loose"), sketch.variable("level")
    sketch.chance([loose * xi[0] + xi[1] <= level], norm=1)
    sketch.minimise(level - loose)
    with pytest.raises(CcoptError, match="loose"):
        sketch.reformulate("exact")


def test_exact_is_refused_where_no_mip_exists(build):
    with pytest.raises(CcoptError, match=r"cvar|solve"):
        build(plain_model(0, KINDS[3], p=2)).reformulate("exact")


def test_refine_has_no_reformulation(build):
    with pytest.raises(CcoptError, match="cvar"):
        build(toy()).reformulate("refine")


def test_radius_must_be_a_number(build):
    with pytest.raises(CcoptError, match="radius"):
        build(toy(radius="auto")).reformulate("cvar")
