"""The condensed host against the whole one, which SciPy solves."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain
from ccopt.cvxpy import solve as solve_model
from ccopt.program.affine import Affine
from ccopt.program.host import Host, with_rows
from ccopt.solvers import condensed as module
from ccopt.solvers.condensed import condensed
from ccopt.solvers.highs import WarmHighs
from ccopt.solvers.interface import Ending, Request
from ccopt.solvers.states import find_states
from ccopt.solvers.working_model import WorkingModel

BUSES, UNITS = 400, 60
LINES = BUSES + BUSES // 2


def network(seed, *, reference=True, dense=False):
    """A DC power flow over outputs, flows and angles; or over outputs alone, if `dense`."""
    random = np.random.default_rng(seed)
    starts = np.arange(LINES) % BUSES
    ends = (starts + np.r_[np.ones(BUSES, int), random.integers(2, BUSES - 1, BUSES // 2)]) % BUSES
    incidence = np.eye(BUSES)[:, starts] - np.eye(BUSES)[:, ends]
    to_flow = incidence.T * random.uniform(1, 10, (LINES, 1))
    sites = np.eye(BUSES)[:, random.choice(BUSES, UNITS)]
    load, cost = random.uniform(0, 1, BUSES), random.uniform(1, 2, UNITS)
    ptdf = to_flow @ np.linalg.pinv(incidence @ to_flow)
    rating = np.abs(ptdf @ (sites.mean(axis=1) * load.sum() - load)) + 1.5
    if dense:
        rows = np.vstack([np.ones(UNITS), ptdf @ sites])
        low, high = (np.r_[load.sum(), ptdf @ load + side * rating] for side in (-1, 1))
        bounds = np.zeros(UNITS), np.full(UNITS, 12.0)
        return Host(cost, *bounds, np.zeros(UNITS, bool), sparse.csr_array(rows), low, high)
    blocks = [[sites, -incidence, None], [None, np.eye(LINES), -to_flow]]
    blocks += [[None, None, np.eye(BUSES)[:1]]] * reference
    matrix = sparse.block_array(
        [[b if b is None else sparse.csr_array(b) for b in r] for r in blocks]
    )
    limits = np.r_[load, np.zeros(matrix.shape[0] - BUSES)]
    upper = np.r_[np.full(UNITS, 12.0), rating, np.full(BUSES, np.inf)]
    lower, cost = np.r_[np.zeros(UNITS), -upper[UNITS:]], np.r_[cost, np.zeros(LINES + BUSES)]
    return Host(cost, lower, upper, np.zeros(len(cost), bool), matrix.tocsr(), limits, limits)


def begin(host):
    model = WorkingModel(host)
    backend = condensed(WarmHighs({}), model)
    assert model.states is not None
    return model, lambda: backend.solve(model, Request(math.inf, 0.0))


def check(model, solution):
    """The point is feasible and optimal, and the duals and the basis prove it."""
    whole, x, duals = model.snapshot(conic=False), solution.x, solution.duals
    rows = LinearConstraint(whole.matrix, whole.row_lower, whole.row_upper)
    optimum = milp(whole.cost, constraints=rows, bounds=(whole.lower, whole.upper)).fun
    assert whole.cost @ x == pytest.approx(optimum, rel=1e-8) == solution.bound
    values, prices = np.r_[x, whole.matrix @ x], np.r_[duals.bounds, duals.rows]
    lower, upper = np.r_[whole.lower, whole.row_lower], np.r_[whole.upper, whole.row_upper]
    assert (values >= lower - 1e-7).all() and (values <= upper + 1e-7).all()
    assert whole.matrix.T @ duals.rows + duals.bounds == pytest.approx(whole.cost, abs=1e-7)
    assert (values - lower)[prices > 1e-7].max(initial=0) < 1e-7
    assert (upper - values)[prices < -1e-7].max(initial=0) < 1e-7
    assert np.abs(prices[solution.basic]).max() < 1e-7


@pytest.mark.parametrize("form", [{}, {"reference": False}, {"dense": True}], ids=str)
def test_it_answers_for_the_whole_model_as_that_changes(form):
    host = network(0, **form)
    model, solve = begin(host)
    check(model, first := solve())
    assert np.ptp(first.duals.rows[:BUSES]) > 0.01  # Some lines are congested.

    column = np.array([np.abs(first.x[: UNITS + LINES])[-LINES:].argmax()]) + UNITS * (
        host.size > UNITS
    )
    sign = np.sign(first.x[column])
    model.require(Affine.of(column, -sign) + 0.9 * np.abs(first.x[column]))
    check(model, solve())
    model.clear()
    model.move_to(replace(host, row_lower=0.97 * host.row_lower, row_upper=0.97 * host.row_upper))
    check(model, solve())
    model.cost[min(UNITS + 7, host.size - 1)] = 0.5
    check(model, solve())


def test_inequalities_on_states_wait_until_they_are_violated():
    host = network(1)
    flows = sparse.eye_array(host.size, format="csr")[UNITS : UNITS + LINES]
    rating, free = host.upper[UNITS : UNITS + LINES], np.full(LINES + BUSES, np.inf)
    host = replace(
        host, lower=np.r_[host.lower[:UNITS], -free], upper=np.r_[host.upper[:UNITS], free]
    )
    model, solve = begin(with_rows(host, flows, -rating, rating))
    check(model, solve())


def test_a_model_that_only_its_hidden_part_bounds_is_solved_whole():
    host = network(2, dense=True)
    host = replace(host, lower=np.full(UNITS, -np.inf), upper=np.full(UNITS, np.inf))
    model, solve = begin(replace(host, cost=host.matrix[[5]].toarray()[0]))
    check(model, solve())


def test_a_model_that_fills_up_is_solved_whole(monkeypatch):
    monkeypatch.setattr(module, "_MOST_FILL", 0.05)
    model, solve = begin(network(3))
    check(model, solve())


@pytest.mark.parametrize(("output", "is_feasible"), [(0.1, True), (12.5, False)])
def test_overspending_is_never_part_of_an_answer(output, is_feasible):
    model, solve = begin(network(4))
    dearest, spare = model.cost.argmax(), model.add_columns(1, 0.0, 0.0)
    model.elastic_columns.append(spare[0])
    # So flat a row is cheaper to overspend than to meet.
    model.require((Affine.of(np.array([dearest])) - output) * 1e-4 + Affine.of(spare))
    if is_feasible:
        check(model, solve())
    else:
        assert solve().ending is Ending.INFEASIBLE


def test_unstable_dynamics_are_not_eliminated():
    def states(growth):
        count = 300
        steps = sparse.eye_array(count) - growth * sparse.eye_array(count, k=-1)
        matrix = sparse.hstack([sparse.eye_array(count), steps], format="csr")
        cost, free = np.repeat([1.0, 0.0], count), np.full(2 * count, np.inf)
        limits = np.ones(count)
        return find_states(
            Host(cost, -free, free, np.zeros(2 * count, bool), matrix, limits, limits)
        )

    assert len(states(0.9).columns) == 300
    assert len(states(1.3).columns) == 0


def test_a_quadratic_cost_on_a_network_has_the_right_optimum_and_prices(monkeypatch):
    monkeypatch.setattr(module, "_MANY_STATES", 500)
    host, errors = network(5), np.random.default_rng(0).normal(size=100)
    x = cp.Variable(host.size, bounds=[host.lower, host.upper])
    cost = cp.Minimize(host.cost[:UNITS] @ x[:UNITS] + 0.05 * cp.sum_squares(x[:UNITS]))
    rows = [host.matrix @ x == host.row_lower]
    tail = np.sort(errors)[-10:].mean() + 0.01 / 0.1
    expected = cp.Problem(cost, [*rows, x[0] >= 8 + tail]).solve(solver="CLARABEL")
    sites = host.matrix[:, :UNITS].nonzero()[0]  # At other buses, prices need not be unique.
    prices = rows[0].dual_value[sites]

    chance = ChanceConstraint([8 + Uncertain(errors) <= x[0]], risk=0.1, ball=Wasserstein(0.01))
    result = solve_model(cp.Problem(cost, [*rows, chance]), method="cvar")
    assert result.objective == pytest.approx(expected, rel=1e-7)
    assert rows[0].dual_value[sites] == pytest.approx(prices, rel=1e-3)
