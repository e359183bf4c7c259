"""Models with integers, against lists of all their decisions."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from oracle import listed
from oracle.certificate import certifies
from oracle.description import Chance, Model, Row, Units
from oracle.generate import Case
from oracle.judge import ask

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.methods import convex
from ccopt.methods.enumeration import Effort
from ccopt.program.lattice import Lattice


def _ask(model, method):
    return ask(Case(model, Units(), "cvxpy"), method)


def _knapsack(seed, items=11, **ball):
    rng = np.random.default_rng(seed)
    usual = rng.uniform(5, 20, items)
    rows = np.zeros((1, items)), np.eye(items)[None], np.array([6.0 * items]), np.zeros((1, items))
    fits = Chance(usual * rng.lognormal(0, 0.25, (60, items)), *rows, risk=0.1, radius=0.05)
    costs, ends = -usual * rng.uniform(0.8, 1.3, items), (np.zeros(items), np.ones(items))
    return Model(costs, *ends, (replace(fits, **ball),), integers=tuple(range(items)))


BALLS = [{}, {"p": 2, "radius": 0.3}, {"p": np.inf, "norm": 1}, {"weights": np.arange(60) / 1770}]


@pytest.mark.parametrize("ball", BALLS)
def test_a_knapsack_is_proved_at_any_p(ball):
    model = _knapsack(0, **ball)
    answer = _ask(model, "exact")
    assert answer.status == "optimal"
    assert answer.objective == pytest.approx(listed.exact_optimum(model), rel=1e-4)


def test_enumeration_alone_finds_the_optimum_and_its_early_bounds_hold(monkeypatch):
    monkeypatch.setattr("ccopt.methods.refine.search.Refinement.run", lambda *_, **__: None)
    model = _knapsack(1)
    optimum = listed.exact_optimum(model)
    assert _ask(model, "exact").objective == pytest.approx(optimum, rel=1e-4)
    monkeypatch.setattr(Effort, "thorough", lambda _: Effort(100, 1e9, (0.9, 0.7)))
    monkeypatch.setattr("ccopt.methods.exact.search.ExactSearch.run", lambda *_, **__: None)
    assert model.cost.sum() < _ask(model, "exact").bound <= optimum


@pytest.mark.parametrize("seed", range(3))
def test_tabu_search_comes_near_without_enumeration(seed, monkeypatch):
    monkeypatch.setattr(Effort, "quick", lambda _: Effort(0, 0))
    model = _knapsack(seed)
    answer = _ask(model, "refine")
    assert certifies(model, answer.decision)
    assert answer.objective == pytest.approx(listed.exact_optimum(model), rel=0.02)


@pytest.mark.parametrize("nodes_per_entry", [10, 0.005])
@pytest.mark.parametrize("norm", [1, 2])
def test_branching_proves_cvar_or_hands_over(norm, nodes_per_entry, monkeypatch):
    monkeypatch.setattr(convex, "_WHOLE_ENTRIES_BRANCHING", 0)
    monkeypatch.setattr(convex, "_NODES_PER_ENTRY", nodes_per_entry)
    model = _knapsack(2, 9, norm=norm)
    answer = _ask(model, "cvar")
    assert answer.status == "optimal"
    assert answer.objective == pytest.approx(listed.cvar_optimum(model), rel=1e-4)


@pytest.mark.parametrize(
    ("radius", "whole"), [(0.003, True), (0.1, True), (0.01, False), (0, True)]
)
def test_whole_limits_are_proved(radius, whole):
    rng = np.random.default_rng(0)
    needed = rng.poisson([5, 3, 4, 6], (80, 4)) + (not whole) * rng.random((80, 4))
    is_on = np.eye(4) + np.roll(np.eye(4), 1, axis=0)
    covered = Chance(needed, np.eye(4), np.zeros((4, 4, 4)), np.zeros(4), is_on, 0.1, radius)
    total = Row(np.ones(4), 24)
    costs = np.array([1, 1.5, 1, 1.25])
    model = Model(costs, np.zeros(4), np.full(4, 10), (covered,), None, (0, 1, 2, 3), (total,))
    answer = _ask(model, "exact")
    assert answer.status == "optimal"
    assert answer.bound == pytest.approx(listed.exact_optimum(model))


def test_few_holdings_match_the_best_choice_of_assets():
    returns = np.random.default_rng(0).normal(0.01, np.linspace(0.03, 0.06, 6), (1500, 6))

    def least(assets, method, most=None):
        shares, loss = cp.Variable(len(assets), nonneg=True), cp.Variable()
        row = -Uncertain(returns[:, assets]) @ shares <= loss
        rows = [cp.sum(shares) == 1, ChanceConstraint([row], risk=0.05, ball=Wasserstein(1e-4))]
        if most:
            is_held = cp.Variable(len(assets), boolean=True)
            rows += [shares <= is_held, cp.sum(is_held) <= most]
        return solve(cp.Problem(cp.Minimize(loss), rows), method=method).objective

    for method, tolerance in ("cvar", 1e-4), ("refine", 0.02):
        best = min(least(list(pair), method) for pair in itertools.combinations(range(6), 2))
        assert least(list(range(6)), method, 2) == pytest.approx(best, rel=tolerance)


@pytest.mark.parametrize(
    ("factors", "step"),
    [
        ([0.3, -0.7, 0, 1.1], 0.1),
        ([6, 15, 0, 9], 3),
        ([1, 2**0.5, 0, 1], None),
        ([1, 1, 1, 1], None),
    ],
)
def test_the_step_between_possible_values(factors, step):
    lattice = Lattice.of(np.array(factors, float), np.array([True, True, False, True]), 0.0)
    assert (lattice and lattice.step) == (step and pytest.approx(step))
