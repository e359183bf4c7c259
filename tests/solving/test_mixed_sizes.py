"""Models in which a few numbers are far from the others, against brackets in closed form."""

import cvxpy as cp
import numpy as np
import pytest

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

ERRORS = np.random.default_rng(0).normal(0, [10, 15], (40, 2))
RISK, RADIUS = 0.1, 0.05
USUAL = {"cost": 1.0, "curve": 1.0, "gain": 1.0, "shift": 0.0, "spread": 1.0}


def numbers(**changes):
    return {name: np.ones(2) * changes.get(name, usual) for name, usual in USUAL.items()}


def random_numbers(random):
    values = numbers()
    for name in random.choice(list(USUAL), 2):
        sign = random.choice([1, -1]) if name in ("cost", "shift") else 1
        values[name][random.integers(2)] = sign * 10.0 ** random.choice([-6, -3, 3, 6, 9])
    return values


class Model:
    """Minimise `cost @ x + curve @ x**2`, where `spread * error + shift <= gain * x`."""

    def __init__(self, kind):
        self.kind, self.xi, x = kind, Uncertain(ERRORS), cp.Variable(2)
        self.given = p = {name: cp.Parameter(2, nonneg=name == "curve") for name in USUAL}
        rows = self.xi + p["shift"] <= cp.multiply(p["gain"], x)
        cost, others = p["cost"] @ x, []
        if kind == "quadratic":
            cost += p["curve"] @ cp.square(x)
        elif kind == "conic":
            squares = cp.Variable(2)
            cost, others = cost + p["curve"] @ squares, [cp.square(x) <= squares]
        chance = ChanceConstraint(rows, risk=RISK, ball=Wasserstein(RADIUS))
        self.problem = cp.Problem(cp.Minimize(cost), [*others, chance])

    def check(self, values, **options):
        for name, parameter in self.given.items():
            parameter.value = values[name]
        self.xi.update(samples := ERRORS * values["spread"])
        result = solve(self.problem, **options)
        if self.kind == "linear" and (values["cost"] < 0).any():
            assert result.status == "unbounded"
            return result
        # Every safe decision covers each quantile. Covering every sample by ρ/ε is safe.
        ordered = np.sort(samples, axis=0)
        least, most = (
            self._optimum(values, at) for at in (ordered[-5], ordered[-1] + RADIUS / RISK)
        )
        margin = 3e-4 * max(abs(least), abs(most))
        assert result.status in ("optimal", "feasible")
        assert least - margin <= result.objective
        assert result.bound is None or result.bound <= most + margin
        assert result.objective <= most + margin
        return result

    def _optimum(self, values, covered):
        x, curve = (covered + values["shift"]) / values["gain"], np.zeros(2)
        if self.kind != "linear":
            x, curve = np.maximum(x, -values["cost"] / values["curve"] / 2), values["curve"]
        return values["cost"] @ x + curve @ x**2


@pytest.mark.parametrize("method", ["cvar", "refine"])
@pytest.mark.parametrize("size", [1e5, 1e7, 1e8, 1e9])
@pytest.mark.parametrize("name", ["shift", "cost"])
def test_a_very_slack_row_or_a_far_optimum_of_a_quadratic_cost(name, size, method):
    Model("quadratic").check(numbers(**{name: np.array([1, -size])}), method=method)


@pytest.mark.parametrize(
    ("kind", "method", "changes"),
    [
        ("conic", "cvar", {"cost": [1, -1e9]}),
        ("conic", "cvar", {"cost": [1, 1e9], "spread": [1, 1e-6]}),
        ("linear", "refine", {"spread": [1e-6, 1e9]}),
        ("linear", "cvar", {"cost": [-1e6, 1], "shift": [1e9, 0]}),
        ("linear", "cvar", {"cost": [-1e-6, 1], "spread": [1, 1e6]}),
    ],
)
def test_a_solvers_false_status_is_not_passed_on(kind, method, changes):
    Model(kind).check(numbers(**changes), method=method)


@pytest.mark.parametrize("cost", [-1e-7, -1e-8, -1e-9])
def test_a_start_does_not_hide_a_cost_that_has_faded(cost):
    model = Model("linear")
    start = model.check(numbers(), method="cvar")
    model.check(numbers(cost=np.array([cost, 1])), method="cvar", start=start)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["linear", "quadratic", "conic"])
def test_sequences_of_wild_changes(kind, seed):
    model, random, result = Model(kind), np.random.default_rng(seed), None
    for _ in range(8):
        result = model.check(random_numbers(random), method="cvar", start=result)


@pytest.mark.parametrize("seed", range(4))
def test_rounding_in_distribution_factors_changes_nothing(seed):
    random, buses = np.random.default_rng(seed), 30
    incidence = np.eye(buses)[1:]  # A tree, most of whose lines carry nothing from these buses.
    incidence[np.arange(buses - 1), random.integers(np.arange(1, buses))] = -1
    branches = random.uniform(5, 50, (buses - 1, 1)) * incidence[:, 1:]
    factors = branches @ np.linalg.inv(incidence[:, 1:].T @ branches)
    xi = Uncertain(random.normal(0, 3, (20, 2)))

    def cost(factors):
        output, share, up = (cp.Variable(6, nonneg=True) for _ in range(3))
        flow = factors[:, :6] @ (output - share * cp.sum(xi)) + factors[:, -2:] @ xi
        rows = [flow <= 200, flow >= -200, -share * cp.sum(xi) <= up]
        safe = ChanceConstraint(rows, risk=0.2, ball=Wasserstein(0.1, norm=1))
        spent = cp.sum_squares(output) / 20 + np.arange(10, 40, 5) @ (output + up / 5)
        rows = [safe, cp.sum(output) == 300, cp.sum(share) == 1]
        return solve(cp.Problem(cp.Minimize(spent), rows), method="cvar").objective

    assert cost(factors) == pytest.approx(cost(factors.round(9)))
