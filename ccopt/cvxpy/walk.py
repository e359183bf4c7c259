"""Turns CVXPY expressions into forms, in one pass over the tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from ccopt.cvxpy import atoms, forms
from ccopt.cvxpy.atoms import dense
from ccopt.cvxpy.forms import COORDINATE_MASK, DECISION_SHIFT, FEW_ENTRIES, Forms
from ccopt.cvxpy.parameters import check_values
from ccopt.cvxpy.pieces import StandIn, Unfolding
from ccopt.cvxpy.rules import DecisionRule
from ccopt.cvxpy.running_sums import LONG, at_zero, running_sums
from ccopt.cvxpy.symbols import Symbols
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.uncertain import Uncertain, uncertains_in
from ccopt.data.errors import ModelError

# A form is abbreviated before a step that would make it this many times longer. That trades
# its length against the sparse products that spell abbreviations out at the end.
_BLOW_UP = 4


class NotAffineError(Exception):
    """Carries the cause up to where the row's name is known."""

    place = 0  # Among the expressions that were read together.


@dataclass(frozen=True, eq=False)
class Epigraph:
    """A convex or concave term free of uncertainty, and the variable that stands in for it."""

    term: Any
    variable: Any
    node: Any  # What was read: the term, or a `cumsum` of which it is the certain part.

    @property
    def sign(self) -> int:
        """1 where the variable lies above the term, -1 below, and 0 where they are equal."""
        return int(self.term.is_convex()) - int(self.term.is_concave())

    @property
    def constraint(self) -> Any:
        if self.sign == 0:
            return self.term == self.variable
        return self.term <= self.variable if self.sign > 0 else self.term >= self.variable


class Walk:
    """The forms of expressions over shared symbols. A shared subexpression is visited once.

    A term of parameters that only shifts a row's limit gets symbols, as if it were a decision.
    Other parameters are built in as numbers. A maximum of uncertain terms gets symbols too.
    """

    def __init__(self, earlier: Sequence[Epigraph] = ()) -> None:
        """The `earlier` epigraphs of the same expressions keep their variables."""
        self.decisions = Symbols(DECISION_SHIFT)
        self.coordinates = Symbols(0)
        self.epigraphs: list[Epigraph] = []
        self.stand_ins: list[StandIn] = []
        self.built_in: list[Any] = []
        self._earlier = {id(epigraph.node): epigraph for epigraph in earlier}
        # Holding the expression keeps its id from being reused.
        self._seen: dict[tuple[int, bool], tuple[Any, frozenset[Any], Any]] = {}
        self._fixed: dict[int, bool] = {}
        self._uncertain: dict[int, bool] = {}

    def form(self, expression: Any) -> tuple[Forms, frozenset[Any]]:
        """The expression's entries in C order, and the `Uncertain`s and stand-ins in it."""
        has_parameters = not all(isinstance(p, Uncertain) for p in expression.parameters())
        value, mentioned, _ = self._visit(expression, has_parameters)
        return _as_form(value), mentioned

    def _visit(self, node: Any, shifts: bool) -> tuple[Any, frozenset[Any], Any]:
        """A form, or a plain array where the node is constant.

        `shifts` says that only constants multiply the node on its way into the row.
        """
        is_shift = shifts and self._is_fixed(node) and bool(node.size and node.parameters())
        shifts = is_shift or (shifts and self._opens(node) and not self._is_fixed(node))
        if (seen := self._seen.get((id(node), shifts))) is None:
            mentioned = frozenset[Any]([node] if isinstance(node, Uncertain) else [])
            if is_shift:
                value = self._decision(node)
            elif atoms.is_known_linear(node):
                args = [self._visit(a, shifts and self._passes(node, a)) for a in node.args]
                mentioned = mentioned.union(*(arg[1] for arg in args))
                value = self._affine_atom(node, [arg[0] for arg in args], mentioned)
            elif isinstance(node, DecisionRule):
                value, mentioned = self._rule(node), frozenset(node.args[:1])
            elif self._opens(node):
                value, mentioned = self._unfolded(node, shifts)
            else:
                value = self._leaf(node)
            seen = self._seen[id(node), shifts] = value, mentioned, node
        return seen

    def _opens(self, node: Any) -> bool:
        """Whether it is an atom that is read through its arguments."""
        if atoms.is_known_linear(node):
            return True
        if isinstance(node, DecisionRule | cp.Variable | cp.Parameter | cp.Constant):
            return False
        if id(node) not in self._uncertain:
            self._uncertain[id(node)] = bool(uncertains_in(node))
        return self._uncertain[id(node)]

    def _is_fixed(self, node: Any) -> bool:
        """Whether it holds neither decisions nor uncertainty."""
        if id(node) not in self._fixed:
            self._fixed[id(node)] = (
                all(map(self._is_fixed, node.args))
                if atoms.is_known_linear(node)
                else _is_constant(node) and not uncertains_in(node)
            )
        return self._fixed[id(node)]

    def _rule(self, rule: DecisionRule) -> Forms:
        xi, constant, *gains = (self._visit(arg, False)[0] for arg in rule.args)
        if not gains:
            return _as_form(constant)
        symbols = gains[0].symbols + xi.symbols[rule.coordinates]
        answers = Forms.of_entries(rule.entries, symbols, np.ones(len(symbols)), rule.size)
        return forms.add([constant, answers])

    def _unfolded(self, atom: Any, shifts: bool) -> tuple[Any, frozenset[Any]]:
        """A nonlinear atom of the uncertainty."""
        mentioned = set[Any]()

        def form(arg: Any) -> Forms:
            value, leaves, _ = self._visit(arg, shifts)
            mentioned.update(leaves)
            return _as_form(value)

        def number(arg: Any) -> Any:
            return dense(self._visit(arg, False)[0]) if self._is_fixed(arg) else None

        def symbols(stand_in: StandIn) -> Forms:
            self.stand_ins.append(stand_in)
            mentioned.add(stand_in)
            return Forms.of_symbols(self.decisions.add_leaf(stand_in))

        value = Unfolding(form, number, symbols).of(atom) if atom.size else np.zeros(atom.shape)
        if value is None:
            kind = type(atom).__name__.removesuffix("Approx")
            raise NotAffineError(
                f"{describe(atom)} is a nonlinear function of the uncertainty, through {kind}"
            )
        return value, frozenset(mentioned)

    def _passes(self, atom: Any, arg: Any) -> bool:
        """Whether only constants multiply this argument in an atom that is not fixed."""
        if not isinstance(atom, (*atoms.PRODUCTS, DivExpression)):
            return True
        return not self._is_fixed(arg) and any(map(self._is_fixed, atom.args))

    def _decision(self, node: Any) -> Forms:
        # CVXPY lays a variable's columns out in Fortran order.
        return Forms.of_symbols(
            self.decisions.add_leaf(node).reshape(node.shape, order="F").ravel()
        )

    def _leaf(self, node: Any) -> Any:
        if isinstance(node, Uncertain):
            return Forms.of_symbols(self.coordinates.add_leaf(node))
        if isinstance(node, cp.Variable):
            if node.is_complex():
                raise _complex_error(node)
            return self._decision(node)
        if _is_constant(node):
            self.built_in += node.parameters()
            return constant_value(node)
        if node.is_complex():
            raise _complex_error(node)
        if not (node.is_convex() or node.is_concave()):
            raise NotAffineError(f"{describe(node)} is not a real convex or concave function")
        return self._epigraph(node, node)

    def _affine_atom(self, atom: Any, args: list[Any], mentioned: frozenset[Any]) -> Any:
        if atom.size == 0:
            return np.zeros(atom.shape)
        if not any(isinstance(arg, Forms) for arg in args):
            return atom.numeric(args)
        if isinstance(atom, NegExpression):
            return -args[0]
        if isinstance(atom, AddExpression):
            parts = zip(args, atom.args, strict=True)
            return forms.add([self._broadcast(_as_form(arg), node, atom) for arg, node in parts])
        if isinstance(atom, DivExpression):
            if isinstance(args[1], Forms):
                raise NotAffineError(f"{describe(atom)} divides by what is not constant")
            with np.errstate(divide="ignore"):  # The assembled rows are checked for infinities.
                inverse = np.broadcast_to(1 / dense(args[1]), atom.shape).ravel()
            scaling = Forms(np.arange(atom.size + 1), np.arange(atom.size), inverse)
            return forms.apply(scaling, self._broadcast(args[0], atom.args[0], atom))
        if isinstance(atom, atoms.PRODUCTS):
            is_varying = all(isinstance(arg, Forms) and arg.symbols.any() for arg in args)
            if is_varying and any(isinstance(leaf, StandIn) for leaf in mentioned):
                raise NotAffineError(
                    f"{describe(atom)} multiplies a nonlinear function of the uncertainty by what "
                    "is not constant"
                )
            return self._product(atom, *args)
        if isinstance(atom, cp.cumsum) and len(atoms.lines_of(atom)) > LONG:
            return self._long_cumsum(atom, args[0], mentioned)
        return self._apply(atoms.linear_map(atom), forms.stack([_as_form(arg) for arg in args]))

    def _long_cumsum(self, atom: Any, form: Forms, mentioned: frozenset[Any]) -> Forms:
        """What is free of uncertainty becomes a variable, which the host ties by a recursion."""
        lines, is_certain = atoms.lines_of(atom), (form.symbols & COORDINATE_MASK) == 0
        is_product = ~is_certain & (form.symbols >> DECISION_SHIFT > 0)
        uncertain = form.only(~is_certain & ~is_product)
        parts = [running_sums(uncertain, lines, self.coordinates.abbreviate)]
        if is_product.any():
            parts.append(forms.apply(atoms.prefix_map(atom), form.only(is_product)))
        is_plain = not any(isinstance(leaf, StandIn) for leaf in mentioned)
        if is_plain and form.only(is_certain).has_decisions and _is_affine(term := at_zero(atom)):
            parts.append(self._epigraph(atom, term))
        else:
            parts.append(running_sums(form.only(is_certain), lines, self.decisions.abbreviate))
        return forms.add(parts)

    def _epigraph(self, node: Any, term: Any) -> Forms:
        earlier = self._earlier.get(id(node))
        self.epigraphs.append(
            earlier or Epigraph(term, cp.Variable(node.shape, name=describe(node)), node)
        )
        return self._decision(self.epigraphs[-1].variable)

    def _product(self, atom: Any, left: Any, right: Any) -> Forms:
        if not isinstance(left, Forms):
            return self._apply(atoms.scaling_map(atom, 0, left), right)
        if not isinstance(right, Forms):
            return self._apply(atoms.scaling_map(atom, 1, right), left)
        rows, from_left, from_right = atoms.product_entries(atom)
        if left.has_coordinates or right.has_decisions:
            left, right, from_left, from_right = right, left, from_right, from_left
        if (left.has_coordinates or right.has_decisions) and (
            left.symbols.any() and right.symbols.any()
        ):
            kind = "uncertain" if left.has_coordinates and right.has_coordinates else "decision"
            raise NotAffineError(f"{describe(atom)} multiplies two {kind} terms")
        if len(right.values) > 2 * right.size and not right.has_decisions:
            right = self.coordinates.abbreviate(right)
        products = forms.multiply(self._take(left, from_left), self._take(right, from_right))
        sums = Forms.of_entries(rows, np.arange(len(rows)), np.ones(len(rows)), atom.size)
        return forms.apply(sums, products)

    def _broadcast(self, form: Forms, node: Any, atom: Any) -> Forms:
        if node.size == atom.size:
            return form
        entries = np.arange(node.size).reshape(node.shape)
        return self._take(form, np.broadcast_to(entries, atom.shape).ravel())

    def _take(self, form: Forms, rows: Any) -> Forms:
        return self._apply(Forms.of_symbols(rows), form)

    def _apply(self, linear: Forms, form: Forms) -> Forms:
        if len(form.values) > _BLOW_UP * form.size:
            limit = max(_BLOW_UP * (len(form.values) + len(linear.values)), FEW_ENTRIES)
            if form.lengths(linear.symbols).sum() > limit:
                if not form.has_coordinates:
                    form = self.decisions.abbreviate(form)
                elif not form.has_decisions:
                    form = self.coordinates.abbreviate(form)
        return forms.apply(linear, form)


def constant_value(node: Any) -> Any:
    check_values(node.parameters())
    if np.iscomplexobj(value := node.value):
        raise _complex_error(node)
    return value if hasattr(value, "shape") else np.asarray(value)


def _complex_error(node: Any) -> ModelError:
    return ModelError(
        f"{describe(node)} is complex, but only real terms go with uncertainty. Use real Variables "
        "there, and tie them to it in ordinary constraints such as `x == cp.real(z)`."
    )


def _is_constant(node: Any) -> bool:
    """An `Expectation` is no constant, even without variables."""
    return not node.variables() and bool(node.is_constant())


def _is_affine(term: Any) -> bool:
    return bool(term.variables()) and term.is_affine()


def _as_form(value: Any) -> Forms:
    return value if isinstance(value, Forms) else Forms.of_numbers(dense(value).ravel())
