"""A long step for constant rows: the linear staircase at a point's own level.

That model weighs every way to give up samples at once, and is nearly exact at one level. Its
optimum lies a little outside the constraint, and a descent from there ends near the best.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ccopt.formulations.formulation import Formulation
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.staircase import Staircase
from ccopt.methods.refine.descent import Descent, Point
from ccopt.methods.refine.pattern import View

_STEPS = 24
_STRETCHES = 1, 2  # Of the level. A descent leaves it lower than is best.
_MOST_ENTRIES = 100_000  # Rows times the samples in a tail.

# Clears the descent's generator, and gives what every decision meets without any search.
ClosedForms = Callable[[], Sequence[Formulation]]


def climb(descent: Descent, closed_forms: ClosedForms, point: Point, *, hold: bool) -> Point:
    """The best of the point, which need not be feasible, and of the descents from its stairs."""
    generator, best, chances = descent.generator, point, [view.chance for view in point.views]
    entries = sum(chance.size * chance.risk * chance.samples.count for chance in chances)
    if entries > _MOST_ENTRIES or not all(chance.rows.are_constant for chance in chances):
        return point
    for stretch in _STRETCHES[: 1 if all(c.ball.is_counting for c in chances) else None]:
        parts = closed_forms()
        for place, view in zip(descent.places, point.views, strict=True):
            _require_stairs(generator.sample_rows[place], view, stretch)
        if (x := generator.relax(parts, point.x if hold else None, 1e-3).x) is not None:
            other = descent.descend(descent.point(x), hold=hold)
            best = other if other.objective < best.objective else best
    return best


def _require_stairs(sample_rows: SampleRows, view: View, stretch: float) -> None:
    """Only for the rows near failure."""
    chance, ball = view.chance, view.chance.ball
    tail, level, staircase = chance.tail(view.distances), ball.radius, Staircase(chance)
    if not ball.is_counting:
        level = stretch * (tail.distances[-1] + tail.shortfall(ball.radius, ball.p))
        level = max(level, ball.tail_shift(chance.risk))
    rows = np.flatnonzero(chance.rows.at(view.x)[1] < staircase.tops(level) + chance.magnitudes)
    if len(rows):
        staircase.require(sample_rows, (level, level), rows, integer=False, most_steps=_STEPS)
