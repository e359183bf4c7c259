"""Certified local search on the exact constraint."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.shared_levels import sharing_rows
from ccopt.formulations.thresholds import Thresholds
from ccopt.methods.convex import CVAR, approximate
from ccopt.methods.ellipsoid import ellipsoid_point
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.descent import Descent, Point
from ccopt.methods.refine.exploration import Exploration
from ccopt.methods.refine.integers import IntegerSearch
from ccopt.methods.workspace import Workspace
from ccopt.program.chance import Chance
from ccopt.solvers.interface import Ending

_FAR_ABOVE = 6.0  # In a row's magnitudes: more than normal samples ask for any joint risk.
_EFFORT_ON_SUPPORT = 0.15  # Its steps cost more, and it starts from a searched decision.
_EFFORT_PER_NOVELTY = 14  # With less, decisions fell behind those of fresh solves.


class Refinement:
    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent = incumbent
        self.thresholds: Sequence[Thresholds] = [
            Thresholds(chance, chance.risk) for chance in incumbent.program.chances
        ]
        self.is_closed_form = all(closed.is_exact for closed in self.thresholds)
        self._is_tight = all(closed.is_tight for closed in self.thresholds)
        pairs = zip(incumbent.program.chances, self.thresholds, strict=True)
        self._has_support = any(chance.ball.support and not c.is_exact for chance, c in pairs)
        self.descent = Descent(incumbent, self.thresholds)
        self.exploration = Exploration(self.descent)

    def run(self, *, explore: bool = True) -> None:
        incumbent, start, descent = self.incumbent, self.incumbent.start, self.descent
        incumbent.enter("refine")
        if not incumbent.program.chances:
            incumbent.learn_bound(approximate(incumbent, CVAR))
            return
        if self.is_closed_form:
            incumbent.learn_bound(incumbent.solve_safe_model(descent.generator, self._closed_forms))
            return
        is_trial = incumbent.settings.is_trial
        if start is not None:
            self.exploration.effort = min(_EFFORT_PER_NOVELTY * start.novelty(), 1.0)
        relaxed = (
            None if is_trial and (self.exploration.anneals or start is not None) else self._relax()
        )
        if (lead := self._lead(relaxed, explore)) is not None:
            self.exploration.effort *= _EFFORT_ON_SUPPORT if self._has_support else 1
            self.improve(lead, explore=explore)
        elif descent.has_integers and not incumbent.is_over:
            self._integers(explore).begin()
        if incumbent.is_over or (is_trial and incumbent.best is not None):
            return
        resumed = incumbent.best if lead is not None or descent.has_integers else None
        if not self._beats_sample_cvar():
            approximate(incumbent, CVAR)
        if incumbent.best is not None and incumbent.best is not resumed:
            cutoff, self.exploration.effort = incumbent.cutoff, 1.0
            self.improve(incumbent.best.x, explore=explore)
            if lead is None and relaxed is not None and self._may_mislead(relaxed, cutoff):
                self.improve(relaxed, explore=False)
        if incumbent.best is None and not incumbent.is_over:
            self._find_feasible(self._relax() if relaxed is None else relaxed, explore)

    def _may_mislead(self, relaxed: Floats, cutoff: float) -> bool:
        """Whether a search from CVaR's decision, which cost `cutoff`, may have been held back.

        CVaR may shun all uncertainty, and from there no sample looks worth dropping. Or it may
        cover a far cluster of samples, of which no single one does.
        """
        chances, best = self.incumbent.program.chances, self.incumbent.best
        if best is None or not all(chance.rows.are_constant for chance in chances):
            return self.incumbent.objective >= cutoff
        rises = ((c.rows.at(best.x)[1] - c.rows.at(relaxed)[1]) / c.magnitudes for c in chances)
        return any(own.max() > _FAR_ABOVE for own in rises)

    def _relax(self) -> Floats | None:
        """Each row alone gives a bound. Where that is nearly exact, it is also the best start."""
        incumbent, descent = self.incumbent, self.descent
        if self._is_tight:
            relaxed = descent.generator.solve(self._closed_forms(), 0.7 * incumbent.settings.gap)
        else:
            relaxed = descent.generator.relax(self._closed_forms(), None, 1e-5)
        incumbent.learn_bound(relaxed)
        if self._is_tight and relaxed.x is not None:
            self.round(relaxed.x)
            if incumbent.best is None and descent.has_integers:
                self._integers(explore=False).move(descent.point(relaxed.x), whole=False)
        return relaxed.x

    def _lead(self, relaxed: Floats | None, explore: bool) -> Floats | None:
        """A better point to search from than CVaR's decision, if there is one."""
        start, is_trial = self.incumbent.start, self.incumbent.settings.is_trial
        # A trial stands for a solve without a start, so it must fit no closer than one.
        is_afresh = is_trial and self.exploration.anneals and not self.descent.has_integers
        if start is not None and not is_afresh:
            return start.x
        if self.incumbent.is_over:
            return None
        if self._has_support:
            return self._without_support(explore)
        if self.descent.has_integers:
            return None
        if any(sample_rows.screening for sample_rows in self.descent.generator.sample_rows):
            if (x := ellipsoid_point(self.incumbent)) is not None:
                self.incumbent.offer(x)
            return x
        # Many varying rows make CVaR slow and cautious. A decision to beat cuts it short.
        if any(len(sharing_rows(chance)) for chance in self.incumbent.program.chances):
            return relaxed
        return self.exploration.annealed(None, hold=False)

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
        incumbent, free = self.incumbent, self._unsupported(lambda chance: chance)
        Refinement(free).run(explore=explore)
        if (best := free.best) is None:
            return None
        incumbent.offer(best.x, lambda: best.duals)
        return best.x

    def _beats_sample_cvar(self) -> bool:
        """Whether CVaR cannot win even at radius 0. On a support, that is far quicker to tell."""
        if not self._has_support or self.descent.has_integers or self.incumbent.best is None:
            return False
        relaxed = self._unsupported(lambda chance: chance.with_radius(0.0))
        relaxed.best = self.incumbent.best
        return approximate(relaxed, CVAR).ending is Ending.INFEASIBLE

    def _unsupported(self, change: Callable[[Chance], Chance]) -> Incumbent:
        """For a search where constraints without a closed form change, and lose their support."""
        incumbent, program = self.incumbent, self.incumbent.program
        chances = tuple(
            chance
            if closed.is_exact
            else change(chance.with_samples(replace(chance.samples, support=None)))
            for chance, closed in zip(program.chances, self.thresholds, strict=True)
        )
        return Incumbent(
            replace(program, chances=chances), incumbent.settings, incumbent.clock, Workspace()
        )

    def _closed_forms(self) -> list[Formulation]:
        return self.descent.generator.closed_forms(self.thresholds)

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
            self._integers(explore).move(point, whole=whole)
        elif explore:
            self.exploration.explore(point, hold=False)

    def _integers(self, explore: bool) -> IntegerSearch:
        deepen = self.exploration.explore if explore else None
        return IntegerSearch(self.descent, self._closed_forms, deepen, self.exploration.effort)
