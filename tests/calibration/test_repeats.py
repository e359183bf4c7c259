"""Copies of a sample count once. Draws that merely came out equal count in full."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from calibration.reserves import normal, reserve, tolerance_limit
from scipy import signal, stats

import ccopt
from ccopt.calibration import folds
from ccopt.calibration.copies import without_copies
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.postsolve.repeats import origins


def series(rng, n, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=n))


def errors_in_single_precision(rng):
    forecast = rng.normal(0, 50, 2000)
    actual = forecast + rng.normal(size=2000)
    return actual.round(1).astype("f") - forecast.round(1).astype("f")


TIED = {
    "Poisson": lambda rng: rng.poisson(4, 2000),
    "large counts": lambda rng: rng.poisson(1e5, 2000),
    "Bernoulli": lambda rng: rng.random(2000) < 0.03,
    "rounded": lambda rng: rng.normal(size=500).round(2),
    "clipped": lambda rng: series(rng, 2000, 0.9).clip(0, 1.5),
    "long calms": lambda rng: series(rng, 5000, 0.99).clip(0, 1.5).round(2),
    "power curve": lambda rng: (8 * rng.weibull(2, 300)).round(1).clip(3, 13) ** 3,
    "outages": lambda rng: (rng.random((2000, 10)) < 0.08) @ rng.uniform(50, 400, 10),
    "single precision": errors_in_single_precision,
    "three counts": lambda rng: rng.poisson(4, (2000, 3)),
    "thirty switches": lambda rng: rng.random((1000, 30)) < 0.05,
    "equal columns": lambda rng: rng.normal(size=(2000, 1)).round(2) * [1, 2],
    "a short cycle": lambda rng: np.tile(np.arange(10), 100),
}
DRAWS = {
    "continuous": lambda rng: rng.normal(size=300),
    "five columns": lambda rng: rng.normal(size=(300, 5)),
    "rounded": lambda rng: rng.normal(size=300).round(3),
    "clipped": lambda rng: rng.normal(size=300).clip(0, 1.5),
    "five counts": lambda rng: rng.poisson(9, (300, 5)),
    "Poisson": lambda rng: rng.poisson(9, 300),
}
PICKS = {
    "twice": lambda rng: np.tile(np.arange(300), 2),
    "a week again": lambda rng: np.r_[:300, 100:268],
    "blocks": lambda rng: (rng.integers(276, size=(50, 1)) + np.arange(24)).ravel(),
    "bootstrap": lambda rng: rng.integers(300, size=300),
    "large bootstrap": lambda rng: rng.integers(300, size=3000),
}


def as_rows(values):
    return np.asarray(values, float).reshape(len(values), -1)


def kish(groups):
    return len(groups) ** 2 / (np.bincount(groups) ** 2).sum()


@pytest.mark.parametrize("kind", TIED)
def test_ties_are_not_copies(kind):
    for seed in range(10):
        values = as_rows(TIED[kind](np.random.default_rng(seed)))
        assert kish(origins(values)) == len(values)


@pytest.mark.parametrize(
    ("draw", "pick"),
    # Counts that are resampled one by one look just like fresh ones.
    [(d, p) for d in DRAWS for p in PICKS if d != "Poisson" or "bootstrap" not in p],
)
def test_copies_are_traced_to_their_observations(draw, pick):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        picked = PICKS[pick](rng)
        values = as_rows(DRAWS[draw](rng))[picked]
        found = origins(values)
        assert np.array_equal(values[found], values)
        assert kish(found) == pytest.approx(kish(picked), rel=0.25)


@pytest.mark.parametrize("samples", [normal(300), np.random.default_rng(0).poisson(30, 300)])
def test_samples_given_twice_get_the_same_decision(samples):
    once, twice = (solve(reserve(np.tile(samples, times))[0]) for times in (1, 2))
    assert twice.objective == pytest.approx(once.objective, abs=1e-3)
    assert twice["safe"].advice.n == pytest.approx(300, abs=1)
    assert twice["safe"].advice.sample_count == 600
    assert "copies of others" in str(twice["safe"].advice)


def test_no_fold_sees_a_copy_of_what_it_holds_out():
    picked = np.random.default_rng(0).integers(200, size=1000)
    continuous, counts = normal(200)[picked], (np.arange(200) % 7)[picked]
    x = cp.Variable(2)
    each = [
        ChanceConstraint([Uncertain(z) <= x[j]], risk=0.2)
        for j, z in enumerate([continuous, counts])
    ]
    result = solve(cp.Problem(cp.Minimize(cp.sum(x)), each))
    assert [c.advice.n for c in result] == pytest.approx([kish(picked)] * 2)
    for fold in folds.make_folds(without_copies(result.calibrate().program)):
        held_out = fold.wholes[0].samples.values[fold.periods[0]]
        assert not np.isin(held_out, fold.training.chances[0].samples.values).any()
        assert fold.periods[0] == fold.periods[1]


def test_a_bootstrap_is_covered():
    covered = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        objective = solve(reserve(rng.choice(rng.normal(size=150), 1500))[0]).objective
        covered += stats.norm.sf(objective) <= 0.1
    assert covered >= 18


def test_counts_land_on_the_tolerance_limit():
    samples = np.random.default_rng(0).poisson(20, 1000)
    result = solve(reserve(samples, integer=True)[0])
    assert (result.objective, result["safe"].advice.n) == (tolerance_limit(samples, 0.1), 1000)


def test_copies_keep_their_weights_and_periods_their_dates():
    week = pd.Series(normal(200), pd.date_range("2020-01-01", periods=200))
    weights = np.repeat([1.0, 3.0], 200) * np.tile(np.linspace(1, 2, 200), 2)
    twice = solve(reserve(pd.concat([week, week]), weights=weights)[0])
    once = solve(reserve(week, weights=weights[:200])[0])
    assert twice.objective == pytest.approx(once.objective)
    assert twice["safe"].advice.by_fold[-1].label.endswith("2020-07-18")


def test_too_few_observations_are_not_made_up_for_by_copies():
    samples = np.tile(normal(40), 50)
    with pytest.raises(ccopt.SampleError, match=r"2000 samples, which repeat 40 .* at least 59"):
        solve(reserve(samples, risk=0.05)[0])
    assert solve(reserve(np.tile(normal(59), 50), risk=0.05)[0]).status == "optimal"
