"""Wide models: their memory and work grow in step with their size, and their answers stay."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import random_array

from benchmarks import growth
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, DecisionRule, Uncertain, solve, walk
from ccopt.formulations import aggregated_cvar
from ccopt.geometry import sparse_rows
from ccopt.geometry.sparse_rows import SparseRows
from ccopt.solvers.highs import WarmHighs


def peak(name, size):
    build, _, method = growth.CASES[name]
    tracemalloc.start()
    try:
        growth.objective(build, size, 0, method)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name",
    ["coordinates, refined", "coordinates, in a box", "uncertain yields"]
    + [name for name in growth.CASES if "cumsum" in name and "every" not in name],
)
def test_memory_stays_below_two_dense_matrices(name):
    assert peak(name, 2000) < 16 * 2000**2


def test_work_on_joint_rows_grows_with_their_number(monkeypatch):
    work, run = [], WarmHighs._run

    def counted(self, *args):
        status = run(self, *args)
        work[-1] += self._highs.getNumRow() + self._highs.getInfo().simplex_iteration_count
        return status

    monkeypatch.setattr(WarmHighs, "_run", counted)
    for size in 300, 3000:
        work.append(0)
        growth.objective(growth.joint_rows, size, 0, "refine")
    assert work[1] < 15 * work[0]


@pytest.mark.parametrize("method", ["cvar", "refine"])
def test_seeding_by_rows_changes_no_answer(method, monkeypatch):
    found = growth.objective(growth.joint_rows, 300, 1, method)
    monkeypatch.setattr(aggregated_cvar, "_MANY_BINDING", np.inf)
    plain = growth.objective(growth.joint_rows, 300, 1, method)
    assert found == pytest.approx(plain, rel=1e-8 if method == "cvar" else 5e-3)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("method", ["cvar", "bonferroni"])
@pytest.mark.parametrize("bounds", [None, (0.7, 1.3)])
def test_sparse_rows_give_the_dense_answer(method, norm, bounds, monkeypatch):
    def solved():
        shares = np.random.default_rng(0).uniform(0.7, 1.3, (30, 6))
        xi, x = Uncertain(shares, bounds=bounds), cp.Variable(6)
        rows = [cp.multiply(xi[:3], x[:3]) >= 1, xi[3:] + xi[:3] <= x[3:]]
        chance = ChanceConstraint(rows, risk=0.2, ball=Wasserstein(0.005, norm=norm))
        result = solve(cp.Problem(cp.Minimize(cp.sum(x)), [chance]), method=method)
        return result.objective, chance.event().A

    expected, A = solved()
    monkeypatch.setattr(sparse_rows, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(sparse_rows, "_SHORTEST_SIDE", 0)
    monkeypatch.setattr(sparse_rows, "_DENSITY", 1)
    found, B = solved()
    assert isinstance(A, np.ndarray) and isinstance(B, SparseRows)
    assert found == pytest.approx(expected, rel=1e-6)


ROW, COLUMN = np.linspace(-1, 2, 7), np.linspace(1, 2, 5)[:, None]
OPERATIONS = {
    "stays sparse": [
        *(abs, np.sign, lambda A: -A * ROW / COLUMN, lambda A: A - 2 * A[::-1], lambda A: A.T),
        *(lambda A: (A > 0) | (A[::-1] < 0), lambda A: A[np.array([3, 1, 1])], lambda A: A[:, 2:]),
        *(lambda A: np.column_stack([A, COLUMN[:, 0]]), lambda A: np.vstack([A, ROW[None]])),
        lambda A: pickle.loads(pickle.dumps(A)),
    ],
    "gives an array": [
        *(lambda A: A + 1, lambda A: A <= 0, lambda A: A @ ROW, lambda A: ROW[None] @ A.T),
        *(lambda A: A.any(axis=0), lambda A: (-abs(A)).max(axis=1), lambda A: A.argmax(axis=1)),
        *(lambda A: A[2], lambda A: A[np.arange(5), np.arange(5)], lambda A: A.min(axis=0)),
        *(lambda A: np.where(A > 0, A, 5.0), lambda A: np.vecdot(A, A), lambda A: A.ravel()),
        lambda A: np.count_nonzero(A * (ROW > 0), axis=1),
    ],
}


@pytest.mark.parametrize("kind", OPERATIONS)
def test_sparse_rows_answer_as_arrays_do(kind):
    random = np.random.default_rng(0)
    matrix = random_array((5, 7), density=0.3, random_state=random, data_sampler=random.normal)
    for operation in OPERATIONS[kind]:
        found = operation(SparseRows(matrix))
        assert isinstance(found, SparseRows if kind == "stays sparse" else np.ndarray)
        np.testing.assert_allclose(np.asarray(found), operation(matrix.toarray()))


SUMMED = {
    "decisions and errors": lambda x, xi, shift: cp.cumsum(xi - x + shift, axis=1),
    "down the other axis": lambda x, xi, shift: cp.cumsum((xi - x).T, axis=0).T,
    "of a convex term": lambda x, xi, shift: cp.cumsum(xi - cp.minimum(x, 2), axis=1),
    "times an error": lambda x, xi, shift: 1 - cp.cumsum(x + 0.01, axis=1) * cp.sum(xi) / 140,
    "times a decision": lambda x, xi, shift: 1 - cp.cumsum(xi + shift, axis=1) * x[0, 0],
    "of products": lambda x, xi, shift: cp.cumsum(1 - cp.multiply(xi, x), axis=1),
    "of a rule": lambda x, xi, shift: cp.cumsum(
        xi - x - 0 * DecisionRule(xi, xi.shape, lags=[0]), axis=1
    ),
}


@pytest.mark.parametrize("name", SUMMED)
def test_a_long_cumsum_is_the_one_written_out(name, monkeypatch):
    def objectives():
        xi = Uncertain(np.random.default_rng(0).uniform(0.5, 1.5, (20, 2, 70)))
        x, shift = cp.Variable((2, 70), nonneg=True), cp.Parameter(value=0.0)
        rows = SUMMED[name](x, xi, shift)[:, [0, 7, 8, 63, 64, 69]] <= 0
        chance = ChanceConstraint([rows], risk=0.2, ball=Wasserstein(0.01, norm=1))
        problem = cp.Problem(cp.Minimize(cp.sum(x @ np.linspace(2, 1, 70))), [chance])
        for shift.value in 0.0, 0.2:
            yield solve(problem, method="cvar").objective

    expected = list(objectives())
    monkeypatch.setattr(walk, "LONG", 8)
    assert list(objectives()) == pytest.approx(expected, rel=1e-7)
