"""Which solver gets a model."""

from dataclasses import dataclass, field
from typing import Any

from ccopt.data.errors import SolverError
from ccopt.program.host import Cones
from ccopt.solvers.clarabel import Clarabel, is_clarabel_option
from ccopt.solvers.highs import WarmHighs, is_highs_option
from ccopt.solvers.interface import Backend, ColdSolver, Request, Solution
from ccopt.solvers.working_model import WorkingModel


@dataclass(frozen=True)
class Solvers:
    """The solver that the user named, or else the built-in ones with these options."""

    named: ColdSolver | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := [
            n for n in self.options if not (is_highs_option(n) or is_clarabel_option(n))
        ]:
            raise SolverError(
                f"Neither HiGHS nor Clarabel has the solver_options {unknown}. Check the "
                "spelling, or name the solver that they are meant for."
            )

    def backends(self, *, integer: bool, curved: bool, cones: Cones | None = None) -> list[Backend]:
        """The one to use, and then any that take over if it fails."""
        if self.named is not None:
            return [_Cold(self.named, self.named.is_conic(integer))]
        highs = WarmHighs({n: value for n, value in self.options.items() if is_highs_option(n)})
        if integer or not curved:
            return [highs]
        own = {name: value for name, value in self.options.items() if is_clarabel_option(name)}
        return [_Cold(Clarabel(own), True), highs]


@dataclass(frozen=True)
class _Cold:
    solver: ColdSolver
    is_conic: bool
    is_warm = False

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        return self.solver.solve(model.snapshot(conic=self.is_conic), request)
