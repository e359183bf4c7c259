"""The time of the default call, against a simple rule and against the release in CCOPT_BASELINE.

And that of individual rows under "auto", against the same rows held jointly.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call

import cvxpy as cp
import numpy as np

from benchmarks.instances import wind_instance
from benchmarks.measure import in_baseline
from benchmarks.problems import portfolio_returns, transportation_data
from benchmarks.table import Table
from benchmarks.workloads.dispatch import DispatchWorkload
from ccopt import Result, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.portfolio import build_portfolio
from ccopt.models.transportation import build_transportation

Builder = Callable[[Wasserstein], cp.Problem]


def portfolio(assets: int, n: int) -> Builder:
    returns = portfolio_returns(assets, n)
    return lambda ball: build_portfolio(returns, risk=0.1, ball=ball).problem


def transportation(centres: int, n: int) -> Builder:
    data = transportation_data(centres, n)
    arrays = data.cost, data.capacity, data.demand
    return lambda ball: build_transportation(*arrays, risk=0.1, ball=ball).problem


def dispatch(buses: int, n: int) -> Builder:
    instance = wind_instance(buses, n)
    return lambda ball: instance.dispatch(risk=0.05, ball=ball).problem


CASES = (
    (portfolio, "assets", 20, 500),
    (portfolio, "assets", 30, 5000),
    (transportation, "centres", 10, 500),
    (transportation, "centres", 50, 3000),
    (dispatch, "buses", 39, 1000),
    (dispatch, "buses", 118, 2000),
    (dispatch, "buses", 300, 1000),
)
QUICK_CASES = ((portfolio, "assets", 5, 200), (transportation, "centres", 5, 200))


def served(centres: int, n: int, joint: bool) -> cp.Problem:
    data = transportation_data(centres, n)
    shipped = cp.Variable(data.cost.shape, nonneg=True)
    met = ChanceConstraint([Uncertain(data.demand) <= shipped.sum(axis=0)], risk=0.1, joint=joint)
    cost = cp.sum(cp.multiply(data.cost, shipped))
    return cp.Problem(cp.Minimize(cost), [shipped.sum(axis=1) <= data.capacity, met])


def bands(count: int, n: int, joint: bool) -> cp.Problem:
    random, centre, width = np.random.default_rng(0), cp.Variable(count), cp.Variable(count)
    errors = Uncertain(random.normal(size=(n, count)) * random.uniform(0.5, 2, count))
    within = ChanceConstraint([cp.abs(errors - centre) <= width], risk=0.1, joint=joint)
    cost = random.uniform(1, 2, count) @ width + cp.sum(centre) / 5
    return cp.Problem(cp.Minimize(cost), [within])


def secure(buses: int, n: int, joint: bool) -> cp.Problem:
    workload = DispatchWorkload.of(wind_instance(buses, n))
    return replace(workload, ball=Wasserstein()).in_cvxpy(joint=joint)


ROW_CASES = (
    (served, "transportation, 200 centres", 200, 1000),
    (bands, "200 bands with free centres", 200, 1000),
    (secure, "dispatch, 118 buses", 118, 1000),
)
QUICK_ROW_CASES = ((served, "transportation, 5 centres", 5, 200),)


def timed(problem: cp.Problem, **options: str) -> tuple[Result, float]:
    began = time.process_time()
    return solve(problem, **options), time.process_time() - began


def default_call(name: str, size: int, n: int) -> float:
    solve(portfolio(5, 100)(Wasserstein()))  # The imports are not timed.
    return timed(globals()[name](size, n)(Wasserstein()))[1]


def smoothed_rule(assets: int, n: int) -> float:
    """The median time of the smoothed quantile with its cross-fitted margin."""
    from benchmarks import known_truth, simple_rules  # These need more than the baseline has.

    truth = known_truth.portfolio(assets, known_truth.Noise("Gaussian"), 0.1)
    program = truth.program(np.asarray(portfolio_returns(assets, n)), Wasserstein())
    job = partial(simple_rules.cross_fitted, simple_rules.smoothed_quantile, program, truth.start)
    return float(np.median(timeit.repeat(job, timer=time.process_time, repeat=3, number=1)))


def report_time(result: Result) -> float:
    began = time.process_time()
    result.report()._repr_html_()
    return time.process_time() - began


def individual_rows(quick: bool) -> None:
    columns = ["Problem", "Rows", "n", "Joint (s)", "joint=False (s)", "Ratio (≤ 2)"]
    table = Table('Individual rows under "auto", in processor time', columns)
    for build, name, size, n in QUICK_ROW_CASES if quick else ROW_CASES:
        (_, joint), (result, alone) = (timed(build(size, n, joint)) for joint in (True, False))
        if (rows := result.constraints[0].by_row) is None:
            raise SystemExit(result.message)
        table.add(name, len(rows), n, f"{joint:.2f}", f"{alone:.2f}", f"{alone / joint:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two small problems")
    quick = parser.parse_args().quick
    cases = QUICK_CASES if quick else CASES
    columns = [
        "Problem",
        "n",
        "Default",
        "Over the rule",
        "Baseline",
        "Speed-up",
        "smooth",
        "Report",
    ]
    table = Table('radius="auto" in series, in processor seconds', columns)
    for make, unit, size, n in cases:
        ours, theirs = (run(default_call, make.__name__, size, n) for run in (call, in_baseline))
        rule = f"{ours / smoothed_rule(size, n):.1f}×" if make is portfolio else "-"
        baseline = ("-", "-") if theirs is None else (f"{theirs:.2f}", f"{theirs / ours:.1f}×")
        smooth = timed(make(size, n)(Wasserstein()), method="smooth")[1]
        report = report_time(solve(make(size, n)(Wasserstein())))
        figures = f"{ours:.2f}", rule, *baseline, f"{smooth:.2f}", f"{report:.1f}"
        table.add(f"{make.__name__}, {size} {unit}", n, *figures)
    individual_rows(quick)


if __name__ == "__main__":
    main()
