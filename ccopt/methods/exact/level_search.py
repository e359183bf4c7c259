"""Bounds for joint rows whose coefficients are decisions, by spatial branch and bound.

It branches on the levels that the rows share, and bounds each box by `LevelBox`. Every feasible
decision has its levels in one of the boxes, so the least of their bounds holds. The gap need not
close.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import starmap

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.big_m import has_exact_form
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.level_box import Box, LevelBox, Sides
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.refine.search import Refinement
from ccopt.program.directions import Directions
from ccopt.program.rows import UncertainRows
from ccopt.solvers.interface import Ending

# What `begin` may spend, in rows solved over: a share of the local search's work, but enough for
# ten nodes of a small model. A node's envelopes may go beyond that by the last figure.
_SHARE, _LEAST_WORK, _ENVELOPE_WORK = 0.1, 2500, 50_000
_PAIRS_PER_ROW = 25  # Of `Segments.work`, in the time that a solver spends on a row.
# From this many nodes on, each doubling must close this share of the gap to earn another.
_PATIENCE, _PROGRESS = 32, 0.05
_MOST_NODES = 8192  # Even if the bound still rises.
_LEAST_LOSS = 1e-6  # A share of the risk that is not worth a split.
_GRID = 17  # Levels to choose a split from.
_MOST_DIRECTIONS = 8  # Branching gets nowhere with more.
_INTEGER_NODES = 500  # The solver's own, for one box. Its bound holds wherever it stops.


@dataclass(order=True)
class _Node:
    bound: float
    boxes: tuple[Box, ...] = field(compare=False)  # One for each constraint that is searched.


class LevelSearch:
    """Best-first branch and bound, on models with no integers but the host's."""

    def __init__(self, refinement: Refinement) -> None:
        incumbent = self._incumbent = refinement.incumbent
        self._refinement, self._generator = refinement, refinement.descent.generator
        self._sides: list[Sides] = []
        self._closed_forms: list[tuple[SampleRows, Thresholds]] = []  # For rays without a side.
        pairs = zip(self._generator.sample_rows, refinement.thresholds, strict=True)
        for sample_rows, closed in () if incumbent.is_over else pairs:
            found = None if closed.is_exact else _directions(sample_rows.chance.rows)
            if found is not None:
                self._sides.append(Sides(sample_rows, found.most_shared(_MOST_DIRECTIONS)))
            if found is None or len(self._sides[-1].directions.rays) < len(found.rays):
                self._closed_forms.append((sample_rows, closed))
        root = _Node(incumbent.bound, tuple(sides.root for sides in self._sides))
        self._open = [root] if self._sides else []
        self._closed = math.inf  # The least bound of the nodes that cannot be split, or need not.
        # An exact form will take the integers in and close the gap, quickly if samples are few.
        is_open = not all(has_exact_form(sides.chance) for sides in self._sides)
        self._keeps_integers = is_open and refinement.descent.has_integers
        samples = sum(sides.chance.samples.count for sides in self._sides)
        self._most_nodes = _MOST_NODES if is_open else min(samples, _MOST_NODES)

    @property
    def can_branch(self) -> bool:
        """Whether another node could raise the bound."""
        return not self._incumbent.is_over and self._least_open < self._closed

    def begin(self) -> None:
        """The root and the first nodes, for a small share of the work so far."""
        allowed = max(_SHARE * self._generator.work, _LEAST_WORK)
        end = self._work + allowed
        while self.can_branch and self._work < end:
            count = len(self._open)
            self._step(is_spent=lambda: self._envelope_work > allowed + _ENVELOPE_WORK)
            if len(self._open) == count:  # The node waits for `run`.
                return

    def run(self) -> None:
        """Go on until the bound stalls, and round some of the nodes' points into decisions."""
        incumbent, count, before = self._incumbent, 0, self._incumbent.bound
        while self.can_branch and count < self._most_nodes:
            incumbent.enter("exact: branching on levels")
            x, count = self._step(integer=self._keeps_integers), count + 1
            is_due = count >= _PATIENCE and count.bit_count() == 1
            if x is not None and (is_due or not self.can_branch):
                self._refinement.round(x)
            if is_due:
                if not incumbent.bound - before > _PROGRESS * (incumbent.cutoff - incumbent.bound):
                    return
                before = incumbent.bound

    @property
    def _least_open(self) -> float:
        return self._open[0].bound if self._open else math.inf

    @property
    def _work(self) -> float:
        return self._generator.work + self._envelope_work

    @property
    def _envelope_work(self) -> float:
        return sum(sides.work for sides in self._sides) / _PAIRS_PER_ROW

    def _step(self, *, integer: bool = False, is_spent: Callable[[], bool] = bool) -> Floats | None:
        """Bound and split the lowest node. Returns its point, if that beats the best decision."""
        incumbent, node = self._incumbent, heapq.heappop(self._open)
        x = self._bound(node, integer, is_spent)
        x = x if node.bound < incumbent.cutoff else None
        halves = [] if x is None else self._halves(node, x)
        if x is not None and not halves and (is_spent() or integer != self._keeps_integers):
            halves = [node.boxes]  # More can be proved of it.
        for boxes in halves:
            heapq.heappush(self._open, _Node(node.bound, boxes))
        if not halves:
            self._closed = min(self._closed, node.bound)
        incumbent.raise_bound(min(self._closed, self._least_open, incumbent.objective))
        return x

    def _bound(self, node: _Node, integer: bool, is_spent: Callable[[], bool]) -> Floats | None:
        generator, incumbent, gap = self._generator, self._incumbent, self._incumbent.settings.gap
        generator.clear()
        own = [LevelBox(*pair, is_spent) for pair in zip(self._sides, node.boxes, strict=True)]
        if any(part.is_empty for part in own):
            node.bound = math.inf
            return None
        parts: list[Formulation] = [*own, *starmap(ClosedForm, self._closed_forms)]
        cutoff = None if incumbent.best is None else incumbent.objective
        if integer:
            solution = generator.solve(parts, gap / 2, None, _INTEGER_NODES, cutoff)
        else:
            solution = generator.relax(parts, None, gap / 20, cutoff)
        bound = math.inf if solution.ending is Ending.INFEASIBLE else solution.bound
        if bound is not None:
            node.bound = max(node.bound, min(bound, incumbent.objective))
        if (x := solution.x) is not None:
            binds = np.zeros(0, dtype=bool) if solution.basic is None else ~solution.basic[len(x) :]
            tight = generator.model.by_block(binds)
            node.boxes = tuple(part.proved(x, tight) for part in own)
        return x

    def _halves(self, node: _Node, x: Floats) -> list[tuple[Box, ...]]:
        pairs = zip(self._sides, node.boxes, strict=True)
        splits = [_best_split(sides, box, x) for sides, box in pairs]
        k = splits.index(max(splits))
        loss, side, level = splits[k]
        halves = node.boxes[k].halves(side, level) if loss > _LEAST_LOSS else ()
        return [(*node.boxes[:k], half, *node.boxes[k + 1 :]) for half in halves]


def _directions(rows: UncertainRows) -> Directions | None:
    """None for constant rows, which have the staircase, and where most rows would be left out."""
    if rows.are_constant or np.median(rows.term_counts) > 2:
        return None
    found = Directions.of(rows)
    return found if 2 * (len(found.rays) + len(found.planar)) >= len(rows.fixed) else None


def _best_split(sides: Sides, box: Box, x: Floats) -> tuple[float, int, float]:
    """The largest share of the risk that x spends on a side beyond what the box charges for it.

    Also that side, and the level that halves the share. They are estimates, and prove nothing.
    """
    if not len(box.lower):
        return 0.0, 0, 0.0
    chance, lhs = sides.chance, sides.segments.lhs[0]
    # How far beyond a sample the level must be to spare it.
    reach = np.maximum(sides.margins, 1e-3 * sides.segments.spreads[0] + 1e-100)
    high = np.minimum(np.minimum(box.upper, sides.highest), lhs.max(axis=1) + reach)
    grid = np.linspace(np.minimum(np.maximum(sides.levels(x), box.lower), high), high, _GRID)
    spared = ((grid[..., None] - lhs) / reach[:, None]).clip(0, 1) ** min(chance.ball.p, 8)
    spared = (spared * chance.samples.masses[sides.segments.samples]).sum(axis=2) / chance.risk
    side = int((spared[-1] - spared[0]).argmax())
    levels, spared = grid[:, side], spared[:, side]
    middle = np.abs(spared[1:-1] - (spared[0] + spared[-1]) / 2).argmin() + 1
    return spared[-1] - spared[0], side, levels[middle]
