"""A `RiskMeasure` of a long sum of maxima, whose pieces are too many to multiply out.

    column >= τ + premium * ν + sum(mass_g * r_g) / ε,     r_g >= max(sum(y_gm) - τ, 0)

Here τ is the value at risk, and y_gm the mean of maximum m over a group g of samples. A cut on y_gm
takes for each sample the piece that is largest now. Groups are split along the edge of the tail, or
else to need fewer cuts. That gives the samples' own CVaR exactly. ν is an upper bound on the sum's
Lipschitz constant, so the ball's part may be conservative.
"""

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.formulations.cones import bound_norms
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.slacks import cheapest_form
from ccopt.program import csr
from ccopt.program.affine import Affine, spans, totals
from ccopt.program.measures import RiskMeasure

_MOST_MEANS = 1500  # Columns y, up to which groups are split only to need fewer cuts.
_FEW_COLUMNS = 2  # In a piece. With no more, cuts alone converge quickly.


class SummedMaxima:
    def __init__(self, measure: RiskMeasure, sample_rows: SampleRows) -> None:
        loss, model = sample_rows.chance, sample_rows.model
        self._measure, self._sample_rows = measure, sample_rows
        self._loss, self._model = loss, model
        self._is_mean, self._size = loss.risk == 1, len(measure.starts)
        free = 0.0 if self._is_mean else np.inf
        self._level, self._lipschitz, self._mean_excess = model.add_columns(
            3, [-free, 0, -np.inf], [free, np.inf, np.inf]
        )
        self._slope = float(loss.magnitudes.max() / loss.unit)
        self._premium = loss.ball.tail_shift(loss.risk) * self._slope
        self._tolerance = VIOLATION_TOL * loss.magnitudes.sum()
        columns = np.array([measure.column, self._level, self._lipschitz, self._mean_excess])
        self._budget = Affine.of(
            columns, np.array([1, -1, -self._premium, -1 / loss.risk])
        ).summed()
        model.require(self._budget)
        self._is_wide = len(measure.loss.rows.columns) > _FEW_COLUMNS * loss.size
        if self._premium:
            self._bound_slope()
        self._group = np.zeros(loss.samples.count, dtype=np.intp)
        self._excesses, self._means = np.zeros(0, dtype=np.intp), np.zeros((0, self._size), np.intp)

    def begin(self) -> None:
        """Start with every piece at the mean of the samples."""
        loss, rows = self._loss, np.arange(self._loss.size)
        self._add_groups(np.ones(1))
        mean = np.tile(loss.samples.masses @ loss.samples.values, (loss.size, 1))
        self._require(0 * rows, rows, self._sample_rows.slacks(rows, mean))

    def complete(self) -> None:
        loss, sample_rows, count = self._loss, self._sample_rows, self._loss.samples.count
        self._add_groups(loss.samples.masses)
        samples, rows = np.repeat(np.arange(count), loss.size), np.tile(np.arange(loss.size), count)
        self._require(samples, rows, sample_rows.slacks(rows, loss.samples.values[samples]))

    def separate(self, x: Floats) -> bool:
        A, b = self._sample_rows.at(x)
        loss, masses = self._loss, self._loss.samples.masses
        largest, choices = self._largest(A, b)
        excess = largest.sum(axis=1) - x[self._level]
        in_tail = self._is_mean | (excess > 0)
        shortfall = masses @ (excess * in_tail) - x[self._mean_excess]
        if shortfall / loss.risk - self._budget.at(x)[0] <= self._tolerance:
            return False
        count = len(self._excesses)
        members, sizes = self._members(count)
        short = (
            members @ (excess * in_tail) - x[self._excesses] * (sizes > 0)
            > self._tolerance / 2 * loss.risk
        )
        gaps = members @ largest - x[self._means]
        inside = np.bincount(self._group, in_tail * 1.0, count)
        is_mixed = (inside > 0) & (inside < np.bincount(self._group, minlength=count))
        worst = choices[np.arange(len(choices)), gaps.argmax(axis=1)[self._group]]
        is_worth = self._is_wide and self._means.size < _MOST_MEANS
        kinds = np.where(is_mixed[self._group], in_tail, worst * is_worth)
        self._split(np.where(short[self._group], kinds, 0))
        wanted = np.ones(self._means.shape, dtype=bool)
        wanted[:count] = short[:, None] & (gaps > self._tolerance / 2 * loss.risk / self._size)
        samples, maxima = np.nonzero(wanted[self._group])
        if len(samples):
            self._add_cuts(samples, choices[samples, maxima])
        return bool(len(samples))

    def _largest(self, A: Floats, b: Floats) -> tuple[Floats, Ints]:
        """Samples by maxima: the value, and the piece that has it."""
        values, starts, count = self._loss.samples.values, self._measure.starts, self._loss.size
        largest = np.empty((self._size, len(values)))
        choices, lengths = np.empty(largest.shape, dtype=np.intp), np.diff(starts, append=count)
        matrix = cheapest_form(A, len(values))
        for part in chunks(len(values), count // 8):
            pieces = matrix @ values[part].T - b[:, None]
            largest[:, part] = -np.inf
            for step in range(lengths.max()):
                rows = starts + np.minimum(step, lengths - 1)
                np.copyto(choices[:, part], rows[:, None], where=pieces[rows] > largest[:, part])
                np.maximum(largest[:, part], pieces[rows], out=largest[:, part])
        return largest.T, choices.T

    def _members(self, count: int) -> tuple[csr_array, Floats]:
        """Each group's weights on its samples, and its mass. A group that was split has none."""
        masses = self._loss.samples.masses
        sizes = totals(self._group, masses, count)
        entries = masses / sizes[self._group], self._group, np.arange(len(masses))
        return csr.of_entries(*entries, (count, len(masses))), sizes

    def _split(self, kinds: Ints) -> None:
        keys, children = np.unique(self._group * (self._loss.size + 1) + kinds, return_inverse=True)
        parents = keys // (self._loss.size + 1)
        is_new = np.bincount(parents)[parents] > 1
        if is_new.any():
            masses = np.bincount(children, self._loss.samples.masses)
            shares = masses / np.bincount(parents, masses)[parents]
            self._group = np.where(is_new, len(self._excesses) + is_new.cumsum() - 1, parents)[
                children
            ]
            self._add_groups(shares[is_new], parents[is_new])

    def _add_groups(self, shares: Floats, parents: Ints | None = None) -> None:
        """With these shares of their parents' mass, or else of all of it."""
        model, count, size = self._model, len(shares), self._size
        excesses = model.add_columns(count, -np.inf if self._is_mean else 0.0)
        means = model.add_columns(count * size, -np.inf).reshape(count, size)
        sums = Affine.of(means.ravel()).summed(np.repeat(np.arange(count), size), count)
        model.require(Affine.of(excesses) + Affine.of(np.full(count, self._level)) - sums)
        if parents is None:
            model.require(
                Affine.of(np.array([self._mean_excess])) - Affine.of(excesses, shares).summed()
            )
        else:
            split, owners = np.unique(parents, return_inverse=True)
            old = np.column_stack([self._excesses, self._means])[split].ravel()
            new = Affine.of(np.column_stack([excesses, means]).ravel(), np.repeat(shares, size + 1))
            places = (owners[:, None] * (size + 1) + np.arange(size + 1)).ravel()
            model.require(Affine.of(old) - new.summed(places, len(old)))
        self._excesses, self._means = (
            np.r_[self._excesses, excesses],
            np.vstack([self._means, means]),
        )

    def _add_cuts(self, samples: Ints, rows: Ints) -> None:
        """One for each group and maximum that these pairs fill."""
        loss, size = self._loss, self._loss.size
        keys, which = np.unique(self._group[samples] * size + rows, return_inverse=True)
        weights = loss.samples.masses[samples]
        masses, (groups, own) = np.bincount(which, weights), np.divmod(keys, size)
        entries = weights / masses[which]
        averaging = csr.of_entries(entries, which, samples, (len(keys), loss.samples.count))
        slacks = self._sample_rows.slacks(own, averaging @ loss.samples.values)
        shares = masses / np.bincount(self._group, loss.samples.masses)[groups]
        columns, cuts = np.unique(
            self._means[groups, self._measure.maxima[own]], return_inverse=True
        )
        pieces = (slacks * (shares * loss.magnitudes[own])).summed(cuts, len(columns))
        self._model.require(Affine.of(columns) + pieces)

    def _require(self, groups: Ints, rows: Ints, slacks: Affine) -> None:
        means = self._means[groups, self._measure.maxima[rows]]
        self._model.require(Affine.of(means) + slacks * self._loss.magnitudes[rows])

    def _bound_slope(self) -> None:
        """By coordinate and sign, the maxima's largest slopes add up to at most the sum's."""
        measure, loss, model = self._measure, self._loss, self._model
        if loss.rows.are_constant:
            model.lower[self._lipschitz] = measure.slope(loss.rows.fixed) / self._slope
            return
        used = np.logical_or.reduceat(loss.rows.reference > 0, measure.starts)
        maxima, coordinates = np.nonzero(used)
        pairs, rows = spans(np.append(measure.starts, loss.size), maxima)
        slopes = self._sample_rows.coefficients(rows, coordinates[pairs])
        slopes *= loss.magnitudes[rows] / loss.magnitudes.max()
        seen, which = np.unique(coordinates, return_inverse=True)
        sizes = Affine.of(model.add_columns(len(seen), persistent=True))
        for sign in (1.0, -1.0):
            largest = model.add_columns(len(maxima), -np.inf)
            model.require(Affine.of(largest[pairs]) - slopes * sign)
            model.require(sizes - Affine.of(largest).summed(which, len(seen)))
        bound = bound_norms(model, sizes, 0 * seen, 1, loss.ball.dual_norm)
        model.require(Affine.of(np.array([self._lipschitz])) - Affine.of(bound))
