"""Where the worst distribution moves each sample, and the cuts that follow from those moves.

A row holds at the worst point that a sample can reach iff it holds at every one, so each point
gives a valid cut, and so does a mean of points. A move that the support cannot hinder enters by its
length times the row's norm, which is exact in every direction at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.formulations.multipliers import Multipliers
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.ambiguity import PATH_WIDTH
from ccopt.geometry.sparse_rows import SparseRows, pooled, seen_by
from ccopt.program.affine import Affine, totals

# The share of what the ball costs by which cuts may fall short. Under the 2-norm they never end.
CUT_TOL = 1e-7
_FARTHEST = 1e4  # Of a move at p = 1, in diameters of the samples.
_COST_GROWTH, _STAGES = 16.0, 8  # At p > 1: of the cost of the longest move that is looked at.

# The pool of each pair, in increasing order, and its weight there. A pool's weights add up to 1.
Pools = tuple[Ints, Floats]


def moved_slacks(
    sample_rows: SampleRows,
    A: Floats,
    rows: Ints,
    samples: Ints,
    lengths: Floats,
    pools: Pools | None = None,
) -> Affine:
    """For each pool of pairs on one row, its mean slack once the samples have moved that far.

    Args:
        A: The rows that the moves are chosen for.
        pools: By default, each pair is alone.
    """
    chance, ball = sample_rows.chance, sample_rows.chance.ball
    values, is_free = ball.samples.values, lengths <= ball.support_margins[samples]
    pool, weights = (np.arange(len(rows)), np.ones(len(rows))) if pools is None else pools
    own, clearances = (
        rows[np.diff(pool, prepend=-1) > 0],
        totals(pool, weights * lengths * is_free, 0),
    )
    if isinstance(A, SparseRows) and (ball.support is None or ball.support.is_box):
        moved = seen_by(chance.rows.reference, rows, values, samples)
        moved = moved + ball.paths(A, rows, samples).moves(np.where(is_free, 0.0, lengths))
        points = pooled(pool, weights, moved)
    else:
        points = np.zeros((len(own), values.shape[1]))
        for part in chunks(len(rows), PATH_WIDTH):
            moved, hemmed = values[samples[part]], np.flatnonzero(~is_free[part])
            if len(hemmed):
                pairs = part.start + hemmed
                moved[hemmed] += ball.paths(A, rows[pairs], samples[pairs]).moves(lengths[pairs])
            firsts = np.flatnonzero(np.diff(pool[part], prepend=-1))
            points[pool[part][firsts]] += np.add.reduceat(moved * weights[part, None], firsts)
    slacks = sample_rows.slacks(own, points)
    if len(cleared := np.flatnonzero(clearances)):
        norms = sample_rows.norms(own[cleared]).affine(clearances[cleared] / chance.unit)
        slacks -= norms.summed(cleared, len(own))
    return slacks


@dataclass(frozen=True, eq=False)
class Moves:
    """For each pair of a row and a sample."""

    lengths: Floats
    costs: Floats  # As distances, per unit of the price.
    gains: Floats  # The row's rise, less what the move costs.


class Adversary:
    """Moves a sample by ℓ at a cost of `N_k ν s (ℓ / s)**p`, where s is the tail's shift.

    The price ν is a column of the model. Moves are capped in stages, short ones first: those give
    cuts that are well scaled, and at p = 1 free of the support.
    """

    def __init__(self, sample_rows: SampleRows, row_norms: Floats, risk: float, price: int) -> None:
        chance = self._chance = sample_rows.chance
        self._sample_rows, self._row_norms, self._column = sample_rows, row_norms, price
        self.shift, self.price = chance.ball.tail_shift(risk), 1.0
        self._stage, self._was_capped = 0, False
        self._untied = (chance.rows.term_counts > 0) & (row_norms > 0) & (chance.ball.p == 1)
        self._floors = np.zeros(chance.size)  # Below these prices, a move would never end.
        if chance.ball.p == 1 and len(rows := np.flatnonzero((row_norms > 0) & ~self._untied)):
            self._floors[rows] = chance.ball.escape_rates(chance.rows.fixed[rows]) / row_norms[rows]
        sample_rows.model.lower[price] = self._floors.max()

    def guess(self, A: Floats) -> None:
        """Take the price that these rows would have without a support."""
        live, ball = self._row_norms > 0, self._chance.ball
        steepest = float((ball.norms(A)[live] / self._row_norms[live]).max())
        self.price = max(steepest * (1 + CUT_TOL) / min(ball.p, 1e3), CUT_TOL)

    def read(self, x: Floats, A: Floats) -> bool:
        """Take the price from x. Returns whether rows were added to keep it high enough."""
        self.price, self._was_capped = x[self._column] * (1 + CUT_TOL) + CUT_TOL / 100, False
        chance, model = self._chance, self._sample_rows.model
        if chance.ball.p > 1 or chance.rows.are_constant:
            return False
        steep = np.flatnonzero(chance.ball.norms(A) > self.price * self._row_norms)
        steep = steep[(self._row_norms[steep] > 0) & (chance.rows.term_counts[steep] > 0)]
        if not len(steep):
            return False
        self._floors[steep] = chance.ball.escape_rates(A[steep]) / self._row_norms[steep]
        if len(rows := steep[self._untied[steep] & (self._floors[steep] > self.price)]):
            self._untied[rows] = False
            with model.persistent():
                norms = Multipliers(self._sample_rows, rows).norms()
            ratios = Affine.of(norms, 1 / self._sample_rows.row_norms(self._row_norms)[rows])
            model.require(Affine.of(np.full(len(rows), self._column)) - ratios)
        return bool(len(rows))

    def go_further(self) -> bool:
        """Lift the cap on moves, if it has held any back since the price was read."""
        is_due = self._was_capped and self._stage < (1 if self._chance.ball.p == 1 else _STAGES)
        self._stage, self._was_capped = self._stage + is_due, False
        return is_due

    def most_gains(self, A: Floats) -> Floats:
        """For each row, a bound on the gain of any sample."""
        norms = self._chance.ball.norms(A) * (self._row_norms > 0)
        wanted = self._free_lengths(norms, slice(None))
        lengths = np.minimum(wanted, self._cap)
        self._was_capped |= bool((lengths < wanted).any())
        return np.asarray(lengths * norms - self.price * self._row_norms * self._costs(lengths))

    def moves(self, A: Floats, rows: Ints, samples: Ints) -> Moves:
        ball = self._chance.ball
        norms, rooms = ball.norms(A)[rows], ball.support_margins[samples]
        wanted = self._free_lengths(norms, rows)
        is_cautious = ball.p == 1 and self._stage == 0
        lengths = np.minimum(wanted, np.minimum(rooms, self._cap) if is_cautious else self._cap)
        rises, hemmed = lengths * norms, np.flatnonzero(lengths > rooms)
        for part in (hemmed[span] for span in chunks(len(hemmed), PATH_WIDTH)):
            paths, own = ball.paths(A, rows[part], samples[part]), rows[part]
            if ball.p < math.inf:
                prices = (
                    np.maximum(self.price, self._floors[own] * (1 + 1e-9)) * self._row_norms[own]
                )
                wanted[part] = paths.best(prices * self.shift ** (1 - ball.p), ball.p)
                lengths[part] = np.minimum(wanted[part], self._cap)
            rises[part] = paths.rises(lengths[part])
        self._was_capped |= bool((lengths < wanted).any())
        costs = self._costs(lengths)
        return Moves(lengths, costs, rises - self.price * self._row_norms[rows] * costs)

    def slacks(self, A: Floats, rows: Ints, samples: Ints, pools: Pools) -> Affine:
        """As `moved_slacks`, with the cost of the moves given back."""
        moves, sample_rows = self.moves(A, rows, samples), self._sample_rows
        refunds = totals(
            pools[0], pools[1] * moves.costs * sample_rows.row_norms(self._row_norms)[rows], 0
        )
        slacks = moved_slacks(sample_rows, A, rows, samples, moves.lengths, pools)
        return slacks + Affine.of(np.full(len(slacks), self._column), refunds / self._chance.unit)

    @property
    def _cap(self) -> float:
        ball = self._chance.ball
        if ball.p == 1:
            return (ball.diameter + self.shift) * (_FARTHEST if self._stage else 1)
        return float(self.shift * _COST_GROWTH ** ((self._stage + 1) / ball.p))

    def _free_lengths(self, norms: Floats, rows: Ints | slice) -> Floats:
        p, prices = self._chance.ball.p, np.maximum(self.price * self._row_norms[rows], 1e-300)
        if p == 1:
            return np.where(norms > prices, np.inf, 0.0)
        if p == math.inf:
            return np.full(len(norms), self.shift)
        with np.errstate(over="ignore"):
            return self.shift * (norms / (p * prices)) ** (1 / (p - 1))

    def _costs(self, lengths: Floats) -> Floats:
        p = self._chance.ball.p
        return 0 * lengths if p == math.inf else self.shift * (lengths / self.shift) ** p
