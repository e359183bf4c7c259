"""What every formulation offers."""

from typing import Protocol

from ccopt.data.arrays import Floats

# A row counts as violated beyond this, in units of its magnitude: just above a solver's own limit.
VIOLATION_TOL = 2e-9


class Formulation(Protocol):
    """Adds its columns and fixed rows to a model when it is made, and its other rows on demand."""

    def separate(self, x: Floats) -> bool:
        """Add rows that x violates, and say whether there were any."""


class WholeFormulation(Formulation, Protocol):
    def complete(self) -> None:
        """Add every row, in place of any call to `separate`."""
