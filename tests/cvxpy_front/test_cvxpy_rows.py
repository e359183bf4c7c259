"""Lowered chance rows against CVXPY's own numeric evaluation of the user's expressions."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from ccopt.cvxpy import ChanceConstraint, Uncertain
from ccopt.cvxpy.lowering import Lowering
from ccopt.cvxpy.rows import RowReader

rng = np.random.default_rng(0)
x, y, X = cp.Variable(3), cp.Variable(), cp.Variable((3, 3))
Y, T = cp.Variable((4, 3)), cp.Variable((2, 3, 3))
u, s = Uncertain(rng.normal(size=(12, 3))), Uncertain(rng.normal(size=12))
U, V = Uncertain(rng.normal(size=(12, 3, 3))), Uncertain(rng.normal(size=(12, 2, 3, 2)))
F, G, c = rng.normal(size=(5, 3)), rng.normal(size=(3, 4)), rng.normal(size=3)
S = sp.random_array((5, 3), density=0.5, random_state=rng, format="csr")
gamma, P = cp.Parameter(value=1.7), cp.Parameter((3, 3), value=rng.normal(size=(3, 3)))
mixed = cp.multiply(U, X) + U - 2 * X + 1

EXPRESSIONS = {
    "inner product": lambda: u @ x - y,
    "participation": lambda: F @ (x + x * cp.sum(u)) + F @ u,
    "outer": lambda: (F - cp.outer(F @ x, np.ones(3))) @ u,
    "outer of both": lambda: cp.outer(x + 1, u - c),
    "policy": lambda: G @ (Y @ u),
    "policy on the right": lambda: (u + c) @ (Y.T - G),
    "matrix by matrix": lambda: (Y + 1) @ (U - 2) @ G,
    "uncertain on the left": lambda: F @ U @ X,
    "sparse": lambda: S @ mixed + (mixed @ S.T).T + cp.multiply(S, F @ U),
    "sparse with a vector": lambda: S @ u + x @ S.T,
    "constant vectors": lambda: c @ mixed + mixed @ c,
    "scalars": lambda: s * y + s / 4 - 3 * y + (s + 1) * (y - 2),
    "scalar by array": lambda: s * X + y * U,
    "division": lambda: mixed / (F[:3] + 5) + u / c[0],
    "broadcast": lambda: mixed + u + x[:, None] + cp.multiply(c[None], U) + cp.multiply(U, x),
    "parameters": lambda: gamma * (u @ x) + cp.exp(gamma) * P @ P @ u / gamma,
    "slices": lambda: mixed[::-1, 1:] + mixed[0, 2],
    "fancy index": lambda: mixed[[0, 2, 2], [1, 1, 0]] + cp.sum(mixed[F[:3] > 0]),
    "reshape": lambda: cp.reshape(mixed[:2], (3, 2), order="F") - mixed[1:].reshape((3, 2), "C"),
    "vec": lambda: cp.vec(mixed, order="F"),
    "sums": lambda: cp.sum(mixed, axis=0) + cp.sum(mixed, axis=1, keepdims=True) + cp.mean(mixed),
    "cumsum": lambda: cp.cumsum(mixed, axis=1) + cp.cumsum(mixed, axis=0) + cp.cumsum(u),
    "diff": lambda: cp.diff(mixed, 2, axis=1),
    "diag": lambda: cp.diag(cp.diag(mixed)) + cp.diag(u[:2], k=1) + cp.diag(x) @ U,
    "trace": lambda: cp.trace(mixed) + cp.trace(U @ X),
    "triangles": lambda: cp.vec_to_upper_tri(u) + cp.sum(cp.upper_tri(mixed)),
    "hstack": lambda: cp.hstack([u, 1, y, x * s]),
    "vstack": lambda: cp.vstack([mixed, c, x]),
    "bmat": lambda: cp.bmat([[mixed, G], [Y, np.eye(4)]]),
    "concatenate": lambda: cp.concatenate([mixed, G, U], axis=1),
    "stack": lambda: cp.stack([mixed, U], axis=1),
    "slices of a mixed stack": lambda: cp.hstack([x, u])[:3] @ cp.hstack([x, u])[3:],
    "constant slice of a stack": lambda: cp.hstack([u, 2])[3] * mixed,
    "kron": lambda: cp.kron(F[:2], mixed) + cp.kron(mixed, F[:2]),
    "kron with a policy": lambda: cp.kron(U[:2], Y),
    "convolve": lambda: cp.convolve(c[:2], u + x) + cp.convolve(u[1:], x),
    "partial trace": lambda: cp.partial_trace(cp.kron(np.ones((2, 2)), mixed), (2, 3), 0),
    "real": lambda: cp.real(mixed) + cp.conj(mixed) + cp.imag(mixed) + cp.psd_wrap(mixed),
    "batches": lambda: T @ V + F[:3] @ V + T @ G[:, :2],
    "batches by vectors": lambda: T @ u + c @ T,
    "axes": lambda: cp.sum(cp.transpose(V, (2, 0, 1)), axis=(0, 1)) + cp.sum(V, axis=-1)[0],
    "einsum": lambda: cp.einsum("ij,kj->ki", F, mixed),
    "no decisions": lambda: u - 1,
    "zero row": lambda: 0 * u,
    "cancelled terms": lambda: u @ x - u @ x + y,
}


def lowered(*rows):
    chance = ChanceConstraint(list(rows), risk=0.1)
    lowering = Lowering(cp.Problem(cp.Minimize(0), [chance]))
    return lowering.program(), lowering.compiled


def assert_matches(expression):
    program, compiled = lowered(expression <= 0)
    columns = np.random.default_rng(1).uniform(0.1, 1, program.host.size)
    A, b = program.chances[0].rows.at(columns)
    values = compiled.solution(columns).primal_vars
    swap = {id(v): cp.Constant(values[v.id]) for v in expression.variables()}
    for i in range(3):
        for leaf in expression.parameters():
            if isinstance(leaf, Uncertain):
                swap[id(leaf)] = cp.Constant(leaf.samples.values[i].reshape(leaf.shape))
        expected = evaluate(expression, swap)
        sample = program.chances[0].samples.values[i]
        np.testing.assert_allclose(A @ sample - b, expected.ravel(), rtol=1e-9, atol=1e-9)
    return program.chances[0]


def evaluate(node, swap):
    if id(node) in swap or not node.args:
        value = swap.get(id(node), node).value
    else:
        value = node.numeric([evaluate(arg, swap) for arg in node.args])
    return value.toarray() if sp.issparse(value) else np.asarray(value)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_atom(name):
    assert_matches(EXPRESSIONS[name]())


@pytest.mark.parametrize(
    "attributes",
    [
        {"nonneg": True},
        {"bounds": [0, 2]},
        {"symmetric": True},
        {"diag": True},
        {"sparsity": ([0, 1, 2], [2, 0, 2])},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Reading from a sparse")
def test_variable_attributes(attributes):
    Z = cp.Variable((3, 3), **attributes)
    assert_matches(F @ Z @ u + F @ Z[:, 0] + y)


@pytest.mark.parametrize(("lines", "units", "farms"), [(4, 3, 2), (60, 40, 30)])
@pytest.mark.parametrize("style", ["sum", "outer", "difference", "inside", "weighted", "loop"])
def test_participation_is_one_term_per_row(lines, units, farms, style):
    F, G = rng.normal(size=(lines, units)), rng.normal(size=(lines, farms))
    p, alpha, ones = cp.Variable(units), cp.Variable(units), np.ones(farms)
    xi = Uncertain(rng.normal(size=(5, farms)))
    flows = {
        "sum": lambda: F @ (p + alpha * cp.sum(xi)) + G @ xi,
        "outer": lambda: F @ p + cp.outer(F @ alpha, ones) @ xi + G @ xi,
        "difference": lambda: F @ p + (G - cp.outer(F @ alpha, ones)) @ xi,
        "inside": lambda: (G + F @ cp.outer(alpha, ones)) @ xi,
        "weighted": lambda: cp.outer(F @ alpha, rng.normal(size=farms)) @ xi + G @ xi,
        "loop": lambda: sum(F @ alpha * xi[j] for j in range(farms)) + G @ xi,
    }
    chance = assert_matches(flows[style]())
    assert chance.rows.term_row.tolist() == list(range(lines))
    np.testing.assert_allclose(chance.rows.fixed, G)


def test_long_recursions_nest_abbreviations():
    A = rng.normal(size=(30, 30)) / 6
    xi, inputs = Uncertain(rng.normal(size=(4, 3, 30))), cp.Variable((3, 30))
    noise, state = xi[0], inputs[0]
    for step in range(8):
        noise, state = A @ noise + xi[step % 3] + 1, A @ state + inputs[step % 3] - 1
    assert_matches(cp.multiply(noise, state) + noise + state)


def test_coordinates_follow_creation_and_samples_are_shared():
    data = np.arange(8.0).reshape(4, 2)
    first, second = Uncertain(data), Uncertain(-data[:, 0])
    data[:] = 0
    rows = [second + 2 * first[1] <= y, first[0] + second <= y, first <= y, second <= y]
    both, again, alone, last = RowReader([ChanceConstraint(r, risk=0.1) for r in rows]).assemble()[
        0
    ]
    assert both.rows.fixed.tolist() == [[0, 2, 1]]
    assert both.samples.values[1].tolist() == [2, 3, -2]
    assert both.samples.labels == ("xi1[0]", "xi1[1]", "xi2")
    assert both.samples is again.samples
    assert alone.samples is first.samples
    assert last.rows.fixed.tolist() == [[1]]


def test_columns_and_rows_by_name():
    wind = Uncertain(pd.DataFrame(rng.normal(size=(6, 3)), columns=["north", "south", "east"]))
    rows = {"one": wind["south"] <= y, "two": wind[["east", "north"]] <= y, "all": [wind[:2] <= 1]}
    chance = ChanceConstraint(rows, risk=0.1, labels={"two": ["E", "N"]})
    (lowered,) = RowReader([chance]).assemble()[0]
    assert lowered.rows.fixed.argmax(axis=1).tolist() == [1, 2, 0, 0, 1]
    assert lowered.rows.names == ["one", "two[E]", "two[N]", "all[0][north]", "all[0][south]"]


def test_event_evaluates_convex_terms():
    z = cp.Variable(3, value=[3.0, -4.0, 0.0])
    Z = cp.Variable((2, 3), value=np.arange(6.0).reshape(2, 3))
    rows = [u @ z + 2 * cp.norm(z) <= cp.min(z), Z @ u + cp.abs(Z - 2)[:, 0] <= 7]
    event = ChanceConstraint(rows, risk=0.1).event()
    np.testing.assert_allclose(event.A, [[3, -4, 0], [0, 1, 2], [3, 4, 5]])
    np.testing.assert_allclose(event.b, [-14, 5, 6], atol=1e-7)


def random_expression(rng, depth, leaves):
    """A 6 × 6 expression, linear in these leaves."""
    if depth == 0:
        return leaves[rng.integers(len(leaves))]
    inner, M = random_expression(rng, depth - 1, leaves), rng.normal(size=(6, 6)) / 2
    steps = [
        lambda: M @ inner + 1,
        lambda: inner @ M,
        lambda: inner.T - M,
        lambda: cp.sum(inner) * M / 6,
        lambda: cp.outer(inner[0], M[0]),
        lambda: inner[rng.integers(6, size=6)],
        lambda: inner - random_expression(rng, depth - 1, leaves),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(15))
def test_random_compositions(seed):
    rng = np.random.default_rng(seed)
    decisions = [cp.Variable((6, 6)) for _ in range(2)]
    uncertain = [Uncertain(rng.normal(size=(3, 6, 6))) for _ in range(2)]
    left, right = random_expression(rng, 5, decisions), random_expression(rng, 5, uncertain)
    assert_matches(random_expression(rng, 2, [left @ right, cp.multiply(right, left)]) + right)
