"""Solve seeded random models by every method, and check each claim against brute force.

Exits with 1 if any claim is wrong. `--seed N` replays one model and shows everything about it.
"""

import argparse
from collections import Counter, defaultdict

from joblib import Parallel, delayed
from oracle.generate import random_case
from oracle.judge import METHODS, Answer, Finding, judge

from benchmarks.table import Table

_STATUSES = ("optimal", "feasible", "infeasible", "unbounded", "unknown")


def replay(seed: int) -> bool:
    case = random_case(seed)
    answers, findings = judge(case)
    print(case, *(f"{method}: {answer}" for method, answer in answers.items()), sep="\n\n")
    for finding in findings:
        print(f"\n{finding.method}: {finding.kind}: {finding.detail}")
    return any(finding.is_fault for finding in findings)


def campaign(seeds: range, jobs: int) -> bool:
    statuses = Counter[tuple[str, str]]()
    found = defaultdict[tuple[bool, str, str], list[int]](list)
    outcomes = Parallel(jobs, return_as="generator")(delayed(_judge_seed)(seed) for seed in seeds)
    for seed, (answers, findings) in zip(seeds, outcomes, strict=True):
        statuses.update((method, answer.status) for method, answer in answers.items())
        for finding in findings:
            found[finding.is_fault, finding.method, finding.kind].append(seed)
            if finding.is_fault:
                print(f"seed {seed}, {finding.method}: {finding.kind}", flush=True)

    table = Table(f"Seeds {seeds.start} to {seeds.stop - 1}", ["method", *_STATUSES])
    for method in METHODS:
        table.add(method, *(statuses[method, status] for status in _STATUSES))
    table = Table("Findings", ["severity", "method", "finding", "models", "first seeds"])
    for (is_fault, method, kind), where in sorted(found.items(), reverse=True):
        severity = "fault" if is_fault else "fell short"
        table.add(severity, method, kind, len(where), " ".join(map(str, where[:8])))
    faulty = {seed for (is_fault, *_), where in found.items() if is_fault for seed in where}
    print(f"\n{len(faulty)} of {len(seeds)} models show a fault.")
    return bool(faulty)


def _judge_seed(seed: int) -> tuple[dict[str, Answer], list[Finding]]:
    return judge(random_case(seed))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--models", type=int, default=2000, help="how many models")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="replay this model alone")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--quick", action="store_true", help="only 10 models")
    args = parser.parse_args()
    seeds = range(args.first, args.first + (10 if args.quick else args.models))
    raise SystemExit(campaign(seeds, args.jobs) if args.seed is None else replay(args.seed))


if __name__ == "__main__":
    main()
