"""Replaces what is uncertain in a model by ordinary constraints, in a copy or in place."""

from dataclasses import dataclass, replace
from typing import Any

from pyomo import core as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData, SubclassOf
from pyomo.core.expr import identify_variables, replace_expressions

from ccopt.calibration.calibrate import Calibration
from ccopt.data.errors import InputError, ModelError
from ccopt.frontend.samples import check_unused_columns
from ccopt.methods.reformulation import reformulation, writable_method
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.program.robust import with_whole_supports
from ccopt.program.sizes import column_sizes
from ccopt.pyomo.constraint import ChanceConstraint, ChanceConstraintData
from ccopt.pyomo.emit import emit
from ccopt.pyomo.lowering import Lowered
from ccopt.pyomo.measures import Term
from ccopt.pyomo.parameters import Parameters
from ccopt.pyomo.partial import lower_uncertain_parts
from ccopt.pyomo.uncertain import Uncertain, UncertainData

_ANY_BLOCK = SubclassOf(pyo.Block)  # Disjuncts too.


def reformulate(
    model: Any, *, method: str, calibration: Calibration | None = None, cones: str | None = None
) -> Any:
    """A new, plain model over the same variables and parameters, for any Pyomo solver.

    Chance constraints, `Expectation`, `CVaR` and uncertain equalities are replaced. The rest of the
    model may be nonlinear. Except under "exact", mutable Params that enter only the rows' limits
    stay live. Their other ones, their fixed variables, the samples, risks and radii are read now:
    the new model refuses to solve once they have changed, or once a bound or a constraint on which
    big-Ms rest is looser.

    Args:
        method: "cvar", "bonferroni" or "exact".
        calibration: From `calibrate`. Without it, the chance constraints need numeric radii.
        cones: "quadratic", as conic solvers recognise them, or "smooth", for nonlinear solvers.
            By default "smooth" where the rest of the model is more than quadratic.
    """
    return Reformulator(model, method, cones).at(calibration).in_copy()


@pyo.TransformationFactory.register(
    "ccopt.reformulate", doc="Replace chance constraints by ordinary constraints."
)
class Reformulate(pyo.Transformation):
    """As `reformulate`, in place: adds the block `ccopt`, and deactivates what that replaces."""

    def _apply_to(self, model: Any, method: str | None = None, **options: Any) -> None:
        if method is None or options.keys() - {"calibration", "cones"}:
            raise InputError(
                'Give method="cvar", "bonferroni" or "exact", and at most calibration= and cones=.'
            )
        Reformulator(model, method, options.get("cones")).at(options.get("calibration")).in_place()


@dataclass(frozen=True)
class _Origin:
    """Keeps the model that owns the shared variables alive: they refer to it only weakly."""

    model: Any


@dataclass(frozen=True)
class Replacement:
    """The block that stands for a model's uncertain parts, before it is added to a model."""

    model: Any
    block: Any  # Of ordinary constraints.
    columns: list[Any]  # The variable of each of the program's columns, and then of further ones.
    chances: list[ChanceConstraintData]  # What the block stands for.
    rewritten: list[tuple[Any, Any]]  # Constraints and objectives, with a new expression or None.

    def in_copy(self) -> Any:
        model, block = self.model, self.block
        memo: dict[int, Any] = {id(chance.rows): [] for chance in self.chances}
        shared = (pyo.Var, pyo.BooleanVar, pyo.Param, Uncertain, Term)
        for component in model.component_objects(SubclassOf(*shared), descend_into=_ANY_BLOCK):
            memo[id(component)] = component
            memo.update({id(data): data for data in component._data.values()})
        plain = model.clone(memo)
        if hasattr(block, "guard"):
            block.guard.follow(memo)
        for data, expression in self.rewritten:
            if expression is None:
                memo[id(data)].deactivate()
            else:
                memo[id(data)].set_value(expression)
        for component in list(plain.component_objects(pyo.Constraint, descend_into=_ANY_BLOCK)):
            if isinstance(component, ChanceConstraint):
                component.parent_block().del_component(component)
        if not all(variable.is_continuous() for variable in block.x.values()):
            # Pyomo raises if it is to load these from an integer model.
            for name in ("dual", "rc"):
                if isinstance(plain.component(name), pyo.Suffix):
                    plain.del_component(name)
        block.origin = _Origin(model)
        plain.add_component(unique_component_name(plain, "ccopt"), block)
        return plain

    def in_place(self) -> None:
        self.model.add_component(unique_component_name(self.model, "ccopt"), self.block)
        for data, expression in self.rewritten:
            if expression is not None:
                is_objective = data.ctype is pyo.Objective
                copy = data.ctype(
                    expr=expression, **({"sense": data.sense} if is_objective else {})
                )
                self.block.add_component(unique_component_name(self.block, data.name), copy)
            data.deactivate()
        for chance in self.chances:
            chance.deactivate()


class Reformulator:
    """A model as it was read once, to be written out for any samples and radii."""

    def __init__(
        self, model: Any, method: str, cones: str | None, keep_limits: bool = True
    ) -> None:
        if cones not in (None, "quadratic", "smooth"):
            raise InputError(f'cones is {cones!r}, but must be "quadratic" or "smooth".')
        self.model, self.method = model, writable_method(method)
        self._parameters = Parameters(keep_limits=keep_limits and not self.method.uses_host)
        self._partial = lower_uncertain_parts(model, self._parameters, self.method.uses_host)
        self.program = self._partial.lowered.program
        self._chances = [rows.constraint for rows in self._partial.lowered.chances]
        self._is_smooth = cones == "smooth" if cones else not self._partial.is_quadratic
        _check_all_found(model)
        check_unused_columns(self.program.chances)

    def at(self, calibration: Calibration | None) -> Replacement:
        """With the model's own samples, and its own radii or the calibrated ones."""
        program = with_whole_supports(self.program)
        if calibration is not None:
            program = _calibrated(program, calibration, self.method.name)
        for data, chance in zip(self._chances, program.chances, strict=True):
            if chance.asked.is_auto:
                raise InputError(
                    f'reformulate needs a numeric radius, but that of {chance.name} is "auto". '
                    "Give it `ball=ccopt.Wasserstein(radius=...)`, or pass `calibration="
                    f'ccopt.pyomo.calibrate(model, method="{self.method.name}", solver=...)`.'
                )
            data.last_radius = chance.ball.radius
        return self.replacement(program)

    def replacement(self, program: Program) -> Replacement:
        partial, block = self._partial, pyo.Block(concrete=True)
        lowered, convex_terms, smooth = partial.lowered, partial.convex_terms, self._is_smooth
        host, variables = reformulation(program, self.method), list(lowered.variables)
        if len(convex_terms.row_lower) or convex_terms.cones is not None:
            block.convex_terms, size = pyo.Block(concrete=True), convex_terms.size
            sizes = None if convex_terms.cones is None else column_sizes(program)[:size]
            variables[:size] = emit(
                block.convex_terms, convex_terms, variables[:size], smooth, sizes
            )
        self._parameters.add_to(block)
        columns = emit(block, host, variables, smooth)
        rewritten = _matched(block, lowered, columns)
        terms = {id(term): term.loss for term in partial.certain_terms}
        for loss in lowered.losses:
            for column in loss.columns:  # Where a nonlinear solver can take its root or logarithm.
                columns[column].set_value(1.0)
            terms[id(loss.term)] = loss.sign * sum(columns[column] for column in loss.columns)
        rewritten += [(data, replace_expressions(data.expr, terms)) for data in partial.with_terms]
        return Replacement(self.model, block, columns, self._chances, rewritten)


def _calibrated(program: Program, calibration: Calibration, method: str) -> Program:
    if not isinstance(calibration, Calibration):
        raise InputError(f"calibration is {calibration!r:.80}, but must come from `calibrate`.")
    if not calibration.advice:
        calibration.at(0)  # Says why there is no radius.
    known = calibration.program.chances
    places = {_scope(known[j], calibration.method): j for j in calibration.advice}
    if not places.keys() <= {_scope(chance, method) for chance in program.chances}:
        raise InputError(
            f'The calibration is for the method "{calibration.method}", and for the chance '
            "constraints, risks and metrics that its model had then. Call `calibrate` again, "
            f'on this model and with method="{method}".'
        )

    def with_radius(chance: Chance) -> Chance:
        place = places.get(_scope(chance, method))
        return chance if place is None else chance.with_radius(calibration.at(place).radius)

    return program.map_chances(with_radius)


def _scope(chance: Chance, method: str) -> tuple[Any, ...]:
    """What a calibrated radius is good for."""
    return chance.key, method, chance.risk, repr(chance.asked.with_radius(0))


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
