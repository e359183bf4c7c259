"""Each function of a fixed event under a support, against distances worked out by hand."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ccopt
from ccopt import DistanceEvent, InputError, LinearEvent, SampleError, Wasserstein

# x + y <= 3 with x <= 1: the nearest failing point is on the line, or else the corner (1, 2).
SAMPLES = pd.DataFrame(np.random.default_rng(0).normal(0.5, 1, (600, 2)), columns=["x", "y"])
SAMPLES["x"] = SAMPLES["x"].clip(upper=1)
EVENT, SUPPORT = LinearEvent([1, 1], 3), (None, {"y": np.inf, "x": 1})
X, Y = SAMPLES.to_numpy().T
SLACKS = 3 - X - Y
BY_HAND = DistanceEvent(np.where(X + SLACKS / 2 <= 1, SLACKS / 2**0.5, np.hypot(1 - X, 2 - Y)))
CERTAIN = LinearEvent([2, 0], 2)


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_every_function_uses_the_distances_within_the_support(p):
    ball, free = Wasserstein(0.1, p, support=SUPPORT), Wasserstein(0.1, p)
    for measure in (
        lambda *given: ccopt.worst_case(*given).probability,
        lambda *given: ccopt.worst_case_curve(*given).probability(0.3),
        lambda *given: ccopt.tolerated_radius(*given, risk=0.1),
        lambda *given: ccopt.expand(*given).approximation,
        lambda *given: ccopt.estimate_boundary(*given).density,
    ):
        found = measure(EVENT, SAMPLES, ball)
        assert found == pytest.approx(measure(BY_HAND, SAMPLES, free))
        assert found != pytest.approx(measure(EVENT, SAMPLES, free))
    advice = ccopt.recommend_radius(EVENT, SAMPLES, p=p, support=SUPPORT)
    assert advice.radius == pytest.approx(ccopt.recommend_radius(BY_HAND, SAMPLES, p=p).radius)
    assert ccopt.worst_case(EVENT, SAMPLES, advice.ball).distribution.atoms[:, 0].max() == 1
    assert pickle.loads(pickle.dumps(advice)).ball == advice.ball


def test_the_radius_tolerated_at_risk_0():
    def tolerated(limit, p, weights=None):
        ball = Wasserstein(p=p, support=(0, 5))
        return ccopt.tolerated_radius(
            LinearEvent([1], limit), [1, 3], ball, risk=0, weights=weights
        )

    assert [tolerated(limit, 1) for limit in (2, 4, 5)] == [-math.inf, 0, math.inf]
    assert [tolerated(limit, math.inf) for limit in (2, 4, 5)] == [-math.inf, 1, math.inf]
    assert tolerated(2, math.inf, [1, 0]) == 1


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize("support", [SUPPORT, LinearEvent([[1, 0], [-1, 1]], [1, 9])])
def test_an_event_that_holds_on_the_whole_support(p, support):
    ball = Wasserstein(100, p, support=support)
    worst = ccopt.worst_case(CERTAIN, SAMPLES, ball)
    assert (worst.risk, worst.max_radius, worst.by_row, worst.split) == (0, math.inf, {}, None)
    assert np.array_equal(worst.distribution.atoms, SAMPLES)
    assert "probability 1 at any radius" in repr(ccopt.worst_case_curve(CERTAIN, SAMPLES, ball))
    expansion = ccopt.expand(CERTAIN, SAMPLES, ball)
    assert expansion.exact == expansion.approximation == 0
    assert "no safe sample can be moved" in repr(ccopt.estimate_boundary(CERTAIN, SAMPLES, ball))
    advice = ccopt.recommend_radius(CERTAIN, SAMPLES, p=p, support=support)
    assert (advice.radius, advice.radius_at(10), advice.probability_bound) == (0, 0, 1)
    assert "holds on the whole support" in repr(advice)
    report = ccopt.event_report(CERTAIN, SAMPLES, p=p, support=support)
    assert "No radius is needed" in report.html() and json.loads(report.json())["risk_bound"] == 0


def test_samples_that_only_the_scale_keeps_from_failure_prove_nothing():
    with pytest.raises(SampleError, match="cannot be moved to failure"):
        ccopt.recommend_radius(LinearEvent([0, 1], 9), SAMPLES, scale=[1, 0], support=SUPPORT)


def test_the_report_where_only_some_samples_can_fail():
    event = LinearEvent([1, 0], np.where(np.arange(600) % 2, 0.9, 1.0))
    report = ccopt.event_report(event, SAMPLES, support=SUPPORT)
    assert "50% cannot be moved to failure" in report.html()
    assert "nor does the worst case: x ≤ 1." in " ".join(report.text().split())
    assert json.loads(report.json())["support"]["upper"] == [1, "inf"]


def test_what_cannot_honour_a_support_refuses_it():
    ball = Wasserstein(0.1, support=(-9, 9))
    for call in (
        lambda ball: ccopt.worst_case(BY_HAND, SAMPLES, ball),
        lambda ball: ccopt.nominal_worst_case(stats.norm(2), ball),
        lambda ball: ccopt.gaussian_worst_case(EVENT, [0, 0], np.eye(2), ball),
    ):
        with pytest.raises(InputError, match="The ball has a support, but"):
            call(ball)
        assert 0 < call(Wasserstein(0.1, support=(None, None))).probability < 1


def test_bounds_follow_labels_and_shapes():
    with pytest.raises(SampleError, match="cannot be matched by label"):
        ccopt.worst_case(EVENT, SAMPLES, Wasserstein(1, support=(None, {"X": 1, "Y": 9})))
    swapped = LinearEvent(pd.DataFrame({"y": [0], "x": [1]}), [1])
    assert ccopt.worst_case(CERTAIN, SAMPLES, Wasserstein(1, support=swapped)).risk == 0
    days, last = np.zeros((5, 3, 2)), LinearEvent(np.eye(6)[5], 2)
    for upper, risk in (([9, 2], 0), ([2, 9], 1), (np.full((3, 2), 2), 0)):
        assert ccopt.worst_case(last, days, Wasserstein(9, support=(0, upper))).risk == risk
