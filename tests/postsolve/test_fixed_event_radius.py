import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ccopt
from benchmarks.post_solve import SERIES, autoregressive
from ccopt import LinearEvent, recommend_radius, worst_case
from ccopt.data.samples import as_samples
from ccopt.postsolve import intervals

NORMAL = np.random.default_rng(0).normal(size=1000)
EVENT = LinearEvent([1], 1.5)
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("series", SERIES)
def test_coverage(series):
    (draw, law), rng = SERIES[series], np.random.default_rng(1)
    event, covered = LinearEvent([1], law.isf(0.05)), 0
    for _ in range(1000):
        samples = draw(rng, 1000)
        covered += worst_case(event, samples, recommend_radius(event, samples).ball).risk >= 0.05
    assert 930 <= covered <= 980


@pytest.mark.parametrize(("p", "exponent"), [(1, 1), (2, 0.75), (200, 0.5025), (math.inf, 0.5)])
def test_the_least_radius_that_reaches_the_bound(p, exponent):
    advice = pickle.loads(pickle.dumps(recommend_radius(EVENT, NORMAL, p=p, confidence=0.9)))
    test = stats.binomtest(int((NORMAL <= 1.5).sum()), 1000, alternative="greater")
    bound = test.proportion_ci(0.9).low
    curve = ccopt.worst_case_curve(EVENT, NORMAL, advice.ball)
    assert (
        curve.probability(advice.radius)
        <= bound + 1e-12
        < curve.probability(advice.radius * 0.9999)
    )
    assert (advice.n, advice.regime, advice.margin) == (1000, "zero margin", 0)
    assert advice.exponent == pytest.approx(exponent)
    assert advice.radius == advice.constant * advice.n**-advice.exponent == advice.radius_at(1000)
    assert advice.radius_at([4000]) == pytest.approx(advice.radius / 4**exponent)
    assert advice.plug_in_radius == pytest.approx(advice.radius, rel=0.5)
    assert "not a decision that was optimised" in str(advice)


@pytest.mark.parametrize(("p", "exponent"), [(1, 0.5), (2, 0.25), (math.inf, 0)])
def test_all_safe_at_a_margin(p, exponent):
    advice = recommend_radius(LinearEvent([1], 3), np.ones(100), p=p)
    assert (advice.regime, advice.margin, advice.exponent) == ("positive margin", 2, exponent)
    assert advice.radius == pytest.approx(2 * (1 - 0.05 ** (1 / 100)) ** (1 / p))
    assert "No sample fails" in str(advice)


@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_few_samples_get_a_radius_and_a_note(n):
    advice = recommend_radius(EVENT, NORMAL[:n], independent=True)
    assert advice.probability_bound == pytest.approx(0.05 ** (1 / n))
    assert not advice.boundary.conclusive
    assert "need at least 20" in str(advice)
    assert recommend_radius(EVENT, NORMAL[:n]).radius >= advice.radius


@pytest.mark.parametrize("limit", [0.3, 0.1 + 0.2])
def test_samples_on_the_boundary_do_not_give_radius_zero(limit):
    samples = np.random.default_rng(0).integers(0, 5, 500) / 10
    advice = recommend_radius(LinearEvent([1], limit), samples)
    assert advice.radius > 1e-3
    assert advice.probability_bound < np.mean(samples < 0.3)


def test_weights_and_units():
    weights = np.tile([1, 3], 500)
    assert recommend_radius(EVENT, NORMAL, weights=weights).n == pytest.approx(800)
    radius = recommend_radius(EVENT, NORMAL).radius
    assert recommend_radius(EVENT, NORMAL, scale=2).radius == pytest.approx(radius / 2)
    tiny = recommend_radius(LinearEvent([1], 1.5e-9), 1e-9 * NORMAL)
    assert tiny.radius / 1e-9 == pytest.approx(radius)


def test_sorted_samples_are_pointed_out():
    assert "independent=True" in str(recommend_radius(EVENT, np.sort(NORMAL)))
    assert recommend_radius(EVENT, np.sort(NORMAL), independent=True).n == 1000


def test_a_fitted_event_warns_only_on_its_own_samples():
    event = LinearEvent([1], 1.5, fitted_to=as_samples(NORMAL))
    with pytest.warns(ccopt.CcoptWarning, match=r"result\[constraint\].advice"):
        recommend_radius(event, NORMAL)
    assert recommend_radius(event, -NORMAL).radius == recommend_radius(EVENT, -NORMAL).radius


@pytest.mark.parametrize(
    ("event", "options", "message"),
    [
        (LinearEvent([1], -9), {}, "probability at most 0.00299"),
        (LinearEvent([0], 1), {}, "cannot be moved"),
        (EVENT, {"confidence": 95}, "95% as 0.95"),
        (EVENT, {"confidence": 0.05}, "confidence=0.95"),
    ],
)
def test_no_radius(event, options, message):
    with pytest.raises(ccopt.InputError, match=message):
        recommend_radius(event, NORMAL, **options)


@pytest.mark.parametrize("n", [20_000, 400_000])
def test_effective_size_of_an_autoregression(n):
    # The signs of two Gaussians at correlation r have correlation 2 asin(r) / π.
    time = 1 + 4 / math.pi * np.arcsin(0.85 ** np.arange(1, 200)).sum()
    series = autoregressive(np.random.default_rng(0), n)
    assert intervals.effective_sample_size(series) == pytest.approx(n / time, rel=0.15)
    assert intervals.effective_sample_size(np.random.default_rng(0).permutation(series)) == n


def test_samples_needed():
    assert intervals.samples_needed(0.05, 0.95) == 59
    assert intervals.upper_bound(0, 59, 0.95) <= 0.05 < intervals.upper_bound(0, 58, 0.95)


def test_no_modelling_library_is_loaded():
    script = (
        "import sys, ccopt; event = ccopt.LinearEvent([1], 2); z = [1, 3, 0];"
        "ccopt.worst_case(event, z, ccopt.recommend_radius(event, z).ball);"
        "ccopt.validate(event, z, by=['a', 'b', 'a']);"
        "print({'cvxpy', 'pyomo', 'matplotlib', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"set()"


@pytest.mark.parametrize("width", [1, 4, 15, 60])
def test_the_long_run_variance_within_and_beyond_the_first_lags(width):
    series = np.convolve(np.random.default_rng(0).normal(size=2000), np.ones(width), "valid")
    series -= series.mean()
    covariances = np.correlate(series, series, "full")[len(series) - 1 :] / len(series)
    end = next(k for k in range(0, len(series), 2) if covariances[k : k + 2].sum() <= 0)
    expected = 2 * covariances[:end].sum() - covariances[0], end - 1
    assert intervals._long_run_variance(series) == pytest.approx(expected)
