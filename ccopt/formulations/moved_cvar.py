"""`PooledCVaR` with each sample at the worst point that it can reach, by cuts.

That takes in a support, which rows at the means of the samples themselves would ignore. Given
clearances, a sample moves by its own. Otherwise the `Adversary` prices the moves, ν is that price,
and the model is the exact worst-case CVaR.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.formulations.adversary import CUT_TOL, Adversary, moved_slacks
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.multipliers import priced_slacks
from ccopt.formulations.pooled_cvar import Depth, PooledCVaR, Settled, cvar_terms
from ccopt.formulations.sample_rows import SampleRows
from ccopt.program.affine import Affine, spans

_SEEDED = 1.0  # How far beyond the free ones' level true distances are computed, in units.


class MovedCVaR(PooledCVaR):
    _adversary: Adversary | None = None

    def resume(self, settled: Settled) -> bool:
        return False  # Its rows were at other samples' worst points.

    def separate(self, x: Floats) -> bool:
        if (adversary := self._adversary) is None:
            return super().separate(x)
        added = adversary.read(x, self.sample_rows.at(x)[0])
        while not (added := super().separate(x) or added) and adversary.go_further():
            pass
        return added

    def complete(self) -> None:
        kept = np.flatnonzero(self._group)
        samples, rows = np.repeat(kept, len(self._live)), np.tile(self._live, len(kept))
        groups, chance = self._relieve_each(samples), self._chance
        shift = chance.ball.tail_shift(1 / self._masses[1]) / chance.unit
        slacks = priced_slacks(self.sample_rows, rows, samples, self._norm, self._row_norms, shift)
        self._require_slacks(groups, rows, slacks)

    def distances(self, x: Floats) -> Floats:
        """Rows that hold on the whole support are left out."""
        A, b = self._rows_at(x)
        ball, magnitudes = self._chance.ball, self._chance.magnitudes[self._live]
        is_whole = ball.highest(A[:, : ball.samples.dimension]) <= b + VIOLATION_TOL * magnitudes
        level = x[self._level] * self._chance.unit
        return self._least(A, np.where(is_whole, np.inf, b), 2 * level, bounded=True)[0]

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
        if level == np.inf and not self._terms.is_mean:  # For a seed, which can be rough.
            return super()._distances(A, b, level)
        return self._least(A, b, level)

    def _least(
        self, A: Floats, b: Floats, level: float, *, bounded: bool = False
    ) -> tuple[Floats, Ints]:
        """Unless `bounded`, distances beyond the level may come out infinite."""
        row_norms, count = self._terms.row_norms[self._live], len(self._values)
        slacks = self.sample_rows.least_slacks(A, b, self._terms.clearances)
        if self._adversary is not None:
            slacks -= self._adversary.most_gains(self._A)[self._live]
            slacks = np.maximum(slacks, b - self._chance.ball.highest(A))
        near = np.flatnonzero(slacks < (np.inf if bounded else level * row_norms))
        distances, nearest = np.full(count, np.inf), np.zeros(count, dtype=np.intp)
        bias = np.linspace(0, VIOLATION_TOL * self._chance.unit / 4, len(near))
        for part in chunks(count if len(near) else 0, len(near)):
            samples = np.arange(part.start, part.stop)
            block = self._block(A, b, samples, near, level, least_only=True) + bias
            best = block.argmin(axis=1)
            distances[part], nearest[part] = block[samples - part.start, best], near[best]
        return distances, nearest

    def _block(
        self, A: Floats, b: Floats, samples: Ints, live: Ints, level: float, *, least_only: bool
    ) -> Floats:
        """Samples by those live rows: distances below the level, and bounds on the others."""
        terms, ball, rows = self._terms, self._chance.ball, self._live[live]
        row_norms = terms.row_norms[rows]
        block = (b[live] - self._values[samples] @ A[live].T) / row_norms
        if terms.clearances is not None:  # So far every move is free, which few are not.
            lengths = terms.clearances[samples]
            places, own = np.nonzero((block < level) & (lengths > ball.rooms[samples])[:, None])
            if len(own):
                rises = ball.rises(self._A, rows[own], samples[places], lengths[places])
                saved = lengths[places] * ball.norms(self._A[rows])[own] - rises
                block[places, own] += saved / row_norms[own]
            return block
        assert self._adversary is not None
        most = self._adversary.most_gains(self._A)[rows] / row_norms
        limits = np.minimum(block.min(axis=1, keepdims=True), level) if least_only else level
        places, own = np.nonzero((block - most < limits) & (most > 0))
        gains = self._adversary.moves(self._A, rows[own], samples[places]).gains
        block[places, own] -= gains / row_norms[own]
        return block

    def _add_rows(self, chosen: Ints, A: Floats, b: Floats, depth: Depth, *, thin: bool) -> bool:
        chosen, groups, firsts = self._members(chosen)
        weights = self._terms.prices[chosen] / self._masses[self._group[chosen]]
        starts = np.append(firsts, len(chosen))
        pools = csr_array((weights, np.arange(len(chosen)), starts))
        # Moves only bring rows nearer, so a row that is deep at the samples' mean stays wanted.
        means = pools @ self._values[chosen]
        distances = (b - means @ A.T) / self._terms.row_norms[self._live]
        limits = depth(groups, distances.min(axis=1))[:, None]
        bounds = distances
        if self._adversary is not None:
            bounds = (
                bounds
                - (self._adversary.most_gains(self._A) / np.maximum(self._terms.row_norms, 1e-300))[
                    self._live
                ]
            )
        near = np.flatnonzero(
            (bounds <= limits + _SEEDED * self._chance.unit * (not thin)).any(axis=0)
        )
        if not len(near):
            return False
        blocks = (
            self._block(A, b, chosen[part], near, np.inf, least_only=False)
            for part in chunks(len(chosen), len(near))
        )
        distances = pools @ np.vstack(list(blocks))
        tolerance = self._tolerance / self._masses[1] / 2 if thin else 0.0
        depths = depth(groups, distances.min(axis=1))[:, None] - distances
        is_new = ~np.isin(groups, [g for _, own, _ in self._blocks for g in own.tolist()])
        places, own = np.nonzero(self._wanted(groups, depths - tolerance * ~is_new[:, None], thin))
        if not len(own):
            return False
        rows = self._live[near[own]]
        pairs, members = spans(starts, places)
        pools = csr_array((weights[members], (pairs, np.arange(len(pairs)))))
        self._require_slacks(groups[places], rows, self._cuts(rows[pairs], chosen[members], pools))
        return True

    def _cuts(self, rows: Ints, samples: Ints, pools: csr_array) -> Affine:
        if self._adversary is not None:
            return self._adversary.slacks(self._A, rows, samples, pools)
        assert self._terms.clearances is not None
        lengths = self._terms.clearances[samples]
        credits = pools @ (self._terms.credit * lengths * self._row_norms[rows]) / self._chance.unit
        return moved_slacks(self.sample_rows, self._A, rows, samples, lengths, pools) + credits


class RowCVaRs:
    """Each row's own worst-case CVaR on a support, from when it would fail without the support."""

    def __init__(self, sample_rows: SampleRows, risk: float, rows: Ints) -> None:
        self._sample_rows, self._risk, self._waiting = sample_rows, risk, rows
        self._parts: list[MovedCVaR] = []

    def separate(self, x: Floats) -> bool:
        added = sum(part.separate(x) for part in self._parts) > 0
        chance, ball, rows = self._sample_rows.chance, self._sample_rows.chance.ball, self._waiting
        A, b = (part[rows] for part in self._sample_rows.at(x))
        means = [
            -tail.masses @ tail.distances / self._risk for tail in ball.row_tails(A, self._risk)
        ]
        most = np.minimum(means + ball.tail_shift(self._risk) * ball.norms(A), ball.highest(A))
        fails = most > b + VIOLATION_TOL * chance.magnitudes[rows]
        for part in map(self._alone, rows[fails]):
            part.seed(x, math.ceil(self._risk * ball.samples.count))
            self._parts.append(part)
        self._waiting = rows[~fails]
        return added or bool(fails.any())

    def complete(self) -> None:
        for row in self._waiting:
            self._alone(row).complete()

    def _alone(self, row: int) -> MovedCVaR:
        chance = self._sample_rows.chance
        row_norms = (np.arange(chance.size) == row) * chance.magnitudes / chance.unit
        terms = replace(cvar_terms(chance, self._risk), row_norms=row_norms)
        return MovedCVaR(self._sample_rows, terms)
