"""From one local optimum to better ones: by annealing where rows can turn, and then by kicks."""

import itertools
from functools import cached_property

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.methods.refine.annealing import anneal, can_anneal
from ccopt.methods.refine.descent import Descent, Point
from ccopt.methods.refine.kicks import jumps, kicks
from ccopt.methods.refine.pattern import Pattern
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.program import Program
from ccopt.solvers.choice import Solvers

_WORK = 25_000  # The rows that kicks may solve over.
_SHORT_TAIL = 20  # With more samples in every tail, kicks gain nothing after annealing.
_KICK_STEPS = 8  # Of the descent after a kick.
_MANY_TERMS = 10  # Products of a decision and an uncertain number. Fewer need less annealing.
# The deep search: each annealing's effort, and how many in a row may fail.
_DEEP_EFFORT, _DEEP_PATIENCE = 5, 16
_FEW_CHOICES = 4


class Exploration:
    """The moves that a descent cannot make.

    Attributes:
        effort: The share of the usual search that is worth making.
    """

    def __init__(self, descent: Descent) -> None:
        self._descent, self._incumbent, self.effort = descent, descent.incumbent, 1.0
        program = descent.incumbent.program
        self._chances = [program.chances[place] for place in descent.places]
        self.anneals = can_anneal(program) and not any(c.ball.support for c in self._chances)
        self._annealed: set[bytes] = set()  # The values of the integers at which that was done.

    def annealed(self, x: Floats | None, *, hold: bool) -> Floats | None:
        """Where annealing ends, unless it does not apply or was done with the same integers."""
        program, held = self._incumbent.program, x if hold else None
        key = b"" if held is None else held[program.host.integer].round().tobytes()
        if not (self.anneals and self.effort) or key in self._annealed:
            return None
        self._annealed.add(key)
        terms = sum(len(chance.rows.term_row) for chance in self._chances)
        return anneal(
            program,
            self._centre if x is None else x,
            held,
            effort=self.effort * min(terms / _MANY_TERMS, 1),
        )

    def explore(self, point: Point, hold: bool) -> Point:
        """The best point that is found. `hold` keeps the integers, which are otherwise relaxed."""
        descent, held = self._descent, hold or not self._descent.has_integers
        if hold and self._incumbent.program.host.integer.all():
            return point
        rival = None
        if (x := self.annealed(point.x, hold=hold)) is not None:
            rival = descent.descend(descent.point(x), hold=hold)
        tried: set[bytes] = set()
        most_work = descent.generator.work + _WORK * self.effort * self._kicks_pay
        if rival is None or rival.is_behind(point):
            rival = self._kicked(point, hold, tried, most_work)
        while rival is not None:
            point = rival
            if held:
                descent.finish(point)
            rival = self._kicked(point, hold, tried, most_work)
        return point

    def deepen(self) -> None:
        """Anneal larger populations, for as long as that brings gains."""
        incumbent, descent, failures = self._incumbent, self._descent, 0
        if not self.anneals or incumbent.best is None:
            return
        # With few ways to turn the rows, or few samples to give up, there are few local optima.
        choices = max(min(len(c.rows.term_row), c.risk * c.samples.count) for c in self._chances)
        for seed in itertools.count(1):
            if incumbent.is_over or failures >= min(choices - _FEW_CHOICES, _DEEP_PATIENCE):
                return
            cutoff, best = incumbent.cutoff, incumbent.best.x
            start = best if seed % 2 or descent.has_integers else self._centre
            x = anneal(incumbent.program, start, best, effort=_DEEP_EFFORT, seed=seed)
            if x is not None:
                descent.finish(self.explore(descent.descend(descent.point(x), hold=True), True))
            failures = 0 if incumbent.objective < cutoff else failures + 1

    @cached_property
    def _centre(self) -> Floats:
        """A point well inside the host. From one far outside, the population's steps go astray."""
        host = self._incumbent.program.host.without_cost().without_integers()
        inside = RowGenerator(Program(host, ()), Solvers(), self._incumbent.clock, interior=True)
        return np.ones(host.size) if (x := inside.relax([]).x) is None else x

    @property
    def _kicks_pay(self) -> bool:
        is_short = any(c.risk * c.samples.count < _SHORT_TAIL for c in self._chances)
        return is_short or not self.anneals

    def _kicked(
        self, point: Point, hold: bool, tried: set[bytes], most_work: float
    ) -> Point | None:
        """The first better point that a jump or a kick leads to. A jump must gain at once."""
        descent = self._descent
        moves = itertools.chain(
            ((patterns, True) for patterns in jumps(point)),
            ((patterns, False) for patterns in kicks(point)),
        )
        for patterns, is_jump in moves:
            if self._incumbent.is_over or (not is_jump and descent.generator.work >= most_work):
                break
            if not is_jump and all(map(Pattern.has_same_model, point.patterns, patterns)):
                continue
            if (key := b"".join(np.packbits(one.kept).tobytes() for one in patterns)) in tried:
                continue
            tried.add(key)
            kicked = descent.step(patterns, point.x if hold else None)
            if kicked is None or (is_jump and kicked.is_behind(point)):
                continue
            kicked = descent.descend(kicked, hold=hold, steps=_KICK_STEPS, rival=point)
            if not kicked.is_behind(point):
                return kicked
        return None
