"""What happens when a solver, or one of ccopt's own readers, is wrong."""

import sys
import threading
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import ccopt
import ccopt.pyomo
from ccopt.cvxpy import ChanceConstraint, Uncertain, reformulate, solve
from ccopt.cvxpy.lowering import Lowering
from ccopt.methods.registry import METHODS
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clarabel import Clarabel

ONE_TO_TEN = np.arange(1.0, 11)


def program_of(problem):
    return Lowering(problem).program()


class Careless:
    """A solver that calls its answer optimal after `spoil` has changed the model."""

    def __init__(self, spoil):
        self._spoil = spoil

    def is_conic(self, integer):
        return True

    def solve(self, host, request):
        return Clarabel().solve(self._spoil(host), request)


def careless(solver, method="refine"):
    return Settings(METHODS[method], solvers=Solvers(solver))


def covering(x):
    return ChanceConstraint([Uncertain(ONE_TO_TEN) <= x], risk=0.2, ball=ccopt.Wasserstein(0.05))


@pytest.mark.parametrize(
    "limit", [lambda x, y: x + y <= 12, lambda x, y: cp.norm(y - np.arange(2)) <= 1]
)
def test_a_point_outside_the_host_is_no_decision(limit):
    def loosened(host):
        cones = host.cones and replace(host.cones, offset=1.01 * host.cones.offset)
        return replace(host, row_upper=host.row_upper + 0.01 * (host.row_upper > 0), cones=cones)

    x, y = cp.Variable(), cp.Variable()
    program = program_of(cp.Problem(cp.Minimize(x - y), [limit(x, y), covering(x)]))
    assert run(program, careless(Careless(lambda host: host))).status == "optimal"
    assert run(program, careless(Careless(loosened))).decision is None


@pytest.mark.parametrize(("method", "optimum"), [("refine", 9.5), ("bonferroni", 9.5)])
def test_a_near_miss_is_repaired(method, optimum):
    def loosened(host):
        return replace(host, row_lower=host.row_lower - 1e-7 * (host.row_lower < host.row_upper))

    x = cp.Variable()
    program = program_of(cp.Problem(cp.Minimize(x), [covering(x)]))
    decision = run(program, careless(Careless(loosened), method)).decision
    assert optimum <= decision.objective < optimum + 1e-4


def misread(monkeypatch, change):
    """Make a front end hand over another program than the model."""
    module = sys.modules["ccopt.frontend.solving"]
    real = module.solve_program
    monkeypatch.setattr(
        module, "solve_program", lambda program, *rest, **more: real(change(program), *rest, **more)
    )


def with_host(**changes):
    def change(program):
        fields = {name: how(getattr(program.host, name)) for name, how in changes.items()}
        return replace(program, host=replace(program.host, **fields))

    return change


def with_rows(**changes):
    return lambda program: program.map_chances(
        lambda c: replace(
            c, rows=replace(c.rows, **{k: f(getattr(c.rows, k)) for k, f in changes.items()})
        )
    )


MISREADINGS = {
    "limit": (with_host(row_upper=lambda b: b + 0.001), "breaks"),
    "integer": (with_host(integer=np.zeros_like), "the domain of z"),
    "chance limit": (with_rows(rhs_offset=lambda b: b + 0.5), "the chance constraint limit"),
    "chance coefficient": (with_rows(fixed=lambda a: 0.999 * a), "another value"),
}


def small_model(m):
    x, y, z = m.variable("x"), m.variable("y"), m.binary("z")
    m.require(z <= 0.5)
    m.require(y <= 3)
    m.chance([m.uncertain(ONE_TO_TEN) <= x])
    m.minimise(x - y - z)
    return x


@pytest.mark.parametrize(("change", "words"), MISREADINGS.values(), ids=MISREADINGS)
def test_a_misread_model_gets_no_decision(monkeypatch, sketch, front_end, change, words):
    x = small_model(sketch)
    assert sketch.solve().objective == approx(6.5)
    misread(monkeypatch, change)
    result = sketch.solve()
    assert (result.status, result.objective, result.bound, x.value) == ("unknown", None, None, None)
    assert words in result.message


@pytest.mark.parametrize("shift", [-1, 1])
def test_the_objective_is_the_users_own(monkeypatch, sketch, front_end, shift):
    small_model(sketch)
    misread(monkeypatch, with_host(offset=lambda offset: offset + shift))
    result = sketch.solve()
    assert (result.status, result.objective) == ("feasible", approx(6.5))
    assert result.bound is None or result.bound < 6.5


def test_reported_risks_are_those_of_a_slack_convex_term(sketch):
    w = sketch.variable("w", 400)
    limit = sketch.chance([sketch.uncertain(ONE_TO_TEN) <= sketch.sqrt(w)])
    sketch.minimise(w)
    assert sketch.solve()[limit].worst_case_risk == approx(0.05 / 10)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("dimension", [3, 120])
def test_only_proportional_norms_have_an_exact_form(norm, dimension):
    samples = np.random.default_rng(0).uniform(0.5, 1.5, (10, dimension))
    xi, x = Uncertain(samples), cp.Variable(dimension, bounds=[0.01, 1])
    t, ball = cp.Variable(2, bounds=[-500, 500]), ccopt.Wasserstein(0.05, norm=norm)

    def rows(second):
        limit = ChanceConstraint([xi @ x <= t[0], second <= t[1]], risk=0.2, ball=ball)
        return cp.Problem(cp.Minimize(cp.sum(t)), [limit])

    for second, ratio in (-3 * xi @ x, 3), (xi[::-1] @ x, 1):
        widths = program_of(rows(second)).chances[0].shared_norms
        assert widths[1] / widths[0] == approx(ratio)
        assert reformulate(rows(second), method="exact").is_mixed_integer()
    nearly = np.r_[np.ones(dimension - 1), 1 + 1e-7]
    for second in xi[:-1] @ x[:-1], xi @ cp.multiply(nearly, x):
        with pytest.raises(ccopt.ModelError, match="No exact"):
            reformulate(rows(second), method="exact")


def test_a_rotation_keeps_only_the_2_norm():
    xi, x = Uncertain(np.random.default_rng(0).normal(size=(10, 2))), cp.Variable(2)
    turned = np.array([[3.0, -4], [4, 3]]) @ x
    for norm in 1, 2, np.inf:
        ball = ccopt.Wasserstein(0.05, norm=norm)
        limit = ChanceConstraint([xi @ x <= 1, xi @ turned <= 1], risk=0.2, ball=ball)
        widths = program_of(cp.Problem(cp.Minimize(0), [limit])).chances[0].shared_norms
        assert widths[1] / widths[0] == approx(5) if norm == 2 else widths is None


def test_a_band_is_proved_through_its_shared_norm():
    xi = Uncertain(np.random.default_rng(1).normal(size=(12, 2)))
    x, width = cp.Variable(2, bounds=[0, 1]), cp.Variable(bounds=[0, 9])
    band = ChanceConstraint(
        [xi @ x <= width, -xi @ x <= width], risk=0.3, ball=ccopt.Wasserstein(0.1)
    )
    result = solve(cp.Problem(cp.Minimize(width), [cp.sum(x) == 1, band]), method="exact")
    assert result.status == "optimal"
    least = np.inf
    for share in np.linspace(0, 1, 2001):
        mix = np.array([share, 1 - share])
        worst = np.sort(np.abs(xi.samples.values @ mix))[::-1][:4]
        widths = np.linspace(0, 4, 4001)
        paid = np.maximum(widths[:, None] - worst, 0) @ np.array([1, 1, 1, 0.6]) / 12
        least = min(least, widths[paid >= 0.1 * np.linalg.norm(mix)][0])
    assert result.objective == approx(least, abs=2e-3)


@pytest.mark.parametrize("row", [lambda w: pyo.sqrt(w) >= -1, lambda w: abs(w**0.5) >= 0])
def test_a_root_keeps_its_domain_where_its_row_always_holds(row):
    m = pyo.ConcreteModel()
    m.w = pyo.Var(bounds=(-5, 5))
    m.root, m.cost = pyo.Constraint(expr=row(m.w)), pyo.Objective(expr=m.w)
    assert ccopt.pyomo.solve(m).objective == approx(0, abs=1e-8)


def test_what_cvxpy_would_drop_is_refused():
    class Custom(cp.constraints.Inequality):
        pass

    x = cp.Variable()
    with pytest.raises(ccopt.ModelError, match="Custom"):
        solve(cp.Problem(cp.Minimize(x), [Custom(cp.Constant(3), x)]))


def test_a_derivative_that_is_not_discretised_is_refused():
    from pyomo.dae import ContinuousSet, DerivativeVar

    m = pyo.ConcreteModel()
    m.t = ContinuousSet(bounds=(0, 1))
    m.x = pyo.Var(m.t, bounds=(0, 9))
    m.speed = DerivativeVar(m.x)
    m.rising = pyo.Constraint(m.t, rule=lambda m, t: m.speed[t] == 2)
    m.cost = pyo.Objective(expr=m.x[1])
    with pytest.raises(ccopt.ModelError, match="speed is a DerivativeVar"):
        ccopt.pyomo.solve(m)
    pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=2)
    assert ccopt.pyomo.solve(m).objective == approx(2)


def test_highs_takes_any_number_of_threads_before_and_after():
    x, count = cp.Variable(), cp.Variable(integer=True)
    own = cp.Problem(cp.Minimize(count), [count >= 0.5])
    for threads in 3, 1, 2:
        problem = cp.Problem(cp.Minimize(x), [covering(x)])
        assert solve(problem, solver_options={"threads": threads}).objective == approx(9.5)
        assert own.solve(solver="HIGHS", threads=threads + 1) == 1
    solve(problem)  # Leaves no pool behind, for the tests that follow.


def test_the_recursion_limit_survives_threads():
    def work():
        for _ in range(5):
            m = pyo.ConcreteModel()
            m.x, m.xi = pyo.Var(), ccopt.pyomo.Uncertain(ONE_TO_TEN)
            level = m.x
            for _ in range(1500):
                level = 0.5 * level + 0.5 * m.x
            ball = ccopt.Wasserstein(0.05)
            m.limit = ccopt.pyomo.ChanceConstraint(m.xi <= level, risk=0.2, ball=ball)
            m.cost = pyo.Objective(expr=m.x)
            found.append(ccopt.pyomo.solve(m).objective)

    found, limit = [], sys.getrecursionlimit()
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (found, sys.getrecursionlimit()) == ([approx(9.5)] * 15, limit)


def test_a_solver_that_gives_up_is_named_as_the_cause():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [covering(x)])
    result = solve(problem, solver="CLARABEL", solver_options={"max_iter": 1})
    assert result.status == "unknown"
    assert "The solver gave up (CLARABEL" in result.message
    assert "chance constraint" not in result.message


def test_a_reformulation_keeps_another_cone():
    returns = np.random.default_rng(0).normal(0.001, [0.01, 0.015, 0.02, 0.03], (300, 4))
    w, loss, level = cp.Variable(4, nonneg=True), cp.Variable(), cp.Variable()
    budget = cp.sum(cp.log(w)) >= 0

    def problem(ball):
        limit = ChanceConstraint([-Uncertain(returns) @ w <= loss], risk=0.05, ball=ball)
        return cp.Problem(cp.Minimize(loss), [budget, limit])

    textbook = cp.Problem(cp.Minimize(level + cp.sum(cp.pos(-returns @ w - level)) / 15), [budget])
    plain = reformulate(problem(ccopt.Wasserstein(0)), method="cvar")
    assert plain.solve(solver="CLARABEL") == approx(textbook.solve(solver="CLARABEL"), abs=1e-6)


def test_sparse_values_and_support_functions_are_evaluated():
    x, diagonal, point = cp.Variable(), cp.Variable((2, 2), diag=True), cp.Variable(2)
    reach = cp.transforms.suppfunc(point, [cp.norm(point) <= 2])(cp.hstack([x, 0]))
    problem = cp.Problem(cp.Minimize(reach), [diagonal[0, 0] >= 12, diagonal[0, 0] <= x])
    assert solve(problem).objective == approx(24)


def test_a_compiled_matrix_is_evaluated():
    from pyomo.repn.beta.matrix import compile_block_linear_constraints

    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(3, 9)), pyo.Var()
    m.twice, m.cost = pyo.Constraint(expr=m.y >= 2 * m.x), pyo.Objective(expr=m.y)
    compile_block_linear_constraints(m, "matrix")
    assert ccopt.pyomo.solve(m).objective == approx(6)
