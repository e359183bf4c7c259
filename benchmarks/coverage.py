"""How often radius="auto" keeps its promise, what it costs, and how other rules compare.

Coverage is the share of trials whose decision has a true risk within the target. Cost is the mean
objective above the true optimum, as a multiple of that of the cheapest rival that covers.
"""

import argparse
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from benchmarks import radius_rules, simple_rules
from benchmarks.known_truth import Noise, Truth, dispatch, knapsack, portfolio, transportation
from benchmarks.table import Table
from ccopt import SampleError, Wasserstein
from ccopt.program.program import Program

# From a program with radius="auto" and a rough decision, to a decision.
Rule = Callable[[Program, np.ndarray], np.ndarray | None]

PROBLEMS: dict[str, Callable[[Noise, float], Truth]] = {
    "one reserve": partial(transportation, 1),
    "2 assets": partial(portfolio, 2),
    "20 assets": partial(portfolio, 20),
    "50 assets": partial(portfolio, 50),
    "20 assets, tight floor": partial(portfolio, 20, floor=-0.02),
    "3 centres": partial(transportation, 3),
    "10 centres": partial(transportation, 10),
    "dispatch": dispatch,
    "knapsack": partial(knapsack, 10),
}
OURS: dict[str, Rule] = {
    "default": partial(radius_rules.auto, "refine"),
    "smooth": partial(radius_rules.auto, "smooth"),
}
RIVALS: dict[str, Rule] = {
    "tuned CVaR": partial(simple_rules.cross_fitted, simple_rules.tuned_cvar),
    "smoothed quantile": partial(simple_rules.cross_fitted, simple_rules.smoothed_quantile),
    "Gaussian formula": partial(simple_rules.cross_fitted, simple_rules.gaussian_formula),
    "CVaR": radius_rules.cvar_at_zero,
}
RADIUS_RULES: dict[str, Rule] = {
    "1/√n": radius_rules.root_n,
    "cross-validation": radius_rules.cross_validation,
    "hold-out": radius_rules.hold_out,
}
COVERS = 0.9  # The least coverage in a row.


@dataclass(frozen=True)
class Case:
    problem: str
    noise: str
    n: int
    p: float = 1
    norm: float = 2
    risk: float = 0.1

    @property
    def cells(self) -> tuple[object, ...]:
        return self.problem, self.noise, self.n, f"{self.p:g}", f"{self.norm:g}", f"{self.risk:g}"


CASES = (
    Case("one reserve", "Gaussian", 500),
    Case("one reserve", "heavy-tailed", 2000, 2, risk=0.05),
    Case("one reserve", "AR(1)", 5000, math.inf),
    Case("2 assets", "heavy-tailed", 200, 2, norm=math.inf),
    Case("20 assets", "Gaussian", 200, math.inf, norm=math.inf),
    Case("20 assets", "Gaussian", 500),
    Case("20 assets", "skewed", 500),
    Case("20 assets", "crashes", 2000),
    Case("50 assets", "Gaussian", 200),
    Case("50 assets", "crashes", 500),
    Case("50 assets", "heavy-tailed", 2000, 2),
    Case("20 assets, tight floor", "Gaussian", 500),
    Case("3 centres", "AR(1)", 2000),
    Case("10 centres", "Gaussian", 500),
    Case("10 centres", "skewed", 2000),
    Case("10 centres", "bounded", 500),
    Case("dispatch", "Gaussian", 500, math.inf, norm=1),
    Case("dispatch", "heavy-tailed", 2000),
    Case("knapsack", "Gaussian", 200),
)


@dataclass(frozen=True)
class Tally:
    coverage: float  # A trial without a decision counts against the rule.
    cost: float  # Over the trials with one.
    refused: int


def run_trial(case: Case, truth: Truth, rules: list[Rule], seed: int) -> list[list[float]]:
    """Each rule's true risk and cost above the optimum, on one draw of samples."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(case.cells).encode())])
    program = truth.program(truth.draw(rng, case.n), Wasserstein(p=case.p, norm=case.norm))
    figures = []
    for rule in rules:
        try:
            x = rule(program, truth.start)
        except SampleError:
            x = None
        figures.append(
            [math.nan, math.nan]
            if x is None
            else [truth.true_risk(x), truth.host.objective(x) - truth.optimum]
        )
    return figures


def run_case(case: Case, rules: dict[str, Rule], seeds: range, jobs: int) -> dict[str, Tally]:
    truth = PROBLEMS[case.problem](Noise(case.noise), case.risk)
    tasks = (delayed(run_trial)(case, truth, [*rules.values()], seed) for seed in seeds)
    risks, costs = np.array(Parallel(jobs)(tasks)).T
    return {
        name: Tally(
            np.mean(own <= case.risk), np.ma.masked_invalid(cost).mean(), np.isnan(own).sum()
        )
        for name, own, cost in zip(rules, risks, costs, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one trial of three cases")
    parser.add_argument("--cases", type=int, nargs="+", help="only these rows, counting from 0")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="that of the first trial")
    parser.add_argument("--n-jobs", type=int, default=1, help="trials to run at once")
    args = parser.parse_args()
    numbers = args.cases or ([0, 5, 16] if args.quick else range(len(CASES)))
    seeds = range(args.seed, args.seed + (1 if args.quick else args.trials))
    heading, names = ["Problem", "Data", "n", "p", "Norm", "Risk"], [*OURS, *RIVALS]
    title = f"Coverage at confidence 95% in {len(seeds)} trials, and in brackets the cost"
    table, rows, reserves = Table(title, heading + names), [], []
    for case in (CASES[number] for number in numbers):
        rules = OURS | RIVALS | (RADIUS_RULES if case.problem == "one reserve" else {})
        tallies = run_case(case, rules, seeds, args.n_jobs)
        covering = [tallies[name].cost for name in RIVALS if tallies[name].coverage >= COVERS]
        unit = min(covering, default=tallies["CVaR"].cost)
        cells = {name: _cell(tally, unit) for name, tally in tallies.items()}
        table.add(*case.cells, *(cells[name] for name in names))
        rows.append([(tallies[name].coverage, tallies[name].cost / unit) for name in names])
        if case.problem == "one reserve":
            reserves.append([*case.cells, *(cells[name] for name in RADIUS_RULES)])
    means = (f"{coverage:.1%} ({cost:.2f})" for coverage, cost in np.mean(rows, axis=0))
    table.add("Mean", *[""] * 5, *means)
    table = Table("Other rules for the radius, likewise", [*heading, *RADIUS_RULES])
    for row in reserves:
        table.add(*row)


def _cell(tally: Tally, unit: float) -> str:
    refused = f", {tally.refused} refused" * bool(tally.refused)
    return f"{tally.coverage:.1%} ({tally.cost / unit:.2f}{refused})"


if __name__ == "__main__":
    main()
