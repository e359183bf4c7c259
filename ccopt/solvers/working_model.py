"""A host with the columns, rows and cones that formulations have added to it so far.

What is added is *persistent* if it is valid for every formulation and any samples, as a column's
definition or a tangent to a cone is. The rest is *temporary*, and `clear` removes it.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program import csr
from ccopt.program.affine import Affine, Slots
from ccopt.program.cones import Cones, extended
from ccopt.program.host import Host, widened_square

_COST_TOL = 1e-9  # A reduced cost above minus this is rounding.
_NEARLY_NEGATIVE = 0.3  # A reduced cost below this share of the largest may soon be negative.


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows added together, in compressed form. A warm solver tracks them by identity."""

    starts: Ints
    columns: Ints
    values: Floats
    lower: Floats
    upper: Floats
    persistent: bool
    is_tangent: bool = False  # Whether the cones imply them.

    def __len__(self) -> int:
        return len(self.lower)


class WorkingModel:
    """The model that a solver sees.

    Attributes:
        blocks: Its rows. The first block is the host's.
        cones: Second-order cones: each v means `v[0] >= ‖v[1:]‖₂`. All are persistent.
        conic_point: The last solution of a conic solver, which needs no tangents.
        states: The host's columns that `Condensed` eliminates. To use one costs a dense row.
        elastic_columns: Temporary columns fixed at 0 that would relax the rows most likely to be
            infeasible. `Penalised` may free them.
        hints: Guesses at the next basis: see `hint`.
        is_factored: Whether its solver is an interior point, which factors it whole at each step.
        held: Columns fixed at 0 until their reduced cost is negative, as in column generation.
    """

    def __init__(self, host: Host) -> None:
        self.host = host
        self.cost = host.cost.copy()
        self.lower = host.lower.copy()
        self.upper = host.upper.copy()
        self.integer = host.integer.copy()
        matrix = host.matrix
        rows = (matrix.indptr, matrix.indices, matrix.data, host.row_lower, host.row_upper)
        self.blocks = [RowBlock(*rows, persistent=True)]
        self.cones: list[Slots] = []
        self.conic_point: Floats | None = None
        self.states: Mask | None = None
        self.elastic_columns: list[int] = []
        self.hints: list[tuple[Ints, dict[RowBlock, Mask]]] = []
        self.is_factored = False
        self.held = np.zeros(0, dtype=np.intp)
        self._temporary: list[Ints] = []
        self._spare = np.zeros(0, dtype=np.intp)
        self._all_persist = False

    @property
    def size(self) -> int:
        return len(self.cost)

    @property
    def temporary(self) -> Ints:
        """The columns that are not persistent, in use or not."""
        return np.concatenate([*self._temporary, self._spare])

    @contextmanager
    def persistent(self) -> Iterator[None]:
        """Every column and row that is added within this is persistent."""
        before, self._all_persist = self._all_persist, True
        try:
            yield
        finally:
            self._all_persist = before

    def add_columns(
        self,
        count: int,
        lower: Any = 0.0,
        upper: Any = np.inf,
        *,
        integer: bool = False,
        persistent: bool = False,
    ) -> Ints:
        # Cleared columns are used again, so that no index ever shifts.
        reused, self._spare = self._spare[:count], self._spare[count:]
        columns = np.concatenate([reused, np.arange(self.size, self.size + count - len(reused))])
        if extra := count - len(reused):
            self.cost, self.lower, self.upper = (
                np.concatenate([array, np.zeros(extra)])
                for array in (self.cost, self.lower, self.upper)
            )
            self.integer = np.concatenate([self.integer, np.zeros(extra, dtype=bool)])
        self.lower[columns], self.upper[columns], self.integer[columns] = lower, upper, integer
        if not (persistent or self._all_persist):
            self._temporary.append(columns)
        return columns

    def require(self, rows: Affine, *, equal: bool = False, persistent: bool = False) -> RowBlock:
        """Add `rows >= 0`, or `rows == 0`."""
        lower = -rows.offset
        upper = lower if equal else np.full(len(lower), np.inf)
        block = RowBlock(*rows.compressed(self.size), lower, upper, persistent or self._all_persist)
        if len(block):
            self.blocks.append(block)
        return block

    def add_tangents(self, rows: Affine) -> RowBlock:
        """Add persistent `rows >= 0` that only a solver without cones needs."""
        block = self.require(rows, persistent=True)
        if len(block):
            block = self.blocks[-1] = replace(block, is_tangent=True)
        return block

    def define(self, rows: Affine) -> tuple[Ints, RowBlock]:
        """A persistent column equal to each of `rows`, and the block that says so."""
        columns = self.add_columns(len(rows), -np.inf, persistent=True)
        return columns, self.require(rows - Affine.of(columns), equal=True, persistent=True)

    def shorten(self, rows: Affine) -> Slots:
        """`rows` as `factor * column + offset`, defining a column for each row that has several."""
        slots = Slots.constant(rows.offset)
        slots.column[rows.rows], slots.factor[rows.rows] = rows.columns, rows.values
        long = np.flatnonzero(np.bincount(rows.rows, minlength=len(rows)) > 1)
        if len(long):
            sizes = np.zeros(len(rows))
            np.maximum.at(sizes, rows.rows, np.abs(rows.values))
            sizes = np.where(sizes[long] > 0, sizes[long], 1.0)
            slots.column[long], _ = self.define(rows.take(long) * (1 / sizes))
            slots.factor[long], slots.offset[long] = sizes, 0.0
        return slots

    def by_block(self, values: np.ndarray) -> dict[RowBlock, Any]:
        """One value for each row, split by block. Rows that were added since get 0."""
        ends = np.cumsum([len(block) for block in self.blocks]).tolist()
        values = np.concatenate([values, np.zeros(ends[-1] - len(values), dtype=values.dtype)])
        pairs = zip(self.blocks, ends, strict=True)
        return {block: values[end - len(block) : end] for block, end in pairs}

    def hint(self, basic: Ints, tight: dict[RowBlock, Mask]) -> None:
        """Guess which new columns are basic at the optimum, and which new rows bind."""
        self.hints.append((basic, tight))

    def hold(self, columns: Ints) -> None:
        """Keep these columns, which have no upper bound, at their lower bound of 0 for now."""
        self.upper[columns], self.held = 0.0, np.r_[self.held, columns]

    def free(self, columns: Ints) -> None:
        self.upper[columns] = np.inf
        if len(self.held):
            self.held = np.setdiff1d(self.held, columns)

    def release(self, reduced_costs: Floats | None = None) -> bool:
        """Price the held columns, and say whether any was freed.

        If one has a negative reduced cost, those that nearly do go too. Without costs, all go.
        """
        costs = -np.ones(len(self.held)) if reduced_costs is None else reduced_costs[self.held]
        if costs.min(initial=0) >= -_COST_TOL:
            return False
        self.free(self.held[costs < _NEARLY_NEGATIVE * costs.max(initial=0)])
        return True

    def remove(self, blocks: Iterable[RowBlock]) -> None:
        unwanted = set(blocks)
        self.blocks = [block for block in self.blocks if block not in unwanted]

    def clear(self) -> None:
        """Remove the temporary rows, and fix the temporary columns at 0 for reuse."""
        self.blocks = [block for block in self.blocks if block.persistent]
        freed, self.held = self.temporary, self.held[:0]
        self.cost[freed] = self.lower[freed] = self.upper[freed] = 0.0
        self.integer[freed] = False
        self._temporary, self._spare, self.hints, self.elastic_columns = [], freed, [], []

    def move_to(self, host: Host) -> None:
        """Take the costs, bounds and limits of a host with the same coefficients."""
        first, own = self.blocks[0], slice(host.size)
        self.host, self.cost[own] = host, host.cost
        self.lower[own], self.upper[own] = host.lower, host.upper
        if not np.array_equal((first.lower, first.upper), (host.row_lower, host.row_upper)):
            self.blocks[0] = replace(first, lower=host.row_lower, upper=host.row_upper)

    def view(self, **changes: Any) -> "WorkingModel":
        """The model with these changes to its host's cones or quadratic cost. Only for reading."""
        view = copy.copy(self)
        view.host = replace(self.host, **changes)
        return view

    def snapshot(self, *, conic: bool) -> Host:
        """The whole model; without its cones and quadratic cost unless `conic`."""
        rows = stack(self.blocks)
        quadratic = self.host.quadratic if conic else None
        return replace(
            self.host,
            cost=self.cost,
            lower=self.lower,
            upper=self.upper,
            integer=self.integer,
            matrix=csr.compressed(rows.values, rows.columns, rows.starts, self.size),
            row_lower=rows.lower,
            row_upper=rows.upper,
            quadratic=None if quadratic is None else widened_square(quadratic, self.size),
            cones=self._all_cones() if conic else None,
        )

    def _all_cones(self) -> Cones | None:
        own = self.host.cones
        parts = [] if own is None else [Affine.of_matrix(own.matrix, own.offset)]
        parts += [cone.affine() for cone in self.cones]
        if not parts:
            return None
        rows = Affine.stack(parts)
        matrix = csr.of_affine(rows, self.size)
        return extended(own, matrix, rows.offset, [len(cone) for cone in self.cones])


def stack(blocks: list[RowBlock]) -> RowBlock:
    if len(blocks) == 1:
        return blocks[0]
    counts = np.concatenate([[0], *(block.starts[1:] - block.starts[:-1] for block in blocks)])
    columns, values, lower, upper = (
        np.concatenate([getattr(block, part) for block in blocks])
        for part in ("columns", "values", "lower", "upper")
    )
    return RowBlock(np.cumsum(counts), columns, values, lower, upper, persistent=False)
