"""Calibration and results where there are bounds, a risk of 0, or cost terms."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ccopt
from ccopt import LinearEvent, Wasserstein
from ccopt.calibration.copies import without_copies
from ccopt.calibration.folds import make_folds
from ccopt.calibration.radii import with_radii
from ccopt.cvxpy import ChanceConstraint, CVaR, Expectation, Uncertain, reformulate, solve


def clipped(n, seed=0, top=0.3):
    return np.random.default_rng(seed).normal(size=(n, 3)).clip(-1, top)


def reserve(xi, risk=0.1, ball=None):
    x = cp.Variable()
    safe = ChanceConstraint([cp.sum(xi) <= x], risk=risk, ball=ball, name="safe")
    return cp.Problem(cp.Minimize(x), [safe]), safe, x


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_a_support_changes_the_radius_but_not_the_level_that_the_samples_justify(p):
    free, bounded = (
        solve(reserve(Uncertain(clipped(400), bounds=bounds), ball=Wasserstein(p=p))[0])
        for bounds in (None, (-1, 0.3))
    )
    assert bounded.objective == approx(free.objective, abs=0.03)
    assert bounded["safe"].radius > free["safe"].radius


@pytest.mark.parametrize("top", [-0.1, 0.1])
def test_samples_on_their_bounds_lead_to_the_whole_support(top):
    """At the corner lie 16% or 10% of the samples, too many to give up."""
    result = solve(reserve(Uncertain(clipped(300, top=top), bounds=(-1, top)))[0])
    assert result.objective == approx(3 * top)
    assert result["safe"].worst_case_risk == 0
    text = result.report().text()
    assert "hold on the whole support" in text
    assert f"≤ {top}" in text
    assert "nan" not in text


@pytest.mark.parametrize("is_box", [True, False])
def test_the_final_ball_gives_the_same_worst_case_on_plain_samples(is_box):
    samples = pd.DataFrame(clipped(60), columns=list("abc"))
    support = None if is_box else LinearEvent([[1, 1, 0]], [0.6])
    ball = Wasserstein(0.003, support=support)
    own = solve(reserve(Uncertain(samples, bounds=(-1, 0.3)), 0.2, ball)[0])["safe"]
    for plain in (samples, samples.to_numpy()):
        assert ccopt.worst_case(own.event, plain, own.ball).risk == approx(0.2)
    assert ccopt.worst_case(own.event, samples, Wasserstein(0.003)).risk > 0.201


def test_the_final_balls_support_goes_by_label():
    samples = pd.DataFrame(clipped(60) * [1, 2, 3], columns=list("abc"))
    xi = Uncertain(samples, bounds=(None, [0.3, 0.6, 0.9]))
    own = solve(reserve(xi, 0.2, Wasserstein(0.003))[0])["safe"]
    assert own.ball.support[1] == approx([0.3, 0.6, 0.9])
    assert ccopt.worst_case(own.event, samples[list("cab")], own.ball).risk == approx(0.2)


@pytest.mark.parametrize("ball", [None, Wasserstein(p=np.inf, scale=0.1)])
def test_auto_at_risk_zero_is_the_whole_support_without_folds(ball):
    problem, safe, _ = reserve(Uncertain(clipped(3), bounds=(-1, 2)), 0, ball)
    result = solve(problem)
    assert (result.status, result.objective) == ("optimal", approx(6))
    assert result[safe].worst_case_risk == 0
    assert "risk 0" in repr(result)
    assert "whole support" in result.report().text()
    assert reformulate(problem, method="cvar").solve() == approx(6)
    with pytest.raises(ccopt.InputError, match="has risk 0"):
        result[safe].advice  # noqa: B018


def test_auto_at_risk_zero_in_a_polyhedron():
    simplex = LinearEvent(np.vstack([-np.eye(3), np.ones(3)]), [1, 1, 1, 1.5])
    problem = reserve(Uncertain(clipped(10)), 0, Wasserstein(support=simplex))[0]
    assert solve(problem).objective == approx(1.5)


@pytest.mark.parametrize("bounds", [None, (-1, None)])
def test_auto_at_risk_zero_needs_a_bounded_support(bounds):
    with pytest.raises(ccopt.InputError, match=r"bounds=.*radius=0"):
        solve(reserve(Uncertain(clipped(50), bounds=bounds), 0)[0])


def test_risk_zero_takes_no_share_of_the_confidence():
    xi = Uncertain(clipped(300), bounds=(-1, 1))
    (problem, safe, x), (_, never, y) = reserve(xi), reserve(xi, 0)
    alone = solve(problem)
    both = solve(cp.Problem(cp.Minimize(x + y), [never, safe]))
    assert both[safe].radius == approx(alone[safe].radius, rel=1e-4)
    assert both.calibrate().radius == both[safe].radius
    assert y.value == approx(3)
    assert len(json.loads(both.report().json())["constraints"]) == 2


def test_a_term_that_shares_a_ball_gets_its_calibrated_radius():
    samples = np.random.default_rng(0).normal(size=200)
    xi = Uncertain(samples)
    _, safe, x = reserve(xi)
    shared, plain = CVaR(xi, risk=0.1, ball=safe), Expectation(cp.pos(xi - x))
    result = pickle.loads(pickle.dumps(solve(cp.Problem(cp.Minimize(x + shared + plain), [safe]))))
    assert result[shared].radius == result[safe].radius > 0
    assert result[shared].value == approx(np.sort(samples)[-20:].mean() + 10 * result[safe].radius)
    assert result[plain].value == approx((samples - x.value).clip(0).mean())
    assert result[plain].exact
    assert result[result[shared].name] is result[shared]
    assert "Uncertain terms" in result.report().text()


def test_a_term_loses_the_same_period_and_the_same_copies():
    samples = np.tile(np.random.default_rng(0).normal(size=100), 2)
    _, safe, x = reserve(Uncertain(samples), ball=Wasserstein(0.01))
    cost = x + Expectation(cp.abs(Uncertain(2 * samples) - x))
    program = solve(cp.Problem(cp.Minimize(cost), [safe]))._adviser._all_auto()
    for fold in make_folds(without_copies(program)):
        training = with_radii(fold.training, np.ones(1))
        (chance,), (measure,) = training.chances, training.measures
        assert chance.samples.count == 80
        assert measure.loss.samples.values == approx(2 * chance.samples.values)


def test_a_bound_on_a_term_is_owned_up_to():
    xi, x = Uncertain(np.random.default_rng(0).normal(size=(30, 8))), cp.Variable(8)
    loss = Expectation(cp.sum(cp.pos(xi - x)), ball=Wasserstein(0.1, p=2, norm=1))
    result = solve(cp.Problem(cp.Minimize(loss + 0.3 * cp.sum(x))))
    assert not result[loss].exact
    assert result[loss].value + 0.3 * x.value.sum() == approx(result.objective)
    assert "safe upper bound" in result.message
    assert "safe bound" in repr(result)
    report = result.report()
    assert json.loads(report.json())["terms"][0]["exact"] is False
    assert "a safe bound" in report.html()


def test_pieces_are_reported_under_their_row():
    samples, x = np.random.default_rng(0).normal(size=(200, 2)), cp.Variable(2)
    xi = Uncertain(samples)
    safe = ChanceConstraint({"band": cp.abs(xi[0]) <= x[0], "cap": xi[1] <= x[1]}, risk=0.2)
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [safe]))
    own, failing = result[safe], np.mean(np.abs(samples[:, 0]) > x.value[0] + 1e-9)
    assert {row.label for row in own.advice.by_row} == set(own.by_row) == {"band", "cap"}
    assert own.validate(samples).by_row["band"].rate == approx(failing)
    assert own.by_row["band"].empirical_risk == approx(failing)
    assert "piece" not in result.report().text()


def test_a_maximised_term_has_its_own_sign():
    x = cp.Variable()
    sales = Expectation(cp.minimum(Uncertain(np.arange(1.0, 5)), x))
    assert solve(cp.Problem(cp.Maximize(sales), [x <= 3]))[sales].value == approx(2.25)
