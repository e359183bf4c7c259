"""Condensing: a large host without its state columns and long rows, until they bind.

A *state* is a column that the equalities determine, such as a network's angles and flows. With
`B @ states + N @ others = e`, the solver sees none of those rows. When a state leaves its bounds,
or another row mentions it, it is *revealed*: it gets its row of `states + B⁻¹N @ others = B⁻¹e`. In
a power grid, that is one line's distribution factors. A long inequality is likewise a lazy
constraint, added once it is violated. The answer is that of the whole model.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.interface import Backend, Ending, Request, Solution
from ccopt.solvers.penalty import Penalised
from ccopt.solvers.states import States, find_states
from ccopt.solvers.working_model import RowBlock, WorkingModel

_FEW_ENTRIES = 1000  # To leave out fewer than this does not pay for the extra rounds.
_MANY_STATES = 1000  # With fewer, an interior point is about as quick.
_LONG_ROW = 20  # Entries. A shorter row costs less to have than to check.
_PER_ROUND = 20  # The worst violations go first, and most others then vanish.
_VIOLATION = 1e-9  # The solver's own tolerance.
_MOST_FILL = 30  # Beyond this many times the host's entries, the whole host is quicker.


def condensed(backend: Backend, model: WorkingModel) -> Backend:
    """The backend, on a condensed host if that is much smaller."""
    host = model.host
    if host.matrix.nnz < _FEW_ENTRIES:
        return backend
    states = find_states(host)
    lengths, is_lazy = np.diff(host.matrix.indptr), host.row_lower < host.row_upper
    is_lazy &= (lengths > _LONG_ROW) | (host.absolute_matrix @ states.mask > 0)
    left_out = lengths[is_lazy].sum() + lengths[states.rows].sum()
    if left_out < max(_FEW_ENTRIES, host.matrix.nnz / 2):
        return backend
    model.states = states.mask
    return Penalised(Condensed(backend, host, states, is_lazy))


def is_network(host: Host) -> bool:
    """Whether a host with a quadratic cost has many states, and far more of them than squares."""
    if host.quadratic is None or host.cones is not None or host.integer.any():
        return False
    least = max(_MANY_STATES, 3 * host.quadratic.nnz)
    return host.size > least and len(find_states(host).columns) >= least


class Condensed:
    """A `Backend` that answers for the whole model, duals and basis included."""

    def __init__(self, backend: Backend, host: Host, states: States, is_lazy: Mask) -> None:
        self._backend, self._states, self._matrix = backend, states, host.matrix
        self.is_warm, self.is_conic = backend.is_warm, backend.is_conic
        self._is_lazy, self._hidden = is_lazy, states.mask.copy()
        self._host_block: RowBlock | None = None  # The host's rows, with their present limits.
        self._blocks: list[RowBlock] = []  # In the solver's order.
        self._host_rows: dict[RowBlock, Ints] = {}
        self._definitions: dict[RowBlock, Ints] = {}  # With the states that they define.
        self._fill = 0
        self._is_whole = False

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        self._sync(model)
        while True:
            solution = self._backend.solve(self._view(model), request)
            model.hints = []
            if solution.ending is Ending.UNBOUNDED and not self._is_whole:
                self._restore()
            elif solution.x is None:
                return replace(solution, duals=None)
            elif not self._add_violated(model, x := self._completed(solution.x)):
                return self._answer(model, solution, x)
            elif request.stop():
                return Solution(Ending.STOPPED, message="stopped")

    def _sync(self, model: WorkingModel) -> None:
        """Take in the model's new limits and rows, and reveal the states that it now mentions."""
        if self._host_block is None:
            self._host_block, shown = model.blocks[0], ~self._is_lazy
            shown[self._states.rows] = False
            self._add_host_rows(np.flatnonzero(shown))
        elif self._host_block is not model.blocks[0]:
            self._move_limits(model)
        own = {*self._host_rows, *self._definitions}
        current, known = own.union(model.blocks), set(self._blocks)
        fresh = [block for block in model.blocks[1:] if block not in known]
        self._blocks = [block for block in self._blocks if block in current] + fresh
        self._reveal(np.concatenate([np.flatnonzero(model.cost), *(b.columns for b in fresh)]))

    def _move_limits(self, model: WorkingModel) -> None:
        """The solver changes the first block's limits in place. The others are added again."""
        first = self._host_block = model.blocks[0]
        host_rows, definitions = self._host_rows, self._definitions
        self._host_rows = {
            replace(block, lower=first.lower[rows], upper=first.upper[rows]): rows
            for block, rows in host_rows.items()
        }
        levels = self._states.at(np.zeros(len(self._hidden)), first.lower)
        self._definitions = {
            replace(block, lower=levels[columns], upper=levels[columns]): columns
            for block, columns in definitions.items()
        }
        kept = [block for block in self._blocks if block not in host_rows | definitions]
        head, *others = *self._host_rows, *self._definitions
        self._blocks = [head, *kept, *others]
        model.hint(np.zeros(0, dtype=np.intp), {b: b.lower == b.upper for b in others})

    def _view(self, model: WorkingModel) -> WorkingModel:
        view, hidden = copy.copy(model), np.flatnonzero(self._hidden)
        view.blocks, view.lower, view.upper = self._blocks, model.lower.copy(), model.upper.copy()
        view.lower[hidden] = view.upper[hidden] = 0.0
        return view

    def _completed(self, x: Floats) -> Floats:
        """x with the values of its states."""
        if not self._hidden.any():
            return x
        assert self._host_block is not None
        own, columns = x[: len(self._hidden)], self._states.columns
        x = x.copy()
        x[columns] = self._states.at(own, self._host_block.lower)[columns]
        return x

    def _add_violated(self, model: WorkingModel, x: Floats) -> bool:
        first, own = model.blocks[0], slice(len(self._hidden))
        excess = np.maximum(model.lower[own] - x[own], x[own] - model.upper[own])
        columns, rows = _worst(excess, self._hidden), np.zeros(0, dtype=np.intp)
        if self._is_lazy.any():
            levels = self._matrix @ x[own]
            rows = _worst(np.maximum(first.lower - levels, levels - first.upper), self._is_lazy)
        self._reveal(columns)
        if len(rows):
            self._add_host_rows(rows)
        return len(columns) + len(rows) > 0

    def _add_host_rows(self, rows: Ints) -> None:
        assert self._host_block is not None
        block = _block(
            self._matrix[rows], self._host_block.lower[rows], self._host_block.upper[rows]
        )
        self._host_rows[block], self._is_lazy[rows] = rows, False
        self._blocks = [*self._blocks, block]
        self._reveal(block.columns)

    def _reveal(self, columns: Ints) -> None:
        columns = columns[columns < len(self._hidden)]
        if not len(columns := np.unique(columns[self._hidden[columns]])):
            return
        assert self._host_block is not None
        for part in chunks(len(columns), len(self._states.rows) // 16 + 1):
            matrix, levels = self._states.definitions(columns[part], self._host_block.lower)
            self._fill += matrix.nnz
            if self._fill > _MOST_FILL * self._matrix.nnz:
                return self._restore()
            self._definitions[block := _block(matrix, levels, levels)] = columns[part]
            self._blocks = [*self._blocks, block]
            self._hidden[columns[part]] = False

    def _restore(self) -> None:
        """Give the solver the whole host, from now on."""
        self._blocks = [block for block in self._blocks if block not in self._definitions]
        self._definitions, self._hidden[:], self._is_whole = {}, False, True
        self._add_host_rows(np.r_[self._states.rows, np.flatnonzero(self._is_lazy)])

    def _answer(self, model: WorkingModel, solution: Solution, x: Floats) -> Solution:
        """The solution at x, with duals and a basis for the rows that the solver did not see."""
        duals, basic, states = solution.duals, solution.basic, self._states
        if duals is not None:
            rows, defined = self._in_order(model, duals.rows, 0.0)
            if self._definitions:
                rows[states.rows] = states.row_duals(defined)
            bounds = duals.bounds.copy()
            bounds[np.flatnonzero(self._hidden)] = 0.0
            duals = Duals(rows, bounds, duals.cones)
        if basic is not None:
            rows, _ = self._in_order(model, basic[len(x) :], True)
            basic = np.r_[basic[: len(x)], rows]
            basic[np.flatnonzero(self._hidden)] = True
            basic[len(x) + states.rows] &= self._is_whole
        return replace(solution, x=x, duals=duals, basic=basic)

    def _in_order(self, model: WorkingModel, values: Any, missing: Any) -> tuple[Any, Any]:
        """The solver's values for its rows, by the model's rows; and by the columns defined."""
        ends = np.cumsum([len(block) for block in self._blocks]).tolist()
        found = {b: values[end - len(b) : end] for b, end in zip(self._blocks, ends, strict=True)}
        host, defined = np.full(len(self._is_lazy), missing), np.full(len(self._hidden), missing)
        for places, blocks in (host, self._host_rows), (defined, self._definitions):
            for block, numbers in blocks.items():
                places[numbers] = found[block]
        return np.concatenate([host, *(found[block] for block in model.blocks[1:])]), defined


def _block(matrix: csr_array, lower: Floats, upper: Floats) -> RowBlock:
    return RowBlock(matrix.indptr, matrix.indices, matrix.data, lower, upper, persistent=True)


def _worst(excess: Floats, eligible: Mask) -> Ints:
    """The most violated: a few, or an eighth of them if they are many."""
    found = np.flatnonzero(eligible & (excess > _VIOLATION))
    return found[np.argsort(-excess[found])[: max(_PER_ROUND, len(found) // 8)]]
