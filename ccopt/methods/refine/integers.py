"""The moves of the local search that change integer decisions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ccopt.formulations.formulation import Formulation
from ccopt.methods.refine.descent import INTEGER_NODES, Descent, Point
from ccopt.methods.refine.pattern import Pattern
from ccopt.solvers.interface import Solution

_ROUNDS = 4
_DARINGS = (0.15, 0.3, 0.45, 0.7, 0.3)
_SMALL_HOST = 500  # In columns.

# A deeper search over the continuous decisions, with the integers held (True) or relaxed.
Deepen = Callable[[Point, bool], Point]


def move_integers(descent: Descent, point: Point, deepen: Deepen | None, *, whole: bool) -> None:
    """Alternate searches over the continuous decisions with solves over all of them."""
    incumbent, guides = descent.incumbent, [point]
    if whole and deepen:
        guides.append(deepen(descent.descend(descent.point(point.x)), False))
    for count in range(_ROUNDS + len(guides)):
        if incumbent.is_over or not guides:
            break
        guide = guides.pop()
        moved = _take_step(descent, guide.tight_patterns() if count else guide.patterns, deepen)
        guides = guides if moved is None else [moved]
    program = incumbent.program
    if deepen and any(program.host.integer[c.rows.columns].any() for c in program.chances):
        _dare(descent)


def _take_step(descent: Descent, patterns: list[Pattern], deepen: Deepen | None) -> Point | None:
    """The point that the step leads to, if that is better than all before."""
    incumbent = descent.incumbent
    cutoff, moved = incumbent.cutoff, _step(descent, patterns)
    if moved is None:
        return None
    incumbent.offer(moved.x)
    moved = descent.descend(moved, hold=True)
    descent.finish(moved)
    moved = deepen(moved, True) if deepen else moved
    return moved if incumbent.objective < cutoff else None


def _dare(descent: Descent) -> None:
    """Integers cannot creep past samples, so jump to a bolder decision for its pattern."""
    incumbent = descent.incumbent
    seen: set[bytes] = set()
    for daring in _DARINGS:
        if incumbent.best is None or incumbent.is_over:
            return
        bold = _step(descent, descent.point(incumbent.best.x).patterns, daring)
        if bold is not None and (key := np.round(bold.x, 6).tobytes()) not in seen:
            seen.add(key)
            incumbent.offer(bold.x)
            _take_step(descent, bold.tight_patterns(), None)


def _step(descent: Descent, patterns: list[Pattern], daring: float = 0.0) -> Point | None:
    """A step over all decisions. `daring` loosens the rows by that many standard deviations."""
    for place, pattern in zip(descent.places, patterns, strict=True):
        view = pattern.view
        descent.generator.sample_rows[place].padding = (
            -daring * view.distances.std() * view.row_norms
        )
    point = descent.step_by(patterns, partial(_solve, descent, is_safe=not daring))
    descent.generator.unpad()
    return descent.point(point.x) if daring and point else point


def _solve(descent: Descent, parts: list[Formulation], *, is_safe: bool) -> Solution:
    incumbent, generator = descent.incumbent, descent.generator
    best, gap = incumbent.best, max(incumbent.settings.gap, 1e-6)
    if best is None:
        solution = generator.solve(parts, gap)
    elif len(best.x) <= _SMALL_HOST:
        solution = generator.solve(parts, gap, None, INTEGER_NODES, incumbent.cutoff)
    else:  # The solver's heuristics earn their time here, and they need a start.
        solution = generator.solve(parts, gap, best.x, INTEGER_NODES)
    if is_safe and not descent.is_linearised:
        incumbent.learn_ray(solution)
    return solution
