"""How good the decisions of method="refine" are, and how soon they come.

Times include modelling. The models by hand are those of `benchmarks.workloads`.
"""

import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks.instances import wind_instance
from benchmarks.measure import Timing, assert_same_optimum, in_baseline, measure, run_parts
from benchmarks.problems import portfolio_returns
from benchmarks.table import Table
from benchmarks.workloads.common import Bracket, bracket, optimum, search_mip
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.portfolio import PortfolioWorkload
from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.dispatch import Dispatch
from ccopt.models.rts_gmlc import STUDY_HOUR, rts_system
from ccopt.models.study import wind_study

GAP = 1e-4


def dispatch(args: Namespace) -> None:
    n = 200 if args.quick else 1000
    title = f"Dispatch, {n} samples, risk 0.05, radius 3σ/n: cost above the deterministic dispatch"
    table = Table(title, ["buses", "seed", "CVaR", "refine", "removed", "time", "CVaR by hand"])
    for buses in [57] if args.quick else [118, 57, 39]:
        for seed in args.seeds:
            table.add(buses, seed, *_dispatch_row(buses, n, seed, args.limit))


def portfolio(args: Namespace) -> None:
    columns = ["samples", "risk", "seed", "refine", "time", "MIP", "its gap", "its time", "as good"]
    table = Table("Portfolio of 20 assets, norm 1: value at risk", columns)
    cases = [(200, 0.05), (200, 0.1), (500, 0.05), (500, 0.1), (1000, 0.05)]
    verdicts = []
    for n, risk in [(40, 0.1)] if args.quick else cases:
        for seed in args.seeds:
            workload = PortfolioWorkload.of(20, n, seed, norm=1, risk=risk)
            ours = measure(partial(_solve, workload.in_cvxpy, "refine"))
            mip = measure(partial(_mip, workload, args.limit))
            loss, rival = ours.value.objective, mip.value
            assert loss >= rival.bound - 1e-7, "below the MIP's bound"
            verdicts.append(loss <= rival.objective + GAP * abs(rival.objective))
            theirs = f"{rival.objective:.6f}", f"{rival.gap:.1%}", mip
            table.add(n, risk, seed, f"{loss:.6f}", ours, *theirs, "yes" if verdicts[-1] else "no")
    print(f"\nrefine matches or beats the MIP in {sum(verdicts)} of {len(verdicts)} cases.")


def search(args: Namespace) -> None:
    """Against the release that CCOPT_BASELINE names, and against the deep search of "exact"."""
    columns = ["assets", "samples", "square", "time", "speed-up", "above baseline", "above exact"]
    table = Table("Portfolios: means over the seeds, in shares of the objective", columns)
    cases = [(20, 200, 0.0), (20, 500, 0.0), (30, 2000, 0.1), (30, 5000, 0.0)]
    for case in [(5, 40, 0.0)] if args.quick else cases:
        ours = np.array([searched(*case, seed, "refine") for seed in args.seeds])
        theirs = in_baseline(_searches, *case, list(args.seeds))
        cells = ["-"] * 3
        if theirs is not None:
            theirs = np.array(theirs)
            above = (ours[:, 1] - theirs[:, 1]) / np.abs(theirs[:, 1])
            cells[:2] = f"{theirs[:, 0].sum() / ours[:, 0].sum():.1f}×", f"{above.mean():+.1%}"
        if case[1] <= 500:
            deep = np.array([searched(*case, seed, "exact")[1] for seed in args.seeds])
            cells[2] = f"{((ours[:, 1] - deep) / np.abs(deep)).mean():+.1%}"
        table.add(*case, f"{ours[:, 0].mean():.2f} s", *cells)


def searched(assets: int, n: int, square: float, seed: int, method: str) -> tuple[float, float]:
    """The time and the objective."""

    def build() -> cp.Problem:
        x, loss = cp.Variable(assets, nonneg=True), cp.Variable()
        row = -Uncertain(portfolio_returns(assets, n, seed)) @ x <= loss
        rows = [cp.sum(x) == 1, ChanceConstraint([row], risk=0.1, ball=Wasserstein(0.1 / n))]
        return cp.Problem(cp.Minimize(loss + square * cp.sum_squares(x) if square else loss), rows)

    timing = measure(partial(_solve, build, method, 3 if method == "exact" else None))
    return timing.seconds, timing.value.objective


def _searches(assets: int, n: int, square: float, seeds: list[int]) -> list[tuple[float, float]]:
    return [searched(assets, n, square, seed, "refine") for seed in seeds]


def rts(args: Namespace) -> None:
    columns = ["hour", "samples", "curtailment", "CVaR", "refine", "above deterministic", "time"]
    table = Table("RTS-GMLC, joint limits at risk 0.05, radius 3σ/n", columns)
    system = rts_system()
    for hour in (
        [STUDY_HOUR] if args.quick else [STUDY_HOUR, "2020-05-12 09:00", "2020-11-17 19:00"]
    ):
        study = wind_study(system.farms, system.wind, hour, window_days=30 if args.quick else 90)
        grid, errors = system.grid_at(study.time), study.errors
        ball = Wasserstein(radius=3 * errors.std().mean() / len(errors))
        for curtailment in ("pro-rata", "by-farm", "none"):
            model = partial(Dispatch, grid, study.farms, ball=ball, curtailment=curtailment)
            at_mean = partial(
                Dispatch, grid, _at_mean(study.farms, errors), curtailment=curtailment
            )
            certain = measure(partial(_cost, at_mean, "cvar")).value
            cvar, refine = (
                measure(partial(_cost, partial(model, errors), method, args.limit))
                for method in ("cvar", "refine")
            )
            assert refine.value <= cvar.value * (1 + GAP), "dearer than CVaR"
            costs = (cvar.value, refine.value, refine.value - certain)
            shown = [f"{cost:.0f}" if math.isfinite(cost) else "no decision" for cost in costs]
            table.add(hour, len(errors), curtailment, *shown, refine)


def _dispatch_row(buses: int, n: int, seed: int, limit: float) -> tuple[str | Timing, ...]:
    instance = wind_instance(buses, n, seed=seed)
    workload = DispatchWorkload.of(instance)
    farms = _at_mean(instance.farms, instance.errors)
    at_mean = partial(Dispatch, instance.grid, farms, curtailment="none")
    certain = measure(partial(_cost, at_mean, "cvar")).value
    cvar, refine = (measure(partial(_cost, instance.dispatch, name)) for name in ("cvar", "refine"))
    hand = measure(lambda: optimum(workload.cvar_by_hand(), "Clarabel"), limit)
    assert_same_optimum(cvar, hand)
    before, after = cvar.value - certain, refine.value - certain
    return f"{before:.1f}", f"{after:.1f}", f"{1 - after / before:.1%}", refine, hand


def _at_mean(farms: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    """The farms of the deterministic dispatch, so that a forecast's bias is no cost of risk."""
    return farms.assign(forecast=farms["forecast"] + errors.mean())


def _solve(build: Callable[[], cp.Problem], method: str, limit: float | None = None) -> Bracket:
    return bracket(solve(build(), method=method, time_limit=limit))


def _cost(model: Callable[[], Dispatch], method: str, limit: float | None = None) -> float:
    return _solve(lambda: model().problem, method, limit).objective


def _mip(workload: PortfolioWorkload, limit: float) -> Bracket:
    return search_mip(workload.mip_by_hand(), gap=GAP, limit=limit)


if __name__ == "__main__":
    parts = {"dispatch": dispatch, "portfolio": portfolio, "search": search, "rts": rts}
    run_parts(__doc__, parts, seeds=range(2), limit=60)
