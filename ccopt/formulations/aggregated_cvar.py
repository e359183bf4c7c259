"""Warm starts for `AggregatedRows`: from a point, or from the groups and basis of an optimum.

A start only saves rounds. Whatever it leaves out, `separate` adds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.data.samples import Samples
from ccopt.formulations.aggregated_rows import AggregatedRows, CVaRTerms
from ccopt.formulations.partition_tree import pruned
from ccopt.formulations.quantiles import require_quantiles
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.sparse_rows import row_products
from ccopt.solvers.working_model import RowBlock

_MARGIN = 0.02  # A seeded sample gets the rows that are this many units from being its nearest.
_MANY_BINDING = 256  # With this many binding rows, samples are seeded row by row.
_BLOCKING = 2  # Samples beyond the tail, for each row that was binding.
_SPARE_EXCESSES = 8  # With screening, this many beyond the tail start free.


@dataclass(frozen=True, eq=False)
class PreviousOptimum:
    """An `AggregatedCVaR` at the optimum of an earlier solve on the same sample rows."""

    cvar: "AggregatedCVaR"
    x: Floats
    basic: Mask  # By column.
    tight: dict[RowBlock, Mask]  # The rows that are not basic.

    def leaves(self, samples: Samples) -> Ints | None:
        """The group that each of these samples was in, or 0. None if most of them are new."""
        earlier = self.cvar
        if samples is earlier._chance.samples:
            return earlier._group
        places = samples.places_in(earlier._chance.samples)
        return (
            np.where(places >= 0, earlier._group[places], 0)
            if np.mean(places >= 0) >= 1 / 2
            else None
        )

    def binding(self, blocks: Sequence[tuple[Any, ...]], column: int = 1) -> Ints:
        """Of blocks that are listed with labels for their rows, the labels of the tight rows."""
        labels = [listed[column][self.tight[listed[0]]] for listed in blocks if len(listed[0])]
        return np.concatenate([np.zeros(0, dtype=np.intp), *labels])


class AggregatedCVaR(AggregatedRows):
    """Start it by one of `begin`, `seed`, `carry` and `resume`, or else `complete` it."""

    def __init__(
        self,
        sample_rows: SampleRows,
        terms: CVaRTerms,
        *,
        elastic: bool = False,
        looseness: float = 0.0,
    ) -> None:
        super().__init__(sample_rows, terms, elastic=elastic, looseness=looseness)
        chance = self._chance
        self._spare = 12 + int(chance.rows.term_counts.max())  # Samples to seed beyond the tail.
        is_plain = chance.ball.support is None and not (terms.is_mean or elastic)
        self._has_quantiles = is_plain and chance.rows.are_constant
        self._quantiles: RowBlock | None = None

    def begin(self) -> None:
        """Start with every row at the mean of the samples, which bounds the model."""
        if self._has_quantiles and self._chance.size > 1:
            return self._start_from_quantiles(np.zeros(0))
        mean = self._terms.prices @ self._values / self._masses[1]
        self._pairs.update((self._chance.size + self._live).tolist())
        self._require(np.ones_like(self._live), self._live, mean[None], 0 * self._live)

    def seed(
        self, x: Floats, count: int, margin: float = _MARGIN, *, is_earlier: bool = False
    ) -> None:
        """Start with the `count` kept samples that are nearest to failure at x.

        Each gets the rows within `margin` units of its nearest. If x `is_earlier`, it is judged
        by the limits of the last solve, for which it was chosen.
        """
        A, b = self._rows_at(x)
        b = b - is_earlier * self.sample_rows.rhs_change[self._live]
        distances, nearest = self._distances(A, b, np.inf)
        kept = np.flatnonzero(self._group)
        if self._screening is not None:
            tail = kept[np.argsort(distances[kept], kind="stable")[: count + _SPARE_EXCESSES]]
            level = distances[tail[-1]]
            self._model.free(self._excesses[self._group[tail]])
            self._add_screened(
                A,
                b,
                np.minimum(distances[kept], level) + margin * self._chance.unit,
                only_worst=False,
            )
            return
        if self._seed_by_rows(A, b, distances, count):
            return
        size = min(count + self._spare, len(kept))
        if self._terms.is_mean:  # In doubt are the samples whose two worst rows nearly tie.
            each = (b - self._values @ A.T) / self._terms.row_norms[self._live]
            distances = distances - np.partition(each, min(1, len(b) - 1))[:, min(1, len(b) - 1)]
            margin = 1.0
        chosen = kept[np.argpartition(distances[kept], size - 1)[:size]]
        chosen = chosen[np.argsort(distances[chosen], kind="stable")]

        def cutoff(_: Ints, least: Floats) -> Floats:
            return least + margin * self._chance.unit

        singles = self._most_singles(chosen, A, b, cutoff)
        if singles < size:  # Then those about the level are worth it most.
            chosen = chosen[: count + singles // 2]
        is_grouped = np.arange(len(chosen)) < len(chosen) - singles
        self._split(chosen, np.where(is_grouped, nearest[chosen], -1))
        self._add_rows(chosen, A, b, cutoff, only_worst=False)
        self._bound_norms(A[:, : self._chance.samples.dimension], 0.0)

    def carry(self, x: Floats, count: int, previous: PreviousOptimum | None) -> None:
        """Start as `seed` does, and from the groups and basis of an optimum at other prices."""
        chance = self._chance
        leaves = None if previous is None else previous.leaves(chance.samples)
        if previous is None or leaves is None or self._screening is not None:
            return self.seed(x, count)
        earlier, (A, b) = previous.cvar, self._rows_at(x)
        groups, rows = (previous.binding(earlier._blocks, column) for column in (1, 2))
        matters = previous.x[earlier._excesses] > 0
        matters[groups], matters[0] = True, False
        distances, nearest = self._distances(A, b, np.inf)
        if self._seed_by_rows(A, b, distances, count):
            return None
        kept = np.flatnonzero(self._group)
        order = kept[np.argsort(distances[kept], kind="stable")]
        kinds = np.where(matters[leaves], leaves, len(matters) + nearest)
        is_chosen, binding = matters[leaves], np.flatnonzero(np.isin(self._live, rows))
        reaches = self._blocking_distances(A, b, binding, order[count:])
        near_level = order[max(count - self._spare, 0) : count + self._spare]
        kinds[reaches > -np.inf] = kinds[near_level] = -1
        is_chosen[order[:count]] = True
        chosen = kept[(is_chosen | (kinds < 0))[kept]]
        self._split(chosen, kinds[chosen])
        members = self._representatives()

        def cutoff(groups: Ints, least: Floats) -> Floats:
            return np.maximum(least, reaches[members[groups]]) + _MARGIN * chance.unit

        self._add_rows(chosen, A, b, cutoff, only_worst=False)
        self._bound_norms(A[:, : chance.samples.dimension], 0.0)
        self._inherit(previous, leaves[members], groups * chance.size + rows)

    def resume(self, previous: PreviousOptimum) -> bool:
        """Start with that optimum's binding rows and basis, if most samples are the same."""
        earlier, chance = previous.cvar, self._chance
        leaves = previous.leaves(chance.samples)
        groups, rows = (previous.binding(earlier._blocks, column) for column in (1, 2))
        if not len(rows) or leaves is None or self._screening is not None:
            return False
        basic = previous.basic[earlier._excesses]
        held = np.isin(np.arange(len(basic)), previous.binding(earlier._means))
        # A group without rows can go, and leave a basis, if its excess and its mean row cancel.
        wanted = np.r_[groups, np.flatnonzero(basic != held)]
        tree = pruned(earlier._parents, wanted, leaves, self._terms.prices, self._values)
        self._group, kept = tree.leaves, tree.kept
        self._grow(tree.parents[2:], tree.masses[2:])
        first, left = len(self._model.blocks), np.isin(groups, kept)
        groups, rows = kept.searchsorted(groups[left]), rows[left]
        self._pairs.update((groups * chance.size + rows).tolist())
        self._require(groups, rows, tree.means, groups)
        linked = previous.binding(earlier._norm_rows)
        self._link_norms(linked[self._is_unlinked[linked]])
        tight = {block: np.ones(len(block), dtype=bool) for block in self._model.blocks[first:]}
        means, split = self._means[-1]
        tight |= {self._budget_row: previous.tight[earlier._budget_row], means: held[kept[split]]}
        basic = (basic & (~held | np.isin(np.arange(len(basic)), kept[split])))[kept]
        others = np.r_[self._level, self._norm][previous.basic[[earlier._level, earlier._norm]]]
        self._model.hint(np.r_[others, self._excesses[: len(kept)][basic]], tight)
        return True

    def separate(self, x: Floats) -> bool:
        if self._has_quantiles and not self._blocks:
            self._start_from_quantiles(x)
            return True
        return super().separate(x)

    def _start_from_quantiles(self, x: Floats) -> None:
        """Seed from the optimum under each row's own quantile, and not from a point far off."""
        chance, risk = self._chance, 1 / self._masses[1]
        if self._quantiles is None:
            tails = chance.ball.row_tails(chance.rows.fixed, risk)
            require_quantiles(self.sample_rows, tails, self._level, self._row_norms)
            self._quantiles = self._model.blocks[-1]
            return
        count = math.ceil(risk * chance.samples.count)
        if (
            len(self._live) >= _MANY_BINDING
        ):  # Each of so many rows must hold at nearly all samples.
            (A, b), row_norms = self._rows_at(x), self._terms.row_norms[self._live]
            b = np.maximum(b, self._highest(A) + x[self._level] * chance.unit * row_norms)
            if self._seed_by_rows(A, b, self._distances(A, b, np.inf)[0], count):
                self._model.hint(self._excesses[:0], {self._quantiles: np.zeros(chance.size, bool)})
                return
        self.seed(x, count)

    def _representatives(self) -> Ints:
        """One sample of each group that is a leaf."""
        members = np.zeros(len(self._excesses), dtype=np.intp)
        members[self._group] = np.arange(len(self._group))
        return members

    def _highest(self, A: Floats) -> Floats:
        """Each row's largest value over the kept samples."""
        values = self._values[self._group > 0]
        parts = chunks(len(A), len(values) // 64)
        return np.concatenate([(A[part] @ values.T).max(axis=1) for part in parts])

    def _seed_by_rows(self, A: Floats, b: Floats, distances: Floats, count: int) -> bool:
        """Where hundreds of constant rows bind, give each its nearest samples. Says if it did."""
        if not self._has_quantiles or len(b) < _MANY_BINDING:
            return False
        kept, unit = np.flatnonzero(self._group), self._chance.unit
        level = np.sort(distances[kept])[min(count, len(kept) - 1)]
        row_norms = self._terms.row_norms[self._live]
        least = (b - self._highest(A)) / row_norms
        binding = least[least <= level + _MARGIN * unit]
        if len(binding) < _MANY_BINDING:
            return False
        chosen = kept[distances[kept] <= level + unit]
        self._split(chosen, np.full(len(chosen), -1))
        self._add_rows(chosen, A, b, lambda _, own: 0 * own + level + unit, only_worst=True)
        # Guess that each of those rows binds at its nearest sample.
        block, groups, rows = self._blocks[-1]
        members = self._representatives()
        live = self._live.searchsorted(rows)
        each = (b[live] - row_products(A[live], self._values, members[groups])) / row_norms[live]
        each += np.maximum(level - distances, 0)[members[groups]]
        order = np.lexsort((each, rows))
        firsts = order[np.diff(rows[order], prepend=-1) > 0]
        tight = np.isin(np.arange(len(rows)), firsts[each[firsts] <= level + _MARGIN * unit])
        held = {own: np.ones(1, dtype=bool) for own in (self._budget_row, self._means[0][0])}
        self._model.hint(np.r_[self._level, self._excesses[1]], {block: tight} | held)
        return True

    def _blocking_distances(self, A: Floats, b: Floats, rows: Ints, samples: Ints) -> Floats:
        """The distances of the samples that would bind these rows next; -inf for others."""
        reaches = np.full(len(self._values), -np.inf)
        if len(rows) < 2 or len(samples) <= _BLOCKING:
            return reaches
        values, row_norms = self._values[samples], self._terms.row_norms[self._live]
        for part in (rows[span] for span in chunks(len(rows), len(samples))):
            each = (b[part, None] - A[part] @ values.T) / row_norms[part, None]
            blocking = np.argpartition(each, _BLOCKING, axis=1)[:, :_BLOCKING]
            np.maximum.at(reaches, samples[blocking], np.take_along_axis(each, blocking, axis=1))
        return reaches

    def _inherit(self, previous: PreviousOptimum, origins: Ints, pairs: Ints) -> None:
        """Hint that each group is as its origin was, whose binding rows are among the `pairs`."""
        earlier, linked = previous.cvar, previous.binding(previous.cvar._norm_rows)
        tight = {block: np.isin(rows, linked) for block, rows in self._norm_rows}
        for block, groups, rows in self._blocks:
            tight[block] = np.isin(origins[groups] * self._chance.size + rows, pairs)
        tight |= {block: np.ones(1, dtype=bool) for block in (self._budget_row, self._means[0][0])}
        basic = previous.basic[earlier._excesses][origins] & (origins > 0)
        basic[:2] = False, True
        others = np.r_[self._level, self._norm][previous.basic[[earlier._level, earlier._norm]]]
        self._model.hint(np.r_[others, self._excesses[basic]], tight)
