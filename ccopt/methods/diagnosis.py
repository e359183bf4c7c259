"""Why no decision was found: the constraint at fault, and what it could be given instead."""

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_UP, Context

import numpy as np

from ccopt.methods.least_risk import RiskSearch, Solve
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.registry import REFINE
from ccopt.methods.settings import Settings
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program

_BISECTIONS = 14
_FEW_BISECTIONS = 6  # For large models, where each is a long solve.
_LARGE_PAIRS, _LARGE_INTEGER_PAIRS = 50_000, 100
_HUGE_PAIRS = 2_000_000  # With more, as from 1,000 buses, a second remedy takes minutes to find.
_DOUBLINGS = 7  # Of a risk, until it can be met.
_RISK_GAP = 1e-3
_MOST_NAMED = 3
NOT_THE_CHANCES = "The model is infeasible even without its chance constraints."


def explain(program: Program, outcome: Outcome, settings: Settings, solve: Solve) -> Outcome:
    """The outcome, with a message that says what is at fault."""
    if outcome.status is Status.UNBOUNDED or outcome.solver_failed or not program.chances:
        return outcome
    said = [outcome.message]
    diagnosis = _Diagnosis(program, settings, solve)
    try:
        if diagnosis.attempt(()).status is Status.INFEASIBLE:
            return Outcome(Status.INFEASIBLE, message=NOT_THE_CHANCES)
        if outcome.status is Status.UNKNOWN and diagnosis.attempt(program.chances).decision:
            return outcome  # The constraints can be met, so none is to blame.
        if settings.method.is_approximation and diagnosis.refine_succeeds():
            said.append('That approximation is cautious: method="refine" finds a decision.')
            if diagnosis.pairs > _HUGE_PAIRS:
                return replace(outcome, message=" ".join(said))
        culprits = diagnosis.culprits()
        names = " and ".join(repr(chance.name) for chance in culprits)
        verdict = "cannot be met" if outcome.status is Status.INFEASIBLE else "was not met"
        if len(culprits) == 1:
            said.append(f"The chance constraint {names} {verdict}.")
        else:
            said.append(f"The chance constraints {names} conflict.")
        for chance in culprits[:_MOST_NAMED]:
            said.append(diagnosis.remedies(chance, culprits))
    except _OutOfTime:
        said.append("The search for the cause was cut short.")
    return replace(outcome, message=" ".join(said))


class _OutOfTime(Exception):
    """An attempt that was stopped says nothing about what is feasible."""


class _Diagnosis:
    """Solves without the cost, and with fewer or looser constraints, to see what can be met."""

    def __init__(self, program: Program, settings: Settings, solve: Solve) -> None:
        self._program = replace(program, host=program.host.without_cost())
        method = settings.method if settings.method.is_approximation else REFINE
        self._settings, self._solve = replace(settings, method=method, verbose=False), solve
        pairs = self.pairs = sum(chance.size * chance.samples.count for chance in program.chances)
        large = pairs > (_LARGE_INTEGER_PAIRS if program.host.integer.any() else _LARGE_PAIRS)
        self._steps = _FEW_BISECTIONS if large else _BISECTIONS

    def attempt(self, chances: tuple[Chance, ...], *, thorough: bool = True) -> Outcome:
        program = replace(self._program, chances=chances)
        outcome = self._solve(program, replace(self._settings, thorough=thorough))
        if outcome.interrupted:
            raise _OutOfTime
        return outcome

    def refine_succeeds(self) -> bool:
        settings = replace(self._settings, method=REFINE, thorough=False)
        return self._solve(self._program, settings).decision is not None

    def culprits(self) -> tuple[Chance, ...]:
        """Constraints that fail together, none of which can be left out."""
        needed: tuple[Chance, ...] = ()
        rest = self._program.chances
        while rest and not (needed and self._fails(needed)):
            low, high = 0, len(rest)  # The shortest prefix of `rest` that fails with `needed`.
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if self._fails(needed + rest[:middle]) else (middle, high)
            needed, rest = (rest[high - 1], *needed), rest[: high - 1]
        return needed

    def remedies(self, chance: Chance, culprits: tuple[Chance, ...]) -> str:
        others = tuple(other for other in culprits if other is not chance)

        def decision(changed: Chance) -> Decision | None:
            return self.attempt((*others, changed), thorough=False).decision

        radius, risk = self._largest_radius(chance, decision), self._smallest_risk(chance, others)
        at_risk, at_radius = f"at risk {chance.risk:g}", f"at radius {chance.ball.radius:g}"
        first = (
            f"no radius gave a decision {at_risk}"
            if radius is None
            else f"the largest radius with a decision found {at_risk} is {radius:g}"
        )
        second = (
            f"no risk gave one {at_radius}"
            if risk is None
            else f"the smallest risk with one {at_radius} is {risk:g}"
        )
        return f"For {chance.name!r}, {first}; {second}."

    def _fails(self, chances: tuple[Chance, ...]) -> bool:
        return self.attempt(chances).decision is None

    def _largest_radius(
        self, chance: Chance, decision: Callable[[Chance], Decision | None]
    ) -> float | None:
        def reached(radius: float) -> float | None:
            found = decision(chance.with_radius(radius))
            if found is None or self._settings.method.is_approximation:
                return None if found is None else radius
            tolerated = parts.tolerated_radius(chance, *found.safe_set(chance))
            return max(radius, min(tolerated, chance.ball.radius))

        least = reached(0.0) if chance.ball.radius else None
        return None if least is None else self._bisect(least, chance.ball.radius, reached)

    def _smallest_risk(self, chance: Chance, others: tuple[Chance, ...]) -> float | None:
        program = replace(self._program, chances=(chance, *others))
        search = RiskSearch(program, [0], replace(self._settings, gap=_RISK_GAP), self._solve)
        search.find(chance.risk, self._steps + _DOUBLINGS, is_beyond_reach=True)
        if search.stopped:
            raise _OutOfTime
        if search.decision is None:
            return None
        return float(Context(3, ROUND_UP).create_decimal(f"{search.risk:.12g}"))

    def _bisect(self, good: float, bad: float, reached: Callable[[float], float | None]) -> float:
        """The value nearest `bad` that works, in few digits and never rounded past what works."""
        for _ in range(self._steps):
            if abs(good - bad) <= 2e-4 * max(good, bad):
                break
            middle = math.sqrt(good * bad) if good else bad / 8
            value = reached(middle)
            good, bad = (good, middle) if value is None else (value, bad)
        if good == 0:
            return 0.0
        digit = 10.0 ** (math.floor(math.log10(good)) - 2)
        rounded = round(good / digit) * digit
        if (rounded - good) * (bad - good) <= 0 or reached(rounded) is not None:
            return rounded
        return rounded - digit * float(np.sign(bad - good))
