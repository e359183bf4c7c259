"""`Expectation` and `CVaR`, against models written by hand."""

import io
import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

from ccopt import InputError, ModelError, Wasserstein
from ccopt.pyomo import (
    ChanceConstraint,
    CVaR,
    DecisionRule,
    Expectation,
    Uncertain,
    maximum,
    minimum,
    reformulate,
    solve,
)

RETURNS = np.random.default_rng(5).normal([0.05, 0.1, 0.15], [0.05, 0.2, 0.4], (40, 3))
BALL = Wasserstein(radius=0.01, norm=1)


def budget(m):
    return sum(m.x.values()) == 1


def gain(m):
    return sum(m.r[j] * m.x[j] for j in range(3))


def utility(m):
    return Expectation(m.gain) - m.weight * m.tail


def portfolio(kind=pyo.ConcreteModel):
    m = kind()
    m.r, m.x = Uncertain(RETURNS), pyo.Var(range(3), bounds=(0, 1))
    m.share, m.weight = (pyo.Param(initialize=value, mutable=True) for value in (0.2, 0.3))
    m.budget = pyo.Constraint(rule=budget)
    m.gain = pyo.Expression(rule=gain)
    return m


def mean_cvar(kind=pyo.ConcreteModel):
    m = portfolio(kind)
    m.tail = CVaR(-m.gain, risk=m.share, ball=BALL)
    m.cost = pyo.Objective(rule=utility, sense=-1)
    return m


def cvar_by_hand(x, returns=RETURNS, risk=0.2, radius=0.01):
    return cp.sum_largest(-returns @ x, round(risk * len(returns))) / (risk * len(returns)) + (
        radius / risk * cp.norm_inf(x)
    )


def least(objective, limits=lambda x: []):
    x = cp.Variable(3, nonneg=True)
    return cp.Problem(cp.Minimize(objective(x)), [cp.sum(x) == 1, *limits(x)]).solve("CLARABEL")


def best_mean_cvar(returns=RETURNS, risk=0.2):
    return -least(lambda x: 0.3 * cvar_by_hand(x, returns, risk) - returns.mean(axis=0) @ x)


def highs(model):
    pyo.assert_optimal_termination(pyo.SolverFactory("highs").solve(model))


@pytest.mark.parametrize("copy", ["itself", "clone", "pickle", "instance"])
def test_mean_cvar(copy):
    m = mean_cvar(pyo.AbstractModel).create_instance() if copy == "instance" else mean_cvar()
    m = m.clone() if copy == "clone" else pickle.loads(pickle.dumps(m)) if copy == "pickle" else m
    assert pyo.value(m.cost, exception=False) is None
    m.pprint(ostream=io.StringIO())
    assert solve(m).objective == pytest.approx(best_mean_cvar(), abs=1e-7)
    assert pyo.value(m.cost) == pytest.approx(best_mean_cvar(), abs=1e-7)


def test_a_term_follows_the_variables():
    m = portfolio()
    m.tail = CVaR(rule=lambda m: m.x[0] ** 2 - m.gain, risk=0.2, ball=BALL)
    m.x.set_values(dict(enumerate(x := np.array([0.5, 0.2, 0.3]))))
    assert pyo.value(m.tail) == pytest.approx(0.25 + cvar_by_hand(cp.Constant(x)).value)
    assert pyo.value(Expectation(minimum(m.gain, 0))) == pytest.approx(
        np.minimum(RETURNS @ x, 0).mean()
    )


def test_a_solve_resumes_on_new_samples_and_parameters():
    m = mean_cvar()
    m, first = pickle.loads(pickle.dumps((m, solve(m))))
    m.r.update(RETURNS[10:])
    m.share.value = 0.1
    assert solve(m, start=first).objective == pytest.approx(
        best_mean_cvar(RETURNS[10:], 0.1), abs=1e-7
    )


MEAN = RETURNS.mean(axis=0)
Q = np.array([[2.0, -1, 0.5], [-1, 3, 0], [0.5, 0, 1]])


def errors(m):
    return np.array([m.r[j] * m.x[j] - 0.1 for j in range(3)])


def mean_quadratic(x):
    return cp.sum_squares((RETURNS @ cp.diag(x) - 0.1) @ np.linalg.cholesky(Q)) / 40


OBJECTIVES = {
    "products": (
        lambda m: Expectation(
            sum(Q[i, j] * errors(m)[i] * errors(m)[j] for i, j in np.ndindex(3, 3))
        ),
        mean_quadratic,
    ),
    "matrix products": (lambda m: -Expectation(-errors(m) @ Q @ errors(m)), mean_quadratic),
    "squares": (
        lambda m: Expectation(2 * (m.gain - 0.1) ** 2 + 3 * m.gain * m.gain - m.gain),
        lambda x: (
            (2 * cp.sum_squares(RETURNS @ x - 0.1) + 3 * cp.sum_squares(RETURNS @ x)) / 40
            - MEAN @ x
        ),
    ),
    "concave": (
        lambda m: -Expectation(minimum(m.gain, 0.2 * m.gain) - m.gain**2),
        lambda x: cp.sum(cp.square(RETURNS @ x) - cp.minimum(RETURNS @ x, 0.2 * RETURNS @ x)) / 40,
    ),
    "concave in the decisions": (
        lambda m: -Expectation(m.gain - abs(m.x[2] - 0.3)),
        lambda x: cp.abs(x[2] - 0.3) - MEAN @ x,
    ),
    "within a maximum": (
        lambda m: maximum(CVaR(-m.gain, risk=0.2, ball=BALL), 0.2) - Expectation(m.gain),
        lambda x: cp.maximum(cvar_by_hand(x), 0.2) - MEAN @ x,
    ),
    "sum of maxima": (
        lambda m: Expectation(sum(abs(m.r[j] * m.x[j] - 0.05) for j in range(3))),
        lambda x: cp.sum(cp.abs(RETURNS @ cp.diag(x) - 0.05)) / 40,
    ),
    "certain, or with the factor 0": (
        lambda m: CVaR(abs(m.x[0] - 2), risk=0.1) + (m.weight - 0.3) * CVaR(m.gain, risk=0.1),
        lambda x: cp.abs(x[0] - 2),
    ),
}


@pytest.mark.parametrize("case", OBJECTIVES)
def test_objectives(case):
    m, expected = portfolio(), least(OBJECTIVES[case][1])
    m.cost = pyo.Objective(expr=OBJECTIVES[case][0](m))
    assert solve(m).objective == pytest.approx(expected, abs=1e-6)
    assert pyo.value(m.cost) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("route", ["solve", "reformulate", "in place"])
def test_terms_in_constraints(route):
    m = portfolio()
    m.z = pyo.Var()
    m.mean = pyo.Constraint(expr=m.z == Expectation(m.gain))
    m.limit = pyo.Constraint([0], rule=lambda m, _: CVaR(-m.gain, risk=0.2, ball=BALL) <= 0.1)
    m.cost = pyo.Objective(expr=Expectation(minimum(m.gain, 1)) + m.z, sense=pyo.maximize)
    if route == "in place":
        pyo.TransformationFactory("ccopt.reformulate").apply_to(m, method="cvar")
    (solve if route == "solve" else highs)(
        reformulate(m, method="cvar") if route == "reformulate" else m
    )
    expected = least(
        lambda x: -cp.sum(cp.minimum(RETURNS @ x, 1)) / 40 - MEAN @ x,
        lambda x: [cvar_by_hand(x) <= 0.1],
    )
    assert pyo.value(m.cost) == pytest.approx(-expected, abs=1e-7)
    assert pyo.value(m.limit[0].body) == pytest.approx(0.1)


def test_a_reformulation_guards_what_it_built_in():
    m = mean_cvar()
    m.weight.value = 2
    plain = reformulate(m, method="cvar")
    m.weight.value = 0.3
    highs(plain)
    assert pyo.value(plain.cost) == pytest.approx(best_mean_cvar(), abs=1e-7)
    m.weight.value = -1
    with pytest.raises(ModelError, match=r"sign of the factor.*weight"):
        highs(plain)
    m.share.value = 0.1
    with pytest.raises(ModelError, match="Param share"):
        highs(plain)


@pytest.mark.parametrize("radius", [0.02, "auto"])
def test_a_shared_ball_has_the_radius_of_its_constraint(radius):
    demand = np.random.default_rng(1).normal(10, 2, (200, 2))
    m = pyo.ConcreteModel()
    m.a, m.b, m.x = Uncertain(demand[:, 0]), Uncertain(demand[:, 1]), pyo.Var()
    m.safe = ChanceConstraint(m.a + m.b <= m.x, risk=0.2, ball=Wasserstein(radius))
    m.mean = Expectation(3 * m.b, ball=m.safe)
    m.cost = pyo.Objective(expr=m.x + m.mean)
    result = solve(m)
    expected = 3 * (demand[:, 1].mean() + result[m.safe].radius)
    assert result.objective == pytest.approx(m.x.value + expected)
    assert pyo.value(m.mean) == pytest.approx(expected)


def test_a_term_outside_the_solve_has_the_calibrated_radius():
    demand = np.random.default_rng(1).normal(10, 2, 200)
    m = pyo.ConcreteModel()
    m.xi, m.x = Uncertain(demand), pyo.Var()
    m.safe = ChanceConstraint(m.xi <= m.x, risk=0.2)
    m.cost = pyo.Objective(expr=m.x)
    radius = solve(m)[m.safe].radius
    assert pyo.value(Expectation(m.xi, ball=m.safe)) == pytest.approx(demand.mean() + radius)


def test_the_result_has_a_concave_mean_with_its_own_sign():
    m = portfolio()
    m.mean = Expectation(minimum(m.gain, 1))
    m.cost = pyo.Objective(expr=m.mean, sense=pyo.maximize)
    result = solve(m)
    assert result[m.mean].value == pytest.approx(result.objective)
    assert result.objective == pytest.approx(np.minimum(RETURNS, 1).mean(axis=0).max())


def test_a_long_recursion_is_walked_once():
    m = pyo.ConcreteModel()
    m.r, m.x = Uncertain(RETURNS[:, 0]), pyo.Var()
    state = m.r - m.x
    for _ in range(60):
        state = 0.5 * state + 0.5 * state
    m.cost = pyo.Objective(expr=Expectation(abs(state)))
    highs(reformulate(m, method="cvar"))
    assert pyo.value(m.cost) == pytest.approx(
        np.abs(RETURNS[:, 0] - np.median(RETURNS[:, 0])).mean()
    )


def test_the_mean_square_of_a_rule():
    m = pyo.ConcreteModel()
    m.r = Uncertain(RETURNS)
    m.y = DecisionRule(m.r, depends=[True, True, False])
    m.cost = pyo.Objective(expr=Expectation((m.y - m.r[2]) ** 2))
    solve(m)
    features = np.column_stack([np.ones(40), RETURNS[:, :2]])
    fitted = features @ np.linalg.lstsq(features, RETURNS[:, 2], rcond=None)[0]
    assert m.y.at(RETURNS) == pytest.approx(fitted, abs=1e-5)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda m: pyo.Constraint(expr=m.tail >= 0), "tail is convex, so the constraint more"),
        (lambda m: pyo.Constraint(expr=m.tail == 0), "tail is convex"),
        (lambda m: pyo.Constraint(expr=(0, m.tail, 1)), "tail is convex"),
        (lambda m: pyo.Constraint(expr=Expectation(m.gain, ball=BALL) >= 0), "is convex"),
        (lambda m: pyo.Constraint(expr=Expectation(abs(m.gain)) >= 0), "is convex"),
        (lambda m: pyo.Constraint(expr=Expectation(m.gain + m.x[0] ** 2) >= 0), "is convex"),
        (lambda m: pyo.Constraint(expr=Expectation(minimum(m.gain, 0)) <= 1), "is concave"),
        (lambda m: pyo.Constraint(expr=CVaR(-abs(m.gain), risk=0.1) <= 1), "wrong sign"),
        (lambda m: pyo.Constraint(expr=Expectation(pyo.exp(m.gain)) <= 1), "exp"),
        (lambda m: pyo.Constraint(expr=Expectation(m.gain * m.r[0]) <= 1), "neither convex"),
        (lambda m: pyo.Constraint(expr=Expectation(abs(m.gain * m.r[0])) <= 1), "square"),
        (lambda m: pyo.Constraint(expr=CVaR(m.gain**2, risk=0.1) <= 1), "square"),
        (lambda m: pyo.Constraint(expr=m.x[0] * m.tail <= 1), "product|multiplies"),
        (lambda m: pyo.Constraint(expr=Expectation(m.gain + m.tail) <= 1), "appears inside"),
        (lambda m: ChanceConstraint(m.gain + m.tail <= 1, risk=0.1, ball=BALL), "appears inside"),
        (lambda m: Expectation(m.gain, ball=Wasserstein()), "auto"),
        (lambda m: Expectation(m.r), "one numeric expression"),
        (lambda m: CVaR(m.gain, risk=5), "at most 1"),
        (
            lambda m: pyo.Constraint(
                expr=Expectation(m.gain, ball=ChanceConstraint(m.gain <= 1, risk=0.1)) <= 1
            ),
            "not in the model",
        ),
    ],
)
@pytest.mark.parametrize("run", [solve, reformulate])
def test_misuse_is_named(part, message, run):
    def attempt():
        m = mean_cvar()
        m.more = part(m)
        run(m, method="cvar")

    with pytest.raises((InputError, ModelError), match=message):
        attempt()


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("route", ["highs", "appsi_highs", "lp", "nl", "mps", "gms", "bar"])
def test_no_solver_or_writer_reads_a_term(route, inline, tmp_path):
    m = portfolio()
    m.tail = CVaR(-m.gain, risk=0.2)
    m.cost = pyo.Objective(expr=Expectation(m.gain) if inline else m.tail)
    m.x.set_values(dict.fromkeys(range(3), 0.3))
    kind = {"mps": KeyError, "gms": RuntimeError, "bar": RuntimeError}.get(route, ModelError)
    with pytest.raises(kind):
        pyo.SolverFactory(route).solve(m) if "highs" in route else m.write(f"{tmp_path}/m.{route}")
