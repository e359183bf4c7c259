"""`maximum` and `minimum`, for which Pyomo has nodes but no functions."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pyomo.core import is_potentially_variable
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.expr import numeric_expr as nodes

from ccopt.data.errors import InputError
from ccopt.pyomo.arithmetic import Entries
from ccopt.pyomo.components import as_scalar


def maximum(*terms: Any) -> Any:
    """The largest of several expressions, or of those in one iterable or indexed component."""
    return _extreme(terms, "maximum", nodes.MaxExpression, nodes.NPV_MaxExpression)


def minimum(*terms: Any) -> Any:
    """The smallest of several expressions, or of those in one iterable or indexed component."""
    return _extreme(terms, "minimum", nodes.MinExpression, nodes.NPV_MinExpression)


def _extreme(given: tuple[Any, ...], name: str, node: Any, fixed_node: Any) -> Any:
    remedy = f"Give single expressions, or one iterable of them. Call {name} once for each entry."
    listed = _listed(given[0]) if len(given) == 1 else given
    terms = tuple(as_scalar(term, f"An argument of {name}", remedy) for term in listed)
    if not terms:
        raise InputError(f"{name} was given nothing to compare. Give at least one expression.")
    if len(terms) == 1:
        return terms[0]
    if all(isinstance(term, float) for term in terms):
        return node(terms)()
    return (node if any(map(is_potentially_variable, terms)) else fixed_node)(terms)


def _listed(terms: Any) -> Iterable[Any]:
    if isinstance(terms, Mapping | IndexedComponent):  # These iterate over their keys.
        return terms.values()
    if isinstance(terms, np.ndarray | Entries):
        return np.asarray(terms).flat
    return terms if isinstance(terms, Iterable) else [terms]
