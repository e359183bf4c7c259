"""Certified local search on the exact constraint."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.convex import CVAR, approximate
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.descent import Descent, Point
from ccopt.methods.refine.integers import move_integers
from ccopt.methods.refine.kicks import freedom, jumps, kicks
from ccopt.methods.workspace import Workspace

# Kicks in a row that may fail, and the rows that they may solve over. Rows that can turn in many
# directions have many local optima, and others have few.
_EFFORT = 8, 25_000
_MOST_PATIENCE, _TURNING_WORK = 60, 100_000
_EFFORT_ON_SUPPORT = 0.15  # Its steps cost more, and it starts from a searched decision.
_EFFORT_PER_NOVELTY = 14  # With less, decisions fell behind those of fresh solves.


class Refinement:
    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent = incumbent
        self.thresholds: Sequence[Thresholds] = [
            Thresholds(chance, chance.risk) for chance in incumbent.program.chances
        ]
        self.is_closed_form = all(closed.is_exact for closed in self.thresholds)
        pairs = zip(incumbent.program.chances, self.thresholds, strict=True)
        self._has_support = any(chance.ball.support and not c.is_exact for chance, c in pairs)
        self.descent = Descent(incumbent, self.thresholds)
        self._effort = 1.0  # The share of the usual kicks that are worth trying.

    def run(self, *, explore: bool = True) -> None:
        incumbent, start = self.incumbent, self.incumbent.start
        generator = self.descent.generator
        incumbent.enter("refine")
        if not incumbent.program.chances:
            incumbent.learn_bound(approximate(incumbent, CVAR))
            return
        if self.is_closed_form:
            incumbent.learn_bound(incumbent.solve_safe_model(generator, self._closed_forms))
            return
        # Each row alone gives a bound. Where that is nearly exact, it also gives the best start.
        tight = all(closed.is_tight for closed in self.thresholds)
        if tight:
            relaxed = generator.solve(self._closed_forms(), 0.7 * incumbent.settings.gap)
        else:
            relaxed = generator.relax(self._closed_forms(), None, 1e-5)
        incumbent.learn_bound(relaxed)
        if tight and relaxed.x is not None:
            self.round(relaxed.x)
            if incumbent.best is None and self.descent.has_integers:
                move_integers(self.descent, self.descent.point(relaxed.x), None, whole=False)
        if start is None:
            lead = self._without_support(explore)
        else:
            lead, self._effort = start.x, min(_EFFORT_PER_NOVELTY * start.novelty(), 1.0)
        if lead is not None and self._has_support:
            self._effort *= _EFFORT_ON_SUPPORT
        if lead is not None:
            self.improve(lead, explore=explore)
        if not incumbent.is_over:
            resumed = None if lead is None else incumbent.best
            approximate(incumbent, CVAR)
            if incumbent.best is not None and incumbent.best is not resumed:
                cutoff, self._effort = incumbent.cutoff, 1.0
                self.improve(incumbent.best.x, explore=explore)
                # CVaR may shun all uncertainty, and from there no sample looks worth dropping.
                if incumbent.objective >= cutoff and relaxed.x is not None and not tight:
                    self.improve(relaxed.x, explore=False)
        if incumbent.best is None and not incumbent.is_over:
            self._find_feasible(relaxed.x, explore)

    def round(self, x: Floats) -> None:
        """One quick descent from a relaxation's point, with the best known integers if need be."""
        incumbent, descent, integer = (
            self.incumbent,
            self.descent,
            self.incumbent.program.host.integer,
        )
        x = x[: len(integer)]
        if incumbent.best is not None and not np.allclose(x[integer], np.round(x[integer])):
            x = np.where(integer, incumbent.best.x, x)
        with incumbent.clock.grace():
            incumbent.offer(x)
            point = descent.descend(descent.point(x), hold=True, steps=3)
            if point.objective < incumbent.objective or (
                incumbent.best and incumbent.best.duals is None
            ):
                descent.finish(point)

    def improve(self, x: Floats, *, explore: bool) -> None:
        """Search from x, which need not be feasible."""
        incumbent, descent = self.incumbent, self.descent
        if incumbent.is_over:
            return
        point = descent.descend(descent.point(x), hold=True)
        if math.isinf(point.objective):
            rescued = descent.rescue(point)
            if rescued is not None:
                self._settle(descent.descend(rescued), explore, whole=False)
        else:
            self._settle(point, explore, whole=True)

    def _without_support(self, explore: bool) -> Floats | None:
        """The decision of the same search without the supports. It is safe, and far quicker."""
        incumbent, program = self.incumbent, self.incumbent.program
        if incumbent.is_over or not self._has_support:
            return None
        chances = tuple(
            chance
            if closed.is_exact
            else chance.with_samples(replace(chance.samples, support=None))
            for chance, closed in zip(program.chances, self.thresholds, strict=True)
        )
        free = Incumbent(
            replace(program, chances=chances), incumbent.settings, incumbent.clock, Workspace()
        )
        Refinement(free).run(explore=explore)
        if (best := free.best) is None:
            return None
        incumbent.offer(best.x, lambda: best.duals)
        return best.x

    def _closed_forms(self) -> list[ClosedForm]:
        generator = self.descent.generator
        generator.clear()
        return list(map(ClosedForm, generator.sample_rows, self.thresholds))

    def _find_feasible(self, relaxed: Floats | None, explore: bool) -> None:
        incumbent, descent = self.incumbent, self.descent
        incumbent.enter("refine: looking for a feasible decision")
        starts: list[Callable[[], Point | None]] = [lambda: None]
        if relaxed is not None:
            starts += [partial(descent.point, relaxed), descent.dearest]
        hopeful = False  # Whether a point was found with the integers relaxed.
        for integers, find in itertools.product((False, True), starts):
            if incumbent.best is not None or incumbent.is_over:
                return
            if integers and not (hopeful and descent.has_integers):
                return
            if (start := find()) is None and find is not starts[0]:
                continue
            point = descent.rescue(start, integers=integers)
            if point is not None:
                hopeful = True
                self._settle(descent.descend(point, hold=integers), explore, whole=integers)

    def _settle(self, point: Point, explore: bool, *, whole: bool) -> None:
        """Take a descended point, whose integers may not be `whole`, to a certified decision."""
        incumbent, descent = self.incumbent, self.descent
        incumbent.enter("refine")
        if whole or not descent.has_integers:
            descent.finish(point)
        if descent.has_integers:
            move_integers(descent, point, self._explore if explore else None, whole=whole)
        elif explore:
            self._explore(point, hold=False)

    def _explore(self, point: Point, hold: bool) -> Point:
        """Kick and descend, until a run of kicks brings nothing or the effort is spent."""
        descent, generator, random = self.descent, self.descent.generator, np.random.default_rng(0)
        if hold and self.incumbent.program.host.integer.all():
            return point
        turns = max(freedom(view.chance) for view in point.views)
        patience, work = (min(5 + 3 * turns, _MOST_PATIENCE), _TURNING_WORK) if turns else _EFFORT
        tried: set[bytes] = set()
        leaps, moves, failures, began = jumps(point), kicks(point, random), 0, generator.work
        while not self.incumbent.is_over:
            patterns = next(leaps, None)
            is_jump = patterns is not None
            if patterns is None:
                spent = generator.work - began > work * self._effort
                if spent or failures >= int(patience * self._effort):
                    break
                patterns, failures = next(moves), failures + 1
            if (key := b"".join(np.packbits(one.kept).tobytes() for one in patterns)) in tried:
                continue
            tried.add(key)
            kicked = descent.step(patterns, point.x if hold else None)
            if kicked is None or (is_jump and kicked.is_behind(point)):
                continue
            kicked = descent.descend(kicked, hold=hold, steps=8, rival=point)
            if not kicked.is_behind(point):
                point, leaps, moves, failures = kicked, jumps(kicked), kicks(kicked, random), 0
                if hold or not descent.has_integers:
                    descent.finish(point)
        return point
