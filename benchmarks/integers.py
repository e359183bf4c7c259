"""Models with integers: time, objective and status, and the same from a baseline.

CCOPT_BASELINE may name a checkout of another release. A run that reaches the limit reports the
best decision that it has by then.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np

from benchmarks.measure import Timing, in_baseline, measure, run_parts
from benchmarks.problems import portfolio_returns
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve


def holdings(seed: int, n: int = 5000, assets: int = 15, most: int = 5) -> cp.Problem:
    """The least value at risk with few assets."""
    returns = Uncertain(portfolio_returns(assets, n, seed))
    shares, is_held = cp.Variable(assets, nonneg=True), cp.Variable(assets, boolean=True)
    at_risk = cp.Variable()
    ball = Wasserstein(2e-5, norm=1)
    limit = ChanceConstraint([returns @ shares >= -at_risk], risk=0.05, ball=ball)
    host = [cp.sum(shares) == 1, shares <= is_held, cp.sum(is_held) <= most]
    return cp.Problem(cp.Minimize(at_risk), [*host, limit])


def knapsack(seed: int, n: int = 200, items: int = 15) -> cp.Problem:
    """Values follow the usual weights, so many choices nearly tie."""
    rng = np.random.default_rng(seed)
    usual = rng.uniform(5, 20, items)
    values = (usual * rng.uniform(0.8, 1.3, items)).round(1)
    weights = Uncertain(usual * rng.lognormal(0, 0.25, (n, items)))
    is_packed = cp.Variable(items, boolean=True)
    fits = ChanceConstraint([weights @ is_packed <= 6 * items], risk=0.1, ball=Wasserstein(0.02))
    return cp.Problem(cp.Maximize(values @ is_packed), [fits])


def surgery(seed: int, n: int = 200, operations: int = 12, rooms: int = 4) -> cp.Problem:
    """The fewest rooms, each of which is likely to finish within eight hours."""
    rng = np.random.default_rng(seed + 3)
    planned = rng.uniform(50, 150, operations)
    durations = Uncertain(planned * rng.lognormal(0, 0.3, (n, operations)))
    is_in, is_open = (cp.Variable(shape, boolean=True) for shape in ((rooms, operations), rooms))
    rows = [cp.sum(is_in, axis=0) == 1, cp.diff(is_open) <= 0]
    for room in range(rooms):
        day = durations @ is_in[room] <= 8 * 60 * is_open[room]
        rows += [is_in[room] <= is_open[room]]
        rows += [ChanceConstraint([day], risk=0.1, ball=Wasserstein(0.1))]
    return cp.Problem(cp.Minimize(cp.sum(is_open)), rows)


def staffing(seed: int, n: int = 300) -> cp.Problem:
    """The fewest people, each on five days in a row, to cover a whole week."""
    means = [17, 13, 15, 19, 14, 16, 11]
    needed = Uncertain(np.random.default_rng(seed).poisson(means, (n, len(means))))
    is_on = sum(np.roll(np.eye(len(means)), later, axis=0) for later in range(5))
    starters = cp.Variable(len(means), integer=True)
    covered = ChanceConstraint([is_on @ starters >= needed], risk=0.1, ball=Wasserstein(0.003))
    return cp.Problem(cp.Minimize(cp.sum(starters)), [starters >= 0, covered])


def facility(seed: int, n: int = 500, sites: int = 15, towns: int = 30) -> cp.Problem:
    """Capacitated facility location, with correlated demands that must all be met together."""
    rng = np.random.default_rng(seed + 1)
    site_places, town_places = rng.random((sites, 2)), rng.random((towns, 2))
    usual, capacities = rng.uniform(5, 35, towns), rng.uniform(10, 160, sites)
    capacities *= 4 * usual.sum() / capacities.sum()
    fixed = rng.uniform(0, 90, sites) + rng.uniform(100, 110, sites) * capacities**0.5
    shocks = 0.12 * rng.standard_normal((n, 1)) + 0.16 * rng.standard_normal((n, towns))
    freight = 10 * np.linalg.norm(site_places[:, None] - town_places, axis=2)
    sent, is_open = cp.Variable((sites, towns), nonneg=True), cp.Variable(sites, boolean=True)
    arrives = cp.sum(sent, axis=0) >= Uncertain(usual * np.exp(shocks))
    rows = [
        cp.sum(sent, axis=1) <= cp.multiply(capacities, is_open),
        ChanceConstraint([arrives], risk=0.1, ball=Wasserstein(0.005)),
    ]
    return cp.Problem(cp.Minimize(fixed @ is_open + cp.sum(cp.multiply(freight, sent))), rows)


MODELS: dict[str, Callable[..., cp.Problem]] = {
    model.__name__: model for model in (holdings, knapsack, surgery, staffing, facility)
}


def timed(name: str, method: str, seed: int, limit: float, quick: bool) -> Timing:
    """Its value is the objective and the status."""

    def job() -> tuple[float | None, str]:
        problem = MODELS[name](seed, 20) if quick else MODELS[name](seed)
        result = solve(problem, method=method, time_limit=limit)
        return result.objective, result.status.value

    return measure(job)


def compare(args: Namespace, method: str, names: list[str]) -> None:
    columns = ["time", "objective", "status"]
    table = Table(
        method, ["model", "seed", *columns, *(f"baseline's {c}" for c in columns), "ratio"]
    )
    for name in names:
        for seed in args.seeds:
            case = name, method, seed, args.limit, args.quick
            ours, theirs = timed(*case), in_baseline(timed, *case)
            ratio = "-" if theirs is None else f"{theirs.seconds / ours.seconds:.3g}×"
            table.add(name, seed, *_cells(ours), *_cells(theirs), ratio)


def _cells(timing: Timing | None) -> list[str]:
    if timing is None:
        return ["-"] * 3
    objective, status = timing.value
    return [str(timing), "-" if objective is None else f"{objective:.6g}", status]


if __name__ == "__main__":
    chosen = {"refine": list(MODELS), "cvar": ["holdings"], "exact": ["knapsack", "staffing"]}
    parts = {name: partial(compare, method=name, names=names) for name, names in chosen.items()}
    run_parts(__doc__, parts, seeds=[0], limit=20)
