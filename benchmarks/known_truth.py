"""Problems whose true risk and true optimum are known, for the benchmarks of the radius.

Each is built once as a neutral program; a trial only swaps its samples.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, signal, special
from scipy.sparse import csr_array

from ccopt import Wasserstein
from ccopt.data.samples import as_samples
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.program.program import Program
from ccopt.program.rows import UncertainRows

FREEDOM = 4  # Of the heavy-tailed law, Student's t.
MEMORY = 0.85  # Lag-1 autocorrelation of the AR(1) law: that of hourly wind errors.
SKEW, EDGE = 0.5, 3**0.5  # The lognormal law's shape, and the uniform one's half-width.
DIRECTIONS = 4096  # For integrating over the plane, ray by ray.


@dataclass(frozen=True)
class Noise:
    """Standard noise: "Gaussian", "heavy-tailed", or "AR(1)" with Gaussian marginals.

    Independent coordinates may also be "skewed" (lognormal) or "bounded" (uniform). In a portfolio,
    "skewed" and "crashes" add one shock, which some assets share, to Gaussian noise.
    """

    name: str

    def draw(self, rng: np.random.Generator, n: int, d: int, spherical: bool) -> np.ndarray:
        """Heavy-tailed coordinates are either spherical (one shared scale) or independent."""
        noise = rng.standard_normal((n, d))
        if self.name == "heavy-tailed":
            return noise / np.sqrt(rng.chisquare(FREEDOM, (n, 1 if spherical else d)) / FREEDOM)
        if self.name == "AR(1)":
            noise[1:] *= np.sqrt(1 - MEMORY**2)
            return signal.lfilter([1], [1, -MEMORY], noise, axis=0)
        if self.name == "skewed":
            return np.expm1(SKEW * noise) / SKEW
        return EDGE * (2 * special.ndtr(noise) - 1) if self.name == "bounded" else noise

    def beyond(self, z: np.ndarray) -> np.ndarray:
        """The probability that one coordinate exceeds z."""
        if self.name == "skewed":
            return special.ndtr(-np.log(np.maximum(1 + SKEW * z, 1e-300)) / SKEW)
        if self.name == "bounded":
            return np.clip((1 - z / EDGE) / 2, 0, 1)
        return special.stdtr(FREEDOM, -z) if self.name == "heavy-tailed" else special.ndtr(-z)

    def outside(self, r: np.ndarray) -> np.ndarray:
        """The probability that a spherical pair of coordinates is longer than r."""
        if self.name == "heavy-tailed":
            return (1 + r**2 / FREEDOM) ** (-FREEDOM / 2)
        return np.exp(-(r**2) / 2)


@dataclass(frozen=True)
class Truth:
    host: Host
    rows: Chance
    draw: Callable[[np.random.Generator, int], np.ndarray]
    true_risk: Callable[[np.ndarray], float]
    optimum: float
    start: np.ndarray  # A rough decision, for the rules that need one.

    def program(self, samples: np.ndarray, ball: Wasserstein) -> Program:
        return Program(self.host, (replace(self.rows, samples=as_samples(samples), asked=ball),))


def portfolio(assets: int, noise: Noise, risk: float, floor: float | None = None) -> Truth:
    """The best return that is reached with probability 1 - risk. x is (weights, return).

    Given a `floor`, it is the best mean among the portfolios that reach that return.
    """
    riskiness = np.linspace(0.2, 1.0, assets)
    mean = 0.03 * riskiness
    root = np.linalg.cholesky(0.02**2 + np.diag((0.05 * riskiness) ** 2))
    exposure, shocks, chances = _shock(noise, assets)
    noise = Noise("Gaussian") if exposure.any() else noise
    budget = np.append(np.ones(assets), 0)[None]
    level = budget[0] - 1
    lower = np.append(np.zeros(assets), -np.inf if floor is None else floor)
    cost = level if floor is None else -np.append(mean, 0)
    host = _host(cost, lower, np.inf, budget, [1], [1])
    terms = [(0, np.eye(assets)[j], -np.eye(assets + 1)[j]) for j in range(assets)]
    rows = _rows(risk, np.zeros((1, assets)), terms, level[None], [0])

    def true_risk(x: np.ndarray) -> float:
        weights = x[:assets]
        room = mean @ weights + exposure @ weights * shocks - x[assets]
        return float(chances @ noise.beyond(room / np.linalg.norm(weights @ root)))

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        usual = mean + noise.draw(rng, n, assets, spherical=True) @ root.T
        return usual + exposure * rng.choice(shocks, (n, 1), p=chances)

    start = np.append(np.full(assets, 1 / assets), -0.03)
    return Truth(host, rows, draw, true_risk, _optimum(host, true_risk, risk, [start]), start)


def _shock(noise: Noise, assets: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each asset's exposure to a shock, the shock's values, and their probabilities."""
    if noise.name == "crashes":  # Every third asset pays a little more, and seldom loses much.
        return (
            0.03 * (np.arange(assets) % 3 == 0),
            np.array([0.35, -11.65]),
            np.array([0.985, 0.015]),
        )
    if noise.name == "skewed":  # Exponential, in 200 steps. Assets gain or lose by it in turn.
        values = -np.log((np.arange(200) + 0.5) / 200)
        exposure = np.where(np.arange(assets) % 4 == 0, 0.01, -0.03)
        return exposure, values - values.mean(), np.full(200, 1 / 200)
    return np.zeros(assets), np.zeros(1), np.ones(1)


def knapsack(items: int, noise: Noise, risk: float) -> Truth:
    """The most valuable items whose weights fit, with normal or spherical noise."""
    rng = np.random.default_rng(0)
    mean = rng.uniform(5, 20, items)
    value, deviation = mean * rng.uniform(0.8, 1.3, items), mean * rng.uniform(0.1, 0.4, items)
    host = _host(-value, 0, 1, np.zeros((0, items)), [], [])
    host, capacity = replace(host, integer=np.ones(items, bool)), 6.0 * items
    terms = [(0, unit, unit) for unit in np.eye(items)]
    rows = _rows(risk, np.zeros((1, items)), terms, np.zeros((1, items)), [capacity])

    def true_risk(x: np.ndarray) -> np.ndarray:
        return noise.beyond((capacity - x @ mean) / np.sqrt(x @ deviation**2 + 1e-300))

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        return mean + deviation * noise.draw(rng, n, items, spherical=True)

    every = subsets(items)
    optimum = -(every @ value)[true_risk(every) <= risk].max()
    return Truth(host, rows, draw, true_risk, optimum, np.zeros(items))


def subsets(items: int) -> np.ndarray:
    return (np.arange(2**items)[:, None] >> np.arange(items) & 1).astype(float)


def transportation(centres: int, noise: Noise, risk: float, factories: int = 3) -> Truth:
    """Cheapest shipments that meet all the centres' independent demands together."""
    rng = np.random.default_rng(0)
    offsets = rng.uniform(0, 10, (factories, 1, 2)) - rng.uniform(0, 10, (centres, 2))
    mean = rng.uniform(2, 10, centres)
    deviation = 0.1 * mean
    shipped = np.kron(np.eye(factories), np.ones(centres))
    received = np.kron(np.ones(factories), np.eye(centres))
    capacity = np.full(factories, 3 * mean.sum() / factories)
    cost = np.linalg.norm(offsets, axis=2).ravel()
    host = _host(cost, 0, np.inf, shipped, np.full(factories, -np.inf), capacity)
    rows = _rows(risk, np.eye(centres), [], received, np.zeros(centres))

    def true_risk(x: np.ndarray) -> float:
        return float(1 - np.prod(1 - noise.beyond((received @ x[: len(cost)] - mean) / deviation)))

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        return mean + deviation * noise.draw(rng, n, centres, spherical=False)

    start = np.tile((1.171 if noise.name == "bounded" else 1.25) * mean / factories, factories)
    capped = host
    if noise.name == "bounded":  # The risk has a kink at the largest demand, where SLSQP stalls.
        limits = np.r_[capacity, mean + (EDGE - 1e-6) * deviation]
        capped = _host(cost, 0, np.inf, np.r_[shipped, received], -np.inf * limits, limits)
    return Truth(host, rows, draw, true_risk, _optimum(capped, true_risk, risk, [start]), start)


def dispatch(noise: Noise, risk: float) -> Truth:
    """Three buses in a ring, two wind farms, and joint reserve and line limits.

    x is (output, participation, reserve up, reserve down), each by bus. The load is at the last.
    """
    root = np.linalg.cholesky([[100.0, 30.0], [30.0, 144.0]])
    ptdf = np.array([[1, -1, 0], [2, 1, 0], [1, 2, 0]]) / 3
    forecast, load, ratings = np.array([40, 40, 0]), 400, np.array([90, 190, 200])
    output, participation, up, down = np.eye(12).reshape(4, 3, 12)
    cost = [10, 20, 40] @ output + [4, 5, 6] @ up + [2, 2.5, 3] @ down
    matrix = np.vstack([output.sum(0), participation.sum(0), output + up, output - down])
    lower = [load - forecast.sum(), 1, *[-np.inf] * 3, 0, 0, 0]
    upper = [load - forecast.sum(), 1, 220, 150, 200, *[np.inf] * 3]
    host = _host(cost, 0, np.inf, matrix, lower, upper)
    both = np.vstack([ptdf, -ptdf])
    response = np.vstack([-participation, participation, -both @ participation])
    rows = _rows(
        risk,
        np.vstack([np.zeros((6, 2)), both[:, :2]]),
        [(k, np.ones(2), coefficients) for k, coefficients in enumerate(response)],
        np.vstack([up, down, -both @ output]),
        np.concatenate([np.zeros(6), np.tile(ratings, 2) - both @ forecast]),
    )
    angles = (np.arange(DIRECTIONS) + 0.5) * 2 * np.pi / DIRECTIONS
    rays = root @ np.array([np.cos(angles), np.sin(angles)])

    def true_risk(x: np.ndarray) -> float:
        A, b = rows.rows.at(x)
        live = np.abs(A).max(axis=1) > 1e-7  # An idle unit's row holds whatever the wind.
        speeds = (A[live] @ rays / np.maximum(b[live], 1e-12)[:, None]).max(axis=0)
        return float(noise.outside(1 / np.maximum(speeds, 1e-12)).mean())

    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        return noise.draw(rng, n, 2, spherical=True) @ root.T

    # Participating units share the same reserve per unit of participation at an optimum, since
    # only the least one counts. That leaves a smooth problem with two reserves, not six.
    def expand(y: np.ndarray) -> np.ndarray:
        return np.concatenate([y[:6], y[3:6] * y[6], y[3:6] * y[7]])

    shares = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    starts = [np.concatenate([[120, 80, 120], share, [45, 45]]) for share in shares]
    optimum = _optimum(host, true_risk, risk, starts, expand)
    return Truth(host, rows, draw, true_risk, optimum, expand(starts[0]))


def _optimum(
    host: Host,
    true_risk: Callable[[np.ndarray], float],
    risk: float,
    starts: list[np.ndarray],
    expand: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> float:
    """The least cost under the true risk, by sequential quadratic programming from each start."""
    equal = host.row_lower == host.row_upper
    matrix, scale = host.matrix.toarray(), abs(host.objective(expand(starts[0])))
    sizes = np.maximum(np.abs(starts[0]), np.abs(starts[0]).max() / 100)

    def slacks(y: np.ndarray) -> np.ndarray:
        x = expand(y * sizes)
        sides = np.append(matrix @ x - host.row_lower, host.row_upper - matrix @ x)
        sides = np.append(sides[~np.tile(equal, 2)], x - host.lower)
        return np.append(sides[np.isfinite(sides)], np.log(risk / max(true_risk(x), 1e-300)))

    constraints = [{"type": "ineq", "fun": slacks}]
    if equal.any():
        target = host.row_lower[equal]
        constraints += [{"type": "eq", "fun": lambda y: matrix[equal] @ expand(y * sizes) - target}]
    ends = [
        optimize.minimize(
            lambda y: host.objective(expand(y * sizes)) / scale,
            start / sizes,
            method="SLSQP",
            constraints=constraints,
            options={"maxiter": 500, "ftol": 1e-10},
        )
        for start in starts
    ]
    return min(scale * end.fun for end in ends if end.success)


def _host(cost, lower, upper, matrix, row_lower, row_upper) -> Host:
    bounds = [np.broadcast_to(bound, len(cost)).astype(float) for bound in (lower, upper)]
    sides = [np.array(side, dtype=float) for side in (row_lower, row_upper)]
    return Host(
        np.array(cost, float), *bounds, np.zeros(len(cost), bool), csr_array(matrix), *sides
    )


def _rows(risk, fixed, terms, rhs_matrix, rhs_offset) -> Chance:
    """`terms` holds (row, direction in the samples, coefficients on the decision)."""
    (count, dimension), size = fixed.shape, rhs_matrix.shape[1]
    rows = UncertainRows(
        names=[f"row {k}" for k in range(count)],
        fixed=fixed,
        directions=csr_array(np.reshape([term[1] for term in terms], (-1, dimension))),
        term_row=np.array([term[0] for term in terms], dtype=np.intp),
        term_direction=np.arange(len(terms)),
        term_matrix=csr_array(np.reshape([term[2] for term in terms], (-1, size))),
        rhs_matrix=csr_array(rhs_matrix),
        rhs_offset=np.array(rhs_offset, dtype=float),
    )
    return Chance("safe", "safe", risk, Wasserstein(), as_samples(np.zeros((1, dimension))), rows)
