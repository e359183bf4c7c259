"""The check of a decision on the user's own model, evaluated by their modelling library.

The methods certify decisions on the program that our readers made. This is the check that the
program was the model: nothing here reads an expression, and no value here comes from a reader.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.tolerances import HOST_TOL, ROUNDING_TOL
from ccopt.geometry.events import LinearEvent
from ccopt.program import csr, parts
from ccopt.program.cancellation import hides_digits
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.program.worst_means import mean_squares, worst_mean

# A decision's error is relative to its value, plus this share of the size that it was expected to
# have. Otherwise a decision near 0 could explain no excess at all.
_FLOOR, _FLOOR_AT_ZERO = 1e-3, 1e-6
_FINE_TOL = 1e-9  # Like HOST_TOL, for curved rows: `(x - 1e6)**2 <= 1` needs more digits of x.
_GROSS_SHARE = 1e-4  # Of a row's sides. No cancellation excuses a larger excess.
# Random moves of the decision. An excess that its error explains outlasts 8 in under 1 of 2,000.
_PERTURBATIONS = 8
_PIECEWISE_PROBES = 6  # Outcomes at which maxima are compared, so that several pieces are met.
# Our value of a row or a loss, and the user's, may differ by HOST_TOL of its range over the
# outcomes plus this share of its level, and by the rounding of a long sum of its terms.
_LEVEL_SHARE, _SUM_TOL = 1e-3, 100 * ROUNDING_TOL


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The user's model at a decision."""

    objective: float  # In the model's own sense.
    excesses: Floats  # By how much each ordinary row, bound or domain is broken; at most 0 if not.
    sizes: Floats  # The larger of each one's two sides.
    chances: list[Floats]  # Points by written rows: the left side less the right.


class UserModel(Protocol):
    """What a front end implements, with its library's own arithmetic."""

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        """`points` has outcomes for each chance constraint: two, or more if it has maxima.

        An `Expectation` or `CVaR` has the value that its columns have in x.
        """

    def losses(self, x: Floats, points: Sequence[Floats]) -> list[Floats]:
        """The expression inside each `Expectation` and `CVaR`, at each of its outcomes."""

    def excesses(self, x: Floats, which: Ints) -> Floats:
        """Some of the last evaluation's excesses, at another decision."""

    def is_linear(self, which: int) -> bool:
        """Whether an excess is affine in the decisions."""

    def describe(self, which: int) -> str:
        """The constraint that an excess belongs to."""


@dataclass(frozen=True, eq=False)
class Finding:
    """A chance constraint at the decision: its safe set, and the risks of each of its parts."""

    event: LinearEvent
    worst_case_risks: Floats
    empirical_risks: Floats


@dataclass(frozen=True, eq=False)
class Audit:
    flaw: str | None  # What the decision breaks. The other fields are set only if it is None.
    objective: float = math.inf  # Minimised.
    findings: tuple[Finding, ...] = ()
    measured: Floats | None = None  # The decision, with each measure's columns at their values.
    needs_digits: bool = False  # Whether a curved row holds to so few that a repair is due.


def audit(model: UserModel, program: Program, x: Floats, sizes: Floats) -> Audit:
    """`sizes` are those that the decisions were expected to have."""
    points = [_probes(chance, chance.written is not None) for chance in program.chances]
    with np.errstate(all="ignore"):
        x = _measured(model, program, x)
        if wrong := [m.loss.name for m in program.measures if np.isnan(x[m.column])]:
            return Audit(f"gives {wrong[0]} another value than ccopt computed for it")
        found = model.evaluate(x, points)
        inexact, broken = _broken_rows(model, program, found, x, sizes)
    if len(broken):
        return Audit(f"breaks {model.describe(broken[0])} by {found.excesses[broken[0]]:.3g}")
    if not math.isfinite(found.objective):
        return Audit(f"makes the objective {found.objective}")
    findings = []
    for chance, where, excesses in zip(program.chances, points, found.chances, strict=True):
        limits = _limits(chance, x, where, excesses)
        if np.isnan(limits).any():
            row = chance.rows.names[int(np.isnan(limits).argmax())]
            return Audit(f"gives {row} of {chance.name} another value than ccopt computed for it")
        event = _event(chance, x, sizes, program.host.integer, limits)
        risks = []
        for k, distances in enumerate(parts.distances(chance, event.A, event.b, chance.risk)):
            if not chance.ball.keeps(distances, chance.risk):
                name = chance.name if chance.parts is None else chance.part(k).name
                return Audit(f"breaks the chance constraint {name}")
            risks.append(parts.risks(chance, distances))
        findings.append(Finding(event, *np.transpose(risks)))
    needs_digits = not all(map(model.is_linear, inexact.tolist()))
    return Audit(None, program.reported(found.objective), tuple(findings), x, needs_digits)


def _broken_rows(
    model: UserModel, program: Program, found: Evaluation, x: Floats, sizes: Floats
) -> tuple[Ints, Ints]:
    """The ordinary rows that are broken beyond errors in x of _FINE_TOL, and of HOST_TOL."""
    random = cache(lambda: np.random.default_rng(0))  # Seldom needed, and slow to make.
    scales = (np.abs(x) + np.where(x == 0, _FLOOR_AT_ZERO, _FLOOR) * sizes) * ~program.host.integer
    for measure in program.measures:  # Their columns hold true values, whatever was expected.
        slopes, own = np.abs(measure.loss.rows.at(x)[0]), measure.columns
        scales[own] = np.abs(x[own]) + (slopes @ measure.loss.ball.spread).max()
    sides = np.where(np.isfinite(found.sizes), found.sizes, 0.0)
    doubtful = np.flatnonzero(~(found.excesses <= HOST_TOL * sides))
    # A cost of exactly 0 may be one that was too small for its units: it explains nothing.
    # If all are 0, only rounding may excuse a row.
    priced = program.host.cost != 0
    share = _FINE_TOL if x[priced].any() else ROUNDING_TOL
    fine = np.where(priced & (x == 0), 0.0, share * scales)
    inexact = _unexplained(model, found, doubtful, x, fine, random)
    broken = _unexplained(model, found, inexact, x, HOST_TOL * scales, random)
    gross = np.flatnonzero(found.excesses > np.maximum(_GROSS_SHARE * sides, HOST_TOL))
    if len(gross) and hides_digits(program.host, x, HOST_TOL):
        return inexact, gross  # Where terms cancel, errors in x would explain any excess.
    return inexact, broken


def _probes(chance: Chance, has_maxima: bool) -> Floats:
    return chance.samples.probes(_PIECEWISE_PROBES if has_maxima else 2, chance.ball.spread)


def _measured(model: UserModel, program: Program, x: Floats) -> Floats:
    """x with each measure's columns at their true values, or NaN if the loss is not the user's."""
    if not program.measures:
        return x
    points, measured = [_probes(measure.loss, True) for measure in program.measures], x.copy()
    for measure, where, theirs in zip(
        program.measures, points, model.losses(x, points), strict=True
    ):
        ours, (A, b) = measure.losses(x, where), measure.loss.rows.at(x)
        rounding = _SUM_TOL * (np.abs(A) @ np.abs(where).max(axis=0) + np.abs(b)).sum()
        allowed = HOST_TOL * (np.ptp(ours) + _LEVEL_SHARE * np.abs(ours).max()) + rounding
        shift = _common_rise(ours[:, None], theirs[:, None], allowed, measure.loss.size > 1)[0]
        measured[measure.column] = worst_mean(measure, x) + shift
        if measure.squares is not None:
            measured[measure.squares_column] = mean_squares(measure, x)
    return measured


def _common_rise(ours: Floats, theirs: Floats, allowed: Any, has_maxima: Any) -> Floats:
    """By how much each of the user's functions lies above ours at all the points, or else NaN.

    The two differ where a column of the solver's stood in for a convex term. If that term is inside
    a maximum, ours may be higher at only some of the points, and then it stands.
    """
    with np.errstate(invalid="ignore"):
        rises = np.where(np.isneginf(theirs), 0.0, theirs - ours)  # A row without a limit.
        most, is_common = rises.max(axis=0), np.ptp(rises, axis=0) <= allowed
        return np.where(is_common, most, np.where(has_maxima & (most <= allowed), 0.0, np.nan))


def _unexplained(
    model: UserModel,
    found: Evaluation,
    rows: Ints,
    x: Floats,
    errors: Floats,
    random: Callable[[], np.random.Generator],
) -> Ints:
    """Those of the rows whose excess is more than such errors in the decisions would cause."""
    for _ in range(_PERTURBATIONS):
        if not len(rows):
            break
        excesses = found.excesses[rows]
        moved = model.excesses(x + 2 * errors * random().standard_normal(len(x)), rows)
        rows = rows[~(excesses <= np.nan_to_num(np.abs(moved - excesses), posinf=0))]
    return rows


def _event(chance: Chance, x: Floats, sizes: Floats, integer: Mask, limits: Floats) -> LinearEvent:
    """The safe set with these limits. Whole numbers carry no rounding, however large a big-M."""
    rows = chance.rows.in_units(sizes)
    matrix = (
        csr.scaled(rows.rhs_matrix, np.where(integer, 0.0, 1.0))
        if integer.any()
        else rows.rhs_matrix
    )
    rows = replace(rows, rhs_matrix=matrix, rhs_offset=limits - matrix @ (x / sizes))
    return replace(chance, rows=rows).event(x / sizes)


def _limits(chance: Chance, x: Floats, points: Floats, excesses: Floats) -> Floats:
    """The right-hand sides that the user's rows have at x, or NaN where a(x) is not theirs.

    The points are drawn at random, so affine rows that agree at two agree everywhere.
    """
    (A, b), rows = chance.rows.at(x), chance.rows
    terms = (
        rows.largest(csr.absolute(rows.term_matrix) @ np.abs(x))
        if len(rows.term_row)
        else np.abs(A)
    )
    sizes = terms @ np.abs(points).max(axis=0) + rows.rhs_sizes(x) + np.abs(rows.rhs_offset)
    allowed = HOST_TOL * (np.abs(A) @ chance.ball.spread + _LEVEL_SHARE * np.abs(b))
    ours, allowed = points @ A.T - b, allowed + _SUM_TOL * sizes
    if (written := chance.written) is None:
        return b - _common_rise(ours, excesses, allowed, False)
    ours, allowed = (np.maximum.reduceat(v, written.starts, axis=-1) for v in (ours, allowed))
    has_maxima = np.bincount(written.of_row) > 1
    return b - _common_rise(ours, excesses, allowed, has_maxima)[written.of_row]
