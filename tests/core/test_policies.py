"""Models with many rows that turn with the decision, against the same models written by hand."""

import cvxpy as cp
import numpy as np
import pytest

from benchmarks import policies
from ccopt import Status, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.methods import convex
from ccopt.methods.refine import search
from ccopt.solvers import clarabel
from ccopt.solvers.clock import Clock

STEPS, COUNT, RISK, RADIUS = 10, 120, 0.1, 0.01
GUSTS = np.random.default_rng(0).standard_t(5, (COUNT, STEPS)) / 8
SINCE = np.tri(STEPS)


def tracking():
    """A level follows a target within ±1. Gains on gusts yet to come are fixed by equalities."""
    push, gain = cp.Variable(STEPS), cp.Variable((STEPS, STEPS))
    level, response = SINCE @ push, SINCE @ (gain + np.eye(STEPS))
    cost = cp.sum_squares(level - np.linspace(-2, 2, STEPS)) + cp.sum_squares(gain)
    host = [gain[np.triu_indices(STEPS)] == 0, cp.sum(push) == 0.3]
    return cp.Minimize(cost + cp.sum_squares(response) / 10), host, level, response


def test_cvar_and_its_duals_are_those_of_the_whole_model(monkeypatch):
    monkeypatch.setattr(clarabel, "_WORTH_PRESOLVE", 0)
    objective, host, level, response = tracking()
    moved = level + response @ Uncertain(GUSTS)
    chance = ChanceConstraint([moved <= 1, moved >= -1], risk=RISK, ball=Wasserstein(RADIUS))
    result = solve(cp.Problem(objective, [*host, chance]), method="cvar")

    objective, by_hand, level, response = tracking()
    worst = cp.max(cp.abs(cp.vstack([level] * COUNT) + GUSTS @ response.T), axis=1)
    premium = RADIUS / RISK * cp.max(cp.norm(response, axis=1))
    whole = cp.Problem(objective, [*by_hand, cp.cvar(worst, 1 - RISK) + premium <= 1])
    assert result.status is Status.OPTIMAL
    assert result.objective == pytest.approx(whole.solve(solver="CLARABEL"), rel=1e-7)
    for ours, theirs in zip(host, by_hand, strict=True):
        np.testing.assert_allclose(ours.dual_value, theirs.dual_value, atol=2e-3)


def test_storage_takes_few_solves_and_a_rule_is_the_same_model(monkeypatch):
    sizes, run = [], clarabel.Clarabel._run

    def counted(self, host, *args):
        sizes.append(host.size)
        return run(self, host, *args)

    monkeypatch.setattr(clarabel.Clarabel, "_run", counted)
    by_rule = solve(policies.storage_by_rule(12, 6, 0), method="cvar")
    assert by_rule.status is Status.OPTIMAL and len(sizes) <= 9
    with pytest.warns(RuntimeWarning, match="sparse"):
        by_matrices = solve(policies.storage_by_matrices(12, 6, 0), method="cvar")
    assert by_rule.objective == pytest.approx(by_matrices.objective, rel=1e-8)


@pytest.mark.parametrize("method", ["cvar", "refine"])
def test_a_time_limit_before_the_first_round_leaves_a_decision(method, monkeypatch):
    best = solve(policies.storage_by_rule(8, 3, 0), method="cvar").objective
    owner, find = convex if method == "cvar" else search, convex.ellipsoid_point

    def find_and_expire(incumbent):
        point = find(incumbent)
        monkeypatch.setattr(Clock, "remaining", 0.0)
        return point

    monkeypatch.setattr(owner, "ellipsoid_point", find_and_expire)
    result = solve(policies.storage_by_rule(8, 3, 0), method=method, time_limit=100)
    assert result.status is Status.FEASIBLE
    assert result.objective == pytest.approx(best, rel=0.02)
