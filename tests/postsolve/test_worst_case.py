"""The worst case against a transport LP, POT's distance, the dual and exact arithmetic."""

import itertools
import math
import pickle
import tracemalloc
from dataclasses import FrozenInstanceError
from fractions import Fraction

import numpy as np
import ot
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import ccopt
from ccopt import LinearEvent, Wasserstein, worst_case

TOY = np.arange(1.0, 11)
NORMS = [1, 2, math.inf]


def random_case(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(12)) if seed % 2 else np.full(12, 1 / 12)
    scale = rng.uniform(0.5, 2, 3) if seed % 3 else np.ones(3)
    return rng.normal(size=(3, 3)), rng.uniform(1, 3, 3), rng.normal(size=(12, 3)), weights, scale


def projection(z, a, b, norm):
    """The nearest point of a @ y = b, without the dual norm."""
    if norm == 2:
        return z + np.linalg.lstsq(a[None], [b - a @ z])[0]
    d = len(z)
    bounds = np.eye(d) if norm == 1 else np.ones((d, 1))
    extra = bounds.shape[1]
    rows = np.block([[np.eye(d), -bounds], [-np.eye(d), -bounds]])
    cost, plane = np.r_[np.zeros(d), np.ones(extra)], [np.r_[a, np.zeros(extra)]]
    return z + linprog(cost, rows, np.zeros(2 * d), plane, [b - a @ z], bounds=(None, None)).x[:d]


def ground_distances(u, v, norm):
    return cdist(u, v, {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}[norm])


@pytest.mark.parametrize(("seed", "norm"), list(itertools.product(range(4), NORMS)))
def test_agrees_with_a_transport_lp(seed, norm):
    A, b, samples, weights, scale = random_case(seed)
    points = samples / scale
    boundary = [projection(z, A[k] * scale, b[k], norm) for z in points for k in range(3)]
    lengths = ground_distances(points, np.vstack([points, boundary]), norm)
    safe = np.r_[(samples @ A.T <= b).all(axis=1), np.zeros(len(boundary))]
    marginals = np.kron(np.eye(12), np.ones(len(safe)))
    for p, radius in itertools.product([1, 1.5, 3, math.inf], [0.03, 0.3, 5]):
        budget = (lengths > radius, 0) if p == math.inf else (lengths**p, radius**p)
        lp = linprog(np.tile(safe, 12), [budget[0].ravel()], [budget[1]], marginals, weights)
        ball = Wasserstein(radius, p, norm, scale)
        result = worst_case(LinearEvent(A, b), samples, ball, weights=weights)
        assert result.probability == pytest.approx(lp.fun, abs=1e-9)
        if p < math.inf:
            assert result.multiplier == pytest.approx(-lp.ineqlin.marginals[0], rel=1e-7)


@pytest.mark.parametrize("p", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize(("seed", "norm"), list(itertools.product(range(4), NORMS)))
def test_distribution_is_in_the_ball_and_attains_the_value(seed, norm, p):
    A, b, samples, weights, scale = random_case(seed)
    ball = Wasserstein(0.25, p, norm, scale)
    result = worst_case(LinearEvent(A, b), samples, ball, weights=weights)
    found = result.distribution
    lengths = ground_distances(samples / scale, found.atoms / scale, norm)
    cost, budget = (1.0 * (lengths > 0.25), 0) if p == math.inf else (lengths**p, 0.25**p)
    assert ot.emd2(weights, found.weights, cost) <= budget + 1e-12
    inside = (found.atoms @ A.T < b - 1e-12).all(axis=1)
    assert found.weights[inside].sum() == pytest.approx(result.probability, abs=1e-12)
    assert (inside == ~found.failed).all()
    assert np.bincount(found.origins, found.weights) == pytest.approx(weights)
    assert sum(result.by_row.values()) == pytest.approx(result.regularizer)


def test_toy_by_hand():
    # Sample 9 costs 0.05 and sample 8 costs 0.15, so a budget of 0.125 takes half of sample 8.
    result = worst_case(LinearEvent([1], 9.5, names=["cap"]), TOY, Wasserstein(0.125))
    assert (result.nominal_probability, result.probability) == pytest.approx((0.9, 0.75))
    assert (result.multiplier, result.max_radius) == pytest.approx((1 / 1.5, 4.05))
    assert (result.moved.tolist(), result.split) == ([8, 7], 7)
    assert result.by_row == pytest.approx({"cap": 0.15})
    assert result.distribution.atoms == pytest.approx([1, 2, 3, 4, 5, 6, 7, 8, 9.5, 10, 9.5])
    assert "0.75" in str(result)


@pytest.mark.parametrize(
    ("radius", "p", "probability"),
    [(0, 1, 0.8), (1e-12, 200, 0.7), (0, math.inf, 0.8), (1, math.inf, 0.7), (1.01, math.inf, 0.6)],
)
def test_the_safe_set_is_closed(radius, p, probability):
    result = worst_case(LinearEvent([3], 24), TOY, Wasserstein(radius, p))
    assert result.probability == pytest.approx(probability, abs=1e-15)


@pytest.mark.parametrize("p", [1, 2, 200, math.inf])
def test_everything_is_lost_at_the_largest_radius(p):
    event = LinearEvent([1], 9.5)
    radius = worst_case(event, TOY, Wasserstein(0, p)).max_radius
    assert worst_case(event, TOY, Wasserstein(radius * 1.000001, p)).probability == 0
    assert worst_case(event, TOY, Wasserstein(radius * 0.999, p)).probability > 0


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("radius", [1e-12, 0.002, 0.995, 495])
def test_no_overflow_at_p_200(unit, radius):
    distances = [0.001, 1, 2, 500, 1e6]
    budget, lost = Fraction(radius) ** 200, Fraction(0)
    for distance in distances:
        mass = min(Fraction(1, 5), budget / Fraction(distance) ** 200)
        budget, lost = budget - mass * Fraction(distance) ** 200, lost + mass
    with np.errstate(all="raise"):
        ball = Wasserstein(radius * unit, 200)
        result = worst_case(LinearEvent([-1], 0), unit * np.array(distances), ball)
        assert result.regularizer == pytest.approx(float(lost), rel=1e-10)
        assert math.isfinite(result.max_radius)
        assert result.multiplier >= 0


def test_a_tiny_regularizer_keeps_its_digits():
    result = worst_case(LinearEvent([1], 9.5), TOY, Wasserstein(1e-12, 2))
    assert result.regularizer == pytest.approx(4e-24, rel=1e-12, abs=0)


def test_weights_act_as_repeats():
    event, ball = LinearEvent([1], 4), Wasserstein(0.9, 2)
    weighted = worst_case(event, [1, 2, 3, 3.9], ball, weights=[0.5, 0.3, 0.2, 0])
    repeated = worst_case(event, np.repeat([1, 2, 3], [5, 3, 2]), ball)
    assert weighted.probability == pytest.approx(repeated.probability)
    assert weighted.moved.tolist() == [2, 1]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("radius", [0, 1e-4, 0.1, 9])
def test_large_inputs_meet_the_dual(radius, weighted):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=100_000).round(3)
    # Little weight near the boundary misleads the pilot sample.
    weights = np.exp(-3 * samples) if weighted else np.ones(len(samples))
    result = worst_case(LinearEvent([1], 1.0005), samples, Wasserstein(radius, 2), weights=weights)
    gain = np.minimum(1, result.multiplier * np.maximum(1.0005 - samples, 0) ** 2)
    dual = np.average(gain, weights=weights) - result.multiplier * radius**2
    assert result.probability == pytest.approx(dual, abs=1e-10)
    assert result.moved_masses.sum() == pytest.approx(result.regularizer)


@pytest.mark.parametrize("p", [1, 2, 200, math.inf])
def test_curve_and_tolerated_radius(p):
    A, b, samples, weights, _ = random_case(1)
    event, ball, radii = LinearEvent(A, b + 2), Wasserstein(p=p), [0, 0.01, 0.2, 0.7, 50]
    curve = ccopt.worst_case_curve(event, samples, ball, weights=weights)
    singly = [worst_case(event, samples, ball.with_radius(r), weights=weights) for r in radii]
    assert curve.probability(radii) == pytest.approx([one.probability for one in singly])
    radius = ccopt.tolerated_radius(event, samples, ball, risk=0.5, weights=weights)
    assert curve.probability(radius * 0.999999) >= 0.5 > curve.probability(radius * 1.000001)
    assert curve.radius_for(curve.nominal_probability - 0.5) == pytest.approx(radius)


def test_tolerated_radius_on_the_toy():
    assert ccopt.tolerated_radius(LinearEvent([1], 11), TOY, risk=0.2) == pytest.approx(0.3)
    assert ccopt.tolerated_radius(LinearEvent([1], 5), TOY, risk=0.2) == -math.inf


@pytest.mark.parametrize("p", [1, math.inf])
@pytest.mark.parametrize(("a", "b", "probability"), [(1, 0, 0), (0, 0, 1), (0, -1, 0)])
def test_nothing_to_move(a, b, probability, p):
    result = worst_case(LinearEvent([a], b), TOY, Wasserstein(1, p))
    assert (result.probability, result.regularizer, result.by_row) == (probability, 0, {})
    assert result.distribution.atoms == pytest.approx(TOY)


def test_the_result_is_a_snapshot():
    samples, A = TOY.copy(), np.ones((1, 1))
    result = worst_case(LinearEvent(A, 9.5), samples, Wasserstein(0.05))
    samples[:], A[:] = 0, -1
    assert pickle.loads(pickle.dumps(result)).distribution.atoms[7:9] == pytest.approx([8, 9.5])
    with pytest.raises(FrozenInstanceError):
        result.probability = 1


def test_memory_does_not_grow_with_the_rows():
    rng = np.random.default_rng(0)
    samples, event = rng.normal(size=(20_000, 2)), LinearEvent(rng.normal(size=(2000, 2)), 9)
    tracemalloc.start()
    worst_case(event, samples, Wasserstein(0.01))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # All the slacks at once would take 320 MB.


@pytest.mark.parametrize(
    ("event", "ball", "message"),
    [
        (LinearEvent([1], 1), Wasserstein(), "numeric radius"),
        (LinearEvent([1], 1), 0.1, "must be a Wasserstein"),
        (TOY, Wasserstein(1), r"constraint.event\(\)"),
        (LinearEvent([1, 1], 1), Wasserstein(1), "Rows are samples"),
    ],
)
def test_bad_arguments(event, ball, message):
    with pytest.raises(ccopt.InputError, match=message):
        worst_case(event, TOY, ball)
