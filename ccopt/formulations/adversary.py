"""The worst case's inner problem on a support: where it moves each sample, and the cuts from that.

A row holds at the worst point that a sample can reach iff it holds at every one, so each point
gives a valid cut, and so does a mean of points. A move that the support cannot obstruct enters as
its length times the row's norm, which is exact for every decision at once. `multipliers` writes the
same constraint in full, by duality.
"""

import math
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.formulations.multipliers import Multipliers
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.ambiguity import PATH_WIDTH
from ccopt.geometry.sparse_rows import SparseRows, group_sums, masked_points
from ccopt.program.affine import Affine, totals

# The share of the premium by which cuts may fall short. Under the 2-norm they never become exact.
CUT_TOL = 1e-7
_LONGEST_MOVE = 1e4  # Of a move at p = 1, in diameters of the samples.
_COST_GROWTH, _STAGES = 16.0, 8  # At p > 1, each stage allows a move that costs this much more.

# The group of each pair, in increasing order, and its weight there. A group's weights add up to 1.
Groups = tuple[Ints, Floats]


def moved_slacks(
    sample_rows: SampleRows,
    A: Floats,
    rows: Ints,
    samples: Ints,
    lengths: Floats,
    groups: Groups | None = None,
) -> Affine:
    """For each group of pairs on one row, its mean slack once the samples have moved that far.

    Args:
        A: The rows that the moves are chosen for.
        groups: By default, each pair is alone.
    """
    chance, ball = sample_rows.chance, sample_rows.chance.ball
    values, is_free = ball.samples.values, lengths <= ball.support_margins[samples]
    group, weights = (np.arange(len(rows)), np.ones(len(rows))) if groups is None else groups
    own = rows[np.diff(group, prepend=-1) > 0]
    clearances = totals(group, weights * lengths * is_free, 0)
    if isinstance(A, SparseRows) and (ball.support is None or ball.support.is_box):
        moved = masked_points(chance.rows.reference, rows, values, samples)
        moved = moved + ball.paths(A, rows, samples).moves(np.where(is_free, 0.0, lengths))
        points = group_sums(group, weights, moved)
    else:
        points = np.zeros((len(own), values.shape[1]))
        for part in chunks(len(rows), PATH_WIDTH):
            moved, obstructed = values[samples[part]], np.flatnonzero(~is_free[part])
            if len(obstructed):
                pairs = part.start + obstructed
                moved[obstructed] += ball.paths(A, rows[pairs], samples[pairs]).moves(
                    lengths[pairs]
                )
            firsts = np.flatnonzero(np.diff(group[part], prepend=-1))
            points[group[part][firsts]] += np.add.reduceat(moved * weights[part, None], firsts)
    slacks = sample_rows.slacks(own, points)
    if len(moving := np.flatnonzero(clearances)):
        norms = sample_rows.norms(own[moving]).affine(clearances[moving] / chance.unit)
        slacks -= norms.summed(moving, len(own))
    return slacks


@dataclass(frozen=True, eq=False)
class Moves:
    """The most profitable move for each pair of a row and a sample."""

    lengths: Floats
    costs: Floats  # As distances, per unit of the price.
    gains: Floats  # The row's rise, less what the move costs.


class Adversary:
    """Moves a sample by ℓ at a cost of `N_k ν s (ℓ / s)**p`, where s is the premium.

    The price ν, the multiplier of the ball's transport budget, is a column of the model. Moves are
    capped in stages, short ones first: those give cuts that are well scaled, and at p = 1
    unobstructed.
    """

    def __init__(self, sample_rows: SampleRows, row_norms: Floats, risk: float, price: int) -> None:
        chance = self._chance = sample_rows.chance
        self._sample_rows, self._row_norms, self._column = sample_rows, row_norms, price
        self.shift, self.price = chance.ball.tail_shift(risk), 1.0
        self._stage, self._was_capped = 0, False
        self._is_unlinked = (chance.rows.term_counts > 0) & (row_norms > 0) & (chance.ball.p == 1)
        self._least_prices = np.zeros(chance.size)  # Below these, a move would be unbounded.
        if chance.ball.p == 1 and len(rows := np.flatnonzero((row_norms > 0) & ~self._is_unlinked)):
            self._least_prices[rows] = (
                chance.ball.escape_rates(chance.rows.fixed[rows]) / row_norms[rows]
            )
        sample_rows.model.lower[price] = self._least_prices.max()

    def guess(self, A: Floats) -> None:
        """Take the price that these rows would have without a support."""
        live, ball = self._row_norms > 0, self._chance.ball
        steepest = float((ball.norms(A)[live] / self._row_norms[live]).max())
        self.price = max(steepest * (1 + CUT_TOL) / min(ball.p, 1e3), CUT_TOL)

    def read(self, x: Floats, A: Floats) -> bool:
        """Take the price from x. Returns whether rows were added to keep it high enough.

        At p = 1 the price must be at least each row's rate of rise in the support's recession cone.
        """
        self.price, self._was_capped = x[self._column] * (1 + CUT_TOL) + CUT_TOL / 100, False
        chance, model = self._chance, self._sample_rows.model
        if chance.ball.p > 1 or chance.rows.are_constant:
            return False
        steep = np.flatnonzero(chance.ball.norms(A) > self.price * self._row_norms)
        steep = steep[(self._row_norms[steep] > 0) & (chance.rows.term_counts[steep] > 0)]
        if not len(steep):
            return False
        self._least_prices[steep] = chance.ball.escape_rates(A[steep]) / self._row_norms[steep]
        if len(rows := steep[self._is_unlinked[steep] & (self._least_prices[steep] > self.price)]):
            self._is_unlinked[rows] = False
            with model.persistent():
                norms = Multipliers(self._sample_rows, rows).norms()
            ratios = Affine.of(norms, 1 / self._sample_rows.row_norms(self._row_norms)[rows])
            model.require(Affine.of(np.full(len(rows), self._column)) - ratios)
        return bool(len(rows))

    def raise_cap(self) -> bool:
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
        norms, margins = ball.norms(A)[rows], ball.support_margins[samples]
        wanted = self._free_lengths(norms, rows)
        is_first_stage = ball.p == 1 and self._stage == 0
        lengths = np.minimum(
            wanted, np.minimum(margins, self._cap) if is_first_stage else self._cap
        )
        rises, obstructed = lengths * norms, np.flatnonzero(lengths > margins)
        for part in (obstructed[span] for span in chunks(len(obstructed), PATH_WIDTH)):
            paths, own = ball.paths(A, rows[part], samples[part]), rows[part]
            if ball.p < math.inf:
                prices = (
                    np.maximum(self.price, self._least_prices[own] * (1 + 1e-9))
                    * self._row_norms[own]
                )
                wanted[part] = paths.optimal_lengths(prices * self.shift ** (1 - ball.p), ball.p)
                lengths[part] = np.minimum(wanted[part], self._cap)
            rises[part] = paths.rises(lengths[part])
        self._was_capped |= bool((lengths < wanted).any())
        costs = self._costs(lengths)
        return Moves(lengths, costs, rises - self.price * self._row_norms[rows] * costs)

    def slacks(self, A: Floats, rows: Ints, samples: Ints, groups: Groups) -> Affine:
        """As `moved_slacks`, with the cost of the moves given back."""
        moves, sample_rows = self.moves(A, rows, samples), self._sample_rows
        costs = totals(
            groups[0], groups[1] * moves.costs * sample_rows.row_norms(self._row_norms)[rows], 0
        )
        slacks = moved_slacks(sample_rows, A, rows, samples, moves.lengths, groups)
        return slacks + Affine.of(np.full(len(slacks), self._column), costs / self._chance.unit)

    @property
    def _cap(self) -> float:
        ball = self._chance.ball
        if ball.p == 1:
            return (ball.diameter + self.shift) * (_LONGEST_MOVE if self._stage else 1)
        return float(self.shift * _COST_GROWTH ** ((self._stage + 1) / ball.p))

    def _free_lengths(self, norms: Floats, rows: Ints | slice) -> Floats:
        """The most profitable moves if there were no support and no cap."""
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
