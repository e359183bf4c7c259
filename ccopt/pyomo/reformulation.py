"""Replaces chance constraints by ordinary ones, in a new model or in place."""

from dataclasses import dataclass
from typing import Any

from pyomo import core as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData, SubclassOf

from ccopt.data.errors import InputError, ModelError
from ccopt.frontend.samples import warn_of_unused_columns
from ccopt.methods.reformulation import reformulation, writable_method
from ccopt.pyomo.constraint import ChanceConstraint, ChanceConstraintData
from ccopt.pyomo.emit import emit
from ccopt.pyomo.lowering import lower_chances
from ccopt.pyomo.parameters import Parameters
from ccopt.pyomo.uncertain import Uncertain

_ANY_BLOCK = SubclassOf(pyo.Block)  # Disjuncts too.


def reformulate(model: Any, *, method: str) -> Any:
    """A new, plain model over the same variables and parameters, for any Pyomo solver.

    The chance constraints need numeric radii. The rest of the model may be nonlinear. Except under
    "exact", mutable Params that enter only the rows' limits stay live. Their other ones, the
    samples, risks and radii are read now: the new model refuses to solve once they have changed.

    Args:
        method: "cvar", "bonferroni" or "exact".
    """
    block, chances = _replacement(model, method)
    memo: dict[int, Any] = {id(chance.rows): [] for chance in chances}
    shared = (pyo.Var, pyo.BooleanVar, pyo.Param, Uncertain)
    for component in model.component_objects(SubclassOf(*shared), descend_into=_ANY_BLOCK):
        memo[id(component)] = component
        memo.update({id(data): data for data in component._data.values()})
    plain = model.clone(memo)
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
    """As `reformulate`, in place: deactivates the chance constraints and adds the block `ccopt`."""

    def _apply_to(self, model: Any, method: str | None = None, **others: Any) -> None:
        if method is None or others:
            raise InputError('Give one argument: method="cvar", "bonferroni" or "exact".')
        block, chances = _replacement(model, method)
        model.add_component(unique_component_name(model, "ccopt"), block)
        for chance in chances:
            chance.deactivate()


@dataclass(frozen=True)
class _Origin:
    """Keeps the model that owns the shared variables alive: they refer to it only weakly."""

    model: Any


def _replacement(model: Any, method: str) -> tuple[Any, list[ChanceConstraintData]]:
    """A block of ordinary constraints, and the chance constraints that it stands for."""
    chosen, block = writable_method(method), pyo.Block(concrete=True)
    parameters = Parameters(block, keep_limits=not chosen.uses_host)
    lowered, convex_terms = lower_chances(model, parameters)
    chances = [rows.constraint for rows in lowered.chances]
    _check_all_found(model, chances)
    warn_of_unused_columns(lowered.program.chances)
    host = reformulation(lowered.program, chosen)
    variables = list(lowered.variables)
    if len(convex_terms.row_lower) or convex_terms.cones is not None:
        block.convex_terms = pyo.Block(concrete=True)
        size = convex_terms.size
        variables[:size] = emit(block.convex_terms, convex_terms, variables[:size])
    emit(block, host, variables)
    parameters.add_guard()
    return block, chances


def _check_all_found(model: BlockData, chances: list[ChanceConstraintData]) -> None:
    found = set(map(id, chances))
    for data in model.component_data_objects(pyo.Constraint, active=True, descend_into=_ANY_BLOCK):
        if isinstance(data, ChanceConstraintData) and id(data) not in found:
            raise ModelError(
                f"The chance constraint {data.name} lies within a disjunct, or another block that "
                "need not hold. Move it out, and relax its rows with the disjunct's binary."
            )
