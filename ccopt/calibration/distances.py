"""The samples' distances to a decision's boundary, for each part of a constraint."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.geometry.shortfall import least_shift
from ccopt.geometry.tail import Tail
from ccopt.methods.method import Method
from ccopt.postsolve.intervals import effective_sample_size
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.program import Decision


@dataclass(frozen=True, eq=False)
class PartDistances:
    """One part of a constraint under one decision.

    Its distances ignore the support, so that moving the boundary adds the same to each. Rows that
    hold on the whole support are left out: they need no more radius, and have none to spare.
    """

    held_out: Floats  # Signed distances of the samples that the decision is judged on.
    tail: Tail  # Of those that it has seen.
    n: float  # The effective size of all the samples, for failures of this decision; or NaN.
    rows: tuple[Floats, Floats] | None  # A and b, if there is a support and they can fail on it.


def part_distances(
    whole: Chance,
    seen: Chance,
    decision: Decision,
    period: slice,
    *,
    sized: bool,
    moved_for: Method | None = None,
) -> Iterator[PartDistances | None]:
    """The distances under this decision, for one part after another.

    Args:
        whole, seen: The constraint on all the samples, and as it was solved.
        period: The samples to judge on.
        sized: Whether to find the effective size.
        moved_for: Each boundary moves out until this method accepts it; None where none would.
    """
    A, b = decision.safe_set(seen)
    norms, is_live = whole.ball.norms(A), parts.can_fail(whole, A, b)
    kept = np.ones(whole.samples.count, dtype=bool)
    kept[period] = seen.samples.count == whole.samples.count
    for k, distances in enumerate(parts.margins(whole, A, b)):
        tail, rows, shift = seen.tail(distances[kept]), None, 0.0
        if whole.ball.support is not None:
            live = whole.spans[k].start + np.flatnonzero(is_live[whole.spans[k]])
            rows = (A[live], b[live]) if len(live) else None
        if moved_for is not None:
            part = seen if seen.parts is None or not moved_for.is_approximation else seen.part(k)
            if not math.isfinite(shift := _shortfall(part, moved_for, tail, rows)):
                yield None
                return
            tail = replace(tail, distances=tail.distances + shift, beyond=tail.beyond + shift)
            rows = rows and (rows[0], rows[1] + shift * norms[live])
        weights = whole.samples.weights
        n = effective_sample_size(distances, weights, risk=whole.risk) if sized else math.nan
        yield PartDistances(distances[period] + shift, tail, n, rows)


def _shortfall(
    chance: Chance, method: Method, tail: Tail, rows: tuple[Floats, Floats] | None
) -> float:
    """How far the boundary must move out for the method to accept it at the constraint's radius."""
    if tail.beyond == -np.inf or tail.distances[0] == np.inf:
        return max(-tail.beyond, 0.0)
    if rows is not None:  # An approximation would ask for more, so this errs on the safe side.
        ball, A = parts.narrowed(chance.ball, rows[0])
        shortfall = least_shift(ball, A, rows[1], chance.risk)
    elif method.cvar_risk is not None and method.cvar_risk(chance) == chance.risk:
        mean = float(tail.masses @ tail.distances) / chance.risk
        shortfall = chance.ball.tail_shift(chance.risk) - mean
    else:
        shortfall = tail.shortfall(chance.ball.radius, chance.ball.p)
    # A sample on the boundary is safe, and rounding must not put it outside.
    return max(shortfall + 1e-12 * abs(shortfall), 0.0)
