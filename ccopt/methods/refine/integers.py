"""The moves of the local search that change integer decisions.

A point with the integers relaxed guides a convex model that stands in for the exact constraints.
That model's integers are then held, while the other decisions descend.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from ccopt.formulations.formulation import Formulation
from ccopt.formulations.tail_cuts import suits_cuts
from ccopt.methods.batches import is_batchable
from ccopt.methods.branching import best_points, branch_and_cut, branching_cuts, can_branch
from ccopt.methods.convex import CVAR
from ccopt.methods.enumeration import Effort, enumerate_integers
from ccopt.methods.refine.descent import INTEGER_NODES, Descent, Point
from ccopt.methods.refine.integers_tabu import tabu_search
from ccopt.methods.refine.pattern import Pattern, View
from ccopt.methods.refine.stairs import ClosedForms, climb
from ccopt.solvers.interface import Ending, Solution

# These were set on benchmarks/integers.py.
_ROUNDS = 4
_NODES, _CANDIDATES = 250, 10  # In a surrogate's search. Half of the candidates go deeper.
_LEAST_EFFORT = 0.2
_OPTIMISM = 0.05  # What a deeper search might gain, in standard deviations of the distances.
_FEW_INTEGERS = 25  # With more, the solver's cuts and heuristics earn their time.
_SMALL_HOST = 500  # In columns.

# A deeper search over the continuous decisions, with the integers held (True) or relaxed.
Deepen = Callable[[Point, bool], Point]


class IntegerSearch:
    def __init__(
        self, descent: Descent, closed_forms: ClosedForms, deepen: Deepen | None, effort: float
    ) -> None:
        """`effort` is the share of the usual search that is worth making."""
        self._effort = max(effort, _LEAST_EFFORT)
        self._first_nodes: int | None = None  # The limit in a step while there is no decision.
        self._descent, self._closed_forms, self._deepen = descent, closed_forms, deepen
        self._incumbent, self._generator = descent.incumbent, descent.generator

    def begin(self) -> None:
        """Search from the optimum of CVaR with the integers relaxed, which is quick to find."""
        descent, generator = self._descent, self._generator
        self._first_nodes = INTEGER_NODES  # CVaR with its integers is still to come.
        generator.clear()
        parts = [p for rows in generator.sample_rows for p in CVAR.formulate(rows, whole=False)]
        if (x := generator.relax(parts, None, 1e-3).x) is not None:
            self.move(descent.descend(descent.point(x)), whole=False)

    def move(self, point: Point, *, whole: bool) -> None:
        """Search from a descended point, whose integers were held if `whole`."""
        incumbent, program = self._incumbent, self._incumbent.program
        integer, rows = program.host.integer, [chance.rows for chance in program.chances]
        uses_tabu = any(integer[each.columns].any() for each in rows) and is_batchable(program)
        is_done = False
        if uses_tabu and integer.all():
            enumerate_integers(incumbent, Effort.brief())
            # Over rows that turn, mixed-integer models are slow and seldom beat a finished search.
            is_done = tabu_search(incumbent, point.x, self._effort)
            is_done &= not all(each.are_constant for each in rows)
            enumerate_integers(incumbent, Effort.quick(self._effort))
        if not (is_done or incumbent.is_over):
            self._solve_models(point, whole)
            if uses_tabu and incumbent.best is not None:
                tabu_search(incumbent, incumbent.best.x, self._effort)
        if uses_tabu and incumbent.best is not None and incumbent.best.duals is None:
            self._settle(self._descent.point(incumbent.best.x))

    def _solve_models(self, point: Point, whole: bool) -> None:
        descent = self._descent
        guide = descent.descend(descent.point(point.x)) if whole and self._deepen else point
        if self._try_surrogates(guide) and self._incumbent.best is not None:
            return
        guide = self._deepened(guide, hold=False)
        if not self._step_from(guide) and whole and guide is not point:
            self._step_from(point)
        self._step_boldly(guide)

    def _try_surrogates(self, guide: Point) -> bool:
        """For single rows, take the best points under the CVaRs that bind at the guide.

        A pattern would suit only the guide's own samples, and so judge other integers badly.
        Returns whether the program allows this.
        """
        descent, generator = self._descent, self._generator
        if not (can_branch(generator) and all(suits_cuts(view.chance) for view in guide.views)):
            return False
        parts = list(self._closed_forms())
        for place, view in zip(descent.places, guide.views, strict=True):
            parts.append(branching_cuts(generator.sample_rows[place], _matching_risk(view)))
        count, nodes = (math.ceil(self._effort * most) for most in (_CANDIDATES, _NODES))
        found = best_points(generator, parts, count, nodes=nodes, cutoff=self._incumbent.cutoff)
        points = list(map(descent.point, found))
        if points and self._incumbent.best is None:
            descent.finish(points[0])  # Even if time has run out.
        points = [descent.descend(point, hold=True) for point in points]
        for point in sorted(points, key=attrgetter("objective"))[: math.ceil(count / 2)]:
            self._settle(point)
        return True

    def _step_from(self, guide: Point) -> bool:
        """Solve over all decisions with a pattern, while that pays. Returns whether it did."""
        incumbent, patterns = self._incumbent, guide.patterns
        for count in range(_ROUNDS):
            cutoff = incumbent.cutoff
            if incumbent.is_over or (moved := self._step(patterns, is_safe=True)) is None:
                return count > 0
            incumbent.offer(moved.x)
            patterns = self._settle(moved).tight_patterns()
            if incumbent.objective >= cutoff:
                return count > 0
        return True

    def _step_boldly(self, guide: Point) -> None:
        """Try integers that the pattern just rules out: a small gain may save a whole unit."""
        incumbent, generator, best = self._incumbent, self._generator, self._incumbent.best
        if incumbent.is_over or not self._deepen or best is None or best.x.size > 2 * _SMALL_HOST:
            return
        for place, view in zip(self._descent.places, guide.views, strict=True):
            generator.sample_rows[place].padding = (
                -_OPTIMISM * view.distances.std() * view.row_norms
            )
        bold = self._step(guide.patterns, is_safe=False)
        generator.unpad()
        integer = incumbent.program.host.integer
        if bold is not None and (np.round(bold.x) != best.x)[integer].any():
            self._settle(self._descent.point(bold.x))

    def _settle(self, point: Point) -> Point:
        """Offer the best decision that is found with the point's integers."""
        descent = self._descent
        point = descent.descend(point, hold=True)
        if math.isfinite(point.objective):
            descent.finish(point)
        return self._deepened(point, hold=True)

    def _deepened(self, point: Point, *, hold: bool) -> Point:
        descent = self._descent
        if self._deepen is None or (hold and self._incumbent.program.host.integer.all()):
            return point
        climbed = climb(descent, self._closed_forms, point, hold=hold)
        if hold and climbed is not point:
            descent.finish(climbed)
        return self._deepen(climbed, hold) if math.isfinite(climbed.objective) else climbed

    def _step(self, patterns: list[Pattern], *, is_safe: bool) -> Point | None:
        return self._descent.step_by(patterns, partial(self._solve, is_safe=is_safe))

    def _solve(self, parts: list[Formulation], *, is_safe: bool) -> Solution:
        incumbent, generator = self._incumbent, self._generator
        best, gap = incumbent.best, max(incumbent.settings.gap, 1e-6)
        cutoff, solution = None if best is None else incumbent.cutoff, Solution(Ending.STOPPED)
        if can_branch(generator) and incumbent.program.host.integer.sum() <= _FEW_INTEGERS:
            solution = branch_and_cut(generator, parts, gap, nodes=2 * INTEGER_NODES, cutoff=cutoff)
        if solution.x is not None or solution.ending is not Ending.STOPPED:
            pass
        elif best is None:
            solution = generator.solve(parts, gap, None, self._first_nodes)
        elif len(best.x) <= _SMALL_HOST:
            solution = generator.solve(parts, gap, None, INTEGER_NODES, cutoff)
        else:  # The solver's heuristics earn their time here, and they need a start.
            solution = generator.solve(parts, gap, best.x, INTEGER_NODES)
        if is_safe and not self._descent.is_linearised:
            incumbent.learn_ray(solution)
        return solution


def _matching_risk(view: View) -> float:
    """The risk at which the worst-case CVaR asks as much of this point as the constraint does."""
    chance, ball, order = view.chance, view.chance.ball, view.distances.argsort()
    distances = view.distances[order] + chance.tail(view.distances).shortfall(ball.radius, ball.p)
    masses = chance.samples.masses[order]
    risks = masses.cumsum()
    is_met = (masses * distances).cumsum() / risks >= ball.radius * risks ** (-1 / ball.p)
    return float(np.clip(risks[is_met].min(initial=1.0), chance.risk, 1 - masses.min() / 2))
