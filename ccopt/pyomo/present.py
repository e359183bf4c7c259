"""Forms at the variables' present values, whoever set those."""

import math
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.errors import ModelError
from ccopt.pyomo.forms import MASK, SHIFT, Form
from ccopt.pyomo.reader import Reader


class NoValue(ModelError):
    """A variable that is needed has no value."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has no value. Solve the model, or set its `.value`.")
        self.variable = name


class PresentReader(Reader):
    def point(self) -> Floats:
        """The variables that have been met."""
        return np.array([self._value_of(key + 1) for key in range(len(self.variables))])

    def value(self, form: Form) -> float:
        """Of a form without uncertainty."""
        return math.fsum(weight * self._value_of(key) for key, weight in form.items() if weight)

    def frozen(self, form: Form) -> Form:
        """The form with its curved terms in the decisions as part of the constant."""
        linear = {key: weight for key, weight in form.items() if key >= 0}
        curved = self.value({key: weight for key, weight in form.items() if key < 0})
        return linear | {0: linear.get(0, 0.0) + curved}

    def _value_of(self, key: int) -> float:
        if key < -MASK:
            return self._value_of(-key >> SHIFT) * self._value_of(-key & MASK)
        if key == 0:
            return 1.0
        if key > 0:
            variable: Any = self.variables[key - 1]
            if variable.value is None:
                raise NoValue(variable.name)
            return float(variable.value)
        kind, values = self.atom(key).kind, list(map(self.value, self.atom(key).arguments))
        if kind == "ratio":  # x² / y tends to 0 with both.
            return values[0] / values[1] if values[1] else math.inf if values[0] else 0.0
        top = max(values)
        return top if kind == "max" else top**2 if kind == "square" else math.sqrt(max(top, 0.0))
