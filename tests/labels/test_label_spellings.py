"""Labels that mean the same things in another spelling are matched or refused, never ignored."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import ccopt
import ccopt.cvxpy as cc
import ccopt.pyomo as cy
from ccopt.data.labels import match
from ccopt.data.samples import as_samples
from ccopt.frontend.samples import JointSamples

BALL = ccopt.Wasserstein(0)
TABLE = pd.DataFrame([[1.0, 10, 100]] * 20, columns=list("abc"))
PRICES = pd.Series({"c": 1.0, "a": 100, "b": 10})  # By label, each product is 100.


def top(expression, *rows):
    t = cp.Variable()
    chance = cc.ChanceConstraint([expression <= t], risk=0.1, ball=BALL)
    return cc.solve(cp.Problem(cp.Minimize(t), [chance, *rows]), method="cvar").objective


def pyomo_top(build):
    m = pyo.ConcreteModel()
    m.xi, m.t = cy.Uncertain(TABLE), pyo.Var()
    m.cost = pyo.Objective(expr=m.t)
    m.cc = cy.ChanceConstraint(build(m.xi) <= m.t, risk=0.1, ball=BALL)
    return cy.solve(m, method="cvar").objective


@pytest.mark.parametrize("sites", [list("abcde"), range(5)])
def test_named_levels_are_matched_in_any_order(sites):
    index = pd.MultiIndex.from_product([range(5), sites], names=["day", "site"])
    series = pd.Series(np.arange(25.0), index)
    swapped = series.swaplevel().sort_index()
    assert top(cc.Uncertain(series) - cc.Uncertain(swapped)) == pytest.approx(0, abs=1e-6)
    joint = JointSamples()
    first, second = (joint.of([as_samples(part)]) for part in (series, swapped))
    assert (first.values == second.values).all()


def test_unnamed_levels_in_another_order_are_refused():
    series = pd.Series(np.arange(20.0), pd.MultiIndex.from_product([range(10), ["a", "b"]]))
    with pytest.raises(ccopt.SampleError, match="levels are in different orders"):
        top(cc.Uncertain(series) - cc.Uncertain(series.swaplevel().sort_index()))


DAYS = pd.date_range("2020-01-01", periods=20)


@pytest.mark.parametrize("other", [DAYS.tz_localize("UTC"), DAYS.to_period()])
def test_times_that_cannot_be_compared_are_refused(other):
    first, second = (cc.Uncertain(pd.Series(np.arange(20.0), days)) for days in (DAYS, other))
    with pytest.raises(ccopt.SampleError, match="cannot be compared"):
        top(first - second)


ALIKE = [
    (["north", "south"], ["North", "South"]),
    (["north", "south", "centre"], [" NORTH", "South ", "Middle"]),
    (["north_sea", "irish_sea"], ["NorthSea", "IrishSea"]),
    ([101, 102], ["101", "102"]),
    ([101.0, 102.0], ["bus 101", "bus 102"]),
    (["H01", "H02"], ["h1", "h2"]),
    (["north", "south"], ["wind_north", "wind_south"]),
    (["north error", "south error"], ["North [$/MW]", "South [$/MW]"]),
    ([("a", 1), ("a", 2)], [("A", 1), ("A", 2)]),
    (list(DAYS), list(DAYS.strftime("%Y-%m-%d"))),
]


@pytest.mark.parametrize("form", [tuple, pd.Index])
@pytest.mark.parametrize(("ours", "theirs"), ALIKE)
def test_labels_that_read_alike_go_by_position_only_in_the_same_order(form, ours, theirs):
    for one, other in ((ours, theirs), (theirs, ours)):
        assert match(form(one), form(other), ("Ours", "theirs")) is None
        with pytest.raises(ccopt.SampleError, match=r"look like the same label.*to_numpy"):
            match(form(one), form(other[::-1]), ("Ours", "theirs"))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["wind_a", "wind_b"], [309, 122]),
        (["wind_1", "wind_2"], [2, 7]),
        (["farm1", "farm2"], ["bus2", "bus1"]),
        (["1-12", "3-4"], ["5-6", "11-2"]),
        (["1", "0"], [0, 1]),
        ([1, 2], [-2, -1]),
        (["2020-01-01", "2020-01-02"], ["2021-01-02", "2021-01-01"]),
    ],
)
def test_labels_of_other_things_go_by_position(ours, theirs):
    assert match(tuple(ours), tuple(theirs), ("Ours", "theirs")) is None


@pytest.mark.parametrize("solve", [lambda build: top(build(cc.Uncertain(TABLE))), pyomo_top])
def test_an_operand_in_capitals(solve):
    capitals = PRICES.rename(str.upper)
    with pytest.raises(ccopt.SampleError, match="'a' and 'A' look like the same label"):
        solve(lambda xi: xi @ capitals)
    assert solve(lambda xi: xi @ capitals.sort_index()) == pytest.approx(300)


def test_times_of_another_year_go_by_position():
    years = DAYS, DAYS + pd.Timedelta(days=366)
    first, second = (cc.Uncertain(pd.Series(np.arange(20.0), days)) for days in years)
    assert top(first - second) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda xi: xi[["b", "a", "c"]] @ PRICES,
        lambda xi: xi[pd.Index(["c", "b", "a"])] @ PRICES,
        lambda xi: 300 + cp.sum(cp.Constant(np.diag([1, 2, 3])) @ (xi[["c", "a", "b"]] - xi)),
    ],
)
def test_columns_chosen_by_name_keep_their_names(build):
    assert top(build(cc.Uncertain(TABLE))) == pytest.approx(300)


@pytest.mark.parametrize(
    "build",
    [
        lambda xi: np.dot(xi, PRICES),
        lambda xi: np.dot(PRICES, xi),
        lambda xi: np.inner(xi + 0, PRICES),
        lambda xi: np.dot(xi, [100, 10, 1]),
    ],
)
def test_numpy_products_match_labels(build):
    assert pyomo_top(build) == pytest.approx(300)


def test_other_numpy_functions_refuse_labels_in_another_order():
    with pytest.raises(ccopt.ModelError, match="by position"):
        pyomo_top(lambda xi: np.tensordot(xi, PRICES, 1))


def test_the_advice_on_a_complex_variable_works():
    xi, z, x = cc.Uncertain(TABLE["a"]), cp.Variable(complex=True), cp.Variable()
    with pytest.raises(ccopt.ModelError, match=r"complex.*cp\.real"):
        top(xi + cp.real(z), cp.abs(z) <= 3)
    assert top(xi + x, cp.abs(z) <= 3, x == cp.real(z)) == pytest.approx(-2, abs=1e-5)
