"""Reads chance constraints into the factored rows of the neutral program."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from ccopt.cvxpy import forms
from ccopt.cvxpy.forms import COORDINATE_MASK, DECISION_SHIFT, Forms
from ccopt.cvxpy.reader import NotAffineError, Walk, describe
from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.arrays import Ints
from ccopt.frontend.errors import no_uncertainty_error, not_affine_error
from ccopt.frontend.rows import Heading, assemble
from ccopt.frontend.samples import JointSamples
from ccopt.program.chance import Chance


@dataclass(frozen=True, eq=False)
class _Reading:
    heading: Heading
    row_names: list[str]
    form: Forms  # Each row is at most 0.
    uncertains: list[Uncertain]


class RowReader:
    """Reads constraints one by one, then assembles them once the columns are known."""

    def __init__(self) -> None:
        self._walk = Walk()
        self._readings: list[_Reading] = []
        self.variables = self._walk.decisions.leaves  # Those of the epigraphs too.
        self.epigraphs = self._walk.epigraphs

    def read(self, heading: Heading, rows: Sequence[tuple[str, Any]], names: list[str]) -> None:
        """Add the constraint of these labelled expressions, each at most 0, and entry names."""
        parts, mentioned = [], set[Uncertain]()
        for label, expression in rows:
            try:
                form, uncertains = self._walk.form(expression)
            except NotAffineError as cause:
                raise not_affine_error(f"{label} of {heading.name}", str(cause)) from None
            parts.append(form)
            mentioned |= uncertains
        if not mentioned:
            raise no_uncertainty_error(heading.name)
        ordered = sorted(mentioned, key=lambda uncertain: uncertain.serial)
        self._readings.append(_Reading(heading, names, forms.stack(parts), ordered))

    def assemble(self, entries: csr_array | None = None) -> tuple[Chance, ...]:
        """The rows over the variables' entries, or over columns x if those are `entries @ x`."""
        decisions = self._walk.decisions.meanings(entries)
        joint = JointSamples()
        directions: dict[Any, csr_array] = {}
        chances = []
        for reading in self._readings:
            samples = joint.of(uncertain.samples for uncertain in reading.uncertains)
            if samples not in directions:
                directions[samples] = self._directions(reading.uncertains)
            form = reading.form
            sides = (form.symbols >> DECISION_SHIFT) - 1, (form.symbols & COORDINATE_MASK) - 1
            products, width = (form.rows, *sides, form.values), decisions.shape[0]
            rows = assemble(reading.row_names, products, directions[samples], width, decisions)
            chances.append(reading.heading.chance(samples, rows))
        if self.epigraphs:
            self._check_epigraphs(chances, entries)
        return tuple(chances)

    def _directions(self, uncertains: list[Uncertain]) -> csr_array:
        """The meaning of each coordinate symbol, over the coordinates of these quantities."""
        places = _places(self._walk.coordinates.leaves)
        columns = np.concatenate([places[uncertain] for uncertain in uncertains])
        meanings = self._walk.coordinates.meanings()
        whole = np.array_equal(columns, np.arange(meanings.shape[1]))
        return meanings if whole else meanings[:, columns]

    def _check_epigraphs(self, chances: list[Chance], entries: csr_array | None) -> None:
        """A variable can stand in for a term only where moving away from the term never helps."""
        if entries is None:
            entries = eye_array(chances[0].rows.rhs_matrix.shape[1], format="csr")
        signs, owners = np.zeros(entries.shape[1]), np.zeros(entries.shape[1], dtype=np.intp)
        places = _places(self.variables)
        for number, epigraph in enumerate(self.epigraphs):
            columns = entries.indices[entries.indptr[places[epigraph.variable]]]
            signs[columns], owners[columns] = epigraph.sign, number
        for chance in chances:
            rhs, terms = chance.rows.rhs_matrix.tocoo(), chance.rows.term_matrix.tocoo()
            faults = (
                (rhs.row, rhs.col, signs[rhs.col] * rhs.data > 0, "is on the wrong side"),
                (chance.rows.term_row[terms.row], terms.col, signs[terms.col] != 0, "is uncertain"),
            )
            for rows, columns, wrong, fault in faults:
                if wrong.any():
                    term = describe(self.epigraphs[owners[columns[wrong][0]]].term)
                    raise not_affine_error(
                        f"{chance.rows.names[rows[wrong][0]]} of {chance.name}",
                        f"the coefficient of {term} {fault}, so the row is not convex",
                    )


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Names for an array's entries, in C order."""
    if not shape:
        return [name]
    indices = itertools.product(*([str(k) for k in range(length)] for length in shape))
    return [f"{name}[{', '.join(index)}]" for index in indices]


def _places(leaves: list[Any]) -> dict[Any, Ints]:
    """Where each leaf's entries lie when all are laid end to end."""
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    return {leaf: np.arange(end - leaf.size, end) for leaf, end in zip(leaves, ends, strict=True)}
