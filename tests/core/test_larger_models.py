"""Sizes at which rows are generated, pooled and left dormant, against models written in full."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

from benchmarks.instances import wind_instance
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.portfolio import PortfolioWorkload
from benchmarks.workloads.production import ProductionWorkload
from benchmarks.workloads.transportation import TransportationWorkload
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

WORKLOADS = {
    "one dense row": lambda: PortfolioWorkload.of(12, 3000, 0),
    "weights": lambda: PortfolioWorkload.of(12, 2500, 1, weights=np.geomspace(0.1, 1, 2500)),
    "constant rows": lambda: TransportationWorkload.of(12, 700, 0),
    "varying rows": lambda: DispatchWorkload.of(wind_instance(39, 120), 2),
    "many constraints": lambda: ProductionWorkload.of(25, 120, 0),
}


def tolerated_radius(slacks, norm, risk):
    """At p = 1, where `risk` is a whole number of samples."""
    return np.sort(np.maximum(slacks, 0))[: round(risk * len(slacks))].sum() / len(slacks) / norm


@pytest.mark.parametrize("name", WORKLOADS)
def test_generated_cvar_equals_the_whole_model_and_refine_beats_it(name):
    workload = WORKLOADS[name]()
    whole, problem = workload.cvar_by_hand(), workload.in_cvxpy()
    whole.solve(solver="CLARABEL")
    assert solve(problem, method="cvar").objective == pytest.approx(whole.value, rel=1e-5)
    sense = 1 if isinstance(problem.objective, cp.Minimize) else -1
    assert sense * solve(problem).objective < sense * whole.value


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_of_a_two_sided_reserve_is_valid_and_close(seed):
    errors = np.random.default_rng(seed).standard_t(4, 200)
    up, down, xi = cp.Variable(), cp.Variable(), Uncertain(errors)
    covered = ChanceConstraint([xi <= up, -xi <= down], risk=0.1, ball=Wasserstein(radius=0.005))
    result = solve(cp.Problem(cp.Minimize(up + 2 * down), [covered]))

    def least_down(upward):
        low, high = 0.0, 20.0
        for _ in range(30):
            middle = (low + high) / 2
            safe = tolerated_radius(np.minimum(upward - errors, middle + errors), 1, 0.1) >= 0.005
            low, high = (low, middle) if safe else (middle, high)
        return high

    best = min(upward + 2 * least_down(upward) for upward in np.linspace(1, 6, 400))
    assert 0.98 * best < result.bound <= best
    assert result.objective <= 1.01 * best


def test_refine_moves_a_knapsack_past_cvar():
    random = np.random.default_rng(1)
    sizes = random.uniform(1, 10, 12)
    values = sizes + random.uniform(0, 4, 12)
    samples = sizes * (1 + 0.3 * random.standard_normal((60, 12)))
    best = max(
        values @ choice
        for choice in map(np.array, itertools.product([0, 1], repeat=12))
        if tolerated_radius(30 - samples @ choice, 1, 0.2) >= 0.005
    )
    taken = cp.Variable(12, boolean=True)
    ball = Wasserstein(radius=0.005, norm=1)
    fits = ChanceConstraint([Uncertain(samples) @ taken <= 30], risk=0.2, ball=ball)
    problem = cp.Problem(cp.Maximize(values @ taken), [fits])
    assert solve(problem, method="cvar").objective < solve(problem).objective <= best + 1e-9


def test_exact_bounds_many_varying_rows_that_no_few_of_bound():
    samples = np.random.default_rng(7).uniform(0.2, 1, (8, 12, 4))
    made, xi = cp.Variable(4, nonneg=True), Uncertain(samples)
    fits = ChanceConstraint([xi @ made <= 1], risk=0.25, ball=Wasserstein(radius=0))
    result = solve(cp.Problem(cp.Maximize(cp.sum(made)), [fits]), method="exact")
    best = max(
        cp.Problem(cp.Maximize(cp.sum(made)), [np.vstack(kept) @ made <= 1]).solve(solver="HIGHS")
        for kept in itertools.combinations(samples, 6)
    )
    assert (result.status, result.objective) == ("optimal", pytest.approx(best, rel=1e-4))
