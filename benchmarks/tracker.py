"""`RadiusTracker` on a sudden shift, and on Elia's metered wind if its tables are given."""

import argparse
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks.backtest import print_tables
from benchmarks.table import Table
from ccopt import RadiusTracker, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.backtest import RULES, backtest, narrowest_band
from ccopt.models.wind import align_wind

RISK, HOURS, WINDOW = 0.05, 24, 60
SPANS = {"Days 1 to 60": (0, 60), "61 to 70": (60, 70), "71 to 120": (70, 120)}
SPANS |= {"121 to 240": (120, 240), "All": (0, 240)}


def replay_shift(radius, seed: int) -> np.ndarray:
    """Each day's failure rate and reserve, where the errors' spread triples on day 61."""
    errors = np.random.default_rng(seed).normal(size=(WINDOW + 240, HOURS))
    errors[WINDOW + 60 :] *= 3
    error, reserve = Uncertain(errors[:WINDOW].ravel()), cp.Variable()
    covered = ChanceConstraint([error <= reserve], risk=RISK, ball=Wasserstein(radius))
    problem, result, days = cp.Problem(cp.Minimize(reserve), [covered]), None, []
    for day in range(WINDOW, len(errors)):
        error.update(errors[day - WINDOW : day].ravel())
        result = solve(problem, start=result)
        if isinstance(radius, RadiusTracker):
            radius.observe(result[covered], errors[day])
        else:
            covered.ball = result[covered].ball
        days.append((np.mean(errors[day] > reserve.value), reserve.value))
    return np.array(days)


def print_shift(seeds: int) -> None:
    title = f"Failure rate (and mean reserve) at {RISK:.0%} risk, over {seeds} seeds"
    table = Table(title, ["Radius", *SPANS])
    for name, radius in {
        "0": lambda: 0,
        "Calibrated on day 1": lambda: "auto",
        "Tracker": RadiusTracker,
    }.items():
        days = np.mean([replay_shift(radius(), seed) for seed in range(seeds)], axis=0)
        means = (days[first:last].mean(axis=0) for first, last in SPANS.values())
        table.add(name, *(f"{rate:.1%} ({reserve:.2f})" for rate, reserve in means))


def print_elia(folder: Path) -> None:
    forecast, actual, capacity = (
        pd.read_csv(folder / f"elia_{name}.csv", index_col=0, parse_dates=True)
        for name in ("forecast", "actual", "capacity")
    )
    rules = {
        "Gaussian formula": RULES["Gaussian formula"],
        "Radius 0": partial(narrowest_band, radius=0),
        "Radius tracker": RULES["Radius tracker"],
    }
    print_tables(backtest(align_wind(forecast, actual, capacity.max()), refit_days=1, rules=rules))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="of the shift; 0 leaves it out")
    parser.add_argument(
        "--elia",
        type=Path,
        metavar="FOLDER",
        help="with elia_forecast.csv, elia_actual.csv and elia_capacity.csv: each has a column of "
        "hours, and one of MW for each region",
    )
    args = parser.parse_args()
    if args.seeds:
        print_shift(args.seeds)
    if args.elia:
        print_elia(args.elia)


if __name__ == "__main__":
    main()
