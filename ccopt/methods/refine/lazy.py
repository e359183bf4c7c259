"""A constraint that is left out of a model until the solver's point breaks it."""

from collections.abc import Callable

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.program.chance import Chance


class LazyConstraint:
    def __init__(self, chance: Chance, formulate: Callable[[], list[Formulation]]) -> None:
        self._chance, self._formulate = chance, formulate
        self._parts: list[Formulation] | None = None

    def separate(self, x: Floats) -> bool:
        if self._parts is not None:
            return sum(part.separate(x) for part in self._parts) > 0
        if self._chance.holds(x):
            return False
        self._parts = self._formulate()
        return True
