"""`AggregatedCVaR` on a support: each sample at the worst point that it can reach, by cuts.

Rows at the means of the samples themselves would ignore the support. Given clearances, a sample
moves by its own. Otherwise the `Adversary` prices the moves, ν is that price, and the model is the
exact worst-case CVaR (the dual of Mohajerin Esfahani and Kuhn).
"""

import math
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.formulations.adversary import CUT_TOL, Adversary, Groups, moved_slacks
from ccopt.formulations.aggregated_cvar import AggregatedCVaR, PreviousOptimum
from ccopt.formulations.aggregated_rows import Cutoff, cvar_terms
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.multipliers import priced_slacks
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.sparse_rows import row_products
from ccopt.program.affine import Affine, spans, totals


class SupportCVaR(AggregatedCVaR):
    """It first converges with the samples unmoved, which is a cheap relaxation."""

    _adversary: Adversary | None = None
    _is_unmoved = True  # Whether no sample has been moved yet.
    _cut_groups = 0  # Later groups have no row yet.

    def resume(self, previous: PreviousOptimum) -> bool:
        return False  # Its rows were at other samples' worst points.

    def seed(
        self, x: Floats, count: int, margin: float = 0.02, *, is_earlier: bool = False
    ) -> None:
        if self._adversary is not None:
            self._adversary.guess(self.sample_rows.at(x)[0])
        self._is_unmoved = False
        super().seed(x, count, margin, is_earlier=is_earlier)

    def carry(self, x: Floats, count: int, previous: PreviousOptimum | None) -> None:
        self._is_unmoved = False
        super().carry(x, count, previous)

    def separate(self, x: Floats) -> bool:
        if (adversary := self._adversary) is None:
            self._is_unmoved = False
            return super().separate(x)
        if self._is_unmoved and super().separate(x):  # Samples that stay put give a relaxation.
            return True
        added, self._is_unmoved = adversary.read(x, self.sample_rows.at(x)[0]), False
        while not (added := super().separate(x) or added) and adversary.raise_cap():
            pass
        return added

    def complete(self) -> None:
        kept = np.flatnonzero(self._group)
        samples, rows = np.repeat(kept, len(self._live)), np.tile(self._live, len(kept))
        groups, chance = self._disaggregate(samples), self._chance
        shift = chance.ball.tail_shift(1 / self._masses[1]) / chance.unit
        slacks = priced_slacks(self.sample_rows, rows, samples, self._norm, self._row_norms, shift)
        self._require_slacks(groups, rows, slacks)

    def distances(self, x: Floats) -> Floats:
        """Rows that hold on the whole support are left out."""
        A, b = self._rows_at(x)
        ball, magnitudes = self._chance.ball, self._chance.magnitudes[self._live]
        always_holds = (
            ball.highest(A[:, : ball.samples.dimension]) <= b + VIOLATION_TOL * magnitudes
        )
        level = x[self._level] * self._chance.unit
        return self._least(A, np.where(always_holds, np.inf, b), 2 * level, bounded=True)[0]

    @property
    def _are_rows_final(self) -> bool:
        return self._is_unmoved

    def _prepare_norms(self) -> Mask:
        terms, chance = self._terms, self._chance
        if terms.clearances is not None:
            return super()._prepare_norms()
        risk = 1 / terms.prices.sum()
        self._adversary = Adversary(self.sample_rows, terms.row_norms, risk, self._norm)
        self._tolerance = max(self._tolerance, CUT_TOL * terms.premium)
        return np.zeros(chance.size, dtype=bool)

    def _rows_at(self, x: Floats) -> tuple[Floats, Floats]:
        self._A = self.sample_rows.at(x)[0]
        return super()._rows_at(x)

    def _distances(self, A: Floats, b: Floats, level: float) -> tuple[Floats, Ints]:
        is_seed = level == np.inf and not self._blocks  # That can be rough.
        if self._is_unmoved or is_seed:
            return super()._distances(A, b, level)
        return self._least(A, b, level)

    def _least(
        self, A: Floats, b: Floats, level: float, *, bounded: bool = False
    ) -> tuple[Floats, Ints]:
        """Unless `bounded`, distances beyond the level may come out infinite."""
        row_norms, count = self._terms.row_norms[self._live], len(self._values)
        slacks = self.sample_rows.least_slacks(A, b, self._terms.clearances)
        if self._adversary is not None:
            gains = self._adversary.most_gains(self._A)[self._live]
            slacks = np.maximum(slacks - gains, b - self._chance.ball.highest(A))
        near = np.flatnonzero(slacks < (np.inf if bounded else level * row_norms))
        distances, nearest = np.full(count, np.inf), np.zeros(count, dtype=np.intp)
        if not len(near):
            return distances, nearest
        bias = self._tie_breaks(len(near))
        for part in chunks(count, len(near)):
            block = (b[near] - self._values[part] @ A[near].T) / row_norms[near]
            if self._adversary is None:  # Lower bounds, where a move is obstructed.
                is_obstructed = self._values[part, -1] > self._chance.ball.support_margins[part]
                is_bound = (block < level) & is_obstructed[:, None]
            else:
                most = gains[near] / row_norms[near]
                is_bound = (block - most < np.minimum(block.min(axis=1), level)[:, None]) & (
                    most > 0
                )
            places, own = np.nonzero(is_bound)
            block[places, own] = self._pair_distances(A, b, part.start + places, near[own])
            best = (block + bias).argmin(axis=1)
            distances[part], nearest[part] = block[np.arange(len(best)), best], near[best]
        return distances, nearest

    def _pair_distances(self, A: Floats, b: Floats, samples: Ints, live: Ints) -> Floats:
        """The distance of each pair, with its sample at its worst point."""
        terms, ball, rows = self._terms, self._chance.ball, self._live[live]
        if self._adversary is None:
            lengths = self._values[samples, -1]
            gains = ball.rises(self._A, rows, samples, lengths)
            gains -= terms.credit * lengths * terms.row_norms[rows]
        else:
            gains = self._adversary.moves(self._A, rows, samples).gains
        lhs = row_products(self._A[rows], ball.samples.values, samples)
        return (b[live] - lhs - gains) / terms.row_norms[rows]

    def _add_rows(
        self, chosen: Ints, A: Floats, b: Floats, cutoff: Cutoff, *, only_worst: bool
    ) -> bool:
        if self._is_unmoved:
            return super()._add_rows(chosen, A, b, cutoff, only_worst=only_worst)
        chosen, groups, firsts = self._members(chosen)
        weights = self._terms.prices[chosen] / self._masses[self._group[chosen]]
        starts = np.append(firsts, len(chosen))
        # Moves only bring rows nearer, so the cutoff at the unmoved mean bounds the true one.
        dimension, row_norms = self._chance.samples.dimension, self._terms.row_norms[self._live]
        means = np.add.reduceat(self._values[chosen] * weights[:, None], firsts)
        bounds = (b - means @ A.T) / row_norms
        unmoved = (b - means[:, :dimension] @ A[:, :dimension].T) / row_norms
        if self._adversary is not None:
            bounds -= self._adversary.most_gains(self._A)[self._live] / row_norms
        else:
            unmoved += self._terms.credit * means[:, -1:]
        distances = np.full(bounds.shape, np.inf)
        places, own = np.nonzero(
            bounds <= cutoff(groups, unmoved.min(axis=1))[:, None] + self._tolerance
        )
        pairs, members = spans(starts, places)
        found = self._pair_distances(A, b, chosen[members], own[pairs])
        distances[places, own] = totals(pairs, weights[members] * found, len(places))
        tolerance = self._tolerance / self._masses[1] / 2 if only_worst else 0.0
        depths = cutoff(groups, distances.min(axis=1))[:, None] - distances
        is_new = groups >= self._cut_groups
        self._cut_groups = len(self._excesses)
        places, own = np.nonzero(
            self._wanted(groups, depths - tolerance * ~is_new[:, None], only_worst)
        )
        if not len(own):
            return False
        rows = self._live[own]
        pairs, members = spans(starts, places)
        cuts = self._cuts(rows[pairs], chosen[members], (pairs, weights[members]))
        self._require_slacks(groups[places], rows, cuts)
        return True

    def _cuts(self, rows: Ints, samples: Ints, groups: Groups) -> Affine:
        if self._adversary is not None:
            return self._adversary.slacks(self._A, rows, samples, groups)
        assert self._terms.clearances is not None
        lengths = self._terms.clearances[samples]
        credits = totals(groups[0], groups[1] * lengths * self._row_norms[rows], 0) * (
            self._terms.credit / self._chance.unit
        )
        return moved_slacks(self.sample_rows, self._A, rows, samples, lengths, groups) + credits


class RowCVaRs:
    """Each row's own worst-case CVaR on a support, added once a simple bound on it fails."""

    def __init__(self, sample_rows: SampleRows, risk: float, rows: Ints) -> None:
        self._sample_rows, self._risk, self._waiting = sample_rows, risk, rows
        self._parts: list[SupportCVaR] = []

    def separate(self, x: Floats) -> bool:
        added = sum(part.separate(x) for part in self._parts) > 0
        chance, ball, rows = self._sample_rows.chance, self._sample_rows.chance.ball, self._waiting
        A, b = (part[rows] for part in self._sample_rows.at(x))
        most = np.minimum(ball.row_cvars(A, self._risk), ball.highest(A))
        fails = most > b + VIOLATION_TOL * chance.magnitudes[rows]
        for part in map(self._alone, rows[fails]):
            part.seed(x, math.ceil(self._risk * ball.samples.count))
            self._parts.append(part)
        self._waiting = rows[~fails]
        return added or bool(fails.any())

    def complete(self) -> None:
        for row in self._waiting:
            self._alone(row).complete()

    def _alone(self, row: int) -> SupportCVaR:
        chance = self._sample_rows.chance
        row_norms = (np.arange(chance.size) == row) * chance.magnitudes / chance.unit
        terms = replace(cvar_terms(chance, self._risk), row_norms=row_norms)
        return SupportCVaR(self._sample_rows, terms)
