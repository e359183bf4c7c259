"""Which solver gets a model."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ccopt.data.errors import SolverError
from ccopt.program.cones import Cones, curved_cones
from ccopt.solvers.clarabel import Clarabel, is_clarabel_option
from ccopt.solvers.conic import Cold, ConicAndLinear, confirmed
from ccopt.solvers.highs import WarmHighs, is_highs_option
from ccopt.solvers.interface import Backend, ColdSolver
from ccopt.solvers.newton import Newton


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
        """The one to use, and then any that take over if it fails.

        `curved`: whether a continuous model should go to a conic solver.
        """
        others = curved_cones(cones)
        own = {name: value for name, value in self.options.items() if is_clarabel_option(name)}
        linear: Backend
        if (named := self.named) is None:
            linear = WarmHighs({n: v for n, v in self.options.items() if is_highs_option(n)})
        elif named.is_conic(integer) and all(named.takes(type(k), integer) for k in others):
            return [Cold(partial(confirmed, named), True)]
        else:
            linear = Cold(named.solve, False)
        conic = Newton(partial(confirmed, Clarabel(own)))
        if integer and others:
            return [ConicAndLinear(conic, linear)]
        if integer or not curved or named is not None:
            return [linear]
        # Tangents converge too slowly on a large cone to take over for more than one step.
        is_large = any(group.sizes[0] > 3 for group in others)
        return [conic, ConicAndLinear(conic, linear) if is_large else linear]
