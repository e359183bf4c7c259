"""Parameters, and whether the numbers that were read from a problem still hold."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import issparse

from ccopt.data.errors import ModelError


class Snapshot:
    """The values of parameters and the bounds of variables, or their `values`, at one moment."""

    def __init__(self, leaves: Iterable[Any], *, values: bool = False) -> None:
        self.leaves, self._values = list({id(leaf): leaf for leaf in leaves}.values()), values
        self._contents = list(map(self._content, self.leaves))

    def changed(self) -> Any:
        """The first leaf that has changed since, or None."""
        pairs = zip(self.leaves, self._contents, strict=True)
        return next((leaf for leaf, content in pairs if self._content(leaf) != content), None)

    def _content(self, leaf: Any) -> list[bytes]:
        by_bounds = isinstance(leaf, cp.Variable) and not self._values
        parts = (leaf.bounds or ()) if by_bounds else [leaf.value]
        return [_bytes(part) for part in parts if not isinstance(part, cp.Expression | None)]


def parameters_of(numbers: Iterable[Any]) -> list[Any]:
    """The parameters in those of these numbers that are expressions."""
    return [p for part in numbers if isinstance(part, cp.Expression) for p in part.parameters()]


def check_values(parameters: list[Any]) -> None:
    for parameter in parameters:
        if parameter.value is None:
            raise ModelError(f"The Parameter {parameter.name()} has no value. Set its `.value`.")


def as_dpp(term: Any) -> Any:
    """A term of parameters, as one parameter where CVXPY would compile it anew for each value."""
    if (term == cp.Variable(term.shape)).is_dpp():
        return term
    return cp.CallbackParam(partial(getattr, term, "value"), term.shape)


def _bytes(value: Any) -> bytes:
    if issparse(value):
        entries = value.tocoo()
        return b"".join(map(_bytes, (*entries.coords, entries.data)))
    return (np.asarray(value) + 0.0).tobytes()
