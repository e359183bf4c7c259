"""Lowers the rows of chance constraints to `Chance`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.data.errors import ModelError
from ccopt.data.samples import Samples
from ccopt.frontend.assembly import (
    Heading,
    JointSamples,
    chance_rows,
    no_uncertainty_error,
    not_affine_error,
)
from ccopt.geometry.events import LinearEvent
from ccopt.program.chance import Chance
from ccopt.program.terms import factor
from ccopt.pyomo.forms import MASK, SHIFT, BadNumber, Form, Unsupported, combine, merge, triplets
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.recursion import deep_expressions

Row = tuple[str, Any]  # A name and an inequality, which may be ranged.


@dataclass(frozen=True)
class ModelHeading(Heading):
    model: Any  # None for a chance constraint that is on no block yet.


@dataclass(frozen=True)
class ReadRows:
    """A chance constraint as forms that are to be at most 0."""

    heading: Heading
    names: list[str]
    forms: list[Form]
    signs: list[float]  # 1 where Pyomo would call the row's limit an upper bound, else -1.


def read_rows(
    heading: Heading, rows: Sequence[Row], reader: Reader, linearise: Callable[[Form], Form]
) -> ReadRows:
    """Read the rows, and pass each through `linearise` to rid it of convex terms."""
    read = ReadRows(heading, [], [], [])
    for label, row in rows:
        try:
            sides = [reader.read(side) for side in row.args]
            names = [label] if len(sides) == 2 else [f"{label} (lower)", f"{label} (upper)"]
            for name, smaller, larger in zip(names, sides, sides[1:], strict=False):
                is_lower = _has_decisions(larger) and not _has_decisions(smaller)
                form = dict(smaller)
                merge(larger, -1.0, form)
                if form.get(0) == -math.inf:  # No limit: the row stays, and always holds.
                    form = {key: 0.0 for key in form if key >= 0}
                read.names.append(name)
                read.forms.append(linearise(form))
                read.signs.append(-1.0 if is_lower else 1.0)
        except Unsupported as cause:
            place = f"The row {label!r} of {heading.name}"
            if isinstance(cause, BadNumber):
                raise ModelError(f"{place} cannot be read: {cause}. Correct the data.") from None
            raise not_affine_error(place, str(cause)) from None
    return read


def assemble(read: ReadRows, reader: Reader, width: int, joint: JointSamples) -> Chance:
    """The rows in factored form over `width` columns."""
    count = len(read.forms)
    row, keys, values = triplets(read.forms)
    direction, column = keys >> SHIFT, (keys & MASK) - 1
    uncertain, decided = direction > 0, column >= 0
    if not uncertain.any():
        raise no_uncertainty_error(read.heading.name)
    used, direction[uncertain] = np.unique(direction[uncertain], return_inverse=True)
    samples, directions = _directions(used, reader, joint, read.heading)

    both, neither = uncertain & decided, ~uncertain & ~decided
    right, left = decided & ~uncertain, uncertain & ~decided
    starts = np.searchsorted(row[right], np.arange(count + 1))
    rhs_matrix = csr_array((-values[right], column[right], starts), shape=(count, width))
    rhs_matrix.sort_indices()
    return chance_rows(
        read.heading,
        samples,
        read.names,
        fixed=_dense_sums(row[left], direction[left], values[left], directions, count),
        terms=factor(row[both], direction[both], column[both], values[both], directions, width),
        rhs_matrix=rhs_matrix,
        rhs_offset=np.bincount(row[neither], -values[neither], count).astype(float),
    )


def current_event(heading: Heading, rows: Sequence[Row]) -> LinearEvent:
    """The safe set of the rows at the variables' current values."""
    reader = Reader()
    with deep_expressions():
        read = read_rows(heading, rows, reader, lambda form: form)
    point = [1.0]
    variable: Any
    for variable in reader.variables:
        if variable.value is None:
            raise ModelError(
                f"{variable.name} has no value, so {heading.name} has no event yet. "
                "Solve the model, or set the value."
            )
        point.append(float(variable.value))
    forms = [_with_values(form, reader, point) for form in read.forms]
    x: Floats = np.array([*point[1:], 0.0])
    return assemble(replace(read, forms=forms), reader, len(x), JointSamples()).event(x)


def _has_decisions(form: Form) -> bool:
    return any(key & MASK for key in form)


def _directions(
    used: Ints, reader: Reader, joint: JointSamples, heading: Heading
) -> tuple[Samples, csr_array]:
    """The samples of every `Uncertain` in the used directions, and these over their columns."""
    row, keys, values = triplets([reader.directions[k - 1] for k in used.tolist()])
    units, unit = np.unique(keys >> SHIFT, return_inverse=True)
    coordinates = [reader.coordinates[k] for k in units.tolist()]
    owners = [coordinate.parent_component() for coordinate in coordinates]
    distinct = {id(owner): owner for owner in owners}.values()
    for owner in distinct:
        _check_owner(owner, heading)
    components = sorted(distinct, key=lambda component: component.declared)
    parts = [component.samples for component in components]
    starts, start = {}, 0
    for component, part in zip(components, parts, strict=True):
        starts[id(component)], start = start, start + part.dimension
    pairs = zip(owners, coordinates, strict=True)
    columns = np.array([starts[id(owner)] + coordinate.position for owner, coordinate in pairs])
    row_starts = np.searchsorted(row, np.arange(len(used) + 1))
    return joint.of(parts), csr_array((values, columns[unit], row_starts), (len(used), start))


def _check_owner(owner: Any, heading: Heading) -> None:
    """Rows keep the coordinates that they were written with, whatever has that name later."""
    model = getattr(heading, "model", None)
    if owner is None or (model is not None and owner.model() is not model):
        which = "an Uncertain" if owner is None else f"the Uncertain {owner.name}"
        raise ModelError(
            f"The chance constraint {heading.name} mentions {which} that is not on its model: it "
            "was deleted or replaced, never added, or belongs to another model. Delete the chance "
            "constraint, and declare it again with an Uncertain that is on the model."
        )


def _dense_sums(
    row: Ints, direction: Ints, values: Floats, directions: csr_array, count: int
) -> Floats:
    """Each row's sum of `value * directions[direction]`. SciPy's overhead would dominate this."""
    starts, lengths = directions.indptr[direction], np.diff(directions.indptr)[direction]
    source = np.repeat(np.arange(len(row)), lengths)
    entry = np.arange(len(source)) + (starts + lengths - np.cumsum(lengths))[source]
    sums = np.zeros((count, directions.shape[1]))
    np.add.at(
        sums, (row[source], directions.indices[entry]), values[source] * directions.data[entry]
    )
    return sums


def _with_values(form: Form, reader: Reader, point: list[float]) -> Form:
    """The form with its nonlinear terms replaced by their value at the point."""
    nonlinear = {key: weight for key, weight in form.items() if key < 0}
    linear = {key: weight for key, weight in form.items() if key >= 0}
    return combine((1.0, linear), (reader.evaluate(nonlinear, point), {0: 1.0}))
