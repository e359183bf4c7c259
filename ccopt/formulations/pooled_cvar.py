"""A priced CVaR of the distances to failure: the convex model behind "cvar" and "refine".

With a level t, a relief r_i >= 0 for each sample, and a norm N_k for each row:

    b_k(x) - a_k(x) @ ξ_i  >=  N_k (t - r_i)  +  c_i (‖a_k(x)‖ - credit * N_k)
    t - sum(price_i * r_i)  >=  premium * ν,        ν >= ‖a_k(x)‖ / N_k, or ν = 1

Prices w_i / ε, no clearances c and the premium ρ ε^(-1/p) give the worst-case CVaR. A price of 0
drops a sample.

Samples are pooled into a tree of groups, each with one relief and rows at its mean. By Jensen's
inequality that is a relaxation, which is exact once all of a group's samples are nearest to the
same row. Only groups that are wrong at the solver's point are split, so the model stays small
however many samples there are (adaptive partitions: Song and Luedtke).

Policies on an interior point have a `Sieve` instead. Each sample is then a group, whose relief is
held at 0 until its reduced cost is negative. Few ever are, and each relief that is free ties all
the rows together, which makes the solver's factors dense.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.data.samples import Samples
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.pools import pruned
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import require_quantiles, tail_pairs
from ccopt.geometry.slacks import least_distances, nearest_rows
from ccopt.geometry.sparse_rows import row_products
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance
from ccopt.solvers.working_model import RowBlock

_SINGLE_ROWS = 150  # Samples get groups of their own where that adds at most this many rows.
_GROUPS_PER_ROW, _DENSE_ROWS = 3, 40  # In one round.
_MARGIN = 0.02  # A seeded sample gets the rows that are this many units from being its nearest.
_CROWD = 256  # With this many binding rows, samples are seeded row by row.
_STOPS = 2  # Samples beyond the tail, for each row that was binding.
_SPARE_RELIEFS = 8  # Under a sieve, these many beyond the tail start free.

Depth = Callable[[Ints, Floats], Floats]  # From groups and their least distances.


@dataclass(frozen=True, eq=False)
class CVaRTerms:
    """The numbers in the formulation above. Rows of norm 0 are left out."""

    row_norms: Floats
    prices: Floats
    premium: float
    bound_norms: bool = True  # Whether ν is the largest norm over its N_k, or 1.
    clearances: Floats | None = None
    credit: bool = False
    is_mean: bool = False  # Whether the prices add up to 1. Then t is 0, and reliefs have any sign.


@dataclass(frozen=True, eq=False)
class Settled:
    """A `PooledCVaR` at the optimum of an earlier solve on the same sample rows."""

    pooled: "PooledCVaR"
    x: Floats
    basic: Mask
    tight: dict[RowBlock, Mask]

    def leaves(self, samples: Samples) -> Ints | None:
        """The group that each of these samples was in, or 0. None if most of them are new."""
        earlier = self.pooled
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


def cvar_terms(chance: Chance, risk: float) -> CVaRTerms:
    """Constant rows are divided by their norms, which is tighter; others are taken as written."""
    row_norms = np.full(chance.size, np.median(chance.magnitudes) / chance.unit)
    if chance.rows.are_constant:
        norms = chance.ball.norms(chance.rows.fixed)
        row_norms = np.where(norms > 0, norms, chance.magnitudes / chance.unit)
    return CVaRTerms(row_norms, chance.samples.masses / risk, chance.ball.tail_shift(risk))


class PooledCVaR:
    def __init__(
        self,
        sample_rows: SampleRows,
        terms: CVaRTerms,
        *,
        elastic: bool = False,
        looseness: float = 0.0,
    ) -> None:
        """If `elastic`, the budget may be overspent, at a cost of 1 per unit of distance.

        `looseness` is the share of the level by which `separate` lets it be overspent unseen.
        """
        self._looseness = looseness
        chance, model = sample_rows.chance, sample_rows.model
        self.sample_rows, self._terms = sample_rows, terms
        self._chance, self._model = chance, model
        self._live = np.flatnonzero(terms.row_norms > 0)
        self._row_norms = sample_rows.row_norms(terms.row_norms)
        self._values = chance.samples.values
        if terms.clearances is not None:
            self._values = np.column_stack([self._values, terms.clearances])
        columns = model.add_columns(4, 0.0, [np.inf, np.inf, np.inf, np.inf if elastic else 0.0])
        self._level, root, self._norm, self._overspend = columns
        model.cost[self._overspend] = float(elastic)
        if not elastic:
            model.overspends.append(self._overspend)
        self._least_relief = -np.inf if terms.is_mean else 0.0
        if terms.is_mean:
            model.upper[self._level], model.lower[root] = 0.0, -np.inf
        self._spare = 12 + int(chance.rows.term_counts.max())  # Samples to seed beyond the tail.
        self._tolerance = VIOLATION_TOL * chance.unit
        self._unbounded_norms = self._prepare_norms()
        # Group 0 holds the dropped samples, and has no relief of its own.
        self._group = (terms.prices > 0).astype(np.intp)
        self._reliefs = np.array([root, root])
        self._parents = np.arange(2)
        self._masses = np.array([np.inf, terms.prices.sum()])
        is_plain = chance.ball.support is None and not (terms.is_mean or elastic)
        self._can_approach = is_plain and chance.rows.are_constant
        self._quantiles: RowBlock | None = None
        self._pairs: set[int] = set()
        self._blocks: list[tuple[RowBlock, Ints, Ints]] = []
        self._means: list[tuple[RowBlock, Ints]] = []
        self._ties: list[tuple[RowBlock, Ints]] = []
        factors = np.array([1.0, -self._masses[1], -terms.premium / chance.unit, 1.0])
        self._budget = Affine.of(columns, factors).summed()
        self._budget_row = model.require(self._budget)
        self._sieve = None if terms.is_mean else sample_rows.sieve
        self._alone = np.zeros(0, dtype=np.intp)  # Under a sieve, the sample of each leaf.
        if self._sieve is not None:
            self._alone = np.flatnonzero(self._group)
            self._split(self._alone, np.full(len(self._alone), -1))
            model.lower[root] = -np.inf  # Or its bound would take up the leaves' reduced costs.
            model.hold(self._reliefs[2:])
            self._tie_norms(np.flatnonzero(self._unbounded_norms))

    def begin(self) -> None:
        """Start with every row at the mean of the samples, which bounds the model."""
        if self._can_approach and self._chance.size > 1:
            return self._approach(np.zeros(0))
        mean = self._terms.prices @ self._values / self._masses[1]
        self._pairs.update((self._chance.size + self._live).tolist())
        self._require(np.ones_like(self._live), self._live, mean[None], 0 * self._live)

    def seed(self, x: Floats, count: int, margin: float = _MARGIN, *, then: bool = False) -> None:
        """Start with the `count` kept samples that are nearest to failure at x.

        Each gets the rows within `margin` units of its nearest. With `then`, x is judged by the
        limits of the last solve, for which it was chosen.
        """
        A, b = self._rows_at(x)
        b = b - then * self.sample_rows.rise[self._live]
        distances, nearest = self._distances(A, b, np.inf)
        kept = np.flatnonzero(self._group)
        if self._sieve is not None:
            tail = kept[np.argsort(distances[kept], kind="stable")[: count + _SPARE_RELIEFS]]
            level = distances[tail[-1]]
            self._model.free(self._reliefs[self._group[tail]])
            self._sift(
                A, b, np.minimum(distances[kept], level) + margin * self._chance.unit, thin=False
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

        def depth(_: Ints, least: Floats) -> Floats:
            return least + margin * self._chance.unit

        singles = self._affordable(chosen, A, b, depth)
        if singles < size:  # Then those about the level are worth it most.
            chosen = chosen[: count + singles // 2]
        pooled = np.arange(len(chosen)) < len(chosen) - singles
        self._split(chosen, np.where(pooled, nearest[chosen], -1))
        self._add_rows(chosen, A, b, depth, thin=False)
        self._bound_norms(A[:, : self._chance.samples.dimension], 0.0)

    def carry(self, x: Floats, count: int, settled: Settled | None) -> None:
        """Start as `seed` does, and from the groups and basis of an optimum at other prices."""
        chance = self._chance
        leaves = None if settled is None else settled.leaves(chance.samples)
        if settled is None or leaves is None or self._sieve is not None:
            return self.seed(x, count)
        earlier, (A, b) = settled.pooled, self._rows_at(x)
        groups, rows = (settled.binding(earlier._blocks, column) for column in (1, 2))
        matters = settled.x[earlier._reliefs] > 0
        matters[groups], matters[0] = True, False
        distances, nearest = self._distances(A, b, np.inf)
        if self._seed_by_rows(A, b, distances, count):
            return None
        kept = np.flatnonzero(self._group)
        order = kept[np.argsort(distances[kept], kind="stable")]
        kinds = np.where(matters[leaves], leaves, len(matters) + nearest)
        is_chosen, binding = matters[leaves], np.flatnonzero(np.isin(self._live, rows))
        reaches = self._stops(A, b, binding, order[count:])
        kinds[reaches > -np.inf] = kinds[
            order[max(count - self._spare, 0) : count + self._spare]
        ] = -1
        is_chosen[order[:count]] = True
        chosen = kept[(is_chosen | (kinds < 0))[kept]]
        self._split(chosen, kinds[chosen])
        members = np.zeros(len(self._reliefs), dtype=np.intp)  # One of each group.
        members[self._group] = np.arange(len(leaves))

        def depth(groups: Ints, least: Floats) -> Floats:
            return np.maximum(least, reaches[members[groups]]) + _MARGIN * chance.unit

        self._add_rows(chosen, A, b, depth, thin=False)
        self._bound_norms(A[:, : chance.samples.dimension], 0.0)
        self._inherit(settled, leaves[members], groups * chance.size + rows)

    def resume(self, settled: Settled) -> bool:
        """Start with that optimum's binding rows and basis, if most samples are the same."""
        earlier, chance = settled.pooled, self._chance
        leaves = settled.leaves(chance.samples)
        groups, rows = (settled.binding(earlier._blocks, column) for column in (1, 2))
        if not len(rows) or leaves is None or self._sieve is not None:
            return False
        basic = settled.basic[earlier._reliefs]
        held = np.isin(np.arange(len(basic)), settled.binding(earlier._means))
        # A group without rows can go, and leave a basis, if its relief and its mean row cancel.
        wanted = np.r_[groups, np.flatnonzero(basic != held)]
        pools = pruned(earlier._parents, wanted, leaves, self._terms.prices, self._values)
        self._group, kept = pools.leaves, pools.kept
        self._grow(pools.parents[2:], pools.masses[2:])
        first, left = len(self._model.blocks), np.isin(groups, kept)
        groups, rows = kept.searchsorted(groups[left]), rows[left]
        self._pairs.update((groups * chance.size + rows).tolist())
        self._require(groups, rows, pools.means, groups)
        tied = settled.binding(earlier._ties)
        self._tie_norms(tied[self._unbounded_norms[tied]])
        tight = {block: np.ones(len(block), dtype=bool) for block in self._model.blocks[first:]}
        means, split = self._means[-1]
        tight |= {self._budget_row: settled.tight[earlier._budget_row], means: held[kept[split]]}
        basic = (basic & (~held | np.isin(np.arange(len(basic)), kept[split])))[kept]
        others = np.r_[self._level, self._norm][settled.basic[[earlier._level, earlier._norm]]]
        self._model.hint(np.r_[others, self._reliefs[: len(kept)][basic]], tight)
        return True

    def separate(self, x: Floats) -> bool:
        if self._can_approach and not self._blocks:
            self._approach(x)
            return True
        terms, unit = self._terms, self._chance.unit
        A, b = self._rows_at(x)
        level = x[self._level] * unit
        added = self._bound_norms(A[:, : self._chance.samples.dimension], x[self._norm])
        distances, nearest = self._distances(A, b, np.inf if terms.is_mean else level)
        spent = terms.prices * np.maximum(level - distances, self._least_relief)
        reliefs = x[self._reliefs] * unit
        unspent = self._budget.at(x)[0] * unit + self._masses[1] * reliefs[1] - spent.sum()
        if unspent >= -max(self._tolerance, self._looseness * level):
            return added
        if self._sieve is not None:
            return self._sift(A, b, level - reliefs[2:], thin=True) or added
        count = len(reliefs)
        short = np.bincount(self._group, spent, count) / self._masses - reliefs
        is_short = (short > VIOLATION_TOL * unit)[self._group]
        chosen = np.flatnonzero(is_short & (spent > self._least_relief))
        if not len(chosen):
            return added

        def depth(groups: Ints, least: Floats) -> Floats:
            # A new group has no relief yet: take the rows at least half as violated as its worst.
            known = level - reliefs[np.minimum(groups, count - 1)]
            fresh = least + unit if terms.is_mean else (level + least) / 2
            return np.where(groups < count, known, fresh)

        mixed = chosen[self._mixed(chosen, nearest[chosen])]
        if len(mixed):
            single = self._affordable(mixed, A, b, depth) >= len(mixed)
            self._split(mixed, np.where(single, -1, nearest[mixed]))
        return self._add_rows(chosen, A, b, depth, thin=True) or added or bool(len(mixed))

    def complete(self) -> None:
        chance, kept = self._chance, np.flatnonzero(self._group)
        if chance.rows.are_constant and not self._terms.is_mean:
            tails = chance.ball.row_tails(chance.rows.fixed, 1 / self._masses[1])
            require_quantiles(self.sample_rows, tails, self._level, self._row_norms)
            samples, rows, _ = tail_pairs(tails)
        else:
            samples, rows = np.repeat(kept, len(self._live)), np.tile(self._live, len(kept))
        self._require(self._relieve_each(samples), rows, self._values, samples)
        self._tie_norms(np.flatnonzero(self._unbounded_norms))

    def distances(self, x: Floats) -> Floats:
        """Each sample's distance to failure as this model measures it."""
        return least_distances(*self._rows_at(x), self._terms.row_norms[self._live], self._values)

    def pressures(self, row_duals: dict[RowBlock, Floats]) -> Floats:
        """How fast the objective falls as each sample moves away from failure."""
        totals = np.zeros(len(self._reliefs))
        for block, groups, rows in self._blocks:
            totals += np.bincount(groups, row_duals[block] * self._row_norms[rows], len(totals))
        return (totals / self._masses)[self._group] * self._terms.prices

    def _approach(self, x: Floats) -> None:
        """Seed from the optimum under each row's own quantile, and not from a point far off."""
        chance, risk = self._chance, 1 / self._masses[1]
        if self._quantiles is None:
            tails = chance.ball.row_tails(chance.rows.fixed, risk)
            require_quantiles(self.sample_rows, tails, self._level, self._row_norms)
            self._quantiles = self._model.blocks[-1]
            return
        count = math.ceil(risk * chance.samples.count)
        if len(self._live) >= _CROWD:  # So many rows would each clear nearly all their samples.
            (A, b), row_norms = self._rows_at(x), self._terms.row_norms[self._live]
            b = np.maximum(b, self._highest(A) + x[self._level] * chance.unit * row_norms)
            if self._seed_by_rows(A, b, self._distances(A, b, np.inf)[0], count):
                self._model.hint(self._reliefs[:0], {self._quantiles: np.zeros(chance.size, bool)})
                return
        self.seed(x, count)

    def _highest(self, A: Floats) -> Floats:
        """Each row's largest value over the kept samples."""
        values = self._values[self._group > 0]
        parts = chunks(len(A), len(values) // 64)
        return np.concatenate([(A[part] @ values.T).max(axis=1) for part in parts])

    def _seed_by_rows(self, A: Floats, b: Floats, distances: Floats, count: int) -> bool:
        """Where hundreds of constant rows bind, give each its nearest samples. Says if it did."""
        if not self._can_approach or len(b) < _CROWD:
            return False
        kept, unit = np.flatnonzero(self._group), self._chance.unit
        level = np.sort(distances[kept])[min(count, len(kept) - 1)]
        row_norms = self._terms.row_norms[self._live]
        least = (b - self._highest(A)) / row_norms
        binding = least[least <= level + _MARGIN * unit]
        if len(binding) < _CROWD:
            return False
        chosen = kept[distances[kept] <= level + unit]
        self._split(chosen, np.full(len(chosen), -1))
        self._add_rows(chosen, A, b, lambda _, own: 0 * own + level + unit, thin=True)
        # Guess that each of those rows binds at its nearest sample.
        block, groups, rows = self._blocks[-1]
        members = np.zeros(len(self._reliefs), dtype=np.intp)
        members[self._group] = np.arange(len(self._group))
        live = self._live.searchsorted(rows)
        each = (b[live] - row_products(A[live], self._values, members[groups])) / row_norms[live]
        each += np.maximum(level - distances, 0)[members[groups]]
        order = np.lexsort((each, rows))
        firsts = order[np.diff(rows[order], prepend=-1) > 0]
        tight = np.isin(np.arange(len(rows)), firsts[each[firsts] <= level + _MARGIN * unit])
        held = {own: np.ones(1, dtype=bool) for own in (self._budget_row, self._means[0][0])}
        self._model.hint(np.r_[self._level, self._reliefs[1]], {block: tight} | held)
        return True

    def _stops(self, A: Floats, b: Floats, rows: Ints, samples: Ints) -> Floats:
        """The distances of the samples that are next in the way of these rows; -inf for others."""
        reaches = np.full(len(self._values), -np.inf)
        if len(rows) < 2 or len(samples) <= _STOPS:
            return reaches
        values, row_norms = self._values[samples], self._terms.row_norms[self._live]
        for part in (rows[span] for span in chunks(len(rows), len(samples))):
            each = (b[part, None] - A[part] @ values.T) / row_norms[part, None]
            stops = np.argpartition(each, _STOPS, axis=1)[:, :_STOPS]
            np.maximum.at(reaches, samples[stops], np.take_along_axis(each, stops, axis=1))
        return reaches

    def _inherit(self, settled: Settled, origins: Ints, pairs: Ints) -> None:
        """Hint that each group is as its origin was, whose binding rows are among the `pairs`."""
        earlier, tied = settled.pooled, settled.binding(settled.pooled._ties)
        tight = {block: np.isin(rows, tied) for block, rows in self._ties}
        for block, groups, rows in self._blocks:
            tight[block] = np.isin(origins[groups] * self._chance.size + rows, pairs)
        tight |= {block: np.ones(1, dtype=bool) for block in (self._budget_row, self._means[0][0])}
        basic = settled.basic[earlier._reliefs][origins] & (origins > 0)
        basic[:2] = False, True
        others = np.r_[self._level, self._norm][settled.basic[[earlier._level, earlier._norm]]]
        self._model.hint(np.r_[others, self._reliefs[basic]], tight)

    def _sift(self, A: Floats, b: Floats, depths: Floats, *, thin: bool) -> bool:
        """Add the rows that the sieve picks, given the depth of each kept sample."""
        return self._add_rows(self._alone, A, b, lambda groups, _: depths[groups - 2], thin=thin)

    @property
    def _are_rows_final(self) -> bool:
        """Whether a pair's row is the same at every point, so that it can be added in advance."""
        return True

    def _relieve_each(self, samples: Ints) -> Ints:
        """Give each sample its own group. The tree goes, since its root stalls interior points."""
        model, (used, groups) = self._model, np.unique(samples, return_inverse=True)
        model.remove([self._budget_row])
        model.free(self._reliefs)
        model.lower[self._reliefs] = model.upper[self._reliefs] = 0.0
        model.lower[self._level] = 0.0 if self._terms.is_mean else -np.inf
        self._reliefs = model.add_columns(len(used), self._least_relief)
        model.require(self._budget - Affine.of(self._reliefs, self._terms.prices[used]).summed())
        return groups

    def _prepare_norms(self) -> Mask:
        """Give ν its lower bound, and return the rows whose norms can raise it."""
        chance, terms = self._chance, self._terms
        varying = chance.rows.term_counts > 0
        if not (terms.bound_norms and terms.premium > 0):
            self._model.lower[self._norm] = 1.0
            return np.zeros(chance.size, dtype=bool)
        constant = self._live[~varying[self._live]]
        ratios = chance.ball.norms(chance.rows.fixed[constant]) / terms.row_norms[constant]
        self._model.lower[self._norm] = ratios.max(initial=0)
        return varying & (terms.row_norms > 0)

    def _bound_norms(self, A: Floats, bound: float) -> bool:
        if not self._unbounded_norms.any():
            return False
        ratios = self._chance.ball.norms(A) / self._terms.row_norms[self._live]
        ratios[~self._unbounded_norms[self._live]] = 0
        worst = np.argsort(-ratios)[:4]
        return self._tie_norms(self._live[worst[ratios[worst] > bound + VIOLATION_TOL]])

    def _tie_norms(self, rows: Ints) -> bool:
        if len(rows):
            self._unbounded_norms[rows] = False
            ratios = self.sample_rows.norms(rows).affine(1 / self._row_norms[rows])
            block = self._model.require(Affine.of(np.full(len(rows), self._norm)) - ratios)
            self._ties.append((block, rows))
        return bool(len(rows))

    def _rows_at(self, x: Floats) -> tuple[Floats, Floats]:
        """The live rows at x, with the clearance as one more coordinate."""
        A, b = self.sample_rows.at(x)
        if self._terms.clearances is not None:
            A = np.column_stack(
                [A, self._chance.ball.norms(A) - self._terms.credit * self._terms.row_norms]
            )
        return A[self._live], b[self._live]

    def _distances(self, A: Floats, b: Floats, level: float) -> tuple[Floats, Ints]:
        """Distances and nearest live rows, right wherever they are below the level."""
        row_norms, values = self._terms.row_norms[self._live], self._values
        bounds = self.sample_rows.least_slacks(A, b, self._terms.clearances)
        near = np.flatnonzero(bounds < level * row_norms)
        if not len(near):
            return np.full(len(values), np.inf), np.zeros(len(values), dtype=np.intp)
        # Units that share a response tie. Noise must not decide, or their samples would not pool.
        bias = np.linspace(0, VIOLATION_TOL * self._chance.unit / 4, len(near))
        distances, nearest = nearest_rows(
            A[near], b[near] + bias * row_norms[near], row_norms[near], values
        )
        return distances, near[nearest]

    def _affordable(self, samples: Ints, A: Floats, b: Floats, depth: Depth) -> int:
        """How many such samples can have groups of their own, judged by the rows of a few."""
        some = samples[:: len(samples) // 8 + 1]
        distances = (b - self._values[some] @ A.T) / self._terms.row_norms[self._live]
        limits = depth(np.full(len(some), len(self._reliefs)), distances.min(axis=1))
        return int(_SINGLE_ROWS * len(some) / max((distances <= limits[:, None]).sum(), 1))

    def _mixed(self, chosen: Ints, nearest: Ints) -> Mask:
        """Which chosen samples share a group with others that are safe, or fail another row."""
        groups, count = self._group[chosen], len(self._reliefs)
        mixed = np.bincount(groups, minlength=count) < np.bincount(self._group, minlength=count)
        some_row = np.zeros(count, dtype=np.intp)
        some_row[groups] = nearest
        mixed[groups[nearest != some_row[groups]]] = True
        return np.asarray(mixed[groups])

    def _split(self, chosen: Ints, kinds: Ints) -> None:
        """Part the chosen samples from their groups, by kind; each of kind -1 on its own."""
        group, count, size = self._group, len(self._reliefs), kinds.max() + 2
        splitting = np.zeros(count, dtype=bool)
        splitting[group[chosen]] = True
        keys = np.where(kinds < 0, count * size + chosen, group[chosen] * size + kinds)
        _, firsts, children = np.unique(keys, return_index=True, return_inverse=True)
        parents = group[chosen[firsts]]
        group[chosen] = count + children
        remaining = np.flatnonzero(splitting & (np.bincount(group, minlength=count)[:count] > 0))
        renamed = np.arange(count + len(parents))
        renamed[remaining] = len(renamed) + np.arange(len(remaining))
        self._group = renamed[group]
        masses = np.bincount(self._group, self._terms.prices)[count:].astype(float)
        self._grow(np.concatenate([parents, remaining]), masses)

    def _grow(self, parents: Ints, masses: Floats) -> None:
        """Add groups, and make each parent's relief the mean of its children's."""
        reliefs = self._model.add_columns(len(parents), self._least_relief)
        self._reliefs = np.concatenate([self._reliefs, reliefs])
        self._masses = np.concatenate([self._masses, masses])
        self._parents = np.concatenate([self._parents, parents])
        split, owners = np.unique(parents, return_inverse=True)
        means = Affine.of(reliefs, masses / self._masses[parents]).summed(owners, len(split))
        self._means.append((self._model.require(Affine.of(self._reliefs[split]) - means), split))

    def _add_rows(self, chosen: Ints, A: Floats, b: Floats, depth: Depth, *, thin: bool) -> bool:
        """For the groups that `chosen` fills, add the rows whose distance is below their depth."""
        chosen, groups, firsts = self._members(chosen)
        sums = np.add.reduceat(self._values[chosen] * self._terms.prices[chosen, None], firsts)
        means = sums / self._masses[groups, None]
        found = []
        for part in chunks(len(groups), len(A) // 64):  # Each part is thinned by itself.
            distances = (b - means[part] @ A.T) / self._terms.row_norms[self._live]
            depths = depth(groups[part], distances.min(axis=1))[:, None] - distances
            wanted = self._wanted(groups[part], depths, thin)
            found.append(np.argwhere(wanted) + np.array([part.start, 0]))
        places, rows = np.concatenate(found).T
        rows = self._live[rows]
        keys = (groups[places] * self._chance.size + rows).tolist()
        fresh = np.array([key not in self._pairs for key in keys], dtype=bool)
        self._pairs.update(keys)
        if fresh.any():
            self._require(groups[places[fresh]], rows[fresh], means, places[fresh])
        return bool(fresh.any())

    def _members(self, chosen: Ints) -> tuple[Ints, Ints, Ints]:
        """The samples in the order of their groups, those groups, and where each begins."""
        chosen = chosen[np.argsort(self._group[chosen], kind="stable")]
        return chosen, *np.unique(self._group[chosen], return_index=True)

    def _wanted(self, groups: Ints, depths: Floats, thin: bool) -> Mask:
        if self._sieve is not None:
            depths = depths * self._row_norms[self._live] / self._chance.unit
            ahead, samples = self._are_rows_final, self._alone[groups - 2]
            return self._sieve.choose(samples, self._live, depths, ahead=ahead, every_row=not thin)
        wanted = depths >= 0
        if not thin:
            return wanted
        # Each group's worst row, and each row's worst groups: the rest often follow.
        rows = np.flatnonzero(wanted.any(axis=0))
        dense = rows[~self.sample_rows.are_short[self._live[rows]]]
        if self._model.states is not None and len(dense) > _DENSE_ROWS:
            rows = np.setdiff1d(
                rows, dense[np.argsort(-depths[:, dense].max(axis=0))[_DENSE_ROWS:]]
            )
        worst, count = np.zeros_like(wanted), min(_GROUPS_PER_ROW, len(depths))
        weighted = depths[:, rows] * self._masses[groups, None]
        worst[np.argpartition(-weighted, count - 1, axis=0)[:count], rows] = True
        worst[np.arange(len(depths)), depths.argmax(axis=1)] = True
        return wanted & worst

    def _require(self, groups: Ints, rows: Ints, points: Floats, which: Ints) -> None:
        chance = self._chance
        slacks = self.sample_rows.slacks(rows, points[:, : chance.samples.dimension], which)
        if self._terms.clearances is not None:
            clearances = points[which, -1] / chance.unit
            slacks += self.sample_rows.norms(rows).affine(-clearances)
            slacks += self._terms.credit * clearances * self._row_norms[rows]
        self._require_slacks(groups, rows, slacks)

    def _require_slacks(self, groups: Ints, rows: Ints, slacks: Affine) -> None:
        slacks += Affine.of(self._reliefs[groups], self._row_norms[rows])
        slacks += Affine.of(np.full(len(rows), self._level), -self._row_norms[rows])
        self._blocks.append((self._model.require(slacks), groups, rows))
