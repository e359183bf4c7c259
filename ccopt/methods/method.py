"""What the rest of the code needs to know about a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ccopt.formulations.sample_rows import SampleRows
from ccopt.program.chance import Chance
from ccopt.program.program import Program

if TYPE_CHECKING:
    from ccopt.methods.incumbent import Incumbent


@dataclass(frozen=True)
class Method:
    """One way to solve a program.

    Attributes:
        search: Offers decisions and bounds to the incumbent.
        write: Adds the whole model of the program's constraint at a position, for `reformulate`.
        cvar_risk: Only for an approximation, whose proofs are about itself: the risk at which it
            holds a constraint's rows by CVaR, or None where it holds them exactly.
        is_open_ended: Whether it would use all the time that it is given.
        uses_host: Whether `write` reads the rest of the model.
        radius_note: What must be said of a radius that the folds have calibrated for it.
    """

    name: str
    search: Callable[["Incumbent"], None]
    write: Callable[[Program, int, SampleRows], None] | None = None
    cvar_risk: Callable[[Chance], float | None] | None = None
    is_open_ended: bool = False
    uses_host: bool = False
    radius_note: str = ""

    @property
    def is_approximation(self) -> bool:
        return self.cvar_risk is not None

    @property
    def scope(self) -> str:
        """Words to add to a claim that is only about the approximation."""
        return f' for the "{self.name}" approximation' if self.is_approximation else ""
