"""Solving and reformulating Pyomo models, against answers derived by hand."""

import gc
import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import differentiate
from pyomo.gdp import Disjunction

from ccopt import CcoptWarning, InputError, ModelError, SolverError, Wasserstein
from ccopt.pyomo import ChanceConstraint, Expectation, Uncertain, reformulate, solve
from ccopt.pyomo.lowering import lower
from ccopt.pyomo.named import NamedSolver
from ccopt.solvers.interface import Ending, Request

SAMPLES = np.arange(1.0, 11.0)
BALL = Wasserstein(radius=0.05)
LEVEL = {"cvar": 9.75, "bonferroni": 9.5, "refine": 9.5, "exact": 9.5}  # The least x >= ξ.


def toy(row=lambda m: m.xi <= m.x):
    m = pyo.ConcreteModel()
    m.xi, m.x, m.y = Uncertain(SAMPLES), pyo.Var(bounds=(0, 100)), pyo.Var(bounds=(-50, 50))
    m.cost = pyo.Objective(expr=m.x)
    m.cc = ChanceConstraint(row(m), risk=0.2, ball=BALL)
    return m


def text_of(m):
    return [(c.name, c.active) for c in m.component_objects()], m.x.value


@pytest.mark.parametrize("solver", [None, "highs", "appsi_highs"])
@pytest.mark.parametrize("method", LEVEL)
def test_toy(method, solver):
    m = toy()
    components, _ = text_of(m)
    result = solve(m, method=method, solver=solver)
    assert result.objective == pytest.approx(LEVEL[method])
    assert text_of(m) == (components, pytest.approx(LEVEL[method]))
    assert result[m.cc].worst_case_risk <= 0.2 + 1e-9
    assert (m.x.stale, m.y.stale, m.y.value) == (False, True, None)


def test_results_by_index():
    m = toy()
    m.z = pyo.Var([1, 2])
    m.cost.expr += m.z[1] + m.z[2]
    m.each = ChanceConstraint(
        [1, 2], rule=lambda m, j: m.xi <= m.z[j], risk={1: 0.2, 2: 0.1}, ball=BALL
    )
    result = solve(m, method="exact")
    assert [m.z[1].value, m.z[2].value] == pytest.approx([9.5, 10.5])
    assert {j: part.risk for j, part in result[m.each].items()} == {1: 0.2, 2: 0.1}
    assert result[m.each[2]].name == "each[2]"


def test_a_second_solve_sees_changes():
    m = toy()
    m.rate = pyo.Param(initialize=1, mutable=True)
    m.y.fix(0)
    m.cc = [m.rate * m.xi + m.y <= m.x]
    assert solve(m).objective == pytest.approx(9.5)
    m.rate = 2
    m.y.fix(3)
    assert solve(m).objective == pytest.approx(22)
    m.x.fix()
    assert solve(m).objective == pytest.approx(22)
    m.x.fix(21)
    assert solve(m).status == "infeasible"


# Each has x >= 9.5 and a least y.
CONES = {
    "square": (lambda m: m.x**2 <= m.y * 10, 9.025),
    "cone": (lambda m: m.x**2 + 9 <= m.y**2, math.hypot(9.5, 3)),
    "shifted cone": (
        lambda m: (m.x - 1) ** 2 + 9 <= (2 * m.y + 1) ** 2,
        (math.hypot(8.5, 3) - 1) / 2,
    ),
    "root": (lambda m: pyo.sqrt(m.x**2 + 9) <= m.y, math.hypot(9.5, 3)),
    "rotated": (lambda m: m.x**2 <= 2 * m.y * m.z, 9.5**2 / 8),
    "shifted rotated": (lambda m: m.x * m.x <= (m.y + 1) * m.z, 9.5**2 / 4 - 1),
    "hyperbola": (lambda m: m.y * m.z >= 10, 2.5),
    "mean": (lambda m: m.x <= pyo.sqrt(m.y * m.z), 9.5**2 / 4),
    "concave root": (lambda m: m.x <= 2 * pyo.sqrt(m.y), 9.5**2 / 4),
    "ratio": (lambda m: m.x**2 / m.z <= m.y, 9.5**2 / 4),
    "reciprocal": (lambda m: 10 / m.y <= m.z, 2.5),
    "ball": (lambda m: (m.x - 6.5) ** 2 + (m.y - 10) ** 2 <= 25, 6),
    "ranged ball": (lambda m: (0, (m.x - 6.5) ** 2 + (m.y - 10) ** 2, 25), 6),
    "ranged abs": (lambda m: (-1, abs(m.y - 10), 4), 6),
    "ball from below": (lambda m: -((m.x - 6.5) ** 2) - (m.y - 10) ** 2 >= -25, 6),
    "abs": (lambda m: abs(m.x - 2) <= m.y, 7.5),
}


@pytest.mark.parametrize(("row", "least"), CONES.values(), ids=CONES)
def test_conic_constraints_and_their_duals(row, least):
    m = toy()
    m.y.setlb(0)
    m.z, m.dual = pyo.Var(bounds=(0, 4)), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    m.cone, m.cost.expr = pyo.Constraint(expr=row(m)), m.y
    assert solve(m, method="bonferroni").objective == pytest.approx(least, rel=1e-5)
    # Only y has a cost, and it is off its bounds: the dual times the row's slope in y is that cost.
    slope = differentiate(m.cone.body, wrt=m.y)
    assert m.dual[m.cone] * slope == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("floor", [lambda m: 3 * m.y >= 1, lambda m: 2 * m.z - m.y <= 1])
def test_a_linear_constraint_may_give_a_cone_its_sign(floor):
    m = toy()
    m.z = pyo.Var(bounds=(None, 0))
    m.cone = pyo.Constraint(expr=m.x**2 + 9 <= (m.y - 2 * m.z + 1) ** 2)
    m.cost = m.y - 2 * m.z
    with pytest.raises(ModelError, match="lower bound of 0"):
        solve(m)
    m.floor = pyo.Constraint(expr=floor(m))
    assert solve(m).objective == pytest.approx(math.hypot(9.5, 3) - 1, rel=1e-5)


@pytest.mark.parametrize("solver", [None, "highs", "appsi_highs"])
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_duals_are_those_of_pyomo(sense, solver):
    def model():
        m = toy()
        m.z, m.w = pyo.Var(), pyo.Var(bounds=(1, 2))
        m.cost.set_value(int(sense) * (2 * m.x + 3 * m.y - m.z + 5 * m.w))
        m.cost.sense = sense
        m.floor = pyo.Constraint(expr=m.y + m.x / 4 >= 4)
        m.cap = pyo.Constraint(expr=(-9, m.z - m.y, 3))
        m.loose = pyo.Constraint(expr=m.x <= 90 + m.y)
        m.dual, m.rc = (pyo.Suffix(direction=pyo.Suffix.IMPORT) for _ in range(2))
        return m

    m, plain = model(), model()
    plain.del_component(plain.cc)
    plain.cc = pyo.Constraint(expr=plain.x >= 9.75)
    pyo.SolverFactory("highs").solve(plain)
    solve(m, method="cvar", solver=solver)
    for suffix in ("dual", "rc"):
        ours, theirs = ({k.name: v for k, v in n.component(suffix).items()} for n in (m, plain))
        assert ours == pytest.approx(theirs, abs=1e-7)


@pytest.mark.parametrize("solver", [None, "highs"])
def test_quadratic_cost_with_integers(solver):
    m = toy()
    m.x.domain = pyo.Integers
    m.cost = (m.x - 3) ** 2 + (m.y - m.x) ** 2
    assert solve(m, method="exact", solver=solver).objective == pytest.approx(49, rel=1e-4)
    assert m.x.value == 10


def test_a_slack_convex_term_does_not_count_as_risk():
    m = toy(lambda m: m.xi + m.y**2 <= m.x)
    m.x.setlb(30)
    m.y.bounds = (1, 1)
    result = solve(m, method="cvar")
    assert result[m.cc].worst_case_risk == pytest.approx(0.05 / 19)


@pytest.mark.parametrize(("status", "limit"), [("infeasible", 9), ("unbounded", None)])
def test_a_model_without_an_optimum_keeps_its_values_as_stale(status, limit):
    m = toy()
    solve(m)
    assert not m.x.stale
    m.x.setub(limit)
    m.cost = -m.x
    assert solve(m).status == status
    assert m.x.value == pytest.approx(9.5) and m.x.stale


def test_no_earlier_answer_outlives_an_unknown_status():
    m = toy()
    m.dual, m.rc = (pyo.Suffix(direction=pyo.Suffix.IMPORT) for _ in range(2))
    m.surplus = Expectation(m.x - m.xi)
    m.y.fix(3)
    earlier = solve(m)
    assert m.dual and m.rc and m.surplus.value == pytest.approx(9.5 - 5.5)
    m.x.setub(100)
    m.cost = -m.x
    assert solve(m, time_limit=1e-9).status == "unknown"
    assert (m.x.value, m.surplus.value, len(m.dual), len(m.rc)) == (None, None, 0, 0)
    with pytest.raises(ModelError, match="no event yet"):
        m.cc.event()
    assert m.y.value == 3 and earlier[m.cc].event.b == pytest.approx([9.5])


def test_unused_columns_warn():
    m = toy()
    m.wide = Uncertain(np.arange(200.0).reshape(10, 20) / 100)
    m.cc = [m.wide[j] <= m.x for j in range(10)]
    with pytest.warns(CcoptWarning, match="wide has 10 samples of 20 columns"):
        solve(m, method="cvar")


def test_bad_solvers():
    with pytest.raises(SolverError, match="cannot find the solver 'nothing'"):
        solve(toy(), solver="nothing")
    with pytest.raises(InputError, match="SolverFactory name"):
        solve(toy(), solver=pyo.SolverFactory("highs"))


@pytest.mark.parametrize("name", ["highs", "appsi_highs"])
def test_named_solver_endings(name):
    solver = pickle.loads(pickle.dumps(NamedSolver(name, {})))

    def run(domain, low, high=1, cost=1):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(domain=domain)
        m.cost, m.floor = pyo.Objective(expr=cost * m.x + 7), pyo.Constraint(expr=2 * m.x >= low)
        m.cap = pyo.Constraint(expr=0 * m.x <= high)
        return solver.solve(lower(m).program.host, Request(seconds=30, gap=0))

    assert run(pyo.Reals, 3).duals.rows.tolist() == [0.5, 0]
    assert run(pyo.Reals, 3, cost=0).ending is Ending.OPTIMAL
    assert (run(pyo.Integers, 3).x.tolist(), run(pyo.Integers, 3).bound) == ([2], 9)
    assert run(pyo.Reals, 3, high=-1).ending is Ending.INFEASIBLE
    assert run(pyo.Binary, 3).ending is Ending.INFEASIBLE
    assert run(pyo.Reals, 3, cost=-1).ending is Ending.UNBOUNDED


def in_place(m, method):
    pyo.TransformationFactory("ccopt.reformulate").apply_to(m, method=method)
    return m


@pytest.mark.parametrize("replace", [reformulate, in_place])
@pytest.mark.parametrize("method", ["cvar", "bonferroni", "exact"])
def test_reformulations_solve_with_highs(method, replace):
    m = toy(lambda m: m.xi + abs(m.y - 1) <= m.x)
    m.floor = pyo.Constraint(expr=m.y >= 3)
    pyo.SolverFactory("highs").solve(replace(m, method=method))
    assert m.x.value == pytest.approx(LEVEL[method] + 2)
    assert m.cc.event().b == pytest.approx([LEVEL[method]])


def test_a_dual_suffix_does_not_break_the_integer_reformulation():
    m = toy(lambda m: [m.xi <= m.x, m.y <= m.xi])
    m.cost, m.dual = m.x - m.y, pyo.Suffix(direction=pyo.Suffix.IMPORT)
    pyo.SolverFactory("highs").solve(reformulate(m, method="exact"))
    assert m.cost() == pytest.approx(solve(m, method="exact").objective, rel=1e-4)
    assert isinstance(m.dual, pyo.Suffix)


def test_reformulate_shares_variables_and_changes_nothing(tmp_path):
    m = toy()
    m.b = pyo.Block([1])
    m.b[1].z, m.price = pyo.Var([1, 2]), pyo.Param(initialize=1, mutable=True)
    m.curve = pyo.Constraint(expr=pyo.sin(m.b[1].z[1]) * m.y >= m.price)
    before = text_of(m)
    plain = reformulate(m, method="exact")
    assert text_of(m) == before
    assert plain.x is m.x and plain.b[1].z[2] is m.b[1].z[2] and plain.price is m.price
    assert plain.component("cc") is None
    del m
    gc.collect()
    plain.write(str(tmp_path / "plain.nl"), io_options={"symbolic_solver_labels": True})
    assert "b[1].z[1]" in (tmp_path / "plain.col").read_text().split()
    for copy in (plain.clone(), pickle.loads(pickle.dumps(plain))):
        copy.curve.deactivate()
        pyo.SolverFactory("highs").solve(copy)
        assert copy.x.value == pytest.approx(9.5)


def test_emitted_cones_have_the_same_optimum():
    rng = np.random.default_rng(0)
    m = pyo.ConcreteModel()
    m.r, m.level = Uncertain(rng.normal(1, 0.1, (30, 3))), pyo.Var()
    m.x = pyo.Var(range(3), domain=pyo.NonNegativeReals)
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.gain = pyo.Objective(expr=m.level, sense=pyo.maximize)
    m.cc = ChanceConstraint(m.r @ m.x >= m.level + m.x[0] ** 2, risk=0.2, ball=Wasserstein(0.01))
    expected = solve(m, method="cvar").objective
    assert solve(reformulate(m, method="cvar")).objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("replace", [reformulate, in_place])
def test_refused_reformulations_change_nothing(replace):
    m = toy()
    m.stray = pyo.Constraint(expr=pyo.sin(m.x) * m.y <= m.xi)
    before = text_of(m)
    with pytest.raises(ModelError, match="xi appears in the constraint stray"):
        replace(m, method="cvar")
    assert text_of(m) == before
    m.del_component(m.stray)
    before = text_of(m)
    with pytest.raises(InputError, match="refine"):
        replace(m, method="refine")
    m.cc.ball = Wasserstein()
    with pytest.raises(InputError, match="numeric radius"):
        replace(m, method="cvar")
    assert text_of(m) == before


def test_disjunctions():
    m = toy()
    m.either = Disjunction(expr=[[m.x <= 5], [m.x >= 12]])
    with pytest.raises(ModelError, match=r"gdp\.bigm"):
        solve(m)
    plain = reformulate(m, method="cvar")
    pyo.TransformationFactory("gdp.bigm").apply_to(plain)
    pyo.SolverFactory("highs").solve(plain)
    assert m.x.value == pytest.approx(12)
    m.either.disjuncts[0].cc = ChanceConstraint(m.xi <= m.y, risk=0.2, ball=BALL)
    with pytest.raises(ModelError, match="within a disjunct"):
        reformulate(m, method="cvar")
    m.either.disjuncts[0].cc.deactivate()
    pyo.TransformationFactory("gdp.bigm").apply_to(m)
    assert solve(m).objective == pytest.approx(12)
