"""Reads chance constraints into the factored rows of the neutral program."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array

from ccopt.cvxpy import forms
from ccopt.cvxpy.atoms import dense
from ccopt.cvxpy.forms import COORDINATE_MASK, DECISION_SHIFT, Forms
from ccopt.cvxpy.parameters import Snapshot
from ccopt.cvxpy.reader import Epigraph, NotAffineError, Walk, constant_value, describe
from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.arrays import Floats, Ints
from ccopt.frontend.errors import no_uncertainty_error, not_affine_error
from ccopt.frontend.rows import assemble
from ccopt.frontend.samples import JointSamples
from ccopt.program.chance import Chance
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True, eq=False)
class _Reading:
    name: str
    constraint: Any
    form: Forms  # Each row is at most 0.
    uncertains: list[Uncertain]


class RowReader:
    """Reads chance constraints, then assembles them once the columns are known.

    Attributes:
        variables: Those of the epigraphs too.
        shifts: The terms of parameters that only shift limits.
        built_in: The other parameters. Once one has changed, the rows must be read again.
    """

    def __init__(self, constraints: Sequence[Any], earlier: Sequence[Epigraph] = ()) -> None:
        self._walk = walk = Walk(earlier)
        self._readings = [
            self._read(constraint, "chance" if len(constraints) == 1 else f"chance[{number}]")
            for number, constraint in enumerate(constraints)
        ]
        self.variables = [leaf for leaf in walk.decisions.leaves if isinstance(leaf, cp.Variable)]
        self.shifts = [leaf for leaf in walk.decisions.leaves if not isinstance(leaf, cp.Variable)]
        self.epigraphs, self.built_in = walk.epigraphs, Snapshot(walk.built_in)
        self._coordinates = _places(walk.coordinates.leaves)
        self._entries: csr_array | None = None
        self._parts: list[tuple[UncertainRows, csr_array | None]] = []  # With the shifts' matrix.
        self._rows: list[UncertainRows] = []
        self._shifted: Snapshot | None = None

    def assemble(self, entries: csr_array | None = None) -> tuple[Chance, ...]:
        """The constraints with their present limits, samples, risks and balls.

        They are over the variables' entries, or over columns x if those are `entries @ x`. Rows
        that have not changed since the last call are the same objects.
        """
        if entries is None:
            entries = eye_array(sum(variable.size for variable in self.variables), format="csr")
        if entries is not self._entries:
            count = sum(shift.size for shift in self.shifts)
            wide = block_diag([entries, eye_array(count)], format="csr") if count else entries
            self._parts = [_split_off(rows, count) for rows in self._assembled(wide)]
            self._entries, self._shifted = entries, None
        if self._shifted is None or self._shifted.changed() is not None:
            values = np.concatenate([np.zeros(0), *(v.ravel("F") for v in self.shift_values())])
            self._rows = [
                rows if by is None else replace(rows, rhs_offset=rows.rhs_offset + by @ values)
                for rows, by in self._parts
            ]
            self._shifted = Snapshot(p for shift in self.shifts for p in shift.parameters())
        return self._chances(self._rows)

    def assemble_with_shifts(self, entries: csr_array) -> tuple[Chance, ...]:
        """The constraints where `entries @ x` has the variables, and then the shifts too."""
        return self._chances(self._assembled(entries))

    def shift_values(self) -> list[Floats]:
        return [dense(constant_value(shift)) for shift in self.shifts]

    def _read(self, constraint: Any, default_name: str) -> _Reading:
        name, parts, mentioned = constraint.title or default_name, [], set[Uncertain]()
        for label, expression in constraint.labelled_rows():
            try:
                form, uncertains = self._walk.form(expression)
            except NotAffineError as cause:
                raise not_affine_error(f"{label} of {name}", str(cause)) from None
            parts.append(form)
            mentioned |= uncertains
        if not mentioned:
            raise no_uncertainty_error(name)
        ordered = sorted(mentioned, key=lambda uncertain: uncertain.serial)
        return _Reading(name, constraint, forms.stack(parts), ordered)

    def _chances(self, assembled: list[UncertainRows]) -> tuple[Chance, ...]:
        joint = JointSamples()
        return tuple(
            reading.constraint.heading(reading.name).chance(
                joint.of(uncertain.samples for uncertain in reading.uncertains), rows
            )
            for reading, rows in zip(self._readings, assembled, strict=True)
        )

    def _assembled(self, entries: csr_array) -> list[UncertainRows]:
        places, as_read = _places([*self.variables, *self.shifts]), self._walk.decisions
        in_order = [places[leaf] for leaf in as_read.leaves]
        decisions = as_read.meanings(entries[np.concatenate(in_order)] if self.shifts else entries)
        directions = cache(partial(self._directions, self._walk.coordinates.meanings()))
        assembled = []
        for reading in self._readings:
            form, names = reading.form, reading.constraint.row_names()
            sides = (form.symbols >> DECISION_SHIFT) - 1, (form.symbols & COORDINATE_MASK) - 1
            products, own = (form.rows, *sides, form.values), directions(*reading.uncertains)
            assembled.append(assemble(names, products, own, decisions.shape[0], decisions))
        if self.epigraphs:
            self._check_epigraphs(assembled, entries)
        return assembled

    def _directions(self, meanings: csr_array, *uncertains: Uncertain) -> csr_array:
        """The meaning of each coordinate symbol, over the coordinates of these quantities."""
        columns = np.concatenate([self._coordinates[uncertain] for uncertain in uncertains])
        whole = np.array_equal(columns, np.arange(meanings.shape[1]))
        return meanings if whole else meanings[:, columns]

    def _check_epigraphs(self, assembled: list[UncertainRows], entries: csr_array) -> None:
        """A variable can stand in for a term only where moving away from the term never helps."""
        signs, owners = np.zeros(entries.shape[1]), np.zeros(entries.shape[1], dtype=np.intp)
        places = _places(self.variables)
        for number, epigraph in enumerate(self.epigraphs):
            columns = entries.indices[entries.indptr[places[epigraph.variable]]]
            signs[columns], owners[columns] = epigraph.sign, number
        for reading, read in zip(self._readings, assembled, strict=True):
            rhs, terms = read.rhs_matrix.tocoo(), read.term_matrix.tocoo()
            faults = (
                (rhs.row, rhs.col, signs[rhs.col] * rhs.data > 0, "is on the wrong side"),
                (read.term_row[terms.row], terms.col, signs[terms.col] != 0, "is uncertain"),
            )
            for rows, columns, wrong, fault in faults:
                if wrong.any():
                    term = describe(self.epigraphs[owners[columns[wrong][0]]].term)
                    raise not_affine_error(
                        f"{read.names[rows[wrong][0]]} of {reading.name}",
                        f"the coefficient of {term} {fault}, so the row is not convex",
                    )


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Names for an array's entries, in C order."""
    if not shape:
        return [name]
    indices = itertools.product(*([str(k) for k in range(length)] for length in shape))
    return [f"{name}[{', '.join(index)}]" for index in indices]


def _split_off(rows: UncertainRows, count: int) -> tuple[UncertainRows, csr_array | None]:
    """The rows without their last `count` columns, and the limits' matrix in those if any."""
    if not count:
        return rows, None
    terms, rhs, shifts = rows.term_matrix, rows.rhs_matrix, rows.rhs_matrix[:, -count:]
    rows = replace(rows, term_matrix=terms[:, :-count], rhs_matrix=rhs[:, :-count])
    return rows, shifts if shifts.nnz else None


def _places(leaves: list[Any]) -> dict[Any, Ints]:
    """Where each leaf's entries lie when all are laid end to end."""
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    return {leaf: np.arange(end - leaf.size, end) for leaf, end in zip(leaves, ends, strict=True)}
