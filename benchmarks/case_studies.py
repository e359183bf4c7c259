"""Time and memory of the large case studies, modelling included. Each runs in a fresh process."""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import wind_instance
from benchmarks.table import Table
from ccopt import Result, Wasserstein
from ccopt.models.commitment import build_commitment
from ccopt.models.rts_gmlc import rts_system

COMMITMENT_RADIUS = 1.0  # MW


def dispatch(buses: int) -> Result:
    return ccopt.cvxpy.solve(wind_instance(buses, 1000).dispatch().problem, method="refine")


def commitment(day: str, gap: float) -> Result:
    """On a copper plate. `benchmarks.commitment` has the network."""
    ball = Wasserstein(COMMITMENT_RADIUS)
    m = build_commitment(rts_system(), day, ball=ball, line_limits=False)
    return ccopt.pyomo.solve(m, method="exact", gap=gap, time_limit=300)


def measure(study: Callable[[], Result]) -> tuple[str, ...]:
    began = time.perf_counter()
    result = study()
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    solved = result.objective is not None
    return (
        f"{seconds:.1f}",
        f"{megabytes:.0f}",
        result.status,
        f"{result.objective:,.0f}" if solved else "none",
        "none" if result.gap is None else f"{result.gap:.2%}",
        f"{max(part.worst_case_risk or 0 for part in result):.2%}" if solved else "none",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small grid, and a loose gap")
    if parser.parse_args().quick:
        studies = [
            ("Dispatch, 39 buses", "", partial(dispatch, 39)),
            ("Commitment, 2020-08-26", "", partial(commitment, "2020-08-26", 0.1)),
        ]
    else:
        studies = [
            ("Dispatch, 300 buses", "10 s", partial(dispatch, 300)),
            ("Dispatch, 1,354 buses", "60 s, 4 GB", partial(dispatch, 1354)),
            *(
                (f"Commitment, {day}", "1% gap in 300 s", partial(commitment, day, 0.01))
                for day in ("2020-04-15", "2020-08-26", "2020-11-18")
            ),
        ]
    table = Table(
        "Case studies at 5% risk (dispatch: 1,000 samples, 10 farms, joint limits)",
        ["Study", "Target", "Seconds", "Peak MB", "Status", "Cost", "Gap", "Worst-case risk"],
    )
    for name, target, study in studies:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            table.add(name, target, *process.submit(measure, study).result())


if __name__ == "__main__":
    main()
