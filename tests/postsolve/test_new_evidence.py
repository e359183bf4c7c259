"""Copies, and samples that a decision was fitted to, are no evidence about new samples."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

import ccopt
from ccopt import LinearEvent, estimate_boundary, recommend_radius, validate
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.dispatch import Dispatch
from ccopt.models.matpower import pglib_case

EVENT = LinearEvent([1], norm.ppf(0.9))
DRAWS = np.random.default_rng(0).normal(size=(300, 3))


def clopper_pearson(fails):
    return tuple(binomtest(int(fails.sum()), len(fails)).proportion_ci())


@pytest.mark.parametrize("copy", [lambda z: np.tile(z, (4, 1)), lambda z: z.repeat(4, axis=0)])
@pytest.mark.parametrize("samples", [DRAWS, np.c_[DRAWS[:, 0] > 0, DRAWS[:, 1:]]])
def test_a_file_joined_four_times_says_what_it_says_once(samples, copy):
    event, labels = LinearEvent(np.eye(3)[1:], 1.5), np.arange(300)[:, None] % 2
    once = validate(event, samples, by=labels[:, 0])
    joined = validate(event, copy(samples), by=copy(labels)[:, 0])
    assert (joined.count, joined.failures, joined.n) == (1200, 4 * once.failures, 300)
    assert joined.interval == pytest.approx(clopper_pearson((samples[:, 1:] > 1.5).any(axis=1)))
    columns = ["rate", "low", "high", "n"]
    assert np.allclose(joined.to_frame()[columns], once.to_frame()[columns])
    advice = recommend_radius(event, copy(samples))
    assert advice.radius == pytest.approx(recommend_radius(event, samples).radius)
    assert "copies" in str(advice)
    assert estimate_boundary(event, copy(samples)) == estimate_boundary(event, samples)


def test_bounds_hold_on_bootstraps():
    draws = (rng.choice(rng.normal(size=100), 1000) for rng in np.random.default_rng(0).spawn(100))
    bounds = [
        (validate(EVENT, z).upper_bound, 1 - recommend_radius(EVENT, z).probability_bound)
        for z in draws
    ]
    assert (np.mean(np.array(bounds) < 0.1, axis=0) <= 0.07).all()


def test_equal_draws_keep_their_size():
    rng = np.random.default_rng(1)
    for z in (rng.poisson(1, 900), rng.normal(size=900).round(2), rng.normal(size=900).clip(0, 2)):
        assert validate(EVENT, z).n == recommend_radius(EVENT, z).n == 900
    joined = np.tile(DRAWS[:, 0], 3)
    assert validate(EVENT, joined, independent=True).n == 900
    assert recommend_radius(EVENT, joined, independent=True).n == 900
    assert validate(LinearEvent([1], rng.normal(size=900) * 9), joined).n == 900


def fitted(samples, **options):
    x = cp.Variable(3)
    limit = ChanceConstraint(
        [Uncertain(samples) <= x], risk=0.1, ball=ccopt.Wasserstein(0), **options
    )
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [limit]), method="cvar")
    return result[limit], x.value


@pytest.mark.parametrize("joint", [True, False])
def test_a_decisions_own_samples_give_rates_but_no_bounds(joint):
    table = pd.DataFrame(DRAWS[:100], columns=list("abc"))
    decided, x = fitted(table, joint=joint)
    for own in (table, table[:40], table.sample(frac=0.5, random_state=0)[["c", "a", "b"]]):
        rates = decided.validate(own, by=np.arange(len(own)) % 2)
        assert rates.by_row[next(iter(rates.by_row))].rate == (own["a"] > x[0]).mean()
        for rate in (rates, validate(decided.event, own), *rates.by_group.values()):
            assert (rate.interval, rate.upper_bound, rate.seen) == ((0, 1), 1, rate.count)
        assert "in-sample" in str(rates)
    assert decided.validate(table, independent=True).upper_bound == 1


def test_among_new_samples_they_are_left_out_of_the_bounds():
    decided, x = fitted(DRAWS[:60])
    fails, rates = (x < DRAWS).any(axis=1), decided.validate(DRAWS)
    assert (rates.rate, rates.seen, rates.n) == (fails.mean(), 60, 240)
    assert rates.interval == pytest.approx(clopper_pearson(fails[60:]))
    assert rates.upper_bound == decided.validate(DRAWS[60:]).upper_bound


def test_new_counts_that_equal_old_ones_are_new():
    counts = np.random.default_rng(0).poisson(3, (1100, 3))
    rates = fitted(counts[:100])[0].validate(counts[100:])
    assert (rates.seen, rates.n) == (0, 1000)


def test_a_dispatch_knows_its_own_errors():
    farms = pd.DataFrame({"bus": [2, 3], "forecast": 100.0, "capacity": 250.0}, ["n", "s"])
    errors = pd.DataFrame(25 * DRAWS[:, :2], columns=farms.index)
    model = Dispatch(pglib_case(5), farms, errors[:100], risk=0.1, ball=ccopt.Wasserstein(0.1))
    schedule = model.solve(method="cvar")
    assert schedule.validate(errors[:100]).interval == (0, 1)
    assert schedule.validate(errors[100:]).seen == 0
