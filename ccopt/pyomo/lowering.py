"""Lowers a whole Pyomo model to a `Program`, and remembers the way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyomo import core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression, identify_variables

from ccopt.data.errors import ModelError
from ccopt.data.tolerances import HOST_TOL
from ccopt.frontend.errors import misplaced_error, not_matchable_error
from ccopt.frontend.samples import JointSamples
from ccopt.program.program import Program
from ccopt.pyomo.components import OTHER_SOLVER, active_constraints
from ccopt.pyomo.equalities import Equalities
from ccopt.pyomo.forms import (
    MASK,
    BadNumber,
    Form,
    Unsupported,
    combine,
    is_constant,
    is_linear,
    is_uncertain,
)
from ccopt.pyomo.host import Builder
from ccopt.pyomo.losses import Losses, ReadLoss, WrongSide
from ccopt.pyomo.measures import Term
from ccopt.pyomo.recursion import deep_expressions
from ccopt.pyomo.rows import ReadRows
from ccopt.pyomo.uncertain import Uncertain, UncertainData

_UNDERSTOOD = (
    *(pyo.Block, pyo.Constraint, pyo.Objective, pyo.Suffix, pyo.Var, pyo.BooleanVar, pyo.Param),
    *(pyo.Expression, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.BuildAction, pyo.BuildCheck),
    *(pyo.ExternalFunction, Uncertain, Term),
)
_HARMLESS = ("ContinuousSet", "Port")  # By name, so that their packages need not be loaded.


@dataclass(frozen=True)
class Link:
    """The host's row for a constraint, whose dual is `sign` times that of the row.

    Where `‖v‖² <= h²` became `‖v‖ <= h`, `head` is h, and the dual is also divided by 2h.
    """

    constraint: Any
    row: int | None  # None for a constraint that always holds.
    sign: float = 1.0
    head: Form | None = None


@dataclass(frozen=True)
class Lowered:
    program: Program
    variables: Sequence[VarData | None]  # By column, with None for an added one.
    chances: Sequence[ReadRows]
    links: Sequence[Link]
    losses: Sequence[ReadLoss]  # One for each of the program's measures.
    equalities: Equalities


class Lowering:
    """The parts of one model as they are read. The chance constraints come first."""

    def __init__(self, model: Any, chances: list[Any]) -> None:
        self.builder = builder = Builder()
        self.chances = [ReadRows(each, builder.reader, builder.overestimate) for each in chances]
        self.equalities = Equalities(model, builder.reader)
        self.losses = Losses(model, builder.reader, builder.overestimate)

    def lowered(self, links: list[Link], is_maximum: bool) -> Lowered:
        builder, joint, variables = self.builder, JointSamples(), self.builder.reader.variables
        chances = tuple(rows.chance(builder.width, joint) for rows in self.chances)
        measures = self.losses.measures(builder.width, joint, self.chances, chances)
        names = ["a convex term" if v is None else v.name for v in variables or [None]]
        for loss in (losses := self.losses.uncertain):
            names[loss.columns[0]] = loss.name
        program = Program(builder.host(), chances, is_maximum, names, measures)
        return Lowered(program, variables, self.chances, links, losses, self.equalities)


def lower(model: Any) -> Lowered:
    """The whole model, which must be convex apart from its integers."""
    chances, constraints = active_constraints(model)
    _check_components(model)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives)
        raise ModelError(f"The model has several objectives: {names}. Deactivate all but one.")
    with deep_expressions():
        parts = Lowering(model, chances)
        builder = parts.builder
        builder.reader.read_term = parts.losses.form
        links = _add_constraints(constraints, builder, parts.equalities)
        for objective in objectives:
            _set_objective(objective, builder)
        for loss in parts.losses.uncertain:
            loss.settle()
        keep_domains(builder)
        return parts.lowered(links, any(each.sense == pyo.maximize for each in objectives))


def _check_components(model: BlockData) -> None:
    for ctype in model.collect_ctypes(active=True):
        if ctype not in _UNDERSTOOD and ctype.__name__ not in _HARMLESS:
            for component in model.component_objects(ctype, active=True):
                members = component.values() if component.is_indexed() else [component]
                if not issubclass(ctype, ActiveComponent) or any(data.active for data in members):
                    raise _component_error(component.name, f"a {ctype.__name__}")
    for suffix in model.component_objects(pyo.Suffix, active=True):
        if suffix.local_name == "sosno" and len(suffix):
            raise _component_error(suffix.name, "a Suffix that declares special ordered sets")


def _component_error(name: str, kind: str) -> ModelError:
    return ModelError(
        f"{name} is {kind}, which ccopt's `solve` does not take. Transform it to ordinary "
        "constraints first (a disjunction by 'gdp.bigm', with any chance constraint outside it and "
        "relaxed by its binary; a derivative by 'dae.finite_difference'; a Piecewise by "
        "pw_repn='INC'), "
        f"or {OTHER_SOLVER}."
    )


def keep_domains(builder: Builder, skipped: int = 0) -> None:
    try:
        builder.keep_domains(skipped)
    except Unsupported:
        raise ModelError(
            "The model has a square root whose argument is neither concave nor a sum of squares, "
            "so it is not defined on a convex set. Remove the row or the term, which has no "
            "other effect."
        ) from None


def add_matched(equalities: Equalities, builder: Builder) -> list[Link]:
    """Add the rows that match coefficients. An equality's dual is that of its constants' row."""
    first = builder.height
    rows = [
        None if always_holds(form, 0.0, 0.0) else builder.add_row(form, 0.0, 0.0)
        for form in equalities.matched(builder.width)
    ]
    equalities.rows = slice(first, builder.height)
    return list(map(Link, equalities.constraints, rows))


def read_constraint(constraint: Any, builder: Builder) -> tuple[Form, float, float]:
    try:
        low, body, high = constraint.to_bounded_expression()
    except ValueError:
        raise Unsupported("it is a range whose limits hold variables") from None
    reader = builder.reader
    form = reader.read(0 if body is None else body)
    low = -math.inf if low is None else reader.number(low)
    high = math.inf if high is None else reader.number(high)
    if is_uncertain(form) and low != high:
        raise Unsupported("it is uncertain")
    if not (math.isfinite(sum(form.values())) and low < math.inf and high > -math.inf):
        if form.get(0) in (low, high) and math.isinf(form[0]):  # As in `x <= y + inf`.
            return {}, -math.inf, math.inf
        raise BadNumber("it holds a number that is NaN or infinite")
    return form, low, high


def _add_constraints(
    constraints: list[Any], builder: Builder, equalities: Equalities
) -> list[Link]:
    """Linear constraints go first, because they may give the sign that makes a cone convex."""
    links, curved = [], []
    try:
        for constraint in constraints:
            form, low, high = read_constraint(constraint, builder)
            if not is_linear(form):
                form = {key: weight for key, weight in form.items() if weight}
            if is_uncertain(form):
                equalities.add(constraint, form, low)
            elif not is_linear(form):
                curved.append((constraint, form, low, high))
            elif always_holds(form, low, high):
                links.append(Link(constraint, None))
            else:
                links.append(Link(constraint, builder.add_row(form, low, high)))
        links += add_matched(equalities, builder)
        for constraint, form, low, high in curved:
            links += _add_curved(constraint, form, low, high, builder)
    except Unsupported as cause:
        raise _explain(constraint, "constraint", cause) from None
    return links


def always_holds(form: Form, low: float, high: float) -> bool:
    """Variables fixed at a solver's values meet their rows only to that solver's tolerance."""
    if not is_constant(form):
        return False
    constant = form.get(0, 0.0)
    return max(low - constant, constant - high) <= HOST_TOL * max(abs(constant), 1)


def _add_curved(
    constraint: Any, form: Form, low: float, high: float, builder: Builder
) -> list[Link]:
    if low == high:
        for key in form:
            if -MASK <= key < 0 and (loss := builder.reader.atom(key).loss) is not None:
                raise WrongSide(loss.name)
        raise Unsupported("it is a nonlinear equality, which is not convex")
    links = []
    for sign, limit in ((1.0, high), (-1.0, low)):
        if math.isfinite(limit):
            row, head = builder.add_convex(combine((sign, form), (-sign * limit, {0: 1.0})))
            links.append(Link(constraint, row, sign, head))
    return links


def _set_objective(objective: Any, builder: Builder) -> None:
    try:
        form = builder.reader.read(objective.expr)
        if is_uncertain(form):
            raise Unsupported("it is uncertain")
        builder.minimise(combine((-1.0 if objective.sense == pyo.maximize else 1.0, form)))
    except Unsupported as cause:
        raise _explain(objective, "objective", cause) from None


def check_certain(component: Any, kind: str, cause: Unsupported | None = None) -> None:
    """Refuse a constraint or an objective that holds uncertainty. `cause` kept it unread."""
    for variable in identify_variables(component.expr, include_fixed=True):
        if not isinstance(variable, UncertainData):
            continue
        if not isinstance(component.expr, EqualityExpression):
            raise misplaced_error(variable.name, f"the {kind} {component.name}") from None
        place = f"The equality {component.name}"
        if isinstance(cause, BadNumber):
            raise cause.at(place) from None
        raise not_matchable_error(place, str(cause)) from None


def _explain(component: Any, kind: str, cause: Unsupported) -> ModelError:
    if component.expr is not None:
        check_certain(component, kind, cause)
    if isinstance(cause, WrongSide):
        return cause.at(f"the {kind} {component.name}")
    if isinstance(cause, BadNumber):
        return cause.at(f"The {kind} {component.name}")
    return ModelError(
        f"The {kind} {component.name} cannot be solved: {cause}. `solve` takes linear, convex "
        f"quadratic and second-order cone models. For others, {OTHER_SOLVER}."
    )
