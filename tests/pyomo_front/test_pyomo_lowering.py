"""The lowered program against the numeric value of the user's own expressions."""

import math
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import replace_expressions

from ccopt import ModelError
from ccopt.pyomo import ChanceConstraint, Uncertain
from ccopt.pyomo.lowering import lower
from ccopt.solvers.clarabel import Clarabel
from ccopt.solvers.interface import Request


def base_model(seed=0):
    rng = np.random.default_rng(seed)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4))
    m.held = pyo.Var(initialize=1.5)
    m.held.fix()
    m.price = pyo.Param(initialize=-0.7, mutable=True)
    m.xi = Uncertain(rng.normal(size=(12, 3)))
    m.eta = Uncertain(rng.normal(size=12))
    m.total = pyo.Expression(expr=sum(m.xi.values()))
    return m, rng


def random_point(lowered, rng):
    x = rng.normal(size=lowered.program.host.size)
    for variable, number in zip(lowered.variables, x, strict=False):
        if variable is not None:
            variable.set_value(float(number), skip_validation=True)
    return x


def completed(lowered, x, host):
    """x with the added columns where they cost least."""
    own = np.array([variable is not None for variable in lowered.variables])
    held = replace(host, lower=np.where(own, x, host.lower), upper=np.where(own, x, host.upper))
    return Clarabel().solve(held, Request(math.inf, 0.0)).x


def value_at(expression, m, z):
    coordinates = [*m.xi.values(), m.eta]
    numbers = {id(c): float(number) for c, number in zip(coordinates, z, strict=True)}
    return pyo.value(replace_expressions(expression, numbers))


def random_expression(m, rng, depth, decisions, uncertain):
    """An expression that is affine in each of the kinds that it is allowed to hold."""
    if depth == 0:
        leaves = [float(rng.uniform(0.5, 2)), 3, m.price, m.held]
        leaves += [*m.x.values()] * decisions + [*m.xi.values(), m.eta, m.total] * uncertain
        return leaves[rng.integers(len(leaves))]

    def part(decisions=decisions, uncertain=uncertain):
        return random_expression(m, rng, depth - 1, decisions, uncertain)

    match rng.integers(8):
        case 0:
            return -part()
        case 1:
            return part() / (2 + m.price**2)
        case 2:
            return part(decisions, False) * part(False, uncertain)
        case 3:
            return part(False, uncertain) * part(decisions, False)
        case 4:
            return part() * pyo.exp(m.held * m.price)
        case 5:
            shared = part()
            return shared - 3 * (shared + part()) + m.held * shared
        case _:
            return sum(part() for _ in range(rng.integers(2, 4 if depth > 1 else 12)))


@pytest.mark.parametrize("seed", range(40))
def test_random_rows_keep_their_value(seed):
    m, rng = base_model(seed)
    sides = [[random_expression(m, rng, 4, True, True) for _ in range(2)] for _ in range(3)]
    sides = [(left + m.xi[0] + m.eta, right) for left, right in sides]
    m.cc = ChanceConstraint([left <= right for left, right in sides], risk=0.1)
    lowered = lower(m)
    A, b = lowered.program.chances[0].rows.at(random_point(lowered, rng))
    z = rng.normal(size=4)
    expected = [value_at(left, m, z) - value_at(right, m, z) for left, right in sides]
    assert A @ z - b == pytest.approx(expected, rel=1e-10, abs=1e-10)


CONVEX_TERMS = {
    "square": lambda m: m.x[0] ** 2 + 2 * (m.x[1] - m.x[2] + 1) ** 2,
    "cross": lambda m: m.x[0] ** 2 + m.x[0] * m.x[1] + m.x[1] * m.x[1],
    "difference": lambda m: 2 * m.x[0] ** 2 + 2 * m.x[1] ** 2 - (m.x[0] + m.x[1] + 3) ** 2,
    "abs": lambda m: 3 * abs(m.x[0] - m.price) + abs(m.x[1]),
    "norm": lambda m: pyo.sqrt(sum((m.x[j] - j) ** 2 for j in m.x) + 2),
    "power": lambda m: (m.x[0] ** 2 - 2 * m.x[0] + 2 + m.x[1] ** 2) ** 0.5,
}


@pytest.mark.parametrize("term", CONVEX_TERMS.values(), ids=CONVEX_TERMS)
def test_convex_terms_keep_their_value(term):
    m, rng = base_model()
    left = m.x[3] * m.eta + term(m) + m.xi[1]
    m.cc = ChanceConstraint(left <= 5, risk=0.1)
    lowered = lower(m)
    x, z = random_point(lowered, rng), rng.normal(size=4)
    (chance,) = lowered.program.chances
    x = completed(
        lowered, x, replace(lowered.program.host, cost=-chance.rows.rhs_matrix.toarray()[0])
    )
    A, b = chance.rows.at(x)
    event = m.cc.event()
    assert A @ z - b == pytest.approx([value_at(left, m, z) - 5])
    assert event.A @ z - event.b == pytest.approx([value_at(left, m, z) - 5])
    if (cones := lowered.program.host.cones) is not None:
        heads, norms = cones.sides(x)
        assert heads == pytest.approx(norms)


SPELLINGS = {
    "shared": lambda m, F: sum(F[g] * (m.p[g] - m.a[g] * m.shared[0]) for g in m.p),
    "named": lambda m, F: sum(F[g] * (m.p[g] - m.total * m.a[g]) for g in m.p),
    "inline": lambda m, F: sum(F[g] * (m.p[g] - m.a[g] * sum(m.xi.values())) for g in m.p),
    "outside": lambda m, F: sum(F[g] * m.a[g] for g in m.p) * m.total,
    "expanded": lambda m, F: sum(F[g] * m.a[g] * m.xi[j] for g in m.p for j in m.xi),
    "scaled inside": lambda m, F: sum(m.a[g] * sum(F[g] * m.xi[j] for j in m.xi) for g in m.p),
    "by coordinate": lambda m, F: sum(m.xi[j] * sum(F[g] * m.a[g] for g in m.p) for j in m.xi),
}


@pytest.mark.parametrize("flow", SPELLINGS.values(), ids=SPELLINGS)
def test_a_response_to_the_total_is_one_term_per_row(flow):
    m, rng = base_model()
    m.p, m.a = pyo.Var(range(5)), pyo.Var(range(5))
    m.shared = [sum(m.xi.values())]
    rows = [pyo.inequality(-1, flow(m, F), 1) for F in rng.normal(size=(4, 5)).tolist()]
    m.cc = ChanceConstraint(rows, risk=0.1)
    (chance,) = lower(m).program.chances
    assert chance.rows.term_row.tolist() == list(range(8))
    assert len(set(chance.rows.term_direction)) == 1


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("term", CONVEX_TERMS.values(), ids=CONVEX_TERMS)
def test_objective_keeps_its_value(term, sense):
    m, rng = base_model()
    m.cost = pyo.Objective(expr=int(sense) * (term(m) + m.price * m.x[3] + m.held), sense=sense)
    lowered = lower(m)
    host = lowered.program.host
    objective = host.objective(completed(lowered, random_point(lowered, rng), host))
    assert lowered.program.reported(objective) == pytest.approx(pyo.value(m.cost))


def test_linear_rows_bounds_and_integers():
    m, _ = base_model()
    m.x[0].domain, m.x[1].domain, m.x[2].bounds = pyo.Binary, pyo.NonNegativeIntegers, (m.price, 4)
    m.b = pyo.Block([1, 2])
    m.b[1].range = pyo.Constraint(expr=(m.price, m.x[0] + m.held * m.x[1] + 2, 7))
    m.b[1].equal = pyo.Constraint(expr=m.x[2] / 4 == m.x[3] - 1)
    m.b[2].off = pyo.Constraint(expr=pyo.sin(m.x[0]) == 0)
    m.b[2].deactivate()
    host = lower(m).program.host
    assert host.matrix.toarray().tolist() == [[1, 1.5, 0, 0], [0, 0, 0.25, -1]]
    assert (host.row_lower.tolist(), host.row_upper.tolist()) == ([-2.7, -1], [5, -1])
    assert host.lower.tolist() == [0, 0, -0.7, -math.inf]
    assert host.upper.tolist() == [1, math.inf, 4, math.inf]
    assert host.integer.tolist() == [True, True, False, False]


def test_deep_and_shared_expressions():
    m, _ = base_model()
    level = m.x[0]
    for _ in range(3000):
        level = 0.999 * level + m.eta
    u, v = m.x[1] + m.eta, m.x[2]
    for _ in range(60):  # 2**60 leaves if sharing were ignored.
        u, v = 0.5 * u + 0.5 * v, 0.5 * v + 0.5 * u
    m.cc = ChanceConstraint([level <= 1, u <= 1], risk=0.1)
    (chance,) = lower(m).program.chances
    assert chance.rows.fixed.ravel() == pytest.approx([(1 - 0.999**3000) / 0.001, 0.5])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (lambda m: m.xi[0] * m.xi[1] <= m.x[0], "nonlinear in the uncertainty"),
        (lambda m: pyo.sqrt(m.xi[0] ** 2) + m.x[0] <= 1, "nonlinear in the uncertainty"),
        (lambda m: m.eta**2 <= m.x[0], "nonlinear in the uncertainty"),
        (lambda m: abs(m.eta * m.x[0]) >= 1, r"`abs\(eta.*wrong sign"),
        (lambda m: abs(m.eta) * m.x[0] <= 1, "a decision multiplies"),
        (lambda m: (m.xi[0] + abs(m.eta)) * m.x[0] <= 1, "a decision multiplies"),
        (lambda m: m.x[0] / m.eta <= 1, "nonlinear in the uncertainty"),
        (lambda m: m.x[0] * m.x[1] * m.eta <= 1, "already multiplied"),
        (lambda m: m.x[0] * m.eta * m.x[1] <= 1, "already multiplied"),
        (lambda m: abs(m.x[0]) * m.eta <= 1, "already multiplied"),
        (lambda m: m.eta <= m.x[0] ** 2, "not convex"),
        (lambda m: m.eta <= abs(m.x[0]), "larger side"),
        (lambda m: m.eta + pyo.exp(m.x[0]) <= 1, "exp"),
        (lambda m: m.eta * m.x[0] / (m.held - 1.5) <= 1, "cannot be computed"),
        (lambda m: m.eta * math.nan <= m.x[0], "NaN"),
        (lambda m: m.x[0] <= 1, "no Uncertain"),
    ],
)
def test_bad_rows_are_named(row, cause):
    m, _ = base_model()
    m.limit = ChanceConstraint({"top": row(m)}, risk=0.1)
    with pytest.raises(ModelError, match=f"limit.*{cause}"):
        lower(m)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (lambda m: m.x[0] ** 2 == 1, "nonlinear equality"),
        (lambda m: m.x[0] ** 2 + m.x[1] ** 2 >= 1, "not convex"),
        (lambda m: m.x[0] * m.x[1] <= 1, "not convex"),
        (lambda m: m.x[0] ** 2 <= m.x[1] ** 2, "lower bound of 0"),
        (lambda m: m.x[0] ** 2 <= m.x[1] * m.x[2], "lower bound of 0"),
        (lambda m: pyo.sqrt(m.x[0]) <= 1, "not a sum of squares"),
        (lambda m: pyo.sqrt(m.x[0] ** 2 + m.x[1] ** 2) >= 1, "not concave"),
        (lambda m: m.x[0] ** 2 / m.x[1] <= 1, "divides"),
        (lambda m: m.x[0] ** 3 <= 1, "not a function"),
        (lambda m: pyo.inequality(m.x[0], m.x[1], 1), "limits hold variables"),
        (lambda m: math.nan * m.x[0] <= 1, "NaN"),
        (lambda m: m.x[0] <= m.unset, "unset has no numeric value"),
    ],
)
def test_bad_constraints_are_named(row, cause):
    m, _ = base_model()
    m.unset = pyo.Param(mutable=True)
    m.odd = pyo.Constraint(expr=row(m))
    with pytest.raises(ModelError, match=f"constraint odd.*{cause}"):
        lower(m)


@pytest.mark.parametrize(
    "cost",
    [
        lambda m: m.x[0] * m.x[1],
        lambda m: 1e9 * m.x[0] ** 2 - 1e-6 * m.x[1] ** 2,
        lambda m: m.x[0] ** 2 + 2.001 * m.x[0] * m.x[1] + m.x[1] ** 2,
        lambda m: m.x[0] ** 2 - (m.x[0] + m.x[1]) ** 2,
    ],
)
def test_nonconvex_objectives_are_refused(cost):
    m, _ = base_model()
    m.cost = pyo.Objective(expr=cost(m))
    with pytest.raises(ModelError, match=r"objective cost.*wrong way"):
        lower(m)


@pytest.mark.parametrize(
    "component",
    [
        lambda m: pyo.Constraint(expr=m.x[0] >= m.xi[1]),
        lambda m: pyo.Constraint(expr=pyo.inequality(m.xi[1], m.x[0], 5)),
        lambda m: pyo.Constraint(expr=pyo.exp(m.xi[1]) <= m.x[0]),
        lambda m: pyo.Objective(expr=m.x[0] * m.xi[1]),
    ],
)
def test_uncertainty_outside_a_chance_constraint(component):
    m, _ = base_model()
    m.stray = component(m)
    with pytest.raises(ModelError, match=r"xi\[1\] appears in the \w+ stray"):
        lower(m)


def test_unsupported_components_and_models():
    m, _ = base_model()
    m.order = pyo.SOSConstraint(var=m.x, sos=1)
    with pytest.raises(ModelError, match="order is a SOSConstraint"):
        lower(m)
    m.order.deactivate()
    m.first, m.second = pyo.Objective(expr=m.x[0]), pyo.Objective(expr=m.x[1])
    with pytest.raises(ModelError, match="first, second"):
        lower(m)
    m.second.deactivate()
    m.x[0].domain = pyo.Set(initialize=[1, 2, 7])
    with pytest.raises(ModelError, match=r"domain of x\[0\]"):
        lower(m)
    with pytest.raises(ModelError, match="create_instance"):
        lower(pyo.AbstractModel())
