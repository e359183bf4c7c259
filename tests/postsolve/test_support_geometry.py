"""Moves within a support, and the worst case on it, against CVXPY and a transport LP."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from ccopt import InputError, LinearEvent, SampleError, Wasserstein, worst_case
from ccopt.data.samples import as_samples
from ccopt.geometry.ambiguity import AmbiguitySet

NORMS = [1, 2, math.inf]
KINDS = ["box", "one-sided", "pinned", "polyhedron", "flat"]
METRICS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}


def random_support(kind, seed, count):
    """Samples, many of them on the boundary; the support as F @ z <= g; and scales."""
    rng = np.random.default_rng(seed)
    lower, upper, scale = -rng.uniform(0.5, 2, 4), rng.uniform(0.5, 2, 4), rng.uniform(0.5, 2, 4)
    if kind in ("one-sided", "flat"):
        lower[1:3], upper[:2] = -np.inf, np.inf
    if kind == "pinned":
        lower[0], upper[0], scale[3] = 0.5, 0.5, 0
    samples = rng.normal(size=(count, 4)).clip(lower, upper)
    F, g = np.vstack([np.eye(4), -np.eye(4)]), np.r_[upper, -lower]
    if kind == "flat":
        samples[:, 1] -= samples.sum(axis=1)
        F, g = np.vstack([F, np.ones(4), -np.ones(4)]), np.r_[g, 0, 0]
    if kind in ("polyhedron", "flat"):
        oblique = rng.normal(size=(3, 4))
        F, g = np.vstack([F, oblique]), np.r_[g, (samples @ oblique.T).max(axis=0)]
    return rng, samples, F[g < np.inf], g[g < np.inf], scale


def moves_in(points, F, g, scale, norm):
    steps = cp.Variable(points.shape)
    moved = points + steps @ np.diag(scale)
    return moved, cp.norm(steps, norm, axis=1), [moved @ F.T <= g[None] + 1e-12]


def highest(a, z, F, g, scale):
    fixed = [(value, value) if s == 0 else (None, None) for value, s in zip(z, scale, strict=True)]
    found = linprog(-a, F, g + 1e-12, bounds=fixed)
    return -found.fun if found.status == 0 else math.inf


def solve(goal, constraints):
    cp.Problem(goal, constraints).solve(cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)


@pytest.mark.parametrize(("kind", "norm"), list(itertools.product(KINDS, NORMS)))
def test_every_query_of_the_paths(kind, norm):
    rng, samples, F, g, scale = random_support(kind, 1, 8)
    A = np.vstack([rng.normal(size=4), [1, -1, 1, 0], 2 * F[-1], np.zeros(4)])
    rows, given = np.arange(8) % 4, np.array([0.4, 1.5, 0.7, 1, 30, 0.1, 3, 0])
    ball = Wasserstein(1, norm=norm, scale=scale, support=LinearEvent(F, g))
    paths = AmbiguitySet.of(as_samples(samples), ball).paths(A, rows, np.arange(8))
    moved, lengths, inside = moves_in(samples, F, g, scale, norm)
    gains = cp.sum(cp.multiply(A[rows], moved - samples), axis=1)

    solve(cp.Maximize(cp.sum(gains)), [*inside, lengths <= given])
    assert paths.rises(given) == pytest.approx(gains.value, abs=1e-5)
    moves = paths.moves(given)
    assert (A[rows] * moves).sum(axis=1) == pytest.approx(gains.value, abs=1e-5)
    assert np.all((samples + moves) @ F.T <= g + 1e-11) and not moves[:, scale == 0].any()
    assert np.all(np.linalg.norm(moves / np.maximum(scale, 1e-9), norm, axis=1) <= given + 1e-11)

    most = np.array([highest(A[k], samples[i], F, g, scale) for i, k in enumerate(rows)])
    most -= (A[rows] * samples).sum(axis=1)
    assert paths.rises(np.inf) == pytest.approx(most, abs=1e-8)
    reached = given < most - 1e-9
    solve(cp.Minimize(cp.sum(lengths)), [*inside, gains >= given * reached])
    assert paths.lengths(given) == pytest.approx(np.where(reached, lengths.value, np.inf), abs=1e-5)

    for p in (1, 1.5, 2, 3):
        prices = np.where((most == np.inf) & (p == 1), 20, 0.6)
        best = paths.optimal_lengths(prices, p)
        # The worth is concave in the length, so a local maximum is the maximum.
        tried = [best, best + 1e-4, np.maximum(best - 1e-4, 0), best + 1, 0 * best]
        worths = np.array([paths.rises(own) - prices * own**p for own in tried])
        assert np.all(worths[0] >= worths - 1e-12)


def projections(samples, A, b, F, g, scale, norm):
    """Each safe sample's nearest point on each row that it can break, and whose each point is."""
    pairs = [
        (i, k)
        for i, k in np.ndindex(b.shape)
        if np.all(A @ samples[i] <= b[i])
        and highest(A[k], samples[i], F, g, scale) > b[i, k] + 1e-8
    ]
    owners, rows = np.transpose(pairs)
    moved, lengths, inside = moves_in(samples[owners], F, g, scale, norm)
    loads = cp.sum(cp.multiply(A[rows], moved), axis=1)
    solve(cp.Minimize(cp.sum(lengths)), [*inside, loads >= b[owners, rows]])
    return moved.value, owners


@pytest.mark.parametrize(("kind", "norm"), list(itertools.product(KINDS, NORMS)))
def test_worst_case_agrees_with_a_transport_lp(kind, norm):
    rng, samples, F, g, scale = random_support(kind, 2, 10)
    A = np.vstack([rng.normal(size=(2, 4)), 3 * F[-1]])  # The last row touches the support.
    b = np.tile(
        np.r_[np.quantile(samples @ A[:2].T, 0.9, axis=0) + 0.1, 3 * g[-1] + 1e-13], (10, 1)
    )
    b[:, 0] += rng.uniform(0, 1, 10) * (by_sample := norm == 1)
    weights = rng.dirichlet(np.ones(10)) if norm == 2 else np.full(10, 0.1)
    points, owners = projections(samples, A, b, F, g, scale, norm)
    unit = np.where(scale > 0, scale, 1)
    lengths = cdist(samples / unit, np.vstack([samples, points]) / unit, METRICS[norm])
    allowed = np.hstack([np.eye(10, dtype=bool), owners == np.arange(10)[:, None]])
    allowed[:, 10:] |= not by_sample and scale.all()
    safe = np.r_[(samples @ A.T <= b).all(axis=1), np.zeros(len(points))]
    marginals = np.kron(np.eye(10), np.ones(len(safe)))
    bounds = np.column_stack([np.zeros(allowed.size), allowed.ravel()])
    for p, radius in itertools.product([1, 2, 3, math.inf], [0.15, 0.9, 50]):
        budget = (lengths > radius, 0) if p == math.inf else (lengths**p, radius**p)
        lp = linprog(
            np.tile(safe, 10), [budget[0].ravel()], [budget[1]], marginals, weights, bounds
        )
        for size, form in ((1, np.array), (1e-6, sparse.csr_array), (1e9, np.array)):
            ball = Wasserstein(
                radius * size, p, norm, scale, support=LinearEvent(form(F), g * size)
            )
            event = LinearEvent(form(A), (b if by_sample else b[0]) * size)
            found = worst_case(event, samples * size, ball, weights=weights)
            assert found.probability == pytest.approx(lp.fun, abs=1e-6)
        worst = found.distribution
        atoms = worst.atoms / size
        assert np.all(atoms @ F.T <= g + 1e-11)
        assert worst.weights[~worst.failed].sum() == pytest.approx(lp.fun, abs=1e-6)
        assert np.all((atoms @ A.T - b[worst.origins]).max(axis=1)[worst.failed] > -1e-10)
        moved = np.linalg.norm((atoms - samples[worst.origins]) / unit, norm, axis=1)
        cost = moved.max() if p == math.inf else (worst.weights @ moved**p) ** (1 / p)
        assert cost <= radius * (1 + 1e-9)


@pytest.mark.parametrize("norm", NORMS)
def test_degenerate_polyhedra_end_at_their_highest_vertex(norm):
    rng = np.random.default_rng(0)
    for _ in range(10):
        F = np.vstack([rng.integers(-1, 2, (14, 6)), np.eye(6), -np.eye(6)])
        g = np.r_[rng.integers(0, 2, 14), np.ones(12)]
        A = rng.integers(-1, 2, (4, 6)).astype(float)
        ball = Wasserstein(1, norm=norm, support=LinearEvent(np.vstack([F, F]), np.r_[g, g]))
        within = AmbiguitySet.of(as_samples(np.zeros((1, 6))), ball)
        rises = within.paths(A, np.arange(4), np.zeros(4, dtype=int)).rises(np.inf)
        expected = [highest(a, np.zeros(6), F, g, np.ones(6)) for a in A]
        assert rises == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("support", "error", "message"),
    [
        ((0, 2.5), SampleError, "Sample 1 .* outside its bounds 0 and 2.5.*widen them, or clip"),
        (LinearEvent([1, 1], 4), SampleError, "Sample 1 .* breaks a row .* widen it"),
        ((5, 0), InputError, r"empty: .* at least 5 and at most 0. Give bounds as \(lower, upper"),
        (LinearEvent([[1, 1], [-1, -1]], [0, -1]), InputError, "empty: .* check their signs"),
        (LinearEvent([[0, 0]], [-1]), InputError, "empty"),
        (LinearEvent([[1, 1]], [-np.inf]), InputError, "empty"),
        ((0, [1, 2, 3]), InputError, "one bound per coordinate"),
        ((np.nan, 9), InputError, "Write None"),
        ((np.inf, None), InputError, "empty"),
        ((0, object()), InputError, "must hold real numbers"),
    ],
)
def test_bad_supports_get_cause_and_remedy(support, error, message):
    with pytest.raises(error, match=message):
        worst_case(LinearEvent([1, 0], 5), [[1, 2], [2, 3]], Wasserstein(0.1, support=support))


def test_none_leaves_one_coordinate_unbounded():
    ball = Wasserstein(9, support=(0, [4, None]))
    assert worst_case(LinearEvent([1, 0], 5), [[1, 2], [2, 3]], ball).probability == 1
    assert worst_case(LinearEvent([0, 1], 5), [[1, 2], [2, 3]], ball).probability == 0


def test_rounding_past_a_bound_is_taken_back():
    samples = np.array([0.5, 1.1], dtype=np.float32)
    found = worst_case(LinearEvent([1], 1.1), samples, Wasserstein(9, support=(0, 1.1)))
    assert found.probability == 1 and found.distribution.atoms.max() == 1.1


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["box", "polyhedron"])
def test_many_paths_at_once_equal_a_few_at_a_time(kind, norm):
    rng, samples, F, g, scale = random_support(kind, 3, 300)
    A, every = np.vstack([rng.normal(size=4), [1, -1, 1, 0]]), np.arange(300)
    ball = Wasserstein(1, norm=norm, scale=scale, support=LinearEvent(F, g))
    within = AmbiguitySet.of(as_samples(samples), ball)
    few = [within.paths(A, part % 2, part).rises(1.3) for part in np.split(every, 3)]
    assert within.paths(A, every % 2, every).rises(1.3) == pytest.approx(np.concatenate(few))
