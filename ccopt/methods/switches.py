"""The user's own big-Ms: rows that an integer switches off by a huge coefficient.

A solver takes 1e-10 for 0, so `x <= 1e12 * on` lets x be 100 for free. Such a model is first solved
with modest coefficients, which restricts it. The cost of that decision then bounds the other terms
of those rows, and mostly shows that nothing was lost.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats
from ccopt.methods.outcome import Outcome, Status
from ccopt.program.affine import Affine, totals
from ccopt.program.bounds import implied_bounds, least_terms
from ccopt.program.chance import Chance
from ccopt.program.program import Program
from ccopt.program.sizes import column_sizes

_HUGE, _MODEST = 1e5, 1e3  # Over the size of the row's other terms.
_UNPROVED = "Certified, but not proved best: a big-M in the model is too large for the solver."
_LOST_DIGITS = (
    "Nothing is proved: a big-M is so large that the limit added to it lost its digits. Make it "
    "smaller."
)


def solve_with_switches(program: Program, solve: Callable[[Program], Outcome]) -> Outcome:
    if not program.host.integer.any() or (switches := _Switches.of(program)) is None:
        return solve(program)
    outcome = _solve_capped(switches, solve)
    if not switches.has_lost_digits or outcome.status is Status.UNBOUNDED:
        return outcome
    status = Status.UNKNOWN if outcome.decision is None else Status.FEASIBLE
    return replace(outcome, status=status, bound=None, message=_LOST_DIGITS)


def _solve_capped(switches: "_Switches", solve: Callable[[Program], Outcome]) -> Outcome:
    first = solve(switches.capped(switches.modest))
    found = first.decision
    needed = switches.needed(math.inf if found is None else found.objective)
    if (needed <= switches.modest).all() or first.status is Status.UNBOUNDED:
        return first
    if first.interrupted:
        return replace(first, bound=None)
    second = solve(switches.capped(np.maximum(needed, switches.modest)))
    if found is None or second.status is Status.UNBOUNDED:
        return second
    if (
        second.decision is not None
        and second.decision.objective <= found.objective + 1e-3 * found.resolution
    ):
        return second
    refuted = second.bound is None or second.bound > found.objective + found.resolution
    if second.status is Status.OPTIMAL and not refuted:
        return replace(second, decision=found)
    bound = None if refuted else second.bound
    return replace(second, status=Status.FEASIBLE, decision=found, bound=bound, message=_UNPROVED)


class _Switches:
    """The host's one-sided rows, then the chance rows' `-b(x)`, as functions that are kept low."""

    def __init__(self, program: Program, rows: Affine, sizes: Floats) -> None:
        host = program.host
        self._program, self._rows = program, rows
        self._demands = _demands(program)
        integer, values = host.integer[rows.columns], np.abs(rows.values)
        others, least = np.zeros(len(rows)), np.full(len(rows), np.inf)
        np.maximum.at(others, rows.rows, values * sizes[rows.columns] * ~integer)
        np.minimum.at(least, rows.rows[integer], values[integer])
        others = np.maximum(others, np.abs(self._demands))
        others = np.where(others > 0, others, least)
        # Each huge term loosens its row as the integer leaves the bound where the row is tightest.
        lower, upper = implied_bounds(host)
        lower, upper = np.ceil(lower[rows.columns] - 1e-6), np.floor(upper[rows.columns] + 1e-6)
        self._tightest = np.where(rows.values > 0, upper, lower)
        huge = integer & (values > _HUGE * others[rows.rows]) & np.isfinite(self._tightest)
        self._tightest[~huge] = 0
        self._tight_offset = rows.offset + totals(
            rows.rows, rows.values * self._tightest, len(rows)
        )
        self.huge = huge & (np.abs(self._tight_offset) < _HUGE * others)[rows.rows]
        self._switched = totals(rows.rows, self.huge.astype(float), len(rows)) > 0
        rounding = np.spacing(np.abs(rows.offset[self._switched])) / 2
        self.has_lost_digits = bool((rounding > 1e-4 * others[self._switched]).any())
        self.modest = np.where(
            self._switched, _MODEST * others + np.abs(self._tight_offset), np.inf
        )

    @staticmethod
    def of(program: Program) -> "_Switches | None":
        host = program.host
        sides = np.where(np.isfinite(host.row_upper), 1.0, -1.0)
        limits = np.where(sides > 0, host.row_upper, host.row_lower)
        limits[np.isfinite(host.row_upper - host.row_lower)] = np.inf  # Neither side may move.
        parts = [Affine.of_matrix(host.matrix, -limits) * sides]
        parts += [
            Affine.of_matrix(c.rows.rhs_matrix, c.rows.rhs_offset) * -1.0 for c in program.chances
        ]
        rows = Affine.stack(parts)
        values, least = np.abs(rows.values), np.full(len(rows), np.inf)
        np.minimum.at(least, rows.rows, values)
        demands = np.abs(_demands(program))
        least = np.where(demands > 0, np.minimum(least, demands), least)
        if not (host.integer[rows.columns] & (values > _MODEST * least[rows.rows])).any():
            return None
        switches = _Switches(program, rows, column_sizes(program))
        return switches if switches.huge.any() else None

    def needed(self, cutoff: float) -> Floats:
        """For each row, a coefficient that switches it off for every decision within the cutoff."""
        rows, program = self._rows, self._program
        bounds = implied_bounds(program.host, cutoff)
        largest = -least_terms(rows * -1.0, *bounds)
        needed = totals(rows.rows, np.where(self.huge, 0.0, largest), len(rows))
        needed += np.where(self._switched, self._tight_offset, 0.0)
        start, extent = len(program.host.row_lower), np.abs(bounds).max(axis=0)
        for chance in program.chances:
            needed[start : start + chance.size] += _idle_limits(chance, extent)
            start += chance.size
        return np.where(self._switched, np.maximum(needed, 0) * (1 + 1e-9), np.inf)

    def capped(self, caps: Floats) -> Program:
        """The program with no huge coefficient above its row's cap."""
        rows, program, host = self._rows, self._program, self._program.host
        values = np.where(
            self.huge, np.clip(rows.values, -caps[rows.rows], caps[rows.rows]), rows.values
        )
        offsets = self._tight_offset - totals(rows.rows, values * self._tightest, len(rows))
        offsets = np.where(self._switched, offsets, rows.offset)
        matrix = sparse.csr_array((values, (rows.rows, rows.columns)), (len(rows), host.size))
        start = len(host.row_lower)
        sides, own = np.where(np.isfinite(host.row_upper), 1.0, -1.0), self._switched[:start]
        host = replace(
            host,
            matrix=sparse.diags_array(sides) @ matrix[:start],
            row_upper=np.where(own & (sides > 0), -offsets[:start], host.row_upper),
            row_lower=np.where(own & (sides < 0), offsets[:start], host.row_lower),
        )
        chances = []
        for chance in program.chances:
            part, start = slice(start, start + chance.size), start + chance.size
            chances.append(
                replace(
                    chance,
                    rows=replace(chance.rows, rhs_matrix=-matrix[part], rhs_offset=-offsets[part]),
                )
            )
        return replace(program, host=host, chances=tuple(chances))


def _idle_limits(chance: Chance, extent: Floats) -> Floats | float:
    """Limits from which up a row is too far from the samples to matter, if `abs(x) <= extent`.

    If one sample is nearer to another row than the ball can move the tail, then all the samples are
    within that plus their diameter. If none is, the constraint holds.
    """
    factors = abs(chance.rows.term_matrix) @ extent
    centre, half_width = chance.samples.box
    if not np.isfinite(factors).all() or not chance.ball.scales.all():
        return math.inf
    largest = chance.rows.largest(factors)
    if chance.ball.support is not None or chance.risk == 0:  # Then only the whole support will do.
        most = np.maximum(
            chance.ball.highest(np.eye(len(centre))), chance.ball.highest(-np.eye(len(centre)))
        )
        return largest @ most if np.isfinite(most).all() else math.inf
    distance = chance.ball.tail_shift(chance.risk / chance.size) + chance.ball.diameter
    return largest @ (np.abs(centre) + half_width) + chance.ball.norms(largest).max() * distance


def _demands(program: Program) -> Floats:
    """The size of each row's uncertain side."""
    sides = [
        chance.rows.reference @ (np.abs(chance.samples.typical[0]) + chance.ball.spread)
        for chance in program.chances
    ]
    return np.concatenate([np.zeros(len(program.host.row_lower)), *sides])
