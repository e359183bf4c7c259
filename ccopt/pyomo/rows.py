"""Lowers uncertain forms to factored rows, and the rows of chance constraints to `Chance`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Ints
from ccopt.data.errors import ModelError
from ccopt.data.samples import Samples
from ccopt.frontend.errors import no_event_error, no_uncertainty_error, not_affine_error
from ccopt.frontend.maxima import Maxima
from ccopt.frontend.names import named_by_labels, piece_names, stem_of
from ccopt.frontend.rows import assemble
from ccopt.frontend.samples import JointSamples
from ccopt.geometry.events import LinearEvent
from ccopt.program.chance import Chance, Grouping
from ccopt.program.rows import UncertainRows
from ccopt.pyomo.forms import (
    MASK,
    SHIFT,
    BadNumber,
    Form,
    StandIn,
    Unsupported,
    is_linear,
    merge,
    triplets,
)
from ccopt.pyomo.present import NoValue, PresentReader
from ccopt.pyomo.reader import Reader, short
from ccopt.pyomo.recursion import deep_expressions

Row = tuple[str, Any]  # A name and an inequality, which may be ranged.


class UncertainForms:
    """Named forms, with the pieces of the maxima and squares in them."""

    def __init__(
        self,
        reader: Reader,
        linearise: Callable[[Form], Form],
        name: str,
        model: Any = None,
        *,
        squares: bool = False,
    ) -> None:
        """Each form and piece passes through `linearise`, to rid it of convex terms.

        Args:
            model: That every `Uncertain` must be on, if it is known.
            squares: Whether squares of the uncertainty are allowed.
        """
        self._reader, self._linearise, self._squares = reader, linearise, squares
        self._name, self._model = name, model
        self.names: list[str] = []
        self.written: list[Form] = []
        self.stand_ins: dict[int, StandIn] = {}  # By direction, in the order of their columns.
        self._pieces: list[Form] = []
        self._owners: list[int] = []

    def add(self, name: str, form: Form) -> None:
        self.written.append(self._prepared(form))
        self.names.append(name)

    def uncertains(self) -> list[Any]:
        """The `Uncertain`s that the forms mention, in the order of their declaration."""
        used = {key >> SHIFT for form in (*self.written, *self._pieces) for key in form} - {0}
        return self._components({key >> SHIFT for k in used for key in self._direction(k)})

    def assembled(
        self,
        width: int,
        join: Callable[[Iterable[Samples]], Samples],
        uncertains: list[Any] | None = None,
    ) -> tuple[Samples, UncertainRows]:
        """The forms and then the pieces, over `width` columns and then one for each stand-in."""
        row, keys, values = triplets(self.written + self._pieces)
        direction, column = keys >> SHIFT, (keys & MASK) - 1
        if self.stand_ins:
            places = np.full(len(self._reader.directions) + 1, -1)
            places[list(self.stand_ins)] = width + np.arange(len(self.stand_ins))
            stands = places[direction] >= 0
            column[stands], direction[stands] = places[direction[stands]], 0
        if not (uncertain := direction > 0).any():
            raise no_uncertainty_error(self._name)
        used, direction[uncertain] = np.unique(direction[uncertain], return_inverse=True)
        direction[~uncertain] = -1
        samples, directions = self._directions(used, join, uncertains)
        names = self.names + [self._name] * len(self._pieces)
        products = row, column, direction, values
        return samples, assemble(names, products, directions, width + len(self.stand_ins))

    def maxima(self, rows: UncertainRows) -> Maxima:
        """Of the rows that were `assembled`."""
        stand_ins = self.stand_ins.values()
        squared = np.array([stand_in.is_square for stand_in in stand_ins], dtype=bool)
        titles: Any = [_Title(stand_in.node) for stand_in in stand_ins]
        return Maxima(rows, np.array(self._owners, dtype=np.intp), titles, self._name, squared)

    def _prepared(self, form: Form) -> Form:
        known = self._reader.stand_ins
        for key in [key for key in form if key >> SHIFT in known] if known else ():
            stand_in = known[key >> SHIFT]
            if stand_in.is_square and not self._squares:
                raise Unsupported(f"{short(stand_in.node)} is nonlinear in the uncertainty")
            if key & MASK:
                raise Unsupported(
                    f"a decision multiplies {short(stand_in.node)}, where one that is at least 0 "
                    "could stand inside it"
                )
            if key >> SHIFT not in self.stand_ins:
                owner, self.stand_ins[key >> SHIFT] = len(self.stand_ins), stand_in
                pieces = list(map(self._prepared, stand_in.pieces))
                self._pieces += pieces
                self._owners += [owner] * len(pieces)
        return form if is_linear(form) else self._linearise(form)

    def _direction(self, number: int) -> Form:
        return self._reader.directions[number - 1]

    def _directions(
        self, used: Ints, join: Callable[[Iterable[Samples]], Samples], components: list[Any] | None
    ) -> tuple[Samples, csr_array]:
        """The samples of every `Uncertain` in the used directions, and these over their columns."""
        row, keys, values = triplets(list(map(self._direction, used.tolist())))
        units, unit = np.unique(keys >> SHIFT, return_inverse=True)
        coordinates = [self._reader.coordinates[k] for k in units.tolist()]
        components = components or self._components(units.tolist())
        samples = join(component.samples for component in components)
        starts = {id(c): at.start for c, (_, at) in zip(components, samples.places, strict=True)}
        columns = np.array([starts[id(c.parent_component())] + c.position for c in coordinates])
        entries = values, columns[unit], np.searchsorted(row, np.arange(len(used) + 1))
        return samples, csr_array(entries, (len(used), samples.dimension))

    def _components(self, units: Iterable[int]) -> list[Any]:
        coordinates = map(self._reader.coordinates.__getitem__, units)
        owners = {id(owner := data.parent_component()): owner for data in coordinates}.values()
        return sorted(map(self._checked, owners), key=lambda component: component.declared)

    def _checked(self, owner: Any) -> Any:
        """Rows keep the coordinates that they were written with, whatever has that name later."""
        if owner is None or (self._model is not None and owner.model() is not self._model):
            which = "an Uncertain" if owner is None else f"the Uncertain {owner.name}"
            raise ModelError(
                f"{self._name} mentions {which} that is not on its model: it was deleted or "
                f"replaced, never added, or belongs to another model. Delete it, and "
                "declare it again with an Uncertain that is on the model."
            )
        return owner


class _Title:
    """An expression's text, made only if a message needs it."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def __str__(self) -> str:
        return short(self._node)


class ReadRows:
    """A chance constraint as forms that are to be at most 0."""

    def __init__(self, constraint: Any, reader: Reader, linearise: Callable[[Form], Form]) -> None:
        self.constraint, self.heading = constraint, constraint.heading
        model = constraint.parent_component().model()  # None if it is on no block yet.
        self.forms = UncertainForms(reader, linearise, self.heading.name, model)
        self.signs: list[float] = []  # 1 where Pyomo would call the limit an upper bound, else -1.
        self._owners: list[int] = []  # The user's row that each form is a side of.
        for owner, (label, row) in enumerate(constraint.rows):
            try:
                sides = [reader.read(side) for side in row.args]
                names = [label] if len(sides) == 2 else [f"{label} (lower)", f"{label} (upper)"]
                for name, smaller, larger in zip(names, sides, sides[1:], strict=False):
                    is_lower = reader.has_decisions(larger) and not reader.has_decisions(smaller)
                    form = dict(smaller)
                    merge(larger, -1.0, form)
                    if form.get(0) == -math.inf:  # No limit: the row stays, and always holds.
                        form = {key: 0.0 for key in form if key >= 0}
                    self.forms.add(name, form)
                    self._owners.append(owner)
                    self.signs.append(-1.0 if is_lower else 1.0)
            except Unsupported as cause:
                place = f"The row {label!r} of {self.heading.name}"
                if isinstance(cause, BadNumber):
                    raise cause.at(place) from None
                raise not_affine_error(place, str(cause)) from None

    def chance(self, width: int, joint: JointSamples) -> Chance:
        """The rows in factored form over `width` columns."""
        (samples, rows), written = self.forms.assembled(width, joint.of), None
        if self.forms.stand_ins:
            rows, written = self.forms.maxima(rows).as_rows()
        labels = [label for label, _ in self.constraint.rows]
        of_row = np.array(self._owners)
        if written is not None:
            of_row = of_row[written.of_row]
        given = Grouping(of_row, labels)  # In these, the two sides of a range are one row.
        _, parts = named_by_labels(rows, given, list(map(stem_of, labels)), samples.sources)
        if parts is not None and parts is not given:  # The labels renamed some rows.
            sides = zip(self._owners, self.forms.names, strict=True)
            names = [parts.names[k] + name.removeprefix(labels[k]) for k, name in sides]
            written = written and replace(written, names=names)
            rows = replace(rows, names=names if written is None else piece_names(written))
        return self.heading.chance(samples, rows, written, parts)


def current_event(constraint: Any) -> LinearEvent:
    """The safe set of a chance constraint at the variables' current values."""
    reader = PresentReader()
    try:
        with deep_expressions():
            read = ReadRows(constraint, reader, reader.frozen)
        x = np.append(reader.point(), 0.0)
    except NoValue as cause:
        raise no_event_error(cause.variable, constraint.heading.name) from None
    return read.chance(len(x), JointSamples()).event(x)
