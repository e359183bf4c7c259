"""Starts for rows that can turn in many directions, and so have many local optima.

The exact constraint bounds a weighted mean of the losses at a few ranks. Spread over more ranks,
that mean has few optima. A population of decisions takes subgradient steps while the spread and the
steps shrink, and the better ones replace the worse. It proves nothing: a descent certifies its end.
"""

import math
from contextlib import suppress

import numpy as np
from numpy.linalg import LinAlgError
from scipy.special import ndtr, ndtri

from ccopt.data.arrays import Floats
from ccopt.geometry.slacks import least_distances
from ccopt.geometry.tail import Tails
from ccopt.methods.refine.population import Population
from ccopt.program.chance import Chance
from ccopt.program.program import Program

# These were set on the portfolios of benchmarks/refine_quality.py. A stage's stride is a share of a
# Newton step, and also the spread of its ranks, in standard deviations of a normal loss.
_STRIDES, _STAGES, _STEPS = (0.12, 0.0015), 8, 10
_WARM_UP_STAGES, _WARM_UP_SPREAD = 3, 0.6  # For the one decision that the population starts from.
_SHAKE = 10.0  # The size of the random push before a stage, over its stride.
_SURVIVORS = 0.6  # The share of the population that outlives a stage.
_LOSSES, _MOST_LOSSES = 8000, 20_000  # At a step, over all decisions. Fewer save hardly any time.
_FEW_ROWS = 16  # In a constraint. A step computes every row at every sample, for every decision.
_ASTRAY = 1e4  # Decisions are of size 1, unless the model is unbounded.
_NORM_ORDERS = {1.0: 1.1, 2.0: 2.0, math.inf: 16.0}  # Smooth stand-ins for the dual norm.


def can_anneal(program: Program) -> bool:
    """Whether all constraints have few rows, and one has more terms than move those in and out."""
    chances = program.chances
    return (
        any(len(chance.rows.term_row) > chance.size for chance in chances)
        and all(chance.size <= _FEW_ROWS and chance.risk > 0 for chance in chances)
        and all(m.loss.size == 1 and m.loss.ball.support is None for m in program.measures)
        and Population.suits(program.host)
    )


def anneal(
    program: Program,
    start: Floats,
    held: Floats | None = None,
    *,
    effort: float = 1.0,
    seed: int = 0,
) -> Floats | None:
    """The most promising decision, unless it is astray. Integers are as in `held`, or relaxed.

    An `effort` below 1 skips stages, and one above it adds stages and decisions.
    """
    constraints = [_RankedLosses(chance, program.host.size) for chance in program.chances]
    constraints += [_MeanLosses(m.as_limit(), program.host.size) for m in program.measures]
    random = np.random.default_rng(seed)
    population = Population(program.host, start, held, len(constraints))
    losses = sum(chance.size * chance.samples.count for chance in program.chances)
    size = math.ceil(
        math.sqrt(max(effort, 1)) * max(_LOSSES, min(6 * losses, _MOST_LOSSES)) / losses
    )
    stages = max(round(_STAGES * min(effort, math.sqrt(effort))), 3)

    def advance(width: float, stride: float, steps: int, shake: float = 0.0) -> None:
        curvatures = [each.focus(population.x[0], width) for each in constraints]
        population.pace(np.array(curvatures), stride)
        population.shake(shake, random)
        for _ in range(steps):
            population.step([each.at(population.x) for each in constraints])

    best = None
    with np.errstate(all="raise", under="ignore"), suppress(FloatingPointError, LinAlgError):
        for _ in range(_WARM_UP_STAGES):
            advance(_WARM_UP_SPREAD, _STRIDES[0], _STEPS // 2)
        population.keep(np.zeros(size, dtype=np.intp))
        for stride in np.geomspace(*_STRIDES, stages):
            advance(stride, stride, _STEPS, _SHAKE * stride * (size > 1))
            order = population.merits([c.shortfalls(population.x) for c in constraints]).argsort()
            best = population.x[order[0]]
            population.keep(order[np.arange(size) % math.ceil(_SURVIVORS * size)])
    return best if best is not None and np.abs(best).max() < _ASTRAY else None


class _RankedLosses:
    """One constraint as a weighted mean of its samples' losses, by rank, for many decisions."""

    def __init__(self, chance: Chance, columns: int) -> None:
        self._chance, rows, samples = chance, chance.rows.widened(columns), chance.samples
        self._entries, self._limits = rows.coefficients()[0].toarray(), rows.rhs_matrix.toarray()
        self._mean = samples.masses @ samples.values
        centred = samples.values - self._mean
        self._covariance = (centred.T * samples.masses) @ centred
        self._centred = np.ascontiguousarray(centred.T, dtype=np.float32)

    def focus(self, x: Floats, width: float) -> Floats:
        """Choose the ranks' weights and the rows' scales at x.

        Returns the curvature along each column, were the samples normal.
        """
        chance, (A, b) = self._chance, self._chance.rows.at(x)
        spreads = A @ self._covariance
        self._scales = np.maximum(np.sqrt(np.abs(np.vecdot(spreads, A))), 1e-2 * chance.magnitudes)
        half = 0.5 / chance.samples.count
        self._clearance, first = self._window(A, b)
        scores = ndtri(np.clip(np.linspace(first, chance.risk, 65)[1::2], half, 1 - half))
        self._shares = ndtr(np.linspace(scores.min() - 3 * width, scores.max() + 3 * width, 200))
        self._below = ndtr((ndtri(self._shares)[:, None] - scores) / width).mean(axis=1)
        self._below = (self._below - self._below[0]) / (self._below[-1] - self._below[0])
        self._even = self._weights(chance.samples.masses[: math.ceil(self._shares[-1] / 2 / half)])
        entries = self._entries.reshape(*A.shape, -1) / self._scales[:, None, None]
        along = (spreads[:, None] @ entries)[:, 0] / self._scales[:, None]
        variances = (entries * (self._covariance @ entries)).sum(axis=1)
        return np.maximum(variances - along**2, 0.05 * variances).mean(axis=0)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """For each decision, by how many standard deviations it fails, and the gradient."""
        chance, scales, (A, b) = self._chance, self._scales, self._rows(x)
        count, dimension = A.shape[1:]
        moved = self._mean + self._clearance * self._steepest(A)
        slacks = -A.reshape(-1, dimension).astype(np.float32) @ self._centred
        if count > 1:
            slacks = slacks.reshape(len(x), count, -1) + (b - np.vecdot(A, moved))[..., None]
        least = slacks.min(axis=1) if count > 1 else slacks
        order = least.argsort(axis=1)
        weights = np.zeros_like(least)
        is_even = chance.samples.weights is None
        own = self._even if is_even else self._weights(chance.samples.masses[order])
        weights[np.arange(len(x))[:, None], order[:, : own.shape[-1]]] = own
        shares = np.ones((len(x), 1))
        if count > 1:
            weights = weights[:, None] * (slacks.argmin(axis=1)[:, None] == np.c_[:count])
            shares = weights.sum(axis=2)
        points = (weights.reshape(len(x) * count, -1) @ self._centred.T).reshape(A.shape)
        points = points + shares[..., None] * moved
        slopes = (points / scales[:, None]).reshape(len(x), -1) @ self._entries
        excess = (np.vecdot(A, points) - shares * b).sum(axis=1)
        return excess, slopes - (shares / scales) @ self._limits

    def shortfalls(self, x: Floats) -> Floats:
        """As the first of `at`, but by the exact constraint."""
        chance, ball, (A, b) = self._chance, self._chance.ball, self._rows(x)
        flat = A.reshape(-1, A.shape[2])
        norms = np.maximum(ball.norms(flat).reshape(b.shape), 1e-9 / chance.unit)
        slacks = b[..., None] - (flat @ chance.samples.values.T).reshape(*b.shape, -1)
        distances = (slacks / norms[..., None]).min(axis=1)
        tails = Tails.nearest(distances, chance.samples.weights, chance.risk)
        return tails.shortfalls(ball.radius, ball.p) * norms.max(axis=1)

    def _window(self, A: Floats, b: Floats) -> tuple[float, float]:
        """The mean distance of the samples that pay for the radius, and the mass that is given up.

        That is one sample more than is best for these rows. They were fitted to their present
        choice, which so looks better than it is, and the search would never leave it.
        """
        chance, ball = self._chance, self._chance.ball
        if ball.is_counting:
            return ball.radius, chance.risk + 1 / chance.samples.count
        norms = ball.norms(A) + 1e-9 * chance.magnitudes / chance.unit
        tail = chance.tail(least_distances(A, b, norms, chance.samples.values))
        clear = np.maximum(tail.distances + tail.shortfall(ball.radius, ball.p), 0)
        prices = tail.masses * (clear > 0) * (clear / (clear[-1] or 1.0)) ** (ball.p - 1)
        if (paying := prices.sum()) == 0:
            return 0.0, chance.risk
        fewer = max(paying - 1 / chance.samples.count, paying / 2)
        return prices @ clear / paying * (paying / fewer) ** (1 / ball.p), chance.risk - fewer

    def _rows(self, x: Floats) -> tuple[Floats, Floats]:
        """Each decision's a and b, in standard deviations."""
        rows = self._chance.rows
        A = rows.fixed + (x @ self._entries.T).reshape(-1, *rows.fixed.shape)
        return A / self._scales[:, None], (x @ self._limits.T + rows.rhs_offset) / self._scales

    def _weights(self, masses: Floats) -> Floats:
        """The weights of samples with these masses, nearest to failure first."""
        return np.diff(np.interp(masses.cumsum(axis=-1), self._shares, self._below), prepend=0.0)

    def _steepest(self, A: Floats) -> Floats:
        """For each row, about the move of length 1 that raises it most."""
        ball = self._chance.ball
        order, scaled = _NORM_ORDERS[ball.dual_norm], A * ball.scales
        sizes = np.abs(scaled) + 1e-12
        slopes = sizes ** (order - 1)
        lengths = np.vecdot(slopes, sizes)[..., None] ** (1 / order - 1)
        return np.copysign(slopes, scaled) * (lengths * ball.scales)


class _MeanLosses(_RankedLosses):
    """The CVaR of one row, which a column must cover: the mean over its whole tail."""

    def shortfalls(self, x: Floats) -> Floats:
        return self.at(x)[0]

    def _window(self, A: Floats, b: Floats) -> tuple[float, float]:
        return self._chance.ball.tail_shift(self._chance.risk), 0.0
