"""Numbers that a modelling library's parameters stand for, without importing either library."""

from typing import Any

from ccopt.data.errors import InputError, ModelError


class UnsetParameter(ModelError):
    """A parameter was read before it was given a value."""


def is_parameter(value: Any) -> bool:
    """Whether this is a scalar CVXPY expression of parameters, or may be one of Pyomo's."""
    if hasattr(type(value), "is_dpp"):
        is_certain = not any(hasattr(leaf, "samples") for leaf in value.parameters())
        return value.size == 1 and is_certain and not value.variables()
    return hasattr(type(value), "is_numeric_type") and (
        value.is_numeric_type() or _is_indexed(value)
    )


def present_value(value: Any, name: str) -> Any:
    """A parameter's value at this moment. Anything else stays as it is."""
    if not is_parameter(value):
        return value
    if hasattr(value, "is_dpp"):
        number = value.value
    elif _is_indexed(value):
        raise InputError(
            f"{name} is the indexed {value.name}, but one number is needed. Give one of its "
            f"members, as in {value.name}[index]."
        )
    elif not value.is_fixed() or hasattr(value, "position"):
        raise InputError(f"{name} is {value}, which is not known. Give a number or a Param.")
    else:
        number = value(exception=False)
    if number is None:
        raise UnsetParameter(f"{name} is {value}, which has no value. Set its `.value`.")
    return number.item() if hasattr(number, "item") else number


def _is_indexed(value: Any) -> bool:
    return hasattr(value, "is_indexed") and value.is_indexed()
