"""Reserves against bounded errors, with optima that are derived by hand."""

from dataclasses import replace
from math import inf, sqrt

import cvxpy as cp
import numpy as np
import pytest
from oracle.ambiguous import on_support
from oracle.description import Chance, Model
from oracle.generate import KINDS, plain_model
from oracle.native import CvxpyModel
from oracle.search import search
from oracle.support import Support
from solving.toys import METHODS, ONE_TO_TEN, toy

import ccopt
import ccopt.cvxpy

# The errors of a 100 MW forecast for a 150 MW farm, which has been both still and full.
ERRORS = np.array([-100.0, -100, -60, -30, -10, 0, 10, 20, 40, 50])[:, None]


def box(lower, upper):
    return Support(np.atleast_1d(lower).astype(float), np.atleast_1d(upper).astype(float))


def reserves(samples, rows, *, prices=1.0, most=1000.0, **fields):
    """The cheapest limits x such that `rows @ ξ <= x`."""
    a0 = np.array(rows, dtype=float)
    ones = np.ones(len(a0))
    chance = Chance(samples, a0, np.zeros((*a0.shape, len(a0))), 0 * ones, np.diag(ones), **fields)
    return Model(prices * ones, 0 * ones, most * ones, (chance,))


def solved(built, method):
    result = built.solve(method=method)
    assert result.objective is not None, result.message
    return result


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("p", [1, 2, inf])
@pytest.mark.parametrize(("rows", "needed"), [([[-1]], [100]), ([[-1], [1]], [100, 50])])
def test_no_more_reserve_is_needed_than_can_be_lost(build, method, p, rows, needed):
    model = reserves(ERRORS, rows, most=100, risk=0.05, radius=5, p=p)
    assert build(model).solve(method=method).status == "infeasible"
    built = build(model.with_chances(support=box(-100, 50)))
    result = solved(built, method)
    assert built.decision() == pytest.approx(needed)
    assert result[built.chances[0]].worst_case_risk == 0


@pytest.mark.parametrize("method", ["refine", "exact"])
def test_one_row_is_held_on_the_whole_support_and_the_other_takes_all_the_risk(build, method):
    """Two samples sit on the bound of the first row, so below 100 it fails. The second is dear,
    and has the whole budget: 0.1·(x − 50) + 0.05·(x − 40) = 2."""
    model = reserves(ERRORS, [[-1], [1]], risk=0.15, radius=2, support=box(-100, 500))
    built = build(model)
    solved(built, method)
    assert built.decision() == pytest.approx([100, 60], rel=1e-4)


@pytest.mark.parametrize(
    ("p", "radius", "top", "exact", "cvar"),
    [
        (1, 0.05, 10, 9.5, 9.75),  # Sample 9 has the room for every move.
        (1, 0.5, 11, 11, 11),  # Without the bound, 12.
        (1, 0.5, 13, 12, 12),
        (2, 0.1, 10, 9 + sqrt(0.1), 9.5 + sqrt(0.1) / 2),  # Only sample 9 can move.
        (inf, 0.5, 10, 8.5, 9.75),
        (inf, 2.5, 10, 10, 10),
    ],
)
def test_one_row_has_its_closed_form(build, p, radius, top, exact, cvar):
    model = toy(p=p, radius=radius, support=box(-inf, top))
    for method in METHODS:
        result = solved(build(model), method)
        assert result.status == "optimal"
        assert result.objective == pytest.approx(cvar if method == "cvar" else exact)


@pytest.mark.parametrize(("norm", "needed"), [(1, 3), (2, 0.5 + sqrt(8.75)), (inf, 3.5)])
def test_a_move_turns_along_the_bound(build, norm, needed):
    """From the origin, within 3, the sum rises by what is left once the first is at 0.5."""
    support = box([-1, -1], [0.5, 9])
    model = reserves(np.zeros((1, 2)), [[1, 1]], risk=0.1, radius=0.3, norm=norm, support=support)
    for method in METHODS:
        assert solved(build(model), method).objective == pytest.approx(needed)


def two_sites(p, radius):
    """The last sample is the worst at one site, and the first at the other."""
    samples = np.column_stack([ONE_TO_TEN, ONE_TO_TEN[::-1]])
    support = box([0, 0], [10.5, 30])
    return reserves(samples, np.eye(2), risk=0.2, radius=radius, p=p, support=support)


@pytest.mark.parametrize(
    ("p", "radius", "cost"),
    [
        (1, 0.5, 10.5 + 12),  # The first row cannot fail, and the second is as if alone.
        (1, 0.05, 20),  # The first at 10.5 and the second at 9.5, or the other way round.
        (2, 1, 10.5 + 9.5 + sqrt(4.75)),  # (x − 10)² + (x − 9)² = 10.
        (inf, 1, 19.5),  # The first at 10.5, and the second gives up two samples.
    ],
)
def test_exact_proves_the_optimum_of_joint_rows(build, p, radius, cost):
    model = two_sites(p, radius)
    result = solved(build(model), "exact")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(cost, rel=2e-4)
    assert result.bound <= cost + 1e-6
    if p != 2:
        built = build(model)
        assert built.solve_plain(built.reformulate("exact")) == pytest.approx(cost)


def test_bonferroni_halves_the_risk_and_stops_at_the_bound(build):
    """At risk 0.1, a row needs 10 + 0.5 / 0.1."""
    built = build(two_sites(1, 0.5))
    assert solved(built, "bonferroni").status == "optimal"
    assert built.decision() == pytest.approx([10.5, 15])
    assert built.solve_plain(built.reformulate("bonferroni")) == pytest.approx(25.5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("ball", "needed"),
    [
        ({"radius": 0}, 10),
        ({"radius": 0.5, "p": inf}, 10.5),
        ({"radius": 5, "p": inf}, 12),
        ({"radius": 1e-3}, 12),
        ({"radius": 1e-3, "p": 2}, 12),
        ({"is_auto": True}, 12),
    ],
)
def test_risk_0_means_the_samples_their_surroundings_or_the_support(build, method, ball, needed):
    model = toy(risk=0.0, support=box(0, 12), **ball)
    assert solved(build(model), method).objective == pytest.approx(needed)


def test_risk_0_on_an_open_side_is_infeasible_or_refused(build):
    model = toy(risk=0.0, support=box(0, inf))
    assert build(model).solve().status == "infeasible"
    with pytest.raises(ccopt.InputError, match="unbounded"):
        build(model.with_chances(is_auto=True)).solve()


@pytest.mark.parametrize("method", METHODS)
def test_a_start_does_not_keep_the_old_bounds(build, method):
    """Each solve must give what a new model with its bounds gives."""
    model = two_sites(1, 0.5)
    built = build(model)
    xi = built.uncertain[0]
    xi = xi[0] if isinstance(xi, list) else xi
    result = solved(built, method)
    for upper in [30, 30], [10, 10], [inf, 10.5], [inf, inf]:
        xi.update(model.chances[0].samples, bounds=(0, np.array(upper)))
        result = built.solve(method=method, start=result)
        fresh = solved(build(model.with_chances(support=box([0, 0], upper))), method)
        assert result.objective == pytest.approx(fresh.objective, rel=2e-4)


@pytest.mark.parametrize("p", [1, 2, inf])
@pytest.mark.parametrize("kind", KINDS)
def test_refine_is_no_dearer_than_without_the_bounds_or_than_cvar(build, kind, p):
    model = plain_model(1, kind, p=p, radius=0.2)
    chance = on_support(np.random.default_rng(1), model.chances[0])
    bounded = replace(model, chances=(chance,))
    cost = solved(build(bounded), "refine").objective
    assert cost <= solved(build(bounded.with_chances(support=None)), "refine").objective + 1e-4
    assert cost <= solved(build(bounded), "cvar").objective + 1e-4


@pytest.mark.parametrize(("p", "radius"), [(1, 0.05), (1, 0.5), (2, 1), (inf, 1)])
def test_brute_force_agrees_on_the_joint_rows(p, radius):
    model = two_sites(p, radius)
    cost = solved(CvxpyModel(model), "exact").objective
    assert model.objective(search(model)) == pytest.approx(cost, rel=1e-3)


def test_bonferroni_sees_bounds_that_only_its_lower_risk_reaches():
    x, samples = cp.Variable(10), np.random.default_rng(0).uniform(-1, 1, (20, 10))
    rows = [ccopt.cvxpy.Uncertain(samples, bounds=(-2, 2)) <= x]
    safe = ccopt.cvxpy.ChanceConstraint(rows, risk=0.1, ball=ccopt.Wasserstein(0.04))
    ccopt.cvxpy.solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe]), method="bonferroni")
    assert x.value == pytest.approx(2)  # At a risk of 0.01, a sample can move by 4.


def test_a_sample_on_its_bound_leaves_the_radius_to_the_others():
    x, ball = cp.Variable(), ccopt.Wasserstein(0.3, norm=2)
    xi = ccopt.cvxpy.Uncertain([[1.0, 0.0], [1.0, 0.0], [0.0, 0.0]], bounds=(None, [1, 0.4]))
    worst = ccopt.cvxpy.Expectation(xi[0] + xi[1], ball=ball)
    result = ccopt.cvxpy.solve(cp.Problem(cp.Minimize(x), [worst <= x]))
    # The last sample gains most, so it takes the whole length of 0.9, along its second bound.
    assert result.objective == pytest.approx((2 + 0.4 + sqrt(0.9**2 - 0.4**2)) / 3, abs=1e-5)
