"""From any point to a local optimum of the exact constraint, by a sequence of convex models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.aggregated_cvar import AggregatedCVaR
from ccopt.formulations.aggregated_rows import CVaRTerms
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.lazy import LazyConstraint
from ccopt.methods.refine.pattern import Pattern, View, is_linearised
from ccopt.methods.row_generator import RowGenerator
from ccopt.solvers.interface import Ending, Solution

_MOST_STEPS = 40
_PROGRESS = 1e-3  # A step must gain this share of what the descent has gained, to earn another.
_NOISE = 1e-7  # Of the objective.
_HOPE = 2.0  # What later steps might gain together, over what the last one did.
_LOOSENESS = 1e-3  # In cones and budgets, while searching. The last step of a descent is exact.
_MANY_CONES, _MARGIN = 16, 2e-4
_FEW_CONSTRAINTS = 4  # With more, those that do not bind are left out until they do.
INTEGER_NODES = 500


@dataclass(frozen=True, eq=False)
class Point:
    """Where a step ended. It may be a little outside the exact constraint."""

    x: Floats
    objective: float
    views: list[View]
    pressures: list[Floats | None]  # By constraint: each sample's dual, if the solver gave any.

    @cached_property
    def patterns(self) -> list[Pattern]:
        return [Pattern(view) for view in self.views]

    def tight_patterns(self) -> list[Pattern]:
        return [Pattern(view, tight=True) for view in self.views]

    def is_behind(self, other: "Point") -> bool:
        """Whether it fails to improve on the other by more than noise."""
        return self.objective >= other.objective - 1e-6 * (1 + abs(other.objective))

    def drops_as(self, other: "Point") -> bool:
        pairs = zip(self.patterns, other.patterns, strict=True)
        return all(np.array_equal(mine.kept, theirs.kept) for mine, theirs in pairs)


class Descent:
    def __init__(self, incumbent: Incumbent, thresholds: Sequence[Thresholds]) -> None:
        self.incumbent, self._thresholds = incumbent, thresholds
        self.generator = incumbent.generator()
        self._open = [place for place, closed in enumerate(thresholds) if not closed.is_exact]
        searched = [incumbent.program.chances[place] for place in self._open]
        self.is_linearised = any(map(is_linearised, searched))
        # With many cones, slightly larger clearances cost less than the last digits of every norm.
        many = all(is_linearised(chance) and chance.size > _MANY_CONES for chance in searched)
        self._margin = _MARGIN if many and incumbent.program.host.is_linear else 0.0
        self.has_integers = bool(incumbent.program.host.integer.any())

    def point(self, x: Floats) -> Point:
        chances = self.incumbent.program.chances
        x = x[: self.incumbent.program.host.size]
        views = [View.at(chances[place], x) for place in self._open]
        return Point(x, math.inf, views, [None] * len(views))

    def descend(
        self,
        point: Point,
        *,
        hold: bool = False,
        steps: int = _MOST_STEPS,
        rival: Point | None = None,
    ) -> Point:
        """Step while that pays, or while there is hope to beat the `rival`.

        `hold` keeps the integers where they are; otherwise they are relaxed.
        """
        gained, before, setbacks = 0.0, None, 0
        if (first := [pattern.cautious() for pattern in point.patterns]) != point.patterns:
            point = self.step(first, point.x if hold else None) or point
        for _ in range(steps):
            patterns = point.patterns
            if before is not None and all(map(Pattern.has_same_model, before, patterns)):
                break
            if rival is not None and point.is_behind(rival) and point.drops_as(rival):
                break
            after = self.step(patterns, point.x if hold else None)
            if after is None:
                break
            gain, before, point = point.objective - after.objective, patterns, after
            if not math.isfinite(gain):
                continue
            # A linearised step may overshoot, and the next then costs more.
            gained, setbacks = gained + gain, setbacks + (gain < 0)
            noise = 1e-10 + _NOISE * abs(point.objective)
            if abs(gain) <= _PROGRESS * abs(gained) + noise or setbacks > 2:
                break
            if rival is not None and point.objective - _HOPE * abs(gain) > rival.objective:
                break
        return point

    def step(self, patterns: list[Pattern], fixed: Floats | None) -> Point | None:
        parts, tails = self._formulate(self.generator, patterns)
        solution = self.generator.relax(parts, fixed, _LOOSENESS)
        self.generator.keep(parts, solution)
        if solution.ending is Ending.UNBOUNDED and not self.has_integers:
            self.certify(patterns, None)
        return self._reached(solution, tails)

    def step_by(
        self, patterns: list[Pattern], solve: Callable[[list[Formulation]], Solution]
    ) -> Point | None:
        """A step whose model the caller solves, on `generator`."""
        parts, tails = self._formulate(self.generator, patterns)
        return self._reached(solve(parts), tails)

    @property
    def places(self) -> list[int]:
        """The constraints that are searched, in the order of a point's views."""
        return self._open

    def finish(self, point: Point) -> bool:
        """Offer the certified decision that the point leads to, and say whether there is one."""
        with self.incumbent.clock.grace():
            return self.certify(point.patterns, point.x)

    def certify(self, patterns: list[Pattern], fixed: Floats | None) -> bool:
        def solve(_: Floats | None) -> Solution:
            parts = self._formulate(self.generator, patterns, safe=True)[0]
            return self.generator.relax(parts, fixed, self._margin)

        solution = solve(fixed)
        self.incumbent.learn_ray(solution)
        return self.incumbent.offer_or_repair(self.generator, solution, solve)

    def rescue(self, start: Point | None, *, integers: bool = False) -> Point | None:
        """Ignore the cost, and look for a point whose pattern can be met."""
        generator, point, least = self._rescuer, start, math.inf
        for count in range(_MOST_STEPS):
            if point is None:
                parts = self._hinges(generator)
            else:
                # Drop only the samples that fail at first, and all that may fail when that stalls.
                patterns = point.tight_patterns() if count % 2 else point.patterns
                parts, _ = self._formulate(generator, patterns, elastic=True)
            if integers:
                solution = generator.solve(parts, 0.01, None, INTEGER_NODES)
            else:
                solution = generator.relax(parts, None, _LOOSENESS)
                generator.keep(parts, solution)
            if solution.x is None:
                return None
            first, overspent = point is None, generator.objective(solution.x)
            point = self.point(solution.x)
            if not first and overspent <= 1e-9:
                return point
            if count % 2 == 1:
                if overspent > 0.98 * least:
                    return None
                least = overspent
        return None

    def dearest(self) -> Point | None:
        """The costliest point of a relaxation. Since safety costs, it is a hopeful start."""
        generator = self._rescuer
        parts = generator.closed_forms(self._thresholds)
        generator.model.cost[: generator.program.host.size] = -self.incumbent.program.host.cost
        x = generator.relax(parts, None, _LOOSENESS).x
        generator.model.cost[: generator.program.host.size] = 0
        return None if x is None else self.point(x)

    @cached_property
    def _rescuer(self) -> RowGenerator:
        incumbent = self.incumbent
        costless = replace(incumbent.program, host=incumbent.program.host.without_cost())
        return RowGenerator(costless, incumbent.settings.solvers, incumbent.clock)

    def _hinges(self, generator: RowGenerator) -> list[Formulation]:
        """The least mean violation, which tends to fall on few samples."""
        parts = self._closed_forms(generator)
        for place in self._open:
            sample_rows = generator.sample_rows[place]
            chance = sample_rows.chance
            shift = chance.ball.tail_shift(chance.risk)
            clearances = np.full(chance.samples.count, shift) if shift else None
            prices = chance.samples.masses / chance.risk
            terms = CVaRTerms(chance.magnitudes / chance.unit, prices, 0.0, False, clearances)
            parts.append(AggregatedCVaR(sample_rows, terms, elastic=True))
        return parts

    def _closed_forms(self, generator: RowGenerator) -> list[Formulation]:
        generator.clear()
        pairs = zip(generator.sample_rows, self._thresholds, strict=True)
        return [ClosedForm(sample_rows, closed) for sample_rows, closed in pairs if closed.is_exact]

    def _formulate(
        self,
        generator: RowGenerator,
        patterns: list[Pattern],
        *,
        safe: bool = False,
        elastic: bool = False,
    ) -> tuple[list[Formulation], list[Formulation]]:
        """The whole model, and the first formulation of each constraint that is searched."""
        parts, firsts = self._closed_forms(generator), []
        for place, pattern in zip(self._open, patterns, strict=True):
            sample_rows = generator.sample_rows[place]
            if safe and is_linearised(pattern.chance):
                formulate = partial(pattern.hard, sample_rows, 2 * self._margin)
            else:
                looseness = 0 if safe else _LOOSENESS
                formulate = partial(
                    pattern.soft,
                    sample_rows,
                    generator.settled,
                    elastic=elastic,
                    looseness=looseness,
                )
            lazy = pattern.is_slack and len(patterns) > _FEW_CONSTRAINTS
            own = [LazyConstraint(pattern.chance, formulate)] if lazy else formulate()
            parts += own
            firsts.append(own[0])
        return parts, firsts

    def _reached(self, solution: Solution, tails: list[Formulation]) -> Point | None:
        if solution.x is None:
            return None
        x, generator = solution.x, self.generator
        duals = None if solution.duals is None else generator.row_duals(solution)
        views, pressures = [], []
        for place, tail in zip(self._open, tails, strict=True):
            chance, soft = (
                generator.sample_rows[place].chance,
                tail if isinstance(tail, AggregatedCVaR) else None,
            )
            aimed = soft.distances(x) if soft and is_linearised(chance) else None
            if aimed is not None and chance.ball.is_counting:
                aimed += chance.ball.radius  # The model measures from the clearance.
            views.append(View.at(chance, x[: chance.rows.width], aimed))
            pressures.append(soft.pressures(duals) if soft and duals else None)
        return Point(x[: generator.program.host.size], generator.objective(x), views, pressures)
