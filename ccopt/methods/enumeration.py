"""Implicit enumeration (Balas): branch on the decisions, where all are integers and few.

Big-M models branch on the samples, and are weak where decisions multiply them. Here a node fixes
the first decisions. For any λ >= 0, no completion that costs at most a target has more slack than

    the largest  slack_ik(x) + λ (target - cost(x))  over the bounds of the other decisions,

nor a coefficient nearer to 0 than those bounds allow. That bounds each sample's distance from
above, and the node goes if even such distances break the constraint. At a leaf they are exact.
Nodes are judged in batches, at a few microseconds each.
"""

import math
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.methods.batches import DenseChance, dense_rows, is_batchable, whole_bounds
from ccopt.methods.incumbent import Incumbent
from ccopt.program.program import Program

_MOST_VALUES = 1000  # Of one decision.
_BATCH = 60_000  # Slacks at a time: they stay in the cache.
_QUANTILES = (0.15, 0.5, 0.85)  # Of the ratios of slack to cost, which are the candidates for λ.


@dataclass(frozen=True)
class Effort:
    bits: int  # In a whole decision. With more there is no hope.
    work: float  # Slacks to compute: some 1.5e8 take a second.
    # Where the targets lie, from the cutoff down to the first bound. Low ones give early bounds.
    targets: tuple[float, ...] = (0.0,)

    @staticmethod
    def brief() -> "Effort":
        """Less time than a local search takes, which a proof makes needless."""
        return Effort(24, 5e6)

    @staticmethod
    def quick(share: float) -> "Effort":
        return Effort(60, share * 1e8)

    @staticmethod
    def thorough(program: Program) -> "Effort":
        """Big-Ms take over afterwards, and with few samples they do well."""
        samples = sum(chance.samples.count for chance in program.chances)
        return Effort(100, 1.5e7 * samples, (1 / 2, 1 / 8, 1 / 32, 0.0))


def enumerate_integers(incumbent: Incumbent, effort: Effort) -> None:
    """Settle a program that suits this, or at least raise its bound."""
    program, host = incumbent.program, incumbent.program.host
    if incumbent.is_over or not (host.integer.all() and _suits(program)):
        return
    lower, upper = whole_bounds(host, incumbent.objective)
    counts = upper - lower + 1
    if not 1 <= counts.min() <= counts.max() <= _MOST_VALUES or np.log2(counts).sum() > effort.bits:
        return
    incumbent.enter("enumeration")
    search = _Enumeration(incumbent, lower, upper, effort.work)
    least, most = host.offset + np.sort([host.cost * lower, host.cost * upper], axis=0).sum(axis=1)
    least = max(least, incumbent.bound)
    for share in effort.targets:
        top = min(incumbent.cutoff, most + 1)
        if incumbent.is_over or not search.exhausts(target := top - share * (top - least)):
            return
        incumbent.raise_bound(min(math.inf if target > most else target, incumbent.cutoff))


def _suits(program: Program) -> bool:
    """Constant rows have tighter linear bounds, and a support would make distances longer."""
    chances = program.chances
    has_support = any(chance.ball.support for chance in chances)
    return not (has_support or all(c.rows.are_constant for c in chances)) and is_batchable(program)


class _Enumeration:
    def __init__(self, incumbent: Incumbent, lower: Floats, upper: Floats, work: float) -> None:
        host, self._incumbent, self._work_left = incumbent.program.host, incumbent, work
        chances = [DenseChance(chance) for chance in incumbent.program.chances]
        # The decisions that move the slacks most come first.
        effects = np.zeros(host.size)
        for dense in chances:
            moves = np.abs(dense.slack_slopes).mean(axis=2) / dense.chance.magnitudes
            effects[dense.columns] += moves.sum(axis=1)
        order = self._order = np.argsort(-effects * (upper - lower), kind="stable")
        box = self._box = lower[order], upper[order]
        slopes, offsets = dense_rows(host)
        self._rows = _Range(slopes[order], offsets, box)
        self._cost = _Range(host.cost[order], np.array(host.offset), box)
        self._chances = [_ChanceBound(dense, order, self._cost) for dense in chances]
        self._batch = max(_BATCH // max(dense.slacks.size for dense in chances), 16)

    def exhausts(self, target: float) -> bool:
        """Offer the best decision that costs less. Returns whether none can have been missed."""
        incumbent, stack = self._incumbent, [np.zeros((1, 0))]
        while stack:
            if incumbent.clock.expired or self._work_left < 0:
                return False
            nodes = stack.pop()
            nodes = self._hopeful(self._children(nodes), min(target, incumbent.cutoff))
            if nodes.shape[1] < len(self._order):
                stack += [nodes[k : k + self._batch] for k in range(0, len(nodes), self._batch)]
            elif not self._offer(nodes):
                return False
        return True

    def _children(self, nodes: Floats) -> Floats:
        lower, upper = (float(ends[nodes.shape[1]]) for ends in self._box)
        values = np.arange(lower, upper + 1)
        return np.column_stack([np.repeat(nodes, len(values), axis=0), np.tile(values, len(nodes))])

    def _hopeful(self, nodes: Floats, target: float) -> Floats:
        nodes = nodes[self._cost.least(nodes) < target]
        nodes = nodes[(self._rows.least(nodes) <= 0).all(axis=1)]
        self._work_left -= _BATCH // 8
        for bound in self._chances:
            if len(nodes) and bound.is_due[nodes.shape[1] - 1]:
                self._work_left -= len(nodes) * bound.size + _BATCH // 4
                nodes = nodes[bound.may_hold(nodes, target)]
        return nodes

    def _offer(self, leaves: Floats) -> bool:
        """Returns False if a decision that meets the constraints was turned down."""
        incumbent = self._incumbent
        for x in leaves[self._cost.least(leaves).argsort()][:, self._order.argsort()]:
            if incumbent.offer(x):
                break
            if all(chance.holds(x) for chance in incumbent.program.chances):
                return False
        return True


class _Range:
    """Affine functions of the decisions, over the box of those that a node leaves open."""

    def __init__(self, slopes: Floats, offsets: Floats, box: tuple[Floats, Floats]) -> None:
        self.slopes, self.box, self._shape = slopes, box, offsets.shape
        self._flat = slopes.reshape(len(slopes), -1)
        ends = [self._flat * end[:, None] for end in box]
        self._least, self._most = (
            np.cumsum(np.vstack([pick(*ends), offsets.ravel()])[::-1], axis=0)[::-1]
            for pick in (np.minimum, np.maximum)
        )

    def least(self, nodes: Floats) -> Floats:
        return self._at(nodes, self._least)

    def most(self, nodes: Floats) -> Floats:
        return self._at(nodes, self._most)

    def _at(self, nodes: Floats, rests: Floats) -> Floats:
        depth = nodes.shape[1]
        return (nodes @ self._flat[:depth] + rests[depth]).reshape(len(nodes), *self._shape)


class _ChanceBound:
    def __init__(self, dense: DenseChance, order: Ints, cost: _Range) -> None:
        self._dense, self._cost, self.size = dense, cost, dense.slacks.size
        self._slacks = _Range(
            _spread(dense.slack_slopes, dense.columns, order), dense.slacks, cost.box
        )
        self._coefficients = _Range(
            _spread(dense.coefficient_slopes, dense.columns, order), dense.coefficients, cost.box
        )
        # After which decisions it is worth another look: the first, and its own.
        self.is_due = np.isin(order, dense.columns) | (order == order[0])
        self._lines: dict[int, list[Floats]] = {}

    def may_hold(self, nodes: Floats, target: float) -> Mask:
        depth = nodes.shape[1]
        slacks = self._slacks.most(nodes)
        spare = target - self._cost.least(nodes)
        if depth not in self._lines:
            self._lines[depth] = self._lagrangian(depth)
        if lines := self._lines[depth]:
            # Each λ is a line in what the node may still spend. One product gives all of it.
            terms = np.column_stack([spare, np.ones(len(nodes))])
            gains = terms @ lines[0]
            for line in lines[1:]:
                np.minimum(gains, terms @ line, out=gains)
            slacks += np.minimum(gains, 0, out=gains).reshape(slacks.shape)
        nearest = np.maximum(self._coefficients.least(nodes), -self._coefficients.most(nodes))
        return self._dense.shortfalls(self._dense.distances(slacks, np.maximum(nearest, 0))) <= 0

    def _lagrangian(self, depth: int) -> list[Floats]:
        """For each λ: itself, and what it adds to the most slack if nothing is left to spend."""
        costs, slopes = self._cost.slopes[depth:, None], self._slacks.slopes[depth:]
        slopes, priced = slopes.reshape(len(costs), self.size), costs[:, 0] != 0
        if not priced.any():
            return []
        lower, upper = (end[depth:, None] for end in self._cost.box)

        def most(factors: Floats) -> Floats:
            return np.asarray(np.maximum(factors * lower, factors * upper).sum(axis=0))

        ratios = np.maximum(slopes[priced] / costs[priced], 0)
        return [
            np.stack([price, most(slopes - price * costs) - most(slopes) - price * most(-costs)])
            for price in np.quantile(ratios, _QUANTILES, axis=0, method="nearest")
        ]


def _spread(slopes: Floats, columns: Ints, order: Ints) -> Floats:
    """Slopes on some columns, as slopes on all of them in that order."""
    full = np.zeros((len(order), *slopes.shape[1:]))
    full[columns] = slopes
    return full[order]
