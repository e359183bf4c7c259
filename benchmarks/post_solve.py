"""Speed, memory, coverage and remainder orders of the post-solve analysis."""

import argparse
import math
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from scipy import signal, stats

import ccopt
from benchmarks.table import Table
from ccopt.data.arrays import Floats

ORDERS = (1, 2, math.inf)
Draw = Callable[[np.random.Generator, int], Floats]


def autoregressive(rng: np.random.Generator, n: int, coefficient: float = 0.85) -> Floats:
    """A stationary AR(1) series with standard normal marginals."""
    shocks = rng.normal(size=n)
    shocks[1:] *= math.sqrt(1 - coefficient**2)
    return signal.lfilter([1], [1, -coefficient], shocks)


SERIES: dict[str, tuple[Draw, stats.rv_continuous]] = {
    "Gaussian": (lambda rng, n: rng.normal(size=n), stats.norm()),
    "Student t(3)": (lambda rng, n: rng.standard_t(3, size=n), stats.t(3)),
    "AR(1), 0.85": (autoregressive, stats.norm()),
}


def print_table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    table = Table(title, header)
    for line in lines:
        table.add(*line)


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def speed(n: int) -> Iterable[Sequence[str]]:
    rng = np.random.default_rng(0)
    samples, A = rng.normal(size=(n, 10)), rng.normal(size=(10, 10))
    event = ccopt.LinearEvent(A, 2.5 * np.linalg.norm(A, axis=1))
    bare = cpu_seconds(lambda: samples @ A.T)
    for p, radius in [(1, 1e-12), (1, 0.01), (2, 0.01), (200, 0.1), (math.inf, 0.1), (1, 10)]:
        work = partial(ccopt.worst_case, event, samples, ccopt.Wasserstein(radius, p))
        seconds = cpu_seconds(work)
        yield f"{p:g}", f"{radius:g}", f"{bare:.3f}", f"{seconds:.3f}", f"{seconds / bare:.2f}"


def memory(n: int) -> Iterable[Sequence[str]]:
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(n, 10))
    for rows in (10, 100, 1000):
        A = rng.normal(size=(rows, 10))
        event = ccopt.LinearEvent(A, 3.5 * np.linalg.norm(A, axis=1))
        worst = peak_megabytes(partial(ccopt.worst_case, event, samples, ccopt.Wasserstein(0.01)))
        yield str(rows), f"{8e-6 * n * rows:.0f}", f"{worst:.1f}"


def coverage(trials: int, n: int = 1000) -> Iterable[Sequence[str]]:
    for name, (draw, law) in SERIES.items():
        for risk in (0.05, 0.2, 0.5):
            rng, limit = np.random.default_rng(0), law.isf(risk)
            event, hits = ccopt.LinearEvent([1], limit), []
            for _ in range(trials):
                samples = draw(rng, n)
                advice = [ccopt.recommend_radius(event, samples, p=p) for p in ORDERS]
                naive = ccopt.recommend_radius(event, samples, independent=True)
                worst = [ccopt.worst_case(event, samples, a.ball).risk for a in [*advice, naive]]
                rates, densities = ccopt.validate(event, samples), advice[0].boundary.interval
                hits.append(
                    [
                        *(bound >= risk for bound in worst),
                        rates.interval[0] <= risk <= rates.interval[1],
                        densities[0] <= law.pdf(limit) <= densities[1],
                        advice[0].regime is ccopt.Regime.ZERO_MARGIN,
                    ]
                )
            yield name, f"{risk:.0%}", *(f"{share:.1%}" for share in np.mean(hits, axis=0))


def slope(x: Sequence[float] | Floats, y: Sequence[float]) -> str:
    """The order at which y falls with x, by least squares on logarithms."""
    return f"{np.polyfit(np.log(x), np.log(y), 1)[0]:.2f}" if min(y) > 0 else "remainder is 0"


def fixed_orders() -> Iterable[Sequence[str]]:
    cases = {
        "zero margin": (stats.norm(1, 1), lambda p: 2 - 2 / (p + 1)),
        "zero margin, 𝔤(0) = 0": (stats.beta(2, 2), lambda p: 2 - 4 / (p + 2)),
        "margin 1, τ = 1": (stats.uniform(1, 1), lambda p: 2 * p if p < math.inf else 2),
        "margin 1, τ = 2": (stats.beta(2, 1, loc=1), lambda p: 1.5 * p if p < math.inf else 2),
    }
    for name, (law, order) in cases.items():
        radii = np.geomspace(1e-6, 1e-5, 3) * (1 if name.startswith("zero") else 1e3)
        for p in ORDERS:
            results = [ccopt.nominal_worst_case(law, ccopt.Wasserstein(r, p)) for r in radii]
            remainders = [abs(result.expansion.remainder) for result in results]
            yield name, f"{p:g}", f"{order(p):.2f}", slope(radii, remainders)


def empirical_orders(trials: int, sizes: Sequence[int]) -> Iterable[Sequence[str]]:
    cases = {
        "zero margin": (stats.uniform(), 1, 0, lambda p: 0.75),
        "margin 1, τ = 1": (stats.uniform(1, 1), 0, 1, lambda p: 1 if p < math.inf else 0.75),
        "margin 1, τ = 2": (stats.beta(2, 1, loc=1), 0, 1, lambda p: 0.75),
    }
    for name, (law, density, margin, order) in cases.items():
        rng = np.random.default_rng(0)
        for p in ORDERS:
            term, remainders = ccopt.LeadingTerm(p, density, margin), []
            for n in sizes:
                radius = n ** -(0.5 if p == math.inf else term.regime.exponent(p))
                ball, event = ccopt.Wasserstein(radius, p), ccopt.LinearEvent([-1], 0)
                draws = (law.rvs(n, random_state=rng) for _ in range(trials))
                exact = np.array([ccopt.worst_case(event, z, ball).regularizer for z in draws])
                remainders.append(float(np.abs(exact - term(radius)).mean()))
            yield name, f"{p:g}", f"{order(p):.2f}", slope(1 / np.array(sizes), remainders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes and few trials")
    parser.add_argument("--only", choices=["speed", "memory", "coverage", "orders"])
    args = parser.parse_args()
    n, trials = (10**5, 10) if args.quick else (10**7, 1000)
    if args.only in (None, "speed"):
        header = ["p", "Radius", "`samples @ A.T` (s)", "`worst_case` (s)", "Ratio"]
        print_table(f"CPU time: {n:,} samples, 10 coordinates, 10 rows", header, speed(n))
    if args.only in (None, "memory"):
        header = ["Rows", "`samples @ A.T` (MB)", "`worst_case` (MB)"]
        print_table(f"Extra memory: {n // 10:,} samples", header, memory(n // 10))
    if args.only in (None, "coverage"):
        header = ["Series", "True risk", "p = 1", "p = 2", "p = ∞", "Taken as independent"]
        header += ["`validate`", "𝔤(0) interval", "Zero margin found"]
        print_table(f"Coverage at 95%: n = 1,000, {trials:,} trials", header, coverage(trials))
    if args.only in (None, "orders"):
        header = ["Regime", "p", "Paper", "Measured"]
        print_table("Order of the remainder in the radius (Table 1)", header, fixed_orders())
        sizes = [10**2, 10**3, 10**4] if args.quick else [10**3, 10**4, 10**5]
        lines = empirical_orders(max(trials // 5, 10), sizes)
        print_table("Order of the mean remainder in 1/n (Table 2)", header, lines)


if __name__ == "__main__":
    main()
