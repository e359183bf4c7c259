"""Replaces chance constraints by ordinary ones, in a new model or in place."""

from dataclasses import dataclass, replace
from typing import Any

from pyomo import core as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData, SubclassOf
from pyomo.core.expr import identify_variables, replace_expressions

from ccopt.data.errors import InputError, ModelError
from ccopt.frontend.samples import warn_of_unused_columns
from ccopt.methods.reformulation import reformulation, writable_method
from ccopt.pyomo.constraint import ChanceConstraint, ChanceConstraintData
from ccopt.pyomo.emit import emit
from ccopt.pyomo.lowering import Lowered
from ccopt.pyomo.measures import Term
from ccopt.pyomo.parameters import Parameters
from ccopt.pyomo.partial import lower_uncertain_parts
from ccopt.pyomo.uncertain import Uncertain, UncertainData

_ANY_BLOCK = SubclassOf(pyo.Block)  # Disjuncts too.


def reformulate(model: Any, *, method: str) -> Any:
    """A new, plain model over the same variables and parameters, for any Pyomo solver.

    The chance constraints need numeric radii. The rest of the model may be nonlinear. Except under
    "exact", mutable Params that enter only the rows' limits stay live. Their other ones, the
    samples, risks and radii are read now: the new model refuses to solve once they have changed.

    Args:
        method: "cvar", "bonferroni" or "exact".
    """
    new = _replacement(model, method)
    block = new.block
    memo: dict[int, Any] = {id(chance.rows): [] for chance in new.chances}
    shared = (pyo.Var, pyo.BooleanVar, pyo.Param, Uncertain, Term)
    for component in model.component_objects(SubclassOf(*shared), descend_into=_ANY_BLOCK):
        memo[id(component)] = component
        memo.update({id(data): data for data in component._data.values()})
    plain = model.clone(memo)
    for data, expression in new.rewritten:
        if expression is None:
            memo[id(data)].deactivate()
        else:
            memo[id(data)].set_value(expression)
    for component in list(plain.component_objects(pyo.Constraint, descend_into=_ANY_BLOCK)):
        if isinstance(component, ChanceConstraint):
            component.parent_block().del_component(component)
    if not all(variable.is_continuous() for variable in block.x.values()):
        for name in ("dual", "rc"):  # Pyomo raises if it is to load these from an integer model.
            if isinstance(plain.component(name), pyo.Suffix):
                plain.del_component(name)
    block.origin = _Origin(model)
    plain.add_component(unique_component_name(plain, "ccopt"), block)
    return plain


@pyo.TransformationFactory.register(
    "ccopt.reformulate", doc="Replace chance constraints by ordinary constraints."
)
class Reformulate(pyo.Transformation):
    """As `reformulate`, in place: adds the block `ccopt`, and deactivates what that replaces."""

    def _apply_to(self, model: Any, method: str | None = None, **others: Any) -> None:
        if method is None or others:
            raise InputError('Give one argument: method="cvar", "bonferroni" or "exact".')
        new = _replacement(model, method)
        model.add_component(unique_component_name(model, "ccopt"), new.block)
        for data, expression in new.rewritten:
            if data.ctype is pyo.Objective:
                copy = pyo.Objective(expr=expression, sense=data.sense)
            else:
                copy = pyo.Constraint(
                    expr=pyo.Constraint.Skip if expression is None else expression
                )
            new.block.add_component(unique_component_name(new.block, data.name), copy)
            data.deactivate()
        for chance in new.chances:
            chance.deactivate()


@dataclass(frozen=True)
class _Origin:
    """Keeps the model that owns the shared variables alive: they refer to it only weakly."""

    model: Any


@dataclass(frozen=True)
class _Replacement:
    block: Any  # Of ordinary constraints.
    chances: list[ChanceConstraintData]  # What it stands for.
    rewritten: list[tuple[Any, Any]]  # Constraints and objectives, with a new expression or None.


def _replacement(model: Any, method: str) -> _Replacement:
    chosen, block = writable_method(method), pyo.Block(concrete=True)
    parameters = Parameters(block, keep_limits=not chosen.uses_host)
    partial = lower_uncertain_parts(model, parameters)
    lowered, convex_terms = partial.lowered, partial.convex_terms
    chances = [rows.constraint for rows in lowered.chances]
    _check_all_found(model)
    warn_of_unused_columns(lowered.program.chances)
    host = reformulation(lowered.program, chosen)
    variables = list(lowered.variables)
    if len(convex_terms.row_lower) or convex_terms.cones is not None:
        block.convex_terms = pyo.Block(concrete=True)
        size = convex_terms.size
        variables[:size] = emit(block.convex_terms, convex_terms, variables[:size])
    columns = emit(block, host, variables)
    rewritten = _matched(block, lowered, columns)
    terms = {id(term): term.loss for term in partial.certain_terms}
    for loss in lowered.losses:
        terms[id(loss.term)] = loss.sign * sum(columns[column] for column in loss.columns)
    rewritten += [(data, replace_expressions(data.expr, terms)) for data in partial.with_terms]
    parameters.add_guard()
    return _Replacement(block, chances, rewritten)


def _matched(block: Any, lowered: Lowered, columns: list[Any]) -> list[tuple[Any, Any]]:
    """Add the rows that match the coefficients. Each equality becomes that of its constants."""
    if not lowered.links:
        return []
    host, kept = lowered.program.host, lowered.equalities.rows
    rows = replace(host, matrix=host.matrix[kept], cones=None)
    rows = replace(rows, row_lower=host.row_lower[kept], row_upper=host.row_upper[kept])
    block.matched = pyo.Block(concrete=True)
    emit(block.matched, rows, columns[: host.size])
    emitted, rewritten = block.matched.rows, []
    for link in lowered.links:
        if link.row is None or (k := link.row - kept.start) not in emitted:
            rewritten.append((link.constraint, None))
        else:
            rewritten.append((link.constraint, emitted[k].expr))
            del emitted[k]
    return rewritten


def _check_all_found(model: BlockData) -> None:
    """Nothing uncertain may be left in a block that the lowering did not enter."""
    entered = set(map(id, model.block_data_objects(active=True)))
    for block in model.block_data_objects(active=True, descend_into=_ANY_BLOCK):
        if id(block) in entered:
            continue
        for data in block.component_data_objects(pyo.Constraint, active=True, descend_into=False):
            if isinstance(data, ChanceConstraintData) or any(
                isinstance(leaf, UncertainData | Term) for leaf in identify_variables(data.expr)
            ):
                raise ModelError(
                    f"The uncertain constraint {data.name} lies within a disjunct, or another "
                    "block that need not hold. Move it out, and relax its rows with the "
                    "disjunct's binary."
                )
