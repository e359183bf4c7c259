"""From any point to a local optimum of the exact constraint, by a sequence of convex models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.soft_tail import SoftTail, Terms
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.master import Master
from ccopt.methods.pattern import Pattern, View
from ccopt.methods.search import Search
from ccopt.solvers.interface import Ending, Solution

_MOST_STEPS = 40
_PROGRESS = 1e-3  # A step must gain this share of what the descent has gained, to earn another.
_LOOSENESS = 1e-4  # In cones, while searching. The last step of a descent is exact.
_INTEGER_NODES = 500


@dataclass(frozen=True, eq=False)
class Point:
    """Where a step ended. It may be a little outside the exact constraint."""

    x: Floats
    objective: float
    views: list[View]
    pressures: list[Floats | None]  # By constraint: each sample's dual, if the solver gave any.

    def patterns(self, *, tight: bool = False) -> list[Pattern]:
        return [Pattern(view, tight=tight) for view in self.views]


class Descent:
    def __init__(self, search: Search, thresholds: Sequence[Thresholds]) -> None:
        self.search, self._thresholds = search, thresholds
        self.master = search.master()
        self._rescuer: Master | None = None
        self._open = [place for place, closed in enumerate(thresholds) if not closed.is_exact]
        self.has_integers = bool(search.program.host.integer.any())

    def point(self, x: Floats, objective: float = math.inf) -> Point:
        chances = self.search.program.chances
        x = x[: self.search.program.host.size]
        views = [View.at(chances[place], x) for place in self._open]
        return Point(x, objective, views, [None] * len(views))

    def descend(self, point: Point, *, hold: bool = False, steps: int = _MOST_STEPS) -> Point:
        """Step while that pays. `hold` keeps the integers where they are, or else relaxes them."""
        gained, before = 0.0, None
        for _ in range(steps):
            patterns = point.patterns()
            if before is not None and all(map(_is_settled, before, patterns)):
                break
            after = self.step(patterns, point.x if hold else None)
            if after is None:
                break
            gain, before = point.objective - after.objective, patterns
            if gain > 0:
                point = after
            if math.isfinite(gain):
                gained += gain
                if gain <= _PROGRESS * gained + 1e-10:
                    break
        return point

    def step(self, patterns: list[Pattern], fixed: Floats | None) -> Point | None:
        parts, tails = self._formulate(self.master, patterns)
        solution = self.master.relax(parts, fixed, _LOOSENESS)
        if solution.ending is Ending.UNBOUNDED and not self.has_integers:
            self.certify(patterns, None)
        return self._reached(solution, tails)

    def integer_step(self, patterns: list[Pattern], start: Floats | None) -> Point | None:
        parts, tails = self._formulate(self.master, patterns)
        nodes = None if start is None else _INTEGER_NODES
        solution = self.master.solve(parts, max(self.search.settings.gap, 1e-6), start, nodes)
        if solution.ending is Ending.UNBOUNDED and all(pattern.is_safe for pattern in patterns):
            self.search.unbounded = True
        return self._reached(solution, tails)

    def finish(self, point: Point) -> bool:
        """Offer the certified decision that the point leads to, and say whether there is one."""
        with self.search.clock.grace():
            return self.certify(point.patterns(), point.x)

    def certify(self, patterns: list[Pattern], fixed: Floats | None) -> bool:
        def solve(_: Floats | None) -> Solution:
            return self.master.relax(self._formulate(self.master, patterns, safe=True)[0], fixed)

        solution = solve(fixed)
        self.search.unbounded |= solution.ending is Ending.UNBOUNDED
        return self.search.offer_or_repair(self.master, solution, solve)

    def rescue(self, start: Point | None, *, integers: bool = False) -> Point | None:
        """Ignore the cost, and look for a point whose pattern can be met."""
        if self._rescuer is None:
            search = self.search
            costless = replace(search.program, host=search.program.host.without_cost())
            self._rescuer = Master(costless, search.settings, search.clock)
        master, point, least = self._rescuer, start, math.inf
        for count in range(_MOST_STEPS):
            if point is None:
                parts = self._hinges(master)
            else:
                # Drop only the samples that fail at first, and all that may fail when that stalls.
                parts, _ = self._formulate(
                    master, point.patterns(tight=count % 2 == 1), elastic=True
                )
            if integers:
                solution = master.solve(parts, 0.01, None, _INTEGER_NODES)
            else:
                solution = master.relax(parts, None, _LOOSENESS)
            if solution.x is None:
                return None
            first, overspent = point is None, master.objective(solution.x)
            point = self.point(solution.x)
            if not first and overspent <= 1e-9:
                return point
            if count % 2 == 1:
                if overspent > 0.98 * least:
                    return None
                least = overspent
        return None

    def _hinges(self, master: Master) -> list[Formulation]:
        """The least mean violation, which tends to fall on few samples."""
        parts = self._closed_forms(master)
        for place in self._open:
            lifted = master.lifted[place]
            chance = lifted.chance
            reach = chance.ball.size * chance.risk ** (-1 / chance.ball.p)
            clearances = np.full(chance.samples.count, reach) if reach else None
            prices = chance.samples.masses / chance.risk
            terms = Terms(chance.magnitudes / chance.unit, prices, 0.0, False, clearances)
            parts.append(SoftTail(lifted, terms, elastic=True))
        return parts

    def _closed_forms(self, master: Master) -> list[Formulation]:
        master.draft.clear()
        pairs = zip(master.lifted, self._thresholds, strict=True)
        return [ClosedForm(lifted, closed) for lifted, closed in pairs if closed.is_exact]

    def _formulate(
        self, master: Master, patterns: list[Pattern], *, safe: bool = False, elastic: bool = False
    ) -> tuple[list[Formulation], list[Formulation]]:
        """The whole model, and the first formulation of each constraint that is searched."""
        parts, firsts = self._closed_forms(master), []
        for place, pattern in zip(self._open, patterns, strict=True):
            lifted = master.lifted[place]
            if safe and not pattern.is_safe:
                own = pattern.hard(lifted)
            else:
                own = pattern.soft(lifted, elastic=elastic)
            parts += own
            firsts.append(own[0])
        return parts, firsts

    def _reached(self, solution: Solution, tails: list[Formulation]) -> Point | None:
        if solution.x is None:
            return None
        point = self.point(solution.x, self.master.objective(solution.x))
        if solution.duals is None or (self.has_integers and solution.bound is None):
            return point
        starts = self.master.draft.block_starts()
        rows = np.pad(solution.duals.rows, (0, sum(map(len, starts)) - len(solution.duals.rows)))
        pressures = [
            tail.pressures(rows, starts) if isinstance(tail, SoftTail) else None for tail in tails
        ]
        return replace(point, pressures=pressures)


def _is_settled(before: Pattern, after: Pattern) -> bool:
    """Whether the next step would solve the same model again."""
    return after.is_safe and np.array_equal(before.prices, after.prices)
