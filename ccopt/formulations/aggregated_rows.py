"""A weighted CVaR of the distances to failure: the convex model behind "cvar" and "refine".

With a level t (the value at risk), an excess r_i >= 0 for each sample, and a norm N_k for each row:

    b_k(x) - a_k(x) @ ξ_i  >=  N_k (t - r_i)  +  c_i (‖a_k(x)‖ - credit * N_k)
    t - sum(price_i * r_i)  >=  premium * ν,        ν >= ‖a_k(x)‖ / N_k, or ν = 1

The second row is the *budget*. Prices w_i / ε, no clearances c and the premium ρ ε^(-1/p) give the
worst-case CVaR, which is conservative for the chance constraint. A price of 0 drops a sample.

Samples are aggregated into a tree of *groups*, each with one excess and rows at its mean. By
Jensen's inequality that is a relaxation, which is exact once all of a group's samples are nearest
to the same row. Only groups that are wrong at the solver's point are split, so the model stays
small however many samples there are (adaptive partitions: Song and Luedtke).

Policies on an interior point use `Screening` instead. Each sample is then a group, whose excess is
held at 0 until its reduced cost is negative. Few ever are, and each excess that is free couples all
the rows, which makes the solver's factors dense.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks, median
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.quantiles import require_quantiles, tail_pairs
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.slacks import least_distances, nearest_rows
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance
from ccopt.solvers.working_model import RowBlock

_SINGLE_ROWS = 150  # Samples get groups of their own where that adds at most this many rows.
_GROUPS_PER_ROW = 3  # The most that a row is added for in one round.
_DENSE_ROWS = 40  # The most rows in one round that would reveal a condensed host's states.

# From groups and their least distances: the distance below which each group is given a row.
Cutoff = Callable[[Ints, Floats], Floats]


@dataclass(frozen=True, eq=False)
class CVaRTerms:
    """The numbers in the formulation above. Rows of norm 0 are left out."""

    row_norms: Floats
    prices: Floats
    premium: float
    bound_norms: bool = True  # Whether ν is the largest norm over its N_k, or 1.
    clearances: Floats | None = None
    credit: bool = False
    is_mean: bool = False  # Whether the prices add up to 1. Then t is 0, and r has any sign.


def cvar_terms(chance: Chance, risk: float) -> CVaRTerms:
    """Constant rows are divided by their norms, which is tighter; others are taken as written."""
    row_norms = np.full(chance.size, median(chance.magnitudes) / chance.unit)
    if chance.rows.are_constant:
        norms = chance.ball.norms(chance.rows.fixed)
        row_norms = np.where(norms > 0, norms, chance.magnitudes / chance.unit)
    return CVaRTerms(row_norms, chance.samples.masses / risk, chance.ball.tail_shift(risk))


class AggregatedRows:
    """The model and its separation. `AggregatedCVaR` adds the ways to start it."""

    def __init__(
        self,
        sample_rows: SampleRows,
        terms: CVaRTerms,
        *,
        elastic: bool = False,
        looseness: float = 0.0,
    ) -> None:
        """If `elastic`, the budget may be violated, at a cost of 1 per unit of distance.

        `looseness` is the share of the level by which `separate` lets it be violated.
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
        self._level, root, self._norm, self._elastic = columns
        model.cost[self._elastic] = float(elastic)
        if not elastic:
            model.elastic_columns.append(self._elastic)
        self._least_excess = -np.inf if terms.is_mean else 0.0
        if terms.is_mean:
            model.upper[self._level], model.lower[root] = 0.0, -np.inf
        self._tolerance = VIOLATION_TOL * chance.unit
        self._is_unlinked = self._prepare_norms()
        # Group 0 holds the dropped samples, and has no excess of its own.
        self._group = (terms.prices > 0).astype(np.intp)
        self._excesses = np.array([root, root])
        self._parents = np.arange(2)
        self._masses = np.array([np.inf, terms.prices.sum()])
        self._pairs: set[int] = set()  # `group * chance.size + row`, for each row in the model.
        self._blocks: list[tuple[RowBlock, Ints, Ints]] = []  # With their groups and rows.
        self._means: list[tuple[RowBlock, Ints]] = []  # With the parents that they define.
        self._norm_rows: list[tuple[RowBlock, Ints]] = []  # `ν >= ‖a_k‖ / N_k`, with each k.
        factors = np.array([1.0, -self._masses[1], -terms.premium / chance.unit, 1.0])
        self._budget = Affine.of(columns, factors).summed()
        self._budget_row = model.require(self._budget)
        self._screening = None if terms.is_mean else sample_rows.screening
        self._leaf_samples = np.zeros(0, dtype=np.intp)  # Only with screening.
        if self._screening is not None:
            self._leaf_samples = np.flatnonzero(self._group)
            self._split(self._leaf_samples, np.full(len(self._leaf_samples), -1))
            model.lower[root] = -np.inf  # Or its bound would take up the leaves' reduced costs.
            model.hold(self._excesses[2:])
            self._link_norms(np.flatnonzero(self._is_unlinked))

    def separate(self, x: Floats) -> bool:
        terms, unit = self._terms, self._chance.unit
        A, b = self._rows_at(x)
        level = x[self._level] * unit
        added = self._bound_norms(A[:, : self._chance.samples.dimension], x[self._norm])
        distances, nearest = self._distances(A, b, np.inf if terms.is_mean else level)
        costs = terms.prices * np.maximum(level - distances, self._least_excess)
        excesses = x[self._excesses] * unit
        slack = self._budget.at(x)[0] * unit + self._masses[1] * excesses[1] - costs.sum()
        if slack >= -max(self._tolerance, self._looseness * level):
            return added
        if self._screening is not None:
            return self._add_screened(A, b, level - excesses[2:], only_worst=True) or added
        count = len(excesses)
        short = np.bincount(self._group, costs, count) / self._masses - excesses
        is_short = (short > VIOLATION_TOL * unit)[self._group]
        chosen = np.flatnonzero(is_short & (costs > self._least_excess))
        if not len(chosen):
            return added

        def cutoff(groups: Ints, least: Floats) -> Floats:
            # A new group has no excess yet: take the rows at least half as violated as its worst.
            known = level - excesses[np.minimum(groups, count - 1)]
            fresh = least + unit if terms.is_mean else (level + least) / 2
            return np.where(groups < count, known, fresh)

        mixed = chosen[self._mixed(chosen, nearest[chosen])]
        if len(mixed):
            single = self._most_singles(mixed, A, b, cutoff) >= len(mixed)
            self._split(mixed, np.where(single, -1, nearest[mixed]))
        return self._add_rows(chosen, A, b, cutoff, only_worst=True) or added or bool(len(mixed))

    def complete(self) -> None:
        chance, kept = self._chance, np.flatnonzero(self._group)
        if chance.rows.are_constant and not self._terms.is_mean:
            tails = chance.ball.row_tails(chance.rows.fixed, 1 / self._masses[1])
            require_quantiles(self.sample_rows, tails, self._level, self._row_norms)
            samples, rows, _ = tail_pairs(tails)
        else:
            samples, rows = np.repeat(kept, len(self._live)), np.tile(self._live, len(kept))
        self._require(self._disaggregate(samples), rows, self._values, samples)
        self._link_norms(np.flatnonzero(self._is_unlinked))

    def distances(self, x: Floats) -> Floats:
        """Each sample's distance to failure as this model measures it."""
        return least_distances(*self._rows_at(x), self._terms.row_norms[self._live], self._values)

    def pressures(self, row_duals: dict[RowBlock, Floats]) -> Floats:
        """How fast the objective falls as each sample moves away from failure."""
        totals = np.zeros(len(self._excesses))
        for block, groups, rows in self._blocks:
            totals += np.bincount(groups, row_duals[block] * self._row_norms[rows], len(totals))
        return (totals / self._masses)[self._group] * self._terms.prices

    def _add_screened(self, A: Floats, b: Floats, cutoffs: Floats, *, only_worst: bool) -> bool:
        """Add the rows that pass the screening, given each kept sample's cutoff."""
        return self._add_rows(
            self._leaf_samples, A, b, lambda groups, _: cutoffs[groups - 2], only_worst=only_worst
        )

    @property
    def _are_rows_final(self) -> bool:
        """Whether a pair's row is the same at every point, so that it can be added in advance."""
        return True

    def _disaggregate(self, samples: Ints) -> Ints:
        """Give each sample its own group. The tree goes, since its root stalls interior points."""
        model, (used, groups) = self._model, np.unique(samples, return_inverse=True)
        model.remove([self._budget_row])
        model.free(self._excesses)
        model.lower[self._excesses] = model.upper[self._excesses] = 0.0
        model.lower[self._level] = 0.0 if self._terms.is_mean else -np.inf
        self._excesses = model.add_columns(len(used), self._least_excess)
        model.require(self._budget - Affine.of(self._excesses, self._terms.prices[used]).summed())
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
        """Link ν to the few rows whose norms most exceed `bound`, and say if there were any."""
        if not self._is_unlinked.any():
            return False
        ratios = self._chance.ball.norms(A) / self._terms.row_norms[self._live]
        ratios[~self._is_unlinked[self._live]] = 0
        worst = np.argsort(-ratios)[:4]
        return self._link_norms(self._live[worst[ratios[worst] > bound + VIOLATION_TOL]])

    def _link_norms(self, rows: Ints) -> bool:
        if len(rows):
            self._is_unlinked[rows] = False
            ratios = self.sample_rows.norms(rows).affine(1 / self._row_norms[rows])
            block = self._model.require(Affine.of(np.full(len(rows), self._norm)) - ratios)
            self._norm_rows.append((block, rows))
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
        bias = self._tie_breaks(len(near))
        distances, nearest = nearest_rows(
            A[near], b[near] + bias * row_norms[near], row_norms[near], values
        )
        return distances, near[nearest]

    def _tie_breaks(self, count: int) -> Floats:
        """Tiny distances that order tied rows. If rounding chose, it would split their groups."""
        return np.linspace(0, VIOLATION_TOL * self._chance.unit / 4, count)

    def _most_singles(self, samples: Ints, A: Floats, b: Floats, cutoff: Cutoff) -> int:
        """How many such samples can have groups of their own, judged by the rows of a few."""
        some = samples[:: len(samples) // 8 + 1]
        distances = (b - self._values[some] @ A.T) / self._terms.row_norms[self._live]
        limits = cutoff(np.full(len(some), len(self._excesses)), distances.min(axis=1))
        return int(_SINGLE_ROWS * len(some) / max((distances <= limits[:, None]).sum(), 1))

    def _mixed(self, chosen: Ints, nearest: Ints) -> Mask:
        """Which chosen samples share a group with others that are safe, or fail another row."""
        groups, count = self._group[chosen], len(self._excesses)
        mixed = np.bincount(groups, minlength=count) < np.bincount(self._group, minlength=count)
        some_row = np.zeros(count, dtype=np.intp)
        some_row[groups] = nearest
        mixed[groups[nearest != some_row[groups]]] = True
        return np.asarray(mixed[groups])

    def _split(self, chosen: Ints, kinds: Ints) -> None:
        """Split the chosen samples from their groups, by kind; each of kind -1 on its own."""
        group, count, size = self._group, len(self._excesses), kinds.max() + 2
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
        """Add groups, and make each parent's excess the mean of its children's."""
        excesses = self._model.add_columns(len(parents), self._least_excess)
        self._excesses = np.concatenate([self._excesses, excesses])
        self._masses = np.concatenate([self._masses, masses])
        self._parents = np.concatenate([self._parents, parents])
        split, owners = np.unique(parents, return_inverse=True)
        means = Affine.of(excesses, masses / self._masses[parents]).summed(owners, len(split))
        self._means.append((self._model.require(Affine.of(self._excesses[split]) - means), split))

    def _add_rows(
        self, chosen: Ints, A: Floats, b: Floats, cutoff: Cutoff, *, only_worst: bool
    ) -> bool:
        """For the groups that `chosen` fills, add the rows whose distance is below their cutoff."""
        chosen, groups, firsts = self._members(chosen)
        sums = np.add.reduceat(self._values[chosen] * self._terms.prices[chosen, None], firsts)
        means = sums / self._masses[groups, None]
        found = []
        for part in chunks(len(groups), len(A) // 64):  # Each part is thinned by itself.
            distances = (b - means[part] @ A.T) / self._terms.row_norms[self._live]
            depths = cutoff(groups[part], distances.min(axis=1))[:, None] - distances
            wanted = self._wanted(groups[part], depths, only_worst)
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

    def _wanted(self, groups: Ints, depths: Floats, only_worst: bool) -> Mask:
        """Which (group, row) pairs to add, given how far each is below its cutoff."""
        if self._screening is not None:
            depths = depths * self._row_norms[self._live] / self._chance.unit
            ahead, samples = self._are_rows_final, self._leaf_samples[groups - 2]
            return self._screening.choose(
                samples, self._live, depths, ahead=ahead, every_row=not only_worst
            )
        wanted = depths >= 0
        if not only_worst:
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
        slacks += Affine.of(self._excesses[groups], self._row_norms[rows])
        slacks += Affine.of(np.full(len(rows), self._level), -self._row_norms[rows])
        self._blocks.append((self._model.require(slacks), groups, rows))
