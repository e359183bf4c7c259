"""The time of a solve with radius="auto", against one cold solve at the radius that it chose.

And that of individual rows under "auto", against the same rows held jointly.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace

import cvxpy as cp
import numpy as np

from benchmarks.instances import wind_instance
from benchmarks.problems import portfolio_returns, transportation_data
from benchmarks.table import Table
from benchmarks.workloads.dispatch import DispatchWorkload
from ccopt import Result, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.portfolio import build_portfolio
from ccopt.models.transportation import build_transportation

Builder = Callable[[Wasserstein], cp.Problem]
MOST_RATIO = 20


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
    (portfolio, "assets", 30, 5000),
    (transportation, "centres", 50, 3000),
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


def timed(problem: cp.Problem) -> tuple[Result, float]:
    began = time.process_time()
    return solve(problem), time.process_time() - began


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
    columns = ["Problem", "n", "Radius", "Cold refine (s)", "auto (s)", f"Ratio (≤ {MOST_RATIO})"]
    table = Table("Calibration in series, in processor time", columns)
    for make, unit, size, n in cases:
        build = make(size, n)
        result, calibrating = timed(build(Wasserstein()))
        if (radius := result.constraints[0].radius) is None:
            raise SystemExit(result.message)
        cold = timed(build(Wasserstein(radius=radius)))[1]
        figures = f"{radius:.3g}", f"{cold:.2f}", f"{calibrating:.2f}", f"{calibrating / cold:.1f}"
        table.add(f"{make.__name__}, {size} {unit}", n, *figures)
    individual_rows(quick)


if __name__ == "__main__":
    main()
