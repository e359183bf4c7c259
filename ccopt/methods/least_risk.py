"""The least risk at which a program has a decision.

Each step maximises a margin by which the rows hold. That gives a decision even at a risk that is
out of reach, and under the exact methods the search jumps to that decision's own worst-case risk.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.registry import REFINE
from ccopt.methods.settings import Settings
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.host import with_columns
from ccopt.program.program import Decision, Program

Solve = Callable[[Program, Settings], Outcome]

HIGHEST_RISK = 0.999
LOWEST_RISK = 1e-6  # Where the risk only tends to 0, the search ends below this.
_MOST_STEPS = 40
_WIDEST = 64.0  # The largest margin, in typical distances between samples.
_MARGIN_GAP = 0.02  # Little but the margin's sign matters.
_FINEST_GAP = 1e-6


class RiskSearch:
    """Gives one risk to the constraints at `positions`, and ignores the objective.

    Attributes:
        risk: The least that was reached, by `decision`; inf if none was.
        ruled_out: No decision has this risk or less; -inf if nothing is proved.
        stopped: The solve that the time limit or Ctrl-C cut short, if any.
    """

    def __init__(
        self, program: Program, positions: Sequence[int], settings: Settings, solve: Solve
    ) -> None:
        self._program = replace(program, host=program.host.without_cost())
        self._positions, self._settings, self._solve = positions, settings, solve
        self._gap = max(settings.gap, _FINEST_GAP)
        self._widened = _with_margin(self._program, positions)
        self.decision: Decision | None = None
        self.stopped: Outcome | None = None
        self.risk, self.ruled_out = math.inf, -math.inf
        self._failed = -math.inf  # The largest risk that was tried in vain.

    @property
    def is_proved(self) -> bool:
        return self.risk == 0 or self.ruled_out >= min(self._just_below, HIGHEST_RISK)

    def find(
        self, first: float, steps: int = _MOST_STEPS, *, is_beyond_reach: bool = False
    ) -> None:
        """Search from the `first` risk, which may be known to fail."""
        if is_beyond_reach:
            self._failed = first
        else:
            self._widen(first)
        self._narrow(self._widen, steps)

    def prove(self) -> None:
        """Rule out the risk just below the least found, or else go on from what that finds."""
        self._failed = self.ruled_out
        self._narrow(self._decide, _MOST_STEPS, persists=False)

    @property
    def _just_below(self) -> float:
        return self.risk * (1 - self._gap)

    def _narrow(self, attempt: Callable[[float], None], steps: int, persists: bool = True) -> None:
        """Every other step tries just below the best risk, which ends the search if it fails."""
        jumps = not (self._settings.method.is_approximation and persists)
        for step in range(steps):
            low, top = self._failed, min(self._just_below, HIGHEST_RISK)
            if self.stopped or self.risk == 0 or low >= top:
                return
            if self.decision is None:
                risk = min(max(2 * low, 0.01), top) if persists else top
            elif jumps and step % 2 == 0 and self.risk > LOWEST_RISK:
                risk = top
            elif low < 0:
                risk = 0.0
            elif self.risk <= LOWEST_RISK:
                return
            else:
                risk = min(math.sqrt(low * self.risk) if low else self.risk / 8, top)
            attempt(risk)
            if self.risk > risk * (1 + self._gap / 2):
                self._failed = risk
                if not persists and self.ruled_out < risk:
                    return

    def _widen(self, risk: float) -> None:
        method = self._settings.method
        method = method if method.is_approximation else REFINE
        settings = replace(self._settings, method=method, gap=_MARGIN_GAP, thorough=False)
        found = self._solved(self._widened.at_risk(risk, self._positions), settings).decision
        if found is not None and not (method.is_approximation and found.x[-1] < 0):
            self._offer(Decision(found.x[:-1], 0.0, None, found.sizes[:-1]), risk)
        if self.risk > risk * (1 + self._gap / 2):
            self._failed = max(self._failed, risk)

    def _decide(self, risk: float) -> None:
        outcome = self._solved(self._program.at_risk(risk, self._positions), self._settings)
        if outcome.status is Status.INFEASIBLE:
            self.ruled_out = risk
        elif outcome.decision is not None:
            self._offer(replace(outcome.decision, duals=None), risk)

    def _solved(self, program: Program, settings: Settings) -> Outcome:
        outcome = self._solve(program, settings)
        if outcome.interrupted:
            self.stopped = outcome
        return outcome

    def _offer(self, decision: Decision, tried: float) -> None:
        risk = tried
        if not self._settings.method.is_approximation:
            risk = max(_own_risk(self._program.chances[j], decision) for j in self._positions)
        if risk < min(self.risk, HIGHEST_RISK * (1 + 1e-6)):
            self.risk, self.decision = risk, decision
            if self._failed >= risk:  # A local search had missed it.
                self._failed = self.ruled_out


def _own_risk(chance: Chance, decision: Decision) -> float:
    each = parts.distances(chance, *decision.safe_set(chance))
    risk = max(parts.risks(chance, distances)[0] for distances in each)
    if risk == 0 or chance.ball.is_counting:
        return round(risk, 15)
    return risk * (1 + 1e-9) + 1e-15  # So that rounding cannot break the certificate.


def _with_margin(program: Program, positions: Sequence[int]) -> Program:
    """The program with a last column to maximise, by which those constraints' rows must hold."""
    host, width = program.host, program.host.size + 1

    def tightened(j: int, chance: Chance) -> Chance:
        rows = chance.rows.widened(width)
        if j in positions:
            sizes = chance.ball.norms(rows.reference) * chance.unit
            sizes = np.where(sizes > 0, sizes, chance.magnitudes * rows.reference.any(axis=1))
            rows = rows.plus_columns(np.full(chance.size, width - 1), -sizes)
        return replace(chance, rows=rows)

    host = with_columns(host, 1, -1.0, _WIDEST)
    chances = tuple(tightened(j, chance) for j, chance in enumerate(program.chances))
    measures = tuple(
        replace(
            m,
            loss=replace(m.loss, rows=m.loss.rows.widened(width)),
            squares=m.squares and m.squares.widened(width),
        )
        for m in program.measures
    )
    return replace(program, host=host, chances=chances, measures=measures, column_names=None)
