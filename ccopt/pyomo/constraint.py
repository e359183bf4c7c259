"""The Pyomo component that holds a chance constraint's rows."""

import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from pyomo.core import Constraint, inequality
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.initializer import Initializer
from pyomo.core.base.set import SetData
from pyomo.core.expr import EqualityExpression, InequalityExpression, RangedExpression

from ccopt.data.ball import Wasserstein, check_ball, check_risk
from ccopt.data.errors import InputError, ModelError
from ccopt.data.parameters import UnsetParameter
from ccopt.frontend.errors import equality_error
from ccopt.frontend.rows import Heading, check_joint, label_rows
from ccopt.geometry.events import LinearEvent
from ccopt.pyomo.components import OTHER_SOLVER, KeptRule, removed_on_error
from ccopt.pyomo.growth import check_spans, grown_error, spanned_sets
from ccopt.pyomo.rows import Row, current_event


class ChanceConstraintData(ConstraintData):
    """One chance constraint. To Pyomo it is a constraint that no solver can read."""

    __slots__ = ("last_radius", "rows", "spans")
    is_chance = True  # For the modules that this one imports, which cannot test its class.

    def __init__(self, component: Any) -> None:
        ConstraintData.__init__(self, component=component)
        self.rows: list[Row] = []
        self.spans: list[tuple[Any, int]] = []  # From `spanned_sets`.
        self.last_radius: float | None = None  # What "auto" came to, for the terms that share it.

    @property
    def key(self) -> Any:
        """Finds this constraint in a result, also from a clone or a pickled copy of the model."""
        return f"{self.parent_component().token} {self.name}"

    @property
    def heading(self) -> Heading:
        component, index = self.parent_component(), self.index()
        name = self.name
        if component.title is not None:
            name = component.title + name.removeprefix(component.name)
        risk, ball = component.numbers(index)
        check_spans(self.name, self.spans)
        return Heading(name, self.key, risk, ball, check_joint(component.joint))

    def event(self) -> LinearEvent:
        """The safe set at the variables' current values, whoever solved the model."""
        return current_event(self)

    def set_value(self, rows: Any) -> None:
        """Replace the rows."""
        self.rows = _check_rows(rows, self.name)
        self._note_spans()

    def _note_spans(self) -> None:
        if "pyomo.dae" in sys.modules:
            self.spans = spanned_sets(self, (row for _, row in self.rows))

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"{self.name} is a chance constraint, which Pyomo cannot read by itself. Use "
            f"ccopt.pyomo.solve(model), or {OTHER_SOLVER}."
        )

    to_bounded_expression = _refuse
    expr = property(_refuse)


@ModelComponentFactory.register("Rows that hold together with high probability.")
class ChanceConstraint(Constraint):
    """Rows that hold together with probability `1 - risk` under every distribution in the ball.

    Write `ChanceConstraint(rows, risk=...)`, or `ChanceConstraint(*sets, rule=..., risk=...)` for
    one chance constraint per index. Rows are an inequality, or a list or a dict by name of them.

    Args:
        risk: The probability of failure allowed: a number or a Param, or either by index.
        ball: A `Wasserstein` ball, or a dict of them by index. Its radius may be a Param, by index
            too. By default the radius is calibrated.
        joint: If False, each row holds by itself at `risk`. A range is one row.
        name: For results and messages. By default, the component's name.
        rule: Takes the block and the index, and returns the rows or `ChanceConstraint.Skip`.
    """

    def __new__(cls, *args: Any, rule: Any = None, **options: Any) -> "ChanceConstraint":
        if cls is not ChanceConstraint:
            return object.__new__(cls)
        if "risk" in options and _is_single(options["risk"]):
            check_risk(options["risk"])  # From here, its warning points at the user's line.
        is_indexed = args and (rule is not None or all(isinstance(arg, SetData) for arg in args))
        return object.__new__(IndexedChanceConstraint if is_indexed else ScalarChanceConstraint)

    def __init__(
        self,
        *sets: Any,
        risk: Any,
        ball: Wasserstein | Mapping[Any, Wasserstein] | None = None,
        joint: bool = True,
        name: str | None = None,
        rule: Any = None,
        doc: str | None = None,
    ) -> None:
        if not (rule is None or callable(rule)):
            raise InputError(f"rule is {rule!r}, but must be a function that returns the rows.")
        Constraint.__init__(self, *sets, doc=doc)
        self.risk, self.ball = risk, ball if isinstance(ball, Mapping) else check_ball(ball)
        self.joint = check_joint(joint)
        self.title = name
        self.token = uuid.uuid4().hex  # Copies keep it: see `key`.
        self._kept = KeptRule(Initializer(rule))
        self._settled: set[Any] = set()  # The indices that got rows or were left without any.
        self._warned = {float(risk)} if _is_single(risk) else set()

    def arguments(self, index: Any) -> tuple[Any, Wasserstein]:
        """The risk and the ball at an index, with any parameters still in them."""
        risk, ball = self._at(self.risk, index, "risk"), self._at(self.ball, index, "ball")
        ball = check_ball(ball)
        radius = self._at(ball.radius, index, "radius")
        return risk, ball if radius is ball.radius else ball.with_radius(radius)

    def numbers(self, index: Any) -> tuple[float, Wasserstein]:
        """The risk and the ball at an index, as they are now."""
        risk, ball = self.arguments(index)
        return check_risk(risk, self._warned), ball.now()

    def _at(self, argument: Any, index: Any, name: str) -> Any:
        is_indexed = isinstance(argument, IndexedComponent) and argument.is_indexed()
        if not (is_indexed or isinstance(argument, Mapping)):
            return argument
        if index not in (argument.index_set() if getattr(argument, "mutable", False) else argument):
            raise InputError(f"{name} has no entry for the index {index!r}. Give one per index.")
        return argument[index]

    def construct(self, data: Any = None) -> None:
        if self._constructed:
            return
        with removed_on_error(self):
            super().construct(data)
            # For `FrontEnd.marks`. Unlike the token, it differs between instances of one model.
            self.mark = uuid.uuid4().hex
            indices = self.index_set()
            if self._kept.rule is not None:
                for index in indices:
                    self._setitem_when_not_present(
                        index, self._kept.rule(self.parent_block(), index)
                    )
            elif not self.is_indexed():
                self._note_spans()
            elif indices.isfinite():
                self._settled.update(indices)

    def _getitem_when_not_present(self, index: Any) -> Any:
        """Build a member at an index that is new to the set. `pyomo.dae` asks for each."""
        if self._kept.rule is not None and index not in self._settled:
            rows = self._kept.rule(self.parent_block(), index)
            if (data := self._setitem_when_not_present(index, rows)) is not None:
                return data
        raise KeyError(index)

    def _setitem_when_not_present(self, index: Any, value: Any = None) -> Any:
        if value is self.Skip or value is self.Feasible:
            self._settled.add(index)
            return None
        data = ChanceConstraintData(self) if self.is_indexed() else self
        data._index = index
        self._data[index] = data
        try:
            data.set_value(value)
            with suppress(UnsetParameter):  # It need have no value until it is solved.
                self.numbers(index)
        except Exception:
            del self._data[index]
            raise
        self._settled.add(index)
        return data

    def _pprint(self) -> tuple[Any, ...]:
        def lines(index: Any, data: ChanceConstraintData) -> Iterable[list[Any]]:
            risk, ball = self.arguments(index)
            with suppress(UnsetParameter):
                risk, ball = self.numbers(index)
            for name, row in data.rows:
                yield [name, row, risk, ball.radius, data.active]

        index_set = self.index_set() if self.is_indexed() else None
        return (
            [("Size", len(self)), ("Index", index_set), ("Active", self.active)],
            self._data.items(),
            ("Row", "Inequality", "Risk", "Radius", "Active"),
            lines,
        )

    def display(self, prefix: str = "", ostream: Any = None) -> None:
        if self.active:
            line = f"{prefix}{self.local_name} : Size={len(self)}, chance constraint"
            print(line, file=ostream or sys.stdout)


class ScalarChanceConstraint(ChanceConstraintData, ChanceConstraint):
    def __init__(self, *args: Any, expr: Any = None, rows: Any = None, **options: Any) -> None:
        given = [part for part in (*args, expr, rows, options.get("rule")) if part is not None]
        if len(given) != 1:
            raise InputError(
                "A ChanceConstraint takes either one list or dict of rows, or index sets and rule=."
            )
        ChanceConstraintData.__init__(self, self)
        ChanceConstraint.__init__(self, **options)
        self._index = None
        if self._kept.rule is None:
            self.rows = _check_rows(given[0], self.title or "the chance constraint")
            self._data[None] = self


class IndexedChanceConstraint(ChanceConstraint):
    def values(self, *args: Any, **options: Any) -> Any:
        """The members. Every walk over a model's constraints comes here, even if there are none."""
        if self.active:
            self._check_complete()
        return super().values(*args, **options)

    def _check_complete(self) -> None:
        indices = self.index_set() if self._constructed and self.index_set().isfinite() else ()
        if missing := [index for index in indices if index not in self._settled]:
            raise grown_error(self.name, missing, self._kept.rule is not None)

    @property
    def key(self) -> dict[Any, str]:
        """The keys of the active members, so that `result[constraint]` is a dict by index."""
        return {index: data.key for index, data in self._data.items() if data.active}

    def event(self) -> dict[Any, LinearEvent]:
        """Each member's safe set at the variables' current values, by index."""
        self._check_complete()
        return {index: data.event() for index, data in self._data.items()}


def _is_single(argument: Any) -> bool:
    """Whether an argument is known at once, being neither by index nor a Pyomo value."""
    return not (isinstance(argument, Mapping | IndexedComponent) or _is_quantity(argument))


def _check_rows(rows: Any, name: str) -> list[Row]:
    labelled = label_rows(_with_ranges(rows))
    kept = [(label, row) for label, row in labelled if row is not Constraint.Skip]
    return [(label, _check_row(row, f"{label!r} of {name}")) for label, row in kept]


def _with_ranges(rows: Any) -> Any:
    """The rows, with Pyomo's tuples `(lower, body, upper)` turned into inequalities."""
    if isinstance(rows, Mapping):
        return {label: _with_ranges(row) for label, row in rows.items()}
    if isinstance(rows, tuple) and any(_is_quantity(part) for part in rows):
        if len(rows) == 2:
            return EqualityExpression(rows)
        return inequality(*rows) if len(rows) == 3 else rows
    if isinstance(rows, list | tuple) or hasattr(rows, "__next__"):
        return [_with_ranges(row) for row in rows]
    return rows


def _is_quantity(part: Any) -> bool:
    return hasattr(part, "is_numeric_type") and part.is_numeric_type()


def _check_row(row: Any, place: str) -> Any:
    if isinstance(row, EqualityExpression):
        raise equality_error(f"The row {place}")
    if type(row).__name__ in ("bool", "bool_"):  # A row whose sums are empty: Python decided it.
        return InequalityExpression((0 if row else 1, 0), False)
    if not isinstance(row, InequalityExpression | RangedExpression):
        raise ModelError(
            f"The row {place} is {str(row)[:80]}, which is not an inequality. Write rows such as "
            "`m.xi[j] <= m.x[j]`, and return ChanceConstraint.Skip from a rule that has none. "
            "For a Constraint's row, give its `.expr` and deactivate it."
        )
    if row.strict not in (False, (False, False)):
        raise ModelError(f"The row {place} is a strict inequality. Write <= or >=.")
    return row
