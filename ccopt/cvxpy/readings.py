"""From expressions to factored rows, over symbols that they share."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from ccopt.cvxpy import forms
from ccopt.cvxpy.atoms import dense
from ccopt.cvxpy.forms import COORDINATE_MASK, DECISION_SHIFT, Forms
from ccopt.cvxpy.parameters import Snapshot
from ccopt.cvxpy.pieces import StandIn
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.uncertain import Uncertain, in_order
from ccopt.cvxpy.walk import Epigraph, NotAffineError, Walk, constant_value
from ccopt.data.arrays import Floats, Ints
from ccopt.frontend.maxima import Maxima
from ccopt.frontend.rows import assemble
from ccopt.program import csr
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True, eq=False)
class Reading:
    """The rows of one constraint, term or equality, still over symbols."""

    name: str
    form: Forms
    uncertains: list[Uncertain]  # Whose coordinates the rows are over.
    stand_ins: list[StandIn]


class Reader:
    """Reads expressions, then assembles their rows once the columns are known.

    Attributes:
        variables: Those of the epigraphs too.
        shifts: The terms of parameters that only shift limits.
        built_in: The other parameters. Once one has changed, the rows must be read again.
    """

    def __init__(self, earlier: Sequence[Epigraph] = ()) -> None:
        self._walk = Walk(earlier)

    def read(self, name: str, expressions: Sequence[Any]) -> Reading:
        parts, mentioned = [], set[Any]()
        for place, expression in enumerate(expressions):
            try:
                form, leaves = self._walk.form(expression)
            except NotAffineError as cause:
                cause.place = place
                raise
            parts.append(form)
            mentioned |= leaves
        uncertains = in_order(leaf for leaf in mentioned if isinstance(leaf, Uncertain))
        stand_ins = [stand_in for stand_in in self._walk.stand_ins if stand_in in mentioned]
        return Reading(name, forms.stack(parts), uncertains, stand_ins)

    def finish(self) -> None:
        """Call once everything is read."""
        walk = self._walk
        leaves = [leaf for leaf in walk.decisions.leaves if not isinstance(leaf, StandIn)]
        self.variables = [leaf for leaf in leaves if isinstance(leaf, cp.Variable)]
        self.shifts = [leaf for leaf in leaves if not isinstance(leaf, cp.Variable)]
        self.epigraphs, self.built_in = walk.epigraphs, Snapshot(walk.built_in)

    def shift_values(self) -> list[Floats]:
        return [dense(constant_value(shift)) for shift in self.shifts]

    def assembler(self, entries: csr_array) -> Callable[[Reading, list[str]], UncertainRows]:
        """Gives a reading's rows over x, where `entries @ x` has the variables and the shifts.

        Its own stand-ins are further columns, and their pieces further rows.
        """
        as_read, stand_ins = self._walk.decisions, self._walk.stand_ins
        width, own = entries.shape[1], places_of(stand_ins)
        entries = csr.with_identity(entries, sum(stand_in.size for stand_in in stand_ins))
        places = places_of([*self.variables, *self.shifts, *stand_ins])
        order = np.concatenate([np.zeros(0, np.intp), *(places[leaf] for leaf in as_read.leaves)])
        decisions = as_read.meanings(csr.take(entries, order))
        directions = cache(partial(self._directions, self._walk.coordinates.meanings()))

        def rows(reading: Reading, names: list[str]) -> UncertainRows:
            form = forms.stack([reading.form, *(s.pieces for s in reading.stand_ins)])
            sides = (form.symbols >> DECISION_SHIFT) - 1, (form.symbols & COORDINATE_MASK) - 1
            meanings = decisions
            if len(reading.stand_ins) < len(stand_ins):
                kept = [np.arange(width), *(width + own[s] for s in reading.stand_ins)]
                meanings = decisions[:, np.concatenate(kept)]
            names = names + [""] * (form.size - len(names))
            products, seen = (form.rows, *sides, form.values), directions(*reading.uncertains)
            return assemble(names, products, seen, decisions.shape[0], meanings)

        return rows

    def _directions(self, meanings: csr_array, *uncertains: Uncertain) -> csr_array:
        """The meaning of each coordinate symbol, over the coordinates of these quantities."""
        leaves = self._walk.coordinates.leaves
        read = set(map(id, leaves))
        places = places_of([*leaves, *(xi for xi in uncertains if id(xi) not in read)])
        columns = np.concatenate([places[uncertain] for uncertain in uncertains])
        if np.array_equal(columns, np.arange(meanings.shape[1])):
            return meanings
        return csr.widened(meanings, sum(map(len, places.values())))[:, columns]


def maxima_of(reading: Reading, rows: UncertainRows) -> Maxima:
    stand_ins, places = reading.stand_ins, places_of(reading.stand_ins)
    owners = np.concatenate([np.zeros(0, np.intp), *(places[s][s.owners] for s in stand_ins)])
    of_entry = np.arange(len(stand_ins)).repeat([s.size for s in stand_ins])
    squared = np.array([s.is_squared for s in stand_ins], dtype=bool)[of_entry]
    titles: list[Any] = [_Title(s.atom) for s in stand_ins]
    return Maxima(rows, owners, [titles[k] for k in of_entry], reading.name, squared)


@dataclass(eq=False)
class _Title:
    """Printing an expression is slow, so it waits for an error."""

    atom: Any

    def __str__(self) -> str:
        return describe(self.atom)


def places_of(leaves: Sequence[Any]) -> dict[Any, Ints]:
    """Where each leaf's entries lie when all are laid end to end."""
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    return {leaf: np.arange(end - leaf.size, end) for leaf, end in zip(leaves, ends, strict=True)}
