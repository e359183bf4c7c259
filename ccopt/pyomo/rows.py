"""Lowers the rows of chance constraints to `Chance`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Ints
from ccopt.data.errors import ModelError
from ccopt.data.samples import Samples
from ccopt.frontend.errors import no_event_error, no_uncertainty_error, not_affine_error
from ccopt.frontend.rows import assemble
from ccopt.frontend.samples import JointSamples
from ccopt.geometry.events import LinearEvent
from ccopt.program.chance import Chance, Grouping
from ccopt.pyomo.evaluation import Values
from ccopt.pyomo.forms import MASK, SHIFT, BadNumber, Form, Unsupported, is_linear, merge, triplets
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.recursion import deep_expressions

Row = tuple[str, Any]  # A name and an inequality, which may be ranged.


class ReadRows:
    """A chance constraint as forms that are to be at most 0."""

    def __init__(self, constraint: Any, reader: Reader, linearise: Callable[[Form], Form]) -> None:
        """Each row passes through `linearise`, to rid it of convex terms."""
        self.constraint, self.heading, self._reader = constraint, constraint.heading, reader
        self.names: list[str] = []
        self.forms: list[Form] = []
        self.signs: list[float] = []  # 1 where Pyomo would call the limit an upper bound, else -1.
        for label, row in constraint.rows:
            try:
                sides = [reader.read(side) for side in row.args]
                names = [label] if len(sides) == 2 else [f"{label} (lower)", f"{label} (upper)"]
                for name, smaller, larger in zip(names, sides, sides[1:], strict=False):
                    is_lower = _has_decisions(larger) and not _has_decisions(smaller)
                    form = dict(smaller)
                    merge(larger, -1.0, form)
                    if form.get(0) == -math.inf:  # No limit: the row stays, and always holds.
                        form = {key: 0.0 for key in form if key >= 0}
                    self.names.append(name)
                    self.forms.append(linearise(form))
                    self.signs.append(-1.0 if is_lower else 1.0)
            except Unsupported as cause:
                place = f"The row {label!r} of {self.heading.name}"
                if isinstance(cause, BadNumber):
                    raise ModelError(
                        f"{place} cannot be read: {cause}. Correct the data."
                    ) from None
                raise not_affine_error(place, str(cause)) from None

    def chance(self, width: int, joint: JointSamples) -> Chance:
        """The rows in factored form over `width` columns."""
        row, keys, values = triplets(self.forms)
        direction = (keys >> SHIFT) - 1
        if not (uncertain := direction >= 0).any():
            raise no_uncertainty_error(self.heading.name)
        used, direction[uncertain] = np.unique(direction[uncertain], return_inverse=True)
        samples, directions = self._directions(used, joint)
        products = row, (keys & MASK) - 1, direction, values
        rows = assemble(self.names, products, directions, width)
        labels, sizes = zip(
            *((label, row.nargs() - 1) for label, row in self.constraint.rows), strict=True
        )
        parts = Grouping(np.arange(len(labels)).repeat(sizes), labels)
        return self.heading.chance(samples, rows, None, parts)

    def _directions(self, used: Ints, joint: JointSamples) -> tuple[Samples, csr_array]:
        """The samples of every `Uncertain` in the used directions, and these over their columns."""
        row, keys, values = triplets([self._reader.directions[k] for k in used.tolist()])
        units, unit = np.unique(keys >> SHIFT, return_inverse=True)
        coordinates = [self._reader.coordinates[k] for k in units.tolist()]
        owners = {id(owner := data.parent_component()): owner for data in coordinates}.values()
        components = sorted(map(self._checked, owners), key=lambda component: component.declared)
        samples = joint.of(component.samples for component in components)
        starts = {id(c): at.start for c, (_, at) in zip(components, samples.places, strict=True)}
        columns = np.array([starts[id(c.parent_component())] + c.position for c in coordinates])
        entries = values, columns[unit], np.searchsorted(row, np.arange(len(used) + 1))
        return samples, csr_array(entries, (len(used), samples.dimension))

    def _checked(self, owner: Any) -> Any:
        """Rows keep the coordinates that they were written with, whatever has that name later."""
        model = self.constraint.parent_component().model()  # None if it is on no block yet.
        if owner is None or (model is not None and owner.model() is not model):
            which = "an Uncertain" if owner is None else f"the Uncertain {owner.name}"
            raise ModelError(
                f"The chance constraint {self.heading.name} mentions {which} that is not on its "
                "model: it was deleted or replaced, never added, or belongs to another model. "
                "Delete the chance constraint, and declare it again with an Uncertain that is on "
                "the model."
            )
        return owner


def current_event(constraint: Any) -> LinearEvent:
    """The safe set of a chance constraint at the variables' current values."""
    reader, numbers = Reader(), []
    with deep_expressions():
        read = ReadRows(constraint, reader, lambda form: form)
        variable: Any
        for variable in reader.variables:
            if variable.value is None:
                raise no_event_error(variable.name, read.heading.name)
            numbers.append(float(variable.value))
        x = np.array([*numbers, 0.0])
        if not all(map(is_linear, read.forms)):  # Convex terms become part of the constant.
            at_origin = Values(reader.variables, x).excesses(constraint)
            for form, excess in zip(read.forms, at_origin, strict=True):
                if not is_linear(form):
                    for key in [key for key in form if key < 0]:
                        del form[key]
                    form[0] = excess.real - sum(form[k] * x[k - 1] for k in form if 0 < k <= MASK)
    return read.chance(len(x), JointSamples()).event(x)


def _has_decisions(form: Form) -> bool:
    return any(key & MASK for key in form)
