"""How often radius="auto" keeps its promise, what it costs, and how other rules compare.

Coverage is the share of trials whose decision has a true risk within the target. Cost is the mean
objective above the true optimum, as a multiple of that of CVaR at radius 0 on the same samples.
"""

import argparse
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from benchmarks import radius_rules as rules
from benchmarks.known_truth import Noise, Truth, dispatch, portfolio, transportation
from benchmarks.table import Table
from ccopt import SampleError, Wasserstein

PROBLEMS: dict[str, Callable[[Noise, float], Truth]] = {
    "one reserve": lambda noise, risk: transportation(1, noise, risk),
    "2 assets": lambda noise, risk: portfolio(2, noise, risk),
    "20 assets": lambda noise, risk: portfolio(20, noise, risk),
    "transportation": lambda noise, risk: transportation(3, noise, risk),
    "dispatch": dispatch,
}
RIVALS = {
    "1/√n": rules.root_n,
    "cross-validation": rules.cross_validation,
    "hold-out": rules.hold_out,
}
LEAST_COVERAGE = 0.92
MOST_COST = {500: 1.0, 2000: 0.5}  # By sample count, as a multiple of CVaR's.


@dataclass(frozen=True)
class Case:
    problem: str
    noise: str
    n: int
    p: float
    norm: float = 2
    risk: float = 0.1
    compared: bool = False

    @property
    def cells(self) -> tuple[object, ...]:
        return self.problem, self.noise, self.n, f"{self.p:g}", f"{self.norm:g}", f"{self.risk:g}"


CASES = (
    Case("one reserve", "Gaussian", 500, 1, compared=True),
    Case("one reserve", "heavy-tailed", 2000, 2, risk=0.05, compared=True),
    Case("one reserve", "AR(1)", 5000, math.inf, compared=True),
    Case("20 assets", "Gaussian", 200, math.inf, norm=math.inf),
    Case("transportation", "AR(1)", 2000, 1),
    Case("dispatch", "Gaussian", 500, math.inf, norm=1),
    Case("2 assets", "heavy-tailed", 200, 2, norm=math.inf),
)
SLOW_CASES = (
    Case("2 assets", "heavy-tailed", 2000, 1),
    Case("20 assets", "Gaussian", 500, 1, compared=True),
    Case("20 assets", "heavy-tailed", 2000, 2),
    Case("transportation", "Gaussian", 2000, math.inf, compared=True),
    Case("dispatch", "heavy-tailed", 2000, 1),
)


@dataclass(frozen=True)
class Tally:
    """One rule over the trials. Both arrays are NaN where it returned no decision."""

    risks: np.ndarray
    excesses: np.ndarray

    @property
    def refused(self) -> int:
        return int(np.isnan(self.risks).sum())

    def coverage(self, risk: float) -> float:
        """A trial without a decision counts against the rule."""
        return float(np.mean(self.risks <= risk))

    def cost(self, cvar: "Tally") -> float:
        both = ~np.isnan(self.excesses + cvar.excesses)
        return float(self.excesses[both].sum() / cvar.excesses[both].sum())


def run_trial(case: Case, truth: Truth, chosen: list[Callable], seed: int) -> list[list[float]]:
    """Each rule's true risk and cost above the optimum, on one draw of samples."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(case.cells).encode())])
    program = truth.program(truth.draw(rng, case.n), Wasserstein(p=case.p, norm=case.norm))
    figures = []
    for rule in chosen:
        try:
            decision = rule(program)
        except SampleError:
            decision = None
        figures.append(
            [math.nan, math.nan]
            if decision is None
            else [truth.true_risk(decision.x), decision.objective - truth.optimum]
        )
    return figures


def run_case(case: Case, trials: int, n_jobs: int | None) -> dict[str, Tally]:
    truth = PROBLEMS[case.problem](Noise(case.noise), case.risk)
    chosen = {"auto": rules.auto, **(RIVALS if case.compared else {}), "CVaR": rules.cvar_at_zero}
    tasks = (delayed(run_trial)(case, truth, [*chosen.values()], seed) for seed in range(trials))
    figures = np.array(Parallel(n_jobs)(tasks))
    return {name: Tally(*figures[:, k].T) for k, name in enumerate(chosen)}


def shortfalls(case: Case, coverage: float, cost: float) -> str:
    missed = ["coverage"] * (coverage < LEAST_COVERAGE)
    missed += ["cost"] * (cost > MOST_COST.get(case.n, math.inf))
    return " and ".join(missed) + " missed" if missed else "met"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one trial of each case")
    parser.add_argument("--full", action="store_true", help="add cases that take hours")
    parser.add_argument("--slow", type=int, nargs="+", help="only these of them, counting from 0")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--n-jobs", type=int, help="trials to run at once")
    args = parser.parse_args()
    cases, trials = CASES + SLOW_CASES * args.full, 1 if args.quick else args.trials
    cases = [SLOW_CASES[number] for number in args.slow] if args.slow else cases
    heading = ["Problem", "Data", "n", "p", "Norm", "Risk"]
    figures = ["Coverage", "Mean true risk", "No decision", "Cost / CVaR's", "Targets"]
    table = Table(f'radius="auto" at confidence 95%, {trials} trials each', heading + figures)
    compared = {}
    for case in cases:
        tallies = run_case(case, trials, args.n_jobs)
        auto = tallies["auto"]
        coverage, cost = auto.coverage(case.risk), auto.cost(tallies["CVaR"])
        measured = f"{coverage:.1%}", f"{np.nanmean(auto.risks):.1%}", auto.refused, f"{cost:.2f}"
        table.add(*case.cells, *measured, shortfalls(case, coverage, cost))
        if case.compared:
            compared[case] = tallies
    names = ["auto", *RIVALS, "CVaR"]
    table = Table("Coverage, and in brackets the cost as a multiple of CVaR's", heading + names)
    for case, tallies in compared.items():
        cells = [
            f"{tallies[name].coverage(case.risk):.1%} ({tallies[name].cost(tallies['CVaR']):.2f})"
            for name in names
        ]
        table.add(*case.cells, *cells)


if __name__ == "__main__":
    main()
