"""For each kind of constraint, the relaxation that `ExactSearch` puts in its model.

A row is *active* once it is in that model. Rows are activated as solutions come near them, and
leaving one out only relaxes the constraint.
"""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.formulations.big_m import BigMs, constant_big_ms, has_exact_form, require_exact
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.staircase import Staircase, coarse_lattices, least_level
from ccopt.methods.exact.big_m_bounds import BigMBounds, NoBigM
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.refine.pattern import View
from ccopt.program.chance import Chance

Levels = tuple[float, float]

_FEW_ROWS = 8  # Up to this many are all active from the start.
_MOST_PAIRS = 30_000  # In a model that only bounds. A larger one does not get past its root.
_FIRST_STEPS = 24  # In each row's staircase, until a node asks for more detail.
_MOST_STEP_ENTRIES = 2e6  # Of all the staircases: steps × rows × tail samples.


class ConstantRows:
    """The staircase, over a range of levels that the search branches on."""

    def __init__(self, chance: Chance, integer: Mask, *, alone: bool) -> None:
        """`alone`: whether no other constraint's level is branched on."""
        self.chance = chance
        self._big_ms = constant_big_ms(chance)
        self._active: Mask = np.full(chance.size, chance.size <= _FEW_ROWS)
        self.levels: Levels = (
            (chance.ball.radius,) * 2 if chance.ball.is_counting else self._big_ms.levels
        )
        near, far = self.levels
        lattices, self.is_exact = coarse_lattices(chance, integer, far), has_exact_form(chance)
        if lattices is not None:
            near = min(least_level(chance, lattices, near), far)
            self.levels = near, far
            # There the staircase is far tighter than big-Ms, but exact only at one level.
            if alone or near == far:
                self.is_exact = near == far
            elif self.is_exact:
                lattices = None
        self._staircase = Staircase(chance, lattices)
        self.uses_big_m = self.is_exact and not chance.ball.is_counting and lattices is None

    def activate_all(self) -> bool:
        missing, self._active = not self._active.all(), np.ones_like(self._active)
        return missing

    def require(
        self, sample_rows: SampleRows, levels: Levels, detail: int, *, integer: bool
    ) -> None:
        """Each unit of `detail` doubles the steps of a linear staircase."""
        if integer and self.uses_big_m:
            require_exact(sample_rows, replace(self._big_ms, levels=levels))
        elif self._active.any():
            rows, tail = np.flatnonzero(self._active), self.chance.risk * self.chance.samples.count
            # A coarser staircase is still valid, and a model too large to build bounds nothing.
            affordable = max(int(_MOST_STEP_ENTRIES / (len(rows) * (tail + 1))), _FIRST_STEPS // 2)
            steps = affordable if integer else min(_FIRST_STEPS << detail, affordable)
            self._staircase.require(sample_rows, levels, rows, integer=integer, most_steps=steps)

    def activate_at(self, x: Floats, levels: Levels) -> bool:
        """Take in the rows that matter at x, and say whether any was missing."""
        missing = (self.chance.rows.at(x)[1] < self._staircase.tops(levels[0])) & ~self._active
        self._active |= missing
        return bool(missing.any())

    def refine_at(self, x: Floats) -> float:
        """Make the staircase exact at x, and return the level that x has."""
        chance = self.chance
        self._staircase.add_levels(chance.rows.at(x)[1])
        tail = chance.tail(View.at(chance, x).distances)
        return float(tail.distances[-1])


class VaryingRows:
    """Big-M rows: exact where a form is known, and otherwise a count of the nearest samples."""

    levels: Levels = (0.0, 0.0)

    def __init__(self, incumbent: Incumbent, place: int) -> None:
        chance = self.chance = incumbent.program.chances[place]
        self._incumbent, self._place = incumbent, place
        few = chance.size <= _FEW_ROWS or chance.shared_norms is not None
        self._active: Mask = np.full(chance.size, few)
        self._big_ms: BigMs | None = None
        self.is_exact = has_exact_form(chance)
        # The tail's farthest sample is at least this far, or the ball could move it all.
        self._shift = chance.ball.tail_shift(chance.risk)
        self._usable = True
        if not self.is_exact:
            incumbent.note(f"No exact form is known for {chance.name!r}, so a gap can remain.")

    def activate_all(self) -> bool:
        return self._activate(~self._active)

    def require(
        self, sample_rows: SampleRows, levels: Levels, detail: int, *, integer: bool
    ) -> None:
        pairs = self._active.sum() * self.chance.samples.count
        if not (integer and self._usable and pairs and (self.is_exact or pairs <= _MOST_PAIRS)):
            return
        incumbent = self._incumbent
        try:
            if self._big_ms is None:
                bounds = BigMBounds(
                    incumbent.program,
                    incumbent.settings.solvers,
                    incumbent.clock,
                    incumbent.objective,
                )
                self._big_ms = bounds.big_ms(self._place, np.flatnonzero(self._active))
        except NoBigM as error:
            self._usable = self.is_exact = False
            incumbent.note(str(error))
            return
        require_exact(
            sample_rows, self._big_ms, None if has_exact_form(self.chance) else self._shift
        )

    def activate_at(self, x: Floats, levels: Levels) -> bool:
        chance = self.chance
        if self._active.all() or not self._usable:
            return False
        A, b = chance.rows.at(x)
        least = b - (chance.samples.values @ A.T).max(axis=0) - self._shift * chance.ball.norms(A)
        return self._activate((least < -VIOLATION_TOL * chance.magnitudes) & ~self._active)

    def _activate(self, missing: Mask) -> bool:
        if missing.any():
            self._active |= missing
            self._big_ms = None
        return bool(missing.any())
