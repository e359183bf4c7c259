"""What one solve leaves for the next solve of the same model."""

from collections.abc import Hashable

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.samples import Samples
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.program.program import Decision, Program
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import Clock

_FAINT_COST = 1e-4  # Of the largest.
_DRIFT = 16  # The factor by which the samples' size may change.


class Workspace:
    """The last decision with its units, and the solvers with their rows and bases.

    All of it is only a head start: whatever does not fit the next program is dropped.
    """

    def __init__(self, decision: Decision | None = None) -> None:
        self._decision = decision
        self._solved: Program | None = None
        self._generators: dict[Hashable, RowGenerator] = {}
        self._lent: set[Hashable] = set()

    def resume(self, decision: Decision | None, solved: Program) -> None:
        """Go on from this decision of that program."""
        self._decision, self._solved = decision, solved

    def start(self, program: Program) -> Decision | None:
        """The last decision, if the program has the same columns."""
        last, solved, host = self._decision, self._solved, program.host
        if last is None or len(last.x) != host.size or (last.sizes[host.integer] != 1).any():
            return None
        return last if solved is None or solved.column_names == program.column_names else None

    def keeps_units(self, program: Program) -> bool:
        """Whether the last decision's units would hide no more in this program than in its own."""
        last, solved = self.start(program), self._solved
        if last is None or solved is None:
            return last is not None
        if len(solved.chances) != len(program.chances):
            return False
        before, now = (_cost_shares(each.host, last.sizes) for each in (solved, program))
        has_faded = (now > 0) & (now < _FAINT_COST) & ((now < before / 2) | (before == 0))
        return (
            not has_faded.any()
            and solved.host.has_same_coefficients(program.host)
            and all(map(_is_alike, solved.chances, program.chances))
        )

    def novelty(self, program: Program) -> float:
        """The share of the samples that are new, or 1 if the constraints changed in another way."""
        solved = self._solved
        if solved is None or len(solved.chances) != len(program.chances):
            return 1.0
        if not solved.host.has_same_limits(program.host):
            return 1.0
        shares = [0.0]
        for old, new in zip(solved.chances, program.chances, strict=True):
            same = (old.risk, old.asked) == (new.risk, new.asked)
            if not (same and old.rows.has_same_coefficients(new.rows)):
                return 1.0
            if not np.array_equal(old.rows.rhs_offset, new.rows.rhs_offset):
                return 1.0
            shares.append(_moved_mass(old.samples, new.samples))
        return max(shares)

    def begin(self) -> None:
        """Take back the generators that the last search had."""
        self._lent = set()

    def generator(
        self, program: Program, solvers: Solvers, clock: Clock, *, integer: bool, interior: bool
    ) -> RowGenerator:
        """A generator that no other part of this search has: the last one's, if it still fits."""
        key = (integer, interior, 0)
        while key in self._lent:
            key = (integer, interior, key[-1] + 1)
        self._lent.add(key)
        known = self._generators.get(key)
        if known is None or known.solvers != solvers or not known.move_to(program, clock):
            known = RowGenerator(program, solvers, clock, integer=integer, interior=interior)
        self._generators[key] = known
        return known

    def forget_solvers(self) -> None:
        """After a solve that was cut short, their models may be half changed."""
        self._generators = {}


def _cost_shares(host: Host, sizes: Floats) -> Floats:
    curvature = np.zeros(host.size) if host.quadratic is None else host.quadratic.diagonal()
    costs = np.abs(np.concatenate([host.cost * sizes, curvature * sizes**2]))
    return np.asarray(costs / (costs.max(initial=0) or 1.0))


def _is_alike(old: Chance, new: Chance) -> bool:
    if not old.rows.has_same_coefficients(new.rows):
        return False
    before, now = (np.abs(c.samples.typical[0]) + c.samples.typical[1] for c in (old, new))
    return bool(((now <= _DRIFT * before) & (before <= _DRIFT * now)).all())


def _moved_mass(old: Samples, new: Samples) -> float:
    """The total variation distance."""
    places = np.r_[old.places_in(old), new.places_in(old)] + 1
    return float(np.abs(np.bincount(places, np.r_[old.masses, -new.masses])).sum() / 2)
