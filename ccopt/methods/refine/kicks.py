"""Moves out of a local optimum: give up samples that cost much, or cross to the whole support."""

from collections.abc import Iterator

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.geometry.slacks import least_distances
from ccopt.methods.refine.descent import Point
from ccopt.methods.refine.pattern import Pattern, View

_NEAR_SUPPORT, _MOST_JUMPS = 3.0, 2  # In units of distance; and how many such moves to try.


def kicks(point: Point) -> Iterator[list[Pattern]]:
    """Patterns that give up more samples: all that may fail, and then the costliest few."""
    own = point.patterns
    yield point.tight_patterns()
    ranked = [
        _costliest(pattern, pressures)
        for pattern, pressures in zip(own, point.pressures, strict=True)
    ]
    for count in (1, 3):
        yield [
            pattern if pattern.is_slack else _giving_up(pattern.view, costly[:count])
            for pattern, costly in zip(own, ranked, strict=True)
        ]


def jumps(point: Point) -> Iterator[list[Pattern]]:
    """Patterns in which rows come to hold on the whole support, or cease to.

    Their distances jump to infinity there, which no small step can see.
    """
    own = point.patterns
    for place, pattern in enumerate(own):
        if pattern.chance.ball.support is not None and not pattern.is_slack:
            for view in _across_support(pattern):
                yield [*own[:place], Pattern(view, tight=True), *own[place + 1 :]]


def _across_support(pattern: Pattern) -> Iterator[View]:
    """Without the binding rows nearest to the support's edge; then with those that are at it."""
    chance, view, ball = pattern.chance, pattern.view, pattern.chance.ball
    A, b = chance.rows.at(view.x)
    norms = np.where(chance.idle(A), 0.0, ball.norms(A))
    slacks = b - (chance.samples.values @ A.T).max(axis=0)
    rows = np.flatnonzero((slacks < pattern.clearances.max() * norms) & (norms > 0))
    gaps = ((ball.highest(A[rows]) - b[rows]) / norms[rows] / chance.unit).round(3)
    for gap in np.unique(gaps[(gaps > 0) & (gaps < _NEAR_SUPPORT)])[:_MOST_JUMPS]:
        yield view.without(np.isin(np.arange(chance.size), rows[gaps <= gap]))
    if (gaps == 0).any():
        norms[(view.row_norms == 0) & ~np.isin(np.arange(chance.size), rows)] = 0
        live = norms > 0
        distances = least_distances(A[live], b[live], norms[live], chance.samples.values)
        yield View(chance, view.x, norms, distances)


def _costliest(pattern: Pattern, pressures: Floats | None) -> Ints:
    """The kept samples that hold the objective back, by their duals and then by nearness."""
    kept, distances = np.flatnonzero(pattern.kept), pattern.view.distances
    if pressures is None:
        return kept[np.argsort(distances[kept], kind="stable")[: pattern.tail_count + 5]]
    kept = kept[pressures[kept] > 1e-9 * pressures.max()]
    rates = pressures[kept] / pattern.chance.samples.masses[kept]
    return kept[np.lexsort((distances[kept], -np.round(rates / rates.max(initial=1e-300), 4)))]


def _giving_up(view: View, samples: Ints) -> Pattern:
    distances = view.distances.copy()
    distances[samples] = distances.min() - view.chance.unit
    return Pattern(view, distances)
