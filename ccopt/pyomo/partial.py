"""Lowers only what `reformulate` replaces. The rest of the model may be anything."""

from dataclasses import dataclass
from typing import Any, NoReturn

from pyomo import core as pyo
from pyomo.core.expr import EqualityExpression, polynomial_degree
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

from ccopt.data.errors import ModelError
from ccopt.program.host import Host
from ccopt.pyomo.components import active_constraints
from ccopt.pyomo.forms import Unsupported, is_linear, is_uncertain
from ccopt.pyomo.losses import Losses, WrongSide
from ccopt.pyomo.lowering import (
    Lowered,
    Lowering,
    add_matched,
    check_certain,
    keep_domains,
    read_constraint,
)
from ccopt.pyomo.monotonicity import terms_in
from ccopt.pyomo.parameters import Parameters
from ccopt.pyomo.recursion import deep_expressions


@dataclass(frozen=True)
class Partial:
    lowered: Lowered  # Its host is the linear part of the model.
    convex_terms: Host  # What the convex terms of rows and losses add to the model.
    with_terms: list[Any]  # The constraints and objectives that hold an Expectation or a CVaR.
    certain_terms: list[Any]  # Those terms whose loss holds no uncertainty.
    is_quadratic: bool  # Whether the rest of the model is at most quadratic.


def lower_uncertain_parts(model: Any, parameters: Parameters, uses_host: bool) -> Partial:
    """`parameters` notes what was read. With `uses_host`, big-Ms come from the linear rows."""
    chances, constraints = active_constraints(model)
    with deep_expressions():
        parts = Lowering(model, chances)
        builder, reader = parts.builder, parts.builder.reader
        keep_domains(builder)
        for rows in parts.chances:
            parameters.take_chance(rows, reader)
        reader.read_term = _leave_unread
        linear, curved, unread = [], [], []
        for constraint in constraints:
            try:
                form, low, high = read_constraint(constraint, builder)
                if is_uncertain(form):
                    parts.equalities.add(constraint, form, low)
                    _, body, limit = constraint.to_bounded_expression()
                    parameters.take_limit(parts.equalities.forms.written[-1], (body, limit), reader)
                elif is_linear(form):
                    linear.append((constraint, (form, low, high)))
                else:
                    curved.append(constraint)
            except Unsupported as cause:
                check_certain(constraint, "constraint", cause)
                unread.append(constraint)
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        for objective in objectives:
            check_certain(objective, "objective")
            unread.append(objective)
        for data in curved + unread:
            _check_no_maximum(data)
        host_atoms = len(reader.atoms)
        with_terms = [data for data in unread if _place_terms(data, parts.losses, parameters)]
        keep_domains(builder, host_atoms)
        for loss in parts.losses.uncertain:
            parameters.take_term(loss.term)
        parameters.take_samples(reader)
        convex_terms = builder.host()
        for _, row in linear:
            builder.add_row(*row)
        is_maximum = any(objective.sense == pyo.maximize for objective in objectives)
        lowered = parts.lowered(add_matched(parts.equalities, builder), is_maximum)
        # The big-Ms of constant rows follow from the samples alone.
        if uses_host and not all(chance.rows.are_constant for chance in lowered.program.chances):
            parameters.take_host(reader.variables, linear)
        is_quadratic = all(polynomial_degree(data.expr) in (0, 1, 2) for data in curved + unread)
    return Partial(lowered, convex_terms, with_terms, parts.losses.certain_terms, is_quadratic)


def _leave_unread(term: Any) -> NoReturn:
    raise Unsupported(f"it holds {term.name}")


def _place_terms(data: Any, losses: Losses, parameters: Parameters) -> bool:
    """Bound each term of a constraint or an objective on the safe side. False if it has none."""
    is_objective, found = data.ctype is pyo.Objective, False
    place = f"the {'objective' if is_objective else 'constraint'} {data.name}"
    for node, sign in [(data.expr, float(data.sense))] if is_objective else _sides(data.expr):
        for term, slope, factors in terms_in(node):
            found, loss = True, losses.of(term)
            if not is_uncertain(loss.form):
                continue
            if not (slope or loss.is_affine):
                raise ModelError(
                    f"{loss.name} is inside a product or a function in {place}, which is not known "
                    "to rise with it. Keep a variable above the term in a Constraint of its own, "
                    "and use that variable here."
                )
            try:
                loss.estimate(is_above=sign * slope > 0)
            except WrongSide as cause:
                raise cause.at(place) from None
            parameters.signs += () if loss.is_affine else factors
    return found


def _sides(relation: Any) -> list[tuple[Any, float]]:
    """Each argument of a relation, with 1 if it is to be small and -1 if large; or with both."""
    sides = list(getattr(relation, "args", ()))
    if isinstance(relation, EqualityExpression):
        return [(side, sign) for side in sides for sign in (1.0, -1.0)]
    return [(side, 1.0) for side in sides[:-1]] + [(side, -1.0) for side in sides[1:]]


def _check_no_maximum(data: Any) -> None:
    """No solver's interface in Pyomo takes a maximum of decisions."""
    pending, seen = [data.expr], set()
    while pending:
        node = pending.pop()
        if isinstance(node, MaxExpression | MinExpression) and not node.is_fixed():
            raise ModelError(
                f"A maximum or minimum in {data.name} is outside any loss, and Pyomo cannot pass "
                "it to a solver. Use a variable in its place, with a Constraint for each argument."
            )
        if hasattr(node, "args") and not hasattr(node, "is_term") and id(node) not in seen:
            seen.add(id(node))
            pending += node.args
