"""Which model a seed stands for, and the verdict on it."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oracle import ambiguous, families, policies
from oracle.automatic import SITUATIONS, judge_auto
from oracle.generate import Case, random_case
from oracle.judge import Answer, Finding, judge
from oracle.least import judge_least_risk
from oracle.native import FRONT_ENDS
from oracle.refusals import ATTEMPTS, judge_refusal

Outcome = tuple[object, dict[str, Answer], list[Finding]]


@dataclass(frozen=True)
class Verdict:
    seed: int
    family: str
    subject: object
    answers: dict[str, Answer]
    findings: list[Finding]
    seconds: float  # Of CPU.

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_fault]


def _judged(case: Case) -> Outcome:
    if "refine" in case.methods:
        case = replace(case, methods=(*case.methods, "smooth"))
    return case, *judge(case)


def _drawn(draw: Callable[[np.random.Generator], Case]) -> Callable[[int], Outcome]:
    return lambda seed: _judged(draw(np.random.default_rng(seed)))


def _least_risk(seed: int) -> Outcome:
    case = ambiguous.hard_to_meet(np.random.default_rng(seed))
    return case, *judge_least_risk(case)


def _refusal(seed: int) -> Outcome:
    rng = np.random.default_rng(seed)
    number = int(rng.integers(len(ATTEMPTS)))
    return f"Attempt {number}", {}, judge_refusal(number, rng.uniform(1, 2, (20, 3)))


def _auto(seed: int) -> Outcome:
    rng = np.random.default_rng(seed)
    subject = str(rng.choice(SITUATIONS)), str(rng.choice(list(FRONT_ENDS)))
    return subject, *judge_auto(*subject, rng)


FAMILIES: dict[str, Callable[[int], Outcome]] = {
    "awkward": lambda seed: _judged(random_case(seed)),
    "terms": _drawn(families.convex_terms),
    "portfolio": _drawn(families.portfolio),
    "affine": _drawn(families.affine_atoms),
    "labels": _drawn(families.labels),
    "big-m": _drawn(families.big_m),
    "integers": _drawn(families.integers),
    "wide": _drawn(families.wide),
    "named": _drawn(families.named_solvers),
    "reformulated": _drawn(families.reformulated),
    "refusals": _refusal,
    "auto": _auto,
    "support": _drawn(ambiguous.supported),
    "limits": _drawn(ambiguous.limits),
    "reserves": _drawn(ambiguous.reserves),
    "individual": _drawn(ambiguous.individual),
    "never": _drawn(ambiguous.never),
    "measures": _drawn(ambiguous.measures),
    "sums": _drawn(ambiguous.long_sums),
    "beside": _drawn(ambiguous.beside),
    "rules": _drawn(policies.dispatch),
    "least": _least_risk,
    "cones": _drawn(ambiguous.conic),
    "bands": _drawn(ambiguous.bands),
    "large": _drawn(ambiguous.large),
    "crowded": _drawn(ambiguous.crowded),
}
# Seeds take these by turns, so that dear families come seldom.
TURNS = """
    terms affine labels terms named big-m awkward terms awkward affine
    terms refusals portfolio terms reformulated affine terms named wide terms
    awkward terms labels affine terms auto terms affine labels terms
    named big-m terms affine awkward auto portfolio terms reformulated affine
    terms named wide terms awkward integers labels named reformulated awkward
    support measures limits individual cones beside support rules never least
    measures support individual limits sums cones beside rules support never
    measures limits individual least support cones beside rules measures support
    large cones crowded large bands reserves
""".split()  # noqa: SIM905


def examine(seed: int, family: str | None = None) -> Verdict:
    """Draw the seed's model, from its own family by default, then solve and judge it."""
    family, start = family or TURNS[seed % len(TURNS)], time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcome = FAMILIES[family](seed)
    return Verdict(seed, family, *outcome, time.process_time() - start)
