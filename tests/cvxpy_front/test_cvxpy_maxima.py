"""Piecewise linear chance rows against CVXPY's own values, and the names of rows."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain, reformulate, solve
from ccopt.cvxpy.rows import RowReader

rng = np.random.default_rng(0)
DATA = rng.normal(size=(40, 2, 3))
BALL = ccopt.Wasserstein(radius=0.02)
X, y = cp.Variable((2, 3), value=rng.normal(size=(2, 3))), cp.Variable(value=0.3)
shift = cp.Parameter(3, value=[0.1, -0.4, 0.2])

EXPRESSIONS = {
    "abs": lambda e: cp.abs(e - shift),
    "maximum": lambda e: cp.maximum(e, y, -2 * e[0], 0.1),
    "pos and neg": lambda e: 2 * cp.pos(e) + cp.neg(e.T).T / 3,
    "minimum": lambda e: y - cp.minimum(e, shift),
    "max": lambda e: cp.hstack([cp.max(e), cp.max(e, axis=0), -cp.min(e, axis=1)]),
    "norms": lambda e: cp.norm(e[0], "inf") + cp.norm(e, 1, axis=0) + cp.norm(e[0, :1]),
    "matrix norm": lambda e: cp.norm(e, "inf") - y,
    "nested": lambda e: cp.pos(cp.abs(e[0]) + cp.max(cp.abs(e[1])) - 1),
    "known sign": lambda e: cp.norm1(cp.pos(e)) + cp.abs(cp.minimum(e[0], 0)),
    "twice": lambda e: (lambda a: a + cp.maximum(a, 1) - 0.5 * a)(cp.abs(e)),
    "cumulative": lambda e: cp.cummax(e, axis=1) + cp.cumsum(cp.abs(e), axis=0),
    "others": lambda e: cp.ptp(e[0]) + cp.tv(e[1]) + cp.scalene(e[0, 0], 2, 3),
    "largest": lambda e: cp.sum_largest(e, 2) - cp.sum_smallest(e[0], 3),
    "convex term inside": lambda e: cp.maximum(e[0] + cp.norm(X[0]), cp.square(y)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_largest_piece_is_the_written_row(name):
    def row(xi):
        return EXPRESSIONS[name](cp.multiply(xi, X) + xi - y)

    reader = RowReader([ChanceConstraint(row(Uncertain(DATA)) <= 0, risk=0.1)])
    (chance,), _ = reader.assemble()
    A, b = chance.rows.at(reader.values())
    for sample in DATA[:10]:
        ours = np.maximum.reduceat(A @ sample.ravel() - b, chance.written.starts)
        np.testing.assert_allclose(ours, np.ravel(row(cp.Constant(sample)).value), atol=1e-12)


@pytest.mark.parametrize("method", ["cvar", "refine"])
def test_a_band_is_its_two_sides(method):
    xi, centre, width = Uncertain(DATA[:, 0]), cp.Variable(3), cp.Variable(3)
    cost = cp.Minimize(np.array([1, 2, 3]) @ width)
    band = ChanceConstraint(cp.abs(xi - centre) <= width, risk=0.2, ball=BALL)
    sides = ChanceConstraint([xi - centre <= width, centre - xi <= width], risk=0.2, ball=BALL)
    expected = solve(cp.Problem(cost, [sides]), method="cvar").objective
    result = solve(cp.Problem(cost, [band]), method=method)
    assert result.objective <= expected * (1 + 1e-6)
    assert ccopt.worst_case(sides.event(), DATA[:, 0], BALL).risk <= 0.2 + 1e-6
    np.testing.assert_allclose(band.dual_value, [1, 2, 3], rtol=1e-5)
    plain = reformulate(cp.Problem(cost, [band]), method="cvar")
    assert plain.solve(solver="HIGHS") == pytest.approx(expected)


DAYS = ["Fri", "Sat", "Sun"]
week = Uncertain(pd.DataFrame(DATA[:, 0], columns=DAYS))
other, shock = Uncertain(pd.DataFrame(DATA[:, 1], columns=DAYS)), Uncertain(DATA[:, 0, 0])
levels = pd.MultiIndex.from_product([["am", "pm"], DAYS])
halves = Uncertain(pd.DataFrame(DATA.reshape(40, 6), columns=levels))
stock = cp.Variable(3, value=np.ones(3))


@pytest.mark.parametrize(
    ("rows", "labels", "names"),
    [
        (week <= stock, None, "Fri Sat Sun"),
        (week[::-1] - other[::-1] + shock <= stock, None, "Sun Sat Fri"),
        ([week[k] <= stock[k] for k in (2, 0)], None, "Sun Fri"),
        ({"d": week[1:] <= 1, "cap": week[0] <= 1}, None, "d[Sat] d[Sun] cap"),
        ({"d": [week[2] <= 1, week[0] <= 1]}, None, "d[Sun] d[Fri]"),
        ({"d": week <= stock}, {"d": "abc"}, "d[a] d[b] d[c]"),
        ({"d": np.ones((3, 3)) @ week <= stock}, None, "d[0] d[1] d[2]"),
        ({"d": week[0] <= stock}, None, "d[0] d[1] d[2]"),
        ([week[:1] <= 1, week[:2] >= 0], None, "row_0[Fri] row_1[Fri] row_1[Sat]"),
        (cp.abs(week[1]) <= 1, None, "Sat_(piece_1) Sat_(piece_2)"),
        (halves[:3] + halves[3:] <= 1, None, "Fri Sat Sun"),
        (
            Uncertain(pd.DataFrame({pd.Timestamp("2024-03-09"): DATA[:, 0, 0]})) <= 1,
            None,
            "2024-03-09",
        ),
        (halves[2:4] <= 1, None, "am,_Sun pm,_Fri"),
        (Uncertain(pd.DataFrame(DATA[:, 0, :2])) <= 1, None, "row_0[0] row_0[1]"),
    ],
)
def test_rows_are_named_by_what_they_depend_on(rows, labels, names):
    event = ChanceConstraint(rows, risk=0.1, labels=labels).event()
    assert [name.replace(" ", "_") for name in event.names] == names.split()
