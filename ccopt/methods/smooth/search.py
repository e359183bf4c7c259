"""Sequential convex programming on the smoothed constraints, then a back-off to the exact ones.

Each *fit* is a `Smoothed` model about the last decision, within a shrinking trust region. Once the
fits agree, each constraint is moved out by its *shortfall*, the shift of its `Backoff`, until the
exact constraint just holds. The decision is certified, but is not a local optimum of the exact
problem.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.smoothed import Ellipsoids, Smoothed
from ccopt.formulations.tail_cuts import is_dense
from ccopt.formulations.thresholds import Thresholds
from ccopt.geometry.backoff import Backoff
from ccopt.methods.branching import best_points, can_branch
from ccopt.methods.exact.search import solve_refine
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.descent import INTEGER_NODES
from ccopt.methods.refine.search import Refinement
from ccopt.methods.workspace import Workspace
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.solvers.interface import Solution

_TRUST_RADII = (math.inf, 1.0, 0.5, 0.3, 0.2, 0.1, 0.05)  # For each fit, in the rows' deviations.
_CONVERGED = 5e-3  # The variance of a fit's change to the slacks, over their own.
_NEAR = 0.1  # In deviations: the shortfall that the last fit may leave.
_SPARE = 4e-4  # In deviations: how much safer than needed the decision may be.
_MOST_MOVES = 8  # Each takes a solve.
_NODES = 150  # Of branching, for a fit's integers.
# Relative errors in a fit's cones, and in its integer optimum. A fit is itself only an estimate.
_LOOSENESS, _INTEGER_GAP = 1e-4, 1e-3
_MOST_ENTRIES = 4_000_000  # Rows × coordinates, which a fit keeps in dense arrays.
_FEW_VALUES = 20  # A coordinate with no more is taken for discrete.
OWN_RADIUS = (
    'The radius is calibrated for "smooth", and may be too small for "refine" and "exact", which '
    "fit the samples more closely."
)
NOT_SMOOTHED = 'This is the decision of "refine", since {}.'


def solve_smooth(incumbent: Incumbent) -> None:
    """Where the fit has no safe decision from its own start, it begins at that of "refine"."""
    program, start = incumbent.program, incumbent.start
    thresholds = [Thresholds(chance, chance.risk) for chance in program.chances]
    fitted = [
        c for c, closed in zip(program.chances, thresholds, strict=True) if not closed.is_exact
    ]
    if (obstacle := fitted and _obstacle(program.host, fitted)) or not fitted:
        solve_refine(incumbent)
        incumbent.note(NOT_SMOOTHED.format(obstacle) if obstacle else "")
        return
    fit = _Fit(incumbent, thresholds)
    if not incumbent.settings.is_trial:
        incumbent.learn_bound(
            fit.generator.relax(fit.generator.closed_forms(thresholds), None, 1e-5)
        )
    if incumbent.is_over or fit.run(None if start is None else start.x):
        return
    exact = Incumbent(
        program, replace(incumbent.settings, is_trial=True), incumbent.clock, Workspace()
    )
    Refinement(exact).run(explore=False)
    incumbent.adopt_proofs(exact)
    if (best := exact.best) is not None and (incumbent.is_over or not fit.run(best.x)):
        incumbent.offer(best.x, lambda: best.duals)
        incumbent.note(NOT_SMOOTHED.format("the smoothed fit could not be made safe"))


def _obstacle(host: Host, chances: list[Chance]) -> str:
    """Why smoothing would not pay, if it would not."""
    if host.integer.all():
        return "no decision is continuous"
    for chance in chances:
        if math.prod(chance.rows.fixed.shape) > _MOST_ENTRIES:
            return f"{chance.name} has too many rows and coordinates to smooth"
        values = np.sort(chance.samples.values[:, chance.rows.reference.any(axis=0)], axis=0)
        counts = np.count_nonzero(np.diff(values, axis=0), axis=0) + 1
        if np.median(counts) <= min(_FEW_VALUES, len(values) / 4):
            return f"the samples of {chance.name} take few values"
    return ""


@dataclass(frozen=True, eq=False)
class _Point:
    x: Floats
    objective: float
    backoffs: list[Backoff]
    moves: Floats  # By constraint, in deviations: how far the model had moved it since its fit.

    @property
    def shortfalls(self) -> Floats:
        return np.array([backoff.shift for backoff in self.backoffs])

    @property
    def shortfall(self) -> float:
        return float(self.shortfalls.max())


class _Fit:
    def __init__(self, incumbent: Incumbent, thresholds: list[Thresholds]) -> None:
        self._incumbent, self._thresholds, program = incumbent, thresholds, incumbent.program
        places = [place for place, closed in enumerate(thresholds) if not closed.is_exact]
        self._chances = [program.chances[place] for place in places]
        self.generator = incumbent.generator(interior=any(map(is_dense, self._chances)))
        self._ellipsoids = [Ellipsoids(self.generator.sample_rows[place]) for place in places]
        self._parts: list[Formulation] = []
        self._smoothed: list[Smoothed] = []
        self._moves = np.zeros(len(self._chances))
        self._last: tuple[_Point, Solution] | None = None

    def run(self, start: Floats | None) -> bool:
        """Whether it ends in a certified decision that takes on some uncertainty."""
        self._incumbent.enter("smooth")
        if start is None:
            self._formulate(None)
        point = self._fitted(self._relaxed() if start is None else self._point(start), _TRUST_RADII)
        if point is None or not self._incumbent.program.host.integer.any():
            return point is not None and self._tighten(point)
        return self._with_integers(point)

    def _with_integers(self, relaxed: _Point) -> bool:
        """Fix the fit's best integers. If they cannot be made safe, choose them further out."""
        moves = np.zeros(len(self._chances))
        for count in range(_MOST_MOVES):
            if (point := self._integer_point()) is None:
                break
            if self._tighten(self._fitted(point, _TRUST_RADII[1:], point.x) or point):
                return True
            moves = moves + point.shortfalls.clip(0, 1) + _SPARE * 4**count
            self._formulate(relaxed)
            self._move(moves)
        return False

    def _fitted(
        self, point: _Point | None, trust_radii: Sequence[float], held: Floats | None = None
    ) -> _Point | None:
        """Fit about the point, solve, and fit again, until the rows hardly move."""
        for trust in trust_radii:
            if (before := point) is None:
                break
            self._formulate(before, trust)
            point = self._relaxed(held)
            if point and point.shortfall < _NEAR and self._has_converged(before.x, point.x):
                break
        return point

    def _tighten(self, point: _Point) -> bool:
        """Move each constraint by its shortfall until little is left, and offer the best point."""
        ends: dict[bool, _Point] = {}  # The last safe point, and the last unsafe one.
        step_sizes = np.ones(len(self._chances))
        with self._incumbent.clock.grace():
            for count in range(_MOST_MOVES + 1):
                ends[point.shortfall <= 0] = point
                is_done = len(ends) == 2 or -_SPARE < point.shortfall <= 0
                if is_done or count == _MOST_MOVES:
                    break
                step = (point.shortfalls.clip(-1, 10) + _SPARE / 2) * step_sizes
                self._move(self._moves + step)
                if (moved := self._relaxed(point.x)) is None:
                    break
                gains = np.where(step, point.shortfalls - moved.shortfalls, 1) / np.where(
                    step, step, 1
                )
                point, step_sizes = moved, np.clip(1.1 / np.maximum(gains, 1e-9), 1, 4 * step_sizes)
            if (safe := ends.get(True)) is None or not self._offer(safe, ends.get(False)):
                return False
        return any(backoff.deviations.any() for backoff in safe.backoffs)

    def _offer(self, safe: _Point, unsafe: _Point | None) -> bool:
        generator, incumbent = self.generator, self._incumbent

        def solve(x: Floats) -> Solution:
            return generator.relax(self._parts, x, _LOOSENESS)

        if self._last is not None and self._last[0] is safe:
            solution = self._last[1]
        else:
            self._move(safe.moves)
            solution = solve(safe.x)
        x = safe.x if unsafe is None else self._between(safe, unsafe)
        if incumbent.offer(x, partial(generator.host_duals, solution)):
            return True

        def solve_again(x: Floats) -> Solution:
            self._formulate(safe, 0.0)
            self._move(self._moves + _SPARE)
            return solve(x)

        return incumbent.offer_or_repair(generator, solution, solve_again)

    def _between(self, safe: _Point, unsafe: _Point) -> Floats:
        """The safe point that is nearest to the unsafe one, on the segment between them."""
        for _ in range(4):
            spare, lack = -max(safe.shortfall, -1) - _SPARE / 100, min(unsafe.shortfall, 10)
            if spare < _SPARE / 10 or unsafe.objective > safe.objective:
                break
            middle = self._point(safe.x + spare / (spare + lack) * (unsafe.x - safe.x))
            safe, unsafe = (middle, unsafe) if middle.shortfall <= 0 else (safe, middle)
        return safe.x

    def _formulate(self, point: _Point | None, trust: float = math.inf) -> None:
        closed = self.generator.closed_forms(self._thresholds)
        self._moves, self._last = np.zeros(len(self._chances)), None
        self._smoothed = [Smoothed(each) for each in self._ellipsoids]
        for place, smoothed in enumerate(self._smoothed):
            if point is None:
                smoothed.as_normal()
            else:
                smoothed.fit(point.backoffs[place], trust)
        self._parts = [*closed, *self._smoothed]

    def _move(self, moves: Floats) -> None:
        self._moves = moves
        for smoothed, shift in zip(self._smoothed, moves, strict=True):
            smoothed.move_out(shift)

    def _relaxed(self, held: Floats | None = None) -> _Point | None:
        return self._reached(self.generator.relax(self._parts, held, _LOOSENESS))

    def _integer_point(self) -> _Point | None:
        generator = self.generator
        if can_branch(generator) and any(each.varies.any() for each in self._ellipsoids):
            for x in best_points(generator, self._parts, 1, nodes=_NODES, cutoff=math.inf):
                return self._point(x)
        gap = max(self._incumbent.settings.gap, _INTEGER_GAP)
        return self._reached(generator.solve(self._parts, gap, None, INTEGER_NODES))

    def _reached(self, solution: Solution) -> _Point | None:
        if solution.x is None:
            return None
        self._last = self._point(solution.x), solution
        return self._last[0]

    def _point(self, x: Floats) -> _Point:
        host = self._incumbent.program.host
        x = x[: host.size]
        return _Point(x, host.objective(x), [_backoff(c, x) for c in self._chances], self._moves)

    def _has_converged(self, before: Floats, after: Floats) -> bool:
        """Whether the rows have moved too little, other than all alike, for another fit to gain."""
        for chance in self._chances:
            (A, b), (C, d) = chance.rows.at(before), chance.rows.at(after)
            values = chance.samples.values[:: max(chance.samples.count // 200, 1)]
            old, new = b[:, None] - A @ values.T, d[:, None] - C @ values.T
            sizes = np.maximum(old.std(axis=1), new.std(axis=1)) + 1e-6 * chance.magnitudes
            near = np.minimum(old.min(axis=1), new.min(axis=1)) < sizes
            if near.any() and ((new - old) / sizes[:, None])[near].var() > _CONVERGED:
                return False
        return True


def _backoff(chance: Chance, x: Floats) -> Backoff:
    """Rows that hold next to no uncertainty are left to the certificate and its repair."""
    A, b = map(np.asarray, chance.safe_set(x))
    live = (np.abs(A) > 1e-6 * chance.rows.reference).any(axis=1) & (chance.ball.norms(A) > 0)
    return Backoff.of(chance.ball, A, b, live, chance.risk)
