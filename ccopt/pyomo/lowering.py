"""Lowers a whole Pyomo model to a `Program`, and remembers the way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyomo import core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables

from ccopt.data.errors import ModelError
from ccopt.data.tolerances import HOST_TOL
from ccopt.frontend.errors import OTHER_SOLVER, misplaced_error
from ccopt.frontend.samples import JointSamples
from ccopt.program.host import Host
from ccopt.program.program import Program
from ccopt.pyomo.components import active_constraints
from ccopt.pyomo.forms import (
    BadNumber,
    Form,
    Unsupported,
    combine,
    is_constant,
    is_linear,
    is_uncertain,
)
from ccopt.pyomo.host import Builder
from ccopt.pyomo.parameters import Parameters
from ccopt.pyomo.recursion import deep_expressions
from ccopt.pyomo.rows import ReadRows
from ccopt.pyomo.uncertain import Uncertain, UncertainData

_UNDERSTOOD = (
    *(pyo.Block, pyo.Constraint, pyo.Objective, pyo.Suffix, pyo.Var, pyo.BooleanVar, pyo.Param),
    *(pyo.Expression, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.BuildAction, pyo.BuildCheck),
    *(pyo.ExternalFunction, Uncertain),
)
_HARMLESS = ("ContinuousSet", "Port")  # By name, so that their packages need not be loaded.


@dataclass(frozen=True)
class Link:
    """Where a constraint's dual is: `sign` times that of `row`, over twice `head` if it has one."""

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


def lower(model: Any) -> Lowered:
    """The whole model, which must be convex apart from its integers."""
    chances, constraints = active_constraints(model)
    _check_components(model)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives)
        raise ModelError(f"The model has several objectives: {names}. Deactivate all but one.")
    builder = Builder()
    with deep_expressions():
        read = [ReadRows(chance, builder.reader, builder.overestimate) for chance in chances]
        links = _add_constraints(constraints, builder)
        for objective in objectives:
            _set_objective(objective, builder)
        _keep_domains(builder)
        is_maximum = any(objective.sense == pyo.maximize for objective in objectives)
        return _lowered(read, builder, links, is_maximum)


def lower_chances(model: Any, parameters: Parameters) -> tuple[Lowered, Host]:
    """The chance rows over the linear part of any model, and what their convex terms add to it."""
    chances, constraints = active_constraints(model)
    builder = Builder()
    with deep_expressions():
        read = [ReadRows(chance, builder.reader, builder.overestimate) for chance in chances]
        _keep_domains(builder)
        convex_terms = builder.host()
        for rows in read:
            parameters.take_from(rows, builder.reader)
        for constraint in constraints:
            try:
                form, low, high = _read(constraint, builder)
            except Unsupported:
                _check_certain(constraint, "constraint")
                continue
            if is_linear(form):
                builder.add_row(form, low, high)
        for objective in model.component_data_objects(pyo.Objective, active=True):
            _check_certain(objective, "objective")
        return _lowered(read, builder, [], is_maximum=False), convex_terms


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
        "constraints first (a disjunction by 'gdp.bigm', a derivative by 'dae.finite_difference'), "
        f"or {OTHER_SOLVER}."
    )


def _keep_domains(builder: Builder) -> None:
    try:
        builder.keep_domains()
    except Unsupported:
        raise ModelError(
            "The model has a square root whose argument is neither concave nor a sum of squares, "
            "so it is not defined on a convex set. Remove the row or the term, which has no "
            "other effect."
        ) from None


def _lowered(
    read: list[ReadRows], builder: Builder, links: list[Link], is_maximum: bool
) -> Lowered:
    joint, variables = JointSamples(), builder.reader.variables
    chances = tuple(rows.chance(builder.width, joint) for rows in read)
    names = ["a convex term" if v is None else v.name for v in variables or [None]]
    return Lowered(Program(builder.host(), chances, is_maximum, names), variables, read, links)


def _read(constraint: Any, builder: Builder) -> tuple[Form, float, float]:
    try:
        low, body, high = constraint.to_bounded_expression()
    except ValueError:
        raise Unsupported("it is a range whose limits hold variables") from None
    reader = builder.reader
    form = reader.read(0 if body is None else body)
    low = -math.inf if low is None else reader.number(low)
    high = math.inf if high is None else reader.number(high)
    if is_uncertain(form):
        raise Unsupported("it is uncertain")
    if not (math.isfinite(sum(form.values())) and low < math.inf and high > -math.inf):
        if form.get(0) in (low, high) and math.isinf(form[0]):  # As in `x <= y + inf`.
            return {}, -math.inf, math.inf
        raise BadNumber("it holds a number that is NaN or infinite")
    return form, low, high


def _add_constraints(constraints: list[Any], builder: Builder) -> list[Link]:
    """Linear constraints go first, because they may give the sign that makes a cone convex."""
    links, curved = [], []
    try:
        for constraint in constraints:
            form, low, high = _read(constraint, builder)
            if not is_linear(form):
                form = {key: weight for key, weight in form.items() if weight}
            if not is_linear(form):
                curved.append((constraint, form, low, high))
            elif _always_holds(form, low, high):
                links.append(Link(constraint, None))
            else:
                links.append(Link(constraint, builder.add_row(form, low, high)))
        for constraint, form, low, high in curved:
            links += _add_curved(constraint, form, low, high, builder)
    except Unsupported as cause:
        raise _explain(constraint, "constraint", cause) from None
    return links


def _always_holds(form: Form, low: float, high: float) -> bool:
    """Variables fixed at a solver's values meet their rows only to that solver's tolerance."""
    if not is_constant(form):
        return False
    constant = form.get(0, 0.0)
    return max(low - constant, constant - high) <= HOST_TOL * max(abs(constant), 1)


def _add_curved(
    constraint: Any, form: Form, low: float, high: float, builder: Builder
) -> list[Link]:
    if low == high:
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


def _check_certain(component: Any, kind: str) -> None:
    for variable in identify_variables(component.expr, include_fixed=True):
        if isinstance(variable, UncertainData):
            raise misplaced_error(variable.name, f"the {kind} {component.name}") from None


def _explain(component: Any, kind: str, cause: Unsupported) -> ModelError:
    if component.expr is not None:
        _check_certain(component, kind)
    if isinstance(cause, BadNumber):
        return ModelError(f"The {kind} {component.name} cannot be read: {cause}. Correct the data.")
    return ModelError(
        f"The {kind} {component.name} cannot be solved: {cause}. `solve` takes linear, convex "
        f"quadratic and second-order cone models. For others, {OTHER_SOLVER}."
    )
