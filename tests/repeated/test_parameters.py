"""Parameters are read at each solve. A reformulation keeps them live, or else guards them."""

import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import ccopt
import ccopt.cvxpy as cc
import ccopt.pyomo as cy
from ccopt.cvxpy.lowering import Lowering

CHANGES = [{"base": -3}, {"risk": 0.2}, {"radius": 0.5}, {"gain": 2}, {"price": 3}, {"price": 4}]
SAMPLES = np.random.default_rng(0).normal(size=(40, 2))


def test_each_solve_reads_every_parameter(stock):
    result = stock.solve()
    for change in CHANGES:
        stock.set(**change)
        result = stock.solve(start=result)
        assert result.objective == stock.optimum(stock.table(50))
    assert b"cvxpy" not in (pickled := pickle.dumps(result))
    assert b"pyomo" not in pickled


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"risk": 1.5}, "between 0 and 1"),
        ({"radius": -1}, "at least 0"),
        ({"risk": None}, "no value"),
    ],
)
def test_each_use_checks_risk_and_radius(stock, change, words):
    result = stock.solve()
    stock.set(**change)
    for use in (
        lambda: stock.solve(start=result),
        lambda: stock.front.reformulate(stock.model, method="cvar"),
        stock.chance.event,
    ):
        with pytest.raises(ccopt.InputError, match=words):
            use()


def test_fixed_decision_functions_read_the_radius(stock):
    stock.solve(method="exact")
    event, table, ball = stock.chance.event(), stock.table(50), stock.chance.ball
    first = ccopt.worst_case(event, table, ball)
    assert first.risk == pytest.approx(0.1, rel=1e-4)
    stock.set(radius=0.2)
    expected = ccopt.worst_case(event, table, ccopt.Wasserstein(0.2))
    assert ccopt.worst_case(event, table, ball).risk == expected.risk > 0.2
    assert ccopt.expand(event, table, ball).exact == pytest.approx(expected.regularizer)
    assert first.ball.radius == 0.01


def test_risk_and_radius_may_be_expressions_but_not_decisions():
    level, x, xi = cp.Parameter(), cp.Variable(), cc.Uncertain(SAMPLES[:, 0])
    chance = cc.ChanceConstraint(xi <= x, risk=1 - level, ball=ccopt.Wasserstein(level / 100))
    level.value = 0.9
    found = cc.solve(cp.Problem(cp.Minimize(x), [chance]))[chance]
    assert (found.risk, found.radius) == pytest.approx((0.1, 0.009))
    for wrong in (x, xi, cp.Parameter(2)):
        with pytest.raises(ccopt.InputError, match="must be a number"):
            cc.ChanceConstraint(xi <= x, risk=wrong)
        with pytest.raises(ccopt.InputError, match="must be a number"):
            ccopt.Wasserstein(wrong)


def test_risk_and_radius_by_index_may_be_set_later():
    m = pyo.ConcreteModel()
    m.J = pyo.Set(initialize=[0, 1])
    m.risk, m.radius = pyo.Param(m.J, mutable=True), pyo.Param(m.J, mutable=True)
    m.xi, m.x, ball = cy.Uncertain(SAMPLES), pyo.Var(m.J), ccopt.Wasserstein(m.radius)
    m.cc = cy.ChanceConstraint(m.J, rule=lambda m, j: m.xi[j] <= m.x[j], risk=m.risk, ball=ball)
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    with pytest.raises(ccopt.ModelError, match="no value"):
        cy.solve(m)
    m.risk.store_values({0: 0.1, 1: 0.2})
    m.radius.store_values({0: 0.3, 1: 0.4})
    assert [(c.risk, c.radius) for c in cy.solve(m)] == [(0.1, 0.3), (0.2, 0.4)]
    with pytest.raises(ccopt.InputError, match=r"radius\[index\]"):
        ccopt.worst_case(m.cc[0].event(), SAMPLES, m.cc.ball)


@pytest.mark.parametrize("method", ["cvar", "bonferroni"])
def test_a_reformulation_follows_its_limits(stock, method):
    plain = stock.front.reformulate(stock.model, method=method)
    for base in (1, 0, -7, 20):
        stock.set(base=base, price=2)
        assert stock.solve_plain(plain) == pytest.approx(stock.solve(method=method).objective)


@pytest.mark.parametrize(
    ("method", "name"), [("cvar", "gain"), ("cvar", "risk"), ("cvar", "radius"), ("exact", "base")]
)
def test_a_reformulation_guards_its_other_parameters(stock, method, name):
    plain = stock.front.reformulate(stock.model, method=method)
    assert stock.solve_plain(plain) == pytest.approx(stock.solve(method=method).objective)
    stock.set(**{name: 0.3})
    with pytest.raises(ccopt.ModelError, match=f"{name} has changed"):
        stock.solve_plain(plain)


def tracking(limit, aim):
    """Joint rows with products, a convex term, and a matrix of parameters in a nonlinear term."""
    x, xi = cp.Variable(2), cc.Uncertain(SAMPLES)
    rows = [
        np.array([[1, 2], [0, -1]]) @ (xi + limit[0] - x) <= 2 + cp.square(limit[1]),
        xi @ x / 9 + cp.norm1(x - aim) <= 60 + cp.sum(limit[:, 1]),
        cp.vstack([x, 2 * x]) + xi[0] <= 40 + limit,
    ]
    chance = cc.ChanceConstraint(rows, risk=0.1, ball=ccopt.Wasserstein(0.01, norm=1))
    return cp.Problem(cp.Minimize(cp.sum_squares(x - 9 * aim)), [chance])


@pytest.mark.parametrize("method", ["cvar", "bonferroni"])
def test_live_limits_equal_constants(method):
    random = np.random.default_rng(1)
    limit, aim = cp.Parameter((2, 2), value=np.zeros((2, 2))), cp.Parameter(2, value=[0, 0])
    problem, result = tracking(limit, aim), None
    plain = cc.reformulate(problem, method=method)
    assert plain.is_dpp()
    for _ in range(4):
        limit.value, aim.value = random.normal(size=(2, 2)), random.normal(size=2)
        expected = cc.solve(tracking(limit.value, aim.value), method=method).objective
        result = cc.solve(problem, method=method, start=result)
        assert result.objective == pytest.approx(expected, rel=1e-4, abs=1e-6)
        assert plain.solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_live_pyomo_limits_equal_a_fresh_solve():
    m = pyo.ConcreteModel()
    m.p, m.x = pyo.Param(range(2), mutable=True, initialize=0.0), pyo.Var(range(2), bounds=(-9, 9))
    m.xi, m.net = cy.Uncertain(SAMPLES), pyo.Expression(expr=m.x[0] - m.p[0] ** 2)
    rows = [
        (m.p[1] - 6, -(3 * (m.net + m.xi[0])) / 2, 8 + m.p[0]),
        m.xi[1] * m.x[1] / 9 + abs(m.x[0]) <= 9 + m.p[1],
    ]
    m.cc = cy.ChanceConstraint(rows, risk=0.1, ball=ccopt.Wasserstein(0.01, norm=1))
    m.cost = pyo.Objective(expr=-m.x[0] - m.x[1])
    plain, solver = cy.reformulate(m, method="cvar"), pyo.SolverFactory("highs")
    for values in [(0, 0), (1.5, -2), (-1, 1)]:
        m.p.store_values(dict(enumerate(values)))
        solver.solve(plain)
        assert pyo.value(plain.cost) == pytest.approx(cy.solve(m, method="cvar").objective, 1e-5)


def test_unchanged_parts_are_the_same_objects():
    limit, gain, cap = (cp.Parameter(value=1.0) for _ in range(3))
    x, xi = cp.Variable(2), cc.Uncertain(SAMPLES)
    chance = cc.ChanceConstraint(gain * xi @ x + cp.norm(x) <= limit, risk=0.1)
    lowering = Lowering(cp.Problem(cp.Maximize(cp.sum(x)), [chance, x <= cap]))

    def after(parameter):
        parameter.value += 1
        program = lowering.program()
        return program.host, program.chances[0].rows

    (first_host, _), (host, rows) = after(cap), after(cap)
    assert host.matrix is first_host.matrix
    xi.update(SAMPLES[:9])
    assert lowering.program().chances[0].rows is rows
    same_host, shifted = after(limit)
    assert (same_host, shifted.rhs_offset) == (host, [2])
    assert shifted.term_matrix is rows.term_matrix
    same_host, doubled = after(gain)
    assert same_host is host
    assert (doubled.term_matrix != 2 * rows.term_matrix).nnz == 0


@pytest.mark.parametrize("term", [lambda p, x: p * p * x, lambda p, x: cp.sqrt(p - x) + p * x])
def test_a_host_follows_its_parameters_whether_dpp_or_not(term):
    p, top, y = cp.Parameter(), cp.Parameter(), cp.Variable()
    x, xi, result = cp.Variable(bounds=[-9, top]), cc.Uncertain(SAMPLES[:, 0]), None
    chance = cc.ChanceConstraint(xi + x <= y, risk=0.1, ball=ccopt.Wasserstein(0))
    problem = cp.Problem(cp.Maximize(term(p, x) - y), [chance])
    for p.value, top.value in [(3, 1), (4, 1), (4, 5), (2, 0), (0.5, 0)]:
        result = cc.solve(problem, method="cvar", start=result)
        fresh = cc.solve(cp.Problem(problem.objective, [chance]), method="cvar")
        assert result.objective == pytest.approx(fresh.objective, rel=1e-4)


def test_the_advice_after_a_transformation_in_place_works(pyomo_stock):
    stock, m = pyomo_stock, pyomo_stock.model
    pyo.TransformationFactory("ccopt.reformulate").apply_to(m, method="cvar")
    stock.set(gain=2)
    with pytest.raises(ccopt.ModelError, match="delete its block ccopt"):
        stock.solve()
    m.del_component(m.ccopt)
    m.cc.activate()
    assert stock.solve_plain(cy.reformulate(m, method="cvar")) == stock.optimum(stock.table(50))


@pytest.mark.parametrize("by_parameter", [False, True])
def test_a_plain_problem_guards_the_bounds_behind_its_big_ms(by_parameter):
    top = cp.Parameter(2, value=np.ones(2))
    x = cp.Variable(2, bounds=[0, top if by_parameter else 1], name="x")
    xi = cc.Uncertain(np.array([[5.0, 5], [1, 2], [2, 1], [1, 1], [1, 1]]))
    limit = cc.ChanceConstraint([xi @ x <= 8], risk=0.2, ball=ccopt.Wasserstein(0))
    plain = cc.reformulate(cp.Problem(cp.Maximize(cp.sum(x)), [limit]), method="exact")
    top.value = np.full(2, 20.0)
    if not by_parameter:
        x.bounds = [np.zeros(2), top.value]
    with pytest.raises(ccopt.ModelError, match="has changed since `reformulate`"):
        plain.solve(solver="HIGHS")
