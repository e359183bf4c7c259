"""Models that change after a chance constraint was built."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.dae import ContinuousSet

from ccopt import ModelError, Wasserstein
from ccopt.pyomo import ChanceConstraint, Uncertain, reformulate, solve

DATA = np.arange(1.0, 21)
OPTIONS = {"risk": 0.1, "ball": Wasserstein(0)}
USES = pytest.mark.parametrize(
    "use", [solve, lambda m: reformulate(m, method="cvar"), lambda m: m.cc.event()]
)


def over_time():
    m = pyo.ConcreteModel()
    m.t = ContinuousSet(bounds=(0, 1))
    m.z, m.xi = pyo.Var(m.t, bounds=(0, 99), initialize=0), Uncertain(DATA)
    return m


def discretised(m):
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=4)
    m.cost = pyo.Objective(expr=sum(m.z.values()))
    return m


def decision(m):
    solve(m, method="exact")
    return [m.z[t].value for t in m.t]


@pytest.mark.parametrize("copy", [lambda m: m, lambda m: m.clone()])
def test_discretising_completes_a_rule(copy):
    def rule(m, t):
        return ChanceConstraint.Skip if t in (0, 0.5, 1) else m.xi * t <= m.z[t]

    m = over_time()
    m.cc = ChanceConstraint(m.t, rule=rule, **OPTIONS)
    assert decision(discretised(copy(m))) == pytest.approx([0, 4.5, 0, 13.5, 0], abs=1e-5)


def test_discretising_completes_blocks_and_keeps_a_final_condition():
    def rule(block, t):
        block.cc = ChanceConstraint(block.model().xi * t <= block.model().z[t], **OPTIONS)

    m = over_time()
    m.step = pyo.Block(m.t, rule=rule)
    m.final = ChanceConstraint(2 * m.xi <= m.z[1], **OPTIONS)
    assert decision(discretised(m)) == pytest.approx([0, 4.5, 9, 13.5, 36], abs=1e-5)


@USES
def test_a_pickled_rule_cannot_be_completed(use):
    m = over_time()
    m.cc = ChanceConstraint(m.t, rule=lambda m, t: m.xi <= m.z[t], **OPTIONS)
    with pytest.raises(ModelError, match=r"cc has no rows for the index 0\.25 and 2 more"):
        use(discretised(pickle.loads(pickle.dumps(m))))


@USES
@pytest.mark.parametrize("by_rule", [False, True])
def test_joint_rows_over_the_points_of_before(use, by_rule):
    def rows(m):
        return [m.xi <= m.z[t] for t in m.t]

    m = over_time()
    m.cc = ChanceConstraint(**({"rule": rows} if by_rule else {"rows": rows(m)}), **OPTIONS)
    with pytest.raises(ModelError, match=r"when t had 2 points.*Declare cc after discretising"):
        use(discretised(m))
    m.del_component(m.cc)
    m.cc = ChanceConstraint(rows(m), **OPTIONS)
    assert decision(m) == pytest.approx([18] * 5, abs=1e-5)


@USES
@pytest.mark.parametrize("start", [[], [1]])
def test_any_set_that_grows(use, start):
    m = pyo.ConcreteModel()
    m.t, m.xi = pyo.Set(initialize=start, dimen=1), Uncertain(DATA)
    m.z = pyo.Var([1, 2], bounds=(0, 99), initialize=0)
    m.cost = pyo.Objective(expr=m.z[1] + m.z[2])
    m.cc = ChanceConstraint(m.t, rule=lambda m, t: m.xi * t <= m.z[t], **OPTIONS)
    m.t.add(2)
    with pytest.raises(ModelError, match=r"cc has no rows for the index 2.*cc\.to_dense_data\(\)"):
        use(m)
    m.cc.to_dense_data()
    assert decision(m)[-1] == pytest.approx(36, abs=1e-5)
    m.t.add(3)
    m.cc.deactivate()
    m.del_component(m.cc)


@USES
@pytest.mark.parametrize("data", [DATA, DATA[:, None]])
@pytest.mark.parametrize("change", ["deleted", "replaced", "foreign", "block deleted"])
def test_an_uncertain_that_is_not_on_the_model(use, data, change):
    def declare(xi):
        m.cc = ChanceConstraint((xi[0] if xi.is_indexed() else xi) <= m.x, **OPTIONS)

    m, other = pyo.ConcreteModel(), pyo.ConcreteModel()
    m.x, m.part = pyo.Var(initialize=0), pyo.Block()
    m.cost = pyo.Objective(expr=m.x)
    owner = other if change == "foreign" else m.part
    owner.xi = Uncertain(data)
    declare(owner.xi)
    if change == "block deleted":
        m.del_component(m.part)
    elif change != "foreign":
        owner.del_component(owner.xi)
    if change == "replaced":
        owner.xi = Uncertain(data + 100)
    with pytest.raises(ModelError, match=r"cc mentions .* not on its model.*declare it again"):
        use(m)
    m.del_component(m.cc)
    m.new = Uncertain(data + 100)
    declare(m.new)
    assert solve(m, method="exact").objective == pytest.approx(118)
