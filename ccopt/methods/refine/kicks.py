"""Moves out of a local optimum: give up samples that cost much, and take others back."""

from collections.abc import Iterator

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.geometry.slacks import least_distances
from ccopt.methods.refine.descent import Point
from ccopt.methods.refine.pattern import Pattern, View

_NEAR_SUPPORT, _MOST_JUMPS = 3.0, 2  # In units of distance; and how many such moves to try.


def kicks(point: Point, random: np.random.Generator) -> Iterator[list[Pattern]]:
    """Patterns near the point's own, the most promising first, without end."""
    own = point.patterns
    yield point.tight_patterns()
    ranked = [
        _costliest(pattern, pressures)
        for pattern, pressures in zip(own, point.pressures, strict=True)
    ]
    for count in (1, 3):
        yield [
            pattern if pattern.is_slack else _moved(pattern.view, costly[:count])
            for pattern, costly in zip(own, ranked, strict=True)
        ]
    binding = [place for place, pattern in enumerate(own) if not pattern.is_slack] or [0]
    while True:
        place = int(random.choice(binding))
        moved = _swapped(own[place], ranked[place], random)
        yield [*own[:place], moved, *own[place + 1 :]]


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


def _swapped(pattern: Pattern, costly: Ints, random: np.random.Generator) -> Pattern:
    view = pattern.view
    dropped = np.flatnonzero(~pattern.kept)
    dropped = dropped[np.argsort(-view.distances[dropped], kind="stable")]
    size = 1 + int(random.integers(1 + len(dropped) // 3))
    return _moved(
        view, _early(costly, int(random.integers(1, 4)), random), _early(dropped, size, random)
    )


def _early(ranked: Ints, count: int, random: np.random.Generator) -> Ints:
    """`count` of the ranked samples at random, the earlier ones more likely."""
    return ranked[
        np.argsort(np.arange(1, len(ranked) + 1) * random.exponential(size=len(ranked)))[:count]
    ]


def _moved(view: View, drop: Ints, keep: Ints | None = None) -> Pattern:
    chance, distances = view.chance, view.distances.copy()
    if keep is not None:
        safe = distances[distances > (chance.ball.radius if chance.ball.is_counting else 0)]
        distances[keep] = safe.min() if len(safe) else distances.max()
    distances[drop] = distances.min() - chance.unit
    return Pattern(view, distances)
