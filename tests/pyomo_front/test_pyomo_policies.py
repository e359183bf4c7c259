"""Maxima in chance rows, decision rules, and equalities for every outcome."""

import io
import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from ccopt import InputError, ModelError, Wasserstein
from ccopt.pyomo import (
    ChanceConstraint,
    DecisionRule,
    Uncertain,
    maximum,
    minimum,
    reformulate,
    solve,
)

SAMPLES = np.random.default_rng(3).normal(1, 1, (40, 3))
BALL = Wasserstein(radius=0.05, norm=1)


def highs(model):
    pyo.assert_optimal_termination(pyo.SolverFactory("highs").solve(model))


def band(rows, **options):
    m = pyo.ConcreteModel()
    m.xi = Uncertain(SAMPLES)
    m.x, m.t = pyo.Var(range(3), bounds=(0.5, 3)), pyo.Var()
    m.two = pyo.Param(initialize=2, mutable=True)
    m.cost = pyo.Objective(expr=m.t + 0.1 * sum(m.x.values()))
    m.safe = ChanceConstraint(rows(m, *m.xi.values()), risk=0.2, ball=BALL, **options)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return m


SPELLED = {
    "abs": (
        lambda m, a, b, c: abs(a - m.x[0]) <= m.t,
        lambda m, a, b, c: [a - m.x[0] <= m.t, m.x[0] - a <= m.t],
    ),
    "of a coordinate": (
        lambda m, a, b, c: (b + abs(a)) * m.two <= m.t,
        lambda m, a, b, c: [2 * (b + a) <= m.t, 2 * (b - a) <= m.t],
    ),
    "nested": (
        lambda m, a, b, c: maximum(abs(a * m.x[0] - 1) + b, c - m.x[1], 0.5) <= m.t,
        lambda m, a, b, c: [
            *(sign * (a * m.x[0] - 1) + b <= m.t for sign in (1, -1)),
            c - m.x[1] <= m.t,
            0 * a + 0.5 <= m.t,
        ],
    ),
    "minimum": (
        lambda m, a, b, c: minimum(m.xi) + m.x[0] ** 0 >= -m.t,
        lambda m, a, b, c: [each + 1 >= -m.t for each in (a, b, c)],
    ),
    "sum": (
        lambda m, a, b, c: sum(maximum(m.xi[j] - m.x[j], 0) for j in (0, 1)) <= m.t,
        lambda m, a, b, c: [
            i * (a - m.x[0]) + j * (b - m.x[1]) <= m.t for i in (0, 1) for j in (0, 1)
        ],
    ),
    "convex inside": (
        lambda m, a, b, c: maximum(a + abs(m.x[0] - 4), b) <= m.t,
        lambda m, a, b, c: [a + 4 - m.x[0] <= m.t, b <= m.t],
    ),
    "whole": (
        lambda m, a, b, c: abs(m.xi - 1) <= m.t,
        lambda m, a, b, c: [(-m.t, each - 1, m.t) for each in (a, b, c)],
    ),
}


@pytest.mark.parametrize("case", SPELLED)
def test_maxima_equal_their_rows_written_out(case):
    m, by_hand = map(band, SPELLED[case])
    expected = solve(by_hand, method="cvar").objective
    assert solve(m, method="cvar").objective == pytest.approx(expected, rel=1e-6)
    event = m.safe.event()
    assert (event.b >= SAMPLES @ event.A.T).all(axis=1).mean() >= 0.8
    highs(reformulate(m, method="cvar"))
    assert pyo.value(m.cost) == pytest.approx(expected, rel=1e-6)


def test_the_dual_of_a_row_sums_its_pieces():
    m = band(lambda m, a, b, c: abs(a - m.x[0]) - m.t <= 0)
    solve(m, method="cvar")
    assert m.dual[m.safe] == pytest.approx(-1)


def test_a_range_or_an_absolute_value_holds_alone_as_one_row():
    def rows(m, a, b, c):
        return {"a": abs(a - m.x[0]) <= m.t, "b": (-m.t, b - m.x[1], m.t)}

    apart = band(lambda *args: rows(*args)["a"])
    apart.other = ChanceConstraint(rows(apart, *apart.xi.values())["b"], risk=0.2, ball=BALL)
    expected = solve(apart, method="cvar").objective
    assert solve(band(rows, joint=False), method="cvar").objective == pytest.approx(expected)


@pytest.mark.parametrize("given", [(), ([],), ("ab",), (np.ones(2), 0)])
def test_maximum_refuses_what_is_no_list_of_expressions(given):
    with pytest.raises(InputError, match="maximum"):
        maximum(*given)


def balance(m, t):
    return sum(m.y[t, :]) + m.wind[t] == m.load_[t]


def cost(m):
    planned = m.p if hasattr(m, "p") else m.y.constant
    return sum(planned[:, "coal"]) + 3 * sum(planned[:, "gas"])


def dispatch(kind=pyo.ConcreteModel, by_hand=False):
    """Two units meet the load less the wind in each of three hours."""
    m = kind()
    m.T, m.G = pyo.RangeSet(3), pyo.Set(initialize=["coal", "gas"])
    m.load_ = pyo.Param(m.T, initialize={1: 9, 2: 12, 3: 10}, mutable=True)
    m.wind = Uncertain(SAMPLES, index=m.T)
    if by_hand:
        m.p, m.k = pyo.Var(m.T, m.G), pyo.Var(m.T, m.G, m.T)
        m.y = pyo.Expression(
            m.T,
            m.G,
            rule=lambda m, t, g: (
                m.p[t, g] + sum(m.k[t, g, s] * m.wind[s] for s in (t - 1, t) if s in m.T)
            ),
        )
        m.balance = pyo.Constraint(m.T, rule=lambda m, t: sum(m.p[t, :]) == m.load_[t])
        m.match = pyo.Constraint(m.T, m.T, rule=lambda m, t, s: sum(m.k[t, :, s]) == -(s == t))
    else:
        m.y = DecisionRule(m.wind, (m.T, m.G), lags=range(2))
        m.balance = pyo.Constraint(m.T, rule=balance)
    m.safe = ChanceConstraint(
        rule=lambda m: [(0, m.y[index], 7) for index in m.T * m.G], risk=0.2, ball=BALL
    )
    m.cost = pyo.Objective(rule=cost)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return m


@pytest.mark.parametrize("copy", ["itself", "clone", "pickle", "instance"])
def test_a_rule_equals_its_gains_written_out(copy):
    by_hand = dispatch(by_hand=True)
    expected = solve(by_hand, method="cvar").objective
    m = dispatch(pyo.AbstractModel).create_instance() if copy == "instance" else dispatch()
    m = m.clone() if copy == "clone" else pickle.loads(pickle.dumps(m)) if copy == "pickle" else m
    assert solve(m, method="cvar").objective == pytest.approx(expected)
    assert len(m.y.gain) == 10
    assert m.y.at(SAMPLES).sum(axis=2) + SAMPLES == pytest.approx(np.tile([9, 12, 10], (40, 1)))
    for t in m.T:
        assert m.dual[m.balance[t]] == pytest.approx(by_hand.dual[by_hand.balance[t]])
    m.pprint(ostream=io.StringIO())
    m.y.display(ostream=io.StringIO())


def test_reformulate_matches_coefficients_and_keeps_limits_live():
    m, by_hand = dispatch(), dispatch(by_hand=True)
    plain, in_place = reformulate(m, method="cvar"), dispatch()
    pyo.TransformationFactory("ccopt.reformulate").apply_to(in_place, method="cvar")
    for model in (m, by_hand, in_place):
        model.load_[2] = 11
    expected = solve(by_hand, method="cvar").objective
    for model in (plain, in_place):
        highs(model)
        assert pyo.value(model.cost) == pytest.approx(expected)
    assert plain.dual[plain.balance[2]] == pytest.approx(by_hand.dual[by_hand.balance[2]])
    assert m.y.at(SAMPLES)[:, 1].sum(axis=1) + SAMPLES[:, 1] == pytest.approx(11)


def test_equal_bounds_are_substituted_and_quantities_need_not_be_paired():
    m = pyo.ConcreteModel()
    m.xi = Uncertain(np.column_stack([SAMPLES[:, 0], [2] * 40]), bounds=([None, 2], [None, 2]))
    m.eta = Uncertain(SAMPLES[:7, 1])
    m.y, m.z = DecisionRule(m.xi, depends=[True, False]), DecisionRule(m.eta)
    m.both = pyo.Constraint(expr=m.y + m.z == 3 * m.xi[0] + m.xi[1] - m.eta)
    m.other = pyo.Constraint(expr=m.z.constant == 0.5)
    assert solve(m).status == "optimal"
    assert m.y.at([[1, 2]]) == pytest.approx([4.5])
    assert m.z.at([1, 2]) == pytest.approx([-0.5, -1.5])


def test_labels_decide_what_a_rule_sees():
    columns = pd.MultiIndex.from_product([[0, 1], ["north", "south"]])
    m = pyo.ConcreteModel()
    m.xi = Uncertain(pd.DataFrame(np.ones((5, 4)), columns=columns))
    m.y = DecisionRule(m.xi, 2, lags=[1])
    assert list(m.y.gain) == [(1, 0, "north"), (1, 0, "south")]
    m.eta, m.G = Uncertain(SAMPLES[:, :2], index=["a", "b"]), pyo.Set(initialize=["g", "h"])
    m.z = DecisionRule(m.eta, m.G, depends=pd.DataFrame([[1, 1], [0, 1]], ["h", "g"], ["b", "a"]))
    assert list(m.z.gain) == [("g", "a"), ("h", "a"), ("h", "b")]


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda m: DecisionRule(m.wind, 2, depends=np.ones((3, 2))), r"mask of shape \(2, 3\)"),
        (lambda m: DecisionRule(m.wind, lags=[0]), "first axes"),
        (lambda m: DecisionRule(m.wind[1]), "whole Uncertain"),
        (lambda m: DecisionRule(m.wind, 1.5), "shape is 1.5"),
        (lambda m: pyo.Constraint(expr=m.y[1, "gas"] <= 3), "risk=0"),
        (lambda m: pyo.Constraint(expr=abs(m.y[1, "gas"]) == 3), "every outcome"),
        (lambda m: pyo.Constraint(expr=m.wind[1] * m.wind[2] == 3), "every outcome"),
    ],
)
@pytest.mark.parametrize("run", [solve, reformulate])
def test_misuse_is_named(part, message, run):
    def attempt():
        m = dispatch()
        m.more = part(m)
        run(m, method="cvar")

    with pytest.raises((InputError, ModelError), match=message):
        attempt()


def test_rows_take_their_names_from_labels():
    m = pyo.ConcreteModel()
    m.xi, m.t = (
        Uncertain(pd.DataFrame(SAMPLES, columns=["Fri", "Sat", "Sun"])),
        pyo.Var(initialize=0),
    )
    rows = [m.xi["Fri"] <= m.t, (-9, m.xi["Sat"] - m.t, 9), abs(m.xi["Sun"]) <= m.t]
    m.safe = ChanceConstraint(rows, risk=0.2, ball=BALL, joint=False)
    names = ["Fri", "Sat (lower)", "Sat (upper)", "Sun (piece 1)", "Sun (piece 2)"]
    assert list(m.safe.event().names) == names
    assert list(solve(m)[m.safe].by_row) == ["Fri", "Sat", "Sun"]
