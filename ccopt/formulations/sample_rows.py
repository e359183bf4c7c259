"""Chance rows inside a working model: the only builder of (sample, row) rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.formulations.cones import bound_norms
from ccopt.formulations.screening import Screening, has_policies
from ccopt.geometry.sparse_rows import SparseRows, row_products
from ccopt.program.affine import Affine, Slots, spans
from ccopt.program.chance import Chance
from ccopt.solvers.working_model import RowBlock, WorkingModel

_SHORT_ROW = 8  # Entries of b(x). A longer row is added only once it is violated.
_CANCELLING = 100  # Decisions of size 1 cancel no constant that is this many times their terms.


def _rhs_constants(chance: Chance) -> Floats:
    """The constant in each row's column, which is b(x) less the usual `a @ ξ`.

    A far limit stays out of it: a solver copes with a slack row, but not with a huge column.
    """
    rows = chance.rows
    most = _CANCELLING * (rows.rhs_sizes(np.ones(rows.width)) + chance.magnitudes)
    return np.minimum(rows.rhs_offset - rows.fixed @ chance.samples.typical[0], most)


class SampleRows:
    """Gives b_k(x), each term's coefficient and ‖a_k(x)‖ a column when row k is first needed.

    A sample's row then has a few entries, however dense the user's row is. Everything returned is
    in units of the row's magnitude, and distances are in units of `chance.unit`.
    """

    def __init__(self, chance: Chance, model: WorkingModel) -> None:
        self.chance = chance
        self.model = model
        self.padding = np.zeros(chance.size)  # Taken off b(x), to repair a near miss.
        self.rhs_change = np.zeros(chance.size)  # Since the last solve.
        self.is_reusable = True  # Until cones are added that other samples would not need.
        self.dualised: SampleRows | None = None  # With the ball's dual taken into the rows.
        self.reduced: tuple[SampleRows, Ints] | None = None  # See `SharedLevels`.
        self.screening = Screening(chance) if model.is_factored and has_policies(chance) else None
        self._rhs_constants = _rhs_constants(chance)
        self._rhs_columns = np.full(chance.size, -1)
        self._definitions: list[tuple[RowBlock, Ints]] = []
        self._terms = Slots.constant(np.zeros(len(chance.rows.term_row)))
        self._forms = Slots.constant(np.zeros(len(chance.rows.term_row)))
        self._norms = Slots.constant(self.row_norms(chance.ball.norms(chance.rows.fixed)))
        self._norm_missing = chance.rows.term_counts > 0

    @cached_property
    def are_short(self) -> Mask:
        """The rows that are cheaper to add at once than to separate."""
        rows, states = self.chance.rows, self.model.states
        lengths = np.diff(rows.rhs_matrix.indptr)
        if states is None:
            return lengths <= _SHORT_ROW
        states = np.r_[states, np.zeros(rows.width)][: rows.width]
        terms = np.bincount(rows.term_row, abs(rows.term_matrix) @ states, len(lengths))
        return np.asarray((lengths <= _SHORT_ROW) & (rows.rhs_sizes(states) + terms == 0))

    def fits(self, chance: Chance) -> bool:
        """Whether the columns and persistent rows that were made so far would serve it too."""
        own, ball = self.chance, chance.ball
        if ball.norm != own.ball.norm or not np.array_equal(ball.scales, own.ball.scales):
            return False
        if not (
            self.is_reusable and ball.scales.all() and own.rows.has_same_coefficients(chance.rows)
        ):
            return False
        ratios = np.append(chance.magnitudes / own.magnitudes, chance.unit / own.unit)
        drift = np.abs(_rhs_constants(chance) - self._rhs_constants)
        return bool((np.abs(np.log2(ratios)) < 4).all() and (drift < 1e4 * own.magnitudes).all())

    def move_to(self, chance: Chance) -> None:
        self.rhs_change = chance.rows.rhs_offset - self.chance.rows.rhs_offset
        self.chance = replace(chance, units=(self.chance.magnitudes, self.chance.unit))
        self.padding = np.zeros(chance.size)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        A, b = self.chance.rows.at(x)
        return A, b - self.padding

    def row_norms(self, norms: Floats) -> Floats:
        """Each row's norm, as the slack that one unit of distance takes."""
        return norms * self.chance.unit / self.chance.magnitudes

    def least_slacks(self, A: Floats, b: Floats, extra: Floats | None = None) -> Floats:
        """A quick lower bound on each row's slack over the samples, to skip rows that are far.

        `extra` holds the values of one more coordinate, if A has a column for it.
        """
        centre, half_width = self.chance.samples.box
        if extra is not None:
            half = extra.max(initial=0) / 2
            centre, half_width = np.append(centre, half), np.append(half_width, half)
        return b - A @ centre - np.abs(A) @ half_width

    def surplus(self, rows: Ints, lhs: Floats) -> Affine:
        """`b_k(x) - lhs` for each row k."""
        chance = self.chance
        self._activate(rows)
        lhs = lhs + self.padding[rows] + (self._rhs_constants - chance.rows.rhs_offset)[rows]
        return Affine.of(self._rhs_columns[rows]) - lhs / chance.magnitudes[rows]

    def slacks(self, rows: Ints, points: Floats, which: Ints | None = None) -> Affine:
        """`b_k(x) - a_k(x) @ point` for each pair of a row k and a point, or `points[which]`."""
        chance = self.chance
        slacks = self.surplus(rows, row_products(chance.rows.fixed[rows], points, which))
        if chance.rows.are_constant:
            return slacks
        pairs, terms = spans(chance.rows.term_starts, rows)
        directions, own = chance.rows.directions, chance.rows.term_direction[terms]
        which = np.arange(len(rows)) if which is None else which
        if isinstance(chance.rows.fixed, SparseRows):
            features = row_products(directions[own], points, which[pairs])
        else:
            features = np.empty(len(terms))
            for part in chunks(len(rows), directions.shape[0]):
                span = slice(*pairs.searchsorted([part.start, part.stop]))
                projected = directions @ points[which[part]].T
                features[span] = projected[own[span], pairs[span] - part.start]
        products = self._terms[terms].affine(-features / chance.magnitudes[rows[pairs]])
        return slacks + products.summed(pairs, len(rows))

    def norms(self, rows: Ints) -> Slots:
        """An upper bound on the norm of each row."""
        self._activate(rows)
        for row in np.unique(rows[self._norm_missing[rows]]):
            if not self._norm_missing[row]:
                continue
            entries, order = self._coordinates(row), self.chance.ball.dual_norm
            owners = np.zeros(len(entries), dtype=np.intp)
            column = bound_norms(self.model, entries, owners, 1, order)
            firsts, ratios = self.chance.rows.twins
            twins = np.flatnonzero(firsts == firsts[row])
            sizes = np.abs(ratios) / self.chance.magnitudes
            self._norms[twins] = Slots.of(column.repeat(len(twins))) * (sizes[twins] / sizes[row])
            self._norm_missing[twins] = False
        return self._norms[rows]

    def coefficients(self, rows: Ints, coordinates: Ints) -> Affine:
        """The entries of a(x) at these pairs, as the slack that one unit of distance takes."""
        chance, (matrix, offset) = self.chance, self.chance.rows.coefficients()
        entries = rows * chance.samples.dimension + coordinates
        factors = chance.ball.scales[coordinates] * chance.unit / chance.magnitudes[rows]
        return Affine.of_matrix(matrix, offset[entries], entries) * factors

    def duals(self, row_duals: dict[RowBlock, Floats]) -> Floats:
        """The objective's sensitivity to each b_k."""
        duals = (
            np.zeros(self.chance.size) if self.dualised is None else self.dualised.duals(row_duals)
        )
        if self.reduced is not None:
            reduced, rows = self.reduced
            duals[rows] += reduced.duals(row_duals)[: len(rows)]
        for block, rows in self._definitions:
            duals[rows] -= row_duals[block] / self.chance.magnitudes[rows]
        return duals

    def _activate(self, rows: Ints) -> None:
        chance = self.chance
        rows = rows[self._rhs_columns[rows] < 0]
        if not len(rows):
            return
        rows = np.unique(rows)
        offset = self._rhs_constants[rows]
        limits = Affine.of_matrix(chance.rows.rhs_matrix, offset, rows) * (
            1 / chance.magnitudes[rows]
        )
        self._rhs_columns[rows], block = self.model.define(limits)
        self._definitions.append((block, rows))
        if not chance.rows.are_constant:
            _, terms = spans(chance.rows.term_starts, rows)
            self._terms[terms] = self._term_slots(terms)

    def _term_slots(self, terms: Ints) -> Slots:
        """Proportional coefficients, as on the two sides of a band, share one column."""
        rows = self.chance.rows
        if self.chance.size == 1 or rows.term_matrix.nnz == len(rows.term_row):
            return self.model.shorten(Affine.of_matrix(rows.term_matrix, 0, terms))
        forms, kinds, sizes = rows.forms
        new = np.unique(kinds[terms])
        new = new[self._forms.factor[new] == 0]
        self._forms[new] = self.model.shorten(Affine.of_matrix(forms, 0, new))
        return self._forms[kinds[terms]] * sizes[terms]

    def _coordinates(self, row: int) -> Affine:
        """Functions whose dual norm is the row's norm."""
        chance = self.chance
        terms = np.arange(*chance.rows.term_starts[row : row + 2])
        directions = Affine.of_matrix(chance.rows.directions, 0, chance.rows.term_direction[terms])
        table = np.zeros((chance.samples.dimension, len(terms) + 1))
        table[directions.columns, directions.rows] = directions.values
        table[:, -1] = chance.rows.fixed[row]
        table *= chance.ball.scales[:, None] * chance.unit / chance.magnitudes[row]
        table = table[table.any(axis=1)]
        if len(terms) == 1 and not table[:, -1].any():
            table = np.array([[np.linalg.norm(table[:, 0], chance.ball.dual_norm), 0.0]])
        elif chance.ball.dual_norm == 2 and len(table) > len(terms) + 1:
            table = np.asarray(np.linalg.qr(table, mode="r"))  # The same norm in fewer entries.
        owners, used = np.nonzero(table[:, :-1])
        products = self._terms[terms[used]].affine(table[owners, used])
        return products.summed(owners, len(table)) + table[:, -1]
