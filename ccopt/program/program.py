"""A whole model as the front ends hand it over, and the decision that they get back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ccopt.data.arrays import Floats
from ccopt.data.tolerances import ABSOLUTE_GAP, BOUND_TOL
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.program.measures import RiskMeasure


@dataclass(frozen=True, eq=False)
class Program:
    """An immutable, picklable model. Copies with other samples or radii share their arrays."""

    host: Host
    chances: tuple[Chance, ...]
    maximize: bool = False  # The host always minimises: this is the sense to report in.
    column_names: Sequence[str] | None = None  # For messages.
    measures: tuple[RiskMeasure, ...] = ()

    @property
    def uncertain_rows(self) -> tuple[Chance, ...]:
        """The chance constraints, and then each measure as rows that tie it to its column."""
        return (*self.chances, *(measure.as_limit() for measure in self.measures))

    def map_chances(self, change: Callable[[Chance], Chance]) -> "Program":
        """The measures that share a constraint's ball follow its radius."""
        chances = tuple(change(chance) for chance in self.chances)
        radii = {chance.key: chance.asked.radius for chance in chances}
        measures = tuple(
            replace(m, loss=m.loss.with_radius(radii[m.shares])) if m.shares in radii else m
            for m in self.measures
        )
        return replace(self, chances=chances, measures=measures)

    def at_risk(self, risk: float, positions: Sequence[int]) -> "Program":
        chances = (
            replace(c, risk=risk) if j in positions else c for j, c in enumerate(self.chances)
        )
        return replace(self, chances=tuple(chances))

    def map_losses(self, change: Callable[[Chance], Chance]) -> "Program":
        measures = tuple(replace(m, loss=change(m.loss)) for m in self.measures)
        return replace(self, measures=measures)

    def reported(self, objective: float) -> float:
        """An objective of the host, in the user's sense."""
        return -objective + 0.0 if self.maximize else objective


@dataclass(frozen=True, eq=False)
class Duals:
    """Sensitivities of the minimised objective, from a convex model with any integers fixed."""

    rows: Floats  # Per unit rise in a row's active bound: <= 0 at an upper, >= 0 at a lower.
    bounds: Floats  # Likewise for each column's active bound.
    cones: Floats  # One entry per cone row, lying in the cone. The objective falls by these.
    chances: tuple[Floats, ...] = ()  # Per unit rise in each chance row's b_k: <= 0.


@dataclass(frozen=True, eq=False)
class Decision:
    """A certified decision."""

    x: Floats
    objective: float  # Of the host: minimised.
    duals: Duals | None  # None where the solver gives none.
    sizes: Floats  # The units of x in which it was certified.
    cost_size: float = 1.0

    def safe_set(self, chance: Chance) -> tuple[Floats, Floats]:
        """A constraint's rows here, with the tolerances that they were certified to."""
        return replace(chance, rows=chance.rows.in_units(self.sizes)).safe_set(self.x / self.sizes)

    def is_within(self, bound: float, gap: float) -> bool:
        allowed = max(gap * abs(self.objective), ABSOLUTE_GAP * self.cost_size)
        return self.objective - bound <= allowed

    @property
    def resolution(self) -> float:
        """Objectives that differ from this one by less are not known to differ."""
        return BOUND_TOL * (self.cost_size + abs(self.objective))
