"""The time of a solve with radius="auto", against one cold solve at the radius that it chose."""

import argparse
import time
from collections.abc import Callable

import cvxpy as cp

from benchmarks.instances import wind_instance
from benchmarks.problems import portfolio_returns, transportation_data
from benchmarks.table import Table
from ccopt import Result, Wasserstein
from ccopt.cvxpy import solve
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


def timed(problem: cp.Problem) -> tuple[Result, float]:
    began = time.process_time()
    return solve(problem), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two small problems")
    cases = QUICK_CASES if parser.parse_args().quick else CASES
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


if __name__ == "__main__":
    main()
