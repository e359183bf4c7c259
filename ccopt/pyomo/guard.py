"""Stops a reformulated model from being solved once what was built into it has changed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pyomo import core as pyo
from pyomo.core.base.constraint import ScalarConstraint
from pyomo.core.expr.compare import compare_expressions

from ccopt.data.errors import ModelError
from ccopt.data.tolerances import HOST_TOL
from ccopt.frontend.errors import stale_error
from ccopt.frontend.samples import Sampled
from ccopt.pyomo.bounds import LinearRow, column_bounds
from ccopt.pyomo.components import active_constraints
from ccopt.pyomo.forms import Unsupported, is_linear, is_uncertain
from ccopt.pyomo.host import Builder
from ccopt.pyomo.lowering import read_constraint

Row = tuple[list[tuple[Any, float]], float, float]  # Variables with their weights, and two limits.
_NO_ROW: Row = [], 0.0, 0.0


class Guard(ScalarConstraint):
    """A trivial constraint. Reading it, as any solver must, raises once the model is stale."""

    read: Iterable[tuple[Any, Any]] = ()  # Components, with the `content` that was built in.
    signs: Iterable[tuple[Any, float]] = ()  # The factors of terms, with the sign that they had.
    # Big-Ms come from these variables' `extent`s and constraints' rows, which may only tighten.
    extents: Iterable[tuple[Any, tuple[float, float]]] = ()
    rows: Sequence[tuple[Any, Row]] = ()

    @property
    def expr(self) -> Any:
        self._check()
        return super().expr

    def to_bounded_expression(self, *args: Any, **options: Any) -> Any:
        self._check()
        return super().to_bounded_expression(*args, **options)

    def follow(self, copies: dict[int, Any]) -> None:
        """Watch a clone's own constraints and expressions, given by the ids of the originals."""
        self.rows = [(copies[id(constraint)], row) for constraint, row in self.rows]
        parts = (copies.get(id(part), part) for part, _ in self.read)
        self.read = [(part, content(part)) for part in parts]

    def _check(self) -> None:
        for part, old in self.read:
            if not _is_unchanged(part, old):
                raise self._stale(f"The {_kind(part)} {part.name}")
        for factor, sign in self.signs:
            if sign * pyo.value(factor) < 0:
                raise self._stale(f"The sign of the factor `{factor}`")
        for variable, (lower, upper) in self.extents:
            low, high = extent(variable)
            if _exceeds(-low, -lower) or _exceeds(high, upper):
                raise self._stale(f"A bound of {variable.name}, on which big-Ms rest,")
        if self.rows:
            self._check_rows()

    def _check_rows(self) -> None:
        active = set(map(id, active_constraints(self.parent_block().parent_block())[1]))
        builder = Builder()
        for constraint, old in self.rows:
            new = _read(constraint, builder) if id(constraint) in active else _NO_ROW
            if not _implies(new, old):
                raise self._stale(f"The constraint {constraint.name}, on which big-Ms rest,")

    def _stale(self, what: str) -> ModelError:
        return stale_error(
            what,
            " on the original model. If that was transformed in place, first delete its "
            f"block {self.parent_block().name} and activate what it replaced",
        )


def content(part: Any) -> Any:
    """What is read of an Uncertain, a named expression, a fixed variable or a parameter."""
    if isinstance(part, Sampled):
        return part.samples
    if part.is_named_expression_type():
        return part.expr
    return None if part.is_variable_type() and not part.fixed else part(exception=False)


def extent(variable: Any) -> tuple[float, float]:
    """The least and the greatest value that a variable can take."""
    if variable.fixed and variable.value is not None:
        return variable.value, variable.value
    lower, upper, is_integer = column_bounds(variable)
    if is_integer:  # As `presolve` rounds them.
        lower = math.ceil(lower - 1e-9) if math.isfinite(lower) else lower
        upper = math.floor(upper + 1e-9) if math.isfinite(upper) else upper
    return lower, upper


def over_variables(row: LinearRow, variables: Sequence[Any]) -> Row:
    """A row in terms that a clone or a pickle of the model keeps."""
    form, low, high = row
    terms = [(variables[key - 1], weight) for key, weight in form.items() if key]
    return terms, low - form.get(0, 0.0), high - form.get(0, 0.0)


def _is_unchanged(part: Any, old: Any) -> bool:
    new = content(part)
    if new is old or isinstance(part, Sampled):
        return new is old
    return bool(compare_expressions(new, old) if part.is_named_expression_type() else new == old)


def _kind(part: Any) -> str:
    if isinstance(part, Sampled):
        return "Uncertain"
    if part.is_named_expression_type():
        return "Expression"
    return "fixed variable" if part.is_variable_type() else "Param"


def _read(constraint: Any, builder: Builder) -> Row:
    try:
        row = read_constraint(constraint, builder)
    except Unsupported:
        return _NO_ROW
    is_plain = is_linear(row[0]) and not is_uncertain(row[0])
    return over_variables(row, builder.reader.variables) if is_plain else _NO_ROW


def _implies(new: Row, old: Row) -> bool:
    """Whether the old row holds wherever the new one and the variables' bounds do."""
    _, low, high = old
    gaps: dict[int, float] = defaultdict(float)
    variables = {}
    for sign, terms in ((1.0, old[0]), (-1.0, new[0])):
        for variable, weight in terms:
            gaps[id(variable)] += sign * weight
            variables[id(variable)] = variable
    _, least, most = new
    for key, gap in gaps.items():
        if gap:
            ends = [gap * end for end in extent(variables[key])]
            least, most = least + min(ends), most + max(ends)
    return not (_exceeds(-least, -low) or _exceeds(most, high))


def _exceeds(new: float, old: float) -> bool:
    """Variables that are fixed at a solver's values meet their limits only to its tolerance."""
    return new > old + HOST_TOL * max(abs(old), 1)
