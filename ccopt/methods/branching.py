"""Branch and cut on one warm linear model.

A mixed-integer solver takes no rows during its search, so it needs every sample's row, or a new
search for each round of cuts. Here rows are added from node to node. There is no presolve, and no
cut on the host, so this suits few integers under rows with many samples.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.tail_cuts import TailCuts
from ccopt.methods.row_generator import RowGenerator
from ccopt.solvers.interface import Ending, Solution
from ccopt.solvers.working_model import RowBlock

_MOST_INTEGERS, _MOST_COLUMNS = 150, 1000
_WHOLE, _FREE = 1e-9, 1e-6  # Fractions and reduced costs below these are noise.
_ROUGH_GAP, _ROUGH_ROUNDS = 1e-3, 6  # For leaves that are only starts.
_STRIDE = 0.5  # The running mean, at which tail cuts are made, must keep up with the nodes.
_IDLE_NODES = 30  # A cut goes once it has not been binding for this long.


def can_branch(generator: RowGenerator) -> bool:
    """Whether nodes would be few and cheap."""
    host = generator.program.host
    is_small = 0 < host.integer.sum() <= _MOST_INTEGERS and host.size <= _MOST_COLUMNS
    return bool(is_small and generator.is_warm)


def branching_cuts(sample_rows: SampleRows, risk: float) -> TailCuts:
    """The worst-case CVaR of a single row at this risk."""
    return TailCuts(sample_rows, risk, np.arange(1), _STRIDE)


def branch_and_cut(
    generator: RowGenerator,
    formulations: Sequence[Formulation],
    gap: float,
    *,
    nodes: int,
    cutoff: float | None = None,
) -> Solution:
    """As `RowGenerator.solve`."""
    tree = _Tree(generator, formulations, gap, math.inf if cutoff is None else cutoff)
    root = generator.relax(formulations, None, gap / 10, cutoff)
    if root.ending is Ending.UNBOUNDED:
        return generator.solve(formulations, gap, None, nodes, cutoff)
    if root.bound is None:
        return root
    bound = tree.search(root.bound, nodes)
    is_closed = bound >= tree.cutoff
    if not tree.leaves:
        return Solution(Ending.INFEASIBLE) if is_closed else Solution(Ending.STOPPED, bound=bound)
    with generator.clock.grace():
        point = generator.relax(formulations, tree.leaves[0][1])
    is_optimal = is_closed and point.x is not None
    return replace(point, ending=Ending.OPTIMAL if is_optimal else Ending.STOPPED, bound=bound)


def best_points(
    generator: RowGenerator,
    formulations: Sequence[Formulation],
    count: int,
    *,
    nodes: int,
    cutoff: float,
) -> list[Floats]:
    """The cheapest whole points that so many nodes bring, at most `count`, the best first."""
    tree = _Tree(generator, formulations, _ROUGH_GAP, cutoff, count)
    tree.search(-math.inf, nodes)
    return [x for _, x in tree.leaves]


@dataclass(frozen=True, order=True)
class _Node:
    bound: float
    lower: Floats = field(compare=False)  # Of the integers.
    upper: Floats = field(compare=False)


class _Tree:
    """For one best leaf it goes depth first, so that a node's basis and cuts serve the next.

    For several, each dive starts from the node of least bound, which brings varied ones early.
    """

    def __init__(
        self,
        generator: RowGenerator,
        parts: Sequence[Formulation],
        gap: float,
        cutoff: float,
        count: int = 1,
    ) -> None:
        """The cutoff falls once there are `count` leaves."""
        self._generator, self._parts, self._gap, self.cutoff = generator, parts, gap, cutoff
        self._columns = np.flatnonzero(generator.model.integer)
        self.leaves: list[tuple[float, Floats]] = []  # With their costs, the cheapest first.
        self._most_leaves = count
        self._count = 0  # Of the nodes so far.
        self._rounds = 0  # Of cuts at this node.
        self._leaf_rounds = math.inf if count == 1 else _ROUGH_ROUNDS
        # The last node at which each block was binding. Those that were there first stay.
        self._binding: dict[RowBlock, float] = dict.fromkeys(generator.model.blocks, math.inf)
        # Other formulations remember their rows, and would not add them again.
        self._has_only_cuts = not generator.measures and all(isinstance(p, TailCuts) for p in parts)

    def search(self, bound: float, nodes: int) -> float:
        """Returns what is proved of the least cost."""
        generator, model, columns = self._generator, self._generator.model, self._columns
        root = _Node(bound, model.lower[columns], model.upper[columns])
        diving, waiting, unsolved = [root], list[_Node](), []
        while (diving or waiting) and self._count < nodes and not generator.clock.expired:
            if (node := diving.pop() if diving else heapq.heappop(waiting)).bound >= self.cutoff:
                continue
            model.lower[columns], model.upper[columns] = node.lower, node.upper
            self._count, self._rounds = self._count + 1, 0
            solution = generator.relax([self], None, self._gap / 10, self.cutoff)
            if solution.ending is Ending.OPTIMAL:
                diving += self._children(node, solution)
                if len(diving) > 1 and self._most_leaves > 1:
                    heapq.heappush(waiting, diving.pop(0))
                self._drop_idle_cuts(solution)
            elif solution.ending is not Ending.INFEASIBLE:
                unsolved.append(node)
        model.lower[columns], model.upper[columns] = root.lower, root.upper
        return min([self.cutoff, *(node.bound for node in diving + waiting + unsolved)])

    def separate(self, x: Floats) -> bool:
        """One round at a fractional point: branching gains more than further cuts would."""
        if self._rounds >= (1 if self._fractions(x).any() else self._leaf_rounds):
            return False
        self._rounds += 1
        return sum(part.separate(x) for part in self._parts) > 0

    def _fractions(self, x: Floats) -> Floats:
        values = x[self._columns]
        return np.where(np.abs(values - np.round(values)) > _WHOLE, values % 1, 0.0)

    def _children(self, node: _Node, solution: Solution) -> list[_Node]:
        x, bound, duals = solution.x, solution.bound, solution.duals
        assert x is not None and bound is not None and duals is not None
        fractions, values = self._fractions(x), x[self._columns]
        if not fractions.any():
            cost = self._generator.objective(x)
            self.leaves = heapq.nsmallest(
                self._most_leaves, [*self.leaves, (cost, x)], itemgetter(0)
            )
            if len(self.leaves) == self._most_leaves:
                last = self.leaves[-1][0]
                self.cutoff = min(self.cutoff, last - self._gap * abs(last))
            return []
        # No integer can leave its bound by more than its reduced cost allows.
        prices = duals.bounds[self._columns]
        reach = np.floor((self.cutoff - bound) / np.maximum(np.abs(prices), _FREE) + 1e-6)
        lower = np.where(
            prices < -_FREE, np.maximum(node.lower, values.round() - reach), node.lower
        )
        upper = np.where(prices > _FREE, np.minimum(node.upper, values.round() + reach), node.upper)
        # Switching on what is most nearly on leads to good decisions, and off to high bounds.
        chosen = np.arange(len(values)) == fractions.argmax()
        down = _Node(bound, lower, np.where(chosen, np.floor(values), upper))
        return [down, _Node(bound, np.where(chosen, np.ceil(values), lower), upper)]

    def _drop_idle_cuts(self, solution: Solution) -> None:
        if self._count % (_IDLE_NODES // 6) or solution.duals is None:
            return
        model, now = self._generator.model, self._count
        ends = np.cumsum([len(block) for block in model.blocks])
        binding = set(ends.searchsorted(np.flatnonzero(solution.duals.rows), "right").tolist())
        self._binding = {
            block: max(self._binding.get(block, now), now * (place in binding))
            for place, block in enumerate(model.blocks)
        }
        model.remove(
            block
            for block, last in self._binding.items()
            if last < now - _IDLE_NODES
            and (block.is_tangent or (self._has_only_cuts and not block.persistent))
        )
