"""Rivals without a ball: a statistic of the samples' losses, plus a cross-fitted margin.

Each is fitted without each of five folds, and gets the least margin at which the pooled held-out
losses pass the Clopper-Pearson bound. Losses are in standard deviations of their rows. Continuous
models are solved by SLSQP, and integer ones by trying every decision.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize, special, stats

from benchmarks.known_truth import subsets
from ccopt.program.program import Program

FOLDS = 5
CVAR_SHARE = 2.5  # The tuned CVaR's tail, over the risk.
WIDTH, ROUNDING = 0.7, 0.05  # Of the smoothed quantile's kernel, and of the corner of CVaR's hinge.

# From losses (..., rows, samples) and the risk: what must be at most 0, and its slopes in them.
Statistic = Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]]


def gaussian_formula(losses: np.ndarray, risk: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row at an equal share of the risk."""
    rows, n = losses.shape[-2:]
    slopes = np.broadcast_to(np.eye(rows)[..., None] / n, (rows, rows, n))
    return losses.mean(axis=-1) - special.ndtri(risk / rows), slopes


def smoothed_quantile(losses: np.ndarray, risk: float) -> tuple[np.ndarray, np.ndarray]:
    level, scores = _quantile(losses.max(axis=-2), risk, WIDTH)
    return level, _on_worst(losses, np.exp(-(scores**2) / 2))


def tuned_cvar(losses: np.ndarray, risk: float) -> tuple[np.ndarray, np.ndarray]:
    level, scores = _quantile(losses.max(axis=-2), CVAR_SHARE * risk, ROUNDING)
    beyond = special.ndtr(scores)
    hinge = ROUNDING * (scores * beyond + np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))
    return level + hinge.mean(axis=-1, keepdims=True) / (CVAR_SHARE * risk), _on_worst(
        losses, beyond
    )


def cross_fitted(statistic: Statistic, program: Program, start: np.ndarray) -> np.ndarray | None:
    (chance,), is_integer = program.chances, program.host.integer.any()
    fit = partial(_best_subset if is_integer else _Continuous(program).fit, program, statistic)
    samples, n, residuals = chance.samples.values, chance.samples.count, []
    for held in np.array_split(np.arange(n), FOLDS):
        seen = np.delete(samples, held, axis=0)
        if (x := fit(seen, 0.0, start)) is None:
            return None
        A, b = chance.rows.at(x)
        losses = _scaled(A, b, samples, _deviations(A, seen))
        own = statistic(np.delete(losses, held, axis=1), chance.risk)[0].max()
        residuals.append(losses[:, held].max(axis=0) - own)
    failures = np.arange(n)
    passes = stats.beta.ppf(chance.asked.confidence, failures + 1, n - failures) <= chance.risk
    return fit(samples, np.sort(np.concatenate(residuals))[-passes.sum()], start)


def _quantile(losses: np.ndarray, risk: float, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The level that this share of the blurred losses exceeds, and their scores from it."""
    place = int((1 - risk) * losses.shape[-1])
    level = np.partition(losses, place)[..., [place]]
    for _ in range(30):
        scores = (losses - level) / width
        density = np.exp(-(scores**2) / 2).mean(axis=-1, keepdims=True) / np.sqrt(2 * np.pi)
        step = (special.ndtr(scores).mean(axis=-1, keepdims=True) - risk) / (density + 1e-12)
        level = level + width * step.clip(-1, 1)
        if np.abs(step).max() < 1e-4:
            break
    return level, (losses - level) / width


def _on_worst(losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    is_worst = losses.argmax(axis=-2)[..., None, :] == np.arange(losses.shape[-2])[:, None]
    return (is_worst * (weights / weights.sum(axis=-1, keepdims=True))[..., None, :])[None]


def _deviations(A: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return (A @ samples.T).std(axis=-1) + 1e-3 * samples.std(axis=0).mean()


def _scaled(A: np.ndarray, b: np.ndarray, samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (A @ samples.T - b[..., None]) / sizes[..., None]


def _best_subset(
    program: Program, statistic: Statistic, samples: np.ndarray, margin: float, _: np.ndarray
) -> np.ndarray | None:
    """For one row `x @ ξ <= b`. Subsets are tried from the cheapest up."""
    (chance,), every = program.chances, subsets(program.host.size)[1:]
    every, b = every[(every @ program.host.cost).argsort()], chance.rows.rhs_offset
    every = every[every @ samples.mean(axis=0) <= b]
    for some in np.array_split(every, len(every) // 64):
        losses = _scaled(some[:, None], b, samples, _deviations(some[:, None], samples))
        if (passes := statistic(losses, chance.risk)[0][:, 0] + margin <= 0).any():
            return some[passes.argmax()]
    return None


class _Continuous:
    def __init__(self, program: Program) -> None:
        rows = program.chances[0].rows
        self._entries = rows.coefficients()[0].toarray().reshape(*rows.fixed.shape, -1)
        self._limits, self._matrix = rows.rhs_matrix.toarray(), program.host.matrix.toarray()

    def fit(
        self,
        program: Program,
        statistic: Statistic,
        samples: np.ndarray,
        margin: float,
        start: np.ndarray,
    ) -> np.ndarray | None:
        (chance,), host, last = program.chances, program.host, {}
        sizes = np.maximum(np.abs(start), np.abs(start).max() / 20)
        centred = samples - samples.mean(axis=0)
        covariance = centred.T @ centred / len(samples)

        def slacks(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if (key := y.tobytes()) not in last:
                A, b = chance.rows.fixed + self._entries @ (y * sizes), self._limits @ (y * sizes)
                deviations = _deviations(A, samples)
                losses = _scaled(A, b + chance.rows.rhs_offset, samples, deviations)
                values, slopes = statistic(losses, chance.risk)
                slopes, along = slopes / deviations[:, None], A @ covariance
                along /= np.sqrt((along * A).sum(axis=1, keepdims=True)) + 1e-300
                by_row = slopes @ samples - (slopes * losses).sum(axis=2)[..., None] * along
                gradient = np.tensordot(by_row, self._entries) - slopes.sum(axis=2) @ self._limits
                last.clear()
                last[key] = -values - margin, -gradient * sizes
            return last[key]

        equal, matrix = host.row_lower == host.row_upper, self._matrix * sizes
        constraints = [
            {"type": "ineq", "fun": lambda y: slacks(y)[0], "jac": lambda y: slacks(y)[1]}
        ]
        constraints += [
            optimize.LinearConstraint(matrix[own], host.row_lower[own], host.row_upper[own])
            for own in (equal, ~equal)
            if own.any()
        ]
        cost = host.cost * sizes / np.abs(host.cost * sizes).max()
        y = optimize.minimize(
            lambda y: (cost @ y, cost),
            start / sizes,
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(host.lower / sizes, host.upper / sizes),
            constraints=constraints,
            options={"maxiter": 150, "ftol": 1e-6},
        ).x
        return y * sizes if slacks(y)[0].min() > -0.01 else None
