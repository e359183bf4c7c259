"""Finding and building the components of a Pyomo model."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from pyomo.core import Constraint
from pyomo.core.base.block import BlockData

from ccopt.data.errors import InputError, ModelError

# The way out for a model that `solve` refuses, with what that way needs in its turn.
OTHER_SOLVER = (
    'solve `reformulate(model, method="cvar")` with a solver that takes it. Unless each chance '
    'constraint has a numeric radius, add `calibration=calibrate(model, method="cvar", solver=...)`'
)


class KeptRule:
    """A rule that clones share and pickles leave out, since a lambda cannot be pickled."""

    def __init__(self, rule: Any = None) -> None:
        self.rule = rule

    def __deepcopy__(self, memo: dict[int, Any]) -> "KeptRule":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptRule, ()


@contextmanager
def removed_on_error(component: Any) -> Iterator[None]:
    """Take a component off its block if building it fails: Pyomo would leave it half built."""
    try:
        yield
    except Exception:
        if (block := component.parent_block()) is not None:
            block.del_component(component)
        raise


def check_model(model: Any) -> Any:
    if not isinstance(model, BlockData):
        raise InputError(
            f"The model is a {type(model).__name__}, but must be a ConcreteModel or a Block of "
            "pyomo.environ. For a CVXPY problem, import from ccopt.cvxpy."
        )
    if not model.parent_component().is_constructed():
        raise ModelError("The model is abstract. Pass model.create_instance(...) instead.")
    return model


def as_scalar(given: Any, place: str, remedy: str) -> Any:
    """A float, or one Pyomo expression."""
    if getattr(given, "ndim", None) is not None and getattr(given, "size", 0) == 1:
        given = given.item()
    if isinstance(given, Real):
        return float(given)
    if not (hasattr(type(given), "is_numeric_type") and given.is_numeric_type()):
        raise InputError(f"{place} is {given!s:.80}, but must be one numeric expression. {remedy}")
    return given


def active_constraints(model: Any) -> tuple[list[Any], list[Any]]:
    """The active chance constraints, and the active ordinary ones."""
    kinds: dict[bool, list[Any]] = {True: [], False: []}
    for data in check_model(model).component_data_objects(Constraint, active=True):
        kinds[hasattr(data, "is_chance")].append(data)
    return kinds[True], kinds[False]
