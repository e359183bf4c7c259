"""Squares, roots, quotients and faint coefficients at every size, against optima derived by hand.

Each model covers the samples S, 2S, ..., 10S at risk 0.2 and radius S / 20, which takes 9.5 S.
"""

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

from ccopt.cvxpy import solve

MODELS = {}


def model(build):
    MODELS[build.__name__] = build


def cover(m, S, limit):
    m.chance([m.uncertain(np.arange(1.0, 11) * S) <= limit], radius=S / 20)
    return limit


def covered(m, S):
    return cover(m, S, m.variable("x", 0))


@model
def root_in_a_chance_row(m, S):
    cover(m, S, m.sqrt(w := m.variable("w", 0)))
    return w, (9.5 * S) ** 2


@model
def root_beside_a_small_demand(m, S):
    w, y = m.variable("w", 0), m.variable("y", 0, 1)
    m.require(w + y >= min(1, S**2))
    cover(m, S, m.sqrt(w))
    return w + y, (9.5 * S) ** 2


@model
def root_of_a_large_constant(m, S):
    cover(m, S, m.sqrt(200.3 * S**2 - (w := m.variable("w"))))
    return -w, (9.5**2 - 200.3) * S**2


@model
def root_of_a_product(m, S):
    cover(m, S, m.root_of_product(a := m.variable("a", 0), m.variable("b", 0, 4)))
    return a, (9.5 * S) ** 2 / 4


@model
def variance_limit(m, S):
    m.require(m.square(covered(m, S)) + m.square(y := m.variable("y")) <= 400 * S**2)
    return -y, -S * (400 - 9.5**2) ** 0.5


@model
def variance_limit_too_low(m, S):
    m.require(m.square(covered(m, S)) + m.square(y := m.variable("y")) <= 80 * S**2)
    return -y, "infeasible"


@model
def inverse(m, S):
    cover(m, S, 20 * S - m.inverse(y := m.variable("y", 0)))
    return y, 1 / (10.5 * S)


@model
def quotient(m, S):
    return m.square_over(covered(m, S), y := m.variable("y", 0)) + y, 19 * S


@model
def distance_to_a_target(m, S):
    return m.square(covered(m, S) - 9 * S), S**2 / 4


@model
def far_quadratic_optimum(m, S):
    x, w = covered(m, 1), m.variable("w", 0)
    m.require(w + x >= 5)
    return S * x - w + m.square(w) / (2000 * S), (9.5 - 500) * S


@model
def far_conic_optimum(m, S):
    x, w, t = covered(m, 1), m.variable("w", 0), m.variable("t")
    m.require(w + x >= 5)
    m.require(m.square(w) <= t)
    return S * x - w + t / (2000 * S), (9.5 - 500) * S


@model
def unbounded_beside_a_square(m, S):
    return m.square(covered(m, S)) - m.variable("y"), "unbounded"


def faint(m, S, upper=None):
    """A term whose variable looks small from its other rows, but has to be about 1e6 S."""
    w, v = m.variable("w", 0, upper), m.variable("v", 0, 1)
    m.require(w + v >= min(1, S) / 100)
    m.require(w >= v)
    return 1e-6 / S * w


@model
def faint_term_makes_it_feasible(m, S):
    cover(m, 1, m.variable("x", 0, 5) + (term := faint(m, S)))
    return term, 4.5


@model
def faint_term_makes_it_bounded(m, S):
    m.require(covered(m, 1) + (term := faint(m, S)) <= 20)
    return -term, -10.5


@model
def faint_term_makes_it_cheaper(m, S):
    cover(m, 1, (x := m.variable("x", 0)) + faint(m, S, 1e6 * S))
    return x, 8.5


@model
def faint_cost(m, S):
    return covered(m, 1) - faint(m, S, 1e6 * S), 8.5


@pytest.mark.parametrize("size", [1e-6, 1e4, 1e9])
@pytest.mark.parametrize("integer", [False, True], ids=["continuous", "integer"])
@pytest.mark.parametrize("name", MODELS)
def test_optimum_at_any_size(sketch, name, integer, size):
    cost, expected = MODELS[name](sketch, size)
    is_number = not isinstance(expected, str)
    if integer:
        cost = cost + (abs(expected) if is_number else 1) * sketch.binary("unused")
    sketch.minimise(cost)
    result = sketch.solve()
    assert result.status == ("optimal" if is_number else expected)
    if is_number:
        assert -1e-5 < (result.objective - expected) / abs(expected) < 1.1e-4
        assert result.bound <= expected + 1e-5 * abs(expected)


@pytest.mark.parametrize("method", ["cvar", "refine", "exact"])
@pytest.mark.parametrize("big_m", [1e7, 1e12, 1e15])
def test_a_big_m_that_opens_a_site(sketch, method, big_m):
    near, far, opened = sketch.variable("near", 0), sketch.variable("far", 0), sketch.binary("y")
    sketch.require(near <= big_m * opened)
    cover(sketch, 1, near + far)
    sketch.minimise(near + 3 * far + 10 * opened)
    result = sketch.solve(method=method)
    assert (result.status, opened.value) == ("optimal", 1)
    assert result.objective == approx(10 + (9.75 if method == "cvar" else 9.5))


@pytest.mark.parametrize("method", ["cvar", "refine", "exact"])
@pytest.mark.parametrize(("fine", "expected"), [(5, 5), (50, None)])
def test_a_big_m_that_switches_a_chance_row_off(sketch, method, fine, expected):
    x, waived = sketch.variable("x", 0), sketch.binary("waived")
    cover(sketch, 1, x + 1e12 * waived)
    sketch.minimise(x + fine * waived)
    result = sketch.solve(method=method)
    assert result.status == "optimal"
    assert result.objective == approx(expected or (9.75 if method == "cvar" else 9.5))


def test_a_big_m_that_is_needed_in_full(sketch):
    sold, opened = sketch.variable("sold", 0), sketch.binary("opened")
    x = covered(sketch, 1)
    sketch.require(sold + x >= 1)
    sketch.require(sold <= 1e8 * opened)
    sketch.minimise(x - sold + 1e6 * opened)
    assert sketch.solve().objective == approx(9.5 - 1e8 + 1e6, rel=1e-4)


@pytest.mark.parametrize("big_m", [1e9, 1e12])
def test_either_of_two_big_m_rows(sketch, big_m):
    x, y, first = (
        cover(sketch, 1, sketch.variable("x")),
        sketch.variable("y", 0),
        sketch.binary("b"),
    )
    sketch.require(x >= 12 - big_m * first)
    sketch.require(y >= 5 - big_m * (1 - first))
    sketch.minimise(x + y)
    assert sketch.solve().objective == approx(12)


def test_a_limit_that_is_lost_beside_its_big_m_proves_nothing(sketch):
    x, on = covered(sketch, 1e-6), sketch.binary("on")
    sketch.require(x >= 1.23e-5 - 1e12 * (1 - on))
    sketch.minimise(x - 1e-6 * on)
    result = sketch.solve()
    assert result.status in ("feasible", "unknown") and result.bound is None


@pytest.mark.parametrize("centre", [1e4, 1e6])
def test_a_square_far_from_the_origin(sketch, centre):
    x, y = covered(sketch, 1), sketch.variable("y")
    sketch.require(sketch.square(y - centre) <= 1)
    sketch.require(x + y >= centre + 13)
    sketch.minimise(x)
    assert sketch.solve().objective == approx(12, abs=1e-2)


@pytest.mark.parametrize(("least", "size"), [(1e-9, 1e8), (1e-12, 1e6), (1e-9, 1e2)])
def test_rows_that_only_keep_decisions_off_zero(sketch, least, size):
    x = [sketch.variable(f"x{j}") for j in range(3)]
    for part in x:
        sketch.require(part >= least)
    sketch.require(x[0] <= 3 * size)
    cover(sketch, size, sum(x))
    sketch.minimise(x[0] + 2 * x[1] + 3 * x[2])
    result = sketch.solve()
    assert (result.status, result.objective) == ("optimal", approx(16 * size))
    assert x[2].value >= least


def test_a_quadratic_form_in_mixed_units():
    y, form = cp.Variable(2), np.array([[1e5, 0.5], [0.5, 1e-5]])
    result = solve(cp.Problem(cp.Maximize(y[1]), [cp.quad_form(y, form) <= 1]))
    assert result.objective == approx(np.linalg.inv(form)[1, 1] ** 0.5)
