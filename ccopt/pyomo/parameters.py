"""Keeps the mutable parameters of reformulated rows live, or guards the values that were read."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from pyomo import core as pyo
from pyomo.core import expr as nodes
from pyomo.core.base.constraint import ScalarConstraint
from pyomo.core.expr.visitor import identify_mutable_parameters

from ccopt.data.errors import ModelError
from ccopt.frontend.errors import stale_error
from ccopt.frontend.samples import Sampled
from ccopt.pyomo.forms import Form
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.rows import ReadRows


class Parameters:
    """What ties a reformulation to the model's parameters."""

    def __init__(self, *, keep_limits: bool) -> None:
        self._keep_limits = keep_limits
        self._built_in: dict[int, Any] = {}
        self._shifts: dict[int, Any] = {}  # By the id of a node.
        self.signs: list[tuple[Any, float]] = []  # The factors of terms, which may not change sign.
        self._limits = pyo.VarList()
        self._limits.construct()

    def take_from(self, rows: ReadRows, reader: Reader) -> None:
        risk, ball = rows.constraint.parent_component().arguments(rows.constraint.index())
        self.build_in([risk, ball.radius])
        pairs = [pair for _, row in rows.constraint.rows for pair in itertools.pairwise(row.args)]
        for form, sides in zip(rows.forms.written, pairs, strict=True):
            self.take_limit(form, sides, reader)

    def take_limit(self, form: Form, sides: Sequence[Any], reader: Reader) -> None:
        """Give a limit that holds parameters a column, whose bounds are that part of it."""
        if self._keep_limits and any(form.values()):  # A row without a limit is all zeros.
            shift = self._shift(sides[0]) - self._shift(sides[1])
            if not hasattr(shift, "is_expression_type"):
                return
            if math.isfinite(number := pyo.value(shift)):
                column = self._limits.add()
                column.bounds = shift, shift
                form[reader.new_column(column)], form[0] = 1.0, form.get(0, 0.0) - number
                return
        self.build_in(map(self._shift, sides))

    def take_term(self, term: Any) -> None:
        self.build_in([self._shift(term.loss), term.risk, getattr(term.ball, "radius", None)])

    def take_samples(self, reader: Reader) -> None:
        for coordinate in reader.coordinates.values():
            if (owner := coordinate.parent_component()) is not None:
                self._built_in[id(owner)] = owner

    def build_in(self, expressions: Iterable[Any]) -> None:
        for expression in expressions:
            if hasattr(expression, "is_expression_type"):
                self._built_in |= {id(p): p for p in identify_mutable_parameters(expression)}

    def add_to(self, block: Any) -> None:
        """With `keep_limits`, to only one block."""
        if self._keep_limits:
            block.limits = self._limits
        if self._built_in:
            block.guarded = pyo.Var(bounds=(0, 0))
            block.guard = guard = Guard(expr=block.guarded <= 1)
            guard.read = [(p, _content(p)) for p in self._built_in.values()]
            guard.signs = self.signs

    def _shift(self, node: Any) -> Any:
        """The terms of parameters that a node adds to its row. Its other ones are built in."""
        if not hasattr(node, "is_expression_type") or node.is_variable_type() or node.is_constant():
            return 0
        if not node.is_potentially_variable():
            return node
        if id(node) not in self._shifts:
            self._shifts[id(node)] = self._shift_within(node)
        return self._shifts[id(node)]

    def _shift_within(self, node: Any) -> Any:
        if isinstance(node, nodes.SumExpression) or node.is_named_expression_type():
            return sum(map(self._shift, node.args))
        if isinstance(node, nodes.NegationExpression):
            return -self._shift(node.args[0])
        is_division = isinstance(node, nodes.DivisionExpression)
        if is_division or isinstance(node, nodes.ProductExpression):
            for term, factor in (node.args, node.args[::-1])[: 1 if is_division else 2]:
                if not pyo.is_potentially_variable(factor):
                    self.build_in([factor])
                    number = pyo.value(factor)
                    return self._shift(term) * (1 / number if is_division else number)
        self.build_in(map(self._shift, node.args))  # This way, a shared part is walked once.
        return 0


class Guard(ScalarConstraint):
    """A row that holds, but that no solver can read once a parameter in `read` has changed."""

    read: Iterable[tuple[Any, Any]] = ()
    signs: Iterable[tuple[Any, float]] = ()

    @property
    def expr(self) -> Any:
        self._check()
        return super().expr

    def to_bounded_expression(self, *args: Any, **options: Any) -> Any:
        self._check()
        return super().to_bounded_expression(*args, **options)

    def _check(self) -> None:
        for parameter, content in self.read:
            if _content(parameter) != content:
                kind = "Uncertain" if isinstance(parameter, Sampled) else "Param"
                raise self._stale(f"The {kind} {parameter.name}")
        for factor, sign in self.signs:
            if sign * pyo.value(factor) < 0:
                raise self._stale(f"The sign of the factor `{factor}`")

    def _stale(self, what: str) -> ModelError:
        return stale_error(
            what,
            " on the original model. If that was transformed in place, first delete its "
            f"block {self.parent_block().name} and activate what it replaced",
        )


def _content(given: Any) -> Any:
    return given.samples if isinstance(given, Sampled) else given(exception=False)
