"""Fit the smoothed constraints, then move them out until the exact ones hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.smoothed import Ellipsoids, Smoothed
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.geometry.shortfall import least_shift
from ccopt.methods.branching import best_points, can_branch
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.descent import INTEGER_NODES
from ccopt.methods.refine.search import Refinement
from ccopt.methods.workspace import Workspace
from ccopt.program.chance import Chance
from ccopt.solvers.interface import Solution

_TRUSTS = (math.inf, 1.0, 0.5, 0.3, 0.2, 0.1, 0.05)  # For each fit, in the rows' deviations.
_SETTLED = 5e-3  # The variance of a fit's change to the slacks, over their own.
_NEAR, _ROOM = 0.1, 1e-3  # Shortfalls: after the last fit, and what may be left to spare.
_MOST_MOVES, _CANDIDATES, _NODES = 8, 4, 150
_LOOSENESS, _INTEGER_GAP = 1e-4, 1e-3
_DENSE_TERMS = 4
OWN_RADIUS = (
    'The radius is calibrated for "smooth", and may be too small for "refine" and "exact", which '
    "fit the samples more closely."
)
NOT_SMOOTHED = 'The smoothed fit could not be made safe, so this is the decision of "refine".'


def solve_smooth(incumbent: Incumbent) -> None:
    """Where the fit has no safe decision from its own start, it begins at that of "refine"."""
    program, start = incumbent.program, incumbent.start
    thresholds = [Thresholds(chance, chance.risk) for chance in program.chances]
    if all(closed.is_exact for closed in thresholds):
        Refinement(incumbent).run()  # With nothing to fit, a closed form is the same.
        return
    fit = _Fit(incumbent, thresholds)
    if not incumbent.settings.is_trial:
        incumbent.learn_bound(fit.generator.relax(fit.closed_forms(), None, 1e-5))
    if incumbent.is_over or fit.run(None if start is None else start.x):
        return
    settings = replace(incumbent.settings, is_trial=True)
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
    moves: Floats  # Likewise: how far the model had moved them since its last fit.

    @property
    def shortfall(self) -> float:
        return float(self.shortfalls.max())


class _Fit:
    def __init__(self, incumbent: Incumbent, thresholds: list[Thresholds]) -> None:
        self._incumbent, self._thresholds, program = incumbent, thresholds, incumbent.program
        places = [place for place, closed in enumerate(thresholds) if not closed.is_exact]
        self._chances = [program.chances[place] for place in places]
        is_dense = any(chance.rows.term_counts.max() >= _DENSE_TERMS for chance in self._chances)
        self.generator = incumbent.generator(interior=is_dense)
        self._ellipsoids = [Ellipsoids(self.generator.sample_rows[place]) for place in places]
        self._units = np.array([chance.unit for chance in self._chances])
        self._integer = program.host.integer
        self._parts: list[Formulation] = []
        self._smoothed: list[Smoothed] = []
        self._moves = 0 * self._units
        self._last: tuple[_Point, Solution] | None = None

    def closed_forms(self) -> list[Formulation]:
        self.generator.clear()
        return list(map(ClosedForm, self.generator.sample_rows, self._thresholds))

    def run(self, start: Floats | None) -> bool:
        """Whether it ends in a certified decision."""
        self._incumbent.enter("smooth")
        if start is None:
            self._formulate(None)
        point = self._fitted(self._relaxed() if start is None else self._point(start), _TRUSTS)
        if point is None or not self._integer.any():
            return point is not None and self._tighten(point)
        return self._with_integers(point)

    def _with_integers(self, relaxed: _Point) -> bool:
        """Take the best whole point that can be made safe. If none can, fit further out."""
        moves = 0 * self._units
        for count in range(_MOST_MOVES):
            if not (points := self._whole_points()):
                break
            if any(self._tighten(self._fitted(p, _TRUSTS[1:], p.x) or p) for p in points):
                return True
            shortfalls = np.median([point.shortfalls for point in points], axis=0)
            moves = moves + shortfalls.clip(0, 1) / 2 + _ROOM * 4**count
            self._formulate(relaxed, moves=moves)
        return False

    def _fitted(
        self, point: _Point | None, trusts: Sequence[float], held: Floats | None = None
    ) -> _Point | None:
        """Fit about the point, solve, and fit again, until the rows hardly move."""
        for trust in () if held is not None and self._integer.all() else trusts:
            if (before := point) is None:
                break
            self._formulate(before, trust)
            point = self._relaxed(held)
            if point and point.shortfall < _NEAR and self._is_settled(before.x, point.x):
                break
        return point

    def _tighten(self, point: _Point) -> bool:
        """Move each constraint by its shortfall until little is left, and offer the best point."""
        ends: dict[bool, _Point] = {}  # The last safe point, and the last unsafe one.
        pace = np.ones(len(self._units))
        with self._incumbent.clock.grace():
            for count in range(_MOST_MOVES + 1):
                ends[point.shortfall <= 0] = point
                is_done = len(ends) == 2 or -_ROOM < point.shortfall <= 0 or self._integer.all()
                if is_done or count == _MOST_MOVES:
                    break
                step = (point.shortfalls.clip(-1, 10) + _ROOM / 2) * pace
                self._move(self._moves + step)
                if (moved := self._relaxed(point.x)) is None:
                    break
                gains = np.where(step, point.shortfalls - moved.shortfalls, 1) / np.where(
                    step, step, 1
                )
                point, pace = moved, np.clip(1.1 / np.maximum(gains, 1e-9), 1, 4 * pace)
            return True in ends and self._offer(ends[True], ends.get(False))

    def _offer(self, safe: _Point, unsafe: _Point | None) -> bool:
        generator, incumbent = self.generator, self._incumbent
        if self._last is None or self._last[0] is not safe:
            self._move(safe.moves)

        def solve(x: Floats) -> Solution:
            return generator.relax(self._parts, x, _LOOSENESS)

        solution = self._last[1] if self._last and self._last[0] is safe else solve(safe.x)
        x = safe.x if unsafe is None else self._between(safe, unsafe)
        if incumbent.offer(x, partial(generator.host_duals, solution)):
            return True

        def solve_again(x: Floats) -> Solution:
            self._formulate(safe, 0.0, _ROOM)
            return solve(x)

        return incumbent.offer_or_repair(generator, solution, solve_again)

    def _between(self, safe: _Point, unsafe: _Point) -> Floats:
        """The safe point that is nearest to the unsafe one, on the segment between them."""
        for _ in range(4):
            spare, lack = -max(safe.shortfall, -1) - _ROOM / 100, min(unsafe.shortfall, 10)
            if spare < _ROOM / 10 or unsafe.objective > safe.objective:
                break
            middle = self._point(safe.x + spare / (spare + lack) * (unsafe.x - safe.x))
            safe, unsafe = (middle, unsafe) if middle.shortfall <= 0 else (safe, middle)
        return safe.x

    def _formulate(
        self, point: _Point | None, trust: float = math.inf, moves: Floats | float = 0.0
    ) -> None:
        closed, self._moves, self._last = self.closed_forms(), 0 * self._units, None
        self._smoothed = [Smoothed(each) for each in self._ellipsoids]
        for place, smoothed in enumerate(self._smoothed):
            if point is None:
                smoothed.as_normal()
            else:
                shortfall = float(((point.shortfalls.clip(-10, 10) + moves) * self._units)[place])
                smoothed.fit(point.x, shortfall, trust)
        self._parts = [*closed, *self._smoothed]

    def _move(self, moves: Floats) -> None:
        self._moves = moves
        for smoothed, distance in zip(self._smoothed, moves * self._units, strict=True):
            smoothed.move_out(distance)

    def _relaxed(self, held: Floats | None = None) -> _Point | None:
        return self._reached(self.generator.relax(self._parts, held, _LOOSENESS))

    def _whole_points(self) -> list[_Point]:
        generator, found = self.generator, []
        if can_branch(generator) and any(each.varies.any() for each in self._ellipsoids):
            count = _CANDIDATES if self._integer.all() else 1
            found = best_points(generator, self._parts, count, nodes=_NODES, cutoff=math.inf)
        if not found:
            gap = max(self._incumbent.settings.gap, _INTEGER_GAP)
            x = generator.solve(self._parts, gap, None, INTEGER_NODES).x
            found = [] if x is None else [x]
        return list(map(self._point, found))

    def _reached(self, solution: Solution) -> _Point | None:
        if solution.x is None:
            return None
        self._last = self._point(solution.x), solution
        return self._last[0]

    def _point(self, x: Floats) -> _Point:
        host = self._incumbent.program.host
        x = x[: host.size]
        shortfalls = np.array([_shortfall(chance, x) for chance in self._chances])
        return _Point(x, host.objective(x), shortfalls / self._units, self._moves)

    def _is_settled(self, before: Floats, after: Floats) -> bool:
        """Whether the rows have moved too little, other than all alike, for another fit to gain."""
        for chance in self._chances:
            (A, b), (C, d) = chance.rows.at(before), chance.rows.at(after)
            values = chance.samples.values[:: max(chance.samples.count // 200, 1)]
            old, new = b[:, None] - A @ values.T, d[:, None] - C @ values.T
            sizes = np.maximum(old.std(axis=1), new.std(axis=1)) + 1e-6 * chance.magnitudes
            near = np.minimum(old.min(axis=1), new.min(axis=1)) < sizes
            if near.any() and ((new - old) / sizes[:, None])[near].var() > _SETTLED:
                return False
        return True


def _shortfall(chance: Chance, x: Floats) -> float:
    """Rows that hold next to no uncertainty are left to the certificate and its repair."""
    A, b = chance.safe_set(x)
    live = (np.abs(A) > 1e-6 * chance.rows.reference).any(axis=1) & (chance.ball.norms(A) > 0)
    return least_shift(chance.ball, A[live], b[live], chance.risk) if live.any() else 0.0
