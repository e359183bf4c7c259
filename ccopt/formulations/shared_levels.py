"""Rows `z_k(x) * (u @ ξ) <= b_k(x)` that share a direction u, written through one level.

With ‖u‖ = 1 and z_k >= 0, the nearest of them fails where `u @ ξ` passes the *level* L = min(b_k /
z_k). So one constant row `u @ ξ <= L` stands for them all, and each has a *link* `b_k >= z_k L`: K
+ n rows in place of K × n. Rows with z_k <= 0 share the level of the other *side*, -u. The links
are bilinear. They are exact with L fixed, and otherwise linearised, so that only the certificate
vouches for the result.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance
from ccopt.solvers.working_model import RowBlock

_FEW_SHARING = 6  # Fewer rows cost no more by themselves.


def sharing_rows(chance: Chance) -> Ints:
    """The rows that are written through a level."""
    rows = chance.rows
    if len(rows.term_row) < _FEW_SHARING or chance.size < _FEW_SHARING:
        return np.zeros(0, dtype=np.intp)
    rays, directions = rows.rays
    can_move = abs(rows.directions) @ chance.ball.scales > 0
    return rays[(np.bincount(directions)[directions] >= _FEW_SHARING) & can_move[directions]]


class SharedLevels(SampleRows):
    """The sample rows of the same constraint, with the levels in place of the rows that share them.

    Attributes:
        others: The original rows that come first here. The levels follow.
    """

    def __init__(self, whole: SampleRows, members: Ints) -> None:
        chance, model, rows = whole.chance, whole.model, whole.chance.rows
        self.whole, self.others = whole, np.delete(np.arange(chance.size), members)
        terms = rows.term_starts[members]
        coefficients = Affine.of_matrix(rows.term_matrix, 0, terms)
        # Each member has a link for each sign that its z may take.
        ends = coefficients.values * np.array(model.host.bounds)[:, coefficients.columns]
        may = [
            np.bincount(coefficients.rows, (sign * ends > 0).any(axis=0), len(members)) > 0
            for sign in (1, -1)
        ]
        may[0] |= ~may[1]
        is_down, places = np.nonzero(may)
        sides, self.sides = np.unique(
            2 * rows.term_direction[terms[places]] + is_down, return_inverse=True
        )
        directions = rows.directions[sides // 2].toarray() * np.where(sides % 2, -1, 1)[:, None]
        self.directions = directions / chance.ball.norms(directions)[:, None]
        self.linked = members[places]
        self.columns = model.add_columns(len(sides), -np.inf, persistent=True)
        self.is_wanted = whole.are_short[self.linked]  # The links that a model starts with.
        self.was_tight = np.zeros(len(places), dtype=bool)
        super().__init__(self._reduced(), model)

    def follow(self) -> None:
        """Take on the padding, samples and limits that the whole rows now have."""
        if self._source is not self.whole.chance:
            self.move_to(self._reduced())
        self.padding[: len(self.others)] = self.whole.padding[self.others]

    def reaches(self, clearances: Floats, kept: Mask) -> Floats:
        """The least levels at which the kept samples have these clearances."""
        ball, samples = self.chance.ball, np.flatnonzero(kept)
        lhs = self.directions @ ball.samples.values[samples].T
        if ball.support is None:
            return (lhs + clearances[samples]).max(axis=1)
        sides, at = np.nonzero(lhs + clearances[samples] >= lhs.max(axis=1, keepdims=True))
        lhs[sides, at] += ball.rises(self.directions, sides, samples[at], clearances[samples[at]])
        return lhs.max(axis=1)

    def extended(self, x: Floats, levels: Floats) -> Floats:
        """A point of the host, with these levels."""
        x = np.r_[x, np.zeros(max(self.chance.rows.width - len(x), 0))]
        x[self.columns] = levels / self.chance.unit
        return x

    def slopes(self, x: Floats, row_norms: Floats) -> Floats:
        """How fast each link's b must rise with its level: the row's norm, if z has that sign."""
        A = self.whole.chance.rows.at(x)[0][self.linked]
        facing = np.einsum("ij,ij->i", A, self.directions[self.sides]) > 0
        return row_norms[self.linked] * facing

    def reduced_norms(self, row_norms: Floats, slopes: Floats) -> Floats:
        """The norms of these rows, from the whole's. A level that nothing follows has norm 0."""
        return np.r_[row_norms[self.others], np.bincount(self.sides, slopes) > 0]

    def _reduced(self) -> Chance:
        chance = self._source = self.whole.chance
        rows, count = chance.rows.take(self.others), len(self.columns)
        rows = rows.widened(self.columns.max() + 1)
        entries = np.full(count, chance.unit), self.columns, np.arange(count + 1)
        rows = replace(
            rows,
            names=[*rows.names, *["level"] * count],
            fixed=np.vstack([rows.fixed, self.directions]),
            rhs_matrix=vstack([rows.rhs_matrix, csr_array(entries, (count, rows.width))], "csr"),
            rhs_offset=np.r_[rows.rhs_offset, np.zeros(count)],
        )
        units = np.r_[chance.magnitudes[self.others], np.full(count, chance.unit)], chance.unit
        reduced = replace(chance, rows=rows, units=units, written=None)
        vars(reduced)["ball"] = chance.ball  # With all that it has computed.
        return reduced


class Links:
    """`b_k >= z_k L` at given levels, and to first order about them if there are `slopes`."""

    def __init__(self, shared: SharedLevels, levels: Floats, slopes: Floats | None = None) -> None:
        self._shared, self._levels, directions = shared, levels, shared.directions
        self._points = directions * (levels / (directions**2).sum(axis=1))[:, None]
        self._slopes = np.zeros(len(shared.linked)) if slopes is None else slopes
        self._blocks: list[tuple[RowBlock, Ints]] = []
        if len(chosen := np.flatnonzero(shared.is_wanted)):
            shared.model.hint(chosen[:0], {self._add(chosen): shared.was_tight[chosen]})

    def separate(self, x: Floats) -> bool:
        shared = self._shared
        if not len(waiting := np.flatnonzero(~shared.is_wanted)):
            return False
        rows, sides, chance = shared.linked[waiting], shared.sides[waiting], shared.whole.chance
        A, b = shared.whole.at(x)
        rises = x[shared.columns] * chance.unit - self._levels
        lhs = np.einsum("ij,ij->i", A[rows], self._points[sides])
        excess = lhs + self._slopes[waiting] * rises[sides] - b[rows]
        if len(chosen := waiting[excess > VIOLATION_TOL * chance.magnitudes[rows]]):
            self._add(chosen)
        return bool(len(chosen))

    def keep(self, tight: dict[RowBlock, Mask]) -> None:
        """Remember which links bind, for the next model to start from."""
        for block, chosen in self._blocks:
            self._shared.was_tight[chosen] = tight[block]

    def _add(self, chosen: Ints) -> RowBlock:
        shared, chance = self._shared, self._shared.whole.chance
        rows, sides = shared.linked[chosen], shared.sides[chosen]
        rises = Affine.of(shared.columns[sides], chance.unit) - self._levels[sides]
        slacks = shared.whole.slacks(rows, self._points[sides])
        block = shared.model.require(
            slacks - rises * (self._slopes[chosen] / chance.magnitudes[rows])
        )
        self._blocks.append((block, chosen))
        shared.is_wanted[chosen] = True
        return block


def shared_levels(sample_rows: SampleRows) -> SharedLevels | None:
    """The reduced rows, which are made once, if any rows share a level."""
    if sample_rows.reduced is None and len(members := sharing_rows(sample_rows.chance)):
        shared = SharedLevels(sample_rows, members)
        sample_rows.reduced = shared, shared.others
    if sample_rows.reduced is None:
        return None
    reduced = sample_rows.reduced[0]
    assert isinstance(reduced, SharedLevels)
    reduced.follow()
    return reduced
