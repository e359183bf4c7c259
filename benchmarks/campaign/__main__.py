"""Solve seeded random models, and check each claim against an independent oracle.

Exits with 1 if any claim is wrong. `--seed N` replays one model and shows everything about it.
"""

import argparse
from collections import Counter, defaultdict

from joblib import Parallel, delayed
from oracle.campaign import FAMILIES, examine

from benchmarks.table import Table

_STATUSES = ("optimal", "feasible", "infeasible", "unbounded", "unknown")


def replay(seed: int, family: str | None) -> bool:
    verdict = examine(seed, family)
    print(f"Seed {seed}, {verdict.family}: {verdict.subject}")
    for method, answer in verdict.answers.items():
        print(f"\n{method}: {answer}")
    for finding in verdict.findings:
        print(f"\n{finding.method}: {finding.kind}: {finding.detail}")
    return bool(verdict.faults)


def campaign(seeds: range, family: str | None, jobs: int) -> bool:
    statuses, seconds = Counter[tuple[str, str]](), defaultdict[str, list[float]](list)
    found = defaultdict[tuple[bool, str, str], set[int]](set)
    run = Parallel(jobs, return_as="generator_unordered")
    for verdict in run(delayed(examine)(seed, family) for seed in seeds):
        seconds[verdict.family].append(verdict.seconds)
        statuses.update((verdict.family, answer.status) for answer in verdict.answers.values())
        for finding in verdict.findings:
            found[finding.is_fault, verdict.family, finding.kind].add(verdict.seed)
        for fault in verdict.faults:
            print(
                f"seed {verdict.seed}, {verdict.family}, {fault.method}: {fault.kind}", flush=True
            )

    title = f"Seeds {seeds.start} to {seeds.stop - 1}"
    table = Table(title, ["family", "models", "CPU s each", *_STATUSES])
    for name, times in sorted(seconds.items()):
        counts = (statuses[name, status] for status in _STATUSES)
        table.add(name, len(times), f"{sum(times) / len(times):.3f}", *counts)
    table = Table("Findings", ["severity", "family", "finding", "models", "first seeds"])
    for (is_fault, name, kind), where in sorted(found.items(), reverse=True):
        severity = "fault" if is_fault else "fell short"
        table.add(severity, name, kind, len(where), " ".join(map(str, sorted(where)[:8])))
    faulty = {seed for (is_fault, *_), where in found.items() if is_fault for seed in where}
    total = sum(map(sum, seconds.values()))
    print(f"\n{len(faulty)} of {len(seeds)} models show a fault, in {total:.0f} s of CPU.")
    return bool(faulty)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--models", type=int, default=2000, help="how many models")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="replay this model alone")
    parser.add_argument("--family", choices=FAMILIES, help="draw every seed from this family")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--quick", action="store_true", help="only 10 models")
    args = parser.parse_args()
    if args.seed is not None:
        raise SystemExit(replay(args.seed, args.family))
    seeds = range(args.first, args.first + (10 if args.quick else args.models))
    raise SystemExit(campaign(seeds, args.family, args.jobs))


if __name__ == "__main__":
    main()
