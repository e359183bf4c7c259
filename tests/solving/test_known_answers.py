"""Small cases with answers derived by hand, in both front ends."""

from dataclasses import replace
from math import inf, sqrt

import numpy as np
import pytest
from oracle.certificate import certifies
from pytest import approx
from solving.toys import (
    METHODS,
    ONE_TO_TEN,
    TOY_ANSWERS,
    toy,
    toy_answer,
    toy_with_empty_row,
    toy_with_idle_generator,
)

import ccopt

every_method = pytest.mark.parametrize("method", METHODS)
exact_methods = pytest.mark.parametrize("method", ["refine", "exact"])


@every_method
@pytest.mark.parametrize("make", [toy, toy_with_empty_row])
@pytest.mark.parametrize(("p", "radius", "exact", "cvar"), TOY_ANSWERS)
def test_toy(build, make, method, p, radius, exact, cvar):
    built = build(make(p=p, radius=radius))
    result = built.solve(method=method)
    assert result.status == "optimal"
    assert result.objective == approx(toy_answer(method, exact, cvar), rel=1e-7)
    assert built.decision()[0] == approx(result.objective)
    assert result[built.chances[0]].radius == radius
    assert result[built.chances[0]].worst_case_risk <= 0.2 + 1e-8


def test_risks_are_those_of_the_decision(build):
    built = build(toy())
    outcome = built.solve(method="cvar")[built.chances[0]]
    # At 9.75, sample 10 fails, and a budget of 0.05 moves 0.05 / 0.75 of mass from sample 9.
    assert outcome.empirical_risk == approx(0.1)
    assert outcome.worst_case_risk == approx(0.1 + 0.05 / 0.75)


@every_method
def test_infeasible_toy_names_the_constraint_and_the_largest_radius(build, method):
    built = build(toy(radius=0.5, upper=11))
    result = built.solve(method=method)
    assert result.status == "infeasible"
    assert "limit0" in result.message
    assert "0.3" in result.message
    assert result.objective is None
    assert built.decision() is None


@every_method
def test_unbounded_toy(build, method):
    built = build(replace(toy(), cost=-np.ones(1)))
    assert built.solve(method=method).status == "unbounded"
    assert built.decision() is None


@every_method
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 100), (1, -1e6)])
def test_answer_follows_the_units(build, method, factor, shift):
    result = build(toy(ONE_TO_TEN * factor + shift, radius=0.05 * factor)).solve(method=method)
    assert (result.objective - shift) / factor == approx(toy_answer(method, 9.5, 9.75), rel=1e-7)


@every_method
@pytest.mark.parametrize(("risk", "p"), [(0.2, 1), (0.35, 1), (0.5, 2), (0.5, inf)])
def test_weights_are_repeated_samples(build, method, risk, p):
    samples, counts = np.array([1.0, 4.0, 9.0]), np.array([5, 3, 2])
    weighted = build(toy(samples, risk=risk, p=p, weights=counts / 10)).solve(method=method)
    repeated = build(toy(samples.repeat(counts), risk=risk, p=p)).solve(method=method)
    assert weighted.objective == approx(repeated.objective, rel=1e-7)


def test_weights_are_repeated_samples_in_the_worst_case():
    event, ball = ccopt.LinearEvent([[1.0]], [5.0]), ccopt.Wasserstein(radius=0.1)
    weighted = ccopt.worst_case(event, [1, 4, 9], ball, weights=[0.5, 0.3, 0.2])
    repeated = ccopt.worst_case(event, np.repeat([1, 4, 9], [5, 3, 2]), ball)
    assert weighted.probability == approx(0.7)
    assert repeated.probability == approx(0.7)


@exact_methods
@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (toy(np.arange(1, 101), risk=0.29, radius=0), 71),
        (toy(np.arange(1, 101), risk=0.07, radius=0.001, p=20), 94 + 0.001 * 100 ** (1 / 20)),
        (toy(radius=1e-6, p=2), 9 + 1e-6 * sqrt(10)),
    ],
    ids=["29 samples may fail", "no credit for an eighth sample", "tiny radius"],
)
def test_rounding_decides_nothing(build, method, model, answer):
    assert build(model).solve(method=method).objective == approx(answer, abs=2e-7)


@exact_methods
def test_idle_generator_needs_no_margin(build, method):
    model = toy_with_idle_generator()
    assert build(model).solve(method="cvar").status == "infeasible"
    built = build(model)
    assert built.solve(method=method).objective == approx(9.5)
    assert certifies(model, built.decision())


@every_method
def test_quadratic_cost_with_an_integer_decision(build, method):
    model = replace(toy(), quadratic=np.ones(1), integers=(0,))
    result = build(model).solve(method=method)
    assert result.status == "optimal"
    assert result.objective == approx(10 + 10**2)


def test_quadratic_cost_under_exact(sketch):
    # One sample of five may fail. Giving up (9, 1) costs 2² + 7², and (1, 7) costs 9² + 2².
    xi = sketch.uncertain([[9, 1], [1, 7], [2, 2], [1, 1], [0, 2]])
    x, y = sketch.variable("x"), sketch.variable("y")
    sketch.chance([xi[0] <= x, xi[1] <= y], radius=0)
    sketch.minimise(x**2 + y**2)
    result = sketch.solve(method="exact")
    assert result.status == "optimal"
    assert (x.value, y.value) == approx((2, 7), rel=1e-4)


@every_method
def test_each_chance_constraint_keeps_its_own_risk_and_ball(sketch, method):
    xi, x, y = sketch.uncertain(ONE_TO_TEN), sketch.variable("x"), sketch.variable("y")
    first = sketch.chance([xi <= x], name="first")
    second = sketch.chance([xi <= y], radius=0.5, p=inf, name="second")
    sketch.minimise(x + y)
    result = sketch.solve(method=method)
    assert (x.value, y.value) == approx(toy_answer(method, (9.5, 8.5), (9.75, 10)))
    assert (result[first].radius, result[second].radius) == (0.05, 0.5)


@pytest.mark.parametrize(("norm", "dual_norm"), [(1, 4), (2, 5), (inf, 7)])
def test_margin_is_the_radius_times_the_dual_norm(sketch, norm, dual_norm):
    xi, x = sketch.uncertain([[0.0, 0.0]] * 5), sketch.variable("x")
    sketch.chance([3 * xi[0] - 4 * xi[1] <= x], radius=0.5, p=inf, norm=norm)
    sketch.minimise(x)
    assert sketch.solve().objective == approx(0.5 * dual_norm)


def test_scale_zero_pins_a_coordinate(sketch):
    xi, x = sketch.uncertain([[0.0, 0.0]] * 5), sketch.variable("x")
    sketch.chance([3 * xi[0] - 4 * xi[1] <= x], radius=0.5, p=inf, scale=[2, 0])
    sketch.minimise(x)
    assert sketch.solve().objective == approx(0.5 * 3 * 2)


@every_method
def test_second_solve_sees_a_changed_parameter(sketch, method):
    xi, x, gain = sketch.uncertain(ONE_TO_TEN), sketch.variable("x"), sketch.parameter("gain", 1)
    sketch.chance([gain * xi <= x])
    sketch.minimise(x)
    first = sketch.solve(method=method)
    gain.value = 3
    assert sketch.solve(method=method).objective == approx(3 * toy_answer(method, 9.5, 9.75))
    assert first.objective == approx(toy_answer(method, 9.5, 9.75))


@pytest.mark.parametrize("front_end", ["pyomo"])
def test_second_solve_sees_a_fixed_variable(sketch):
    xi, x, help_ = sketch.uncertain(ONE_TO_TEN), sketch.variable("x"), sketch.variable("help_")
    help_.bounds = (0, 5)
    sketch.chance([xi <= x + help_])
    sketch.minimise(x)
    assert sketch.solve().objective == approx(4.5)
    help_.fix(1)
    assert sketch.solve().objective == approx(8.5)


def test_duals_of_a_congested_dispatch_match_finite_differences(sketch):
    """Three buses in a ring: units at buses 1 and 2, load and wind at bus 3."""
    wind = sketch.uncertain(np.random.default_rng(0).normal(0, 8, 60))
    load, rating = sketch.parameter("demand", 150), sketch.parameter("rating", 85)
    cheap, dear, share = (sketch.variable(name) for name in ("cheap", "dear", "share"))
    balance = sketch.require(cheap + dear == load)
    sketch.require(share >= 0)
    sketch.require(share <= 1)
    outputs = cheap - share * wind, dear - (1 - share) * wind
    rows = {"line": (2 * outputs[0] + outputs[1]) / 3 <= rating, "unit": outputs[1] <= 120}
    limit = sketch.chance(rows, risk=0.1)
    sketch.minimise(10 * cheap + 30 * dear)

    base = sketch.solve(method="cvar")
    price, congestion = sketch.dual(balance), abs(base[limit].duals["line"])
    load.value += 0.01
    assert (sketch.solve(method="cvar").objective - base.objective) / 0.01 == approx(price, 1e-4)
    load.value -= 0.01
    rating.value += 0.01
    saving = (base.objective - sketch.solve(method="cvar").objective) / 0.01
    assert saving == approx(congestion, rel=1e-4)
    assert (price, congestion) == approx((50, 60), rel=1e-4)
