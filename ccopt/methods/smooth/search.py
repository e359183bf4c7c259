"""Fit the smoothed constraints, then move them out until the exact ones hold."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.smoothed import Ellipsoids, Smoothed
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.geometry.shortfall import least_shift
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.descent import INTEGER_NODES
from ccopt.methods.refine.search import Refinement
from ccopt.methods.workspace import Workspace
from ccopt.program.chance import Chance
from ccopt.program.program import Duals

_TRUSTS = (math.inf, 1.0, 0.5, 0.3, 0.2, 0.1, 0.05)  # For each fit, in deviations.
_MOST_MOVES = 8
# In each constraint's typical distance: a gain that earns another fit; and the room that may be left.
_SETTLED, _ROOM = 5e-3, 1e-3
_LOOSENESS = 1e-4
_DENSE_TERMS = 4
NOT_SMOOTHED = 'The smoothed fit could not be made safe, so this is the decision of "refine".'


def solve_smooth(incumbent: Incumbent) -> None:
    """Where the fit has no safe decision from its own start, it begins at that of "refine"."""
    program, start = incumbent.program, incumbent.start
    thresholds = [Thresholds(chance, chance.risk) for chance in program.chances]
    if all(closed.is_exact for closed in thresholds):
        Refinement(incumbent).run()  # With nothing to fit, a closed form is the same.
        return
    fit = _Fit(incumbent, thresholds)
    if incumbent.settings.wants_bound:
        incumbent.learn_bound(fit.generator.relax(fit.closed_forms(), None, 1e-5))
    if incumbent.is_over or fit.run(None if start is None else start.x):
        return
    settings = replace(incumbent.settings, wants_bound=False)
    exact = Incumbent(program, settings, incumbent.clock, Workspace())
    Refinement(exact).run(explore=False)
    incumbent.adopt_proofs(exact)
    if (best := exact.best) is not None and not (incumbent.is_over or fit.run(best.x)):
        incumbent.note(NOT_SMOOTHED)
    if best is not None and incumbent.best is None:
        incumbent.offer(best.x, lambda: best.duals)


@dataclass(frozen=True, eq=False)
class _Point:
    x: Floats
    objective: float
    shortfalls: Floats  # By constraint, in its typical distance: how far its rows must move out.
    duals: Duals | None = None


class _Fit:
    def __init__(self, incumbent: Incumbent, thresholds: list[Thresholds]) -> None:
        self._incumbent, self._thresholds, program = incumbent, thresholds, incumbent.program
        places = [place for place, closed in enumerate(thresholds) if not closed.is_exact]
        self._chances = [program.chances[place] for place in places]
        is_dense = any(chance.rows.term_counts.max() >= _DENSE_TERMS for chance in self._chances)
        self.generator = incumbent.generator(interior=is_dense)
        self._ellipsoids = [Ellipsoids(self.generator.sample_rows[place]) for place in places]
        self._units = np.array([chance.unit for chance in self._chances])
        self._parts: list[Formulation] = []
        self._smoothed: list[Smoothed] = []

    def closed_forms(self) -> list[Formulation]:
        self.generator.clear()
        return list(map(ClosedForm, self.generator.sample_rows, self._thresholds))

    def run(self, start: Floats | None) -> bool:
        """Whether it ends in a certified decision."""
        self._incumbent.enter("smooth")
        if start is None:
            self._formulate(None)
        point = self._solve(integer=False) if start is None else self._point(start)
        for trust in _TRUSTS:
            if point is None:
                return False
            self._formulate(point, trust)
            before, point = point, self._solve(integer=False)
            if point is not None and point.shortfalls.max() < 0.1 and self._is_settled(before.x, point.x):
                break
        if point is not None and self._incumbent.program.host.integer.any():
            point = self._solve(integer=True)
        with self._incumbent.clock.grace():
            return point is not None and self._tighten(point)

    def _tighten(self, point: _Point) -> bool:
        """Move each constraint by its shortfall until little is left, and offer the best point."""
        safe: list[_Point] = []
        unsafe: _Point | None = None
        for count in range(_MOST_MOVES + 1):
            if self._incumbent.certified(point.x) is None:
                unsafe = point
            else:
                safe.append(point)
            if safe and (count == _MOST_MOVES or unsafe or point.shortfalls.max() > -_ROOM):
                if safe[-1] is point and (point.shortfalls.max() > -_ROOM or unsafe): break
                if unsafe: break
            moves = np.maximum(point.shortfalls, -1) + _ROOM / 2 * 4**count * (not safe)
            for smoothed, move in zip(self._smoothed, moves * self._units, strict=True):
                smoothed.move_out(move)
            if (moved := self._solve(integer=True)) is None:
                break
            point = moved
        if not safe:
            return False
        best = min(safe, key=lambda each: each.objective)
        x = best.x if unsafe is None else self._between(best, unsafe)
        return self._incumbent.offer(x, lambda: best.duals) or self._incumbent.offer(best.x, lambda: best.duals)

    def _between(self, safe: _Point, unsafe: _Point) -> Floats:
        """The safe point that is nearest to the unsafe one, on the segment between them."""
        integer = self._incumbent.program.host.integer
        if np.abs(safe.x - unsafe.x)[integer].max(initial=0) > 0.5:
            return safe.x
        for _ in range(3):
            high, low = unsafe.shortfalls.max(), safe.shortfalls.max() + _ROOM / 100
            if not (low < -_ROOM / 20 and 0 < high < math.inf) or unsafe.objective > safe.objective:
                break
            middle = self._point(safe.x + max(low, -1) / (max(low, -1) - high) * (unsafe.x - safe.x))
            safe, unsafe = (middle, unsafe) if middle.shortfalls.max() < 0 else (safe, middle)
        return safe.x

    def _formulate(self, point: _Point | None, trust: float = math.inf) -> None:
        closed = self.closed_forms()
        if point is None:
            self._smoothed = [Smoothed(each, None) for each in self._ellipsoids]
        else:
            shortfalls = np.clip(point.shortfalls, -10, 10) * self._units
            pairs = zip(self._ellipsoids, shortfalls, strict=True)
            self._smoothed = [Smoothed(each, point.x, shortfall, trust) for each, shortfall in pairs]
        self._parts = [*closed, *self._smoothed]

    def _solve(self, *, integer: bool) -> _Point | None:
        generator = self.generator
        if integer and generator.model.integer.any():
            solution = generator.solve(self._parts, self._incumbent.settings.gap, None, INTEGER_NODES)
        else:
            solution = generator.relax(self._parts, None, _LOOSENESS)
        if solution.x is None:
            return None
        return replace(self._point(solution.x), duals=generator.host_duals(solution))

    def _point(self, x: Floats) -> _Point:
        host = self._incumbent.program.host
        x = x[: host.size]
        shortfalls = np.array([_shortfall(chance, x) for chance in self._chances])
        return _Point(x, host.objective(x), shortfalls / self._units)

    def _is_settled(self, before: Floats, after: Floats) -> bool:
        """Whether the rows have moved too little for another fit to gain much."""
        for chance in self._chances:
            (A, b), (C, d) = chance.rows.at(before), chance.rows.at(after)
            values = chance.samples.values[:: max(chance.samples.count // 200, 1)]
            old, new = b[:, None] - A @ values.T, d[:, None] - C @ values.T
            sizes = np.maximum(old.std(axis=1), new.std(axis=1)) + 1e-6 * chance.magnitudes
            near = np.minimum(old.min(axis=1), new.min(axis=1)) < sizes
            moves = ((new - old) / sizes[:, None])[near]
            if near.any() and moves.var() > _SETTLED:
                return False
        return True


def _shortfall(chance: Chance, x: Floats) -> float:
    A, b = chance.rows.at(x)
    live = (np.abs(A) > 1e-7 * chance.rows.reference).any(axis=1) & (chance.ball.norms(A) > 0)
    return least_shift(chance.ball, A[live], b[live], chance.risk) if live.any() else 0.0
