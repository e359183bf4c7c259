"""Fixed nominal distributions, the orders of the remainders, and the boundary estimates."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

import ccopt
from ccopt import LinearEvent, Regime, Wasserstein, nominal_worst_case

POSITIVE = LinearEvent([-1], 0)  # Each sample is its own distance.


@pytest.mark.parametrize("p", [1, 2, 7.5, 200])
@pytest.mark.parametrize("radius", [1e-12, 1e-3])
def test_example_1_has_density_2(p, radius):
    result = nominal_worst_case(stats.uniform(-0.25, 0.5), Wasserstein(radius, p))
    expected = (p + 1) ** (1 / (p + 1)) * (2 * radius) ** (p / (p + 1))
    assert result.regularizer == pytest.approx(expected, rel=1e-9, abs=1e-15)
    assert result.expansion.approximation == pytest.approx(expected, rel=1e-12, abs=0)


def test_example_1_on_a_grid():
    grid, event = (np.arange(10_000) + 0.5) / 10_000, LinearEvent([[-1], [1]], [0, 0.5])
    expansion = ccopt.expand(event, grid, Wasserstein(0.001))
    assert (expansion.exact, expansion.approximation) == pytest.approx([0.0632] * 2, abs=2e-4)


@pytest.mark.parametrize(("norm", "length"), [(1, 4), (2, 5), (math.inf, 7)])
def test_gaussian_half_space_in_closed_form(norm, length):
    covariance = [[2, 0.5], [0.5, 1]]
    law = stats.norm((20 - 11) / length, math.sqrt(18 + 12 + 16) / length)

    def cost(t):
        return law.mean() * (law.cdf(t) - law.cdf(0)) - law.var() * (law.pdf(t) - law.pdf(0))

    reach = brentq(lambda t: cost(t) - 0.05, 0, 10, xtol=1e-14)
    ball = Wasserstein(0.05, norm=norm)
    result = ccopt.gaussian_worst_case(LinearEvent([3, 4], 20), [1, 2], covariance, ball)
    assert result.probability == pytest.approx(law.sf(reach), abs=1e-10)
    assert result.multiplier == pytest.approx(1 / reach)


@pytest.mark.parametrize(
    ("law", "radius", "p", "regularizer"),
    [
        (stats.norm(1), 0, 1, 0),
        (stats.norm(1), 50, 2, stats.norm.cdf(1)),
        (stats.norm(-50), 1, 1, 0),
        (stats.norm(100, 1e-6), 1, 1, 0.01),
        (stats.expon(), 1, math.inf, 1 - math.exp(-1)),
        (stats.cauchy(), math.log(101) / (2 * math.pi), 1, math.atan(10) / math.pi),
        (stats.uniform(1, 1), 1e-12, 200, 0),
        (stats.randint(-1, 4), 0.4, 1, 0.5),
        (stats.randint(0, 10, loc=0.1), 1.05, 1, 0.5),
        (stats.rv_discrete(values=([-1, 0.3, 2.5], [0.2, 0.3, 0.5]))(loc=0.1), 0.06, 1, 0.15),
        (stats.rv_histogram(([1, 0, 1], [-1, 0, 1, 2])), 0.3125, 1, 0.25),
    ],
)
def test_known_distributions(law, radius, p, regularizer):
    result = nominal_worst_case(law, Wasserstein(radius, p))
    assert result.regularizer == pytest.approx(regularizer, abs=1e-8)


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")
def test_newer_scipy_distributions():
    ball = Wasserstein(0.01)
    assert nominal_worst_case(stats.Binomial(n=5, p=0.5), ball).regularizer == pytest.approx(
        1 / 32 + 0.01
    )
    uniform = nominal_worst_case(stats.Uniform(a=0, b=1), ball)
    assert uniform.regularizer == pytest.approx(math.sqrt(0.02))


def test_an_atom_at_the_margin_leaves_no_remainder():
    expansion = nominal_worst_case(stats.poisson(2, loc=3), Wasserstein(0.5, 2)).expansion
    assert (expansion.exact, expansion.approximation) == pytest.approx([1 / 36] * 2)


@pytest.mark.parametrize(
    ("law", "radius", "p", "order"),
    [
        (stats.norm(1), 1e-5, 1, 1),
        (stats.norm(1), 1e-5, 2, 4 / 3),
        (stats.norm(1), 1e-5, math.inf, 2),
        (stats.beta(2, 2), 1e-6, 1, 2 / 3),
        (stats.beta(2, 2), 1e-6, math.inf, 2),
        (stats.uniform(1, 1), 1e-3, 1, 2),
        (stats.uniform(1, 1), 1e-2, 2, 4),
    ],
)
def test_orders_of_table_1(law, radius, p, order):
    large, small = (
        nominal_worst_case(law, Wasserstein(r, p)).expansion for r in (radius, radius / 2)
    )
    assert math.log2(large.remainder / small.remainder) == pytest.approx(order, abs=0.02)
    assert large.term.remainder_order == pytest.approx(order)


@pytest.mark.parametrize(
    ("margin", "p", "exponent", "order"),
    [(0, 1, 1, 0.75), (0, 2, 0.75, 0.75), (0, math.inf, 0.5, 0.75), (1, 2, 0.25, 1)],
)
def test_orders_of_table_2(margin, p, exponent, order):
    rng, term = np.random.default_rng(0), ccopt.LeadingTerm(p, density=1, margin=margin)

    def remainder(n):
        ball, draws = Wasserstein(n**-exponent, p), margin + rng.random((150, n))
        exact = np.array([ccopt.worst_case(POSITIVE, z, ball).regularizer for z in draws])
        return np.abs(exact - term(ball.radius)).mean()

    assert math.log(remainder(300) / remainder(30_000), 100) == pytest.approx(order, abs=0.07)


@pytest.mark.parametrize("law", [stats.norm(1.645), stats.t(3, 1), stats.expon(), stats.uniform()])
def test_density_is_unbiased_at_the_boundary_and_its_interval_covers(law):
    draws = law.rvs((150, 4000), random_state=0)
    found, truth = [ccopt.estimate_boundary(POSITIVE, z) for z in draws], law.pdf(0)
    assert np.mean([one.density for one in found]) == pytest.approx(truth, rel=0.05)
    assert 0.9 <= np.mean([one.interval[0] <= truth <= one.interval[1] for one in found]) < 1
    assert np.mean([one.regime is Regime.ZERO_MARGIN for one in found]) > 0.97


@pytest.mark.parametrize(
    ("law", "n", "conclusive"),
    [
        (stats.uniform(1, 1), 200, True),
        (stats.randint(1, 5), 200, True),
        (stats.uniform(), 10, False),
        (stats.norm(6), 2000, False),
        (stats.beta(2, 2), 50_000, False),
    ],
)
def test_positive_margin_is_found_or_taken_for_caution(law, n, conclusive):
    samples = law.rvs(n, random_state=0)
    found = ccopt.estimate_boundary(POSITIVE, samples)
    assert (found.regime, found.conclusive) == (Regime.POSITIVE_MARGIN, conclusive)
    assert found.margin == samples.min()
    assert ("cannot tell" in str(found)) != conclusive


def test_an_atom_on_the_boundary_is_not_density():
    samples = np.random.default_rng(0).permutation(np.r_[np.zeros(5000), np.linspace(0, 1, 15_000)])
    expansion = ccopt.expand(POSITIVE, samples, Wasserstein(1e-4))
    assert (expansion.term.atom, expansion.term.density) == pytest.approx((0.25, 0.75), rel=0.01)
    assert abs(expansion.remainder) < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ball: nominal_worst_case([1, 2], ball), "scipy.stats"),
        (lambda ball: nominal_worst_case(stats.t, ball), "valid parameters"),
        (lambda ball: nominal_worst_case(stats.norm(0, -1), ball), "valid parameters"),
        (lambda ball: ccopt.gaussian_worst_case(LinearEvent([[1], [2]], 1), 0, 1, ball), "one row"),
        (lambda ball: ccopt.gaussian_worst_case(POSITIVE, 0, -1, ball), "semidefinite"),
        (lambda ball: ccopt.gaussian_worst_case(POSITIVE, 0, np.eye(2), ball), "shape"),
        (lambda ball: ccopt.gaussian_worst_case(POSITIVE, 0, 0, ball), "constant"),
        (lambda ball: ccopt.LeadingTerm(1, 1)(-1), "at least 0"),
        (lambda ball: ccopt.LeadingTerm(0.5, 1), "between 1 and inf"),
        (lambda ball: ccopt.LeadingTerm(1, -1), "at least 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ccopt.InputError, match=message):
        call(Wasserstein(0.1))
