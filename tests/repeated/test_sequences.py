"""Seeded sequences of changes: each warm solve is held against a model that is written by hand."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import ccopt
import ccopt.cvxpy as cc
import ccopt.pyomo as cy
from ccopt.formulations.partition_tree import pruned

SIZE, DIMENSION = 4, 3
KINDS = ["constant", "one row", "joint"]


class Plan:
    """Buy x to cover rows `(fixed[k] + gains[k] @ x) @ xi + base[k] <= uses[k] @ x`."""

    def __init__(self, kind, seed):
        self.random = random = np.random.default_rng(seed)
        count = 1 if kind == "one row" else 5
        self.fixed = random.normal(size=(count, DIMENSION))
        self.gains = 0.1 * random.normal(size=(count, DIMENSION, SIZE)) * (kind != "constant")
        self.uses = random.uniform(0.5, 2, (count, SIZE))
        self.norm, self.curve = [1, 2, math.inf][seed % 3], 0.05 * (seed % 4 == 3)
        self.samples, self.weights = random.normal(size=(500, DIMENSION)), None
        self.values = {"risk": 0.1, "radius": 0.01, "base": np.ones(count)}
        self.values |= {"price": random.uniform(1, 2, SIZE), "cap": np.full(SIZE, 20.0)}

    def change(self):
        random, values, count = self.random, self.values, len(self.samples)
        for kind in random.choice(9, 2, replace=False):
            if kind < 2:
                moved = random.integers(1, count // 4)
                self.samples = np.r_[self.samples[moved:], random.normal(size=(moved, DIMENSION))]
            elif kind == 2:
                count, self.weights = random.choice([60, 300, 700]), None
                self.samples = random.normal(0, random.choice([0.05, 1, 2]), (count, DIMENSION))
            elif kind == 3:
                self.weights = random.uniform(size=count) * (random.uniform(size=count) > 0.1)
            else:
                name = list(values)[kind - 4]
                values[name] = {
                    "risk": random.choice([0.05, 0.1, 0.23]),
                    "radius": random.choice([0, 0.001, 0.03]),
                    "base": random.normal(1, 1, len(self.uses)),
                    "price": random.uniform(1, 2, SIZE) * random.choice([1, 1, 1e3]),
                    "cap": random.uniform(1, 2, SIZE) * random.choice([0.01, 1.5, 20]),
                }[name]

    @property
    def masses(self):
        weights = np.ones(len(self.samples)) if self.weights is None else self.weights
        return weights / weights.sum()

    def cvar_by_hand(self):
        risk, radius, base, price, cap = self.values.values()
        x, level = cp.Variable(SIZE, bounds=[0, cap]), cp.Variable()
        excess, largest = cp.Variable(len(self.samples), nonneg=True), cp.Variable()
        rows = [level + (self.masses @ excess + radius * largest) / risk <= 0]
        for fixed, gains, uses, own in zip(self.fixed, self.gains, self.uses, base, strict=True):
            size = 1 if self.gains.any() else np.linalg.norm(fixed, self.dual_norm)
            a, b = (fixed + gains @ x) / size, (uses @ x - own) / size
            rows += [self.samples @ a - b <= level + excess, cp.norm(a, self.dual_norm) <= largest]
        cost = price @ x + self.curve * cp.sum_squares(x)
        return cp.Problem(cp.Minimize(cost / price[0]), rows).solve(solver="CLARABEL") * price[0]

    @property
    def dual_norm(self):
        return {1: math.inf, 2: 2, math.inf: 1}[self.norm]

    def worst_risk(self, x):
        """Move the nearest samples to failure for as long as the radius pays."""
        A, b = self.fixed + self.gains @ x, self.uses @ x - self.values["base"] + 1e-7
        distances = ((b - self.samples @ A.T) / np.linalg.norm(A, self.dual_norm, axis=1)).min(1)
        order = np.argsort(distances)
        masses, distances = self.masses[order], np.maximum(distances[order], 0)
        spent = np.cumsum(masses * distances)
        return np.interp(self.values["radius"], np.r_[0, spent], np.r_[0, np.cumsum(masses)])


def in_cvxpy(plan):
    p = {name: cp.Parameter(np.shape(value)) for name, value in plan.values.items()}
    xi, x = cc.Uncertain(plan.samples), cp.Variable(SIZE, nonneg=True)
    rows = [
        (plan.fixed[k] + plan.gains[k] @ x) @ xi + p["base"][k] <= plan.uses[k] @ x
        for k in range(len(plan.uses))
    ]
    ball = ccopt.Wasserstein(p["radius"], norm=plan.norm)
    cost = p["price"] @ x + (plan.curve * cp.sum_squares(x) if plan.curve else 0)
    chance = cc.ChanceConstraint(rows, risk=p["risk"], ball=ball)
    problem = cp.Problem(cp.Minimize(cost), [x <= p["cap"], chance])

    def solve(**options):
        xi.update(plan.samples, weights=plan.weights)
        for name, value in plan.values.items():
            p[name].value = value
        return cc.solve(problem, **options), x.value

    return solve


def in_pyomo(plan):
    m = pyo.ConcreteModel()
    m.xi, m.x = cy.Uncertain(plan.samples), pyo.Var(range(SIZE), within=pyo.NonNegativeReals)
    m.risk, m.radius = (pyo.Param(mutable=True, initialize=0.1) for _ in range(2))
    m.base, m.price = (pyo.Param(range(n), mutable=True, default=0) for n in (len(plan.uses), SIZE))
    x, xi = np.array(list(m.x.values())), np.array(list(m.xi.values()))
    rows = [
        (plan.fixed[k] + plan.gains[k] @ x) @ xi + m.base[k] <= plan.uses[k] @ x
        for k in range(len(plan.uses))
    ]
    m.safe = cy.ChanceConstraint(
        rows, risk=m.risk, ball=ccopt.Wasserstein(m.radius, norm=plan.norm)
    )
    m.cost = pyo.Objective(expr=sum(m.price[j] * x[j] + plan.curve * x[j] ** 2 for j in m.x))

    def solve(**options):
        m.xi.update(plan.samples, weights=plan.weights)
        m.risk, m.radius = float(plan.values["risk"]), float(plan.values["radius"])
        for name in "base", "price":
            m.component(name).store_values(dict(enumerate(plan.values[name].tolist())))
        for variable, cap in zip(x, plan.values["cap"].tolist(), strict=True):
            variable.setub(cap)
        return cy.solve(m, **options), np.array([variable.value for variable in x])

    return solve


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_cvar_is_the_one_by_hand(kind, seed):
    plan = Plan(kind, seed)
    solvers, starts = [in_cvxpy(plan), in_pyomo(plan)], [[None], [None]]
    for _ in range(10):
        expected = plan.cvar_by_hand()
        for solve, earlier in zip(solvers, starts, strict=True):
            start = earlier[-1 if plan.random.uniform() < 0.8 else len(earlier) // 2]
            result, _ = solve(method="cvar", start=start)
            earlier.append(result)
            assert result.status == ("infeasible" if expected == math.inf else "optimal")
            if expected < math.inf:
                assert result.objective == pytest.approx(
                    expected, 1e-5, 1e-6 * plan.values["price"][0]
                )
        plan.change()


@pytest.mark.parametrize("build", [in_cvxpy, in_pyomo])
@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_refine_is_safe_and_as_good_as_a_fresh_one(kind, build):
    plan = Plan(kind, 4 + (build is in_pyomo))
    warm, fresh, result, ratios = build(plan), build(plan), None, []
    for _ in range(5):
        (result, x), (other, _) = warm(start=result), fresh()
        assert (result.objective is None) == (other.objective is None)
        if result.objective is not None:
            assert plan.worst_risk(x) <= plan.values["risk"] + 1e-6
            assert result.objective <= plan.cvar_by_hand() * (1 + 1e-4) + 1e-6
            ratios.append((result.objective + 1e-6) / (other.objective + 1e-6))
        plan.change()
    assert np.mean(ratios) < 1.005


@pytest.mark.parametrize("seed", range(20))
def test_pruned_pools_hold_the_masses_and_means_of_their_samples(seed):
    random = np.random.default_rng(seed)
    parents = np.r_[0, 1, [random.integers(1, group) for group in range(2, 20)]]
    values, prices = random.normal(size=(30, 2)), random.integers(0, 3, 30) / 7
    pools = pruned(parents, random.choice(20, 8), random.integers(0, 20, 30), prices, values)
    assert np.array_equal(pools.leaves == 0, prices == 0)
    assert not np.isin(pools.leaves, pools.parents[2:]).any()
    members = np.zeros((len(pools.parents), 30), dtype=bool)
    for sample, group in enumerate(pools.leaves):
        while not members[group, sample]:
            members[group, sample], group = True, pools.parents[group]
    assert np.allclose(members[1:] @ prices, pools.masses[1:])
    assert np.allclose((members * prices @ values)[1:], (pools.means.T * pools.masses).T[1:])
