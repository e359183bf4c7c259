"""Time one job in a process of its own, and the command line that the solve benchmarks share."""

import argparse
import math
import multiprocessing
import os
import pickle
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import highspy
from threadpoolctl import threadpool_limits

Job = Callable[[], Any]
_RSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10
_REPEAT_BELOW, _REPEATS = 1.0, 3

# Takes ccopt from the baseline, and the benchmarks from this checkout.
_IN_BASELINE = """
import importlib, pathlib, pickle, sys
baseline, here, answer = sys.argv[1:]
sys.path.insert(0, baseline)
import ccopt
sys.path[0] = here
module, name, args = pickle.load(sys.stdin.buffer)
value = getattr(importlib.import_module(module), name)(*args)
pathlib.Path(answer).write_bytes(pickle.dumps(value))
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    value: Any = None  # None if the job was stopped at its limit.
    peak_mb: float = math.nan
    added_mb: float = math.nan  # The peak, less the libraries and data that were there before.

    @property
    def stopped(self) -> bool:
        return self.value is None

    @property
    def order(self) -> float:
        """Among stopped jobs, one that ran out of memory early is not the quickest."""
        return -self.seconds if self.stopped else self.seconds

    def __str__(self) -> str:
        return f"{'> ' * self.stopped}{self.seconds:.3g} s"


def measure(job: Job, limit: float | None = None) -> Timing:
    """Wall-clock time on one thread. A quick job is warmed up, and its median of three is taken."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, sender))
    began = time.perf_counter()
    process.start()
    sender.close()
    try:
        if not receiver.poll(limit):
            assert limit is not None
            return Timing(limit)
        first: Timing = receiver.recv()
        return receiver.recv() if first.seconds < _REPEAT_BELOW else first
    except EOFError:
        process.join()
        if limit is None or process.exitcode != -signal.SIGKILL:
            raise SystemExit("The measured job failed.") from None
        print("A job ran out of memory, and counts as stopped then.", file=sys.stderr)
        return Timing(time.perf_counter() - began)
    finally:
        process.kill()
        process.join()


def fastest(jobs: Mapping[str, Job], limit: float) -> tuple[str, Timing]:
    """The quickest of several ways to do one thing. None runs much longer than the best so far."""
    timings: dict[str, Timing] = {}
    for name, job in jobs.items():
        timings[name] = measure(job, limit)
        if not timings[name].stopped:
            limit = min(limit, timings[name].seconds + _REPEAT_BELOW)
    name = min(timings, key=lambda name: (timings[name].stopped, timings[name].order))
    return (" or ".join(jobs) if timings[name].stopped else name), timings[name]


def in_baseline(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` on the ccopt of the checkout that CCOPT_BASELINE names, or else None.

    The function is at the top of a module whose imports that release has. Its arguments and its
    value, such as a `Timing`, are pickled, so they hold nothing of ccopt.
    """
    if (baseline := os.environ.get("CCOPT_BASELINE")) is None:
        return None
    if not (Path(baseline) / "ccopt").is_dir():
        raise SystemExit(f"CCOPT_BASELINE must name a checkout of ccopt, not {baseline!r}.")
    spec = sys.modules[function.__module__].__spec__  # `__main__` has its real name there.
    assert spec is not None
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "answer"
        places = Path(baseline).resolve(), Path(__file__).parents[1], answer
        subprocess.run(
            [sys.executable, "-c", _IN_BASELINE, *map(str, places)],
            input=pickle.dumps((spec.name, function.__name__, args)),
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            check=True,
        )
        return pickle.loads(answer.read_bytes())


def speed_up(baseline: Timing, ours: Timing) -> str:
    if baseline.stopped and ours.stopped:
        return "-"
    sign = "> " * baseline.stopped + "< " * ours.stopped
    return f"{sign}{baseline.seconds / ours.seconds:.3g}×"


def assert_same_optimum(*timings: Timing, tolerance: float = 2e-4) -> None:
    """Among the jobs that finished. The tolerance is twice the default gap."""
    values = [timing.value for timing in timings if not timing.stopped]
    assert all(math.isclose(value, values[0], rel_tol=tolerance) for value in values), values


def run_parts(
    description: str | None,
    parts: Mapping[str, Callable[[argparse.Namespace], None]],
    *,
    seeds: Iterable[int],
    limit: float,
) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--seeds", nargs="+", type=int, help=f"default: {list(seeds)}")
    parser.add_argument("--limit", type=float, help=f"seconds per solve; default: {limit}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes and one seed")
    args = parser.parse_args()
    args.seeds = args.seeds or list(seeds)[: 1 if args.quick else None]
    args.limit = args.limit or (5 if args.quick else limit)
    for part in args.parts:
        parts[part](args)


def _work(job: Job, sender: Connection) -> None:
    _use_one_thread()
    warnings.filterwarnings("ignore", "Solution may be inaccurate")  # CVXPY, at a time limit.
    before = _peak_mb()
    seconds, value = _timed(job)
    memory = _peak_mb(), _peak_mb() - before
    sender.send(Timing(seconds, value, *memory))
    if seconds < _REPEAT_BELOW:
        seconds = statistics.median(_timed(job)[0] for _ in range(_REPEATS))
        sender.send(Timing(seconds, value, *memory))


def _use_one_thread() -> None:
    threadpool_limits(1)
    highs = highspy.Highs()  # Its first run fixes the number of threads for all later ones.
    highs.silent()
    highs.setOptionValue("threads", 1)
    highs.run()


def _timed(job: Job) -> tuple[float, Any]:
    start = time.perf_counter()
    value = job()
    return time.perf_counter() - start, value


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB
