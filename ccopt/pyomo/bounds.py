"""What the variables' bounds and the linear rows plainly say about the sign of a linear form."""

import math
from collections import defaultdict
from collections.abc import Sequence

from pyomo.core.base.var import VarData

from ccopt.data.errors import ModelError
from ccopt.pyomo.forms import Form

LinearRow = tuple[Form, float, float]  # With its lower and upper limit.

_SIGN_TOL = 1e-12  # Rounding in an eigenvector, relative to the terms that it is multiplied with.


def column_bounds(variable: VarData | None) -> tuple[float, float, bool]:
    """A variable's bounds, and whether it is an integer. None is a free, added column."""
    if variable is None:
        return -math.inf, math.inf, False
    is_integer = not variable.is_continuous()
    if is_integer and not variable.is_integer():
        raise ModelError(
            f"The domain of {variable.name} is neither an interval nor a range of integers. "
            "Choose among its values with binary variables."
        )
    try:
        lower, upper = variable.bounds
    except ValueError as cause:
        raise ModelError(f"A bound of {variable.name} is not a number. {cause}") from None
    return -math.inf if lower is None else lower, math.inf if upper is None else upper, is_integer


class Signs:
    """Decides signs from the variables and rows of a model, whose lists may still be growing."""

    def __init__(self, variables: Sequence[VarData | None], rows: Sequence[LinearRow]) -> None:
        self._variables, self._rows = variables, rows
        self._by_columns: dict[frozenset[int], list[LinearRow]] = defaultdict(list)
        self._indexed = 0

    def is_nonnegative(self, form: Form) -> bool:
        """Whether limits on the whole form, or on each of its variables, keep it at 0 or above."""
        for row in self._rows[self._indexed :]:
            columns = frozenset(key for key, weight in row[0].items() if key and weight)
            self._by_columns[columns].append(row)
        self._indexed = len(self._rows)
        noise = _SIGN_TOL * max(map(abs, form.values()))
        terms = {key: weight for key, weight in form.items() if key and abs(weight) > noise}
        for parts in ([{key: weight} for key, weight in terms.items()], [terms]):
            least = [form.get(0, 0.0), *(self._least(part) for part in parts if part)]
            if math.isfinite(sum(least)) and sum(least) >= -_SIGN_TOL * sum(map(abs, least)):
                return True
        return False

    def _least(self, terms: Form) -> float:
        """The greatest lower limit that a bound or a proportional row puts on the terms."""
        first = next(iter(terms))
        rows = list(self._by_columns.get(frozenset(terms), ()))
        if len(terms) == 1:
            rows.append(({first: 1.0}, *column_bounds(self._variables[first - 1])[:2]))
        least = -math.inf
        for row, lower, upper in rows:
            ratio = terms[first] / row[first]
            if all(math.isclose(terms[key], ratio * row[key]) for key in terms):
                least = max(least, ratio * ((lower if ratio > 0 else upper) - row.get(0, 0.0)))
        return least
