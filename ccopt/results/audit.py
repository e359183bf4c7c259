"""The check of a decision on the user's own model, evaluated by their modelling library.

The methods certify decisions on the program that our readers made. This is the check that the
program was the model: nothing here reads an expression, and no value here comes from a reader.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.tolerances import HOST_TOL, ROUNDING_TOL
from ccopt.geometry.events import LinearEvent
from ccopt.postsolve.worst_case import WorstCase, worst_case
from ccopt.program.affine import scaled
from ccopt.program.chance import Chance
from ccopt.program.program import Program

# The least size of a decision over the size that it was expected to have, if it is 0 and if not.
_FLOORS = 1e-6, 1e-3
_FINE_TOL = 1e-9  # Like HOST_TOL, for curved rows: `(x - 1e6)**2 <= 1` needs more digits of x.
_MOST_STEPS = 8


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The user's model at a decision."""

    objective: float  # In the model's own sense.
    excesses: Floats  # By how much each ordinary row, bound or domain is broken; at most 0 if not.
    sizes: Floats  # The larger of each one's two sides.
    chances: list[Floats]  # Points by rows: the left side less the right.


class UserModel(Protocol):
    """What a front end implements, with its library's own arithmetic."""

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        """`points` has two outcomes of the uncertainty for each chance constraint."""

    def excesses(self, x: Floats, which: Ints) -> Floats:
        """Some of the last evaluation's excesses, at another decision."""

    def is_linear(self, which: int) -> bool:
        """Whether an excess is affine in the decisions."""

    def describe(self, which: int) -> str:
        """The constraint that an excess belongs to."""


@dataclass(frozen=True, eq=False)
class Audit:
    flaw: str | None  # What the decision breaks. The other fields are set only if it is None.
    objective: float = math.inf  # Minimised.
    worst_cases: tuple[WorstCase, ...] = ()
    is_rough: bool = False  # Whether a curved row holds to so few digits that a repair is due.


def audit(model: UserModel, program: Program, x: Floats, sizes: Floats) -> Audit:
    """`sizes` are those that the decisions were expected to have."""
    random = np.random.default_rng(0)
    points = [
        chance.samples.typical[0]
        + chance.ball.spread * random.standard_normal((2, len(chance.ball.spread)))
        for chance in program.chances
    ]
    with np.errstate(all="ignore"):
        found = model.evaluate(x, points)
        scales = (np.abs(x) + np.where(x == 0, *_FLOORS) * sizes) * ~program.host.integer
        sides = np.nan_to_num(found.sizes, posinf=0)
        doubtful = np.flatnonzero(~(found.excesses <= HOST_TOL * sides))
        rough = _unexplained(model, found, doubtful, x, _FINE_TOL * scales, random)
        broken = _unexplained(model, found, rough, x, HOST_TOL * scales, random)
    if len(broken):
        return Audit(f"breaks {model.describe(broken[0])} by {found.excesses[broken[0]]:.3g}")
    if not math.isfinite(found.objective):
        return Audit(f"makes the objective {found.objective}")
    worst_cases = []
    for chance, where, excesses in zip(program.chances, points, found.chances, strict=True):
        limits = _limits(chance, x, where, excesses)
        if np.isnan(limits).any():
            row = chance.rows.names[int(np.isnan(limits).argmax())]
            return Audit(f"gives {row} of {chance.name} another value than ccopt computed for it")
        event = _event(chance, x, sizes, program.host.integer, limits)
        worst_cases.append(worst_case(event, chance.samples, chance.asked))
        if not chance.ball.keeps(worst_cases[-1].distances, chance.risk):
            return Audit(f"breaks the chance constraint {chance.name}")
    return Audit(
        None,
        program.reported(found.objective),
        tuple(worst_cases),
        not all(map(model.is_linear, rough.tolist())),
    )


def _unexplained(
    model: UserModel,
    found: Evaluation,
    rows: Ints,
    x: Floats,
    errors: Floats,
    random: np.random.Generator,
) -> Ints:
    """Those of the rows whose excess is more than such errors in the decisions would cause."""
    for _ in range(_MOST_STEPS):
        if not len(rows):
            break
        excesses = found.excesses[rows]
        moved = model.excesses(x + 2 * errors * random.standard_normal(len(x)), rows)
        rows = rows[~(excesses <= np.nan_to_num(np.abs(moved - excesses), posinf=0))]
    return rows


def _event(chance: Chance, x: Floats, sizes: Floats, integer: Mask, limits: Floats) -> LinearEvent:
    """The safe set with these limits. Whole numbers carry no rounding, however large a big-M."""
    rows = chance.rows.in_units(sizes)
    matrix = (
        scaled(rows.rhs_matrix, np.where(integer, 0.0, 1.0)) if integer.any() else rows.rhs_matrix
    )
    rows = replace(rows, rhs_matrix=matrix, rhs_offset=limits - matrix @ (x / sizes))
    return replace(chance, rows=rows).event(x / sizes)


def _limits(chance: Chance, x: Floats, points: Floats, excesses: Floats) -> Floats:
    """The right-hand sides that the user's rows have at x, or NaN where a(x) is not theirs.

    The two points are drawn at random, so rows that agree at both agree everywhere. A limit may
    differ from ours, where a column of the solver's stood in for a convex term.
    """
    A, ours = chance.rows.at(x)
    theirs = points @ A.T - excesses
    theirs = np.where(np.isposinf(theirs), ours, theirs)  # A row without a limit.
    sizes = (
        np.abs(A) @ np.abs(points).max(axis=0)
        + chance.rows.rhs_sizes(x)
        + np.abs(chance.rows.rhs_offset)
    )
    allowed = (
        HOST_TOL * (np.abs(A) @ chance.ball.spread + 1e-3 * np.abs(ours))
        + 100 * ROUNDING_TOL * sizes
    )
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(theirs[0] - theirs[1]) <= allowed, theirs.min(axis=0), np.nan)
