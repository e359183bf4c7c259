"""Keeps chance constraints from staying half built when a set grows after them."""

from collections.abc import Iterable, Iterator
from typing import Any

from pyomo.core.expr import identify_variables

from ccopt.data.errors import ModelError


def grown_error(name: str, missing: list[Any], has_rule: bool) -> ModelError:
    more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
    remedy = f"call {name}.to_dense_data()" if has_rule else "assign rows or Skip to each new index"
    return ModelError(
        f"The chance constraint {name} has no rows for the index {missing[0]!r}{more}, because "
        f"its set grew after it was built. Declare it once the set is complete, or {remedy}."
    )


def spanned_sets(data: Any, rows: Iterable[Any]) -> list[tuple[Any, int]]:
    """The `pyomo.dae` sets of which these rows mention several points, each with its size.

    Such rows were written for the points of that moment. Sets that index `data` are left out.
    """
    model = data.parent_component().model()
    if model is None or not any(
        kind.__name__ == "ContinuousSet" for kind in model.collect_ctypes()
    ):
        return []
    points: dict[int, tuple[Any, set[Any]]] = {}
    for row in rows:
        for variable in identify_variables(row, include_fixed=True):
            for subset, point in _continuous_points(variable):
                points.setdefault(id(subset), (subset, set()))[1].add(point)
    own = {id(subset) for subset, _ in _continuous_points(data)}
    return [(s, len(s)) for key, (s, seen) in points.items() if len(seen) > 1 and key not in own]


def check_spans(name: str, spans: list[tuple[Any, int]]) -> None:
    for subset, size in spans:
        if len(subset) > size:
            raise ModelError(
                f"The rows of the chance constraint {name} were written when {subset.name} had "
                f"{size} points, but it has {len(subset)}. Declare {name} after discretising."
            )


def _continuous_points(data: Any) -> Iterator[tuple[Any, Any]]:
    """Each continuous set that indexes this member or a block around it, and its point there."""
    while data is not None and (component := data.parent_component()) is not None:
        if component.is_indexed():
            index, place = data.index(), 0
            for subset in component.index_set().subsets():
                if subset.ctype.__name__ == "ContinuousSet":
                    yield subset, index[place] if isinstance(index, tuple) else index
                place += subset.dimen if isinstance(subset.dimen, int) else 1
        data = data.parent_block()
