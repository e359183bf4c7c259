"""How often a proved confidence is claimed and kept, where the true risk is known."""

import argparse
import time
import zlib
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed
from scipy import signal, stats

from benchmarks.table import Table
from ccopt import SampleError
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve

RISK = 0.1
Model = tuple[cp.Problem, Callable[[], float]]  # With its decision's true risk.


def stocks(law, n, items, rng, *, joint=True, integer=False, memory=0.0) -> Model:
    samples, x = law.rvs((n, items), random_state=rng), cp.Variable(items, integer=integer)
    if memory:  # Only for the normal law, which it keeps.
        samples[1:] *= np.sqrt(1 - memory**2)
        samples = signal.lfilter([1], [1, -memory], samples, axis=0)
    safe = ChanceConstraint([Uncertain(samples) <= x], risk=RISK, joint=joint)
    combine = np.prod if joint else np.min
    return cp.Problem(cp.Minimize(cp.sum(x)), [safe]), lambda: 1 - combine(law.cdf(x.value))


def long_or_short(rng) -> Model:
    """The sign of the position is chosen on the samples, by which tail looks thinner."""
    z, level = cp.Variable(integer=True), cp.Variable()
    safe = ChanceConstraint([(2 * z - 1) * Uncertain(rng.normal(size=200)) <= level], risk=RISK)
    problem = cp.Problem(cp.Minimize(level), [safe, z >= 0, z <= 1])
    return problem, lambda: stats.norm.sf(level.value)


def portfolio(n, assets, rng) -> Model:
    spread = np.linspace(0.2, 1, assets)
    x, level = cp.Variable(assets, nonneg=True), cp.Variable()
    returns = Uncertain(rng.normal(0.3 * spread, spread, (n, assets)))
    safe = ChanceConstraint([returns @ x >= level], risk=RISK)

    def true_risk() -> float:
        return stats.norm.cdf(level.value, 0.3 * spread @ x.value, np.linalg.norm(spread * x.value))

    return cp.Problem(cp.Maximize(level), [safe, cp.sum(x) == 1]), true_risk


NORMAL, COUNTS = stats.norm(), stats.poisson(20)
CASES = {  # The model, and its calibration.
    "One reserve, normal, 500": (partial(stocks, NORMAL, 500, 1), "folds"),
    "One reserve, lognormal, 60": (partial(stocks, stats.lognorm(1.5), 60, 1), "folds"),
    "One reserve, Poisson, 500": (partial(stocks, COUNTS, 500, 1), "folds"),
    "Long or short, normal, 200": (long_or_short, "folds"),
    "5 individual rows, normal, 500": (partial(stocks, NORMAL, 500, 5, joint=False), "folds"),
    "One reserve, AR(1) at 0.5, 500": (partial(stocks, NORMAL, 500, 1, memory=0.5), "folds"),
    "2 joint rows, normal, 500": (partial(stocks, NORMAL, 500, 2), "holdout"),
    "2 joint rows, lognormal, 200": (partial(stocks, stats.lognorm(1.5), 200, 2), "holdout"),
    "2 joint integers, Poisson, 300": (partial(stocks, COUNTS, 300, 2, integer=True), "holdout"),
    "2 joint rows, AR(1) at 0.5, 500": (partial(stocks, NORMAL, 500, 2, memory=0.5), "holdout"),
    "20 assets, normal, 500": (partial(portfolio, 500, 20), "holdout"),
}


def run_trial(name: str, seed: int, method: str) -> tuple[float, bool, float]:
    """The true risk, or NaN without a decision; whether it was called proved; and the seconds."""
    build, calibration = CASES[name]
    problem, true_risk = build(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    began = time.process_time()
    try:
        result = solve(problem, method=method, calibration=calibration)
    except SampleError:
        result = None
    if result is None or result.objective is None:
        return np.nan, False, time.process_time() - began
    return true_risk(), result.constraints[0].advice.proved, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--method", default="refine")
    parser.add_argument("--only", default="", help="rows whose name or calibration holds this")
    parser.add_argument("--n-jobs", type=int, help="trials to run at once")
    args = parser.parse_args()
    columns = ["Called proved", "Unsafe decision", "No decision", "Mean true risk", "Seconds"]
    title = f'Risk {RISK} at confidence 95% under "{args.method}", {args.trials} trials'
    table = Table(title, ["Model and samples", "Calibration", *columns])
    for name, (_, calibration) in CASES.items():
        if args.only in f"{name} {calibration}":
            tasks = (delayed(run_trial)(name, seed, args.method) for seed in range(args.trials))
            risks, proved, seconds = np.array(Parallel(args.n_jobs)(tasks)).T
            shares = proved.mean(), np.mean(risks > RISK), np.isnan(risks).mean(), np.nanmean(risks)
            table.add(name, calibration, *(f"{s:.1%}" for s in shares), f"{seconds.mean():.2f}")


if __name__ == "__main__":
    main()
