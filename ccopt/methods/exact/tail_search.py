"""Branch and bound on the exact constraint: first on the tail's level, then on the samples.

A constraint's *level* is the farthest distance in its tail. The staircase relaxation is exact for a
fixed level, so nodes are ranges of levels. The linear stage bounds them by linear programs. The
integer stage gives what is left to a mixed-integer solver, with big-Ms where those are exact. Every
bound is valid, and the gap closes where `relaxations` has an exact form.
"""

import heapq
import math
from dataclasses import dataclass, field

from ccopt.formulations.formulation import Formulation
from ccopt.formulations.thresholds import ClosedForm
from ccopt.methods.exact.relaxations import ConstantRows, Levels, VaryingRows
from ccopt.methods.refine.search import Refinement
from ccopt.solvers.interface import Ending, Solution

# Ratios of a range's ends, to the power p. Below the first, its decisions are worth rounding.
# Below the second, the staircase's coarseness matters as much as the range's width.
_PROMISING, _NARROW = 4.0, 1.3
_WIDE = 1.5  # An integer staircase over a wider range is too weak to be worth solving.
_MOST_DETAIL = 3  # Doublings of a linear staircase's steps.
_MOST_RANGES = 3  # With more constraints, branching on their levels lifts the bound too slowly.
_TIGHTER = 5  # How many times smaller the big-M model's gap must be for it to go first.
_STALLED = 0.3  # A narrow node stalls if it gains less than this share of what it still lacks.
_MOST_LINEAR_NODES = 120  # Then the integer stage begins, even if the bound still rises.
BOUNDING_NODES = 3000  # For an integer model that cannot close the gap anyway.
_MOST_DEPTH = 40  # Splits in the integer stage, for each constraint. Ranges are then mere rounding.


@dataclass(order=True)
class _Node:
    """The decisions whose levels, one per searched constraint, lie in these ranges."""

    bound: float
    levels: tuple[Levels, ...] = field(compare=False)
    depth: int = field(default=0, compare=False)
    detail: int = field(default=0, compare=False)


class ExactSearch:
    """Best-first. `nodes` limits each of the mixed-integer solver's own searches."""

    def __init__(self, refinement: Refinement, nodes: int | None = None) -> None:
        incumbent = self._incumbent = refinement.incumbent
        self._refinement, self._nodes = refinement, nodes
        self._generator = incumbent.generator(integer=True)
        self._places = [k for k, closed in enumerate(refinement.thresholds) if not closed.is_exact]
        chances, integer = incumbent.program.chances, incumbent.program.host.integer
        self._parts = [
            ConstantRows(chances[k], integer, alone=len(self._places) == 1)
            if chances[k].rows.are_constant
            else VaryingRows(incumbent, k)
            for k in self._places
        ]
        self._open = [_Node(incumbent.bound, tuple(part.levels for part in self._parts))]
        self._deferred: list[_Node] = []  # Nodes that the present stage can do no more for.
        self._pruned = math.inf  # The least bound of the nodes that are closed.

    def run(self, *, explored: bool) -> None:
        """`explored`: whether the local search has already looked beyond its first optimum."""
        incumbent = self._incumbent
        if incumbent.best is not None:
            for part in self._parts:
                part.activate_at(incumbent.best.x, (part.levels[1],) * 2)
        ranges = sum(isinstance(part, ConstantRows) for part in self._parts)
        if 0 < ranges <= _MOST_RANGES and not self._is_big_m_tight():
            self._linear_stage()
        if not explored and incumbent.best is not None:
            self._refinement.improve(incumbent.best.x, explore=True)
            self._refinement.exploration.deepen()
        self._open, self._deferred = self._open + self._deferred, []
        heapq.heapify(self._open)
        self._integer_stage()

    def _is_big_m_tight(self) -> bool:
        """Whether the big-M model starts far closer than the staircase, as at a large radius."""
        incumbent, root = self._incumbent, self._open[0]
        if not all(isinstance(part, ConstantRows) and part.uses_big_m for part in self._parts):
            return False
        relaxed = self._generator.relax(
            self._formulate(root, integer=True), None, incumbent.settings.gap / 20
        )
        incumbent.learn_bound(relaxed)
        if incumbent.is_over or incumbent.best is None or relaxed.bound is None:
            return incumbent.is_over
        self._bound(root, integer=False)
        return incumbent.objective - relaxed.bound < (incumbent.objective - root.bound) / _TIGHTER

    def _linear_stage(self) -> None:
        incumbent = self._incumbent
        for _ in range(_MOST_LINEAR_NODES):
            if (node := self._next()) is None:
                return
            incumbent.enter("exact: staircase bound")
            inherited, solution = node.bound, self._bound(node, integer=False)
            ratios = [self._ratio(place, node) for place in range(len(self._parts))]
            if (
                solution.x is not None
                and node.bound < incumbent.cutoff
                and max(ratios) < _PROMISING
            ):
                self._refinement.round(solution.x)
            narrow = max(ratios) < _NARROW
            stalled = node.bound - inherited < _STALLED * (incumbent.cutoff - node.bound)
            if solution.x is None or node.bound >= incumbent.cutoff:
                self._deferred.append(node)
            elif (node.detail and stalled) or (max(ratios) == 1 and node.detail == _MOST_DETAIL):
                self._deferred.append(node)
                return
            else:
                node.detail = min(node.detail + narrow, _MOST_DETAIL)
                self._split(node, ratios.index(max(ratios)), None)

    def _integer_stage(self) -> None:
        incumbent = self._incumbent
        self._merge()
        while (node := self._next()) is not None:
            incumbent.enter("exact: branch and bound")
            inexact = {
                k: part
                for k, part in enumerate(self._parts)
                if isinstance(part, ConstantRows) and not part.is_exact
            }
            widest = max(inexact, key=lambda k: self._ratio(k, node), default=0)
            if len(inexact) == 1 and self._ratio(widest, node) > _WIDE:
                self._split(node, widest, None)
                continue
            solution = self._bound(node, integer=True)
            if solution.x is not None:
                self._refinement.round(solution.x)
            if solution.x is None or not inexact or node.depth >= _MOST_DEPTH * len(inexact):
                self._deferred.append(node)
                continue
            levels = {k: part.refine_at(solution.x) for k, part in inexact.items()}
            self._split(node, widest, levels[widest])

    def _next(self) -> _Node | None:
        """Report the bound so far, and take the open node that has it."""
        incumbent = self._incumbent
        least = min(
            node.bound for node in [*self._open[:1], *self._deferred, _Node(self._pruned, ())]
        )
        incumbent.raise_bound(min(least, incumbent.objective))
        if incumbent.is_over or not self._open or self._open[0].bound >= incumbent.cutoff:
            return None
        return heapq.heappop(self._open)

    def _bound(self, node: _Node, *, integer: bool) -> Solution:
        """Solve the node's relaxation, with every row that matters, and raise the node's bound."""
        incumbent, generator = self._incumbent, self._generator
        while True:
            cutoff = incumbent.cutoff if integer and incumbent.best is not None else None
            parts = self._formulate(node, integer)
            if integer:
                closable = all(isinstance(p, ConstantRows) or p.is_exact for p in self._parts)
                nodes = self._nodes if closable else BOUNDING_NODES
                solution = generator.solve(parts, 0.9 * incumbent.settings.gap, None, nodes, cutoff)
            else:
                solution = generator.relax(parts, None, incumbent.settings.gap / 20)
            bound = math.inf if solution.ending is Ending.INFEASIBLE else solution.bound
            if bound is not None:
                node.bound = max(node.bound, bound if cutoff is None else min(bound, cutoff))
            if solution.ending is Ending.UNBOUNDED and integer:
                if sum(part.activate_all() for part in self._parts):
                    continue
                if all(part.is_exact for part in self._parts):
                    incumbent.learn_ray(solution)
            if solution.x is None or node.bound >= incumbent.cutoff:
                return solution
            pairs = zip(self._parts, node.levels, strict=True)
            if not sum(part.activate_at(solution.x, levels) for part, levels in pairs):
                return solution

    def _formulate(self, node: _Node, integer: bool) -> list[Formulation]:
        generator = self._generator
        generator.clear()
        for place, part, levels in zip(self._places, self._parts, node.levels, strict=True):
            part.require(generator.sample_rows[place], levels, node.detail, integer=integer)
        return list(map(ClosedForm, generator.sample_rows, self._refinement.thresholds))

    def _ratio(self, place: int, node: _Node) -> float:
        """The width of a range: the ratio of its ends to the power p, or to at most 4."""
        near, far = node.levels[place]
        if near == far:
            return 1.0
        return math.exp(min(math.log(far / near) * min(self._parts[place].chance.ball.p, 4), 700))

    def _split(self, node: _Node, place: int, at: float | None) -> None:
        """Split one range at that level if it is well inside, and else at the geometric mean."""
        near, far = node.levels[place]
        if at is None or not near + (far - near) / 20 < at < far - (far - near) / 20:
            at = near * math.sqrt(far / near) if near < far else near
        for half in {(near, at), (at, far)}:
            levels = (*node.levels[:place], half, *node.levels[place + 1 :])
            heapq.heappush(self._open, _Node(node.bound, levels, node.depth + 1, node.detail))

    def _merge(self) -> None:
        """One node that covers all the open ones, which are narrower than integer models need."""
        cutoff = self._incumbent.cutoff
        live = [node for node in self._open if node.bound < cutoff]
        self._pruned = min(
            (node.bound for node in self._open if node.bound >= cutoff), default=math.inf
        )
        self._open = []
        if live:
            ranges = zip(*(node.levels for node in live), strict=True)
            levels = tuple((min(r[0] for r in each), max(r[1] for r in each)) for each in ranges)
            self._open = [_Node(min(node.bound for node in live), levels)]
