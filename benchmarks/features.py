"""Each feature and interface against the same method by hand, and growth with the samples.

Times include modelling. The version by hand gets the faster of the solvers that can take it, and
must reach the same value. The reports and commands have no such version, so only their growth is
shown. Added memory is the peak less what the libraries and the data took beforehand.
"""

import math
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import wind_instance
from benchmarks.measure import Job, assert_same_optimum, fastest, measure, run_parts, speed_up
from benchmarks.table import Table
from benchmarks.workloads.common import convex_solvers, on_each_solver, optimum, search_mip
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.events import EventWorkload
from benchmarks.workloads.portfolio import PortfolioWorkload
from benchmarks.workloads.production import ProductionWorkload
from benchmarks.workloads.transportation import TransportationWorkload

_LP_SOLVERS = ("Clarabel", "HiGHS")


@dataclass(frozen=True)
class Feature:
    name: str
    ours: Job
    by_hand: Mapping[str, Job]
    is_local: bool = False  # Two local searches need not end at the same value.


def _solving(build: Callable[[], Any], method: str = "cvar", front_end: Any = ccopt.cvxpy) -> Job:
    return lambda: float(front_end.solve(build(), method=method).objective)


def _cvar(name: str, workload: Any, *solvers: str) -> Feature:
    by_hand = on_each_solver(workload.cvar_by_hand, *(solvers or convex_solvers(workload.ball)))
    return Feature(name, _solving(workload.in_cvxpy), by_hand)


def balls(n: int, seed: int) -> Iterator[Feature]:
    for p, norm in (1, 1), (1, 2), (1, math.inf), (2, 2), (3, 1), (math.inf, 2):
        yield _cvar(f"p {p}, norm {norm}", PortfolioWorkload.of(30, n, seed, p=p, norm=norm))
    yield _cvar("weights", PortfolioWorkload.of(30, n, seed, weights=np.geomspace(0.1, 1, n)))


def hosts(n: int, seed: int) -> Iterator[Feature]:
    yield _cvar("quadratic cost", PortfolioWorkload.of(30, n, seed, host="quadratic"))
    yield _cvar("integers", PortfolioWorkload.of(15, n, seed, norm=1, host="integer"), "HiGHS")


def shapes(n: int, seed: int, size: int = 1000) -> Iterator[Feature]:
    rows = TransportationWorkload.of(size, n, seed)
    by_hand = on_each_solver(rows.cvar_row_by_row, *_LP_SOLVERS)
    yield Feature(f"{size} scalar rows", _solving(rows.in_cvxpy_row_by_row), by_hand)
    yield _cvar(f"{size // 5} chance constraints", ProductionWorkload.of(size // 5, n, seed))
    yield _cvar(f"{size} dimensions", PortfolioWorkload.of(size, n, seed))


def methods(n: int, seed: int) -> Iterator[Feature]:
    joint = TransportationWorkload.of(20, n, seed)
    yield _cvar("cvar, joint rows", joint, *_LP_SOLVERS)
    by_hand = on_each_solver(joint.bonferroni_by_hand, *_LP_SOLVERS)
    yield Feature("bonferroni", _solving(joint.in_cvxpy, "bonferroni"), by_hand)
    easy = replace(joint, ball=joint.ball.with_radius(0.1))
    mip = {"HiGHS": lambda: search_mip(easy.mip_by_hand(), gap=1e-4, limit=math.inf).objective}
    yield Feature("exact, radius 0.1", _solving(easy.in_cvxpy, "exact"), mip)
    single = PortfolioWorkload.of(30, n, seed)
    loop = {"Clarabel": partial(single.refine_by_hand, "Clarabel")}
    yield Feature("refine", _solving(single.in_cvxpy, "refine"), loop, is_local=True)


def interfaces(n: int, seed: int) -> Iterator[Feature]:
    workload = PortfolioWorkload.of(30, n, seed, norm=1)
    in_cvxpy, in_pyomo = workload.in_cvxpy, workload.in_pyomo
    pyomo_by_hand = {"Pyomo, HiGHS": lambda: _pyomo_optimum(workload.pyomo_cvar_by_hand())}
    yield Feature("Pyomo solve", _solving(in_pyomo, front_end=ccopt.pyomo), pyomo_by_hand)
    yield Feature(
        "Pyomo reformulate",
        lambda: _pyomo_optimum(ccopt.pyomo.reformulate(in_pyomo(), method="cvar")),
        pyomo_by_hand,
    )
    yield Feature(
        "Pyomo, named solver",
        lambda: ccopt.pyomo.solve(in_pyomo(), method="cvar", solver="highs").objective,
        pyomo_by_hand,
    )
    yield Feature(
        "CVXPY reformulate",
        lambda: optimum(ccopt.cvxpy.reformulate(in_cvxpy(), method="cvar"), "Clarabel"),
        on_each_solver(workload.cvar_by_hand, "Clarabel"),
    )
    yield Feature(
        "CVXPY, named solver",
        lambda: ccopt.cvxpy.solve(in_cvxpy(), method="cvar", solver="HIGHS").objective,
        on_each_solver(workload.cvar_by_hand, "HiGHS"),
    )


def post_solve(n: int, seed: int) -> Iterator[Feature]:
    event = EventWorkload.of(n, seed)
    for name in ("worst_case", "recommend_radius", "validate"):
        yield Feature(name, getattr(event, name), {"NumPy": getattr(event, f"{name}_by_hand")})


def compare(
    features: Callable[[int, int], Iterator[Feature]], sizes: tuple[int, ...], args: Namespace
) -> None:
    columns = ["feature", "samples", "seed", "ccopt", "by hand", "speed-up"]
    table = Table(features.__name__.replace("_", "-").capitalize(), columns)
    if args.quick and features is shapes:
        features = partial(shapes, size=20)
    for n in sizes[: 1 if args.quick else None]:
        for seed in args.seeds:
            for feature in features(n, seed):
                name, ours = feature.name, measure(feature.ours, args.limit)
                solver, hand = fastest(feature.by_hand, args.limit)
                if not feature.is_local:
                    assert_same_optimum(ours, hand)
                elif not (ours.stopped or hand.stopped):
                    name += f" (objective {ours.value / hand.value - 1:+.2%})"
                table.add(name, n, seed, ours, f"{hand} ({solver})", speed_up(hand, ours))


def growth(args: Namespace) -> None:
    columns = ["task", "samples", "seed", "time", "at 10×", "ratio", "added memory", "at 10×"]
    table = Table("Ten times the samples", columns)
    n = 200 if args.quick else 2000
    with tempfile.TemporaryDirectory() as folder:
        for seed in args.seeds:
            few, many = (_growing(size, seed, Path(folder)) for size in (n, 10 * n))
            for name in few:
                small, large = measure(few[name], args.limit), measure(many[name], args.limit)
                memory = [
                    "-" if run.stopped else f"{run.added_mb:.0f} MB" for run in (small, large)
                ]
                table.add(name, n, seed, small, large, speed_up(large, small), *memory)


def commands(args: Namespace) -> None:
    table = Table("Commands, with Python's start-up", ["command", "time"])
    with tempfile.TemporaryDirectory() as folder:
        report = f"--report={folder}/report.html"
        runs = [["--help"], ["dispatch", "--deterministic"], ["dispatch", "--radius=0.1"]]
        for words in runs[:1] if args.quick else runs:
            table.add(f"ccopt {' '.join(words)}", measure(partial(_command, *words)))
        for n in [1000] if args.quick else [1000, 100_000, 1_000_000]:
            samples = pd.DataFrame(EventWorkload.of(n, args.seeds[0]).samples).add_prefix("z")
            samples.to_csv(f"{folder}/samples.csv", index=False, float_format="%.6g")
            words = ["radius", f"{folder}/samples.csv", "--event=z0 + 2*z1 - z9 <= 5"]
            table.add(f"ccopt radius, {n} rows", measure(partial(_command, *words)))
            table.add("the same with --report", measure(partial(_command, *words, report)))


def _growing(n: int, seed: int, folder: Path) -> dict[str, Job]:
    portfolio = PortfolioWorkload.of(30, n, seed)
    workloads: dict[str, Any] = {
        "portfolio": portfolio,
        "transportation": TransportationWorkload.of(20, n, seed, radius=1 / n),
        "dispatch, 57 buses": DispatchWorkload.of(wind_instance(57, n, seed=seed)),
    }
    jobs = {
        f"{method}: {name}": _solving(workload.in_cvxpy, method)
        for method in ("cvar", "refine")
        for name, workload in workloads.items()
    }

    def report() -> bool:
        ccopt.cvxpy.solve(portfolio.in_cvxpy(), n_jobs=1).report(folder / "report.html")
        return True

    return jobs | {"refine and report: portfolio": report}


def _pyomo_optimum(model: Any) -> float:
    pyo.SolverFactory("highs").solve(model)
    return pyo.value(model.cost)


def _command(*words: str) -> bytes:
    return subprocess.check_output([sys.executable, "-m", "ccopt", *words])


if __name__ == "__main__":
    parts: dict[str, Callable[[Namespace], None]] = {
        "balls": partial(compare, balls, (150, 15_000)),
        "hosts": partial(compare, hosts, (150, 5000)),
        "shapes": partial(compare, shapes, (100, 1000)),
        "methods": partial(compare, methods, (150, 3000)),
        "interfaces": partial(compare, interfaces, (150, 5000)),
        "post-solve": partial(compare, post_solve, (1000, 1_000_000)),
        "growth": growth,
        "commands": commands,
    }
    run_parts(__doc__, parts, seeds=[0], limit=60)
