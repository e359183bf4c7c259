"""Reads Pyomo expressions into forms, without expanding sums of uncertain terms."""

from collections.abc import Callable, Sequence
from typing import Any

from pyomo.common.numeric_types import native_numeric_types
from pyomo.core import expr as nodes
from pyomo.core import value
from pyomo.core.base.var import VarData
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

from ccopt.frontend.measures import nested_error
from ccopt.pyomo.forms import (
    MASK,
    SHIFT,
    Atom,
    BadNumber,
    Form,
    StandIn,
    Unsupported,
    combine,
    is_constant,
    is_linear,
    is_uncertain,
    merge,
    multiply,
)
from ccopt.pyomo.uncertain import UncertainData

_PRODUCT, _VARIABLE, _SUM, _NEGATION, _NUMBER, _PARAMETER, _OTHER = range(7)  # Kinds of nodes.
# What a factor depends on. Only the middle two have the product 2, which is a quick test.
_CONSTANT, _DECISIONS, _UNCERTAIN, _MIXED = 0, 1, 2, 3
_LONG_SUM = 8  # A longer sum is cheaper to remember at once than to read twice.


class Reader:
    """Reads the expressions of one model, and numbers what it meets. All numbering is from 1."""

    def __init__(self) -> None:
        self.variables: list[VarData | None] = []  # By column. None for an added column.
        self.coordinates: dict[int, UncertainData] = {}  # The directions along one coordinate.
        self.directions: list[Form] = []  # Each as a form in those.
        self.atoms: list[Atom] = []
        self.stand_ins: dict[int, StandIn] = {}  # By direction.
        self.read_term: Callable[[Any], Form] = _refuse_term
        self._keys: dict[int, int] = {}  # By the id of a variable or a coordinate.
        self._direction_keys: dict[tuple[tuple[int, float], ...], int] = {}
        self._kinds: dict[type, int] = {}
        self._seen: set[int] = set()  # The ids of the short sums that were read once.
        # These two are by id, and hold their nodes so that no id is reused.
        self._forms: dict[int, tuple[Form, Any]] = {}
        self._factors: dict[int, tuple[int, Form, Any]] = {}
        self._within_losses: Any = {}, {}  # The same two inside losses, which refuse most terms.

    def read(self, node: Any) -> Form:
        form: Form = {}
        self._add((node,), 1.0, form)
        return form

    def read_loss(self, node: Any, read_inner: Callable[[Any], Form]) -> Form:
        outside = self._forms, self._factors, self.read_term
        (self._forms, self._factors), self.read_term = self._within_losses, read_inner
        try:
            return self.read(node)
        finally:
            self._forms, self._factors, self.read_term = outside

    def has_decisions(self, form: Form) -> bool:
        inner = (self.stand_ins[key >> SHIFT] for key in form if key >> SHIFT in self.stand_ins)
        return any(key & MASK for key in form) or any(
            self.has_decisions(piece) for stand_in in inner for piece in stand_in.pieces
        )

    def number(self, node: Any) -> float:
        if node.__class__ in native_numeric_types:
            return float(node)
        if not is_constant(form := self.read(node)):
            raise Unsupported(f"its limit {node} is not a number")
        return form.get(0, 0.0)

    def new_column(self, variable: VarData | None = None) -> int:
        self.variables.append(variable)
        return len(self.variables)

    def new_atom(self, atom: Atom) -> int:
        self.atoms.append(atom)
        return -len(self.atoms)

    def new_stand_in(self, stand_in: StandIn) -> int:
        self.directions.append({})
        self.stand_ins[len(self.directions)] = stand_in
        return len(self.directions) << SHIFT

    def atom(self, key: int) -> Atom:
        return self.atoms[-key - 1]

    def _add(self, terms: Sequence[Any], outer: float, form: Form) -> None:
        """Add `outer * sum(terms)` to the form. Nearly all the time of lowering is spent here."""
        kinds, keys, numbers, get = self._kinds, self._keys, native_numeric_types, form.get
        for node in terms:
            scale = outer
            while True:  # Peel off constant factors.
                kind = kinds.get(node.__class__)
                if kind == _PRODUCT:
                    left, right = node.args
                    if left.__class__ in numbers:
                        scale *= float(left)
                        node = right
                        continue
                    self._add_product(left, right, scale, form)
                elif kind == _VARIABLE:
                    if key := keys.get(id(node)) or self._variable_key(node):
                        form[key] = get(key, 0.0) + scale
                    else:
                        form[0] = get(0, 0.0) + scale * _number(node)
                elif kind == _SUM:
                    self._add_shared(node, scale, form)
                elif kind == _NEGATION:
                    scale = -scale
                    (node,) = node.args
                    continue
                elif kind == _NUMBER:
                    form[0] = get(0, 0.0) + scale * float(node)
                elif kind == _PARAMETER:
                    form[0] = get(0, 0.0) + scale * _number(node)
                elif kind == _OTHER:
                    merge(self._function(node), scale, form)
                else:
                    kinds[node.__class__] = _kind(node)
                    continue
                break

    def _add_shared(self, node: Any, scale: float, form: Form) -> None:
        """Add a sum or a named expression. None is read more than twice, however often shared."""
        identity = id(node)
        if (known := self._forms.get(identity)) is None:
            terms = node.args
            if identity not in self._seen and len(terms) <= _LONG_SUM:
                self._seen.add(identity)
                self._add(terms, scale, form)
                return
            known = ({}, node)
            self._add(terms, 1.0, known[0])
            self._forms[identity] = known  # Only now, since reading may fail halfway.
        merge(known[0], scale, form)

    def _add_product(self, left: Any, right: Any, scale: float, form: Form) -> None:
        if left.__class__ is nodes.MonomialTermExpression:  # As in `Q[i, j] * x[i] * x[j]`.
            weight, variable = left.args
            if weight.__class__ in native_numeric_types:
                scale, left = scale * float(weight), variable
        left_kind, first, _ = self._factors.get(id(left)) or self._factor(left)
        if left_kind == _CONSTANT:
            self._add((right,), scale * first.get(0, 0.0), form)
            return
        right_kind, second, _ = self._factors.get(id(right)) or self._factor(right)
        if right_kind == _CONSTANT:
            merge(first, scale * second.get(0, 0.0), form)
        elif left_kind * right_kind == _DECISIONS * _UNCERTAIN:
            for one, a in first.items():
                for other, b in second.items():
                    key = one + other
                    form[key] = form.get(key, 0.0) + scale * a * b
        elif is_uncertain(first) and is_uncertain(second) and is_linear(first | second):
            self._add_uncertain_product(left, right, scale, form)
        elif len(first) > 1 and first == second:
            merge(self._square(first), scale, form)
        else:
            merge(multiply(first, second), scale, form)

    def _add_uncertain_product(self, left: Any, right: Any, scale: float, form: Form) -> None:
        node = nodes.ProductExpression((left, right))
        if isinstance(left, nodes.ProductExpression) and is_constant(c := self.read(left.args[0])):
            scale, left = scale * c.get(0, 0.0), left.args[1]  # As in `c * y * y`.
        first, second = self.read(left), self.read(right)
        pieces = (first,) if first == second else (first, second)
        form[self.new_stand_in(StandIn(pieces, node, is_square=True))] = scale

    def _factor(self, node: Any) -> tuple[int, Form, Any]:
        """What a factor depends on, and its form. An uncertain sum becomes a single direction."""
        form = self.read(node)
        if is_constant(form):
            kind = _CONSTANT
        elif not is_linear(form):
            kind = _MIXED
        elif not is_uncertain(form):
            kind = _DECISIONS
        elif any(key & MASK or key >> SHIFT in self.stand_ins for key in form):
            kind = _MIXED
        else:
            kind, constant = _UNCERTAIN, form.pop(0, 0.0)
            if len(form) > 1:
                form = {self._direction_key(form): 1.0}
            if constant:
                form[0] = constant
        factor = self._factors[id(node)] = (kind, form, node)
        return factor

    def _direction_key(self, form: Form) -> int:
        entries = tuple(form.items())
        if (key := self._direction_keys.get(entries)) is None:
            parts = ((weight, self.directions[(key >> SHIFT) - 1]) for key, weight in entries)
            self.directions.append(combine(*parts))
            key = self._direction_keys[entries] = len(self.directions) << SHIFT
        return key

    def _variable_key(self, variable: VarData) -> int:
        """The key of a variable that has none yet, or 0 if it is fixed."""
        if isinstance(variable, UncertainData):
            key = (len(self.directions) + 1) << SHIFT
            self.directions.append({key: 1.0})
            self.coordinates[key >> SHIFT] = variable
        elif variable.fixed:
            return 0
        else:
            key = self.new_column(variable)
        self._keys[id(variable)] = key
        return key

    def _function(self, node: Any) -> Form:
        if hasattr(node, "is_term"):
            return self.read_term(node)
        if (known := self._forms.get(id(node))) is not None:
            return known[0]
        if isinstance(node, nodes.Expr_ifExpression):
            condition, if_true, if_false = node.args
            return self.read(if_true if _evaluate(condition, node) else if_false)
        is_numeric = isinstance(node, nodes.NumericExpression)
        if isinstance(node, nodes.ExternalFunctionExpression) or not is_numeric:
            return {0: _evaluate(node, node)}
        forms = [self.read(argument) for argument in node.args]
        if all(map(is_constant, forms)):
            return {0: _apply(node, [form.get(0, 0.0) for form in forms])}
        first, last = forms[0], forms[-1]
        by_number = len(forms) == 2 and is_constant(last)
        if isinstance(node, nodes.DivisionExpression) and by_number:
            return combine((_apply(node, [1.0, last.get(0, 0.0)]), first))
        power = last.get(0, 0.0) if isinstance(node, nodes.PowExpression) and by_number else None
        if power in (0, 1):
            return first if power else {0: 1.0}
        if power == 2 and is_linear(first) and is_uncertain(first):
            return {self.new_stand_in(StandIn((first,), node, is_square=True)): 1.0}
        if power == 2:
            return self._square(first)
        is_certain = not any(map(is_uncertain, forms))
        if (maximum := _as_maximum(node, forms)) is None:
            if not is_certain:
                raise Unsupported(f"{short(node)} is nonlinear in the uncertainty")
            return {self.new_atom(_root_or_ratio(node, forms, power)): 1.0}
        sign, pieces = maximum
        if is_certain:
            return {self.new_atom(Atom("max", pieces)): sign}
        form = {self.new_stand_in(StandIn(pieces, node)): sign}
        self._forms[id(node)] = form, node
        return form

    def _square(self, form: Form) -> Form:
        if len(form) > 1 and is_linear(form) and not is_uncertain(form):
            return {self.new_atom(Atom("square", (form,))): 1.0}
        return multiply(form, form)


def _refuse_term(term: Any) -> Form:
    """Chance rows are read first. The lowering then installs its own `read_term`."""
    raise nested_error(term.name, "a chance constraint")


def _as_maximum(node: Any, forms: list[Form]) -> tuple[float, tuple[Form, ...]] | None:
    """An absolute value, a maximum or a minimum, as a sign times the maximum of some forms."""
    negated = tuple(combine((-1.0, form)) for form in forms)
    if isinstance(node, nodes.AbsExpression):
        return 1.0, (*forms, *negated)
    if isinstance(node, MaxExpression):
        return 1.0, tuple(forms)
    return (-1.0, negated) if isinstance(node, MinExpression) else None


def _root_or_ratio(node: Any, forms: list[Form], power: float | None) -> Atom:
    if power == 0.5 or node.getname() == "sqrt":
        return Atom("root", (forms[0],))
    if power == -1:
        return Atom("ratio", ({0: 1.0}, forms[0]))
    if isinstance(node, nodes.DivisionExpression):
        return Atom("ratio", tuple(forms))
    raise Unsupported(f"{short(node)} is not a function that ccopt can reformulate")


def _kind(node: Any) -> int:
    if node is None:
        raise BadNumber("it holds an Expression that is empty")
    if node.__class__ in native_numeric_types or not hasattr(node, "is_expression_type"):
        return _NUMBER
    if hasattr(node, "is_term"):
        return _OTHER
    if not node.is_expression_type():
        return _VARIABLE if node.is_variable_type() else _PARAMETER
    if node.is_named_expression_type():
        return _SUM  # Of one term.
    for base, kind in (
        (nodes.ProductExpression, _PRODUCT),
        (nodes.SumExpression, _SUM),
        (nodes.NegationExpression, _NEGATION),
    ):
        if isinstance(node, base):
            return kind
    return _OTHER


def _number(leaf: Any) -> float:
    try:
        return float(leaf(exception=False))
    except (TypeError, ValueError):
        raise BadNumber(f"{leaf.name} has no numeric value") from None


def _apply(node: Any, arguments: list[float]) -> float:
    try:
        return float(node._apply_operation(arguments))
    except (ArithmeticError, TypeError, ValueError) as cause:
        raise BadNumber(f"{short(node)} cannot be computed ({cause})") from None


def _evaluate(part: Any, node: Any) -> float:
    """The value of a part of a node that has to be free of decisions and of uncertainty."""
    variables = nodes.identify_variables(part, include_fixed=True)
    if any(isinstance(variable, UncertainData) or not variable.fixed for variable in variables):
        raise Unsupported(f"{short(node)} is not a function that ccopt can reformulate")
    if (number := value(part, exception=False)) is None:
        raise BadNumber(f"{short(node)} has no numeric value")
    return float(number)


def short(node: Any) -> str:
    text = str(node)
    return f"`{text if len(text) <= 80 else text[:77] + '...'}`"
