"""Reads chance constraints and cost terms into those of the neutral program."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from ccopt.cvxpy.atoms import dense
from ccopt.cvxpy.parameters import Snapshot
from ccopt.cvxpy.readings import Reader, Reading, maxima_of, places_of
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.walk import NotAffineError
from ccopt.data.arrays import Floats, Ints
from ccopt.frontend.errors import no_uncertainty_error, not_affine_error
from ccopt.frontend.measures import check_covered, not_convex_error
from ccopt.frontend.names import named_by_labels
from ccopt.frontend.samples import JointSamples
from ccopt.program import csr
from ccopt.program.chance import Chance, Grouping
from ccopt.program.measures import RiskMeasure
from ccopt.program.rows import UncertainRows

Lowered = tuple[tuple[Chance, ...], tuple[RiskMeasure, ...]]


@dataclass(frozen=True, eq=False)
class _Assembly:
    """The rows of each constraint, then the pieces of each term, then the squares of each."""

    rows: list[Any]
    written: list[Grouping | None]
    maxima: list[Ints]
    columns: list[list[int]]  # Of each term.


class RowReader(Reader):
    """Reads chance constraints and terms once, and lowers them for each solve.

    Attributes:
        columns: For each term, the variables whose sum stands for it. They end the `variables`.
    """

    def __init__(
        self,
        constraints: Sequence[Any],
        terms: Sequence[Any] = (),
        earlier: "RowReader | None" = None,
    ) -> None:
        """The variables that an `earlier` reader of the same objects made are kept."""
        super().__init__(earlier.epigraphs if earlier else ())
        self._constraints, self._terms = constraints, terms
        names = _names(constraints, ["chance"] * len(constraints))
        self._readings = list(map(self._read_constraint, constraints, names))
        names = _names(terms, [type(term).__name__ for term in terms])
        self.losses = list(map(self._read_term, terms, names))
        self.finish()
        self._made: list[Any] = (
            earlier._made if earlier else [[cp.Variable(name=n) for _ in range(2)] for n in names]
        )
        self.columns = [
            made[: 1 + self._has_squares(loss)]
            for made, loss in zip(self._made, self.losses, strict=True)
        ]
        self.variables += [column for columns in self.columns for column in columns]
        self._entries: csr_array | None = None
        self._shifted: Snapshot | None = None

    def assemble(self, entries: csr_array | None = None) -> Lowered:
        """The constraints and terms with their present limits, samples, risks and balls.

        They are over the variables' entries, or over columns x if those are `entries @ x`. Rows
        that have not changed since the last call are the same objects.
        """
        if entries is None:
            entries = _identity(self.variables)
        if entries is not self._entries:
            count = sum(shift.size for shift in self.shifts)
            self._assembly = self._assembled(csr.with_identity(entries, count))
            self._parts = [_split_off(rows, count) for rows in self._assembly.rows]
            self._entries, self._shifted = entries, None
        if self._shifted is None or self._shifted.changed() is not None:
            values = np.concatenate([np.zeros(0), *(v.ravel("F") for v in self.shift_values())])
            shifted = [
                rows if by is None else replace(rows, rhs_offset=rows.rhs_offset + by @ values)
                for rows, by in self._parts
            ]
            self._assembly = replace(self._assembly, rows=shifted)
            self._shifted = Snapshot(p for shift in self.shifts for p in shift.parameters())
        return self._lowered(self._assembly)

    def assemble_with_shifts(self, entries: csr_array) -> Lowered:
        """The same where `entries @ x` has the variables, and then the shifts too."""
        return self._lowered(self._assembled(entries))

    def values(self) -> Floats:
        """The variables' entries at their present values. Those that stand for terms are 0."""
        meant = {epigraph.variable: epigraph.term for epigraph in self.epigraphs}
        meant |= {column: cp.Constant(0.0) for columns in self.columns for column in columns}
        values = [dense(meant.get(leaf, leaf).value).ravel("F") for leaf in self.variables]
        return np.concatenate([np.zeros(0), *values])

    def _read_constraint(self, constraint: Any, name: str) -> Reading:
        try:
            reading = self.read(name, constraint.args)
        except NotAffineError as cause:
            label = constraint.labelled_rows()[cause.place][0]
            raise not_affine_error(f"{label} of {name}", str(cause)) from None
        if not reading.uncertains:
            raise no_uncertainty_error(name)
        return reading

    def _read_term(self, term: Any, name: str) -> Reading:
        try:
            reading = self.read(name, [term.loss])
        except NotAffineError as cause:
            raise not_convex_error(name, str(cause)) from None
        if term.shares is not None:
            check_covered(name, reading.uncertains, term.shares.name(), term.uncertains())
        return replace(reading, uncertains=term.uncertains())

    def _has_squares(self, loss: Reading) -> bool:
        """Whether a square is left once those of weight 0 are dropped."""
        if not any(stand_in.is_squared for stand_in in loss.stand_ins):
            return False
        rows = self.assembler(_identity([*self.variables, *self.shifts]))(loss, [loss.name])
        return maxima_of(loss, rows).squares() is not None

    def _assembled(self, entries: csr_array) -> _Assembly:
        assembler, column_of = self.assembler(entries), self._column_finder(entries)
        check = self._epigraph_check(column_of, entries.shape[1])
        assembly, squares = _Assembly([], [], [], []), []
        for constraint, reading in zip(self._constraints, self._readings, strict=True):
            rows, written = assembler(reading, constraint.row_names()), None
            if reading.stand_ins:
                rows, written = maxima_of(reading, rows).as_rows()
            sources = [uncertain.samples.sources[0] for uncertain in reading.uncertains]
            rows, written = named_by_labels(rows, written, constraint.row_stems(), sources)
            if fault := check(rows):
                raise not_affine_error(f"{rows.names[fault[0]]} of {reading.name}", fault[1])
            assembly.rows.append(rows)
            assembly.written.append(written)
        for loss, columns in zip(self.losses, self.columns, strict=True):
            rows, maxima, own = assembler(loss, [loss.name]), np.zeros(1, np.intp), None
            if loss.stand_ins:
                read = maxima_of(loss, rows)
                (rows, maxima), own = read.as_sum(), read.squares()
            if fault := check(rows) or (own and (check(own) or check(own.times(-1)))):
                raise not_convex_error(loss.name, fault[1])
            assembly.rows.append(rows)
            assembly.maxima.append(maxima)
            assembly.columns.append([int(column_of(column)[0]) for column in columns])
            squares.append(own)
        assembly.rows.extend(squares)
        return assembly

    def _lowered(self, assembly: _Assembly) -> Lowered:
        joint, rows = JointSamples(), iter(assembly.rows)

        def samples(reading: Reading) -> Any:
            return joint.of(uncertain.samples for uncertain in reading.uncertains)

        parts = zip(self._constraints, self._readings, assembly.written, strict=True)
        chances = tuple(
            constraint.heading(reading.name).chance(samples(reading), next(rows), written)
            for constraint, reading, written in parts
        )
        by_key, measures = {chance.key: chance for chance in chances}, []
        pieces = [next(rows) for _ in self._terms]
        for k, (term, loss) in enumerate(zip(self._terms, self.losses, strict=True)):
            shared = None
            if (host := term.shares) is not None:  # It is missing where a term is read alone.
                shared = by_key.get(host.key)
                shared = shared or host.heading(loss.name).chance(samples(loss), pieces[k])
            column, *other = assembly.columns[k]
            parts_of_loss = pieces[k], assembly.maxima[k], column, next(rows), *other
            measures.append(term.heading(loss.name, shared).measure(samples(loss), *parts_of_loss))
        return chances, tuple(measures)

    def _column_finder(self, entries: csr_array) -> Callable[[Any], Ints]:
        """For the variables that were made here, each entry of which is one column."""
        places = places_of(self.variables) if self.epigraphs or self._terms else {}
        return lambda variable: entries.indices[entries.indptr[places[variable]]]

    def _epigraph_check(self, column_of: Any, width: int) -> Callable[[UncertainRows], Any]:
        """A variable can stand in for a term only where moving away from the term never helps.

        The check gives the first row where it does, and why.
        """
        signs, owners = np.zeros(width), np.zeros(width, dtype=np.intp)
        for number, epigraph in enumerate(self.epigraphs):
            columns = column_of(epigraph.variable)
            signs[columns], owners[columns] = epigraph.sign, number

        def check(read: UncertainRows) -> tuple[int, str] | None:
            rhs, terms = read.rhs_matrix.tocoo(), read.term_matrix.tocoo()
            faults = (
                (rhs.row, rhs.col, signs[rhs.col] * rhs.data > 0, "is on the wrong side"),
                (read.term_row[terms.row], terms.col, signs[terms.col] != 0, "is uncertain"),
            )
            for rows, columns, wrong, fault in faults:
                if wrong.any():
                    term = describe(self.epigraphs[owners[columns[wrong][0]]].term)
                    return rows[wrong][0], f"the coefficient of {term} {fault}, so it is not convex"
            return None

        return check if self.epigraphs else lambda read: None


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Names for an array's entries, in C order."""
    if not shape:
        return [name]
    indices = itertools.product(*([str(k) for k in range(length)] for length in shape))
    return [f"{name}[{', '.join(index)}]" for index in indices]


def _names(items: Sequence[Any], kinds: list[str]) -> list[str]:
    """Each one's title, or else its kind, which is numbered if there are several."""
    numbers = {kind: itertools.count() for kind in set(kinds) if kinds.count(kind) > 1}
    defaults = [f"{kind}[{next(numbers[kind])}]" if kind in numbers else kind for kind in kinds]
    return [item.title or default for item, default in zip(items, defaults, strict=True)]


def _identity(leaves: Sequence[Any]) -> csr_array:
    return csr.identity(sum(leaf.size for leaf in leaves))


def _split_off(rows: UncertainRows | None, count: int) -> tuple[Any, csr_array | None]:
    """The rows without their last `count` columns, and the limits' matrix in those if any."""
    if rows is None or not count:
        return rows, None
    terms, _ = csr.split_columns(rows.term_matrix, rows.width - count)
    rhs, shifts = csr.split_columns(rows.rhs_matrix, rows.width - count)
    return replace(rows, term_matrix=terms, rhs_matrix=rhs), shifts if shifts.nnz else None
