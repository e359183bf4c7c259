"""A reformulated model is right after a change, or refuses to solve."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest

from ccopt import ModelError, Wasserstein
from ccopt.pyomo import ChanceConstraint, Expectation, Uncertain, reformulate

FORMS = pytest.mark.parametrize("in_place", [False, True])


def plain_of(m, method, in_place):
    if not in_place:
        return reformulate(m, method=method)
    pyo.TransformationFactory("ccopt.reformulate").apply_to(m, method=method)
    return m


def optimum(plain, solver=None):
    (solver or pyo.SolverFactory("highs")).solve(plain)
    return pyo.value(next(plain.component_data_objects(pyo.Objective, active=True)))


def reserve():
    m = pyo.ConcreteModel()
    m.xi, m.x, m.y = Uncertain(np.arange(1.0, 11)), pyo.Var(bounds=(0, 100)), pyo.Var()
    m.k = pyo.Var(["factor", "limit", "risk", "loss", "other"], initialize=1)
    m.k.fix()
    m.k["risk"].fix(0.2)
    m.extra = pyo.Expression(expr=2)
    row = m.k["factor"] * m.xi + m.extra <= m.x + m.k["limit"]
    m.cc = ChanceConstraint(row, risk=m.k["risk"], ball=Wasserstein(0))
    m.floor = pyo.Constraint(expr=m.y >= m.k["other"] * m.k["factor"])
    m.cost = pyo.Objective(expr=m.x + m.y + Expectation(m.k["loss"] * m.xi))
    return m


@FORMS
@pytest.mark.parametrize("name", ["factor", "limit", "risk", "loss"])
def test_a_fixed_variable_that_was_built_in_is_guarded(name, in_place):
    m = reserve()
    plain, k = plain_of(m, "cvar", in_place), m.k[name]
    old = k.value
    for change in (lambda: k.fix(0.5), k.unfix):
        change()
        with pytest.raises(ModelError, match=rf"fixed variable k\[{name}\] has changed"):
            optimum(plain)
        k.fix(old)
    m.k["other"].fix(4)
    assert optimum(plain) == pytest.approx((9.5 + 2 - 1) + 4 + 5.5)


@pytest.mark.parametrize("name", ["highs", "appsi_highs"])
def test_a_solver_that_keeps_the_model_is_stopped_too(name):
    m, solver = reserve(), pyo.SolverFactory(name)
    plain = reformulate(m, method="cvar")
    assert optimum(plain, solver) == pytest.approx(17)
    m.k["factor"].fix(3)
    with pytest.raises(ModelError, match="reformulate"):
        optimum(plain, solver)


@FORMS
def test_a_named_expression_is_guarded(in_place):
    plain = plain_of(reserve(), "cvar", in_place)
    plain.extra.set_value(3)
    with pytest.raises(ModelError, match="Expression extra has changed"):
        optimum(plain)


SAMPLES = np.array([[5.0, 5], [1, 2], [2, 1], [1, 1], [1, 1]])


def knapsack():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(SAMPLES), pyo.Var([0, 1], bounds=(0, None))
    m.top, m.room = (pyo.Param(initialize=1, mutable=True) for _ in range(2))
    m.on = pyo.Var(initialize=1)
    m.on.fix()
    m.x[0].setub(m.top)
    m.part = pyo.Block()
    m.part.cap = pyo.Constraint(expr=m.x[1] <= m.room * m.on)
    row = m.xi[0] * m.x[0] + m.xi[1] * m.x[1] <= 8
    m.cc = ChanceConstraint(row, risk=0.2, ball=Wasserstein(0))
    m.gain = pyo.Objective(expr=m.x[0] + m.x[1], sense=pyo.maximize)
    return m


@FORMS
@pytest.mark.parametrize(
    "loosen",
    [
        lambda m: m.x[0].setub(20),
        lambda m: m.x[0].setlb(None),
        lambda m: m.x[0].fix(2),
        lambda m: m.top.set_value(20),
        lambda m: m.room.set_value(20),
        lambda m: m.on.fix(20),
        lambda m: m.on.unfix(),
        lambda m: m.part.cap.set_value(0.1 * m.x[1] <= 1),
        lambda m: m.part.cap.deactivate(),
        lambda m: m.part.deactivate(),
        lambda m: m.part.del_component("cap"),
    ],
)
def test_what_big_ms_rest_on_may_not_be_loosened(loosen, in_place):
    m = knapsack()
    plain = plain_of(m, "exact", in_place)
    loosen(plain)
    with pytest.raises(ModelError, match="on which big-Ms rest"):
        optimum(plain)


@FORMS
@pytest.mark.parametrize(
    "tighten",
    [
        lambda m: m.top.set_value(0.5),
        lambda m: m.room.set_value(0.5),
        lambda m: m.x[1].fix(0.5),
        lambda m: m.part.cap.set_value(2 * m.x[1] <= 1),
        lambda m: (m.part.cap.deactivate(), m.x[1].setub(0.5)),
    ],
)
def test_it_may_be_tightened(tighten, in_place):
    m = knapsack()
    plain = plain_of(m, "exact", in_place)
    assert optimum(plain) == pytest.approx(2)
    tighten(plain)
    assert optimum(plain) == pytest.approx(1.5)


@pytest.mark.parametrize("copy", [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_a_guard_of_its_own(copy):
    m = plain_of(knapsack(), "exact", True)
    other = copy(m)
    m.room.set_value(20)
    assert optimum(other) == pytest.approx(2)
    other.room.set_value(20)
    with pytest.raises(ModelError, match=r"constraint part\.cap"):
        optimum(other)


def test_constant_rows_have_no_big_ms_from_bounds():
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(SAMPLES), pyo.Var([0, 1], bounds=(3, 9))
    m.cc = ChanceConstraint([m.xi[j] <= m.x[j] for j in m.x], risk=0.2, ball=Wasserstein(0))
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1])
    plain = reformulate(m, method="exact")
    m.x.setlb(None)
    assert optimum(plain) == pytest.approx(4)
