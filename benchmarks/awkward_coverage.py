"""The coverage of radius="auto" on copied and tied samples, and in models with awkward limits.

Each trial has a known true risk. Cost is as in `benchmarks.coverage`.
"""

import argparse
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed
from scipy import stats

from benchmarks.known_truth import Noise
from benchmarks.table import Table
from ccopt import SampleError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

RISK = 0.1
QUANTILE = float(stats.norm.isf(RISK))
Rng = np.random.Generator


@dataclass(frozen=True)
class Reserve:
    """The least x, up to a limit, that covers the samples. `beyond` is the true risk of x."""

    draw: Callable[[Rng], np.ndarray]
    beyond: Callable[[float], float] = stats.norm.sf
    optimum: float = QUANTILE
    limit: float = np.inf

    def solved(self, samples: np.ndarray, ball: Wasserstein, method: str) -> tuple[float, float]:
        x = cp.Variable()
        safe = ChanceConstraint([Uncertain(samples) <= x], risk=RISK, ball=ball)
        limits = [x <= self.limit] if method == "refine" and self.limit < np.inf else []
        if solve(cp.Problem(cp.Minimize(x), [safe, *limits]), method=method).objective is None:
            return np.nan, np.nan
        return self.beyond(x.value + 1e-7), x.value - self.optimum


def bootstrap(rng: Rng, values: np.ndarray, n: int) -> np.ndarray:
    return values[rng.integers(len(values), size=n)]


def blocks(rng: Rng, values: np.ndarray, n: int, length: int = 24) -> np.ndarray:
    starts = rng.integers(len(values) - length, size=n // length)
    return values[(starts[:, None] + np.arange(length)).ravel()]


def series(rng: Rng, n: int) -> np.ndarray:
    return Noise("AR(1)").draw(rng, n, 1, spherical=False)[:, 0]


def week_again(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values[100:268]])


def rounded(draw: Callable[[Rng], np.ndarray], step: float) -> Reserve:
    return Reserve(
        lambda rng: step * np.round(draw(rng) / step),
        lambda x: stats.norm.sf(step * (np.floor(x / step) + 0.5)),
        step * np.ceil(QUANTILE / step - 0.5),
    )


def counts(law: stats.rv_discrete, draw: Callable[[Rng], np.ndarray]) -> Reserve:
    return Reserve(draw, law.sf, law.isf(RISK))


POISSON, BERNOULLI = stats.poisson(20), stats.bernoulli(0.11)
CASES = {
    "200, as drawn": Reserve(lambda r: r.normal(size=200)),
    "200, bootstrapped to 2,000": Reserve(lambda r: bootstrap(r, r.normal(size=200), 2000)),
    "500, bootstrapped to 500": Reserve(lambda r: bootstrap(r, r.normal(size=500), 500)),
    "1,000 AR(1), 24-step blocks to 4,000": Reserve(lambda r: blocks(r, series(r, 1000), 4000)),
    "500, twice": Reserve(lambda r: np.tile(r.normal(size=500), 2)),
    "500, with 168 again": Reserve(lambda r: week_again(r.normal(size=500))),
    "200 clipped at 0, bootstrapped": Reserve(
        lambda r: bootstrap(r, r.normal(size=200).clip(0), 2000)
    ),
    "200 rounded to 0.01, bootstrapped": rounded(
        lambda r: bootstrap(r, r.normal(size=200), 2000), 0.01
    ),
    "500 Poisson, twice": counts(POISSON, lambda r: np.tile(r.poisson(20, 500), 2)),
    "500 Poisson": counts(POISSON, lambda r: r.poisson(20, 500)),
    "500 Bernoulli(0.11)": counts(BERNOULLI, lambda r: r.binomial(1, 0.11, 500)),
    "500 rounded to 0.01": rounded(lambda r: r.normal(size=500), 0.01),
    "2,000 AR(1), clipped at 0": Reserve(lambda r: series(r, 2000).clip(0)),
    "500, limit just below the optimum": Reserve(
        lambda r: r.normal(size=500), limit=QUANTILE - 0.005
    ),
    "500, limit 0.15 above the optimum": Reserve(
        lambda r: r.normal(size=500), limit=QUANTILE + 0.15
    ),
}


def run_trial(name: str, seed: int) -> tuple[float, float, float]:
    """The true risk and the excess cost of "auto", and the excess cost of CVaR at radius 0."""
    case = CASES[name]
    samples = case.draw(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    try:
        risk, cost = case.solved(samples, Wasserstein(), "refine")
    except SampleError:
        risk = cost = np.nan
    return risk, cost, case.solved(samples, Wasserstein(radius=0), "cvar")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--n-jobs", type=int, help="trials to run at once")
    args = parser.parse_args()
    columns = ["Samples", "Unsafe decision", "No decision", "Cost / CVaR's"]
    table = Table(f"One reserve at risk {RISK} and confidence 95%, {args.trials} trials", columns)
    for name in CASES:
        tasks = (delayed(run_trial)(name, seed) for seed in range(args.trials))
        risks, costs, cvars = np.array(Parallel(args.n_jobs)(tasks)).T
        decided = ~np.isnan(risks)
        scale = cvars[decided].sum()
        cost = f"{costs[decided].sum() / scale:.2f}" if scale > 1e-3 else "-"
        table.add(name, f"{np.mean(risks > RISK):.1%}", f"{np.mean(~decided):.1%}", cost)


if __name__ == "__main__":
    main()
