"""Keeps the mutable parameters of reformulated rows live, or guards the values that were read."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from pyomo import core as pyo
from pyomo.core import expr as nodes
from pyomo.core.expr.visitor import identify_mutable_parameters

from ccopt.pyomo.bounds import LinearRow
from ccopt.pyomo.forms import Form
from ccopt.pyomo.guard import Guard, content, extent, over_variables
from ccopt.pyomo.monotonicity import split_factor
from ccopt.pyomo.reader import Reader
from ccopt.pyomo.rows import ReadRows


class Parameters:
    """What ties a reformulation to the model's parameters.

    With `keep_limits`, a parameter that only shifts a row's limit stays live. Any other is built
    in: its value is read now, and a `Guard` refuses a solve once it has changed.
    """

    def __init__(self, *, keep_limits: bool) -> None:
        self._keep_limits = keep_limits
        self._built_in: dict[int, Any] = {}
        self._shifts: dict[int, Any] = {}  # By the id of a node.
        self.signs: list[tuple[Any, float]] = []  # The factors of terms, which may not change sign.
        self._extents: list[Any] = []
        self._rows: list[Any] = []
        self._limits = pyo.VarList()
        self._limits.construct()

    def take_chance(self, rows: ReadRows, reader: Reader) -> None:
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
        self.build_in(sides)

    def take_term(self, term: Any) -> None:
        self.build_in([term.loss, term.risk, getattr(term.ball, "radius", None)])

    def take_samples(self, reader: Reader) -> None:
        for coordinate in reader.coordinates.values():
            if (owner := coordinate.parent_component()) is not None:
                self._built_in[id(owner)] = owner

    def take_host(self, variables: Sequence[Any], rows: Iterable[tuple[Any, LinearRow]]) -> None:
        """The bounds and the linear constraints that big-Ms come from."""
        self._extents = [(v, extent(v)) for v in variables if v is not None]
        self._rows = [(constraint, over_variables(row, variables)) for constraint, row in rows]

    def build_in(self, expressions: Iterable[Any]) -> None:
        for shift in map(self._shift, expressions):
            if hasattr(shift, "is_expression_type"):
                self._built_in |= {id(p): p for p in identify_mutable_parameters(shift)}

    def add_to(self, block: Any) -> None:
        """Add the live limits and the guard. The limits can stand on only one block."""
        if self._keep_limits:
            block.limits = self._limits
        if self._built_in:
            block.guarded = pyo.Var(bounds=(0, 0))
            block.guard = guard = Guard(expr=block.guarded <= 1)
            guard.read = [(p, content(p)) for p in self._built_in.values()]
            guard.signs, guard.extents, guard.rows = self.signs, self._extents, self._rows

    def _shift(self, node: Any) -> Any:
        """The terms of parameters that a node adds to its row. All else in it is built in."""
        if not hasattr(node, "is_expression_type") or node.is_constant():
            return 0
        if node.is_variable_type():
            if node.fixed:
                self._built_in[id(node)] = node
            return 0
        if not node.is_potentially_variable():
            return node
        if id(node) not in self._shifts:
            self._shifts[id(node)] = self._shift_within(node)
        return self._shifts[id(node)]

    def _shift_within(self, node: Any) -> Any:
        if node.is_named_expression_type():
            self._built_in[id(node)] = node
            return self._shift(node.expr)
        if isinstance(node, nodes.SumExpression):
            return sum(map(self._shift, node.args))
        if isinstance(node, nodes.NegationExpression):
            return -self._shift(node.args[0])
        if (split := split_factor(node)) is None:
            self.build_in(node.args)
            return 0
        rest, factor = split
        self.build_in([factor])
        number, is_division = pyo.value(factor), isinstance(node, nodes.DivisionExpression)
        return self._shift(rest) * (1 / number if is_division else number)
